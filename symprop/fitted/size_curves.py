"""Scatter whose size follows the fitted curve, or a formula of weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.formula.formula import Formula
from symprop.core.routines import Call, Routine
from symprop.core.terms import Constant, Term
from symprop.fitted.scatter_size import NewRows, RelativeSize

_MOST_KNOTS = 200
# Standard deviations are erratic if they stray this far from their neighbours', in the logarithm.
_ERRATIC = 0.2
_HIGHEST_DEGREE, _ROWS_PER_DEGREE = 3, 4


@dataclass(frozen=True, eq=False)
class SizeAlongCurve(RelativeSize):
    """Linear between the knots. Beyond them it goes on only where it grows."""

    knots: Array
    sizes: Array

    @classmethod
    def through(cls, curve: Array, stds: Array) -> SizeAlongCurve:
        """Interpolate the training rows' standard deviations, or smooth them if erratic."""
        knots, knot_of, counts = np.unique(curve, return_inverse=True, return_counts=True)
        unit = stds.max()
        sizes = unit * np.sqrt(np.bincount(knot_of, (stds / unit) ** 2) / counts)
        strays = [np.log(stds / sizes[knot_of])[counts[knot_of] > 1]]
        if len(knots) > 2:
            share = np.diff(knots)[:-1] / (knots[2:] - knots[:-2])
            strays.append(np.log(sizes[1:-1] / ((1 - share) * sizes[:-2] + share * sizes[2:])))
        if any(np.mean(stray**2) > _ERRATIC**2 for stray in strays if stray.size):
            return cls.smoothing(curve, stds)
        return cls._thinned(knots, sizes)

    @classmethod
    def smoothing(cls, curve: Array, stds: Array) -> SizeAlongCurve:
        """Fit the logarithm by a polynomial in the curve's rank, with the degree by BIC."""
        knots, knot_of, counts = np.unique(curve, return_inverse=True, return_counts=True)
        ranks, count = (2 * counts.cumsum() - counts) / len(curve) - 1, len(curve)
        logarithms = np.log(np.maximum(stds, 1e-3 * np.median(stds[stds > 0])))

        def trend(degree: int) -> Array:
            return np.polyval(np.polyfit(ranks[knot_of], logarithms, degree), ranks)

        def criterion(degree: int) -> float:
            squares = np.sum((logarithms - trend(degree)[knot_of]) ** 2) + 1e-300
            return float(count * np.log(squares) + degree * max(np.log(count), 4))

        highest = min(_HIGHEST_DEGREE, count // _ROWS_PER_DEGREE, len(knots) - 1)
        sizes = np.exp(trend(min(range(highest + 1), key=criterion)))
        return cls._thinned(knots, sizes * np.sqrt(np.mean((stds / sizes[knot_of]) ** 2)))

    @classmethod
    def _thinned(cls, knots: Array, sizes: Array) -> SizeAlongCurve:
        kept = np.unique(np.linspace(0, len(knots) - 1, _MOST_KNOTS).round().astype(int))
        return cls(knots[kept], sizes[kept])

    def at(self, curve: Array) -> Array:
        knots, sizes = self.knots, self.sizes
        inside = np.interp(curve, knots, sizes)
        if len(knots) == 1:
            return np.asarray(inside)
        # The slope over all knots is steadier than that between the last two.
        slope = (sizes[-1] - sizes[0]) / (knots[-1] - knots[0])
        return np.asarray(inside + np.maximum(slope * (curve - curve.clip(*knots[[0, -1]])), 0))

    def terms(self, rows: NewRows) -> Sequence[Term]:
        size: Term = Call(
            _Interpolation(self), rows.prediction.values[:1], rows.model_name
        ).outputs[0]
        if not rows.binding.varied:  # or else draws of the fit's error would move the scatter
            curve = evaluate(rows.prediction.values[:1])[0]
            size = Constant(self.at(np.nan_to_num(curve)), rows.model_name)
        return [size] * len(rows.curves)


class _Interpolation(Routine):
    def __init__(self, size: SizeAlongCurve) -> None:
        self.size = size

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return [self.size.at(columns[0])]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [None]


@dataclass(frozen=True, eq=False)
class WeightFormula(RelativeSize):
    """Where the formula gives no finite, positive weight, `elsewhere` holds, or else weight 1."""

    formula: Formula
    elsewhere: SizeAlongCurve | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.formula.names

    def terms(self, rows: NewRows) -> Sequence[Term]:
        weights = evaluate([rows.term_of(self.formula, rows.model_name)])[0]
        is_valid = (weights > 0) & (weights < np.inf)
        sizes = np.where(is_valid, weights, 1.0) ** -0.5
        if self.elsewhere and not is_valid.all():
            sizes = np.where(is_valid, sizes, evaluate(self.elsewhere.terms(rows))[0])
        return [Constant(sizes, rows.model_name)]

    def renamed(self, mapping: Mapping[str, str]) -> WeightFormula:
        return replace(self, formula=self.formula.renamed(mapping))
