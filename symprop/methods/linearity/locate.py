"""Which node bends, and over the range of which sources."""

from typing import TypeGuard

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import adjoints, slopes
from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise, sources_of
from symprop.core.replay import Replay
from symprop.core.routines import Output
from symprop.core.source import Source
from symprop.core.terms import Apply, RowSum, Term
from symprop.methods.linearity.points import stratified_scores
from symprop.methods.linearity.probe import Probe

_POINTS = 128
_MOST_SOURCES_TRIED = 24


def most_nonlinear_node(probe: Probe) -> tuple[str, dict[Source, str]]:
    """For a probe of one row: the node, and how to name each source."""
    errors = probe.errors(1.5 * stratified_scores(probe.dimensions, _POINTS))
    with np.errstate(all="ignore"):
        term = _most_bent(probe, errors)
        if isinstance(term, RowSum):
            summand = term.args[0]
            return most_nonlinear_node(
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
