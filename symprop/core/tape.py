"""The elementwise operations behind some terms, in order, and their evaluation by NumPy."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.formula.operation import NUMPY_NAMESPACE, SMALLEST_NORMAL
from symprop.core.terms import Apply, SlopeOf, Term
from symprop.core.wide import Wide, narrowed, widened
from symprop.lazy import cached_property

# While no number in a row is larger, nothing overflowed there.
ORDINARY_SIZE = 1e150
# Writing a tape out as a function costs as much as so many runs.
_RUNS_BEFORE_WRITING = 40

Values = dict[Term, Any]


class Evaluated(list[Array]):
    """The values of a tape's outputs. `known_finite` spares the caller a search for bad rows."""

    known_finite = met_no_fault = False
    # For each of the tape's scores: some flat rows where it is highest, and its values there.
    maxima: Sequence[tuple[Array, Array]] = ()


class Tape:
    """The `steps` that compute some `outputs` from their `leaves`, in order.

    A term in `given` counts as a leaf. The last `score_count` outputs are scores: their values
    are not kept, but searched for their maxima.
    """

    def __init__(
        self, outputs: Sequence[Term], given: Container[Term] = (), score_count: int = 0
    ) -> None:
        self.outputs, self.score_count = outputs, score_count
        self.kept = outputs[: len(outputs) - score_count]
        self.plans: dict[object, Any] = {}  # the compiled engine's, since draws rerun one tape
        self._runs = 0
        self.steps: list[Apply] = []
        self.leaves: list[Term] = []
        # Depth first, as in `upstream`, but without a call for each term.
        seen: set[Term] = set()
        stack: list[Any] = list(reversed(outputs))
        while stack:
            term = stack.pop()
            if term is None:  # the operands of the term beneath are done
                self.steps.append(stack.pop())
            elif term not in seen:
                seen.add(term)
                if isinstance(term, Apply) and term not in given:
                    stack += (term, None, term.by) if type(term) is SlopeOf else (term, None)
                    stack += term.args[::-1]
                else:
                    self.leaves.append(term)

    def __getstate__(self) -> dict[str, Any]:
        return {key: own for key, own in vars(self).items() if key != "_written"} | {"plans": {}}

    @cached_property
    def fragile(self) -> set[Term]:
        """The steps that may underflow, and whose loss a later step may magnify."""
        magnified: set[Term] = set()
        for step in reversed(self.steps):
            if step in magnified or step.operation.magnifies:
                magnified.update(step.args)
        return {step for step in self.steps if step in magnified and step.operation.underflows}

    def varying_steps(self, columns: Iterable[Term]) -> list[Apply]:
        """The steps that differ from row to row, if the leaves in `columns` do."""
        varying = set(columns)
        for step in self.steps:
            if not varying.isdisjoint(step.args):
                varying.add(step)
        return [step for step in self.steps if step in varying]

    @cached_property
    def spent(self) -> list[list[Term]]:
        """For each step, the earlier steps that nothing reads after it."""
        needed = {*self.outputs, *self.leaves}
        spent = []
        for step in reversed(self.steps):
            spent.append([arg for arg in dict.fromkeys(step.args) if arg not in needed])
            needed.update(step.args)
        return spent[::-1]

    def most_arrays_held(self, leaves: Mapping[Term, Array]) -> int:
        """Return the most arrays that a sparing run holds at once, besides the leaves."""
        varying = set(self.varying_steps(leaf for leaf in leaves if leaves[leaf].size > 1))
        held = most = 0
        for step, spent in zip(self.steps, self.spent, strict=True):
            if step in varying:
                most = max(most, held + 1)
                held += 1 - len(varying.intersection(spent))
        return most

    def run(self, leaves: Mapping[Term, Any], sparingly: bool = False) -> Values:
        """Every term's value, in plain floating point. The caller sets NumPy's error state.

        `sparingly` drops each value after its last use, to save memory.
        """
        values = dict(leaves)
        for step, spent in zip(self.steps, self.spent if sparingly else repeat(()), strict=False):
            values[step] = step.operation.numpy(*map(values.__getitem__, step.args))
            for term in spent:
                del values[term]
        return values

    def run_plainly(self, leaves: Mapping[Term, Array], sparingly: bool = False) -> list[Array]:
        """Return the outputs as `run` finds them."""
        self._runs += 1
        if self._runs > _RUNS_BEFORE_WRITING:
            return self._written(*map(leaves.__getitem__, self.leaves))
        return list(map(self.run(leaves, sparingly).__getitem__, self.outputs))

    @cached_property
    def _written(self) -> Callable[..., list[Array]]:
        """The tape as a Python function of its leaves, which takes a third of the time."""
        name = {term: f"v{at}" for at, term in enumerate([*self.leaves, *self.steps])}.__getitem__
        namespace, lines = dict(NUMPY_NAMESPACE), [f"def run({', '.join(map(name, self.leaves))}):"]
        for step, spent in zip(self.steps, self.spent, strict=True):
            code, args = step.operation.code, list(map(name, step.args))
            if hasattr(step.operation.numpy, "__wrapped__"):  # it reports its own faults
                namespace[f"to_{name(step)}"] = step.operation.numpy
                code = f"to_{name(step)}({', '.join(args)})"
            lines += [
                f"{name(step)} = {code.format(*args)}",
                *(f"del {name(own)}" for own in spent),
            ]
        lines.append(f"return [{', '.join(map(name, self.outputs))}]")
        exec("\n ".join(lines), namespace)  # the table's own code alone, never a user's text
        function: Callable[..., list[Array]] = namespace["run"]
        return function

    def run_checked(self, leaves: Mapping[Term, Array]) -> list[Array]:
        """Return the outputs, right even where a step overflows, underflows or meets a pole.

        It is for leaves on which plain floating point has met a fault. The suspect rows take the
        careful path: `run_carefully` computes them again.
        """
        troubles: set[str] = set()
        with recording(troubles):
            values = self.run(leaves)
        outputs = [values[output] for output in self.outputs]
        if not troubles:  # another part of the block had the fault
            return outputs
        with np.errstate(all="ignore"):
            shape = np.broadcast_shapes(*{np.shape(value) for value in leaves.values()})
            suspect = np.zeros(shape, dtype=bool)
            for term, value in values.items():
                suspect |= abs(value) > ORDINARY_SIZE
                if isinstance(term, SlopeOf):  # undefined, though its operands are not
                    suspect |= np.isnan(value) & ~np.isnan(sum(values[arg] for arg in term.args))
            for step in self.fragile if "underflow" in troubles else ():
                lost = abs(values[step]) < SMALLEST_NORMAL
                for arg in step.args:
                    lost = lost & (values[arg] != 0)
                suspect |= lost
            if not suspect.any():
                return outputs
            chosen = {leaf: np.broadcast_to(leaves[leaf], shape)[suspect] for leaf in self.leaves}
            repaired = self.run_carefully(chosen, wide=bool(troubles & {"overflow", "underflow"}))
            outputs = [np.array(np.broadcast_to(output, shape)) for output in outputs]
            for term, output in zip(self.outputs, outputs, strict=True):
                output[suspect] = narrowed(repaired[term])
        return outputs

    def run_carefully(self, leaves: Mapping[Term, Array], wide: bool = True) -> Values:
        """Like `run`, but a pole gives NaN, and with `wide` nothing overflows or underflows."""
        values = {leaf: Wide(value) if wide else value for leaf, value in leaves.items()}
        nudged: list[Values] = []
        for step in self.steps:
            args = [values[arg] for arg in step.args]
            value = step.operation.numpy(*args)
            if step.operation.domain:
                value = np.where(step.operation.domain.contains(*args), value, np.nan)
            if isinstance(step, SlopeOf) and not np.all(np.isfinite(value)):
                # An infinite slope does no harm where its argument cannot move: sqrt(D*t) at t = 0.
                nudged = nudged or [self.run(self._nudged(leaves, by)) for by in (0, 0.01, -0.01)]
                here, above, below = (nearby[step.by] for nearby in nudged)
                fixed = np.where((above == here) & (below == here), 0.0, np.nan)
                value = np.where(np.isfinite(value), value, fixed)
            values[step] = widened(value) if wide else value
        return values

    def _nudged(self, leaves: Mapping[Term, Array], by: float) -> Values:
        """The leaves, with every uncertain one moved by its own irrational multiple of `by`."""
        nudged = dict(leaves)
        for position, leaf in enumerate(self.leaves):
            if leaf.uncertain:
                step = by * (1 + (position * 0.6180339887498949) % 1)
                nudged[leaf] = leaves[leaf] + step * (1 + abs(leaves[leaf]))
        return nudged


def recording(troubles: set[str]) -> np.errstate:
    """NumPy's error state that adds each kind of floating-point fault to `troubles`."""
    return np.errstate(all="call", call=lambda kind, _: troubles.add(kind))
