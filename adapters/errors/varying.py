"""The size of an estimator's scatter: by its weights, and by any pattern in its residuals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symprop.adapters.errors import scatter_pattern
from symprop.adapters.errors.scatter_pattern import PatternFit, ScatterPattern
from symprop.adapters.estimator_mean import predicted
from symprop.adapters.predictor import Predictor, Training
from symprop.adapters.routines import Sizes
from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.laws import Law
from symprop.core.terms import Term
from symprop.fitted.coordinates import Coordinates
from symprop.fitted.scatter_size import NewRows, RelativeSize
from symprop.fitted.size_curves import SizeAlongCurve
from symprop.fitting.effects.scales import VarianceFunction
from symprop.linalg import cholesky
from symprop.records import require, require_below, store

_FEWEST_ROWS, _CHECKED_ROWS, _CHECKED_OUTPUTS, _WEIGHED_ROWS = 30, 1000, 4, 5000
# A pattern needs evidence this strong, and a spread of the log variance this wide. With less, a
# constant scatter keeps a coverage of about 84% at 90% in the worst fifth of the rows.
_DOUBTFUL_WEIGHT, _NOTABLE_SPREAD = 0.01, 0.4


class Patterned(NamedTuple):
    size: SizeByFeatures
    laws: tuple[Law, ...]
    # Training rows × outputs × outputs.
    covariances: Array
    note: str


def size_by_weights(predictor: Predictor, training: Training) -> SizeAlongCurve | None:
    """Return the scatter of a new row that is weighted like the training rows around it."""
    if training.sample_weight is None or predictor.is_logistic:
        return None
    rows = np.flatnonzero(training.sample_weight)
    rows = rows[:: len(rows) // _WEIGHED_ROWS + 1]
    values = predicted(predictor, training.X[rows]).prediction.values[:1]
    curve = np.nan_to_num(evaluate(values, "numpy", rows.shape)[0])
    return SizeAlongCurve.through(curve, training.sample_weight[rows] ** -0.5)


def fit_patterns(predictor: Predictor, training: Training) -> Patterned:
    rows, scatter = _Rows(predictor, training), predictor.mean_scatter
    fits = [rows.fit(output) for output in range(len(scatter))]
    variances = np.column_stack(
        [fit.pattern.variance(rows.predictions[:, k], rows.points) for k, fit in enumerate(fits)]
    )
    standard = (rows.residuals / np.sqrt(variances))[rows.usable]
    shapes = scatter_pattern.fit_shapes(standard, cholesky(scatter[None])[0])
    sizes = np.sqrt(np.where(rows.usable[:, None], variances, 1))
    return Patterned(
        SizeByFeatures(rows.coordinates, tuple(fit.pattern for fit in fits)),
        tuple(map(scatter_pattern.law_of, shapes)),
        scatter * sizes[:, None] * sizes[..., None],
        scatter_pattern.describe(fits, shapes),
    )


def has_pattern(
    predictor: Predictor, training: Training, known: VarianceFunction | None = None
) -> bool:
    """Return whether the residuals clearly vary in size, beyond what is `known` of that."""
    if len(training.X) < _FEWEST_ROWS:
        return False
    rows = _Rows(predictor, training, _CHECKED_ROWS)
    if known:
        rows.residuals = rows.residuals / known.sizes(rows.predictions)
    for output in range(min(len(training.outputs), _CHECKED_OUTPUTS)):
        is_rounding = predictor.mean_scatter[output, output] < 1e-12 * training.Y[:, output].var()
        if is_rounding or rows.usable.sum() < _FEWEST_ROWS:
            continue
        pattern, weight = rows.fit(output)
        variances = pattern.variance(rows.predictions[:, output], rows.points)[rows.usable]
        if weight < _DOUBTFUL_WEIGHT and np.log(variances).std() > _NOTABLE_SPREAD:
            return True
    return False


class _Rows:
    """The rows on which a predictor's errors were measured."""

    def __init__(self, predictor: Predictor, training: Training, most: int | None = None) -> None:
        every = slice(None, None, max(len(training.X) // (most or len(training.X)), 1))
        self.predictions, self.residuals = (part[every] for part in predictor.left_out(training))
        self.coordinates = Coordinates.of(training.X[every], training.categories, training.ignored)
        self.points = self.coordinates(training.X[every])
        self.usable = np.isfinite(self.residuals + self.predictions).all(axis=1)
        self.usable &= training.weights[every] > 0
        self.specimens = training.specimens[every][self.usable]

    def fit(self, output: int) -> PatternFit:
        """The pattern has a mean near 1."""
        squares = self.residuals[self.usable, output] ** 2
        rows = self.predictions[self.usable, output], self.points[self.usable], self.specimens
        return scatter_pattern.fit_pattern(squares / max(squares.mean(), 1e-300), *rows)


@dataclass(frozen=True, eq=False)
class SizeByFeatures(RelativeSize):
    """A pattern for each output, which spreads its scatter over the rows."""

    coordinates: Coordinates
    patterns: tuple[ScatterPattern, ...]

    def terms(self, rows: NewRows) -> Sequence[Term]:
        columns = [*rows.prediction.values, *rows.features]
        return Sizes(self._sizes, len(self.patterns)).at(columns, rows.model_name)

    def _sizes(self, columns: Array) -> Array:
        points = self.coordinates(columns[:, len(self.patterns) :])
        pairs = zip(self.patterns, columns.T, strict=False)
        return np.sqrt([pattern.variance(values, points) for pattern, values in pairs]).T

    def check(self, features: Sequence[str], outputs: Sequence[str]) -> None:
        self.coordinates.check_features(len(features))
        require(len(self.patterns) == len(outputs), "its patterns are miscounted")


def _check(size: SizeByFeatures) -> None:
    for pattern in size.patterns:
        require_below(pattern.axes, len(size.coordinates.owners), "an axis of its scatter")


store(SizeByFeatures, "size by features", "relative size", check=_check)
