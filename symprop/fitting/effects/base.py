"""What every effect provides. A fit's options, and the remedies that it finds, are all effects."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symprop.core.source import Source
from symprop.fitted.scatter import Scatter
from symprop.fitting.effects.covariance import ObservedRows, ResidualCovariance


class Coordinate(NamedTuple):
    """How the search sees one unknown. The likelihood should be close to normal along it."""

    start: float
    low: float
    high: float
    to_value: Callable[[float], float]
    # Whether it is still an estimate, with an uncertainty, when it lies at its upper limit.
    is_estimate_at_high: bool = False
    # A search starts at least this far from zero.
    off_zero: float = 0.0

    @classmethod
    def of_std(cls, std: float, hidden_by: float, floor: float = 0.0) -> Coordinate:
        """log(variance + the variance that hides it), so that it can reach zero and leave."""
        low = float(np.log(hidden_by + floor))

        def to_value(point: float) -> float:
            return math.sqrt(
                max(math.exp(min(point, 709)) - hidden_by, floor) if point > low else floor
            )

        return cls(float(np.log(hidden_by + std * std)), low, math.inf, to_value)


class NewRowContext(NamedTuple):
    """What an effect may need in order to carry on to the new rows of one response."""

    response: int
    rows: ObservedRows
    # The source of the parameters' errors that has the fewest degrees of freedom.
    poorest: Source
    # The fit's name in budgets.
    title: str = ""


@dataclass(frozen=True, eq=False)
class Effect(ABC):
    """One part of the residuals' covariance, with the `values` that are to be estimated."""

    values: tuple[float, ...]

    # The word for what it adds to the fit's error, if that rests on few degrees of freedom.
    slow_part = ""

    @abstractmethod
    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        """Return one for each value, given the covariance that the earlier effects make."""

    @abstractmethod
    def applied(self, before: ResidualCovariance) -> ResidualCovariance: ...

    @abstractmethod
    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        """Return the scatter of new rows, with this effect in it."""

    def penalty(self) -> float:
        """Return −2 log of any prior knowledge of the values."""
        return 0.0

    def figures(self, rows: ObservedRows) -> dict[str, float]:
        """Return its lines for the summary."""
        return {}


def with_effects(base: ResidualCovariance, effects: Sequence[Effect]) -> ResidualCovariance:
    for effect in effects:
        base = effect.applied(base)
    return base
