"""The options that tie rows to each other or to earlier knowledge, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of
from symprop.core.laws import NORMAL
from symprop.core.routines import as_column
from symprop.core.terms import Term
from symprop.errors import FitWarning, SympropError, listing, suggestion, warn
from symprop.fitting.curve import Curve
from symprop.fitting.magnitudes import require_consistent_units
from symprop.fitting.whitening import Layout
from symprop.inputs.correlated import Correlated
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.data import Data
from symprop.nodes.values import InputNode
from symprop.results.result import Result
from symprop.units.unit import Dimensions, Unit

_SECOND = Unit("s", Dimensions.of({"[time]": 1}))


@dataclass(frozen=True, eq=False)
class Dependence:
    """`cov`, `groups`, `autocorrelation` and `prior`, as numbers and nodes."""

    cov: Array | None
    # Each row's group, from 0, or -1 if it has no label.
    groups: Array | None
    times: Array | None
    priors: dict[str, Node]
    # The columns in which new rows may give their group and time.
    group_column: str | None
    time_column: str | None

    @classmethod
    def of(
        cls,
        curve: Curve,
        cov: Any = None,
        groups: Any = None,
        autocorrelation: Any = None,
        prior: Any = None,
    ) -> Dependence:
        groups = None if groups is False else groups
        if cov is not None and (groups is not None or autocorrelation is not None):
            raise SympropError(
                "cov already states how the rows are correlated. Leave out groups and "
                "autocorrelation, or give sigma in place of cov."
            )
        return cls(
            None if cov is None else _square_matrix(cov, len(curve.observed)),
            None if groups is None else labelled(groups, "groups", curve)[0],
            None if autocorrelation is None else _times(autocorrelation, curve),
            {} if prior is None else _priors(prior, curve),
            groups if isinstance(groups, str) else None,
            autocorrelation if isinstance(autocorrelation, str) else None,
        )

    @property
    def options(self) -> list[str]:
        """The names of those that were given."""
        given = self.cov, self.groups, self.times, self.priors or None
        names = "cov", "groups", "autocorrelation", "prior"
        return [name for name, value in zip(names, given, strict=True) if value is not None]

    @property
    def gaps(self) -> dict[str, Array]:
        """The rows that lack a label or a time."""
        gaps = {}
        if self.groups is not None:
            gaps[self.group_column or "groups"] = self.groups < 0
        if self.times is not None:
            gaps[self.time_column or "autocorrelation"] = np.isnan(self.times)
        return gaps

    def prior_terms(self) -> list[Term]:
        if not self.priors:
            return []
        bound = Model(self.priors)._bind(Data(None, copy=False), None)
        return [bound.terms[name] for name in self.priors]

    def arranged(
        self, observations: Array, row_count: int, rows_together: bool
    ) -> tuple[Array, Layout, float]:
        """The observations in the whitening's order, their layout, and the typical time step."""
        response, row = np.divmod(observations, row_count)
        group = np.zeros_like(row) if self.groups is None else self.groups[row]
        time = np.zeros(len(row)) if self.times is None else self.times[row]
        keys = (response, row, time) if rows_together else (row, time, response)
        order = np.lexsort((*keys, group))
        response, row, group, time = response[order], row[order], group[order], time[order]
        starts = None if self.groups is None else np.flatnonzero(np.diff(group, prepend=-1))
        if self.times is None:
            return observations[order], Layout(row, response, starts), 0.0
        previous, lag = np.arange(len(row)), np.full(len(row), np.inf)
        for own in (np.flatnonzero(response == one) for one in np.unique(response)):
            follows = np.diff(group[own]) == 0
            previous[own[1:][follows]] = own[:-1][follows]
            lag[own[1:][follows]] = np.diff(time[own])[follows]
        steps = lag[(lag > 0) & (lag < np.inf)]
        if len(steps) < 4:
            raise SympropError(
                f"autocorrelation needs rows that follow each other at 4 or more steps, and has "
                f"{len(steps)}. Add rows at other times, or use groups for rows taken together."
            )
        step = float(np.median(steps))
        return observations[order], Layout(row, response, starts, previous, lag / step), step

    def covariance_of(self, observations: Array) -> Array | None:
        if self.cov is None:
            return None
        matrix = self.cov[np.ix_(observations, observations)]
        variances = matrix.diagonal()
        if not (np.isfinite(matrix).all() and (variances > 0).all()):
            row = observations[(np.isfinite(matrix).all(axis=1) & (variances > 0)).argmin()]
            raise SympropError(
                f"cov is not positive definite: row {row} needs finite numbers, and a positive "
                "variance on the diagonal."
            )
        correlation = matrix / np.sqrt(variances)[:, None] / np.sqrt(variances)
        if abs(correlation - correlation.T).max() > 1e-8:
            raise SympropError("cov is not symmetric. Give the whole covariance matrix.")
        eigenvalues = np.linalg.eigvalsh(correlation)
        if eigenvalues[0] <= 1e-14 * eigenvalues[-1]:
            raise SympropError(
                f"cov is not positive definite: its correlations have the eigenvalue "
                f"{eigenvalues[0]:.3g}. Add each row's own variance to the diagonal, and give "
                "more digits if it was rounded."
            )
        return np.asarray(matrix)


def _square_matrix(cov: Any, size: int) -> Array:
    matrix = as_floats(cov, "cov")
    if matrix.shape != (size, size):
        raise SympropError(
            f"cov has the shape {matrix.shape}, and needs {(size, size)}: a row and a column for "
            "each row of the data, response after response. For independent rows, give sigma."
        )
    return matrix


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


def _times(given: Any, curve: Curve) -> Array:
    data = curve.data
    if isinstance(given, str):
        if given not in data.names:
            raise SympropError(
                f"autocorrelation={given!r} is no column of the data. "
                f"{suggestion(given, data.names)}"
            )
        given = curve.column(given) if given in curve.binding.terms else data[given]
    data.align(index_of(given), "autocorrelation")
    times = as_times(given, "autocorrelation")
    if times.size != curve.size or np.isinf(times).any():
        raise SympropError(
            "autocorrelation must name the column along which the scatter is correlated, such as "
            f"the time, or give one finite number for each of the {curve.size:,} rows."
        )
    return times.ravel()


def _priors(prior: Any, curve: Curve) -> dict[str, Node]:
    parameters = curve.parameters.names
    if not isinstance(prior, Mapping | Correlated):
        raise SympropError(
            f"prior={prior!r:.60} must be a dict such as {{{parameters[0]!r}: Normal(1, 0.1)}}, "
            "a Correlated, or an earlier fit's .parameters."
        )
    if isinstance(prior, Result):  # an earlier fit may have had other parameters besides
        prior = {name: prior[name] for name in parameters if name in prior} or dict(prior)
    nodes = dict(Model(prior)._as_nodes())
    for name, node in nodes.items():
        if name not in parameters:
            raise SympropError(
                f"prior names {name!r}, which is not in start. {suggestion(name, parameters)}"
            )
        if node.arguments or any(node.shapes()):
            raise SympropError(
                f"The prior of {name!r} is {node!r:.60}. Give one distribution or estimate, such "
                "as Normal(1, 0.1)."
            )
    if units := {name: node.unit for name, node in nodes.items() if node.unit}:
        require_consistent_units(curve.equation, curve.data, units)
    shaped = [
        name
        for name, node in nodes.items()
        if isinstance(node, InputNode) and type(node.distribution.law) is not type(NORMAL)
    ]
    if shaped:
        warn(
            FitWarning,
            f"The prior of {listing(shaped)} is taken as a normal one with the same value and "
            "standard uncertainty. For hard limits use bounds, and for a factor fit the logarithm.",
            names=tuple(shaped),
        )
    return nodes


def labelled(by: Any, what: str, curve: Curve) -> tuple[Array, Any]:
    """Each row's group, or -1 for a missing label, and the sorted pandas index of the labels."""
    import pandas

    data = curve.data
    is_short = isinstance(by, list | tuple) and 0 < len(by) != curve.size
    names = [by] if isinstance(by, str) else by if is_short and isinstance(by[0], str) else []
    for name in names:
        if name not in data.names:
            raise SympropError(
                f"{what}={name!r} is no column of the data. {suggestion(name, data.names)}"
            )
    data.align(index_of(by), what)
    given = {name: data[name] for name in names} or {getattr(by, "name", None): by}
    columns = {}
    for name, column in (by if isinstance(by, pandas.DataFrame) else given).items():
        if np.shape(column) == curve.shape and index_of(column) is not None:
            columns[name] = column.array  # keeps the order of categories, and time zones
            continue
        try:
            # Labels with fewer elements, such as one for each row of a grid, repeat.
            columns[name] = as_column(column if np.ndim(column) else np.zeros(0), curve.shape)
        except ValueError:
            raise SympropError(
                f"{what} has the shape {np.shape(column)}, and the data has {curve.shape}. Give "
                "a column's name, or one label for each row."
            ) from None
    index = pandas.MultiIndex.from_arrays(list(columns.values()), names=list(columns))
    present = np.all([level >= 0 for level in index.codes], axis=0)
    keys = np.transpose(index.codes)[present]
    codes = np.full(curve.size, -1)
    _, first, codes[present] = np.unique(
        keys if len(columns) > 1 else keys[:, 0], True, True, axis=0
    )
    labels = index[present][first]
    return codes, labels if len(columns) > 1 else labels.get_level_values(0)
