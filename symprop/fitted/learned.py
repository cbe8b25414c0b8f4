"""The node of a parameter's mean that was learned from features, with that mean's error."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array, as_matrix, blocks
from symprop.core.formula import functions
from symprop.core.noise import Field, FieldAt
from symprop.core.routines import Call, Routine
from symprop.core.source import Source
from symprop.core.terms import Constant, Term, total
from symprop.fitted.coordinates import GAP, Coordinates, with_gaps
from symprop.fitted.process import Process
from symprop.fitted.support import Support
from symprop.linalg import cholesky, column_lengths
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding

# The errors of rows correlate exactly among so many different specimens, and nearly beyond.
_MOST_PIVOTS = 400
_ROWS_AT_ONCE = 256


def category_codes(column: Any, categories: Sequence[str]) -> Array:
    """Return each value's position. A gap or a new value comes after them all."""
    import pandas

    codes = pandas.Index(categories).get_indexer(np.ravel(column).astype(str))
    return np.asarray(np.where(codes < 0, len(categories), codes).reshape(np.shape(column)), float)


def design_of(features: Array, categories: Sequence[Sequence[str]]) -> Array:
    """Return what an estimator takes: the numbers, and a column of 0 and 1 for each category."""
    pairs = zip(with_gaps(features).T[:, :, None], categories, strict=True)
    columns = [column == np.arange(len(own)) if own else column for column, own in pairs]
    return np.asarray(np.hstack(columns), float)


@dataclass(frozen=True, eq=False)
class LearnedMeans(Field):
    """As a field it is the means' error, which has no finite basis for all rows."""

    categories: tuple[tuple[str, ...], ...]  # of each feature, or none for numbers
    coordinates: Coordinates
    process: Process
    centre: Array
    # Observations × (1 + constants): they give the means, and their slopes by each constant.
    weights: Array
    error_scale: float
    # The user's estimator for each parameter, as a function of the design, and their share.
    learners: tuple[Any, ...] = ()
    share: float = 0.0

    rank = 0

    def __post_init__(self) -> None:
        vars(self).update(output_count=len(self.centre), cost=len(self.weights) ** 2)

    def by_point(self, columns: Sequence[Array], function: Callable[[Array], Array]) -> Array:
        """Apply a function of rows × features, once for each specimen."""
        rows, position = np.unique(as_matrix(columns), axis=0, return_inverse=True)
        parts = [function(rows[some]) for some in blocks(len(rows), _ROWS_AT_ONCE)]
        return np.asarray(np.concatenate(parts)[position.ravel()])

    def values(self, features: Array) -> Array:
        """Rows × parameters × (1 + constants)."""
        values = self.process.cross(self.coordinates(features)) @ self.weights
        values[:, :, 0] += self.centre
        for index, learner in enumerate(self.learners):
            own = learner.values(design_of(features, self.categories))[:, 0]
            values[:, index, 0] += self.share * (own - values[:, index, 0])
        return np.asarray(values)

    def row_factor(self, columns: Sequence[Array]) -> Array:
        def factor(features: Array) -> Array:
            points = self.coordinates(features)
            return cholesky(self.process.variances(points, self.process.explained(points)))

        return self.error_scale * self.by_point(columns, factor)

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.basis_for(columns).loadings(columns)

    def basis_for(self, columns: Sequence[Array]) -> Field:
        return _Spanned(self, self.coordinates(np.unique(as_matrix(columns), axis=0)))

    def fixed_basis(self) -> Field:
        return _Spanned(self, self.process.points)


class _Spanned(Field):
    """The errors at some pivots are its variables. What those leave over, all rows share."""

    def __init__(self, means: LearnedMeans, points: Array) -> None:
        process, count = means.process, means.output_count
        self.means, self.output_count = means, count
        self.pivots = points[np.random.default_rng(0).permutation(len(points))[:_MOST_PIVOTS]]
        self.explained = process.explained(self.pivots)
        among = process.between(self.pivots, self.pivots, self.explained, self.explained)
        units = np.tile(column_lengths(process.factors.mT.reshape(-1, count)), len(self.pivots))
        variances, axes = np.linalg.eigh(among / units / units[:, None])
        is_real = variances > 1e-11 * variances[-1]
        self.basis = axes[:, is_real] / np.sqrt(variances[is_real]) / units[:, None]
        self.rank = int(is_real.sum()) + count
        self.bias_variables = tuple(range(self.rank - count, self.rank))

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return self.means.row_factor(columns)

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.means.error_scale * self.means.by_point(columns, self._at)

    def _at(self, features: Array) -> Array:
        process, points = self.means.process, self.means.coordinates(features)
        explained = process.explained(points)
        spanned = process.between(points, self.pivots, explained, self.explained) @ self.basis
        spanned = spanned.reshape(len(points), self.output_count, -1)
        whole = process.variances(points, explained)
        # A little more on the diagonal keeps rounding errors from passing for a correlation.
        rest = whole * (1 + 1e-7 * np.eye(self.output_count)) - spanned @ spanned.mT
        return np.concatenate([spanned, cholesky(rest)], axis=2)


class _Values(Routine):
    def __init__(self, means: LearnedMeans) -> None:
        self.means, self.cost = means, 20 * len(means.weights)
        self.output_count = means.output_count * means.weights.shape[1]
        self.smooth = all(learner.is_smooth for learner in means.learners)

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(
            self.means.by_point(columns, self.means.values).reshape(-1, self.output_count).T
        )

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        """Trees have none, so the process stands in for their trend."""
        routine = self if self.smooth else _Values(replace(self.means, learners=()))
        return Routine.slope(routine, call, argument)


@dataclass(frozen=True, eq=False)
class LearnedNode(Node):
    means: LearnedMeans
    output: int
    source: Source
    support: Support
    # The parameters that all specimens share, with their fitted values. The means make up for them.
    constants: dict[str, float]

    takes_magnitudes = carried = True

    @property
    def arguments(self) -> tuple[str, ...]:
        return *self.support.features, *self.constants

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        pairs = zip(self.support.features, self.means.categories, strict=True)
        return tuple(name for name, own in pairs if own)

    def feature_terms(self, binding: Binding) -> list[Term]:
        terms: list[Term] = []
        for name, own in zip(self.support.features, self.means.categories, strict=True):
            term = Constant(category_codes(binding.categories(name), own)) if own else binding[name]
            if isinstance(term, Constant) and np.isnan(term.value).any():
                filled = Constant(np.where(np.isnan(term.value), GAP, term.value), name)
                term = filled.through(functions.IDENTITY)  # as `Support` expects gaps
            terms.append(term)
        return terms

    def bind(self, name: str, binding: Binding) -> Term:
        def every() -> list[Term]:
            features = self.feature_terms(binding)
            self.support.check_once(binding, features, self.source.subjects[0])
            values = iter(Call(_Values(self.means), features, name).outputs)
            changes = [binding[own] - value for own, value in self.constants.items()]
            return [
                total([next(values), *(next(values) * change for change in changes), error])
                for error in FieldAt(self.source, self.means, features).errors
            ]

        return binding.once((self.source, self.arguments), every)[self.output]

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return replace(
            self,
            source=self.source.renamed(mapping),
            support=self.support.renamed(mapping),
            constants={mapping.get(name, name): value for name, value in self.constants.items()},
        )

    def same_as(self, other: Node) -> bool:
        return isinstance(other, LearnedNode) and self._use == other._use

    @property
    def _use(self) -> Any:
        return self.source, self.output, self.arguments

    def __repr__(self) -> str:
        return f"<learned>({', '.join(self.support.features)})"
