"""A fit from start to end: its minimum, its checks and remedies, and its parameters' errors."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from symprop.arrays import Array
from symprop.core.source import Source, new_identity
from symprop.errors import SympropError, listing
from symprop.fitted.diagnostics import Diagnostic
from symprop.fitted.observations import Observations
from symprop.fitting.effects.remedies import Remedies, absorbs
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.scales import ResidualScale
from symprop.fitting.effects.whitening import Whitening
from symprop.fitting.inference.covariance import Covariance
from symprop.fitting.inference.doubts import doubts_about, prior_conflict
from symprop.fitting.inference.influence import Influence
from symprop.fitting.inference.readings import pool_readings
from symprop.fitting.inference.skew import Skews, skews_of_fit
from symprop.fitting.learning.features import Features
from symprop.fitting.learning.training import Learned, learn
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence, Level
from symprop.fitting.problem.losses import Loss
from symprop.fitting.problem.priors import flat_priors, within_priors
from symprop.fitting.problem.weighting import Weighting, reweighted
from symprop.fitting.solve.objective import Minimum
from symprop.fitting.solve.penalised_fit import PenalisedFit, State
from symprop.joint.training_rows import TrainingRows, label_hashes
from symprop.lazy import cached_property
from symprop.linalg import length
from symprop.nodes.base import Node


class Solution:
    """`unfitted_groups` count for the errors alone, as those of an estimator do."""

    def __init__(
        self,
        curve: Curve,
        weightings: list[Weighting],
        dependence: Dependence,
        loss: Loss | None,
        title: str | None = None,
        scatter: str | None = None,
        check: bool = False,
        unfitted_groups: tuple[Level, ...] = (),
        features: Features | None = None,
    ) -> None:
        curve = curve.within(within_priors(curve.parameters, dependence.priors))
        dependence = _without_flat_priors(curve, weightings, dependence, loss)
        # The doubts are those about the minimum itself, which keep it from being checked.
        self.fit, self.state, self.minimum, self.doubts = _solved(
            curve, weightings, dependence, loss, bool(features)
        )
        fit, state, minimum = self.fit, self.state, self.minimum
        is_absolute = fit.takes_turns or fit.weighting.is_absolute
        plain = replace(minimum, loss=None) if fit.takes_turns else minimum
        # That of the parameters, under the weights that gave the values.
        self.covariance = covariance = Covariance.at(state.problem, plain, is_absolute)
        self.doubts += doubts_about(state.problem, minimum, covariance)
        self.doubts += prior_conflict(fit.stated.priors, minimum, bool(state.effects))
        if math.isinf(covariance.scale):
            self.doubts.append(
                f"The errors of {listing(curve.parameters.names)} cannot be estimated: the rows "
                "leave no degrees of freedom. Add rows, or state sigma with the linear loss."
            )

        # The residuals' covariance as the fit assumed it, and then after any remedies.
        columns = columns_of(curve)
        self.remedies = remedies = self._unchecked(columns, scatter)
        self.assumed = assumed = remedies.fit
        remedies.assume_groups(unfitted_groups)
        # The residuals of an exact fit are rounding errors, or those of a solver.
        digits, rows = 1e-6 if curve.has_routines else 1e-10, assumed.base.rows
        if not self.doubts and length(rows.observed - rows.fitted) > digits * length(rows.observed):
            if check and scatter != "constant":
                pool_readings(fit, remedies)
            remedies.apply(check)
            if check and not loss:
                remedies.check_size(covariance.dof)
        self.observations = observations_of(fit, state, remedies.fit, columns)
        # The one behind the errors and spreads lacks a remedy that matters to new rows alone.
        is_remedied = remedies.fit is not assumed and not absorbs(assumed, remedies.fit)
        self.errors = remedies.fit if is_remedied else assumed

        self.skews = Skews(np.zeros(len(state.x)))
        if state.departures is None:  # or else no one curve stands for all groups
            self.skews = skews_of_fit(state.problem, minimum, covariance)
        is_estimated = bool(plain.loss or not is_absolute) and covariance.dof > 0
        self.source = self._pattern_of_sources(title, covariance.dof if is_estimated else math.inf)
        # With one scale at most, the sandwich is the textbook's covariance.
        parts = [(covariance, self.source)]
        self.influence = Influence(curve.parameters.names, state.x, parts, [], covariance)
        if fit.takes_turns or is_remedied:
            inflation = self._inflation() if fit.takes_turns else 1.0
            self.influence = Influence.of(
                fit, state, covariance, self.errors, inflation, self.source
            )
            skews = self.skews.values
            ratios = self.influence.covariance.std / np.where(skews, covariance.std, np.inf)
            self.skews = self.skews._replace(values=skews * np.nan_to_num(ratios))
        self.learned = features and self._learned(features)

    def _learned(self, features: Features) -> Learned:
        """Let the means of the random parameters follow these."""
        learned = learn(self.fit, self.state, self.remedies.fit, features)
        self.errors = self.remedies.fit = learned.errors
        self.remedies.notes.append(learned.note)
        if len(parts := self.influence.parts) > 1:  # the groups' line is now that of those means
            whole = replace(parts[0][0], factor=np.hstack([part.factor for part, _ in parts]))
            source = replace(parts[0][1], dof=min(source.dof for _, source in parts))
            self.influence = replace(self.influence, parts=[(whole, source)])
        return learned

    def _unchecked(self, columns: dict[str, Array], scatter: str | None) -> Remedies:
        fit, state, minimum, covariance = self.fit, self.state, self.minimum, self.covariance
        curve, rows, linearised = fit.curve, fit.rows, state.linearised()
        inputs = {
            name: values[rows.row] for name, values in columns.items() if name not in rows.responses
        }
        # A stated input's error is a part of the residual, while its fitted value is independent.
        true = {
            curve.name_of(input_.term) or input_.term.node: (input_.value + shift)[rows.row]
            for input_, shift in zip(fit.stated.inputs, state.shifts, strict=True)
            if not input_.is_scalar
        }
        levels = min(
            (len(np.unique(inputs[name])) for name in true if name in inputs), default=None
        )
        # A group's own curve follows its residuals, so the checks go along the mean one.
        mean = state.problem if state.departures is None else fit.moved(state.shifts, None)
        rows = replace(rows, fitted=mean.fitted(state.x), inputs=inputs | true)
        base = replace(state.base, rows=rows)
        if rows.levels:
            base = base.with_slopes(curve.parameters.names, linearised.slopes)
        linearised = replace(linearised, base=base)
        if not (fit.takes_turns or fit.weighting.is_absolute):
            scale = covariance.deviation if math.isfinite(covariance.deviation) else 1.0
            every = np.ones(len(rows.responses), dtype=bool)
            linearised = replace(linearised, effects=(ResidualScale((scale,), every),))
        if minimum.loss and not fit.takes_turns:  # outliers count only as far as the fit let them
            pull, curvature = minimum.loss.influence(minimum.residuals)
            linearised = replace(linearised, residuals=pull / curvature.mean() * state.base.std)
        has_own_slopes = state.departures is not None and not curve.is_linear
        return Remedies(
            linearised, scatter, levels, bool(minimum.loss), has_own_slopes=has_own_slopes
        )

    def _inflation(self) -> float:
        """The errors of an M-estimate over those of least squares (Huber, 1964)."""
        minimum, state = self.minimum, self.state
        if not minimum.loss:
            return 1.0
        count = len(state.base.std)
        residuals = minimum.residuals[:count][np.broadcast_to(state.base.outlying == 0, count)]
        pull, curvature = minimum.loss.influence(residuals)
        return max(length(pull) / (length(residuals) or 1) / float(curvature.mean()), 1.0)

    def _pattern_of_sources(self, title: str | None, dof: float) -> Source:
        curve, rows, covariance = self.fit.curve, self.observations, self.covariance
        identity, used = new_identity(), np.unique(rows.row)
        columns = [name for name in rows.columns if name not in rows.responses]
        names = tuple(name for name in columns if curve.binding.terms[name].shape)
        X = np.array([rows.columns[name][used] for name in names]).reshape(-1, len(used)).T
        labels = label_hashes(rows.index)
        # They are those of weight 1.
        scale = (
            covariance.deviation if covariance.scale != 1 and covariance.deviation < math.inf else 1
        )
        residuals = np.zeros((len(used), len(rows.responses)))
        residuals[np.searchsorted(used, rows.row), rows.response] = -scale * rows.standardised
        return Source(
            identity,
            rows.responses,
            dof=dof,
            is_bent=self.skews.is_bent,
            title=title,
            role="fit",
            variance_estimate=identity,
            learning_rate=1,
            lineage=TrainingRows(
                identity,
                np.nan_to_num(X),
                names,
                None if labels is None else labels[used],
                residuals,
            ),
        )

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What the checks found, and could not remedy."""
        return self.remedies.doubts

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """Those of the parameters, and then of the corrections to informed constants."""
        return self.influence.nodes(self.fit, self.skews.values)


def _without_flat_priors(
    curve: Curve, weightings: list[Weighting], dependence: Dependence, loss: Loss | None
) -> Dependence:
    """A uniform prior is only a pair of bounds, wherever the data says more than it does."""
    if not (flat := flat_priors(dependence.priors)):
        return dependence

    def without(names: Container[str]) -> Dependence:
        return replace(
            dependence, priors={n: p for n, p in dependence.priors.items() if n not in names}
        )

    try:
        stds = Solution(curve, weightings, without(flat), loss).influence.covariance.std
    except SympropError:
        return dependence
    return without(
        [n for n, std in zip(curve.parameters.names, stds, strict=True) if std < flat.get(n, 0)]
    )


def _solved(
    curve: Curve,
    weightings: list[Weighting],
    dependence: Dependence,
    loss: Loss | None,
    is_start: bool,
) -> tuple[PenalisedFit, State, Minimum, list[str]]:
    turns: list[tuple[PenalisedFit, State, Minimum]] = []

    def solve(each: Sequence[Weighting]) -> Array:
        fit = PenalisedFit(curve, each, dependence, loss, is_start)
        turns[1:] = [(fit, *fit.solve(turns[-1][1].x if turns else None))]
        fitted = np.full(len(curve.observed), np.nan)
        fitted[fit.weighting.usable] = fit.fitted(turns[-1][1])
        return fitted

    doubts = []
    if not reweighted(solve, curve, weightings):
        doubts.append(
            "The weights follow the curve, and did not settle. That happens where the curve is "
            "near zero: give them a floor, as in weights='1/(y**2 + 0.01)'."
        )
    fit, state, minimum = turns[-1]
    return fit, *fit.with_less_bias(state, replace(minimum, notes=turns[0][2].notes)), doubts


def columns_of(curve: Curve) -> dict[str, Array]:
    inputs = [name for name in curve.equation.inputs if name in curve.binding.terms]
    return {name: np.array(curve.column(name)) for name in (*inputs, *curve.equation.responses)}


def observations_of(
    fit: PenalisedFit, state: State, errors: LinearisedFit, columns: dict[str, Array]
) -> Observations:
    rows, curve, covariance = fit.rows, fit.curve, replace(errors.covariance, outlying=0.0)
    residuals = state.problem.raw_residuals(state.x)
    if fit.takes_turns or covariance.std.all():
        residuals = Whitening.of(covariance)(residuals)
    index = curve.data.index
    return Observations(
        rows.responses,
        rows.response,
        rows.row,
        rows.observed,
        fit.fitted(state),
        -residuals[: len(rows.row)],
        columns,
        index if index is not None and index.shape == curve.shape else None,
    )
