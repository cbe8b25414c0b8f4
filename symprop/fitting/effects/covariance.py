"""The covariance V of a fit's residuals: its rows, and parts that are never multiplied out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.fitted.drift import on_innovations
from symprop.fitted.replicates import equal_rows
from symprop.lazy import cached_property
from symprop.linalg import Segments


class Sequenced(NamedTuple):
    """The observations in an order that keeps each series, and each row's responses, together."""

    order: Array
    # In that order: each one's predecessor in its series, and the time since then. At the start
    # of a series they are itself, and infinite.
    previous: Array
    lag: Array


@dataclass(frozen=True, eq=False)
class ObservedRows:
    """An observation is one response in one row. Each array has an entry for each."""

    responses: tuple[str, ...]
    response: Array
    row: Array
    observed: Array
    fitted: Array
    inputs: dict[str, Array] = field(default_factory=dict)
    # The group at each level, outermost first.
    levels: tuple[Array, ...] = ()
    # By default, the order of the rows.
    times: Array | None = None

    @cached_property
    def groups(self) -> list[Segments]:
        return [Segments.of(codes) for codes in self.levels]

    @cached_property
    def replicates(self) -> Segments:
        """The rows of one group that have the same inputs."""
        columns = [*self.inputs.values(), *self.levels[-1:], np.zeros(len(self.row))]
        return Segments(equal_rows(np.column_stack(columns)))

    @cached_property
    def by_response(self) -> Sequenced:
        return self._sequenced(self.row, self._times, self.response)

    @cached_property
    def by_row(self) -> Sequenced:
        """For errors that the responses of a row have in common."""
        return self._sequenced(self.response, self.row, self._times)

    @property
    def _times(self) -> Array:
        return self.row if self.times is None else self.times

    def _sequenced(self, *keys: Array) -> Sequenced:
        group = self.levels[-1] if self.levels else np.zeros_like(self.row)
        order = np.lexsort((*keys, group))
        response, group, times = self.response[order], group[order], self._times[order]
        previous, lag = np.arange(len(order)), np.full(len(order), np.inf)
        for series in (np.flatnonzero(response == one) for one in np.unique(response)):
            follows = np.diff(group[series]) == 0
            previous[series[1:][follows]] = series[:-1][follows]
            lag[series[1:][follows]] = np.diff(times[series])[follows]
        return Sequenced(order, previous, lag)


@dataclass(frozen=True, eq=False)
class StatedErrors:
    """How known errors reach the residuals, as loadings on independent standard variables."""

    # Observations × variables. Each row of the data has its own copy of these variables.
    own: Array
    # Observations × variables, and priors × the same variables, which all rows share.
    shared: Array
    priors: Array
    cov: Array | None = None
    # Rows × own variables × orthonormal sums of those, such as a column's mean. Such a sum is one
    # of the shared variables, so the own variables count only at right angles to it.
    sums: Array | None = None

    @classmethod
    def none(cls, count: int) -> StatedErrors:
        return cls(np.zeros((count, 0)), np.zeros((count, 0)), np.zeros((0, 0)))

    @property
    def own_variance(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.own, self.own))

    def counted_twice(self, row: Array) -> Array:
        """Return the loadings whose covariance `own` and `shared` both hold."""
        return (
            self.own[:, :0]
            if self.sums is None
            else np.vecdot(self.sums[row].mT, self.own[:, None])
        )

    def loadings(self, row: Array, row_count: int, weights: Array) -> tuple[Array, Array]:
        """Return those of weighted sums of the residuals, one sum in each column of `weights`.

        They are rows × own variables × sums, and shared variables × sums.
        """
        data, priors = np.split(weights, [len(row)])
        own = np.zeros((row_count, self.own.shape[1], weights.shape[1]))
        if own.size:
            np.add.at(own, row, self.own[:, :, None] * data[:, None, :])
        if self.sums is not None:
            own -= self.sums @ np.tensordot(self.sums, own, ((0, 1), (0, 1)))
        return own, self.shared.T @ data + self.priors.T @ priors


class SerialCorrelation(NamedTuple):
    correlation: float
    step: float  # the lag at which that holds
    independent_share: float  # of the variance, where a series repeats a time


class GroupBlocks(NamedTuple):
    """Errors design·factor·u, where each group has its own copy of the standard variables u."""

    groups: Segments
    design: Array  # observations × q
    factor: Array  # q × q

    @property
    def loadings(self) -> Array:
        return np.asarray(self.design @ self.factor)


@dataclass(frozen=True, eq=False)
class ResidualCovariance:
    """An effect changes one of these parts. All but `stated` and `outlying` are the scatter."""

    rows: ObservedRows
    std: Array  # of each observation's own scatter
    stated: StatedErrors
    serial: SerialCorrelation | None = None
    blocks: tuple[GroupBlocks, ...] = ()  # innermost first, unless they cross
    # A factor of the correlation between the responses of a row. The whitening leaves it alone.
    response_factor: Array | None = None
    # A variance that sets outliers aside.
    outlying: Array | float = 0.0
    # The curve's slope by each parameter, for those that are random.
    slopes: Mapping[str, Array] = field(default_factory=dict)

    @property
    def own_variance(self) -> Array:
        """That of each observation, without what it shares with groups or with all rows."""
        return np.asarray(self.std**2 + self.stated.own_variance + self.outlying)

    def with_slopes(self, parameters: Sequence[str], jacobian: Array) -> ResidualCovariance:
        return replace(self, slopes=dict(zip(parameters, jacobian[: len(self.std)].T, strict=True)))

    def design(self, names: Sequence[str]) -> Array:
        """Observations × names: the slopes by parameters, and by the offsets of responses."""
        rows = self.rows
        columns = [
            self.slopes[name]
            if name in self.slopes
            else rows.response == rows.responses.index(name)
            for name in names
        ]
        return np.array(columns, float).T

    def scatter_loadings(self, weights: Array) -> tuple[Array, Array]:
        """Return the scatter's share in weighted sums of the residuals, as variables × sums.

        The second array has, for each variable, an observation that it reaches.
        """
        rows, weights = self.rows, weights[: len(self.std)]
        every, scaled = np.arange(len(weights)), self.std[:, None] * weights
        if self.stated.cov is not None:
            parts = [(np.linalg.cholesky(self.stated.cov).T @ weights, every)]
        elif self.serial:
            share = self.serial.independent_share
            parts = [
                (scaled * share**0.5, every),
                (self._innovations(scaled) * (1 - share) ** 0.5, every),
            ]
        elif self.response_factor is not None:
            by_row = Segments.of(rows.row)
            mixed = by_row.split(self.response_factor[rows.response]).T @ scaled
            parts = [(mixed, by_row.first_rows.repeat(len(rows.responses)))]
        else:
            parts = [(scaled, every)]
        for block in self.blocks:
            reached = block.groups.first_rows.repeat(len(block.factor))
            parts.append((block.groups.split(block.loadings).T @ weights, reached))
        return np.vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _innovations(self, weights: Array) -> Array:
        assert self.serial
        order, _, lag = self.rows.by_response
        carried = self.serial.correlation ** (lag / self.serial.step)
        loadings = np.empty_like(weights)
        loadings[order] = on_innovations(weights[order], carried)
        return loadings
