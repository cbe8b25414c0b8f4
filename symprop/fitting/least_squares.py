"""`fit`: least squares for the parameters of a model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.laws import NORMAL
from symprop.core.source import ALEATORIC, Source, new_identity
from symprop.errors import FitWarning, listing, warn
from symprop.fitting.covariance import Covariance
from symprop.fitting.curve import Curve
from symprop.fitting.details import LeastSquares, Training
from symprop.fitting.equation import FitEquation
from symprop.fitting.fitted import Fit
from symprop.fitting.losses import Loss
from symprop.fitting.options import Parameters
from symprop.fitting.problem import Problem
from symprop.fitting.reporting import conventions, doubts_about, figures_of
from symprop.fitting.response import FittedEquation
from symprop.fitting.solver import column_lengths
from symprop.fitting.weighting import Weighting
from symprop.inputs.distributions import Normal
from symprop.joint.lineage import Rows, label_hashes
from symprop.nodes.base import Node
from symprop.nodes.data import Data
from symprop.nodes.values import InputNode


def fit(
    model: Any,
    data: Any,
    start: Mapping[str, float],
    *,
    sigma: Any = None,
    weights: Any = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    loss: Any = "linear",
    f_scale: float | None = None,
    l1: float | Mapping[str, float] = 0,
    l2: float | Mapping[str, float] = 0,
    name: str | None = None,
) -> Fit:
    """Fit the names in `start` by least squares.

    `model` is equation text, a `Model`, or a list of the parts of one. Its output is a column of
    `data`, and may be transformed, as in `log(k) = ...`. `sigma` states the standard uncertainty
    of the left side, while `weights` are relative; each is a number, an array, a column's name or
    a formula of columns. `loss` and `f_scale` are as in SciPy, except that without `sigma` the
    scale is estimated. The fit minimises ½ Σ loss + Σ l1·|β| + ½ Σ l2·β².
    """
    parameters, table = Parameters.of(start, bounds, l1, l2), Data(data, copy=True)
    robust = Loss.of(loss, f_scale, sigma is not None)
    curve = Curve(FitEquation.read(model, parameters.names, table), table, parameters.start)
    curve.require_invertible()
    weighting = Weighting.of(curve, sigma, weights)
    problem = Problem(curve, np.flatnonzero(weighting.usable), weighting, parameters)
    minimum = problem.solve(robust)
    covariance = Covariance.at(problem, minimum, weighting.is_absolute)

    doubts = [*weighting.missing_report(), *doubts_about(problem, minimum, covariance)]
    if math.isinf(covariance.scale):
        doubts.append(
            f"The errors of {listing(parameters.names)} cannot be estimated: the rows "
            "leave no degrees of freedom. Add rows, or state sigma with the linear loss."
        )
    for doubt in doubts:
        warn(FitWarning, doubt)

    is_estimated = bool(robust or not weighting.is_absolute) and covariance.dof > 0
    source = Source(
        identity := new_identity(),
        (curve.equation.response,),
        dof=covariance.dof if is_estimated else math.inf,
        title=name,
        role="fit",
        variance_estimate=identity,
        learning_rate=1,
        lineage=_rows(identity, problem, minimum.residuals, table),
    )
    figures = figures_of(problem, minimum, covariance, weighting)
    details = LeastSquares(
        _parameter_nodes(parameters.names, minimum.x, covariance, source),
        minimum.x,
        covariance,
        source.dof,
        str(curve.equation),
        figures,
        (*conventions(problem, minimum, covariance, weighting), *doubts),
        None
        if robust or parameters.penalised
        else Training.of(curve, table, weighting, parameters),
    )
    response = _fitted_equation(curve.equation, covariance, weighting, source)
    nodes = {**curve.equation.nodes, **response.nodes(), **details.nodes}
    fitted = Fit._of(nodes, details)
    used = [column for column in table.names if column in (*nodes, *fitted.inputs)]
    units = {column: unit.text for column in used if (unit := table.unit(column))}
    return fitted.with_units(units) if units else fitted


def _rows(identity: str, problem: Problem, residuals: Array, data: Data) -> Rows:
    curve, rows = problem.curve, problem.rows
    names = tuple(name for name in curve.equation.inputs if name in curve.named_columns)
    X = np.array([curve.named_columns[name][rows] for name in names]).reshape(-1, len(rows)).T
    labels = label_hashes(data.index)
    labels = labels[rows] if labels is not None and labels.shape == curve.shape else None
    return Rows(identity, X, names, labels, residuals[:, None])


@dataclass(frozen=True, eq=False, repr=False)
class UndeterminedNode(InputNode):
    """A parameter whose distribution holds only the part of its error that the data determine."""

    def __repr__(self) -> str:
        return f"{float(self.distribution.parameters['mean']):.10g}, with an unknown error"  # type: ignore[arg-type]


def _parameter_nodes(
    names: tuple[str, ...], values: Array, covariance: Covariance, source: Source
) -> dict[str, Node]:
    std, unknown = covariance.std, np.isinf(covariance.std)
    scale = covariance.scale if math.isfinite(covariance.scale) else 0.0
    # An unknown error needs some width, for the engine to see what depends on it.
    widths = np.where(unknown, (scale or 1.0) * covariance.steps, std)
    factor = covariance.factor / column_lengths(covariance.factor.T)[:, None]
    factor[unknown] = scale * covariance.factor[unknown] / widths[unknown, None]
    undetermined = None
    if math.isinf(covariance.scale):
        undetermined = np.eye(len(names))
    elif unknown.any():
        undetermined = covariance.undetermined / covariance.steps[:, None]
    source = replace(
        source,
        laws=(NORMAL,) * len(names),
        members=names,
        factor=factor if factor.size else np.zeros((len(names), 1)),
        undetermined=undetermined,
    )
    return {
        name: (UndeterminedNode if unknown[place] else InputNode)(
            Normal(values[place], widths[place], dof=source.dof), source, place, carried=True
        )
        for place, name in enumerate(names)
    }


def _fitted_equation(
    equation: FitEquation, covariance: Covariance, weighting: Weighting, fitted: Source
) -> FittedEquation:
    scatter = replace(
        fitted, identity=new_identity(), kind=ALEATORIC, role="scatter", learning_rate=None
    )
    deviation: float | None = covariance.deviation
    if weighting.is_absolute:
        deviation = weighting.common_sigma
        scatter = replace(scatter, dof=math.inf, variance_estimate=None)
    elif math.isinf(covariance.deviation):
        deviation, scatter = 1.0, replace(scatter, undetermined=np.eye(1))
    if covariance.outliers:
        note = f"The scatter of {equation.response!r} is that of ordinary rows, without outliers."
        scatter = replace(scatter, note=note)
    right = equation.nodes[equation.response]
    return FittedEquation(right, equation.left, scatter, deviation, equation.inputs)
