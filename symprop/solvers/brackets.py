"""All roots of one equation within a bracket, for many rows at once.

A scan cuts the bracket into cells, evenly and at the equation's landmarks. A cell is halved until
its ends' values and slopes show that it holds no root, or that the function is monotonic in it.
Newton's method then finishes each crossing.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symprop.arrays import Array, blocks
from symprop.solvers.landmarks import JUMP, KNOT

# From some rows, or None for all, and x there along its last axis: the residual and its slope.
Residual: TypeAlias = Callable[[Array | None, Array], tuple[Array, Array]]

CELLS = 16
# A range that is this many times as far from zero at one end is cut on a logarithmic scale.
WIDE = 4.0
_MOST_HALVINGS, _MOST_CELLS_A_ROW, _MOST_NEWTON_STEPS = 60, 400, 160
# At a root the residual falls to this share of its size nearby. At a pole or a jump it does not.
VANISHES = 1e-8
# A response may rise and fall just beside a landmark. The scan looks at these shares of the bracket
# from it, and on each side of a jump, at this share of its size.
_LADDER, _BESIDE = 5.0 ** -np.arange(1, 6) / CELLS, 1e-13
NEIGHBOURS = 2 * len(_LADDER) + 3
_POINTS_AT_ONCE = 32_768


class Roots(NamedTuple):
    """Each root with its row, sorted by row and then by value."""

    rows: Array
    values: Array
    # The rows in which the scan saw the sign change, and those with too many turns to search.
    changes: Array
    crowded: Array


class _Cells(NamedTuple):
    """Intervals from a to b, with the residual f and its slope at both ends."""

    rows: Array
    a: Array
    fa: Array
    slope_a: Array
    b: Array
    fb: Array
    slope_b: Array
    # The size of the residual at the scan's nearest points.
    scale: Array

    def where(self, chosen: Array) -> "_Cells":
        return self if chosen.all() else _Cells(*(part[chosen] for part in self))


def _joined(parts: list[_Cells]) -> _Cells:
    return _Cells(*map(np.concatenate, zip(*parts, strict=True)))


def around(places: Any, width: Any, kind: str) -> list[Any]:
    """Return the places of a landmark and their neighbours in a bracket of this width."""
    steps = [] if kind == KNOT else [float(share) * width for share in _LADDER]
    if kind == JUMP:
        steps.append(_BESIDE * (abs(places) + _BESIDE * width))
    return [places, *(places + sign * step for step in steps for sign in (-1.0, 1.0))]


def roots_within(
    residual: Residual, low: Array, high: Array, count: int, starts: Sequence[Array] = ()
) -> Roots:
    """Return the roots of `count` rows. The bounds are scalars or have one value for each row.

    Each of the `starts` has rows × further points for the scan, or one row for all.
    """
    grid, is_even = _grid(np.minimum(low, high), np.maximum(low, high), starts)
    cells, zeros = _scanned(residual, grid, is_even, count)
    most_cells = _MOST_CELLS_A_ROW + 2 * (len(grid) - CELLS - 1)
    changes = cells.rows[np.sign(cells.fa) * np.sign(cells.fb) < 0]
    crossings, crowded = [], np.zeros(count, bool)
    for halvings in range(_MOST_HALVINGS + 1):
        middle = _middle(cells.a, cells.b)
        # Next to zero, the edge of the domain is sought by orders of magnitude.
        undefined = np.isnan(cells.fa) | np.isnan(cells.fb)
        at_zero = undefined & (np.where(np.isnan(cells.fa), cells.a, cells.b) == 0)
        middle = np.where(at_zero, middle * 2.0**-63, middle)
        is_smallest = (middle == cells.a) | (middle == cells.b) | (halvings == _MOST_HALVINGS)
        is_smallest |= at_zero & (abs(middle) < 1e-140)
        is_final = is_smallest | _is_monotonic(cells)
        crosses = np.sign(cells.fa) * np.sign(cells.fb) < 0
        crossings.append(cells.where(is_final & crosses))
        touches = is_smallest & (cells.fa * cells.fb > 0) & (cells.slope_a * cells.slope_b < 0)
        touches &= abs(cells.fa) < 1e-14 * cells.scale
        zeros.append((cells.rows[touches], cells.a[touches]))
        crowded |= np.bincount(cells.rows[~is_final], minlength=count) > most_cells
        if not (split := ~is_final & ~crowded[cells.rows]).any():
            break
        cells, middle = cells.where(split), middle[split]
        f, slope = residual(cells.rows, middle)
        zeros.append((cells.rows[f == 0], middle[f == 0]))
        left, right = (
            {"b": middle, "fb": f, "slope_b": slope},
            {"a": middle, "fa": f, "slope_a": slope},
        )
        cells = _joined([cells._replace(**left), cells._replace(**right)])
        cells = cells.where(_may_hold_root(*cells[1:7]))
    cells = _joined(crossings)
    found = _polished(residual, cells)
    zeros.append((cells.rows[~np.isnan(found)], found[~np.isnan(found)]))
    rows, values = map(np.concatenate, zip(*zeros, strict=True))
    order = (
        np.argsort(rows) if np.bincount(rows, minlength=1).max() < 2 else np.lexsort((values, rows))
    )
    rows, values = rows[order], values[order]
    apart = abs(np.diff(values)) > 3 * _BESIDE * abs(values[1:])
    is_new = np.append(True, (np.diff(rows) != 0) | apart)[: len(rows)]
    return Roots(rows[is_new], values[is_new], changes, np.flatnonzero(crowded))


def _grid(low: Array, high: Array, starts: Sequence[Array]) -> tuple[Array, Array]:
    """The scan's points × rows in rising order, or one column for all rows; and which are even."""
    share = np.arange(CELLS + 1)[:, None] / CELLS
    on_logarithm = low * np.exp(share * np.log(high / low))
    grid = np.where(_is_wide(low, high), on_logarithm, low * (1 - share) + high * share)
    grid[0], grid[-1] = low, high
    parts = [grid]
    for points in starts:
        inside = (low < points.T) & (high > points.T)
        parts.append(np.where(inside, points.T, high)[inside.any(axis=1)])
    if sum(map(len, parts)) == len(grid):
        return grid, np.ones(grid.shape, bool)
    width = max(part.shape[1] for part in parts)
    if width == 1:  # several operations may share a landmark
        parts = [grid, np.setdiff1d(np.vstack(parts), grid)[:, None]]
    grid = np.vstack([np.broadcast_to(part, (len(part), width)) for part in parts])
    order = np.argsort(grid, axis=0, kind="stable")
    return np.take_along_axis(grid, order, 0), order <= CELLS


def _scanned(
    residual: Residual, grid: Array, is_even: Array, count: int
) -> tuple[_Cells, list[tuple[Array, Array]]]:
    """The cells that may hold a root, and the rows and places where the scan hit one."""
    f, slope = np.empty((2, len(grid), count))
    may_hold = np.empty((len(grid) - 1, count), bool)
    for points in blocks(len(grid), max(_POINTS_AT_ONCE // count, 1)):
        f[points], slope[points] = residual(None, grid[points])
        a, b = (
            slice(max(points.start - 1, 0), points.stop - 1),
            slice(max(points.start, 1), points.stop),
        )
        may_hold[a] = _may_hold_root(grid[a], f[a], slope[a], grid[b], f[b], slope[b])
    # Beside a landmark the residual may be as small as at a root, so even points give its scale.
    nearest = np.broadcast_to(np.minimum(np.cumsum(is_even, axis=0), CELLS) - 1, f.shape)
    evens = np.broadcast_to(np.argsort(~is_even, axis=0, kind="stable"), f.shape)
    x, (point, rows) = np.broadcast_to(grid, f.shape), np.nonzero(may_hold)
    ends = [own[point + end, rows] for end in (0, 1) for own in (x, f, slope)]
    sizes = [abs(f[evens[nearest[point, rows] + end, rows], rows]) for end in (0, 1)]
    point, hit = np.nonzero(f == 0)
    return _Cells(rows, *ends, np.fmin(*sizes)), [(hit, x[point, hit])]  # type: ignore[call-arg]


def _is_wide(a: Array, b: Array) -> Array:
    return np.asarray(((a > 0) & (b > WIDE * a)) | ((b < 0) & (a < WIDE * b)))


def _middle(a: Array, b: Array) -> Array:
    return np.where(_is_wide(a, b), np.sign(a) * np.sqrt(abs(a)) * np.sqrt(abs(b)), a / 2 + b / 2)


def _reaches(a: Array, b: Array) -> tuple[Array, Array]:
    """The width of a cell, as the slope at each end sees it on the cell's own scale."""
    is_wide = _is_wide(a, b)
    if not is_wide.any():
        return b - a, b - a
    span = np.log(abs(b)) - np.log(abs(a))
    return np.where(is_wide, a * span, b - a), np.where(is_wide, b * span, b - a)


def _may_hold_root(
    a: Array, fa: Array, slope_a: Array, b: Array, fb: Array, slope_b: Array
) -> Array:
    """Whether the ends differ in sign, the tangent at one reaches zero, or the domain ends."""
    from_a, from_b = _reaches(a, b)
    reaches_zero = (slope_a / fa * from_a <= -1) | (slope_b / fb * from_b >= 1)
    differ = ((fa > 0) != (fb > 0)) | ((fa < 0) != (fb < 0))
    return np.asarray(differ | reaches_zero)


def _is_monotonic(cells: _Cells) -> Array:
    """Whether the cubic with the ends' values and slopes is (Fritsch and Carlson, 1980).

    A residual that grows exponentially counts too, though no cubic follows it.
    """
    from_a, from_b = _reaches(cells.a, cells.b)
    rise_a, rise_b, rise = cells.slope_a * from_a, cells.slope_b * from_b, cells.fb - cells.fa
    first, last = rise_a / rise, rise_b / rise
    cubic = (first >= 0) & (last >= 0) & (first + last - 3 <= np.sqrt(first * last))
    if cubic.all():
        return np.asarray(cubic)
    growth = np.log(cells.fb / cells.fa)
    first, last = rise_a / cells.fa / growth, rise_b / cells.fb / growth
    return np.asarray(cubic | ((abs(first - 1) < 0.3) & (abs(last - 1) < 0.3)))


def _polished(residual: Residual, cells: _Cells) -> Array:
    """The root in each cell whose ends differ in sign, or NaN for a pole or a jump."""
    found, pending = np.full(len(cells.rows), np.nan), np.arange(len(cells.rows))
    a, b, rises, width = cells.a, cells.b, cells.fb > 0, cells.b - cells.a
    # The first guess is the cubic through the ends, with x as a function of the residual.
    rise, share = cells.fb - cells.fa, cells.fa / (cells.fa - cells.fb)
    bulge = (1 - share) * (rise / cells.slope_a - width) - share * (rise / cells.slope_b - width)
    x = a + share * (width + (1 - share) * bulge)
    for attempt in range(_MOST_NEWTON_STEPS):
        if not len(pending):
            break
        astray = ~((a < x) & (x < b)) | (attempt > 8 and attempt % 2 == 1)
        if astray.any():
            x = np.where(astray, _between_floats(a, b) if attempt > 8 else _middle(a, b), x)
        f, slope = residual(cells.rows[pending], x)
        step, is_beyond = f / slope, (f > 0) == rises
        collapsed = (x == a) | (x == b) | np.isnan(f)
        a, b = np.where(is_beyond, a, x), np.where(is_beyond, x, b)
        # The error after a Newton step is about its square. Beside a pole, the slope points away.
        small = abs(step) <= np.maximum(1e-8 * np.minimum(abs(x), width), 2.0**-52 * abs(x))
        settled = small & ((slope > 0) == rises) & np.isfinite(slope) & (width > 1e-14 * abs(x))
        done = settled | collapsed | (f == 0)
        if done.any():
            vanishes = abs(f) <= VANISHES * cells.scale[pending]
            found[pending[done]] = np.where(settled, x - step, np.where(vanishes, x, np.nan))[done]
            pending, a, b, rises, width, x, step = (
                part[~done] for part in (pending, a, b, rises, width, x, step)
            )
        x = x - step
    return found


def _between_floats(a: Array, b: Array) -> Array:
    """The float with as many others on each side, which finds a root of any size in 64 halvings."""
    halves = abs(a).view(np.int64) // 2 + abs(b).view(np.int64) // 2
    middle = np.clip(np.copysign(halves.view(np.float64), a + b), a, b)
    return np.where((a < 0) & (b > 0), 0.0, middle)
