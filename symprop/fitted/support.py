"""Where a fitted model has data, and the warning for rows beyond that."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array, as_matrix, blocks
from symprop.core.evaluation import evaluate
from symprop.core.terms import Constant, Term
from symprop.core.threads import map_threaded
from symprop.errors import ExtrapolationWarning, warn
from symprop.fitted.coordinates import GAP, fingerprint_of, with_gaps
from symprop.fitted.neighbours import Neighbours
from symprop.nodes.binding import Binding
from symprop.records import gappy, store

_OFFER = (
    ' Its intervals do not widen there; from_sklearn(..., variance="reference") has ones that do.'
)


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


@dataclass(frozen=True, eq=False)
class Support:
    features: tuple[str, ...]
    ranges: Ranges
    neighbours: Neighbours | None
    # Whether the model's intervals grow with the distance from its data.
    widens: bool = True

    def check_once(self, binding: Binding, features: Sequence[Term], model: str) -> None:
        """Models with the same training features share one warning."""
        if len(features) == len(self.features):  # or else `.replace` has taken one away
            key = Support, self.features, self.ranges.tolerated.tobytes()
            binding.once(key, lambda: self._check(features, model))

    def _check(self, features: Sequence[Term], model: str) -> None:
        columns = [
            np.asarray(term.value if isinstance(term, Constant) else evaluate([term], "numpy")[0])
            for term in features
        ]
        has_gaps = np.array(
            [
                not isinstance(term, Constant) and (column == GAP).any()
                for term, column in zip(features, columns, strict=True)
            ]
        )
        columns = [with_gaps(c) if gaps else c for c, gaps in zip(columns, has_gaps, strict=True)]
        excess, counts = self.ranges.excess(columns, self.features)
        # Between the values of a single feature, intervals that widen say all there is to say.
        if not excess and self.neighbours and (len(columns) > 1 or not self.widens):
            excess = self.neighbours.excess(columns, has_gaps)
        if excess:
            message = f"The model for {model!r} extrapolates: {excess}"
            offer = "" if self.widens else _OFFER
            warn(ExtrapolationWarning, message + offer, names=(model,), counts=counts)

    def novel(self, features: Array) -> Array:
        """Return a flag for each of rows × features."""
        features, (low, high) = with_gaps(features), self.ranges.tolerated
        flags = np.asarray(((features < low) | (features > high)).any(axis=1))
        return flags | self.neighbours.are_far(features) if self.neighbours else flags

    def novel_at(self, features: Sequence[Term]) -> Array:
        """The same for terms, where a row without a value is novel too."""
        shape = Term(tuple(features)).shape
        rows = as_matrix([column.ravel() for column in evaluate(features, "numpy", shape)])
        with np.errstate(all="ignore"):
            return np.reshape(self.novel(rows) | ~np.isfinite(rows).all(axis=1), shape)

    def renamed(self, mapping: Mapping[str, str]) -> Support:
        return replace(self, features=tuple(mapping.get(name, name) for name in self.features))
