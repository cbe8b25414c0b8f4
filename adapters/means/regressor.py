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
from symprop.adapters.predictor import Training
from symprop.adapters.routines import OnRows
from symprop.arrays import Array, blocks
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.records import require, store

if TYPE_CHECKING:  # a saved model loads without scikit-learn
    from symprop.adapters.pipelines.pipeline import Unwrapped

_ROWS_AT_ONCE, _COST = 100_000, 5000


@dataclass(frozen=True, eq=False)
class Regressor:
    """A copy of a pipeline's last step, behind its earlier steps."""

    title: str
    function: MeanFunction
    basis: Basis
    feature_std: Array

    @classmethod
    def of(cls, parts: Unwrapped, training: Training) -> Regressor:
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
        count, values = self.output_count, self.values
        if not self.function.is_smooth:
            return Stepped(values, count, self.feature_std, _COST).with_steps(features, fit, node)
        derivative = self._derivative if self.function.has_derivative else None
        return OnRows(values, count, _COST, derivative).at(features, node)

    def _derivative(self, features: Array, direction: Array) -> Array:
        along = self.basis.derivative(features, direction)
        return self.function.derivative(self.basis.transform(features), along)

    def check(self, features: int, outputs: int) -> None:
        require(len(self.feature_std) == features, "its regressor has other features")
        require(self.output_count == outputs, "its regressor has other outputs")


store(
    Regressor,
    "regressor",
    feature_std="*",
    extract=lambda regressor: {"function": regressor.function.as_data()},
)
