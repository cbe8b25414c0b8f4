"""A Gaussian process for the means of several parameters, seen through linear observations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from symprop.arrays import Array
from symprop.fitted.coordinates import distances
from symprop.lazy import cached_property
from symprop.linalg import Segments


def kernels(a: Array, b: Array, scales: Array) -> list[Array]:
    """Return the constant, the linear and the Matérn 3/2 kernel between two sets of points."""
    reach = 3**0.5 * distances(a * scales, b * scales)
    return [np.ones(reach.shape), a @ b.T / max(a.shape[1], 1), (1 + reach) * np.exp(-reach)]


def _in_pairs(kernels: Array, covariances: Array) -> Array:
    """The sum of the Kronecker products of each kernel, along the last axis, with its matrix."""
    blocks = kernels[:, None] @ covariances.swapaxes(0, 1)
    return blocks.reshape(len(kernels) * covariances.shape[1], -1)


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

    @cached_property
    def by_specimen(self) -> Any:
        """The loadings, on all parameters of one specimen after another."""
        return Segments(self.owners, len(self.points)).split(self.loadings)

    def covariance(self, between: Sequence[Array]) -> Array:
        """That of the observations, given the `kernels` between the specimens."""
        prior = _in_pairs(
            np.dstack([*between, np.eye(len(self.points))]), self.factors @ self.factors.mT
        )
        whole = self.by_specimen @ (self.by_specimen @ prior).T
        whole[np.diag_indices(len(whole))] += self.noise**2
        return np.asarray(whole)

    @cached_property
    def root(self) -> Array:
        return np.linalg.cholesky(self.covariance(kernels(self.points, self.points, self.scales)))

    @cached_property
    def _covariances(self) -> Array:
        return np.asarray(self.factors[:-1] @ self.factors[:-1].mT)

    def cross(self, points: Array) -> Array:
        """Points × parameters × observations: the covariances of the means with those."""
        prior = _in_pairs(np.dstack(kernels(self.points, points, self.scales)), self._covariances)
        return np.reshape((self.by_specimen @ prior).T, (len(points), -1, len(self.owners)))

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
        prior = _in_pairs(np.dstack(kernels(a, b, self.scales)), self._covariances)
        count = len(self.owners)
        return np.asarray(prior - of_a.reshape(-1, count) @ of_b.reshape(-1, count).T)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
