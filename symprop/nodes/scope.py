"""A model's formulas bound once more, with placeholders for the names that a solver varies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from symprop.core.formula.formula import Formula
from symprop.core.terms import Term
from symprop.errors import SympropError
from symprop.nodes.formula import formula_term
from symprop.units.inference import Operand, infer
from symprop.units.unit import NO_UNIT, Conversion, Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding

# Solvers within solvers multiply their work, so real models stay far below this.
MOST_NESTED = 6


@contextmanager
def varying(
    binding: Binding, variables: Mapping[str, tuple[Term, Conversion]], used: Iterable[str]
) -> Iterator[set[Term]]:
    """Within this block, `used` and the formulas behind it follow the variables' terms.

    Each variable has a term in the units of the solver, and the conversion from the name's own
    unit to those. The block gets a set, which at its end holds the model's terms outside it.
    """
    if len(binding.varied) >= MOST_NESTED:
        raise SympropError(
            f"Solves, rates and integrals nest more than {MOST_NESTED} deep along "
            f"{next(iter(variables))!r}, or one of them needs its own result. Make one of them "
            "explicit."
        )
    held = [name for level in binding.varied for name in level]
    names = binding.arrangement.between(variables, used, held)
    terms = {
        name: Conversion(1 / own.scale, -own.offset / own.scale)(term)
        for name, (term, own) in variables.items()
    }
    outside: set[Term] = set()
    with binding.rebound(terms, names):
        yield outside
    outside.update(binding.named_terms())


def term_for(binding: Binding, node: str, formula: Formula) -> Term:
    """Return the term of a formula that belongs to `node`, which need not be the one in hand."""
    with binding.reading_for(node):
        return formula_term(formula, node, binding.__getitem__)


def amount_for(binding: Binding, node: str, formula: Formula, is_change: bool = False) -> Term:
    """Like `term_for`, for an amount of the node itself: a bare number is in the node's unit."""
    term = term_for(binding, node, formula)
    if formula.names:
        return term
    own = binding.conversion(node, node)
    converted: Term = (Conversion(own.scale) if is_change else own)(term)
    return converted


def unit_of(formula: Formula, node: str, operand: Callable[[str], Operand]) -> Unit | None:
    """Return a formula's SI unit. It is None if that is unknown, or if 0 suits any unit."""
    return None if formula.steps == (0.0,) else infer(formula, node, operand).unit


def unit_of_amount(formula: Formula, node: str, operand: Callable[[str], Operand]) -> Unit | None:
    """Like `unit_of`, for what `amount_for` binds."""
    unit = unit_of(formula, node, operand)
    return in_si(operand(node).unit or NO_UNIT) if unit and not formula.names else unit


def common_unit(node: str, units: Sequence[tuple[str, Unit | None]]) -> Unit | None:
    """Return the first known unit of some parts of a node, which must agree in dimension."""
    known = [(what, unit) for what, unit in units if unit]
    for what, unit in known[1:]:
        if unit.dimensions != known[0][1].dimensions:
            raise SympropError(
                f"In {node!r}, {known[0][0]} and {what} differ in dimension: {known[0][1]} and "
                f"{unit}. Correct the formula, or give each constant its unit."
            )
    return known[0][1] if known else None


def in_si(unit: Unit) -> Unit:
    text = unit.dimensions.si_text()
    return replace(unit, text=text, scale=1.0, offset=0.0, from_scale=unit.is_reading)


def product(first: Unit | None, second: Unit | None) -> Unit | None:
    if first is None or second is None:
        return None
    dimensions = first.dimensions * second.dimensions
    return Unit(dimensions.si_text(), dimensions)
