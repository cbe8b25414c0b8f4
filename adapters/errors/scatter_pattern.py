"""How the size of the scatter varies from row to row, and the shape of its distribution.

The size is a gamma regression of the squared residuals, with a log link, on the ranks of the
prediction and of each feature, and on their squares. Twelve priors, from constant scatter to
freely varying, are averaged by their evidence, so even noise loses next to nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from symprop.arrays import Array
from symprop.core.laws import NORMAL, EmpiricalLaw, Law
from symprop.linalg import Segments
from symprop.records import ArrayOf, require, store

# The priors' standard deviations for the prediction's coefficient, and for each feature's.
_PREDICTION_PRIORS, _FEATURE_PRIORS = (0, 0.2, 0.6), (0, 0.08, 0.2, 0.5)
_MOST_AXES, _MOST_ROWS, _KNOTS = 30, 5000, 41
# A residual near zero would have an unbounded say in a logarithmic model.
_FLOOR = 1e-3
_QUANTILES = 2000


@dataclass(frozen=True, eq=False)
class ScatterPattern:
    """A row's variance is exp(η), where η is a sum of curves of the prediction and of some axes."""

    axes: Array
    # (1 + axes) × knots: the points of each curve, the prediction's first.
    knots: Array
    heights: Array
    # The least and the greatest η of the training rows.
    limits: Array

    def variance(self, predictions: Array, points: Array) -> Array:
        """Return it for each row. `points` are the rows' `Coordinates`."""
        curves = zip([predictions, *points[:, self.axes].T], self.knots, self.heights, strict=True)
        total = sum(np.interp(values, knots, heights) for values, knots, heights in curves)
        return np.asarray(np.exp(np.clip(total, *self.limits)))


class PatternFit(NamedTuple):
    pattern: ScatterPattern
    # The posterior probability that the scatter is constant, from a prior one of a half.
    constant_weight: float


_FLAT = np.zeros((1, 1))
EVEN = PatternFit(ScatterPattern(np.zeros(0, np.int64), _FLAT, _FLAT, np.zeros(2)), 1.0)


def fit_pattern(
    squares: Array, predictions: Array, points: Array, specimens: Array, outputs: int = 1
) -> PatternFit:
    """Fit the variance of residuals that are honest about new rows.

    `squares` are their squares, or the mean of these over several whitened `outputs`.
    """
    if not squares.mean() > 0:
        return EVEN
    rows = np.random.default_rng(0).permutation(len(squares))[:_MOST_ROWS]
    scale = squares.mean()
    squares, predictions, points = squares[rows] / scale, predictions[rows], points[rows]
    squares = np.maximum(squares, _FLOOR)
    clusters = Segments.of(specimens[rows])
    axes = _relevant_axes(points, predictions)
    knots, curves, design = _rank_design([predictions, *points[:, axes].T])

    def prior(of_prediction: float, of_features: float) -> Array:
        each = np.outer([of_prediction, *[of_features] * len(axes)], [1, 0.5])
        return np.append(100.0, each)  # the level's prior is flat

    pilot = _Regression(design, squares, prior(0.6, 0.2), 2 / outputs)
    dispersion = max(2 / outputs, float(np.var(squares * np.exp(-design @ pilot.coefficients))))
    # Rows of one specimen count as about half independent.
    dispersion *= (1 + len(rows) / len(clusters.sizes)) / 2
    priors = product(_PREDICTION_PRIORS, _FEATURE_PRIORS)
    models = [_Regression(design, squares, prior(*pair), dispersion) for pair in priors]
    evidence = np.array([model.log_evidence for model in models])
    evidence[0] += np.log(len(models) - 1)
    weights = special.softmax(evidence)
    coefficients = weights @ [model.coefficients for model in models]
    fitted = design @ coefficients
    # The level comes from each row's variance as predicted without it, or it would be too low.
    moved = weights @ [model.pull(clusters) for model in models]
    honest = np.clip(fitted - moved, fitted.min(), fitted.max())
    level = np.log(scale * np.mean(squares * np.exp(-honest)))
    heights = np.einsum("akc,ac->ak", curves, coefficients[1:].reshape(-1, 2))
    heights[0] += coefficients[0] + level
    limits = np.array([fitted.min(), fitted.max()]) + level
    return PatternFit(ScatterPattern(axes, knots, heights, limits), float(weights[0]))


def _relevant_axes(points: Array, predictions: Array) -> Array:
    """Those that vary. Of too many, the ones that follow the prediction most closely."""
    axes = np.flatnonzero(np.ptp(points, axis=0) > 0)
    if len(axes) > _MOST_AXES:
        centred = points[:, axes] - points[:, axes].mean(axis=0)
        closeness = abs(predictions @ centred) / np.linalg.norm(centred, axis=0)
        axes = np.sort(axes[np.argsort(-closeness)[:_MOST_AXES]])
    return axes


def _rank_design(columns: list[Array]) -> tuple[Array, Array, Array]:
    """Each column's knots; the standardised rank and its square at those; and the design matrix."""
    ordered = np.sort(columns, axis=1)
    knots = ordered[:, np.linspace(0, ordered.shape[1] - 1, _KNOTS).round().astype(int)]
    curves, design = np.empty((len(columns), _KNOTS, 2)), [np.ones(ordered.shape[1])]
    for place, values in enumerate(columns):
        ends = (np.searchsorted(ordered[place], knots[place], side) for side in ("left", "right"))
        rank = sum(ends) / len(values) - 1
        # A column of two values has no curvature.
        for power, curve in enumerate([rank, rank**2 * (len(np.unique(rank)) > 2)]):
            at_rows = np.interp(values, knots[place], curve)
            centre, spread = at_rows.mean(), at_rows.std() + 1e-9
            curves[place, :, power] = (curve - centre) / spread
            design.append((at_rows - centre) / spread)
    return knots, curves, np.column_stack(design)


class _Regression:
    """A gamma regression under normal priors, where a deviation of 0 holds a coefficient at 0."""

    def __init__(self, design: Array, squares: Array, prior: Array, dispersion: float) -> None:
        free = prior > 0
        self.design, self.dispersion = design[:, free] * prior[free], dispersion
        found, identity = np.zeros(free.sum()), np.eye(free.sum())
        for _ in range(30):
            self.ratios = squares * np.exp(-self.design @ found)
            curvature = self.design.T * self.ratios @ self.design / dispersion + identity
            step = np.linalg.solve(curvature, (self.ratios - 1) @ self.design / dispersion - found)
            if (largest := abs(self.design @ step).max()) < 1e-3:
                break
            found += step / max(largest / 2, 1)
        self.coefficients = np.zeros(len(prior))
        self.coefficients[free] = found * prior[free]
        self.information = self.design.T @ self.design / dispersion + identity
        misfit = np.sum(self.ratios + self.design @ found) / dispersion + found @ found / 2
        self.log_evidence = -misfit - np.linalg.slogdet(curvature)[1] / 2  # Laplace's approximation

    def pull(self, specimens: Segments) -> Array:
        """How far each row's own specimen has moved that row's η, to first order."""
        scores = specimens.sum(self.design * (self.ratios - 1)[:, None] / self.dispersion)
        steps = scores @ linalg.inv(self.information)
        return np.asarray(np.vecdot(self.design, steps[specimens.codes]))


def fit_shapes(residuals: Array, factor: Array) -> Array:
    """Return the shape of each standard variable z, where a row of residuals is factor·z."""
    return np.array([fit_shape(scores) for scores in np.linalg.lstsq(factor, residuals.T)[0]])


def fit_shape(scores: Array) -> Array:
    """Return the (skew, tail) of a Johnson SU law for standardised residuals, or zeros for normal.

    The law is sinh(tail·z + skew), standardised. It must beat the normal by log n in likelihood.
    """
    scores = scores[:: max(len(scores) // _MOST_ROWS, 1)]
    if not scores.any():
        return np.zeros(2)
    scores = scores / np.sqrt(np.mean(scores**2))
    skews, tails = np.linspace(-1.5, 1.5, 21), np.linspace(0.2, 1.2, 11)
    shapes = np.array(list(product(skews, tails)))
    skew, tail = shapes.T[:, :, None]
    mean, std = _johnson_moments(skew, tail)
    raw = scores * std + mean
    normal = (np.arcsinh(raw) - skew) / tail
    likelihood = np.sum(np.log(std / tail) - (np.log1p(raw**2) + normal**2) / 2, axis=1)
    gain = likelihood.max() + len(scores) / 2
    return np.asarray(shapes[likelihood.argmax()]) if gain > np.log(len(scores)) else np.zeros(2)


def _johnson_moments(skew: Array, tail: Array) -> tuple[Array, Array]:
    growth = np.exp(tail**2)
    variance = (growth - 1) * (growth * np.cosh(2 * skew) + 1) / 2
    return np.sqrt(growth) * np.sinh(skew), np.sqrt(variance)


def law_of(shape: Array) -> Law:
    """Return the law that `fit_shape` found, as a table of its quantiles."""
    skew, tail = shape
    if not tail:
        return NORMAL
    values = np.sinh(tail * special.ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES) + skew)
    return EmpiricalLaw((values - values.mean()) / values.std())


def describe(fits: list[PatternFit], shapes: Array) -> str:
    """Return a sentence or two for a summary."""
    pattern, constant_weight = min(fits, key=lambda fit: fit.constant_weight)
    factor = np.exp(np.ptp(pattern.limits) / 2)
    size = (
        f"The scatter varies, by a factor of {factor:.2g} over the training rows; sigma is its "
        "root mean square."
        if constant_weight < 0.1
        else "The residuals give no clear sign that the scatter varies."
    )
    return size + (
        " It is skewed or heavy-tailed, and the intervals follow." if shapes.any() else ""
    )


def _check(pattern: ScatterPattern) -> None:
    require(pattern.knots.size and (np.diff(pattern.knots) >= 0).all(), "its knots are not sorted")
    require(pattern.limits[0] <= pattern.limits[1] < 700, "its limits are wrong")


store(
    ScatterPattern,
    "scatter pattern",
    axes=ArrayOf("int64", "axes"),
    knots="axes+1, knots",
    heights="axes+1, knots",
    limits="2",
    check=_check,
)
