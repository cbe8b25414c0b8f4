"""The correlation of normal scores that gives a group's members their stated correlation."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import Polynomial, hermite_e

from symprop.arrays import Array
from symprop.core.laws import NORMAL, Law, StudentLaw
from symprop.core.source import Source
from symprop.errors import SympropError
from symprop.inputs.correlated import correlation_factor

_ORDERS = 40


def score_factor(source: Source, of_values: bool = False) -> Array | None:
    """F, such that member i is laws[i].from_score((F·z)[i]). None if members are independent.

    With `of_values`, log-normal members get the stated correlation, and not their logarithms.
    """
    skewed = of_values and any(getattr(law, "log_sigma", 0) for law in source.laws)
    if source.factor is None or (all(law == NORMAL for law in source.laws) and not skewed):
        return source.factor
    return _matched_factor(source, of_values)


@lru_cache(maxsize=256)
def _matched_factor(source: Source, of_values: bool) -> Array:
    assert source.factor is not None
    stated = source.factor @ source.factor.T
    series = [_hermite_series(law, of_values) for law in source.laws]
    names = source.members or source.subjects
    scores = np.eye(len(stated))
    for a, b in zip(*np.triu_indices(len(stated), 1), strict=True):
        # Mehler's formula: the members' correlation as a power series in the scores'.
        reached = Polynomial([0, *(series[a] * series[b])])
        if not reached(-1) - 1e-3 <= stated[a, b] <= reached(1) + 1e-3:
            raise SympropError(
                f"{names[a]!r} and {names[b]!r} cannot have the correlation "
                f"{stated[a, b]:.3g}: their distributions allow {reached(-1):.3g} to "
                f"{reached(1):.3g}. Correct it, or make both Normal."
            )
        scores[a, b] = scores[b, a] = _inverse(reached, stated[a, b])
    # Stretching the entries one by one can take a nearly singular matrix just past singular.
    eigenvalues, vectors = np.linalg.eigh(scores)
    if -0.01 < eigenvalues[0] < 0:
        factor = vectors * np.sqrt(eigenvalues.clip(min=0))
        return np.asarray(factor / np.linalg.norm(factor, axis=1, keepdims=True))
    return correlation_factor(scores, names)


def _inverse(reached: Polynomial, correlation: float) -> float:
    from scipy.optimize import brentq

    if abs(correlation) > 1 - 1e-12 or not reached(-1) < correlation < reached(1):
        return math.copysign(1, correlation)
    return float(brentq(lambda scores: reached(scores) - correlation, -1, 1, xtol=1e-14))


def _hermite_series(law: Law, of_values: bool) -> Array:
    """The law's coefficients on the orthonormal Hermite polynomials from order 1, of length 1."""
    if isinstance(law, StudentLaw) and law.dof <= 2:
        law = NORMAL  # it has no variance, so its correlation can only be that of its scores
    scores = np.linspace(-8, 8, 1601)
    density = np.exp(-(scores**2) / 2)
    norms = np.sqrt([float(math.factorial(order)) for order in range(_ORDERS + 1)])
    polynomials = hermite_e.hermevander(scores, _ORDERS) / norms
    sigma = getattr(law, "log_sigma", 0) if of_values else 0
    series = (
        density * (np.expm1(sigma * scores) if sigma else law.from_score(scores))
    ) @ polynomials[:, 1:]
    return np.asarray(series / np.linalg.norm(series))
