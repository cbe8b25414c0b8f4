"""Nominal against observed coverage."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import Array, public
from symprop.core.noise import Noise, error_terms
from symprop.core.source import ALEATORIC
from symprop.errors import SympropError
from symprop.printing.table import Column, Table, Tabular

if TYPE_CHECKING:
    from symprop.results.estimate import Estimate

LEVELS = (0.5, 0.68, 0.8, 0.9, 0.95, 0.99)
# A level is marked when chance alone would miss it by so much less often than this.
_SIGNIFICANCE = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class Coverage(Tabular):
    """How often a result's intervals hold the observations, from `Estimate.coverage`.

    It prints as a table, which marks the levels that miss by more than chance allows.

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
    """

    name: str
    levels: Array
    observed: Array
    standard_error: Array
    rows: int
    skipped: int
    specimens: float | None = None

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
        notes = [f"The standard errors take {units} independent. Errors that they share add more."]
        if self.skipped:
            notes.append(
                f"{self.skipped:,} rows lack an observation or a result, and are left out."
            )
        title = f"Coverage of {self.name}, in {self.rows:,} rows"
        return Table(title, [*columns, Column("intervals", numeric=False)], [body], notes)


def coverage(estimate: Estimate, observed: Array) -> Coverage:
    shape = np.broadcast_shapes(observed.shape, estimate.shape)
    if shape not in (observed.shape, estimate.shape):
        raise SympropError(
            f"observed has the shape {observed.shape}, and {estimate.name!r} has {estimate.shape}, "
            "which would compare every row with every other. Give one observation for each row."
        )
    usable = np.broadcast_to(estimate.valid & ~np.isnan(observed), shape)
    rows = int(np.count_nonzero(usable))
    if not rows:
        raise SympropError(
            f"No row of {estimate.name!r} has both a result and an observation. Give observed "
            "values for its valid rows."
        )
    shares = []
    for level in LEVELS:
        low, high = estimate.interval(level)
        shares.append(np.count_nonzero(usable & (low <= observed) & (observed <= high)) / rows)
    levels = np.array(LEVELS)
    specimens = _specimens(estimate, usable)
    errors = np.sqrt(levels * (1 - levels) / (specimens or rows))
    figures = public(levels), public(np.array(shares)), public(errors)
    return Coverage(estimate.name, *figures, rows, usable.size - rows, specimens)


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
