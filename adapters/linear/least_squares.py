"""Ordinary and weighted least squares: Cov(β) = S ⊗ (XᵀWX)⁻¹, for the residual covariance S."""

from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression

from symprop.adapters.families import is_one_of
from symprop.adapters.linear.design import Design
from symprop.adapters.linear.fit import LinearFit
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.arrays import Array

_ASSUMPTION = (
    "The errors assume that the model's form is right, and that rows scatter independently with {}."
)
_HELD = (
    "positive=True holds {} of the coefficients at zero, where their intervals stop. The standard "
    "errors are those of the fit without bounds."
)


def accepts(last_step: Any) -> bool:
    return is_one_of(last_step, LinearRegression)


def adapt(last_step: Any, basis: Basis, training: Training) -> Predictor:
    fit = LinearFit(last_step, basis, training)
    design = fit.design(penalised=False)
    residuals, dof = fit.centred(design.centre)[1], fit.rows - design.rank
    _check_optimum(fit, design, residuals, last_step)
    variances = "variances inverse to their weights" if fit.weighted else "one variance"
    held = int((fit.slopes == 0).sum()) if last_step.positive else 0
    return fit.predictor(
        "weighted least squares" if fit.weighted else "least squares",
        fit.errors(design, fit.scatter(residuals, np.full(len(fit.slopes), dof))),
        dof,
        figures={"rank": design.rank},
        notes=(_HELD.format(held),) if held else (),
        assumption=_ASSUMPTION.format(variances),
        learning_rate=1,
        exact_in_training_rows=True,
        is_positive=bool(last_step.positive),
    )


def _check_optimum(fit: LinearFit, design: Design, residuals: Array, estimator: Any) -> None:
    """At the optimum, the residuals are orthogonal to every column."""
    weighted = design.root_weights[:, None] * residuals
    gradient = design.gradient(residuals)
    fit.require_level(residuals, False, "")
    if estimator.positive:
        gradient = np.where(fit.slopes.T == 0, np.maximum(gradient, 0), gradient)
        misfit = (abs(gradient) / np.maximum(design.lengths, 1e-300)[:, None]).max(axis=0)
    else:
        misfit = np.linalg.norm(design.left.T @ weighted, axis=0)
    # The solver ignores directions weaker than `tol`, in the columns' own units.
    tolerance = 2 * max(getattr(estimator, "tol", 0), max(fit.matrix.shape) * fit.precision)
    size = np.linalg.norm(design.lengths)
    allowed = tolerance * np.linalg.norm(weighted, axis=0)
    # A direct solver leaves a residual of rounding, and an iterative one stops at a small one.
    slack = 16 * fit.precision if hasattr(estimator, "rank_") else tolerance
    allowed += slack * size * np.linalg.norm(fit.slopes, axis=1)
    fit.require_optimum(
        fit.distance(misfit, residuals),
        bool((np.linalg.norm(gradient, axis=0) <= size * allowed).all()),
        "Its solver ignores directions weaker than tol: scale the features, or lower tol.",
    )
