"""Differentiate once, and replay: what is derived from a formula serves all of its structure.

A term's structure holds no data, so whatever is kept for it can neither go stale nor hold memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import leaf_values
from symprop.core.laws import NORMAL
from symprop.core.noise import Draw, Noise, Population
from symprop.core.rewriting import Rewritten
from symprop.core.source import Source
from symprop.core.tape import Tape
from symprop.core.terms import ONE, ZERO, Apply, Constant, SlopeOf, Term, upstream

# Together these bound the memory, to some tens of megabytes.
_MOST_TERMS, _MOST_MEMBERS, _MOST_STRUCTURES = 400, 16, 64
_VALUE = attrgetter("value")

# From a term, the terms derived from it: those to keep, and then the scores.
Derivation = Callable[[Term], tuple[list[Term], list[Term]]]


class Template:
    """A scalar term that stands for all of its structure, as `prepare` describes that."""

    def __init__(self, structure: tuple[Any, ...], sources: tuple[Any, ...]) -> None:
        draws = [Draw(Population(_source(at, *own))) for at, own in enumerate(sources)]
        terms: dict[int, Term] = {}
        order: Any = upstream  # of places, which stand for terms
        self.constants: dict[Term, int] = {}  # each with its place in the structure
        self.noises: dict[Term, int] = {}
        for place in order([0], lambda at: structure[at][1:] if structure[at][0] else ()):
            match structure[place]:
                case (None,):
                    terms[place] = Constant(np.nan)
                    self.constants[terms[place]] = place
                case None, draw, member:
                    terms[place] = Noise(draws[draw], member, ZERO, ONE)
                    self.noises[terms[place]] = place
                case operation, *args:
                    terms[place] = Apply(operation, tuple(terms[arg] for arg in args))
        self.term = terms[0]
        self.derived: dict[Derivation, tuple[Tape, dict[Term, Array]]] = {}


_template = lru_cache(maxsize=_MOST_STRUCTURES)(Template)


def _source(place: int, kind: str, members: int, factor: bytes | None) -> Source:
    mixing = None if factor is None else np.frombuffer(factor).reshape(members, -1)
    return Source(str(place), (), kind, laws=(NORMAL,) * members, factor=mixing)


class Prepared(NamedTuple):
    """A term as its template, with its own leaves in the order of the template's."""

    template: Template
    constants: list[Constant]
    noises: list[Noise]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # the term that holds it can be prepared again

    def tape(self, derive: Derivation) -> tuple[Tape, dict[Term, Array]]:
        """Return the tape of what `derive` makes of the term, and the values of its leaves."""
        derived = self.template.derived
        if derive not in derived:  # threads that race here find equal tapes
            tape = _without_repeats(*derive(self.template.term))
            derived[derive] = tape, leaf_values(tape, "numpy")
        tape, leaves = derived[derive]
        leaves = leaves.copy()
        leaves.update(zip(self.template.constants, map(_VALUE, self.constants), strict=True))
        return tape, leaves


def _without_repeats(kept: list[Term], scores: list[Term]) -> Tape:
    """A value, its slopes and their scores have many steps in common."""
    new, known = Rewritten(), dict[Hashable, Term]()
    for step in Tape([*kept, *scores]).steps:
        args = tuple(new[arg] for arg in step.args)
        if isinstance(step, SlopeOf):
            by = new[step.by]
            new[step] = known.setdefault(
                (step.operation, args, by), SlopeOf(step.operation, args, "", by)
            )
        else:
            new[step] = known.setdefault((step.operation, args), step.rebuilt(args))
    return Tape([new[term] for term in (*kept, *scores)], score_count=len(scores))


def prepare(term: Term) -> Prepared | None:
    """Return None unless the term is a short formula, whose rows meet each source in one place.

    Its structure lists each part: (None,) for a constant, (None, draw, member) for a noise, and
    otherwise an operation with the places of its arguments.
    """
    known: Prepared | None = getattr(term, "prepared", None)
    if known:
        return known
    terms: list[Any] = [term]
    places, draws, structure = {term: 0}, dict[Draw, int](), list[Hashable]()
    for part in terms:
        kind = type(part)
        if kind is Constant:
            structure.append((None,))
        elif kind is Noise and len(part.args) == 3:  # without parameters of shape
            structure.append((None, draws.setdefault(part.draw, len(draws)), part.member))
        elif isinstance(part, Apply) and kind is not SlopeOf and len(terms) < _MOST_TERMS:
            step: list[Any] = [part.operation]
            for arg in part.args:
                if arg not in places:
                    places[arg] = len(terms)
                    terms.append(arg)
                step.append(places[arg])
            structure.append(tuple(step))
        else:
            return None
    sources = {}
    for draw in draws:
        source = draw.source
        if source.undetermined is not None or len(source.laws) > _MOST_MEMBERS:
            return None
        factor = None if source.factor is None else np.asarray(source.factor, float).tobytes()
        sources[source.identity] = source.kind, len(source.laws), factor
    if len(sources) < len(draws):
        return None
    template = _template(tuple(structure), tuple(sources.values()))
    constants = [terms[place] for place in template.constants.values()]
    found = Prepared(template, constants, [terms[place] for place in template.noises.values()])
    if isinstance(term, Apply):
        term.prepared = found
    return found
