"""A regressor's error is the reference process's own and the gap between the two.

For any model f, E[(f − truth)² | data] = (μ − f)² + the posterior variance, where μ is the
posterior mean. All rows load on one variable for the gap, so a mean over rows keeps it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symprop.adapters.errors.scatter_pattern import ScatterPattern, law_of
from symprop.adapters.gaussian.process import (
    EXACT_POINTS,
    Process,
    ProcessError,
    Span,
    Spanned,
    square_factor,
)
from symprop.adapters.means.regressor import Regressor
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.adapters.routines import Sizes
from symprop.arrays import Array, blocks
from symprop.core.laws import Law
from symprop.core.noise import Field, FieldAt
from symprop.core.source import Source
from symprop.core.terms import ZERO, Term
from symprop.core.threads import map_threaded
from symprop.fitted.coordinates import Coordinates
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary, by_output
from symprop.records import (
    NOT_NEGATIVE,
    POSITIVE,
    TEXT,
    ArrayOf,
    MapOf,
    floats,
    gappy,
    require,
    require_below,
    store,
)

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
class ReferenceError(ProcessError):
    regressor: Regressor
    coordinates: Coordinates
    references: tuple[Reference, ...]
    # Lower triangular F, where F·Fᵀ is the covariance of the scatter wherever the patterns are 1.
    scatter: Array

    has_bias = True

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
                    variance = own.process.variance(points, own.process.explained(near))
                    error[rows, own.outputs] = np.sqrt(
                        size * variance.clip(1e-12)[:, None] / own.noise
                    )

        map_threaded(fill, blocks(len(features), _ROWS_AT_ONCE))
        if scatter_only:
            return Local(scatter, error, error)
        gap = means - self.regressor.values(features)
        for own in self.references:
            gap[:, own.outputs] *= own.gap_share
        return Local(scatter, error, gap)

    def sizes_at(self, local: Local) -> Array:
        return np.dstack([local.error[:, :, None] * self.scatter, local.gap])

    def sizes(self, features: Array) -> Array:
        return self.sizes_at(self.local(features))

    def processes(self, features: Array) -> list[tuple[Process, Array, Array]]:
        points = self.coordinates(features)
        return [(own.process, points * own.scales, own.outputs) for own in self.references]

    def fixed_basis(self) -> Field:
        """The pivots are training rows, and random points between and around those."""
        rng, found = np.random.default_rng(0), []
        for own in self.references:
            known = own.process.points
            starts, ends = known[rng.integers(len(known), size=(2, EXACT_POINTS // 2))]
            points = starts + rng.normal(0, 0.3, (len(starts), 1)) * (ends - starts)
            found.append((Span(own.process, points, is_exact=False), own.outputs))
        return Spanned(self, found)


@dataclass(frozen=True, eq=False)
class Referenced(Predictor):
    """Any regressor's own predictions, with errors from the reference process."""

    errors: ReferenceError
    # Outputs × 2: the shape of each standard variable of the scatter, from `fit_shape`.
    shapes: Array
    residuals: Array
    mean_scatter: Array
    # For the summary. Each figure has a number for each output.
    title: str
    figures: dict[str, Array]
    notes: tuple[str, ...]
    dof: float
    learning_rate: float
    scatter_holds_model_error: bool

    allows_for_labels = True

    def scatter_laws(self, training: Training) -> tuple[Law, ...]:
        return tuple(map(law_of, self.shapes))

    def takes(self) -> tuple[Basis, int]:
        return self.errors.regressor.takes()

    def check_features(self, count: int) -> None:
        self.errors.regressor.check(count, self.errors.output_count)
        self.errors.coordinates.check_features(count)
        super().check_features(count)

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        error, count = self.errors, self.errors.output_count
        cost = 20 * sum(len(own.process.points) for own in error.references)
        # Draws of uncertain features need the scatter alone, which costs far less than the error.
        if any(feature.uncertain for feature in features):
            sizes = Sizes(self._scatter, count, cost).at(features, node)
        else:
            sizes = Sizes(self._scatter_and_error, count + count**2, cost).at(features, node)
        scatter = [
            [size * entry if entry else ZERO for entry in row]
            for size, row in zip(sizes, error.scatter.tolist(), strict=False)
        ]
        errors = FieldAt(fit, error, features, sizes[count:] or None).errors
        return Prediction(error.regressor.terms(features, fit, node), errors, scatter)

    def _scatter(self, features: Array) -> Array:
        return self.errors.local(features, scatter_only=True).scatter

    def _scatter_and_error(self, features: Array) -> Array:
        local = self.errors.local(features)
        factor = square_factor(self.errors.sizes_at(local))
        return np.hstack([local.scatter, factor.reshape(len(factor), -1)])

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        figures = {"training rows": float(len(self.residuals)), "degrees of freedom": self.dof}
        figures |= by_output(outputs, self.figures)
        return Summary(self.title, [], figures, list(self.notes), level=level)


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
store(
    Referenced,
    "referenced regressor",
    "predictor",
    errors="outputs",
    shapes="outputs, 2",
    residuals=gappy("rows", "outputs"),
    mean_scatter="outputs, outputs",
    dof=NOT_NEGATIVE,
    learning_rate=POSITIVE,
    figures=MapOf(TEXT, floats("outputs")),
)
