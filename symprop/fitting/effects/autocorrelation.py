"""Autocorrelation: scatter that drifts, so that its correlation decays exponentially in time."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.fitted.drift import Drift
from symprop.fitted.scatter import Scatter
from symprop.fitting.effects.base import Coordinate, Effect, NewRowContext
from symprop.fitting.effects.covariance import ObservedRows, ResidualCovariance, SerialCorrelation

_LEAST_CORRELATION, _LEAST_SHARE, _FEWEST_STEPS = 1e-6, 1e-6, 4


@dataclass(frozen=True, eq=False)
class Autocorrelation(Effect):
    """The values are the correlation at one `step`, and if times repeat, the independent share."""

    step: float
    # How new rows give their times. Its length and share are yet to be filled in.
    scale_of_time: Drift

    slow_part = "drift"

    @classmethod
    def first_guess(
        cls, rows: ObservedRows, residuals: Array, scale_of_time: Drift | None = None
    ) -> Autocorrelation:
        order, previous, lag = rows.by_response
        follows = (lag > 0) & (lag < np.inf)
        steps = lag[follows]
        if len(steps) < _FEWEST_STEPS:
            raise SympropError(
                f"autocorrelation needs rows that follow each other at {_FEWEST_STEPS} or more "
                f"steps, and has {len(steps)}. Add rows at other times, or use groups for rows "
                "taken together."
            )
        pairs = residuals[order][follows], residuals[order][previous][follows]
        correlation = np.nan_to_num(np.corrcoef(pairs)[0, 1]).clip(0.1, 0.9).item()
        values = (correlation,) if lag.all() else (correlation, 0.5)
        return cls(values, float(np.median(steps)), scale_of_time or Drift(1, 0, None))

    @property
    def _serial(self) -> SerialCorrelation:
        return SerialCorrelation(self.values[0], self.step, sum(self.values[1:]))

    @property
    def _length(self) -> float:
        return -self.step / math.log(self.values[0])

    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        # A correlation that outlasts the series cannot be told from the curve's own level.
        lag = before.rows.by_response.lag
        high = math.log1p(lag[np.isfinite(lag)].sum() / self.step)
        start = -math.log1p(-self.values[0])
        return [
            Coordinate(
                start, _LEAST_CORRELATION, high, lambda point: -math.expm1(-point), start > 1
            ),
            *(
                Coordinate(math.log(x), math.log(_LEAST_SHARE), 0, math.exp)
                for x in self.values[1:]
            ),
        ]

    def applied(self, before: ResidualCovariance) -> ResidualCovariance:
        return replace(before, serial=self._serial)

    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        share = self._serial.independent_share
        drift = replace(self.scale_of_time, length=self._length, independent_share=share)
        where = (
            f"the data has their {drift.column!r}"
            if drift.column
            else "the fit names a column of times"
        )
        source = replace(
            scatter.source, note=f"New rows share their scatter in time only if {where}."
        )
        return replace(scatter, source=source, drift=drift, own_share=1.0)

    def figures(self, rows: ObservedRows) -> dict[str, float]:
        figures = {
            "correlation at one typical step": self.values[0],
            "correlation length": self._length,
        }
        if self.values[1:]:
            figures["share of the scatter that is independent"] = self.values[1]
        return figures
