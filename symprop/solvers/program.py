"""Terms as machine code for one row, which a compiled solver calls through its address.

The solvers therefore compile once for all models, and a model's own code takes milliseconds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from symprop.arrays import Array
from symprop.compiler.lanes import DOUBLE, INTEGER, Lanes, repeated, select
from symprop.compiler.scalar import applied, number
from symprop.core.routines import Call, Output, Routine
from symprop.core.terms import ZERO, Apply, Constant, Term, upstream
from symprop.solvers.brackets import around
from symprop.solvers.lookup import SLACK, Ends, Lookup
from symprop.solvers.roots import Inverse, Root

# A program reads its inputs from one array, and writes its outputs to another.
_PROGRAM = ir.FunctionType(ir.VoidType(), [DOUBLE.as_pointer()] * 2)
# A solve within a rate looks at each level of a landmark at every step, so they must be few.
_MOST_LEVELS = 200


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
    """In compiled code, run the program at `address` on two pointers to floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.call(builder.inttoptr(args[0], _PROGRAM.as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.void(types.int64, inputs, outputs), generate


def _write(function: Any, outputs: Sequence[Term], inputs: Sequence[Term]) -> None:
    builder = ir.IRBuilder(function.append_basic_block())
    given = {term: _load(builder, function.args[0], INTEGER(at)) for at, term in enumerate(inputs)}
    for place, value in enumerate(_computed(builder, outputs, given)):
        builder.store(number(value), builder.gep(function.args[1], [INTEGER(place)]))
    builder.ret_void()


def _computed(builder: Any, outputs: Sequence[Term], given: dict[Term, Lanes]) -> list[Lanes]:
    values: dict[Term, Any] = dict(given)
    for term in (term for term in upstream(outputs) if term not in given):
        if isinstance(term, Constant):
            values[term] = repeated(builder, DOUBLE(float(term.value)), 1)
        elif isinstance(term, Call):
            values[term] = _call(term.routine, [values[arg] for arg in term.args])
        elif isinstance(term, Output):
            values[term] = values[term.call][term.index]
        else:
            assert isinstance(term, Apply)
            values[term] = applied(term.operation, [values[arg] for arg in term.args])
    return [values[term] for term in outputs]


def _load(builder: Any, array: Any, place: Any) -> Lanes:
    return repeated(builder, builder.load(builder.gep(array, [place])), 1)


def _stored(numbers: Sequence[Lanes]) -> Any:
    """The address of an array on the stack that holds these numbers."""
    builder = numbers[0].builder
    array = builder.alloca(DOUBLE, len(numbers))
    for place, own in enumerate(numbers):
        builder.store(number(own), builder.gep(array, [INTEGER(place)]))
    return array


def _call(routine: Routine, args: list[Lanes]) -> list[Lanes]:
    """The outputs of one of the routines that `trajectories.can_follow` admits."""
    if isinstance(routine, Lookup):
        return _lookup(routine, args[0], args[1:])
    if isinstance(routine, Inverse):
        return [1.0 / args[0]]
    assert isinstance(routine, Root)
    from symprop.solvers import compiled_root

    builder, body = args[0].builder, routine.body
    residual = ir.Function(builder.module, _PROGRAM, builder.module.get_unique_name("residual"))
    _write(residual, [body.terms[0], routine.by_unknown[0][0] or ZERO], body.inputs)
    bounds = args[: len(args) - len(body.parameters)]
    parameters, width = args[len(bounds) :], abs(bounds[-1] - bounds[0])
    points = [bounds[0]]  # a bound cuts no cell, and keeps the array from being empty
    for line, kind, levels in body.marks:
        if levels is not None and len(levels) <= _MOST_LEVELS:
            offset, slope = _computed(
                builder, line, dict(zip(body.parameters, parameters, strict=True))
            )
            points += [
                x for own in levels.tolist() for x in around((own - offset) / slope, width, kind)
            ]
    arguments = [
        builder.ptrtoint(residual, INTEGER),
        _stored([bounds[0], *parameters]),
        _stored(bounds[:1] * 2),  # room for the residual and its slope
        *map(number, (bounds[0], bounds[-1])),
        INTEGER(compiled_root.MODES.index(getattr(routine, "which", "near"))),
        _stored(points),
        INTEGER(len(points)),
    ]
    signature = ir.FunctionType(DOUBLE, [argument.type for argument in arguments])
    solver = builder.inttoptr(INTEGER(compiled_root.solver().address), signature.as_pointer())
    return [repeated(builder, builder.call(solver, arguments), 1)]


def _reader(builder: Any, entries: Array | list[Lanes]) -> Callable[[Lanes], Lanes]:
    """Return the function from a place, which is rounded towards zero, to its entry."""
    if isinstance(entries, list):
        array = _stored(entries)
    else:
        kind = ir.ArrayType(ir.IntType(8), entries.nbytes)
        table = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("table"))
        table.initializer, table.align = kind(bytearray(entries.tobytes())), 8
        array = builder.bitcast(table, DOUBLE.as_pointer())
    return lambda place: _load(builder, array, builder.fptosi(number(place), INTEGER))


def _lookup(routine: Lookup, key: Lanes, entries: list[Lanes]) -> list[Lanes]:
    column = entries if routine.exact is None else routine.exact
    count, entry = len(column), _reader(key.builder, column)
    if isinstance(routine, Ends):
        inside = (key >= 0.0) & (key <= count - 2.0)
        place = select(inside, key, 0.0)
        return [select(inside, entry(place + end), np.nan) for end in (0, 1)]
    first, last = entry(key.like(0.0)), entry(key.like(count - 1))
    slack = SLACK * (last - first)
    inside = (first - slack <= key) & (key <= last + slack)
    for before, after in pairwise(entries):
        inside &= before < after
    place, remaining = key.like(0.0), count - 1
    if not isinstance(column, list):
        # Equal cells lead to the few knots near the key, however long a log is.
        scale = count / (column[-1] - column[0])
        earlier = np.searchsorted((column - column[0]) * scale, np.arange(count + 2))
        remaining = min(int(np.diff(earlier).max()) + 1, remaining)
        starts, cell = np.clip(earlier - 1.0, 0, count - 1 - remaining), (key - first) * scale
        place = _reader(key.builder, starts)(select((cell > 0.0) & (cell < count + 1.0), cell, 0.0))
    while remaining > 1:  # a binary search without branches
        half = remaining // 2
        place, remaining = select(key >= entry(place + half), place + half, place), remaining - half
    return [select(inside, place, np.nan)]


@lru_cache(maxsize=128)
def _compiled(source: str) -> Program:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source, llvm.create_context()), machine)
    engine.finalize_object()
    return Program(engine.get_function_address("program"), engine)
