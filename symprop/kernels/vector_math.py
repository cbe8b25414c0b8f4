"""For kernels written in numba, whose own log is a call that no loop can vectorise."""

from collections.abc import Callable
from typing import Any

import numba
from numba import float64
from numba.extending import intrinsic

from symprop.kernels import exponentials, lanes
from symprop.kernels.lanes import Lanes

# For the functions that a kernel's loop calls.
inlined = numba.njit(forceinline=True, error_model="numpy")


def _for_numba(function: Callable[..., Lanes], signature: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return function(*(Lanes(builder, arg) for arg in args)).value

    def of_one(context: Any, x: Any) -> Any:
        return signature, generate

    def of_three(context: Any, a: Any, b: Any, c: Any) -> Any:
        return signature, generate

    return intrinsic(of_one if len(signature.args) == 1 else of_three)


fma = _for_numba(lanes.fma, float64(float64, float64, float64))
log = _for_numba(exponentials.log, float64(float64))
