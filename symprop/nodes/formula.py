"""A formula as a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sympy

from symprop.core.formula import extras, functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.symbolic import to_sympy
from symprop.core.terms import Apply, Term
from symprop.nodes import lowering
from symprop.nodes.base import Composite, Node, Typesetter, not_real
from symprop.nodes.complex_parts import ComplexTerms
from symprop.units.inference import Operand

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding

_PARTS = {functions.ABS, extras.REAL, extras.IMAG, extras.CONJ, extras.PHASE}


@dataclass(frozen=True, eq=False)
class FormulaNode(Node):
    formula: Formula
    takes_magnitudes = False

    @property
    def declares_value(self) -> bool:  # type: ignore[override]
        return not self.formula.names

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.formula.names

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    @property
    def is_real(self) -> bool:
        return self.formula.is_plain

    @property
    def binds_blindly(self) -> bool:
        return self.formula.is_plain

    def bind(self, name: str, binding: Binding) -> Term:
        value = self.bind_value(name, binding)
        if isinstance(value, Composite):
            raise not_real(name, str(self.formula), value.kind)
        return value

    def bind_value(self, name: str, binding: Binding) -> Term | Composite:
        value = lowering.value_of(self.formula, name, binding)
        if isinstance(value, Composite):
            return value.named(name) if isinstance(value, ComplexTerms) else value
        # An alias needs a term of its own, to have a sensitivity of its own. So does real(z).
        last = self.formula.steps[-1]
        is_alias = isinstance(last, str | extras.Extra)
        return Apply(functions.IDENTITY, (value,), name) if is_alias else value

    def value_kind(self, name: str, kinds: Mapping[str, str]) -> str:
        return lowering.kind_of(self.formula, name, kinds)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return FormulaNode(self.formula.renamed(mapping))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        formula = self.formula
        if not formula.is_plain or functions.ABS in formula.steps:
            used = [argument(own) for own in formula.names]
            is_complex = extras.IMAGINARY in formula.steps or any(map(_may_be_complex, used))
            # sympy's slopes would be wrong for the parts of a complex number, and for an integral
            # over a name that stands for a formula.
            takes_part = is_complex and not _PARTS.isdisjoint(formula.steps)
            if takes_part or any(argument(own) != sympy.Symbol(own) for own in formula.variables):
                symbols = {symbol for own in used for symbol in own.free_symbols}
                return sympy.Function(name, has_complex=is_complex)(*sorted(symbols, key=str))
        return to_sympy(formula, argument)

    def infer_unit(self, name: str, operand: Callable[[str], Operand]) -> Operand:
        return lowering.inferred(self.formula, name, operand)

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        return notation.name(name), notation.formula(self.formula)

    def same_as(self, other: Node) -> bool:
        return isinstance(other, FormulaNode) and other.formula == self.formula

    def __repr__(self) -> str:
        return str(self.formula)


def _may_be_complex(expression: Any) -> bool:
    calls = expression.atoms(sympy.Function)
    return bool(expression.has(sympy.I)) or any(getattr(own, "has_complex", False) for own in calls)
