"""An elementwise operation, and its derivatives as sympy finds them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from symprop.lazy import cached_property

# What an operation's code may call. The table of functions fills it.
NUMPY_NAMESPACE: dict[str, Any] = {"select": np.where, "nan": np.nan, "inf": np.inf}
OPERATIONS: dict[str, Operation] = {}

SLOTS = sympy.symbols("a b c d", real=True)
RESULT = sympy.Symbol("y", real=True)


@dataclass(frozen=True)
class Domain:
    contains: Callable[..., Any]
    requirement: str


@dataclass(frozen=True)
class Slope:
    """A partial derivative: a number, one operand, or an operation on some operands.

    Operands count the arguments first, and the operation's own result last.
    """

    number: float | None = None
    operation: Operation | None = None
    operands: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    arity: int
    # Source for both engines, with {0}, {1}, ... for the arguments.
    code: str = field(repr=False)
    symbolic: Callable[..., Any] = field(repr=False)
    domain: Domain | None = field(default=None, repr=False)
    # Derivatives from (*arguments, result), where sympy's own lose digits or divide by zero.
    stable_slopes: Callable[..., tuple[Any, ...]] | None = field(default=None, repr=False)
    # It ignores some argument in some rows, so that argument may be undefined there.
    branches: bool = field(default=False, repr=False)
    # For a derivative: the operation that it came from, and by which argument.
    slope_of: tuple[Operation, int] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_slope_operation, self.slope_of) if self.slope_of else (_named, (self.name,))

    @cached_property
    def numpy(self) -> Callable[..., Any]:
        slots = SLOTS[: self.arity]
        # Only the table's own code reaches this point, never a user's text.
        source = self.code.format(*slots)
        function: Callable[..., Any] = sympy.lambdify(
            slots, source, [NUMPY_NAMESPACE], use_imps=False, docstring_limit=0
        )
        return function

    @cached_property
    def slopes(self) -> tuple[Slope, ...]:
        slots = SLOTS[: self.arity]
        if self.stable_slopes:
            derivatives = [sympy.S(slope) for slope in self.stable_slopes(*slots, RESULT)]
        else:
            value = self.symbolic(*slots)
            reuse = {} if value.is_Atom else {value: RESULT}
            derivatives = [value.diff(slot).xreplace(reuse) for slot in slots]
        return tuple(self._slope(index, slope) for index, slope in enumerate(derivatives))

    def _slope(self, index: int, derivative: Any) -> Slope:
        derivative = derivative.replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
        if not derivative.free_symbols:
            return Slope(number=float(derivative))
        symbols = (*SLOTS[: self.arity], RESULT)
        used = [symbol for symbol in symbols if symbol in derivative.free_symbols]
        operands = tuple(symbols.index(symbol) for symbol in used)
        if derivative.is_Symbol:
            return Slope(operands=operands)
        operation = Operation(
            name=f"{self.name}'{index}",
            arity=len(used),
            code=_CodePrinter(used).doprint(derivative),
            symbolic=lambda *arguments: derivative.xreplace(
                dict(zip(used, arguments, strict=True))
            ),
            slope_of=(self, index),
        )
        return Slope(operation=operation, operands=operands)


def _named(name: str) -> Operation:
    from symprop.core.formula.functions import operation

    return operation(name)


def _slope_operation(parent: Operation, index: int) -> Operation | None:
    return parent.slopes[index].operation


class _CodePrinter(StrPrinter):  # type: ignore[misc]
    """Prints a derivative as code that NumPy and numba both run, without raising at a pole."""

    def __init__(self, arguments: list[Any]) -> None:
        super().__init__()
        self.arguments = arguments

    def _print_Symbol(self, symbol: Any) -> str:
        return f"{{{self.arguments.index(symbol)}}}"

    def _print_Pi(self, pi: Any) -> str:
        return repr(float(pi))

    def _print_Function(self, call: Any) -> str:
        if not call.free_symbols:
            return repr(float(call))
        return f"{type(call).__name__.lower()}({self.stringify(call.args, ', ')})"

    def _print_Pow(self, power: Any) -> str:
        base, exponent = power.args
        if not power.free_symbols:
            return repr(float(power))
        if exponent.is_Number and exponent < 0:
            return f"(1.0/({self._print(base**-exponent)}))"
        if exponent == sympy.S.Half:
            return f"sqrt({self._print(base)})"
        if exponent.is_Integer:
            return f"({self._print(base)})**{exponent}"
        return f"power({self._print(base)}, 1.0*({self._print(exponent)}))"

    def _print_Relational(self, test: Any) -> str:
        return f"({self._print(test.lhs)} {test.rel_op} {self._print(test.rhs)})"

    def _print_And(self, test: Any) -> str:
        return f"({self.stringify(test.args, ' & ')})"

    def _print_Or(self, test: Any) -> str:
        return f"({self.stringify(test.args, ' | ')})"

    def _print_Piecewise(self, piecewise: Any) -> str:
        *cases, (otherwise, _) = piecewise.args
        code = f"1.0*({self._print(otherwise)})"
        for value, test in reversed(cases):
            code = f"select({self._print(test)}, 1.0*({self._print(value)}), {code})"
        return code
