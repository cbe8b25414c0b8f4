"""The rows on which a fit's errors were measured, and which rows two fits have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.noise import FieldAt
from symprop.linalg import unit_columns

# Fisher's z beyond which a correlation of residuals is no accident: one chance in 16,000.
_SIGNIFICANT = 4.0
# So many rows measure a correlation, and fewer do if they are half of the smaller fit's.
_FEWEST_COMMON_ROWS, _ENOUGH_COMMON_ROWS = 10, 20


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Each array has a row for each training row, or for each held-out row."""

    identity: str  # of the fit
    X: Array
    # The features' names when it was fitted. None for a plain array.
    names: tuple[str, ...] | None
    # A hash of each row's pandas label, unless the labels just count the rows.
    labels: Array | None
    # Rows × outputs, at weight 1, with NaN where there is none.
    residuals: Array


@dataclass(frozen=True, eq=False)
class JoinableRows(TrainingRows, ABC):
    """The rows of a fit whose errors can be joined with another's."""

    weights: Array | None
    # A digest of the training features, which `X` is not for a holdout.
    trained_on: str
    is_least_squares: bool

    @abstractmethod
    def probe(self) -> FieldAt:
        """The fit's error at some features, to show the field that its predictions use."""

    @abstractmethod
    def scatter_scores(self) -> Array:
        """The residuals in terms of the scatter's standard variables, up to a common scale."""


@dataclass(frozen=True, eq=False)
class Overlap:
    """Positions in two fits that hold the same specimens, and the same features."""

    rows: tuple[Array, Array]
    features: tuple[tuple[int, int], ...]


def overlap(a: TrainingRows, b: TrainingRows) -> Overlap | None:
    rows = _same_order(a, b) or _by_content(a, b) or _by_residuals(a, b)
    if rows is None:
        return None
    twins = _twin_columns(a.X[rows[0]], b.X[rows[1]])
    # A name settles which of several equal columns is meant.
    named = [pair for pair in _namesakes(a, b) if pair in twins]
    features: dict[int, int] = {}
    for own, other in (*named, *(pair for pair in twins if _varies(a.X[:, pair[0]]))):
        if own not in features and other not in features.values():
            features[own] = other
    return Overlap(rows, tuple(features.items()))


def _namesakes(a: TrainingRows, b: TrainingRows) -> list[tuple[int, int]]:
    if a.names is None or b.names is None:
        same_width = a.X.shape[1] == b.X.shape[1]
        return [(place, place) for place in range(a.X.shape[1])] if same_width else []
    return [(own, b.names.index(name)) for own, name in enumerate(a.names) if name in b.names]


def _twin_columns(a: Array, b: Array) -> list[tuple[int, int]]:
    places: dict[int, list[int]] = {}
    for other, column in enumerate(b.T):
        places.setdefault(hash(column.tobytes()), []).append(other)
    twins = [places.get(hash(column.tobytes()), []) for column in a.T]
    return [(own, other) for own, others in enumerate(twins) for other in others]


def _varies(column: Array) -> bool:
    return bool((column != column[0]).any())


def _same_order(a: TrainingRows, b: TrainingRows) -> tuple[Array, Array] | None:
    """Equal row labels or an equal column, and nothing that speaks against it."""
    if len(a.X) != len(b.X):
        return None
    twins = _twin_columns(a.X, b.X)
    if a.names and b.names and not {*_namesakes(a, b)} <= {*twins}:
        return None
    if a.labels is not None and b.labels is not None:
        same = np.array_equal(a.labels, b.labels)
        # Replicates can be shuffled without changing a single feature.
        if same or np.array_equal(np.sort(a.labels), np.sort(b.labels)):
            return (np.arange(len(a.X)),) * 2 if same else None
    return (np.arange(len(a.X)),) * 2 if any(_varies(a.X[:, own]) for own, _ in twins) else None


def _by_content(a: TrainingRows, b: TrainingRows) -> tuple[Array, Array] | None:
    """Rows that were reordered, or dropped from one model for a missing target."""
    pairs = _namesakes(a, b)
    if not pairs:
        return None
    own, other = (row_hashes(one.X[:, [p[side] for p in pairs]]) for side, one in enumerate((a, b)))
    return _common(own ^ _labels(a), other ^ _labels(b)) or _common(own, other)


def _by_residuals(a: TrainingRows, b: TrainingRows) -> tuple[Array, Array] | None:
    """With no feature in common, the proof is that unrelated rows would not correlate."""
    if a.labels is not None or b.labels is not None:
        rows = _common(_labels(a), _labels(b))
    else:
        rows = (np.arange(len(a.X)),) * 2 if len(a.X) == len(b.X) else None
    if rows is None:
        return None
    score = np.arctanh(strongest_correlation(a, b, rows)) * max(len(rows[0]) - 3, 0) ** 0.5
    return rows if score > _SIGNIFICANT else None


def strongest_correlation(a: TrainingRows, b: TrainingRows, rows: tuple[Array, Array]) -> float:
    """Its size, between any residuals of the one and of the other."""
    own = unit_columns(np.nan_to_num(a.residuals[rows[0]]))
    other = unit_columns(np.nan_to_num(b.residuals[rows[1]]))
    return float(min(abs(own.T @ other).max(), 1 - 1e-12))


def _labels(fit: TrainingRows) -> Array:
    import pandas

    if fit.labels is not None:
        return fit.labels
    return np.asarray(pandas.util.hash_array(np.arange(len(fit.X))))


def _common(a: Array, b: Array) -> tuple[Array, Array] | None:
    """The positions of the keys that both have just once, if they are enough."""

    def single(keys: Array) -> Array:
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        return np.asarray(first[counts == 1])

    own, other = single(a), single(b)
    _, in_own, in_other = np.intersect1d(a[own], b[other], True, return_indices=True)
    smaller = min(len(a), len(b))
    fewest = max(min(smaller / 2, _ENOUGH_COMMON_ROWS), min(smaller, _FEWEST_COMMON_ROWS))
    return (own[in_own], other[in_other]) if len(in_own) >= fewest else None


def label_hashes(index: Any) -> Array | None:
    """For `TrainingRows.labels`, from a pandas index or None."""
    if index is None:
        return None
    import pandas

    counts = index.equals(pandas.RangeIndex(len(index)))
    return None if counts else np.asarray(pandas.util.hash_pandas_object(index))


def row_hashes(matrix: Array) -> Array:
    import pandas

    # Adding zero turns -0.0 into 0.0.
    return np.asarray(pandas.util.hash_pandas_object(pandas.DataFrame(matrix + 0.0), index=False))
