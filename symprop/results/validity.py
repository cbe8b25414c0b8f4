"""Telling the user of rows that have no result, or no known uncertainty."""

from collections.abc import Mapping

import numpy as np

from symprop.errors import DomainWarning, FitWarning, SympropError, listing, warn
from symprop.graph.terms import RowPicker, Term
from symprop.kernels.diagnosis import explain
from symprop.methods.base import TOTAL, Propagation

_ROWS_EXPLAINED = 12


def report_invalid(found: Mapping[str, Propagation], terms: Mapping[str, Term] | None) -> None:
    """One warning for all bad rows. Given the nodes' `terms`, a bad scalar is an error."""
    counts: dict[str, tuple[int, int]] = {}
    causes: dict[tuple[str, str], str] = {}
    for name, propagation in found.items():
        if propagation.invalid is None:
            continue
        shape, bad = propagation.term.shape, np.flatnonzero(propagation.invalid)
        counts[name] = len(bad), propagation.invalid.size
        for row in np.unique(bad[np.linspace(0, len(bad) - 1, _ROWS_EXPLAINED).astype(int)]):
            node, cause = explain(propagation.required_terms, RowPicker(shape, row))
            node = node or name
            if terms is not None and not (shape and terms.get(node, propagation.term).shape):
                raise SympropError(f"{name!r} has no value. In {node!r}, {cause}.")
            place = ", ".join(map(str, np.unravel_index(row, shape))) if shape else "0"
            example = f"In {node!r}, row {place}: {cause}."
            causes.setdefault((node, cause.partition("(")[0]), example)
    if counts:
        shown = [f"{bad:,} of {rows:,} rows of {name!r}" for name, (bad, rows) in counts.items()]
        warn(
            DomainWarning,
            f"No result in {', '.join(shown[:5])}; they are NaN, and .valid is False there. "
            + " ".join(list(causes.values())[:4]),
            counts=counts,
        )


def report_undetermined(found: Mapping[str, Propagation]) -> None:
    for name, propagation in found.items():
        fits = [source.label for source in propagation.sources if source.undetermined is not None]
        if fits and np.isinf(propagation.std(TOTAL)).any():
            warn(
                FitWarning,
                f"The uncertainty of {name!r} cannot be estimated, and is given as infinite: it "
                f"depends on what the data of {listing(fits)} do not determine. See the fit's "
                "summary, and fix a parameter or add data.",
            )
