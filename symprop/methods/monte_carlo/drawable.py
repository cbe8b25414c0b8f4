"""A term rewritten so that its errors are as cheap to draw as the question allows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import mul

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.laws import NORMAL, Law
from symprop.core.noise import Draw, Field, FieldAt, FieldError, Noise, Population, sources_of
from symprop.core.rewriting import substitute, transform
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, RowSum, Term, total, upstream, zeros
from symprop.methods.base import TOTAL
from symprop.methods.contributions import Contributions
from symprop.methods.linear import FirstOrder
from symprop.methods.variables import affine_parts, entries_of, sums_in

_MOST_SUMS = 32


def drawable(roots: Sequence[Term], across_rows: bool) -> list[Term]:
    """Within one row, a field is only a few correlated normal variables.

    Where rows meet, in a sum or in the caller's hands (`across_rows`), a field stays whole.
    """
    roots = _without_linear_sums(roots)
    terms = upstream(roots)
    across_rows = across_rows or any(isinstance(part, RowSum) for part in terms)
    places = [part for part in terms if isinstance(part, FieldAt)]
    uses = Counter(place.source for place in places)
    following = {
        place.source for place in places if any(feature.uncertain for feature in place.features)
    } - {place.source for place in places if place.features and not place.field.follows_features}
    latent: dict[Source, list[Term]] = {}
    omitted: set[Term] = set()
    loaded: dict[FieldAt, Sequence[Term]] = {}

    def scores(source: Source, count: int) -> list[Term]:
        if source not in latent:
            latent[source] = _normal_scores(source, count)
        return latent[source]

    def rule(part: Term) -> Term:
        # The factor of an omitted noise goes with it, since it may be costly to compute.
        is_product = isinstance(part, Apply) and part.operation is functions.MULTIPLY
        if (isinstance(part, Noise) and part.source.linearisation_residual) or (
            is_product and not omitted.isdisjoint(part.args)
        ):
            omitted.add(nothing := zeros(part.shape))
            return nothing
        if isinstance(part, Noise) and any(shape.uncertain for shape in part.shape_parameters):
            arguments = [Score(part.draw, part.member, ZERO, ONE), *part.shape_parameters]
            return Call(_FromScore(part.source.laws[part.member]), arguments).outputs[0]
        if not isinstance(part, FieldError):
            return part
        place, source = part.place, part.source
        if not across_rows and uses[source] == 1:
            pairs = zip(
                place.row_factor(part.output), scores(source, place.field.output_count), strict=True
            )
            return total(entry * score for entry, score in pairs)
        if source in following:
            if place not in loaded:
                rank = max(other.field.rank for other in places if other.source == source)
                arguments = [*place.features, *scores(source, rank)[: place.field.rank]]
                loaded[place] = Call(_LoadedField(place.field), arguments, place.node).outputs
            return loaded[place][part.output]
        return part

    new = transform(roots, rule)
    return [new[root] for root in roots]


def _normal_scores(source: Source, count: int) -> list[Term]:
    draw = Draw(Population(replace(source, laws=(NORMAL,) * count, factor=None)))
    return [Noise(draw, member, ZERO, ONE) for member in range(count)]


def _without_linear_sums(roots: Sequence[Term]) -> Sequence[Term]:
    """A few weighted sums of normal errors, as a fit's parameters are, need as few variables."""
    entries = entries_of(roots)
    sums = [own for own in sums_in(entries) if not own.shape]
    outside = set(sources_of(entry for entry in entries if entry not in sums))

    def is_plain(part: Term) -> bool:
        if not isinstance(part, Noise) or (source := part.source) in outside:
            return False
        is_one_estimate = source.dof == math.inf or bool(source.variance_estimate)
        is_drawn = source.undetermined is None and not source.linearisation_residual
        return is_one_estimate and is_drawn and all(law == NORMAL for law in source.laws)

    parts = (part for own in sums for part in affine_parts(own.args[0]))
    if not (0 < len(sums) <= _MOST_SUMS and all(map(is_plain, parts))):
        return roots
    units = np.eye(len(sums))
    whole = FirstOrder(
        total(own * Constant(at) for own, at in zip(sums, units, strict=True)), "numpy"
    )
    std = whole.std(TOTAL)
    if not (np.isfinite(std) & (std > 0)).all():
        return roots
    new: dict[Term, Term] = {own: Constant(at) for own, at in zip(sums, whole.value, strict=True)}
    for source, matrix in Contributions(whole.term / Constant(std), "numpy").covariances():
        sizes, axes = np.linalg.eigh(matrix)
        factor = std[:, None] * axes * np.sqrt(np.where(sizes > 1e-15, sizes, 0))
        scores = _normal_scores(source, len(sums))
        for own, row in zip(sums, factor, strict=True):
            new[own] += total(map(mul, scores, row.tolist()))
    rewritten = substitute(roots, new)
    return [rewritten[root] for root in roots]


class Score(Noise):
    """The normal score behind a noise, before its law shapes it."""

    __slots__ = ()

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        assert isinstance(args[0], Draw)
        return Score(args[0], self.member, ZERO, ONE)


class _FromScore(Routine):
    """A law whose shape is itself drawn."""

    def __init__(self, law: Law) -> None:
        self.law = law

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return [self.law.from_score(*columns)]


class _LoadedField(Routine):
    """loadings(x)·z, for drawn features x and the last columns z."""

    def __init__(self, field: Field) -> None:
        self.field, self.output_count = field, field.output_count
        self.cost = 10 * field.rank * field.output_count

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        split = len(columns) - self.field.rank
        loadings = self.field.loadings(columns[:split])
        return list((loadings * np.array(columns[split:]).T[:, None]).sum(axis=2).T)


def work_per_sample(term: Term, routines: bool = True) -> int:
    """Roughly, the elementary operations in one draw of all rows."""
    work = 0
    for part in upstream([term], lambda part: () if isinstance(part, Noise) else part.args):
        if isinstance(part, Call):
            steps = int(part.routine.cost) if part.uncertain and routines else 0
        elif isinstance(part, FieldAt):
            steps = part.field.rank * part.field.output_count // 20
        else:
            steps = 3 if isinstance(part, Noise) else int(part.uncertain)
        work += steps * math.prod(part.shape)
    return max(work, 1)
