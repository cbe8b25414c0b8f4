"""Profile-likelihood intervals: how far one parameter can go while the others follow it."""

import math

import numpy as np
from scipy.optimize import brentq

from symprop.errors import SympropError
from symprop.fitting.solve.penalised_fit import PenalisedFit, State

_MOST_STEPS = 200


class Profile:
    """One side of one parameter's profile. It keeps its points, so further limits cost little."""

    def __init__(self, fit: PenalisedFit, state: State, index: int, step: float) -> None:
        """`step` is the first one away from the minimum."""
        self._fit, self._state, self._index, self._step = fit, state, index, step
        parameters, self._best = fit.curve.parameters, float(state.x[index])
        self._bound = float((parameters.high if step > 0 else parameters.low)[index])
        # By the parameter's value: the least misfit, and all the parameters there.
        self._points = {self._best: fit.refitted(state, index, state.x)}
        self._least = self._points[self._best][0]

    def _misfit(self, value: float, inside: float) -> float:
        if value not in self._points:
            x = self._points[inside][1].copy()
            x[self._index] = value
            self._points[value] = self._fit.refitted(self._state, self._index, x)
        return self._points[value][0]

    def limit(self, rise: float) -> float:
        """Return where the least sum of squares has grown by rise².

        That is a bound or the edge of the model's domain if it comes first, and infinite if the
        sum levels off below.
        """
        least, allowed = self._least, math.hypot(self._least, rise)
        inside, step, tolerance = self._best, self._step, 1e-15 * abs(self._step)
        level_steps, near_edge = 0, False
        for _ in range(_MOST_STEPS):
            value = (min if step > 0 else max)(inside + step, self._bound)
            misfit, earlier = self._misfit(value, inside), self._points[inside][0]
            if not np.isfinite(misfit):
                step, near_edge = (value - inside) / 4, True
                if abs(step) < tolerance + 1e-10 * abs(inside):
                    return inside
            elif misfit > allowed:
                return self._crossing(inside, value, allowed)
            elif misfit < least - 0.01 * (allowed - least):
                curve = self._fit.curve
                raise SympropError(
                    "The fit is only a local minimum: the profile of "
                    f"{curve.parameters.names[self._index]!r} found a better one. Fit again from "
                    f"{curve.shown(self._points[value][1])}."
                )
            else:
                level_steps = level_steps + 1 if misfit - earlier < 1e-4 * (allowed - misfit) else 0
                if value == self._bound or (level_steps == 8 and not near_edge):
                    return self._bound
                inside, step = value, 1.6 * step
        return inside if near_edge else self._bound

    def _crossing(self, inside: float, outside: float, allowed: float) -> float:
        for value, (misfit, _) in self._points.items():
            if min(inside, outside) < value < max(inside, outside):
                inside, outside = (value, outside) if misfit < allowed else (inside, value)

        def excess(value: float) -> float:
            return float(np.fmin(self._misfit(value, inside), 2 * allowed) - allowed)

        return float(brentq(excess, inside, outside, (), 1e-15 * abs(self._step), 1e-9, disp=False))
