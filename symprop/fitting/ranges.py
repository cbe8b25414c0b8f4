"""The features' training ranges, and the warning for rows far outside them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.terms import Constant, Term
from symprop.core.threads import map_threaded
from symprop.errors import ExtrapolationWarning, warn
from symprop.nodes.binding import Binding
from symprop.records import Record, floats, register

# The margin beyond each end, as a share of the range, lies between these.
_NARROWEST, _WIDEST = 0.1, 0.5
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
        return cls(seen, tolerated)

    def check_once(
        self, binding: Binding, features: Sequence[Term], names: Sequence[str], model: str
    ) -> None:
        """Models with the same training features share one warning."""
        key = Ranges, tuple(names), self.tolerated.tobytes()
        binding.once(key, lambda: self._check(features, names, model))

    def _check(self, features: Sequence[Term], names: Sequence[str], model: str) -> None:
        columns = [
            np.asarray(term.value if isinstance(term, Constant) else evaluate([term], "numpy")[0])
            for term in features
        ]
        is_large = sum(values.size for values in columns) > _THREADS_FROM
        extremes = map_threaded(_extremes, columns) if is_large else map(_extremes, columns)
        findings, counts = [], {}
        for place, (least, most) in enumerate(extremes):
            name, values, (low, high) = names[place], columns[place], self.tolerated[:, place]
            if least < low or most > high:
                count = int(np.count_nonzero((values < low) | (values > high)))
                if values.shape:
                    counts[name] = count, values.size
                findings.append(
                    f"{name!r} reaches {least if low - least > most - high else most:.6g}, and its "
                    f"training range is {self.seen[0, place]:.6g} to {self.seen[1, place]:.6g}"
                    + (
                        f" ({count:,} of {values.size:,} rows are far outside)"
                        if values.shape
                        else ""
                    )
                )
        if findings:
            more = len(findings) - _MOST_NAMED
            warn(
                ExtrapolationWarning,
                f"The model for {model!r} extrapolates: {'; '.join(findings[:_MOST_NAMED])}"
                + (f"; and {more} more features" if more > 0 else "")
                + ". Its uncertainty does not allow for other behaviour out there. Check the "
                "units, or train on data that covers these values.",
                names=(model,),
                counts=counts,
            )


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


_ENDS = floats(2, "features", gaps=True)
register(Record("ranges", "ranges", Ranges, {"seen": _ENDS, "tolerated": _ENDS}))
