"""A definite integral as a routine, with its slopes as integrals too.

The range is cut into pieces at its jumps and landmarks. When a parameter p moves their ends, each
point x between two ends moves along, at a speed v that is linear in x. Then

    d/dp ∫ f dx = ∫ (∂f/∂p + v ∂f/∂x + f dv/dx) dx.

Unlike Leibniz's rule, this stays finite where f is infinite at a limit that moves.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.replay import Replay
from symprop.core.routines import Call, JacobianRoutine
from symprop.core.terms import ZERO, Term, upstream
from symprop.errors import SympropWarning, warn
from symprop.solvers import quadrature
from symprop.solvers.body import Body, Columns, Solver, slopes_of
from symprop.solvers.breaks import Breaks
from symprop.solvers.landmarks import JUMP, counts_of, lines_of, places_of
from symprop.solvers.lookup import Lookup

_ARMS_AT_ONCE = 2048
# Ends this close, as a share of their size, coincide.
_TIED = 1e-12


def integral(
    integrand: Term,
    variable: Term,
    limits: Sequence[Term],
    breaks: Breaks,
    outside: Container[Term],
    node: str,
) -> Term:
    """Return the term of the integral over the placeholder `variable`."""
    # Every range is cut at zero in any case.
    marks = [
        mark
        for mark in breaks.landmarks
        if mark.line.offset is not ZERO or mark.levels is None or mark.levels.any()
    ]
    body, arguments = Body.cut([integrand, *limits], [variable], outside, marks)
    return Call(Integral(body, breaks.may_hide), arguments, node).outputs[0]


class _Arms(NamedTuple):
    """Halves of the pieces, each seen from its own end. Speeds have a row for each parameter."""

    row: Array
    origin: Array
    length: Array
    speed: Array
    # dv/dx
    stretch: Array


class Integral(Solver, JacobianRoutine):
    """The body's terms are the integrand and the two limits. `may_hide` is as in `Breaks`."""

    accuracy = 1e-11
    no_slope = (
        "the integral of the integrand's slope diverges (if the integrand is infinite at an "
        "uncertain limit, write it in that limit's own name)"
    )

    def __init__(self, body: Body, may_hide: bool) -> None:
        self.body, self.may_hide = body, may_hide
        routines = [term.routine for term in upstream(body.terms[:1]) if isinstance(term, Call)]
        # A Function or a trained model may have peaks of which its terms show nothing.
        self._is_opaque = not all(isinstance(own, Solver | Lookup) for own in routines)
        self._cuts = quadrature.FINE_CUTS if self._is_opaque else 1
        pieces = 1 + sum(4 if mark.levels is None else len(mark.levels) for mark in body.marks)
        self.cost = quadrature.EVALUATIONS * body.cost * pieces
        self._replays: dict[tuple[int, ...], tuple[Replay, Replay]] = {}

    def _positions(self, call: Call, actual: Mapping[Term, Term]) -> Sequence[Term]:
        return [actual[limit] for limit in self.body.terms[1:]]

    def _replay(self, by: tuple[int, ...]) -> tuple[Replay, Replay]:
        """The integrand with its slopes by x and each parameter; and all else with its slopes."""
        if by not in self._replays:
            body = self.body
            integrand, *ends = *body.terms, *lines_of(body.marks)
            moving = [body.parameters[place] for place in by]
            slopes = slopes_of([integrand], [*body.variables, *moving])[0] if by else []
            speeds = [speed for own in zip(*slopes_of(ends, moving), strict=True) for speed in own]
            self._replays[by] = (
                Replay([integrand, *(s or ZERO for s in slopes)], body.inputs, "numpy", True),
                Replay([*ends, *(s or ZERO for s in speeds)], body.parameters, "numpy"),
            )
        return self._replays[by]

    def warn_about(self, columns: Sequence[Array]) -> None:
        row = [np.ravel(column)[0] for column in columns]
        rows, every = Columns.of(row), tuple(range(len(row)))
        with np.errstate(all="ignore"):
            low, high = self._ends(rows, ())[0][0, [0, -1]]
            self.body.try_out([_spread(low, high, 3)], row)
            if (
                not self._is_opaque
                or low == high
                or self._at((), rows, _spread(low, high, 9)[None])[0].any()
            ):
                return
            if self._integrated(rows, ()).any() or self._integrated(rows, every).any():
                return
        warn(
            SympropWarning,
            f"The integrand over {self.body.variables[0].node} from {low:.6g} to {high:.6g} is 0 "
            "at each of the thousands of points that were tried, so its integral is given as 0. If "
            "it has a narrower peak, put the limits close around that.",
        )

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return self.jacobian(columns, ())

    def jacobian(self, columns: Sequence[Array], by: Sequence[int]) -> Sequence[Array]:
        rows = Columns.of(columns)
        found = np.empty((1 + len(by), rows.count))
        with np.errstate(all="ignore"):
            pieces = self._cuts
            if self.body.marks:
                values = self._table(rows, ())[0]
                pieces *= 1 + sum(counts_of(self.body.marks, values[2:], values[:2]))
            for block in blocks(rows.count, max(_ARMS_AT_ONCE // pieces // (1 + len(by) // 8), 1)):
                found[:, block] = self._one_sided(rows.block(block), tuple(by))
        return [own.reshape(rows.shape) for own in found]

    def _at(
        self, by: tuple[int, ...], rows: Columns, x: Array, careful: bool = True
    ) -> list[Array]:
        """The integrand and its slopes, where x has a row of points for each of the rows."""
        values = [x, *(own[:, None] if own.ndim else own for own in rows.columns)]
        found = self._replay(by)[0].run(dict(zip(self.body.inputs, values, strict=True)), careful)
        return [np.broadcast_to(own, x.shape) for own in found]

    def _table(self, rows: Columns, by: tuple[int, ...]) -> Array:
        """Columns of the limits and the lines; then the same of their slopes by each parameter."""
        found = self._replay(by)[1].run(dict(zip(self.body.parameters, rows.columns, strict=True)))
        table = np.array([np.broadcast_to(own, rows.count) for own in found])
        return table.reshape(1 + len(by), len(found) // (1 + len(by)), rows.count, 1)

    def _marked(self, rows: Columns, by: tuple[int, ...]) -> tuple[Array, Array]:
        """Rows × places of the two limits, zero and the landmarks; and their speeds."""
        values, *rates = self._table(rows, by)
        places = places_of(self.body.marks, values[2:], values[:2])
        # Zero is a landmark too, so that no piece is infinite at both ends.
        ends = np.hstack([*values[:2], np.zeros((rows.count, 1)), *places])
        speeds = np.zeros((len(by), *ends.shape))
        for speed, own in zip(speeds, rates, strict=True):
            lines = zip(own[2::2], own[3::2], places, values[3::2], strict=True)
            moved = [-(offset + x * tilt) / slope for offset, tilt, x, slope in lines]
            speed[:] = np.hstack([*own[:2], np.zeros((rows.count, 1)), *moved])
        # Where the integrand does not jump, a landmark may as well stand still.
        np.nan_to_num(speeds[..., 3:], copy=False, posinf=0, neginf=0)
        return ends, speeds

    def _ends(
        self, rows: Columns, by: tuple[int, ...], peaks: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The pieces' ends in order, as rows × ends; their speeds; and each integral's sign.

        `peaks` has one more end for each row, which stands still.
        """
        ends, speeds = self._marked(rows, by)
        if peaks is not None:
            ends, speeds = np.c_[ends, peaks], np.pad(speeds, [(0, 0), (0, 0), (0, 1)])
        sign = np.where(ends[:, 0] > ends[:, 1], -1, 1)
        low = (sign < 0).astype(int)[:, None]
        above, below = (
            ends > ends[:, :2].min(1, keepdims=True),
            ends < ends[:, :2].max(1, keepdims=True),
        )
        # A landmark outside the range becomes a copy of a limit.
        copied = np.where(above & below, np.arange(ends.shape[1]), np.where(above, 1 - low, low))
        copied[:, :2] = np.hstack([low, 1 - low])
        copied = copied[:, [0, *range(2, ends.shape[1]), 1]]
        order = np.argsort(np.take_along_axis(ends, copied, 1), kind="stable")
        chosen = np.take_along_axis(copied, order, 1)
        return (
            np.take_along_axis(ends, chosen, 1),
            np.take_along_axis(speeds, chosen[None], 2),
            sign,
        )

    def _one_sided(self, rows: Columns, by: tuple[int, ...]) -> Array:
        """The integrals and their slopes, also where a jump coincides with another end.

        The integrand between the two is unknown until they part, so the slope is taken just after.
        """
        found = self._integrated(rows, by)
        if not by or all(mark.kind != JUMP for mark in self.body.marks):
            return found
        ends, speeds = self._marked(rows, by)
        order = np.argsort(ends)
        ends, speeds = (
            np.take_along_axis(ends, order, 1),
            np.take_along_axis(speeds, order[None], 2),
        )
        sizes = np.where(np.isinf(ends), np.nan, abs(ends))[:, :-1]
        parting = abs(np.diff(speeds)) * (np.diff(ends) <= _TIED * sizes)
        for k in np.flatnonzero(parting.any(axis=(1, 2))):
            value = np.broadcast_to(rows.columns[by[k]], rows.count)
            # The change of the parameter that would move one end from the other by its own size.
            reach, size = sizes / parting[k], abs(value)[:, None]
            parts = (parting[k] > 0) & ((_TIED * reach < size) | (size == 0))  # beyond rounding
            step = np.maximum(1e-8 * size, 1e-10 * np.where(parts, reach, 0)).max(axis=1) + 1e-100
            tied = np.flatnonzero(parts.any(axis=1))
            for side in (1, -1):  # one may lie beyond the end of a table
                if not tied.size:
                    break
                moved = rows.at(tied)
                moved.columns[by[k]] = (value + side * step)[tied]
                found[1 + k, tied] = self._integrated(moved, (by[k],))[1]
                tied = tied[np.isnan(found[1 + k, tied])]
        return found

    def _integrated(self, rows: Columns, by: tuple[int, ...], peaks: Array | None = None) -> Array:
        ends, speeds, sign = self._ends(rows, by, peaks)
        arms = _arms(ends, speeds)

        def integrand(chosen: Array, distance: Array) -> Array:
            origin = arms.origin[chosen, None]
            f = self._at((), rows.at(arms.row[chosen]), origin + distance, careful=False)[0]
            return np.where(abs(distance) > 1e-12 * abs(origin), f, 0)

        def integrands(chosen: Array, distance: Array) -> Array:
            x = arms.origin[chosen, None] + distance
            f, *slopes = self._at(by, rows.at(arms.row[chosen]), x)
            found = [f]
            for speed, stretch, slope in zip(arms.speed, arms.stretch, slopes[1:], strict=True):
                if speed.any() or stretch.any():
                    v = speed[chosen, None] + stretch[chosen, None] * distance
                    carried = np.where(v == 0, 0, v * slopes[0]) + stretch[chosen, None] * f
                    # Terms that cancel down to their rounding error have no integral to find.
                    noise = 1e-14 * (abs(slope) + abs(stretch[chosen, None] * f))
                    slope = np.where(abs(slope + carried) < noise, 0, slope + carried)
                found.append(slope)
            return np.array(found)

        found = np.zeros((1 + len(by), rows.count))
        if len(arms.row):
            panels = quadrature.first_panels(integrand, arms.length, self._cuts)
            sums = quadrature.integrated(integrands, panels, arms.row, (1 + len(by), rows.count))
            found[:, arms.row] = sums[:, arms.row]
        # A piece of no length has no integral, but gains one if its ends move apart.
        parting = np.diff(speeds) * (np.diff(ends) == 0)
        row, piece = np.nonzero(parting.any(axis=0))
        if len(row):
            f = self._at((), rows.at(row), ends[row, piece, None])[0][:, 0]
            np.add.at(found[1:].T, row, (parting[:, row, piece] * f).T)
        found = np.where(np.isnan(ends).any(axis=1), np.nan, found * sign)
        is_blank = abs(found).max(axis=0) < quadrature.NEGLIGIBLE
        if self.may_hide and peaks is None and is_blank[arms.row].any():
            chosen = np.flatnonzero(is_blank[arms.row])
            distance, height = quadrature.highest(integrands, chosen, arms.length, len(found))
            order = np.argsort(-height)[: np.count_nonzero(height)]
            row, first = np.unique(arms.row[chosen[order]], return_index=True)
            if row.size:
                peaks = (arms.origin[chosen] + distance)[order[first]]
                found[:, row] = self._integrated(rows.at(row), by, peaks)
        return found

    def fault(self, row: Sequence[float]) -> tuple[str, str]:
        rows, name = Columns.of([np.asarray(value) for value in row]), self.body.variables[0].node
        with np.errstate(all="ignore"):
            low, high = self._ends(rows, ())[0][0, [0, -1]]
            x = _spread(low, high, 1000)
            undefined = np.isnan(self._at((), rows, x[None])[0][0])
        integral = f"the integral over {name} from {low:.6g} to {high:.6g}"
        if undefined.sum() > 1:
            return "undefined", (
                f"{integral} has no value, since its integrand has none at {name} = "
                f"{x[undefined.argmax()]:.6g}. Check the ranges of its functions and tables"
            )
        return "diverges", (
            f"{integral} diverges, or oscillates too much to be found. Check it for a pole, and "
            "for a tail that falls too slowly"
        )


def _spread(low: float, high: float, count: int) -> Array:
    """Points strictly within a range, which may be infinite."""
    if np.isfinite(high - low):
        return np.linspace(low, high, count + 2)[1:-1]
    return np.asarray(np.tan(np.linspace(np.arctan(low), np.arctan(high), count + 2)[1:-1]))


def _arms(ends: Array, speeds: Array) -> _Arms:
    """Two arms for each finite piece, which meet in its middle, and one for an infinite piece."""
    row, piece = np.nonzero(np.diff(ends) > 0)
    row, near, far = np.tile(row, 2), np.append(piece, piece + 1), np.append(piece + 1, piece)
    row, near, far = (own[np.isfinite(ends[row, near])] for own in (row, near, far))
    width = ends[row, far] - ends[row, near]
    stretch = np.where(np.isinf(width), 0, (speeds[:, row, far] - speeds[:, row, near]) / width)
    return _Arms(row, ends[row, near], width / 2, speeds[:, row, near], stretch)
