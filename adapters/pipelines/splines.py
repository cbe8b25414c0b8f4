"""B-splines of one feature, as `SplineTransformer` defines them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import sympy
from scipy.interpolate import BSpline

from symprop.adapters.pipelines.basis import Basis, along
from symprop.arrays import Array
from symprop.core.formula.symbolic import sympy_number


@dataclass(frozen=True, eq=False)
class Splines(Basis):
    knots: Array  # with `degree` further knots beyond each end
    coefficients: Array  # B-splines × columns
    degree: int
    extrapolation: str
    # For "constant" and "linear": the value and the slope of each column past the lower end,
    # then past the upper end, as 2 × 2 × columns.
    tails: Array | None = None
    zero_if_missing: bool = False

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.knots[self.degree]), float(self.knots[-self.degree - 1])

    def _widths(self, inputs: int) -> tuple[int, int]:
        return 1, self.coefficients.shape[1]

    def transform(self, features: Array) -> Array:
        return self._evaluate(features[:, 0], order=0)

    def derivative(self, features: Array, direction: Array) -> Array:
        if not direction.any():
            return np.zeros((len(features), self.coefficients.shape[1]))
        return along(self._evaluate(features[:, 0], order=1), direction)

    def _evaluate(self, x: Array, order: int) -> Array:
        low, high = self.ends
        if self.extrapolation == "periodic":
            x = low + (x - low) % (high - low) if high > low else 0 * x
        columns = self._polynomials(x, order)
        if self.tails is not None:
            sides = (x < low, low), (x > high, high)
            for (outside, end), (value, slope) in zip(sides, self.tails, strict=True):
                columns[outside] = slope if order else value + (x[outside, None] - end) * slope
        if self.zero_if_missing:
            columns[np.isnan(x)] = 0
        return columns

    def _polynomials(self, x: Any, order: int) -> Array:
        extend = self.extrapolation != "error"
        curve = BSpline.construct_fast(self.knots, self.coefficients, self.degree, extend)
        return np.asarray(curve(x, nu=order))

    def symbolic(self, features: Sequence[Any]) -> list[Any]:
        (x,) = features
        low, high = self.ends
        if self.extrapolation == "periodic":
            if high == low:
                return [sympy_number(value) for value in self._evaluate(np.zeros(1), 0)[0]]
            period = sympy_number(high - low)
            x -= period * sympy.floor((x - sympy_number(low)) / period)
        pieces = self._pieces(x)
        return [
            # sympy would otherwise spend seconds on simplifying the conditions.
            sympy.Piecewise(
                *_merged([(_polynomial(x, at, series[:, i]), test) for at, series, test in pieces]),
                evaluate=False,
            )
            for i in range(self.coefficients.shape[1])
        ]

    def _pieces(self, x: Any) -> list[tuple[float, Array, Any]]:
        """From left to right: a point, the Taylor coefficients about it, and a test on x."""
        low, high = self.ends
        knots = np.unique(self.knots[self.degree : len(self.knots) - self.degree])
        inner = [(left, self._series(left), x < right) for left, right in pairwise(knots)]
        # At a repeated last knot, the value is not the limit from the left.
        last = [(high, self._series(high)[:2], x <= high)]
        if inner and self.knots[-self.degree - 2] < high:
            last = [(*inner.pop()[:2], x <= high)]
        if self.extrapolation == "periodic":
            return [*inner, (*last[0][:2], True)]
        if self.tails is not None:
            below, above = self.tails
        else:
            below, above = map(self._series, np.nextafter([low, high], [-np.inf, np.inf]))
        return [(low, below, x < low), *inner, *last, (high, above, True)]

    def _series(self, point: float) -> Array:
        orders = range(self.degree + 1)
        return np.array([self._polynomials(point, n) / math.factorial(n) for n in orders])

    def column_names(self, features: Sequence[str]) -> list[str]:
        return [f"spline{index}({features[0]})" for index in range(self.coefficients.shape[1])]


def _polynomial(x: Any, centre: float, series: Array) -> Any:
    if np.isnan(series).any():
        return sympy.nan
    distance = x - sympy_number(centre)
    return sympy.Add(*(sympy_number(c) * distance**n for n, c in enumerate(series) if c))


def _merged(cases: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Neighbours with one formula, as where a spline is zero, need only the later test."""
    return [case for case, later in pairwise(cases) if case[0] != later[0]] + cases[-1:]
