"""The reference process: a Gaussian process that is fitted to the training data.

The kernel is Matérn's 3/2, or for fingerprints Tanimoto's if that has more evidence. It has the
variance 1, and a length scale for each feature. A row's noise is `within`·(its relative noise),
plus `between`, which all rows of a specimen share.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from symprop.adapters.gaussian.kernels import Kernel
from symprop.adapters.gaussian.process import Process
from symprop.arrays import Array
from symprop.fitted.coordinates import distances, fingerprint_of
from symprop.linalg import triangular, unit_columns

# The process is exact up to this many rows. Beyond, it rests on so many inducing points.
EXACT_ROWS, INDUCING_POINTS = 1500, 800
_TUNING_STEPS, _TUNING_OUTPUTS = 20, 8
_MATERN, _TANIMOTO = Kernel("reference"), Kernel("tanimoto")
# The prior standard deviation of a log length scale about the mean of them all.
_SCALE_PRIOR = 1.5
_FOLDS = 10
# With fewer specimens for each length scale, the tuning is tested on folds that it never saw.
_SPECIMENS_PER_SCALE, _TUNING_FOLDS = 4, 4


class ProcessRows(NamedTuple):
    points: Array
    # Rows × outputs, centred.
    targets: Array
    # Each row's variance, over that of a new row.
    noise: Array
    # Numbers from 0, equal for the rows of one specimen.
    specimens: Array
    # The most rows on which its settings are chosen.
    tuning_rows: int = 400

    def subset(self, chosen: Array) -> ProcessRows:
        points, targets, noise, specimens = (part[chosen] for part in self[:4])
        specimens = np.unique(specimens, return_inverse=True)[1]
        return ProcessRows(points, targets, noise, specimens, self.tuning_rows)

    @property
    def has_groups(self) -> bool:
        return bool(self.specimens.max() + 1 < len(self.specimens))

    def shuffled_specimens(self) -> Array:
        """Each row's specimen, numbered again in a random order that repeats from run to run."""
        return np.random.default_rng(0).permutation(self.specimens.max() + 1)[self.specimens]

    def sample(self, size: int, per_specimen: int) -> ProcessRows:
        """At most `size` rows, taking `per_specimen` rows from one specimen after another."""
        if len(self.points) <= size:
            return self
        labels = self.shuffled_specimens()
        order = np.lexsort((np.random.default_rng(1).random(len(labels)), labels))
        repeat = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        return self.subset(order[np.argsort(repeat // per_specimen, kind="stable")[:size]])


class Settings(NamedTuple):
    kernel: Kernel
    # For each axis, one over its length scale.
    scales: Array
    within: float
    between: float


class Conditioned(NamedTuple):
    # On points in length scales. Its mean is k·weights.
    process: Process
    weights: Array
    # For each training row, when its specimen is left out: the residual, and the variances of the
    # process there and of that residual. The unit of the variances is a new row's noise.
    residuals: Array
    variance: Array
    residual_variance: Array


def tuned_honestly(rows: ProcessRows, owners: Array) -> tuple[Settings, Conditioned, float]:
    """Return the settings, the posterior, and the share by which its squared residuals fall short.

    Length scales flatter the rows that they were chosen on. A few are allowed for as in Akaike's
    final prediction error. Many must beat a single one, on rows that did not choose them.
    """
    count, specimens = int(owners.max()) + 1, rows.shuffled_specimens()
    settings = tune(rows, owners)
    found = condition(rows, settings)
    if count == 1 or count * _SPECIMENS_PER_SCALE <= min(specimens.max() + 1, rows.tuning_rows):
        return settings, found, 2 * count / len(specimens)
    residuals = np.empty_like(found.residuals)
    for fold in range(_TUNING_FOLDS):
        tested = specimens % _TUNING_FOLDS == fold
        without = tune(rows.subset(np.flatnonzero(~tested)), owners)
        residuals[tested] = condition(rows, without).residuals[tested]
    simple = tuned_honestly(rows, np.zeros_like(owners))
    with_many, with_one = (1 / rows.noise @ r**2 + 1e-300 for r in (residuals, simple[1].residuals))
    if np.log(with_many / with_one).sum() >= 0:
        return simple
    return settings, found._replace(residuals=residuals), 0.0


def tune(rows: ProcessRows, owners: Array) -> Settings:
    """Return the most probable settings. `owners` has the feature of each axis."""
    sample = rows.sample(rows.tuning_rows, 4)
    # The likelihood is the same for any mixture of the outputs, so orthonormal ones serve.
    left, singular, _ = np.linalg.svd(unit_columns(sample.targets), False)
    targets = left[:, singular > 1e-7][:, : min(_TUNING_OUTPUTS, max(len(left) // 10, 1))]
    points, axes = _fewer_axes(sample.points, owners)
    kernels = [_MATERN, _TANIMOTO] if _has_fingerprint(rows.points) else [_MATERN]
    sample, features = sample._replace(points=points, targets=targets), int(owners.max()) + 1
    found = [(*_most_probable(kernel, sample, axes, features), kernel) for kernel in kernels]
    _, best, kernel = min(found, key=lambda candidate: candidate[0])
    return Settings(kernel, best[owners], best[-2], best[-1] * sample.has_groups)


def _has_fingerprint(points: Array) -> bool:
    return bool(fingerprint_of(np.sign(points[:, points.any(axis=0)])).any())


def _fewer_axes(points: Array, owners: Array) -> tuple[Array, Array]:
    """Points with the same products within each feature, and the feature of each new axis."""
    is_used = points.any(axis=0)
    points, owners = points[:, is_used], owners[is_used]
    for feature in np.flatnonzero(np.bincount(owners) > len(points)):
        own = owners == feature
        points = np.hstack([points[:, ~own], triangular(points[:, own].T).T])
        owners = np.append(owners[~own], [feature] * len(points))
    return points, owners


def _covariance(kernel: Kernel, points: Array) -> tuple[Array, Array, Array]:
    """The kernel between all points, its slope by a·b, and −2 times its slope by a·a."""
    if kernel is _MATERN:
        distance = distances(points, points)
        decay = np.exp(-distance)
        distance += 1
        return np.multiply(distance, decay, out=distance), decay, decay
    common = points @ points.T + 1
    either = common.diagonal()[:, None] + common.diagonal() - common
    return common / either, (either + common) / either**2, 2 * common / either**2


def _most_probable(
    kernel: Kernel, sample: ProcessRows, axes: Array, features: int
) -> tuple[float, Array]:
    """The least cost, and there the scale of each feature, `within` and `between`."""
    points, targets, noise, specimens, _ = sample
    size, outputs = targets.shape
    same = np.nonzero(specimens[:, None] == specimens) if sample.has_groups else None

    def cost(logarithms: Array) -> tuple[float, Array]:
        within, between = np.exp(logarithms[features:])
        scaled = points * np.exp(logarithms[axes])
        covariance, by_product, by_square = _covariance(kernel, scaled)
        covariance.flat[:: size + 1] = 1 + within * noise
        if same:
            covariance[same] += between
        lower = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        log_determinant = 2 * np.log(lower.diagonal()).sum()
        solved = linalg.cho_solve((lower, True), targets, check_finite=False)
        amplitude = targets.T @ solved / size
        half = linalg.lapack.dpotri(lower, lower=1, overwrite_c=1)[0]
        # The terms in −log(noise) keep the noise from collapsing where rows are few.
        power = size / 2 - 1 / outputs
        offsets = (logarithms[:features] - logarithms[:features].mean()) / _SCALE_PRIOR
        value = power * np.linalg.slogdet(amplitude)[1] + outputs / 2 * log_determinant
        value += offsets @ offsets / 2 - np.log(within) - (np.log(between) if same else 0)
        # The cost changes by the sum of `slope` times the change of the covariance.
        slope = half + half.T
        slope.flat[:: size + 1] = half.diagonal()
        slope *= outputs / 2
        slope -= solved @ np.linalg.solve(amplitude, solved.T * (power / size))
        by_within = within * slope.diagonal() @ noise - 1
        by_between = between * slope[same].sum() - 1 if same else 0
        by_axis = -np.vecdot(slope, by_square) @ scaled**2
        slope *= by_product
        by_axis += np.sum(scaled * (slope @ scaled), axis=0)
        by_scale = np.bincount(axes, 2 * by_axis, features) + offsets / _SCALE_PRIOR
        return value / size, np.append(by_scale, [by_within, by_between]) / size

    start = np.array([*[1 / (3 * features**0.5)] * features, 0.05, 0.05])
    if not outputs:
        return 0.0, start
    bounds = [(-9, 5)] * features + [(-16, 7)] * 2
    options = {"maxiter": _TUNING_STEPS, "maxfun": 2 * _TUNING_STEPS, "ftol": 1e-5}
    found = optimize.minimize(cost, np.log(start), jac=True, bounds=bounds, options=options)
    return found.fun, np.exp(found.x)


def condition(rows: ProcessRows, settings: Settings) -> Conditioned:
    """Return the posterior, and how well it predicts each specimen from the others."""
    solve = _exactly if len(rows.points) <= EXACT_ROWS else _by_inducing_points
    points, weights, factor, residuals, total = solve(rows, settings)
    unit = settings.within + settings.between
    own = settings.within * rows.noise + settings.between
    process = Process(settings.kernel, points, np.ascontiguousarray(factor), is_cholesky=False)
    variance = np.maximum(total - own, 1e-12) / unit
    return Conditioned(process, weights, residuals, variance, total / unit)


def _exactly(rows: ProcessRows, settings: Settings) -> tuple[Array, ...]:
    """Leaving out is in closed form: Rasmussen and Williams (2006), equation 5.12, by blocks."""
    points, specimens = rows.points * settings.scales, rows.specimens
    covariance = settings.kernel.between(points, points)
    covariance.flat[:: len(points) + 1] = 1 + settings.within * rows.noise
    if settings.between:
        covariance += settings.between * (specimens[:, None] == specimens)
    lower = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    factor = linalg.lapack.dtrtri(lower, lower=1, overwrite_c=1)[0]
    weights = factor.T @ (factor @ rows.targets)
    total = 1 / np.einsum("ij,ij->j", factor, factor)
    residuals = weights * total[:, None]
    for specimen in np.flatnonzero(np.bincount(specimens) > 1):
        own = np.flatnonzero(specimens == specimen)
        block = np.linalg.inv(factor[:, own].T @ factor[:, own])
        residuals[own], total[own] = block @ weights[own], block.diagonal()
    return points, weights, factor, residuals, total


def _by_inducing_points(rows: ProcessRows, settings: Settings) -> tuple[Array, ...]:
    """Snelson and Ghahramani's (2006) sparse process, with a tenth left out at a time.

    It is a ridge regression on features V, where V·Vᵀ is the kernel as the inducing points see it.
    What they miss of a row's variance joins that row's noise.
    """
    candidates = rows.sample(4 * INDUCING_POINTS, 1).points * settings.scales
    covariance = settings.kernel.between(candidates, candidates)
    lower, order, rank, _ = linalg.lapack.dpstrf(covariance, tol=1e-9, lower=1)
    rank = min(rank, INDUCING_POINTS)
    points, identity = candidates[order[:rank] - 1], np.eye(rank)
    whiten = linalg.solve_triangular(lower[:rank, :rank], identity, lower=True)
    fold_of = rows.shuffled_specimens() % _FOLDS
    folds = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]

    def features(fold: Array) -> tuple[Array, Array]:
        near = settings.kernel.between(rows.points[fold] * settings.scales, points)
        seen = linalg.blas.dtrmm(1.0, whiten, near.T, lower=1).T
        missed = np.maximum(1 - np.einsum("ij,ij->i", seen, seen), 0)
        return seen, missed + settings.within * rows.noise[fold]

    def products(fold: Array) -> Array:
        """[V, y]ᵀ·N⁻¹·[V, y], with the specimens' shared noise by Woodbury's identity."""
        seen, noise = features(fold)
        both = np.hstack([seen, rows.targets[fold]]) / np.sqrt(noise)[:, None]
        if not settings.between:
            return np.asarray(both.T @ both)
        labels = np.unique(rows.specimens[fold], return_inverse=True)[1]
        sums = sparse.csr_array((noise**-0.5, (labels, np.arange(len(fold))))) @ both
        sums /= np.sqrt(1 / settings.between + np.bincount(labels, 1 / noise))[:, None]
        return np.asarray(both.T @ both - sums.T @ sums)

    by_fold = [products(fold)[:rank] for fold in folds]
    everything = np.sum(by_fold, axis=0)
    residuals, total = np.empty_like(rows.targets), np.empty(len(fold_of))
    for fold, own in zip(folds, by_fold, strict=True):
        (seen, noise), others = features(fold), everything - own
        root = linalg.cholesky(identity + others[:, :rank], lower=True)
        coefficients = linalg.cho_solve((root, True), others[:, rank:])
        residuals[fold] = rows.targets[fold] - seen @ coefficients
        unknown = linalg.solve_triangular(root, seen.T, lower=True, check_finite=False)
        total[fold] = noise + settings.between + np.einsum("ij,ij->j", unknown, unknown)
    gains, axes = np.linalg.eigh(everything[:, :rank])
    gains, directions = np.maximum(gains, 0), axes.T @ whiten
    weights = directions.T @ (axes.T @ everything[:, rank:] / (1 + gains)[:, None])
    explained = np.sqrt(gains / (1 + gains))[:, None] * directions
    factor = triangular(explained[:, ::-1])[::-1, ::-1]
    return points, weights, factor, residuals, total


def learning_rate(rows: ProcessRows, settings: Settings, whole: Conditioned) -> float:
    """Return r, where the process's variance falls as (specimens)^−r, by dropping half of them."""
    variance = whole.variance
    if len(variance) > EXACT_ROWS:
        rows = rows.sample(EXACT_ROWS, 30)
        variance = condition(rows, settings).variance
    kept = np.flatnonzero(rows.shuffled_specimens() % 2 == 0)
    halved = condition(rows.subset(kept), settings).variance
    return float(np.clip(np.log2(halved.mean() / variance[kept].mean()), 0.01, 1))
