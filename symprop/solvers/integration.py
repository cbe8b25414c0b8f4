"""Whole trajectories in compiled code: the choice of steps, switches, doses and output times."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.compiler.cache import kernel
from symprop.solvers.pointers import Pointer, ahead, compile_quickly, inner, with_pointers
from symprop.solvers.steppers import (
    STAGES,
    System,
    differentiate,
    explicit_step,
    implicit_step,
    interpolate,
)

SOLVED, STIFF, UNDEFINED, BLOWS_UP, TOO_MANY_STEPS, BAD_INTERVAL, _HASTY = range(7)
# The kinds of event. A switch moves a test or a table one step on, and a dose adds to a state.
SWITCH, DOSE, REPEATED_DOSE = range(3)

_EPSILON = 2.0**-52
# Times that differ by less than this share are one time: 3 × 0.1 is 0.3.
_SAME_TIME = 8 * _EPSILON
# At a kink, ∂f/∂p jumps. A step takes its rates this share of the time inside, on its own side.
_INSIDE = 64 * _EPSILON
# A value keeps its relative accuracy down to this share of its own peak, and a sensitivity to this.
_VALUE_FLOOR, _SLOPE_FLOOR = 1e-20, 1e-5
# Below these shares few digits are right. Such an output is given as 0, so that its logarithm is a
# bad row and no wrong number.
_VALUE_LOST, _SLOPE_LOST = 1e-23, 1e-12
# A state has run out below this share of its peak, if the rest would last under the second share of
# the time so far.
_SPENT, _SOON = 1e-11, 1e-6


class Job(NamedTuple):
    """Many trajectories of one system."""

    # A row for each trajectory: the start; the initial values; the time, interval and amount of
    # each event; then the parameters.
    arguments: Pointer
    argument_count: int
    # For each of those, its column in z, or 0 if its sensitivities are not wanted.
    columns: Pointer
    # For each event: its kind, which switch or state it acts on, and a switch's range in `levels`.
    events: Pointer
    event_count: int
    switch_count: int
    # A switch is due at its time plus its interval times each of its rising levels.
    levels: Pointer
    # Where a step must end: an offset and a slope for each wave, which stops wherever that line is
    # whole, and then sorted times. The trajectories' rows lie `stop_stride` apart.
    stops: Pointer
    wave_count: int
    stop_count: int
    stop_stride: int
    # Trajectory r is wanted at times[starts[r]:starts[r + 1]], which lead away from its start.
    starts: Pointer
    times: Pointer
    time_count: int
    # For each entry of z, and then with `wants_rates` for each rate: its value at all the times.
    results: Pointer
    wants_rates: bool
    fewest_steps: int
    most_steps: int
    # For each trajectory: how it ended, and at what time.
    outcomes: Pointer
    reached: Pointer
    # Another thread sets its one element to abandon the job.
    cancelled: Pointer


class Ledger(NamedTuple):
    """What one thread notes down along a trajectory."""

    # For each entry of z: its peak so far, its forgiven error, and its rounding noise.
    peaks: Pointer
    debts: Pointer
    noise: Pointer
    # For each column of z, one over the size of its argument.
    per_argument: Pointer
    # For each event: when it is due next, times the direction, and after how many intervals.
    due: Pointer
    counts: Pointer
    # Room for two more arrays like z.
    between: Pointer
    spare: Pointer


def workspace(
    job: Job, address: int, shape: tuple[int, int], places: Array, by_state: int
) -> tuple[System, Ledger]:
    """Return room for one thread, for a z of this shape. The rest is as in `System`."""
    states, width = shape
    size = states * width
    inputs, outputs = np.empty(job.argument_count + 1), np.empty(states + len(places))
    like_z = (np.empty(count * size) for count in (1, 1, 1, STAGES, 3, 3))
    matrix, pivots = np.empty(9 * states**2), np.empty(3 * states, np.int64)
    counts = by_state, len(places) - by_state
    system = System(
        address, *shape, inputs, outputs, places, *counts, *like_z, matrix, pivots, np.empty(3)
    )  # type: ignore[call-arg]
    lengths = size, size, size, width, job.event_count, job.event_count, size, size
    return system, Ledger(*map(np.empty, lengths))


@inner
def _schedule_switch(
    job: Job, arguments: Pointer, system: System, ledger: Ledger, event: int, sign: float
) -> None:
    """Set when a switch is next due, from the number of its levels that lie below its line."""
    compile_quickly()
    place, first, last = (
        1 + system.states + 3 * event,
        job.events[4 * event + 2],
        job.events[4 * event + 3],
    )
    below = int(system.inputs[1 + system.states + job.events[4 * event + 1]])
    level = first + below - (sign * arguments[place + 1] < 0)
    ledger.due[event] = np.inf
    if first <= level < last:
        ledger.counts[event] = job.levels[level]
        ledger.due[event] = sign * (arguments[place] + job.levels[level] * arguments[place + 1])


@inner
def _begin(job: Job, arguments: Pointer, system: System, ledger: Ledger, sign: float) -> bool:
    """Set the initial values and the first time of each event. False if an interval is bad."""
    compile_quickly()
    states, width, start = system.states, system.width, arguments[0]
    sides, first = ahead(system.inputs, 1 + states), 1 + states + 3 * job.event_count
    for place in range(job.argument_count):
        ledger.per_argument[job.columns[place]] = 1 / (abs(arguments[place]) + 1e-290)
        if place >= first:
            sides[job.switch_count + place - first] = arguments[place]
    for e in range(states * width):
        system.z[e] = ledger.peaks[e] = ledger.debts[e] = 0.0
    for i in range(states):
        system.z[i * width + job.columns[1 + i]] = 1.0
        system.z[i * width] = arguments[1 + i]
    for event in range(job.event_count):
        kind, place = job.events[4 * event], 1 + states + 3 * event
        time, interval, count = arguments[place], arguments[place + 1], 0.0
        if kind == SWITCH:
            for level in range(job.events[4 * event + 2], job.events[4 * event + 3]):
                is_ahead = sign * (time + job.levels[level] * interval) > sign * start
                count += is_ahead == (sign * interval < 0)
            sides[job.events[4 * event + 1]] = count
            _schedule_switch(job, arguments, system, ledger, event, sign)
            continue
        earliest = start - _SAME_TIME * max(abs(start), abs(time))
        if kind == REPEATED_DOSE:
            if not interval > 0:
                return False
            count = max(np.ceil((earliest - time) / interval), 0.0)
            time += count * interval
        ledger.due[event] = time if sign > 0 and time >= earliest else np.inf
        ledger.counts[event] = count
    system.last_step[0] = system.last_step[1] = np.nan
    differentiate(system, start, system.z, system.slopes)
    for i in range(states if job.columns[0] else 0):
        system.z[i * width + job.columns[0]] -= system.slopes[i * width]
    return True


@inner
def _take_event(
    job: Job, arguments: Pointer, system: System, ledger: Ledger, event: int, t: float, sign: float
) -> None:
    """A later event leaves the old rates to act for longer, so the sensitivities jump too."""
    compile_quickly()
    kind, target, z = job.events[4 * event], job.events[4 * event + 1], system.z
    width, place, count = system.width, 1 + system.states + 3 * event, ledger.counts[event]
    by_time, by_interval = job.columns[place], job.columns[place + 1]
    differentiate(system, t, z, ledger.between)
    if kind == SWITCH:
        system.inputs[1 + system.states + target] += np.sign(sign * arguments[place + 1])
    else:
        z[target * width] += arguments[place + 2]
        if job.columns[place + 2]:
            z[target * width + job.columns[place + 2]] += 1
    differentiate(system, t, z, ledger.spare)
    for e in range(0, system.states * width, width):
        if by_time:
            z[e + by_time] += ledger.between[e] - ledger.spare[e]
        if by_interval:
            z[e + by_interval] += count * (ledger.between[e] - ledger.spare[e])
    following = arguments[place] + (count + 1) * arguments[place + 1]
    ledger.due[event] = following if kind == REPEATED_DOSE else np.inf
    ledger.counts[event] += 1
    if kind == SWITCH:
        _schedule_switch(job, arguments, system, ledger, event, sign)


@inner
def _leave_singularity(system: System, ledger: Ledger, t: float, span: float) -> float:
    """Where dz/dt is not finite at t, take it just after, and integrate it as a power of time.

    So a rate may start as 1/√t or as 0·log(0). Return the time by which z has moved on.
    """
    compile_quickly()
    size, z, near, far = system.states * system.width, system.z, ledger.spare, system.slopes
    e = 0
    while e < size and np.isfinite(far[e]):
        e += 1
    if e == size:
        return 0.0
    # A power of two, so that t + h is exact.
    h = np.sign(span) * 2.0 ** np.floor(np.log2(max(1e-60 * abs(span), 1e-13 * abs(t))))
    differentiate(system, t + h / 2, z, near)
    differentiate(system, t + h, z, far)
    is_steep = False
    for e in range(size):
        power = np.log2(far[e] / near[e])
        if -np.inf < power < -1e-6:
            is_steep = True
            # This first piece is rough, so it must be a small share of the whole.
            is_small = 0 < h / span < 1 and (h / span) ** (1 + power) < 1e-3
            z[e] += far[e] * h / (1 + power) if is_small else np.nan
    if is_steep:
        differentiate(system, t + h, z, far)
    return abs(h) if is_steep else 0.0


@inner
def _empty_spent_states(system: System, ledger: Ledger, t: float, soon: float) -> None:
    """Set a state to 0 if it gets there within the time `soon`, and its rate is 0 there.

    No step is short enough to follow the end of dm/dt = -m^(1/3). What is left of the state goes
    where the rates were taking it, and so do its sensitivities.
    """
    compile_quickly()
    states, width, z, slopes = system.states, system.width, system.z, system.slopes
    for first in range(0, states * width, width):
        left, rate = z[first], slopes[first]
        if abs(left) < _SPENT * ledger.peaks[first] and 0 < -left / (rate * soon) < 1:
            z[first] = 0.0
            differentiate(system, t, z, ledger.spare)
            z[first] = left
            if ledger.spare[first] == 0:
                for k in range(width):
                    share = z[first + k] / rate
                    for e in range(0, states * width, width):
                        z[e + k] -= (slopes[e] - ledger.spare[e]) * share
                    z[first + k] = 0.0
            differentiate(system, t, z, slopes)


@inner
def _record(job: Job, system: System, ledger: Ledger, output: int, z: Pointer) -> None:
    compile_quickly()
    size, peaks, spare = system.states * system.width, ledger.peaks, ledger.spare
    for first in range(0, size, system.width):
        is_gone = abs(z[first]) < _VALUE_LOST * peaks[first]
        for e in range(first, first + system.width):
            is_lost = is_gone and abs(z[e]) < _SLOPE_LOST * peaks[e]
            job.results[e * job.time_count + output] = 0.0 if is_lost else z[e]
    if job.wants_rates:
        differentiate(system, job.times[output], z, spare)
        for i in range(system.states):
            job.results[(size + i) * job.time_count + output] = spare[i * system.width]


@inner
def _rounding_noise(system: System, ledger: Ledger, h: float) -> float:
    """Bound the rounding error of a step, where a rate is a small difference of large terms.

    Return the fastest rate of decay on the diagonal of J.
    """
    compile_quickly()
    states, width, decay, fastest = system.states, system.width, ledger.spare, 0.0
    for e in range(states * width):
        ledger.noise[e] = decay[e] = 0.0
    for entry in range(system.by_state):
        i, j = system.places[2 * entry], system.places[2 * entry + 1]
        slope = system.outputs[states + entry]
        if np.isfinite(slope):
            if i == j:
                decay[i], fastest = abs(slope), max(fastest, -slope if h > 0 else slope)
            for k in range(width):
                ledger.noise[i * width + k] += abs(slope * system.z[j * width + k])
    for i in range(states):
        lasting = 20 * _EPSILON * abs(h) / (1 + abs(h) * decay[i])
        for k in range(width):
            ledger.noise[i * width + k] *= lasting
    return fastest


@inner
def _excess(system: System, ledger: Ledger, tolerance: float) -> tuple[float, float]:
    """Return the largest error over its allowance: of entries that have moved, and of the rest.

    Allowances follow each entry's own size, so no result depends on the units.
    """
    compile_quickly()
    moved = fresh = 0.0
    for i in range(system.states):
        value = abs(system.z[i * system.width])
        for k in range(system.width):
            e = i * system.width + k
            peak, new = ledger.peaks[e], abs(system.new[e])
            size = max(new, abs(system.z[e]), peak * (_SLOPE_FLOOR if k else _VALUE_FLOOR))
            allowed = tolerance * size + ledger.noise[e] + 1e-305
            allowed += ledger.debts[e] if size >= peak else 0.0
            # A slope that cannot move the value's last digits may be rounding noise.
            allowed += min(1e-3 * size, 1e-13 * value * ledger.per_argument[k]) if k else 0.0
            excess = abs(system.error[e]) / allowed
            if not (new < np.inf and excess >= 0):
                return np.nan, np.nan
            moved, fresh = (max(moved, excess), fresh) if peak > 0 else (moved, max(fresh, excess))
    return moved, fresh


@cache
def integrator(stiff: bool) -> Callable[[Job, System, Ledger, Array], None]:
    """Return the compiled function that solves some rows of a job.

    The explicit one gives up on a stiff row. The implicit one compiles only if some row needs it.
    """
    step: Any = implicit_step if stiff else explicit_step
    # Radau's estimate is two orders below its true error.
    tolerance, power = (1e-6, 1 / 4) if stiff else (1e-8, 1 / 5)

    @inner
    def follow(
        job: Job, system: System, ledger: Ledger, row: int, patience: int
    ) -> tuple[int, int]:
        """Return how one trajectory ended, and the first of its outputs that was not reached."""
        compile_quickly()
        times, output, last = job.times, job.starts[row], job.starts[row + 1]
        arguments = ahead(job.arguments, row * job.argument_count)
        waves = ahead(job.stops, row * job.stop_stride)
        stops = ahead(waves, 2 * job.wave_count)
        z, slopes, peaks, size = system.z, system.slopes, ledger.peaks, system.states * system.width
        # From here on, a time is multiplied by the direction of travel.
        sign = -1.0 if times[output] < arguments[0] else 1.0
        now, final = sign * arguments[0], sign * times[last - 1]
        job.reached[row] = arguments[0]
        if not _begin(job, arguments, system, ledger, sign):
            return BAD_INTERVAL, output
        longest = (final - now) / job.fewest_steps
        h = min(longest / 20, 0.05 / _rounding_noise(system, ledger, sign))
        steps = stop = strained = 0
        # An implicit solution costs about as much as this many explicit steps.
        break_even = max(1000, 250 * system.states)
        while True:
            target, present = final, now + _SAME_TIME * abs(now)
            for event in range(job.event_count):
                while ledger.due[event] <= present:
                    _take_event(job, arguments, system, ledger, event, sign * now, sign)
                    steps += 1
                    if steps > job.most_steps:
                        return TOO_MANY_STEPS, output
                target = min(target, ledger.due[event])
            while output < last and sign * times[output] <= present:
                _record(job, system, ledger, output, z)
                output += 1
            if output == last:
                break
            while stop < job.stop_count:
                place = sign * stops[stop if sign > 0 else job.stop_count - 1 - stop]
                if place > present:
                    target = min(target, place)
                    break
                stop += 1
            for wave in range(job.wave_count):
                slope = sign * waves[2 * wave + 1]
                phase = np.sign(slope) * (waves[2 * wave] + slope * now)
                place = now + (np.floor(phase + 1e-6) + 1 - phase) / abs(slope)
                if place <= present:
                    return TOO_MANY_STEPS, output
                target = place if place < target else target
            kink = target if job.stop_count or job.wave_count else np.nan
            if stiff:  # it has no interpolant of its own accuracy
                target = min(target, sign * times[output])
            differentiate(system, sign * now, z, slopes)
            # Time counts from the last stop, so a fast response to a late dose is still resolved.
            span = target - now
            elapsed = _leave_singularity(system, ledger, sign * now, sign * span)
            if elapsed:
                h = elapsed
            elif now and not np.isnan(kink):
                inside = now + min(_INSIDE * abs(now), 1e-3 * span)
                differentiate(system, sign * inside, z, slopes)
            for e in range(size):
                peaks[e] = max(peaks[e], abs(z[e]))
            while elapsed < span:
                steps += 1
                if steps > job.most_steps or job.cancelled[0]:
                    return TOO_MANY_STEPS, output
                arrives = elapsed + 1.01 * h >= span
                taken = span - elapsed if arrives else h
                t, end = now + elapsed, target if arrives else now + (elapsed + taken)
                inside = end - min(_INSIDE * abs(end), 1e-3 * taken) if end == kink else end
                step(system, sign * t, sign * inside, sign * taken)
                fastest = _rounding_noise(system, ledger, sign * taken)
                excess, fresh = _excess(system, ledger, tolerance)
                # No step gets t⁶ right as it leaves 0. After some tries that error is forgiven,
                # and judged at the end against the size that the entry has reached.
                if (patience > 0 and taken > 1e-11 * elapsed) or fresh <= 1:
                    patience -= excess <= 1 < fresh
                    excess = max(excess, fresh)
                if not excess <= 1:
                    h = taken * (max(0.9 / excess**power, 0.2) if excess > 1 else 0.2)
                    if h < max(_EPSILON * elapsed, 1e-300):
                        return BLOWS_UP if excess > 1 else UNDEFINED, output
                    continue
                if taken < _EPSILON * elapsed and not arrives:
                    return BLOWS_UP, output
                passed = min(end, target - _SAME_TIME * abs(target))
                while not stiff and sign * times[output] < passed:
                    interpolate(
                        system, (sign * times[output] - t) / taken, sign * taken, ledger.between
                    )
                    _record(job, system, ledger, output, ledger.between)
                    output += 1
                for e in range(size):
                    if fresh > 1 and peaks[e] == 0:
                        ledger.debts[e] = abs(system.error[e])
                    z[e], slopes[e] = system.new[e], slopes[(STAGES - 1) * size + e]
                    peaks[e] = max(peaks[e], abs(z[e]))
                    if peaks[e] > 1e290:
                        return BLOWS_UP, output
                elapsed, job.reached[row] = span if arrives else elapsed + taken, sign * end
                _empty_spent_states(system, ledger, sign * end, sign * _SOON * elapsed)
                proposed = taken * min(0.9 / excess**power, 5.0)
                h = min(max(proposed, h) if arrives else proposed, longest)
                # However smooth z is, an explicit step cannot outlast the fastest decay.
                strained += taken * fastest > 0.5
                is_long = final - end > break_even * h
                if not stiff and strained > 15 and taken * fastest > 0.5 and is_long:
                    return STIFF, output
            now = target
        for e in range(size):
            if patience <= 0 and ledger.debts[e] > 1e-8 * peaks[e]:
                return _HASTY, output
        return SOLVED, output

    def integrate(whole: Job, room: System, notes: Ledger, rows: Array) -> None:
        compile_quickly()
        job, system, ledger = with_pointers(whole), with_pointers(room), with_pointers(notes)
        for row in rows:
            outcome, reached, patience = _HASTY, 0, np.int64(3 if stiff else 1)
            while outcome == _HASTY:
                patience *= 3
                outcome, reached = follow(job, system, ledger, row, patience)
            job.outcomes[row] = outcome
            for output in range(reached, job.starts[row + 1]):
                for e in range(system.states * (system.width + job.wants_rates)):
                    job.results[e * job.time_count + output] = np.nan

    compiled: Callable[[Job, System, Ledger, Array], None] = kernel(integrate, f"stiff={stiff}")
    return compiled
