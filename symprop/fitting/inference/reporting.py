"""What a fit tells its user: figures, conventions and doubts."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.errors import listing
from symprop.fitted.summary import SpreadRow, by_output
from symprop.fitting.effects.random_effects import RandomEffect
from symprop.fitting.effects.reml import FEWEST_DOF, satterthwaite
from symprop.fitting.effects.scales import ResidualScale
from symprop.fitting.inference.doubts import free_step
from symprop.fitting.inference.solution import Solution
from symprop.fitting.problem.losses import OUTLIER_BEYOND
from symprop.linalg import Segments, length

DEVIATION, DOF = "residual standard deviation", "degrees of freedom"
AT_BOUND = "The fit ended at a bound of {}, where its intervals and draws stop."


def deviations_of(solution: Solution) -> Array:
    """Return each response's residual standard deviation at weight 1, and within any groups."""
    fit, covariance, rows = solution.fit, solution.covariance, solution.observations
    deviations = np.full(len(rows.responses), covariance.deviation)
    if fit.takes_turns or (len(deviations) > 1 and fit.weighting.is_absolute):
        counts = np.bincount(rows.response, minlength=len(deviations))
        squares = np.bincount(rows.response, (rows.observed - rows.fitted) ** 2, len(counts))
        shares = np.maximum(counts, 1) * min(covariance.dof / counts.sum(), 1)
        deviations = (
            np.sqrt(squares / shares) if covariance.dof > 0 else np.full(len(counts), np.inf)
        )
    errors = solution.errors
    if solution.state.departures is not None and covariance.dof > 0:
        # Each group's own curve hugs its rows, so their distance from it would say too little.
        stated = errors.base.std**2 + errors.base.stated.own_variance
        means = np.bincount(rows.response, stated) / np.bincount(rows.response)
        deviations = solution.minimum.misfit * np.sqrt(means / covariance.dof)
    for effect in errors.effects if errors.covariance.blocks else solution.state.effects:
        if isinstance(effect, ResidualScale):
            deviations = np.where(effect.responses, effect.factors, deviations)
    return deviations


def spreads_of(solution: Solution, deviations: Array) -> tuple[SpreadRow, ...]:
    """Return the standard deviations between groups, and then those within them."""
    errors, rows = solution.errors, []
    dofs, response = np.full(len(deviations), solution.covariance.dof), errors.base.rows.response
    for index, effect in enumerate(errors.effects):
        if not isinstance(effect, RandomEffect) or effect.level is None:
            continue
        if solution.learned:
            error = solution.learned.errors_of_spread
        else:
            loadings = errors.likelihood.errors_by_effects(lambda at, i=index: at[i].stds ** 2)  # type: ignore[misc]
            error = np.linalg.norm(loadings, axis=1)
        # A variance between groups is a mean square, less a part that is known far better.
        dof, squares = effect.dof(errors.base.rows), effect.stds**2
        squares = np.maximum(
            squares + effect.hidden_by(errors.covariance), error * (dof / 2) ** 0.5
        )
        for name, std, square in zip(effect.names, effect.stds, squares, strict=True):
            rows.append(SpreadRow.of(effect.label, name, std, square, dof))
    if rows:
        loadings = Segments(response).sum(errors.likelihood.errors_of_variances)
        variances = np.bincount(response, errors.covariance.std**2)
        dofs = satterthwaite(variances, loadings).clip(FEWEST_DOF, dofs)
    each = zip(errors.base.rows.responses, deviations, dofs, strict=False)
    return *rows, *(SpreadRow.of("row", name, std, std**2, dof) for name, std, dof in each)


def figures_of(solution: Solution, deviations: Array) -> dict[str, float]:
    fit, minimum, covariance = solution.fit, solution.minimum, solution.covariance
    rows, errors = solution.observations, solution.errors
    figures = {"rows": len(np.unique(rows.row)), DOF: covariance.dof}
    pooled = length(deviations) if np.isfinite(deviations).all() else math.inf
    figures[DEVIATION] = pooled / math.sqrt(len(deviations))
    if fit.takes_turns or fit.weighting.is_absolute:
        figures |= by_output(rows.responses, {DEVIATION: deviations})
        if not solution.state.effects:
            figures["chi-square"] = squares = minimum.misfit * minimum.misfit
            if covariance.dof > 0:
                figures["reduced chi-square"] = squares / covariance.dof
                figures["p-value of chi-square"] = float(special.chdtrc(covariance.dof, squares))
    for effect in errors.effects:
        figures |= effect.figures(errors.base.rows)
    if not (minimum.loss or fit.curve.parameters.penalised or fit.stated.priors):
        if fit.dependence.levels:
            figures["log-likelihood"] = solution.assumed.likelihood.logarithm()
        figures |= _information_criteria(solution)
    if minimum.loss:
        outliers = covariance.outliers + int(np.count_nonzero(errors.base.outlying))
        figures |= {"f_scale": minimum.loss.f_scale or 0, "outliers": outliers}
    if fit.weighting.missing_count:
        figures["rows with missing values"] = fit.weighting.missing_count
    return figures | rows.figures()


def _information_criteria(solution: Solution) -> dict[str, float]:
    """Estimated variances count among the unknowns, as in R."""
    fit, misfit, count = solution.fit, solution.minimum.misfit, len(solution.observations.row)
    deviance = solution.state.problem.whitening.log_determinant + count * math.log(2 * math.pi)
    if fit.takes_turns:
        log_likelihood, variances = solution.assumed.likelihood.maximum()
        deviance = -2 * log_likelihood
    elif fit.weighting.is_absolute:
        deviance, variances = deviance + misfit * misfit, 0
    elif misfit and solution.covariance.dof:
        deviance, variances = deviance + count * (2 * math.log(misfit) - math.log(count) + 1), 1
    else:
        return {}
    unknowns = solution.covariance.factor.shape[1] + variances
    return {"AIC": 2 * unknowns + deviance, "BIC": math.log(count) * unknowns + deviance}


def notes_of(solution: Solution) -> list[str]:
    """Return the conventions that the figures follow, and the remedies that were applied."""
    fit, minimum, errors = solution.fit, solution.minimum, solution.remedies.fit
    curve, names = fit.curve, fit.curve.parameters
    if minimum.loss:
        notes = [
            f"Robust {minimum.loss.name} loss: errors are Huber's sandwich, estimated from the "
            f"residuals. Rows beyond {OUTLIER_BEYOND} standard deviations count as outliers, and "
            "prediction intervals do not allow for new ones."
        ]
    elif not any(effect.values for effect in errors.effects):
        notes = [
            "Errors follow from the stated uncertainties, which are absolute: none is rescaled."
        ]
    elif fit.takes_turns or len(errors.effects) > 1:
        notes = [
            f"The scatter is estimated by {'restricted ' * errors.is_restricted}maximum "
            "likelihood. Intervals allow for its uncertainty, by Satterthwaite's degrees of "
            "freedom."
        ]
    else:
        notes = ["Errors are scaled by the residual standard deviation, estimated from the fit."]
    if any(weighting.follows_curve(curve) for weighting in fit.weightings):
        notes.append(
            "The weights follow the fitted curve, since the measured values would bias it."
        )
    if names.penalised:
        notes.append(
            "The penalty pulls parameters towards zero. Errors treat it as a prior, and the "
            "degrees of freedom are effective ones."
        )
        steps = free_step(minimum, minimum.jacobian * (minimum.x != 0))
        if shrunk := names.chosen(steps > 2 * solution.covariance.std):
            notes.append(
                f"It moves {listing(shrunk)} by more than two standard errors, which the "
                "intervals do not allow for. For unbiased values, fit again without it."
            )
    notes += _notes_on_stated(solution)
    if errors.base.rows.levels:
        notes.append("A new row belongs to a new group, whose common error is unknown.")
    if minimum.at_bound.any():
        notes.append(AT_BOUND.format(listing(names.chosen(minimum.at_bound))))
    notes += [
        f"Residuals and scatter are those of the left side. The curve is the median of "
        f"{left.response!r}."
        for left in curve.equation.lefts
        if left.inverses
    ]
    return [*notes, *minimum.notes, *dict.fromkeys(solution.remedies.notes)]


def _notes_on_stated(solution: Solution) -> list[str]:
    curve, stated, notes = solution.fit.curve, solution.fit.stated, []
    if names := [curve.name_of(input_.term) or input_.term.node for input_ in stated.inputs]:
        notes.append(
            f"The true values of {listing(dict.fromkeys(names))} are fitted within their "
            "uncertainties, and the parameters stay correlated with them."
        )
    for name, input_, shift in zip(names, stated.inputs, solution.state.shifts, strict=True):
        if f"{name}_correction" in solution.influence.names[len(solution.state.x) :]:
            notes.append(
                f"The data informs {name!r}, which moves from {input_.value[0]:.6g} to "
                f"{input_.value[0] + shift[0]:.6g}. The curve uses that value, as '{name}_fitted'."
            )
    if stated.priors:
        notes.append(f"The prior of {listing(stated.priors)} counts as one more observation.")
    return notes
