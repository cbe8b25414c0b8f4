"""`fit`: least squares for the parameters of a model."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from symprop.arrays import Array, is_from
from symprop.errors import FitWarning, require_choice, warn
from symprop.fitted.cross_validation import Refit, rows_of
from symprop.fitted.fit import Fit
from symprop.fitted.model import models_in
from symprop.fitting.inference.assembly import fitted_nodes
from symprop.fitting.inference.details import FormulaDetails, Specification
from symprop.fitting.inference.reporting import deviations_of, figures_of, notes_of, spreads_of
from symprop.fitting.inference.solution import Solution
from symprop.fitting.learning.features import Features
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence
from symprop.fitting.problem.equation import FitEquation, split_complex
from symprop.fitting.problem.losses import Loss
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.weighting import Weighting
from symprop.nodes.base import Node
from symprop.nodes.data import Data
from symprop.results.coverage import Trials

# The arguments of `fit` that may have an entry for each row.
_BY_ROW = ("data", "sigma", "weights", "groups", "autocorrelation")


def fit(
    model: Any,
    data: Any,
    start: Mapping[str, float],
    *,
    sigma: Any = None,
    weights: Any = None,
    cov: Any = None,
    groups: Any = None,
    autocorrelation: Any = None,
    prior: Any = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    loss: Any = "linear",
    f_scale: float | None = None,
    l1: float | Mapping[str, float] = 0,
    l2: float | Mapping[str, float] = 0,
    name: str | None = None,
    check: bool = True,
    scatter: str | None = None,
    random: Any = None,
    features: Any = None,
    estimator: Any = None,
    reml: bool = True,
) -> Fit:
    """Fit a model's parameters to data, by least squares.

    Parameters
    ----------
    model : str, Model or list
        Equation text, a `Model`, or a list of the parts of one. Each computed name that is a
        column of `data`, and depends on a parameter, is a response. A left side may be
        transformed, as in ``log(k) = ...``. Constants may be uncertain.
    data : dict or DataFrame
        The responses and the inputs. In a dict, a column may be a distribution or an `Estimate`,
        such as ``Normal(x, u_x)``. The parameters then stay correlated with its sources.
    start : dict
        A first guess for each parameter, by name.
    sigma : float, array, str or dict, optional
        The known standard uncertainty of the left side: a number, an array, a column's name or a
        formula of columns, or a dict of those by response. In a formula, the response's name
        means the fitted curve.
    weights : float, array, str or dict, optional
        Relative weights, as 1/variance, in the same forms. One scale is estimated for all
        responses. Without `sigma` or `weights`, each response has a scatter of its own.
    cov : array, optional
        The known covariance matrix of the response's rows.
    groups : str, list of str or array, optional
        A column's name, or a label for each row. Rows with one label share part of their scatter.
        Several columns nest from the left, as in ``["lot", "vial"]``.
    autocorrelation : str or array, optional
        The column, such as a time, along which the scatter's correlation decays exponentially.
    prior : dict, Correlated or Result, optional
        What was known of some parameters, as ``{name: distribution}`` or an earlier fit's
        ``.parameters``.
    bounds : dict, optional
        ``{name: (low, high)}``, with None for no limit.
    loss : str or callable, default "linear"
        "huber", "soft_l1", "cauchy" or "arctan" limit the pull of outliers, as in SciPy.
    f_scale : float, optional
        The weighted residual at which the loss stops being a square. By default it is 1 with
        `sigma`, and is otherwise estimated.
    l1, l2 : float or dict, default 0
        Penalties, for all parameters or by name. The fit minimises
        ½ Σ loss + Σ l1·abs(β) + ½ Σ l2·β².
    name : str, optional
        The name of the fit's lines in budgets. By default it is the response's.
    check : bool, default True
        Whether to test the residuals. Where they grow, drift, or correlate between replicates or
        responses, the errors then allow for that. The values never change.
    scatter : {"constant", "varying"}, optional
        "constant" keeps the textbook's errors whatever the tests find. "varying" lets the scatter
        follow a power of the curve whatever they find.
    random : list or dict, optional
        The parameters that differ between the `groups`, at each of their levels, with an estimated
        covariance. A list of lists makes independent blocks, and the response's name stands for an
        offset. For crossed labels, give ``{column: names}`` in place of `groups`.
    features : list of str, optional
        Columns that describe each specimen, as numbers or text, with or without gaps. The mean of
        each random parameter is learned from them. By default all parameters are then random, and
        rows with equal features are a specimen. With several columns in `groups`, the first names
        families of related specimens.
    estimator : regressor, optional
        An unfitted one with scikit-learn's interface. Copies of it learn those means too, and are
        blended with the Gaussian process as far as held-out specimens show that to help.
    reml : bool, default True
        Whether the variances of a fit with groups, drift or uncertain columns are those of
        restricted maximum likelihood. False gives maximum likelihood.

    Returns
    -------
    Fit
        A model that predicts new observations, and composes with other models.

    Warns
    -----
    FitWarning
        If the fit is doubtful. One from the residuals' tests has the fields ``check`` (such as
        "order", "shape" or "size") and ``factor``, by which the errors may be off.

    See Also
    --------
    fit_groups : The same law for each of many specimens.

    Examples
    --------
    >>> from symprop import Normal, fit
    >>> x, y = [1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> line = fit("y = a + b*x", {"x": x, "y": y}, {"a": 0, "b": 1})
    >>> print(line.parameters["b"])
    1.990(60)

    With errors in both columns:

    >>> both = fit("y = a + b*x", {"x": Normal(x, 0.1), "y": Normal(y, 0.2)}, {"a": 0, "b": 1})
    >>> round(both.parameters["b"].std, 3)
    0.089
    """
    arguments = dict(locals())
    if scatter is not None:
        require_choice("scatter", scatter, ("varying", "constant"))
    parameters = Parameters.of(start, bounds, l1, l2)
    robust = Loss.of(loss, f_scale, sigma is not None)
    model, table, complex_responses = split_complex(model, Data(data, copy=True))
    curve = Curve(FitEquation.read(model, parameters.names, table), table, parameters)
    curve.require_invertible()
    if len(curve.rights) == 2 and complex_responses and sigma is None and weights is None:
        weights = 1  # the two parts of one quantity scatter alike
    described = Features.of(curve, features, groups, random, estimator)
    specimens = described.level if described else None
    dependence = Dependence.of(curve, cov, groups, autocorrelation, prior, random, reml, specimens)
    weightings = Weighting.for_each_response(curve, sigma, weights, dependence.gaps)
    solution = Solution(curve, weightings, dependence, robust, name, scatter, check, (), described)
    fitted = as_fit(solution, complex_responses)
    fitted._refit = FormulaRefit(arguments, fitted)
    for diagnostic in solution.diagnostics:
        diagnostic.issue()
    return fitted


def as_fit(solution: Solution, further_nodes: Mapping[str, Node]) -> Fit:
    """Return the fitted model, after warning of whatever is doubtful about its minimum."""
    penalised, curve = solution.fit, solution.fit.curve
    doubts = [*penalised.weighting.missing_report(), *solution.doubts]
    for doubt in doubts:
        warn(FitWarning, doubt)
    doubts += [diagnostic.text for diagnostic in solution.diagnostics]
    nodes, deviations = fitted_nodes(solution), deviations_of(solution)
    remarks = (
        model.scatter.source.note for model in models_in(nodes.values()) if penalised.takes_turns
    )
    is_likelihood = not (penalised.loss or curve.parameters.penalised)
    details = FormulaDetails(
        {name: solution.nodes[name] for name in curve.parameters.names},
        solution.minimum.x,
        solution.influence.covariance,
        str(curve.equation),
        figures_of(solution, deviations),
        (*notes_of(solution), *filter(None, dict.fromkeys(remarks)), *doubts),
        solution.observations,
        deviations,
        Specification.of(penalised) if is_likelihood else None,
        *solution.skews,
        np.array([curve.parameters.low, curve.parameters.high]),
        spreads_of(solution, deviations),
    )
    fitted, table = Fit._of({**nodes, **further_nodes}, details), curve.data
    used = [column for column in table.names if column in (*nodes, *fitted.inputs)]
    units = {column: unit for column in used if (unit := table.unit(column))}
    return fitted.with_units(units) if units else fitted


class FormulaRefit(Refit):
    """A call of `fit`, kept so that it can be repeated on some of the rows."""

    def __init__(self, arguments: Mapping[str, Any], fitted: Fit) -> None:
        self.observations = fitted._details.observations()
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
        return fit(**{key: self._picked(key, rows) for key in self.arguments})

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
