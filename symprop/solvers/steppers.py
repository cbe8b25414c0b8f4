"""One step of a differential equation together with its forward sensitivities.

The methods and their error estimates follow Hairer, Nørsett and Wanner, Solving Ordinary
Differential Equations: volume I, II.5 and II.6, and volume II, IV.8.

`z` has a row for each state. Its first column is the value, and each further column the derivative
by one argument. Such a column S obeys S' = J·S + ∂f/∂p, where J is the Jacobian of the rates f.
All matrices are stored flat, row after row.
"""

from typing import NamedTuple

import numpy as np

from symprop.solvers.pointers import Pointer, ahead, compile_quickly, inner
from symprop.solvers.program import run_program


class System(NamedTuple):
    """A compiled system, and one thread's room to work on it."""

    address: int
    states: int
    width: int
    # The program's inputs: the time, the states, the side of each switch, then the parameters.
    inputs: Pointer
    # Its outputs: the rates, the entries of J that are not zero, then those of ∂f/∂p.
    outputs: Pointer
    # For each of those entries: its row, and its column in J or in z.
    places: Pointer
    by_state: int
    by_parameter: int
    # Like z: itself, its value after a step, that step's error, and dz/dt at each stage.
    z: Pointer
    new: Pointer
    error: Pointer
    slopes: Pointer
    # For an implicit step: z's change at three stages, their residuals, a matrix and its pivots.
    # The last three keep each state's stages together, so that a chain of states gives a band.
    changes: Pointer
    residuals: Pointer
    matrix: Pointer
    pivots: Pointer
    # The start, the end and the length of the step that those changes belong to, or NaN.
    last_step: Pointer


# Dormand and Prince's pair of orders 5 and 4. The last stage is the next step's first.
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    ]
)
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_BULGE = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)
STAGES = len(_NODES)

# Radau IIA of order 5: collocation at these nodes, with an error estimate of order 3.
_RADAU_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = _RADAU_NODES[:, None] ** np.arange(4)
_RADAU_WEIGHTS = (_POWERS[:, 1:] / np.arange(1, 4)) @ np.linalg.inv(_POWERS[:, :3])
_CUBIC = np.linalg.inv(_POWERS[:, 1:])  # from the stages to the coefficients of x, x² and x³
_GAMMA = (6 + 81 ** (1 / 3) - 9 ** (1 / 3)) / 30  # the real eigenvalue of the weights
_RADAU_ERROR = _GAMMA / 3 * np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1])
_NEWTON_STEPS, _NEWTON_TOLERANCE = 10, 1e-8


@inner
def differentiate(system: System, t: float, z: Pointer, slope: Pointer) -> None:
    """Set `slope` to dz/dt."""
    compile_quickly()
    states, width, outputs, places = system.states, system.width, system.outputs, system.places
    system.inputs[0] = t
    for i in range(states):
        system.inputs[1 + i] = z[i * width]
    run_program(system.address, system.inputs, outputs)
    for e in range(states * width):
        slope[e] = 0.0
    for i in range(states):
        slope[i * width] = outputs[i]
    for entry in range(system.by_state if width > 1 else 0):
        to, of = ahead(slope, places[2 * entry] * width), ahead(z, places[2 * entry + 1] * width)
        factor = outputs[states + entry]
        for k in range(1, width):
            # The infinite slope of sqrt(x) at 0 does no harm while nothing has moved x.
            to[k] += factor * of[k] if of[k] != 0 else 0.0
    for entry in range(system.by_state, system.by_state + system.by_parameter):
        slope[places[2 * entry] * width + places[2 * entry + 1]] += outputs[states + entry]


@inner
def _weighted(weights: Pointer, slopes: Pointer, size: int, e: int) -> float:
    """One entry of a weighted sum of the stages' slopes. Later stages may hold anything."""
    total = 0.0
    for stage in range(STAGES):
        total += weights[stage] * slopes[stage * size + e] if weights[stage] != 0 else 0.0
    return total


@inner
def explicit_step(system: System, t: float, end: float, h: float) -> None:
    """Step by h from t to `end`. The first stage has dz/dt at t, and the last gets it at `end`."""
    size, slopes = system.states * system.width, system.slopes
    for stage in range(1, STAGES):
        for e in range(size):
            system.new[e] = system.z[e] + h * _weighted(_WEIGHTS[stage], slopes, size, e)
        time = t + _NODES[stage] * h if _NODES[stage] < 1 else end
        differentiate(system, time, system.new, ahead(slopes, stage * size))
    for e in range(size):
        system.error[e] = h * _weighted(_ERROR, slopes, size, e)


@inner
def interpolate(system: System, share: float, h: float, found: Pointer) -> None:
    """Set `found` to z at this share of an explicit step, to fourth order."""
    size, slopes, rest = system.states * system.width, system.slopes, 1 - share
    for e in range(size):
        change = system.new[e] - system.z[e]
        first = h * slopes[e] - change
        second = change - h * slopes[(STAGES - 1) * size + e] - first
        curve = first + share * (second + rest * h * _weighted(_BULGE, slopes, size, e))
        found[e] = system.z[e] + share * (change + rest * curve)


@inner
def _factorise(matrix: Pointer, pivots: Pointer, size: int) -> None:
    """LU decomposition in place, with row pivoting."""
    compile_quickly()
    for j in range(size):
        best, top = j, ahead(matrix, j * size)
        for i in range(j + 1, size):
            if abs(matrix[i * size + j]) > abs(matrix[best * size + j]):
                best = i
        pivots[j] = best
        for k in range(j, size if best != j else 0):
            top[k], matrix[best * size + k] = matrix[best * size + k], top[k]
        end = size
        while end > j + 1 and top[end - 1] == 0:
            end -= 1
        for i in range(j + 1, size):
            row = ahead(matrix, i * size)
            if row[j] != 0:
                factor = row[j] = row[j] / top[j]
                for k in range(j + 1, end):
                    row[k] -= factor * top[k]


@inner
def _solve(system: System, size: int, column: Pointer) -> None:
    """Overwrite one column, of a matrix as wide as z, with its solution by the LU factors."""
    compile_quickly()
    matrix, width = system.matrix, system.width
    for j in range(size):
        swapped = system.pivots[j] * width
        value, column[swapped] = column[swapped], column[j * width]
        column[j * width] = value
        for i in range(j + 1, size):
            column[i * width] -= matrix[i * size + j] * value
    for i in range(size - 1, -1, -1):
        value = column[i * width]
        for j in range(i + 1, size):
            value -= matrix[i * size + j] * column[j * width]
        column[i * width] = value / matrix[i * size + i]


@inner
def _subtract_jacobian(system: System, times: float, corner: Pointer, stages: int) -> None:
    """Subtract a multiple of the latest J from one pair of stages, which starts at `corner`."""
    compile_quickly()
    size = stages * system.states
    for entry in range(system.by_state):
        slope = system.outputs[system.states + entry]
        if np.isfinite(slope):
            i, j = system.places[2 * entry], system.places[2 * entry + 1]
            corner[stages * (i * size + j)] -= times * slope


@inner
def _set_identity(matrix: Pointer, size: int) -> None:
    for e in range(size * size):
        matrix[e] = 0.0
    for i in range(size):
        matrix[i * size + i] = 1.0


@inner
def _linearise_stages(system: System, t: float, end: float, h: float) -> None:
    """Find the residuals of Radau's stages, and factorise the matrix of their slopes."""
    compile_quickly()
    states, slopes, changes = system.states, system.slopes, system.changes
    width = system.width
    size, order = states * width, 3 * states
    _set_identity(system.matrix, order)
    for stage in range(3):
        for e in range(size):
            system.new[e] = system.z[e] + changes[stage * size + e]
        time = t + _RADAU_NODES[stage] * h if stage < 2 else end
        differentiate(system, time, system.new, ahead(slopes, (1 + stage) * size))
        for row in range(3):
            corner = ahead(system.matrix, row * order + stage)
            _subtract_jacobian(system, h * _RADAU_WEIGHTS[row, stage], corner, 3)
    for row in range(3):
        for i in range(states):
            for k in range(width):
                e, change = i * width + k, 0.0
                for stage in range(3):
                    change += _RADAU_WEIGHTS[row, stage] * slopes[(1 + stage) * size + e]
                system.residuals[(3 * i + row) * width + k] = h * change - changes[row * size + e]
    _factorise(system.matrix, system.pivots, order)


@inner
def _guess_changes(system: System, t: float, h: float) -> None:
    """Start Newton's method on the cubic through the stages of the last step, if that touches t."""
    compile_quickly()
    width, changes, last = system.width, system.changes, system.last_step
    size, follows = system.states * width, t == last[1]
    for e in range(0, size, width):
        first, second, third = changes[e], changes[size + e], changes[2 * size + e]
        for stage in range(3):
            for k in range(width):
                changes[stage * size + e + k] = 0.0
            if follows or t == last[0]:
                x, value = follows + _RADAU_NODES[stage] * h / last[2], 0.0
                for power in range(2, -1, -1):
                    value += _CUBIC[power, 0] * first + _CUBIC[power, 1] * second
                    value = (value + _CUBIC[power, 2] * third) * x
                changes[stage * size + e] = value - third * follows


@inner
def implicit_step(system: System, t: float, end: float, h: float) -> None:
    """Like `explicit_step`, for a stiff system. The error is infinite if Newton's method fails."""
    compile_quickly()
    states, width, z, changes = system.states, system.width, system.z, system.changes
    size, residuals, settled, largest = states * width, system.residuals, False, 0.0
    _guess_changes(system, t, h)
    for i in range(states):
        largest = max(largest, abs(z[i * width]))
    for attempt in range(_NEWTON_STEPS):
        _linearise_stages(system, t, end, h)
        _solve(system, 3 * states, residuals)
        # A state that is rounding noise beside the others never settles by its own measure.
        settled, floor = True, 1e-6 * largest if attempt > 3 else 0.0
        for row in range(3 * states):
            e, correction = row % 3 * size + row // 3 * width, residuals[row * width]
            changes[e] += correction
            scale = abs(z[e % size]) + abs(changes[e]) + floor
            settled &= abs(correction) <= _NEWTON_TOLERANCE * scale
        if settled:
            break
    last = system.last_step
    last[0], last[1], last[2] = (t, end, h) if settled else (np.nan, np.nan, np.nan)
    # The sensitivities' equations are linear, with the matrix of Newton's last step.
    for k in range(1, width):
        _solve(system, 3 * states, ahead(residuals, k))
        for row in range(3 * states):
            changes[row % 3 * size + row // 3 * width + k] = residuals[row * width + k]
    for e in range(size):
        system.new[e] = z[e] + changes[2 * size + e]
        system.error[e] = _GAMMA * h * system.slopes[e]
        for stage in range(3):
            system.error[e] += _RADAU_ERROR[stage] * changes[stage * size + e]
    differentiate(system, end, system.new, ahead(system.slopes, (STAGES - 1) * size))
    # Dividing by 1 - γhJ removes the part of the estimate that fast components soon forget.
    _set_identity(system.matrix, states)
    _subtract_jacobian(system, _GAMMA * h, system.matrix, 1)
    _factorise(system.matrix, system.pivots, states)
    for k in range(width):
        _solve(system, states, ahead(system.error, k))
    if not settled and np.isfinite(system.error[0]):
        system.error[0] = np.inf
