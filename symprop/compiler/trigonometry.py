"""Circular functions and their inverses on `Lanes`, within 2 ulp. All series are Taylor's."""

from math import factorial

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

_QUARTER_TURN = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
# Past this angle, three floats of π are too few. The C library has enough.
_LARGEST_ANGLE = 1e12
_TAN_OF_SIXTEENTH_TURN = 2**0.5 - 1
_SIN_SERIES = [(-1) ** (order // 2) / factorial(order) for order in range(3, 19, 2)]
_COS_SERIES = [(-1) ** (order // 2) / factorial(order) for order in range(4, 20, 2)]
_ATAN_SERIES = [(-1) ** (order // 2) / order for order in range(3, 45, 2)]


@shared
def _within_quadrant(x: Lanes) -> tuple[Lanes, Pair, Pair]:
    """Split an angle into quarter turns and a rest. Return their count, and its sine and cosine.

    The count is in the lowest bits of the first result.
    """
    shifted = fma(x, 1 / _QUARTER_TURN[0], ROUNDER)
    back = ROUNDER - shifted
    second = back * _QUARTER_TURN[1]
    rest, low = exact_sum(fma(back, _QUARTER_TURN[0], x), second)
    low = low + fma(back, _QUARTER_TURN[2], fma(back, _QUARTER_TURN[1], -second))
    square = rest * rest
    head, lost = ordered_sum(1.0, -0.5 * square)
    sine = rest, fma(rest * square, polynomial(square, _SIN_SERIES), low * head)
    tail = fma(square * square, polynomial(square, _COS_SERIES), fma(-rest, low, lost))
    return bits(shifted), sine, (head, tail)


def _sine_ahead(x: Lanes, quarter_turns: int) -> Lanes:
    quadrant, sine, cosine = _within_quadrant(x)
    quadrant = quadrant + quarter_turns
    size = select((quadrant & 1) == 0, rounded(sine), rounded(cosine))
    return from_bits(bits(size) ^ ((quadrant & 2) << 62))


def _for_any_angle(name: str, x: Lanes, usual: Lanes) -> Lanes:
    return rarely(abs(x) > _LARGEST_ANGLE, lambda: library_call(name, x), usual)


@shared
def sin(x: Lanes) -> Lanes:
    return _for_any_angle("sin", x, select(x == 0, x, _sine_ahead(x, 0)))


@shared
def cos(x: Lanes) -> Lanes:
    return _for_any_angle("cos", x, _sine_ahead(x, 1))


def tan(x: Lanes) -> Lanes:
    quadrant, sine, cosine = _within_quadrant(x)
    even = (quadrant & 1) == 0
    parts = list(zip(ordered_sum(*sine), ordered_sum(*cosine), strict=True))
    above = [select(even, s, -c) for s, c in parts]
    below = [select(even, c, s) for s, c in parts]
    ratio = rounded(quotient((above[0], above[1]), (below[0], below[1])))
    return _for_any_angle("tan", x, select(x == 0, x, ratio))


def atan2(rise: Operand, run: Operand) -> Lanes:
    """Return the angle as whole eighths of a turn, plus or minus less than a sixteenth."""
    y, x = floats(rise, run)
    steep, backward = abs(y) > abs(x), x < 0
    small, large = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    diagonal = small > _TAN_OF_SIXTEENTH_TURN * large
    # tan(a - π/4) = (tan a - 1)/(tan a + 1)
    above = ordered_sum(select(diagonal, -large, 0.0), small)
    below = ordered_sum(large, select(diagonal, small, 0.0))
    slope, low = quotient(above, below)
    square = slope * slope
    tail = fma(slope * square, polynomial(square, _ATAN_SERIES), fma(-low, square, low))
    sign = select(steep ^ backward, -1.0, 1.0)
    eighths = fma(sign, select(diagonal, 1.0, 0.0), select(steep, 2.0, select(backward, 4.0, 0.0)))
    whole = product((eighths, y.like(0.0)), (_QUARTER_TURN[0] / 2, _QUARTER_TURN[1] / 2))
    head, lost = ordered_sum(whole[0], sign * slope)
    usual = copysign(head + fma(sign, tail, lost + whole[1]), y)
    extreme = (large > 1e150) | (large < 1e-150) | ((small < 1e-290) & (small > 0))
    return rarely(extreme, lambda: library_call("atan2", y, x), usual)


def atan(x: Lanes) -> Lanes:
    return atan2(x, 1.0)


def asin(x: Lanes) -> Lanes:
    return atan2(x, instruction("sqrt", fma(-x, x, 1.0)))


def acos(x: Lanes) -> Lanes:
    return atan2(instruction("sqrt", fma(-x, x, 1.0)), x)
