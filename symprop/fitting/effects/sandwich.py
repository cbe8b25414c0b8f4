"""What the scatter does to a fit's values and to new rows, whatever weights the fit itself used.

Each value is a weighted sum aᵀy of the observations, so its variance is aᵀ·V·a. For least squares
that is the sandwich (JᵀJ)⁻¹JᵀVJ(JᵀJ)⁻¹, which is (JᵀV⁻¹J)⁻¹ if the fit was weighted by V.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.source import new_identity
from symprop.fitted.scatter import Scatter
from symprop.fitting.effects.base import NewRowContext
from symprop.fitting.effects.covariance import ResidualCovariance
from symprop.fitting.effects.reml import FEWEST_DOF, LinearisedFit, satterthwaite
from symprop.fitting.effects.scales import ResidualScale

# Directions with this many times the fewest degrees of freedom get a source of their own.
_APART = 2.5


class ErrorPart(NamedTuple):
    factor: Array  # sums × independent variables
    dof: float
    title: str


def error_parts(fit: LinearisedFit, weights: Array, penalty: Array) -> list[ErrorPart]:
    """Return the scatter's share in weighted sums of the residuals, the columns of `weights`.

    The sums must be of a size near 1, and `penalty` is any further covariance. What varies between
    groups, or slowly along a series, rests on far fewer degrees of freedom, and is a second part.
    """

    def covariance_under(residuals: ResidualCovariance) -> Array:
        loadings = residuals.scatter_loadings(weights)[0]
        return np.asarray(loadings.T @ loadings + penalty)

    shares, axes = np.linalg.eigh(covariance_under(fit.covariance))
    real = shares > 1e-11
    factor, inverse = axes[:, real] * np.sqrt(shares[real]), axes[:, real] / np.sqrt(shares[real])
    if not (factor.size and any(effect.values for effect in fit.effects)):
        return [ErrorPart(factor, math.inf, "")]
    changes = fit.likelihood.errors_of(lambda at: inverse.T @ covariance_under(at) @ inverse)
    _, turned = np.linalg.eigh(np.einsum("ijk,jlk->il", changes, changes))
    dofs = satterthwaite(1.0, np.einsum("ia,ijk,ja->ak", turned, changes, turned))
    dofs = np.maximum(dofs, FEWEST_DOF)
    title = max(effect.slow_part for effect in fit.effects)
    is_poor = (dofs <= _APART * dofs.min()) & bool(title)
    return [
        ErrorPart(factor @ turned[:, chosen], _harmonic_mean(dofs[chosen]), title)
        for chosen in (~is_poor, is_poor)
        if chosen.any()
    ]


def _harmonic_mean(dofs: Array) -> float:
    return float(1 / np.mean(1 / dofs)) if np.isfinite(dofs).any() else math.inf


def scatter_of_new_rows(
    fit: LinearisedFit, scatter: Scatter, context: NewRowContext, most_dof: float
) -> Scatter:
    """Return it with the fit's effects, given the size that the weights alone would give it."""
    source, scales = scatter.source, [e for e in fit.effects if isinstance(e, ResidualScale)]
    if not any(scale.responses[context.response] for scale in scales):
        source = replace(source, dof=math.inf, variance_estimate=None)
    elif len(fit.effects) == len(fit.effects[0].values) == 1 and context.poorest.dof < math.inf:
        # With one variance to estimate, the fit and the scatter rest on the same estimate.
        poorest = context.poorest
        source = replace(source, dof=poorest.dof, variance_estimate=poorest.identity)
    else:
        # Where the scatter is small, the fit's own error outweighs it.
        own = context.rows.response == context.response
        largest = (fit.covariance.std * own).argmax()
        changes = fit.likelihood.errors_of_variances[largest] / fit.covariance.std[largest] ** 2
        dof = float(satterthwaite(1.0, changes)) if changes.any() else 0
        source = replace(
            source, dof=min(max(dof, FEWEST_DOF), most_dof), variance_estimate=new_identity()
        )
    scatter = replace(scatter, source=source)
    for effect in fit.effects:
        scatter = effect.for_new_rows(scatter, context)
    return scatter
