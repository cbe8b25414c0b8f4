"""Parameters that are common to all groups, at a cost that is linear in the groups.

The usual solver searches over the common parameters alone. For each of its trials every group's
own parameters are fitted anew, and their part is projected out of the slopes (variable projection).
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError, listing
from symprop.fitting.groups.rows import GroupRows
from symprop.fitting.solve.batch import Batch
from symprop.fitting.solve.minimiser import Objective, minimise
from symprop.fitting.solve.objective import NoConvergence, Problem, rank_tolerance
from symprop.linalg import column_lengths, inverse_factor, length

# For all groups: their values; the factors of their errors at a scatter of 1, on variables of their
# own and on common ones; whether their rows determine them. Last, the degrees of freedom.
SharedFit = tuple[Array, Array, Array, Array, float]


class _Trial(NamedTuple):
    x: Array
    batches: list[Batch]
    residuals: Array


def fit_shared(rows: GroupRows, groups: Array, is_shared: Array, starts: Array) -> SharedFit:
    """`starts` is all groups × parameters, and only `groups` take part."""
    search = _Search(rows, groups, is_shared, starts)
    parameters, curve = rows.curve.parameters, rows.curve
    size = length((curve.observed * rows.weighting.root)[rows.observations(groups)])
    low, high = parameters.low[is_shared], parameters.high[is_shared]
    objective = Objective(
        lambda shared: search.trial(shared).residuals, search.jacobian, low, high, size, 1e-8
    )
    found = minimise(objective, starts[groups[0], is_shared])[0]
    names = listing(parameters.chosen(is_shared))
    if not found.is_within(1e-3):
        shown = curve.shown(search.trial(found.x).x[groups[0]])
        raise NoConvergence(
            f"The fit of the shared {names} did not converge. It stopped with the first group at "
            f"{shown}. Start nearer the answer, set bounds, or check that the model suits the data."
        )
    return search.errors(found.x)


def common_start(rows: GroupRows, groups: Array) -> Array:
    """The fit of one curve to all groups, if there is a clear one, or else the user's start."""
    with contextlib.suppress(SympropError):
        minimum = Problem(rows.curve, rows.observations(groups), rows.weighting).solve(None)
        lost = inverse_factor(minimum.jacobian, 1e-6)[1]
        if not (minimum.doubts or minimum.at_bound.any() or lost.size):
            return minimum.x
    return rows.curve.parameters.start


class _Search:
    def __init__(self, rows: GroupRows, groups: Array, is_shared: Array, starts: Array) -> None:
        self._rows, self._shared, self._own = rows, is_shared, ~is_shared
        self._blocks = list(rows.blocks(groups))
        self._best, self._least = starts, np.inf
        self._last: tuple[bytes, _Trial] | None = None

    def trial(self, shared: Array) -> _Trial:
        if self._last is None or self._last[0] != shared.tobytes():
            self._last = shared.tobytes(), self._fitted(shared)
        return self._last[1]

    def _fitted(self, shared: Array) -> _Trial:
        x = self._best.copy()
        x[:, self._shared] = shared
        try:
            batches = [self._rows.solve(block, x[block], self._own) for block in self._blocks]
        except (SympropError, np.linalg.LinAlgError):  # a step left the domain of a Function
            size = sum(self._rows.padded(block)[1].size for block in self._blocks)
            return _Trial(x, [], np.full(size, np.nan))
        # A step that is far worse will be rejected, however well the hard groups are fitted.
        is_hopeful = length(_joined(batches)) < 2 * self._least
        for block, batch in zip(self._blocks, batches, strict=True):
            for place in np.flatnonzero(~batch.solved).tolist() if is_hopeful else ():
                self._solve_alone(block, batch, place)
            x[block] = batch.x
        residuals = _joined(batches)
        if length(residuals) < self._least:
            self._best, self._least = x, length(residuals)
        return _Trial(x, batches, residuals)

    def _solve_alone(self, block: Array, batch: Batch, place: int) -> None:
        problem, x = self._rows.problem(block[place]), batch.x[place]
        x[self._own] = minimise(problem.holding(self._shared, x), x[self._own])[0].x
        present = self._rows.padded(block)[1][place] > 0
        batch.residuals[place, present] = problem.residuals(x)
        batch.jacobian[place, present] = problem.jacobian(x)

    def _eliminated(self, batch: Batch, with_bound: bool) -> tuple[Array, Array, Array, Array]:
        """Each group's factor, rank, response to the shared parameters, and remaining slopes."""
        parameters, slopes = self._rows.curve.parameters, batch.jacobian[..., self._shared]
        inside = (batch.x > parameters.low) & (batch.x < parameters.high)
        own = (batch.jacobian * (inside | with_bound)[:, None, :])[..., self._own]
        scale = column_lengths(own)[:, None, :]
        left, singular, right = np.linalg.svd(own / scale, full_matrices=False)
        kept = singular > rank_tolerance(self._rows.curve) * singular[:, :1]
        factor = right.mT * np.where(kept, 1 / singular, 0)[:, None, :] / scale.mT
        along = (left * kept[:, None, :]).mT @ slopes
        return factor, kept.sum(axis=1), -factor @ along, slopes - left @ along

    def jacobian(self, shared: Array) -> Array:
        trial = self.trial(shared)
        if not (trial.batches and all(np.isfinite(b.jacobian).all() for b in trial.batches)):
            return np.full((len(trial.residuals), len(shared)), np.nan)
        slopes = [self._eliminated(batch, with_bound=False)[3] for batch in trial.batches]
        return self._stacked(slopes, trial)

    def _stacked(self, remaining: list[Array], trial: _Trial) -> Array:
        """All groups' remaining slopes, without those that are only rounding."""
        whole = [batch.jacobian[..., self._shared] for batch in trial.batches]
        after, before = (
            np.concatenate([own.reshape(-1, own.shape[-1]) for own in part])
            for part in (remaining, whole)
        )
        return np.asarray(after * (np.linalg.norm(after / column_lengths(before), axis=0) > 1e-8))

    def errors(self, shared: Array) -> SharedFit:
        trial, curve = self.trial(shared), self._rows.curve
        parts = [self._eliminated(batch, with_bound=True) for batch in trial.batches]
        common, lost, _ = inverse_factor(self._stacked([part[3] for part in parts], trial), 1e-8)
        if lost.size:
            names = np.array(curve.parameters.chosen(self._shared))[lost.any(axis=1)]
            raise SympropError(
                f"The shared {listing(names.tolist())} cannot be separated from the other "
                "parameters, or no row responds to it. Fix it, share more, or start elsewhere."
            )
        count, size = trial.x.shape
        factor = np.zeros((count, size, self._own.sum()))
        response, ranks = np.zeros((count, size, len(shared))), np.zeros(count, dtype=int)
        response[:, self._shared] = np.eye(len(shared))
        for block, (own, rank, follows, _) in zip(self._blocks, parts, strict=True):
            places = np.ix_(block, self._own)
            factor[places], response[places], ranks[block] = own, follows, rank
        observations = len(self._rows.observations(np.concatenate(self._blocks)))
        dof = observations - int(ranks.sum()) - len(shared)
        return trial.x, factor, response @ common, ranks == self._own.sum(), dof


def _joined(batches: list[Batch]) -> Array:
    return np.concatenate([batch.residuals.ravel() for batch in batches])
