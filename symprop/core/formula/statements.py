"""What a line of a model's text can say."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.errors import SympropError


class Equation(NamedTuple):
    """left = right"""

    left: Formula
    right: Formula


class Rate(NamedTuple):
    """d`state`/d`variable` = `right`"""

    state: str
    variable: str
    right: Formula


class InitialValue(NamedTuple):
    """state(start) = value"""

    state: str
    start: Formula
    value: Formula


class Dosing(NamedTuple):
    """state += amount at times, and then every interval if there is one"""

    state: str
    amount: Formula
    times: tuple[Formula, ...]
    interval: Formula | None


class Solve(NamedTuple):
    """solve `which` `unknown` in (bounds): left = right, or with one bound, near it"""

    unknown: str
    which: str
    bounds: tuple[Formula, ...]
    left: Formula
    right: Formula


Statement = Equation | Rate | InitialValue | Dosing | Solve


def as_rate(equation: Equation) -> Rate | None:
    """Return the rate that an equation would be, if its left side has the form dx/dt."""
    match equation.left.steps:
        case (str(above), str(below), functions.DIVIDE):
            if above[0] == below[0] == "d" and above[1:] and below[1:]:
                return Rate(above[1:], below[1:], equation.right)
    return None


def with_rates(parts: Iterable[Any]) -> list[Any]:
    """Return the parts, with dx/dt = ... as a `Rate` wherever x has an initial value among them.

    Without one it stays a quotient, as the left side of a fit may be.
    """
    parts = list(parts)
    states = {part.state for part in parts if isinstance(part, InitialValue)}
    rates = (as_rate(part) if isinstance(part, Equation) else None for part in parts)
    parts = [
        rate if rate and rate.state in states else part
        for part, rate in zip(parts, rates, strict=True)
    ]
    states -= {part.state for part in parts if isinstance(part, Rate)}
    for left, _ in (part for part in parts if isinstance(part, Equation)):
        changes = [name for name in left.names if name[0] == "d"]
        for change in (name for name in changes[:-1] if name[1:] in states):
            rate = f"{change}/{changes[changes.index(change) + 1]}"
            raise SympropError(
                f"{rate} must stand alone on the left, which is {str(left)!r:.80}. Move the rest "
                "to the right: for m*dv/dt = F, write dv/dt = F/m."
            )
    return parts
