"""Normal scores at scrambled Sobol points, which fill space more evenly than random ones.

Owen's scrambling makes each point uniform, so estimates stay unbiased, and other keys give
independent repeats. It is done with a hash, as in Burley (2020), so any point can be made again.

A coordinate's 16 leading bits choose one of 65,536 equally likely strata of the normal
distribution, and its place within that is random. The bits are kept in reverse order, since a
multiplication then lets each depend on the leading ones alone.
"""

from functools import cache, lru_cache

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.methods.monte_carlo.scores import HALF, normal_scores, subkeys

# A longer run joins independent sets of this many points.
LONGEST_SET = _STRATA = 2**16
# Further variables are drawn at random: so many dimensions cannot be filled evenly.
MOST_DIMENSIONS = 64
_WORD = np.uint16


def even_scores(key: Array, dimensions: Array, samples: slice, length: int, engine: str) -> Array:
    """Dimensions × samples. Each `length` samples in turn are one scrambled set of points.

    A row whose dimension is negative is left for the caller to fill.
    """
    scores = np.empty((len(dimensions), samples.stop - samples.start))
    if (is_random := dimensions >= MOST_DIMENSIONS).any():
        scores[is_random] = normal_scores(subkeys(~key, dimensions[is_random]), samples, engine)
    rows = np.flatnonzero(~is_random & (dimensions >= 0))
    count = int(dimensions[rows].max(initial=0)) // 8 * 8 + 8
    points = _sobol_points(count, (min(length, samples.stop) - 1).bit_length())
    for first in range(samples.start // length * length, samples.stop, length):
        start, stop = max(first, samples.start), min(first + length, samples.stop)
        target = scores[:, start - samples.start : stop - samples.start]
        set_key = subkeys(key, first // length)
        keys, table = subkeys(set_key, dimensions[rows]), _score_in_each_stratum(int(set_key[0]))
        strata = _scrambled(points[dimensions[rows], start - first : stop - first], keys[:, None])
        for row, own in zip(rows, strata, strict=True):
            table.take(own, out=target[row], mode="clip")
        # The outer strata are wide, so there each coordinate gets an exact quantile of its own.
        outer = np.flatnonzero(strata.astype(np.uint8) + np.uint8(1) < 2)
        which, places = np.divmod(outer, stop - start)
        stratum = strata.reshape(-1)[outer]
        within = ((subkeys(keys[which], stratum) >> HALF) + 0.5) / 2**32
        target[rows[which], places] = special.ndtri((_reversals()[stratum] + within) / _STRATA)
    return scores


def _scrambled(words: Array, keys: Array) -> Array:
    """Flip each bit by a function of the lower ones, in place. The steps are Vegdahl's (2021)."""
    words ^= words * _WORD(0xADEA)
    words += keys.astype(_WORD)
    words *= (keys >> HALF).astype(_WORD) | _WORD(1)
    words ^= words * _WORD(0x6C56)
    words ^= words * _WORD(0x2864)
    return words


@cache
def _reversals() -> Array:
    """Each number of 16 bits, with those in reverse order."""
    return np.arange(_STRATA, dtype=_WORD).reshape((2,) * 16).T.reshape(-1)


@lru_cache(maxsize=8)
def _sobol_points(dimensions: int, power: int) -> Array:
    """Dimensions × 2^power."""
    from scipy.stats import qmc  # slow to import

    points = qmc.Sobol(dimensions, scramble=False).random_base2(power)
    return np.ascontiguousarray(_reversals()[(points.T * _STRATA).astype(np.intp)])


@cache
def _strata() -> tuple[Array, Array, Array]:
    """The start and the width of each, and a stock of random places within one."""
    edges = special.ndtri(np.arange(_STRATA + 1).clip(1, _STRATA - 1) / _STRATA)
    places = (subkeys(np.ones(1, np.uint64), np.arange(2 * _STRATA)) >> HALF) / 2**32
    return edges[_reversals()], np.diff(edges)[_reversals()], places


def _score_in_each_stratum(key: int) -> Array:
    """All but the outer strata are narrow enough to be flat, which spares computing quantiles."""
    starts, widths, places = _strata()
    scores: Array = widths * places[key % _STRATA :][:_STRATA]
    scores += starts
    return scores
