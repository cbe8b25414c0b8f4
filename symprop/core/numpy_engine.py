"""A tape run by NumPy, a block of rows at a time."""

import math
from collections.abc import Mapping

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.core.maxima import Maximum, highest, merged
from symprop.core.tape import Evaluated, Tape, recording
from symprop.core.terms import Term

# The most numbers that NumPy holds for one block of rows.
_NUMPY_ELEMENTS = 8_000_000
_FEWEST_BLOCK, _NUMPY_BLOCK = 256, 16_384


def run_numpy(tape: Tape, leaves: Mapping[Term, Array], shape: Shape, careful: bool) -> Evaluated:
    """Return the tape's outputs, for leaves that broadcast to `shape`.

    With `careful`, rows that overflow or meet a pole are computed again: see `Tape.run_checked`.
    """
    size, kept, short = math.prod(shape), len(tape.kept), _block_size(len(tape.steps))
    if size <= short:
        whole, troubled = _run_block(tape, leaves)
        whole = tape.run_checked(leaves) if careful and troubled else whole
        outputs = Evaluated(whole[:kept])
        outputs.maxima = [merged(highest(own, 0, shape)) for own in whole[kept:]]
        outputs.met_no_fault = not troubled
        return outputs
    flat = [np.empty(size) for _ in tape.kept]
    found: list[list[Maximum]] = [[] for _ in range(tape.score_count)]

    def keep(rows: slice, block: list[Array]) -> None:
        for output, values in zip(flat, block, strict=False):
            output[rows] = values
        for maxima, scores in zip(found, block[kept:], strict=True):
            maxima += highest(scores, rows.start, (rows.stop - rows.start,))

    # Blocks are long while values can be dropped after their last use. One that meets a fault is
    # redone in short blocks, because checking needs every value.
    copied = sum(value.size > 1 and value.shape != shape for value in leaves.values())
    for rows in blocks(size, max(_block_size(tape.most_arrays_held(leaves) + copied), short)):
        block, troubled = _run_block(tape, leaves_in(rows, leaves, shape), sparingly=True)
        if not (careful and troubled):
            keep(rows, block)
            continue
        for part in blocks(rows.stop, short, first=rows.start):
            keep(part, tape.run_checked(leaves_in(part, leaves, shape)))
    outputs = Evaluated(output.reshape(shape) for output in flat)
    outputs.maxima = [merged(maxima) for maxima in found]
    return outputs


def _run_block(
    tape: Tape, leaves: Mapping[Term, Array], sparingly: bool = False
) -> tuple[list[Array], bool]:
    """The outputs in plain floating point, and whether that met a fault."""
    troubles: set[str] = set()
    with recording(troubles):
        outputs = tape.run_plainly(leaves, sparingly)
    return outputs, bool(troubles)


def leaves_in(rows: slice, leaves: Mapping[Term, Array], shape: Shape) -> dict[Term, Array]:
    """Return the leaves' values in one block of flat rows."""
    return {leaf: flat_block(own, shape, rows) if own.ndim else own for leaf, own in leaves.items()}


def _block_size(arrays_held: int) -> int:
    return min(max(_NUMPY_ELEMENTS // (arrays_held + 1), _FEWEST_BLOCK), _NUMPY_BLOCK)


def flat_block(array: Array, shape: Shape, rows: slice) -> Array:
    """A run of the flat elements of `array` as broadcast to `shape`. A scalar stays one."""
    if array.size == 1:
        return array.reshape(())
    if array.shape == shape and (array.ndim == 1 or array.flags.c_contiguous):
        return array.reshape(-1)[rows]
    return _flat_run(np.broadcast_to(array, shape), rows.start, rows.stop)


def _flat_run(array: Array, start: int, stop: int) -> Array:
    """Return `array.flat[start:stop]`, many times as fast, by copying whole slabs."""
    slab = math.prod(array.shape[1:])
    first, last = start // slab, (stop - 1) // slab
    if slab <= stop - start:
        return array[first : last + 1].reshape(-1)[start - first * slab : stop - first * slab]
    return np.concatenate(
        [
            _flat_run(array[at], max(start - at * slab, 0), min(stop - at * slab, slab))
            for at in range(first, last + 1)
        ]
    )
