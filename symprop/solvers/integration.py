"""Whole trajectories in compiled code: the choice of steps, switches, doses and output times."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.compiler.cache import kernel
from symprop.solvers.steppers import (
    STAGES,
    Rates,
    differentiate,
    explicit_step,
    implicit_step,
    inner,
    interpolate,
)

SOLVED, STIFF, UNDEFINED, BLOWS_UP, TOO_MANY_STEPS, BAD_INTERVAL, _HASTY = range(7)
# The kinds of event. A switch flips the side of one test, and a dose adds to one state.
SWITCH, DOSE, REPEATED_DOSE = range(3)

_EPSILON = 2.0**-52
# Times that differ by less than this share are one time: 3 × 0.1 is 0.3.
_SAME_TIME = 8 * _EPSILON
# A value keeps its relative accuracy down to this share of its own peak, and a sensitivity to this.
_VALUE_FLOOR, _SLOPE_FLOOR = 1e-12, 1e-5


class Job(NamedTuple):
    """Many trajectories of one system."""

    # A row for each trajectory: the start; the initial values; the time, interval and amount of
    # each event; then the parameters.
    arguments: Array
    # For each of those, its column in z, or 0 if its sensitivities are not wanted.
    columns: Array
    # For each event: its kind, and which switch or state it acts on.
    events: Array
    # A row for each trajectory, or one for all: sorted times at which a step must end.
    stops: Array
    # Trajectory r is wanted at times[starts[r]:starts[r + 1]], which lead away from its start.
    starts: Array
    times: Array
    # States × columns × times. A column beyond those of z gets the rates.
    results: Array
    width: int
    fewest_steps: int
    most_steps: int
    # For each trajectory: how it ended, and at what time.
    outcomes: Array
    reached: Array
    # Another thread sets its one element to abandon the job.
    cancelled: Array


class Room(NamedTuple):
    """The working arrays of one thread."""

    # Four arrays like z.
    work: Array
    # For each entry of z: its peak so far, its forgiven error, and its rounding noise.
    books: Array
    slopes: Array
    spare_slopes: Array
    # For each event: when it is due next, and how often it has happened.
    due: Array
    decay: Array
    # For each column of z, the size of its argument.
    sizes: Array

    @classmethod
    def for_job(cls, job: Job) -> "Room":
        z = len(job.results), job.width
        like_z = [(count, *z) for count in (4, 3, STAGES, 1)]
        return cls(*map(np.empty, [*like_z, (len(job.events), 2), *z]))


@inner
def _begin(job: Job, row: int, rates: Rates, sign: float, z: Array, due: Array) -> bool:
    """Set the initial values, and for each event when it is due, as sign × time."""
    arguments, states = job.arguments[row], len(z)
    start, first = arguments[0], 1 + states + 3 * len(job.events)
    for place in range(first, len(arguments)):
        rates.inputs[len(rates.inputs) - len(arguments) + place] = arguments[place]
    for i in range(states):
        for k in range(z.shape[1]):
            z[i, k] = 1.0 if k == job.columns[1 + i] else 0.0
        z[i, 0] = arguments[1 + i]
    for event in range(len(job.events)):
        kind, place = job.events[event, 0], 1 + states + 3 * event
        time, interval, count = arguments[place], arguments[place + 1], 0.0
        if kind == SWITCH:
            ahead = time > start if sign > 0 else time < start
            rates.inputs[1 + states + job.events[event, 1]] = -sign if ahead else sign
        else:
            earliest = start - _SAME_TIME * max(abs(start), abs(time))
            if kind == REPEATED_DOSE:
                if not interval > 0:
                    return False
                count = max(np.ceil((earliest - time) / interval), 0.0)
                time += count * interval
            ahead = sign > 0 and time >= earliest
        due[event, 0], due[event, 1] = sign * time if ahead else np.inf, count
    return True


@inner
def _take_event(
    job: Job, row: int, rates: Rates, event: int, t: float, z: Array, slopes: Array, due: Array
) -> None:
    """A later event leaves the old rates to act for longer, so the sensitivities jump too."""
    kind, target, states = job.events[event, 0], job.events[event, 1], len(z)
    place, count = 1 + states + 3 * event, due[event, 1]
    by_time, by_interval = job.columns[place], job.columns[place + 1]
    by_amount = job.columns[place + 2]
    differentiate(rates, t, z, slopes, np.int64(0))
    if kind == SWITCH:
        rates.inputs[1 + states + target] *= -1
    else:
        z[target, 0] += job.arguments[row, place + 2]
        if by_amount:
            z[target, by_amount] += 1
    differentiate(rates, t, z, slopes, np.int64(1))
    for i in range(states):
        if by_time:
            z[i, by_time] += slopes[0, i, 0] - slopes[1, i, 0]
        if by_interval:
            z[i, by_interval] += count * (slopes[0, i, 0] - slopes[1, i, 0])
    following = job.arguments[row, place] + (count + 1) * job.arguments[row, place + 1]
    due[event, 0], due[event, 1] = following if kind == REPEATED_DOSE else np.inf, count + 1


@inner
def _record(job: Job, rates: Rates, output: int, z: Array, slopes: Array) -> None:
    results = job.results
    for i in range(len(z)):
        for k in range(job.width):
            results[i, k, output] = z[i, k]
    if results.shape[1] > job.width:
        differentiate(rates, job.times[output], z, slopes, np.int64(0))
        for i in range(len(z)):
            results[i, job.width, output] = slopes[0, i, 0]


@inner
def _rounding_noise(rates: Rates, h: float, z: Array, noise: Array, decay: Array) -> float:
    """Bound the rounding error of a step, where a rate is a small difference of large terms.

    Return the fastest rate of decay on the diagonal of J.
    """
    states, width = z.shape
    by_state, outputs, fastest = rates.by_state, rates.outputs, 0.0
    for i in range(states):
        decay[i] = 0.0
        for k in range(width):
            noise[i, k] = 0.0
    for entry in range(len(by_state)):
        i, j, slope = by_state[entry, 0], by_state[entry, 1], outputs[states + entry]
        if np.isfinite(slope):
            if i == j:
                decay[i], fastest = abs(slope), max(fastest, -slope * np.sign(h))
            for k in range(width):
                noise[i, k] += abs(slope * z[j, k])
    for i in range(states):
        lasting = 20 * _EPSILON * abs(h) / (1 + abs(h) * decay[i])
        for k in range(width):
            noise[i, k] *= lasting
    return fastest


@inner
def _excess(
    tolerance: float, new: Array, z: Array, error: Array, books: Array, sizes: Array
) -> tuple[float, float]:
    """Return the largest error over its allowance: of entries that have moved, and of the rest.

    Allowances follow each entry's own size, so no result depends on the units.
    """
    moved = fresh = 0.0
    for i in range(z.shape[0]):
        for k in range(z.shape[1]):
            peak, debt, noise = books[0, i, k], books[1, i, k], books[2, i, k]
            size = max(abs(new[i, k]), abs(z[i, k]), peak * (_SLOPE_FLOOR if k else _VALUE_FLOOR))
            allowed = tolerance * size + noise + (debt if size >= peak else 0.0) + 1e-305
            if k:  # a slope that cannot move the value's last digits may be rounding noise
                allowed += min(1e-3 * size, 1e-13 * abs(z[i, 0]) / (sizes[k] + 1e-305))
            excess = abs(error[i, k]) / allowed
            if not np.isfinite(new[i, k]) or excess != excess:
                return np.nan, np.nan
            if peak > 0:
                moved = max(moved, excess)
            else:
                fresh = max(fresh, excess)
    return moved, fresh


@cache
def integrator(stiff: bool) -> Callable[[Job, Rates, Room, Array], None]:
    """Return the compiled function that solves some rows of a job.

    The explicit one gives up on a stiff row. The implicit one compiles only if some row needs it.
    """
    step: Any = implicit_step if stiff else explicit_step
    # Radau's estimate is two orders below its true error.
    tolerance, power = (1e-7, 1 / 4) if stiff else (1e-8, 1 / 5)

    @inner
    def follow(job: Job, row: int, rates: Rates, room: Room, patience: int) -> int:
        times, output, last = job.times, job.starts[row], job.starts[row + 1]
        arguments, stops = job.arguments[row], job.stops[row % len(job.stops)]
        states, width = len(job.results), job.width
        work, books, slopes, spare, due, decay, sizes = room
        z, new, error, between, noise = work[0], work[1], work[2], work[3], books[2]
        for i in range(states):
            for k in range(width):
                books[0, i, k] = books[1, i, k] = 0.0
        for place in range(len(arguments)):
            sizes[job.columns[place]] = abs(arguments[place])
        # From here on, a time is multiplied by the direction of travel.
        sign = -1.0 if times[output] < arguments[0] else 1.0
        now, final = sign * arguments[0], sign * times[last - 1]
        job.reached[row] = arguments[0]
        if not _begin(job, row, rates, sign, z, due):
            return BAD_INTERVAL
        differentiate(rates, sign * now, z, slopes, np.int64(0))
        for i in range(states if job.columns[0] else 0):
            z[i, job.columns[0]] = -slopes[0, i, 0]
        longest = (final - now) / job.fewest_steps
        h = min(longest / 20, 0.05 / _rounding_noise(rates, sign, z, noise, decay))
        steps = stop = strained = 0
        while True:
            target, present = final, now + _SAME_TIME * abs(now)
            for event in range(len(due)):
                while due[event, 0] <= present and steps <= job.most_steps:
                    _take_event(job, row, rates, event, sign * now, z, slopes, due)
                    steps += 1
                target = min(target, due[event, 0])
            if steps > job.most_steps:
                return TOO_MANY_STEPS
            while output < last and sign * times[output] <= present:
                _record(job, rates, output, z, spare)
                output += 1
            if output == last:
                break
            while stop < len(stops):
                place = stop if sign > 0 else len(stops) - 1 - stop
                if sign * stops[place] > present:
                    target = min(target, sign * stops[place])
                    break
                stop += 1
            if stiff:  # it has no interpolant of its own accuracy
                target = min(target, sign * times[output])
            differentiate(rates, sign * now, z, slopes, np.int64(0))
            for i in range(states):
                for k in range(width):
                    books[0, i, k] = max(books[0, i, k], abs(z[i, k]))
            # Time counts from the last stop, so a fast response to a late dose is still resolved.
            elapsed, span = 0.0, target - now
            while elapsed < span:
                steps += 1
                if steps > job.most_steps or job.cancelled[0]:
                    return TOO_MANY_STEPS
                arrives = elapsed + 1.01 * h >= span
                taken = span - elapsed if arrives else h
                t, end = now + elapsed, target if arrives else now + elapsed + taken
                step(rates, sign * t, sign * end, sign * taken, z, slopes, new, error)
                fastest = _rounding_noise(rates, sign * taken, z, noise, decay)
                excess, fresh = _excess(tolerance, new, z, error, books, sizes)
                # No step gets t⁶ right as it leaves 0. After some tries that error is forgiven,
                # and judged at the end against the size that the entry has reached.
                if patience > 0 or fresh <= 1:
                    if excess <= 1 < fresh:
                        patience -= 1
                    excess = max(excess, fresh)
                if not excess <= 1:
                    h = taken * (max(0.9 / excess**power, 0.2) if excess > 1 else 0.2)
                    if h < max(_EPSILON * elapsed, 1e-300):
                        return BLOWS_UP if excess > 1 else UNDEFINED
                    continue
                while not stiff and sign * times[output] < min(
                    end, target - _SAME_TIME * abs(target)
                ):
                    share = (sign * times[output] - t) / taken
                    interpolate(share, sign * taken, z, slopes, new, between)
                    _record(job, rates, output, between, spare)
                    output += 1
                for i in range(states):
                    for k in range(width):
                        if fresh > 1 and books[0, i, k] == 0:
                            books[1, i, k] = abs(error[i, k])
                        books[0, i, k] = max(books[0, i, k], abs(new[i, k]))
                        z[i, k], slopes[0, i, k] = new[i, k], slopes[STAGES - 1, i, k]
                    if abs(z[i, 0]) > 1e290 or (taken < _EPSILON * elapsed and not arrives):
                        return BLOWS_UP
                elapsed, job.reached[row] = span if arrives else elapsed + taken, sign * end
                proposed = taken * min(0.9 / excess**power, 5.0)
                h = min(max(proposed, h) if arrives else proposed, longest)
                # However smooth z is, an explicit step cannot outlast the fastest decay.
                if not stiff and taken * fastest > 0.5:
                    strained += 1
                    if strained > 15 and final - end > 1000 * h:
                        return STIFF
            now = target
        for i in range(states):
            for k in range(width):
                if books[1, i, k] > tolerance * books[0, i, k]:
                    return _HASTY
        return SOLVED

    def integrate(job: Job, rates: Rates, room: Room, rows: Array) -> None:
        results = job.results
        for row in rows:
            outcome, patience = _HASTY, np.int64(1)
            while outcome == _HASTY:
                for i in range(results.shape[0]):
                    for k in range(results.shape[1]):
                        for output in range(job.starts[row], job.starts[row + 1]):
                            results[i, k, output] = np.nan
                patience *= 3
                outcome = follow(job, row, rates, room, patience)
            job.outcomes[row] = outcome

    whole: Callable[[Job, Rates, Room, Array], None] = kernel(integrate, f"stiff={stiff}")
    return whole
