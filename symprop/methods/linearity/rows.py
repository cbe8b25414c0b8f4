"""Every row in which first order fails, without a close look at all rows of a large table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.routines import Call
from symprop.core.terms import Term, upstream
from symprop.methods.linearity.probe import Probe
from symprop.methods.linearity.verdict import MOST_ROWS, Limits, beyond_rounding, departure

_RUNGS = 16
_CLOSE_WORK = 100_000  # rows × operations in routines
_POINTS, _GLANCE_POINTS, _POINTS_AT_ONCE = 1024, 64, 65_536


def _routines(term: Term) -> list[Call]:
    return [part for part in upstream([term]) if isinstance(part, Call) and part.uncertain]


def _severity(term: Term, rows: Array, limits: Limits, points: int) -> Array:
    severity = np.zeros(len(rows))
    for some in blocks(len(rows), _POINTS_AT_ONCE // points):
        probe = Probe(term, rows[some], shapes=limits.shapes)
        found = departure(probe, points)
        severity[some] = np.where(beyond_rounding(probe, found), found.severity(limits), 0)
    return severity


def _fails(term: Term, rows: Array, limits: Limits) -> Array:
    """A glance settles the rows that fail by far, and of very many or costly rows, all."""
    severity = _severity(term, rows, limits, _GLANCE_POINTS)
    cost = sum(part.routine.cost for part in _routines(term))
    if (unclear := ~(severity > 1.5)).sum() > min(4 * MOST_ROWS, _CLOSE_WORK / (cost + 1)):
        return severity > 0.9
    severity[unclear] = _severity(term, rows[unclear], limits, _POINTS)
    return severity > 1


def failing_rows(term: Term, scores: Callable[[], Sequence[Term]], limits: Limits) -> Array:
    """Whether each flat row is beyond the limits. `scores` gives the screening's terms."""
    size = math.prod(term.shape)
    # No score knows where a routine bends.
    if size <= MOST_ROWS or _routines(term) or not (ranked := scores()):
        return _fails(term, np.arange(size), limits)
    fails, unclear = np.zeros((2, size), dtype=bool)
    ladder = np.r_[np.geomspace(_RUNGS, size, _RUNGS), np.linspace(1, size, _RUNGS)]
    rungs = np.unique(ladder.astype(int)) - 1
    for score in evaluate(ranked, shape=term.shape):
        harm = np.nan_to_num(score.reshape(-1), nan=-np.inf)
        worst = np.argpartition(harm, -_RUNGS)[-_RUNGS:]
        fails[worst] |= (among_worst := _fails(term, worst, limits))
        if among_worst[np.argsort(harm[worst])[: _RUNGS // 2]].any():
            order = np.argsort(-harm)
            # Rows fail down to the first rung that holds, and hold past the last that fails.
            on_rungs = np.r_[True, _fails(term, order[rungs], limits), False]
            ends = np.r_[0, rungs + 1, size]
            fails[order[: ends[on_rungs.argmin() - 1]]] = True
            unclear[order[: ends[np.flatnonzero(on_rungs)[-1] + 1]]] = True
    rest = np.flatnonzero(unclear & ~fails)
    fails[rest] = _fails(term, rest, limits)
    return np.asarray(fails)
