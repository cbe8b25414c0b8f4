"""`fit`: least squares for the parameters of a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symprop.errors import FitWarning, SympropError, warn
from symprop.fitting.adjustment import needs_adjustment
from symprop.fitting.assembly import fitted_nodes
from symprop.fitting.checks import check_residuals
from symprop.fitting.curve import Curve
from symprop.fitting.dependence import Dependence
from symprop.fitting.details import AdjustedTraining, ObservedFit, Training
from symprop.fitting.equation import FitEquation
from symprop.fitting.fitted import Fit
from symprop.fitting.losses import Loss
from symprop.fitting.options import Parameters
from symprop.fitting.reporting import transformation_notes
from symprop.fitting.solution import solve_adjusted, solve_weighted
from symprop.fitting.weighting import Weighting
from symprop.nodes.data import Data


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
        formula of columns, or a dict of those by response. It is never rescaled.
    weights : float, array, str or dict, optional
        Relative weights, as 1/variance, in the same forms. One scale is estimated for all
        responses. Without `sigma` or `weights`, each response has a scatter of its own.
    cov : array, optional
        The known covariance matrix of the response's rows.
    groups : str or array, optional
        A column's name, or a label for each row. Rows with one label share part of their scatter.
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
        Whether to test the residuals for correlation, uneven scatter and a wrong law.

    Returns
    -------
    Fit
        A model that predicts new observations, and composes with other models.

    Warns
    -----
    FitWarning
        If the fit is doubtful. One from the residuals' tests has the fields ``check`` ("order",
        "shape", "growth" or "size") and ``factor``, by which the errors may be off.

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
    parameters, table = Parameters.of(start, bounds, l1, l2), Data(data, copy=True)
    robust = Loss.of(loss, f_scale, sigma is not None)
    curve = Curve(FitEquation.read(model, parameters.names, table), table, parameters)
    curve.require_invertible()
    dependence = Dependence.of(curve, cov, groups, autocorrelation, prior)
    each = Weighting.for_each_response(curve, sigma, weights, dependence.gaps)
    weighting, is_likelihood = Weighting.joined(each), not (robust or parameters.penalised)
    training = adjusted = None
    if not (causes := needs_adjustment(curve, each, dependence)):
        solution = solve_weighted(curve, each, robust, name)
        training = Training.of(curve, weighting) if is_likelihood else None
    elif is_likelihood:
        solution = solve_adjusted(curve, each, dependence, name)
        adjusted = AdjustedTraining.of(curve, each, dependence)
    else:
        raise SympropError(
            f"A robust loss or a penalty needs independent rows with given weights, and this fit "
            f"has {' and '.join(causes)}. Use the linear loss, with prior in place of a penalty; "
            "or fit plain numbers, with sigma or weights for every response."
        )

    doubts = [*weighting.missing_report(), *solution.doubts]
    for doubt in doubts:
        warn(FitWarning, doubt)
    # A fit that is in doubt already would fail these for the same reason.
    for finding in check_residuals(solution, dependence) if check and not solution.doubts else ():
        doubts.append(finding.text)
        finding.issue()

    details = ObservedFit(
        solution.parameters,
        solution.minimum.x,
        solution.covariance,
        solution.dof,
        str(curve.equation),
        solution.figures | solution.observations.figures(),
        (*solution.notes, *transformation_notes(curve.equation), *doubts),
        training,
        solution.observations,
        solution.deviations,
        adjusted,
    )
    nodes = fitted_nodes(curve, solution, each, weights)
    fitted = Fit._of(nodes, details)
    used = [column for column in table.names if column in (*nodes, *fitted.inputs)]
    units = {column: unit for column in used if (unit := table.unit(column))}
    return fitted.with_units(units) if units else fitted
