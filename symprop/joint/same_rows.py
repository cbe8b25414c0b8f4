"""Joint errors of models that were trained on the same rows.

Their "fit" sources become one source, and so do their "scatter" sources. Sources stay independent
of each other, so a budget stays a sum of lines that are never negative.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from symprop.core.noise import FieldError, Noise, error_terms, sources_of
from symprop.core.rewriting import Rewritten
from symprop.core.source import Source
from symprop.core.terms import Term, upstream
from symprop.joint.missed import warn_of_unjoined, warn_of_unmeasured
from symprop.joint.training_rows import JoinableRows

if TYPE_CHECKING:
    from symprop.joint.correlations import FitsOnSameRows

# How to make an error anew, given the counterparts of the terms upstream of it.
Recipes = dict[Term, Callable[[Rewritten], Term]]


def with_joint_errors(terms: dict[Any, Term]) -> dict[Any, Term]:
    """The same terms, if no two fits in them share their rows."""
    sources = sources_of(terms.values())
    found = [own for own in sources if own.role == "fit" and (own.parts or own.lineage)]
    if len(found) < 2:
        return terms
    from symprop.joint import places, specimens
    from symprop.joint.correlations import fits_on_same_rows

    fits = dict.fromkeys(part for source in found for part in _in_label_order(source))
    by_lineage = {fit.lineage: fit for fit in fits if isinstance(fit.lineage, JoinableRows)}
    related_sets = fits_on_same_rows(tuple(by_lineage))
    warn_of_unmeasured(by_lineage, [related.members for related in related_sets])
    warn_of_unjoined(list(fits))
    for related in related_sets:
        members = [by_lineage[member] for member in related.members]
        if sum(not {*members}.isdisjoint(source.parts or (source,)) for source in found) < 2:
            continue  # it was merged before, and nothing has joined it
        # Earlier mergers are undone first, so that one fit is one quantity wherever it appears.
        own = _errors_of(members, terms.values())
        terms = _rewritten(terms, places.separate(own) | specimens.separate(own))
        own = _errors_of(members, terms.values())
        # Labels name the models in the order in which the user's model has them.
        merger = Merger(related, members, list(fits))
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

    def __init__(
        self, related: FitsOnSameRows, fits: Sequence[Source], shown: list[Source]
    ) -> None:
        self.related, self.fits, self._shown = related, tuple(fits), shown
        self._members = {fit.identity: member for member, fit in enumerate(fits)}

    def member(self, source: Source) -> int:
        assert source.lineage
        return self._members[source.lineage.identity]

    def source(self, parts: Sequence[Source], variant: object = "") -> Source:
        """The joint source of these. Its identity follows from theirs."""
        named = sorted(parts, key=lambda part: self._shown.index(self.fits[self.member(part)]))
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
    """The fits behind a source, in the order of its label. Its `parts` have another order."""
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
    for term in upstream(terms.values(), lambda t: t.args if t.uncertain and recipes else ()):
        if term in recipes:
            new[term] = recipes[term](new)
        elif any(new[arg] is not arg for arg in term.args):
            new[term] = term.rebuilt(tuple(new[arg] for arg in term.args))
    return {name: new[term] for name, term in terms.items()}
