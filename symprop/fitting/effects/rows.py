"""The observations of a fit, with all that an effect may ask about how they belong together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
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
