"""Interpolation in a table: two look-ups as routines, and plain arithmetic on what they find."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.formula import functions
from symprop.core.routines import Call, JacobianRoutine, Routine
from symprop.core.terms import Constant, Term, total

# One column of a table: exact numbers, or a term for each uncertain entry.
Column: TypeAlias = "Array | list[Term]"

# A point this near an end, as a share of the table's range, is inside: rounding put it beyond.
SLACK = 1e-12
# A table's outline has at least this many knots, besides those at which it turns.
_OUTLINE = 32


class Lookup(Routine):
    """A routine of one argument and a column, which it holds itself if that is exact."""

    keeps_shapes = True
    cost = 20

    def __init__(self, column: Column, table: str) -> None:
        self.exact, self.table = None if isinstance(column, list) else column, table

    def at(self, key: Term, column: Column, node: str) -> Sequence[Term]:
        return Call(self, [key, *(column if isinstance(column, list) else [])], node).outputs

    def _entries(self, columns: Sequence[Array]) -> Array:
        """The column along the last axis."""
        if self.exact is not None:
            return self.exact
        return np.stack(np.broadcast_arrays(*columns[1:]), axis=-1)


class Locate(Lookup):
    """The number of the interval between knots that holds x."""

    def __init__(self, column: Column, table: str, outline: Array | None = None) -> None:
        """`outline` has those of the exact knots that show the table's shape."""
        super().__init__(column, table)
        self.outline = outline

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        x, knots = columns[0], self._entries(columns)
        if knots.ndim == 1:
            place = np.searchsorted(knots[1:-1], x, side="right")
        else:
            place = np.asarray(sum(x >= knots[..., k] for k in range(1, knots.shape[-1] - 1)))
        first, last = knots[..., 0], knots[..., -1]
        inside = (first - SLACK * (last - first) <= x) & (x <= last + SLACK * (last - first))
        if self.exact is None:  # draws of the knots may change their order
            inside = inside & (np.diff(knots) > 0).all(axis=-1)
        return [np.where(inside, place, np.nan)]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [None]

    def fault(self, row: Sequence[float]) -> tuple[str, str]:
        knots = row[1:] if self.exact is None else self.exact
        return "outside", (
            f"{row[0]:.6g} lies outside the table {self.table!r}, which runs from {knots[0]:.6g} "
            f"to {knots[-1]:.6g}. Extend the table, or hold the ends with min and max"
        )


class Stair(Locate):
    """Like `Locate`, for a table that jumps at its exact knots. The last of them is repeated."""

    @property
    def edges(self) -> Array:
        assert self.exact is not None
        return self.exact[1:-1]


class Ends(Lookup):
    """A column's entries at the two ends of a numbered interval."""

    output_count = 2

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        entries = self._entries(columns)
        missing = ~((columns[0] >= 0) & (columns[0] <= entries.shape[-1] - 2))
        place = np.where(missing, 0, columns[0]).astype(np.intp)
        if entries.ndim > 1:
            place = place + np.arange(0, entries.size, entries.shape[-1]).reshape(
                entries.shape[:-1]
            )
        return [np.where(missing, np.nan, entries.reshape(-1)[place + end]) for end in (0, 1)]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        if not argument:
            return [None, None]
        equal = functions.COMPARISONS["=="]
        return [call.args[0].through(equal, argument - 1.0 - end) for end in (0, 1)]


def interpolated(
    x: Term, knots: Column, values: Column, slopes: Column | None, table: str, node: str
) -> Term:
    """Return the straight line between neighbours, or with `slopes` the cubic that has them."""
    place = Locate(knots, table, _outline(knots, values)).at(x, knots, node)[0]
    (x0, x1), (y0, y1) = (Ends(own, table).at(place, own, node) for own in (knots, values))
    width, rise = x1 - x0, y1 - y0
    share, rest = (x - x0) / width, (x1 - x) / width
    line = y0 * rest + y1 * share
    if slopes is None:
        return line
    m0, m1 = Ends(slopes, table).at(place, slopes, node)
    return line + share * rest * (rest * (m0 * width - rise) - share * (m1 * width - rise))


def _outline(knots: Column, values: Column) -> Array | None:
    """Evenly numbered knots, and those around each turn. Uncertain values may turn anywhere."""
    if isinstance(knots, list) or isinstance(values, list):
        return None if isinstance(knots, list) else knots
    turns = np.flatnonzero(np.diff(np.sign(np.diff(values))))
    even = np.linspace(0, len(knots) - 1, _OUTLINE).astype(int)
    return np.asarray(knots[np.unique(np.concatenate([even, turns, turns + 1, turns + 2]))])


def held(x: Term, knots: Column, values: Column, table: str, node: str) -> Term:
    """Return the value at the last knot that x has reached."""
    if isinstance(knots, list):  # as tests, the jumps have places that a solver can move
        passed = total(x.through(functions.COMPARISONS[">="], knot) for knot in knots[1:])
        place = passed + 0.0 * Locate(knots, table).at(x, knots, node)[0]  # missing outside
    else:
        place = Stair(np.append(knots, knots[-1]), table).at(x, knots, node)[0]
    values = [*values, values[-1]] if isinstance(values, list) else np.append(values, values[-1])
    return Ends(values, table).at(place, values, node)[0]


def spline_slopes(knots: Column, values: Column, table: str) -> Column:
    """Return the slope at each knot of the cubic spline with not-a-knot ends."""
    if not (isinstance(knots, list) or isinstance(values, list)):
        from scipy.interpolate import CubicSpline

        return np.asarray(CubicSpline(knots, values)(knots, 1))
    entries = [e if isinstance(e, Term) else Constant(e) for own in (knots, values) for e in own]
    return list(Call(SplineSlopes(len(knots)), entries, table).outputs)


class SplineSlopes(JacobianRoutine):
    """The spline's slopes, from all knots and then all values."""

    def __init__(self, count: int) -> None:
        self.output_count, self.cost = count, count**3

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(self._slopes(np.stack(columns, axis=1)).T)

    def jacobian(self, columns: Sequence[Array], by: Sequence[int]) -> Sequence[Array]:
        """By complex steps, which lose no digits."""
        entries, found = np.stack(columns, axis=1), list(self.compute(columns))
        for place in by:
            step = 1e-30 * (abs(entries[:, place]) + (entries[:, place] == 0))
            moved = entries.astype(complex)
            moved[:, place] += 1j * step
            found += list(self._slopes(moved).imag.T / step)
        return found

    def _slopes(self, entries: Array) -> Array:
        """Continuous second derivatives inside, and third ones next to each end (de Boor, IV)."""
        count, inner = self.output_count, np.arange(1, self.output_count - 1)
        slopes = np.empty((len(entries), count), entries.dtype)
        for rows in blocks(len(entries), max(1_000_000 // count**2, 1)):
            h = np.diff(entries[rows, :count])
            chord = np.diff(entries[rows, count:]) / h
            matrix, right = np.zeros((len(h), count, count), h.dtype), slopes[rows]
            matrix[:, inner, inner - 1], matrix[:, inner, inner + 1] = h[:, 1:], h[:, :-1]
            matrix[:, inner, inner] = 2 * (h[:, 1:] + h[:, :-1])
            right[:, 1:-1] = 3 * (h[:, 1:] * chord[:, :-1] + h[:, :-1] * chord[:, 1:])
            for end, near in ((0, 1), (-1, -2)):
                a, b = h[:, end], h[:, near]
                matrix[:, end, end], matrix[:, end, near] = b, a + b
                right[:, end] = ((3 * a + 2 * b) * b * chord[:, end] + a**2 * chord[:, near]) / (
                    a + b
                )
            slopes[rows] = np.linalg.solve(matrix, right[..., None])[..., 0]
        return slopes
