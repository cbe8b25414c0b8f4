"""Scatter whose correlation decays exponentially in time, for new rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of, require_memory
from symprop.core.noise import Field, FieldAt
from symprop.core.source import Source
from symprop.core.terms import ONE, Constant, Term
from symprop.errors import SympropError
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data
from symprop.units.unit import Dimensions, Unit

_SECOND = Unit("s", Dimensions.of({"[time]": 1}))


@dataclass(frozen=True, eq=False)
class Drift:
    """Autocorrelation at prediction: how the scatter's correlation decays along a column."""

    length: float
    independent_share: float
    # Without it, new rows count as far apart.
    column: str | None
    # That of the column in the fit. Dates and durations count in seconds.
    unit: Unit | None = None
    is_dated: bool = False

    def score(self, source: Source, independent: Term, label: Term, binding: Binding) -> Term:
        """Return the scatter's standard variable, given one that is each row's own."""
        if self.column is None or not binding.offers(self.column):
            return independent
        drifting = replace(source, identity=f"{source.identity} drift")
        if share := self.independent_share:
            drifting = replace(drifting, title=f"{source.label.removesuffix(' scatter')} drift")
        process = binding.once(drifting, lambda: OrnsteinUhlenbeck(self.length))
        times = Constant(self._times(self.column, binding), self.column)
        drift = FieldAt(drifting, process, (times, label), [ONE]).errors[0]
        return independent * share**0.5 + drift * (1 - share) ** 0.5 if share else drift

    def _times(self, column: str, binding: Binding) -> Array:
        """Those of new rows, on the fit's scale."""
        if is_declared := column in binding or column in binding.nodes:
            times, unit = binding.nominal(column), binding.units.get(column)
        else:
            times = as_times(binding.data[column], f"The data for {column!r}")
            unit = time_unit(binding.data, column)
        if unit and not (self.unit or is_declared):
            raise SympropError(
                f"The fit had plain numbers for {column!r}, so dates or a unit cannot be put on "
                "its scale. Give plain numbers on that scale, or fit again with the unit."
            )
        if self.is_dated and not unit:
            raise SympropError(
                f"The fit had dates or durations for {column!r}, and these rows have plain "
                "numbers. Give them as in the fit, or with a unit."
            )
        return times * unit.to(self.unit, repr(column)).scale if unit and self.unit else times

    def renamed(self, mapping: Mapping[str, str]) -> Drift:
        return replace(self, column=self.column and mapping.get(self.column, self.column))


def is_dated(column: Any) -> bool:
    """Whether it holds dates or durations."""
    return getattr(getattr(column, "dtype", None), "kind", "") in ("m", "M")


def time_unit(data: Data, column: str) -> Unit | None:
    """The unit of the numbers that `as_times` gives for it."""
    return _SECOND if is_dated(data[column]) else data.unit(column)


def as_times(column: Any, what: str) -> Array:
    """Numbers as they are, and dates or durations in seconds."""
    if not is_dated(column):
        return as_floats(column, what)
    import pandas

    times = pandas.Series(column if index_of(column) is not None else np.ravel(column))
    if times.dtype.kind == "M":
        times = pandas.to_datetime(times, utc=True) - pandas.Timestamp(0, tz="UTC")
    return np.asarray(times.dt.total_seconds()).reshape(np.shape(column))


@dataclass(frozen=True, eq=False)
class OrnsteinUhlenbeck(Field):
    """An Ornstein–Uhlenbeck process of variance 1, with its own copy for each label.

    Its features are a time and a label. Its variables are the innovations at `points`, so each
    point is a decayed copy of the last one plus a variable of its own.
    """

    length: float
    # Sorted, with the label as the real part and the time as the imaginary part.
    points: Array | None = None
    output_count = 1

    @property
    def rank(self) -> int:  # type: ignore[override]
        return 1 if self.points is None else len(self.points)

    def basis_for(self, columns: Sequence[Array]) -> Field:
        return OrnsteinUhlenbeck(self.length, np.unique(_points(columns)))

    def fixed_basis(self) -> None:
        return None

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return np.ones((len(columns[0]), 1, 1))

    def loadings(self, columns: Sequence[Array]) -> Array:
        from scipy import sparse

        count = len(columns[0])
        require_memory(
            count * self.rank,
            f"The joint scatter of {count:,} rows that are correlated in time",
            "Take fewer rows at once, or use .with_scatter(per_row=True).",
        )
        return self.project(columns, sparse.eye_array(count, format="csr"))[:, None, :]

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        assert self.points is not None
        places = np.searchsorted(self.points, _points(columns))
        weights, steps = weights.tocoo(), np.diff(self.points)
        gathered = np.zeros((self.rank, weights.shape[0]))
        np.add.at(gathered, (places[weights.col], weights.row), weights.data)
        carried = np.exp(-np.where(steps.real == 0, steps.imag, np.inf) / self.length)
        return on_innovations(gathered, np.append(0, carried)).T


def on_innovations(weights: Array, carried: Array) -> Array:
    """Return the loadings of weighted sums of a series, whose rows each keep `carried` of the last.

    An innovation reaches every later row, and decays on the way.
    """
    from scipy.linalg import lapack  # slow to import

    band = np.array([np.ones(len(carried)), np.append(-carried[1:], 0)])
    reach = lapack.dtbtrs(band, weights, uplo="L", trans="T")[0]
    return np.asarray(reach * np.sqrt(1 - carried**2)[:, None])


def _points(columns: Sequence[Array]) -> Array:
    time, label = columns
    return np.asarray(label + 1j * time)
