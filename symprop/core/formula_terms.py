"""A formula of real arithmetic as terms."""

from collections.abc import Callable

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.operation import Operation
from symprop.core.terms import Apply, Constant, Term
from symprop.errors import SympropError


def formula_term(formula: Formula, node: str, term_of: Callable[[str], Term]) -> Term:
    """Return the term of a formula within `node`, given the term of each name."""
    if not formula.is_plain:
        raise SympropError(
            f"The formula {str(formula)!r:.80} has an integral, a table or a complex number, which "
            "cannot stand here. Give that part an equation of its own, and use its name."
        )
    term = formula.fold(Constant, term_of, lambda own, *args: operation_term(own, node, *args))
    return named(term, node)


def operation_term(operation: Operation, node: str, *args: Term) -> Term:
    if not args:
        return Constant(operation.numpy())
    if operation is functions.POWER and (power := literal(args[1])) in functions.LITERAL_POWERS:
        return Apply(functions.LITERAL_POWERS[power], args[:1], node)
    return Apply(operation, args, node)


def literal(term: object) -> float | None:
    """Return a number that the formula spells out. A named one may change without recompiling."""
    return float(term.value) if isinstance(term, Constant) and not term.node else None


def named(term: Term, node: str) -> Term:
    """Return the term, with the node's name if it is a bare number."""
    return Constant(term.value, node) if isinstance(term, Constant) and not term.node else term
