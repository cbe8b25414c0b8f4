"""Complex arithmetic as pairs of real terms, so that no method needs to know of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from symprop.core.formula import extras, functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.operation import Operation
from symprop.core.formula.parser import parse_formula
from symprop.core.formula_terms import literal
from symprop.core.terms import Apply, Term, zeros
from symprop.nodes.base import COMPLEX, Composite
from symprop.units.unit import Conversion

# The real part and the imaginary part, or else a real result, for the arguments a + bj and c + dj.
# Each has its branch cut where Python's cmath has it.
_RULES = {
    "add": ("a + c", "b + d"),
    "subtract": ("a - c", "b - d"),
    "negate": ("-a", "-b"),
    "multiply": ("a*c - b*d", "a*d + b*c"),
    "divide": ("(a*c + b*d)/(c^2 + d^2)", "(b*c - a*d)/(c^2 + d^2)"),
    "sqrt": ("sqrt(hypot(a, b))*cos(atan2(b, a)/2)", "sqrt(hypot(a, b))*sin(atan2(b, a)/2)"),
    "exp": ("exp(a)*cos(b)", "exp(a)*sin(b)"),
    "log": ("log(hypot(a, b))", "atan2(b, a)"),
    "log10": ("log10(hypot(a, b))", "atan2(b, a)/log(10)"),
    "sin": ("sin(a)*cosh(b)", "cos(a)*sinh(b)"),
    "cos": ("cos(a)*cosh(b)", "-sin(a)*sinh(b)"),
    "tan": ("sin(a)*cos(a)/(cos(a)^2 + sinh(b)^2)", "sinh(b)*cosh(b)/(cos(a)^2 + sinh(b)^2)"),
    "sinh": ("sinh(a)*cos(b)", "cosh(a)*sin(b)"),
    "cosh": ("cosh(a)*cos(b)", "sinh(a)*sin(b)"),
    "tanh": ("sinh(a)*cosh(a)/(sinh(a)^2 + cos(b)^2)", "sin(b)*cos(b)/(sinh(a)^2 + cos(b)^2)"),
    "imaginary": ("0 - b", "a"),
    "conj": ("a", "-b"),
    "real": ("a",),
    "imag": ("b",),
    "abs": ("hypot(a, b)",),
    "phase": ("atan2(b, a)",),
}
_MOST_MULTIPLICATIONS = 64


@dataclass(frozen=True)
class Pair:
    """The parts of a complex quantity: numbers, terms or estimates."""

    real: Any
    imag: Any


class ComplexTerms(Pair, Composite):
    """What a complex name is bound to."""

    kind = COMPLEX

    def terms(self) -> list[Term]:
        return [self.real, self.imag]

    def named_parts(self, name: str) -> Mapping[str, Term]:
        return dict(zip(part_names(name), self.terms(), strict=True))

    def converted(self, conversion: Conversion) -> ComplexTerms:
        return ComplexTerms(conversion(self.real), Conversion(conversion.scale)(self.imag))

    def named(self, name: str) -> ComplexTerms:
        """Return parts that have one shape, and are terms of their own."""
        real, imag = self.real, self.imag
        if real.shape != imag.shape:
            nothing = zeros(Term((real, imag)).shape)
            real, imag = real - nothing, imag - nothing  # unlike a sum, this keeps -0
        return ComplexTerms(*(Apply(functions.IDENTITY, (part,), name) for part in (real, imag)))


def part_names(name: str) -> tuple[str, str]:
    return f"{name}.real", f"{name}.imag"


def takes_complex(operation: Operation) -> bool:
    return operation.name in _RULES or operation in (functions.POWER, functions.CHOOSE)


def gives_complex(operation: Operation, of_complex: bool) -> bool:
    is_real = len(_RULES.get(operation.name, ())) == 1
    return operation is extras.IMAGINARY or (of_complex and not is_real)


def applied(operation: Operation, args: Sequence[Any], on_reals: Callable[..., Any]) -> Any:
    """Return an operation on pairs and real operands, where `on_reals` applies one to parts."""
    if operation is extras.CONJ and not isinstance(args[0], Pair):
        return args[0]
    if operation is functions.POWER:
        return _power(args[0], args[1], on_reals)
    parts = [
        p for arg in args for p in ((arg.real, arg.imag) if isinstance(arg, Pair) else (arg, 0.0))
    ]
    if operation is functions.CHOOSE:
        return Pair(*(on_reals(operation, parts[0], *parts[first::2]) for first in (2, 3)))
    named = dict(zip("abcd", parts, strict=False))
    found = [rule.fold(float, named.__getitem__, on_reals) for rule in _parsed(operation.name)]
    return Pair(*found) if len(found) == 2 else found[0]


@cache
def _parsed(name: str) -> list[Formula]:
    return [parse_formula(text) for text in _RULES[name]]


def _power(base: Any, exponent: Any, on_reals: Callable[..., Any]) -> Any:
    """A small whole power is a product, which has a value and a slope at zero too."""

    def of(operation: Operation, *args: Any) -> Any:
        return applied(operation, args, on_reals)

    number = float(exponent) if isinstance(exponent, int | float) else literal(exponent)
    if number == 0.5:
        return of(functions.SQRT, base)
    if not (number and number.is_integer() and abs(number) <= _MOST_MULTIPLICATIONS):
        return of(functions.EXP, of(functions.MULTIPLY, exponent, of(functions.LOG, base)))
    power = base
    for _ in range(abs(int(number)) - 1):
        power = of(functions.MULTIPLY, power, base)
    return of(functions.DIVIDE, Pair(1.0, 0.0), power) if number < 0 else power
