"""What compiled kernels call. numba's own exp is a library call, which no loop can vectorise."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from symprop.formula import functions  # noqa: F401  (fills the namespace)
from symprop.formula.operation import NUMPY_NAMESPACE

_inlined = numba.njit(forceinline=True, error_model="numpy")


def _reinterpretation(source: Any, target: Any) -> Any:
    def typed(context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typed)


_bits = _reinterpretation(numba.float64, numba.int64)
_from_bits = _reinterpretation(numba.int64, numba.float64)


@intrinsic
def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double] * 3)
        return builder.call(builder.module.declare_intrinsic("llvm.fma", [double], kind), args)

    return numba.float64(numba.float64, numba.float64, numba.float64), generate


@intrinsic
def select(context: Any, test: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return numba.float64(numba.boolean, numba.float64, numba.float64), generate


_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, held in the low bits
_LN2_HIGH, _LN2_LOW = 0.6931471805599453, 2.3190468138462996e-17
_EXP_SERIES = tuple(1 / math.factorial(order) for order in range(13, -1, -1))


@_inlined
def exp(x: float) -> float:
    clipped = select(x > 710.0, 710.0, select(x < -746.0, -746.0, x))
    shifted = _fma(clipped, 1 / _LN2_HIGH, _ROUNDER)
    doublings = shifted - _ROUNDER
    rest = _fma(doublings, -_LN2_LOW, _fma(doublings, -_LN2_HIGH, clipped))
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = _fma(series, rest, coefficient)
    # Two factors, since 2^doublings alone may lie outside the range that the result is in.
    whole = _bits(shifted) - _bits(_ROUNDER)
    half = whole >> 1
    result: float = series * _from_bits((half + 1023) << 52)
    return result * _from_bits((whole - half + 1023) << 52)  # type: ignore[no-any-return]


KERNEL_NAMESPACE: dict[str, Any] = {
    **NUMPY_NAMESPACE,
    "erf": math.erf,
    "erfc": math.erfc,
    "select": select,
    "exp": exp,
    "nan": np.nan,
}
