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
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from symprop.compiler import store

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
    dispatcher._cache = _DiskCache(identity)
    return dispatcher


class _DiskCache(NullCache):  # type: ignore[misc]
    """What a numba dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, identity: str) -> None:
        self.identity = identity

    def _key(self, argument_types: Any, context: Any) -> str:
        processor = context.codegen().magic_tuple()  # its architecture, model and features
        return store.key(self.identity, [str(kind) for kind in argument_types], processor)

    def load_overload(self, signature: Any, context: Any) -> Any:
        argument_types, _ = sigutils.normalize_signature(signature)
        content = store.read(self._key(argument_types, context))
        if content is None:
            return None
        try:
            rtsys.initialize(context)
            return CompileResult._rebuild(context, *pickle.loads(content))
        except Exception:  # compiling is always a way out
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that only this process knows
            return
        try:
            content = serialize.dumps(compiled._reduce())
        except Exception:  # the kernel works all the same
            return
        store.write(self._key(compiled.signature.args, compiled.target_context), content)


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
