"""`scatter=`: a scatter that varies from row to row, or a constant one, for any family."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.adapters import scatter_pattern
from symprop.adapters.coordinates import Coordinates
from symprop.adapters.forests.calibration import factor
from symprop.adapters.pipelines.basis import Basis, as_matrix
from symprop.adapters.predictor import Prediction, Predictor
from symprop.adapters.scatter_pattern import PatternFit, ScatterPattern
from symprop.adapters.training import Training
from symprop.arrays import Array
from symprop.core.laws import Law
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import ZERO, Term
from symprop.errors import FitWarning, listing, warn
from symprop.fitting.summary import Summary
from symprop.records import TEXT, ListOf, Record, Ref, floats, register, require, require_below

_FEWEST_ROWS, _CHECKED_ROWS, _CHECKED_OUTPUTS = 30, 1000, 4
# The warning needs evidence this strong, and a spread of the log variance this wide. With less,
# the worst fifth of the rows keeps a coverage of about 84% at 90%.
_DOUBTFUL_WEIGHT, _NOTABLE_SPREAD = 0.01, 0.4


def with_scatter_model(predictor: Predictor, training: Training) -> Predictor:
    """Return the predictor with the scatter that was asked for, or warn if it needs another."""
    scatter = predictor.mean_scatter
    if not (np.isfinite(scatter).all() and scatter.any()):
        return predictor
    if training.scatter is None:
        if not predictor.scatter_varies and not (training.labels and not training.labels.is_even):
            _warn_if_it_varies(predictor, training)
        return predictor
    if training.scatter == "constant" and not predictor.scatter_varies:
        return predictor
    rows = _Rows(predictor, training)
    count, varies = len(scatter), training.scatter == "varying"
    constant = PatternFit(scatter_pattern.constant_pattern(), 1.0)
    fits = [rows.fit(output) if varies else constant for output in range(count)]
    variances = np.column_stack(
        [fit.pattern.variance(rows.predictions[:, k], rows.points) for k, fit in enumerate(fits)]
    )
    standard = (rows.residuals / np.sqrt(variances))[rows.usable]
    lower = factor(scatter[None])[0]
    scores = np.linalg.lstsq(lower, standard.T)[0]
    shapes = np.array([scatter_pattern.fit_shape(row) * varies for row in scores])
    pattern, weight = min(fits, key=lambda fit: fit.constant_weight)
    note = (
        scatter_pattern.describe(pattern, weight, shapes) if varies else "The scatter is constant."
    )
    if varies:
        sizes = np.sqrt(np.where(rows.usable[:, None], variances, 1))
        predictor = predictor.with_row_scatter(
            training, scatter * sizes[:, None] * sizes[..., None]
        )
    patterns = tuple(fit.pattern for fit in fits)
    return Rescattered(predictor, rows.coordinates, patterns, shapes, note)


class _Rows:
    """The rows on which a predictor's errors were measured."""

    def __init__(self, predictor: Predictor, training: Training, most: int | None = None) -> None:
        every = slice(None, None, max(len(training.X) // (most or len(training.X)), 1))
        self.predictions, self.residuals = (part[every] for part in predictor.left_out(training))
        self.coordinates = Coordinates.of(training, every)
        self.points = self.coordinates(training.X[every])
        self.usable = np.isfinite(self.residuals + self.predictions).all(axis=1)
        if training.sample_weight is not None:
            self.usable &= training.sample_weight[every] > 0
        self.specimens = None if training.groups is None else training.groups[every][self.usable]

    def fit(self, output: int) -> PatternFit:
        """The pattern has a mean near 1."""
        squares = self.residuals[self.usable, output] ** 2
        rows = self.predictions[self.usable, output], self.points[self.usable], self.specimens
        return scatter_pattern.fit_pattern(squares / max(squares.mean(), 1e-300), *rows)


def _warn_if_it_varies(predictor: Predictor, training: Training) -> None:
    if len(training.X) < _FEWEST_ROWS:
        return
    rows = _Rows(predictor, training, _CHECKED_ROWS)
    for output, name in enumerate(training.outputs[:_CHECKED_OUTPUTS]):
        is_rounding = predictor.mean_scatter[output, output] < 1e-12 * training.Y[:, output].var()
        if is_rounding or rows.usable.sum() < _FEWEST_ROWS:
            continue
        pattern, weight = rows.fit(output)
        variances = pattern.variance(rows.predictions[:, output], rows.points)[rows.usable]
        if weight < _DOUBTFUL_WEIGHT and np.log(variances).std() > _NOTABLE_SPREAD:
            low, high = np.sqrt(np.quantile(variances, [0.1, 0.9]))
            warn(
                FitWarning,
                f"The scatter of {listing([name])} varies by a factor of about {high / low:.2g} "
                "between rows, but is taken as constant, so some intervals are too narrow and "
                'others too wide. Pass scatter="varying", or scatter="constant" to accept that.',
                names=(name,),
            )
            return


@dataclass(frozen=True, eq=False)
class Rescattered(Predictor):
    """Another predictor, with a pattern for each output that spreads its scatter over the rows."""

    inner: Predictor
    coordinates: Coordinates
    patterns: tuple[ScatterPattern, ...]
    shapes: Array
    note: str

    def __post_init__(self) -> None:
        shared = "residuals mean_scatter dof learning_rate scatter_holds_model_error budget_note"
        for name in (*shared.split(), "training_index", "widens_far_away"):
            vars(self)[name] = getattr(self.inner, name)

    @property
    def scatter_laws(self) -> tuple[Law, ...]:
        return tuple(map(scatter_pattern.law_of, self.shapes))

    def takes(self) -> tuple[Basis, int]:
        return self.inner.takes()

    def check_features(self, count: int) -> None:
        self.coordinates.check_features(count)
        self.inner.check_features(count)

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        prediction = self.inner.predict(features, fit, node)
        sizes = Call(_Sizes(self), [*prediction.values, *features], node).outputs
        lower = factor(self.mean_scatter[None])[0].tolist()
        rows = zip(sizes, lower, strict=True)
        return replace(prediction, scatter=[[s * x if x else ZERO for x in row] for s, row in rows])

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        summary = self.inner.summary(features, outputs, level)
        return replace(summary, notes=[*summary.notes, self.note])

    def symbolic(self, output: int, features: Sequence[Any]) -> Any:
        return self.inner.symbolic(output, features)

    def parameters(
        self, features: Sequence[str], outputs: Sequence[str], fit: Source
    ) -> dict[str, Term]:
        return self.inner.parameters(features, outputs, fit)

    def out_of_bag(self, fit: Source, node: str) -> Prediction:
        return self.inner.out_of_bag(fit, node)


class _Sizes(Routine):
    """From the predictions and the features to each output's relative standard deviation."""

    def __init__(self, model: Rescattered) -> None:
        self.model, self.output_count = model, len(model.patterns)

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        points = self.model.coordinates(as_matrix(columns[self.output_count :]))
        pairs = zip(self.model.patterns, columns, strict=False)
        return [np.sqrt(pattern.variance(values, points)) for pattern, values in pairs]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [None] * self.output_count


def _check(model: Rescattered) -> None:
    require(np.isfinite(model.mean_scatter).all(), "its scatter is unknown")
    for pattern in model.patterns:
        require_below(pattern.axes, len(model.coordinates.owners), "an axis of its scatter")


register(
    Record(
        "rescattered",
        "predictor",
        Rescattered,
        {
            "inner": Ref("predictor", "rows", "outputs"),
            "coordinates": Ref("coordinates"),
            "patterns": ListOf(Ref("scatter pattern"), "outputs"),
            "shapes": floats("outputs", 2),
            "note": TEXT,
        },
        check=_check,
    )
)
