"""What the check says of a failure: how large it is, which node bends, and for which sources."""

import math
from typing import TypeGuard

import numpy as np

from symprop.arrays import Array, blocks, take_rows
from symprop.core.chain_rule import adjoints, slopes
from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise, error_terms, sources_of
from symprop.core.replay import Replay
from symprop.core.routines import Output
from symprop.core.source import Source
from symprop.core.terms import Apply, RowSum, Term
from symprop.errors import listing, row_name
from symprop.methods.base import Doubt, bent_valley
from symprop.methods.linearity.points import stratified_scores
from symprop.methods.linearity.probe import Probe, shaped_noises
from symprop.methods.linearity.verdict import (
    INVALID_LIMIT,
    ROWS_AT_ONCE,
    WARNING,
    Departure,
    Failure,
    affordable_points,
    beyond_rounding,
    cancels_exactly,
    departure,
)

_POINTS = 128
_MOST_SOURCES_TRIED = 24


def doubt_of_curvature(term: Term, failure: Failure) -> Doubt:
    return _blamed(term, failure.row, _finding(failure.departure))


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


def _blamed(term: Term, row: Array | None, finding: str, order: str = "first") -> Doubt:
    node, sources = _most_nonlinear_node(Probe(term, row))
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
    for some in blocks(1 if rows is None else len(rows), ROWS_AT_ONCE):
        chosen = None if rows is None else rows[some]
        probe = Probe(term, chosen)
        found = departure(probe, 4 * affordable_points(4 * probe.cost * probe.count))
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
            if not cancels_exactly(probe, term, row, expected.row(worst)):
                return _blamed(term, row, _finding(expected.row(worst), "its mean"), "second")
    return None


def _most_nonlinear_node(probe: Probe) -> tuple[str, dict[Source, str]]:
    """For a probe of one row: the node, and how to name each source."""
    errors = probe.errors(1.5 * stratified_scores(probe.dimensions, _POINTS))
    with np.errstate(all="ignore"):
        term = _most_bent(probe, errors)
        if isinstance(term, RowSum):
            summand = term.args[0]
            return _most_nonlinear_node(
                Probe(summand, term.rows.reshape(-1)[:1] if summand.shape else None)
            )
        return term.node or probe.term.node, _responsible(probe, errors, term)


def _most_bent(probe: Probe, errors: dict[Term, Array]) -> Term:
    """The term whose own departure from its tangent weighs most at the end, or first fails."""
    weights = adjoints(probe.term)
    local = {term: slopes(term) for term in weights if isinstance(term, Apply | Output)}
    moving = [term for term in probe.terms if isinstance(term, Apply | Output) or term in errors]
    replay = Replay(moving, errors, "numpy", forgiving=True)
    drawn = dict(zip(moving, replay.run(probe.values(errors), careful=False), strict=True))
    fixed = [*moving, *weights.values(), *(slope for own in local.values() for _, slope in own)]
    nominal = dict(zip(fixed, evaluate(fixed, "numpy"), strict=True))
    sizes: dict[Term, float] = {}
    valid = np.isfinite(drawn[probe.term])
    for term in moving:
        if not valid.all() and (~np.isfinite(drawn[term]) & ~valid).any():
            return term
        if term in local:
            steps = [nominal[slope] * (drawn[arg] - nominal[arg]) for arg, slope in local[term]]
            tangent = sum(map(np.nan_to_num, steps))  # a branch not taken may be undefined
            own = drawn[term] - nominal[term] - tangent
        elif isinstance(term, RowSum) and term in weights:
            own = probe.bends[term].at(errors[term])
        else:
            continue
        sizes[term] = float(np.nan_to_num(abs(nominal[weights[term]] * own)).mean())
    return max(sizes, key=sizes.__getitem__, default=probe.term)


def _responsible(probe: Probe, errors: dict[Term, Array], bent: Term) -> dict[Source, str]:
    """The sources without which much of the departure goes."""

    def stray(values: dict[Term, Array]) -> float:
        actual, tangent = probe.changes(values, _POINTS)
        invalid = ~np.isfinite(actual)
        return float(invalid.mean() if fails else abs(actual - tangent)[~invalid].mean())

    fails = not np.isfinite(probe.changes(errors, _POINTS)[0]).all()
    whole = stray(errors)
    upstream = sources_of([bent])
    direct = {entry: entry.source for entry in probe.entries if not isinstance(entry, RowSum)}
    effect = dict.fromkeys(upstream, 0.0)
    for entry, source in direct.items():
        if source in effect:
            effect[source] += float(np.sum(abs(probe.slopes.get(entry, np.zeros(())))))
    left = {
        source: stray({**errors, **{e: np.zeros(()) for e, own in direct.items() if own == source}})
        for source in sorted(upstream, key=lambda source: -effect[source])[:_MOST_SOURCES_TRIED]
    }
    ranked = sorted(left, key=left.__getitem__)
    decisive = [source for source in ranked if left[source] < 0.75 * whole]

    def members_at_fault(source: Source) -> list[str]:
        own = {e: source.members[e.member] for e in direct if _is_member(e, source)}
        if not 1 < len(own) <= _MOST_SOURCES_TRIED:
            return []
        without = {name: stray({**errors, e: np.zeros(())}) for e, name in own.items()}
        return [
            name
            for name in sorted(without, key=without.__getitem__)
            if without[name] < 0.75 * whole
        ]

    return {
        source: f"{source.label} (mostly {', '.join(members[:3])})" if members else source.label
        for source in (decisive or ranked)
        for members in [members_at_fault(source) if source in decisive else []]
    }


def _is_member(entry: Term, source: Source) -> TypeGuard[Noise]:
    return isinstance(entry, Noise) and entry.source == source and bool(source.members)
