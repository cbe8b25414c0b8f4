"""Effects on each row's own scatter: its scale, growth, and correlation between responses."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.core.laws import NORMAL
from symprop.core.source import ALEATORIC
from symprop.fitted.scatter import Scatter
from symprop.fitted.size_curves import SizeAlongCurve
from symprop.fitting.effects.base import Coordinate, Effect, NewRowContext
from symprop.fitting.effects.covariance import ObservedRows, ResidualCovariance

# Prior standard deviations, which keep a few rows from giving a wild variance function.
_POWER_PRIOR, _OFFSET_PRIOR = 0.5, 1.5
_LEAST_OFFSET, _LARGEST_OFFSET = 1e-6, 30.0


@dataclass(frozen=True, eq=False)
class ResidualScale(Effect):
    """Factors on the standard deviations that the weights give some responses."""

    # For each response, the number of its factor from 1, or 0 for none. With one factor, a mask.
    responses: Array
    # The degrees of freedom of any other evidence that the first factor is 1.
    known_dof: float = 0.0

    @property
    def factors(self) -> Array:
        """That of each response."""
        return np.array([1.0, *self.values]).take(self.responses)

    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        numbers, found = self.responses[before.rows.response], []
        std = np.where(numbers, before.std, 1)
        stated, rounding = before.stated.own_variance / std**2, rounding_errors(before.rows) / std
        for number, scale in enumerate(self.values, start=1):
            hidden_by = float(np.median(stated[numbers == number]))
            floor = max(1e-10 * hidden_by, float(np.mean(rounding[numbers == number] ** 2)))
            found.append(Coordinate.of_std(scale, hidden_by, floor))
        return found

    def applied(self, before: ResidualCovariance) -> ResidualCovariance:
        return replace(before, std=before.std * self.factors[before.rows.response])

    def penalty(self) -> float:
        scale = self.values[0]
        return self.known_dof * (2 * math.log(scale) + scale**-2) if self.known_dof else 0.0

    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        if (constant := scatter.size.constant) is None:
            return scatter
        size = replace(scatter.size, constant=constant * self.factors[context.response])
        return replace(scatter, size=size)


def rounding_errors(rows: ObservedRows) -> Array:
    """Return the size that rounding alone gives each observation's residual."""
    sizes = np.bincount(rows.response, abs(rows.observed)) / np.bincount(rows.response).clip(1)
    return np.asarray(64 * np.finfo(float).eps * np.where(sizes > 0, sizes, 1)[rows.response])


@dataclass(frozen=True, eq=False)
class VarianceFunction(Effect):
    """Scatter as a power of the curve: σ ∝ (u + offset)^power, for the values (offset, power).

    u runs from 0 at the end of the curve where the scatter is least to 1 at the other. A relative
    scatter has the power 1, and the offset that puts the origin at a curve of zero.
    """

    response: int
    quiet_end: float
    loud_end: float
    likely_offset: float

    @classmethod
    def first_guess(cls, response: int, curve: Array, grows: bool) -> VarianceFunction:
        levels = np.unique(curve)[:: 1 if grows else -1]
        span = levels[-1] - levels[0]
        # The rows cannot show a scatter that is far smaller than that of the next level.
        offset = float(np.clip(max(levels[0] / span, (levels[1] - levels[0]) / span), 1e-3, 0.3))
        return cls((offset, 1.0), response, float(levels[0]), float(levels[-1]), offset)

    def sizes(self, curve: Array) -> Array:
        """Return the factor at these values of the curve. It is 1 in the middle."""
        offset, power = self.values
        distance = np.maximum((curve - self.quiet_end) / (self.loud_end - self.quiet_end), 0)
        return np.asarray(((distance + offset) / (0.3 + offset)) ** power)

    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        offsets = map(math.log, (self.values[0], _LEAST_OFFSET, _LARGEST_OFFSET))
        return [Coordinate(*offsets, math.exp), Coordinate(self.values[1], 0.0, 4.0, float)]  # type: ignore[call-arg, arg-type]

    def applied(self, before: ResidualCovariance) -> ResidualCovariance:
        own = before.rows.response == self.response
        return replace(before, std=before.std * np.where(own, self.sizes(before.rows.fitted), 1))

    def penalty(self) -> float:
        offset, power = self.values
        offset_score = math.log(offset / self.likely_offset) / _OFFSET_PRIOR
        return offset_score**2 + ((power - 1) / _POWER_PRIOR) ** 2

    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        if context.response != self.response:
            return scatter
        offset = self.values[0]
        distances = np.geomspace(offset, 4 + offset, 100) - offset
        knots = np.unique(self.quiet_end + distances * (self.loud_end - self.quiet_end))
        variation = SizeAlongCurve(knots, self.sizes(knots))
        return replace(scatter, size=replace(scatter.size, variation=variation))

    def figures(self, rows: ObservedRows) -> dict[str, float]:
        least, most = self.sizes(np.array([self.quiet_end, self.loud_end]))
        name = f" of {rows.responses[self.response]}" if len(rows.responses) > 1 else ""
        return {f"largest scatter over the least{name}": float(most / least)}


@dataclass(frozen=True, eq=False)
class ResponseCorrelation(Effect):
    """The correlation between the responses of one row, as measured. It has no unknowns."""

    # Responses × responses, with rows of length 1.
    factor: Array
    identity: str

    def coordinates(self, before: ResidualCovariance) -> list[Coordinate]:
        return []

    def applied(self, before: ResidualCovariance) -> ResidualCovariance:
        return replace(before, response_factor=self.factor)

    def for_new_rows(self, scatter: Scatter, context: NewRowContext) -> Scatter:
        """All responses' scatters become members of one source, on the fit's own estimate."""
        names = context.rows.responses
        source = replace(
            context.poorest,
            identity=self.identity,
            kind=ALEATORIC,
            role="scatter",
            title=context.poorest.title,
            laws=(NORMAL,) * len(names),
            members=names,
            factor=self.factor,
            undetermined=None,
            learning_rate=None,
            is_bent=False,
        )
        return replace(scatter, source=source, first_member=context.response)
