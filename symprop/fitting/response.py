"""The node of a fit's response: its curve, plus the scatter of a new row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from symprop.core.formula import functions
from symprop.core.formula.symbolic import to_sympy
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term
from symprop.errors import FitWarning, SympropError, warn
from symprop.fitting.left_side import LeftSide
from symprop.fitting.scatter import ScatteredNode, ScatterSetting
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.formula import formula_term


@dataclass(frozen=True, eq=False)
class ResponseNode(ScatteredNode):
    """The scatter adds to the `right` side, and the `left` side is then undone."""

    right: Node
    left: LeftSide
    scatter: Source
    # None where each row had a sigma of its own, which says nothing of a new row.
    deviation: float | None
    setting: ScatterSetting = field(default_factory=ScatterSetting)

    @property
    def arguments(self) -> tuple[str, ...]:
        names = (*self.right.arguments, *self.left.other_names, *self.setting.names)
        return tuple(name for name in dict.fromkeys(names) if name != self.left.response)

    def bind(self, name: str, binding: Binding) -> Term:
        def response(left: Term) -> Term:
            return self.left.undone(
                left, binding.__getitem__, lambda formula, term: formula_term(formula, name, term)
            )

        right = Apply(functions.IDENTITY, (self.right.bind(name, binding),), name)
        if self.setting.is_bare:
            return response(right)
        if self.deviation is None and self.setting.std is None:
            warn(
                FitWarning,
                f"The scatter of a new {name!r} is unknown, because each row of the fit had its "
                "own sigma, and is left out. State it with .with_scatter(std=...), or use "
                ".with_scatter(std=0) for the bare curve.",
            )
            return response(right)
        fitted = Constant(self.deviation or 0.0, name)
        deviation = self.setting.deviation(fitted, name, binding, response(right))
        source = self.setting.source(self.scatter)
        if self.setting.std:  # the doubts about the fitted scatter no longer apply
            source = replace(source, undetermined=None, note="")
        shared = self.setting.per_row is False
        population = Population(source) if shared else binding.one_for_each_row(source)
        return response(right + deviation * Noise(Draw(population), 0, ZERO, ONE))

    def with_scatter(self, setting: ScatterSetting) -> ScatteredNode:
        if self.deviation is None and setting.weight is not None:
            raise SympropError(
                f"The fit of {self.left.response!r} had a sigma for each row, so there is no "
                "scatter for a weight to scale. Give with_scatter(std=...)."
            )
        return replace(self, setting=setting)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return ResponseNode(
            self.right.renamed(mapping),
            self.left.renamed(mapping),
            self.scatter.renamed(mapping),
            self.deviation,
            self.setting.renamed(mapping),
        )

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        right = self.right.symbolic(name, argument)
        return None if right is None else self.left.undone(right, argument, to_sympy)

    def same_as(self, other: Node) -> bool:
        return (
            isinstance(other, ResponseNode)
            and (other.scatter, other.left, other.setting)
            == (self.scatter, self.left, self.setting)
            and other.right.same_as(self.right)
        )

    def __repr__(self) -> str:
        solved = f"<solution of> {self.left.formula} = " if self.left.inverses else ""
        return f"{solved}{self.right!r} + <scatter>"
