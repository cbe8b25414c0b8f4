"""`variance="marginal"` with held-out rows: one variance for all rows, their mean squared error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symprop.adapters.means.regressor import Regressor
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor
from symprop.arrays import Array
from symprop.core.noise import Field, FieldAt
from symprop.core.source import Source
from symprop.core.terms import Constant, Term
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary, by_output
from symprop.linalg import Segments, matrix_power, whitening
from symprop.records import NOT_NEGATIVE, gappy, store

_NOTE = (
    "Held-out errors cannot tell epistemic from aleatoric: the 'fit' line is only the model's "
    "overall bias, and the 'scatter' line holds the rest of the model's error as well as the "
    'noise. variance="reference" tells them apart.'
)
_LIMITS = (
    "Every row gets the same uncertainty, which holds on average over rows like the held-out ones. "
    "Similar rows share more error than the overall bias, so their mean is less certain than shown."
)


def one_variance(regressor: Regressor, residuals: Array, groups: Array, method: str) -> HeldOut:
    """The mean squared error, of which the bias and its uncertainty are shared by all rows."""
    tested = np.isfinite(residuals[:, 0])
    errors, bias = residuals[tested], residuals[tested].mean(axis=0)
    count = len(sums := Segments.of(groups[tested]).sum(errors - bias))
    # The second part is the variance of a mean over clusters.
    shared = np.vstack([bias, sums / len(errors) * np.sqrt(count / (count - 1))])
    root, inverse = whitening(errors.T / np.sqrt(len(errors)))
    shares, directions = np.linalg.eigh(inverse @ shared.T @ shared @ inverse.T)
    share = (directions * shares.clip(0, 1)) @ directions.T
    scatter = root @ matrix_power(np.eye(len(root)) - share, 0.5)
    offset = Offset(root @ matrix_power(share, 0.5))
    return HeldOut(regressor, method, offset, scatter, residuals, scatter @ scatter.T, float(count))


@dataclass(frozen=True, eq=False)
class Offset(Field):
    """One error for all rows."""

    factor: Array

    def __post_init__(self) -> None:
        vars(self).update(output_count=len(self.factor), rank=len(self.factor))

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.factor[None]


@dataclass(frozen=True, eq=False)
class HeldOut(Predictor):
    regressor: Regressor
    method: str
    bias: Offset
    scatter: Array
    residuals: Array
    mean_scatter: Array
    dof: float

    scatter_holds_model_error = True
    budget_note = _NOTE
    widens_far_away = False

    def takes(self) -> tuple[Basis, int]:
        return self.regressor.takes()

    def check_features(self, count: int) -> None:
        self.regressor.check(count, len(self.scatter))
        super().check_features(count)

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        values = self.regressor.terms(features, fit, node)
        bias = FieldAt(fit, self.bias, (), [Constant(entry) for entry in self.bias.factor.flat])
        return Prediction(values, bias.errors, [list(map(Constant, row)) for row in self.scatter])

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        errors = self.residuals[np.isfinite(self.residuals[:, 0])]
        figures = {"held-out rows": float(len(errors)), "degrees of freedom": self.dof}
        rms, mean = np.sqrt(np.mean(errors**2, axis=0)), errors.mean(axis=0)
        figures |= by_output(outputs, {"held-out RMS error": rms, "held-out mean error": mean})
        title = f"{self.regressor.title}, with errors from {self.method}"
        return Summary(title, [], figures, [_NOTE, _LIMITS], level=level)


store(Offset, "offset", factor="outputs, outputs")
store(
    HeldOut,
    "held-out regressor",
    "predictor",
    bias="outputs",
    scatter="outputs, outputs",
    residuals=gappy("rows", "outputs"),
    mean_scatter="outputs, outputs",
    dof=NOT_NEGATIVE,
)
