"""A complex quantity, as two real estimates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from symprop.arrays import Numbers, Shape, is_complex
from symprop.core.formula.operation import Operation
from symprop.errors import SympropError, printable
from symprop.nodes import complex_parts
from symprop.nodes.base import Compound, Node
from symprop.nodes.complex_input import Complex
from symprop.nodes.complex_parts import Pair
from symprop.results.arithmetic import NoSuchArithmetic
from symprop.results.estimate import Estimate


class OnlyForReals(SympropError, AttributeError):
    """A figure that only a real quantity has."""


class ComplexEstimate(Compound, Estimate):
    """A complex quantity. Its uncertainty is that of `real` and `imag`, which are estimates.

    It takes part in arithmetic and in other models. `abs(z)` is its modulus, and
    ``np.angle(z)`` its phase.
    """

    def __init__(self, name: str, real: Estimate, imag: Estimate) -> None:
        self.name, self.real, self.imag = name, real, imag

    def __getattr__(self, name: str) -> NoReturn:
        """Every other figure of an estimate starts from a term, which this one lacks."""
        title = vars(self).get("name", "")
        raise OnlyForReals(
            f"{title!r} is complex, so it has no single uncertainty, interval or budget. Use "
            "those of its .real and .imag, or of abs() of it."
        )

    @property
    def value(self) -> Numbers:
        """The complex number, or an array of them."""
        return self.real.value + 1j * self.imag.value

    @property
    def nominal(self) -> Numbers:
        """The formula at the inputs' values."""
        return self.real.nominal + 1j * self.imag.nominal

    @property
    def valid(self) -> Numbers:
        """False in rows that have no result."""
        return self.real.valid & self.imag.valid

    @property
    def shape(self) -> Shape:
        """The shape of both parts."""
        return self.real.shape

    @property
    def unit(self) -> str | None:
        """The unit of both parts."""
        return self.real.unit

    @property
    def method(self) -> str:
        """The method that found both parts."""
        return self.real.method

    def named(self, name: str) -> Estimate:
        """Return the same quantity under another `name`."""
        real, imag = complex_parts.part_names(name)
        return ComplexEstimate(name, self.real.named(real), self.imag.named(imag))

    def to(self, unit: Any) -> Estimate:
        """Return the same quantity in another `unit`."""
        return ComplexEstimate(self.name, self.real.to(unit), self.imag.to(unit))

    def _combined(self, how: str, *args: Any) -> Estimate:
        parts = (part._combined(how, *args) for part in (self.real, self.imag))
        return ComplexEstimate(f"{how}({self.name})", *parts)

    def __getitem__(self, key: Any) -> Estimate:
        return ComplexEstimate(f"{self.name}[...]", self.real[key], self.imag[key])

    def _applied(self, operation: Operation, values: Sequence[Any]) -> Any:
        return complex_result(operation, values, self.real)

    def _as_named_node(self, name: str, as_node: Any) -> Node:
        return Complex(self.real, self.imag)._as_named_node(name, as_node)

    def _repr_html_(self) -> None:
        return None

    def __format__(self, spec: str) -> str:
        real, imag = format(self.real, spec), format(self.imag, spec)
        if self.shape or " " in real:
            return f"({real}) + ({imag})j"
        return f"{real} - {imag[1:]}j" if imag.startswith("-") else f"{real} + {imag}j"

    def __repr__(self) -> str:
        return f"{printable(self.name)} = {self}"

    def __reduce__(self) -> tuple[Any, ...]:
        return ComplexEstimate, (self.name, self.real, self.imag)


def complex_result(operation: Operation, values: Sequence[Any], beside: Estimate) -> Estimate:
    """Return an operation on estimates and numbers, of which one at least is complex."""
    if not complex_parts.takes_complex(operation):
        raise NoSuchArithmetic(
            f"{operation.name} needs real numbers, but one is complex. Use its .real or .imag."
        )

    def on_reals(own: Operation, *args: Any) -> Any:
        if any(isinstance(arg, Estimate) for arg in args):
            return beside._applied(own, args)
        return own.numpy(*args)

    def as_pair(value: Any, is_exponent: bool) -> Any:
        if isinstance(value, ComplexEstimate) or is_complex(value):
            value = value if hasattr(value, "imag") else np.array(value)
            return Pair(value.real, value.imag)
        # The imaginary part is a zero in the value's own unit.
        return value if is_exponent else Pair(value, np.subtract(value, value))

    pairs = [as_pair(value, operation.name == "pow" and k == 1) for k, value in enumerate(values)]
    found = complex_parts.applied(operation, pairs, on_reals)
    if not isinstance(found, Pair):
        return found.named(f"{operation.name}(...)")  # type: ignore[no-any-return]
    # A part that no estimate reaches is a plain number so far.
    real, imag = (
        own if isinstance(own, Estimate) else own + 0 * beside for own in (found.real, found.imag)
    )
    return ComplexEstimate("", real, imag).named("(...)")
