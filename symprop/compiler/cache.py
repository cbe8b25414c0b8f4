"""Compiled kernels that outlive the process.

numba's own `cache=True` needs a source file, writes beside it, has no bound, loads damaged
entries, and overlooks changes to the functions that a kernel calls.
"""

import os
import pickle
from collections.abc import Callable
from types import CodeType
from typing import Any

import llvmlite
import numba
import numpy as np

from symprop.compiler import store

try:
    from symprop.compiler.numba_hooks import DiskCache

    HOOKS_FOUND = True
except (ImportError, AttributeError):
    HOOKS_FOUND = False
# Whether formulas can become row loops. NUMBA_DISABLE_JIT=1 runs every kernel as plain Python.
CAN_COMPILE: bool = HOOKS_FOUND and not numba.config.DISABLE_JIT

# The libraries and settings that decide what a function compiles to.
_NUMBA = (
    [library.__version__ for library in (numba, llvmlite, np)],
    sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and name != "NUMBA_NUM_THREADS"
    ),
)


def kernel(function: Callable[..., Any], structure: str = "") -> Any:
    """Like `numba.njit`, but it releases the GIL, divides as NumPy does, and is kept on disk.

    The function may read constants and call compiled functions from anywhere in symprop. What a
    closure holds must pickle to the same bytes in every process, as numbers and tuples do,
    unless `structure` describes it in full.
    """
    held = structure or pickle.dumps([cell.cell_contents for cell in function.__closure__ or ()])
    code = function.__code__
    literals = [value for value in code.co_consts if not isinstance(value, CodeType)]
    name = function.__module__, function.__qualname__
    identity = store.key(_NUMBA, name, code.co_code, code.co_names, literals, held)
    # Machine code is linked by name, so two kernels from two processes must never share one.
    function.__qualname__ += f"_{identity[:24]}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    if HOOKS_FOUND:
        dispatcher._cache = DiskCache(identity)
    return dispatcher
