"""Standard normal scores as a pure function of a key and a sample's number.

Any draw can be made again, in any order and on any thread, so none needs storing. The bits are
SplitMix64's (Steele, Lea and Flood, 2014), and Box and Muller's transform makes them normal.
"""

from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import choose_engine

INCREMENT = np.uint64(0x9E3779B97F4A7C15)
HALF = np.uint64(32)
LOW_HALF = np.uint64(0xFFFFFFFF)


def scrambled(state: Any) -> Any:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def subkeys(key: Array, numbers: Array | int) -> Array:
    """An unrelated key for each number."""
    return np.asarray(scrambled(key + np.atleast_1d(numbers).astype(np.uint64) * INCREMENT))


def normal_scores(keys: Array, samples: slice, engine: str) -> Array:
    """An array of the keys' shape, with one more axis for the samples."""
    if choose_engine(engine, keys.size) == "numba":
        from symprop.methods.monte_carlo.scores_compiled import compiled_scores

        return compiled_scores(keys, samples)
    bits = subkeys(keys[..., None], np.arange(samples.start, samples.stop))
    radius = np.sqrt(-2 * np.log(((bits >> HALF) + 0.5) / 2**32))
    return np.asarray(radius * np.sin(np.pi * (((bits & LOW_HALF) + 0.5) / 2**32 - 0.5)))
