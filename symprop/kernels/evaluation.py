"""The values of terms: the one door to both engines."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from symprop.arrays import Array, Shape, blocks, take_rows
from symprop.graph.noise import FieldError, Noise
from symprop.graph.routines import Call, Output
from symprop.graph.terms import ZERO, Apply, Constant, RowSum, Term, upstream
from symprop.kernels.tape import Evaluated, Tape

ENGINES = ("auto", "numpy", "numba")
# From this many elements on, "auto" compiles. Size alone decides, so that runs repeat exactly.
COMPILE_FROM = 250_000
# NumPy keeps every step's value for one block of rows.
_NUMPY_ELEMENTS = 8_000_000
_NUMPY_BLOCK = 16_384


def evaluate(terms: Sequence[Term], engine: str = "auto", shape: Shape | None = None) -> Evaluated:
    """The terms at the inputs' values, with NaN wherever a formula has none.

    Each array has `shape`, or by default its own term's shape, and may be a broadcast view.
    """
    tape = Tape(terms)
    values = run(tape, leaf_values(tape, engine), engine)
    for place, term in enumerate(terms):
        values[place] = _fitted(values[place], term.shape if shape is None else shape)
    return values


def evaluate_blocks(
    terms: Sequence[Term], shape: Shape, engine: str = "auto"
) -> Iterator[tuple[slice, list[Array]]]:
    """Like `evaluate`, for many terms: flat blocks of rows, where a constant stays a scalar."""
    tape = Tape(terms)
    leaves = leaf_values(tape, engine)
    size = math.prod(shape)
    engine = choose_engine(engine, size)
    for rows in blocks(size, max(_NUMPY_ELEMENTS // (len(terms) + 1), 1024)):
        taken = {leaf: take_rows(value, shape, rows) for leaf, value in leaves.items()}
        yield rows, run(tape, taken, engine)


def choose_engine(engine: str, size: int) -> str:
    if engine == "auto":
        return "numba" if size >= COMPILE_FROM else "numpy"
    return engine


def run(tape: Tape, leaves: Mapping[Term, Array], engine: str, careful: bool = True) -> Evaluated:
    """The tape's outputs for any broadcastable values of its leaves.

    Without `careful`, overflow and poles follow plain floating point, which suits random draws.
    """
    shapes = {value.shape for value in leaves.values()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    size = math.prod(shape)
    if not tape.steps:
        return Evaluated(leaves[output] for output in tape.outputs)
    if size and choose_engine(engine, size) == "numba":
        from symprop.kernels.compiled import run_compiled

        return run_compiled(tape, leaves, shape, careful)
    return Evaluated(run_numpy(tape, leaves, shape, careful))


def run_numpy(tape: Tape, leaves: Mapping[Term, Array], shape: Shape, careful: bool) -> list[Array]:
    def run_block(values: Mapping[Term, Array]) -> list[Array]:
        if careful:
            return tape.run_checked(values)
        with np.errstate(all="ignore"):
            computed = tape.run(values)
        return [computed[output] for output in tape.outputs]

    size = math.prod(shape)
    block_size = min(max(_NUMPY_ELEMENTS // (len(tape.steps) + 1), 256), _NUMPY_BLOCK)
    if size <= block_size:
        return run_block(leaves)
    outputs = [np.empty(size) for _ in tape.outputs]
    for rows in blocks(size, block_size):
        taken = {leaf: take_rows(value, shape, rows) for leaf, value in leaves.items()}
        for output, block in zip(outputs, run_block(taken), strict=True):
            output[rows] = block
    return [output.reshape(shape) for output in outputs]


def leaf_values(tape: Tape, engine: str) -> dict[Term, Array]:
    """The nominal value of each leaf, after computing any routines and sums upstream."""
    pending = [leaf for leaf in tape.leaves if isinstance(leaf, Output | RowSum)]
    for term in upstream(pending, _inputs_still_needed) if pending else ():
        if isinstance(term, Call) and term.values is None:
            arguments = [evaluate([arg], engine)[0] for arg in term.args]
            term.values = term.compute(arguments, warn=True)
        elif isinstance(term, RowSum) and term.value is None:
            elements = evaluate(term.args, engine)[0].reshape(-1)
            with np.errstate(all="ignore"):
                term.value = np.asarray(term.weight * elements[term.rows].sum(axis=-1))
    return {leaf: _nominal(leaf) for leaf in tape.leaves}


def _inputs_still_needed(term: Term) -> tuple[Term, ...]:
    if isinstance(term, Call):
        return term.args if term.values is None else ()
    if isinstance(term, RowSum):
        return term.args if term.value is None else ()
    return term.args if isinstance(term, Apply | Output) else ()


def _nominal(leaf: Term) -> Array:
    if isinstance(leaf, Noise | FieldError):
        return ZERO.value
    if isinstance(leaf, Output):
        assert leaf.call.values is not None
        return leaf.call.values[leaf.index]
    assert isinstance(leaf, Constant | RowSum) and leaf.value is not None
    return leaf.value


def _fitted(value: Array, shape: Shape) -> Array:
    """A value in its term's shape. Evaluated beside larger terms, it may have been repeated."""
    if value.shape == shape:
        return value
    extra = value.ndim - len(shape)
    if value.size > math.prod(shape) or extra > 0:
        if not value.size:
            return np.full(shape, np.nan)
        padded = (1,) * max(extra, 0) + shape[max(-extra, 0) :]
        value = value[tuple(slice(None) if size != 1 else slice(1) for size in padded)]
        value = value.reshape(value.shape[max(extra, 0) :])
    return np.broadcast_to(value, shape)
