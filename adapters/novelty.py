"""Rows that lie far from the training rows, though each feature alone may be in its range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from symprop.adapters.coordinates import Coordinates, distances
from symprop.adapters.pipelines.basis import GAP, as_matrix, with_gaps
from symprop.adapters.training import Training
from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.routines import Call, Routine
from symprop.core.terms import Constant, Term
from symprop.errors import ExtrapolationWarning, collected_warnings, listing, reissue, warn
from symprop.fitting.ranges import Ranges
from symprop.joint.lineage import row_hashes
from symprop.lazy import cached_property
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.records import FLAG, ArrayOf, Record, Ref, floats, register, require

_NEIGHBOURS, _FEWEST_ROWS, _KEPT_ROWS, _CHECKED_ROWS = 5, 20, 1000, 200
# Keeps whitening from magnifying a direction in which the training rows do not vary.
_RIDGE = 0.01
_NOVEL_SHARE, _FALSE_ALARMS = 0.01, 0.002
# One row is enough if it passes the farthest training row by this many lengths of their tail.
_TAIL_LENGTHS = 4
# A larger product wakes OpenBLAS's threads, which then spin on the cores that the model needs.
_UNTHREADED_PRODUCT = 2**18
_FEWEST_AT_ONCE = 5  # with many features, smaller blocks would cost more than they save
_OFFER = (
    ' Its intervals do not widen there; from_sklearn(..., variance="reference") has ones that do.'
)


class _Spread(NamedTuple):
    whiten: Array
    points: Array
    # Each training row's distance to the other specimens, the largest first.
    own: Array


@dataclass(frozen=True, eq=False)
class Neighbourhood(Ranges):
    """The ranges, and a sample of the training rows to which distances are measured."""

    coordinates: Coordinates
    rows: Array
    specimens: Array
    had_gaps: Array  # of each feature
    # Whether the model's intervals grow with the distance.
    widens: bool

    @classmethod
    def around(cls, training: Training, widens: bool) -> Neighbourhood:
        X, ranges = training.X, Ranges.of(training.X, training.categories)
        some = np.arange(0, len(X), max(len(X) // (5 * _KEPT_ROWS), 1))
        kept = some[np.unique(row_hashes(X[some]), return_index=True)[1][:_KEPT_ROWS]]
        specimens = kept if training.groups is None else training.groups[kept]
        coordinates, gaps = Coordinates.of(training, some), np.asarray(np.isnan(X).any(axis=0))
        return cls(ranges.seen, ranges.tolerated, coordinates, X[kept], specimens, gaps, widens)

    @cached_property
    def _spread(self) -> _Spread | None:
        points = self.coordinates(self.rows)
        if len(np.unique(self.specimens)) < _FEWEST_ROWS or not points.size:
            return None
        varies = np.ptp(points, axis=0) > 0
        covariance = np.atleast_2d(np.cov(points[:, varies].T)) + _RIDGE * np.eye(varies.sum())
        whiten = np.zeros((len(varies), varies.sum()))
        whiten[varies] = np.linalg.inv(np.linalg.cholesky(covariance)).T
        points = points @ whiten
        # A row has helped to shrink its own direction. Sherman and Morrison's formula undoes that.
        centred, share = points - points.mean(axis=0), len(points) / (len(points) - 1) ** 2
        products = centred @ centred.T
        squares = products.diagonal()[:, None]
        regained = (squares - products) ** 2 * share / np.maximum(1 - share * squares, 1e-9)
        apart = np.sqrt(distances(points, points) ** 2 + regained)
        apart[self.specimens[:, None] == self.specimens] = np.inf
        return _Spread(whiten, points, -np.sort(-_to_nearest(apart)))

    def _distances(self, features: Array, spread: _Spread) -> Array:
        found = np.empty(len(features))
        at_once = _UNTHREADED_PRODUCT // max(spread.points.size, 1)
        for rows in blocks(len(features), at_once if at_once >= _FEWEST_AT_ONCE else 1000):
            points = self.coordinates(features[rows]) @ spread.whiten
            found[rows] = _to_nearest(distances(points, spread.points))
        return found

    @property
    def _rank(self) -> int:
        """A row is novel beyond the training distance of this rank."""
        return max(1, round(_NOVEL_SHARE * (len(self.rows) + 1)))

    def novel(self, features: Array) -> Array:
        """Return a flag for each of rows × features."""
        features = with_gaps(features)
        outside = (features < self.tolerated[0]) | (features > self.tolerated[1])
        flags = np.asarray((outside | np.isnan(features) & ~self.had_gaps).any(axis=1))
        if spread := self._spread:
            flags |= self._distances(features, spread) > spread.own[self._rank - 1] * (1 + 1e-9)
        return flags

    def _check(self, features: Sequence[Term], names: Sequence[str], model: str) -> None:
        columns = [
            np.asarray(term.value if isinstance(term, Constant) else evaluate([term], "numpy")[0])
            for term in features
        ]
        gaps = [
            p
            for p, term in enumerate(features)
            if not isinstance(term, Constant) and (columns[p] == GAP).any()
        ]
        for place in gaps:
            columns[place] = with_gaps(columns[place])
        with collected_warnings() as found:
            super()._check([Constant(column) for column in columns], names, model)
            if not found:
                self._check_distances(columns, gaps, model)
        for warning in found:
            warning.args = (warning.args[0] + _OFFER * (not self.widens),)
        reissue(found)
        if unseen := [names[place] for place in gaps if not self.had_gaps[place]]:
            warn(
                ExtrapolationWarning,
                f"The model for {model!r} predicts rows in which {listing(unseen)} is missing, but "
                "no training row lacked it, so the uncertainty of those rows may be too small. "
                "Give the feature a value or a distribution there.",
                names=(model,),
            )

    def _check_distances(self, columns: Sequence[Array], gaps: list[int], model: str) -> None:
        shape = np.broadcast_shapes(*(column.shape for column in columns))
        size = int(np.prod(shape))
        if not size or not (spread := self._spread):
            return
        picked = np.arange(min(size, _CHECKED_ROWS))
        if size > _CHECKED_ROWS:
            picked = np.random.default_rng(0).integers(size, size=_CHECKED_ROWS)
        sample = as_matrix([np.broadcast_to(column, shape).flat[picked] for column in columns])
        allowed = np.isin(np.arange(len(columns)), gaps) & self.had_gaps
        sample = np.unique(sample[(np.isfinite(sample) | allowed).all(axis=1)], axis=0)
        for place in self.coordinates.categorical:  # a new category has a warning of its own
            sample = sample[np.isin(sample[:, place], self.rows[:, place])]
        if not len(sample):
            return
        found, own, rank = self._distances(sample, spread), spread.own, self._rank
        count = int(np.count_nonzero(found > own[rank - 1] * (1 + 1e-9)))
        # On a grid the distances have no tail, and the next point along is not far.
        tail = max(np.mean(own[:10] - own[10]), 0.1 * own[0])
        farthest = own[0] + (_TAIL_LENGTHS + np.log1p(len(found) / len(own))) * tail
        if found.max() > farthest or _chance(count, len(found), rank, len(own)) < _FALSE_ALARMS:
            share = f"about {count / len(found):.0%} of the rows lie" if shape else "this row lies"
            warn(
                ExtrapolationWarning,
                f"The model for {model!r} extrapolates: {share} far from the training rows, though "
                "each feature alone is in its range. Fit.novel(data) flags such rows.",
                names=(model,),
            )


def _to_nearest(apart: Array) -> Array:
    return np.asarray(np.partition(apart, _NEIGHBOURS - 1, axis=1)[:, :_NEIGHBOURS].mean(axis=1))


def _chance(count: int, size: int, rank: int, known: int) -> float:
    """That `count` or more of `size` ordinary rows pass the rank-th largest of `known` others.

    The number that do is beta-binomial.
    """
    k, rest = np.arange(count, size + 1), known + 1 - rank
    choices = -np.log(size + 1) - special.betaln(k + 1, size - k + 1)
    logs = choices + special.betaln(k + rank, size - k + rest) - special.betaln(rank, rest)
    return float(np.exp(logs).sum())


@dataclass(frozen=True, eq=False)
class NoveltyNode(Node):
    """1 in the rows that are novel to a model, and 0 in the others."""

    neighbourhood: Neighbourhood
    features: tuple[str, ...]
    categorical: tuple[str, ...]
    feature_terms: Callable[[Binding], Sequence[Term]]
    takes_magnitudes = True

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.features

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        return self.categorical

    def bind(self, name: str, binding: Binding) -> Term:
        nominal = evaluate(list(self.feature_terms(binding)), "numpy")
        return Call(_Flags(self.neighbourhood), list(map(Constant, nominal)), name).outputs[0]


class _Flags(Routine):
    def __init__(self, neighbourhood: Neighbourhood) -> None:
        self.neighbourhood = neighbourhood

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return [self.neighbourhood.novel(as_matrix(columns)).astype(float)]


def _check_record(own: Any) -> None:
    own.coordinates.check_features(own.rows.shape[1])
    require(len(own.rows) <= _KEPT_ROWS, "it has too many rows")


_ENDS = floats(2, "features", gaps=True)
register(
    Record(
        "neighbourhood",
        "ranges",
        Neighbourhood,
        {
            "seen": _ENDS,
            "tolerated": _ENDS,
            "coordinates": Ref("coordinates"),
            "rows": floats("rows", "features", gaps=True),
            "specimens": ArrayOf("int64", "rows"),
            "had_gaps": ArrayOf("bool", "features"),
            "widens": FLAG,
        },
        check=_check_record,
    )
)
