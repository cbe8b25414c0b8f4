"""A regressor's epistemic error: the reference process's own error, and the gap between the two.

For any model f, E[(f − truth)² | data] = (μ − f)² + the posterior variance, where μ is the
posterior mean. All rows load on one variable for the gap, so a mean over rows keeps it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symprop.adapters.errors.scatter_pattern import ScatterPattern
from symprop.adapters.gaussian.process import EXACT_POINTS, Process, Span
from symprop.adapters.means.regressor import Regressor, check_regressor
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.noise import Field
from symprop.core.threads import map_threaded
from symprop.fitted.coordinates import Coordinates
from symprop.linalg import spans, triangular
from symprop.records import NOT_NEGATIVE, POSITIVE, ArrayOf, require, require_below, store

_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Reference:
    """The process and the scatter of some outputs, whose errors go closely together."""

    outputs: Array
    process: Process
    # For each axis, one over its length scale.
    scales: Array
    weights: Array
    # A new row's noise, over the kernel's variance.
    noise: float
    centre: Array
    pattern: ScatterPattern
    # α: the share of the gap between the process and the model that is the model's error.
    gap_share: float


class Local(NamedTuple):
    """Rows × outputs. The first two multiply each output's row of `ReferenceError.scatter`."""

    scatter: Array
    error: Array
    gap: Array


@dataclass(frozen=True, eq=False)
class ReferenceError(Field):
    """It has no finite basis that serves all rows: see `basis_for`."""

    regressor: Regressor
    coordinates: Coordinates
    references: tuple[Reference, ...]
    # Lower triangular F, where F·Fᵀ is the covariance of the scatter wherever the patterns are 1.
    scatter: Array

    rank = 0

    def __post_init__(self) -> None:
        vars(self).update(output_count=len(self.scatter))

    def local(self, features: Array, scatter_only: bool = False) -> Local:
        scatter, error, means = np.zeros((3, len(features), self.output_count))

        def fill(rows: slice) -> None:
            points = self.coordinates(features[rows])
            for own in self.references:
                near = own.process.near(points * own.scales)
                means[rows, own.outputs] = mean = near @ own.weights + own.centre
                size = own.pattern.variance(mean[:, 0], points)[:, None]
                scatter[rows, own.outputs] = np.sqrt(size)
                if not scatter_only:
                    variance = (
                        np.maximum(own.process.variance(points, own.process.explained(near)), 1e-12)
                        / own.noise
                    )
                    error[rows, own.outputs] = np.sqrt(size * variance[:, None])

        map_threaded(fill, blocks(len(features), _ROWS_AT_ONCE))
        if scatter_only:
            return Local(scatter, error, error)
        gap = means - self.regressor.values(features)
        for own in self.references:
            gap[:, own.outputs] *= own.gap_share
        return Local(scatter, error, gap)

    def factor_at(self, local: Local) -> Array:
        """Return the row factor: rows × outputs × outputs."""
        if self.output_count == 1:
            return np.asarray(np.hypot(local.error * self.scatter, local.gap)[:, :, None])
        parts = [local.error[:, :, None] * self.scatter, local.gap[:, :, None]]
        return np.asarray(triangular(np.concatenate(parts, axis=2).mT).mT)

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return self.factor_at(self.local(as_matrix(columns)))

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.basis_for(columns).loadings(columns)

    def basis_for(self, columns: Sequence[Array]) -> Field:
        points = self.coordinates(as_matrix(columns))
        return _Spanned(
            self, [Span.over(own.process, points * own.scales) for own in self.references]
        )

    def fixed_basis(self) -> Field:
        """The pivots are training rows, and random points between and around those."""
        rng, found = np.random.default_rng(0), []
        for own in self.references:
            known = own.process.points
            starts, ends = known[rng.integers(len(known), size=(2, EXACT_POINTS // 2))]
            points = starts + rng.normal(0, 0.3, (len(starts), 1)) * (ends - starts)
            found.append(Span(own.process, points, is_exact=False))
        return _Spanned(self, found)

    def check_features(self, count: int) -> None:
        check_regressor(self.regressor, count, self.output_count)
        self.coordinates.check_features(count)


class _Spanned(Field):
    """Its variables are one span for each column of the scatter's factor, and then the gap."""

    def __init__(self, error: ReferenceError, own: Sequence[Span]) -> None:
        self.error, self.spans, self.output_count = error, own, error.output_count
        ranks = np.zeros(self.output_count, dtype=int)
        for reference, span in zip(error.references, own, strict=True):
            ranks[reference.outputs] = span.rank
        self.places, self.rank = spans(ranks.tolist()), int(ranks.sum()) + 1
        self.bias_variables = (self.rank - 1,)

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return self.error.row_factor(columns)

    def _parts(self, features: Array, local: Local) -> Iterator[tuple[slice, Array, Array]]:
        """Each span's place, its loadings, and what multiplies these in each row and output."""
        points = self.error.coordinates(features)
        for reference, span in zip(self.error.references, self.spans, strict=True):
            unit = span.loadings(points * reference.scales)
            for column in reference.outputs:
                yield self.places[column], unit, local.error * self.error.scatter[:, column]
        yield slice(-1, None), np.ones((len(points), 1)), local.gap

    def loadings(self, columns: Sequence[Array]) -> Array:
        features = as_matrix(columns)
        loadings = np.zeros((len(features), self.output_count, self.rank))
        for place, unit, sizes in self._parts(features, self.error.local(features)):
            loadings[:, :, place] = sizes[:, :, None] * unit[:, None]
        return loadings

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        weights, count = sparse.csc_array(weights), self.output_count
        projected = np.zeros((weights.shape[0], self.rank))
        for rows in blocks(len(columns[0]), 2048):
            features = as_matrix([column[rows] for column in columns])
            part, size = weights[:, rows.start * count : rows.stop * count], len(features)
            for place, unit, sizes in self._parts(features, self.error.local(features)):
                layout = (
                    sizes.ravel(),
                    np.arange(size * count) // count,
                    np.arange(size * count + 1),
                )
                projected[:, place] += part @ sparse.csr_array(layout) @ unit
        return projected


def _check_error(error: ReferenceError) -> None:
    outputs = sorted(int(output) for own in error.references for output in own.outputs)
    require(outputs == list(range(error.output_count)), "its references have other outputs")
    for own in error.references:
        require(len(own.scales) == len(error.coordinates.owners), "its axes are miscounted")
        require_below(own.pattern.axes, len(own.scales), "an axis of its scatter")


store(
    Reference,
    "reference",
    outputs=ArrayOf("int64", "outputs"),
    process="points, axes",
    scales="axes",
    weights="points, outputs",
    noise=POSITIVE,
    centre="outputs",
    gap_share=NOT_NEGATIVE,
    check=lambda own: require(len(own.outputs), "it has no outputs"),
)
store(ReferenceError, "reference error", scatter="outputs, outputs", check=_check_error)
