"""The elementwise operations behind some terms, in order, and their evaluation by NumPy."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.graph.terms import Apply, SlopeOf, Term, upstream
from symprop.kernels.wide import Wide, narrowed, widened

# While no number in a row is larger, nothing overflowed there and no underflow matters.
ORDINARY_SIZE = 1e150

Values = dict[Term, Any]


class Evaluated(list[Array]):
    """The outputs of a tape. A kernel that saw them all finite says so, and saves a pass."""

    known_finite = False


class Tape:
    """`steps` compute `outputs` from `leaves`. A term in `given` counts as a leaf."""

    def __init__(self, outputs: Sequence[Term], given: Container[Term] = ()) -> None:
        self.outputs = outputs
        self.steps: list[Apply] = []
        self.leaves: list[Term] = []

        def operands(term: Term) -> tuple[Term, ...]:
            if not isinstance(term, Apply) or term in given:
                return ()
            return (*term.args, term.by) if isinstance(term, SlopeOf) else term.args

        for term in upstream(outputs, operands):
            if isinstance(term, Apply) and term not in given:
                self.steps.append(term)
            else:
                self.leaves.append(term)

    def run(self, leaves: Mapping[Term, Any]) -> Values:
        """Every term's value, in plain floating point. The caller sets NumPy's error state."""
        values = dict(leaves)
        for step in self.steps:
            values[step] = step.operation.numpy(*[values[arg] for arg in step.args])
        return values

    def run_checked(self, leaves: Mapping[Term, Array]) -> list[Array]:
        """The outputs, by the careful path if plain floating point met any trouble."""
        troubles: set[str] = set()
        with np.errstate(all="call", call=lambda kind, _: troubles.add(kind)):
            values = self.run(leaves)
        outputs = [values[output] for output in self.outputs]
        if not troubles:
            return outputs
        with np.errstate(all="ignore"):
            shape = np.broadcast_shapes(*{np.shape(value) for value in leaves.values()})
            suspect = np.zeros(shape, dtype=bool)
            for term, value in values.items():
                suspect |= abs(value) > ORDINARY_SIZE
                if isinstance(term, SlopeOf):  # undefined, though its operands are not
                    suspect |= np.isnan(value) & ~np.isnan(sum(values[arg] for arg in term.args))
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
        for place, leaf in enumerate(self.leaves):
            if leaf.uncertain:
                step = by * (1 + (place * 0.6180339887498949) % 1)
                nudged[leaf] = leaves[leaf] + step * (1 + abs(leaves[leaf]))
        return nudged
