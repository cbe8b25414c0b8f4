"""Terms as machine code for one row, which a compiled solver calls through its address.

The solvers therefore compile once for all models, and a model's own code takes milliseconds.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from symprop.compiler.lanes import DOUBLE, INTEGER, Lanes, repeated
from symprop.compiler.loops import can_compile, write_operation
from symprop.core.formula.operation import Operation
from symprop.core.terms import Apply, Constant, Term, upstream

# A program reads its inputs from one array, and writes its outputs to another.
_PROGRAM = ir.FunctionType(ir.VoidType(), [DOUBLE.as_pointer()] * 2)


class Program(NamedTuple):
    """Machine code, which stays at its address for as long as its engine lives."""

    address: int
    engine: Any


def compile_program(outputs: Sequence[Term], inputs: Sequence[Term]) -> Program:
    """Return the code that computes `outputs` from the placeholders `inputs`."""
    module = ir.Module()
    module.triple = llvm.get_process_triple()
    _write(ir.Function(module, _PROGRAM, "program"), outputs, inputs)
    return _compiled(str(module))


@intrinsic
def run_program(context: Any, address: Any, inputs: Any, outputs: Any) -> Any:
    """In compiled code, run the program at `address` on two contiguous arrays of floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = zip(signature.args[1:], args[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, own).data for kind, own in arrays]
        builder.call(builder.inttoptr(args[0], _PROGRAM.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(types.int64, inputs, outputs), generate


def _write(function: Any, outputs: Sequence[Term], inputs: Sequence[Term]) -> None:
    builder = ir.IRBuilder(function.append_basic_block())
    places = {term: place for place, term in enumerate(inputs)}
    values: dict[Term, Any] = {}
    for term in upstream(outputs):
        if term in places:
            values[term] = _load(builder, function.args[0], INTEGER(places[term]))
        elif isinstance(term, Constant):
            values[term] = repeated(builder, DOUBLE(float(term.value)), 1)
        else:
            assert isinstance(term, Apply)
            values[term] = _apply(term.operation, [values[arg] for arg in term.args])
    for place, term in enumerate(outputs):
        builder.store(_number(values[term]), builder.gep(function.args[1], [INTEGER(place)]))
    builder.ret_void()


def _load(builder: Any, array: Any, place: Any) -> Lanes:
    return repeated(builder, builder.load(builder.gep(array, [place])), 1)


def _number(value: Lanes) -> Any:
    return value.builder.extract_element(value.value, INTEGER(0))


def _apply(operation: Operation, operands: list[Lanes]) -> Lanes:
    if can_compile(operation):
        return write_operation(operation, operands, vectorised=False)
    builder, kind = operands[0].builder, ir.FunctionType(DOUBLE, [DOUBLE] * len(operands))
    address = ctypes.cast(_callback(operation), ctypes.c_void_p).value
    function = builder.inttoptr(INTEGER(address), kind.as_pointer())
    return repeated(builder, builder.call(function, list(map(_number, operands))), 1)


@cache
def _callback(operation: Operation) -> Any:
    """A way back to NumPy, for a function that has no compiled form, such as Bessel's."""

    def call(*operands: float) -> float:
        with np.errstate(all="ignore"):
            return float(operation.numpy(*np.array(operands)))

    return ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * operation.arity)(call)


@lru_cache(maxsize=128)
def _compiled(source: str) -> Program:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source, llvm.create_context()), machine)
    engine.finalize_object()
    return Program(engine.get_function_address("program"), engine)
