"""What Monte Carlo adds to any estimate: a test of first order, and Sobol indices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Numbers, public
from symprop.core.source import unique_labels
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.methods.monte_carlo import Simulation, tolerance
from symprop.printing.rounding import figure, figure_beside
from symprop.printing.table import Column, Table, Tabular


@dataclass(frozen=True, repr=False, eq=False)
class Validation(Tabular):
    """First order's interval beside Monte Carlo's, from `Estimate.validate`.

    It prints as a table, and is true if the two agree.

    Attributes
    ----------
    name : str
        The result's name, with its unit.
    level : float
        The coverage probability of both intervals.
    first_order, monte_carlo : tuple
        Each method's interval, as (low, high).
    tolerance : float or ndarray
        The most by which their ends may differ.
    rows_passed : bool or ndarray
        Whether they agree in each row. A row without a result counts as passed.
    samples : int
        The number of draws for each row.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> y = Model("y = exp(x)", x=Normal(0, 0.5)).propagate(check=False)["y"]
    >>> y.validate(digits=1).passed
    False
    """

    name: str
    level: float
    first_order: tuple[Numbers, Numbers]
    monte_carlo: tuple[Numbers, Numbers]
    tolerance: Numbers
    rows_passed: Numbers
    samples: int

    @property
    def passed(self) -> bool:
        """Whether both ends agree within `tolerance`, in every row that has a result."""
        return bool(np.all(self.rows_passed))

    def __bool__(self) -> bool:
        return self.passed

    def _table(self) -> Table:
        title = f"First order {'passes' if self.passed else 'fails'} for {self.name}"
        notes = [f"JCGM 101 clause 8, from {self.samples:,} draws."]
        rows = np.ravel(self.rows_passed)
        row = int(np.argmin(rows)) if rows.size else slice(0)
        if np.ndim(self.rows_passed):
            notes.append(f"{np.sum(~rows):,} of {rows.size:,} rows fail. This is row {row}.")
        figures = np.array([*self.first_order, *self.monte_carlo, self.tolerance]).reshape(5, -1)
        *ends, limit = figures[:, row].tolist() if rows.size else [np.nan] * 5
        shown = [figure_beside(end, 10 * limit) for end in ends]
        gaps = [figure(abs(ends[0] - ends[2]), 2), figure(abs(ends[1] - ends[3]), 2)]
        sections = [
            [["first order", *shown[:2]], ["Monte Carlo", *shown[2:]]],
            [["difference", *gaps], ["tolerance", figure(limit, 2), figure(limit, 2)]],
        ]
        columns = [Column(f"{100 * self.level:g}% interval", False), Column("low"), Column("high")]
        return Table(title, columns, sections, notes)


def validate(name: str, simulation: Simulation, level: float, digits: int) -> Validation:
    linear = FirstOrder(simulation.term, simulation.engine)
    claimed, found = (own.interval(level, TOTAL, False) for own in (linear, simulation))
    std = linear.std(TOTAL)
    limit = tolerance(np.where(std > 0, std, simulation.std(TOTAL)), digits)
    # Where the cap on draws stops short of the tolerance, noise must not count as failure.
    limit = np.maximum(limit, 4 * np.asarray(simulation.sampling().interval_error))
    limit = np.maximum(limit, 4 * np.spacing(abs(simulation.value)))
    agree = (abs(np.subtract(claimed, found)) <= limit).all(axis=0)
    return Validation(
        name,
        level,
        (public(claimed[0]), public(claimed[1])),
        (public(found[0]), public(found[1])),
        public(limit),
        public(agree | np.isnan(simulation.value)),
        simulation.samples,
    )


@dataclass(frozen=True, repr=False, eq=False)
class Sobol(Tabular):
    """Each source's share of a result's variance by Monte Carlo, from `Estimate.sobol`.

    Attributes
    ----------
    name : str
        The result's name.
    first : dict
        By source, the share that it causes alone: what knowing it exactly would remove on average.
        A float for a scalar, and otherwise one for each row.
    total : dict
        The same with all its interactions: what would be left if all others were known exactly.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> model = Model("y = a + 2*b", a=Normal(0, 1), b=Normal(0, 1))
    >>> indices = model.propagate(method="montecarlo", samples=50_000)["y"].sobol()
    >>> round(indices.first["b"], 1), round(indices.total["a"], 1)
    (0.8, 0.2)
    """

    name: str
    first: dict[str, Numbers]
    total: dict[str, Numbers]

    def to_frame(self) -> Any:
        """Return a pandas frame of `first` and `total` by source. Many rows give their means."""
        import pandas

        return pandas.DataFrame(self._means(), index=["first", "total"]).T.rename_axis("source")

    def _means(self) -> dict[str, list[float]]:
        means = {
            label: [_mean_of_valid(own[label]) for own in (self.first, self.total)]
            for label in self.first
        }
        return dict(sorted(means.items(), key=lambda item: -item[1][1]))

    def _table(self) -> Table:
        columns = [Column("source", numeric=False), Column("first"), Column("total")]
        body = [[label, *(f"{mean:.3f}" for mean in own)] for label, own in self._means().items()]
        return Table(f"Sobol indices of {self.name}", columns, [body])


def _mean_of_valid(indices: Numbers) -> float:
    valid = np.extract(~np.isnan(indices), indices)
    return float(valid.mean()) if valid.size else np.nan


def sobol(name: str, simulation: Simulation) -> Sobol:
    labels = unique_labels(simulation.sources).values()
    first, total = (dict(zip(labels, map(public, own), strict=True)) for own in simulation.sobol)
    return Sobol(name, first, total)
