"""The linearity check: does the tangent describe the term over the range of its inputs?"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.core.chain_rule import Entry
from symprop.core.evaluation import evaluate
from symprop.core.prepared import Prepared
from symprop.core.routines import Call
from symprop.core.terms import Constant, Term, upstream
from symprop.methods.base import root_mean_square
from symprop.methods.linearity.first_stage import is_clear, near_and_far, prepared_changes
from symprop.methods.linearity.points import stratified_scores, with_tails
from symprop.methods.linearity.probe import Probe, shaped_noises
from symprop.methods.screening import is_abrupt, rounding_error
from symprop.methods.variables import sums_in


class Limits(NamedTuple):
    """How far first order may be off."""

    std: float  # relative
    end: float  # in standard deviations, for an end of the 95% interval
    shapes: bool  # whether the inputs' own shapes count as a cause


# For the warning; for the warning of an interval; and for "auto", which has a way out.
WARNING, OF_INTERVAL = Limits(0.10, 0.25, False), Limits(math.inf, 0.25, True)
AUTOMATIC = Limits(0.03, 0.1, True)
INVALID_LIMIT = 0.025  # beyond this share of draws, an end of that interval has no value
# Up to this many rows are all probed. Of more, the screening picks the worst.
MOST_ROWS = 128
_POINTS, _GLANCE_POINTS = 1024, 32
_GLANCE_FROM_WORK = 100  # rows × terms
ROWS_AT_ONCE, _DECIDING_DRAWS = 16, 64
_MILD_ROWS = 4  # of the rows that stray only a little, this many get a closer look
_MOST_WORK = 500_000_000  # elementary operations in routines
_ALIKE = 0.03  # of the tangent's reach
_RUNGS = 16  # of a ladder down the scores, to find where rows stop failing
_CLOSE_WORK = 100_000  # rows × operations in routines
_POINTS_AT_ONCE = 65_536


class Departure(NamedTuple):
    """How the term differs from its tangent, for each row. Figures are in the term's units."""

    tangent_std: Array
    std: Array
    mean_shift: Array
    end_shift: Array
    invalid_share: Array

    def row(self, place: int) -> Departure:
        return Departure(*(figures[place] for figures in self))

    def severity(self, limits: Limits = WARNING) -> Array:
        """Above 1 where first order fails."""
        with np.errstate(all="ignore"):
            faults = [
                abs(self.std / self.tangent_std - 1) / limits.std,
                self.end_shift / self.tangent_std / limits.end,
                self.invalid_share / INVALID_LIMIT,
            ]
        return np.asarray(np.fmax.reduce(faults))


def departure(probe: Probe, points: int = _POINTS, tail: float = 0.025) -> Departure:
    scores, weights = with_tails(probe.dimensions, points)
    actual, tangent = probe.changes_at(scores)
    with np.errstate(all="ignore"):
        valid = np.isfinite(actual)
        own = weights if valid.all() else weights * valid
        invalid_share = np.maximum(1 - own.sum(axis=-1), 0) + np.zeros(probe.count)
        if not valid.all():
            actual, own = np.where(valid, actual, 0), own / own.sum(axis=1, keepdims=True)
        mean, std, ends = _weighted_figures(actual, own, tail)
        tangent_mean, tangent_std, tangent_ends = _weighted_figures(tangent, weights, tail)
        end_shift = abs(ends - tangent_ends).max(axis=1)
    return Departure(tangent_std, std, mean - tangent_mean, end_shift, invalid_share)


def _weighted_figures(values: Array, weights: Array, tail: float) -> tuple[Array, Array, Array]:
    """Each row's mean, standard deviation, and interval with this `tail` beyond each end."""
    mean = np.vecdot(values, weights)
    deviations = values - mean[:, None]
    order, rows = values.argsort(axis=1), np.arange(len(values))[:, None]
    own = weights[order] if weights.ndim == 1 else weights[rows, order]
    levels, tails = own.cumsum(axis=1) - 0.5 * own, np.array([tail, 1 - tail])
    upper = np.transpose([(levels < at).sum(axis=1) for at in tails]).clip(1, own.shape[1] - 1)
    either = np.array([upper - 1, upper])
    (low, high), (start, stop) = values[rows, order[rows, either]], levels[rows, either]
    ends = low + (high - low) * ((tails - start) / (stop - start)).clip(0, 1)
    scale = np.ptp(values[rows, order[:, [0, -1]]], axis=1) + 1e-300
    deviations /= scale[:, None]
    std = scale * np.sqrt(np.vecdot(deviations * deviations, weights))
    return mean, std, ends


class Failure(NamedTuple):
    row: Array | None  # its one flat row, or None for a scalar
    departure: Departure


def clears(prepared: Prepared, shape: Shape, rows: Array | None, limits: Limits) -> bool:
    """Whether the first stage clears these rows of a prepared term, which then needs no probe."""
    if rows is not None and not rows.size:
        return True
    with np.errstate(all="ignore"):
        changes = prepared_changes(prepared, shape, rows, limits.shapes)
        return changes is not None and is_clear(*changes, limits.std, limits.end)


def first_failure(
    term: Term, rows: Array | None, slopes: Mapping[Entry, Term], std: Array | None, limits: Limits
) -> Failure | None:
    """A row in which first order is beyond the limits, if one is found.

    `rows` are the flat rows to probe, or None for a scalar, which comes with its `std`.
    """
    probe = Probe(term, rows, slopes, std, limits.shapes)
    # A solver or a forest may cost a thousand formulas, so it gets fewer points and rows.
    cost, points = probe.cost, affordable_points(probe.cost * _MILD_ROWS)
    if probe.count * (len(probe.terms) + cost // 100) <= _GLANCE_FROM_WORK:
        return _failure(probe, term, rows, limits, points)
    unclear = _unclear_at_a_glance(probe, limits)
    if rows is None:
        return _failure(probe, term, rows, limits, points) if unclear.size else None
    rows = rows[unclear[: max(int(_MOST_WORK / (2 * points * cost + 1)), _MILD_ROWS)]]
    # Where first order fails at all, the worst rows nearly always show it.
    first = min(len(rows), _MILD_ROWS)
    for some in [*blocks(first, first), *blocks(len(rows), ROWS_AT_ONCE, first)]:
        probe = Probe(term, rows[some], shapes=limits.shapes)
        if found := _failure(probe, term, rows[some], limits, points):
            return found
    return None


def affordable_points(cost: float) -> int:
    return _POINTS if 2 * _POINTS * cost <= _MOST_WORK else _POINTS // 4


def _unclear_at_a_glance(probe: Probe, limits: Limits) -> Array:
    """The rows, worst first, that stray from the tangent at points twice as far out as usual."""
    scores = 2 * stratified_scores(probe.dimensions, _GLANCE_POINTS)
    actual, tangent = probe.changes_at(scores)
    with np.errstate(all="ignore"):
        scale = abs(tangent).max(axis=1, keepdims=True) + 1e-300
        residuals = np.nan_to_num((actual - tangent) / scale, nan=np.inf, posinf=np.inf)
        residuals *= WARNING.end / limits.end
        stray = abs(residuals).max(axis=1)
        # Curvature at the limit strays by about 25% here.
        count = max(np.sum(stray > 0.15), min(np.sum(stray > 0.03), _MILD_ROWS))
        left, unclear = np.argsort(-stray, kind="stable")[:count], []
        while left.size:  # a row that strays just as a worse one does will fare as that one does
            unclear.append(left[0])
            left = left[1:][~(abs(residuals[left[1:]] - residuals[left[0]]).max(axis=1) < _ALIKE)]
    return np.array(unclear, dtype=np.intp)


def _failure(
    probe: Probe, term: Term, rows: Array | None, limits: Limits, points: int
) -> Failure | None:
    if not any(map(is_abrupt, probe.terms)):
        changes = probe.changes_at(near_and_far(probe.dimensions))
        with np.errstate(all="ignore"):
            if is_clear(*changes, limits.std, limits.end):
                return None
    found = departure(probe, points)
    severity = found.severity(limits)
    if not (severity > 1).any():
        return None
    severity = np.where(beyond_rounding(probe, found), severity, 0)
    if not (severity > 1).any():
        return None
    worst = int(np.nanargmax(severity))
    row = None if rows is None else rows[[worst]]
    if cancels_exactly(probe, term, row, found.row(worst)):
        return None
    return Failure(row, found.row(worst))


def cancels_exactly(probe: Probe, term: Term, row: Array | None, found: Departure) -> bool:
    """Whether what the probe saw comes from its own picture of sums, as in mean(x/mean(x)).

    It couples sums to each other, and to their rows, at first order only. Where errors cancel,
    what that leaves out is all there is to see. So a few true draws of all rows decide, unless
    there are steps, which so few could miss.
    """
    if not probe.bends or found.invalid_share > 1e-9:
        return False
    parts = upstream([term])
    is_lone = len(probe.entries) == len(sums_in(parts)) == 1
    if is_lone or any(map(is_abrupt, parts)) or (probe.shapes and shaped_noises(parts)):
        return False
    from symprop.methods.monte_carlo.resolution import tangent_of
    from symprop.methods.monte_carlo.sampler import Sampler, Scheme

    residual = term - Constant(evaluate([term])[0]) - tangent_of(term)
    source = Sampler([residual], 0, "numpy").rows(np.zeros(1, dtype=int) if row is None else row)
    draws = [source.draw(some, [Scheme()], {})[0] for some in blocks(_DECIDING_DRAWS, 16)]
    return bool(root_mean_square(np.hstack(draws)) < found.tangent_std / 50 + found.std / 1000)


def beyond_rounding(probe: Probe, found: Departure) -> Array:
    """sin(x)**2 + cos(x)**2 has no slope, yet it moves in the last digit."""
    floor = 8 * np.nan_to_num(evaluate([rounding_error(probe.term)], "numpy")[0].reshape(-1))
    moves = np.fmax(abs(found.std - found.tangent_std), found.end_shift) > floor
    return np.asarray(moves | (found.invalid_share > INVALID_LIMIT))


def _cost_of_routines(term: Term) -> float:
    return sum(p.routine.cost for p in upstream([term]) if isinstance(p, Call) and p.uncertain)


def _severity(term: Term, rows: Array, limits: Limits, points: int) -> Array:
    severity = np.zeros(len(rows))
    for some in blocks(len(rows), _POINTS_AT_ONCE // points):
        probe = Probe(term, rows[some], shapes=limits.shapes)
        found = departure(probe, points)
        severity[some] = np.where(beyond_rounding(probe, found), found.severity(limits), 0)
    return severity


def failing_by_far(term: Term, rows: Array | None) -> Array | None:
    """Where most of these rows fail, a glance at a few shows it, and spares the close look."""
    assert rows is not None
    few = rows[:: len(rows) // _MILD_ROWS + 1]
    found = few[_severity(term, few, WARNING, 2 * _GLANCE_POINTS) > 2]
    return found if found.size else None


def _fails(term: Term, rows: Array, limits: Limits) -> Array:
    """A glance settles the rows that fail by far, and of very many or costly rows, all."""
    severity = _severity(term, rows, limits, 2 * _GLANCE_POINTS)
    cost = _cost_of_routines(term)
    if (unclear := ~(severity > 1.5)).sum() > min(4 * MOST_ROWS, _CLOSE_WORK / (cost + 1)):
        return severity > 0.9
    severity[unclear] = _severity(term, rows[unclear], limits, _POINTS)
    return severity > 1


def failing_rows(term: Term, scores: Callable[[], Sequence[Term]], limits: Limits) -> Array:
    """Whether each flat row is beyond the limits. `scores` gives the screening's terms."""
    size = math.prod(term.shape)
    # No score knows where a routine bends.
    if size <= MOST_ROWS or _cost_of_routines(term) or not (ranked := scores()):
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
