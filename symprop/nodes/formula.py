"""A formula as a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.operation import Operation
from symprop.core.formula.symbolic import to_sympy
from symprop.core.terms import Apply, Constant, Term
from symprop.nodes.base import Node, Typesetter
from symprop.units.inference import Operand, infer

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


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

    def bind(self, name: str, binding: Binding) -> Term:
        term = formula_term(self.formula, name, binding.__getitem__)
        # An alias needs a term of its own, to have a sensitivity of its own.
        is_alias = isinstance(self.formula.steps[-1], str)
        return Apply(functions.IDENTITY, (term,), name) if is_alias else term

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return FormulaNode(self.formula.renamed(mapping))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        return to_sympy(self.formula, argument)

    def infer_unit(self, name: str, operand: Callable[[str], Operand]) -> Operand:
        return infer(self.formula, name, operand)

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        return notation.name(name), notation.formula(self.formula)

    def same_as(self, other: Node) -> bool:
        return isinstance(other, FormulaNode) and other.formula == self.formula

    def __repr__(self) -> str:
        return str(self.formula)


def formula_term(formula: Formula, node: str, term_of: Callable[[str], Term]) -> Term:
    def apply(operation: Operation, *args: Term) -> Term:
        if not args:
            return Constant(operation.numpy())
        last = args[-1]
        # Only a literal has no node: a named exponent may change without recompiling.
        literal = float(last.value) if isinstance(last, Constant) and not last.node else None
        if operation is functions.POWER and literal in functions.LITERAL_POWERS:
            return Apply(functions.LITERAL_POWERS[literal], args[:1], node)
        return Apply(operation, args, node)

    term = formula.fold(Constant, term_of, apply)
    return Constant(term.value, node) if isinstance(term, Constant) and not term.node else term
