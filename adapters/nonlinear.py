"""`fit` as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from symprop.adapters.means.functions import FormulaCurve
from symprop.adapters.tables import is_frame
from symprop.arrays import Array, as_floats
from symprop.errors import SympropError, listing, suggestion
from symprop.fitted.diagnostics import Diagnostic
from symprop.fitted.fit import Fit
from symprop.fitting.inference.solution import Solution
from symprop.fitting.least_squares import as_fit
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence, Level
from symprop.fitting.problem.equation import FitEquation
from symprop.fitting.problem.losses import Loss
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.weighting import Weighting
from symprop.model import Model
from symprop.nodes.data import Data


class NonlinearRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Least squares on a formula, as a scikit-learn regressor for pipelines and searches.

    Parameters
    ----------
    model : str or Model
        The equation, such as ``"y = a*exp(-k*t)"``. It finds its inputs among X's columns by name.
    start : dict
        The starting value of each parameter.
    features : list of str, optional
        Names for an array's columns, which are x0, x1, ... otherwise. A single column serves a
        single input of any name.
    sigma : float or str, optional
        The known standard deviation of y, as a number or a formula.
    bounds : dict, optional
        The lowest and highest value of some parameters. None leaves that end open.
    loss : str, default "linear"
        A robust loss such as "huber", as for `symprop.fit`.
    f_scale : float, optional
        The size of residual at which a robust loss begins to give less weight.
    l1, l2 : float or dict, default 0
        Penalties on the parameters' absolute values and on their squares.

    Attributes
    ----------
    fit_ : Fit
        The result of `symprop.fit`.
    parameters_ : dict
        The fitted value of each parameter.
    response_ : str
        The name of the equation's output.
    columns_ : dict
        For each input of the equation, its column's position in X.

    Examples
    --------
    >>> from symprop.adapters import NonlinearRegressor
    >>> decay = NonlinearRegressor("y = a*exp(-k*t)", {"a": 1, "k": 1})
    >>> decay = decay.fit([[0], [1], [2], [3]], [8.1, 3.9, 2.0, 1.0])
    >>> round(decay.parameters_["k"], 2)
    0.71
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
        """Fit the parameters, and return the regressor.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, features)
            The inputs.
        y : array of shape (rows,)
            The response.
        sample_weight : array of shape (rows,), optional
            Relative weights, taken as inverse variances.
        """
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
        self._data_of_fit = {**others, **self._data(table), self.response_: observed.ravel()}
        self._weights = sample_weight
        self.fit_, self._diagnostics = self._fitted()
        self.parameters_ = {name: estimate.value for name, estimate in self.fit_.parameters.items()}
        return self

    def _fitted(
        self, name: str | None = None, scatter: str | None = None, groups: tuple[Level, ...] = ()
    ) -> tuple[Fit, list[Diagnostic]]:
        """The fit, and what its checks could not remedy."""
        parameters = Parameters.of(self.start, self.bounds, self.l1, self.l2)
        data = Data(self._data_of_fit, copy=True)
        loss = Loss.of(self.loss, self.f_scale, self.sigma is not None)
        curve = Curve(FitEquation.read(self.model, parameters.names, data), data, parameters)
        curve.require_invertible()
        weightings = Weighting.for_each_response(curve, self.sigma, self._weights, {})
        solution = Solution(curve, weightings, Dependence(), loss, name, scatter, True, groups)
        # A search tries wrong laws on purpose, and its scores judge them.
        return as_fit(solution, {}), solution.diagnostics

    def predict(self, X: Any) -> Array:
        """Return the fitted curve alone. For its uncertainty, use `from_sklearn` or `fit_`.

        Parameters
        ----------
        X : DataFrame or array of shape (rows, features)
            The inputs, with the columns of the training.
        """
        check_is_fitted(self, "fit_")
        table = self._table(X, reset=False)
        return np.array(self._curve(table.shape[1]).at(self._data(table), len(table)))

    def _curve(self, column_count: int) -> FormulaCurve:
        exact = Model(self.fit_.with_scatter(std=0).replace(**self.parameters_))
        return FormulaCurve(exact, self.response_, self.columns_, column_count)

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
