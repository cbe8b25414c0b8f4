"""A term as a function of a few parts that are linear in its errors.

A prediction with its errors is such a part, however many sources it has. All its draws are then
one matrix product, and only the rest of the formula runs on rows × samples.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import derivatives
from symprop.core.evaluation import evaluate
from symprop.core.laws import NORMAL, Law
from symprop.core.noise import Noise
from symprop.core.routines import Call
from symprop.core.source import Source
from symprop.core.terms import Term, upstream
from symprop.inputs.copula import score_factor
from symprop.lazy import cached_property
from symprop.methods.monte_carlo.drawable import Score
from symprop.methods.variables import Variables, entries_of, is_affine, variables_of, within_rows

_COMPARED_ROWS = 16_384
# Beyond both, the matrix of parts × errors costs more than the formula that it replaces.
_FEW_PARTS, _MOST_SLOPES = 8, 4096


class Input(NamedTuple):
    """One set of variables, and its `columns` in the matrix of coefficients.

    Normal variables are columns themselves, and have no `laws`. Otherwise each column is an error:
    its law's quantile at a mixture of `rank` scores.
    """

    source: Source
    errors: list[Noise]
    columns: range
    mixing: Array  # errors × scores
    laws: list[tuple[Law, Sequence[Array]]]

    @classmethod
    def of(cls, variables: Variables, first_column: int) -> Input:
        source, errors = variables.source, [e for e in variables.errors if isinstance(e, Noise)]
        factor = score_factor(source, of_values=True)
        members = np.array([error.member for error in errors])
        mixing = (
            1.0 * (members[:, None] == np.unique(members)) if factor is None else factor[members]
        )
        laws = [NORMAL if isinstance(e, Score) else source.laws[e.member] for e in errors]
        if all(law == NORMAL for law in laws):
            return cls(
                source, errors, range(first_column, first_column + len(mixing.T)), mixing, []
            )
        shapes = [
            evaluate(e.shape_parameters, "numpy") if e.shape_parameters else () for e in errors
        ]
        columns = range(first_column, first_column + len(errors))
        return cls(source, errors, columns, mixing, list(zip(laws, shapes, strict=True)))


class LinearParts:
    """The nominal value and the slopes of each part, and the exact arrays that the rest needs."""

    def __init__(
        self, terms: Sequence[Term], parts: list[Term], variables: list[Variables], engine: str
    ) -> None:
        self.terms, self.parts = terms, parts
        self.inputs: list[Input] = []
        self.width = 0
        for own in variables:
            self.inputs.append(Input.of(own, self.width))
            self.width = self.inputs[-1].columns.stop
        self.slopes: list[dict[Term, Array]] = []
        self.offsets: list[Array] = []
        for part in parts:
            slopes = derivatives(part)
            offset, *values = evaluate([part, *slopes.values()], engine)
            self.offsets.append(offset)
            self.slopes.append(dict(zip(slopes, values, strict=True)))
        given = set(parts)
        rest = upstream(
            terms, lambda term: term.args if term.uncertain and term not in given else ()
        )
        self.exact = {t: evaluate([t], engine)[0] for t in rest if t.shape and not t.uncertain}
        self.calls = [term for term in rest if isinstance(term, Call) and term.uncertain]

    @classmethod
    def of(cls, terms: Sequence[Term], engine: str) -> LinearParts | None:
        """For drawable terms. None unless each row is a function of its own few variables."""
        entries = entries_of(terms)
        for entry in entries:
            if not isinstance(entry, Noise) or any(p.shape for p in entry.shape_parameters):
                return None
        variables, parts = variables_of(entries), _largest_linear_parts(terms)
        is_small = len(parts) <= _FEW_PARTS or len(parts) * len(entries) <= _MOST_SLOPES
        if parts and is_small and all(own.stay_in_rows for own in variables):
            return cls(terms, parts, variables, engine)
        return None

    @cached_property
    def _solved_for(self) -> Array:
        """Arguments × the first rows: the values of the uncertain arguments of solvers."""
        calls = [call for call in self.calls if call.routine.keeps_shapes]
        moving = [arg for call in calls for arg in call.args if arg.uncertain]
        values = evaluate(moving, shape=self.terms[0].shape) if moving else []
        return np.array([own.flat[:_COMPARED_ROWS] for own in values])

    @cached_property
    def share_solves(self) -> bool:
        """Whether some rows give a solver equal uncertain arguments, in a grid or a long table."""
        found = self._solved_for
        return bool(found.size and np.unique(found, axis=1).size < found.size)

    @property
    def rows_alike(self) -> int:
        """How many rows in a run do so, as a candidate's times do. 1 unless the runs are equal."""
        if not self.share_solves:
            return 1
        found, size = self._solved_for, math.prod(self.terms[0].shape)
        starts = np.flatnonzero((found[:, 1:] != found[:, :-1]).any(axis=0)) + 1
        return int(np.gcd.reduce([size, *starts])) if starts.size else math.gcd(size, len(found.T))


def _largest_linear_parts(terms: Sequence[Term]) -> list[Term]:
    linear: set[Term] = set()
    used: list[Term] = []
    for term in within_rows(terms):
        moving = [arg for arg in term.args if arg.uncertain]
        if isinstance(term, Noise) or (is_affine(term) and linear.issuperset(moving)):
            linear.add(term)
        elif term.uncertain:
            used += moving
    return [term for term in dict.fromkeys([*used, *terms]) if term in linear]
