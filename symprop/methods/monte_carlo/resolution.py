"""Rows whose uncertainty is too small for float64 to show beside their value."""

import contextlib
from collections.abc import Mapping

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import derivatives
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.terms import Constant, RowSum, Term, total, upstream, zeros
from symprop.errors import SympropError
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.methods.screening import rounding_error
from symprop.methods.variables import sums_in

# At this many bounds on the rounding error, rounding adds under 0.1% to a standard deviation.
_RESOLVED = 10
# Slopes of a routine are costly, so they are taken only if the draws themselves look coarse.
_COARSE = 1e-12


def unresolved_rows(linear: FirstOrder, mean: Array, std: Array, has_routines: bool) -> Array:
    """Where both the draws and the tangent spread over no more than a few rounding errors."""
    term = linear.term
    if term.uncertain and (not has_routines or (std <= _COARSE * abs(mean)).any()):
        with contextlib.suppress(SympropError):  # a function may refuse its nominal arguments
            limit = _RESOLVED * evaluate([rounding_error(term)], linear.engine, term.shape)[0]
            if (std < limit).any():
                tangent = linear.std(TOTAL)
                return np.asarray((std < limit) & (tangent < limit) & (tangent > 0))
    return np.zeros(term.shape, dtype=bool)


def with_tangent_in(rows: Array, term: Term) -> Term:
    """The term, but in these rows its first-order change from nominal, which keeps its digits."""
    return Constant(rows).through(functions.CHOOSE, tangent_of(term), term)


def tangent_of(term: Term) -> Term:
    """The first-order change from nominal, as a term that can be drawn."""
    tangents: dict[Term, Term] = {}
    for summand in [*(own.args[0] for own in sums_in(upstream([term]))), term]:
        if summand not in tangents:
            tangents[summand] = _tangent(summand, tangents)
    return tangents[term]


def _tangent(term: Term, of_summands: Mapping[Term, Term]) -> Term:
    slopes = derivatives(term)
    changes = [
        RowSum(of_summands[entry.args[0]], entry.rows, entry.weight, entry.node)
        if isinstance(entry, RowSum)
        else entry
        for entry in slopes
    ]
    pairs = zip(evaluate(list(slopes.values())), changes, strict=True)
    return total([zeros(term.shape), *(Constant(slope) * change for slope, change in pairs)])
