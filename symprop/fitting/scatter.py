"""The scatter of new rows about a fitted model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy

from symprop.arrays import as_floats
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_formula
from symprop.core.formula.symbolic import from_sympy
from symprop.core.source import Source
from symprop.core.terms import ONE, Apply, Term
from symprop.errors import SympropError
from symprop.nodes.binding import Binding
from symprop.nodes.formula import formula_term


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

    def source(self, fitted: Source) -> Source:
        """Return the scatter's source. A stated one is free of any doubt about the fitted one."""
        if self.std is None:
            return fitted
        identity = f"{fitted.identity} stated"
        return replace(
            fitted,
            identity=identity,
            dof=math.inf,
            variance_estimate=None,
            undetermined=None,
            note="",
        )

    def renamed(self, mapping: Mapping[str, str]) -> ScatterSetting:
        return replace(
            self,
            std=self.std and self.std.renamed(mapping),
            weight=self.weight and self.weight.renamed(mapping),
        )

    def deviation(self, fitted: Term, node: str, binding: Binding, curve: Term) -> Term:
        """New rows' standard deviation. In a formula, the node's own name is the `curve`."""
        formula = self.std or self.weight
        if formula is None:
            return fitted
        given = formula_term(formula, node, lambda name: curve if name == node else binding[name])
        checked = Apply(functions.SPREAD, (given,), node)
        return checked if self.std else fitted * (ONE / checked**0.5)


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
