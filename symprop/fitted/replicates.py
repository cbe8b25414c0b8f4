"""The one detector of training rows that belong to one specimen, judged by their features alone.

Whether such rows also agree more closely than others is for the caller's model to say.
"""

from __future__ import annotations

import numpy as np

from symprop.arrays import Array

_ROWS_EXAMINED, _MOST_REPLICATES, _FEWEST_SPECIMENS = 256, 50, 8
# A row's twins are this many times as close to it as any other row.
_GAP = 5
# This share of the rows must have twins, beyond what a grid of a few levels would give.
_LEAST_EXCESS = 0.4
# A column varies within specimens if dropping it leaves at most this share of the distinct rows.
_WITHIN = 0.7


def equal_rows(X: Array) -> Array:
    """Return a number from 0 for each row, which is equal where all the features are."""
    codes = np.zeros(len(X), dtype=np.int64)
    for column in X.T:
        if codes.max(initial=0) + 1 < len(X):
            values = np.unique(column, return_inverse=True)[1]
            codes = np.unique(codes * len(X) + values, return_inverse=True)[1]
    return codes


def repeated_share(codes: Array) -> float:
    """Return the share of the rows whose code another row has too."""
    return float(np.mean(np.bincount(codes)[codes] > 1))


def replicates(X: Array) -> Array | None:
    """Return each row's specimen, if many rows have nearly equal features, and not by chance."""
    from scipy.spatial import KDTree

    scaled = np.ma.masked_invalid(X)
    scaled = ((scaled - scaled.mean(axis=0)) / scaled.std(axis=0)).filled(0)
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(X))[:_ROWS_EXAMINED]
    radii = _twin_radii(scaled, rows)
    if len(radii) < _LEAST_EXCESS * len(rows):
        return None
    # On a grid of a few levels rows repeat even with the columns shuffled, and so will new rows.
    by_chance = _twin_radii(rng.permuted(scaled, axis=0), rows)
    if len(radii) - len(by_chance) < _LEAST_EXCESS * len(rows):
        return None
    tree, codes, count = KDTree(scaled), np.full(len(X), -1), 0
    for row in range(len(X)):
        if codes[row] < 0:
            near = np.array(tree.query_ball_point(scaled[row], _GAP**0.5 * np.median(radii)))
            codes[near[codes[near] < 0]], count = count, count + 1
    return codes if count >= _FEWEST_SPECIMENS else None


def _twin_radii(scaled: Array, rows: Array) -> list[float]:
    """For each of these rows that has twins, the distance to the farthest of them."""
    count = min(max(len(scaled) // 4, 2), _MOST_REPLICATES, len(scaled) - 1)
    lengths, radii = (scaled**2).sum(axis=1), []
    for row in rows:
        squares = lengths - 2 * (scaled @ scaled[row]) + lengths[row]
        squares[row] = np.inf
        nearest = np.sort(np.partition(squares, count)[:count])
        # The floor hides the rounding of the difference above.
        distances = np.sqrt(np.maximum(nearest, 1e-12 * (1 + lengths[row])))
        if (gaps := np.flatnonzero(distances[1:] > _GAP * distances[:-1])).size:
            radii.append(float(distances[gaps[-1]]))
    return radii


def specimen_columns(X: Array) -> Array | None:
    """Return the columns that stay constant within the specimens of a long table, if it is one."""
    size, rng = len(X), np.random.default_rng(0)
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in X.T])
    columns = np.flatnonzero(codes.max(axis=1) < size * (1 - _LEAST_EXCESS / 2))
    # Sums of random numbers, one for each value, are equal only where all the values are.
    marks = np.array([rng.integers(2**63, size=size, dtype=np.uint64)[codes[c]] for c in columns])
    best = None
    while len(columns) > 1:
        keys = marks.sum(axis=0)
        specimens = equal_rows(keys[:, None])
        if specimens.max() + 1 < _FEWEST_SPECIMENS:
            break
        by_chance = equal_rows(rng.permuted(marks, axis=1).sum(axis=0)[:, None])
        if repeated_share(specimens) - repeated_share(by_chance) > _LEAST_EXCESS:
            best = columns
        remaining = [len(np.unique(keys - mark)) for mark in marks]
        if min(remaining) > _WITHIN * (specimens.max() + 1):
            break
        columns, marks = (np.delete(a, np.argmin(remaining), axis=0) for a in (columns, marks))
    return best
