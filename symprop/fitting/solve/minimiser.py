"""The search for the least sum of squares. Callers silence NumPy's floating-point warnings."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, lsq_linear

from symprop.arrays import Array
from symprop.linalg import column_lengths, length

EPS = float(np.finfo(float).eps)
_EVALUATIONS, _COSTLY_EVALUATIONS = 5_000, 250
# Of the sum of squares, in each round. The first leaves the last digits to `polished`.
_TOLERANCES = 1e-9, 1e-15, 1e-15, 1e-15
_PLAIN_STEPS, _POLISHING_STEPS = 12, 40


@dataclass(frozen=True, eq=False)
class Objective:
    """½‖residuals(x)‖², for x between `low` and `high`."""

    residuals: Callable[[Array], Array]
    jacobian: Callable[[Array], Array]
    low: Array
    high: Array
    # The length of the weighted observations, which sets the size of rounding errors.
    size: float
    # Singular values of the scaled Jacobian below this share of the largest count as zero.
    rank_tolerance: float
    # It comes from a numerical solver, which is slow and good to about nine digits.
    is_costly: bool = False
    # In each round of the search, if fewer than usual.
    most_evaluations: int | None = None

    def rounding(self, x: Array, jacobian: Array) -> float:
        return 8 * EPS * (self.size + length(abs(jacobian) @ abs(x)))


class Newton(NamedTuple):
    """A point, and where a Gauss–Newton step leads from it."""

    x: Array
    target: Array
    misfit: float  # the length of the residuals
    reach: float  # the length of the part of them that the step would remove
    rounding: float  # the length that rounding alone gives the residuals
    spread: float  # their root mean square

    def is_within(self, standard_errors: float) -> bool:
        """The relative offset test of Bates and Watts: how far the minimum can still be."""
        return self.reach <= standard_errors * self.spread + self.rounding < math.inf


def minimise(objective: Objective, start: Array) -> tuple[Newton, bool]:
    """The best point found, and whether the search ended by itself, and not by its limit."""
    best, ended = newton(objective, start), True
    if not objective.is_costly and (quick := _by_plain_steps(objective, best)):
        return quick, ended
    # Each round scales the problem afresh, which frees a search that began far away.
    for tolerance in _TOLERANCES:
        if best.reach == 0 or math.isinf(best.misfit):
            break
        x, ended = _trust_region(objective, best, tolerance)
        earlier, best = best, polished(objective, newton(objective, x))
        if best.is_within(1e-6) or not best.misfit < earlier.misfit * (1 - 1e-12):
            break
    return best, ended


def _by_plain_steps(objective: Objective, best: Newton) -> Newton | None:
    """The minimum, if each Gauss–Newton step, or a part of it, gains much of what it promises."""
    for _ in range(_PLAIN_STEPS):
        if best.is_within(1e-3):
            best = polished(objective, best)
            return best if best.is_within(1e-6) else None
        for share in 1, 0.5, 0.25:
            trial = newton(objective, best.x + share * (best.target - best.x))
            if math.hypot(trial.misfit, best.reach * share**0.5 * 0.7) < best.misfit:
                break
        else:
            return None
        best = trial
    return None


class _NoDirection(Exception):
    """SciPy's step is undefined, as on a plateau."""


def _trust_region(objective: Objective, first: Newton, tolerance: float) -> tuple[Array, bool]:
    # SciPy's tests of convergence are not free of units, so it gets numbers near 1.
    start = best = first.x
    typical, least = _power_of_two(start), first.misfit
    slopes_at_best = objective.jacobian(start)
    unit = _power_of_two(np.asarray(objective.size or least))
    unit = max(unit, _power_of_two(np.asarray(least)) * 2.0**-300)

    def residuals(scaled: Array) -> Array:
        nonlocal least, best, slopes_at_best
        if not np.isfinite(scaled).all():
            raise _NoDirection
        found = objective.residuals(scaled * typical)
        if (misfit := length(found)) < least:
            slopes = objective.jacobian(scaled * typical)
            if not np.isfinite(slopes).all():  # as for sqrt(a) at 0: no step could leave it
                return np.full_like(found, np.nan)
            least, best, slopes_at_best = misfit, scaled * typical, slopes
        return np.asarray(found / unit)

    def jacobian(scaled: Array) -> Array:
        x = scaled * typical
        slopes = (slopes_at_best if (x == best).all() else objective.jacobian(x)) * (typical / unit)
        return np.where(np.isfinite(slopes), slopes, 0)

    # SciPy moves a start off its bound, and raises a ValueError if the model has no value there.
    with contextlib.suppress(_NoDirection, ValueError):
        found = least_squares(
            residuals,
            start / typical,
            jacobian,
            (objective.low / typical, objective.high / typical),
            x_scale="jac",
            ftol=1e-7 if objective.is_costly else tolerance,
            xtol=1e-9 if objective.is_costly else 1e-15,
            gtol=None,
            max_nfev=objective.most_evaluations
            or (_COSTLY_EVALUATIONS if objective.is_costly else _EVALUATIONS),
        )
        return best, found.status > 0
    return best, True


def _power_of_two(values: Array) -> Array:
    """Near each value, or 1 for zero. Scaling by it is exact."""
    return np.asarray(np.ldexp(1.0, np.frexp(values)[1]))


def polished(objective: Objective, best: Newton, standard_errors: float = 0.0) -> Newton:
    """The sum of squares is flat to rounding after half the digits. Its gradient is not."""
    standard_errors = max(standard_errors, 1e-7 * objective.is_costly)
    for _ in range(_POLISHING_STEPS):
        if standard_errors and best.is_within(standard_errors):
            break
        trial = newton(objective, best.target)
        slack = 1e-10 * best.misfit + best.rounding
        closer = trial.reach < best.reach and trial.misfit <= best.misfit + slack
        if not (closer or (trial.misfit < best.misfit - slack and trial.reach < math.inf)):
            break
        best = trial
        if best.reach < best.rounding / 16:
            break
    return best


def newton(objective: Objective, x: Array, rank_tolerance: float | None = None) -> Newton:
    residuals, jacobian = objective.residuals(x), objective.jacobian(x)
    misfit = length(residuals)
    spread = misfit / math.sqrt(len(residuals))
    if not (np.isfinite(misfit) and np.isfinite(jacobian).all()):
        return Newton(x, x, misfit if np.isfinite(misfit) else math.inf, math.inf, 0, spread)
    scale = column_lengths(jacobian)
    scaled = jacobian / scale

    def step(columns: Array, remaining: Array) -> Array:
        tolerance = rank_tolerance or objective.rank_tolerance
        return np.asarray(np.linalg.lstsq(scaled[:, columns], -remaining, rcond=tolerance)[0])

    free = np.ones(len(x), dtype=bool)
    target = x + step(free, residuals) / scale
    if ((target < objective.low) | (target > objective.high)).any():
        target, free = bounded_step(jacobian, residuals, x, objective.low, objective.high)
        target[free] = x[free]
        target[free] += step(free, residuals + jacobian @ (target - x)) / scale[free]
        target = target.clip(objective.low, objective.high)
    rounding, reach = objective.rounding(x, jacobian), length(jacobian @ (target - x))
    return Newton(x, target, misfit, reach if np.isfinite(reach) else math.inf, rounding, spread)


def bounded_step(
    jacobian: Array,
    residuals: Array,
    x: Array,
    low: Array,
    high: Array,
    damping: float = 1e-14,
    tilt: Array | float = 0.0,
) -> tuple[Array, Array]:
    """The minimum within bounds of the linearised squares plus tilt·x, and who is off a bound."""
    unit, scale = length(residuals) or 1.0, column_lengths(jacobian)
    q, triangle = np.linalg.qr(np.vstack([jacobian / scale, math.sqrt(damping) * np.eye(len(x))]))
    wanted = -q[: len(residuals)].T @ residuals - np.linalg.solve(triangle.T, tilt / scale)
    limits = (low - x) * scale / unit, (high - x) * scale / unit
    limits = limits[0], np.maximum(limits[1], np.nextafter(limits[0], math.inf))
    found = lsq_linear(triangle, wanted / unit, limits, method="bvls", tol=1e-14)
    inside = (x + found.x * unit / scale).clip(low, high)
    side = found.active_mask
    return np.where(side < 0, low, np.where(side > 0, high, inside)), side == 0


def minimise_with_l1(objective: Objective, l1: Array, start: Array) -> tuple[Newton, bool]:
    """Adds Σ l1·|x|, which is linear within an orthant. Damped steps, each in one orthant."""

    def cost(x: Array) -> float:
        return float(np.square(length(objective.residuals(x))) / 2 + l1 @ abs(x))

    def proposal(x: Array, damping: float) -> Newton:
        residuals, jacobian = objective.residuals(x), objective.jacobian(x)
        misfit = length(residuals)
        if not np.isfinite(jacobian).all():
            return Newton(x, x, misfit, math.inf, 0, 0)
        downhill = np.where(jacobian.T @ residuals > 0, -1, 1)
        sign = np.where(x != 0, np.sign(x), downhill)
        sign = np.where(objective.low >= 0, 1, np.where(objective.high <= 0, -1, sign))
        low = np.where((l1 > 0) & (sign > 0), np.maximum(objective.low, 0), objective.low)
        high = np.where((l1 > 0) & (sign < 0), np.minimum(objective.high, 0), objective.high)
        target, _ = bounded_step(jacobian, residuals, x, low, high, damping, l1 * sign)
        rounding = objective.rounding(x, jacobian)
        spread = math.sqrt(2 * cost(x) / len(residuals))
        return Newton(x, target, misfit, length(jacobian @ (target - x)), rounding, spread)

    x, damping = start, 1e-3
    for _ in range(_EVALUATIONS):
        target = proposal(x, damping).target
        if cost(target) < cost(x):
            x, damping = target, max(damping / 5, 1e-12)
        elif (damping := damping * 10) > 1e12:
            return proposal(x, 1e-12), True
    return proposal(x, 1e-12), False
