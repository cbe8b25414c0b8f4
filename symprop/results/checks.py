"""Propagate some terms, and tell the user of anything that they should know of the results."""

from collections.abc import Mapping

import numpy as np

from symprop.core.diagnosis import explain
from symprop.core.noise import Noise, error_terms
from symprop.core.source import Source
from symprop.core.terms import RowPicker, Term
from symprop.errors import (
    DomainWarning,
    FitWarning,
    NonlinearityWarning,
    SympropError,
    listing,
    warn,
)
from symprop.methods.base import TOTAL, Doubt, Method, Propagation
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
    if method.fallback and any(_lacks_only_a_slope(own) or own.doubt() for own in found.values()):
        return propagate_checked(terms, method.fallback, nodes, already_blamed)
    _report_invalid(found, nodes)
    _report_undetermined(found)
    if method.check and not method.fallback:
        doubts = {name: doubt for name, own in found.items() if (doubt := own.doubt())}
        _report_doubts(doubts, set() if already_blamed is None else already_blamed)
    return method, found


def check_specimens(term: Term) -> None:
    """For a term whose rows are about to be combined."""
    errors = error_terms([term])
    for draw in dict.fromkeys(error.draw for error in errors if isinstance(error, Noise)):
        if draw.population.warn_of_repeats and has_repeated_rows(draw):
            warn_of_repeats(draw.source)


def warn_of_repeats(scatter: Source) -> None:
    warn(
        FitWarning,
        f"Some rows have the same features, yet {scatter.label!r} is taken as independent "
        "between them. If they are one specimen, pass groups=<column> to propagate. If they are "
        "separate specimens, pass groups=False.",
    )


def _lacks_only_a_slope(propagation: Propagation) -> bool:
    invalid = propagation.invalid
    return invalid is not None and bool((invalid & np.isfinite(propagation.nominal)).any())


def _report_invalid(found: Mapping[str, Propagation], nodes: Mapping[str, Term] | None) -> None:
    """One warning for all bad rows and draws."""
    counts: dict[str, tuple[int, int]] = {}
    causes: dict[tuple[str, str], str] = {}
    for name, propagation in found.items():
        if propagation.invalid is None:
            continue
        shape, bad = propagation.term.shape, np.flatnonzero(propagation.invalid)
        counts[name] = len(bad), propagation.invalid.size
        for row in np.unique(bad[np.linspace(0, len(bad) - 1, _ROWS_EXPLAINED).astype(int)]):
            node, cause = _cause(propagation, RowPicker(shape, row))
            node = node or name
            if nodes is not None and not (shape and nodes.get(node, propagation.term).shape):
                raise SympropError(f"{name!r} has no value. In {node!r}, {cause}.")
            place = ", ".join(map(str, np.unravel_index(row, shape))) if shape else "0"
            example = f"In {node!r}, row {place}: {cause}."
            causes.setdefault((node, cause.partition("(")[0]), example)
    sentences = list(causes.values())[:4]
    if counts:
        shown = [f"{bad:,} of {rows:,} rows of {name!r}" for name, (bad, rows) in counts.items()]
        listed = ", ".join(shown[:5])
        sentences.insert(0, f"No result in {listed}; they are NaN, and .valid is False there.")
    lost = [(name, text) for name, own in found.items() if (text := own.lost_draws())]
    sentences += [f"For {name!r}, {text}" for name, text in lost[:3]]
    if sentences:
        warn(DomainWarning, " ".join(sentences), counts=counts)


def _cause(propagation: Propagation, pick: RowPicker) -> tuple[str, str]:
    node, cause = explain(propagation.required_terms, pick)
    # Monte Carlo needs no slope, so that is never why it fails.
    if propagation.method == "montecarlo" and "method='montecarlo'" in cause:
        return node, "almost all draws lie outside the domain. Check the inputs' ranges"
    return node, cause


def _report_undetermined(found: Mapping[str, Propagation]) -> None:
    for name, propagation in found.items():
        fits = [source.label for source in propagation.sources if source.undetermined is not None]
        if fits and np.isinf(propagation.std(TOTAL)).any():
            warn(
                FitWarning,
                f"The uncertainty of {name!r} cannot be estimated, and is given as infinite: it "
                f"depends on what the data of {listing(fits)} do not determine. See the fit's "
                "summary, and fix a parameter or add data.",
            )


def _report_doubts(doubts: Mapping[str, Doubt], already_blamed: set[str]) -> None:
    new = {name: doubt for name, doubt in doubts.items() if doubt.node not in already_blamed}
    already_blamed.update(doubt.node for doubt in doubts.values())
    if new:
        (name, doubt), *others = new.items()
        also = f" So it is with {listing(name for name, _ in others)}." if others else ""
        warn(NonlinearityWarning, f"{name!r} {doubt.finding}{also} {doubt.advice}")
