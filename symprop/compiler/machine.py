"""A `Loop` as a numba kernel for this processor."""

import os
from functools import cache, lru_cache
from typing import Any

from numba import int64
from numba.extending import intrinsic

from symprop.compiler.cache import kernel
from symprop.compiler.loops import WIDTH, Abilities, Loop, write_loop
from symprop.compiler.numba_hooks import PROCESSOR

_SIGNATURE = int64(int64, int64, int64)
# Overflow, underflow, division by zero and invalid, as in POSIX systems' fenv.h.
_FAULT_FLAGS = {"x86_64": 0x1D, "aarch64": 0x0F, "arm64": 0x0F}


@cache
def abilities() -> Abilities:
    """Return the abilities of the processor that numba compiles for."""
    triple, _, listed = PROCESSOR
    architecture, features = triple.partition("-")[0], listed.split(",")
    return Abilities(
        # Several registers to a value hide the instructions' latency.
        width=WIDTH if "+avx512f" in features else WIDTH // 4,
        has_fma="+fma" in features or architecture.startswith(("aarch64", "arm64", "powerpc")),
        fault_flags=_FAULT_FLAGS.get(architecture, 0) if os.name == "posix" else 0,
    )


@lru_cache(maxsize=1024)
def compiled(loop: Loop, processor: Abilities) -> Any:
    """Return the loop as a callable kernel, with the arguments that `write_loop` describes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(write_loop(builder.module, loop, processor), args)

    @intrinsic
    def over_rows(context: Any, count: Any, addresses: Any, suspect: Any) -> Any:
        return _SIGNATURE, generate

    def row_loop(count: int, addresses: int, suspect: int) -> Any:
        return over_rows(count, addresses, suspect)

    dispatcher = kernel(row_loop, repr((loop.description(), processor)))
    dispatcher.compile(_SIGNATURE)
    dispatcher.disable_compile()
    return dispatcher
