"""Bare pointers for the compiled solvers.

numba passes an array as a dozen numbers, and counts its references. With pointers instead, the
solvers compile and run several times as fast. Nothing checks their bounds, so callers must.
"""

from collections.abc import Callable
from typing import Any, TypeAlias
from uuid import uuid4

import numba
from numba import types
from numba.extending import intrinsic

# In compiled code, a pointer to the flat elements of a contiguous array. In Python, that array.
Pointer: TypeAlias = Any


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls. It cannot make arrays."""
    # Machine code is linked by name, and closures that two processes cached may meet in a third.
    if function.__closure__:
        function.__qualname__ += f"_{uuid4().hex}"
    return numba.njit(
        error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
    )(function)


@intrinsic
def with_pointers(context: Any, fields: Any) -> Any:
    """Return a named tuple with a pointer in the place of each array."""
    is_array = [isinstance(kind, types.Array) for kind in fields]
    if any(array and kind.layout != "C" for array, kind in zip(is_array, fields, strict=True)):
        return None
    kinds = [types.CPointer(k.dtype) if a else k for a, k in zip(is_array, fields, strict=True)]
    result = types.NamedTuple(kinds, fields.instance_class)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[0], place) for place in range(len(kinds))]
        for place, kind in enumerate(fields):
            if is_array[place]:
                values[place] = context.make_array(kind)(context, builder, values[place]).data
        return context.make_tuple(builder, result, values)

    return result(fields), generate


@intrinsic
def ahead(context: Any, pointer: Any, count: Any) -> Any:
    """Return the pointer to the element that lies `count` further on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), generate


@intrinsic
def compile_quickly(context: Any) -> Any:
    """Have the calling function compiled for size, and never copied into its own callers.

    Its loops are a few states long, so unrolling and vectorising them only costs compile time.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.void(), generate
