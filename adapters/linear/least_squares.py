"""Ordinary and weighted least squares: Cov(β) = S ⊗ (XᵀWX)⁻¹, for the residual covariance S."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression

from symprop.adapters.families import is_one_of
from symprop.adapters.linear.design import Design
from symprop.adapters.linear.fit import LinearFit
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor
from symprop.adapters.training import Training


def accepts(last_step: Any) -> bool:
    return is_one_of(last_step, LinearRegression)


def adapt(last_step: Any, basis: Basis, training: Training) -> Predictor:
    fit = LinearFit(last_step, basis, training)
    fit.variance_method()
    design = fit.design(penalised=False)
    _check_optimum(fit, design, last_step)
    assumption = (
        "The errors assume that the model's form is right, and that rows scatter independently "
    )
    assumption += (
        "with variances inverse to their weights." if fit.weighted else "with one variance."
    )
    notes = []
    if last_step.positive and (held := int((fit.slopes == 0).sum())):
        notes.append(
            f"positive=True holds {held} of the coefficients at zero, where their intervals stop. "
            "The standard errors are those of the fit without bounds."
        )
    dof = fit.rows - design.rank
    _, residuals = fit.centred(design.centre)
    predictor = fit.predictor(
        "weighted least squares" if fit.weighted else "least squares",
        design,
        [design.ridge_factor()],
        design.unseen(),
        fit.scatter(residuals, np.full(len(fit.slopes), dof)),
        dof,
        notes,
        {"rank": design.rank},
    )
    return replace(
        predictor,
        learning_rate=1,
        exact_in_training_rows=True,
        is_positive=bool(last_step.positive),
        assumption=assumption,
    )


def _check_optimum(fit: LinearFit, design: Design, estimator: Any) -> None:
    """At the optimum, the residuals are orthogonal to every column."""
    residuals = fit.centred(design.centre)[1]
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
