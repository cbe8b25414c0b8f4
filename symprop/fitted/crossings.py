"""Where a fitted curve crosses given values, and whether it does so exactly once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.errors import SympropError

_CELLS = 64
# A band that has not left a reading within so many doublings of the distance never does.
_MOST_DOUBLINGS = 40


class Crossings:
    """A curve on a grid that covers its data, and reaches far beyond on both sides."""

    def __init__(self, curve: Callable[[Array], Array], seen: Array, shape: Shape) -> None:
        """`shape` is that of the curve's other inputs, with as many axes as the readings have."""
        low, high = seen.min(), seen.max()
        span = high - low or abs(high) or 1
        powers = 2.0 ** np.arange(-6, 12)
        parts = [np.linspace(low, high, _CELLS), low - span * powers, high + span * powers]
        parts += [np.quantile(seen, np.linspace(0, 1, _CELLS)), np.zeros(1)]
        # A law of positive inputs may end at 0, and change fast on the way there.
        parts += [end * 4.0 ** -np.arange(1, 20) for end in (low, high)]
        self._curve, self._grid = curve, np.unique(np.concatenate(parts))
        column = self._grid.reshape(-1, *[1] * len(shape))
        self._values = np.broadcast_to(curve(column), (len(column), *shape))
        self._low, self._high = low, high
        first, last = np.searchsorted(self._grid, [low, high])
        directions = np.sign(np.diff(self._values, axis=0))
        rises, falls = ((directions[first:last] == way).any(axis=0) for way in (1, -1))
        # A monotonic curve counts as far as it goes on so. Any other counts near its data.
        way = np.where(falls, -1, 1) if first < last else directions[first]
        goes_on = (directions == way) | (directions == 0)
        goes_on[:first] = np.logical_and.accumulate(goes_on[:first][::-1])[::-1]
        goes_on[last:] = np.logical_and.accumulate(goes_on[last:])
        is_near = (self._grid[:-1] >= low - span) & (self._grid[1:] <= high + span)
        is_near = is_near.reshape(-1, *[1] * (directions.ndim - 1))
        self._counts = np.where(rises & falls, is_near, goes_on)

    def of(self, targets: Array, response: str, name: str) -> tuple[Array, list[tuple[int, str]]]:
        """Each target's one root or NaN, and for each kind of fault its count and an example."""
        counts, cells = np.zeros((2, *targets.shape), dtype=int)
        earliest = cells + len(self._counts) - 1
        # A root on a grid point belongs to the cell before, if that one counts.
        is_first = ~np.concatenate([self._counts[:1] & False, self._counts[:-1]])
        for some in blocks(len(self._counts), 500_000 // (targets.size + 1)):
            signs = np.sign(self._values[some.start : some.stop + 1] - targets)
            before, after = signs[:-1], signs[1:]
            crosses = (before * after < 0) | (after == 0) | ((before == 0) & is_first[some])
            crosses &= self._counts[some]
            has = crosses.any(axis=0)
            earliest = np.where(has & (counts == 0), some.start + crosses.argmax(axis=0), earliest)
            cells = np.where(has, some.stop - 1 - crosses[::-1].argmax(axis=0), cells)
            counts += crosses.sum(axis=0)
        roots = self._root_in(cells, targets)
        # At a pole or a jump, the sign changes but the miss does not vanish.
        ends = [abs(self._curve(self._grid[cells + side]) - targets) for side in (0, 1)]
        is_jump = ~(abs(self._curve(roots) - targets) <= 1e-4 * np.maximum(*ends))
        faults = []
        never, twice = ((counts == 0) | (is_jump & (counts == 1))) & ~np.isnan(targets), counts > 1
        if never.any():
            text = (
                f"The curve never reaches {response} = {targets[never][0]:.6g}, for {name!r} from "
                f"{self._low:.6g} to {self._high:.6g} or as far beyond as it keeps its direction. "
                "Check the reading and its unit, or extend the calibration."
            )
            faults.append((never, text))
        if twice.any():
            text = (
                f"The curve reaches {response} = {targets[twice][0]:.6g} twice or more, at "
                f"{name} = {self._root_in(earliest, targets)[twice][0]:.6g} and "
                f"{roots[twice][0]:.6g}. Fit it over a range in which it only rises or only falls."
            )
            faults.append((twice, text))
        if faults and (never | twice | np.isnan(targets)).all():
            raise SympropError(faults[0][1])
        good = (counts == 1) & ~never
        return np.where(good, roots, np.nan), [(int(bad.sum()), text) for bad, text in faults]

    def _root_in(self, cells: Array, targets: Array) -> Array:
        ends = self._grid[cells], self._grid[cells + 1]
        return _roots_between(lambda x: self._curve(x) - targets, *ends)


def first_crossing(function: Callable[[Array], Array], start: Array, step: Array) -> Array:
    """Return where a function, negative at `start`, first reaches 0 on the side of `step`.

    That is the edge of its domain if it has no value beyond, and infinite if it stays negative.
    """
    inside, outside = np.broadcast_arrays(start, start + step)
    is_seeking = np.isfinite(outside) & (outside != inside)
    moves = is_seeking.copy()
    for _ in range(_MOST_DOUBLINGS):
        if not (is_seeking := is_seeking & (function(np.where(moves, outside, start)) < 0)).any():
            break
        inside = np.where(is_seeking, outside, inside)
        outside = np.where(is_seeking, 2 * outside - start, outside)
    ends = inside, np.where(moves, outside, inside)
    roots = _roots_between(lambda x: np.nan_to_num(function(x), nan=1).clip(max=1), *ends)
    return np.where(is_seeking, step * np.inf, np.where(moves, roots, outside))


def _roots_between(function: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """For a function that takes all its rows at once. Without a root, a row keeps `b`."""
    from scipy.optimize.elementwise import find_root

    def of_rows(x: Array, rows: Array) -> Array:
        whole = np.array(b, dtype=float)
        whole.flat[rows] = x
        return np.reshape(np.broadcast_to(function(whole), b.shape).flat[rows.ravel()], x.shape)

    ends = np.minimum(a, b).ravel(), np.maximum(a, b).ravel()
    tolerances = {"xrtol": 1e-12, "xatol": 1e-13 * float(np.nanmax(ends[1] - ends[0], initial=0))}
    roots = find_root(of_rows, ends, args=(np.arange(b.size),), tolerances=tolerances).x
    return np.where(np.isnan(roots), b.ravel(), roots).reshape(b.shape)
