"""The scatter of several fits as one source, with one copy for each specimen, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.noise import Draw, FieldError, Noise, Population
from symprop.core.rewriting import Rewritten
from symprop.core.terms import Constant, Term
from symprop.errors import FitWarning, warn
from symprop.joint.same_rows import Merger, Recipes
from symprop.linalg import spans


def value_of(term: Term) -> Array:
    return np.asarray(term.value) if isinstance(term, Constant) else evaluate([term], "numpy")[0]


def have_equal_values(a: Term, b: Term) -> bool:
    if a is b:
        return True
    try:
        own, other = np.broadcast_arrays(value_of(a), value_of(b))
    except ValueError:
        return False
    return np.array_equal(own, other, equal_nan=True)


def join(merger: Merger, noises: Sequence[Noise]) -> Recipes:
    parts = sorted(dict.fromkeys(noise.source for noise in noises), key=merger.member)
    if not parts:
        return {}
    related = merger.related
    source = replace(
        merger.source(parts),
        laws=tuple(law for part in parts for law in part.laws),
        factor=np.vstack([related.scatter_root[related.outputs[merger.member(p)]] for p in parts]),
    )
    offsets = dict(zip(parts, spans([len(part.laws) for part in parts]), strict=True))
    joint: dict[Population, Population] = {}
    for group in _specimens(merger, list(dict.fromkeys(n.draw.population for n in noises))):
        by_member = {merger.member(one.source): one for one in group}
        members, own = zip(*sorted(by_member.items()), strict=True)
        # The members' numbers tell apart specimens of different fits that have equal features.
        anchors = [a for member in members for a in (*by_member[member].anchors, Constant(member))]
        repeats = all(one.warn_of_repeats for one in own)
        merged = Population(source, own[0].shape, tuple(anchors), own[0].labels, repeats)
        merged.parts, merged.part_columns = own, tuple(related.columns[at] for at in members)
        merged.constants = {name: x for one in own for name, x in one.constants.items()}
        joint.update(dict.fromkeys(group, merged))
    draws = _Draws()
    first = {source: span.start for source, span in offsets.items()}
    return {n: partial(draws.noise, n, joint[n.draw.population], first[n.source]) for n in noises}


def separate(errors: Sequence[Noise | FieldError]) -> Recipes:
    draws, recipes = _Draws(), Recipes()
    for error in errors:
        if isinstance(error, Noise) and (parts := error.source.parts):
            members = spans([len(part.laws) for part in parts])
            place = sum(own.stop <= error.member for own in members)
            population = next(p for p in error.draw.population.parts if p.source == parts[place])
            recipes[error] = partial(draws.noise, error, population, -members[place].start)
    return recipes


class _Draws:
    """Equal layouts share one draw, which keeps first order within each row."""

    def __init__(self) -> None:
        self._draws: dict[Population, list[Draw]] = {}

    def noise(self, old: Noise, population: Population, shift: int, new: Rewritten) -> Term:
        chosen, known = old.draw.chosen, self._draws.setdefault(population, [])
        draw = next((one for one in known if _same_layout(one.chosen, chosen)), None)
        if draw is None:
            known.append(draw := Draw(population, chosen))
        return Noise(draw, old.member + shift, *(new[arg] for arg in old.args[1:]))


def _same_layout(a: Array | None, b: Array | None) -> bool:
    return a is b or (a is not None and b is not None and np.array_equal(a, b))


def _specimens(merger: Merger, populations: Sequence[Population]) -> list[list[Population]]:
    """Group the populations that have the same specimens in the same order.

    Any other rows that they have in common are left to `matching`.
    """

    def features(population: Population) -> dict[int, Term]:
        columns = merger.related.columns[merger.member(population.source)]
        own = population.features
        return dict(zip(columns, own, strict=True)) if population.anchors_are_features else {}

    def same(a: Population, b: Population) -> bool:
        if a.shape != b.shape or not _same_layout(a.labels, b.labels):
            return False
        if a.source == b.source:
            same_count = len(a.anchors) == len(b.anchors)
            disputed = any(b.constants.get(name, x) != x for name, x in a.constants.items())
            return same_count and not disputed and all(map(have_equal_values, a.anchors, b.anchors))
        if a.label_hashes and b.label_hashes:
            return have_equal_values(a.label_hashes, b.label_hashes)
        own, other = features(a), features(b)
        return all(have_equal_values(own[at], other[at]) for at in own.keys() & other.keys())

    def can_be_matched(a: Population, b: Population) -> bool:
        return bool((a.label_hashes and b.label_hashes) or features(a).keys() & features(b).keys())

    groups: list[list[Population]] = []
    for population in populations:
        homes = [group for group in groups if all(same(population, one) for one in group)]
        # Above all it belongs with its own earlier copy.
        homes.sort(key=lambda group: all(one.source != population.source for one in group))
        if homes:
            homes[0].append(population)
        else:
            groups.append([population])
    for first, second in combinations(groups, 2):
        for a, b in ((a, b) for a in first for b in second):
            in_both = {one.source for one in first} & {one.source for one in second}
            if a.source != b.source and {a.source, b.source} - in_both and not can_be_matched(a, b):
                warn(
                    FitWarning,
                    f"{a.source.label!r} and {b.source.label!r} are correlated within a specimen, "
                    f"but their rows, of shapes {a.shape} and {b.shape}, do not pair up one to "
                    "one, so some are taken as independent. Give both models the same rows, in a "
                    "long table with groups= where a specimen has several.",
                )
                return groups
    return groups
