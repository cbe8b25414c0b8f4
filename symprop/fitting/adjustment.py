"""Least squares where the weights depend on the answer.

The true values of uncertain inputs, and the scatter's variances, are unknown too. They are found
by turns. Each turn linearises the model in the uncertain inputs, at their values so far, which
makes their errors a part of the residuals' covariance. It then estimates the variances, solves
for the parameters, and moves the inputs to their most probable values. The turns end at the
joint minimum over parameters and true values, at a cost that is linear in the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError, listing, row_name
from symprop.fitting.covariance import inverse_factor
from symprop.fitting.curve import Curve
from symprop.fitting.dependence import Dependence
from symprop.fitting.problem import Minimum, NoConvergence, Problem
from symprop.fitting.solver import EPS, length, minimise, polished
from symprop.fitting.uncertain import Uncertain, describe_errors
from symprop.fitting.variances import Likelihood, ScatterModel, Variances
from symprop.fitting.weighting import Weighting, scatters_apart
from symprop.fitting.whitening import StatedErrors

_MOST_TURNS = 200
# The last turn's change, in standard errors. Estimated variances and routines have fewer digits.
_SETTLED, _SETTLED_ROUGHLY, _USABLE = 1e-9, 1e-5, 1e-2


def needs_adjustment(curve: Curve, each: Sequence[Weighting], dependence: Dependence) -> list[str]:
    """What makes this more than a fit with given weights, for a message. Empty if nothing does."""
    causes = dependence.options
    if curve.uncertain_inputs or any(left.uncertain for left in curve.measured):
        causes.append("uncertain data")
    if scatters_apart(each):
        causes.append("a scatter for each response")
    return causes


@dataclass(frozen=True, eq=False)
class State:
    """The problem as linearised at some parameters and true values."""

    x: Array
    # For each uncertain input: its true value less its stated one, and the part of that which
    # belongs to each row alone.
    shifts: list[Array]
    own_shifts: list[Array]
    slopes: list[Array]
    stated: StatedErrors
    variances: Variances
    problem: Problem
    # How far the last turn moved, in standard errors.
    change: float = np.inf


class Adjustment:
    def __init__(self, curve: Curve, each: Sequence[Weighting], dependence: Dependence) -> None:
        self.curve, self.dependence = curve, dependence
        places = [place for place, left in enumerate(curve.measured) if left.uncertain]
        terms = [*curve.uncertain_inputs, *(curve.measured[place] for place in places)]
        found = iter(describe_errors([*terms, *dependence.prior_terms()], curve.shape))
        self.inputs = [next(found) for _ in curve.uncertain_inputs]
        self.lefts = {place: next(found) for place in places}
        self.priors = dict(zip(dependence.priors, found, strict=True))
        for name, prior in self.priors.items():
            if not prior.std[0] > 0:
                raise SympropError(
                    f"The prior of {name!r} has no finite, positive uncertainty. Give it one, or "
                    f"take {name!r} out of start and define it as a constant."
                )
        self._with_prior = np.array([curve.parameters.names.index(n) for n in self.priors], int)
        every = [*self.inputs, *self.lefts.values(), *self.priors.values()]
        self._widths = (every[0].own.shape[1], every[0].shared.shape[1]) if every else (0, 0)

        weighting = Weighting.joined(each)
        if not len(usable := np.flatnonzero(weighting.usable)):
            raise SympropError("There is no row to fit. Give rows without missing values.")
        observations, self.layout, self.time_step = dependence.arranged(
            usable, curve.size, rows_together=self._widths[0] > 0
        )
        self._cov = dependence.covariance_of(observations)
        self._base = Problem(curve, observations, weighting)
        # Whether each response's own uncertainty is known from the data or from cov.
        self.is_stated = [self._is_stated(place, own) for place, own in enumerate(each)]
        self.scatter = self._scatter_model(each)

    def _is_stated(self, place: int, weighting: Weighting) -> bool:
        name, rows = self.curve.equation.responses[place], self.rows_of(place)
        if not rows.size:
            raise SympropError(f"The response {name!r} has no row to fit. Drop its column.")
        is_uncertain = self.curve.has_uncertain_column(name)
        given = [weighting.kind] * bool(weighting.kind) + ["cov"] * (self._cov is not None)
        # A common scale factor alone leaves the scatter still to be estimated.
        is_stated = is_uncertain and (
            self.lefts[place].own[rows].any()
            or np.linalg.matrix_rank(self.lefts[place].shared[rows]) == len(rows)
        )
        if is_stated or (is_uncertain and given != ["weights"]):
            given.insert(0, "the uncertainty of its column")
        if len(given) > 1:
            raise SympropError(
                f"The errors of the response {name!r} would count twice: through {given[0]}, and "
                f"through {given[1]}. State them in one way."
            )
        return bool(is_stated) or self._cov is not None

    def rows_of(self, response: int) -> Array:
        return np.asarray(self.layout.row[self.layout.response == response])

    def common_uncertainty(self, response: int) -> float | None:
        """That of a stated response, if it is the same in all rows and no rows share any of it."""
        left, rows = self.lefts.get(response), self.rows_of(response)
        if left is None or left.shared[rows].any():
            return None
        stds = left.std[rows]
        return float(stds[0]) if np.ptp(stds) <= 1e-12 * stds[0] else None

    def fitted(self, state: State) -> Array:
        """The right sides at the stated columns, and at the constants' fitted values."""
        shifts = [
            shift * own.is_scalar for own, shift in zip(self.inputs, state.shifts, strict=True)
        ]
        return self._moved(shifts).fitted(state.x)

    def _moved(self, shifts: list[Array]) -> Problem:
        base = self._base
        return base.adjusted(base.whitening, shifts, base.observed, self._with_prior[:0])

    def _scatter_model(self, each: Sequence[Weighting]) -> ScatterModel:
        # Autocorrelation is scatter beyond what the data states.
        scatters = ~np.array(self.is_stated) | (self.layout.lag is not None)
        estimated = scatters & [not own.is_absolute for own in each]
        scales = [own for own in np.diag(estimated) if own.any()]
        if scales and any(own.kind == "weights" for own in each):
            scales = [estimated]
        base, response = self._base, self.layout.response
        sizes = np.bincount(response, abs(base.observed)) / np.bincount(response)
        rounding = 64 * EPS * np.where(sizes > 0, sizes, 1)[response]
        return ScatterModel(self.layout, scatters[response] / base.root, scales, rounding)

    def solve(self) -> tuple[State, Minimum]:
        with np.errstate(all="ignore"):
            rough = self._without_input_errors()
            first = rough.solve(None)
            residuals = rough.raw_residuals(first.x)[: len(self.layout.row)]
            self._require_enough_rows(rough, first)
            guess = self.scatter.first_guess(residuals, len(self.curve.rights))
            zeros = [np.zeros(len(own.value)) for own in self.inputs]
            state = self._settled(self._linearised(first.x, zeros, zeros, guess))
        minimum = state.problem.minimum_from(state.x)
        if state.change > _USABLE and not minimum.doubts:
            raise NoConvergence(
                f"The fit of {listing(self.curve.equation.responses)} did not converge: near "
                f"{self.curve.shown(state.x)}, its weights and its inputs' true values keep "
                "changing. The inputs' errors may be too large for so curved a model. Start "
                "nearer the answer, or check the model and those errors."
            )
        return replace(state, x=minimum.x), replace(minimum, notes=first.notes)

    def _without_input_errors(self) -> Problem:
        """The problem with rough weights that need no slopes, since the start may be far off."""
        base, layout = self._base, self.layout
        scale = np.ones(len(self.curve.rights))
        for responses in self.scatter.scales:
            own = responses[layout.response]
            weighted = base.observed[own] * base.root[own]
            scale[responses] = weighted.std() or abs(weighted).max() or 1
        deviation = self.scatter.deviation * scale[layout.response]
        for place, left in self.lefts.items():
            own = layout.response == place
            deviation[own] = np.hypot(deviation[own], left.std[layout.row[own]])
        if self._cov is not None:
            deviation = np.sqrt(self._cov.diagonal())
        deviation = np.where(deviation > 0, deviation, np.nan_to_num(deviation).max() or 1)
        alone = ScatterModel(
            replace(layout, group_starts=None, previous=None), deviation, [], deviation
        )
        nothing = np.zeros((len(deviation), self._widths[1]))
        whitening = alone.whitening(
            Variances(np.ones_like(scale), 0 * scale),
            StatedErrors(nothing[:, :0], nothing, self._prior_loadings()),
        )
        return base.adjusted(whitening, (), self._targets(0), self._with_prior)

    def _targets(self, offset: Array | float) -> Array:
        priors = [prior.value for prior in self.priors.values()]
        return np.concatenate([self._base.observed + offset, *priors])

    def _prior_loadings(self) -> Array:
        rows = [-prior.shared for prior in self.priors.values()]
        return np.vstack([np.zeros((0, self._widths[1])), *rows])

    def _require_enough_rows(self, problem: Problem, minimum: Minimum) -> None:
        layout, names = self.layout, self.curve.equation.responses
        basis = minimum.jacobian @ inverse_factor(minimum.jacobian, problem.rank_tolerance)[0]
        spare = 1 - np.square(basis[: len(layout.row)]).sum(axis=1)
        for responses in self.scatter.scales:
            if spare[responses[layout.response]].sum() < 1e-6:
                raise SympropError(
                    f"The scatter of {listing(np.array(names)[responses].tolist())} cannot be "
                    "estimated: its rows leave no degrees of freedom. Add rows, or state sigma."
                )
        if layout.group_starts is None:
            return
        slopes = problem.raw_jacobian(minimum.x)
        group = np.searchsorted(layout.group_starts, np.arange(len(layout.row)), side="right")
        for place, name in enumerate(names):
            own = np.flatnonzero(layout.response == place)
            _, first, member = np.unique(group[own], return_index=True, return_inverse=True)
            span = slopes[own] @ inverse_factor(slopes[own], problem.rank_tolerance)[0]
            # Parameters that only tell groups apart use up the groups' degrees of freedom.
            within = int(np.linalg.matrix_rank(span - span[first][member], 1e-8))
            if len(first) < 3 or len(first) - (span.shape[1] - within) < 2:
                raise SympropError(
                    f"groups has {len(first)} groups for {name!r}, too few to estimate the "
                    "scatter between them. Give more groups, or fit an offset for each with "
                    "fit_groups(..., shared=...)."
                )
            if len(own) - len(first) <= within and any(s[place] for s in self.scatter.scales):
                raise SympropError(
                    f"The groups have too few rows each to tell the scatter of {name!r} within "
                    "them from that between them. Leave groups out, or state sigma."
                )

    def _linearised(
        self, x: Array, shifts: list[Array], own_shifts: list[Array], variances: Variances
    ) -> State:
        layout, base = self.layout, self._base
        moved = self._moved(shifts)
        own, shared = (np.zeros((len(layout.row), width)) for width in self._widths)
        offset, slopes = np.zeros(len(layout.row)), moved.input_slopes(x)
        for place, (input_, shift) in enumerate(zip(self.inputs, shifts, strict=True)):
            # A row that is exact needs no slope, and may have none.
            slope = slopes[place] = np.where(input_.pick(input_.std, layout.row), slopes[place], 0)
            own += slope[:, None] * input_.pick(input_.own, layout.row)
            change = input_.pick(own_shifts[place], layout.row)
            shared += slope[:, None] * input_.shared_at(layout.row, change)
            offset += slope * input_.pick(shift, layout.row)
        for place, left in self.lefts.items():
            here = layout.response == place
            change = (moved.fitted(x) - base.observed)[here]
            own[here] -= left.own[layout.row[here]]
            shared[here] -= left.shared_at(layout.row[here], change)
        if not (np.isfinite(offset).all() and np.isfinite(own).all() and np.isfinite(shared).all()):
            row = layout.row[np.isfinite(offset + own.sum(axis=1) + shared.sum(axis=1)).argmin()]
            raise NoConvergence(
                f"In {row_name(row)}, the model has no finite slope by an uncertain input, at "
                f"{self.curve.shown(x)}. Give that row's input as exact, or drop the row."
            )
        stated = StatedErrors(own, shared, self._prior_loadings(), self._cov)
        whitening = self.scatter.whitening(variances, stated)
        problem = base.adjusted(whitening, shifts, self._targets(offset), self._with_prior)
        return State(x, shifts, own_shifts, slopes, stated, variances, problem)

    def likelihood(self, state: State) -> Likelihood:
        problem = state.problem
        slopes = problem.raw_jacobian(state.x)
        basis = slopes @ inverse_factor(problem.whitening(slopes), problem.rank_tolerance)[0]
        residuals = problem.raw_residuals(state.x)
        return Likelihood(self.scatter, state.stated, residuals, basis, state.variances)

    def _settled(self, state: State, held: int | None = None) -> State:
        """Take turns until nothing moves. With a parameter `held`, the variances stay too."""
        estimates = self.scatter.has_unknowns and held is None
        is_rough = estimates or self.curve.has_routines or held is not None
        tolerance = _SETTLED_ROUGHLY if is_rough else _SETTLED
        steps = [np.zeros_like(shift) for shift in state.shifts]
        paces = [np.ones_like(shift) for shift in state.shifts]
        for turn in range(_MOST_TURNS):
            if estimates:
                variances = self.likelihood(state).best()
                state = self._linearised(state.x, state.shifts, state.own_shifts, variances)
            x, change = self._parameters(state, held)
            shifts, own_shifts = self._most_probable(state, x)
            for place, (input_, old) in enumerate(zip(self.inputs, state.shifts, strict=True)):
                step = shifts[place] - old
                # A value that swings to and fro takes shorter steps.
                paces[place] /= 1 + (step * steps[place] < -0.5 * steps[place] ** 2)
                steps[place], shifts[place] = step, old + paces[place] * step
                noise = 8 * EPS * abs(input_.value)
                change = max(change, np.nan_to_num((abs(step) - noise) / input_.std).max())
            shifts = self._within_domain(x, state.shifts, shifts)
            state = replace(self._linearised(x, shifts, own_shifts, state.variances), change=change)
            if change < (tolerance if turn < _MOST_TURNS // 4 else 1e-3):
                break
        return state

    def _parameters(self, state: State, held: int | None) -> tuple[Array, float]:
        """The minimum under this state's weights, and its distance in standard errors."""
        start, is_held = state.x, np.arange(len(state.x)) == held
        objective, others = state.problem.holding(is_held, start), start[~is_held]
        if not others.size:
            return start, 0.0
        found = polished(objective, others)
        if not found.is_within(1e-3):
            found = minimise(objective, found.x)[0]
        moved = length(objective.jacobian(found.x) @ (found.x - others)) - found.rounding
        return found.x if held is None else np.insert(found.x, held, start[held]), moved

    def _most_probable(self, state: State, x: Array) -> tuple[list[Array], list[Array]]:
        """The inputs' shifts, and their rows' own parts, given the residuals at `x`."""
        problem = state.problem
        pull = -problem.whitening.transposed(problem.residuals(x))
        own, shared = (part[..., 0] for part in self.by_variable(state.stated, pull[:, None]))
        shifts, own_shifts = [], []
        for input_, change in zip(self.inputs, state.own_shifts, strict=True):
            rows = np.arange(len(change))
            own_shifts.append((input_.own * own[rows]).sum(axis=1))
            shifts.append(own_shifts[-1] + input_.shared_at(rows, change) @ shared)
        return shifts, own_shifts

    def by_variable(self, stated: StatedErrors, weights: Array) -> tuple[Array, Array]:
        """The loadings of weighted sums of the residuals, one sum in each column of `weights`.

        They are rows × own variables × sums, and shared variables × sums.
        """
        data, priors = np.split(weights, [len(self.layout.row)])
        own = np.zeros((self.curve.size, self._widths[0], weights.shape[1]))
        if own.size:
            np.add.at(own, self.layout.row, stated.own[:, :, None] * data[:, None, :])
        return own, stated.shared.T @ data + stated.priors.T @ priors

    def _within_domain(self, x: Array, old: list[Array], new: list[Array]) -> list[Array]:
        """Shorten the steps that lead to where the model has no value."""
        for _ in range(30 if new else 0):
            bad = np.zeros(self.curve.size, dtype=bool)
            bad[self.layout.row[~np.isfinite(self._moved(new).fitted(x))]] = True
            if not bad.any():
                break
            new = [
                np.where(input_.is_scalar or bad, (before + after) / 2, after)
                for input_, before, after in zip(self.inputs, old, new, strict=True)
            ]
        return new

    def errors(self, state: State) -> list[tuple[Uncertain, Array]]:
        """Each uncertain quantity, with the residuals' derivatives by it, the priors' included."""
        count, size = len(self.layout.row), len(self.layout.row) + len(self.priors)
        found = [
            (input_, np.pad(slope, (0, size - count)))
            for input_, slope in zip(self.inputs, state.slopes, strict=True)
        ]
        for place, left in self.lefts.items():
            found.append((left, np.pad(-1.0 * (self.layout.response == place), (0, size - count))))
        for place, prior in enumerate(self.priors.values()):
            found.append((prior, -1.0 * (np.arange(size) == count + place)))
        return found


@dataclass(frozen=True, eq=False)
class Profiling:
    """An adjustment at its minimum, from which one parameter at a time is moved."""

    adjustment: Adjustment
    best: State
    curve: Curve

    def refitted(self, place: int, value: float, others: Array) -> tuple[float, Array]:
        x = np.insert(others, place, value)
        try:
            if not np.isfinite(self.best.problem.residuals(x)).all():
                return np.nan, others
            state = self.adjustment._settled(replace(self.best, x=x), held=place)
        except SympropError:
            return np.nan, others
        return length(state.problem.residuals(state.x)), np.delete(state.x, place)
