"""Features as points in a space, so that the distance between two rows has a meaning."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sized
from dataclasses import dataclass

import numpy as np

from symprop.arrays import Array
from symprop.lazy import cached_property
from symprop.records import ArrayOf, require, require_below, store

# Stands for a missing feature that the estimator can do without. NaN would make the row a bad one.
GAP = -1.2345678e300
# A positive feature counts by its logarithm if its top is this many times its median.
_DECADES = 20
_MOST_CATEGORIES = 1_000_000
_FEWEST_BITS = 64


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A number is standardised. A gap lies at the mean, one unit away along an axis of its own.

    Any two categories lie one unit apart. Features that the model ignores, or that never varied,
    have no axis. The bits of a fingerprint keep their zero, and share one scale.
    """

    # The positions of the numerical features, and for each of them:
    numerical: Array
    knee: Array  # beyond this size it counts by its logarithm; 0 if it never does
    centre: Array
    scale: Array
    # The positions of the categorical features, and how many values each has.
    categorical: Array
    counts: Array

    @classmethod
    def of(
        cls, X: Array, categories: Mapping[int, Sized], ignored: Container[int] = ()
    ) -> Coordinates:
        varies = (np.fmax.reduce(X) > np.fmin.reduce(X)) | (np.isnan(X) != np.isnan(X[0])).any(
            axis=0
        )
        places = [place for place in np.flatnonzero(varies) if place not in ignored]
        numerical = np.array([place for place in places if place not in categories], dtype=np.int64)
        categorical = np.array([place for place in places if place in categories], dtype=np.int64)
        numbers = np.where(np.isfinite(X[:, numerical]), X[:, numerical], np.nan)
        knee = centre = scale = np.zeros(0)
        if numerical.size:
            quantile = np.nanquantile if np.isnan(numbers).any() else np.quantile
            least, median, top = quantile(numbers, [0, 0.5, 0.99], axis=0)
            knee = np.where((least > 0) & (top > _DECADES * median), least, 0)
            numbers = _compressed(numbers, knee)
            centre, scale = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
            bits = fingerprint_of(X)[numerical]
            centre[bits], scale[bits] = 0, np.linalg.norm(scale[bits])
        counts = np.array([len(categories[place]) for place in categorical], dtype=np.int64)
        return cls(numerical, knee, centre, np.where(scale > 0, scale, 1), categorical, counts)

    @cached_property
    def owners(self) -> Array:
        """For each axis, the number of its feature among those that have axes."""
        numbers = np.arange(len(self.numerical))
        categories = len(numbers) + np.repeat(np.arange(len(self.counts)), self.counts + 1)
        return np.concatenate([numbers, numbers, categories])

    def scale_owners(self, X: Array) -> Array:
        """Return `owners`, with all the bits of a fingerprint in these rows as one feature."""
        bits = np.flatnonzero(fingerprint_of(X)[self.numerical])
        merged = np.where(np.isin(self.owners, bits), -1, self.owners)
        return np.unique(merged, return_inverse=True)[1]

    def __call__(self, features: Array) -> Array:
        """Rows × features to rows × axes."""
        features, count = with_gaps(features), len(self.numerical)
        points = np.zeros((len(features), len(self.owners)))
        numbers = (_compressed(features[:, self.numerical], self.knee) - self.centre) / self.scale
        points[:, count : 2 * count] = gaps = np.isnan(numbers)
        points[:, :count] = np.where(gaps, 0, numbers).clip(-1e100, 1e100)
        start = 2 * count
        for place, size in zip(self.categorical, self.counts, strict=True):
            codes = np.nan_to_num(features[:, place], nan=size).clip(0, size).astype(int)
            points[np.arange(len(points)), start + codes] = 0.5**0.5
            start += size + 1
        return points

    def check_features(self, count: int) -> None:
        require_below([*self.numerical, *self.categorical], count, "a feature")


def fingerprint_of(X: Array) -> Array:
    """Return which columns hold only 0 and 1, if there are so many as to make a fingerprint."""
    bits = np.ones(X.shape[1], dtype=bool)
    if len(bits) >= _FEWEST_BITS:
        bits = np.asarray(((X == 0) | (X == 1)).all(axis=0))
    return bits & (np.count_nonzero(bits) >= _FEWEST_BITS)


def with_gaps(features: Array) -> Array:
    """Return the features with NaN in place of `GAP`."""
    gaps = features < GAP / 10  # a finite difference may have moved it
    return np.where(gaps, np.nan, features) if gaps.any() else features


def _compressed(numbers: Array, knee: Array) -> Array:
    if not knee.any():
        return numbers
    return np.where(knee > 0, np.arcsinh(numbers / np.where(knee > 0, knee, 1)), numbers)


def distances(a: Array, b: Array) -> Array:
    """Return the distance from each row of `a` to each row of `b`, by one matrix product."""
    squares = a @ (-2 * b.T)
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return np.asarray(np.sqrt(np.maximum(squares, 0, out=squares), out=squares))


def _check(own: Coordinates) -> None:
    require((own.scale > 0).all() and (own.knee >= 0).all(), "a scale is not positive")
    require_below([*own.counts, own.counts.sum()], _MOST_CATEGORIES, "a count of categories")


store(
    Coordinates,
    "coordinates",
    numerical=ArrayOf("int64", "numbers"),
    knee="numbers",
    centre="numbers",
    scale="numbers",
    categorical=ArrayOf("int64", "categories"),
    counts=ArrayOf("int64", "categories"),
    check=_check,
)
