"""Errors that are not normal, as functions of normal scores, so that a shift keeps their range."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.laws import Law
from symprop.core.noise import Noise, error_terms
from symprop.core.rewriting import Rewritten, substitute
from symprop.core.routines import Call, Routine
from symprop.core.terms import Term
from symprop.lazy import cached_property
from symprop.methods.linearity.probe import has_own_shape

_SCORES, _STEP = np.linspace(-6, 6, 4801), 1e-4


@dataclass(frozen=True, eq=False)
class _Quantile(Routine):
    law: Law
    shape: Sequence[Array]
    cost = 20

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return [self.law.from_score(columns[0], *self.shape)]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        """A score has the scale 1, so one step suits all."""
        after, before = (Call(self, [call.args[0] + step]).outputs[0] for step in (_STEP, -_STEP))
        return [(after - before) / (2 * _STEP)]


class _Score(_Quantile):
    """The inverse, from a table."""

    @cached_property
    def _quantiles(self) -> Array:
        return self.law.from_score(_SCORES, *self.shape)

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return [np.interp(columns[0], self._quantiles, _SCORES)]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [
            1.0 / own for own in Call(_Quantile(self.law, self.shape), call.outputs).slope(0) if own
        ]


def through_law(error: Term, term: Term, to_score: bool = False) -> Term:
    """Return the error at the score `term`, or the reverse. A normal error is its own score."""
    if not (isinstance(error, Noise) and has_own_shape(law := error.source.laws[error.member])):
        return term
    shape = [np.unique(own) for own in evaluate(error.shape_parameters, "numpy")]
    if any(len(own) > 1 for own in shape):  # one table cannot serve rows that differ in shape
        return term
    return Call((_Score if to_score else _Quantile)(law, shape), [term], error.node).outputs[0]


def on_scores(terms: Iterable[Term], to_score: bool = False) -> Rewritten:
    """Return the terms with each error read as its score, or else replaced by its score."""
    errors = error_terms(terms := list(terms))
    return substitute(terms, {error: through_law(error, error, to_score) for error in errors})
