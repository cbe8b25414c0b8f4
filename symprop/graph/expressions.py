"""The sympy view of a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from symprop.errors import SympropError
from symprop.graph.nodes import Node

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
            found = nodes[step].symbolic(step, argument) if step in nodes else None
            depth, size = (0, 0) if found is None else depth_and_size(found)
        except RecursionError:
            depth, size = MAX_DEPTH + 1, 0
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
    """Derivatives by each symbol, taken as real so that abs and sign differentiate."""
    symbols = sorted(formula.free_symbols, key=lambda symbol: symbol.name)
    real = {symbol: sympy.Dummy(symbol.name, real=True) for symbol in symbols}
    plain = {dummy: symbol for symbol, dummy in real.items()}
    real_formula = formula.xreplace(real)
    return {
        symbol.name: _without_steps(real_formula.diff(dummy)).xreplace(plain)
        for symbol, dummy in real.items()
    }


def _without_steps(derivative: Any) -> Any:
    """A step function has slope zero wherever it has a slope."""

    def is_slope_of_step(part: Any) -> bool:
        inner = part.expr if isinstance(part, sympy.Subs) else part
        steps = sympy.floor | sympy.ceiling | sympy.sign
        return isinstance(inner, sympy.Derivative) and isinstance(inner.expr, steps)

    smooth = derivative.replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)
    return smooth.replace(is_slope_of_step, lambda _: sympy.S.Zero)
