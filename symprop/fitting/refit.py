"""A call of `fit`, kept so that it can be repeated on some of the rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symprop.arrays import Array, is_from
from symprop.fitted.cross_validation import Refit, rows_of
from symprop.fitted.fit import Fit
from symprop.results.coverage import Trials

# The arguments of `fit` that may have an entry for each row.
_BY_ROW = ("data", "sigma", "weights", "groups", "autocorrelation")


class FormulaRefit(Refit):
    def __init__(self, fit: Callable[..., Fit], arguments: Mapping[str, Any], fitted: Fit) -> None:
        self.fit, self.observations = fit, fitted._details.observations()
        self.arguments = {
            key: _snapshot(value) if key in (*_BY_ROW, "cov", "start") else value
            for key, value in arguments.items()
        }
        self.data, self.groups = self.arguments["data"], self.arguments.get("groups")
        self.rows = max(len(column) for column in self.observations.columns.values())
        if self.groups is None and arguments.get("features") is not None:
            self.groups = fitted._details.specimens()  # rows with equal features

    def _picked(self, key: str, rows: Array) -> Any:
        value = self.arguments[key]
        if key == "cov" and np.shape(value) == (self.rows, self.rows):
            return np.asarray(value)[np.ix_(rows, rows)]
        return rows_of(value, rows, self.rows) if key in _BY_ROW else value

    def on(self, rows: Array) -> Fit:
        return self.fit(**{key: self._picked(key, rows) for key in self.arguments})

    def trials(self, fitted: Fit, rows: Array) -> dict[str, Trials]:
        data, known = self._picked("data", rows), self.observations
        inputs = {name: data[name] for name in fitted.inputs}
        result = fitted.propagate(inputs, outputs=known.responses, groups=False)
        return {
            name: Trials.of(result[name], known.columns[name][rows]) for name in known.responses
        }


def _snapshot(value: Any) -> Any:
    """A copy that the caller's later changes do not reach."""
    if isinstance(value, Mapping):
        return {key: _snapshot(item) for key, item in value.items()}
    if is_from(value, "pandas", "DataFrame") or is_from(value, "pandas", "Series"):
        return value.copy()
    return copy.copy(value) if isinstance(value, np.ndarray | list) else value
