"""All that rests on numba's private modules.

If one of them moves, this module fails to import. Kernels are then compiled anew in each process,
and NumPy evaluates the formulas.
"""

import os
import pickle
from contextlib import suppress
from typing import Any

from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from symprop.compiler import store

# The architecture, model and features that numba compiles for.
PROCESSOR: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()


class DiskCache(NullCache):  # type: ignore[misc]
    """What a numba dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, identity: str) -> None:
        self.identity = identity

    def _key(self, argument_types: Any) -> str:
        return store.key(self.identity, [str(kind) for kind in argument_types], PROCESSOR)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            argument_types, _ = sigutils.normalize_signature(signature)
            content = store.read(self._key(argument_types))
            if content is None:
                return None
            rtsys.initialize(context)
            return CompileResult._rebuild(context, *pickle.loads(content))
        except Exception:  # compiling is always a way out
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # the kernel works all the same
            if not compiled.library.has_dynamic_globals:  # addresses that only this process knows
                content = serialize.dumps(compiled._reduce())
                store.write(self._key(compiled.signature.args), content)


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
