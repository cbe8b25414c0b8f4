"""`normal_scores` as one vectorised loop."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from symprop.arrays import Array
from symprop.compiler.cache import kernel
from symprop.compiler.exponentials import log
from symprop.compiler.lanes import INTEGER, Lanes, bits, from_bits, instruction, repeated
from symprop.compiler.pairs import polynomial
from symprop.methods.monte_carlo.scores import HALF, INCREMENT, LOW_HALF, scrambled

_WIDTH = 16
# The angle stays within ±π/2, where the series needs no reduction.
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]


def compiled_scores(keys: Array, samples: slice) -> Array:
    count = samples.stop - samples.start
    # A row's last vector spills into the next row, which is written later.
    scores = np.empty(keys.size * count + _WIDTH)
    _fill(keys.flatten(), samples.start, count, scores)
    return scores[:-_WIDTH].reshape(*keys.shape, count)


@kernel
def _fill(keys: Array, first_sample: int, count: int, scores: Array) -> None:
    for row in range(len(keys)):
        for column in range(0, count, _WIDTH):
            state = keys[row] + np.uint64(first_sample + column) * INCREMENT
            _store_scores(state, scores.ctypes.data + np.uint64(8 * (row * count + column)))


@intrinsic
def _store_scores(context: Any, first_state: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = Lanes(builder, ir.Constant(ir.VectorType(INTEGER, _WIDTH), list(range(_WIDTH))))
        random = scrambled(repeated(builder, args[0], _WIDTH) + lanes * INCREMENT)
        radius = instruction("sqrt", -2 * log(_uniform(random >> HALF)))
        angle = math.pi * (_uniform(random & LOW_HALF) - 0.5)
        scores = (radius * angle * polynomial(angle * angle, _SINE_SERIES)).value
        builder.store(scores, builder.inttoptr(args[1], scores.type.as_pointer()), align=8)

    return types.void(types.uint64, types.uint64), generate


def _uniform(whole: Lanes) -> Lanes:
    """(whole + ½)/2³², for 32 bits. In 2²⁰, the last bit of a float is worth 2⁻³²."""
    offset = from_bits(whole).like(2.0**20)
    result: Lanes = from_bits(whole | bits(offset)) - (2.0**20 - 2.0**-33)
    return result
