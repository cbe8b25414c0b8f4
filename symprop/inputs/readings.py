"""Repeated readings: the type A evaluation of GUM 4.2."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of
from symprop.core.evaluation import evaluate
from symprop.core.formula.formula import Formula
from symprop.core.source import EPISTEMIC, Statement
from symprop.core.terms import Constant, Term
from symprop.errors import SympropError
from symprop.inputs.base import Input, Part, Quantity, in_one_unit, with_common_options
from symprop.inputs.distributions import Normal
from symprop.units.unit import parse_unit, split_quantity


@with_common_options
class Readings(Normal):
    """The mean of n repeated readings, whose standard uncertainty is s/√n (GUM 4.2).

    Parameters
    ----------
    values : array_like or list of str
        The readings. A 2-D array or a frame holds one set in each row, with NaN for a gap. A
        list of names takes each row's set from those columns of the data.
    pooled : (float, float), optional
        A standard deviation s of single readings that is known from earlier work, and its degrees
        of freedom. They replace the readings' own spread, so one reading is enough.
    dof : float, optional
        The degrees of freedom. They are n − 1 by default, or those of `pooled`.
    {options}

    Examples
    --------
    >>> from symprop import Model, Readings
    >>> x = Model(x=Readings([10.1, 10.3, 9.9, 10.1])).propagate()["x"]
    >>> print(x, x.dof)
    10.100(82) 3.0
    >>> Model(x=Readings([10.1, 10.3, 9.9, 10.1], pooled=(0.1, 24))).propagate()["x"]
    x = 10.100(50)
    """

    def __init__(
        self,
        values: Any,
        *,
        pooled: tuple[Any, float] | None = None,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
        description: str | None = None,
    ) -> None:
        is_names = isinstance(values, list | tuple) and {*map(type, values)} == {str}
        magnitudes, unit = in_one_unit({"values": [] if is_names else values}, unit)
        self.values = as_floats(magnitudes["values"], "Readings")
        self.pooled = None if pooled is None else _pooled(pooled, unit, dof)
        # Without a stated dof, each row has its own.
        self.stated_dof = self.pooled[1] if self.pooled else dof
        parameters: dict[str, Any]
        if is_names:
            parameters = {f"reading {n}": Formula((name,)) for n, name in enumerate(values, 1)}
            count = len(values)
        else:
            mean, std, counts = self._summary(self.values if self.values.ndim else np.empty(0))
            parameters, count = {"mean": mean, "std": std}, int(counts.max(initial=0))
        dof = count - 1 if self.stated_dof is None else self.stated_dof
        Input.__init__(self, parameters, kind, dof, unit, per_row, description)
        if self.values.ndim == 2:
            self.indexes = [index_of(values)] * 2

    def _summary(self, values: Array) -> tuple[Array, Array, Array]:
        """The mean, its standard uncertainty and the count of each set along the last axis."""
        present = ~np.isnan(values)
        counts = np.asarray(present.sum(axis=-1))
        with np.errstate(all="ignore"):  # a row with too few readings has no result
            mean = np.where(present, values, 0).sum(axis=-1) / counts
            if self.pooled:
                return mean, np.where(counts, self.pooled[0] / np.sqrt(counts), np.nan), counts
            deviations = np.where(present, values - mean[..., None], 0)
            length = np.hypot.reduce(deviations, axis=-1, initial=0)
            return mean, length / np.sqrt(counts * (counts - 1)), counts

    def _of_columns(self, columns: dict[str, Term]) -> Array:
        if any(column.uncertain for column in columns.values()):
            raise SympropError(
                f"{self!r} takes columns of plain readings, but one has an uncertainty. Add the "
                "instrument's error as an input of its own."
            )
        return np.stack(np.broadcast_arrays(*evaluate([*columns.values()], "numpy")), axis=-1)

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        if not self.names:
            return super().centre_and_deviation(**parameters)
        mean, std, _ = self._summary(self._of_columns(parameters))
        node = parameters["reading 1"].node
        return Constant(np.asarray(mean), node), Constant(np.asarray(std), node)

    @property
    def statement(self) -> Statement:
        return Statement(self.description or "", readings=len(self.names) or self.values.shape[-1])

    def parts(self, deviation: Quantity, **parameters: Quantity) -> list[Part]:
        """A source has one number of degrees of freedom, so rows are grouped by their count."""
        values = self._of_columns(parameters) if self.names else self.values
        counts = np.asarray((~np.isnan(values)).sum(axis=-1))
        found = [int(count) for count in np.unique(counts) if count >= self._fewest]
        if found in ([], [self.statement.readings]):
            return super().parts(deviation)
        parts = []
        for count in found:
            # A row with too few readings is in each, so that it has no result.
            rows = Constant((counts == count) | (counts < self._fewest))
            statement = replace(self.statement, readings=count)
            parts.append(Part(deviation * rows, statement, self.stated_dof or count - 1, rows))
        return parts

    @property
    def _fewest(self) -> int:
        return 1 if self.pooled else 2

    def _check(self) -> None:
        if len(self.names) not in (0, len(self.parameters)):
            raise SympropError("it names a column twice. Name each once.")
        values = self.values
        is_list = values.ndim == 1 and bool(np.isfinite(values).all())
        has_rows = (
            values.ndim == 2 and (~np.isnan(values)).sum(axis=1).max(initial=0) >= self._fewest
        )
        if not (has_rows or (is_list and (len(self.names) or values.size) >= self._fewest)):
            raise SympropError(
                "it needs a flat list of two or more readings, with none missing, or a 2-D array "
                "with a set in each row. For a single reading, give pooled=(s, dof)."
            )
        super()._check()

    def _problem(self) -> str | None:
        return None

    def same_as(self, other: Input) -> bool:
        return (
            isinstance(other, Readings) and self.pooled == other.pooled and super().same_as(other)
        )

    def __repr__(self) -> str:
        shown = [*self.names] or np.array2string(self.values, separator=", ", threshold=8)
        pooled = f", pooled={self.pooled}" if self.pooled else ""
        return f"Readings({' '.join(str(shown).split())}{pooled})"


def _pooled(pooled: Any, unit: Any, dof: float | None) -> tuple[float, float]:
    try:
        spread, pooled_dof = pooled
        spread, own = split_quantity(spread)
        pair = float(spread), float(pooled_dof)
    except (TypeError, ValueError):
        pair = math.nan, math.nan
    if not (0 <= pair[0] < math.inf and pair[1] > 0 and dof is None):
        raise SympropError(
            f"pooled={pooled!r:.60} must be a standard deviation and its degrees of freedom, as in "
            "pooled=(0.013, 24), with no dof= beside it."
        )
    if own:
        common = parse_unit(unit or "", "the readings")
        return own.difference.to(common, "The pooled standard deviation")(pair[0]), pair[1]
    return pair
