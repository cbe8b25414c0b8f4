"""Propagate some terms, and tell the user of anything that they should know of the results."""

from collections.abc import Container, Iterable, Mapping

import numpy as np

from symprop.arrays import Array
from symprop.core.diagnosis import Fault, explain
from symprop.core.noise import Draw, Noise, Population, error_terms
from symprop.core.routines import NO_SLOPE
from symprop.core.source import Source
from symprop.core.terms import RowPicker, Term
from symprop.errors import (
    BadRow,
    DomainWarning,
    FitWarning,
    NonlinearityWarning,
    SympropError,
    listing,
    reissue,
    row_name,
    warn,
)
from symprop.joint.matching import draws_in, unmatched
from symprop.methods.base import TOTAL, Doubt, Method, Propagation, bent_valley
from symprop.methods.linear import FirstOrder
from symprop.methods.populations import has_repeated_rows

_ROWS_EXPLAINED = 12


def propagate_checked(
    terms: Mapping[str, Term],
    method: Method,
    nodes: Mapping[str, Term] | None = None,
    already_blamed: set[str] | None = None,
) -> tuple[Method, dict[str, Propagation]]:
    """The method used, and what it found. Given the model's `nodes`, a bad scalar is an error."""
    found = {name: method.propagate(term) for name, term in terms.items()}
    if method.check and not method.fallback and all(own.is_sound for own in found.values()):
        return method, found
    if method.fallback and not all(map(_suffices, found.values())):
        return propagate_checked(terms, method.fallback, nodes, already_blamed)
    _report_invalid(found, nodes)
    lost = {name: shares for name, own in found.items() if (shares := own.lost_draws()) is not None}
    report_undefined_draws(
        lost, "The figures describe the other draws; see .sampling.invalid_share."
    )
    _report_undetermined(found)
    _report_bent(found)
    if method.check and not method.fallback:
        doubts = {name: doubt for name, own in found.items() if (doubt := own.doubt())}
        _report_doubts(doubts, set() if already_blamed is None else already_blamed)
    return method, found


def check_shape(name: str, propagation: Propagation, method: Method, kind: str = TOTAL) -> None:
    """For a quantity whose interval, quantile or probability is about to be given."""
    if method.check and (doubt := propagation.doubt_of_shape(kind)):
        warn(NonlinearityWarning, f"{name!r} {doubt.finding}", names=(name,), methods=doubt.methods)


def check_specimens(term: Term) -> None:
    """For a term whose rows are about to be combined."""
    errors = error_terms([unmatched({0: term}, draws_in([term]))[0]])
    draws: dict[Population, list[Draw]] = {}
    for draw in dict.fromkeys(error.draw for error in errors if isinstance(error, Noise)):
        draws.setdefault(draw.population, []).append(draw)
    for population, own in draws.items():
        if population.warn_of_repeats:
            chosen = np.concatenate([draw.copies.ravel() for draw in own])
            if has_repeated_rows(Draw(population, chosen)):
                warn_of_repeats(population.source)


def warn_of_repeats(scatter: Source) -> None:
    warn(
        FitWarning,
        f"Some rows have the same features, yet {scatter.label!r} is taken as independent "
        "between them. If they are one specimen, pass groups=<column> to propagate. If they are "
        "separate specimens, pass groups=False.",
    )


def _suffices(first: Propagation) -> bool:
    assert isinstance(first, FirstOrder)
    return not first.rows_without_a_slope().size and first.suffices()


def _report_invalid(found: Mapping[str, Propagation], nodes: Mapping[str, Term] | None) -> None:
    """One warning for all bad rows."""
    counts: dict[str, tuple[int, int]] = {}
    examples: list[BadRow] = []
    for name, propagation in found.items():
        if propagation.invalid is None:
            continue
        shape, bad = propagation.term.shape, np.flatnonzero(propagation.invalid)
        counts[name] = len(bad), propagation.invalid.size
        for row in np.unique(bad[np.linspace(0, len(bad) - 1, _ROWS_EXPLAINED).astype(int)]):
            node, kind, reason = _fault(propagation, RowPicker(shape, row))
            node = node or name
            if nodes is not None and not (shape and nodes.get(node, propagation.term).shape):
                message = f"{name!r} has no value. In {node!r}, {reason}."
                raise SympropError(message, methods=_methods_for([kind]))
            examples.append(BadRow(node, kind, row_name(row, shape), reason))
    if counts:
        reissue([bad_rows_warning(counts, examples)])


def bad_rows_warning(
    counts: Mapping[str, tuple[int, int]], examples: Iterable[BadRow]
) -> DomainWarning:
    """`counts` has each node's bad rows and all its rows. One example of each cause is shown."""
    causes: dict[tuple[str, str], BadRow] = {}
    for example in examples:
        causes.setdefault((example.node, example.kind), example)
    shown = tuple(causes.values())[:4]
    return DomainWarning(
        f"No result in {counted_rows(counts)}; they are NaN, and .valid is False there. "
        + " ".join(f"In {node!r}, {row}: {reason}." for node, _, row, reason in shown),
        names=tuple(counts),
        counts=counts,
        examples=shown,
        methods=_methods_for([example.kind for example in shown]),
    )


def counted_rows(counts: Mapping[str, tuple[int, int]]) -> str:
    shown = [f"{some:,} of {rows:,} rows of {name!r}" for name, (some, rows) in counts.items()]
    return ", ".join(shown[:5])


def _methods_for(kinds: Container[str]) -> tuple[str, ...]:
    return ("montecarlo",) if NO_SLOPE in kinds else ()


def _fault(propagation: Propagation, pick: RowPicker) -> Fault:
    fault = explain(propagation.required_terms, pick)
    # Monte Carlo needs no slope, so that is never why it fails.
    if propagation.method == "montecarlo" and fault.kind == NO_SLOPE:
        reason = "almost all draws lie outside the domain. Check the inputs' ranges"
        return Fault(fault.node, "draws", reason)
    return fault


def report_undefined_draws(
    shares: Mapping[str, Array], consequence: str = "The figures describe the other draws."
) -> None:
    """`shares` has each row's share of draws without a value, or NaN if it has too few others."""
    sentences, counts = [], {}
    for name, own in shares.items():
        if not own.any():
            continue
        extent = f"{100 * np.nan_to_num(own, nan=1).max():.3g}% of the draws"
        if own.shape:
            counts[name] = some, rows = int(np.count_nonzero(own)), own.size
            extent = f"up to {extent} in {some:,} of {rows:,} rows"
        sentences.append(f"For {name!r}, {extent} lie outside a formula's domain.")
    if sentences:
        warn(DomainWarning, " ".join([*sentences[:3], consequence]), counts=counts)


def _report_undetermined(found: Mapping[str, Propagation]) -> None:
    for name, propagation in found.items():
        fits = [source.label for source in propagation.sources if source.undetermined is not None]
        if fits and np.isinf(propagation.std(TOTAL)).any():
            warn(
                FitWarning,
                f"The uncertainty of {name!r} cannot be estimated, and is given as infinite: it "
                f"depends on what the data of {listing(fits)} do not determine. See the fit's "
                "summary, and fix a parameter or add data.",
                names=(name,),
            )


def _report_bent(found: Mapping[str, Propagation]) -> None:
    drawn = [name for name, own in found.items() if own.method == "montecarlo"]
    if names := tuple(name for name in drawn if found[name].is_bent):
        cause = bent_valley([source for source in found[names[0]].sources if source.is_bent])
        warn(FitWarning, f"Monte Carlo may be wrong for {listing(names)}: {cause}", names=names)


def _report_doubts(doubts: Mapping[str, Doubt], already_blamed: set[str]) -> None:
    new = {name: doubt for name, doubt in doubts.items() if doubt.node not in already_blamed}
    already_blamed.update(doubt.node for doubt in doubts.values())
    if new:
        (name, doubt), *others = new.items()
        also = f" So it is with {listing(name for name, _ in others)}." if others else ""
        message = f"{name!r} {doubt.finding}{also} {doubt.advice}".rstrip()
        warn(NonlinearityWarning, message, names=tuple(new), methods=doubt.methods)
