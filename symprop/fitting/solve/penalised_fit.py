"""The one fit: minimise ‖W·(y − f(x + u, β))‖² + ‖u‖², where W follows from the effects.

With exact inputs and weights that are known up to one scale, that is a single search. Otherwise
it goes by turns. Each linearises the model in the uncertain inputs, at their true values so far,
which makes their errors a part of the residuals' covariance. It then estimates the effects, solves
for the parameters, and moves the inputs to their most probable values. Parameters that differ
between groups are treated as such inputs are. The cost is linear in the rows.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError, listing, row_name
from symprop.fitted.drift import Drift, is_dated, time_unit
from symprop.fitting.effects.autocorrelation import Autocorrelation
from symprop.fitting.effects.base import Effect, with_effects
from symprop.fitting.effects.covariance import ObservedRows, ResidualCovariance, StatedErrors
from symprop.fitting.effects.random_effects import (
    RandomEffect,
    random_parameters,
    require_enough_groups,
)
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.scales import ResidualScale, rounding_errors
from symprop.fitting.effects.whitening import Whitening
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence
from symprop.fitting.problem.errors_in_variables import StatedQuantities
from symprop.fitting.problem.losses import OUTLIER_BEYOND, Loss, ordinary_rows
from symprop.fitting.problem.weighting import Weighting, scatters_apart
from symprop.fitting.solve.minimiser import EPS, newton, polished
from symprop.fitting.solve.objective import Minimum, NoConvergence, Problem
from symprop.linalg import inverse_factor, length
from symprop.progress import track

_MOST_TURNS, _MOST_CLEANINGS = 200, 20
# The last turn's change, in standard errors. Estimated variances and routines have fewer digits.
_SETTLED, _SETTLED_ROUGHLY, _USABLE = 1e-9, 1e-5, 1e-2
_SETTLED_IN_GROUPS = 1e-3
_PATIENCE = 25  # turns without a smaller change, after which random parameters go in circles
# A spread this many times a parameter's size, and its first guess, has run away.
_RUNAWAY = 1e3


@dataclass(frozen=True, eq=False)
class State:
    """The problem as linearised at some parameters and true values."""

    x: Array
    # The residuals' covariance before the effects.
    base: ResidualCovariance
    problem: Problem
    effects: tuple[Effect, ...] = ()
    # For each uncertain input: its true value less its stated one, the part of that which belongs
    # to each row alone, and the curve's slope by it.
    shifts: Sequence[Array] = ()
    own_shifts: Sequence[Array] = ()
    slopes: Sequence[Array] = ()
    # How far the last turn moved, in standard errors.
    change: float = np.inf
    # Observations × parameters: how far each one's group is from the means, if any are random.
    departures: Array | None = None
    is_restricted: bool = True

    @property
    def log_likelihood(self) -> float:
        """It is −∞ unless the turns have settled."""
        return self.linearised().likelihood.logarithm() if self.change < _USABLE else -np.inf

    def linearised(self) -> LinearisedFit:
        problem = self.problem
        residuals, slopes = problem.raw_residuals(self.x), problem.raw_jacobian(self.x)
        return LinearisedFit(
            residuals, slopes, self.base, self.effects, problem.rank_tolerance, self.is_restricted
        )


class PenalisedFit:
    def __init__(
        self,
        curve: Curve,
        each: Sequence[Weighting],
        dependence: Dependence,
        loss: Loss | None = None,
        is_start: bool = False,
    ) -> None:
        """With `is_start`, means will be learned from it, so its turns need not settle."""
        self._is_start = is_start
        self.curve, self.weightings, self.dependence, self.loss = curve, each, dependence, loss
        self.weighting = Weighting.joined(each)
        self.stated = StatedQuantities.of(curve, each, dependence.priors)
        self._with_prior = np.array(
            [curve.parameters.names.index(n) for n in dependence.priors], int
        )
        observations = np.flatnonzero(self.weighting.usable)
        self._base = Problem(curve, observations, self.weighting)
        response, row = np.divmod(observations, max(curve.size, 1))
        self.rows = ObservedRows(
            curve.equation.responses,
            response,
            row,
            self._base.observed,
            self._base.observed,
            levels=tuple(level.codes[row] for level in dependence.levels),
            times=None if dependence.times is None else dependence.times[row],
        )
        self._cov = dependence.covariance_of(observations)
        has_structure = dependence.levels or dependence.times is not None or self._cov is not None
        self.takes_turns = bool(self.stated.every or has_structure or scatters_apart(each))

    def solve(self, near: Array | None = None) -> tuple[State, Minimum]:
        """Search from the user's start, or from a point that is known to be `near` the minimum."""
        if not self.takes_turns:
            problem, stated = self._base, StatedErrors.none(len(self.rows.row))
            minimum = (
                problem.solve(self.loss) if near is None else problem.minimum_from(near, self.loss)
            )
            base = ResidualCovariance(self.rows, 1 / problem.root, stated)
            return State(minimum.x, base, problem), minimum
        if not len(self.rows.row):
            raise SympropError("There is no row to fit. Give rows without missing values.")
        with np.errstate(all="ignore"):
            std, scales = self._scatter()
            rough = self._without_input_errors(std, scales)
            loss = self.loss and replace(self.loss, f_scale=None)
            first = rough.solve(loss) if near is None else rough.minimum_from(near, loss)
            self._require_enough_rows(rough, first, scales)
            state = self._from(first.x, first.residuals, rough, std, scales)
            # Minima that one curve for all groups cannot tell apart may differ in their spreads.
            if near is None and state.departures is not None and not self.curve.is_linear:
                for rival in rough.rivals_of(first):
                    with contextlib.suppress(SympropError):
                        other = self._from(rival.x, rival.residuals, rough, std, scales)
                        state = other if other.log_likelihood > state.log_likelihood + 1 else state
        minimum = state.problem.minimum_from(state.x, self._whitened_loss(state))
        if state.change > _USABLE and self._is_start:
            doubt = (
                "The specimens differ too widely for constant means, so the summary's values are "
                "rough, and the residuals were not checked. Predictions use the learned means."
            )
            minimum = replace(minimum, doubts=(*minimum.doubts, doubt))
        if state.change > _USABLE and not minimum.doubts:
            cause = (
                "its weights and its inputs' true values keep changing. The inputs' errors may be "
                "too large for so curved a model. Start nearer the answer, or check the model and "
                "those errors"
                if state.departures is None
                else "the groups' own parameters keep changing. Start nearer the answer, name "
                "fewer in random, or fit the logarithms of positive ones"
            )
            raise NoConvergence(
                f"The fit of {listing(self.curve.equation.responses)} did not converge: near "
                f"{self.curve.shown(state.x)}, {cause}."
            )
        return replace(state, x=minimum.x), replace(minimum, notes=first.notes)

    def _from(self, x: Array, whitened: Array, rough: Problem, std: Array, scales: Array) -> State:
        """Take turns from a minimum of the rough problem."""
        base = ResidualCovariance(self.rows, std, StatedErrors.none(len(std)))
        base = base.with_slopes(self.curve.parameters.names, rough.raw_jacobian(x))
        effects = self._first_guess(base, scales, rough.raw_residuals(x)[: len(std)])
        zeros = [np.zeros(len(input_.value)) for input_ in self.stated.inputs]
        departures = np.zeros((len(std), len(x))) if random_parameters(effects) else None
        state = State(x, base, rough, effects, zeros, zeros, departures=departures)
        state = self._linearised(replace(state, is_restricted=self.dependence.is_restricted))
        state = self._settled(self._without_outliers(state, whitened) or state)
        # Outliers hide others, until the variances are estimated without them.
        for _ in range(_MOST_CLEANINGS):
            if not (cleaner := self._without_outliers(state, state.problem.residuals(state.x))):
                break
            state = self._settled(cleaner)
        return state

    def with_less_bias(self, state: State, minimum: Minimum) -> tuple[State, Minimum]:
        """Move the means by one step of Laplace's approximation, if that matters.

        The turns take each group's slopes as given, though they change with the means. The bias
        from that is a small share of a spread, but many standard errors if the groups are many.
        The step removes about half of it.
        """
        is_plain = not (minimum.doubts or minimum.at_bound.any() or self.curve.parameters.penalised)
        if state.departures is None or self.curve.is_linear or not is_plain:
            return state, minimum
        factor = inverse_factor(minimum.jacobian, state.problem.rank_tolerance)[0]
        rest = state.departures - self._most_probable_departures(state, state.x)

        def at(x: Array) -> State:
            departures = rest + self._most_probable_departures(state, x)
            return self._linearised(replace(state, x=x, departures=departures))

        def determinant(step: Array) -> float:
            return at(state.x + step).problem.whitening.log_determinant

        with contextlib.suppress(SympropError), np.errstate(all="ignore"):
            # In standard errors. Below half of one, the figures stay those of nlme.
            shift = np.array([determinant(-h) - determinant(h) for h in factor.T / 100]) * 25
            if (share := min(2 * length(shift) - 1, 1)) > 0:
                parameters = self.curve.parameters
                moved = at((state.x + share * factor @ shift).clip(parameters.low, parameters.high))
                note = (
                    "The law bends within the spread between groups. The means allow for that by "
                    f"Laplace's approximation, which moves them by {share * length(shift):.1f} "
                    "standard errors."
                )
                if np.isfinite(moved.problem.residuals(moved.x)).all():
                    return moved, replace(minimum, x=moved.x, notes=(*minimum.notes, note))
        return state, minimum

    def _scatter(self) -> tuple[Array, Array]:
        """Each observation's scatter at a scale of 1, and each response's unknown scale, from 1."""
        is_stated = [self._is_stated(response) for response in range(len(self.weightings))]
        # Autocorrelation is scatter beyond what the data states.
        scatters = ~np.array(is_stated) | (self.rows.times is not None)
        estimated = scatters & [not weighting.is_absolute for weighting in self.weightings]
        scales = estimated * (1 if self.weighting.kind == "weights" else estimated.cumsum())
        return scatters[self.rows.response] / self._base.root, scales

    def _scaled(self, scales: Array, values: Array, size: Callable[[Array], float]) -> list[Effect]:
        """The effect of the unknown scales, each as the `size` of its observations' values."""
        numbers = scales[self.rows.response]
        sizes = tuple(size(values[numbers == number + 1]) for number in range(scales.max()))
        return [ResidualScale(sizes, scales)] if sizes else []

    def _is_stated(self, response: int) -> bool:
        """Whether its own uncertainty is known from its column or from cov."""
        name, rows = self.rows.responses[response], self.rows.row[self.rows.response == response]
        if not rows.size:
            raise SympropError(f"The response {name!r} has no row to fit. Drop its column.")
        kind, is_uncertain = self.weightings[response].kind, self.curve.has_uncertain_column(name)
        given = [option for option in (kind, "" if self._cov is None else "cov") if option]
        # A common scale factor alone leaves the scatter still to be estimated.
        is_stated = is_uncertain and (
            self.stated.lefts[response].own[rows].any()
            or np.linalg.matrix_rank(self.stated.lefts[response].shared[rows]) == len(rows)
        )
        if is_stated or (is_uncertain and given != ["weights"]):
            given.insert(0, "the uncertainty of its column")
        if len(given) > 1:
            raise SympropError(
                f"The errors of the response {name!r} would count twice: through {given[0]}, and "
                f"through {given[1]}. State them in one way."
            )
        return bool(is_stated) or self._cov is not None

    def _first_guess(
        self, base: ResidualCovariance, scales: Array, residuals: Array
    ) -> tuple[Effect, ...]:
        """The effects that the options ask for, as if the scatter explained the residuals."""
        sizes = np.maximum(abs(residuals), rounding_errors(self.rows)) / base.std
        effects = self._scaled(scales, sizes, lambda own: length(own) / len(own) ** 0.5)
        scaled = with_effects(base, effects)
        if not scaled.std.all():  # the rows' errors are stated, and not yet linearised
            scaled = replace(scaled, std=np.full(len(sizes), length(residuals) / len(sizes) ** 0.5))
        for depth, level in enumerate(self.dependence.levels):
            effects.append(
                RandomEffect.first_guess(depth, level.columns, scaled, residuals, level.random)
            )
        if self.rows.times is not None:
            data, column = self.curve.data, self.dependence.time_column
            in_unit = (time_unit(data, column), is_dated(data[column])) if column else ()
            effects.append(
                Autocorrelation.first_guess(self.rows, residuals, Drift(1, 0, column, *in_unit))
            )
        return tuple(effects)

    def fitted(self, state: State) -> Array:
        """Return the right sides at the stated columns, and at the constants' fitted values."""
        pairs = zip(self.stated.inputs, state.shifts, strict=True)
        shifts = [shift * input_.is_scalar for input_, shift in pairs]
        return self.moved(shifts, state.departures).fitted(state.x)

    def moved(self, shifts: Sequence[Array], departures: Array | None) -> Problem:
        """Return the bare problem at these true inputs and groups' own parameters."""
        base, none = self._base, self._with_prior[:0]
        return base.adjusted(base.whitening, shifts, base.observed, none, departures=departures)

    def _without_input_errors(self, std: Array, scales: Array) -> Problem:
        """The problem with rough weights that need no slopes, since the start may be far off."""
        base, rows, weighted = self._base, self.rows, self._base.observed * self._base.root
        effects = self._scaled(scales, weighted, lambda own: own.std() or abs(own).max() or 1)
        nothing = np.zeros((len(std), self.stated.widths[1]))
        stated = StatedErrors(nothing[:, :0], nothing, self.stated.prior_loadings)
        std = with_effects(ResidualCovariance(rows, std, stated), effects).std.copy()
        for response, left in self.stated.lefts.items():
            own = rows.response == response
            std[own] = np.hypot(std[own], left.std[rows.row[own]])
        if self._cov is not None:
            std = np.sqrt(self._cov.diagonal())
        std = np.where(std > 0, std, np.nan_to_num(std).max() or 1)
        whitening = Whitening.of(ResidualCovariance(rows, std, stated))
        return base.adjusted(whitening, (), self._targets(0), self._with_prior, _unit(effects))

    def _targets(self, offset: Array | float) -> Array:
        priors = [prior.value for prior in self.stated.priors.values()]
        return np.concatenate([self._base.observed + offset, *priors])

    def _require_enough_rows(self, problem: Problem, minimum: Minimum, scales: Array) -> None:
        rows, count = self.rows, len(self.rows.row)
        basis = minimum.jacobian @ inverse_factor(minimum.jacobian, problem.rank_tolerance)[0]
        spare = 1 - np.square(basis[:count]).sum(axis=1)
        for mask in np.arange(1, scales.max() + 1)[:, None] == scales:
            if spare[mask[rows.response]].sum() < 1e-6:
                raise SympropError(
                    f"The scatter of {listing(np.array(rows.responses)[mask].tolist())} cannot be "
                    "estimated: its rows leave no degrees of freedom. Add rows, or state sigma."
                )
        if rows.levels:
            slopes = problem.raw_jacobian(minimum.x)[:count]
            require_enough_groups(rows, slopes, problem.rank_tolerance, scales > 0)

    def _whitened_loss(self, state: State) -> Loss | None:
        loss = self.loss
        return loss and loss.at(
            loss.f_scale / _unit(state.effects) if loss.f_scale else loss.tuning
        )

    def _without_outliers(self, state: State, whitened: Array) -> State | None:
        """Under a robust loss, outliers get a variance too large to inflate an effect."""
        if not self.loss:
            return None
        count, was_outlier = len(self.rows.row), np.not_equal(state.base.outlying, 0)
        std = self._row_std(replace(state, base=replace(state.base, outlying=0.0)))
        # A row that only looked like one, beside a true one or a far mean, counts again.
        is_far = abs(self.fitted(state) - self.rows.observed) > OUTLIER_BEYOND * std
        is_outlier = np.where(was_outlier, is_far, ~ordinary_rows(whitened[:count], len(state.x)))
        if (is_outlier == was_outlier).all() or is_outlier.sum() > count / 2:
            return None
        outlying = is_outlier * (1e3 * state.problem.raw_residuals(state.x)[:count]) ** 2
        return self._linearised(replace(state, base=replace(state.base, outlying=outlying)))

    def _linearised(self, state: State) -> State:
        """The same state, with the slopes, stated errors and problem that follow from it."""
        rows, x, moved = self.rows, state.x, self.moved(state.shifts, state.departures)
        own, shared = (np.zeros((len(rows.row), width)) for width in self.stated.widths)
        offset, slopes = np.zeros(len(rows.row)), moved.input_slopes(x)
        for index, (input_, shift) in enumerate(zip(self.stated.inputs, state.shifts, strict=True)):
            # A row that is exact needs no slope, and may have none.
            slope = slopes[index] = np.where(input_.pick(input_.std, rows.row), slopes[index], 0)
            own += slope[:, None] * input_.pick(input_.own, rows.row)
            change = input_.pick(state.own_shifts[index], rows.row)
            shared += slope[:, None] * input_.shared_at(rows.row, change)
            offset += slope * input_.pick(shift, rows.row)
        for response, left in self.stated.lefts.items():
            here = rows.response == response
            change = (moved.fitted(x) - rows.observed)[here]
            own[here] -= left.own[rows.row[here]]
            shared[here] -= left.shared_at(rows.row[here], change)
        if not (np.isfinite(offset).all() and np.isfinite(own).all() and np.isfinite(shared).all()):
            row = rows.row[np.isfinite(offset + own.sum(axis=1) + shared.sum(axis=1)).argmin()]
            raise NoConvergence(
                f"In {row_name(row)}, the model has no finite slope by an uncertain input, at "
                f"{self.curve.shown(x)}. Give that row's input as exact, or drop the row."
            )
        stated = StatedErrors(own, shared, self.stated.prior_loadings, self._cov, self.stated.sums)
        base = replace(state.base, stated=stated)
        if state.departures is not None:
            jacobian = moved.raw_jacobian(x)
            base = base.with_slopes(self.curve.parameters.names, jacobian)
            offset += np.vecdot(jacobian, state.departures)
        whitening = Whitening.of(with_effects(base, state.effects))
        problem = self._base.adjusted(
            whitening,
            state.shifts,
            self._targets(offset),
            self._with_prior,
            _unit(state.effects),
            state.departures,
        )
        return replace(state, slopes=slopes, base=base, problem=problem)

    def _settled(self, state: State, held: int | None = None) -> State:
        """Take turns until nothing moves. With a parameter `held`, the effects stay too."""
        estimates = bool(state.effects) and held is None
        is_rough = estimates or self.curve.has_routines or held is not None or self.loss
        tolerance = _SETTLED_ROUGHLY if is_rough else _SETTLED
        steps = [np.zeros_like(shift) for shift in state.shifts]
        paces = [np.ones_like(shift) for shift in state.shifts]
        if state.departures is not None:
            tolerance = _SETTLED_IN_GROUPS
        first, last_move, pace, curvature = state, np.zeros(len(self.rows.row)), 1.0, None
        calmest = np.inf, 0, replace(state, change=np.inf)
        for turn in track(range(_MOST_TURNS), "Fitting"):
            if estimates:
                effects, curvature = state.linearised().likelihood.best(curvature)
                state = self._linearised(replace(state, effects=effects))
            x, change = self._parameters(state, held, tolerance / 100)
            shifts, own_shifts = self._most_probable(state, x)
            for index, (input_, old) in enumerate(
                zip(self.stated.inputs, state.shifts, strict=True)
            ):
                step = shifts[index] - old
                # A value that swings to and fro takes shorter steps.
                paces[index] /= 1 + (step * steps[index] < -0.5 * steps[index] ** 2)
                steps[index], shifts[index] = step, old + paces[index] * step
                noise = 8 * EPS * abs(input_.value)
                change = max(change, np.nan_to_num((abs(step) - noise) / input_.std).max())
            shifts = self._within_domain(x, state, shifts)
            if state.departures is not None:
                self._require_bounded_spreads(first, state)
                step = self._most_probable_departures(state, x) - state.departures
                move = np.vecdot(step, state.problem.raw_jacobian(x)[: len(step)])
                move /= self._row_std(state)
                swings = move @ last_move < -0.5 * last_move @ last_move
                pace, last_move = pace / 2 if swings else min(1.25 * pace, 1), move
                change = max(change, length(move) / len(move) ** 0.5)
                state = self.towards(replace(state, x=x), pace * step)
            state = self._linearised(
                replace(state, x=x, shifts=shifts, own_shifts=own_shifts, change=change)
            )
            if change < (tolerance if turn < _MOST_TURNS // 4 else 1e-3):
                return state
            calmest = (change, turn, state) if change < calmest[0] else calmest
            if state.departures is not None and turn > calmest[1] + _PATIENCE:
                break
        return calmest[2]

    def _parameters(self, state: State, held: int | None, tolerance: float) -> tuple[Array, float]:
        """The minimum under this state's weights, and its distance in standard errors."""
        problem, is_held = state.problem, np.arange(len(state.x)) == held
        objective = problem.holding(is_held, state.x, self._whitened_loss(state))
        if not (others := state.x[~is_held]).size:
            return state.x, 0.0
        best = newton(objective, others)
        best = best if problem.l1.any() else polished(objective, best, tolerance)
        if problem.l1.any() or not best.is_within(1e-3):
            best = problem.search(objective, best.x)[0]
        moved = length(objective.jacobian(best.x) @ (best.x - others)) - best.rounding
        return best.x if held is None else np.insert(best.x, held, state.x[held]), moved

    def _most_probable(self, state: State, x: Array) -> tuple[list[Array], list[Array]]:
        """The inputs' shifts, and their rows' own parts, given the residuals at `x`."""
        problem = state.problem
        pull = -problem.whitening.transposed(problem.residuals(x))[:, None]
        own, shared = state.base.stated.loadings(self.rows.row, self.curve.size, pull)
        shifts, own_shifts = [], []
        for input_, change in zip(self.stated.inputs, state.own_shifts, strict=True):
            rows = np.arange(len(change))
            own_shifts.append((input_.own * own[rows, :, 0]).sum(axis=1))
            shifts.append(own_shifts[-1] + input_.shared_at(rows, change) @ shared[:, 0])
        return shifts, own_shifts

    def _most_probable_departures(self, state: State, x: Array) -> Array:
        problem, names = state.problem, self.curve.parameters.names
        pull = -problem.whitening.transposed(problem.residuals(x))[: len(self.rows.row)]
        departures = np.zeros((len(pull), len(names)))
        for effect in random_parameters(state.effects):
            is_named = np.array(effect.names)[:, None] == np.array(names)
            departures += effect.most_probable(state.base, pull) @ is_named
        return departures

    def _row_std(self, state: State) -> Array:
        return np.sqrt(with_effects(state.base, state.effects).own_variance)

    def towards(self, state: State, step: Array) -> State:
        """Move each group's parameters by `step`, or as far along it as its slopes hold."""
        assert state.departures is not None
        here, std = self.moved(state.shifts, state.departures), self._row_std(state)
        groups = max(self.rows.groups, key=lambda groups: len(groups.sizes))
        curve, slopes = here.fitted(state.x), here.raw_jacobian(state.x)
        for _ in range(30):
            change = np.vecdot(slopes, step)
            miss = (
                self.moved(state.shifts, state.departures + step).fitted(state.x) - curve - change
            )
            holds = groups.sum((miss / std) ** 2) <= 1 + groups.sum((change / std) ** 2) / 4
            if holds.all():
                break
            step = np.where(holds[groups.codes, None], step, step / 2)
        return self._linearised(replace(state, departures=state.departures + step))

    def _require_bounded_spreads(self, first: State, state: State) -> None:
        sizes = dict(zip(self.curve.parameters.names, abs(first.x), strict=True))
        pairs = zip(random_parameters(first.effects), random_parameters(state.effects), strict=True)
        for before, effect in pairs:
            for name, old, new in zip(effect.names, before.stds, effect.stds, strict=True):
                if not new <= _RUNAWAY * (old + sizes.get(name, np.inf)):
                    raise NoConvergence(
                        f"The spread of {name!r} between groups runs away, to {new:.3g}: the "
                        "curves of some groups no longer respond to it. Leave it out of random, "
                        "or write the law without a transform that levels off."
                    )

    def _within_domain(self, x: Array, state: State, new: list[Array]) -> list[Array]:
        """Shorten the steps that lead to where the model has no value."""
        for _ in range(30 if new else 0):
            bad = np.zeros(self.curve.size, dtype=bool)
            bad[self.rows.row[~np.isfinite(self.moved(new, state.departures).fitted(x))]] = True
            if not bad.any():
                break
            new = [
                np.where(input_.is_scalar or bad, (before + after) / 2, after)
                for input_, before, after in zip(self.stated.inputs, state.shifts, new, strict=True)
            ]
        return new

    def refitted(self, best: State, held: int, x: Array) -> tuple[float, Array]:
        """Return the least misfit with one parameter held as in `x`, and all their values."""
        with contextlib.suppress(SympropError):
            if np.isfinite(best.problem.residuals(x)).all():
                state = replace(best, x=x)
                if self.takes_turns:
                    state = self._settled(state, held)
                x = self._parameters(state, held, _SETTLED_ROUGHLY)[0]
                return length(state.problem.residuals(x)), x
        return np.nan, x


def _unit(effects: Sequence[Effect]) -> float:
    """The standard deviation at weight 1, if all responses have one."""
    scales = [effect for effect in effects if isinstance(effect, ResidualScale)]
    return scales[0].values[0] if len(scales) == 1 and (scales[0].responses == 1).all() else 1.0
