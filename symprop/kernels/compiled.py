"""A tape as fused row loops, compiled by numba and run on several threads."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numba
import numpy as np

from symprop.arrays import Array, Shape, blocks, take_rows
from symprop.graph.terms import Apply, SlopeOf, Term
from symprop.kernels.evaluation import run_numpy
from symprop.kernels.tape import ORDINARY_SIZE, Evaluated, Tape
from symprop.kernels.threads import map_threaded
from symprop.kernels.vector_math import KERNEL_NAMESPACE

# Compile time grows faster than a loop's length, so a long tape is cut into segments.
SEGMENT_STEPS = 120
_ROWS_PER_TASK = 262_144
_SCRATCH_ELEMENTS = 4_000_000
_COMPILING = threading.Lock()


@dataclass
class _Segment:
    kernel: Callable[..., int]
    scalars: Array
    reads: list[Term]
    writes: list[Term]


def run_compiled(
    tape: Tape, leaves: Mapping[Term, Array], shape: Shape, careful: bool
) -> Evaluated:
    size = math.prod(shape)
    columns = {leaf: value for leaf, value in leaves.items() if value.size > 1 or size == 1}
    steps, scalars = _split_off_scalars(tape, leaves, columns)
    segments = _segments(steps, scalars, tape.outputs, careful)
    wanted = set(tape.outputs)
    results: dict[Term, Array] = {step: np.empty(size) for step in steps if step in wanted}
    carried = sum(len(segment.writes) for segment in segments) - len(results)
    task_size = min(max(_SCRATCH_ELEMENTS // (carried + len(columns) + 1), 1024), _ROWS_PER_TASK)
    scalars_are_ordinary = not any(abs(value) > ORDINARY_SIZE for value in scalars.values())

    def work(rows: slice) -> bool:
        count = rows.stop - rows.start
        values = {
            leaf: np.ascontiguousarray(take_rows(column, shape, rows)).reshape(count)
            for leaf, column in columns.items()
        }
        values.update({term: result[rows] for term, result in results.items()})
        suspect = np.zeros(count if careful else 0, dtype=np.uint8)
        irregular = not scalars_are_ordinary
        for segment in segments:
            values.update({term: np.empty(count) for term in segment.writes if term not in values})
            arrays = [values[term] for term in (*segment.reads, *segment.writes)]
            irregular |= segment.kernel(count, segment.scalars, suspect, *arrays) > 0
        if careful and irregular:
            again = rows.start + np.flatnonzero(suspect | (not scalars_are_ordinary))
            taken = {leaf: take_rows(value, shape, again) for leaf, value in leaves.items()}
            repaired = run_numpy(tape, taken, again.shape, careful)
            for term, value in zip(tape.outputs, repaired, strict=True):
                if term in results:
                    results[term][again] = value
        return irregular

    irregular = map_threaded(work, blocks(size, task_size) if segments else [])
    known = {**leaves, **scalars, **{term: value.reshape(shape) for term, value in results.items()}}
    outputs = Evaluated(known[output] for output in tape.outputs)
    outputs.known_finite = (
        careful
        and not any(irregular)
        and all(np.isfinite(known[term]).all() for term in wanted.difference(results))
    )
    return outputs


def _split_off_scalars(
    tape: Tape, leaves: Mapping[Term, Array], columns: Mapping[Term, Array]
) -> tuple[list[Apply], dict[Term, Array]]:
    """The steps that differ from row to row, and the values of all that do not."""
    varying = set(columns)
    steps = []
    for step in tape.steps:
        if not varying.isdisjoint(step.args):
            varying.add(step)
            steps.append(step)
    used = [*(arg for step in steps for arg in step.args), *tape.outputs]
    fixed = Tape([term for term in dict.fromkeys(used) if term not in varying], given=leaves)
    values = {leaf: leaves[leaf].reshape(-1)[0] for leaf in fixed.leaves}
    return steps, dict(zip(fixed.outputs, fixed.run_checked(values), strict=True))


def _segments(
    steps: Sequence[Apply], scalars: Mapping[Term, Array], outputs: Sequence[Term], careful: bool
) -> list[_Segment]:
    segments: list[_Segment] = []
    needed_later = set(outputs)
    for part in reversed(blocks(len(steps), SEGMENT_STEPS)):
        inside = steps[part]
        own = set(inside)
        used = list(dict.fromkeys(arg for step in inside for arg in step.args if arg not in own))
        constants = [term for term in used if term in scalars]
        reads = [term for term in used if term not in scalars]
        writes: list[Term] = [step for step in inside if step in needed_later]
        needed_later.update(reads)
        with _COMPILING:
            kernel = _compiled(
                _source(inside, constants, reads, writes, careful), len(reads), len(writes)
            )
        values = np.array([scalars[term] for term in constants], dtype=np.float64)
        segments.append(_Segment(kernel, values, reads, writes))
    return segments[::-1]


def _source(
    steps: Sequence[Apply],
    constants: Sequence[Term],
    reads: Sequence[Term],
    writes: Sequence[Term],
    careful: bool,
) -> str:
    """The loop, with numbered names and no values: one structure compiles once."""
    name = {term: f"v{number}" for number, term in enumerate([*constants, *reads, *steps])}
    arrays = [f"{name[term]}_rows" for term in (*reads, *writes)]
    body = [f"{name[term]} = {name[term]}_rows[row]" for term in reads]
    for step in steps:
        body.append(f"{name[step]} = {step.operation.code.format(*map(name.get, step.args))}")
    body += [f"{name[term]}_rows[row] = {name[term]}" for term in writes]
    if careful:
        # The same tests as in Tape.run_checked.
        tests = [f"(abs({name[term]}) > {ORDINARY_SIZE})" for term in (*reads, *steps)]
        for slope in (step for step in steps if isinstance(step, SlopeOf)):
            defined = [f"({name[arg]} == {name[arg]})" for arg in slope.args]
            tests.append(f"(({name[slope]} != {name[slope]}) & {' & '.join(defined)})")
        missing = " | ".join(f"({name[term]} != {name[term]})" for term in writes) or "False"
        body += [
            f"doubtful = {' | '.join(tests)}",
            "suspect[row] |= doubtful",
            f"irregular += doubtful | {missing}",
        ]
    lines = [
        f"def kernel(count, scalars, suspect, {', '.join(arrays)}):",
        *(f"    {name[term]} = scalars[{place}]" for place, term in enumerate(constants)),
        "    irregular = 0",
        "    for row in range(count):",
        *(f"        {line}" for line in body),
        "    return irregular",
    ]
    return "\n".join(lines)


@lru_cache(maxsize=1024)
def _compiled(source: str, reads: int, writes: int) -> Callable[..., int]:
    namespace: dict[str, Any] = dict(KERNEL_NAMESPACE)
    exec(source, namespace)  # built from the table of functions alone, never from users' text
    column = numba.float64[::1]
    signature = numba.int64(
        numba.int64,
        column,
        numba.uint8[::1],
        *[column.copy(readonly=True)] * reads,
        *[column] * writes,
    )
    compile_kernel = numba.njit(signature, nogil=True, error_model="numpy")
    kernel: Callable[..., int] = compile_kernel(namespace["kernel"])
    return kernel
