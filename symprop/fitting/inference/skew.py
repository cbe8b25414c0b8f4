"""Skew a fit's parameters, so that the curves drawn from them stay near the data.

In a nonlinear fit it is the curve whose errors are nearly normal, and not the parameters. Those lie
in a bent valley, as A and Ea of an Arrhenius law do, and normal draws would leave it. This is the
parameter-effects curvature of Bates and Watts (1980). Here each parameter is

    value + std·(exp(skew·z) − 1)/skew,

for correlated normal z, with the skews that make the curve most nearly linear in z. First order is
as without them. A skew of std/value makes a parameter log-normal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from symprop.arrays import Array
from symprop.fitting.inference.covariance import Covariance
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.solve.objective import Minimum, Problem
from symprop.linalg import column_lengths

# Distances are in standard errors of the curve.
_REACH = 2.0  # of the draws that are tried
# Where such a draw misses by more than the first, skews are sought. The second earns a warning.
_HARMLESS, TOLERABLE = 0.1, 0.5
_MOST_STEPS, _MOST_AXES = 4, 12
_RIDGE = 0.15  # keeps a skew small where it would gain little


class Skews(NamedTuple):
    values: Array
    # Whether the draws leave the valley even so.
    is_bent: bool = False


def skews_of_fit(problem: Problem, minimum: Minimum, covariance: Covariance) -> Skews:
    if problem.curve.is_linear or not np.isfinite(covariance.std).all():
        return Skews(np.zeros(len(minimum.x)))
    errors, scale = covariance.scale * covariance.factor, np.asarray(covariance.scale)
    arrays = minimum.x, minimum.residuals, minimum.jacobian, errors, scale
    valley = Valley(
        problem.parameters, lambda x: problem.residuals_at(x[:, 0]), *(own[None] for own in arrays)
    )
    skews, misses = valley.skews(np.where(minimum.at_bound, 0, np.nan))
    return Skews(skews[0], bool(misses[0] > TOLERABLE))


class Valley:
    """The surroundings of some fits' minima. The first axis of each array counts the fits.

    Their parameters' errors are `factor` times a point of independent normal variables. `scale` is
    the standard deviation of their residuals, which `residuals` gives for each of several `x`.
    """

    def __init__(
        self,
        parameters: Parameters,
        residuals: Callable[[Array], Iterable[Array]],
        x: Array,
        at_minimum: Array,
        jacobian: Array,
        factor: Array,
        scale: Array,
    ) -> None:
        self._parameters, self._residuals = parameters, residuals
        self._x, self._at_minimum, self._std = x, at_minimum, column_lengths(factor.mT)
        self._scores = factor / self._std[..., None]
        with np.errstate(all="ignore"):
            scale = scale[:, None, None]
            self._onto_axes = (jacobian @ factor / scale).mT / scale
            # Of the curve, by each parameter's score.
            self._slopes = self._onto_axes @ jacobian * self._std[:, None]

    def skews(self, held: Array) -> tuple[Array, Array]:
        """The skews, and how far draws miss with them. `held` is NaN where a skew is free.

        They are zero where normal parameters serve, or where no skews serve better.
        """
        x, best = self._x, np.tile(np.nan_to_num(held), (len(self._x), 1))
        is_at_bound = ((x == self._parameters.low) | (x == self._parameters.high)).any()
        # The last axes are the longest, which bend the most.
        axes = np.eye(self._scores.shape[2])[-_MOST_AXES:]
        axes = np.vstack([axes, (axes[:-1] + axes[-1]) * 0.5**0.5])
        with np.errstate(all="ignore"):
            plain = _worst(
                self._misses(_REACH * (np.vstack([axes, -axes]) if is_at_bound else axes), best)
            )
            least, skew = plain.copy(), best.copy()
            # A parameter without an error has no valley around it.
            least[(x + self._std / 8 == x).any(axis=1)] = 0
            going = least > _HARMLESS
            # A strong bend must be approached from the curvature at the minimum.
            radii = [0.1, 1.0] * bool((least > 1).any()) + [_REACH] * _MOST_STEPS
            for radius in radii if going.any() else ():
                points = radius * np.vstack([axes, -axes])
                misses = self._misses(points, skew)
                if radius == _REACH:
                    gains = going & (_worst(misses) < 0.9 * least)
                    best[gains], least[gains] = skew[gains], _worst(misses)[gains]
                    going &= (least > _HARMLESS) & (gains | (least == plain))
                    if not going.any():
                        break
                skew = skew + self._step(points, skew, misses, _RIDGE * radius**2, np.isnan(held))
        return best, least

    def _is_inside(self, x: Array) -> Array:
        return np.asarray(((self._parameters.low <= x) & (x <= self._parameters.high)).all(axis=-1))

    def _misses(self, points: Array, skew: Array) -> Array:
        """Fits × points × axes: how far each curve is from its tangent. NaN where there is none."""
        z = np.moveaxis(self._scores @ points.T, 2, 0)
        x = self._x + self._std * z * exprel(skew * z)
        inside = self._is_inside(x)[..., None]
        trials = self._residuals(np.where(inside, x, self._x))
        moves = [self._onto_axes @ (own - self._at_minimum)[..., None] for own in trials]
        misses = (np.array(moves) - self._slopes @ z[..., None])[..., 0]
        return np.where(inside & (abs(misses) < 1e100), misses, np.nan).swapaxes(0, 1)

    def _step(self, points: Array, skew: Array, misses: Array, ridge: float, free: Array) -> Array:
        """By Gauss–Newton. The right skews make the curve linear, so its slopes are known."""
        z, kept = points @ self._scores.mT, ~np.isnan(misses).any(axis=2, keepdims=True)
        u = np.clip(skew[:, None] * z, -50, 50)
        # A parameter's slope by its skew, over its slope by its score.
        shifts = kept * free * z**2 * np.where(abs(u) > 1e-6, (1 - exprel(-u)) / u, 0.5)
        normal = np.nan_to_num((self._slopes.mT @ self._slopes) * (shifts.mT @ shifts))
        gradient = np.nan_to_num((np.where(kept, misses, 0) @ self._slopes * shifts).sum(axis=1))
        diagonal = ridge**2 + 1e-14 * normal.diagonal(axis1=1, axis2=2)
        normal += diagonal[..., None] * np.eye(len(free))
        return -np.linalg.solve(normal, (gradient + ridge**2 * skew * free)[..., None])[..., 0]


def _worst(misses: Array) -> Array:
    return np.asarray(np.fmax.reduce(np.linalg.norm(misses, axis=2), axis=1))
