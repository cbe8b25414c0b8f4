"""Steps with no known formula, which keep a copy of the transformer and call it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from symprop.adapters.pipelines.basis import Basis, along
from symprop.adapters.pipelines.layout import Layout
from symprop.adapters.pipelines.link import Link
from symprop.adapters.routines import OnRows
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.routines import NumericalSlope
from symprop.core.terms import Term
from symprop.errors import SympropError

# A step refuses a whole batch for one bad row. Finding such rows takes a call for each halving.
MAX_REFUSALS = 1000
# The ladder of differences holds some dozens of copies of a block.
BLOCK_ELEMENTS = 200_000


@dataclass(frozen=True, eq=False)
class NumericalStep(Basis):
    transformer: Any
    takes: Layout
    gives: Layout
    method: str = "transform"

    @property
    def title(self) -> str:
        return type(self.transformer).__name__

    @property
    def unstorable(self) -> tuple[str, str]:
        return (
            f"the step {self.title}, which only scikit-learn can compute",
            "Replace the step by one that has a formula, or apply it to the data beforehand.",
        )

    def call(self, features: Array) -> Array:
        with np.errstate(all="ignore"):
            output = getattr(self.transformer, self.method)(self.takes.restore(features))
        return self.gives.matrix(output)

    def transform(self, features: Array) -> Array:
        design = np.full((len(features), len(self.gives.columns)), np.nan)
        complete = np.asarray(np.isfinite(features).all(axis=1))
        batches, refusals = [np.flatnonzero(~complete), np.flatnonzero(complete)], 0
        while batches:
            rows = batches.pop()
            try:
                if len(rows):
                    design[rows] = self.call(features[rows])
            except ValueError as error:
                if len(rows) == 1 or not complete[rows[0]]:
                    continue
                batches += np.array_split(rows, 2)
                refusals += 1
                if refusals > MAX_REFUSALS:
                    raise SympropError(
                        f"The pipeline's {self.title} refuses many of these rows or draws: "
                        f"{error} Keep its inputs within its domain."
                    ) from error
        design[np.isinf(design)] = np.nan
        return design

    def derivative(self, features: Array, direction: Array) -> Array:
        width = len(self.gives.columns)
        change = np.zeros((len(features), width))
        if not direction.any():
            return change
        defined = ~np.isnan(self.transform(features)).all(axis=1)
        change[~defined] = np.nan
        for feature, column in enumerate(self.takes.columns):
            if column.labels is not None or column.dtype is not None:
                continue  # a category cannot move
            slope = NumericalSlope(OnRows(self.call, width), feature)
            is_present = defined & ~np.isnan(features[:, feature])
            moving = np.flatnonzero(is_present & (direction[:, feature] != 0))
            for block in blocks(len(moving), BLOCK_ELEMENTS // max(width, 1)):
                rows = moving[block]
                slopes = as_matrix(slope.compute(list(features[rows].T)))
                change[rows] += along(slopes, direction[rows, feature, None])
        return change

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        # Two steps of one class differ, so their functions must not share a name.
        names = self.column_names([])
        return [sympy.Function(name, real=True, step=id(self))(*features) for name in names]

    def column_names(self, features: Sequence[str]) -> list[str]:
        return [f"{self.title}_{index}" for index in range(len(self.gives.columns))]

    @property
    def notes(self) -> list[str]:
        return [f"{self.title} has no known formula, and is differentiated numerically."]


@dataclass(frozen=True)
class NumericalLink(Link):
    there: NumericalStep
    back: NumericalStep

    @property
    def unstorable(self) -> tuple[str, str]:
        return self.there.unstorable

    def forward(self, targets: Array) -> Array:
        return self.there.transform(targets)

    def inverse(self, terms: Sequence[Term]) -> Sequence[Term]:
        count = len(self.back.gives.columns)
        routine = OnRows(self.back.transform, count, derivative=self.back.derivative)
        return routine.at(terms, terms[0].node)

    def symbolic_inverse(self, output: int, expression: Any) -> Any:
        if len(self.back.takes.columns) > 1:
            return None
        return sympy.Function(f"inverse_{self.back.title}", real=True, step=id(self))(expression)

    @property
    def notes(self) -> list[str]:
        return [
            f"The target's {self.back.title} has no known formula, and is differentiated "
            "numerically. The parameters, sigma and errors are those of the transformed target."
        ]
