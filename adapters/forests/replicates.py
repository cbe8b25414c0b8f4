"""Training rows that look like replicates, which predict each other out of bag."""

import numpy as np

from symprop.arrays import Array
from symprop.errors import FitWarning, warn

_ROWS_EXAMINED = 256
_MOST_REPLICATES = 50
# A row's twins are this many times as close to it as any other row.
_GAP = 5
_LEAST_SHARE = 0.5
_LEAST_VARIANCE_RATIO = 2


def warn_of_replicates(X: Array, Y: Array, name: str) -> None:
    """Warn if many rows have twins in X, not by chance, whose targets agree unusually well."""
    scaled = np.ma.masked_invalid(X)
    scaled = ((scaled - scaled.mean(axis=0)) / scaled.std(axis=0)).filled(0)
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(X))[:_ROWS_EXAMINED]
    pairs = _twins(scaled, rows)
    share = len(pairs) / len(rows)
    if share < _LEAST_SHARE:
        return
    # On a grid of a few levels rows repeat even with the columns shuffled, and so will new rows.
    if share - len(_twins(rng.permuted(scaled, axis=0), rows)) / len(rows) < _LEAST_SHARE:
        return
    own, twin, stranger = Y[pairs.T]
    within, between = ((own - twin) ** 2).mean(axis=0), ((own - stranger) ** 2).mean(axis=0)
    if (between > _LEAST_VARIANCE_RATIO * within).any():
        warn(
            FitWarning,
            f"About {share:.0%} of the training rows of {name!r} look like replicates: row "
            f"{pairs[0, 0]} has the features of row {pairs[0, 1]}, or nearly, and such rows agree "
            "more closely than others. Out-of-bag errors are then too small for a new specimen. "
            "Pass cv=5 and groups=<each row's specimen> to from_sklearn, or a holdout of other "
            "specimens, or train on each specimen's mean.",
        )


def _twins(scaled: Array, rows: Array) -> Array:
    """For each of these rows that has twins: itself, its nearest twin and its nearest stranger."""
    count = min(max(len(scaled) // 4, 2), _MOST_REPLICATES)
    lengths, found = (scaled**2).sum(axis=1), []
    for row in rows:
        squares = lengths - 2 * (scaled @ scaled[row]) + lengths[row]
        squares[row] = np.inf
        nearest = np.argpartition(squares, count)[:count]
        nearest = nearest[np.argsort(squares[nearest])]
        # The floor hides the rounding of the difference above.
        distances = np.sqrt(np.maximum(squares[nearest], 1e-12 * (1 + lengths[row])))
        gaps = np.flatnonzero(distances[1:] > _GAP * distances[:-1])
        if gaps.size:
            found.append((row, nearest[0], nearest[gaps[-1] + 1]))
    return np.array(found, dtype=int).reshape(-1, 3)
