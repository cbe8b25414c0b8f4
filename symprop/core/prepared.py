"""Differentiate once, and replay: what is derived from a formula serves all of its structure.

A term's structure holds no data, so whatever is kept for it can neither go stale nor hold memory.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import leaf_values
from symprop.core.laws import NORMAL
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source
from symprop.core.tape import Tape
from symprop.core.terms import Apply, Constant, SlopeOf, Term

# Together these bound the memory, to some tens of megabytes.
_MOST_TERMS, _MOST_MEMBERS, _MOST_STRUCTURES = 400, 16, 64

# From a term, a tape of things derived from it.
Derivation = Callable[[Term], Tape]


class Template:
    """A scalar term of some structure, whose `constants` and `noises` stand for any others."""

    def __init__(self, leaves: Sequence[Any], steps: Sequence[Any], sources: Sequence[Any]) -> None:
        draws = [Draw(Population(_source(at, *own))) for at, own in enumerate(sources)]
        blank = Constant(np.nan)
        terms: list[Term] = [
            Constant(np.nan) if leaf is None else Noise(draws[leaf[0]], leaf[1], blank, blank)
            for leaf in leaves
        ]
        self.constants = [leaf for leaf in terms if isinstance(leaf, Constant)]
        self.noises = [leaf for leaf in terms if isinstance(leaf, Noise)]
        for operation, *args in steps:
            terms.append(Apply(operation, tuple(terms[arg] for arg in args)))
        self.term = terms[-1]
        self._derived: dict[Derivation, tuple[Tape, dict[Term, Array]]] = {}

    def derived(self, derive: Derivation) -> tuple[Tape, dict[Term, Array]]:
        if derive not in self._derived:  # threads that race here find equal tapes
            tape = derive(self.term)
            self._derived[derive] = tape, leaf_values(tape, "numpy")
        return self._derived[derive]


_template = lru_cache(maxsize=_MOST_STRUCTURES)(Template)


def _source(place: int, kind: str, members: int, factor: bytes | None) -> Source:
    mixing = None if factor is None else np.frombuffer(factor).reshape(members, -1)
    return Source(str(place), (), kind, laws=(NORMAL,) * members, factor=mixing)


class Prepared(NamedTuple):
    """A term as its template, the values of the template's constants, and its own noises."""

    template: Template
    values: dict[Term, Array]
    noises: list[Noise]

    def tape(self, derive: Derivation) -> tuple[Tape, dict[Term, Array]]:
        """Return the tape that `derive` makes of the term, and the values of its leaves."""
        tape, leaves = self.template.derived(derive)
        return tape, {**leaves, **self.values}


def prepare(term: Term) -> Prepared | None:
    """Return None unless the term is a short formula, whose rows meet each source in one place."""
    tape = Tape([term])
    if len(tape.leaves) + len(tape.steps) > _MOST_TERMS or SlopeOf in map(type, tape.steps):
        return None
    leaves: list[Hashable] = []
    values, noises, draws = [], [], dict[Draw, int]()
    for leaf in tape.leaves:
        if isinstance(leaf, Constant):
            leaves.append(None)
            values.append(leaf.value)
        elif isinstance(leaf, Noise) and not leaf.shape_parameters:
            leaves.append((draws.setdefault(leaf.draw, len(draws)), leaf.member))
            noises.append(leaf)
        else:
            return None
    sources = []
    for source in {draw.source.identity: draw.source for draw in draws}.values():
        if source.undetermined is not None or len(source.laws) > _MOST_MEMBERS:
            return None
        factor = None if source.factor is None else np.asarray(source.factor, float).tobytes()
        sources.append((source.kind, len(source.laws), factor))
    if len(sources) < len(draws):
        return None
    place = {own: at for at, own in enumerate([*tape.leaves, *tape.steps])}.__getitem__
    steps = [(step.operation, *map(place, step.args)) for step in tape.steps]
    template = _template(tuple(leaves), tuple(steps), tuple(sources))
    return Prepared(template, dict(zip(template.constants, values, strict=True)), noises)
