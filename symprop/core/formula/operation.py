"""An elementwise operation, and its derivatives as sympy finds them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any, Literal

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from symprop.lazy import cached_property


def _select(test: Any, then: Any, otherwise: Any) -> Any:
    """np.where, which would make single numbers into arrays, and so slow all later steps."""
    if type(test) is np.bool_ and isinstance(then, float) and isinstance(otherwise, float):
        return np.float64(then if test else otherwise)
    return np.where(test, then, otherwise)


# What an operation's code may call. The table of functions fills it.
NUMPY_NAMESPACE: dict[str, Any] = {"select": _select, "nan": np.nan, "inf": np.inf}
OPERATIONS: dict[str, Operation] = {}
# The names in NUMPY_NAMESPACE that raise no floating-point flag on overflow, as SciPy's do not.
SILENT: set[str] = set()

SMALLEST_NORMAL = 2.0**-1022

SLOTS = sympy.symbols("a b c d", real=True)
RESULT = sympy.Symbol("y", real=True)


@dataclass(frozen=True)
class Domain:
    """Where an operation has a real value: a test of its arguments, and the same in words."""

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
    """One row of the table in `functions`: all that any part of symprop knows of an operation.

    The fields after `symbolic` are optional. The defaults suit a smooth function without units.
    """

    name: str
    arity: int
    # Source for both engines, with {0}, {1}, ... for the arguments.
    code: str = field(repr=False)
    # Its sympy expression. The derivatives come from it, and so does the way back from sympy.
    symbolic: Callable[..., Any] = field(repr=False)
    domain: Domain | None = field(default=None, repr=False)
    # Derivatives from (*arguments, result), where sympy's own lose digits or divide by zero.
    stable_slopes: Callable[..., tuple[Any, ...]] | None = field(default=None, repr=False)
    # It ignores some argument in some rows, so that argument may be undefined there.
    branches: bool = field(default=False, repr=False)
    # Code for the compiled engine, where other functions of the table make a faster form.
    compiled: str | None = field(default=None, repr=False)
    # A tiny result from arguments that are not zero has underflowed.
    underflows: bool = field(default=False, repr=False)
    # It may magnify what an argument lost to underflow.
    magnifies: bool = field(default=True, repr=False)
    # Where it has a kink or a step: where its arguments tie, at zero, or at whole numbers.
    breaks_at: Literal["tie", "zero", "whole"] | None = field(default=None, repr=False)
    # It bends over the distance from its last argument to zero, as a power or a logarithm does.
    scale_free: bool = field(default=False, repr=False)
    # The result's dimension: a power of the argument's; "alike" for that of arguments that must
    # agree; "compared" for none, from arguments that must agree. None admits only plain numbers.
    dimension: float | Literal["alike", "compared"] | None = field(default=None, repr=False)
    # For each argument, a formula that recovers it from the result u and the other argument c.
    # With these the operation may stand on the left side of a fit.
    inverses: tuple[str, ...] = field(default=(), repr=False)
    # How reports typeset its name, where that is a symbol such as "Gamma" or "J_0".
    symbol: str | None = field(default=None, repr=False)
    # A model file may name it.
    stored: bool = field(default=True, repr=False)
    # For a derivative: the operation that it came from, and by which argument.
    slope_of: tuple[Operation, int] | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_slope_operation, self.slope_of) if self.slope_of else (_named, (self.name,))

    @cached_property
    def numpy(self) -> Callable[..., Any]:
        """The operation as a function of arrays."""
        slots = SLOTS[: self.arity]
        # Only the table's own code reaches this point, never a user's text.
        source = self.code.format(*slots)
        function: Callable[..., Any] = sympy.lambdify(
            slots, source, [NUMPY_NAMESPACE], use_imps=False, docstring_limit=0
        )
        if SILENT.isdisjoint(function.__code__.co_names):
            return function
        return _reporting_faults(function, self.underflows)

    @cached_property
    def slopes(self) -> tuple[Slope, ...]:
        """The partial derivative by each argument."""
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
            underflows=not self.branches,
            stored=False,
            slope_of=(self, index),
        )
        return Slope(operation=operation, operands=operands)


def _reporting_faults(function: Callable[..., Any], underflows: bool) -> Callable[..., Any]:
    """Make a function tell NumPy's error callback of overflow and underflow, as a ufunc would."""

    @wraps(function)
    def reporting(*arguments: Any) -> Any:
        value = function(*arguments)
        if np.geterr()["over"] == "call":
            report: Any = np.geterrcall()
            if np.isinf(value).any():
                report("overflow", 0)
            if underflows and (np.abs(value) < SMALLEST_NORMAL).any():
                report("underflow", 0)
        return value

    return reporting


def row_of(call: Any) -> tuple[Operation, list[Any]] | None:
    """The row whose sympy form is this very call, and its arguments: j0 and x for besselj(0, x)."""
    for operation, pattern in _sympy_calls(len(OPERATIONS)).get(type(call), ()):
        pairs = list(zip(pattern, call.args, strict=False))
        if len(pattern) == len(call.args) and all(p.is_Symbol or p == given for p, given in pairs):
            return operation, [dict(pairs)[slot] for slot in SLOTS[: operation.arity]]
    return None


@cache
def _sympy_calls(row_count: int) -> dict[type, list[tuple[Operation, tuple[Any, ...]]]]:
    """For each sympy function, the rows that are one call of it. The count renews the cache."""
    calls: dict[type, list[tuple[Operation, tuple[Any, ...]]]] = {}
    for operation in OPERATIONS.values():
        if operation.name in NUMPY_NAMESPACE:
            form = operation.symbolic(*SLOTS[: operation.arity])
            if form.is_Function and all(arg.is_Atom for arg in form.args):
                calls.setdefault(type(form), []).append((operation, form.args))
    return calls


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
        found = row_of(call)
        if found is None:
            raise NotImplementedError(
                f"A derivative needs {type(call).__name__}. Add it to the table of functions with "
                "`_helper`, or give the row `slopes` that do without it."
            )
        operation, arguments = found
        return f"{operation.name}({self.stringify(arguments, ', ')})"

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
