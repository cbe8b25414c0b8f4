"""A tape as a numba function of single numbers, which other numba code can call."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from symprop.arrays import Array
from symprop.compiler.lanes import DOUBLE, INTEGER, Lanes, repeated
from symprop.compiler.loops import can_compile, write_operation
from symprop.core.formula.operation import Operation
from symprop.core.tape import Tape
from symprop.core.terms import Term


def scalar_function(tape: Tape, arguments: Sequence[Term], leaves: Mapping[Term, Array]) -> Any:
    """Return the function from `arguments` to the tape's outputs, which compiles at its first call.

    The outputs are a value and two variances, all NaN where there is no result. The other `leaves`
    keep their values.
    """
    outcome = types.UniTuple(types.float64, len(tape.outputs))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = {leaf: repeated(builder, DOUBLE(float(own)), 1) for leaf, own in leaves.items()}
        for place, (term, kind) in enumerate(zip(arguments, signature.args[0], strict=True)):
            given = builder.extract_value(args[0], place)
            values[term] = repeated(builder, context.cast(builder, given, kind, types.float64), 1)
        for step in tape.steps:
            values[step] = applied(step.operation, [values[arg] for arg in step.args])
        return context.make_tuple(builder, outcome, [number(values[own]) for own in tape.outputs])

    @intrinsic
    def computed(context: Any, given: Any) -> Any:
        are_numbers = all(isinstance(kind, types.Integer | types.Float) for kind in given)
        return (outcome(given), generate) if are_numbers and len(given) == len(arguments) else None

    def first_order(*given: float) -> tuple[float, float, float]:
        value, epistemic, aleatoric = computed(given)
        if np.isfinite(value) and epistemic == epistemic and aleatoric == aleatoric:
            return value, epistemic, aleatoric
        return np.nan, np.nan, np.nan

    return numba.njit(first_order)


def number(value: Lanes) -> Any:
    """Return the one number in a single lane."""
    return value.builder.extract_element(value.value, INTEGER(0))


def applied(operation: Operation, operands: list[Lanes]) -> Lanes:
    """Write any operation on single lanes."""
    if can_compile(operation):
        return write_operation(operation, operands, vectorised=False)
    builder, kind = operands[0].builder, ir.FunctionType(DOUBLE, [DOUBLE] * len(operands))
    address = ctypes.cast(_callback(operation), ctypes.c_void_p).value
    function = builder.inttoptr(INTEGER(address), kind.as_pointer())
    return repeated(builder, builder.call(function, list(map(number, operands))), 1)


@cache
def _callback(operation: Operation) -> Any:
    """A way back to NumPy, for a function that has no compiled form, such as Bessel's."""

    def call(*operands: float) -> float:
        with np.errstate(all="ignore"):
            return float(operation.numpy(*np.array(operands)))

    return ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * operation.arity)(call)
