"""The values of terms: the one door to both engines."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.core.noise import FieldError, Noise
from symprop.core.numpy_engine import leaves_in, run_numpy
from symprop.core.routines import Call, Output, jacobian_calls
from symprop.core.tape import Evaluated, Tape, recording
from symprop.core.terms import ZERO, Apply, Constant, RowSum, Term, upstream

ENGINES = ("auto", "numpy", "numba")
# "auto" compiles from this many rows, and rows × steps. NumPy finishes a smaller job in a small
# part of the time that numba needs to start and to compile it.
_FEWEST_ROWS, _LEAST_WORK = 1_000_000, 5_000_000
# For draws, where making the random numbers outweighs the tape.
COMPILE_FROM = 250_000
# A block that is handed out should still be in the processor's cache when it is read.
_BLOCK_ELEMENTS = 500_000


def evaluate(
    terms: Sequence[Term],
    engine: str = "auto",
    shape: Shape | None = None,
    maxima: Sequence[Term] = (),
) -> Evaluated:
    """Return the terms' values at the inputs' values, with NaN wherever a formula has none.

    Each array has `shape`, or by default its own term's shape, and may be a broadcast view.
    The terms in `maxima` are computed in the same pass, but only their highest rows are kept,
    in the result's `.maxima`. Those are flat positions in `shape`.
    """
    tape = Tape([*terms, *maxima], score_count=len(maxima))
    return evaluate_tape(tape, leaf_values(tape, engine), engine, shape)


def evaluate_tape(
    tape: Tape, leaves: Mapping[Term, Array], engine: str, shape: Shape | None
) -> Evaluated:
    """Like `evaluate`, for a tape that is ready."""
    values = run(tape, leaves, engine)
    for position, term in enumerate(tape.kept):
        values[position] = _fitted(values[position], term.shape if shape is None else shape)
    if values.maxima and shape is not None and (common := _common_shape(leaves)) != shape:
        values.maxima = [(_moved(rows, common, shape), scores) for rows, scores in values.maxima]
    return values


class _Remembered:
    def __contains__(self, term: object) -> bool:
        return hasattr(term, "nominal")


def scalar_value(term: Term) -> Array | None:
    """Return the value of a scalar formula, if it is an ordinary number, and remember it.

    A loop that reads the value at each step then computes that step alone.
    """
    if term.shape or not isinstance(term, Apply):
        return None
    tape = Tape([term], _Remembered())
    if not {Output, RowSum}.isdisjoint(map(type, tape.leaves)):
        return None
    leaves = {own: own.nominal if isinstance(own, Apply) else _nominal(own) for own in tape.leaves}
    troubles: set[str] = set()
    with recording(troubles):
        value: Array = tape.run(leaves)[term]
    if troubles or not math.isfinite(value):
        return None
    term.nominal = value
    return value


def evaluate_blocks(
    terms: Sequence[Term], shape: Shape, engine: str = "auto"
) -> Iterator[tuple[slice, list[Array]]]:
    """Like `evaluate`, for many terms: flat blocks of rows, where a constant stays a scalar."""
    tape = Tape(terms)
    leaves = leaf_values(tape, engine)
    size = math.prod(shape)
    engine = choose_engine(engine, size, len(tape.steps))
    for rows in blocks(size, max(_BLOCK_ELEMENTS // (len(terms) + 1), 4096)):
        yield rows, run(tape, leaves_in(rows, leaves, shape), engine)


def choose_engine(engine: str, size: int, steps: int | None = None) -> str:
    """Return "numpy" or "numba" for a job of `size` rows and so many steps.

    The job alone decides, and not what is compiled already, so that runs repeat exactly.
    """
    if engine == "auto":
        if size < COMPILE_FROM:
            return "numpy"
        is_large = steps is None or (size >= _FEWEST_ROWS and size * steps >= _LEAST_WORK)
        engine = "numba" if is_large else "numpy"
    if engine == "numba":
        from symprop.compiler.cache import CAN_COMPILE

        return "numba" if CAN_COMPILE else "numpy"
    return engine


def run(tape: Tape, leaves: Mapping[Term, Array], engine: str, careful: bool = True) -> Evaluated:
    """The tape's outputs for any broadcastable values of its leaves.

    Without `careful`, overflow and poles follow plain floating point, which suits random draws.
    Only an element that ends without a finite value is then given a second, careful try.
    """
    shape = _common_shape(leaves)
    size = math.prod(shape)
    if not tape.steps and not tape.score_count:
        return Evaluated(leaves[output] for output in tape.outputs)
    if size and tape.steps and choose_engine(engine, size, len(tape.steps)) == "numba":
        from symprop.compiler.compiled import run_compiled

        outputs = run_compiled(tape, leaves, shape, careful)
    else:
        outputs = run_numpy(tape, leaves, shape, careful)
    return (
        outputs
        if careful or outputs.met_no_fault
        else _with_overflow_mended(outputs, tape, leaves, shape)
    )


def _with_overflow_mended(
    outputs: Evaluated, tape: Tape, leaves: Mapping[Term, Array], shape: Shape
) -> Evaluated:
    for place, output in enumerate(outputs):
        if not (is_finite := np.isfinite(output)).all():
            lost = np.broadcast_to(~is_finite, shape)
            taken = {leaf: np.broadcast_to(own, shape)[lost] for leaf, own in leaves.items()}
            again = run_numpy(tape, taken, (int(lost.sum()),), careful=True)[place]
            outputs[place] = mended = np.array(np.broadcast_to(output, shape))
            mended[lost] = np.where(np.isfinite(again), again, mended[lost])
    return outputs


def _common_shape(leaves: Mapping[Term, Array]) -> Shape:
    shapes = {value.shape for value in leaves.values()}
    return max(shapes) if len(shapes - {()}) < 2 and shapes else np.broadcast_shapes(*shapes)


def _moved(rows: Array, shape: Shape, other: Shape) -> Array:
    """Convert flat positions in `shape` to those in `other`, a shape that broadcasts with it."""
    if not (other and rows.size):
        return rows * 0
    index = (*[rows * 0] * len(other), *np.unravel_index(rows, shape))[-len(other) :]
    return np.asarray(np.ravel_multi_index(index, other, mode="clip"))


def leaf_values(tape: Tape, engine: str) -> dict[Term, Array]:
    """The nominal value of each leaf, after computing any routines and sums upstream."""
    pending = [leaf for leaf in tape.leaves if isinstance(leaf, (Output, RowSum))]
    order = upstream(pending, _inputs_still_needed) if pending else []
    with_slopes = jacobian_calls(order) if order else {}
    for term in order:
        if isinstance(term, Call) and term.values is None:
            call = with_slopes.get(term, term)
            if call.values is None:
                # One pass serves all scalars, of which a matrix has hundreds.
                scalars = iter(evaluate([arg for arg in call.args if not arg.shape], engine))
                arguments = [
                    _array_of(arg, engine) if arg.shape else next(scalars) for arg in call.args
                ]
                call.values = call.compute(arguments, warn=True)
            term.values = call.values[: term.routine.output_count]
        elif isinstance(term, RowSum) and term.value is None:
            elements = evaluate(term.args, engine)[0].reshape(-1)
            with np.errstate(all="ignore"):
                term.value = np.asarray(term.weight * elements[term.rows].sum(axis=-1))
    return {leaf: _nominal(leaf) for leaf in tape.leaves}


def _array_of(term: Term, engine: str) -> Array:
    return np.asarray(term.value) if isinstance(term, Constant) else evaluate([term], engine)[0]


def _inputs_still_needed(term: Term) -> tuple[Term, ...]:
    if isinstance(term, Call):
        return term.args if term.values is None else ()
    if isinstance(term, RowSum):
        return term.args if term.value is None else ()
    return term.args if isinstance(term, Apply | Output) else ()


def _nominal(leaf: Term) -> Array:
    if isinstance(leaf, Constant):
        return leaf.value
    if isinstance(leaf, Output):
        assert leaf.call.values is not None
        return leaf.call.values[leaf.index]
    if isinstance(leaf, RowSum):
        assert leaf.value is not None
        return leaf.value
    assert isinstance(leaf, Noise | FieldError)
    return ZERO.value


def _fitted(value: Array, shape: Shape) -> Array:
    """Return a value in its term's own shape. Beside larger terms, it may have been repeated."""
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
