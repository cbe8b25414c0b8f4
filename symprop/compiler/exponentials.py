"""Exponentials, logarithms and powers on `Lanes`, within 2 ulp. All series are Taylor's."""

from math import factorial, inf, nan

from symprop.compiler.lanes import (
    Lanes,
    Operand,
    bits,
    copysign,
    floats,
    fma,
    from_bits,
    instruction,
    library_call,
    rarely,
    select,
    shared,
)
from symprop.compiler.pairs import (
    ROUNDER,
    Pair,
    exact_sum,
    ordered_sum,
    polynomial,
    product,
    quotient,
    rounded,
)

_LN2 = 0.6931471805599453, 2.3190468138462996e-17
# With a high part so short that its product with any exponent of float64 is exact.
_SHORT_LN2 = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E = 1.4426950408889634, 2.0355273740931033e-17
_LOG10_E = 0.4342944819032518, 1.098319650216765e-17
_THIRD = 1 / 3, 2.0**-54 / 3
_EXP_SERIES = [1 / factorial(order) for order in range(15)]
_ATANH_SERIES = [2 / order for order in range(3, 27, 2)]
_BITS_OF_ROOT_HALF, _BITS_OF_ONE = 0x3FE6A09E667F3BCD, 0x3FF0000000000000


def _clipped(x: Lanes, low: float, high: float) -> Lanes:
    """Limit x to a range, but leave NaN as it is."""
    below = select(x > high, high, x)
    return select(below < low, low, below)


def _doublings(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return k and r with x = k·ln 2 + r. The low part of ln 2 is left to the caller."""
    count = fma(x, _LOG2_E[0], ROUNDER) - ROUNDER
    return count, fma(count, -_LN2[0], x)


def _two_to(whole: Lanes) -> Lanes:
    """Return 2^k, for a k that rounds to a whole number from -1022 to 1023."""
    return from_bits(bits(whole + (ROUNDER + 1023)) << 52)


def _doubled(x: Lanes, count: Lanes) -> Lanes:
    """Multiply by 2^count in two steps, since that power alone may overflow."""
    half = fma(count, 0.5, ROUNDER) - ROUNDER
    result: Lanes = x * _two_to(half) * _two_to(count - half)
    return result


@shared
def exp(x: Lanes) -> Lanes:
    def parts(x: Lanes) -> tuple[Lanes, Lanes]:
        count, rest = _doublings(x)
        rest = fma(count, -_LN2[1], rest)
        return fma(polynomial(rest, _EXP_SERIES[1:14]), rest, 1.0), count

    fraction, count = parts(x)
    return rarely(
        abs(x) > 700.0,
        lambda: _doubled(*parts(_clipped(x, -746.0, 710.0))),
        fraction * _two_to(count),
    )


def _exp_parts(high: Lanes, low: Operand) -> tuple[Lanes, Lanes, Lanes]:
    """Return k, r and t with exp(high + low) = 2^k·(1 + r + t)."""
    count, rest = _doublings(high)
    tail = rest * rest * polynomial(rest, _EXP_SERIES[2:])
    return count, rest, fma(fma(count, -_LN2[1], low), 1.0 + rest + tail, tail)


def _exp_of_pair(high: Lanes, low: Lanes) -> Lanes:
    """Return exp(high + low), so accurately that a power such as 10² comes out exactly."""
    low = select(abs(high) < 746.0, low, 0.0)
    count, rest, tail = _exp_parts(_clipped(high, -746.0, 710.0), low)
    head, lost = ordered_sum(1.0, rest)
    return _doubled(head + (lost + tail), count)


def exp2(x: Lanes) -> Lanes:
    return _exp_of_pair(*product((x, x.like(0.0)), _LN2))


def _expm1_pair(x: Lanes) -> Pair:
    """Return exp(x) - 1 as a pair (high, low), for x from -40 to 700."""
    count, rest, tail = _exp_parts(x, 0.0)
    scale = _two_to(count)
    head, lost = ordered_sum(scale - 1.0, scale * rest)
    return ordered_sum(head, fma(scale, tail, lost))


def expm1(x: Lanes) -> Lanes:
    usual = select(x == 0, x, _expm1_pair(_clipped(x, -40.0, 700.0))[0])
    return rarely(x > 700.0, lambda: exp(x), usual)


def tanh(x: Lanes) -> Lanes:
    high, low = _expm1_pair(2.0 * _clipped(abs(x), 0.0, 20.0))
    divisor, lost = exact_sum(2.0, high)
    size = rounded(quotient((high, low), (divisor, lost + low)))
    return select(abs(x) < 1e-20, x, copysign(size, x))


def _half_exp(x: Lanes) -> Lanes:
    """Return exp(x)/2, which stays finite a little further than exp(x) does."""
    count, rest, tail = _exp_parts(_clipped(x, 0.0, 711.0), 0.0)
    return _doubled(1.0 + (rest + tail), count - 1.0)


def sinh(x: Lanes) -> Lanes:
    high, low = _expm1_pair(_clipped(abs(x), 0.0, 700.0))
    size = 0.5 * (high + (high / (high + 1.0) + low))
    return copysign(rarely(abs(x) > 700.0, lambda: _half_exp(abs(x)), size), x)


@shared
def cosh(x: Lanes) -> Lanes:
    half = _half_exp(abs(x))
    result: Lanes = half + 0.25 / half
    return result


def _binary_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return k and f with x = 2^k·(1 + f), where 1 + f lies between √½ and √2."""
    subnormal = x < 2.0**-1022
    pattern = bits(select(subnormal, x * 2.0**54, x))
    biased = (pattern + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)) >> 52
    count = from_bits(biased | bits(x.like(ROUNDER))) - select(
        subnormal, ROUNDER + 1023 + 54, ROUNDER + 1023
    )
    return count, from_bits(pattern - (biased << 52) + _BITS_OF_ONE) - 1.0


def _where_log_is_finite(x: Lanes, value: Lanes) -> Lanes:
    otherwise = select(x == 0, -inf, select(x > 0, inf, nan))
    return select((x > 0) & (x < inf), value, otherwise)


@shared
def _log_pair(x: Lanes) -> Pair:
    """Return log|x| as a pair good to 1e-18, since a power's exponent multiplies its error."""
    count, f = _binary_parts(abs(x))
    s = f / (2.0 + f)
    square = s * s
    # What rounding took from 2s, times the slope of atanh.
    lost = fma(-s, f, fma(s, -2.0, f)) * ((1.0 - s) + square)
    tail = fma(s * square, polynomial(square, _ATANH_SERIES[:11]), fma(count, _SHORT_LN2[1], lost))
    high, low = ordered_sum(count * _SHORT_LN2[0], s + s)
    return ordered_sum(high, low + tail)


def log(x: Lanes) -> Lanes:
    return _where_log_is_finite(x, _log_pair(x)[0])


def log1p(x: Lanes) -> Lanes:
    high, low = exact_sum(1.0, x)
    head, tail = _log_pair(high)
    return select(x == 0, x, _where_log_is_finite(high, head + (tail + low / high)))


def log2(x: Lanes) -> Lanes:
    return _where_log_is_finite(x, rounded(product(_log_pair(x), _LOG2_E)))


def log10(x: Lanes) -> Lanes:
    return _where_log_is_finite(x, rounded(product(_log_pair(x), _LOG10_E)))


def cbrt(x: Lanes) -> Lanes:
    logarithm = _log_pair(x)
    high = _where_log_is_finite(abs(x), logarithm[0]) * _THIRD[0]
    return copysign(_exp_of_pair(high, product(logarithm, _THIRD)[1]), x)


def power(base: Operand, exponent: Operand) -> Lanes:
    x, y = floats(base, exponent)
    if y.lowered is None:
        return _power(x, y)
    # A slope's x^(y - 1) is the value over x, unless that value has left the range of float64.
    value = lower = _power(x, y.lowered[0])
    for _ in range(y.lowered[1]):
        lower = lower * (1.0 / x)
    extreme = (abs(value) < 1e-300) | (abs(value) > 1e300) | _is_extreme(x)
    return rarely(extreme, lambda: library_call("pow", x, y), lower)


def _is_extreme(x: Lanes) -> Lanes:
    extreme: Lanes = (abs(x) < 1e-300) | (abs(x) > 1e300)
    return extreme


@shared
def _power(x: Lanes, y: Lanes) -> Lanes:
    """Return a power. The C library takes large exponents, extremes and the special cases."""
    logarithm = _log_pair(x)
    high = logarithm[0] * y
    count, rest, tail = _exp_parts(high, fma(logarithm[1], y, fma(logarithm[0], y, -high)))
    head, lost = ordered_sum(1.0, rest)
    size = (head + (lost + tail)) * _two_to(count)
    whole = instruction("floor", y) == y
    odd = whole & (2.0 * instruction("floor", 0.5 * y) != y)
    value = size * select(x < 0, select(whole, select(odd, -1.0, 1.0), nan), 1.0)
    usual = (abs(x) > 0) & (abs(x) < inf) & (abs(high) < 700.0) & (abs(y) <= 32.0)
    return rarely(~usual, lambda: library_call("pow", x, y), value)


def hypot(first: Operand, second: Operand) -> Lanes:
    a, b = floats(first, second)
    square = fma(a, a, b * b)
    extreme = (abs(a) > 1e150) | (abs(b) > 1e150) | ((square < 1e-290) & ((a != 0) | (b != 0)))
    return rarely(extreme, lambda: library_call("hypot", a, b), instruction("sqrt", square))
