"""Steps of a pipeline that are plain formulas: scalings, projections, powers and waves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import mul
from typing import Any

import numpy as np
import sympy

from symprop.adapters.pipelines.basis import Basis, along
from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.formula.symbolic import sympy_number
from symprop.records import require_below


@dataclass(frozen=True, eq=False)
class Rescaling(Basis):
    """clip((x − centre) / divisor · factor + offset), with any part left out.

    Dividing and multiplying stay apart so as to round as scikit-learn does: a tree after a
    scaler must see the very numbers that it split on.
    """

    centre: Array | None = None
    divisor: Array | None = None
    factor: Array | None = None
    offset: Array | None = None
    limits: tuple[float, float] | None = None

    @property
    def _parts(self) -> tuple[Array | None, ...]:
        return self.centre, self.divisor, self.factor, self.offset

    def _widths(self, inputs: int) -> tuple[int, int]:
        return next((len(part) for part in self._parts if part is not None), inputs), inputs

    def transform(self, features: Array) -> Array:
        scaled, stages = None, (np.subtract, np.divide, np.multiply, np.add)
        for ufunc, numbers in zip(stages, self._parts, strict=True):
            if numbers is not None:
                scaled = ufunc(features if scaled is None else scaled, numbers, out=scaled)
        scaled = features if scaled is None else scaled
        return np.clip(scaled, *self.limits) if self.limits else scaled

    def derivative(self, features: Array, direction: Array) -> Array:
        change = Rescaling(divisor=self.divisor, factor=self.factor).transform(direction)
        if not self.limits:
            return change
        low, high = self.limits
        free = replace(self, limits=None).transform(features)
        # The extreme training rows land on the limits, to rounding, and count as inside.
        slack = 1e-12 * (high - low)
        return np.where((free < low - slack) | (free > high + slack), 0.0, change)

    def numbers(self, column: int) -> tuple[float, ...]:
        """One column's centre, divisor, factor and offset."""
        parts = zip(self._parts, (0.0, 1.0, 1.0, 0.0), strict=True)
        return tuple(neutral if part is None else float(part[column]) for part, neutral in parts)

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        columns = []
        for column, feature in enumerate(features):
            centre, divisor, factor, offset = self.numbers(column)
            scaled = (feature - sympy_number(centre)) * sympy_number(factor / divisor)
            scaled += sympy_number(offset)
            if self.limits:
                low, high = map(sympy_number, self.limits)
                scaled = sympy.Min(sympy.Max(scaled, low, evaluate=False), high, evaluate=False)
            columns.append(scaled)
        return columns

    def column_names(self, features: Sequence[str]) -> list[str]:
        return [f"scaled({name})" for name in features]


@dataclass(frozen=True, eq=False)
class Projection(Basis):
    """(x·axes − shift) / spread, as for principal components."""

    axes: Array  # features × components
    shift: Array
    spread: Array

    def _widths(self, inputs: int) -> tuple[int, int]:
        return len(self.axes), self.axes.shape[1]

    def transform(self, features: Array) -> Array:
        with np.errstate(invalid="ignore"):
            scores: Array = features @ self.axes
        scores -= self.shift
        scores /= self.spread
        return scores

    def derivative(self, features: Array, direction: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(direction @ (self.axes / self.spread))

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        columns = np.vstack([self.axes, -self.shift]).T / self.spread[:, None]
        return [sympy.Add(*map(mul, map(sympy_number, own), [*features, 1])) for own in columns]

    def column_names(self, features: Sequence[str]) -> list[str]:
        return [f"component{index}" for index in range(len(self.shift))]


@dataclass(frozen=True)
class Elementwise(Basis):
    """One function from the table of operations, on every column."""

    function: str

    def transform(self, features: Array) -> Array:
        with np.errstate(all="ignore"):
            values: Array = functions.operation(self.function).numpy(features)
        # scikit-learn refuses an infinity, which a later clip or tree would pass off as a number.
        return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values

    def derivative(self, features: Array, direction: Array) -> Array:
        (rule,) = functions.operation(self.function).slopes
        if rule.number is not None:
            return rule.number * direction
        operands = [self.transform(features) if index else features for index in rule.operands]
        with np.errstate(all="ignore"):
            slopes = rule.operation.numpy(*operands) if rule.operation else operands[0]
        return along(slopes, direction)

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return [functions.operation(self.function).symbolic(feature) for feature in features]

    def column_names(self, features: Sequence[str]) -> list[str]:
        return [f"{self.function}({name})" for name in features]


@dataclass(frozen=True)
class Monomials(Basis):
    """Products of features. (0, 0, 2) is x₀²·x₂, and () is 1."""

    factors: tuple[tuple[int, ...], ...]

    def _widths(self, inputs: int) -> tuple[int, int]:
        require_below([one for own in self.factors for one in own], inputs, "a factor")
        return inputs, len(self.factors)

    def transform(self, features: Array) -> Array:
        columns = np.ascontiguousarray(features.T)
        products = np.empty((len(self.factors), len(features)))
        known: dict[tuple[int, ...], Any] = {(): 1.0}
        with np.errstate(over="ignore", invalid="ignore"):
            for factors, product in zip(self.factors, products, strict=True):
                if factors and factors[1:] in known:
                    np.multiply(known[factors[1:]], columns[factors[0]], out=product)
                else:
                    np.prod(columns[list(reversed(factors))], axis=0, out=product)
                known[factors] = product
        return products.T

    def derivative(self, features: Array, direction: Array) -> Array:
        columns, moves = np.ascontiguousarray(features.T), np.ascontiguousarray(direction.T)
        moving = set(np.flatnonzero(moves.any(axis=1)).tolist())
        changes = np.zeros((len(self.factors), len(features)))
        with np.errstate(over="ignore", invalid="ignore"):
            for factors, change in zip(self.factors, changes, strict=True):
                for feature in moving.intersection(factors):
                    others = list(factors)
                    others.remove(feature)
                    change += factors.count(feature) * moves[feature] * columns[others].prod(axis=0)
        return changes.T

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return [sympy.Mul(*(features[index] for index in factors)) for factors in self.factors]

    def column_names(self, features: Sequence[str]) -> list[str]:
        def power(index: int, exponent: int) -> str:
            name = features[index]
            if exponent == 1:
                return name
            return f"({name})^{exponent}" if {"*", "^"} & set(name) else f"{name}^{exponent}"

        return [
            "*".join(power(index, len(list(run))) for index, run in groupby(factors)) or "1"
            for factors in self.factors
        ]


@dataclass(frozen=True, eq=False)
class Harmonics(Basis):
    """sin(2πkx/period) and cos(2πkx/period) for k = 1 … count, feature by feature."""

    periods: Array
    count: int

    def _widths(self, inputs: int) -> tuple[int, int]:
        return len(self.periods), 2 * self.count * inputs

    def transform(self, features: Array) -> Array:
        angles = self._angles(features)
        return self._interleaved(np.sin(angles), np.cos(angles))

    def derivative(self, features: Array, direction: Array) -> Array:
        angles = self._angles(features)
        rates = (direction / self.periods)[..., None] * self._multiples
        return self._interleaved(rates * np.cos(angles), -rates * np.sin(angles))

    @property
    def _multiples(self) -> Array:
        return 2 * np.pi * np.arange(1, self.count + 1)

    def _angles(self, features: Array) -> Array:
        # The remainder is exact, so a timestamp keeps the digits of its phase.
        turns = np.fmod(features, self.periods) / self.periods
        return np.asarray(turns[..., None] * self._multiples)

    def _interleaved(self, sines: Array, cosines: Array) -> Array:
        width = 2 * self.count * len(self.periods)
        return np.stack([sines, cosines], axis=-1).reshape(len(sines), width)

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        return [
            wave(2 * k * sympy.pi * feature / sympy_number(period))
            for feature, period in zip(features, self.periods, strict=True)
            for k in range(1, self.count + 1)
            for wave in (sympy.sin, sympy.cos)
        ]

    def column_names(self, features: Sequence[str]) -> list[str]:
        waves = [f"{wave}{k + 1}" for k in range(self.count) for wave in ("sin", "cos")]
        return [f"{wave}({name})" for name in features for wave in waves]
