"""All roots of one equation within a bracket, for many rows at once.

A scan cuts the bracket into cells. A cell is halved until its ends' values and slopes show that it
holds no root, or that the function is monotonic in it. Newton's method then finishes each crossing.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from symprop.arrays import Array

# From some rows, or None for all, and x there: the residual and its slope.
Residual: TypeAlias = Callable[[Array | None, Array], tuple[Array, Array]]

CELLS = 16
# A range that is this many times as far from zero at one end is cut on a logarithmic scale.
WIDE = 4.0
_MOST_HALVINGS, _MOST_CELLS_A_ROW, _MOST_NEWTON_STEPS = 60, 400, 160
# At a root the residual falls to this share of its size nearby. At a pole or a jump it does not.
VANISHES = 1e-8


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


def roots_within(residual: Residual, low: Array, high: Array, count: int) -> Roots:
    """Return the roots of `count` rows. The bounds are scalars or have one value for each row."""
    cells, zeros = _scanned(residual, np.minimum(low, high), np.maximum(low, high), count)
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
        crowded |= np.bincount(cells.rows[~is_final], minlength=count) > _MOST_CELLS_A_ROW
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
    is_new = np.append(True, (np.diff(rows) != 0) | (np.diff(values) != 0))[: len(rows)]
    return Roots(rows[is_new], values[is_new], changes, np.flatnonzero(crowded))


def _scanned(
    residual: Residual, low: Array, high: Array, count: int
) -> tuple[_Cells, list[tuple[Array, Array]]]:
    """The cells that may hold a root, and the rows and places where the scan hit one."""
    is_wide = _is_wide(low, high)
    inner = (
        np.where(
            is_wide, low * np.exp(share * np.log(high / low)), low * (1 - share) + high * share
        )
        for share in np.arange(1, CELLS) / CELLS
    )
    points = [(x, *residual(None, x)) for x in (low, *inner, high)]
    cells, zeros = [], []
    for x, f, _ in points:
        if not f.all():
            zeros.append((np.flatnonzero(f == 0), np.broadcast_to(x, count)[f == 0]))
    for start, end in pairwise(points):
        rows = np.flatnonzero(_may_hold_root(*start, *end))
        parts = [part[rows] if part.ndim else np.full(len(rows), part) for part in (*start, *end)]
        cells.append(_Cells(rows, *parts, np.fmin(abs(parts[1]), abs(parts[4]))))  # type: ignore[call-arg]
    return _joined(cells), zeros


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
