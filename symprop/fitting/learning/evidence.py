"""The sizes and length scales of a `Process`, from its marginal likelihood under weak priors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from symprop.arrays import Array
from symprop.fitted.coordinates import distances
from symprop.fitted.process import Process, kernels
from symprop.linalg import Segments

# In units of the parameters' whole spread: the factors of the constant, the linear and the smooth
# part and of a departure at first, and the steps that the search takes in the last three.
_FIRST, _STEPS = np.array([5, 0.3, 0.8, 0.4]), np.array([0.4, 0.6, 0.2])
# The search takes so many observations at a time as independent of the others.
_BATCH = 700


@dataclass(frozen=True, eq=False)
class Evidence:
    """The observations of a process, and what the rows say of the noise besides."""

    targets: Array
    squares: float
    spare_rows: int
    families: Array  # of each specimen
    axes: Array  # the feature of each axis
    unit: Array  # a factor of the parameters' whole spread
    is_free: Array  # among the entries of a departure's factor
    has_stated_noise: bool

    def first_guess(self, points: Array, owners: Array, loadings: Array) -> Process:
        scales = np.full(len(self.axes), 0.5 / (self.axes.max() + 1) ** 0.5)
        return Process(points, scales, _FIRST[:, None, None] * self.unit, owners, loadings, 1.0)

    def best(self, process: Process, steps: int) -> Process:
        """Return the process after so many steps of the search."""
        lower = np.tri(len(self.unit), dtype=bool)
        is_free = np.array([lower & False, lower, lower, self.is_free])
        factors, features = np.linalg.solve(self.unit, process.factors), self.axes.max() + 1
        lengths = np.zeros(features)
        lengths[self.axes] = -np.log(process.scales)
        rows = len(self.targets) + self.spare_rows
        units = np.repeat(_STEPS, is_free[1:].sum(axis=(1, 2)))
        units = np.append(units, [*np.ones(features), 0.2 * (len(process.points) / rows) ** 0.5])
        count, batches = int(is_free.sum()), self._batches(process)

        def at(point: Array) -> Process:
            factors[is_free] = point[:count]
            scales = np.exp(-point[count:-1][self.axes].clip(-20, 20))
            return replace(
                process, scales=scales, factors=self.unit @ factors, noise=np.exp(point[-1])
            )

        def cost(scaled: Array) -> tuple[float, Array]:
            point = scaled * units
            own, lengths = at(point), point[count:-1]
            parts = [self._deviance(own, specimens) for specimens in batches]
            sums: list[Any] = [sum(each) for each in zip(*parts, strict=True)]
            deviance, by_factors, by_lengths, by_noise = sums
            deviance += self.squares / own.noise**2 + 2 * (self.spare_rows - 1) * point[-1]
            by_noise += 2 * (self.spare_rows - 1 - self.squares / own.noise**2)
            # Without these priors, few specimens would make a departure or the noise vanish.
            by_factors, pivots = self.unit.T @ by_factors + factors / 2, factors[-1].diagonal()
            by_factors[-1] -= np.diag(2 / pivots)
            uneven, long = lengths - lengths.mean(), lengths.mean() - np.log(2 * features**0.5)
            deviance += point[:count] @ point[:count] / 4 - np.log(pivots**2).sum()
            deviance += uneven @ uneven + long**2
            by_lengths = np.bincount(self.axes, by_lengths) + 2 * uneven + 2 * long / features
            slopes = np.concatenate([by_factors[is_free], by_lengths, [by_noise]]) * units
            slopes[-1] *= not self.has_stated_noise
            return deviance / len(own.points), slopes / len(own.points)

        start = np.concatenate([factors[is_free], lengths, [np.log(process.noise)]]) / units
        limits = np.transpose([start - 20, start + 20])
        found = minimize(
            cost, start, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": steps}
        )
        return at(found.x * units)

    def _batches(self, process: Process) -> list[Array]:
        """The specimens, with families kept together."""
        order = np.argsort(self.families, kind="stable")
        order = order[np.isin(order, process.owners)]
        return [np.sort(own) for own in np.array_split(order, -(-len(self.targets) // _BATCH))]

    def _deviance(self, whole: Process, specimens: Array) -> tuple[float, Array, Array, float]:
        """That of some specimens, and its slopes by the factors and by the logarithms."""
        rows = np.isin(whole.owners, specimens)
        owners, points = Segments.of(whole.owners[rows]), whole.points[specimens]
        process = replace(whole, points=points, owners=owners.codes, loadings=whole.loadings[rows])
        between = kernels(points, points, process.scales)
        root, failed = lapack.dpotrf(process.covariance(between).T, lower=1, overwrite_a=1)
        if failed:
            return 1e30, 0 * process.factors, 0 * process.scales, 0.0
        pull = lapack.dpotrs(root, self.targets[rows], lower=1)[0]
        deviance = 2 * np.log(root.diagonal()).sum() + self.targets[rows] @ pull
        # The slopes by the observations' covariance are this triangle plus its transpose.
        change = blas.dsyr(-1, pull, 1, a=lapack.dpotri(root, 1, 1)[0], overwrite_a=1).T
        change[np.diag_indices(len(pull))] /= 2
        split, shape = process.by_specimen.T, (len(points), len(self.unit)) * 2
        by_pair = np.reshape(split @ (split @ change).T, shape)
        every = np.stack([*between, np.eye(len(points))], axis=1)
        by_covariances = (every[:, None] @ by_pair).sum(axis=0).swapaxes(0, 1)
        by_factors = 2 * (by_covariances + by_covariances.mT) @ process.factors
        scaled, smooth = points * process.scales, process.factors[2]
        weights = (by_pair @ (smooth @ smooth.T)[:, :, None]).sum(axis=1)[:, :, 0]
        weights = weights + weights.T
        weights *= 6 * np.exp(-(3**0.5) * distances(scaled, scaled))
        by_lengths = weights.sum(axis=1) @ scaled**2 - np.vecdot(scaled.T, scaled.T @ weights)
        return deviance, by_factors, by_lengths, 4 * process.noise**2 * np.trace(change)
