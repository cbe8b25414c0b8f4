"""`fit` as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from symprop.adapters.tables import is_frame
from symprop.arrays import Array, as_floats
from symprop.errors import SympropError, listing, suggestion
from symprop.fitting.equation import FitEquation
from symprop.fitting.least_squares import fit
from symprop.fitting.options import Parameters


class NonlinearRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Least squares on a formula. The arguments are those of `symprop.fit`.

    The formula finds its inputs among a frame's columns by name. An array's columns are named by
    `features`, or else x0, x1, ...; a single column serves a single input of any name.

    After fitting, `fit_` is the `Fit`, `response_` its output's name, `columns_` a dict from
    each of its inputs to a column's position, and `parameters_` a dict of the fitted values.
    """

    def __init__(
        self,
        model: Any,
        start: Mapping[str, float],
        *,
        features: Sequence[str] | str | None = None,
        sigma: float | str | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        loss: Any = "linear",
        f_scale: float | None = None,
        l1: float | Mapping[str, float] = 0,
        l2: float | Mapping[str, float] = 0,
    ) -> None:
        self.model, self.start, self.features, self.sigma = model, start, features, sigma
        self.bounds, self.loss, self.f_scale, self.l1, self.l2 = bounds, loss, f_scale, l1, l2

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` are relative weights."""
        table = self._table(X, reset=True)
        parameters = Parameters.of(self.start, self.bounds, self.l1, self.l2)
        equation = FitEquation.read(self.model, parameters.names, None, self._names(table))
        self.response_ = equation.response
        self.columns_ = self._positions(equation.inputs, self._names(table))
        observed = as_floats(y, "y")
        if observed.shape not in ((len(table),), (len(table), 1)):
            raise SympropError(
                f"y has the shape {observed.shape}, and X has {len(table)} rows. Give one value "
                "for each row."
            )
        # A formula for sigma may use columns that the model does not.
        others = {} if self.sigma is None else dict(zip(self._names(table), table.T, strict=True))
        self.fit_ = fit(
            self.model,
            {**others, **self._data(table), self.response_: observed.ravel()},
            self.start,
            sigma=self.sigma,
            weights=sample_weight,
            bounds=self.bounds,
            loss=self.loss,
            f_scale=self.f_scale,
            l1=self.l1,
            l2=self.l2,
        )
        self.parameters_ = {row.name: row.value for row in self.fit_.summary().rows}
        return self

    def predict(self, X: Any) -> Array:
        """The curve alone. For its uncertainty, use `from_sklearn` or `fit_`."""
        check_is_fitted(self, "fit_")
        table = self._table(X, reset=False)
        exact = self.fit_.with_scatter(std=0).replace(**self.parameters_)
        found = exact.propagate(self._data(table), outputs=self.response_, check=False)
        return np.array(np.broadcast_to(found[self.response_].value, len(table)))

    def _table(self, X: Any, reset: bool) -> Array:
        table = X.to_numpy() if is_frame(X) else np.asarray(X)
        if table.ndim != 2:
            raise SympropError(
                f"X has the shape {table.shape}. Give a frame, or an array of rows × features, "
                "such as x.reshape(-1, 1)."
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        return np.asarray(table)

    def _names(self, table: Array) -> list[str]:
        if self.features is None:
            numbered = [f"x{place}" for place in range(table.shape[1])]
            return list(getattr(self, "feature_names_in_", numbered))
        names = [self.features] if isinstance(self.features, str) else list(self.features)
        if len(names) != table.shape[1] or len(set(names)) < len(names):
            raise SympropError(
                f"features is {listing(names)}, and X has {table.shape[1]} columns. Give each "
                "column a name of its own, in order."
            )
        return names

    def _positions(self, inputs: Sequence[str], names: list[str]) -> dict[str, int]:
        is_unnamed = self.features is None and not hasattr(self, "feature_names_in_")
        if is_unnamed and len(inputs) == len(names) == 1:
            return {inputs[0]: 0}
        if absent := [name for name in inputs if name not in names]:
            raise SympropError(
                f"The model needs {listing(absent)}, which is neither in start nor a column of X. "
                f"{suggestion(absent[0], names)} Name X's columns with features=[...]."
            )
        return {name: names.index(name) for name in inputs}

    def _data(self, table: Array) -> dict[str, Array]:
        return {name: table[:, place] for name, place in self.columns_.items()}
