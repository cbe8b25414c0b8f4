"""The same terms evaluated again and again, with some leaves given other values."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import leaf_values, run
from symprop.core.routines import Call, Output, jacobian_calls
from symprop.core.tape import Tape
from symprop.core.terms import Apply, Term, upstream
from symprop.errors import SympropError


class Replay:
    """Evaluates `terms` many times, with other values for the terms in `given`.

    Any term may be given. Routines downstream of one run again, and all else keeps its nominal
    value. With `forgiving`, a routine that raises on some rows gives NaN in those rows.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        given: Collection[Term],
        engine: str = "auto",
        forgiving: bool = False,
    ) -> None:
        self.engine, self.forgiving = engine, forgiving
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
        self._with_slopes = jacobian_calls(call for call, _ in self._stages)
        tapes = [self._tape, *(tape for _, tape in self._stages)]
        fixed = [leaf for tape in tapes for leaf in tape.leaves if leaf not in moved]
        self._nominal = leaf_values(Tape(fixed), engine)

    def run(self, values: Mapping[Term, Array], careful: bool = True) -> list[Array]:
        """Return the terms' values, for `values` of the given terms that broadcast together."""
        known = {**self._nominal, **values}
        computed: dict[Call, list[Array]] = {}

        def outputs_of(tape: Tape) -> list[Array]:
            for leaf in tape.leaves if computed else ():
                if isinstance(leaf, Output) and leaf not in known:
                    known[leaf] = computed[leaf.call][leaf.index]
            leaves = {leaf: known[leaf] for leaf in tape.leaves}
            return run(tape, leaves, self.engine, careful)

        compute = _forgiven if self.forgiving else Call.compute
        for call, tape in self._stages:
            whole = self._with_slopes.get(call, call)
            if whole not in computed:
                computed[whole] = compute(whole, outputs_of(tape))
            computed[call] = computed[whole]
        return outputs_of(self._tape)


def _forgiven(call: Call, arguments: Sequence[Array]) -> list[Array]:
    try:
        return call.compute(arguments)
    except SympropError:
        shaped = np.broadcast_arrays(*arguments)
    shape, size = shaped[0].shape, shaped[0].size
    if size == 1:
        return [np.full(shape, np.nan)] * call.routine.output_count
    halves = [
        _forgiven(call, [argument.reshape(-1)[half] for argument in shaped])
        for half in (slice(size // 2), slice(size // 2, None))
    ]
    return [np.concatenate(parts).reshape(shape) for parts in zip(*halves, strict=True)]
