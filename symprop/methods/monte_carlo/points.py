"""Normal scores at scrambled Sobol points, which fill space more evenly than random ones.

Owen's scrambling makes each point uniform, so estimates stay unbiased, and other keys give
independent repeats. It is done with a hash, as in Burley (2020), so any point can be made again.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.core.evaluation import choose_engine
from symprop.methods.monte_carlo.scores import HALF, normal_scores, subkeys

# A longer run joins independent sets of this many points.
LONGEST_SET = 2**16
# Further variables are drawn at random: so many dimensions cannot be filled evenly.
MOST_DIMENSIONS = 64
# The normal quantile is a parabola in each of 2⁷ cells for each power of two, to within 1e-8.
CELL_SHIFT, FIRST_CELL = 52 - 7, 1022 << 7
_WORD = np.uint32


def even_scores(key: Array, dimensions: Array, samples: slice, length: int, engine: str) -> Array:
    """Dimensions × samples. Each `length` samples in turn are one scrambled set of points."""
    scores = np.empty((len(dimensions), samples.stop - samples.start))
    even = np.flatnonzero(dimensions < MOST_DIMENSIONS)
    if len(even) < len(dimensions):
        rest = dimensions >= MOST_DIMENSIONS
        scores[rest] = normal_scores(subkeys(~key, dimensions[rest]), samples, engine)
    if not even.size:
        return scores
    count = int(dimensions[even].max()) // 8 * 8 + 8
    points = _mirrored_points(count, (min(length, samples.stop) - 1).bit_length())
    fill = _fill
    if choose_engine(engine, scores.size) == "numba":
        from symprop.methods.monte_carlo.scores_compiled import fill_even_scores as fill
    for first in range(samples.start // length * length, samples.stop, length):
        start, stop = max(first, samples.start), min(first + length, samples.stop)
        keys = subkeys(subkeys(key, first // length), dimensions[even])
        for row, shift, factor in zip(even, _WORD(keys), _WORD(keys >> HALF), strict=True):
            own = points[dimensions[row], start - first : stop - first]
            target = scores[row, start - samples.start : stop - samples.start]
            fill(own, shift, factor, _parabolas(), target)
    return scores


def _fill(points: Array, shift: Any, factor: Any, parabolas: Array, scores: Array) -> None:
    # As a signed number, a word's sign chooses the tail, and its size is the probability beyond.
    signed = mirrored(owen_hash(points, shift, factor)).view(np.int32) + 0.5
    bits = abs(signed).view(np.int64)
    within = (bits & (2**CELL_SHIFT - 1)) * 2.0**-CELL_SHIFT
    constant, slope, curvature = parabolas.take((bits >> CELL_SHIFT) - FIRST_CELL, axis=0).T
    np.copysign(constant + within * (slope + within * curvature), -signed, out=scores)


def owen_hash(word: Any, shift: Any, factor: Any) -> Any:
    """Flip each bit by a function of the lower ones. The multipliers are Vegdahl's (2021)."""
    word = _WORD(word ^ word * _WORD(0x3D20ADEA))
    word = _WORD((word + shift) * (factor | _WORD(1)))
    word = _WORD(word ^ word * _WORD(0x05526C56))
    return _WORD(word ^ word * _WORD(0x53A22864))


def mirrored(word: Any) -> Any:
    """32 bits in reverse order."""
    word = _WORD((word >> _WORD(1)) & _WORD(0x55555555) | (word & _WORD(0x55555555)) << _WORD(1))
    word = _WORD((word >> _WORD(2)) & _WORD(0x33333333) | (word & _WORD(0x33333333)) << _WORD(2))
    word = _WORD((word >> _WORD(4)) & _WORD(0x0F0F0F0F) | (word & _WORD(0x0F0F0F0F)) << _WORD(4))
    word = _WORD((word >> _WORD(8)) & _WORD(0x00FF00FF) | (word & _WORD(0x00FF00FF)) << _WORD(8))
    return _WORD(word >> _WORD(16) | word << _WORD(16))


@lru_cache(maxsize=8)
def _mirrored_points(dimensions: int, power: int) -> Array:
    """Dimensions × 2^power points of Sobol's sequence, with the leading digit in the lowest bit."""
    from scipy.stats import qmc  # slow to import

    points = qmc.Sobol(dimensions, scramble=False, bits=32).random_base2(power)
    return np.ascontiguousarray(mirrored((points.T * 2**32).astype(_WORD)))


@cache
def _parabolas() -> Array:
    """Cells × 3 coefficients. SciPy's quantile takes several times as long as a look-up."""
    edges = ((FIRST_CELL + np.arange(32 * 128 + 1)) << CELL_SHIFT).view(np.float64) / 2**32
    start, middle, end = map(special.ndtri, (edges[:-1], (edges[:-1] + edges[1:]) / 2, edges[1:]))
    return np.stack([start, 4 * middle - 3 * start - end, 2 * (start + end) - 4 * middle], axis=1)
