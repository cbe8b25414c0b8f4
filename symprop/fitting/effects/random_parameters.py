"""Parameters that differ between groups: the random effects of a nonlinear mixed model.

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
from symprop.fitted.scatter import GroupScatter, Scatter
from symprop.fitting.effects.base import Coordinate, Effect, NewRowContext, Spread
from symprop.fitting.effects.covariance import GroupBlocks, ResidualCovariance
from symprop.fitting.effects.rows import ObservedRows
from symprop.linalg import column_lengths, least_misfit

# The likelihood is flat where a column of L is zero, so each search starts this far from there.
_OFF_ZERO = 0.03


@dataclass(frozen=True, eq=False)
class RandomParameters(Effect):
    """The values are the entries of the lower triangular L that `is_free` marks."""

    level: int
    columns: tuple[str, ...]
    # A response's name stands for its offset.
    names: tuple[str, ...]
    is_free: Array
    slow_part: str = "groups"
    identity: str = field(default_factory=new_identity)

    @classmethod
    def first_guess(
        cls,
        level: int,
        columns: tuple[str, ...],
        blocks: tuple[tuple[str, ...], ...],
        before: ResidualCovariance,
    ) -> RandomParameters:
        """Each spread starts as large as the error of one group's own estimate."""
        block = np.repeat(np.arange(len(blocks)), [len(names) for names in blocks])
        effect = cls((), level, columns, sum(blocks, ()), np.tril(block[:, None] == block))
        return effect.with_factor(np.diag(effect.hidden_by(before) ** 0.5))

    def with_factor(self, factor: Array) -> RandomParameters:
        return replace(self, values=tuple(factor[self.is_free].tolist()))

    @property
    def factor(self) -> Array:
        factor = np.zeros(self.is_free.shape)
        factor[self.is_free] = self.values
        return factor

    @property
    def stds(self) -> Array:
        return np.asarray(np.linalg.norm(self.factor, axis=1))

    def design(self, before: ResidualCovariance) -> Array:
        return np.column_stack([before.slopes[name] for name in self.names])

    def hidden_by(self, before: ResidualCovariance) -> Array:
        """The variance that the rows' own scatter gives a typical group's estimate of each."""
        within = before.stated.own_variance + before.std**2
        lengths = column_lengths(self.design(before) / np.sqrt(within)[:, None])
        return np.asarray(len(before.rows.groups[self.level].sizes) / lengths**2)

    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        units = np.sqrt(self.stds**2 + self.hidden_by(before))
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
        block = GroupBlocks(before.rows.groups[self.level], self.design(before) @ self.factor)
        return replace(before, blocks=(block, *before.blocks))

    def most_probable(self, before: ResidualCovariance, pull: Array) -> Array:
        """Observations × names: their group's departures from the means, given V⁻¹·residuals."""
        groups, factor = before.rows.groups[self.level], self.factor
        sums = groups.sum(self.design(before) * pull[:, None])
        return np.asarray((sums @ factor @ factor.T)[groups.codes])

    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        """The response gets its offset, if it has one. `members` serves the parameters."""
        members = self.members(context, is_outermost=not scatter.groups)
        nothing = replace(members[self.names[0]], std=0.0)
        group = members.get(context.rows.responses[context.response], nothing)
        return replace(scatter, groups=(*scatter.groups, group), own_share=1.0)

    def members(self, context: NewRowContext, is_outermost: bool) -> dict[str, GroupScatter]:
        """Return a new group's departure in each name, as the members of one source."""
        poorest, stds = context.poorest, self.stds
        dof = context.rows.dof_between(self.level)
        title = context.title + ("" if is_outermost else f" {_level_name(self.columns)}")
        source = Source(
            self.identity,
            context.rows.responses,
            ALEATORIC,
            dof,
            f"{title} groups",
            "scatter",
            poorest.identity if abs(poorest.dof - dof) < 0.5 else self.identity,
            laws=(NORMAL,) * len(stds),
            members=self.names,
            factor=self.factor / np.where(stds > 0, stds, 1)[:, None] + np.diag(stds == 0),
        )
        return {
            name: GroupScatter(source, std, self.columns, member=member)
            for member, (name, std) in enumerate(zip(self.names, stds.tolist(), strict=True))
        }

    def spreads(self, before: ResidualCovariance) -> list[Spread]:
        level, dof = _level_name(self.columns), before.rows.dof_between(self.level)
        each = zip(self.names, self.stds, self.hidden_by(before), strict=True)
        return [Spread(level, name, std, hidden_by, dof) for name, std, hidden_by in each]

    def figures(self, rows: ObservedRows) -> dict[str, float]:
        groups = f"groups of {_level_name(self.columns)}" if self.level else "groups"
        figures: dict[str, float] = {groups: len(rows.groups[self.level].sizes)}
        for name, std in zip(self.names, self.stds.tolist(), strict=True):
            figures[f"standard deviation of {name} between {groups}"] = std
        unit = self.factor / column_lengths(self.factor.T)[:, None]
        for a, b in combinations(range(len(unit)), 2):
            if self.is_free[b, a]:
                pair = f"{self.names[a]} and {self.names[b]}"
                figures[f"correlation of {pair} between {groups}"] = float(unit[a] @ unit[b])
        return figures


def _level_name(columns: tuple[str, ...]) -> str:
    return columns[-1] if columns else "groups"


def chance_of_equal_slopes(
    covariance: ResidualCovariance, level: int, residuals: Array, names: tuple[str, ...]
) -> float:
    """The F test of each group's own values of these parameters, against its own offsets alone."""
    rows, groups = covariance.rows, covariance.rows.groups[level]
    root = (covariance.std**2 + covariance.stated.own_variance + covariance.outlying) ** -0.5
    columns = np.column_stack([*covariance.slopes.values(), residuals]) * root[:, None]
    misfits, dofs = [], []
    for own in (rows.responses, rows.responses + names):
        design = np.column_stack([covariance.slopes[name] for name in own]) * root[:, None]
        basis = groups.orthonormal(design / column_lengths(design))
        left = columns - groups.projected(columns, basis)
        common = left[:, :-1][:, column_lengths(left[:, :-1]) > 1e-6 * column_lengths(columns)[:-1]]
        misfits.append(least_misfit(common, left[:, -1]) ** 2)
        dofs.append(len(left) - round(np.square(basis).sum()) - common.any(axis=0).sum())
    if not 0 < dofs[1] < dofs[0]:
        return 1.0
    return float(special.betainc(dofs[1] / 2, (dofs[0] - dofs[1]) / 2, misfits[1] / misfits[0]))
