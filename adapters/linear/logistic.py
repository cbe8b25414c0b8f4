"""Binary logistic regression. The logit is linear, and has Laplace's covariance (XᵀWX + I/C)⁻¹."""

import math
import warnings
from typing import Any

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.utils.class_weight import compute_sample_weight

from symprop.adapters.families import is_one_of
from symprop.adapters.linear.fit import LinearFit, ran_out
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.errors import FitWarning, warn

_MOST_STEPS = 14
_NOTE = (
    "The parameters are those of the logit, which carries the error. The output is the probability "
    "of the second class, and has no scatter. The errors assume that no term is missing."
)


def accepts(last_step: Any) -> bool:
    return is_one_of(last_step, LogisticRegression, LogisticRegressionCV)


def adapt(last_step: Any, basis: Basis, training: Training) -> Predictor:
    """`training.Y` is 1 for the second class, and 0 for the first."""
    fit = LinearFit(last_step, basis, training)
    outcomes, slopes = fit.Y[:, 0], fit.slopes[0]
    doubts = []
    if last_step.class_weight is not None:
        labels = last_step.classes_[outcomes.astype(int)]
        fit.weights = fit.weights * compute_sample_weight(last_step.class_weight, labels)
        doubts.append(
            "class_weight shifts the probabilities away from the classes' real frequencies, and "
            "the errors leave that out. Fit it without class_weight."
        )
    ridge, lasso = _penalties(last_step)
    chances = special.expit(fit.matrix @ slopes + fit.intercepts[0])
    information = np.maximum(chances * (1 - chances), 1e-12)
    design = fit.design(penalised=ridge > 0, weights=fit.weights * information)
    factor = design.ridge_factor(ridge)

    # At the optimum, the score Σ w(y − p)x equals the pull of the penalties.
    scores = fit.weights * (outcomes - chances)
    gradient = scores @ fit.matrix - ridge * slopes
    gradient = np.where(slopes == 0, 0, gradient - lasso * np.sign(slopes)) if lasso else gradient
    level = scores.sum() * fit.intercept
    distance = float(np.linalg.norm(factor @ np.append(level, gradient - level * design.centre)))
    # Its solvers stop early at their default tolerance, and liblinear penalises the intercept.
    is_loose = ran_out(last_step) or last_step.solver in ("liblinear", "sag", "saga")
    # Without a refit, the coefficients are a mean over folds.
    is_loose |= not getattr(last_step, "refit", True)
    fit.require_optimum(distance, is_loose or distance < 2, "Scale the features, or lower tol.")

    used, pull = design.ridge_parameters(ridge), ridge * slopes + lasso * np.sign(slopes)
    # The bias of a penalty, in standard errors. A fitting prior keeps it below 1 a parameter.
    if (bias := float(np.linalg.norm(factor[:, 1:] @ pull))) ** 2 > used + 2 * math.sqrt(2 * used):
        if not design.unseen() and (plain := _without_penalty(fit, last_step)):
            return adapt(plain, basis, training)
        doubts.append(
            f"The penalty pulls the coefficients {bias:.2g} standard errors towards zero, and the "
            "data allows no fit without one, so the intervals will often miss. Raise C, or choose "
            "it with LogisticRegressionCV."
        )
    if not (ridge or lasso) and ((chances > 0.5) == outcomes).all():
        doubts.append("The classes are perfectly separated, so no best fit exists. Give C a value.")
    for doubt in doubts:
        warn(FitWarning, f"{fit.label}: {doubt}")
    return fit.predictor(
        "logistic regression",
        fit.errors(design, np.ones((1, 1)), ridge),
        math.inf,
        notes=(_NOTE, *doubts),
        coefficients=fit.about(design.centre),
        residuals=(scores / np.sqrt(information))[:, None],
        scatter=np.zeros((1, 1)),
        mean_scatter=np.zeros((1, 1)),
        learning_rate=1,
        is_logistic=True,
    )


def _without_penalty(fit: LinearFit, estimator: Any) -> Any:
    """The most likely fit, or None if some rows are separated, so that there is none."""
    labels = estimator.classes_[fit.Y[:, 0].astype(int)]
    settings = {"fit_intercept": fit.intercept, "class_weight": estimator.class_weight}
    plain = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10, **settings)
    with warnings.catch_warnings(action="ignore"):
        plain.fit(fit.matrix, labels, fit.training.sample_weight)
    # Newton's method closes in on a best fit within a few steps, and otherwise walks off.
    return plain if plain.n_iter_.max() <= _MOST_STEPS else None


def _penalties(estimator: Any) -> tuple[float, float]:
    """The weights of ½‖β‖² and of ‖β‖₁ beside the log-likelihood."""
    kind = getattr(estimator, "penalty", "deprecated")
    # scikit-learn 1.10 replaces C by alpha = 1/C, and leaves the text "deprecated" in C.
    own = vars(estimator)
    name = next(n for n in ("alpha_", "C_", "C", "alpha") if not isinstance(own.get(n, ""), str))
    value = float(np.ravel(own[name])[0])
    strength = 0 if kind is None else 1 / value if name[0] == "C" else value
    ratio = getattr(estimator, "l1_ratio_", getattr(estimator, "l1_ratio", None))
    share = {"l1": 1.0, "l2": 0.0}.get(kind, float(np.ravel(ratio or 0)[0] or 0))
    return strength * (1 - share), strength * share
