"""The scatter's size and correlation, by restricted maximum likelihood (REML).

All of it works on the model as linearised at the current parameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from symprop.arrays import Array
from symprop.fitting.whitening import Layout, Scatter, StatedErrors, Whitening

_STEP = 1e-3  # of finite differences, in coordinates that are logarithms
_LEAST_CORRELATION, _LEAST_SHARE = 1e-6, 1e-6


@dataclass(frozen=True, eq=False)
class Variances:
    """What is estimated of the scatter. Each array has an entry for each response."""

    # The factor on the deviations that the weights give. It is 1 where sigma was stated.
    scale: Array
    between: Array
    correlation: float = 0.0
    independent_share: float = 0.0


@dataclass(frozen=True, eq=False)
class ScatterModel:
    """Which figures of the scatter are unknown, and how they reach each observation."""

    layout: Layout
    # Each observation's standard deviation at a scale of 1.
    deviation: Array
    # For each scale that is to be estimated, a mask of the responses that have it.
    scales: list[Array]
    # The length that rounding alone gives each observation's residual.
    rounding: Array

    @property
    def has_groups(self) -> bool:
        return self.layout.group_starts is not None

    @property
    def has_series(self) -> bool:
        return self.layout.lag is not None

    @property
    def has_unknowns(self) -> bool:
        return bool(self.scales) or self.has_groups or self.has_series

    @property
    def repeats_times(self) -> bool:
        return self.layout.lag is not None and not self.layout.lag.all()

    def whitening(self, variances: Variances, stated: StatedErrors) -> Whitening:
        scatter = Scatter(
            self.deviation * variances.scale[self.layout.response],
            variances.between,
            variances.correlation,
            variances.independent_share,
        )
        return Whitening.of(self.layout, scatter, stated)

    def first_guess(self, residuals: Array, response_count: int) -> Variances:
        """From the size of these residuals, as if the scatter explained all of it."""
        scale, between = np.ones(response_count), np.zeros(response_count)
        residuals = np.maximum(abs(residuals), self.rounding)
        for responses in self.scales:
            own = responses[self.layout.response]
            scale[responses] = _root_mean_square(residuals[own] / self.deviation[own])
        for response in np.unique(self.layout.response) if self.has_groups else ():
            between[response] = _root_mean_square(residuals[self.layout.response == response]) / 2
        return Variances(scale, between, 0.3 * self.has_series, 0.5 * self.repeats_times)


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


class Likelihood:
    """The likelihood of the variances, given residuals and the changes that a fit could make.

    Its coordinates are log(variance + offset), where the offset is the other variance that hides
    this one. They are close to normal, and a variance can reach zero and leave it again.
    """

    def __init__(
        self,
        model: ScatterModel,
        stated: StatedErrors,
        residuals: Array,
        slopes: Array,
        near: Variances,
    ) -> None:
        """`slopes` are independent columns that span the Jacobian, before whitening."""
        self._model, self._stated, self._near = model, stated, near
        self._columns = np.column_stack([slopes, residuals])
        layout, known = model.layout, np.square(stated.own).sum(axis=1)
        offsets, floors, variances = [], [], []
        for responses in model.scales:
            own = responses[layout.response]
            offsets.append(float(np.median(known[own] / model.deviation[own] ** 2)))
            rounding = _root_mean_square(model.rounding[own] / model.deviation[own])
            floors.append(max(1e-10 * offsets[-1], rounding**2))
            variances.append(near.scale[responses][0] ** 2)
        if layout.group_starts is not None:
            within = known + (model.deviation * near.scale[layout.response]) ** 2
            for response, between in enumerate(near.between):
                own = layout.response == response
                of_mean = np.median(within[own]) * len(layout.group_starts) / own.sum()
                offsets.append(float(of_mean) or _root_mean_square(model.rounding[own]) ** 2)
                floors.append(0.0)
                variances.append(between**2)
        self._offsets = np.array(offsets)
        start = [*np.log(self._offsets + variances)]
        self._bounds = [(low, math.inf) for low in np.log(self._offsets + floors)]
        if layout.lag is not None:
            # A correlation that outlasts the series cannot be told from the curve's own level.
            span = float(layout.lag[np.isfinite(layout.lag)].sum())
            start.append(-math.log1p(-near.correlation))
            self._bounds.append((_LEAST_CORRELATION, math.log1p(span)))
        if model.repeats_times:
            start.append(math.log(near.independent_share))
            self._bounds.append((math.log(_LEAST_SHARE), 0.0))
        self._low, self._high = np.reshape(self._bounds, (-1, 2)).T
        self._start = np.clip(start, self._low, self._high)

    def _variances(self, point: Array) -> Variances:
        model, found = self._model, self._near
        count = len(self._offsets)
        deviations = np.sqrt(np.maximum(np.exp(point[:count]) - self._offsets, 0))
        scale = found.scale.copy()
        for responses, deviation in zip(model.scales, deviations, strict=False):
            scale[responses] = deviation
        found = replace(found, scale=scale)
        if model.has_groups:
            at_zero = (point <= self._low)[len(model.scales) : count]
            found = replace(found, between=np.where(at_zero, 0, deviations[len(model.scales) :]))
        if model.has_series:
            found = replace(found, correlation=-math.expm1(-point[count]))
        if model.repeats_times:
            found = replace(found, independent_share=math.exp(point[-1]))
        return found

    def _whitening(self, point: Array) -> Whitening:
        return self._model.whitening(self._variances(point), self._stated)

    def _deviance(self, point: Array, restricted: bool = True) -> float:
        """−2 log L, less a constant."""
        whitening = self._whitening(point)
        pivots = np.diagonal(np.linalg.qr(whitening(self._columns), mode="r"))
        count = self._columns.shape[1] - 1
        lost = 2 * np.log(abs(pivots[:count])).sum() if restricted else 0
        return float(whitening.log_determinant + lost + np.square(pivots[count:]).sum())

    def _minimum(self, restricted: bool) -> Array:
        if not len(self._start):
            return np.zeros(0)
        # Per observation, the curvature is near 1, as the search first supposes.
        size, first = len(self._columns), self._deviance(self._start, restricted)
        found = minimize(
            lambda point: (self._deviance(point, restricted) - first) / size,
            self._start,
            method="L-BFGS-B",
            jac=lambda point: self._gradient(point, restricted) / size,
            bounds=np.transpose([self._low, np.minimum(self._high, self._start + 25)]),
            options={"gtol": 1e-6 / math.sqrt(size), "ftol": 1e-14, "maxiter": 100},
        )
        return np.asarray(found.x)

    def _gradient(self, point: Array, restricted: bool) -> Array:
        return np.array(self._slopes(lambda at: self._deviance(at, restricted), point, 1e-4))

    def _slopes(
        self, function: Callable[[Array], Array | float], point: Array, step: float
    ) -> list[Array | float]:
        slopes = []
        for place, shift in enumerate(step * np.eye(len(point))):
            below, above = (np.clip(point + s * shift, self._low, self._high) for s in (-1, 1))
            slopes.append((function(above) - function(below)) / (above - below)[place])
        return slopes

    def best(self) -> Variances:
        """The REML estimates."""
        return self._variances(self._minimum(restricted=True))

    def maximum(self) -> tuple[float, int]:
        """The largest unrestricted log likelihood, and how many variances it took."""
        deviance = self._deviance(self._minimum(restricted=False), restricted=False)
        return -(deviance + len(self._columns) * math.log(2 * math.pi)) / 2, len(self._start)

    def uncertainty(self) -> VarianceErrors:
        """That of the variances given as `near`, from the likelihood's curvature there."""
        point, count = self._start, len(self._start)
        free = np.flatnonzero((point - 2 * _STEP > self._low) & (point + 2 * _STEP < self._high))
        if self._model.has_series and point[len(self._offsets)] > 1:
            # A correlation at its upper limit is still an estimate, and a poor one.
            free = np.union1d(free, [len(self._offsets)])
        steps = _STEP * np.eye(count)[free]
        curvature = np.zeros((len(free), len(free)))
        for i, a in enumerate(steps):
            for j, b in enumerate(steps[: i + 1]):
                corners = [self._deviance(point + s * a + t * b) * s * t for s, t in _CORNERS]
                curvature[i, j] = curvature[j, i] = sum(corners) / (4 * _STEP**2)
        # A flat direction counts as one that half a degree of freedom determines.
        information, directions = np.linalg.eigh(curvature / 2)
        root = np.zeros((count, len(free)))
        root[free] = directions / np.sqrt(np.maximum(information, 0.25))
        return VarianceErrors(self, root)

    def slopes(self, function: Callable[[Variances], Array]) -> Array:
        """The derivatives of an array by each coordinate, along a new last axis."""
        found = self._slopes(lambda at: function(self._variances(at)), self._start, _STEP)
        return np.stack(found, axis=-1) if found else np.zeros((*function(self._near).shape, 0))


_CORNERS = ((1, 1), (1, -1), (-1, 1), (-1, -1))


@dataclass(frozen=True, eq=False)
class VarianceErrors:
    """The covariance root·rootᵀ of the likelihood's coordinates."""

    likelihood: Likelihood
    root: Array

    def of(self, function: Callable[[Variances], Array]) -> Array:
        """An array's loadings on independent standard errors, along a new last axis."""
        return np.asarray(self.likelihood.slopes(function) @ self.root)


def satterthwaite(variance: Array | float, loadings: Array) -> Array:
    """The degrees of freedom of a variance whose error has these loadings along the last axis."""
    spread = np.square(loadings).sum(axis=-1)
    return np.where(spread > 0, 2 * np.square(variance) / np.where(spread > 0, spread, 1), np.inf)
