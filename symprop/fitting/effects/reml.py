"""The values of a fit's effects, by restricted maximum likelihood (REML), once linearised."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from operator import call

import numpy as np

from symprop.arrays import Array
from symprop.fitting.effects.base import Coordinate, Effect, with_effects
from symprop.fitting.effects.covariance import ResidualCovariance
from symprop.fitting.effects.whitening import Whitening
from symprop.lazy import cached_property
from symprop.linalg import inverse_factor, triangular

_STEP = 1e-3  # of finite differences, in coordinates that are mostly logarithms
_MOST_STEPS, _LONGEST_STEP = 100, 3.0
# What a further step would gain in deviance. Random parameters take many turns, which refine it.
_SETTLED, _SETTLED_IN_GROUPS = 1e-9, 1e-6
# A variance with fewer degrees of freedom has intervals without end, and is then a small part.
FEWEST_DOF = 2.0


@dataclass(frozen=True, eq=False)
class LinearisedFit:
    """A fit near its minimum. Any priors follow the observations, as further residuals."""

    residuals: Array  # the curve less the observation, before any whitening
    slopes: Array
    base: ResidualCovariance
    effects: tuple[Effect, ...]
    rank_tolerance: float = 1e-13
    # False for plain maximum likelihood.
    is_restricted: bool = True

    @cached_property
    def covariance(self) -> ResidualCovariance:
        return with_effects(self.base, self.effects)

    @cached_property
    def whitening(self) -> Whitening:
        return Whitening.of(self.covariance)

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self)

    def with_estimated(self, *effects: Effect) -> LinearisedFit:
        """Return it with these effects, at their best values."""
        return replace(self, effects=replace(self, effects=effects).likelihood.best()[0])


class Likelihood:
    """That of the effects' values, given the residuals and the changes that a fit could make."""

    def __init__(self, fit: LinearisedFit) -> None:
        self._coordinates, before = list[Coordinate](), fit.base
        for effect in fit.effects:
            self._coordinates += effect.coordinates(before)
            before = effect.applied(before)
        basis = fit.slopes @ inverse_factor(fit.whitening(fit.slopes), fit.rank_tolerance)[0]
        self._columns = np.column_stack([basis, fit.residuals])
        self._fit = copy.copy(fit)  # the fit holds this, and a cycle would keep each turn's rows
        start, self._low, self._high = np.reshape([c[:3] for c in self._coordinates], (-1, 3)).T
        # A finite difference moves one coordinate, so the others' values are known.
        self._to_values = [cache(c.to_value) for c in self._coordinates]
        self._start = np.clip(start, self._low, self._high)
        stated, blocks = before.stated, before.blocks
        # Whether V is a diagonal, plus at most one block for each group with a fixed design.
        self._has_formula = (
            len(blocks) <= 1
            and all(block.groups in before.rows.groups for block in blocks)
            and not (before.serial or stated.shared.size or stated.priors.size)
            and not (stated.own.size and len(before.rows.responses) > 1)
            and stated.cov is None
        )

    def _effects(self, point: Array) -> tuple[Effect, ...]:
        values = map(call, self._to_values, point.tolist())
        return tuple(
            replace(e, values=tuple(islice(values, len(e.values)))) for e in self._fit.effects
        )

    def _deviance(self, point: Array, restricted: bool) -> float:
        return self.deviance(self._effects(point), restricted)

    def _gradient(self, point: Array, restricted: bool) -> Array:
        """That of the deviance is tr(M·dV), where M = V⁻¹ − U·Uᵀ (Harville, 1977)."""
        if not self._has_formula:
            return self._slopes(partial(self._deviance, restricted=restricted), point, _STEP / 10)
        covariance = with_effects(self._fit.base, self._effects(point))
        whitening = Whitening.of(covariance)
        basis, triangle = np.linalg.qr(whitening(self._columns))
        basis[:, -1] *= triangle[-1, -1]
        pulls = whitening.transposed(basis if restricted else basis[:, -1:])
        # The slopes by each observation's own variance, and by the covariance of a group's errors.
        by_variance, by_covariance = 1 / covariance.own_variance, []
        for groups, design, factor in covariance.blocks:
            whitened, sums = whitening(design), groups.products(pulls, design)
            by_variance *= 1 - np.vecdot(whitening.transposed(whitened), design @ factor @ factor.T)
            by_covariance.append(whitened.T @ whitened - np.tensordot(sums, sums, ((0, 1), (0, 1))))
        by_variance -= np.vecdot(pulls, pulls)

        def tangent(point: Array) -> float:
            effects = self._effects(point)
            moved = with_effects(self._fit.base, effects)
            change = by_variance @ moved.std**2 + sum(effect.penalty() for effect in effects)
            for slopes, block in zip(by_covariance, moved.blocks, strict=True):
                change += np.vdot(slopes, block.factor @ block.factor.T)
            return float(change)

        return self._slopes(tangent, point, _STEP / 10)

    def deviance(self, effects: tuple[Effect, ...], restricted: bool = True) -> float:
        """Return −2 log L, less a constant, for these or any other effects."""
        whitening = Whitening.of(with_effects(self._fit.base, effects))
        pivots = np.diagonal(np.linalg.qr(whitening(self._columns), mode="r"))
        count = self._columns.shape[1] - 1
        lost = 2 * np.log(abs(pivots[:count])).sum() if restricted else 0
        penalty = sum(effect.penalty() for effect in effects)
        return float(whitening.log_determinant + lost + np.square(pivots[count:]).sum() + penalty)

    def _minimum(self, restricted: bool, curvature: Array) -> tuple[Array, Array]:
        """Return it by quasi-Newton steps within the limits, with the curvature that they found."""
        off_zero = np.array([c.off_zero for c in self._coordinates])
        point = np.where(abs(self._start) < off_zero, off_zero, self._start)
        low, high = self._low, np.minimum(self._high, self._start + 25)
        deviance, slopes = self._deviance(point, restricted), self._gradient(point, restricted)
        for _ in range(_MOST_STEPS if np.isfinite(slopes).all() else 0):
            free, step = np.where(slopes > 0, point > low, point < high), np.zeros(len(point))
            step[free] = -np.linalg.solve(_positive(curvature[free][:, free]), slopes[free])
            if not -step @ slopes > (_SETTLED_IN_GROUPS if off_zero.any() else _SETTLED):
                return (point + step).clip(low, high), curvature
            step /= max(abs(step).max() / _LONGEST_STEP, 1)
            for share in 0.3 ** np.arange(12):
                trial = (point + share * step).clip(low, high)
                if (lower := self._deviance(trial, restricted)) < deviance:
                    break
            else:  # what is left to gain is rounding
                break
            new = self._gradient(trial, restricted)
            curvature = _updated(_positive(curvature), trial - point, new - slopes)
            point, deviance, slopes = trial, lower, new
        return point, curvature

    def _slopes(
        self, function: Callable[[Array], Array | float], point: Array, step: float
    ) -> Array:
        """The derivatives by each coordinate, along a new last axis."""
        slopes = []
        for axis, shift in enumerate(step * np.eye(len(point))):
            below, above = (np.clip(point + s * shift, self._low, self._high) for s in (-1, 1))
            slopes.append((function(above) - function(below)) / (above - below)[axis])
        return np.stack(slopes, axis=-1) if slopes else np.zeros((*np.shape(function(point)), 0))

    def best(self, curvature: Array | None = None) -> tuple[tuple[Effect, ...], Array]:
        """Return the effects with their best values, and a `curvature` for a similar search."""
        curvature = self._curvature if curvature is None else curvature
        point, curvature = self._minimum(self._fit.is_restricted, curvature)
        return self._effects(point), curvature

    def logarithm(self) -> float:
        """Return the log likelihood at the effects' own values, restricted or not as the fit is."""
        fit, count = self._fit, len(self._columns)
        deviance = self.deviance(fit.effects, restricted=False)
        if fit.is_restricted:
            factor = inverse_factor(fit.whitening(fit.slopes), fit.rank_tolerance)[0]
            deviance -= 2 * np.log(abs(triangular(factor).diagonal())).sum()
            count -= factor.shape[1]
        return float(-(deviance + count * math.log(2 * math.pi)) / 2)

    def maximum(self) -> tuple[float, int]:
        """Return the largest unrestricted log likelihood, and how many unknowns it took."""
        deviance = self._deviance(self._minimum(False, self._curvature)[0], restricted=False)
        return -(deviance + len(self._columns) * math.log(2 * math.pi)) / 2, len(self._start)

    @cached_property
    def _is_free(self) -> Array:
        """Which coordinates are estimates with an uncertainty, and not held by a limit."""
        reach = np.minimum(self._start - self._low, self._high - self._start)
        is_estimate = np.array([c.is_estimate_at_high for c in self._coordinates], bool)
        return np.asarray((reach > 2 * _STEP) | is_estimate)

    @cached_property
    def _curvature(self) -> Array:
        """That of the deviance at the effects' own values. It is 1 along those that are held."""
        point, restricted, free = self._start, self._fit.is_restricted, self._is_free
        steps, curvature = _STEP * np.eye(len(point))[free], np.eye(len(point))
        if self._has_formula:
            rises = [
                self._gradient(point + step, restricted) - self._gradient(point - step, restricted)
                for step in steps
            ]
            found = np.reshape(rises, steps.shape)[:, free] / (2 * _STEP)
        else:
            centre, found = self._deviance(point, restricted), np.zeros((len(steps),) * 2)

            def bend(step: Array) -> float:
                ends = (self._deviance(point + side * step, restricted) for side in (-1, 1))
                return (sum(ends) - 2 * centre) / _STEP**2

            for i, step in enumerate(steps):
                found[i, i] = bend(step)
                for j in range(i):
                    found[i, j] = found[j, i] = (
                        bend(step + steps[j]) - found[i, i] - found[j, j]
                    ) / 2
        curvature[np.ix_(free, free)] = (found + found.T) / 2
        return curvature

    @cached_property
    def _errors(self) -> Array:
        """A factor of the coordinates' covariance."""
        free = self._is_free
        information, directions = np.linalg.eigh(self._curvature[free][:, free] / 2)
        # A flat direction counts as one that half a degree of freedom determines.
        return np.asarray(np.eye(len(free))[:, free] @ directions / information.clip(0.25) ** 0.5)

    @cached_property
    def errors_of_variances(self) -> Array:
        """Observations × standard errors: the loadings of the scatter's variance in each."""
        return self.errors_of(lambda covariance: covariance.std**2)

    def errors_of(self, function: Callable[[ResidualCovariance], Array]) -> Array:
        """Return an array's loadings on the estimates' standard errors, along a new last axis."""
        return self.errors_by_effects(lambda at: function(with_effects(self._fit.base, at)))

    def errors_by_effects(self, function: Callable[[tuple[Effect, ...]], Array]) -> Array:
        """The same, for an array that follows from the effects themselves."""
        slopes = self._slopes(lambda point: function(self._effects(point)), self._start, _STEP)
        return np.asarray(slopes @ self._errors)


def _positive(curvature: Array) -> Array:
    """Far from a minimum it may be negative or flat, and would then lead uphill or away."""
    values, axes = np.linalg.eigh(np.nan_to_num(curvature))
    return np.asarray(axes * abs(values).clip(1e-4) @ axes.T)


def _updated(curvature: Array, step: Array, rise: Array) -> Array:
    """By the BFGS formula, with Powell's damping, given the slopes' `rise` over a step."""
    expected = curvature @ step
    if step @ rise < 0.2 * step @ expected:
        share = 0.8 * (step @ expected) / (step @ (expected - rise))
        rise = share * rise + (1 - share) * expected
    change = np.outer(rise, rise) / (step @ rise) - np.outer(expected, expected) / (step @ expected)
    return np.asarray(curvature + change)


def satterthwaite(variance: Array | float, loadings: Array) -> Array:
    """The degrees of freedom of a variance whose error has these loadings on the last axis."""
    spread = np.square(loadings).sum(axis=-1)
    return np.where(spread > 0, 2 * np.square(variance) / np.where(spread > 0, spread, 1), np.inf)
