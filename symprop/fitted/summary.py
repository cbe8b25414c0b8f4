"""What a fit found, and by which method."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array, Numbers
from symprop.printing.rounding import figure, figure_beside
from symprop.printing.table import Column, Table, Tabular

_MOST_ROWS = 60


@dataclass(frozen=True)
class SummaryRow:
    """A parameter or a feature's importance. An error that cannot be estimated is infinite."""

    name: str
    value: float
    std: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def with_intervals(
        cls, names: Iterable[str], values: Array, stds: Array, dof: Numbers, level: float
    ) -> list[SummaryRow]:
        """`dof` is one number, or one for each name."""
        dof = np.broadcast_to(dof, len(values))
        factors = np.where(dof, -special.stdtrit(dof, (1 - level) / 2), np.inf).tolist()
        return [
            cls(name, value, std, value - k * std, value + k * std)
            for name, value, std, k in zip(
                names, values.tolist(), stds.tolist(), factors, strict=True
            )
        ]


@dataclass(frozen=True)
class SpreadRow:
    """A standard deviation with its 95% limits: a row of `Fit.spread`."""

    level: str
    name: str
    std: float
    low: float
    high: float

    @classmethod
    def of(cls, level: str, name: str, std: float, mean_square: float, dof: float) -> SpreadRow:
        """For a variance whose error is that of a mean square with these degrees of freedom."""
        with np.errstate(all="ignore"):
            limits = std**2 + mean_square * (dof / special.chdtri(dof, [0.025, 0.975]) - 1)
        low, high = np.sqrt(np.fmax(limits[0], 0)), np.sqrt(np.fmin(limits[1], np.inf))
        return cls(level, name, float(std), float(low), float(high))


def by_output(outputs: Sequence[str], figures: Mapping[str, Array]) -> dict[str, float]:
    """Figures that each output has, with its name if there are several."""
    return {
        f"{key} of {output}" if len(outputs) > 1 else key: float(numbers[place])
        for place, output in enumerate(outputs)
        for key, numbers in figures.items()
    }


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Tabular):
    """What a fit found, from `Fit.summary` or `GroupFits.summary`. It prints as a table.

    Attributes
    ----------
    title : str
        The method and the equation.
    rows : list
        One for each parameter, with its ``name``, ``value``, ``std``, ``low`` and ``high``.
    figures : dict
        The fit's own numbers by name, such as "degrees of freedom", "chi-square" and "AIC".
    notes : list of str
        The method, its assumptions and any doubts.
    correlation : ndarray or None
        The parameters' correlation matrix, in the order of `rows`.
    level : float
        The coverage probability of the intervals.

    Examples
    --------
    >>> from symprop import fit
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
    >>> summary = fit("y = a + b*x", data, {"a": 0, "b": 1}).summary()
    >>> summary.to_frame().loc["b"].round(2).to_dict()
    {'value': 1.99, 'std': 0.06, 'low': 1.8, 'high': 2.18}
    >>> summary.figures["degrees of freedom"]
    3
    """

    title: str
    rows: list[SummaryRow]
    figures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    correlation: Array | None = None
    level: float = 0.95
    headings: tuple[str, str, str] = ("parameter", "estimate", "std. error")

    def to_frame(self) -> Any:
        """Return a pandas frame of value, std, low and high, with a row for each name."""
        import pandas

        columns = ["name", "value", "std", "low", "high"]
        frame = pandas.DataFrame([vars(row) for row in self.rows], columns=columns)
        return frame.set_index("name").astype(float)

    def _table(self) -> Table:
        name, value, std = self.headings
        columns = [Column(name, numeric=False), Column(value), Column(std)]
        columns += [
            Column(f"{100 * self.level:g}% {end}", dispensable=1) for end in ("low", "high")
        ]
        body = [
            [
                row.name,
                figure_beside(row.value, row.std),
                figure(row.std),
                figure_beside(row.low, row.std),
                figure_beside(row.high, row.std),
            ]
            for row in self.rows[:_MOST_ROWS]
        ]
        notes = [f"{key}: {number:.6g}" for key, number in self.figures.items()]
        if len(self.rows) > _MOST_ROWS:
            notes.insert(0, f"... and {len(self.rows) - _MOST_ROWS} more, in .to_frame().")
        return Table(self.title, columns, [body], [*notes, *self._correlations(), *self.notes])

    def _correlations(self) -> list[str]:
        if self.correlation is None:
            return []
        pairs = [
            (self.correlation[a, b], self.rows[a].name, self.rows[b].name)
            for b in range(min(len(self.rows), _MOST_ROWS))
            for a in range(b)
            if abs(self.correlation[a, b]) >= 0.1
        ]
        strongest = sorted(pairs, key=lambda pair: -abs(pair[0]))[:6]
        listed = "; ".join(f"{a}, {b}: {r:+.4f}" for r, a, b in strongest)
        return [f"strongest correlations: {listed}"] if pairs else []
