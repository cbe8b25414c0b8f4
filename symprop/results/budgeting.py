"""The ways to split a variance into the lines of a budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise, error_terms, sources_of
from symprop.core.source import KINDS, Source, unique_labels
from symprop.core.terms import Constant, Term, upstream, zeros
from symprop.errors import SympropError, suggestion
from symprop.methods.adaptive import Mended
from symprop.methods.base import TOTAL, Propagation, root_mean_square
from symprop.methods.linear import FirstOrder
from symprop.methods.summaries import RowSummary, summarise
from symprop.results.budget import Line, combined


def kind_totals(propagation: Propagation) -> dict[str, float]:
    return {kind: spread(propagation, kind) for kind in KINDS}


def of_sources(propagation: Propagation, by: Any) -> list[Line]:
    if isinstance(by, Mapping):
        return by_groups(propagation, by)
    if isinstance(by, str) and by == "source":
        return by_source(propagation)
    if isinstance(by, str) and by == "kind":
        return [Line(kind, std, kind) for kind, std in kind_totals(propagation).items()]
    raise SympropError(
        f"by={by!r} is unknown. Use 'source', 'kind', a dict of groups of sources, or a list of "
        "nodes."
    )


def by_source(propagation: Propagation) -> list[Line]:
    deviations = propagation.source_deviations()
    members = _member_lines(propagation.first if isinstance(propagation, Mended) else propagation)
    lines = []
    for source, label in unique_labels(propagation.sources).items():
        own, std = members.get(source, []), deviations[source]
        if len(source.members) > 1 and own:
            cross = _left_over(std, own)
            beneath = [*own, Line("correlation", cross)] if len(own) > 1 else own
            # Undetermined members have no errors of their own, even where the whole has one.
            determined = std < math.inf and source.undetermined is None
            shown = beneath if isinstance(propagation, FirstOrder) and determined else []
            lines.append(Line(label, std, source.kind, members=shown))
        elif len(own) == 1 and not source.role:
            lines.append(replace(own[0], label=label, contribution=std, kind=source.kind))
        else:
            lines.append(Line(label, std, source.kind))
    return _ranked(lines) + _remainder(propagation, lines)


def _member_lines(propagation: Propagation) -> dict[Source, list[Line]]:
    """Each input's value, uncertainty and slope, where its rows agree on them."""
    noises: dict[tuple[Source, int], list[Noise]] = {}
    for error in error_terms([propagation.term]):
        if isinstance(error, Noise) and (error.source.members or not error.source.role):
            noises.setdefault((error.source, error.member), []).append(error)
    parts: list[tuple[list[Term], bool]] = [([], False)] * len(noises)
    slopes = iter(list[RowSummary]())
    if isinstance(propagation, FirstOrder):
        parts = [propagation.contributions.of_member(*key) for key in noises]
        slopes = iter(propagation.summarise([part for own, _ in parts for part in own]))
    inputs = iter(_input_summaries([n for own in noises.values() for n in own], propagation.engine))
    lines: dict[Source, list[Line]] = {}
    for ((source, member), entering), (own, signed) in zip(noises.items(), parts, strict=True):
        # Several elements of one input may enter a row, as the points of a table do.
        centres, deviations = zip(*(next(inputs) for _ in entering), strict=True)
        deviation, values = deviations[0], {centre.common for centre in centres}
        typical = math.hypot(*(one.root_mean_square for one in deviations)) / len(deviations) ** 0.5
        summaries = [next(slopes) for _ in own]
        slope = summaries[0].common if signed else None
        # The standardised members of a fit need not have unit variance.
        scale = 1.0 if source.factor is None else float(np.linalg.norm(source.factor[member]))
        lines.setdefault(source, []).append(
            Line(
                source.members[member] if source.members else source.label,
                scale * math.hypot(*(summary.root_mean_square for summary in summaries)),
                value=values.pop() if len(values) == 1 else None,
                unit=source.units[member] if source.units else "",
                std=scale * typical,
                sensitivity=slope / deviation.common
                if slope is not None and deviation.common
                else None,
            )
        )
    return lines


def _input_summaries(noises: Sequence[Noise], engine: str) -> list[tuple[RowSummary, RowSummary]]:
    """Each input's centre and deviation over its own rows, which a sum may have left behind."""
    by_shape: dict[Any, list[Term]] = {}
    for noise in noises:
        for term in (noise.centre, noise.deviation):
            by_shape.setdefault(term.shape, []).append(term)
    found = {
        term: summary
        for shape, terms in by_shape.items()
        for term, summary in zip(terms, summarise(terms, shape, engine), strict=True)
    }
    return [(found[noise.centre], found[noise.deviation]) for noise in noises]


def by_groups(propagation: Propagation, groups: Mapping[str, Any]) -> list[Line]:
    deviations, labels = propagation.source_deviations(), unique_labels(propagation.sources)
    grouped = {name: find_sources(named, labels) for name, named in groups.items()}
    placed: dict[Source, str] = {}
    for name, sources in grouped.items():
        for source in sources:
            if source in placed:
                raise SympropError(
                    f"The source {labels[source]!r} is in {placed[source]!r} and again in "
                    f"{name!r}. Name each source once."
                )
            placed[source] = name
    if rest := [source for source in labels if source not in placed]:
        grouped.setdefault("other", []).extend(rest)
    lines = [
        Line(name, combined([deviations[source] for source in own]), _shared_kind(own))
        for name, own in grouped.items()
    ]
    return _ranked(lines) + _remainder(propagation, lines)


def find_source(label: Any, labels: Mapping[Source, str]) -> Source:
    for source, own in labels.items():
        if isinstance(label, str) and label == own:
            return source
    for source, group in labels.items():
        if label in (*source.members, *source.subjects):
            raise SympropError(f"{label!r} is part of the source {group!r}. Use that name.")
    hint = suggestion(label, labels.values())
    raise SympropError(f"{label!r} is no source of this estimate. {hint}")


def find_sources(named: Any, labels: Mapping[Source, str]) -> list[Source]:
    """Of one label, or of several."""
    several = isinstance(named, Iterable) and not isinstance(named, str)
    return [find_source(label, labels) for label in (named if several else [named])]


def by_nodes(
    propagation: Propagation,
    nodes: Mapping[str, Term],
    root: Term,
    with_replaced: Callable[[dict[Term, Term]], Propagation],
) -> list[Line]:
    """Each node's line is the variance that is left when every other way in is held still."""
    names = {term: name for name, term in nodes.items()}
    for name, term in nodes.items():
        for earlier in upstream(term.args):
            if earlier in names:
                raise SympropError(
                    f"{names[earlier]!r} is upstream of {name!r}, so its variance would count "
                    "twice. Keep one of the two in the list."
                )
    held: dict[Term, Term] = {term: Constant(evaluate([term])[0]) for term in nodes.values()}
    bypasses: dict[Term, Term] = {error: zeros(error.shape) for error in error_terms([root])}
    lines = []
    for name, term in nodes.items():
        alone = with_replaced({**bypasses, **held, term: term})
        lines.append(Line(name, spread(alone), _shared_kind(sources_of([term]))))
    lines = [*_ranked(lines), Line("other", spread(with_replaced(held)))]
    cross = _left_over(spread(propagation), lines)
    return [*lines[:-1], Line("correlation", cross), lines[-1]]


def spread(propagation: Propagation, kind: str = TOTAL) -> float:
    return root_mean_square(np.asarray(propagation.std(kind)))


def _left_over(whole: float, lines: list[Line]) -> float:
    """The signed root of the variance that the lines do not account for."""
    rest = combined([whole, *(-line.contribution for line in lines)])
    largest = max([whole, *(abs(line.contribution) for line in lines)])
    return rest if abs(rest) > 1e-7 * largest else 0.0  # the root of rounding


def _shared_kind(sources: list[Source]) -> str:
    kinds = {source.kind for source in sources}
    return "both" if len(kinds) > 1 else "".join(kinds)


def _ranked(lines: list[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: -line.contribution)


def _remainder(propagation: Propagation, lines: list[Line]) -> list[Line]:
    if propagation.remainder_label is None:
        return []
    return [Line(propagation.remainder_label, _left_over(spread(propagation), lines))]
