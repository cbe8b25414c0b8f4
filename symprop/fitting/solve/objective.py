"""One least-squares problem, from its rows to a minimum that has been checked."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array, blocks
from symprop.errors import SympropError, listing
from symprop.fitting.effects.whitening import Whitening
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.losses import NAMED, Loss, median_deviation
from symprop.fitting.problem.start_check import require_sound_start
from symprop.fitting.problem.weighting import Weighting
from symprop.fitting.solve.minimiser import Newton, Objective, minimise, minimise_with_l1, newton
from symprop.fitting.solve.starts import other_starts
from symprop.linalg import column_lengths, inverse_factor, length

# A fit has converged when the minimum is at most this many standard errors away.
_CONVERGED = 1e-3
# Along a direction this much weaker than the best, curvature can halt a search at a true minimum.
_WEAK = 1e-5
_ELEMENTS_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class Minimum:
    x: Array
    # Weighted, but without the loss and the penalties.
    residuals: Array
    jacobian: Array
    at_bound: Array
    loss: Loss | None
    doubts: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @property
    def misfit(self) -> float:
        return length(self.residuals)


class NoConvergence(SympropError):
    """The search ended where there is no minimum."""

    misfit = math.inf  # the length of the residuals there


class Problem:
    """The residuals of some observations, and their least sum of squares.

    A fit to uncertain or correlated data solves a sequence of `adjusted` copies.
    """

    def __init__(
        self,
        curve: Curve,
        observations: Array,
        weighting: Weighting,
        most_evaluations: int | None = None,
    ) -> None:
        weighting.require_valid(observations, curve.size)
        self.curve, self.observations, self.parameters = curve, observations, curve.parameters
        self.root, self.observed = weighting.root[observations], curve.observed[observations]
        self.whitening = Whitening.of_weights(self.root)
        self.rank_tolerance = rank_tolerance(curve)
        # The rows to compute, and where each observation lies among all responses in those rows.
        self._rows, self._places = observations, None
        if len(curve.rights) > 1:
            responses, rows = np.divmod(observations, curve.size)
            self._rows, places = np.unique(rows, return_inverse=True)
            self._places = responses * len(self._rows) + places
        self._columns = curve.columns(self._rows)
        # A prior is one more observation, of a parameter itself.
        self._with_prior, self._targets = np.zeros(0, dtype=int), self.observed
        # Penalties compete with residuals of weight 1, so they follow any estimated scale.
        self.l1, self.l2 = self.parameters.l1, self.parameters.l2
        self.most_evaluations = most_evaluations
        # Parameters × rows: how far each row's group is from the means, if any are random.
        self._departures: Array | None = None

    def adjusted(
        self,
        whitening: Whitening,
        shifts: Sequence[Array],
        targets: Array,
        with_prior: Array,
        scale: float = 1.0,
        departures: Array | None = None,
    ) -> Problem:
        """A copy with the uncertain inputs shifted, and other values for the curve to meet."""
        other = copy.copy(self)
        other.whitening, other._targets, other._with_prior = whitening, targets, with_prior
        other.l1, other.l2 = self.parameters.l1 / scale**2, self.parameters.l2 / scale**2
        other._columns = self.curve.columns(self._rows, shifts) if shifts else self._columns
        if departures is not None:
            other._departures = np.zeros((departures.shape[1], len(self._rows)))
            places = np.searchsorted(self._rows, self.observations % self.curve.size)
            other._departures[:, places] = departures.T
        return other

    def _in_rows(self, x: Array) -> Array:
        return x if self._departures is None else x[:, None] + self._departures

    def _picked(self, responses: list[Array], *trials: int) -> Array:
        shape = *trials, len(self._rows)
        if self._places is None:
            return responses[0] if responses[0].shape == shape else np.full(shape, responses[0])
        table = np.empty((*trials, len(responses), len(self._rows)))
        for response, values in enumerate(responses):
            table[..., response, :] = values
        return table.reshape(*trials, -1)[..., self._places]

    def fitted(self, x: Array) -> Array:
        """The right side of each observation."""
        try:
            return self._picked(self.curve.values(self._in_rows(x), self._columns))
        except SympropError:  # a step left the domain of a Function
            return np.full(len(self.observations), np.nan)

    def raw_residuals(self, x: Array) -> Array:
        return np.asarray(np.concatenate([self.fitted(x), x[self._with_prior]]) - self._targets)

    def raw_jacobian(self, x: Array) -> Array:
        jacobian, count = np.full((len(x), len(self._targets)), np.nan), len(self.observations)
        jacobian[:, count:] = np.eye(len(x))[:, self._with_prior]
        with contextlib.suppress(SympropError):
            every = self.curve.slopes(self._in_rows(x), self._columns)
            for row, slopes in zip(jacobian, every, strict=True):
                row[:count] = self._picked(slopes)
        return jacobian.T

    def input_slopes(self, x: Array) -> list[Array]:
        """Each observation's derivative by each uncertain input."""
        every = self.curve.input_slopes(self._in_rows(x), self._columns)
        return [self._picked(slopes) for slopes in every]

    def residuals(self, x: Array) -> Array:
        return self.whitening(self.raw_residuals(x))

    def residuals_at(self, trials: Array) -> Iterator[Array]:
        """For each row of parameters in turn. One call for several spares a solver its set-up."""
        for some in blocks(len(trials), _ELEMENTS_AT_ONCE // len(self.observations)):
            x = trials[some]
            try:
                fitted = self._picked(self.curve.values(x.T[..., None], self._columns), len(x))
            except SympropError:
                fitted = np.array([self.fitted(own) for own in x])
            raw = np.hstack([fitted, x[:, self._with_prior]]) - self._targets
            yield from self.whitening(raw.T).T

    def jacobian(self, x: Array) -> Array:
        return self.whitening(self.raw_jacobian(x))

    def objective(self, loss: Loss | None = None) -> Objective:
        """A loss and an L2 penalty both become plain squares."""
        parameters, ridge = self.parameters, np.diag(np.sqrt(self.l2))[self.l2 > 0]
        data = slice(len(self.observations))  # a prior is no outlier

        def residuals(x: Array) -> Array:
            whitened = self.residuals(x)
            if loss:
                whitened[data] = loss.softened(whitened[data])[0]
            return np.concatenate([whitened, ridge @ x]) if len(ridge) else whitened

        def jacobian(x: Array) -> Array:
            slopes = self.jacobian(x)
            if loss:
                slopes[data] *= loss.softened(self.residuals(x)[data])[1][:, None]
            return np.vstack([slopes, ridge]) if len(ridge) else slopes

        sizes = abs(self.whitening(self._targets))
        size = float(np.median(sizes)) * len(sizes) ** 0.5 if loss else length(sizes)
        return Objective(
            residuals,
            jacobian,
            parameters.low,
            parameters.high,
            size,
            self.rank_tolerance,
            self.curve.has_solver,
            self.most_evaluations,
        )

    def solve(self, loss: Loss | None) -> Minimum:
        """From the user's start, and if that fails or stalls, from others."""
        if not self._starts_finite():
            require_sound_start(self.curve, self.observations)
        try:
            first = self.minimum_from(self.parameters.start, loss)
        except NoConvergence as failure:
            if found := self._from_other_starts(loss, failure.misfit, "failed"):
                return found
            raise NoConvergence(f"{failure} Other starts were tried, and did no better.") from None
        if self._has_stalled(first):
            found = self._from_other_starts(loss, first.misfit, "stalled")
            return found or replace(first, notes=("Other starts were tried, and did no better.",))
        # Noise has minima of its own, so only a far better one overrules the user's start.
        if self._explains_little(first):
            return self._from_other_starts(loss, first.misfit / 2, "missed the data") or first
        return first

    def _starts_finite(self) -> bool:
        start, rows = self.parameters.start, self.observations % max(self.curve.size, 1)
        columns = [column[rows] for named in self.curve.named_columns for column in named.values()]
        with np.errstate(all="ignore"):
            parts = [self.raw_residuals(start), self.raw_jacobian(start)] if rows.size else [np.nan]
        return all(np.isfinite(part).all() for part in parts) and not np.isinf(columns).any()

    def _from_other_starts(self, loss: Loss | None, to_beat: float, why: str) -> Minimum | None:
        """A loss may have another scale at another point, so plain squares decide."""
        best = None
        with np.errstate(all="ignore"):
            starts = other_starts(self.curve, self.observations, self.root)
        for start in starts:
            with contextlib.suppress(SympropError):
                found = self.minimum_from(start, loss)
                stalled = self._has_stalled(found)
                if found.misfit < to_beat * (1 - 1e-6) and (why == "stalled" or not stalled):
                    best, to_beat = found, found.misfit
                    if not stalled:
                        break
        note = (
            f"The search from {self.curve.shown(self.parameters.start)} {why}, so other starts "
            "were tried. This is the best minimum that they found, and there may be others."
        )
        if best and self.curve.crosses_pole(self.parameters.start, best.x, self._columns):
            doubt = (
                f"The fit ended at {self.curve.shown(best.x)}, across a pole of the law from its "
                "start. Check that the law suits these rows, or set bounds."
            )
            best = replace(best, doubts=(*best.doubts, doubt))
        return best and replace(best, notes=(note,))

    def _explains_little(self, minimum: Minimum) -> bool:
        """Whether a curve that may have other minima does hardly better than a constant."""
        if self.curve.is_linear or self.parameters.penalised or len(self.root) < len(minimum.x) + 5:
            return False
        weights = (self.root / self.root.max()) ** 2
        deviations = self.observed - np.average(self.observed, weights=weights)
        misses = self.fitted(minimum.x) - self.observed
        return length(misses * self.root) > 0.7 * length(deviations * self.root)

    def _has_stalled(self, minimum: Minimum) -> bool:
        """Whether some parameter has lost its hold on the curve, as on a plateau."""
        used = ~self.curve.unused
        if self.parameters.penalised or not 0 < used.sum() < len(minimum.residuals):
            return False
        jacobian = minimum.jacobian[:, used]
        scale = column_lengths(jacobian)
        singular = np.linalg.svd(jacobian / scale, compute_uv=False)
        if minimum.doubts or singular[-1] <= self.rank_tolerance * singular[0]:
            return True
        # A rate so high that its term has died out has a slope, but not one that matters.
        size, start = abs(minimum.x[used]), abs(self.parameters.start[used])
        is_idle = size * scale < 1e-6 * minimum.misfit
        return bool((is_idle & (size > np.where(start, start, 1) / 1000)).any())

    def rivals_of(self, minimum: Minimum) -> Iterator[Minimum]:
        """Yield other minima that are about as good, as when two rates change places."""
        factor = inverse_factor(minimum.jacobian, self.rank_tolerance)[0]
        stds = column_lengths(factor.T) * minimum.misfit / len(minimum.residuals) ** 0.5
        for start in other_starts(self.curve, self.observations, self.root):
            is_near = (abs(start - minimum.x) < 3 * stds).all()
            if is_near or not length(self.residuals(start)) < 1.1 * minimum.misfit:
                continue
            with contextlib.suppress(SympropError):
                found = self.minimum_from(start, minimum.loss)
                if (abs(found.x - minimum.x) > 3 * stds).any() and not self._has_stalled(found):
                    yield found

    def minimum_from(self, x: Array, loss: Loss | None = None) -> Minimum:
        with np.errstate(all="ignore"):
            if loss:
                x, loss = self._robust_start(x, loss)
            objective = self.objective(loss)
            found, ended = self.search(objective, x)
            is_there = found.is_within(_CONVERGED)
            doubts = () if is_there else (self._explain_nonconvergence(objective, found, ended),)
            residuals, jacobian = self.residuals(found.x), self.jacobian(found.x)
        if not (jacobian.any() or self.parameters.penalised or self.curve.unused.all()):
            raise self._failure(found, "no row responds to any parameter there")
        # Where the slope is infinite at a bound, a parameter ends just short of it.
        bounds = objective.low, objective.high
        at_bound = np.any([end == bound for end in (found.x, found.target) for bound in bounds], 0)
        return Minimum(found.x, residuals, jacobian, at_bound, loss, doubts)

    def search(self, objective: Objective, start: Array) -> tuple[Newton, bool]:
        if self.l1.any():
            return minimise_with_l1(objective, self.l1, start)
        return minimise(objective, start)

    def _robust_start(self, x: Array, loss: Loss) -> tuple[Array, Loss]:
        """A convex loss finds the scale, and a start from which any loss sees the outliers."""
        convex = Loss("soft_l1", *NAMED["soft_l1"])
        if loss.f_scale:
            return self.search(self.objective(convex.at(loss.f_scale)), x)[0].x, loss
        # Where most rows fit exactly, the scale would otherwise shrink for ever.
        floor = 1e-12 * (float(np.median(abs(self.observed * self.root))) or length(self.root))
        deviation = max(median_deviation(self.residuals(x), len(x)), floor)
        for turn in range(100):
            objective = self.objective(convex.at(convex.tuning * deviation))
            # After the first search, one step for each new scale keeps up with the minimum.
            here = newton(objective, x)
            keeps_up = turn > 0 and length(objective.residuals(here.target)) <= here.misfit
            x = here.target if keeps_up else minimise(objective, x)[0].x
            earlier, deviation = deviation, max(median_deviation(self.residuals(x), len(x)), floor)
            if abs(deviation - earlier) < 1e-3 * deviation and here.is_within(0.01):
                break
        return x, loss.at(loss.tuning * deviation)

    def _explain_nonconvergence(self, objective: Objective, found: Newton, ended: bool) -> str:
        """Why a point that fails the test may be a minimum all the same. Otherwise, an error."""
        where = self.curve.shown(found.x)
        if not np.isfinite(found.reach):
            cause = "the model or its slope is not finite there"
        elif not ended:
            cause = (
                "it was still moving at the limit of evaluations, so a parameter may be unbounded"
            )
        elif newton(objective, found.x, _WEAK).is_within(_CONVERGED):
            jacobian = objective.jacobian(found.x)
            _, singular, directions = np.linalg.svd(
                jacobian / column_lengths(jacobian), full_matrices=False
            )
            weak = np.linalg.norm(directions[singular < _WEAK * singular[0]], axis=0) > 0.01
            return (
                f"The parameters {listing(self.parameters.chosen(weak))} can hardly be separated: "
                "the search ended in a flat valley, so their values and errors mean little. Use "
                "a model with fewer parameters, or start from other values."
            )
        elif self.curve.may_have_kinks and found.is_within(2) and _is_lowest(objective, found):
            return (
                f"The fit ended on a kink of the model, at {where}, where errors from slopes are "
                "rough. Use .profile_intervals(), and try other starts."
            )
        else:
            cause = "no step lowers the residuals, as on a plateau or at the edge of a domain"
        raise self._failure(found, cause)

    def _failure(self, found: Newton, cause: str) -> NoConvergence:
        failure = NoConvergence(
            f"The fit of {listing(self.curve.equation.responses)} did not converge. It stopped at "
            f"{self.curve.shown(found.x)}: {cause}. Start nearer the answer, set bounds, or check "
            "that the model suits the data."
        )
        failure.misfit = length(self.residuals(found.x)) if found.misfit < math.inf else math.inf
        return failure

    def holding(self, held: Array, x: Array, loss: Loss | None = None) -> Objective:
        """The objective in the other parameters, with those that `held` marks staying as in `x`."""
        whole, x = self.objective(loss), x.copy()

        def filled(others: Array) -> Array:
            every = x.copy()
            every[~held] = others
            return every

        return replace(
            whole,
            residuals=lambda others: whole.residuals(filled(others)),
            jacobian=lambda others: whole.jacobian(filled(others))[:, ~held],
            low=whole.low[~held],
            high=whole.high[~held],
        )


def rank_tolerance(curve: Curve) -> float:
    """Above the errors of the Jacobian, and far below the 2e-10 of NIST's full-rank Filip."""
    return 1e-8 if curve.has_routines else 1e-13


def _is_lowest(objective: Objective, found: Newton) -> bool:
    """Whether the residuals rise on both sides, along the step that their slopes ask for."""
    sides = [found.x + share * (found.target - found.x) for share in (-0.1, 0.1)]
    return all(found.misfit < length(objective.residuals(x)) < np.inf for x in sides)
