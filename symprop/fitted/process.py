"""A Gaussian process for the means of several parameters, seen through linear observations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from symprop.arrays import Array
from symprop.fitted.coordinates import distances
from symprop.lazy import cached_property


def kernels(a: Array, b: Array, scales: Array) -> list[Array]:
    """Return the constant, the linear and the Matérn 3/2 kernel between two sets of points."""
    reach = 3**0.5 * distances(a * scales, b * scales)
    return [np.ones(reach.shape), a @ b.T / max(a.shape[1], 1), (1 + reach) * np.exp(-reach)]


@dataclass(frozen=True, eq=False)
class Process:
    """Observation i is loadings[i]·(mean + departure) + noise, of the specimen owners[i]."""

    points: Array  # specimens × axes
    scales: Array  # for each axis, one over its length scale
    # Factors of the parameters' covariance: for each of the `kernels`, and last of a departure.
    factors: Array
    owners: Array
    loadings: Array
    noise: float

    def covariance(self, between: Sequence[Array]) -> Array:
        """That of the observations, given the `kernels` between the specimens."""
        whole, pairs = self.noise**2 * np.eye(len(self.owners)), np.ix_(self.owners, self.owners)
        for kernel, factor in zip([*between, np.eye(len(self.points))], self.factors, strict=True):
            whole += kernel[pairs] * ((own := self.loadings @ factor) @ own.T)
        return whole

    @cached_property
    def root(self) -> Array:
        return np.linalg.cholesky(self.covariance(kernels(self.points, self.points, self.scales)))

    @cached_property
    def _covariances(self) -> Array:
        return np.asarray(self.factors[:-1] @ self.factors[:-1].mT)

    def cross(self, points: Array) -> Array:
        """Points × parameters × observations: the covariances of the means with those."""
        pairs = zip(kernels(points, self.points, self.scales), self._covariances, strict=True)
        return np.asarray(
            sum(k[:, None, self.owners] * (own @ self.loadings.T) for k, own in pairs)
        )

    def explained(self, points: Array) -> Array:
        """The same, with the observations whitened."""
        cross = self.cross(points)
        flat = cross.reshape(-1, len(self.owners)).T
        return np.asarray(solve_triangular(self.root, flat, lower=True).T.reshape(cross.shape))

    def variances(self, points: Array, explained: Array) -> Array:
        """Points × parameters × parameters: the covariance of the means' errors at each."""
        linear = np.vecdot(points, points)[:, None, None] / max(points.shape[1], 1)
        constant, slopes, smooth = self._covariances
        return np.asarray(constant + linear * slopes + smooth - explained @ explained.mT)

    def between(self, a: Array, b: Array, of_a: Array, of_b: Array) -> Array:
        """That of all their errors at two sets of points, given what is `explained` at each."""
        prior = sum(map(np.kron, kernels(a, b, self.scales), self._covariances))
        count = len(self.owners)
        return np.asarray(prior - of_a.reshape(-1, count) @ of_b.reshape(-1, count).T)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
