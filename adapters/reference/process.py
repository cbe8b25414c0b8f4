"""The reference process: a Gaussian process with a Matérn 3/2 kernel, fitted to the training data.

The kernel has the variance 1, and a length scale for each feature. A row's noise is
`within`·(its relative noise), plus `between`, which all rows of a specimen share.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from symprop.adapters.gaussian.kernels import Kernel
from symprop.adapters.gaussian.process import Process
from symprop.arrays import Array
from symprop.fitted.coordinates import distances
from symprop.linalg import triangular

# The process is exact up to this many rows. Beyond, it rests on so many inducing points.
EXACT_ROWS, INDUCING_POINTS = 1500, 800
_TUNING_ROWS, _TUNING_STEPS, _TUNING_OUTPUTS = 400, 20, 8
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

    def rows(self, chosen: Array) -> ProcessRows:
        specimens = np.unique(self.specimens[chosen], return_inverse=True)[1]
        return ProcessRows(self.points[chosen], self.targets[chosen], self.noise[chosen], specimens)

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
        turn = (
            np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        ) // per_specimen
        return self.rows(order[np.argsort(turn, kind="stable")[:size]])


class Settings(NamedTuple):
    # For each axis, one over its length scale.
    scales: Array
    within: float
    between: float


KERNEL = Kernel("reference")


class Conditioned(NamedTuple):
    # On points in length scales. Its mean is k·weights.
    process: Process
    weights: Array
    # For each training row, when its specimen is left out: the residual, and the variances of the
    # process there and of that residual. The unit of the variances is a new row's noise.
    residuals: Array
    variance: Array
    residual_variance: Array


def tuned_honestly(observations: ProcessRows, owners: Array) -> tuple[Settings, Conditioned, float]:
    """Return the settings, the posterior, and the share by which its squared residuals fall short.

    Length scales flatter the rows that they were chosen on. A few are allowed for as in Akaike's
    final prediction error. Many must beat a single one, on rows that did not choose them.
    """
    count, specimens = int(owners.max()) + 1, observations.shuffled_specimens()
    settings = tune(observations, owners)
    found = condition(observations, settings)
    if count == 1 or count * _SPECIMENS_PER_SCALE <= min(specimens.max() + 1, _TUNING_ROWS):
        return settings, found, 2 * count / len(specimens)
    residuals = np.empty_like(found.residuals)
    for fold in range(_TUNING_FOLDS):
        tested = specimens % _TUNING_FOLDS == fold
        without = tune(observations.rows(np.flatnonzero(~tested)), owners)
        residuals[tested] = condition(observations, without).residuals[tested]
    simple = tuned_honestly(observations, np.zeros_like(owners))
    squares = [
        np.sum(r**2 / observations.noise[:, None], 0) for r in (residuals, simple[1].residuals)
    ]
    if np.log((squares[0] + 1e-300) / (squares[1] + 1e-300)).sum() >= 0:
        return simple
    return settings, found._replace(residuals=residuals), 0.0


def tune(observations: ProcessRows, owners: Array) -> Settings:
    """Return the most probable settings. `owners` has the feature of each axis."""
    points, targets, noise, specimens = sample = observations.sample(_TUNING_ROWS, 4)
    size, features = len(points), int(owners.max(initial=0)) + 1
    # The likelihood is the same for any mixture of the outputs, so orthonormal ones serve.
    spread = np.linalg.norm(targets, axis=0)
    left, singular, _ = np.linalg.svd(targets / np.where(spread > 0, spread, 1), False)
    targets = left[:, singular > 1e-7][:, : min(_TUNING_OUTPUTS, max(size // 10, 1))]
    outputs, varies = targets.shape[1], np.ptp(points, axis=0) > 0
    points, axes = points[:, varies], owners[varies]
    same = np.nonzero(specimens[:, None] == specimens) if sample.has_groups else None

    def cost(logarithms: Array) -> tuple[float, Array]:
        within, between = np.exp(logarithms[features:])
        scaled = points * np.exp(logarithms[axes])
        distance = distances(scaled, scaled)
        decay = np.exp(-distance)
        covariance = (1 + distance) * decay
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
        by_noise = [
            within * slope.diagonal() @ noise - 1,
            between * slope[same].sum() - 1 if same else 0,
        ]
        slope *= decay
        by_axis = 2 * (
            np.einsum("ij,ij->j", scaled, slope @ scaled) - slope.sum(axis=1) @ scaled**2
        )
        by_scale = np.bincount(axes, by_axis, features) + offsets / _SCALE_PRIOR
        return value / size, np.append(by_scale, by_noise) / size

    found = np.log([*[1 / (3 * features**0.5)] * features, 0.05, 0.05])
    if outputs:
        bounds = [(-9, 5)] * features + [(-16, 7)] * 2
        options = {"maxiter": _TUNING_STEPS, "maxfun": 2 * _TUNING_STEPS, "ftol": 1e-5}
        found = optimize.minimize(cost, found, jac=True, bounds=bounds, options=options).x
    within, between = np.exp(found[features:])
    return Settings(np.exp(found[owners]), within, between if same else 0.0)


def condition(observations: ProcessRows, settings: Settings) -> Conditioned:
    """Return the posterior, and how well it predicts each specimen from the others."""
    solve = _exactly if len(observations.points) <= EXACT_ROWS else _by_inducing_points
    points, weights, factor, residuals, total = solve(observations, settings)
    unit = settings.within + settings.between
    own = settings.within * observations.noise + settings.between
    process = Process(KERNEL, points, np.ascontiguousarray(factor), is_cholesky=False)
    return Conditioned(
        process, weights, residuals, np.maximum(total - own, 1e-12) / unit, total / unit
    )


def _exactly(observations: ProcessRows, settings: Settings) -> tuple[Array, ...]:
    """Leaving out is in closed form: Rasmussen and Williams (2006), equation 5.12, by blocks."""
    points, specimens = observations.points * settings.scales, observations.specimens
    covariance = KERNEL.between(points, points)
    covariance.flat[:: len(points) + 1] = 1 + settings.within * observations.noise
    if settings.between:
        covariance += settings.between * (specimens[:, None] == specimens)
    lower = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    factor = linalg.lapack.dtrtri(lower, lower=1, overwrite_c=1)[0]
    weights = factor.T @ (factor @ observations.targets)
    total = 1 / np.einsum("ij,ij->j", factor, factor)
    residuals = weights * total[:, None]
    for specimen in np.flatnonzero(np.bincount(specimens) > 1):
        rows = np.flatnonzero(specimens == specimen)
        block = np.linalg.inv(factor[:, rows].T @ factor[:, rows])
        residuals[rows], total[rows] = block @ weights[rows], block.diagonal()
    return points, weights, factor, residuals, total


def _by_inducing_points(observations: ProcessRows, settings: Settings) -> tuple[Array, ...]:
    """Snelson and Ghahramani's (2006) sparse process, with a tenth left out at a time.

    It is a ridge regression on features V, where V·Vᵀ is the kernel as the inducing points see it.
    What they miss of a row's variance joins that row's noise.
    """
    candidates = observations.sample(4 * INDUCING_POINTS, 1).points * settings.scales
    lower, order, rank, _ = linalg.lapack.dpstrf(
        KERNEL.between(candidates, candidates), tol=1e-9, lower=1
    )
    rank = min(rank, INDUCING_POINTS)
    points, identity = candidates[order[:rank] - 1], np.eye(rank)
    whiten = linalg.solve_triangular(lower[:rank, :rank], identity, lower=True)
    fold_of = observations.shuffled_specimens() % _FOLDS
    folds = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]

    def features(rows: Array) -> tuple[Array, Array]:
        near = KERNEL.between(observations.points[rows] * settings.scales, points)
        seen = linalg.blas.dtrmm(1.0, whiten, near.T, lower=1).T
        missed = np.maximum(1 - np.einsum("ij,ij->i", seen, seen), 0)
        return seen, missed + settings.within * observations.noise[rows]

    def products(rows: Array) -> Array:
        """[V, y]ᵀ·N⁻¹·[V, y], with the specimens' shared noise by Woodbury's identity."""
        seen, noise = features(rows)
        both = np.hstack([seen, observations.targets[rows]]) / np.sqrt(noise)[:, None]
        if not settings.between:
            return np.asarray(both.T @ both)
        labels = np.unique(observations.specimens[rows], return_inverse=True)[1]
        sums = sparse.csr_array((noise**-0.5, (labels, np.arange(len(rows))))) @ both
        sums /= np.sqrt(1 / settings.between + np.bincount(labels, 1 / noise))[:, None]
        return np.asarray(both.T @ both - sums.T @ sums)

    by_fold = [products(rows)[:rank] for rows in folds]
    everything = np.sum(by_fold, axis=0)
    residuals, total = np.empty_like(observations.targets), np.empty(len(fold_of))
    for rows, own in zip(folds, by_fold, strict=True):
        (seen, noise), others = features(rows), everything - own
        root = linalg.cholesky(identity + others[:, :rank], lower=True)
        coefficients = linalg.cho_solve((root, True), others[:, rank:])
        residuals[rows] = observations.targets[rows] - seen @ coefficients
        unknown = linalg.solve_triangular(root, seen.T, lower=True, check_finite=False)
        total[rows] = noise + settings.between + np.einsum("ij,ij->j", unknown, unknown)
    gains, axes = np.linalg.eigh(everything[:, :rank])
    gains, directions = np.maximum(gains, 0), axes.T @ whiten
    weights = directions.T @ (axes.T @ everything[:, rank:] / (1 + gains)[:, None])
    explained = np.sqrt(gains / (1 + gains))[:, None] * directions
    factor = triangular(explained[:, ::-1])[::-1, ::-1]
    return points, weights, factor, residuals, total


def learning_rate(observations: ProcessRows, settings: Settings, whole: Conditioned) -> float:
    """Return r, where the process's variance falls as (specimens)^−r, by dropping half of them."""
    variance = whole.variance
    if len(variance) > EXACT_ROWS:
        observations = observations.sample(EXACT_ROWS, 30)
        variance = condition(observations, settings).variance
    kept = np.flatnonzero(observations.shuffled_specimens() % 2 == 0)
    halved = condition(observations.rows(kept), settings).variance
    return float(np.clip(np.log2(halved.mean() / variance[kept].mean()), 0.01, 1))
