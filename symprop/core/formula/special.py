"""Numerics behind the table's special functions, where SciPy's own function is not enough.

A `wide_` function continues its namesake beyond the range of float64. See `symprop.core.wide`.
"""

from typing import Any

import numpy as np
from scipy import special

from symprop.core.wide import Wide

LAMBERT_BRANCH_POINT = -np.exp(-1)


def lambertw(x: Any) -> Any:
    """The principal branch of Lambert's W, as real numbers. SciPy's is complex."""
    at_the_end = np.where(x == LAMBERT_BRANCH_POINT, -1.0, np.nan)
    return np.where(x > LAMBERT_BRANCH_POINT, special.lambertw(x).real, at_the_end)


def polygamma(order: float, x: Any) -> Any:
    """The derivative of log|Γ| of order `order + 1`. SciPy's works out two forms for each row."""
    if order == 0:
        return special.digamma(x)
    # Hurwitz's zeta would add one term for each whole number between a negative x and 0. Their
    # sum is a difference of two zetas.
    sign, power = (-1.0) ** order, order + 1
    fraction = x - np.floor(x)
    negative = x < 0
    total = special.zeta(power, np.where(negative, fraction, x))
    if np.any(negative):
        between = special.zeta(power, 1 - fraction) - special.zeta(power, 1 + abs(x))
        total = np.where(negative, total - sign * between, total)
    return -sign * special.gamma(power) * total


def wide_lambertw(x: Wide) -> Any:
    # Wright's omega is W(exp(z)).
    return np.where(x > 1e300, special.wrightomega(np.log(x)), lambertw(x.narrowed()))


def wide_gamma(x: Wide) -> Any:
    plain = special.gamma(x.narrowed())
    large = special.gammasgn(x) * np.exp(special.gammaln(x))
    return np.where(abs(x) < 1e-300, 1 / x, np.where(abs(x) > 170, large, plain))


def wide_erfc(x: Wide) -> Any:
    return np.where(x > 25, special.erfcx(x) * np.exp(-x * x), special.erfc(x.narrowed()))
