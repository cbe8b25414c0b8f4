"""Joint errors of models that were trained on the same rows.

Their "fit" sources become one source, and so do their "scatter" sources. Sources stay independent
of each other, so a budget stays a sum of lines that are never negative.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any

from symprop.core.noise import FieldError, Noise, error_terms
from symprop.core.rewriting import Rewritten
from symprop.core.source import Source
from symprop.core.terms import Term, upstream
from symprop.errors import FitWarning, warn
from symprop.joint.training_rows import JoinableRows, overlap, strongest_correlation

if TYPE_CHECKING:
    from symprop.joint.correlations import FitsOnSameRows

# How to make an error anew, given the counterparts of the terms upstream of it.
Recipes = dict[Term, Callable[[Rewritten], Term]]

_FALSE_ALARMS = 1e-3
_MOST_PAIRS = 500


def with_joint_errors(terms: dict[Any, Term]) -> dict[Any, Term]:
    """The same terms, if no two fits in them share their rows."""
    errors = error_terms(terms.values())
    found = [source for source in dict.fromkeys(e.source for e in errors) if source.role == "fit"]
    found = [source for source in found if source.parts or source.lineage]
    if len(found) < 2:
        return terms
    from symprop.joint import places, specimens
    from symprop.joint.correlations import fits_on_same_rows

    fits = dict.fromkeys(part for source in found for part in _in_label_order(source))
    by_lineage = {fit.lineage: fit for fit in fits if isinstance(fit.lineage, JoinableRows)}
    related_sets = fits_on_same_rows(tuple(by_lineage))
    _warn_of_unmeasured(by_lineage, related_sets)
    _warn_of_unjoined(list(fits))
    for related in related_sets:
        members = [by_lineage[member] for member in related.members]
        if sum(not {*members}.isdisjoint(source.parts or (source,)) for source in found) < 2:
            continue  # it was merged before, and nothing has joined it
        # Earlier mergers are undone first, so that one fit is one quantity wherever it appears.
        own = _errors_of(members, terms.values())
        terms = _rewritten(terms, places.separate(own) | specimens.separate(own))
        own = _errors_of(members, terms.values())
        # Labels name the models in the order in which the user's model has them.
        shown = [fit.identity for fit in fits]
        merger = Merger(related, members, shown)
        recipes = places.join(merger, [e for e in own if isinstance(e, FieldError)])
        recipes |= specimens.join(merger, [e for e in own if isinstance(e, Noise)])
        terms = _rewritten(terms, recipes)
    return terms


def with_separate_fits(term: Term) -> Term:
    """Return the term with each fit's own error independent again. Scatter stays joint."""
    from symprop.joint import places

    return _rewritten({"": term}, places.separate(error_terms([term])))[""]


class Merger:
    """Fits on the same rows, with the "fit" source of each."""

    def __init__(self, related: FitsOnSameRows, fits: Sequence[Source], shown: list[str]) -> None:
        self.related, self.fits, self._shown = related, tuple(fits), shown
        self._members = {fit.identity: member for member, fit in enumerate(fits)}

    def member(self, source: Source) -> int:
        assert source.lineage
        return self._members[source.lineage.identity]

    def source(self, parts: Sequence[Source], variant: object = "") -> Source:
        """The joint source of these. Its identity follows from theirs."""
        named = sorted(
            parts, key=lambda part: self._shown.index(self.fits[self.member(part)].identity)
        )
        titles = dict.fromkeys(part.title or ", ".join(part.subjects) for part in named)
        rates = [part.learning_rate for part in parts if part.learning_rate is not None]
        is_estimated = any(part.variance_estimate for part in parts)
        return Source(
            _digest([*(source.identity for source in (*self.fits, *parts)), repr(variant)]),
            subjects=tuple(dict.fromkeys(name for part in named for name in part.subjects)),
            kind=parts[0].kind,
            dof=min(fit.dof for fit in self.fits) if is_estimated else math.inf,
            title=", ".join(titles),
            role=parts[0].role,
            variance_estimate=_digest(fit.identity for fit in self.fits),
            learning_rate=min(rates) if len(rates) == len(parts) else None,
            holds_model_error=any(part.holds_model_error for part in parts),
            note=" ".join(dict.fromkeys(part.note for part in named if part.note)),
            parts=tuple(parts),
        )


def _in_label_order(source: Source) -> list[Source]:
    """The fits behind a source, in the order of its label. Its `parts` have the cohort's order."""
    return sorted(
        source.parts or (source,),
        key=lambda part: [name not in part.subjects for name in source.subjects],
    )


def _digest(words: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:32]


def _errors_of(fits: Sequence[Source], terms: Iterable[Term]) -> list[Noise | FieldError]:
    """Where the fit or the scatter of these models enters, merged or not."""
    identities = {fit.identity for fit in fits}
    return [
        error
        for error in error_terms(terms)
        for source in (error.source.parts or (error.source,))[:1]
        if source.lineage and source.lineage.identity in identities
    ]


def _rewritten(terms: Mapping[str, Term], recipes: Recipes) -> dict[str, Term]:
    new = Rewritten()
    for term in (
        upstream(terms.values(), lambda t: t.args if t.uncertain else ()) if recipes else ()
    ):
        if term in recipes:
            new[term] = recipes[term](new)
        elif any(new[arg] is not arg for arg in term.args):
            new[term] = term.rebuilt(tuple(new[arg] for arg in term.args))
    return {name: new[term] for name, term in terms.items()}


def _warn_of_unmeasured(
    fits: Mapping[JoinableRows, Source], related_sets: Sequence[FitsOnSameRows]
) -> None:
    together = {member: related for related in related_sets for member in related.members}
    for a, b in combinations(fits, 2):
        if together.get(a, a) is not together.get(b, b) and a.trained_on == b.trained_on:
            warn(
                FitWarning,
                f"{fits[a].label!r} and {fits[b].label!r} come from the same training rows, but "
                "their errors were measured on different rows, so they are taken as independent. "
                "Give both the same holdout, or give cv instead of holdout.",
            )
            return


def _warn_of_unjoined(fits: Sequence[Source]) -> None:
    """A formula's fit joins no other. Equal inputs alone may be two runs on one grid."""
    from scipy import special

    joinable = {fit for fit in fits if isinstance(fit.lineage, JoinableRows)}
    apart = (pair for pair in combinations(fits, 2) if not joinable.issuperset(pair))
    pairs = list(islice(apart, _MOST_PAIRS))
    for a, b in pairs:
        assert a.lineage and b.lineage
        if not (common := overlap(a.lineage, b.lineage)):
            continue
        size = strongest_correlation(a.lineage, b.lineage, common.rows)
        dof = len(common.rows[0]) - max(len(a.members), len(b.members)) - 1
        # The chance of such a correlation between independent residuals, by Student's t.
        if dof > 0 and special.betainc(dof / 2, 0.5, 1 - size**2) < _FALSE_ALARMS / len(pairs):
            warn(
                FitWarning,
                f"{a.label!r} and {b.label!r} come from the same rows, and their residuals "
                f"correlate by {size:.2f} in size, but their errors are taken as independent. Fit "
                "the quantity that you need directly, or adapt both by from_sklearn with cv, "
                "with a NonlinearRegressor for a formula.",
            )
            return
