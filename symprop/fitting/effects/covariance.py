"""The covariance V of a fit's residuals, in parts that are never multiplied out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from symprop.arrays import Array
from symprop.fitting.effects.rows import ObservedRows
from symprop.linalg import Segments


@dataclass(frozen=True, eq=False)
class StatedErrors:
    """How known errors reach the residuals, as loadings on independent standard variables."""

    # Observations × variables. Each row of the data has its own copy of these variables.
    own: Array
    # Observations × variables, and priors × the same variables, which all rows share.
    shared: Array
    priors: Array
    cov: Array | None = None

    @classmethod
    def none(cls, count: int) -> StatedErrors:
        return cls(np.zeros((count, 0)), np.zeros((count, 0)), np.zeros((0, 0)))

    @property
    def own_variance(self) -> Array:
        return np.asarray(np.square(self.own).sum(axis=1))

    def loadings(self, row: Array, row_count: int, weights: Array) -> tuple[Array, Array]:
        """Return those of weighted sums of the residuals, one sum in each column of `weights`.

        They are rows × own variables × sums, and shared variables × sums.
        """
        data, priors = np.split(weights, [len(row)])
        own = np.zeros((row_count, self.own.shape[1], weights.shape[1]))
        if own.size:
            np.add.at(own, row, self.own[:, :, None] * data[:, None, :])
        return own, self.shared.T @ data + self.priors.T @ priors


class SerialCorrelation(NamedTuple):
    correlation: float
    step: float  # the lag at which that holds
    independent_share: float  # of the variance, where a series repeats a time


class GroupBlocks(NamedTuple):
    """Errors Z·u, where each group has its own copy of the q standard variables u."""

    groups: Segments
    loadings: Array  # Z, of observations × q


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
    # The curve's slope by each parameter, and by each response's offset, for those that are random.
    slopes: Mapping[str, Array] = field(default_factory=dict)

    def with_slopes(self, parameters: Sequence[str], jacobian: Array) -> ResidualCovariance:
        offsets = np.eye(len(self.rows.responses))[self.rows.response]
        columns = [*jacobian[: len(offsets)].T, *offsets.T]
        names = *parameters, *self.rows.responses
        return replace(self, slopes=dict(zip(names, columns, strict=True)))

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
            mixed = (
                by_row.sum(column[rows.response, None] * scaled)
                for column in self.response_factor.T
            )
            parts = [(loadings, by_row.first_rows) for loadings in mixed]
        else:
            parts = [(scaled, every)]
        for groups, loadings in self.blocks:
            parts += [(groups.sum(z[:, None] * weights), groups.first_rows) for z in loadings.T]
        return np.vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _innovations(self, weights: Array) -> Array:
        """An innovation reaches every later observation of its series, and decays on the way."""
        assert self.serial
        order, _, lag = self.rows.by_response
        carried = self.serial.correlation ** (lag / self.serial.step)
        band = np.array([np.ones(len(lag)), np.append(-carried[1:], 0)])
        reach = lapack.dtbtrs(band, weights[order], uplo="L", trans="T")[0]
        loadings = np.empty_like(weights)
        loadings[order] = np.sqrt(1 - carried**2)[:, None] * reach
        return loadings
