"""How large the scatter of a new row is."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sympy

from symprop.arrays import Array, as_floats
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_formula
from symprop.core.formula.symbolic import from_sympy
from symprop.core.formula_terms import formula_term
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, total
from symprop.errors import SympropError
from symprop.fitted.mean import Factor, Prediction
from symprop.nodes.binding import Binding


class NewRows(NamedTuple):
    """The rows that a model is predicting."""

    model_name: str
    prediction: Prediction
    # By output: the prediction as the user sees it, after any transformation is undone.
    curves: Mapping[str, Term]
    features: Sequence[Term]
    binding: Binding

    def term_of(self, formula: Formula, node: str) -> Term:
        """Return a formula's term, in which an output's name means its curve."""
        return formula_term(formula, node, lambda name: self.curves.get(name) or self.binding[name])


@dataclass(frozen=True)
class ScatterSetting:
    """What `Fit.with_scatter` was told. None leaves a matter as the fit has it."""

    std: Formula | None = None
    weight: Formula | None = None
    per_row: bool | None = None

    @classmethod
    def of(cls, std: Any, weight: Any, per_row: bool | None) -> ScatterSetting:
        if std is not None and weight is not None:
            raise SympropError("with_scatter got both std and weight. Give one of them.")
        if per_row not in (None, True, False):
            raise SympropError(f"per_row={per_row!r} must be True, False or None.")
        return cls(_formula(std, "std"), _formula(weight, "weight"), per_row)

    @property
    def names(self) -> tuple[str, ...]:
        formula = self.std or self.weight
        return formula.names if formula else ()

    @property
    def is_bare(self) -> bool:
        return self.std == Formula((0.0,))

    def renamed(self, mapping: Mapping[str, str]) -> ScatterSetting:
        return replace(
            self,
            std=self.std and self.std.renamed(mapping),
            weight=self.weight and self.weight.renamed(mapping),
        )


def _formula(value: Any, what: str) -> Formula | None:
    if value is None:
        return None
    if isinstance(value, str | sympy.Basic):
        return parse_formula(value) if isinstance(value, str) else from_sympy(value)
    number = as_floats(value, f"The {what} of with_scatter")
    if number.ndim or not 0 <= number < math.inf or (what == "weight" and number == 0):
        raise SympropError(
            f"with_scatter got {what}={value!r:.60}. Give one positive number, or formula text "
            "such as the name of a column of the data."
        )
    return Formula((float(number),))


class RelativeSize(ABC):
    """A factor on the scatter's standard deviation that differs from row to row."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names that it reads, besides the model's features."""
        return ()

    @abstractmethod
    def terms(self, rows: NewRows) -> Sequence[Term]:
        """Return the factor for each output."""

    def check(self, features: Sequence[str], outputs: Sequence[str]) -> None:  # noqa: B027
        """Raise `Invalid` unless it suits these. It may come from a damaged file."""

    def renamed(self, mapping: Mapping[str, str]) -> RelativeSize:
        return self


@dataclass(frozen=True, eq=False)
class ScatterSize:
    """The factor F of one row's scatter is shrinkage · diag(weights · variation) · constant."""

    # Outputs × outputs. None leaves it to the mean's prediction, as a forest's differs by row.
    constant: Array | None = None
    # What follows from the training rows' weights, and what was found in their residuals.
    weights: RelativeSize | None = None
    variation: RelativeSize | None = None
    # The weight at which the scatter holds, without `weights`.
    unit_weight: float = 1.0
    # Takes the labels' own error out of it.
    shrinkage: Array | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.weights.names if self.weights else ()

    def relative(self, rows: NewRows, setting: ScatterSetting) -> list[Term]:
        """Return what multiplies each output's scatter, or with a stated `std` replaces it."""
        parts = [self.variation, None if setting.weight else self.weights]
        factors = [part.terms(rows) for part in parts if part and not setting.std]
        if formula := setting.std or setting.weight:
            given = [Apply(functions.SPREAD, (rows.term_of(formula, n),), n) for n in rows.curves]
            factors.append(given if setting.std else [(self.unit_weight / w) ** 0.5 for w in given])
        sizes: list[Term] = list(factors[0]) if factors else [ONE] * len(rows.curves)
        for further in factors[1:]:
            sizes = [size * factor for size, factor in zip(sizes, further, strict=True)]
        return sizes

    def factor(self, prediction: Prediction, sizes: Sequence[Term], is_stated: bool) -> Factor:
        """Return F, given the `relative` sizes."""
        scatter = prediction.scatter
        if self.constant is not None:
            scatter = [[Constant(entry) for entry in row] for row in self.constant]
        if is_stated:
            rows = enumerate(self._shrunk(scatter))
            scatter = [_direction(row, output, prediction.mean_scatter) for output, row in rows]
        scaled = [
            [entry if size is ONE or entry is ZERO else entry * size for entry in row]
            for row, size in zip(scatter, sizes, strict=True)
        ]
        return scaled if is_stated else self._shrunk(scaled)

    def _shrunk(self, scatter: Factor) -> Factor:
        if self.shrinkage is None:
            return scatter
        return [
            [
                total(entry * share for entry, share in zip(column, shares, strict=True) if share)
                for column in zip(*scatter, strict=True)
            ]
            for shares in self.shrinkage
        ]


def _direction(row: Sequence[Term], output: int, mean_scatter: Array | None) -> Sequence[Term]:
    """One output's scatter at unit length, which keeps its correlation with the others."""
    is_known = mean_scatter is not None and 0 < mean_scatter[output, output] < np.inf
    if len(row) == 1 or not is_known or all(entry is ZERO for entry in row):
        return [ONE if column == output else ZERO for column in range(len(row))]
    length = total(entry**2 for entry in row) ** 0.5
    return [entry / length for entry in row]
