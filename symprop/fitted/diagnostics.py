"""Tests of what least squares assumes: independent rows, the right weights, and the right law.

Each reports only a fault that is both significant and large enough to matter. Together they
report about 2% of sound fits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.errors import FitWarning, warn
from symprop.lazy import cached_property
from symprop.linalg import Segments, column_lengths, length

# The chance of a false alarm, for each test.
_ORDER, _SHAPE, _GROWTH, _REPLICATES = 0.005, 0.007, 0.004, 0.005
# Errors that are off by a smaller factor are not worth a warning.
MATTERS = 1.15
_MOST_INPUTS = 20
_SHAPE_TERMS = 4


class Diagnostic(NamedTuple):
    """A failed test. `factor` is roughly how far the errors may be off."""

    check: str  # such as "order", "shape" or "growth"
    factor: float
    text: str

    def issue(self) -> None:
        warn(FitWarning, self.text, check=self.check, factor=self.factor)


@dataclass(frozen=True, eq=False)
class Residuals:
    """One response's residuals, in the order of the data's rows."""

    response: str
    # These two are whitened, so that a sound fit's errors are independent and alike.
    whitened: Array
    jacobian: Array
    fitted: Array
    observed: Array
    inputs: Mapping[str, Array]
    # Whitens further columns in the same way.
    whiten: Callable[[Array], Array]
    # Where inputs' true values were fitted too: the fewest distinct values that one was stated at.
    stated_levels: int | None = None
    # Numbers from 0, which are equal for rows with the same inputs.
    replicates: Array | None = None
    fewest_dof: int = 6

    @cached_property
    def projection(self) -> tuple[Array, Array]:
        """An orthonormal basis of the Jacobian, and the part of the unit residuals outside it."""
        left, singular, _ = np.linalg.svd(self.jacobian / column_lengths(self.jacobian), False)
        basis = left[:, singular > 1e-13 * singular.max(initial=0)]
        errors = self.whitened / (length(self.whitened) or 1)
        return basis, errors - basis @ (basis.T @ errors)

    def of_means(self) -> Residuals:
        """Return those of the replicates' means, which alone can show a pattern."""
        assert self.replicates is not None
        sets = Segments(self.replicates)
        codes, first = sets.codes, sets.first_rows

        def pooled(matrix: Array) -> Array:
            return np.asarray(sets.sum(matrix) / np.sqrt(sets.sizes)[:, None])

        return Residuals(
            self.response,
            pooled(self.whitened[:, None])[:, 0],
            pooled(self.jacobian),
            self.fitted[first],
            self.observed[first],
            {name: values[first] for name, values in self.inputs.items()},
            lambda columns: pooled(self.whiten(columns[codes])),
            fewest_dof=3,
        )


def examine(residuals: Residuals, check: str, share: float = 1.0) -> Diagnostic | None:
    """Run one check. `share` multiplies its chance of a false alarm."""
    basis, errors = residuals.projection
    if len(errors) - basis.shape[1] < residuals.fewest_dof or not length(errors) > 1e-8:
        return None
    tests = {"order": _order, "shape": _shape, "growth": _growth, "replicates": _replicates}
    with np.errstate(all="ignore"):
        return tests[check](residuals, errors / length(errors), basis, share)


def _replicates(
    residuals: Residuals, errors: Array, basis: Array, share: float
) -> Diagnostic | None:
    """The F test of lack of fit: the scatter between sets of replicates, over that within them."""
    if residuals.replicates is None:
        return None
    sets = Segments(residuals.replicates)
    between_dof, within_dof = len(sets.sizes) - basis.shape[1], len(errors) - len(sets.sizes)
    if min(between_dof, within_dof) < 2:
        return None
    between = float(np.sum(sets.sum(errors) ** 2 / sets.sizes))
    ratio = between / between_dof / (max(1 - between, 1e-30) / within_dof)
    # The curve's errors follow the mean square between the sets, and not the pooled one.
    factor = math.sqrt(between * (between_dof + within_dof) / between_dof)
    if not (
        special.fdtrc(between_dof, within_dof, ratio) < _REPLICATES * share and factor > MATTERS
    ):
        return None
    text = (
        f"Rows of {residuals.response!r} with the same inputs agree more closely than others, so "
        f"errors that take them as independent are {factor:.1f} times too small."
    )
    return Diagnostic("replicates", factor, text)


def _order(residuals: Residuals, errors: Array, basis: Array, share: float) -> Diagnostic | None:
    """The correlation of neighbours, against its exact moments (Durbin and Watson, 1950)."""
    if _is_monotonic(residuals.observed) and not _is_monotonic(residuals.fitted):
        return None  # sorting a table by its response makes neighbours alike
    count, dof = len(errors), len(errors) - basis.shape[1]
    padded = np.pad(basis, ((1, 1), (0, 0)))
    neighbours = (padded[2:] + padded[:-2]) / 2
    smoothness = basis.T @ neighbours
    mean = -np.trace(smoothness) / dof
    square = (count - 1) / 2 - 2 * np.square(neighbours).sum() + np.square(smoothness).sum()
    variance = 2 * (square - dof * mean**2) / (dof * (dof + 2))
    correlation = min(float(errors[1:] @ errors[:-1] - mean), 0.98)
    if not _chance_of(correlation, 1 / variance - 1) < _ORDER * share:
        return None
    # Correlated errors inflate most the part of the curve that varies most slowly.
    product = correlation * np.linalg.eigvalsh(smoothness).max(initial=0)
    factor = math.sqrt((1 + product) / (1 - product))
    text = (
        f"The residuals of {residuals.response!r} are correlated in their order, by "
        f"{correlation:.2f} between neighbouring rows, so errors that take them as "
        f"independent are about {factor:.1f} times too small."
    )
    return Diagnostic("order", factor, text) if factor > MATTERS else None


def _is_monotonic(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _chance_of(correlation: float, dof: float) -> float:
    """Of at least this correlation between independent normal variables."""
    return float(special.stdtr(dof, -correlation * np.sqrt(dof / np.float64(1 - correlation**2))))


def _shape(residuals: Residuals, errors: Array, basis: Array, share: float) -> Diagnostic | None:
    """F tests of smooth terms that the law lacks, along each input and along the curve."""
    inputs = [(f"{name!r}", column) for name, column in residuals.inputs.items() if np.ptp(column)]
    if not np.ptp(residuals.observed):
        # An implicit fit's inputs hold its scatter, so the parameters' slopes stand in for them.
        inputs = [("the curve", column) for column in basis.T if np.ptp(column) > 1e-9]
    elif len(inputs) != 1:
        inputs = [("the curve", residuals.fitted), *(inputs if len(inputs) <= _MOST_INPUTS else ())]
    if not 0 < len(inputs) <= _MOST_INPUTS + 1:
        return None
    dof, least, found = len(errors) - basis.shape[1], _SHAPE * share / (2 * len(inputs)), None
    for name, column in inputs:
        # The simplest missing term is the likeliest. Ranks show wiggles where rows are dense.
        evened, most = ranks_of(column), dof // 3
        if residuals.stated_levels:  # a fitted value follows its residual, and so would finer terms
            evened, most = column, min(most, max(residuals.stated_levels - basis.shape[1], 0))
        for values, count in (column, 1), (evened, _SHAPE_TERMS):
            terms = _missing_terms(values, min(count, most), basis, residuals.whiten)
            explained, count = float(np.square(terms.T @ errors).sum()), terms.shape[1]
            rest = max(1 - explained, 1e-30) / (dof - count)
            chance = special.fdtrc(count, dof - count, explained / rest / count) if count else 1
            if chance < least:
                least, found = chance, (name, explained / rest - count)
    if found is None:
        return None
    factor = math.sqrt(found[1] / max(basis.shape[1], 1))
    times = f"about {factor:.2g}" if factor < 99 else "over 100"
    text = (
        f"The residuals of {residuals.response!r} follow a pattern along {found[0]}, which the "
        f"curve misses by {times} times its standard error."
    )
    return Diagnostic("shape", factor, text) if factor > 0.5 else None


def _missing_terms(
    values: Array, count: int, basis: Array, whiten: Callable[[Array], Array]
) -> Array:
    """Orthonormal columns for the first few polynomials in `values` that the basis lacks."""
    found = np.zeros((len(values), 0))
    if not (count and np.ptp(values)):
        return found
    scaled = 2 * (values - values.min()) / np.ptp(values) - 1
    degree = min(basis.shape[1], 10) + count - 1
    for column in whiten(np.polynomial.legendre.legvander(scaled, degree)).T:
        column = column / (length(column) or 1)
        for known in basis, found, basis:
            column = column - known @ (known.T @ column)
        if length(column) > 1e-6:
            found = np.column_stack([found, column / length(column)])
        if found.shape[1] == count:
            break
    return found


def ranks_of(values: Array) -> Array:
    """Equal values get their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[places])


def _growth(residuals: Residuals, errors: Array, basis: Array, share: float) -> Diagnostic | None:
    """The correlation of the residuals' size with the curve's rank, which outliers hardly sway."""
    spare = 1 - np.square(basis).sum(axis=1)
    kept = spare > 1e-6
    sizes, ranks = abs(errors[kept]) / np.sqrt(spare[kept]), ranks_of(residuals.fitted[kept])
    if not (np.ptp(ranks) and np.ptp(residuals.observed) and np.ptp(sizes) > 1e-6 * sizes.max()):
        return None
    correlation = np.corrcoef(ranks, special.ndtri((1 + ranks_of(sizes) / len(sizes)) / 2))[0, 1]
    dof = len(sizes) - max(basis.shape[1], 2)
    if not 2 * _chance_of(abs(correlation), dof) < _GROWTH * share:
        return None
    thirds = np.array_split(sizes[np.argsort(ranks, kind="stable")], 3)
    low, _, high = (math.sqrt(np.mean(own**2) / np.mean(sizes**2)) for own in thirds)
    text = (
        f"The residuals of {residuals.response!r} {'grow' if correlation > 0 else 'shrink'} with "
        f"the curve: the scatter is {high:.2g} times that assumed at its high end and {low:.2g} "
        "times at its low end."
    )
    factor = max(high, low, 1 / max(min(high, low), 1e-3))
    return Diagnostic("growth", factor, text) if factor > MATTERS else None
