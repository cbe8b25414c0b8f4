"""Implicit equations as routines: one unknown within a bracket, or a system from a guess."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.replay import Replay
from symprop.core.rewriting import substitute
from symprop.core.routines import NO_SLOPE, Call, Routine
from symprop.core.terms import ZERO, Term, total, upstream
from symprop.core.threads import map_threaded
from symprop.linalg import inverted
from symprop.solvers.body import Body, Columns, Solver, slopes_of
from symprop.solvers.brackets import CELLS, NEIGHBOURS, Roots, around, roots_within
from symprop.solvers.landmarks import KNOT, counts_of, lines_of, places_of

MOST_UNKNOWNS = 50
_ROWS_AT_ONCE = 16_384
_MOST_NEWTON_STEPS, _MOST_HALVINGS = 200, 30
_SOLVED, _SINGULAR, _UNDEFINED, _STUCK = range(4)


class Root(Solver):
    """The values of the body's variables at which its terms are zero.

    The arguments are the bounds or the guesses, and then the body's parameters.
    """

    def __init__(self, body: Body, equations: str) -> None:
        self.body, self.equations, self.output_count = body, equations, len(body.variables)
        self.by_unknown = slopes_of(body.terms, body.variables)
        slopes = [slope or ZERO for row in self.by_unknown for slope in row]
        self._replay = Replay([*body.terms, *slopes], body.inputs, "numpy", forgiving=True)
        self.cost = 2 * (CELLS + 6) * body.cost * self.output_count

    def _evaluated(self, unknowns: Sequence[Array], parameters: Sequence[Array]) -> list[Array]:
        """The residuals, and then their slopes by the unknowns."""
        return self._replay.run(dict(zip(self.body.inputs, [*unknowns, *parameters], strict=True)))

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        rows = Columns.of(columns)
        found = np.empty((self.output_count, rows.count))

        def fill(block: slice) -> None:
            with np.errstate(all="ignore"):
                found[:, block] = self._solved(rows.block(block))

        parts = blocks(rows.count, self._block_size(rows))
        if any(isinstance(term, Call) for term in upstream(self.body.terms)):
            list(map(fill, parts))  # a user's function need not be safe on threads
        else:
            map_threaded(fill, parts)
        return [own.reshape(rows.shape) for own in found]

    def _block_size(self, rows: Columns) -> int:
        return max(_ROWS_AT_ONCE // self.output_count**2, 64)

    def warn_about(self, columns: Sequence[Array]) -> None:
        row = [np.ravel(column)[0] for column in columns]
        first = len(row) - len(self.body.parameters)
        ends = np.reshape(row[:first], (self.output_count, -1))
        self.body.try_out([np.linspace(own[0], own[-1], 5)[1:-1] for own in ends], row[first:])

    @abstractmethod
    def _solved(self, rows: Columns) -> Array:
        """The unknowns × rows."""

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        """By the implicit function theorem: dx/dp = -(∂F/∂x)⁻¹ ∂F/∂p."""
        body, count = self.body, self.output_count
        first = len(call.args) - len(body.parameters)
        if argument < first:  # the root does not move with its bounds
            return [None] * count
        by = [
            k for k, arg in enumerate(call.args) if k >= first and (arg.uncertain or k == argument)
        ]
        by_parameter = slopes_of(body.terms, [body.parameters[k - first] for k in by])
        slopes = [slope or ZERO for row in (*self.by_unknown, *by_parameter) for slope in row]
        actual = [*call.outputs, *call.args[first:]]
        there = substitute(slopes, dict(zip(body.inputs, actual, strict=True)))
        inverse = Call(
            Inverse(count, self.equations), [there[s] for s in slopes[: count**2]], call.node
        ).outputs
        for column, place in enumerate(by):
            pushes = [(j, there[s]) for j, row in enumerate(by_parameter) if (s := row[column])]
            call.slopes.setdefault(
                place,
                [
                    total(inverse[i * count + j] * push for j, push in pushes) * -1.0
                    if pushes
                    else None
                    for i in range(count)
                ],
            )
        return call.slopes[argument]


class BracketedRoot(Root):
    """One unknown. `which` is "smallest" or "largest", or "" if the root must be the only one."""

    def __init__(self, body: Body, equations: str, which: str) -> None:
        super().__init__(body, equations)
        self.which = which
        self._lines = Replay(lines_of(body.marks), body.parameters, "numpy")
        self.cost += body.cost * sum(len(m.levels) for m in body.marks if m.levels is not None)

    def _lines_and_bounds(self, rows: Columns) -> tuple[list[Array], list[Array]]:
        low, high, *parameters = (own[..., None] for own in rows.columns)
        values = dict(zip(self.body.parameters, parameters, strict=True))
        return self._lines.run(values, careful=False), [low, high]

    def _block_size(self, rows: Columns) -> int:
        if not (marks := self.body.marks):
            return _ROWS_AT_ONCE
        with np.errstate(all="ignore"):
            counts = zip(marks, counts_of(marks, *self._lines_and_bounds(rows)), strict=True)
        points = sum(count * (1 if mark.kind == KNOT else NEIGHBOURS) for mark, count in counts)
        return max(_ROWS_AT_ONCE * CELLS // max(points // 2, CELLS), 1)

    def _roots(self, rows: Columns) -> Roots:
        def residual(chosen: Array | None, x: Array) -> tuple[Array, Array]:
            own = rows if chosen is None else rows.at(chosen)
            f, slope = self._evaluated([x], own.columns[2:])
            shape = (*x.shape[:-1], own.count)
            return np.broadcast_to(f, shape), np.broadcast_to(slope, shape)

        starts, marks = [], self.body.marks
        if marks:
            lines, (low, high) = self._lines_and_bounds(rows)
            for mark, places in zip(marks, places_of(marks, lines, (low, high)), strict=True):
                points = around(places, abs(high - low), mark.kind)
                starts.append(np.hstack(np.broadcast_arrays(*points)))
        return roots_within(residual, rows.columns[0], rows.columns[1], rows.count, starts)

    def _solved(self, rows: Columns) -> Array:
        roots, found = self._roots(rows), np.full(rows.count, np.nan)
        is_first = np.diff(roots.rows, prepend=-1) != 0
        is_last = np.diff(roots.rows, append=-1) != 0
        chosen = {"smallest": is_first, "largest": is_last}.get(self.which, is_first & is_last)
        found[roots.rows[chosen]] = roots.values[chosen]
        found[roots.crowded] = np.nan
        return found

    def fault(self, row: Sequence[float]) -> tuple[str, str] | None:
        with np.errstate(all="ignore"):
            roots = self._roots(Columns.of([np.asarray(value) for value in row]))
        name, within = self.body.variables[0].node, f"in ({row[0]:.6g}, {row[1]:.6g})"
        if roots.crowded.size:
            return "turns", f"{self.equations} turns too often {within}. Narrow the bracket"
        if len(roots.values) > 1:
            shown = [f"{root:.6g}" for root in roots.values[:6]] + ["..."] * (len(roots.values) > 6)
            return "several roots", (
                f"{self.equations} has {len(roots.values)} roots {within}: {', '.join(shown)}. "
                f"Narrow the bracket, or write solve smallest {name} or solve largest {name}"
            )
        if roots.changes.size:
            return "pole", (
                f"{self.equations} has no root {within}: its sides cross only at a pole or a jump"
            )
        return "no root", f"{self.equations} has no root {within}. Check it, or widen the bracket"


class NewtonRoot(Root):
    """Unknowns from their guesses, by Newton's method with Deuflhard's damping.

    That measures progress by the size of the next step, so the equations' units do not matter.
    """

    def _solved(self, rows: Columns) -> Array:
        x, outcomes = self._iterated(rows)
        return np.where(outcomes == _SOLVED, x, np.nan)

    def _linearised(self, x: Array, rows: Columns) -> tuple[Array, Array]:
        count = self.output_count
        found = self._evaluated(list(x), rows.columns[count:])
        values = np.array([np.broadcast_to(own, rows.count) for own in found])
        return values[:count], values[count:].T.reshape(-1, count, count)

    def _iterated(self, rows: Columns) -> tuple[Array, Array]:
        guess = np.array(
            [np.broadcast_to(own, rows.count) for own in rows.columns[: self.output_count]]
        )
        x, outcomes, pending = guess.copy(), np.full(rows.count, _STUCK), np.arange(rows.count)
        f, slopes = self._linearised(x, rows)
        for _ in range(_MOST_NEWTON_STEPS):
            inverse, here = inverted(slopes), x[:, pending]
            step = -np.einsum("rij,jr->ir", inverse, f)
            step[:, (f == 0).all(axis=0)] = 0
            outcomes[pending[np.isnan(step).any(axis=0)]] = _SINGULAR
            outcomes[pending[~np.isfinite(f).all(axis=0)]] = _UNDEFINED
            settled = (abs(step) <= 1e-10 * abs(here)).all(axis=0)
            x[:, pending[settled]] += step[:, settled]
            outcomes[pending[settled]] = _SOLVED
            scale = (
                np.maximum.reduce([abs(here), abs(here + step), abs(guess[:, pending])]) + 1e-300
            )
            length = np.hypot.reduce(step / scale, axis=0, initial=0)
            trying, moved = (
                np.flatnonzero(outcomes[pending] == _STUCK),
                np.zeros(len(pending), bool),
            )
            for damping in 0.5 ** np.arange(_MOST_HALVINGS):
                if not trying.size:
                    break
                there = here[:, trying] + damping * step[:, trying]
                new_f, new_slopes = self._linearised(there, rows.at(pending[trying]))
                ahead = np.einsum("rij,jr->ir", inverse[trying], new_f) / scale[:, trying]
                better = (
                    np.hypot.reduce(ahead, axis=0, initial=0) < (1 - damping / 4) * length[trying]
                )
                taken, trying = trying[better], trying[~better]
                x[:, pending[taken]], moved[taken] = there[:, better], True
                f[:, taken], slopes[taken] = new_f[:, better], new_slopes[better]
                # A tiny step that gains nothing has met the rounding error of the equations.
                is_noise = length[trying] < 1e-9
                outcomes[pending[trying[is_noise]]], trying = _SOLVED, trying[~is_noise]
            pending, f, slopes = pending[moved], f[:, moved], slopes[moved]
            if not pending.size:
                break
        return x, outcomes

    def fault(self, row: Sequence[float]) -> tuple[str, str] | None:
        with np.errstate(all="ignore"):
            x, outcomes = self._iterated(Columns.of([np.asarray(value) for value in row]))
        pairs = list(zip(self.body.variables, x[:, 0], strict=True))[:8]
        where = ", ".join(f"{unknown.node} = {value:.6g}" for unknown, value in pairs)
        kind, cause = {
            _SINGULAR: (
                "singular",
                f"is singular at {where}. Check that the equations are independent",
            ),
            _UNDEFINED: ("undefined", f"has no value at {where}. Check the formulas"),
        }.get(
            outcomes[0],
            ("no root", f"has no root that was found: the search stalls at {where}. Check it"),
        )
        return kind, f"{self.equations} {cause}, or try another guess"


class Inverse(Routine):
    """The inverse of a matrix, with both given row by row."""

    def __init__(self, size: int, equations: str) -> None:
        self.size, self.output_count, self.cost = size, size**2, 3 * size**3
        self.equations = equations

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        matrices = np.stack(columns, axis=1).reshape(-1, self.size, self.size)
        with np.errstate(all="ignore"):
            return list(inverted(matrices).reshape(-1, self.output_count).T)

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        """d(A⁻¹) = -A⁻¹ dA A⁻¹"""
        size, inverse = self.size, call.outputs
        row, column = divmod(argument, size)
        return [
            inverse[i * size + row] * inverse[column * size + j] * -1.0
            for i in range(size)
            for j in range(size)
        ]

    def fault(self, row: Sequence[float]) -> tuple[str, str]:
        return NO_SLOPE, (
            f"{self.equations} is singular at its root, which then has no finite slope, so first "
            "order has no answer"
        )
