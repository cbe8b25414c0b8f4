"""One least-squares problem, from its rows to a minimum that has been checked."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError, listing
from symprop.fitting.curve import Curve
from symprop.fitting.losses import NAMED, Loss, median_deviation
from symprop.fitting.options import Parameters
from symprop.fitting.solver import (
    Newton,
    Objective,
    column_lengths,
    length,
    minimise,
    minimise_with_l1,
    newton,
)
from symprop.fitting.weighting import Weighting

# A fit has converged when the minimum is at most this many standard errors away.
_CONVERGED = 1e-3
# Along a direction this much weaker than the best, curvature can halt a search at a true minimum.
_WEAK = 1e-5


@dataclass(frozen=True, eq=False)
class Minimum:
    x: Array
    # Weighted, but without the loss and the penalties.
    residuals: Array
    jacobian: Array
    at_bound: Array
    loss: Loss | None
    doubts: tuple[str, ...]


class Problem:
    def __init__(
        self, curve: Curve, rows: Array, weighting: Weighting, parameters: Parameters
    ) -> None:
        weighting.require_valid(rows)
        self.curve, self.rows, self.parameters = curve, rows, parameters
        self.root, self._observed = weighting.root[rows], curve.observed[rows]
        self._columns = curve.columns(rows)
        self.rank_tolerance = rank_tolerance(curve)

    def residuals(self, x: Array) -> Array:
        try:
            return np.asarray((self.curve.values(x, self._columns) - self._observed) * self.root)
        except SympropError:  # a step left the domain of a Function
            return np.full(len(self.rows), np.nan)

    def jacobian(self, x: Array) -> Array:
        jacobian = np.full((len(x), len(self.rows)), np.nan)
        try:
            for row, slope in zip(jacobian, self.curve.slopes(x, self._columns), strict=True):
                np.multiply(slope, self.root, out=row)
        except SympropError:
            pass
        return jacobian.T

    def objective(self, loss: Loss | None = None) -> Objective:
        """A loss and an L2 penalty both become plain squares."""
        parameters = self.parameters
        ridge = np.diag(np.sqrt(parameters.l2))[parameters.l2 > 0]

        def residuals(x: Array) -> Array:
            found = loss.softened(self.residuals(x))[0] if loss else self.residuals(x)
            return np.concatenate([found, ridge @ x]) if len(ridge) else found

        def jacobian(x: Array) -> Array:
            found = self.jacobian(x)
            if loss:
                found *= loss.softened(self.residuals(x))[1][:, None]
            return np.vstack([found, ridge]) if len(ridge) else found

        sizes = abs(self._observed * self.root)
        size = float(np.median(sizes)) * len(sizes) ** 0.5 if loss else length(sizes)
        return Objective(
            residuals, jacobian, parameters.low, parameters.high, size, self.rank_tolerance
        )

    def solve(self, loss: Loss | None) -> Minimum:
        x = self.parameters.start
        if not len(self.rows):
            raise SympropError("There is no row to fit. Give rows without missing values.")
        if fault := self.curve.fault(self.rows, x):
            raise SympropError(fault)
        with np.errstate(all="ignore"):
            if loss:
                x, loss = self._robust_start(loss)
            objective = self.objective(loss)
            found, ended = self._search(objective, x)
            doubts = () if found.is_within(_CONVERGED) else (self._excuse(objective, found, ended),)
            residuals, jacobian = self.residuals(found.x), self.jacobian(found.x)
        if not (jacobian.any() or self.parameters.penalised or self.curve.unused.all()):
            raise self._failure(found, "no row responds to any parameter there")
        # Where the slope is infinite at a bound, a parameter ends just short of it.
        bounds = objective.low, objective.high
        at_bound = np.any([end == bound for end in (found.x, found.target) for bound in bounds], 0)
        return Minimum(found.x, residuals, jacobian, at_bound, loss, doubts)

    def _search(self, objective: Objective, start: Array) -> tuple[Newton, bool]:
        if self.parameters.l1.any():
            return minimise_with_l1(objective, self.parameters.l1, start)
        return minimise(objective, start)

    def _robust_start(self, loss: Loss) -> tuple[Array, Loss]:
        """A convex loss finds the scale, and a start from which any loss sees the outliers."""
        x, convex = self.parameters.start, Loss("soft_l1", *NAMED["soft_l1"])
        if loss.f_scale:
            return self._search(self.objective(convex.at(loss.f_scale)), x)[0].x, loss
        # Where most rows fit exactly, the scale would otherwise shrink for ever.
        floor = 1e-12 * (float(np.median(abs(self._observed * self.root))) or length(self.root))
        deviation = max(median_deviation(self.residuals(x), len(x)), floor)
        for turn in range(100):
            objective = self.objective(convex.at(convex.tuning * deviation))
            # After the first search, one step for each new scale keeps up with the minimum.
            here = newton(objective, x)
            keeps_up = turn > 0 and length(objective.residuals(here.target)) <= here.misfit
            x = here.target if keeps_up else minimise(objective, x)[0].x
            earlier, deviation = deviation, max(median_deviation(self.residuals(x), len(x)), floor)
            if abs(deviation - earlier) < 1e-3 * deviation and here.is_within(0.01):
                break
        return x, loss.at(loss.tuning * deviation)

    def _excuse(self, objective: Objective, found: Newton, ended: bool) -> str:
        """Why a point that fails the test may be a minimum all the same. Otherwise, an error."""
        where = self.curve.shown(found.x)
        if not np.isfinite(found.reach):
            cause = "the model or its slope is not finite there"
        elif not ended:
            cause = (
                "it was still moving at the limit of evaluations, so a parameter may be unbounded"
            )
        elif newton(objective, found.x, _WEAK).is_within(_CONVERGED):
            jacobian = objective.jacobian(found.x)
            _, singular, directions = np.linalg.svd(
                jacobian / column_lengths(jacobian), full_matrices=False
            )
            weak = np.linalg.norm(directions[singular < _WEAK * singular[0]], axis=0) > 0.01
            return (
                f"The parameters {listing(self.parameters.chosen(weak))} can hardly be separated: "
                "the search ended in a flat valley, so their values and errors mean little. Use "
                "a model with fewer parameters, or start from other values."
            )
        elif self.curve.may_have_kinks and found.is_within(2) and _is_lowest(objective, found):
            return (
                f"The fit ended on a kink of the model, at {where}, where errors from slopes are "
                "rough. Use .profile_intervals(), and try other starts."
            )
        else:
            cause = "no step lowers the residuals, as on a plateau or at the edge of a domain"
        raise self._failure(found, cause)

    def _failure(self, found: Newton, cause: str) -> SympropError:
        return SympropError(
            f"The fit of {self.curve.equation.response!r} did not converge. It stopped at "
            f"{self.curve.shown(found.x)}: {cause}. Start nearer the answer, set bounds, or check "
            "that the model suits the data."
        )

    def holding(self, place: int, value: float) -> Objective:
        """The objective in the other parameters, with one held at a value."""
        whole = self.objective()
        return replace(
            whole,
            residuals=lambda x: whole.residuals(np.insert(x, place, value)),
            jacobian=lambda x: np.delete(whole.jacobian(np.insert(x, place, value)), place, axis=1),
            low=np.delete(whole.low, place),
            high=np.delete(whole.high, place),
        )


def rank_tolerance(curve: Curve) -> float:
    """Above the errors of the Jacobian, and far below the 2e-10 of NIST's full-rank Filip."""
    return 1e-8 if curve.has_numerical_slopes else 1e-13


def _is_lowest(objective: Objective, found: Newton) -> bool:
    """Whether the residuals rise on both sides, along the step that their slopes ask for."""
    sides = [found.x + share * (found.target - found.x) for share in (-0.1, 0.1)]
    return all(found.misfit < length(objective.residuals(x)) < np.inf for x in sides)
