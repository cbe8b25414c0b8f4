"""Nominal against observed coverage."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symprop.arrays import Array, Numbers, public
from symprop.core.noise import Noise, error_terms
from symprop.core.source import ALEATORIC
from symprop.errors import SympropError
from symprop.printing.table import Column, Table, Tabular

if TYPE_CHECKING:
    from symprop.results.estimate import Estimate

LEVELS = (0.5, 0.68, 0.8, 0.9, 0.95, 0.99)
# A level is marked when chance alone would miss it by so much less often than this.
_SIGNIFICANCE = 0.01
_SCORED_LEVEL = 0.9


@dataclass(frozen=True, repr=False, eq=False)
class Coverage(Tabular):
    """How often a result's intervals hold the observations.

    It comes from `Estimate.coverage` or `Fit.cross_validate`, and prints as a table, which marks
    the levels that miss by more than chance allows.

    Attributes
    ----------
    name : str
        The result's name.
    levels : ndarray
        The intervals' stated coverage probabilities, from 0.5 to 0.99.
    observed : ndarray
        For each level, the share of the observations that its intervals hold.
    standard_error : ndarray
        That of each share, if the intervals are right and the specimens are independent.
    rows, skipped : int
        The rows counted, and those without an observation or without a result.
    specimens : float or None
        Where rows share their scatter, the effective number of specimens.
    rmse : float or ndarray
        The root mean square error of the values. An array, for a fit with several outputs.
    score : float or ndarray
        The mean interval score at 90%: the width, plus 20 times any miss. Lower is better.
    """

    name: str
    levels: Array
    observed: Array
    standard_error: Array
    rows: int
    skipped: int
    specimens: float | None = None
    rmse: Numbers = math.nan
    score: Numbers = math.nan

    def to_frame(self) -> Any:
        """Return a pandas frame of `observed` and `standard_error`, by level."""
        import pandas

        columns = {"observed": self.observed, "standard_error": self.standard_error}
        return pandas.DataFrame(columns, index=pandas.Index(self.levels, name="level"))

    def plot(self, *, ax: Any = None) -> Any:
        """Draw observed against nominal coverage, with the range that chance allows.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.coverage_plot import plot_coverage

        return plot_coverage(self, ax)

    def _verdict(self, level: float, share: float) -> str:
        from scipy import special

        # Binomial tails, in a form that takes a number of specimens that is not whole.
        count = self.specimens or self.rows
        held, missed = share * count, (1 - share) * count
        if missed and special.betainc(missed, held + 1, 1 - level) < _SIGNIFICANCE / 2:
            return "too narrow"
        too_many = held and special.betainc(held, missed + 1, level) < _SIGNIFICANCE / 2
        return "too wide" if too_many else ""

    def _table(self) -> Table:
        columns = [Column("nominal"), Column("observed"), Column("std. error")]
        body = [
            [f"{100 * level:g}%", f"{share:.1%}", f"{error:.1%}", self._verdict(level, share)]
            for level, share, error in zip(
                self.levels, self.observed, self.standard_error, strict=True
            )
        ]
        units = (
            f"the rows as {self.specimens:.0f} specimens that are" if self.specimens else "rows as"
        )
        rmse, score = (", ".join(f"{x:.4g}" for x in np.ravel(f)) for f in (self.rmse, self.score))
        notes = [
            f"RMS error: {rmse}. Interval score at 90%: {score}.",
            f"The standard errors take {units} independent. Errors that they share add more.",
        ]
        if self.skipped:
            notes.append(
                f"{self.skipped:,} rows lack an observation or a result, and are left out."
            )
        title = f"Coverage of {self.name}, in {self.rows:,} rows"
        return Table(title, [*columns, Column("intervals", numeric=False)], [body], notes)


class Trials(NamedTuple):
    """How the intervals fared, in each row that has a result and an observation."""

    usable: Array  # of all rows
    held: Array  # levels × rows
    errors: Array
    scores: Array

    @classmethod
    def of(cls, estimate: Estimate, observed: Array) -> Trials:
        shape = np.broadcast_shapes(observed.shape, estimate.shape)
        usable = np.broadcast_to(estimate.valid & ~np.isnan(observed), shape)

        def picked(values: Any) -> Array:
            return np.asarray(np.broadcast_to(values, shape)[usable])

        values, observed, held = picked(estimate.value), picked(observed), []
        is_chance = ((values >= 0) & (values <= 1)).all() and not np.any(estimate.aleatoric_var)
        if is_chance and np.array_equal(np.unique(observed), (0, 1)):
            raise SympropError(
                f"{estimate.name!r} is a probability, and its intervals cannot hold outcomes of 0 "
                "and 1. Compare the two with sklearn.calibration.calibration_curve."
            )
        for level in LEVELS:
            low, high = map(picked, estimate.interval(level))
            held.append((low <= observed) & (observed <= high))
            if level == _SCORED_LEVEL:  # Gneiting and Raftery (2007), equation 43
                miss = np.maximum(low - observed, 0) + np.maximum(observed - high, 0)
                scores = high - low + 2 / (1 - level) * miss
        return cls(usable, np.array(held), observed - values, scores)


def pooled(trials: Mapping[str, Sequence[Trials]], specimens: float | None) -> Coverage:
    """Return the coverage of all these outputs' trials together."""
    name, every = ", ".join(trials), [one for own in trials.values() for one in own]
    held = np.hstack([one.held for one in every])
    if not (rows := held.shape[1]):
        raise SympropError(
            f"No row of {name!r} has both a result and an observation. Give observed values for "
            "its valid rows."
        )
    squares = [np.hstack([one.errors**2 for one in own]).mean() for own in trials.values()]
    scores = [np.hstack([one.scores for one in own]).mean() for own in trials.values()]
    levels, skipped = np.array(LEVELS), sum(one.usable.size for one in every) - rows
    # The outputs of one row may be held or missed together.
    rows, skipped = -(-rows // len(trials)), skipped // len(trials)
    errors = np.sqrt(levels * (1 - levels) / (specimens or rows))
    figures = public(levels), public(held.mean(axis=1)), public(errors)
    sizes = public(np.sqrt(squares).squeeze()), public(np.squeeze(scores))
    return Coverage(name, *figures, rows, skipped, specimens, *sizes)


def coverage(estimate: Estimate, observed: Array) -> Coverage:
    shape = np.broadcast_shapes(observed.shape, estimate.shape)
    if shape not in (observed.shape, estimate.shape):
        raise SympropError(
            f"observed has the shape {observed.shape}, and {estimate.name!r} has {estimate.shape}, "
            "which would compare every row with every other. Give one observation for each row."
        )
    trials = Trials.of(estimate, observed)
    return pooled({estimate.name: [trials]}, _specimens(estimate, trials.usable))


def _specimens(estimate: Estimate, usable: Array) -> float | None:
    """Kish's effective number of specimens, or None if no rows share their scatter.

    The rows of one specimen are held or missed together, so they count as one.
    """
    counts = []
    for error in error_terms([estimate._term]) if estimate.shape == usable.shape else ():
        if isinstance(error, Noise) and error.source.kind == ALEATORIC:
            # A sum or a selection of rows may leave an error in a shape of its own.
            with contextlib.suppress(ValueError):
                copies = np.broadcast_to(error.draw.copies, usable.shape)[usable]
                sizes = np.unique(copies, return_counts=True)[1]
                if 1 < len(sizes) < len(copies):
                    counts.append(float(sizes.sum() ** 2 / (sizes**2).sum()))
    return min(counts, default=None)
