"""The uncertainty budget: who contributes what."""

from __future__ import annotations

import csv
import math
import numbers
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from symprop.errors import SympropError
from symprop.files import replacing
from symprop.printing.escaping import safe_cell, storable
from symprop.printing.rounding import figure, figure_beside
from symprop.printing.table import Column, Table, Tabular

MOST_LINES = 20
MOST_MEMBERS = 8
_BAR_WIDTH = 12
_COLUMNS = [
    Column("source", numeric=False),
    Column("value", dispensable=5),
    Column("std. unc.", dispensable=3),
    Column("unit", numeric=False, dispensable=3),
    Column("sensitivity", dispensable=4),
    Column("contribution", dispensable=1),
    Column("share"),
    Column("", numeric=False, dispensable=6, bar=True),
    Column("kind", numeric=False, dispensable=2),
]


@dataclass(frozen=True)
class Line:
    """One line of a budget. `contribution` is the root of its variance, and keeps its sign."""

    label: str
    contribution: float
    kind: str = ""
    value: float | None = None
    std: float | None = None
    sensitivity: float | None = None
    unit: str = ""  # of the value and its uncertainty
    members: list[Line] = field(default_factory=list)

    @property
    def variance(self) -> float:
        return self.contribution * abs(self.contribution)


def combined(contributions: list[float]) -> float:
    """The signed root of the sum of signed squares, without overflow or underflow."""
    scale = max(map(abs, contributions), default=0.0)
    if not 0 < scale < math.inf:
        return scale
    variance = math.fsum(part / scale * abs(part / scale) for part in contributions)
    return math.copysign(scale * math.sqrt(abs(variance)), variance)


class Budget(Tabular):
    """Who contributes what to a result's variance, from `Estimate.budget`.

    It prints as a table with the largest line first. Over many rows, each variance is the mean of
    the rows' variances.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> y = Model("y = a + 2*b", a=Normal(1, 3), b=Normal(2, 2)).propagate()["y"]
    >>> y.budget().variances
    {'b': 16.0, 'a': 9.0}
    >>> round(y.budget().shares["a"], 2)
    0.36
    """

    def __init__(
        self, title: str, lines: list[Line], kinds: dict[str, float], notes: list[str]
    ) -> None:
        self._title, self._lines, self._kinds, self._notes = title, lines, kinds, notes
        self._std = combined(list(kinds.values()))

    @property
    def variances(self) -> dict[str, float]:
        """Each line's variance, by its name. A line for a correlation may be negative."""
        return {line.label: line.variance for line in self._lines}

    @property
    def shares(self) -> dict[str, float]:
        """Each line's fraction of the variance. They sum to 1, unless the variance is zero."""
        return {line.label: self._share(line.contribution) for line in self._lines}

    def _share(self, contribution: float) -> float:
        if not self._std:
            return 0.0
        ratio = contribution / self._std
        return ratio * abs(ratio)

    def to_frame(self) -> Any:
        """Return the lines as data, unrounded.

        Returns
        -------
        pandas.DataFrame
            A row for each line, with the input's `value`, `std` and any `unit`, the result's
            `sensitivity` to it, and its `contribution`, `variance`, `share` and `kind`.
        """
        import pandas

        figures = ["value", "std", "sensitivity", "contribution", "variance"]
        frame = pandas.DataFrame(
            [[getattr(line, name) for name in figures] for line in self._lines],
            index=pandas.Index([storable(line.label) for line in self._lines], name="source"),
            columns=figures,
            dtype=float,
        )
        if any(line.unit for line in self._lines):
            frame.insert(2, "unit", [line.unit for line in self._lines])
        return frame.assign(share=[*self.shares.values()], kind=[line.kind for line in self._lines])

    def to_text(self, width: int | None = None, *, lines: int | None = MOST_LINES) -> str:
        """Return the table as it prints.

        Parameters
        ----------
        width : int, optional
            The most characters in a line; by default, the terminal's. Lesser columns are dropped
            to fit.
        lines : int or None, default 20
            The most lines to show. The others are summed into one. None shows all.

        Returns
        -------
        str
        """
        return self._table(lines).text(width)

    def to_markdown(
        self, path: str | PathLike[str] | None = None, *, lines: int | None = MOST_LINES
    ) -> str:
        """Return the table in Markdown.

        Parameters
        ----------
        path : str or path, optional
            A file to write the text to as well, in UTF-8.
        lines : int or None, default 20
            The most lines to show. The others are summed into one. None shows all.

        Returns
        -------
        str
        """
        return exported(self._table(lines).markdown(), path)

    def to_latex(
        self, path: str | PathLike[str] | None = None, *, lines: int | None = MOST_LINES
    ) -> str:
        """Return the table as a LaTeX `table` environment, which needs no package.

        Parameters
        ----------
        path : str or path, optional
            A file to write the text to as well, in UTF-8.
        lines : int or None, default 20
            The most lines to show. The others are summed into one. None shows all.

        Returns
        -------
        str
        """
        return exported(self._table(lines).latex(), path)

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """Return all lines of `to_frame` as CSV, unrounded.

        Parameters
        ----------
        path : str or path, optional
            A file to write the text to as well, in UTF-8.

        Returns
        -------
        str
        """
        return exported(frame_as_csv(self.to_frame()), path)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the shares as bars, coloured by kind.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from symprop.report.budget_plot import plot_budget

        return plot_budget(self, ax)

    def _table(self, most: int | None = MOST_LINES) -> Table:
        body = []
        for line in largest_lines(self._lines, most):
            body.append(self._row(line))
            members = largest_lines(line.members, most and MOST_MEMBERS)
            body += [self._row(member, indent="  ") for member in members]
        totals = [self._row(Line(kind, std)) for kind, std in self._kinds.items()]
        if [line.label for line in self._lines] == list(self._kinds):
            totals = []
        whole = self._row(Line("total", self._std))
        whole[-2] = ""  # no bar
        return Table(self._title, _COLUMNS, [body, [*totals, whole]], self._notes)

    def _row(self, line: Line, indent: str = "") -> list[str]:
        share = self._share(line.contribution)
        halves = round(2 * _BAR_WIDTH * min(share, 1)) if share > 0 and not indent else 0
        return [
            indent + line.label,
            figure_beside(line.value, line.std),
            figure(line.std),
            line.unit,
            figure(line.sensitivity),
            figure(line.contribution),
            "" if math.isnan(share) else f"{share:.1%}".replace("-0.0%", "0.0%"),
            "█" * (halves // 2) + "▌" * (halves % 2),
            line.kind,
        ]


def frame_as_csv(frame: Any) -> str:
    """With the index, and with text that no spreadsheet will run."""

    def safe(cell: Any) -> Any:
        return safe_cell(cell) if isinstance(cell, str) else cell

    frame = frame.rename(index=safe).rename_axis(safe(frame.index.name)).map(safe)
    return str(frame.to_csv(lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC))


def exported(text: str, path: str | PathLike[str] | None) -> str:
    """The text, which is also written to any path."""
    if path is not None:
        with replacing(path) as file:
            file.write(text.encode())
    return text


def largest_lines(lines: list[Line], most: int | None) -> list[Line]:
    """In their order, with the others summed into one."""
    if not (most is None or (isinstance(most, numbers.Integral) and most > 0)):
        raise SympropError(f"lines={most!r:.60} must be a whole number from 1, or None for all.")
    if most is None or len(lines) <= most + 1:
        return lines
    ranked = sorted(range(len(lines)), key=lambda place: -abs(lines[place].contribution))
    rest = combined([lines[place].contribution for place in ranked[most:]])
    return [*(lines[p] for p in sorted(ranked[:most])), Line(f"{len(lines) - most} more", rest)]
