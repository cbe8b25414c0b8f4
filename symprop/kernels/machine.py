"""Loops as machine code for this processor, by way of the disk cache."""

import ctypes
import os
import threading
from functools import cache, lru_cache
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from symprop.kernels import store
from symprop.kernels.loops import WIDTH, Abilities, Loop, written

# A call through ctypes releases the GIL.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_COMPILING = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=_COMPILING.acquire,
        after_in_parent=_COMPILING.release,
        after_in_child=_COMPILING.release,
    )


@cache
def processor() -> tuple[str, str, str]:
    """Its architecture, model and features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some systems
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def fault_flags() -> int:
    """Overflow, underflow, division by zero and invalid, as in fenv.h. Zero where not known."""
    architecture = processor()[0].partition("-")[0]
    known = {"x86_64": 0x1D, "aarch64": 0x0F, "arm64": 0x0F}
    return known.get(architecture, 0) if os.name == "posix" else 0


def compiled(loop: Loop) -> Any:
    with _COMPILING:
        return _loaded(loop, processor())


@lru_cache(maxsize=1024)
def _loaded(loop: Loop, target: tuple[str, str, str]) -> Any:
    key = store.key(llvmlite.__version__, target, loop.description())
    code = store.read(key)
    if code is None:
        code = _target_machine(target).emit_object(_module(loop, target))
        store.write(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function: Any = _SIGNATURE(engine.get_function_address("loop"))
    function.engine = engine  # which owns the code
    return function


def assembly(loop: Loop) -> str:
    """What the loop compiles to, for reading."""
    with _COMPILING:
        return str(_target_machine(processor()).emit_assembly(_module(loop, processor())))


def _module(loop: Loop, target: tuple[str, str, str]) -> Any:
    triple, features = target[0], target[2].split(",")
    # Two registers to a value hide the instructions' latency.
    width = WIDTH if "+avx512f" in features else WIDTH // 2
    has_fma = "+fma" in features or triple.startswith(("aarch64", "arm64", "powerpc"))
    module = llvm.parse_assembly(written(loop, Abilities(width, has_fma, fault_flags())))
    module.triple = triple
    module.verify()
    return module


def _target_machine(target: tuple[str, str, str]) -> Any:
    triple, model, features = target
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=model,
        features=features,
        opt=2,
        reloc="static" if triple.startswith("x86") else "default",
        jit=True,
    )
