"""First-order quantiles where one source has the shape of a model's own residuals."""

from functools import lru_cache

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.core.laws import EmpiricalLaw

_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 65)
_SCORES = np.linspace(-4.5, 4.5, 361)
_MOST_RESIDUALS = 512


@lru_cache(maxsize=16)
def _table(law: EmpiricalLaw) -> Array:
    """Angles × scores: quantiles of sin(angle)·residual + cos(angle)·normal."""
    levels = special.ndtri((np.arange(_MOST_RESIDUALS) + 0.5) / _MOST_RESIDUALS)
    residuals = law.from_score(levels)
    table = np.empty((len(_ANGLES), len(_SCORES)))
    table[0], table[-1] = -law.from_score(-_SCORES), law.from_score(_SCORES)
    for place, angle in list(enumerate(_ANGLES))[1:-1]:
        centres, width = np.sin(angle) * residuals, np.cos(angle)
        grid = np.linspace(centres.min() - 5 * width, centres.max() + 5 * width, 400)
        below = special.ndtr((grid[:, None] - centres) / width).mean(axis=1)
        table[place] = np.interp(_SCORES, special.ndtri(below.clip(1e-15, 1 - 1e-15)), grid)
    return table


def skewed_score(law: EmpiricalLaw, weight: Array, score: Array) -> Array:
    """The standardised quantile at a normal `score`, where the law has this signed `weight`."""
    from scipy.ndimage import map_coordinates

    angle = np.arcsin(np.nan_to_num(weight).clip(-1, 1))
    angle, score = np.broadcast_arrays(angle, np.nan_to_num(score))
    places = [np.interp(angle, _ANGLES, range(65)), np.interp(score, _SCORES, range(361))]
    found = map_coordinates(_table(law), np.reshape(places, (2, -1)), order=1, mode="nearest")
    return np.asarray(found.reshape(angle.shape))


def unskewed_score(law: EmpiricalLaw, weight: Array, standardised: Array) -> Array:
    """The inverse of `skewed_score`."""
    from scipy.optimize.elementwise import find_root

    def miss(score: Array, weight: Array, target: Array) -> Array:
        return skewed_score(law, weight, score) - target

    ends = _SCORES[[0, -1]]
    within = np.clip(standardised, *(skewed_score(law, weight, end) for end in ends))
    score = find_root(miss, ends, args=(weight, within), tolerances={"xatol": 1e-6}).x
    return np.where(np.isfinite(standardised), score, standardised)
