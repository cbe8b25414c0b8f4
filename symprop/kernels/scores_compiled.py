"""`normal_scores` as one vectorised loop."""

import math

import numpy as np

from symprop.arrays import Array
from symprop.kernels.cache import kernel
from symprop.kernels.scores import HALF, INCREMENT, LOW_HALF, scrambled
from symprop.kernels.vector_math import fma, inlined, log

_scrambled = inlined(scrambled)
# The angle stays within ±π/2, where the series needs no reduction.
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))


@kernel
def fill_scores(keys: Array, first_sample: int, scores: Array) -> None:
    for place in range(len(keys)):
        key, row = keys[place], scores[place]
        for column in range(len(row)):
            bits = _scrambled(key + np.uint64(first_sample + column) * INCREMENT)
            radius = np.sqrt(-2 * log((np.int64(bits >> HALF) + 0.5) * 2.0**-32))
            angle = np.pi * ((np.int64(bits & LOW_HALF) + 0.5) * 2.0**-32 - 0.5)
            series = 0.0
            for coefficient in _SINE_SERIES:
                series = fma(series, angle * angle, coefficient)
            row[column] = radius * angle * series
