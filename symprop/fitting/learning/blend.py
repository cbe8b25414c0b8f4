"""The user's estimator, trained on what the process makes of each specimen, and blended with it.

Training it on its own last predictions would shrink the spread between specimens, so it is trained
once. Whole families are held out of both to find the share that it has earned.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular
from scipy.optimize import minimize

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.fitted.process import Process, kernels
from symprop.lazy import cached_property
from symprop.linalg import Segments, inverse_factor
from symprop.progress import track

_FOLDS = 5


class Blend(NamedTuple):
    learners: tuple[Any, ...] = ()
    share: float = 0.0
    # The factor by which it changes the variance of a new specimen's parameters.
    gain: float = 1.0


class HeldOut:
    """What a process predicts for specimens whose own observations are left out."""

    def __init__(self, process: Process, targets: Array) -> None:
        self.process, self.targets = process, targets
        self.specimens = Segments(process.owners, len(process.points))
        self.pull = cho_solve((process.root, True), targets)
        self.means = process.cross(process.points) @ self.pull
        self.spread = process.factors[-1] @ process.factors[-1].T
        departures = self.specimens.sum(process.loadings * self.pull[:, None]) @ self.spread
        self.fitted = self.means + departures

    @cached_property
    def _inverse(self) -> Array:
        lower = lapack.dpotri(self.process.root, lower=1)[0]
        return np.asarray(lower + np.tril(lower, -1).T)

    @cached_property
    def _gains_and_variances(self) -> tuple[Array, Array]:
        process = self.process
        cross = process.cross(process.points)
        gains = (cross.reshape(-1, len(self.pull)) @ self._inverse).reshape(cross.shape)
        return gains, process.variances(process.points, cross[:, :, :0]) - gains @ cross.mT

    def without(self, sets: Array) -> tuple[Array, Array]:
        """Return each specimen's mean and covariance, without the set that has its number."""
        every, variances = self._gains_and_variances
        means, covariances = self.means.copy(), variances + self.spread
        for number in np.unique(sets):
            own = np.flatnonzero(sets == number)
            rows = np.flatnonzero(sets[self.process.owners] == number)
            gains = every[own][:, :, rows]
            weights = gains @ np.linalg.inv(self._inverse[np.ix_(rows, rows)])
            means[own] -= weights @ self.pull[rows]
            covariances[own] += weights @ gains.mT
        return means, covariances

    def errors_of_spread(self, is_free: Array, noise_dof: float) -> Array:
        """Return the standard error of each variance in `spread`, by the average information.

        It allows for the sizes of the process and of the noise, which could take its place.
        """
        process, width = self.process, len(self.spread)
        pulls = self.specimens.sum(process.loadings * self.pull[:, None])
        _, linear, smooth = kernels(process.points, process.points, process.scales)
        changes = [self.pull * process.noise**2]
        for sums, mask in (pulls, is_free), (linear @ pulls, True), (smooth @ pulls, True):
            sums = sums[process.owners]
            for a, b in np.argwhere(np.tri(width, dtype=bool) & mask):
                change = process.loadings[:, a] * sums[:, b]
                changes.append(change + (a != b) * process.loadings[:, b] * sums[:, a])
        whitened = solve_triangular(process.root, np.transpose(changes), lower=True)
        of_noise = noise_dof**0.5 * np.eye(1, len(changes))
        factor = inverse_factor(np.vstack([whitened, of_noise]) / 2**0.5, 1e-8)[0]
        is_variance = np.eye(width, dtype=bool)[is_free]
        return np.asarray(np.linalg.norm(factor[1 : 1 + len(is_variance)][is_variance], axis=1))

    def learning_rate(self) -> float:
        """Return the power of the specimens' number by which the means' variance has fallen."""
        every = np.arange(len(self.means))
        whole, half = (
            np.einsum("nii->i", self.without(sets)[1] - self.spread)
            for sets in (every, np.random.default_rng(0).permutation(every) % 2)
        )
        return float(np.clip(np.log2(half / whole).mean(), 0.05, 1))


def blended(estimator: Any, design: Any, held: HeldOut, centre: Array, families: Array) -> Blend:
    """`design` is a frame with a row for each specimen, and the process is about `centre`."""
    from symprop.adapters.means.readers import read_function
    from symprop.adapters.pipelines.layout import Sample

    process, (count, width) = held.process, held.means.shape
    loadings = process.loadings / process.noise
    information = held.specimens.products(loadings, loadings)
    scores = held.specimens.sum(loadings * held.targets[:, None] / process.noise)
    # The weight of a label says how much of it was measured, and not filled in.
    damping = np.eye(width) + information @ held.without(np.arange(count))[1]
    weights = np.einsum("nii->ni", np.linalg.solve(damping, information))
    weights = np.maximum(weights / weights.mean(axis=0), 0.1)

    def trained(labels: Array, rows: Array) -> list[Any]:
        pairs = zip((labels + centre)[rows].T, weights[rows].T, strict=True)
        return [_trained(estimator, design[rows], y, own / own.mean()) for y, own in pairs]

    def updated(point: Array) -> tuple[Array, float]:
        """The parameters given their rows, and the deviance, at a share and a log gain."""
        mean, covariance = means + point[0] * gaps, np.exp(point[1]) * covariances
        left = scores - np.vecdot(information, mean[:, None])
        damping = np.eye(width) + covariance @ information
        step = np.linalg.solve(damping, covariance @ left[:, :, None])[:, :, 0]
        misfit = -np.vecdot(mean, scores + left) - np.vecdot(left, step)
        return mean + step, float(np.mean(misfit + np.linalg.slogdet(damping)[1]))

    def best(most: float) -> Any:
        return minimize(lambda point: updated(point)[1], [0, 0], bounds=[(0, most), (-2, 2)]).x

    families = families if len(np.unique(families)) >= _FOLDS else np.arange(count)
    families = Segments.of(families).codes
    folds = np.random.default_rng(0).permutation(families.max() + 1)[families] % _FOLDS
    means, covariances = held.without(folds)
    gaps = -centre - means
    for fold in track(np.unique(folds), "Training the estimator", _FOLDS):
        own = folds == fold
        learners = trained(held.fitted, ~own)
        gaps[own] += np.column_stack([learner.predict(design[own]) for learner in learners])
    alone, both = best(0), best(1)
    if both[0] < 0.01:
        return Blend()
    # The process has smoothed the first labels across any step, so these are the blend's own.
    sample, labels = Sample.of(design), updated(both)[0]
    learners = [
        read_function(learner, sample.layout, sample.matrix, sample.matrix[:0], 1)
        for learner in trained(labels, np.ones(count, dtype=bool))
    ]
    return Blend(tuple(learners), float(both[0]), float(np.exp(both[1] - alone[1])))


def _trained(estimator: Any, X: Any, y: Array, weights: Array) -> Any:
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, type) or not all(hasattr(estimator, n) for n in ("fit", "predict")):
        raise SympropError(
            f"estimator={estimator!r:.60} is no regressor. Give one such as "
            "HistGradientBoostingRegressor(), with fit and predict."
        )
    step, last = estimator.steps[-1] if hasattr(estimator, "steps") else ("", estimator)
    option = f"{step}__sample_weight" if step else "sample_weight"
    options = {option: weights} if has_fit_parameter(last, "sample_weight") else {}
    learner = clone(estimator, safe=False)
    try:
        learner.fit(X, y, **options)
    except (ValueError, TypeError) as error:
        raise SympropError(
            f"The estimator cannot learn from the features: {error!s:.200} Give a regressor that "
            "takes them, or leave estimator out."
        ) from error
    return learner
