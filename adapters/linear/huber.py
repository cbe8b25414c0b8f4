"""HuberRegressor, with the covariance of an M-estimate (Huber, Robust Statistics, section 7.6)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import HuberRegressor

from symprop.adapters.families import is_one_of
from symprop.adapters.linear.design import Design
from symprop.adapters.linear.fit import LinearFit, ran_out
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.arrays import Array
from symprop.linalg import triangular

_NOTES = (
    "The errors of the coefficients are Huber's, which outliers do not inflate. They assume "
    "independent rows, whose scatter is symmetric and does not depend on the features.",
    "The scatter includes the outliers, as new rows will. For rows known to be clean, set it with "
    ".with_scatter(std=...).",
)


def accepts(last_step: Any) -> bool:
    return is_one_of(last_step, HuberRegressor)


def adapt(last_step: Any, basis: Basis, training: Training) -> Predictor:
    fit = LinearFit(last_step, basis, training)
    # Its penalty is there for stability, and must not make a collinear point look estimable.
    design = fit.design(penalised=False)
    residuals = fit.centred(design.centre)[1]
    scale = float(last_step.scale_)
    bound, penalty = last_step.epsilon * scale, last_step.alpha * scale
    influence = np.clip(residuals, -bound, bound)
    _check_outliers(fit, residuals[:, 0], bound, last_step.outliers_)
    _check_optimum(fit, design, influence, penalty, last_step)

    dof, share = fit.rows - design.rank, max(float(fit.mean(~last_step.outliers_)), 1 / fit.rows)
    # The penalty moves the fit by (XᵀWX)⁻¹·penalty·β.
    shift = np.linalg.norm(design.ridge_factor()[:, 1:] @ fit.slopes[0]) * penalty / share
    if dof > 0 and fit.distance(np.array([shift]), residuals) > 0.5 * math.sqrt(design.rank):
        plain = clone(last_step).set_params(alpha=0, max_iter=1000)
        return adapt(plain.fit(fit.matrix, fit.Y[:, 0], training.sample_weight), basis, training)

    errors = fit.errors(design, scatter := fit.scatter(residuals, np.array([dof])))
    if 0 < scatter[0, 0] < math.inf:
        correction = 1 + design.rank / fit.rows * (1 - share) / share
        spread = _spread(fit, design, influence[:, 0]) * math.sqrt(fit.rows / dof)
        spread *= correction / share / scatter[0, 0]
        errors = replace(errors, factors=spread @ errors.factors)
    figures = {"robust scale": scale, "rows beyond epsilon": int(last_step.outliers_.sum())}
    return fit.predictor(
        "Huber regression", errors, dof, notes=_NOTES, figures=figures, is_robust=True
    )


def _spread(fit: LinearFit, design: Design, influence: Array) -> Array:
    """A factor of the covariance of Σ wψx, in the design's orthonormal directions."""
    if np.ptp(fit.weights) == 0 or not design.rank:
        return np.eye(max(design.rank, 1)) * math.sqrt(fit.weights @ influence**2 / fit.rows)
    # A bounded ψ does not scale with a row's precision, so each row speaks for itself.
    level = design.root_weights / math.sqrt(design.total_weight)
    directions = np.column_stack([level, design.left]) if fit.intercept else design.left
    return triangular((design.root_weights * influence)[:, None] * directions)


def _check_outliers(fit: LinearFit, residuals: Array, bound: float, outliers: Array) -> None:
    """The estimator records which training rows lay beyond the bound."""
    if len(outliers) != len(residuals):
        raise fit.refusal(f"it had {len(outliers):,} rows, and this has {len(residuals):,}")
    excess = abs(residuals) - bound
    differ = ((excess > 0) != outliers) & (abs(excess) > 1e-3 * bound + fit.rounding[0])
    if differ.any():
        raise fit.refusal(f"{differ.sum():,} rows disagree with its outliers_")


def _check_optimum(
    fit: LinearFit, design: Design, influence: Array, penalty: float, estimator: Any
) -> None:
    """At the optimum, Σ wψx = α·scale·β."""
    columns = np.column_stack([np.full(len(influence), float(fit.intercept)), fit.matrix])
    gradient = (fit.weights * influence[:, 0]) @ columns - penalty * np.append(0, fit.slopes)
    # Its solver stops when a step gains little, which a small gradient in raw units explains.
    size = math.sqrt((fit.weights @ columns**2).sum() * (fit.weights @ influence[:, 0] ** 2))
    allowed = max(2e-3 * size, 10 * estimator.tol * estimator.scale_)
    slopes = gradient[1:] - gradient[0] * design.centre
    misfit = np.linalg.norm(design.ridge_factor() @ np.append(gradient[0], slopes))
    # Where many rows fit exactly the scale collapses, and the loss has a kink at each of them.
    collapsed = estimator.scale_ < 1e-4 * fit.Y.std() or fit.rows <= 2 * design.rank
    collapsed |= estimator.outliers_.mean() > 0.9
    # Once the loss is below 1, as for tiny targets, the gain at which it stops is an absolute one.
    stalled = fit.weights @ abs(influence[:, 0]) < 1e-2
    fit.require_optimum(
        fit.distance(np.array([misfit]), influence),
        bool(np.linalg.norm(gradient) <= allowed or ran_out(estimator) or collapsed or stalled),
        "Scale the features and y, or raise max_iter, and fit it again.",
    )
