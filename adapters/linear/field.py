"""The error of a linear model's coefficients, kept as a factor and never as a covariance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.adapters.pipelines.basis import Basis, RawFeatures
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.noise import Field
from symprop.linalg import triangular


@dataclass(frozen=True, eq=False)
class Unseen:
    """The directions in which the training design does not vary."""

    # Orthonormal rows that span the other directions, in columns divided by `scale`.
    span: Array
    scale: Array
    # A point this near to the span, relative to its own size, is on it but for rounding.
    tolerance: float
    # For each factor, the spread that a penalty leaves here. None if nothing bounds it.
    prior: Array | None = None

    def part_of(self, points: Array) -> Array:
        scaled = points[1:] / self.scale[:, None]
        return np.asarray(scaled - self.span.T @ (self.span @ scaled))

    def size_of(self, points: Array) -> Array:
        return np.asarray(np.hypot(points[0], _lengths(points[1:] / self.scale[:, None])))


@dataclass(frozen=True, eq=False)
class LinearField(Field):
    """Output k's error at a point is Σⱼ mixing[k, j]·(zⱼ·factors[k]·point).

    A point is the column [1, design − centre], and each zⱼ is a standard normal vector of length
    `width`. Centring keeps the digits of features such as timestamps.
    """

    basis: Basis
    centre: Array
    # One for all outputs, or one for each: directions × (1 + columns), for a scatter of 1.
    factors: Array
    # Outputs × outputs, lower triangular. Infinite on its diagonal if the scatter is unknown.
    mixing: Array
    unseen: Unseen | None = None

    follows_features = True

    def __post_init__(self) -> None:
        vars(self).update(output_count=len(self.mixing), rank=len(self.mixing) * self.width)

    @property
    def width(self) -> int:
        has_prior = self.unseen is not None and self.unseen.prior is not None
        return int(self.factors.shape[1]) + (len(self.centre) if has_prior else 0)

    @property
    def has_blind_spots(self) -> bool:
        return self.unseen is not None and self.unseen.prior is None

    @property
    def is_plain(self) -> bool:
        """Whether the row factor is `mixing` times the length of factor·[1, features − centre]."""
        one_factor = len(self.factors) == 1 and self.unseen is None
        finite = bool(np.isfinite(self.mixing).all())
        return isinstance(self.basis, RawFeatures) and one_factor and finite

    @property
    def block(self) -> int:
        """So many rows stay in the processor's cache, where the design is narrow."""
        return max(100_000 // (len(self.centre) + 1), 256)

    def points(self, columns: Sequence[Array]) -> Array:
        design = self.basis.transform(as_matrix(columns))
        points = np.empty((len(self.centre) + 1, len(design)))
        points[0] = 1
        np.subtract(design.T, self.centre[:, None], out=points[1:])
        return points

    def inestimable(self, points: Array, sizes: Array | None = None) -> Array:
        """Which points depend on a combination of coefficients that the data leaves open."""
        if self.unseen is None or not self.has_blind_spots:
            return np.zeros(points.shape[1], dtype=bool)
        sizes = self.unseen.size_of(points) if sizes is None else sizes
        return _lengths(self.unseen.part_of(points)) > self.unseen.tolerance * sizes

    def unit_loadings(self, points: Array, output: int) -> Array:
        """Width × points: the loadings of one output if its scatter were 1."""
        which = output % len(self.factors)
        seen = self.factors[which] @ points
        if self.unseen is None or self.unseen.prior is None:
            return np.asarray(seen)
        return np.concatenate([seen, self.unseen.prior[which] * self.unseen.part_of(points)])

    def loadings_at(self, points: Array, output: int, sizes: Array | None = None) -> Array:
        """Points × rank, for one output."""
        mixing = self.mixing[output]
        if np.isfinite(mixing).all():
            loadings = mixing[:, None] * self.unit_loadings(points, output).T[:, None, :]
            unknown = self.inestimable(points, sizes)
        else:
            loadings = np.zeros((points.shape[1], len(mixing), self.width))
            unknown = np.asarray(points.any(axis=0))
        loadings[unknown, output, 0] = np.inf
        return np.asarray(loadings.reshape(points.shape[1], self.rank))

    def row_factor_at(self, points: Array) -> Array:
        """Outputs × outputs × points."""
        count = self.output_count
        if not np.isfinite(self.mixing).all():
            return np.repeat(self.mixing[:, :, None], points.shape[1], axis=2)
        if len(self.factors) == 1:
            factor = self.mixing[:, :, None] * _lengths(self.unit_loadings(points, 0))
        else:
            units = np.array([self.unit_loadings(points, output) for output in range(count)])
            # The triangles keep every product between outputs, in fewer numbers.
            loadings = self.mixing[:, :, None] * triangular(units.T).mT[:, :, None, :]
            factor = triangular(loadings.reshape(len(loadings), count, -1).mT).T
        if self.has_blind_spots:
            factor[:, :, self.inestimable(points)] = np.diag(np.full(count, np.inf))[:, :, None]
        return np.asarray(factor)

    def loadings(self, columns: Sequence[Array]) -> Array:
        points = self.points(columns)
        return np.stack([self.loadings_at(points, k) for k in range(self.output_count)], axis=1)

    def row_factor(self, columns: Sequence[Array]) -> Array:
        parts = [
            self.row_factor_at(self.points([column[rows] for column in columns]))
            for rows in blocks(len(columns[0]), self.block)
        ]
        return np.concatenate(parts, axis=2).transpose(2, 0, 1)

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        """Loadings are linear in the point, so the points are summed first."""
        weights, count, size = weights.tocsc(), self.output_count, weights.shape[0]
        sums = np.zeros((count, size, len(self.centre) + 1))
        sizes = np.zeros((count, size))
        for rows in blocks(len(columns[0]), max(2_000_000 // sums.shape[2], size)):
            points = self.points([column[rows] for column in columns])
            for output in range(count):
                part = weights[:, rows.start * count + output : rows.stop * count : count]
                sums[output] += part @ points.T
                if self.unseen is not None and self.has_blind_spots:
                    sizes[output] += abs(part) @ self.unseen.size_of(points)
        return np.asarray(sum(self.loadings_at(sums[k].T, k, sizes[k]) for k in range(count)))

    def weighted_sum(self, columns: Sequence[Array], weights: Array, output: int) -> Array:
        if self.has_blind_spots:
            return super().weighted_sum(columns, weights, output)
        parts = blocks(len(weights), self.block)
        point = sum(self.points([own[rows] for own in columns]) @ weights[rows] for rows in parts)
        return np.asarray(self.loadings_at(np.reshape(point, (-1, 1)), output)[0])

    def parameter_points(self, places: Array) -> Array:
        """The points at which the model equals its intercept (place 0) or a coefficient."""
        points = np.zeros((len(self.centre) + 1, len(places)))
        points[places, np.arange(len(places))] = 1
        points[1:, places == 0] = -self.centre[:, None]
        return points


class ParameterField(Field):
    """The error of one coefficient, on the same z as the predictions'."""

    output_count = 1

    def __init__(self, field: LinearField, output: int, place: int) -> None:
        self.field, self.output, self.place, self.rank = field, output, place, field.rank

    def loadings(self, columns: Sequence[Array]) -> Array:
        point = self.field.parameter_points(np.array([self.place]))
        return self.field.loadings_at(point, self.output)[None]


def _lengths(vectors: Array) -> Array:
    """Of each column."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", vectors, vectors)))
