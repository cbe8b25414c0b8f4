"""The features' training ranges, and how far new rows may pass them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.threads import map_threaded
from symprop.fitted.coordinates import fingerprint_of
from symprop.records import gappy, store

# The margin beyond each end, as a share of the range, lies between these.
_NARROWEST, _WIDEST = 0.1, 0.75
# With an exponential tail, about one new row in n·e⁵ passes the end by this many tail lengths.
_TAIL_LENGTHS = 5
_MOST_NAMED = 5
_THREADS_FROM = 1_000_000
_CACHED_ELEMENTS = 262_144  # with fewer, threads wait for the interpreter


@dataclass(frozen=True, eq=False)
class Ranges:
    """Each array is 2 × features: the low ends, then the high ones."""

    seen: Array
    tolerated: Array

    @classmethod
    def of(cls, X: Array, categories: Container[int]) -> Ranges:
        seen = np.repeat([[-np.inf], [np.inf]], X.shape[1], axis=1)
        tolerated = seen.copy()
        for place, column in enumerate(X.T):
            values = np.sort(column[np.isfinite(column)])
            if values.size and place not in categories:
                seen[:, place] = low, high = values[0], values[-1]
                tolerated[:, place] = low - _margin(-values[::-1]), high + _margin(values)
        tolerated[:, fingerprint_of(X)] = [[-_NARROWEST], [1 + _NARROWEST]]  # most bits are rare
        return cls(seen, tolerated)

    def excess(
        self, columns: Sequence[Array], names: Sequence[str]
    ) -> tuple[str, dict[str, tuple[int, int]]]:
        """Return a sentence on the values that lie far outside, if any do, and their counts."""
        is_large = sum(values.size for values in columns) > _THREADS_FROM
        extremes = map_threaded(_extremes, columns) if is_large else map(_extremes, columns)
        clauses, counts = [], {}
        for feature, (least, most) in enumerate(extremes):
            name, values, (low, high) = names[feature], columns[feature], self.tolerated[:, feature]
            if least < low or most > high:
                clauses.append(
                    f"{name!r} reaches {least if low - least > most - high else most:.6g}, and its "
                    f"training range is {self.seen[0, feature]:.6g} to {self.seen[1, feature]:.6g}"
                )
                if values.shape:
                    count = int(np.count_nonzero((values < low) | (values > high)))
                    counts[name] = count, values.size
                    clauses[-1] += f" ({count:,} of {values.size:,} rows are far outside)"
        if len(clauses) > _MOST_NAMED:
            clauses[_MOST_NAMED:] = [f"and {len(clauses) - _MOST_NAMED} more features"]
        advice = (
            ". Its uncertainty does not allow for other behaviour out there. Check the units, or "
            "train on data that covers these values."
        )
        return "; ".join(clauses) + advice if clauses else "", counts


def _extremes(values: Array) -> tuple[float, float]:
    """Without the missing values. Each block is still in the cache for its second pass."""
    flat, least, most = values.reshape(-1), np.inf, -np.inf
    for rows in blocks(flat.size, _CACHED_ELEMENTS):
        least = np.fmin.reduce(flat[rows], initial=least)
        most = np.fmax.reduce(flat[rows], initial=most)
    return least, most


def _margin(ascending: Array) -> float:
    """How far above the largest value ordinary new rows may fall. A long tail widens it."""
    span = ascending[-1] - ascending[0]
    if not span:
        return float(1e-9 * abs(ascending[-1]))
    tail = ascending[-min(max(len(ascending) // 10, 2), 10) - 1 :]
    length = np.mean(tail[1:] - tail[0])
    return float(np.clip(_TAIL_LENGTHS * length, _NARROWEST * span, _WIDEST * span))


_ENDS = gappy(2, "features")
store(Ranges, "ranges", seen=_ENDS, tolerated=_ENDS)
