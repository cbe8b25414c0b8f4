"""What may be wrong with a minimum itself."""

import math
from collections.abc import Collection

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.errors import listing
from symprop.fitting.inference.covariance import Covariance
from symprop.fitting.problem.losses import median_deviation
from symprop.fitting.solve.objective import Minimum, Problem
from symprop.linalg import column_lengths, least_misfit

# A bound holds the fit back if that would otherwise move by this many standard errors.
_HELD_BACK = 3
# How often a sound prior is said to conflict with the data.
_CONFLICT = 1e-5


def free_step(minimum: Minimum, jacobian: Array) -> Array:
    """How far each parameter would move if penalties and bounds were lifted."""
    residuals = minimum.residuals
    if minimum.loss:
        residuals, slopes = minimum.loss.softened(residuals)
        jacobian = jacobian * slopes[:, None]
    scale = column_lengths(jacobian)
    return np.asarray(abs(np.linalg.lstsq(jacobian / scale, residuals)[0]) / scale)


def doubts_about(problem: Problem, minimum: Minimum, covariance: Covariance) -> list[str]:
    parameters, doubts = problem.parameters, list(minimum.doubts)
    unused = problem.curve.unused
    idle = ~minimum.jacobian.any(axis=0) & ~unused
    if (held_back := minimum.at_bound).any():
        held_back = held_back & (free_step(minimum, minimum.jacobian) > _HELD_BACK * covariance.std)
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
        (
            held_back,
            "The fit ended at the bound of {}, and the data pulls far beyond it. Check the bound "
            "and the law.",
        ),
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


def prior_conflict(names: Collection[str], minimum: Minimum, is_estimated: bool) -> list[str]:
    """An F test, to first order, of how much the priors add to the data's own misfit."""
    if not names:
        return []
    count, priors = len(minimum.residuals) - len(names), len(names)

    def misfit(weights: Array) -> float:
        return least_misfit(minimum.jacobian * weights[:, None], minimum.residuals * weights)

    is_data = np.arange(count + priors) < count
    alone, dof = misfit(1.0 * is_data), count - len(minimum.x)
    if is_estimated and dof < 1:
        return []
    # A conflict inflates an estimated scatter, so take that of the data without the priors.
    scale = max(alone / math.sqrt(max(dof, 1)), 1e-6 if is_estimated else 1)
    added = misfit(np.where(is_data, 1 / scale, 1)) ** 2 - (alone / scale) ** 2
    chance = (
        special.fdtrc(priors, dof, added / priors)
        if is_estimated
        else special.chdtrc(priors, added)
    )
    if not chance < _CONFLICT:
        return []
    return [
        f"The prior of {listing(names)} lies {math.sqrt(added):.3g} standard errors "
        "from what the data says, so the result suits neither. Check its value and its unit, or "
        "fit without it."
    ]
