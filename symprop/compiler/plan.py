"""A tape cut into compiled loops, and the place in memory of each value that they exchange."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from symprop.arrays import blocks
from symprop.compiler import machine
from symprop.compiler.callouts import Callout
from symprop.compiler.loops import Loop, Step, can_compile
from symprop.core.tape import Tape
from symprop.core.terms import Apply, SlopeOf, Term
from symprop.lazy import cached_property

# Compile time grows faster than a loop's length, so a long tape is cut into segments.
SEGMENT_STEPS = 200


class Plan:
    """How to run a tape as compiled loops, when the leaves in `columns` differ from row to row.

    Each value that a loop reads or writes has a numbered slot. The slots hold the outputs of
    `scalars`, then the `columns`, the `results`, and the scratch columns that pass between loops.
    The first scratch columns hold the `searched` terms, of which only the maxima are wanted.
    """

    def __init__(self, tape: Tape, columns: Sequence[Term], careful: bool) -> None:
        steps = tape.varying_steps(columns)
        self._varying = {*columns, *steps}
        self.step_count = len(steps)

        used = dict.fromkeys([*(arg for step in steps for arg in step.args), *tape.outputs])
        self.scalars = Tape([term for term in used if term not in self._varying], set(tape.leaves))
        kept, outputs = set(tape.kept), set(tape.outputs)
        self.results: list[Term] = [step for step in steps if step in kept]
        self.searched: list[Term] = [s for s in steps if s in outputs and s not in kept]
        placed = [*self.scalars.outputs, *columns, *self.results, *self.searched]
        self._slot = {term: slot for slot, term in enumerate(placed)}
        self.scratch_count = len(self.searched)
        self._checked = set(Tape(tape.kept, set(tape.leaves)).steps) if careful else set()
        self._fragile = tape.fragile if careful else set()

        self._loops: list[tuple[Loop, int]] = []
        slots: list[int] = []
        for loop, terms in reversed(list(self._segments(steps))):
            self._loops.append((loop, 8 * len(slots)))
            slots += [self._slot[term] for term in terms]
        self.slots = np.array(slots, dtype=np.intp)

    @cached_property
    def quick_loops(self) -> list[tuple[Any, int]]:
        """The loops that only notice a fault, each with the offset in bytes of its `slots`."""
        return self._compiled(searches=not machine.abilities().fault_flags)

    @cached_property
    def searching_loops(self) -> list[tuple[Any, int]]:
        """The slower loops that also mark its rows. They redo any block that met a fault."""
        return self._compiled(searches=True)

    def _compiled(self, searches: bool) -> list[tuple[Any, int]]:
        return [
            (_function_of(loop._replace(searches=searches)), offset) for loop, offset in self._loops
        ]

    def _segments(self, steps: Sequence[Apply]) -> Iterator[tuple[Loop, list[Term]]]:
        """Yield each loop with the terms that it reads and writes, the last loop first.

        In that order, a scratch column is free for reuse as soon as its writer has been seen.
        """
        first_reusable = next_slot = len(self._slot)
        free: list[int] = []
        for inside in reversed(_runs(steps)):
            writes = [step for step in inside if step in self._slot]
            if not writes:  # only the careful path needs these steps
                continue
            own = set(inside)
            used = dict.fromkeys(arg for step in inside for arg in step.args if arg not in own)
            scalars = [term for term in used if term not in self._varying]
            reads = [term for term in used if term in self._varying]
            for term in reads:
                if term not in self._slot:
                    if not free:
                        free.append(next_slot)
                        next_slot += 1
                        self.scratch_count += 1
                    self._slot[term] = free.pop()
            free += [self._slot[term] for term in writes if self._slot[term] >= first_reusable]
            yield self._loop(scalars, reads, inside, writes), [*scalars, *reads, *writes]

    def _loop(
        self, scalars: list[Term], reads: list[Term], steps: Sequence[Apply], writes: list[Apply]
    ) -> Loop:
        number = {term: position for position, term in enumerate([*scalars, *reads, *steps])}
        numbered = [
            Step(
                step.operation,
                tuple([number[arg] for arg in step.args]),
                isinstance(step, SlopeOf),
                step in self._fragile,
            )
            for step in steps
        ]
        written = tuple(number[term] for term in writes)
        checked = tuple(number[term] for term in writes if term in self._checked)
        return Loop(len(scalars), len(reads), tuple(numbered), written, checked)


def _runs(steps: Sequence[Apply]) -> list[list[Apply]]:
    """The steps cut into runs that make one loop each. A step that cannot compile stands alone."""
    runs = []
    for compiles, group in groupby(steps, lambda step: can_compile(step.operation)):
        alike = list(group)
        runs += [alike[part] for part in blocks(len(alike), SEGMENT_STEPS if compiles else 1)]
    return runs


def _function_of(loop: Loop) -> Any:
    if can_compile(loop.steps[0].operation):
        return machine.compiled(loop, machine.abilities())
    return Callout(loop)
