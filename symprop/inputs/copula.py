"""The correlation of normal scores that gives a group's members their stated correlation."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import hermite_e, polynomial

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
    series = np.array([_hermite_series(law, of_values) for law in source.laws])
    names = source.members or source.subjects
    first, second = np.triu_indices(len(stated), 1)
    # Mehler's formula: each pair's correlation as a power series in that of its scores.
    terms, wanted = (series[first] * series[second]).T.copy(), stated[first, second]
    lowest, highest = (_reached(terms, np.full(len(wanted), end)) for end in (-1.0, 1.0))
    for pair in np.flatnonzero((wanted < lowest - 1e-3) | (wanted > highest + 1e-3)):
        raise SympropError(
            f"{names[first[pair]]!r} and {names[second[pair]]!r} cannot have the correlation "
            f"{wanted[pair]:.3g}: their distributions allow {lowest[pair]:.3g} to "
            f"{highest[pair]:.3g}. Correct it, or make both Normal."
        )
    is_inside = (abs(wanted) <= 1 - 1e-12) & (lowest < wanted) & (wanted < highest)
    scores = np.eye(len(stated))
    found = np.where(is_inside, _inverse(terms, wanted), np.sign(wanted))
    scores[first, second] = scores[second, first] = found
    # Stretching the entries one by one can take a nearly singular matrix just past singular.
    eigenvalues, vectors = np.linalg.eigh(scores)
    if -0.01 < eigenvalues[0] < 0:
        factor = vectors * np.sqrt(eigenvalues.clip(min=0))
        return np.asarray(factor / np.linalg.norm(factor, axis=1, keepdims=True))
    return correlation_factor(scores, names)


def _reached(terms: Array, scores: Array) -> Array:
    """Each pair's series, which has no constant term."""
    return np.asarray(scores * polynomial.polyval(scores, terms, tensor=False))


def _inverse(terms: Array, wanted: Array) -> Array:
    """The scores' correlations, by bisection of all pairs at once. Each series rises."""
    scores = np.zeros_like(wanted)
    for step in 0.5 ** np.arange(1, 48):
        scores += step * np.sign(wanted - _reached(terms, scores))
    return scores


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
