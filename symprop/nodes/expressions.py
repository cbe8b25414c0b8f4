"""The sympy view of a graph."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import sympy
from sympy.core.function import Application, AppliedUndef

from symprop.core.formula.choices import nests_choices, piecewise
from symprop.errors import SympropError
from symprop.nodes.base import Node
from symprop.nodes.formula import FormulaNode
from symprop.nodes.systems import Arrangement

# sympy recurses over an expression, and visits a repeated part each time.
MAX_DEPTH = 100
MAX_SIZE = 200_000
# sympy differentiates a part whole up to this depth and size. Its time soars beyond them.
_WHOLE_DEPTH, _WHOLE_SIZE = 12, 300
_ELEMENTARY = (sympy.Mul, sympy.Pow, Application)


def expression(
    name: str, nodes: Mapping[str, Node], upstream: Sequence[str], arrangement: Arrangement
) -> Any:
    """The formula of `name` in terms of the leaves. `upstream` is in evaluation order."""
    expressions: dict[str, Any] = {}
    extents: dict[Any, tuple[int, int]] = {}

    def argument(used: str) -> Any:
        return expressions[used] if used in expressions else sympy.Symbol(used)

    for step in upstream:
        try:
            # A named number is a leaf, whether a keyword or an equation gave it.
            node = nodes.get(step)
            is_number = isinstance(node, FormulaNode) and not node.arguments
            if step in arrangement.systems:  # a solver's result has no formula
                found = sympy.Function(step, real=True)(*map(argument, arrangement.given_to(step)))
            else:
                found = None if node is None or is_number else node.symbolic(step, argument)
            depth, size = (0, 0) if found is None else _depth_and_size(found, extents)
        except RecursionError:
            depth, size = MAX_DEPTH + 1, 0
        except SympropError:
            raise
        except (TypeError, ValueError) as error:  # sympy will not order what it finds undefined
            raise SympropError(
                f"{step!r} has no real value for any input ({error}). Correct its formula."
            ) from None
        if depth > MAX_DEPTH or size > MAX_SIZE:
            raise SympropError(
                f"As one expression, {name!r} nests more than {MAX_DEPTH} deep or has more than "
                f"{MAX_SIZE:,} parts, from {step!r} on. For derivatives use "
                "Estimate.sensitivity, which has no such limit."
            )
        if found is not None:
            expressions[step] = found
    return argument(name)


def _depth_and_size(part: Any, known: dict[Any, tuple[int, int]]) -> tuple[int, int]:
    if part not in known:
        inner = [_depth_and_size(arg, known) for arg in part.args]
        depth = 1 + max((depth for depth, _ in inner), default=0)
        known[part] = depth, 1 + sum(size for _, size in inner)
    return known[part]


def gradient(formula: Any) -> dict[str, Any]:
    """Derivatives by each symbol, with every part of the formula taken as real."""
    extents: dict[Any, tuple[int, int]] = {}

    @cache
    def symbols_of(part: Any) -> set[Any]:
        return {part} if part.is_Symbol else set().union(*map(symbols_of, part.args))

    @cache  # so that a repeated part is differentiated once
    def slope(part: Any, symbol: Any) -> Any:
        if symbol not in symbols_of(part):
            return sympy.S.Zero
        if isinstance(part, sympy.Piecewise):
            return piecewise([(slope(value, symbol), test) for value, test in part.args])
        if part.is_Add:
            return sympy.Add(*(slope(arg, symbol) for arg in part.args))
        depth, size = _depth_and_size(part, extents)
        is_small = depth <= _WHOLE_DEPTH and size <= _WHOLE_SIZE and not nests_choices(part)
        if is_small or not isinstance(part, _ELEMENTARY) or isinstance(part, AppliedUndef):
            return _real_derivative(part, symbol)
        if isinstance(part, sympy.Min | sympy.Max):  # the slope of the argument that it takes
            takes = partial(sympy.Ge if part.func is sympy.Max else sympy.Le, evaluate=False)
            cases = [(slope(arg, symbol), takes(arg, part)) for arg in part.args]
            return piecewise([*cases[:-1], (cases[-1][0], True)])
        # The chain rule, with a stand-in for each argument.
        stand_ins = [arg if arg.is_Number else sympy.Dummy() for arg in part.args]
        outer, products = part.func(*stand_ins), []
        for stand_in, arg in zip(stand_ins, part.args, strict=True):
            if (inner := slope(arg, symbol)) != 0:
                by_argument = _real_derivative(outer, stand_in)
                with sympy.evaluate(False):
                    by_argument = by_argument.xreplace(dict(zip(stand_ins, part.args, strict=True)))
                products.append(by_argument * inner)
        return sympy.Add(*products)

    symbols = sorted(formula.free_symbols, key=lambda symbol: symbol.name)
    return {symbol.name: slope(formula, symbol) for symbol in symbols}


def _real_derivative(formula: Any, symbol: Any) -> Any:
    real = formula.replace(sympy.Abs, _RealAbs)
    for step, stand_in in _STEPS.items():
        real = real.replace(step, stand_in)
    slope = real.diff(symbol)
    for step, stand_in in _STEPS.items():
        slope = slope.replace(stand_in, partial(step, evaluate=False))
    smooth = slope.replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
    return smooth.replace(_RealAbs, partial(sympy.Abs, evaluate=False))


class _Step(sympy.Function):  # type: ignore[misc]
    """A step function has slope zero wherever it has a slope."""

    def fdiff(self, argindex: int = 1) -> Any:
        return sympy.S.Zero


_STEPS = {
    step: type(f"_{step.__name__}", (_Step,), {})
    for step in (sympy.sign, sympy.floor, sympy.ceiling)
}


class _RealAbs(sympy.Function):  # type: ignore[misc]
    """sympy's own Abs differentiates into real and imaginary parts."""

    def fdiff(self, argindex: int = 1) -> Any:
        return _STEPS[sympy.sign](self.args[0])
