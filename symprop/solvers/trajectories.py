"""A system of differential equations as a routine, in which rows share their trajectories."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.core.replay import Replay
from symprop.core.rewriting import substitute
from symprop.core.routines import Call, JacobianRoutine, Output
from symprop.core.terms import ONE, ZERO, Apply, Term, upstream
from symprop.core.threads import map_threaded
from symprop.errors import SympropError, SympropWarning, listing, warn
from symprop.solvers.body import Body, Solver, moved_by, placeholder, slopes_of
from symprop.solvers.breaks import Breaks
from symprop.solvers.landmarks import BEND, JUMP, KNOT, ONLY_ZERO, lines_of, places_of
from symprop.solvers.lookup import Lookup
from symprop.solvers.roots import Root

if TYPE_CHECKING:
    from symprop.solvers.integration import Job
    from symprop.solvers.program import Program

MOST_STATES = 200
# The bounds on the work for one trajectory. An implicit step costs about ten explicit ones.
MOST_EXPLICIT_STEPS, MOST_IMPLICIT_STEPS = 300_000, 30_000
# Where the rates depend on time, no step is longer than this share of the trajectory.
_FEWEST_FORCED_STEPS = 32
_TRAJECTORIES_AT_ONCE = 256
_FEWEST_LOGGED = 4


class Dose(NamedTuple):
    """An addition to one state, at `time` and then after each `interval`, if there is one."""

    state: int
    time: Term
    interval: Term | None
    amount: Term


class Problem(NamedTuple):
    """An initial value problem. The `rates` are terms in the placeholders `time` and `states`."""

    time: Term
    states: Sequence[Term]
    rates: Sequence[Term]
    start: Term
    initial: Sequence[Term]
    doses: Sequence[Dose]


def can_follow(term: Term) -> bool:
    """Return whether compiled code can evaluate a term that changes along a trajectory."""
    routine = term.routine if isinstance(term, Call) else None
    if isinstance(routine, Root):
        terms = upstream([*routine.body.terms, *lines_of(routine.body.marks)])
        return routine.output_count == 1 and all(map(can_follow, terms))
    return routine is None or isinstance(routine, Lookup)


def states_at(
    time: Term, problem: Problem, breaks: Breaks, outside: Collection[Term], equations: str
) -> Sequence[Term]:
    """Return the term of each state at `time`. `equations` is their text, for messages."""
    from symprop.compiler.loops import can_compile

    # A switch counts the levels that its line has passed, so the rates are smooth within a step.
    counts = {jump: placeholder("switch") for jump in breaks.jumps}
    decided: dict[Term, Term] = {}
    events: list[Term] = []
    for term in upstream(problem.rates):
        if isinstance(term, Apply) and term in counts:
            line = breaks.jumps[term].line
            decided[term] = term.rebuilt(
                (line.slope * (counts[term] - 0.5), ZERO)[: len(term.args)]
            )
        elif isinstance(term, Output) and term.call in counts:
            decided[term] = counts[term.call] + 0.0 * term  # still missing outside its table
    for jump, (line, _, _) in breaks.jumps.items():
        events += [line.zero, ONE if isinstance(jump, Apply) else 1.0 / line.slope, ZERO]
    events += [term for d in problem.doses for term in (d.time, d.interval or ZERO, d.amount)]
    switched = substitute(problem.rates, decided)
    rates = [switched[rate] for rate in problem.rates]
    variables = [problem.time, *problem.states, *counts.values()]
    # A function that goes back to Python is evaluated once, if the trajectory does not move it.
    moved = moved_by(variables, rates, outside)
    still = (term for term in upstream(rates) if isinstance(term, Apply) and term not in moved)
    outside = {*outside, *(term for term in still if not can_compile(term.operation))}
    marks = sorted(breaks.bends, key=lambda mark: mark.levels is not None)
    body, parameters = Body.cut(rates, variables, outside, marks)
    # Settings that are one term, such as a common initial value, share one column of slopes.
    settings = [problem.start, *problem.initial, *events]
    arguments = [*dict.fromkeys(term for term in settings if term not in parameters), *parameters]
    positions = {term: position for position, term in enumerate(arguments, start=1)}
    layout = [positions[term] for term in (*settings, *parameters)]
    switches = [np.asarray(mark.levels) for mark in breaks.jumps.values()]
    doses = [(dose.state, dose.interval is not None) for dose in problem.doses]
    routine = Trajectories(body, layout, switches, doses, equations)
    return Call(routine, [time, *arguments], problem.states[0].node).outputs


class Trajectories(Solver, JacobianRoutine):
    """The states at a time, which is the first argument. The body's terms are the rates.

    `layout` says which argument has each of those of `integration.Job`. `switches` has the levels
    of each switch, and `doses` the state of each dose and whether it repeats.
    """

    accuracy = 1e-9
    no_slope = "a rate has no finite slope somewhere along the trajectory"

    def __init__(
        self,
        body: Body,
        layout: Sequence[int],
        switches: Sequence[Array],
        doses: Sequence[tuple[int, bool]],
        equations: str,
    ) -> None:
        self.body, self.layout, self.switches, self.doses = body, layout, switches, doses
        self.output_count, self.equations = len(body.terms), equations
        self._waves = sum(mark.levels is None for mark in body.marks)
        levels = [*switches, *(mark.levels for mark in body.marks[self._waves :])]
        steps = 60 + 2 * sum(len(own) for own in levels if own is not None)
        self.cost = 7 * steps * (body.cost + 10 * self.output_count)  # a step has seven stages
        self._first_parameter = len(layout) - len(body.parameters)
        self._is_forced = body.variables[0] in upstream(body.terms)
        self._lines = Replay(lines_of(body.marks), body.parameters, "numpy") if body.marks else None
        self._programs: dict[tuple[int, ...], tuple[Program, Array, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_programs": {}}  # addresses mean nothing to another process

    def _positions(self, call: Call, actual: Mapping[Term, Term]) -> Sequence[Term]:
        return call.args[:1]

    def landmarks(
        self, call: Call, actual: Mapping[Term, Term]
    ) -> Iterator[tuple[Term, str, Array | None]]:
        """Those of its rates, and then its start, its switches and its doses."""
        yield from super().landmarks(call, actual)
        time, given = call.args[0], [call.args[position] for position in self.layout]
        yield time - given[0], BEND, ONLY_ZERO
        events = given[1 + self.output_count : self._first_parameter]
        kinds: list[tuple[str, Array | None]]
        kinds = [(BEND if len(levels) == 1 else KNOT, levels) for levels in self.switches]
        kinds += [(JUMP, None if repeats else ONLY_ZERO) for _, repeats in self.doses]
        for (kind, levels), first, interval in zip(kinds, events[::3], events[1::3], strict=True):
            yield (time - first) / (ONE if interval is ZERO else interval), kind, levels

    def warn_about(self, columns: Sequence[Array]) -> None:
        """Warn of a logged column, such as a temperature, that the trajectory does not follow."""
        time, start = columns[0], columns[self.layout[0]]
        if np.ndim(time) != 1 or len(time) < _FEWEST_LOGGED:
            return
        rises = np.diff(time) > 0
        if np.any(start != time[0]) and rises.mean() < 0.75:  # unrelated rows may rise by chance
            return
        run = slice(1 + int(np.argmin(np.append(rises, False))))
        parameters = (columns[position] for position in self.layout[self._first_parameter :])
        given = zip(self.body.parameters, parameters, strict=True)
        varying = [
            p.node for p, own in given if np.shape(own) == time.shape and np.ptp(own[run]) > 0
        ]
        if varying and run.stop >= _FEWEST_LOGGED:
            warn(
                SympropWarning,
                f"The rows look like the log of a run, in which {listing(varying)} changes. But in "
                f"{self.equations} each row is a run of its own, with that row's value throughout. "
                "To follow a logged column, make it a Table, and write interp(table, "
                f"{self.body.variables[0].node}) in its place.",
            )

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return self.jacobian(columns, ())

    def jacobian(self, columns: Sequence[Array], by: Sequence[int]) -> Sequence[Array]:
        """`by` is in rising order."""
        rows = _Rows(columns, self.layout)
        results, states = self._solved(rows, by).results, self.output_count
        width = 1 + len(by) - (0 in by)
        z, rates = results[: states * width].reshape(states, width, -1), results[states * width :]
        if by and (failed := np.flatnonzero(np.isnan(z[0, 0]))).size:
            # A value may exist where a slope does not.
            owners = np.unique(np.searchsorted(rows.starts, failed, side="right") - 1)
            z[:, 0, failed] = self._solved(rows, (), owners).results[:, failed]
        found = [*z[:, 0], *rates, *(own for k in range(1, width) for own in z[:, k])]
        return list(map(rows.spread, found))

    def _solved(self, rows: _Rows, by: Sequence[int], chosen: Array | None = None) -> Job:
        from numba import config

        from symprop.solvers import integration as solver

        if config.DISABLE_JIT:
            raise SympropError(
                f"{self.equations} needs numba's compiler, which is off. Unset NUMBA_DISABLE_JIT."
            )
        wanted = tuple(place for place in by if place)
        column_of = {position: column for column, position in enumerate(wanted, start=1)}
        columns = np.array([column_of.get(position, 0) for position in self.layout], np.int64)
        firsts = pairwise(np.cumsum([0, *map(len, self.switches)]))
        events = [(solver.SWITCH, switch, *ends) for switch, ends in enumerate(firsts)]
        events += [
            (solver.REPEATED_DOSE if again else solver.DOSE, i, 0, 0) for i, again in self.doses
        ]
        count, stops = len(rows.arguments), self._stops(rows.arguments)
        job = solver.Job(
            arguments=rows.arguments,
            argument_count=len(columns),
            columns=columns,
            events=np.array(events, np.int64).reshape(-1),
            event_count=len(events),
            switch_count=len(self.switches),
            levels=np.concatenate([np.empty(0), *self.switches]),
            stops=stops,
            wave_count=self._waves,
            stop_count=stops.shape[1] - 2 * self._waves,
            stop_stride=stops.shape[1] * (len(stops) > 1),
            starts=rows.starts,
            times=rows.times,
            time_count=len(rows.times),
            results=np.empty((self.output_count * (1 + len(by)), len(rows.times))),
            wants_rates=0 in by,
            fewest_steps=_FEWEST_FORCED_STEPS if self._is_forced else 1,
            most_steps=MOST_EXPLICIT_STEPS,
            outcomes=np.full(count, solver.SOLVED),
            reached=np.empty(count),
            cancelled=np.zeros(1, np.int64),
        )
        program, places, by_state = self._program(wanted)
        shape = self.output_count, 1 + len(wanted)
        room = partial(solver.workspace, job, program.address, shape, places, by_state)
        _run(solver.integrator(False), job, room, np.arange(count) if chosen is None else chosen)
        # The diagonal of the Jacobian does not show every kind of stiffness.
        stiff = np.flatnonzero(
            (job.outcomes == solver.STIFF) | (job.outcomes == solver.TOO_MANY_STEPS)
        )
        if stiff.size:
            most = MOST_IMPLICIT_STEPS + int(np.diff(rows.starts).max())
            _run(solver.integrator(True), job._replace(most_steps=most), room, stiff)
        return job

    def _stops(self, arguments: Array) -> Array:
        if self._lines is None:
            return np.empty((1, 0))
        columns = arguments.T[self._first_parameter :, :, None]
        values = dict(zip(self.body.parameters, columns, strict=True))
        with np.errstate(all="ignore"):
            lines, split = self._lines.run(values, careful=False), 2 * self._waves
            places = places_of(self.body.marks[self._waves :], lines[split:])
        found = [*map(np.atleast_2d, lines[:split]), *places]
        count = max(map(len, found))
        stops = np.hstack([np.broadcast_to(own, (count, own.shape[1])) for own in found])
        stops[:, split:].sort()
        return np.ascontiguousarray(stops)

    def _program(self, wanted: tuple[int, ...]) -> tuple[Program, Array, int]:
        """The compiled rates and slopes, the places of those slopes, and how many are in J."""
        from symprop.solvers.program import compile_program

        if wanted not in self._programs:
            body, count = self.body, self.output_count
            parameters = dict(
                zip(self.layout[self._first_parameter :], body.parameters, strict=True)
            )
            moving = {1 + k: parameters[at] for k, at in enumerate(wanted) if at in parameters}
            slopes = slopes_of(body.terms, [*body.variables[1 : 1 + count], *moving.values()])
            by_state, by_parameter = (
                {
                    (i, column): slope
                    for i, row in enumerate(slopes)
                    for column, slope in zip(columns, row[part], strict=True)
                    if slope is not None
                }
                for columns, part in ((range(count), slice(count)), (moving, slice(count, None)))
            )
            outputs = [*body.terms, *by_state.values(), *by_parameter.values()]
            places = np.array([*by_state, *by_parameter], np.int64).reshape(-1, 2)
            self._programs[wanted] = compile_program(outputs, body.inputs), places, len(by_state)
        return self._programs[wanted]

    def fault(self, row: Sequence[float]) -> tuple[str, str] | None:
        from symprop.solvers import integration as solver

        job = self._solved(_Rows([np.asarray(value) for value in row], self.layout), ())
        where = f"{self.body.variables[0].node} = {job.reached[0]:.6g}"
        causes = {
            solver.UNDEFINED: (
                "undefined rate",
                f"has a rate with no value just beyond {where}. Check the ranges of its functions "
                "and tables: sqrt(max(x, 0)) lets x reach 0",
            ),
            solver.BLOWS_UP: (
                "blow-up",
                f"has a solution that blows up near {where}. Check the signs and the constants",
            ),
            solver.TOO_MANY_STEPS: (
                "steps",
                f"takes too many steps, and reached only {where}. Ask for a shorter span, or "
                "leave out its fastest oscillation",
            ),
            solver.BAD_INTERVAL: ("interval", "repeats a dose at an interval that is not positive"),
        }
        if job.outcomes[0] not in causes:
            return None
        kind, cause = causes[job.outcomes[0]]
        return kind, f"{self.equations} {cause}"


def _run(integrate: Any, job: Job, room: Callable[[], Any], rows: Array) -> None:
    """Solve on another thread, since compiled code would not let Ctrl-C through on this one."""

    def solve(block: slice) -> None:
        integrate(job, *room(), rows[block])

    solve(slice(0))  # compiling can be interrupted here
    with ThreadPoolExecutor(1, "symprop") as pool:
        try:
            pool.submit(map_threaded, solve, blocks(len(rows), _TRAJECTORIES_AT_ONCE)).result()
        except BaseException:
            job.cancelled[0] = 1
            raise


class _Rows:
    """Rows gathered into trajectories: those with equal arguments, on one side of their start."""

    def __init__(self, columns: Sequence[Array], layout: Sequence[int]) -> None:
        time, others = columns[0], [columns[position] for position in layout]
        own: Shape = np.broadcast_shapes(*{np.shape(column) for column in others})
        self.shape = np.broadcast_shapes(own, np.shape(time))
        arguments = np.empty((*own, len(others)))
        for place, column in enumerate(others):
            arguments[..., place] = column
        arguments = arguments.reshape(-1, len(others))
        owners = np.broadcast_to(_first_equal(arguments).reshape(own), self.shape).reshape(-1)
        times = np.broadcast_to(time, self.shape).reshape(-1)
        # The flat positions of the rows, in the order of their results. None if that is all, as is.
        self._order: Array | None = None
        usable = np.asarray(np.isfinite(arguments).all(axis=1))
        if not (usable.all() and np.isfinite(time).all()):
            self._order = np.flatnonzero(usable[owners] & np.isfinite(times))
            owners, times = owners[self._order], times[self._order]
        backward = times < arguments[:, 0][owners]
        keys, away = 2 * owners + backward, np.where(backward, -times, times)
        changes = np.diff(keys)
        if ((changes < 0) | ((changes == 0) & (np.diff(away) < 0))).any():
            order = np.lexsort((away, keys))
            keys, times = keys[order], times[order]
            self._order = order if self._order is None else self._order[order]
            changes = np.diff(keys)
        firsts = np.flatnonzero(np.append(len(keys) > 0, changes))
        self.starts, self.times = np.append(firsts, len(keys)), np.array(times, np.float64)
        self.arguments = arguments[keys[firsts] // 2]

    def spread(self, results: Array) -> Array:
        """Put results back in their rows."""
        if self._order is None:
            return results.reshape(self.shape)
        whole = np.full(math.prod(self.shape), np.nan)
        whole[self._order] = results
        return whole.reshape(self.shape)


def _first_equal(rows: Array) -> Array:
    """For each row, the number of an earlier equal row, or else its own."""
    own = np.arange(len(rows))
    if len(rows) < 2:
        return own
    bits = rows.view(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64)
    hashes = (bits ^ (bits >> np.uint64(32))) @ (2 * multipliers + 1)
    _, first, back = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first) == len(rows):
        return own
    return np.where((bits[first[back]] == bits).all(axis=1), first[back], own)
