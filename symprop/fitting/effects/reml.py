"""The values of a fit's effects, by restricted maximum likelihood (REML), once linearised."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.optimize import minimize

from symprop.arrays import Array
from symprop.fitting.effects.base import Coordinate, Effect, with_effects
from symprop.fitting.effects.covariance import ResidualCovariance
from symprop.fitting.effects.whitening import Whitening
from symprop.lazy import cached_property
from symprop.linalg import inverse_factor, triangular

_STEP = 1e-3  # of finite differences, in coordinates that are mostly logarithms
_CORNERS = ((1, 1), (1, -1), (-1, 1), (-1, -1))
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
        return replace(self, effects=replace(self, effects=effects).likelihood.best())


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
        self._start = np.clip(start, self._low, self._high)
        stated = before.stated
        # Whether V is a diagonal plus one block of random parameters for each group.
        self._has_formula = (
            len(before.blocks) == 1
            and any(c.off_zero for c in self._coordinates)
            and not (before.serial or stated.shared.size or stated.priors.size)
            and not (stated.own.size and len(before.rows.responses) > 1)
        )

    def _effects(self, point: Array) -> tuple[Effect, ...]:
        values = (c.to_value(x) for c, x in zip(self._coordinates, point.tolist(), strict=True))
        return tuple(
            replace(e, values=tuple(islice(values, len(e.values)))) for e in self._fit.effects
        )

    def _deviance(self, point: Array, restricted: bool) -> float:
        return self.deviance(self._effects(point), restricted)

    def _gradient(self, point: Array, restricted: bool) -> Array:
        """That of the deviance is tr(M·dV), where M = V⁻¹ − U·Uᵀ (Harville, 1977)."""
        covariance = with_effects(self._fit.base, self._effects(point))
        whitening, (groups, loadings) = Whitening.of(covariance), covariance.blocks[0]
        basis, triangle = np.linalg.qr(whitening(self._columns))
        basis[:, -1] *= triangle[-1, -1]
        pulls = whitening.transposed(basis if restricted else basis[:, -1:])
        by_loadings = whitening.transposed(whitening(loadings))
        within = covariance.std**2 + covariance.stated.own_variance + covariance.outlying
        by_variance = (1 - np.vecdot(by_loadings, loadings)) / within - np.vecdot(pulls, pulls)
        for pull in pulls.T[:, :, None]:
            by_loadings -= pull * groups.sum(pull * loadings)[groups.codes]

        def tangent(point: Array) -> float:
            effects = self._effects(point)
            moved = with_effects(self._fit.base, effects)
            change = by_variance @ moved.std**2 + 2 * np.vdot(by_loadings, moved.blocks[0].loadings)
            return float(change + sum(effect.penalty() for effect in effects))

        return self._slopes(tangent, point, 1e-4)

    def deviance(self, effects: tuple[Effect, ...], restricted: bool = True) -> float:
        """Return −2 log L, less a constant, for these or any other effects."""
        whitening = Whitening.of(with_effects(self._fit.base, effects))
        pivots = np.diagonal(np.linalg.qr(whitening(self._columns), mode="r"))
        count = self._columns.shape[1] - 1
        lost = 2 * np.log(abs(pivots[:count])).sum() if restricted else 0
        penalty = sum(effect.penalty() for effect in effects)
        return float(whitening.log_determinant + lost + np.square(pivots[count:]).sum() + penalty)

    def _minimum(self, restricted: bool) -> Array:
        if not len(self._start):
            return np.zeros(0)
        # Per observation, the curvature is near 1, as the search first supposes.
        size, first = len(self._columns), self._deviance(self._start, restricted)

        def cost(point: Array) -> float:
            return (self._deviance(point, restricted) - first) / size

        def slopes(point: Array) -> Array:
            if self._has_formula:
                return self._gradient(point, restricted) / size
            return self._slopes(cost, point, 1e-4)

        off_zero = np.array([c.off_zero for c in self._coordinates])
        search = minimize(
            cost,
            np.where(abs(self._start) < off_zero, off_zero, self._start),
            method="L-BFGS-B",
            jac=slopes,
            bounds=np.transpose([self._low, np.minimum(self._high, self._start + 25)]),
            options={"gtol": 1e-6 / math.sqrt(size), "ftol": 1e-14, "maxiter": 100},
        )
        return np.asarray(search.x)

    def _slopes(
        self, function: Callable[[Array], Array | float], point: Array, step: float
    ) -> Array:
        """The derivatives by each coordinate, along a new last axis."""
        slopes = []
        for axis, shift in enumerate(step * np.eye(len(point))):
            below, above = (np.clip(point + s * shift, self._low, self._high) for s in (-1, 1))
            slopes.append((function(above) - function(below)) / (above - below)[axis])
        return np.stack(slopes, axis=-1) if slopes else np.zeros((*np.shape(function(point)), 0))

    def best(self) -> tuple[Effect, ...]:
        """Return the effects with their best values."""
        return self._effects(self._minimum(self._fit.is_restricted))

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
        deviance = self._deviance(self._minimum(restricted=False), restricted=False)
        return -(deviance + len(self._columns) * math.log(2 * math.pi)) / 2, len(self._start)

    @cached_property
    def _errors(self) -> Array:
        """A factor of the coordinates' covariance, from the likelihood's curvature."""
        point, count, restricted = self._start, len(self._start), self._fit.is_restricted
        is_inside = (point - 2 * _STEP > self._low) & (point + 2 * _STEP < self._high)
        free = np.flatnonzero(
            is_inside | np.array([c.is_estimate_at_high for c in self._coordinates], bool)
        )
        steps = _STEP * np.eye(count)[free]
        curvature = np.zeros((len(free), len(free)))
        for i, a in enumerate(steps):
            if self._has_formula:
                below, above = (self._gradient(point + s * a, restricted) for s in (-1, 1))
                curvature[i] = (above - below)[free] / (2 * _STEP)
                continue
            for j, b in enumerate(steps[: i + 1]):
                corners = [
                    self._deviance(point + s * a + t * b, restricted) * s * t for s, t in _CORNERS
                ]
                curvature[i, j] = curvature[j, i] = sum(corners) / (4 * _STEP**2)
        # A flat direction counts as one that half a degree of freedom determines.
        information, directions = np.linalg.eigh(curvature / 2)
        factor = np.zeros((count, len(free)))
        factor[free] = directions / np.sqrt(np.maximum(information, 0.25))
        return factor

    def errors_of(self, function: Callable[[ResidualCovariance], Array]) -> Array:
        """Return an array's loadings on the estimates' standard errors, along a new last axis."""
        return self.errors_by_effects(lambda at: function(with_effects(self._fit.base, at)))

    def errors_by_effects(self, function: Callable[[tuple[Effect, ...]], Array]) -> Array:
        """The same, for an array that follows from the effects themselves."""
        slopes = self._slopes(lambda point: function(self._effects(point)), self._start, _STEP)
        return np.asarray(slopes @ self._errors)


def satterthwaite(variance: Array | float, loadings: Array) -> Array:
    """The degrees of freedom of a variance whose error has these loadings on the last axis."""
    spread = np.square(loadings).sum(axis=-1)
    return np.where(spread > 0, 2 * np.square(variance) / np.where(spread > 0, spread, 1), np.inf)
