"""Some steps of a tape as one vectorised loop over rows, in LLVM's language."""

import math
from functools import lru_cache, partial, reduce
from operator import add, and_, or_
from types import CodeType
from typing import Any, NamedTuple

from llvmlite import ir

from symprop.compiler import exponentials, trigonometry
from symprop.compiler.lanes import (
    DOUBLE,
    INTEGER,
    Lanes,
    copysign,
    instruction,
    library_call,
    repeated,
    select,
)
from symprop.core.formula import functions
from symprop.core.formula.operation import SMALLEST_NORMAL, Operation
from symprop.core.tape import ORDINARY_SIZE

# The fewest rows that a loop takes: the most that it handles at a time.
WIDTH = 32
# What a loop returns, as bits: some row needs the careful path; some result is NaN; and from
# a loop that does not search, something went wrong somewhere.
SUSPECT, MISSING, TROUBLE = 1, 2, 4

_EXACT: dict[str, Any] = {
    "nan": math.nan,
    "inf": math.inf,
    "select": select,
    "abs": abs,
    "sign": lambda x: select(abs(x) > 0, copysign(1.0, x), abs(x)),
    **{name: partial(instruction, name) for name in ("sqrt", "floor", "ceil")},
}
_VECTORISED: dict[str, Any] = {
    **{
        name: getattr(exponentials, name)
        for name in "exp exp2 expm1 log log2 log10 log1p power cbrt hypot sinh cosh tanh".split()  # noqa: SIM905
    },
    **{
        name: getattr(trigonometry, name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")
    },
}
_LIBRARY: dict[str, Any] = {
    name: partial(library_call, "pow" if name == "power" else name)
    for name in (*_VECTORISED, "asinh", "acosh", "atanh", "erf", "erfc")
}


class Abilities(NamedTuple):
    """What a processor offers: rows at a time, fused multiply-add, and flags for faults."""

    width: int
    has_fma: bool
    fault_flags: int


class Step(NamedTuple):
    """One operation in a loop, on earlier values by their numbers. See `Tape.fragile`."""

    operation: Operation
    args: tuple[int, ...]
    is_slope: bool = False
    is_fragile: bool = False


class Loop(NamedTuple):
    """The structure of one compiled loop. It holds no data, so that one structure compiles once.

    Its values are numbered in order: the scalars, the columns that it reads, and then its steps.
    """

    scalars: int
    reads: int
    steps: tuple[Step, ...]
    writes: tuple[int, ...]
    # The writes whose rows are tested for suspect values and for NaN.
    checked: tuple[int, ...]
    # Whether to find the suspect rows, which costs more than the arithmetic itself.
    searches: bool = True

    def description(self) -> str:
        steps = [(operation.name, operation.code, rest) for operation, *rest in self.steps]
        return repr((self.scalars, self.reads, steps, self.writes, self.checked, self.searches))


@lru_cache(maxsize=4096)
def _code(operation: Operation) -> CodeType:
    # From the table of functions alone, never from users' text.
    code = operation.compiled or operation.code
    source = code.format(*(f"_[{slot}]" for slot in range(operation.arity)))
    return compile(source, operation.name, "eval")


@lru_cache(maxsize=4096)
def can_compile(operation: Operation) -> bool:
    """Whether a loop can hold the operation. Any other runs between loops, as a `Callout`."""
    return set(_code(operation).co_names) <= {"_", *_EXACT, *_LIBRARY}


def write_operation(operation: Operation, operands: list[Lanes], vectorised: bool) -> Lanes:
    """Write one operation's instructions. Unless `vectorised`, functions call the C library."""
    namespace = {**_EXACT, **_LIBRARY, **(_VECTORISED if vectorised else {})}
    return operands[0].like(eval(_code(operation), namespace, {"_": operands}))


def write_loop(module: Any, loop: Loop, abilities: Abilities) -> Any:
    """The function `rows(count, addresses, suspect)`, for a count of WIDTH or more.

    `addresses` points to those of the scalars, the columns read and the columns written. `suspect`
    has a byte for each row, which is set where the careful path must take over. A loop that
    does not search reads the processor's `fault_flags` instead, as NumPy does.
    """
    width, has_fma, fault_flags = abilities
    function = ir.Function(module, ir.FunctionType(INTEGER, [INTEGER] * 3), "rows")
    function.linkage = "internal"
    count, table, suspect = function.args
    entry, body = function.append_basic_block(), function.append_basic_block()
    builder = ir.IRBuilder(entry)
    watches = bool(loop.checked) and not loop.searches
    if watches:  # before any load, so that no arithmetic can move ahead of it
        _flags_call(builder, "feclearexcept", fault_flags)

    def pointer(address: Any, offset: Any, kind: Any) -> Any:
        return builder.inttoptr(builder.add(address, offset), kind.as_pointer())

    def load(address: Any, offset: Any, kind: Any) -> Any:
        return builder.load(pointer(address, offset, kind), align=1)

    vector, flags = ir.VectorType(DOUBLE, width), ir.VectorType(ir.IntType(8), width)
    addresses = [
        load(table, INTEGER(8 * position), INTEGER)
        for position in range(loop.scalars + loop.reads + len(loop.writes))
    ]
    values = [
        repeated(builder, load(at, INTEGER(0), DOUBLE), width) for at in addresses[: loop.scalars]
    ]
    last = builder.sub(count, INTEGER(width))
    builder.branch(body)

    builder.position_at_end(body)
    row, found = builder.phi(INTEGER), builder.phi(INTEGER)
    row.add_incoming(INTEGER(0), entry)
    found.add_incoming(INTEGER(0), entry)
    offset = builder.mul(row, INTEGER(8))
    columns = addresses[loop.scalars :]
    values += [Lanes(builder, load(at, offset, vector)) for at in columns[: loop.reads]]
    for step in loop.steps:
        operands = [values[arg] for arg in step.args]
        # Emulating fused multiply-add would be far slower than the C library.
        values.append(write_operation(step.operation, operands, vectorised=has_fma))
    for position, at in zip(loop.writes, columns[loop.reads :], strict=True):
        builder.store(values[position].value, pointer(at, offset, vector), align=1)

    outcome = found
    if watches:
        troubled = _not_finite(loop, values).any()
        outcome = builder.or_(outcome, builder.select(troubled, INTEGER(TROUBLE), INTEGER(0)))
    elif loop.checked:
        is_suspect = _suspect_rows(loop, values)
        missing = reduce(or_, (values[position] != values[position] for position in loop.checked))
        for flag, rows in ((SUSPECT, is_suspect), (MISSING, missing)):
            outcome = builder.or_(outcome, builder.select(rows.any(), INTEGER(flag), INTEGER(0)))
        with builder.if_then(is_suspect.any(), likely=False):
            marks = builder.or_(load(suspect, row, flags), builder.zext(is_suspect.value, flags))
            builder.store(marks, pointer(suspect, row, flags), align=1)

    # The last vector steps back to end on the last row, so no loop for a remainder is needed.
    ahead = builder.add(row, INTEGER(width))
    ahead = builder.select(builder.icmp_signed("<", ahead, last), ahead, last)
    row.add_incoming(ahead, builder.block)
    found.add_incoming(outcome, builder.block)
    end = function.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", row, last), body, end)
    builder.position_at_end(end)
    if watches:
        raised = _flags_call(builder, "fetestexcept", fault_flags)
        outcome = builder.select(
            builder.icmp_signed("!=", raised, raised.type(0)), INTEGER(TROUBLE), outcome
        )
    builder.ret(outcome)
    return function


def _flags_call(builder: Any, name: str, flags: int) -> Any:
    c_int = ir.IntType(32)
    function = ir.Function(builder.module, ir.FunctionType(c_int, [c_int]), name)
    return builder.call(function, [c_int(flags)])


def _not_finite(loop: Loop, values: list[Lanes]) -> Lanes:
    """Find the faults that raise no flag: a NaN in the data, or a vectorised function's pole."""
    steps = enumerate(loop.steps, loop.scalars + loop.reads)
    poles = [at for at, step in steps if _VECTORISED.keys() & _code(step.operation).co_names]
    total = reduce(add, (values[position] for position in dict.fromkeys([*poles, *loop.checked])))
    troubled: Lanes = ~(abs(total) < math.inf)
    return troubled


def _suspect_rows(loop: Loop, values: list[Lanes]) -> Lanes:
    """Find the rows that `Tape.run_checked` would compute again. Untaken branches do not count."""
    given = loop.scalars + loop.reads
    suspicions = [abs(value) > ORDINARY_SIZE for value in values[:given]]
    for step, value in zip(loop.steps, values[given:], strict=True):
        operands = [values[arg] for arg in step.args]
        inherited = [suspicions[arg] for arg in step.args]
        if step.operation is functions.CHOOSE:
            inherited[1:] = inherited[1] & (operands[0] == 1), inherited[2] & (operands[0] == 0)
        elif step.operation is functions.GATED:
            inherited[1:] = [(inherited[1] | inherited[2]) & (operands[0] != 0)]
        suspicion = reduce(or_, inherited) | (abs(value) > ORDINARY_SIZE)
        if step.is_slope:  # undefined, though its operands are not
            suspicion |= reduce(and_, (one == one for one in operands), value != value)
        if step.is_fragile:
            suspicion |= reduce(and_, (one != 0 for one in operands), abs(value) < SMALLEST_NORMAL)
        suspicions.append(suspicion)
    is_suspect: Lanes = reduce(or_, (suspicions[position] for position in loop.checked))
    return is_suspect
