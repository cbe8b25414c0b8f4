"""What a fit tells its user: figures, conventions and doubts."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.errors import listing
from symprop.fitting.covariance import Covariance
from symprop.fitting.equation import FitEquation
from symprop.fitting.losses import OUTLIER_BEYOND, median_deviation
from symprop.fitting.problem import Minimum, Problem
from symprop.fitting.solver import column_lengths
from symprop.fitting.weighting import Weighting

DEVIATION, DOF = "residual standard deviation", "degrees of freedom"
REDUCED_CHI_SQUARE, CHANCE_OF_CHI_SQUARE = "reduced chi-square", "p-value of chi-square"
AT_BOUND = (
    "The fit ended at a bound of {}, where symmetric errors do not hold. Use "
    ".profile_intervals(), or widen the bounds."
)


def figures_of(
    problem: Problem, minimum: Minimum, covariance: Covariance, weighting: Weighting
) -> dict[str, float]:
    dof, deviation = covariance.dof, covariance.deviation
    count, misfit = len(problem.observations), minimum.misfit
    rows = len(np.unique(problem.observations % problem.curve.size))
    figures = {"rows": rows, DOF: dof, DEVIATION: deviation}
    if weighting.is_absolute:
        figures |= chi_square_figures(misfit, dof)
    is_likelihood = not (minimum.loss or problem.parameters.penalised)
    if is_likelihood and (weighting.is_absolute or (misfit and dof)):
        deviance = problem.whitening.log_determinant + count * math.log(2 * math.pi)
        if weighting.is_absolute:
            deviance += misfit * misfit
        else:
            deviance += count * (2 * math.log(misfit) - math.log(count) + 1)
        unknowns = covariance.factor.shape[1] + (not weighting.is_absolute)
        figures |= information_criteria(-deviance / 2, unknowns, count)
    if minimum.loss:
        figures |= {"f_scale": minimum.loss.f_scale or 0, "outliers": covariance.outliers}
    if weighting.missing_count:
        figures["rows with missing values"] = weighting.missing_count
    return figures


def chi_square_figures(misfit: float, dof: float) -> dict[str, float]:
    figures = {"chi-square": misfit * misfit}
    if dof > 0:
        figures[REDUCED_CHI_SQUARE] = misfit * misfit / dof
        figures[CHANCE_OF_CHI_SQUARE] = float(special.chdtrc(dof, misfit * misfit))
    return figures


def information_criteria(log_likelihood: float, unknowns: int, count: int) -> dict[str, float]:
    """Estimated variances count among the `unknowns`, as in R."""
    return {
        "AIC": 2 * unknowns - 2 * log_likelihood,
        "BIC": math.log(count) * unknowns - 2 * log_likelihood,
    }


def conventions(
    problem: Problem, minimum: Minimum, covariance: Covariance, weighting: Weighting
) -> list[str]:
    notes = []
    if minimum.loss:
        notes.append(
            f"Robust {minimum.loss.name} loss: errors are Huber's sandwich, estimated from the "
            f"residuals. Rows beyond {OUTLIER_BEYOND} standard deviations count as outliers, and "
            "prediction intervals do not allow for new ones."
        )
    elif weighting.is_absolute:
        notes.append("Errors follow from the stated sigma, which is absolute: none is rescaled.")
    else:
        notes.append(
            "Errors are scaled by the residual standard deviation, estimated from the fit."
        )
    if weighting.kind == "weights":
        notes.append(
            "Weights are relative. A new row follows them if they are a formula of the response "
            "and the inputs. Otherwise it has weight 1, until .with_scatter(weight=...)."
        )
    if weighting.is_absolute and weighting.common_sigma is None:
        notes.append("The scatter of a new row is unknown until .with_scatter(std=...) states it.")
    if problem.parameters.penalised:
        notes.append(
            "The penalty pulls parameters towards zero. Errors treat it as a prior, and the "
            "degrees of freedom are effective ones."
        )
        if shrunk := problem.parameters.chosen(_shrinkage(minimum) > 2 * covariance.std):
            notes.append(
                f"It moves {listing(shrunk)} by more than two standard errors, which the "
                "intervals do not allow for. For unbiased values, fit again without it."
            )
    return notes


def transformation_notes(equation: FitEquation) -> list[str]:
    return [
        "Residuals and scatter are those of the left side. The curve is the median of "
        f"{left.response!r}."
        for left in equation.lefts
        if left.inverses
    ]


def _shrinkage(minimum: Minimum) -> Array:
    """How far each parameter that is not zero would move if the penalty were lifted."""
    jacobian, residuals = minimum.jacobian * (minimum.x != 0), minimum.residuals
    if minimum.loss:
        residuals, slopes = minimum.loss.softened(residuals)
        jacobian = jacobian * slopes[:, None]
    scale = column_lengths(jacobian)
    return np.asarray(abs(np.linalg.lstsq(jacobian / scale, residuals)[0]) / scale)


def doubts_about(problem: Problem, minimum: Minimum, covariance: Covariance) -> list[str]:
    parameters, doubts = problem.parameters, list(minimum.doubts)
    unused = problem.curve.unused
    idle = ~minimum.jacobian.any(axis=0) & ~unused
    for mask, doubt in [
        (
            unused,
            "The model does not use {}, or only in a step, which has no slope. It cannot be "
            "estimated: take it out of start, or check its spelling.",
        ),
        (
            idle & covariance.inseparable,
            "No row responds to {} at the values reached, so it cannot be estimated. Start from "
            "other values, or add rows where it matters.",
        ),
        (
            covariance.inseparable & ~unused & ~idle,
            "The parameters {} cannot be separated: the data determine only a combination of "
            "them, and their own errors cannot be estimated. Fix or merge some of them.",
        ),
        (minimum.at_bound, AT_BOUND),
    ]:
        if mask.any():
            doubts.append(doubt.format(listing(parameters.chosen(mask))))
    if minimum.loss and (f_scale := minimum.loss.f_scale):
        spread = median_deviation(minimum.residuals, len(minimum.x))
        # The sandwich divides by the loss's curvature, which too few rows then show.
        if f_scale < 0.4 * spread:
            doubts.append(
                f"The errors are unreliable: the weighted residuals scatter by {spread:.3g}, far "
                f"beyond f_scale={f_scale:.3g}. Give a larger f_scale or sigma, or leave both out."
            )
    return doubts
