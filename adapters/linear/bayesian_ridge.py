"""BayesianRidge, through its own posterior and the error of its intercept, which that omits."""

from typing import Any

import numpy as np
from sklearn.linear_model import BayesianRidge

from symprop.adapters.families import is_one_of
from symprop.adapters.linear.fit import LinearFit
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor
from symprop.adapters.training import Training


def accepts(last_step: Any) -> bool:
    return is_one_of(last_step, BayesianRidge)


def adapt(last_step: Any, basis: Basis, training: Training) -> Predictor:
    fit = LinearFit(last_step, basis, training)
    fit.variance_method()
    design = fit.design(penalised=True)
    penalty = float(last_step.lambda_ / last_step.alpha_)
    residuals = fit.centred(design.centre)[1]

    # Its last step solves the ridge problem directly, however early its search for λ stopped.
    fit.require_level(residuals, False, "")
    gradient = design.gradient(residuals) - penalty * fit.slopes.T
    misfit = (abs(gradient) / np.sqrt(design.lengths[:, None] ** 2 + penalty)).max(axis=0)
    size = np.linalg.norm(design.lengths)
    fit.require_optimum(
        fit.distance(misfit, residuals),
        bool(
            np.linalg.norm(gradient) <= 100 * fit.precision * size**2 * np.linalg.norm(fit.slopes)
        ),
        "Scale the features, and fit it again.",
    )

    used = design.ridge_parameters(penalty)
    scatter = fit.scatter(residuals, np.array([fit.rows - used]))
    # With weights, its own noise counts them as repeats of rows, not as their precisions.
    if np.isfinite(scatter).all() and not fit.weighted:
        own = float(last_step.alpha_) ** -0.5
        # The prior alpha_2 decides that noise alone, if the targets are tiny.
        if 2 * last_step.alpha_2 < 0.2 * (residuals**2).sum():
            scatter = np.array([[own]])
    note = (
        "The errors are the estimator's posterior, with that of the intercept added. They take "
        "the precisions of the noise and of the prior as given, but for Student's t."
    )
    return fit.predictor(
        "Bayesian ridge",
        design,
        [design.ridge_factor(penalty)],
        design.unseen(np.array([penalty**-0.5])),
        scatter,
        fit.rows - used,
        [note],
        {"effective parameters": used},
    )
