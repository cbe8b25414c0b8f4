"""A tape run by NumPy, a block of rows at a time."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.core.maxima import Maximum, highest, merged
from symprop.core.tape import Evaluated, Tape
from symprop.core.terms import Term

# The most numbers that NumPy holds for one block of rows.
_NUMPY_ELEMENTS = 8_000_000
_FEWEST_BLOCK, _NUMPY_BLOCK = 256, 16_384


def run_numpy(tape: Tape, leaves: Mapping[Term, Array], shape: Shape, careful: bool) -> Evaluated:
    """Return the tape's outputs, for leaves that broadcast to `shape`.

    With `careful`, rows that overflow or meet a pole are computed again: see `Tape.run_checked`.
    """
    size, kept = math.prod(shape), len(tape.kept)
    if size <= _FEWEST_BLOCK and not tape.score_count:  # spares a small job what follows
        return Evaluated(tape.run_checked(leaves) if careful else tape.run_plainly(leaves))
    found: list[list[Maximum]] = [[] for _ in range(tape.score_count)]

    def without_scores(block: list[Array], start: int, block_shape: Shape) -> list[Array]:
        for maxima, scores in zip(found, block[kept:], strict=True):
            if np.size(scores) > 1:
                maxima += highest(np.broadcast_to(scores, block_shape).reshape(-1), start)
        return block[:kept]

    if size <= _block_size(len(tape.steps)):
        whole = tape.run_checked(leaves) if careful else tape.run_plainly(leaves)
        outputs = Evaluated(without_scores(whole, 0, shape))
    else:
        flat = [np.empty(size) for _ in tape.kept]
        for rows, block in _numpy_blocks(tape, leaves, shape, careful):
            computed = without_scores(block, rows.start, (rows.stop - rows.start,))
            for output, values in zip(flat, computed, strict=True):
                output[rows] = values
        outputs = Evaluated(output.reshape(shape) for output in flat)
    outputs.maxima = [merged(maxima) for maxima in found]
    return outputs


def _numpy_blocks(
    tape: Tape, leaves: Mapping[Term, Array], shape: Shape, careful: bool
) -> Iterator[tuple[slice, list[Array]]]:
    """Yield each block of rows with its outputs.

    Blocks are long while values can be dropped after their last use. One that meets a fault is
    redone in short blocks, because checking needs every value.
    """
    copied = sum(value.size > 1 and value.shape != shape for value in leaves.values())
    short = _block_size(len(tape.steps))
    long = max(_block_size(tape.most_arrays_held(leaves) + copied), short)
    for rows in blocks(math.prod(shape), long):
        outputs, troubled = tape.run_sparingly(leaves_in(rows, leaves, shape))
        if not (careful and troubled):
            yield rows, outputs
            continue
        for part in blocks(rows.stop, short, first=rows.start):
            yield part, tape.run_checked(leaves_in(part, leaves, shape))


def leaves_in(rows: slice, leaves: Mapping[Term, Array], shape: Shape) -> dict[Term, Array]:
    """Return the leaves' values in one block of flat rows."""
    return {leaf: flat_block(value, shape, rows) for leaf, value in leaves.items()}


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
