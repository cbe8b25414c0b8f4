"""Floating point with an unbounded exponent, for rows that overflow or underflow on the way.

The slope of 1/x at 1e200 is no float64, yet its product with an uncertainty of 1e198 is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from symprop.arrays import Array

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXPONENT_OF_ZERO = -1e300
_LARGEST_EXPONENT = 1e15  # beyond it, an exponent is no longer a whole number exactly
_TINY = 1e-300


class Wide(NDArrayOperatorsMixin):
    """Numbers as mantissa·2^exponent, with no bound on the exponent.

    It stands in for an array in the code of any operation.
    """

    def __init__(self, mantissa: Any, exponent: Any = 0.0) -> None:
        self.mantissa, shift = np.frexp(np.asarray(mantissa, dtype=np.float64))
        self.exponent = np.where(self.mantissa == 0, _EXPONENT_OF_ZERO, exponent + shift)

    def narrowed(self) -> Array:
        return _scaled(self.mantissa, self.exponent)

    def fits(self) -> Array:
        return np.asarray((abs(self.exponent) < 1000) | (self.mantissa == 0))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any) -> Any:
        wide = [widened(value) for value in inputs]
        if ufunc in _COMPARISONS:
            return ufunc(*_aligned(*wide)[:2])
        if ufunc in _RULES:
            return _RULES[ufunc](*wide)
        return Wide(ufunc(*(value.narrowed() for value in wide)))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        test, a, b = args[0], widened(args[1]), widened(args[2])
        return Wide(np.where(test, a.mantissa, b.mantissa), np.where(test, a.exponent, b.exponent))


def widened(value: Any) -> Wide:
    return value if isinstance(value, Wide) else Wide(value)


def narrowed(value: Any) -> Array:
    """Return plain float64, which may overflow or underflow."""
    return value.narrowed() if isinstance(value, Wide) else np.asarray(value)


def extended(function: Callable[..., Any], rule: Callable[..., Any] | None) -> Callable[..., Any]:
    """Make a function of arrays accept `Wide` numbers: by `rule`, or else by narrowing them."""
    if isinstance(function, np.ufunc):  # NumPy hands those to Wide.__array_ufunc__
        if rule:
            _RULES[function] = rule
        return function

    def on_either(*arguments: Any) -> Any:
        if not any(isinstance(argument, Wide) for argument in arguments):
            return function(*arguments)
        return rule(*map(widened, arguments)) if rule else Wide(function(*map(narrowed, arguments)))

    return on_either


def _scaled(mantissa: Array, exponent: Array) -> Array:
    return np.asarray(np.ldexp(mantissa, np.clip(exponent, -4000, 4000).astype(np.int32)))


def _aligned(a: Wide, b: Wide) -> tuple[Array, Array, Array]:
    top = np.maximum(a.exponent, b.exponent)
    return _scaled(a.mantissa, a.exponent - top), _scaled(b.mantissa, b.exponent - top), top


def _of_like_size(ufunc: Any) -> Callable[[Wide, Wide], Wide]:
    def rule(a: Wide, b: Wide) -> Wide:
        first, second, exponent = _aligned(a, b)
        return Wide(ufunc(first, second), exponent)

    return rule


def _exp(x: Wide) -> Wide:
    value = x.narrowed()
    shifted = (abs(value) > 700) & (abs(value) < _LARGEST_EXPONENT)
    doublings = np.where(shifted, np.round(value / np.log(2)), 0)
    return Wide(np.exp(value - doublings * _LN2_HIGH - doublings * _LN2_LOW), doublings)


def _log(x: Wide) -> Wide:
    outside = np.log(x.mantissa) + x.exponent * np.log(2)
    return Wide(np.where(x.fits(), np.log(x.narrowed()), outside))


def _sqrt(x: Wide) -> Wide:
    half = np.floor(x.exponent / 2)
    return Wide(np.sqrt(_scaled(x.mantissa, x.exponent - 2 * half)), half)


def _power(base: Wide, exponent: Wide) -> Any:
    power = exponent.narrowed()
    plain = np.power(base.narrowed(), power)
    in_range = base.fits() & (abs(plain) > 1e-300) & (abs(plain) < 1e300)
    # |m·2^e|^p = 2^(e·p + p·log2|m|), with the whole part of e·p kept apart for its digits.
    whole = np.round(base.exponent * power)
    rest = base.exponent * power - whole + power * np.log2(abs(base.mantissa))
    size = np.exp2(rest - np.round(rest)) * np.power(np.sign(base.mantissa), power)
    unscalable = (base.mantissa == 0) | ~np.isfinite(base.mantissa * power)
    return _where(in_range | unscalable, plain, Wide(size, np.nan_to_num(whole + np.round(rest))))


def _where(test: Array, a: Any, b: Any) -> Any:
    return np.where(test, a, b)


def _beyond(limit: float, ufunc: Any, large: Callable[[Any], Any]) -> Callable[[Wide], Any]:
    """The ufunc itself, or its asymptote where the argument's size passes the limit."""
    return lambda x: _where(abs(x) > limit, large(x), ufunc(x.narrowed()))


def linear_near_zero(rule: Callable[[Wide], Any], slope: float = 1.0) -> Callable[[Wide], Any]:
    """The rule, but `slope` times the argument where that is too small for float64."""
    return lambda x: _where(abs(x) < _TINY, slope * x, rule(x))


def narrowly(ufunc: Any) -> Callable[[Wide], Wide]:
    """The ufunc of the argument as a plain float64."""
    return lambda x: Wide(ufunc(x.narrowed()))


def _cbrt(x: Wide) -> Wide:
    third = np.floor(x.exponent / 3)
    return Wide(np.cbrt(_scaled(x.mantissa, x.exponent - 3 * third)), third)


def _arctan2(a: Wide, b: Wide) -> Any:
    return _where((b > 0) & (abs(a) < _TINY * b), a / b, np.arctan2(*_aligned(a, b)[:2]))


def _rounding(ufunc: Any) -> Callable[[Wide], Any]:
    """A huge number is whole already, and a tiny one rounds as any fraction of its sign."""
    return lambda x: _where(x.exponent > 60, x, ufunc(_scaled(x.mantissa, x.exponent.clip(-1))))


_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
# NumPy's own functions. A row of the table of functions brings the rule for any other.
_RULES: dict[Any, Callable[..., Any]] = {
    np.add: _of_like_size(np.add),
    np.subtract: _of_like_size(np.subtract),
    np.hypot: _of_like_size(np.hypot),
    np.multiply: lambda a, b: Wide(a.mantissa * b.mantissa, a.exponent + b.exponent),
    np.divide: lambda a, b: Wide(a.mantissa / b.mantissa, a.exponent - b.exponent),
    np.negative: lambda x: Wide(-x.mantissa, x.exponent),
    np.absolute: lambda x: Wide(abs(x.mantissa), x.exponent),
    np.sign: lambda x: Wide(np.sign(x.mantissa)),
    np.isfinite: lambda x: np.isfinite(x.mantissa),
    np.arctan2: _arctan2,
    np.floor: _rounding(np.floor),
    np.ceil: _rounding(np.ceil),
    np.sqrt: _sqrt,
    np.cbrt: _cbrt,
    np.power: _power,
    np.exp: _exp,
    np.exp2: lambda x: _power(Wide(2.0), x),
    np.expm1: linear_near_zero(_beyond(700, np.expm1, lambda x: _exp(x) - 1)),
    np.sinh: linear_near_zero(_beyond(700, np.sinh, lambda x: np.sign(x) * _exp(abs(x)) / 2)),
    np.cosh: _beyond(700, np.cosh, lambda x: _exp(abs(x)) / 2),
    np.log: _log,
    np.log2: lambda x: _where(x.fits(), np.log2(x.narrowed()), _log(x) / np.log(2)),
    np.log10: lambda x: _where(x.fits(), np.log10(x.narrowed()), _log(x) / np.log(10)),
    np.log1p: linear_near_zero(_beyond(1e300, np.log1p, _log)),
    np.arcsinh: linear_near_zero(
        _beyond(1e300, np.arcsinh, lambda x: np.sign(x) * _log(2 * abs(x)))
    ),
    np.arccosh: _beyond(1e300, np.arccosh, lambda x: _log(2 * x)),
    **{
        ufunc: linear_near_zero(narrowly(ufunc))
        for ufunc in (np.sin, np.tan, np.arcsin, np.arctan, np.tanh, np.arctanh)
    },
}
