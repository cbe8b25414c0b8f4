"""A model's formulas bound once more, with placeholders for the names that a solver varies."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from symprop.core.noise import FieldError, Noise
from symprop.core.terms import Term, upstream
from symprop.errors import SympropError
from symprop.units.unit import TEMPERATURE, Conversion, Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding

# Solvers within solvers multiply their work, so real models stay far below this.
MOST_NESTED = 6


@contextmanager
def varying(
    binding: Binding,
    node: str,
    variables: Mapping[str, tuple[Term, Conversion]],
    used: Iterable[str],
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
    names = binding.arrangement.between(node, variables, used, held)
    terms = {
        name: Conversion(1 / own.scale, -own.offset / own.scale)(term)
        for name, (term, own) in variables.items()
    }
    outside: set[Term] = set()
    with binding.rebound(terms, names):
        yield outside
    outside.update(binding.named_terms())


def errors_within(terms: Iterable[Term], outside: Container[Term]) -> list[Term]:
    """Return the errors that arise within a solver's formulas, as those of a fitted model do."""
    reached = upstream(terms, lambda term: () if term in outside else term.args)
    return [t for t in reached if isinstance(t, Noise | FieldError) and t not in outside]


def require_no_errors(terms: Iterable[Term], outside: Container[Term], where: str) -> None:
    for error in errors_within(terms, outside):
        raise SympropError(
            f"The error of {error.node!r} changes along {where}, and nothing says how it is "
            "correlated from point to point. For a fitted formula, use its bare curve: "
            ".with_scatter(std=0). Otherwise predict at some points, and make those a Table."
        )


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
    """Return the unit of the integral of `first` along `second`."""
    if first is None or second is None:
        return None
    dimensions = first.dimensions * second.dimensions
    # The steps along a variable are differences, so only `first` can hold a temperature.
    is_difference = bool(dimensions.power("[temperature]")) and (
        first.is_difference or not first.dimensions.power("[temperature]")
    )
    is_open = dimensions == TEMPERATURE and not is_difference
    return Unit(dimensions.si_text(), dimensions, is_difference=is_difference, is_open=is_open)
