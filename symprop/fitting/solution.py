"""A solved fit: its parameters with their errors, its scatter, and what it has to say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtrc, fdtrc

from symprop.arrays import Array
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.errors import listing
from symprop.fitting.adjustment import Adjustment, State
from symprop.fitting.covariance import Covariance, parameter_nodes
from symprop.fitting.curve import Curve
from symprop.fitting.dependence import Dependence
from symprop.fitting.influence import FEWEST_DOF, influence
from symprop.fitting.losses import Loss
from symprop.fitting.new_rows import Series, Specimens
from symprop.fitting.observations import Observations
from symprop.fitting.problem import Minimum, Problem
from symprop.fitting.reporting import (
    DEVIATION,
    DOF,
    chi_square_figures,
    conventions,
    doubts_about,
    figures_of,
    information_criteria,
)
from symprop.fitting.skew import skews_of_fit
from symprop.fitting.solver import column_lengths, length
from symprop.fitting.summary import by_output
from symprop.fitting.variances import VarianceErrors, satterthwaite
from symprop.fitting.weighting import Weighting
from symprop.joint.lineage import Rows, label_hashes
from symprop.nodes.base import Node

# How often a sound prior is reported to conflict with the data.
_CONFLICT = 1e-5


@dataclass(frozen=True, eq=False)
class NewRows:
    """The scatter of one response's new rows."""

    source: Source
    # At weight 1. None where each row had an uncertainty of its own.
    deviation: float | None
    specimens: Specimens | None = None
    series: Series | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    problem: Problem
    minimum: Minimum
    covariance: Covariance
    observations: Observations
    parameters: dict[str, Node]
    # Of the parameters' errors. Infinite where those were stated.
    dof: float
    # For each response.
    deviations: Array
    new_rows: list[NewRows]
    figures: dict[str, float]
    notes: list[str]
    doubts: list[str]
    # To be added to the uncertain constants that the data informs, by name.
    corrections: dict[str, Node] = field(default_factory=dict)
    # The inputs' most probable values, where they are uncertain.
    true_inputs: dict[str, Array] = field(default_factory=dict)


def solve_weighted(
    curve: Curve, each: Sequence[Weighting], loss: Loss | None, title: str | None
) -> Solution:
    """For exact inputs and independent rows, whose weights are known up to one scale."""
    weighting, names = Weighting.joined(each), curve.parameters.names
    problem = Problem(curve, np.flatnonzero(weighting.usable), weighting)
    minimum = problem.solve(loss)
    covariance = Covariance.at(problem, minimum, weighting.is_absolute)
    doubts = doubts_about(problem, minimum, covariance)
    if math.isinf(covariance.scale):
        doubts.append(
            f"The errors of {listing(names)} cannot be estimated: the rows "
            "leave no degrees of freedom. Add rows, or state sigma with the linear loss."
        )
    scale = 1.0 if weighting.is_absolute else covariance.deviation
    scale = scale if 0 < scale < math.inf else 1.0
    standardised = -minimum.residuals / scale
    observations = Observations.of(
        curve, problem.observations, problem.fitted(minimum.x), standardised
    )
    is_estimated = bool(loss or not weighting.is_absolute) and covariance.dof > 0
    source = _fit_source(
        curve, observations, scale, covariance.dof if is_estimated else math.inf, title
    )

    new_rows, deviations = [], np.full(len(each), covariance.deviation)
    for place, own in enumerate(each):
        scatter, deviation = _scatter_source(source, curve, place), covariance.deviation
        if covariance.outliers:
            name = scatter.subjects[0]
            note = f"The scatter of {name!r} is that of ordinary rows, without outliers."
            scatter = replace(scatter, note=note)
        if weighting.is_absolute:
            new_rows.append(NewRows(_stated(scatter), own.common_sigma))
        elif math.isinf(deviation):
            new_rows.append(NewRows(replace(scatter, undetermined=np.eye(1)), 1.0))
        else:
            new_rows.append(NewRows(scatter, deviation))
    figures = figures_of(problem, minimum, covariance, weighting)
    if len(each) > 1 and weighting.is_absolute:
        deviations = _plain_deviations(observations, covariance.dof)
        figures |= by_output(observations.responses, {DEVIATION: deviations})
    skews, is_bent = skews_of_fit(problem, minimum, covariance)
    return Solution(
        problem,
        minimum,
        covariance,
        observations,
        dict(
            parameter_nodes(names, minimum.x, skews, covariance, replace(source, is_bent=is_bent))
        ),
        source.dof,
        deviations,
        new_rows,
        figures,
        [*conventions(problem, minimum, covariance, weighting), *minimum.notes],
        doubts,
    )


def solve_adjusted(
    curve: Curve, each: Sequence[Weighting], dependence: Dependence, title: str | None
) -> Solution:
    """For uncertain inputs, correlated rows, priors, or responses with scatters of their own."""
    weighting = Weighting.joined(each)
    adjustment = Adjustment(curve, each, dependence)
    state, minimum = adjustment.solve()
    problem, scatter, count = state.problem, adjustment.scatter, len(adjustment.layout.row)
    covariance = Covariance.whitened(problem, minimum)
    observations = Observations.of(
        curve, problem.observations, adjustment.fitted(state), -minimum.residuals[:count]
    )
    likelihood = adjustment.likelihood(state)
    errors = likelihood.uncertainty()
    source = _fit_source(curve, observations, 1, math.inf, title)
    skews, is_bent = skews_of_fit(problem, minimum, covariance)
    found = influence(
        adjustment, state, covariance, skews, errors, replace(source, is_bent=is_bent)
    )

    is_estimated = np.any([np.zeros(len(each), bool), *scatter.scales], axis=0)
    deviations = _plain_deviations(observations, covariance.dof)
    deviations[is_estimated] = state.variances.scale[is_estimated]
    figures = {"rows": len(np.unique(observations.row)), DOF: covariance.dof}
    figures[DEVIATION] = length(deviations) / math.sqrt(len(deviations))
    figures |= by_output(observations.responses, {DEVIATION: deviations})
    if not scatter.has_unknowns:
        figures |= chi_square_figures(minimum.misfit, covariance.dof)
    figures |= _structure_figures(adjustment, state)
    if not adjustment.priors:
        log_likelihood, variance_count = likelihood.maximum()
        figures |= information_criteria(
            log_likelihood, covariance.factor.shape[1] + variance_count, count
        )
    if weighting.missing_count:
        figures["rows with missing values"] = weighting.missing_count

    # With one variance to estimate, the fit and the scatter rest on the same estimate.
    alone = len(scatter.scales) == 1 and not (scatter.has_groups or scatter.has_series)
    new_rows = [
        _new_rows(
            adjustment, state, errors, own, place, source, found.sources, alone, covariance.dof
        )
        for place, own in enumerate(each)
    ]
    return Solution(
        problem,
        minimum,
        covariance,
        observations,
        found.parameters,
        min((own.dof for own in found.sources), default=math.inf),
        deviations,
        new_rows,
        figures,
        [*_notes(adjustment, state, list(found.corrections), new_rows), *minimum.notes],
        [*doubts_about(problem, minimum, covariance), *_prior_conflict(adjustment, minimum)],
        found.corrections,
        {
            curve.name_of(input_.term) or input_.term.node: input_.value + shift
            for input_, shift in zip(adjustment.inputs, state.shifts, strict=True)
            if not input_.is_scalar
        },
    )


def _prior_conflict(adjustment: Adjustment, minimum: Minimum) -> list[str]:
    """An F test, to first order, of how much the priors add to the data's own misfit."""
    if not adjustment.priors:
        return []
    count, priors = len(adjustment.layout.row), len(adjustment.priors)

    def misfit(weights: Array) -> float:
        slopes, residuals = minimum.jacobian * weights[:, None], minimum.residuals * weights
        slopes /= column_lengths(slopes)
        return length(residuals - slopes @ np.linalg.lstsq(slopes, residuals)[0])

    is_data = np.arange(count + priors) < count
    alone, dof = misfit(1.0 * is_data), count - len(minimum.x)
    is_estimated = adjustment.scatter.has_unknowns
    if is_estimated and dof < 1:
        return []
    # A conflict inflates an estimated scatter, so take that of the data without the priors.
    scale = max(alone / math.sqrt(max(dof, 1)), 1e-6 if is_estimated else 1)
    added = misfit(np.where(is_data, 1 / scale, 1)) ** 2 - (alone / scale) ** 2
    chance = fdtrc(priors, dof, added / priors) if is_estimated else chdtrc(priors, added)
    if not chance < _CONFLICT:
        return []
    return [
        f"The prior of {listing(adjustment.priors)} lies {math.sqrt(added):.3g} standard errors "
        "from what the data says, so the result suits neither. Check its value and its unit, or "
        "fit without it."
    ]


def _fit_source(
    curve: Curve, rows: Observations, scale: float, dof: float, title: str | None
) -> Source:
    """`scale` takes the standardised residuals to those of weight 1."""
    identity, used = new_identity(), np.unique(rows.row)
    columns = [name for name in rows.columns if name not in rows.responses]
    names = tuple(name for name in columns if curve.binding.terms[name].shape)
    X = np.array([rows.columns[name][used] for name in names]).reshape(-1, len(used)).T
    labels = label_hashes(rows.index)
    residuals = np.full((len(used), len(rows.responses)), np.nan)
    residuals[np.searchsorted(used, rows.row), rows.response] = -scale * rows.standardised
    return Source(
        identity,
        rows.responses,
        dof=dof,
        title=title,
        role="fit",
        variance_estimate=identity,
        learning_rate=1,
        lineage=Rows(
            identity, np.nan_to_num(X), names, None if labels is None else labels[used], residuals
        ),
    )


def _scatter_source(fitted: Source, curve: Curve, place: int) -> Source:
    names = curve.equation.responses
    title = fitted.title and (f"{fitted.title} {names[place]}" if len(names) > 1 else fitted.title)
    return replace(
        fitted,
        identity=new_identity(),
        subjects=(names[place],),
        title=title,
        kind=ALEATORIC,
        role="scatter",
        learning_rate=None,
    )


def _stated(scatter: Source) -> Source:
    return replace(scatter, dof=math.inf, variance_estimate=None)


def _plain_deviations(rows: Observations, dof: float) -> Array:
    """Of each response's unweighted residuals, with its share of the degrees of freedom."""
    counts = np.bincount(rows.response, minlength=len(rows.responses))
    squares = np.bincount(rows.response, (rows.observed - rows.fitted) ** 2, len(counts))
    shares = np.maximum(counts, 1) * min(dof / counts.sum(), 1)
    return np.sqrt(squares / shares) if dof > 0 else np.full(len(counts), np.inf)


def _decay_length(adjustment: Adjustment, state: State) -> float:
    return -adjustment.time_step / math.log(state.variances.correlation)


def _structure_figures(adjustment: Adjustment, state: State) -> dict[str, float]:
    figures, starts = {}, adjustment.layout.group_starts
    if starts is not None:
        between = {"standard deviation between groups": state.variances.between}
        figures = {"groups": len(starts), **by_output(adjustment.curve.equation.responses, between)}
    if adjustment.scatter.has_series:
        figures["correlation at one typical step"] = state.variances.correlation
        figures["correlation length"] = _decay_length(adjustment, state)
    if adjustment.scatter.repeats_times:
        figures["share of the scatter that is independent"] = state.variances.independent_share
    return figures


def _new_rows(
    adjustment: Adjustment,
    state: State,
    errors: VarianceErrors,
    weighting: Weighting,
    place: int,
    pattern: Source,
    sources: list[Source],
    alone: bool,
    most_dof: float,
) -> NewRows:
    model, dependence, variances = adjustment.scatter, adjustment.dependence, state.variances
    source = _scatter_source(pattern, adjustment.curve, place)
    deviation = weighting.common_sigma
    if adjustment.is_stated[place]:
        deviation = adjustment.common_uncertainty(place)
    if any(scale[place] for scale in model.scales):
        deviation = float(variances.scale[place])
        change = errors.of(lambda own: own.scale[place] ** 2)
        dof = float(satterthwaite(deviation**2, change)) if change.any() else 0
        source = replace(
            source, dof=min(max(dof, FEWEST_DOF), most_dof), variance_estimate=new_identity()
        )
        if alone and sources and sources[0].dof < math.inf:
            source = replace(source, dof=sources[0].dof, variance_estimate=sources[0].identity)
        if not change.any():
            name = source.subjects[0]
            note = f"The stated errors explain all the scatter of {name!r}, and may hide some."
            source = replace(source, note=note)
    else:
        source = _stated(source)

    specimens = series = None
    if adjustment.layout.group_starts is not None:
        poorest = min(sources, key=lambda own: own.dof, default=pattern)
        common = replace(
            source,
            identity=new_identity(),
            title=f"{source.title or source.subjects[0]} groups",
            dof=min(poorest.dof, len(adjustment.layout.group_starts) - 1),
            variance_estimate=poorest.identity,
            note="",
        )
        if common.dof != poorest.dof:
            common = replace(common, variance_estimate=common.identity)
        specimens = Specimens(common, float(variances.between[place]), dependence.group_column)
    if model.has_series:
        column = dependence.time_column
        decay, share = _decay_length(adjustment, state), variances.independent_share
        series = Series.along(decay, share, column, adjustment.curve.data)
        where = f"the data has their {column!r}" if column else "the fit names a column of times"
        source = replace(source, note=f"New rows share their scatter in time only if {where}.")
    return NewRows(source, deviation, specimens, series)


def _notes(
    adjustment: Adjustment, state: State, informed: list[str], new_rows: list[NewRows]
) -> list[str]:
    curve, scatter = adjustment.curve, adjustment.scatter
    notes = ["The stated uncertainties are absolute: none is rescaled."]
    if scatter.has_unknowns:
        notes = [
            "The scatter is estimated by restricted maximum likelihood. Intervals allow for its "
            "uncertainty, by Satterthwaite's degrees of freedom."
        ]
    if names := [curve.name_of(own.term) or own.term.node for own in adjustment.inputs]:
        notes.append(
            f"The true values of {listing(dict.fromkeys(names))} are fitted within their "
            "uncertainties, and the parameters stay correlated with them."
        )
    for input_, shift in zip(adjustment.inputs, state.shifts, strict=True):
        if (name := curve.name_of(input_.term)) in informed:
            notes.append(
                f"The data informs {name!r}, which moves from {input_.value[0]:.6g} to "
                f"{input_.value[0] + shift[0]:.6g}. The curve uses that value, as '{name}_fitted'."
            )
    if adjustment.priors:
        notes.append(f"The prior of {listing(adjustment.priors)} counts as one more observation.")
    if scatter.has_groups:
        notes.append("A new row belongs to a new group, whose common error is unknown.")
    if any(own.deviation is None for own in new_rows):
        notes.append("The scatter of a new row is unknown until .with_scatter(std=...) states it.")
    return [*notes, *dict.fromkeys(own.source.note for own in new_rows if own.source.note)]
