"""Any trained model's predictions as terms, with slopes that suit its kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from symprop.adapters.means.functions import MeanFunction
from symprop.adapters.means.readers import read_function, title_of
from symprop.adapters.means.trend import Stepped
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.training import Training
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.records import require, store

if TYPE_CHECKING:  # a saved model loads without scikit-learn
    from symprop.adapters.pipelines.pipeline import Unwrapped

_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True, eq=False)
class Regressor:
    """A copy of a pipeline's last step, behind its earlier steps."""

    title: str
    function: MeanFunction
    basis: Basis
    feature_std: Array

    @classmethod
    def of(cls, parts: Unwrapped, training: Training) -> Regressor:
        assert parts.layout
        design = parts.lenient_basis.transform(np.vstack([training.X, parts.unusual_rows]))
        usual, unusual = np.split(design, [len(training.X)])
        count = len(training.outputs)
        function = read_function(parts.last_step, parts.layout, usual, unusual, count)
        return cls(title_of(parts.last_step), function, parts.lenient_basis, training.feature_std)

    @property
    def output_count(self) -> int:
        return self.function.widths()[1]

    def takes(self) -> tuple[Basis, int]:
        return self.basis, self.function.widths()[0]

    def values(self, features: Array) -> Array:
        """Rows × features to rows × outputs, with NaN where an earlier step has no value."""
        values = np.full((len(features), self.output_count), np.nan)
        for rows in blocks(len(features), _ROWS_AT_ONCE):
            design = self.basis.transform(features[rows])
            usable = np.isfinite(design).all(axis=1)
            if not usable.all():  # a gap in the features is the estimator's business
                usable |= self.basis.has_gap(features[rows])
            if usable.any():
                values[rows][usable] = self.function.values(design[usable])
        return values

    def terms(self, features: Sequence[Term], fit: Source, node: str) -> list[Term]:
        """Return each output's prediction."""
        routine = (_Smooth if self.function.is_smooth else _Stepped)(self)
        call = Call(routine, features, node)
        values: list[Term] = list(call.outputs)
        if isinstance(routine, Stepped):
            for output, residual in enumerate(routine.residuals(call, fit)):
                values[output] += residual
        return values


class _Smooth(Routine):
    cost = 5000

    def __init__(self, regressor: Regressor) -> None:
        self.regressor, self.output_count = regressor, regressor.output_count

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(self.regressor.values(as_matrix(columns)).T)

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        if not self.regressor.function.has_derivative:
            return super().slope(call, argument)
        return Call(_Slope(self.regressor, argument), call.args, call.node).outputs


class _Slope(Routine):
    """The exact derivatives of the predictions by one feature."""

    def __init__(self, regressor: Regressor, argument: int) -> None:
        self.regressor, self.argument = regressor, argument
        self.output_count = regressor.output_count

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        basis, features = self.regressor.basis, as_matrix(columns)
        direction = np.zeros_like(features)
        direction[:, self.argument] = 1
        along = basis.derivative(features, direction)
        return list(self.regressor.function.derivative(basis.transform(features), along).T)


class _Stepped(Stepped, _Smooth):
    def __init__(self, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.value_count, self.feature_std = regressor.output_count, regressor.feature_std

    def values(self, features: Array) -> Array:
        return self.regressor.values(features)


def check_regressor(regressor: Regressor, features: int, outputs: int) -> None:
    require(len(regressor.feature_std) == features, "its regressor has other features")
    require(regressor.output_count == outputs, "its regressor has other outputs")


store(
    Regressor,
    "regressor",
    feature_std="*",
    extract=lambda regressor: {"function": regressor.function.as_data()},
)
