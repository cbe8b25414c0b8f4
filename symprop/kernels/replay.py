"""The same terms evaluated again and again, with some leaves given other values."""

from collections.abc import Collection, Mapping, Sequence

from symprop.arrays import Array
from symprop.graph.routines import Call, Output
from symprop.graph.terms import Apply, Term, upstream
from symprop.kernels.evaluation import leaf_values, run
from symprop.kernels.tape import Tape


class Replay:
    """Any term may be `given`. Routines downstream of one run again; all else stays nominal."""

    def __init__(
        self, terms: Sequence[Term], given: Collection[Term], engine: str = "auto"
    ) -> None:
        self.engine = engine
        given = set(given)
        self._tape = Tape(terms, given)
        self._stages: list[tuple[Call, Tape]] = []
        moved = set(given)

        def inputs(term: Term) -> Sequence[Term]:
            looks_inside = isinstance(term, Apply | Output | Call) and term not in given
            return term.args if looks_inside else ()

        outputs = [leaf for leaf in self._tape.leaves if isinstance(leaf, Output)]
        for term in upstream(outputs, inputs):
            if not moved.isdisjoint(inputs(term)):
                moved.add(term)
                if isinstance(term, Call):
                    self._stages.append((term, Tape(term.args, given)))
        tapes = [self._tape, *(tape for _, tape in self._stages)]
        fixed = [leaf for tape in tapes for leaf in tape.leaves if leaf not in moved]
        self._nominal = leaf_values(Tape(fixed), engine)

    def run(self, values: Mapping[Term, Array], careful: bool = True) -> list[Array]:
        """`values` are float64 arrays that broadcast with the other leaves."""
        known = {**self._nominal, **values}
        computed: dict[Call, list[Array]] = {}

        def outputs_of(tape: Tape) -> list[Array]:
            leaves = {
                leaf: computed[leaf.call][leaf.index]
                if isinstance(leaf, Output) and leaf not in known
                else known[leaf]
                for leaf in tape.leaves
            }
            return run(tape, leaves, self.engine, careful)

        for call, tape in self._stages:
            computed[call] = call.compute(outputs_of(tape))
        return outputs_of(self._tape)
