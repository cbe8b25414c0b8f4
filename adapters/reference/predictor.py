"""Any regressor's own predictions, with errors from the reference process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symprop.adapters.errors.scatter_pattern import law_of
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor
from symprop.adapters.reference.field import ReferenceError
from symprop.adapters.training import Training
from symprop.arrays import Array, as_matrix
from symprop.core.laws import Law
from symprop.core.noise import FieldAt
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import ZERO, Term
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary, by_output
from symprop.records import NOT_NEGATIVE, POSITIVE, TEXT, MapOf, floats, gappy, store


@dataclass(frozen=True, eq=False)
class Referenced(Predictor):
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

    def scatter_laws(self, training: Training) -> tuple[Law, ...]:
        return tuple(map(law_of, self.shapes))

    def takes(self) -> tuple[Basis, int]:
        return self.errors.regressor.takes()

    def check_features(self, count: int) -> None:
        self.errors.check_features(count)
        super().check_features(count)

    def with_label_errors(self, training: Training) -> tuple[Predictor, Array]:
        assert training.labels
        return self, training.labels.typical

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        errors, count = self.errors, self.errors.output_count
        # Draws of uncertain features need the scatter alone, which costs far less than the error.
        together = not any(feature.uncertain for feature in features)
        sizes = Call(_Sizes(errors, together), features, node).outputs
        return Prediction(
            errors.regressor.terms(features, fit, node),
            FieldAt(fit, errors, features, sizes[count:] or None).errors,
            [
                [size * entry if entry else ZERO for entry in row.tolist()]
                for size, row in zip(sizes, errors.scatter, strict=False)
            ],
        )

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        figures = {"training rows": float(len(self.residuals)), "degrees of freedom": self.dof}
        figures |= by_output(outputs, self.figures)
        return Summary(self.title, [], figures, list(self.notes), level=level)


class _Sizes(Routine):
    """The relative size of each output's scatter, and if asked, the row factor of the error."""

    def __init__(self, errors: ReferenceError, with_error: bool) -> None:
        self.errors, self.with_error = errors, with_error
        self.output_count = errors.output_count * (1 + with_error * errors.output_count)
        self.cost = 20 * sum(len(own.process.points) for own in errors.references)

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        local = self.errors.local(as_matrix(columns), scatter_only=not self.with_error)
        factor = self.errors.factor_at(local) if self.with_error else local.gap[:, :0]
        return list(np.hstack([local.scatter, factor.reshape(len(factor), -1)]).T)

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [None] * self.output_count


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
