"""The fits of many groups with exact data, advanced together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symprop.arrays import Array, public
from symprop.core.laws import NORMAL
from symprop.core.source import Source, new_identity
from symprop.errors import SympropError, listing
from symprop.fitting.groups.checks import checked
from symprop.fitting.groups.result import GroupErrors, GroupFits, skews_of_groups
from symprop.fitting.groups.rows import GroupRows
from symprop.fitting.groups.shared import common_start, fit_shared
from symprop.fitting.inference.covariance import Covariance
from symprop.fitting.inference.doubts import doubts_about
from symprop.fitting.inference.reporting import AT_BOUND
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.losses import Loss
from symprop.fitting.problem.start_check import require_sound_start
from symprop.fitting.problem.weighting import Weighting, reweighted, scatters_apart
from symprop.linalg import length
from symprop.progress import track

# With fewer degrees of freedom, a group's own standard deviation is uncertain by over 22%.
_OWN_SCALE_FROM = 10
_MOST_REWEIGHTINGS = 30
# One awkward curve must not hold up the others.
_MOST_EVALUATIONS = 100


class Batches:
    """The fits of all groups. Each array has an entry for each."""

    def __init__(
        self, curve: Curve, each: list[Weighting], loss: Loss | None, codes: Array, is_shared: Array
    ) -> None:
        self.curve, self.loss, self.codes, self.is_shared = curve, loss, codes, is_shared
        self.parameters, count = curve.parameters, codes.max() + 1
        self.x = np.tile(self.parameters.start, (count, 1))
        self.factor = np.zeros((*self.x.shape, (~is_shared).sum()))
        self.common = np.zeros((*self.x.shape, is_shared.sum()))
        self.scale, self.deviation, self.dof = np.zeros((3, count))
        self.solved = np.zeros(count, dtype=bool)
        # The responses that have a scatter of their own to be estimated, and those scatters.
        self._is_apart = np.array([scatters_apart(each) and not own.is_absolute for own in each])
        self._scatters = np.ones(len(each))
        with np.errstate(all="ignore"):
            reweighted(self._solve_responses, curve, each)

    def _solve_responses(self, each: list[Weighting]) -> Array:
        """Reweight until each response's sum of squares equals its share of the degrees of freedom.

        That is the REML estimate of a scatter that the response has in all groups.
        """
        curve, given = self.curve, Weighting.joined(each)
        given = replace(given, kind="sigma") if self._is_apart.any() else given
        for _ in range(_MOST_REWEIGHTINGS):
            self._solve(replace(given, root=given.root / self._scatters.repeat(curve.size)))
            if not (self._is_apart.any() and self.solved.any()):
                break
            squares, dofs = self._by_response()
            change = np.where(self._is_apart & (dofs > 1e-6), np.sqrt(squares / dofs), 1)
            if abs(change - 1).max() < 1e-5 or not change.all():
                break
            self._scatters *= change
        fitted = np.full(len(curve.observed), np.nan)
        if any(weighting.follows_curve(curve) for weighting in each):
            observations, residuals, _ = self.rows.at(np.flatnonzero(self.solved), self.x)
            fitted[observations] = curve.observed[observations] + residuals
        return fitted

    def _solve(self, weighting: Weighting) -> None:
        """Each group starts from its last fit, if it has one."""
        self.rows, is_first = GroupRows(self.curve, weighting, self.codes), not self.solved.any()
        self.x[~self.solved], self.solved[:] = self.parameters.start, False
        self.failed, self.doubtful = dict[int, str](), dict[int, str]()
        if self.is_shared.any():
            self._solve_with_shared(is_first)
        else:
            for _ in track(self._progress(), "Fitting groups", len(self.x)):
                pass

    def _progress(self) -> Iterator[int]:
        """Fit all groups, and yield each when it is done."""
        can_batch = not (self.loss or self.parameters.penalised)
        together = can_batch & (self.rows.sizes >= len(self.parameters.names))
        for block in (*self.rows.blocks(np.flatnonzero(together)), np.flatnonzero(~together)):
            if together[block].any():
                self._solve_together(block)
            for group in block.tolist():
                if not self.solved[group]:
                    self._solve_alone(group)
                yield group

    def _solve_together(self, groups: Array) -> None:
        try:
            batch = self.rows.solve(groups, self.x[groups])
        except (SympropError, np.linalg.LinAlgError):  # one group must not stop the rest
            return
        root, dof = self.rows.padded(groups)[1], self.rows.sizes[groups] - self.x.shape[1]
        scale = np.linalg.norm(batch.residuals, axis=1) / np.sqrt(dof)
        plain = np.where(root > 0, batch.residuals / root, 0)
        unweighted = np.linalg.norm(plain, axis=1) / np.sqrt(dof)
        self.solved[groups], self.x[groups], self.dof[groups] = batch.solved, batch.x, dof
        self.factor[groups], self.scale[groups] = batch.factor, scale
        self.deviation[groups] = unweighted if self.rows.weighting.is_absolute else scale

    def _solve_alone(self, group: int) -> None:
        try:
            problem = self.rows.problem(group, _MOST_EVALUATIONS)
            minimum = problem.solve(self.loss)
            covariance = Covariance.at(problem, minimum, self.rows.weighting.is_absolute)
        except SympropError as error:
            self.failed[group] = str(error)
            return
        doubts, size = " ".join(doubts_about(problem, minimum, covariance)), self.rows.sizes[group]
        if covariance.inseparable.any():
            few = size < len(self.parameters.names)
            self.failed[group] = f"Its {size} rows are too few. {doubts}" if few else doubts
            return
        if minimum.at_bound.any() and not doubts:
            doubts = AT_BOUND.format(listing(self.parameters.chosen(minimum.at_bound)))
        if doubts:
            self.doubtful[group] = doubts
        self.solved[group], self.x[group], self.factor[group] = True, minimum.x, covariance.factor
        self.scale[group], self.deviation[group] = covariance.scale, covariance.deviation
        self.dof[group] = covariance.dof

    def _solve_with_shared(self, is_first: bool) -> None:
        rows, parameters, groups = self.rows, self.parameters, self._sound_groups()
        if not groups.size:
            return
        if is_first:
            self.x[:] = common_start(rows, groups)
        self.x, self.factor, self.common, determined, dof = fit_shared(
            rows, groups, self.is_shared, self.x
        )
        self.solved[groups] = determined[groups]
        own = listing(parameters.chosen(~self.is_shared))
        for group in groups[~determined[groups]].tolist():
            self.failed[group] = f"Its rows do not determine {own}, which cannot be separated."
        at_bound = (self.x == parameters.low) | (self.x == parameters.high)
        for group in np.flatnonzero(self.solved & at_bound.any(axis=1)).tolist():
            self.doubtful[group] = AT_BOUND.format(listing(parameters.chosen(at_bound[group])))
        observations, residuals, _ = rows.at(groups, self.x)
        weighted, root = residuals * rows.weighting.root[observations], math.sqrt(max(dof, 0))
        self.scale[:] = np.divide(length(weighted), root)
        self.deviation[:] = (
            np.divide(length(residuals), root) if rows.weighting.is_absolute else self.scale
        )
        self.dof[self.solved] = max(dof, 0) / max(self.solved.sum(), 1)

    def _sound_groups(self) -> Array:
        """Those that can take part in a joint fit. The others fail, each for its own reason."""
        rows, every = self.rows, np.arange(len(self.x))
        suspect = rows.sizes < (~self.is_shared).sum()
        try:
            observations, residuals, slopes = rows.at(every, self.x)
            bad = ~np.isfinite((residuals + slopes.sum(axis=1)) * rows.weighting.root[observations])
            suspect[rows.codes[observations[bad] % rows.curve.size]] = True
        except SympropError:
            suspect[:] = True
        for group in every[suspect].tolist():
            try:
                require_sound_start(rows.curve, rows.problem(group).observations)
                if rows.sizes[group] < (~self.is_shared).sum():
                    self.failed[group] = f"Its {rows.sizes[group]} rows are too few."
            except SympropError as error:
                self.failed[group] = str(error)
        return np.setdiff1d(every, list(self.failed))

    def _by_response(self, weighted: bool = True) -> tuple[Array, Array]:
        """Each response's sum of squares, and its share of the degrees of freedom."""
        rows = self.rows
        observations, residuals, slopes = rows.at(np.flatnonzero(self.solved), self.x)
        response, row = np.divmod(observations, rows.curve.size)
        root, factor = rows.weighting.root[observations], np.dstack([self.factor, self.common])
        loadings = np.einsum("ij,ijk->ik", slopes * root[:, None], factor[rows.codes[row]])
        parts = (residuals * root if weighted else residuals) ** 2, 1 - np.square(loadings).sum(1)
        squares, dofs = (np.bincount(response, own, len(rows.curve.rights)) for own in parts)
        return squares, dofs

    def _pooled(self, deviations: Array) -> float:
        telling = self.solved & (self.dof > 0) & np.isfinite(deviations)
        shares = self.dof[telling] / self.dof[telling].sum()
        return length(deviations[telling] * np.sqrt(shares)) if telling.any() else math.inf

    def _deviations(self) -> Array:
        """The pooled residual standard deviation of each response."""
        found = np.full(len(self.rows.curve.rights), self._pooled(self.deviation))
        if len(found) > 1 and self.rows.weighting.is_absolute and self.solved.any():
            squares, dofs = self._by_response(weighted=False)
            found = np.sqrt(squares / np.maximum(dofs, 1e-300))
        return np.where(self._is_apart, self._scatters, found)

    def collected(self, labels: Any, pooled: bool | None, check: bool) -> GroupFits:
        import pandas

        equation, total_dof = self.rows.curve.equation, round(self.dof[self.solved].sum(), 9)
        borrows = self.dof < _OWN_SCALE_FROM if pooled is None else np.full(len(labels), pooled)
        scale = np.where(borrows, self._pooled(self.scale), self.scale)
        dofs = np.where(borrows, total_dof, self.dof)
        if self.rows.weighting.is_absolute and not self.loss:
            scale, dofs[:] = np.ones(len(labels)), np.inf
            if self._is_apart.any() and self.solved.any():
                dofs[:] = self._by_response()[1][self._is_apart].min()
        kept = self.solved & np.isfinite(scale) & (dofs > 1e-6)
        for group in np.flatnonzero(self.solved & ~kept).tolist():
            self.failed[group] = (
                f"Its {self.rows.sizes[group]} rows leave no degrees of freedom, so its errors "
                "cannot be estimated. Add rows, state sigma, or pool it with larger groups."
            )
        factor = np.where(kept, scale, 0)[:, None, None] * np.dstack([self.factor, self.common])
        skews = partial(
            skews_of_groups, self.rows, np.flatnonzero(kept), self.x, factor, scale, self.is_shared
        )
        notes: list[str] = []
        if check:
            sound = np.setdiff1d(np.flatnonzero(kept), list(self.doubtful))
            factor, notes = checked(self.rows, sound, self.x, scale, factor, self.is_shared)
        own, common = np.dsplit(factor[kept], [self.factor.shape[2]])
        source = Source(
            identity := new_identity(),
            equation.responses,
            dof=float(dofs[kept].min(initial=np.inf)),
            role="fit",
            variance_estimate=identity,
            laws=(NORMAL,) * len(self.parameters.names),
            learning_rate=1,
        )
        names, deviations = labels.tolist(), self._deviations()
        return GroupFits(
            pandas.DataFrame(self.x[kept], labels[kept], list(self.parameters.names)),
            public(own @ own.mT + common @ common.mT),
            public(deviations if len(deviations) > 1 else deviations[0]),
            float(round(self.dof[kept].sum(), 9)),
            {names[group]: why for group, why in sorted(self.failed.items())},
            {names[group]: why for group, why in sorted(self.doubtful.items()) if kept[group]},
            tuple(self.parameters.chosen(self.is_shared)),
            _errors=GroupErrors(own, common, skews, source),
            _dofs=dofs[kept],
            _notes=tuple(notes),
            _responses=equation.responses,
            _equation=str(equation),
        )
