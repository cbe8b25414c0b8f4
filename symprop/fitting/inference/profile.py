"""Profile-likelihood intervals: how far one parameter can go while the others follow it."""

import math

import numpy as np
from scipy.optimize import brentq

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.fitting.solve.penalised_fit import PenalisedFit, State

_MOST_STEPS = 200


def profile_limit(fit: PenalisedFit, state: State, place: int, step: float, rise: float) -> float:
    """Where the least sum of squares has grown by rise², on the side of `step`.

    The limit is a bound or the edge of the model's domain if that comes first, and infinite if
    the sum levels off below.
    """
    parameters, best = fit.curve.parameters, state.x
    name = parameters.names[place]
    bound = float((parameters.high if step > 0 else parameters.low)[place])
    inside, others = float(best[place]), np.delete(best, place)

    def refitted(value: float) -> tuple[float, Array]:
        return fit.refitted(state, place, value, others)

    least = refitted(inside)[0]
    allowed = math.hypot(least, rise)

    def excess(value: float) -> float:
        return float(np.fmin(refitted(value)[0], 2 * allowed) - allowed)

    tolerance, level_steps, earlier, near_edge = 1e-15 * abs(step), 0, least, False
    for _ in range(_MOST_STEPS):
        value = min(inside + step, bound) if step > 0 else max(inside + step, bound)
        misfit, moved = refitted(value)
        if not np.isfinite(misfit):
            step, near_edge = (value - inside) / 4, True
            if abs(step) < tolerance + 1e-10 * abs(inside):
                return inside
        elif misfit > allowed:
            return float(brentq(excess, inside, value, xtol=tolerance, rtol=1e-10, disp=False))
        elif misfit < least - 0.01 * (allowed - least):
            raise SympropError(
                f"The fit is only a local minimum: the profile of {name!r} found a better one. "
                f"Fit again from {fit.curve.shown(np.insert(moved, place, value))}."
            )
        else:
            level_steps = level_steps + 1 if misfit - earlier < 1e-4 * (allowed - misfit) else 0
            if value == bound or (level_steps == 8 and not near_edge):
                return bound
            inside, others, step, earlier = value, moved, 1.6 * step, misfit
    return inside if near_edge else bound
