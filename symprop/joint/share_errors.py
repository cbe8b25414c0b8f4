"""The one step that terms take when they meet, whether in a model, a sum or a correlation."""

from collections.abc import Mapping
from typing import TypeVar

from symprop.core.noise import Draw, Noise, error_terms
from symprop.core.terms import Term
from symprop.joint.matching import draws_in, matched, unmatched
from symprop.joint.missed import warn_of_borrowed_scatter, warn_of_lost_joint_errors
from symprop.joint.same_rows import with_joint_errors

K = TypeVar("K")


def with_shared_errors(terms: Mapping[K, Term]) -> dict[K, Term]:
    """Return the same quantities, with the errors that they have in common made one."""
    errors = error_terms(terms.values())
    inputs = [e.draw for e in errors if isinstance(e, Noise) and not e.source.role]
    populations = {draw.population for draw in inputs}
    are_plain = len(inputs) == len(errors) and all(type(draw) is Draw for draw in inputs)
    if are_plain and len(populations) == len({own.source for own in populations}):
        return dict(terms)  # plain inputs, each from one propagation
    draws = draws_in(terms.values())
    apart = unmatched(terms, draws)
    joint = with_joint_errors(apart)
    warn_of_lost_joint_errors(joint.values())
    warn_of_borrowed_scatter(joint.values())
    return matched(joint, draws if joint == terms else draws_in(joint.values()))
