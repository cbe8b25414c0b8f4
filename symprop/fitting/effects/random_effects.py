"""Random effects: an offset, or parameters, that all rows with one label share.

Near each group's own values they add J·L·u to its rows, for the slopes J, a factor L of their
covariance and standard variables u (Lindstrom and Bates, 1990).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from operator import mul

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.core.laws import NORMAL
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.errors import SympropError
from symprop.fitted.scatter import GroupScatter, Scatter
from symprop.fitted.summary import by_output
from symprop.fitting.effects.base import Coordinate, Effect, NewRowContext
from symprop.fitting.effects.covariance import GroupBlocks, ObservedRows, ResidualCovariance
from symprop.fitting.effects.scales import rounding_errors
from symprop.linalg import Segments, column_lengths, inverse_factor, least_misfit

# The likelihood is flat where a column of L is zero, so each search starts this far from there.
_OFF_ZERO = 0.03


@dataclass(frozen=True, eq=False)
class RandomEffect(Effect):
    """The values are the entries of the lower triangular L that `is_free` marks."""

    # The position among the levels of `groups`. None stands for the sets of replicates, whose
    # common error grows with their own.
    level: int | None
    columns: tuple[str, ...]
    # Of parameters, or of responses, which stand for their offsets.
    names: tuple[str, ...]
    is_free: Array
    # Whether it is only an independent offset of each response.
    is_offset: bool
    identity: str = field(default_factory=new_identity)

    slow_part = "groups"

    @classmethod
    def first_guess(
        cls,
        level: int | None,
        columns: tuple[str, ...],
        before: ResidualCovariance,
        residuals: Array,
        blocks: tuple[tuple[str, ...], ...] = (),
    ) -> RandomEffect:
        """`blocks` of names are independent of each other. By default they are the offsets."""
        offsets = tuple((name,) for name in before.rows.responses)
        blocks = blocks or offsets
        block = np.repeat(np.arange(len(blocks)), [len(names) for names in blocks])
        is_free = np.tril(block[:, None] == block)
        effect = cls((), level, columns, sum(blocks, ()), is_free, blocks == offsets)
        # Each spread starts as large as the error of one group's estimate, by these residuals.
        excess = np.mean(residuals[: len(before.std)] ** 2 / _within(before))
        return effect.with_factor(np.diag(np.sqrt(effect.hidden_by(before) * max(excess, 1))))

    def with_factor(self, factor: Array) -> RandomEffect:
        return replace(self, values=tuple(factor[self.is_free].tolist()))

    @property
    def factor(self) -> Array:
        factor = np.zeros(self.is_free.shape)
        factor[self.is_free] = self.values
        return factor

    @property
    def stds(self) -> Array:
        return np.asarray(np.linalg.norm(self.factor, axis=1))

    @property
    def label(self) -> str:
        return self.columns[-1] if self.columns else "groups"

    def groups(self, rows: ObservedRows) -> Segments:
        return rows.replicates if self.level is None else rows.groups[self.level]

    def dof(self, rows: ObservedRows) -> int:
        """Its groups, less those of the finest level that they lie within."""
        own = self.groups(rows)
        outer = [len(other.sizes) for other in rows.groups[: self.level] if own.lie_within(other)]
        return max(len(own.sizes) - max(outer, default=1), 1)

    def _design(self, before: ResidualCovariance) -> Array:
        design = before.design(self.names)
        return design * before.std[:, None] if self.level is None else design

    def hidden_by(self, before: ResidualCovariance) -> Array:
        """The variance that the rows' own scatter gives a typical group's estimate of each."""
        information = self._design(before) ** 2 / _within(before)[:, None]
        by_group = self.groups(before.rows).sum(information)
        return np.array([1 / np.median(own[own > 0]) if own.any() else 1.0 for own in by_group.T])

    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        hidden_by = self.hidden_by(before)
        if self.is_offset:
            return list(map(Coordinate.of_std, self.values, hidden_by.tolist()))
        units = np.sqrt(self.stds**2 + hidden_by).tolist()
        return [
            Coordinate(
                value / units[row],
                -math.inf,
                math.inf,
                partial(mul, units[row]),
                off_zero=_OFF_ZERO * (row == column),
            )
            for value, (row, column) in zip(self.values, np.argwhere(self.is_free), strict=True)
        ]

    def applied(self, before: ResidualCovariance) -> ResidualCovariance:
        block = GroupBlocks(self.groups(before.rows), self._design(before), self.factor)
        return replace(before, blocks=(block, *before.blocks))

    def most_probable(self, before: ResidualCovariance, pull: Array) -> Array:
        """Observations × names: their group's departures from the means, given V⁻¹·residuals."""
        groups, factor = self.groups(before.rows), self.factor
        sums = groups.sum(self._design(before) * pull[:, None])
        return np.asarray((sums @ factor @ factor.T)[groups.codes])

    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        """The response gets its offset, if it has one. `members` serves the parameters."""
        response = context.rows.responses[context.response]
        if self.is_offset:
            context = context._replace(title=scatter.source.title or response)
            source = self._source(context, (response,), new_identity(), not scatter.groups)
            std = self.values[context.response]
            if self.level is None and scatter.size.constant is not None:
                std *= float(scatter.size.constant[0, 0])
            group = GroupScatter(source, std, self.columns, is_relative=self.level is None)
        else:
            members = self.members(context, is_outermost=not scatter.groups)
            group = members.get(response, replace(members[self.names[0]], std=0.0))
        return replace(scatter, groups=(*scatter.groups, group), own_share=1.0)

    def _source(
        self, context: NewRowContext, subjects: tuple[str, ...], identity: str, is_outermost: bool
    ) -> Source:
        poorest, dof = context.poorest, float(self.dof(context.rows))
        if is_outermost and self.is_offset:
            dof = min(dof, poorest.dof)
        level = "" if is_outermost else f" {self.columns[-1] if self.columns else 'inner'}"
        estimate = poorest.identity if abs(poorest.dof - dof) < 0.5 else identity
        title = f"{context.title}{level} groups"
        return Source(identity, subjects, ALEATORIC, dof, title, "scatter", estimate)

    def members(self, context: NewRowContext, is_outermost: bool) -> dict[str, GroupScatter]:
        """Return a new group's departure in each name, as the members of one source."""
        stds = self.stds
        source = replace(
            self._source(context, context.rows.responses, self.identity, is_outermost),
            laws=(NORMAL,) * len(stds),
            members=self.names,
            factor=self.factor / np.where(stds > 0, stds, 1)[:, None] + np.diag(stds == 0),
        )
        return {
            name: GroupScatter(source, std, self.columns, member=member)
            for member, (name, std) in enumerate(zip(self.names, stds.tolist(), strict=True))
        }

    def figures(self, rows: ObservedRows) -> dict[str, float]:
        count, stds = len(self.groups(rows).sizes), self.stds
        if self.level is None:
            ratio = {"scatter between them over that within": stds}
            return {"sets of replicates": count, **by_output(rows.responses, ratio)}
        inner = self.label if self.columns else self.level + 1
        groups = f"groups of {inner}" if self.level else "groups"
        figures: dict[str, float] = {groups: count}
        if self.is_offset:
            return figures | by_output(self.names, {f"standard deviation between {groups}": stds})
        for name, std in zip(self.names, stds.tolist(), strict=True):
            figures[f"standard deviation of {name} between {groups}"] = std
        unit = self.factor / column_lengths(self.factor.T)[:, None]
        for a, b in combinations(range(len(unit)), 2):
            if self.is_free[b, a]:
                pair = f"{self.names[a]} and {self.names[b]}"
                figures[f"correlation of {pair} between {groups}"] = float(unit[a] @ unit[b])
        return figures


def _within(covariance: ResidualCovariance) -> Array:
    return np.asarray(covariance.own_variance.clip(rounding_errors(covariance.rows) ** 2))


def random_parameters(effects: tuple[Effect, ...]) -> list[RandomEffect]:
    """Return the random effects that are more than offsets."""
    return [own for own in effects if isinstance(own, RandomEffect) and not own.is_offset]


def chance_of_equal_slopes(
    covariance: ResidualCovariance, groups: Segments, residuals: Array, names: tuple[str, ...]
) -> float:
    """The F test of each group's own values of these parameters, against its own offsets alone."""
    root, offsets = _within(covariance)[:, None] ** -0.5, covariance.rows.responses
    columns = np.column_stack([*covariance.slopes.values(), residuals]) * root
    misfits, dofs = [], []
    for own in (offsets, offsets + names):
        design = covariance.design(own) * root
        basis = groups.orthonormal(design / column_lengths(design))
        left = columns - groups.projected(columns, basis)
        common = left[:, :-1][:, column_lengths(left[:, :-1]) > 1e-6 * column_lengths(columns)[:-1]]
        misfits.append(least_misfit(common, left[:, -1]) ** 2)
        dofs.append(len(left) - round(np.square(basis).sum()) - common.any(axis=0).sum())
    if not 0 < dofs[1] < dofs[0]:
        return 1.0
    return float(special.betainc(dofs[1] / 2, (dofs[0] - dofs[1]) / 2, misfits[1] / misfits[0]))


def require_enough_groups(
    rows: ObservedRows, slopes: Array, tolerance: float, is_estimated: Array
) -> None:
    """Raise unless the rows can tell each response's scatter between groups from that within."""
    for response, name in enumerate(rows.responses if rows.levels else ()):
        own = rows.response == response
        span = slopes[own] @ inverse_factor(slopes[own], tolerance)[0]
        for codes in rows.levels:
            groups = Segments.of(codes[own])
            count = len(groups.sizes)
            # Parameters that only tell groups apart use up the groups' degrees of freedom.
            within = int(np.linalg.matrix_rank(span - span[groups.first_rows][groups.codes], 1e-8))
            if count < 3 or count - (span.shape[1] - within) < 2:
                raise SympropError(
                    f"groups has {count} groups for {name!r}, too few to estimate the scatter "
                    "between them. Give more groups, or fit an offset for each with "
                    "fit_groups(..., shared=...)."
                )
        if own.sum() - count <= within and is_estimated[response]:
            raise SympropError(
                f"The groups have too few rows each to tell the scatter of {name!r} within "
                "them from that between them. Leave groups out, or state sigma."
            )
