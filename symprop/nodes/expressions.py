"""The sympy view of a graph."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import sympy

from symprop.errors import SympropError
from symprop.nodes.base import Node
from symprop.nodes.formula import FormulaNode

# sympy recurses over an expression, and visits a repeated part each time.
MAX_DEPTH = 100
MAX_SIZE = 200_000


def expression(name: str, nodes: Mapping[str, Node], upstream: Sequence[str]) -> Any:
    """The formula of `name` in terms of the leaves. `upstream` is in evaluation order."""
    expressions: dict[str, Any] = {}
    extents: dict[Any, tuple[int, int]] = {}

    def argument(used: str) -> Any:
        return expressions[used] if used in expressions else sympy.Symbol(used)

    def depth_and_size(part: Any) -> tuple[int, int]:
        if part not in extents:
            inner = [depth_and_size(arg) for arg in part.args]
            depth = 1 + max((depth for depth, _ in inner), default=0)
            extents[part] = depth, 1 + sum(size for _, size in inner)
        return extents[part]

    for step in upstream:
        try:
            # A named number is a leaf, whether a keyword or an equation gave it.
            node = nodes.get(step)
            is_number = isinstance(node, FormulaNode) and not node.arguments
            found = None if node is None or is_number else node.symbolic(step, argument)
            depth, size = (0, 0) if found is None else depth_and_size(found)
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


def gradient(formula: Any) -> dict[str, Any]:
    """Derivatives by each symbol, with every part of the formula taken as real."""
    real = formula.replace(sympy.Abs, _RealAbs)
    for step, stand_in in _STEPS.items():
        real = real.replace(step, stand_in)

    def restored(slope: Any) -> Any:
        for step, stand_in in _STEPS.items():
            slope = slope.replace(stand_in, partial(step, evaluate=False))
        smooth = slope.replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
        return smooth.replace(_RealAbs, partial(sympy.Abs, evaluate=False))

    symbols = sorted(formula.free_symbols, key=lambda symbol: symbol.name)
    return {symbol.name: restored(real.diff(symbol)) for symbol in symbols}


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
