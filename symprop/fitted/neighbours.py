"""Rows that lie far from the training rows, though each feature alone may be in its range."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from symprop.arrays import Array, as_matrix, blocks
from symprop.fitted.coordinates import Coordinates, distances, fingerprint_of
from symprop.fitted.replicates import equal_rows
from symprop.joint.training_rows import row_hashes
from symprop.lazy import cached_property
from symprop.linalg import unit_columns
from symprop.records import ArrayOf, gappy, require, store

_NEIGHBOURS, FEWEST_ROWS, _KEPT_ROWS, _CHECKED_ROWS = 5, 20, 1000, 200
# Keeps whitening from magnifying a direction in which the training rows do not vary.
_RIDGE = 0.01
_NOVEL_SHARE, _FALSE_ALARMS = 0.01, 0.002
# One row is enough if it passes the farthest training row by this many lengths of their tail.
_TAIL_LENGTHS = 4
# A larger product wakes OpenBLAS's threads, which then spin on the cores that the model needs.
_UNTHREADED_PRODUCT = 2**18
_FEWEST_AT_ONCE = 5  # with many features, smaller blocks would cost more than they save


class _Spread(NamedTuple):
    # The axes that are whitened, and those of a fingerprint.
    axes: Array
    whiten: Array
    bits: Array
    points: Array
    # Each training row's distance to the other specimens, the largest first.
    distances: Array


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A sample of the training rows, to which distances are measured."""

    coordinates: Coordinates
    rows: Array
    specimens: Array
    had_gaps: Array  # of each feature

    @classmethod
    def among(
        cls,
        X: Array,
        groups: Array | None,
        categories: Mapping[int, Sized],
        ignored: Container[int] = (),
    ) -> Neighbours:
        some = np.arange(0, len(X), max(len(X) // (5 * _KEPT_ROWS), 1))
        # In the order of their hashes, the first rows are a random sample.
        keys = row_hashes(X[some]) if len(some) > _KEPT_ROWS else equal_rows(X[some])
        kept = some[np.unique(keys, return_index=True)[1][:_KEPT_ROWS]]
        coordinates = Coordinates.of(X[some], categories, ignored)
        had_gaps = np.asarray(np.isnan(X).any(axis=0))
        return cls(coordinates, X[kept], kept if groups is None else groups[kept], had_gaps)

    @cached_property
    def _spread(self) -> _Spread | None:
        points = self.coordinates(self.rows)
        if len(np.unique(self.specimens)) < FEWEST_ROWS or not points.size:
            return None
        bits = np.flatnonzero(fingerprint_of(self.rows)[self.coordinates.numerical])
        axes = np.setdiff1d(np.flatnonzero(np.ptp(points, axis=0)), bits)
        centred = points[:, axes] - points[:, axes].mean(axis=0)
        covariance = centred.T @ centred / (len(points) - 1) + _RIDGE * np.eye(len(axes))
        whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T
        points = _placed(points, axes, whiten, bits)
        # A row has helped to shrink its own direction. Sherman and Morrison's formula undoes that.
        centred, share = centred @ whiten, len(points) / (len(points) - 1) ** 2
        products = centred @ centred.T
        squares = products.diagonal()[:, None]
        regained = (squares - products) ** 2 * share / np.maximum(1 - share * squares, 1e-9)
        apart = np.sqrt(distances(points, points) ** 2 + regained)
        apart[self.specimens[:, None] == self.specimens] = np.inf
        return _Spread(axes, whiten, bits, points, -np.sort(-_to_nearest(apart)))

    def _distances(self, features: Array, spread: _Spread) -> Array:
        found = np.empty(len(features))
        at_once = _UNTHREADED_PRODUCT // max(spread.points.size, 1)
        for rows in blocks(len(features), at_once if at_once >= _FEWEST_AT_ONCE else 1000):
            points = _placed(self.coordinates(features[rows]), *spread[:3])
            found[rows] = _to_nearest(distances(points, spread.points))
        return found

    @property
    def _rank(self) -> int:
        """A row is novel beyond the training distance of this rank."""
        return max(1, round(_NOVEL_SHARE * (len(self.rows) + 1)))

    def are_far(self, features: Array) -> Array:
        """Return a flag for each of rows × features."""
        flags = np.asarray((np.isnan(features) & ~self.had_gaps).any(axis=1))
        if spread := self._spread:
            limit = spread.distances[self._rank - 1] * (1 + 1e-9)
            flags |= self._distances(features, spread) > limit
        return flags

    def excess(self, columns: Sequence[Array], has_gaps: Array) -> str:
        """Return a sentence on the rows that lie far away, if more do than chance explains."""
        shape = np.broadcast_shapes(*(column.shape for column in columns))
        size = int(np.prod(shape))
        if not size or not (spread := self._spread):
            return ""
        picked = np.arange(min(size, _CHECKED_ROWS))
        if size > _CHECKED_ROWS:
            picked = np.random.default_rng(0).integers(size, size=_CHECKED_ROWS)
        sample = as_matrix([np.broadcast_to(column, shape).flat[picked] for column in columns])
        allowed = has_gaps & self.had_gaps
        sample = np.unique(sample[(np.isfinite(sample) | allowed).all(axis=1)], axis=0)
        for place in self.coordinates.categorical:  # a new category has a warning of its own
            sample = sample[np.isin(sample[:, place], self.rows[:, place])]
        if not len(sample):
            return ""
        found, own, rank = self._distances(sample, spread), spread.distances, self._rank
        count = int(np.count_nonzero(found > own[rank - 1] * (1 + 1e-9)))
        # On a grid the distances have no tail, and the next point along is not far.
        tail = max(np.mean(own[:10] - own[10]), 0.1 * own[0])
        farthest = own[0] + (_TAIL_LENGTHS + np.log1p(len(found) / len(own))) * tail
        if found.max() <= farthest and _chance(count, len(found), rank, len(own)) >= _FALSE_ALARMS:
            return ""
        share = f"about {count / len(found):.0%} of the rows lie" if shape else "this row lies"
        return (
            f"{share} far from the training rows, though each feature alone is in its range. "
            "Fit.novel(data) flags such rows."
        )


def _placed(points: Array, axes: Array, whiten: Array, bits: Array) -> Array:
    """A fingerprint has the length 1, so that its distances follow the cosine similarity."""
    return np.hstack([points[:, axes] @ whiten, unit_columns(points[:, bits].T).T])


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


def _check_record(own: Any) -> None:
    own.coordinates.check_features(own.rows.shape[1])
    require(len(own.rows) <= _KEPT_ROWS, "it has too many rows")


store(
    Neighbours,
    "neighbours",
    rows=gappy("rows", "features"),
    specimens=ArrayOf("int64", "rows"),
    had_gaps=ArrayOf("bool", "features"),
    check=_check_record,
)
