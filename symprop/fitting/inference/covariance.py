"""The uncertainty of the parameters at a minimum, as a factor of their covariance."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.core.laws import NORMAL
from symprop.core.source import Source
from symprop.errors import SympropError
from symprop.fitting.problem.losses import ordinary_rows
from symprop.fitting.solve.objective import Minimum, Problem
from symprop.inputs.distributions import Normal, SkewedNormal
from symprop.linalg import column_lengths, inverse_factor, length
from symprop.nodes.values import InputNode


@dataclass(frozen=True, eq=False)
class Covariance:
    """(scale·factor)(scale·factor)ᵀ, wherever the data determine the parameters."""

    factor: Array
    # Columns span the changes of the parameters that leave every residual as it is.
    undetermined: Array
    # How far each parameter alone must move to shift the weighted residuals by a length of 1.
    steps: Array
    # The standard deviation behind the parameters' errors. Infinite if it cannot be estimated.
    scale: float
    # That of the residuals without outliers, at weight 1. A stated sigma does not enter it.
    deviation: float
    dof: float
    outliers: int

    @classmethod
    def at(cls, problem: Problem, minimum: Minimum, is_absolute: bool) -> Covariance:
        tolerance = problem.rank_tolerance
        residuals, jacobian, loss = minimum.residuals, minimum.jacobian, minimum.loss
        stiffness = 1.0  # the mean curvature of the loss, which a penalty competes with
        if loss:
            with np.errstate(all="ignore"):
                influence, curvature = loss.influence(residuals)
            stiffness = float(curvature.mean())
            if not stiffness > 0:
                raise SympropError(
                    f"The {loss.name} loss takes nearly every row for an outlier at "
                    f"f_scale={loss.f_scale:g}, so the fit has no errors. Give a larger f_scale or "
                    "sigma, or leave both out."
                )
        ridge = problem.l2 / stiffness
        fitted = _effective_count(jacobian, ridge, (minimum.x != 0) | (problem.l1 == 0), tolerance)
        dof = len(residuals) - fitted
        deviation, scale, outliers = math.inf, math.inf, 0
        plain = residuals[: len(problem.root)] / problem.root if is_absolute else residuals
        if dof > 1e-6 and loss:
            inliers = ordinary_rows(residuals, fitted)
            outliers = int((~inliers).sum())
            deviation = length(plain[inliers]) / math.sqrt(dof - outliers)
            # Huber's sandwich for M-estimates, with his correction for small samples.
            correction = 1 + fitted / len(residuals) * curvature.var() / stiffness**2
            scale = float(correction * length(influence) / math.sqrt(dof) / stiffness)
        elif dof > 1e-6:
            deviation, scale = length(plain) / math.sqrt(dof), length(residuals) / math.sqrt(dof)
        if is_absolute and not loss:
            scale = 1.0
        # L1 counts as the normal prior that has the variance of its Laplace prior.
        prior = np.hypot(np.sqrt(ridge), problem.l1 / stiffness / (math.sqrt(2) * scale or 1))
        factor, undetermined, steps = inverse_factor(_stacked(jacobian, prior), tolerance)
        return cls(factor, undetermined, steps, scale, deviation, max(dof, 0), outliers)

    @property
    def inseparable(self) -> Array:
        return np.asarray(self.undetermined.any(axis=1))

    @property
    def std(self) -> Array:
        """Infinite for a parameter whose error cannot be estimated."""
        unknown = self.inseparable | math.isinf(self.scale)
        return np.where(unknown, np.inf, self.scale * column_lengths(self.factor.T))

    @property
    def correlation(self) -> Array:
        rows = self.factor / column_lengths(self.factor.T)[:, None]
        rows[self.inseparable] = np.nan
        return np.asarray(rows @ rows.T)


@dataclass(frozen=True, eq=False, repr=False)
class UndeterminedNode(InputNode):
    """A parameter whose distribution holds only the part of its error that the data determine."""

    def __repr__(self) -> str:
        return f"{float(self.distribution.parameters['mean']):.10g}, with an unknown error"  # type: ignore[arg-type]


def parameter_nodes(
    names: tuple[str, ...], values: Array, skews: Array, covariance: Covariance, source: Source
) -> dict[str, InputNode]:
    """The parameters as the correlated members of one source, made after the pattern `source`."""
    std, unknown = covariance.std, np.isinf(covariance.std)
    scale = covariance.scale if math.isfinite(covariance.scale) else 0.0
    # An unknown error needs some width, for the engine to see what depends on it.
    widths = np.where(unknown, (scale or 1.0) * covariance.steps, std)
    factor = covariance.factor / column_lengths(covariance.factor.T)[:, None]
    factor[unknown] = scale * covariance.factor[unknown] / widths[unknown, None]
    undetermined = None
    if math.isinf(covariance.scale):
        undetermined = np.eye(len(names))
    elif unknown.any():
        undetermined = covariance.undetermined / covariance.steps[:, None]
    source = replace(
        source,
        laws=(NORMAL,) * len(names),
        members=names,
        factor=factor if factor.size else np.zeros((len(names), 1)),
        undetermined=undetermined,
    )
    nodes = {}
    for place, (name, skew) in enumerate(zip(names, skews, strict=True)):
        given = values[place], widths[place]
        own = SkewedNormal(*given, skew, dof=source.dof) if skew else Normal(*given, dof=source.dof)
        kind = UndeterminedNode if unknown[place] else InputNode
        nodes[name] = kind(own, source, place, carried=True)
    return nodes


def _stacked(jacobian: Array, diagonal: Array) -> Array:
    return np.vstack([jacobian, np.diag(diagonal)]) if diagonal.any() else jacobian


def _effective_count(jacobian: Array, ridge: Array, active: Array, tolerance: float) -> float:
    """The trace of the hat matrix: the rank, less what an L2 penalty holds back."""
    if not active.any():
        return 0
    jacobian, ridge = jacobian[:, active], ridge[active]
    factor = inverse_factor(_stacked(jacobian, np.sqrt(ridge)), tolerance)[0]
    return float(np.square(jacobian @ factor).sum()) if ridge.any() else int(factor.shape[1])
