"""One step of a differential equation together with its forward sensitivities.

The methods and their error estimates follow Hairer, Nørsett and Wanner, Solving Ordinary
Differential Equations: volume I, II.5 and II.6, and volume II, IV.8.

`z` has a row for each state. Its first column is the value, and each further column the derivative
by one argument. Such a column S obeys S' = J·S + ∂f/∂p, where J is the Jacobian of the rates f.
The loops are written out, because array expressions take numba many times as long to compile.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from symprop.arrays import Array
from symprop.solvers.program import run_program

# For a function that only compiled code calls. Without wrappers for Python and without counts of
# references it compiles in half the time, but it cannot make arrays.
inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


class Rates(NamedTuple):
    """A system's compiled program, and the arrays that it works on."""

    address: int
    # The time, the states, the side of each switch, then the parameters.
    inputs: Array
    # The rates, the entries of J that are not zero, then those of ∂f/∂p.
    outputs: Array
    # For each of those entries: its row, and its column in J or in z.
    by_state: Array
    by_parameter: Array
    # Room for an implicit step: two arrays like z for three stages, its matrix and its pivots.
    stages: Any = None
    matrix: Any = None
    pivots: Any = None


# Dormand and Prince's pair of orders 5 and 4. The last stage is the next step's first.
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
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
_GAMMA = (6 + 81 ** (1 / 3) - 9 ** (1 / 3)) / 30  # the real eigenvalue of the weights
_RADAU_ERROR = _GAMMA / 3 * np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1])
_NEWTON_STEPS, _NEWTON_TOLERANCE = 10, 1e-9


@inner
def differentiate(rates: Rates, t: float, z: Array, slopes: Array, stage: int) -> None:
    """Set slopes[stage] to dz/dt."""
    inputs, outputs, by_state, by_parameter = rates[1:5]
    states, width = z.shape
    inputs[0] = t
    for i in range(states):
        inputs[1 + i] = z[i, 0]
    run_program(rates.address, inputs, outputs)
    for i in range(states):
        slopes[stage, i, 0] = outputs[i]
        for k in range(1, width):
            slopes[stage, i, k] = 0.0
    for entry in range(len(by_state)):
        i, j, slope = by_state[entry, 0], by_state[entry, 1], outputs[states + entry]
        for k in range(1, width):
            # The infinite slope of sqrt(x) at 0 does no harm while nothing has moved x.
            slopes[stage, i, k] += slope * z[j, k] if z[j, k] != 0 else 0.0
    for entry in range(len(by_parameter)):
        i, k = by_parameter[entry, 0], by_parameter[entry, 1]
        slopes[stage, i, k] += outputs[states + len(by_state) + entry]


@inner
def explicit_step(
    rates: Rates, t: float, end: float, h: float, z: Array, slopes: Array, new: Array, error: Array
) -> None:
    """Step by h from t to `end`. slopes[0] is dz/dt at the start, and slopes[-1] gets the end's."""
    states, width = z.shape
    for stage in range(1, STAGES):
        for i in range(states):
            for k in range(width):
                change = 0.0
                for earlier in range(stage):
                    change += _WEIGHTS[stage, earlier] * slopes[earlier, i, k]
                new[i, k] = z[i, k] + h * change
        differentiate(rates, t + _NODES[stage] * h if stage < 5 else end, new, slopes, stage)
    for i in range(states):
        for k in range(width):
            change = 0.0
            for stage in range(STAGES):
                change += _ERROR[stage] * slopes[stage, i, k]
            error[i, k] = h * change


@inner
def interpolate(share: float, h: float, z: Array, slopes: Array, new: Array, found: Array) -> None:
    """Set `found` to z at this share of an explicit step, to fourth order."""
    rest = 1 - share
    for i in range(z.shape[0]):
        for k in range(z.shape[1]):
            bulge = 0.0
            for stage in range(STAGES):
                bulge += _BULGE[stage] * slopes[stage, i, k]
            change = new[i, k] - z[i, k]
            first = h * slopes[0, i, k] - change
            second = change - h * slopes[STAGES - 1, i, k] - first
            curve = first + share * (second + rest * h * bulge)
            found[i, k] = z[i, k] + share * (change + rest * curve)


@inner
def _factorise(matrix: Array, pivots: Array, size: int) -> None:
    """LU decomposition in place, with row pivoting, of the leading block of this size."""
    for j in range(size):
        best = j
        for i in range(j + 1, size):
            if abs(matrix[i, j]) > abs(matrix[best, j]):
                best = i
        pivots[j] = best
        for k in range(j, size):
            matrix[j, k], matrix[best, k] = matrix[best, k], matrix[j, k]
        for i in range(j + 1, size):
            if matrix[i, j] != 0:
                factor = matrix[i, j] = matrix[i, j] / matrix[j, j]
                for k in range(j + 1, size):
                    matrix[i, k] -= factor * matrix[j, k]


@inner
def _solve(matrix: Array, pivots: Array, right: Array, first: int, last: int) -> None:
    """Overwrite some columns of `right` with their solutions."""
    size = len(right)
    for k in range(first, last):
        for j in range(size):
            right[j, k], right[pivots[j], k] = right[pivots[j], k], right[j, k]
            for i in range(j + 1, size):
                right[i, k] -= matrix[i, j] * right[j, k]
        for i in range(size - 1, -1, -1):
            value = right[i, k]
            for j in range(i + 1, size):
                value -= matrix[i, j] * right[j, k]
            right[i, k] = value / matrix[i, i]


@inner
def _subtract_jacobian(rates: Rates, states: int, by: float, matrix: Array, i: int, j: int) -> None:
    """Subtract `by` times the latest J from the block of `matrix` whose corner is (i, j)."""
    for entry in range(len(rates.by_state)):
        slope = rates.outputs[states + entry]
        if np.isfinite(slope):
            matrix[i + rates.by_state[entry, 0], j + rates.by_state[entry, 1]] -= by * slope


@inner
def _set_identity(matrix: Array, size: int) -> None:
    for i in range(size):
        for j in range(size):
            matrix[i, j] = 1.0 if i == j else 0.0


@inner
def implicit_step(
    rates: Rates, t: float, end: float, h: float, z: Array, slopes: Array, new: Array, error: Array
) -> None:
    """Like `explicit_step`, for a stiff system. The error is infinite if Newton's method fails."""
    states, width = z.shape
    size = 3 * states
    changes, right, matrix, pivots = rates.stages[0], rates.stages[1], rates.matrix, rates.pivots
    for row in range(size):
        for k in range(width):
            changes[row, k] = 0.0
    settled = False
    for attempt in range(_NEWTON_STEPS):
        _set_identity(matrix, size)
        for stage in range(3):
            for i in range(states):
                for k in range(width):
                    new[i, k] = z[i, k] + changes[stage * states + i, k]
            time = t + _RADAU_NODES[stage] * h if stage < 2 else end
            differentiate(rates, time, new, slopes, 1 + stage)
            for row in range(3):
                weight = h * _RADAU_WEIGHTS[row, stage]
                _subtract_jacobian(rates, states, weight, matrix, row * states, stage * states)
        for row in range(3):
            for i in range(states):
                for k in range(width):
                    change = 0.0
                    for stage in range(3):
                        change += _RADAU_WEIGHTS[row, stage] * slopes[1 + stage, i, k]
                    right[row * states + i, k] = h * change - changes[row * states + i, k]
        _factorise(matrix, pivots, size)
        _solve(matrix, pivots, right, np.int64(0), np.int64(1))
        # A state that is rounding noise beside the others never settles by its own measure.
        largest = 0.0
        for i in range(states):
            largest = max(largest, abs(z[i, 0]))
        settled = True
        for row in range(size):
            changes[row, 0] += right[row, 0]
            scale = abs(z[row % states, 0]) + abs(changes[row, 0]) + 1e-6 * largest * (attempt > 3)
            settled &= abs(right[row, 0]) <= _NEWTON_TOLERANCE * scale
        if settled:
            break
    # The sensitivities' equations are linear, with the matrix of Newton's last step.
    _solve(matrix, pivots, right, np.int64(1), width)
    for row in range(size):
        for k in range(1, width):
            changes[row, k] = right[row, k]
    for i in range(states):
        for k in range(width):
            new[i, k] = z[i, k] + changes[2 * states + i, k]
            error[i, k] = _GAMMA * h * slopes[0, i, k]
            for stage in range(3):
                error[i, k] += _RADAU_ERROR[stage] * changes[stage * states + i, k]
    differentiate(rates, end, new, slopes, np.int64(STAGES - 1))
    # Dividing by 1 - γhJ removes the part of the estimate that fast components soon forget.
    _set_identity(matrix, states)
    _subtract_jacobian(rates, states, _GAMMA * h, matrix, np.int64(0), np.int64(0))
    _factorise(matrix, pivots, states)
    _solve(matrix, pivots, error, np.int64(0), width)
    if not settled and np.isfinite(error[0, 0]):
        error[0, 0] = np.inf
