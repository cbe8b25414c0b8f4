"""The linearity check: does the tangent describe the term over the range of its inputs?"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, Shape, blocks, take_rows
from symprop.core.chain_rule import Entry
from symprop.core.evaluation import evaluate
from symprop.core.noise import error_terms
from symprop.core.prepared import Prepared
from symprop.core.terms import Constant, Term, upstream
from symprop.errors import listing, row_name
from symprop.methods.base import Doubt, bent_valley, root_mean_square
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
_ROWS_AT_ONCE, _DECIDING_DRAWS = 16, 64
_MILD_ROWS = 4  # of the rows that stray only a little, this many get a closer look
_MOST_WORK = 500_000_000  # elementary operations in routines
_ALIKE = 0.03  # of the tangent's reach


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
    (low, high), (start, stop) = (
        values[rows, order[rows, [upper - 1, upper]]],
        levels[rows, [upper - 1, upper]],
    )
    ends = low + (high - low) * ((tails - start) / (stop - start)).clip(0, 1)
    scale = np.ptp(values[rows, order[:, [0, -1]]], axis=1) + 1e-300
    deviations /= scale[:, None]
    std = scale * np.sqrt(np.vecdot(deviations * deviations, weights))
    return mean, std, ends


class Failure(NamedTuple):
    row: Array | None  # its one flat row, or None for a scalar
    departure: Departure


def doubt_of_curvature(term: Term, failure: Failure) -> Doubt:
    return blamed(term, failure.row, _finding(failure.departure))


def doubt_of_shape(term: Term, failure: Failure) -> Doubt:
    """For a term that fails only for its inputs' shapes."""
    probe = Probe(term, failure.row)
    shaped = shaped_noises(error_terms([probe.term]))
    shaped.sort(key=lambda noise: -abs(probe.slopes.get(noise, np.zeros(()))).max())
    shift = failure.departure.end_shift / failure.departure.tangent_std
    source = shaped[0].source
    return Doubt(
        term.node,
        f"is not normally distributed{_place(term, failure.row)}, because of the shape of "
        f"{source.label!r}. Its standard deviation holds, but an end of its first-order 95% "
        f"interval is off by {shift:.2g} standard deviations.",
        methods=("montecarlo",),
    )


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
    cost, points = probe.cost, _affordable(_POINTS, probe.cost * _MILD_ROWS)
    if probe.count * (len(probe.terms) + cost // 100) <= _GLANCE_FROM_WORK:
        return _failure(probe, term, rows, limits, points)
    unclear = _unclear_at_a_glance(probe, limits)
    if rows is None:
        return _failure(probe, term, rows, limits, points) if unclear.size else None
    rows = rows[unclear[: max(int(_MOST_WORK / (2 * points * cost + 1)), _MILD_ROWS)]]
    # Where first order fails at all, the worst rows nearly always show it.
    first = min(len(rows), _MILD_ROWS)
    for some in [*blocks(first, first), *blocks(len(rows), _ROWS_AT_ONCE, first)]:
        probe = Probe(term, rows[some], shapes=limits.shapes)
        if found := _failure(probe, term, rows[some], limits, points):
            return found
    return None


def _affordable(points: int, cost: float) -> int:
    return points if 2 * points * cost <= _MOST_WORK else points // 4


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
    if _cancels_exactly(probe, term, row, found.row(worst)):
        return None
    return Failure(row, found.row(worst))


def _cancels_exactly(probe: Probe, term: Term, row: Array | None, found: Departure) -> bool:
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


def _finding(found: Departure, shifted: str = "an end of the 95% interval") -> str:
    faults = []
    tangent_std, std = float(found.tangent_std), float(found.std)
    if found.invalid_share > INVALID_LIMIT:
        faults.append(f"{found.invalid_share:.0%} of the inputs' range lies outside the domain")
    if std > 100 * tangent_std:
        faults.append(f"the standard deviation is about {std:.2g}, not {tangent_std:.2g}")
    elif tangent_std and math.isfinite(std):
        if abs(change := std / tangent_std - 1) > WARNING.std / 2:
            size = f"{change + 1:.2g} times as large" if change > 1 else f"{abs(change):.0%}"
            direction = "" if change > 1 else " larger" if change > 0 else " smaller"
            faults.append(f"the true standard deviation is about {size}{direction}")
        if (shift := found.end_shift / tangent_std) > WARNING.end / 2:
            faults.append(f"{shifted} is off by {shift:.2g} standard deviations")
    return ", and ".join(faults) or "it steps away from its value"


def blamed(term: Term, row: Array | None, finding: str, order: str = "first") -> Doubt:
    from symprop.methods.linearity.locate import most_nonlinear_node

    node, sources = most_nonlinear_node(Probe(term, row))
    finding = (
        f"described by {order} order{_place(term, row)}: {finding}. The cause is {node!r}, over "
        f"the range of {listing(sources.values(), 4)}."
    )
    if (chief := next(iter(sources), None)) and chief.is_bent:
        return Doubt(node, f"may not be {finding}", advice=f"However, {bent_valley([chief])}")
    return Doubt(node, f"is not {finding}", methods=("montecarlo", "auto"))


def _place(term: Term, row: Array | None) -> str:
    if row is None:
        return ""
    return f" in {row_name(row[0], term.shape)}, at least"


def doubt_of_second_order(term: Term, rows: Array | None, mean: Array, std: Array) -> Doubt | None:
    """Against the mean and standard deviation given. Its interval is symmetric by design."""
    nominal = evaluate([term])[0]
    for some in blocks(1 if rows is None else len(rows), _ROWS_AT_ONCE):
        chosen = None if rows is None else rows[some]
        probe = Probe(term, chosen)
        found = departure(probe, _affordable(4 * _POINTS, probe.cost * probe.count))
        flat = np.zeros(1, dtype=int) if chosen is None else chosen
        shift, claimed = (take_rows(own, term.shape, flat) for own in (mean - nominal, std))
        expected = found._replace(tangent_std=claimed + 0 * found.std)
        expected = expected._replace(end_shift=abs(found.mean_shift - shift))
        bends = beyond_rounding(probe, found) & beyond_rounding(probe, expected)
        severity = np.where(bends, expected.severity(), 0)
        # The probe's own standard deviation is less sure where the tangent explains little of it.
        if (severity > 1.5).any():
            worst = int(np.nanargmax(severity))
            row = None if chosen is None else chosen[[worst]]
            if not _cancels_exactly(probe, term, row, expected.row(worst)):
                return blamed(term, row, _finding(expected.row(worst), "its mean"), "second")
    return None
