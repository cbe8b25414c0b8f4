"""Why a row has no result."""

from typing import NamedTuple

import numpy as np

from symprop.core.evaluation import evaluate, leaf_values
from symprop.core.formula import functions
from symprop.core.rewriting import select_rows
from symprop.core.routines import NO_SLOPE, Output
from symprop.core.tape import Tape, Values
from symprop.core.terms import Apply, RowPicker, RowSum, SlopeOf, Term, upstream
from symprop.core.wide import Wide, narrowed

_OUT_OF_RANGE = "its value is out of the range of float64. Use logarithms"


class Fault(NamedTuple):
    """Why a row has no result. `reason` is for people. Rows that fail alike share a `kind`."""

    node: str
    kind: str
    reason: str


def explain(terms: list[Term], pick: RowPicker) -> Fault:
    """The fault of the first of the terms that is not finite in one row."""
    # Picking rows rebuilds a slope as a plain operation, so pick from the leaves' values.
    tape = Tape(terms)
    leaves = {
        leaf: pick(np.asarray(value)) if np.ndim(value) else value
        for leaf, value in leaf_values(tape, "numpy").items()
    }
    with np.errstate(all="ignore"):
        values = tape.run_carefully(leaves)
        undefined = [term for term in terms if not np.isfinite(values[term])]
        if not undefined:
            return Fault(terms[0].node, "range", _OUT_OF_RANGE)
        term = _origin(undefined[0], values)
        if isinstance(term, Apply):
            return Fault(term.node, *_operation_fault(term, [values[arg] for arg in term.args]))
    if isinstance(term, RowSum):
        reason = "a row that it sums has no value. Select rows first: x[x.valid].mean()"
        return Fault(term.node, "sum", reason)
    if isinstance(term, Output):
        return _routine_fault(term, pick)
    kind = "missing" if np.isnan(leaves[term]) else "infinite"
    return Fault(term.node, kind, f"its value is {kind}")


def _origin(term: Term, values: Values) -> Term:
    """Follow undefined arguments upstream, along the branches taken."""
    while isinstance(term, Apply):
        args = term.args
        if term.operation is functions.CHOOSE and np.isfinite(values[args[0]]):
            args = (args[1] if values[args[0]] == 1 else args[2],)
        undefined = [arg for arg in args if not np.isfinite(values[arg])]
        if not undefined:
            break
        term = undefined[0]
    return term


def _operation_fault(term: Apply, arguments: list[Wide]) -> tuple[str, str]:
    """Return the kind of fault that an operation has at these arguments, and the reason."""
    operation = term.operation
    if isinstance(term, SlopeOf) and operation.slope_of:
        function, by = operation.slope_of
        if function is functions.POWER and by == 1:
            return "power", (
                "a negative base has no real power near an uncertain exponent. Make it exact"
            )
        return NO_SLOPE, (
            f"{function.name} has no finite slope at this point, so first order has no answer "
            "unless the input is exact"
        )
    if not operation.domain or operation.domain.contains(*arguments):
        return "range", _OUT_OF_RANGE
    shown = ", ".join(f"{float(narrowed(argument)):.6g}" for argument in arguments)
    return operation.name, f"{operation.name}({shown}) is undefined: {operation.domain.requirement}"


def _routine_fault(output: Output, pick: RowPicker) -> Fault:
    """Name the first routine upstream that fails on good arguments, or the bad argument."""
    row = select_rows([output], pick)[output]
    first = next(
        term
        for term in upstream([row])
        if isinstance(term, Output) and not np.isfinite(evaluate([term], "numpy")[0])
    )
    arguments = evaluate(first.call.args, "numpy")
    for arg, value in zip(first.call.args, arguments, strict=True):
        if not np.isfinite(value):
            return explain([arg], RowPicker((), np.array(0)))
    if fault := first.call.routine.fault([float(value) for value in arguments]):
        return Fault(first.node, *fault)
    shown = ", ".join(f"{float(value):.6g}" for value in arguments[:8])
    return Fault(first.node, "routine", f"its function has no finite value or slope at ({shown})")
