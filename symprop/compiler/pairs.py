"""Arithmetic on `Lanes` that keeps its rounding errors: a pair (high, low) means their sum."""

from collections.abc import Sequence
from typing import TypeAlias

from symprop.compiler.lanes import Lanes, Operand, fma

Pair: TypeAlias = tuple[Lanes, Lanes]

# Adding it rounds to a whole number, which the low bits of the sum then hold.
ROUNDER = 1.5 * 2.0**52


def exact_sum(a: Operand, b: Lanes) -> Pair:
    """Return a + b and its rounding error, by Knuth's two-sum."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def ordered_sum(larger: Operand, smaller: Lanes) -> Pair:
    """Return a sum and its rounding error by Dekker's cheaper rule, which needs them ordered.

    `larger` must be zero, or at least as large in size as `smaller`.
    """
    high = larger + smaller
    return high, (larger - high) + smaller


def product(a: Pair, b: tuple[Operand, Operand]) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -high)))


def quotient(a: Pair, b: Pair) -> Pair:
    inverse = 1.0 / b[0]
    high = a[0] * inverse
    return high, fma(-high, b[1], fma(-high, b[0], a[0]) + a[1]) * inverse


def rounded(pair: Pair) -> Lanes:
    total: Lanes = pair[0] + pair[1]
    return total


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Evaluate a polynomial, given its coefficients from the constant term up.

    Odd and even terms are summed apart, so that the processor can work on both at once.
    """
    square = x * x

    def horner(some: Sequence[float]) -> Lanes:
        value = x.like(some[-1])
        for coefficient in reversed(some[:-1]):
            value = fma(value, square, coefficient)
        return value

    rest = fma(horner(coefficients[2::2]), x, horner(coefficients[1::2]))
    return fma(rest, x, coefficients[0])
