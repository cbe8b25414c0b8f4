"""A tape as fused row loops, in machine code, on several threads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symprop.arrays import Array, Shape, take_rows
from symprop.compiler.loops import SUSPECT, TROUBLE, WIDTH
from symprop.compiler.plan import Plan
from symprop.core.maxima import Maximum, highest, merged
from symprop.core.numpy_engine import flat_block, run_numpy
from symprop.core.tape import Evaluated, Tape, recording
from symprop.core.terms import Term
from symprop.core.threads import map_threaded

# Values that pass between loops, and copies of broadcast columns, should stay in the cache.
_SCRATCH_ELEMENTS = 131_072
_FEWEST_BLOCK_ROWS = 1024
# In rows × steps: less does not pay for a thread, and more would keep Ctrl-C waiting.
_SMALLEST_TASK, _LARGEST_TASK = 48_000_000, 200_000_000
_MOST_TASK_ROWS = 1_000_000
_TASKS = 16
_STEPS_PER_RESULT = 20  # fresh memory costs as much
_HUGE_PAGE, _CACHE_LINE = 2**21, 64  # bytes


def run_compiled(
    tape: Tape, leaves: Mapping[Term, Array], shape: Shape, careful: bool
) -> Evaluated:
    """Return the tape's outputs by the compiled engine. The arguments are those of `run_numpy`."""
    size = math.prod(shape)
    varying = tuple(leaf for leaf in tape.leaves if leaves[leaf].size > 1 or size == 1)
    if size < WIDTH:
        return _run_padded(tape, leaves, shape, careful, varying)
    if (varying, careful) not in tape.plans:
        tape.plans[varying, careful] = Plan(tape, varying, careful)
    plan: Plan = tape.plans[varying, careful]
    scalars = _scalars(plan, leaves, careful)
    if scalars is None:
        return run_numpy(tape, leaves, shape, careful)

    job = _Job(tape, plan, leaves, varying, scalars, shape)
    cost = plan.step_count + _STEPS_PER_RESULT * len(plan.results)
    maxima = map_threaded(job.run, _tasks(size, cost) if plan.quick_loops else [])
    known = {
        **leaves,
        **dict(zip(plan.scalars.outputs, scalars, strict=True)),
        **{term: value.reshape(shape) for term, value in job.results.items()},
    }
    outputs = Evaluated(known[output] for output in tape.kept)
    outputs.known_finite = (
        careful
        and not job.irregular
        and all(np.isfinite(known[term]).all() for term in tape.kept if term not in job.results)
    )

    def maxima_of(term: Term) -> list[Maximum]:
        if term not in known:
            return [maximum for found in maxima for maximum in found[term]]
        return highest(known[term], 0, shape)

    outputs.maxima = [merged(maxima_of(term)) for term in tape.outputs[len(tape.kept) :]]
    return outputs


def _scalars(plan: Plan, leaves: Mapping[Term, Array], careful: bool) -> Array | None:
    """Return the values that all rows share, or None if one of them left the range of float64."""
    fixed = {leaf: leaves[leaf].reshape(-1)[0] for leaf in plan.scalars.leaves}
    troubles: set[str] = set()
    with recording(troubles):
        values = plan.scalars.run(fixed)
    if not (careful and troubles):
        return np.array([values[term] for term in plan.scalars.outputs], dtype=np.float64)
    if troubles & {"overflow", "underflow"}:
        return None
    return np.array(plan.scalars.run_checked(fixed), dtype=np.float64)


class _Job:
    """One run of a plan. Threads fill their own rows of `results`."""

    def __init__(
        self,
        tape: Tape,
        plan: Plan,
        leaves: Mapping[Term, Array],
        varying: Sequence[Term],
        scalars: Array,
        shape: Shape,
    ) -> None:
        self.tape, self.plan, self.leaves = tape, plan, leaves
        self.scalars, self.shape = scalars, shape
        self.results = {term: _aligned_empty(math.prod(shape)) for term in plan.results}
        self.irregular = False
        columns = [leaves[leaf] for leaf in varying]
        # By slot, the columns that a loop cannot read where they lie.
        self.copied = {
            slot: column
            for slot, column in enumerate(columns, len(scalars))
            if not (column.shape == shape and column.flags.c_contiguous and column.dtype == float)
        }
        starts = [_address(array) for array in (*columns, *self.results.values())]
        self.addresses = np.concatenate(
            [_address(scalars) + 8 * np.arange(len(scalars), dtype=np.int64), starts]
        )

    def run(self, rows: slice) -> dict[Term, list[Maximum]]:
        suspect = np.zeros(rows.stop - rows.start, dtype=bool)
        maxima: dict[Term, list[Maximum]] = {term: [] for term in self.plan.searched}
        is_suspect = False
        for block, found, scratch in self._blocks(rows, suspect):
            if found:
                self.irregular = True
            is_suspect |= bool(found & SUSPECT)
            for term, scores in zip(maxima, scratch, strict=False):
                if found & SUSPECT:
                    scores[suspect[block.start - rows.start : block.stop - rows.start]] = np.nan
                maxima[term] += highest(scores, block.start, scores.shape)
        if is_suspect:
            self._repair(rows.start + np.flatnonzero(suspect), maxima)
        return maxima

    def _blocks(self, rows: slice, suspect: Array) -> Iterator[tuple[slice, int, Array]]:
        """Run the loops on each block of rows. Yield the block, their outcome and the scratch."""
        plan, count = self.plan, len(suspect)
        held = max(plan.scratch_count + len(self.copied), 1)
        most = min(max(_SCRATCH_ELEMENTS // held, _FEWEST_BLOCK_ROWS), count)
        # Columns a power of two apart would compete for the same lines of the cache.
        scratch = np.empty((plan.scratch_count, ((most + 3 * WIDTH) // 8 | 1) * 8))
        in_scratch = _address(scratch) + scratch.strides[0] * np.arange(plan.scratch_count)
        first_mark = _address(suspect) - rows.start
        loops = plan.quick_loops
        for block in _spans(rows.start, rows.stop, most):
            addresses = np.concatenate([self.addresses, in_scratch])
            addresses[len(self.scalars) : len(self.addresses)] += 8 * block.start
            copies = {
                slot: np.ascontiguousarray(flat_block(column, self.shape, block), dtype=float)
                for slot, column in self.copied.items()
            }
            for slot, copy in copies.items():
                addresses[slot] = _address(copy)
            table = addresses[plan.slots]
            call = block.stop - block.start, _address(table), first_mark + block.start
            found = _run_loops(loops, *call)
            if found & TROUBLE:  # which seldom comes alone, so the next blocks search at once
                loops = plan.searching_loops
                found = _run_loops(loops, *call)
            yield block, found, scratch[:, : block.stop - block.start]

    def _repair(self, rows: Array, maxima: dict[Term, list[Maximum]]) -> None:
        """Compute the suspect rows again with NumPy, in a way that cannot overflow."""
        taken = {leaf: take_rows(self.leaves[leaf], self.shape, rows) for leaf in self.tape.leaves}
        repaired = run_numpy(self.tape, taken, rows.shape, careful=True)
        for term, value in zip(self.tape.kept, repaired, strict=True):
            if term in self.results:
                self.results[term][rows] = value
        searched = self.tape.outputs[len(repaired) :]
        for term, (places, scores) in dict(zip(searched, repaired.maxima, strict=True)).items():
            if term in maxima:
                maxima[term] += zip(rows[places], scores, strict=True)


def _run_loops(loops: Sequence[tuple[Any, int]], count: int, table: int, marks: int) -> int:
    found = 0
    for loop, offset in loops:
        found |= loop(count, table + offset, marks)
    return found


def _run_padded(
    tape: Tape, leaves: Mapping[Term, Array], shape: Shape, careful: bool, varying: Sequence[Term]
) -> Evaluated:
    """Run a job with fewer rows than one vector holds, by repeating its rows."""
    padded = {leaf: leaves[leaf].reshape(-1)[0] for leaf in tape.leaves}
    for leaf in varying:
        padded[leaf] = np.resize(np.broadcast_to(leaves[leaf], shape), WIDTH)
    outputs = run_compiled(tape, padded, (WIDTH,), careful)
    size = math.prod(shape)
    outputs[:] = [value[:size].reshape(shape) if value.ndim else value for value in outputs]
    outputs.maxima = [
        (rows % size, scores) if size > 1 else merged([]) for rows, scores in outputs.maxima
    ]
    return outputs


def _tasks(size: int, steps: int) -> list[slice]:
    """Cut the rows into the parts that threads take. The number of threads plays no part."""
    work = min(max(size * steps // _TASKS + steps, _SMALLEST_TASK), _LARGEST_TASK)
    return _spans(0, size, min(work // steps + 1, _MOST_TASK_ROWS))


def _spans(start: int, stop: int, most: int) -> list[slice]:
    """Cut a range of rows into nearly equal parts, none shorter than a vector."""
    count = min(math.ceil((stop - start) / most), (stop - start) // WIDTH)
    # Each starts on a whole vector, so that no store straddles two lines of the cache.
    vectors = (stop - start) // WIDTH
    ends = [*(start + vectors * part // count * WIDTH for part in range(count)), stop]
    return list(map(slice, ends, ends[1:]))


def _aligned_empty(size: int) -> Array:
    """Return an empty array. A large one lies on huge pages, which are far quicker to fetch."""
    step = _HUGE_PAGE if size * 8 >= 2 * _HUGE_PAGE else _CACHE_LINE
    whole = np.empty(size + 2 * step // 8)
    start = -_address(whole) % step // 8
    return whole[start : start + size]


def _address(array: Array) -> int:
    return int(array.ctypes.data)
