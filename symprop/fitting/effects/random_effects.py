"""Random effects: errors that all rows with one label share, such as a day's offset."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.errors import SympropError
from symprop.fitted.scatter import GroupScatter, Scatter
from symprop.fitted.summary import by_output
from symprop.fitting.effects.base import Coordinate, Effect, NewRowContext, Spread
from symprop.fitting.effects.covariance import GroupBlocks, ResidualCovariance
from symprop.fitting.effects.rows import ObservedRows
from symprop.fitting.effects.scales import rounding_errors
from symprop.linalg import Segments, inverse_factor


@dataclass(frozen=True, eq=False)
class RandomEffect(Effect):
    """An offset of each response in each group. The values are their standard deviations."""

    # The position among the levels of `groups`. None stands for the sets of replicates, whose
    # common error grows with their own.
    level: int | None
    columns: tuple[str, ...] = ()

    slow_part = "groups"

    @classmethod
    def first_guess(
        cls,
        level: int | None,
        columns: tuple[str, ...],
        before: ResidualCovariance,
        residuals: Array,
    ) -> RandomEffect:
        design = cls((), level)._design(before)
        sizes = np.maximum(abs(residuals), rounding_errors(before.rows))[:, None] * (design > 0)
        stds = np.linalg.norm(sizes, axis=0) / np.linalg.norm(design, axis=0) / 2
        return cls(tuple(stds), level, columns)

    def _groups(self, rows: ObservedRows) -> Segments:
        return rows.replicates if self.level is None else rows.groups[self.level]

    def _design(self, before: ResidualCovariance) -> Array:
        """Observations × variables: how each of a group's variables reaches each observation."""
        indicators = np.eye(len(before.rows.responses))[before.rows.response]
        return np.asarray(indicators * before.std[:, None] if self.level is None else indicators)

    def _hidden_by(self, before: ResidualCovariance) -> list[float]:
        """The variance that the rows' own scatter gives a typical group's mean of each response."""
        within = before.stated.own_variance + before.std**2
        count, variances = len(self._groups(before.rows).sizes), []
        for column in self._design(before).T:
            own = column != 0
            of_mean = np.median(within[own] / column[own] ** 2) * count / own.sum()
            rounding = np.mean(rounding_errors(before.rows)[own] ** 2)
            variances.append(float(of_mean or rounding))
        return variances

    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        return list(map(Coordinate.of_std, self.values, self._hidden_by(before)))

    def spreads(self, before: ResidualCovariance) -> list[Spread]:
        if self.level is None:
            return []
        level, dof = (self.columns or ("groups",))[-1], before.rows.dof_between(self.level)
        each = zip(before.rows.responses, self.values, self._hidden_by(before), strict=True)
        return [Spread(level, name, std, hidden_by, dof) for name, std, hidden_by in each]

    def applied(self, before: ResidualCovariance) -> ResidualCovariance:
        block = GroupBlocks(self._groups(before.rows), self._design(before) * self.values)
        return replace(before, blocks=(block, *before.blocks))

    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        source, poorest, std = scatter.source, context.poorest, self.values[context.response]
        name = source.title or context.rows.responses[context.response]
        counts = [len(groups.sizes) for groups in context.rows.groups]
        dof = len(self._groups(context.rows).sizes) - (
            counts[len(scatter.groups) - 1] if scatter.groups else 1
        )
        if scatter.groups:
            name += f" {self.columns[-1] if self.columns else 'inner'}"
        else:
            dof = min(dof, poorest.dof)  # type: ignore[assignment]
        identity = new_identity()
        source = Source(
            identity,
            (context.rows.responses[context.response],),
            ALEATORIC,
            dof,
            f"{name} groups",
            "scatter",
            poorest.identity if dof == poorest.dof else identity,
        )
        if self.level is None and scatter.size.constant is not None:
            std *= float(scatter.size.constant[0, 0])
        group = GroupScatter(source, std, self.columns, is_relative=self.level is None)
        return replace(scatter, groups=(*scatter.groups, group), own_share=1.0)

    def figures(self, rows: ObservedRows) -> dict[str, float]:
        count, stds = len(self._groups(rows).sizes), np.array(self.values)
        if self.level is None:
            ratio = {"scatter between them over that within": stds}
            return {"sets of replicates": count, **by_output(rows.responses, ratio)}
        name = (
            "groups"
            if not self.level
            else f"groups of {self.columns[-1] if self.columns else self.level + 1}"
        )
        return {
            name: count,
            **by_output(rows.responses, {f"standard deviation between {name}": stds}),
        }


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
