"""How variance passes from the sources through a model's nodes, at first order.

The flow through a node or an edge is the variance that is left when every other way to the result
is held still, as in a budget by nodes. Flows that cancel later can exceed the whole.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import TypeAlias

from symprop.core.noise import FieldError, Noise, error_terms
from symprop.core.rewriting import substitute
from symprop.core.source import KINDS, Source, unique_labels
from symprop.core.terms import Term, upstream, zeros
from symprop.errors import SympropError
from symprop.methods.linear import FirstOrder
from symprop.results.budgeting import spread
from symprop.results.estimate import Estimate

MOST_SOURCES, MOST_NODES, MOST_STEPS = 10, 14, 6

# A share of the result's variance, for each kind.
Shares: TypeAlias = dict[str, float]


@dataclass(frozen=True)
class Station:
    name: str
    shares: Shares
    # For sources, their kind, or "" if they differ. None marks a node that they pass through.
    kind: str | None = None


@dataclass(frozen=True)
class Flow:
    stations: dict[Hashable, Station]
    edges: dict[tuple[Hashable, Hashable], Shares]
    skipped: int  # nodes, whose flow is in the edges that pass them


def variance_flow(estimate: Estimate) -> Flow:
    root, whole = estimate._root, FirstOrder(estimate._term, "numpy")
    std = spread(whole)
    if not 0 < std < math.inf:
        raise SympropError(
            f"{estimate.name!r} has no known variance at first order, so there is no flow to draw. "
            "See its .budget(), or Model.plot() for the graph alone."
        )
    bypasses: dict[Term, Term] = {error: zeros(error.shape) for error in error_terms([root])}
    still = substitute([root], bypasses)

    def shares(replacements: dict[Term, Term]) -> Shares:
        alone = FirstOrder(estimate._with_replaced({**bypasses, **replacements}), "numpy")
        return {kind: (spread(alone, kind) / std) ** 2 for kind in KINDS}

    names = _named_nodes(estimate)
    shown = _nearest(root, names)
    entrances, stations = _entrances(whole, std)
    edges: dict[tuple[Hashable, Hashable], Shares] = {}
    for node in shown:
        name = estimate.name if node is root else names[node]
        stations[node] = Station(name, shares({node: node}))
        feeders = _feeders(node, shown)
        ways: dict[Hashable, dict[Term, Term]] = {}
        for term in feeders:
            start = entrances[term.source] if isinstance(term, Noise | FieldError) else term
            ways.setdefault(start, {})[term] = term
        held = {term: still[term] for term in feeders}
        for start, live in ways.items():
            edges[start, node] = shares({node: substitute([node], held | live)[node]})
    return Flow(stations, edges, len(names.keys() - set(shown)))


def _named_nodes(estimate: Estimate) -> dict[Term, str]:
    """Uncertain nodes on the way to the estimate, but for inputs that their source stands for."""
    used = set(upstream([estimate._root]))
    names = {
        term: name for name, term in estimate._terms.items() if term.uncertain and term in used
    }

    def is_plain_input(term: Term) -> bool:
        first, *others = _feeders(term, names) or [term]
        return not others and isinstance(first, Noise) and first.source.label == names[term]

    return {term: name for term, name in names.items() if not is_plain_input(term)}


def _feeders(node: Term, nodes: Collection[Term]) -> list[Term]:
    """The errors and the nodes that reach it directly."""

    def is_end(term: Term) -> bool:
        return term is not node and (term in nodes or isinstance(term, Noise | FieldError))

    reached = upstream(
        [node], lambda term: term.args if term.uncertain and not is_end(term) else ()
    )
    return [term for term in reached if is_end(term)]


def _nearest(root: Term, nodes: Collection[Term]) -> list[Term]:
    """As many nodes as a picture has room for, from the result backwards."""
    steps = {root: 0}
    shown: list[Term] = []
    for term in reversed(upstream([root])):
        if term in steps and len(shown) < MOST_NODES and steps[term] < MOST_STEPS:
            shown.append(term)
            for feeder in _feeders(term, nodes):
                if feeder in nodes:
                    steps[feeder] = max(steps.get(feeder, 0), steps[term] + 1)
    return shown


def _entrances(
    whole: FirstOrder, std: float
) -> tuple[dict[Source, Hashable], dict[Hashable, Station]]:
    """Each source's station. The smallest of many share one."""
    deviations, labels = whole.source_deviations(), unique_labels(whole.sources)
    ranked = sorted(deviations, key=lambda source: -deviations[source])
    count = len(ranked) if len(ranked) <= MOST_SOURCES + 1 else MOST_SOURCES
    groups = [(source,) for source in ranked[:count]] + [tuple(ranked[count:])]
    stations: dict[Hashable, Station] = {}
    for group in filter(None, groups):
        shares = dict.fromkeys(KINDS, 0.0)
        for source in group:
            shares[source.kind] += (deviations[source] / std) ** 2
        name = labels[group[0]] if len(group) == 1 else f"{len(group):,} more"
        alike = all(source.kind == group[0].kind for source in group)
        stations[group] = Station(name, shares, group[0].kind if alike else "")
    return {source: group for group in groups for source in group}, stations
