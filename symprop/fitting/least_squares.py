"""`fit`: least squares for the parameters of a model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.errors import FitWarning, collected_warnings, listing, warn
from symprop.fitting.covariance import Covariance
from symprop.fitting.curve import Curve
from symprop.fitting.equation import FitEquation
from symprop.fitting.fitted import Fit, FitDetails, NotApplicable
from symprop.fitting.losses import OUTLIER_BEYOND, Loss
from symprop.fitting.options import Parameters
from symprop.fitting.problem import Minimum, Problem
from symprop.fitting.profile import profile_limit
from symprop.fitting.response import ResponseNode
from symprop.fitting.solver import column_lengths, length
from symprop.fitting.summary import Summary, SummaryRow
from symprop.fitting.weighting import Weighting
from symprop.graph.data import Data
from symprop.graph.nodes import InputNode, Node
from symprop.inputs.distributions import Normal
from symprop.inputs.laws import NORMAL
from symprop.inputs.source import ALEATORIC, Source, new_identity
from symprop.model import Model
from symprop.results.result import Result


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
    problem = Problem(curve, np.flatnonzero(weighting.usable), weighting.root, parameters)
    minimum = problem.solve(robust)
    covariance = Covariance.at(minimum, parameters, weighting.is_absolute, problem.rank_tolerance)

    doubts = [*weighting.missing_report(), *doubts_about(problem, minimum, covariance)]
    if math.isinf(covariance.scale):
        doubts.append(
            f"The errors of {listing(parameters.names)} cannot be estimated: {len(problem.rows)} "
            "rows leave no degrees of freedom. Add rows, or state sigma with the linear loss."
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
    )
    figures = _figures(problem, minimum, covariance, weighting)
    details = LeastSquares(
        _parameter_nodes(parameters.names, minimum.x, covariance, source),
        minimum.x,
        covariance,
        source.dof,
        str(curve.equation),
        figures,
        (*_conventions(problem, minimum, covariance, weighting), *doubts),
        None
        if robust or parameters.penalised
        else _Training.of(curve, table, weighting, parameters),
    )
    response = _response_node(curve.equation, covariance, weighting, source)
    nodes = {**curve.equation.nodes, curve.equation.response: response, **details.nodes}
    return Fit._of(nodes, details)


def doubts_about(problem: Problem, minimum: Minimum, covariance: Covariance) -> list[str]:
    parameters, doubts = problem.parameters, list(minimum.doubts)
    unused = problem.curve.unused
    idle = ~minimum.jacobian.any(axis=0) & ~unused
    for mask, doubt in [
        (
            unused,
            "The model does not use {}, or only in a step, which has no slope. It cannot be "
            "estimated: take it out of start, or check its spelling.",
        ),
        (
            idle & covariance.inseparable,
            "No row responds to {} at the values reached, so it cannot be estimated. Start from "
            "other values, or add rows where it matters.",
        ),
        (
            covariance.inseparable & ~unused & ~idle,
            "The parameters {} cannot be separated: the data determine only a combination of "
            "them, and their own errors cannot be estimated. Fix or merge some of them.",
        ),
        (
            (minimum.x == parameters.low) | (minimum.x == parameters.high),
            "The fit ended at a bound of {}, where symmetric errors do not hold. Use "
            ".profile_intervals(), or widen the bounds.",
        ),
    ]:
        if mask.any():
            doubts.append(doubt.format(listing(parameters.chosen(mask))))
    return doubts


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


def _response_node(
    equation: FitEquation, covariance: Covariance, weighting: Weighting, fitted: Source
) -> ResponseNode:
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
    return ResponseNode(equation.nodes[equation.response], equation.left, scatter, deviation)


_DEVIATION, _DOF = "residual standard deviation", "degrees of freedom"


def _figures(
    problem: Problem, minimum: Minimum, covariance: Covariance, weighting: Weighting
) -> dict[str, float]:
    dof, deviation = covariance.dof, covariance.deviation
    if weighting.is_absolute and dof > 0:  # back in the units of the left side
        deviation *= length(minimum.residuals / problem.root) / (length(minimum.residuals) or 1)
    figures = {"rows": len(problem.rows), _DOF: dof, _DEVIATION: deviation}
    if weighting.is_absolute:
        figures["chi-square"] = chi_square = float(np.square(length(minimum.residuals)))
        if dof > 0:
            figures["reduced chi-square"] = chi_square / dof
            figures["p-value of chi-square"] = float(special.chdtrc(dof, chi_square))
    if minimum.loss:
        figures |= {"f_scale": minimum.loss.f_scale or 0, "outliers": covariance.outliers}
    if weighting.missing_count:
        figures["rows with missing values"] = weighting.missing_count
    return figures


def _conventions(
    problem: Problem, minimum: Minimum, covariance: Covariance, weighting: Weighting
) -> list[str]:
    notes = []
    if minimum.loss:
        notes.append(
            f"Robust {minimum.loss.name} loss: errors are Huber's sandwich, estimated from the "
            f"residuals. Rows beyond {OUTLIER_BEYOND} standard deviations count as outliers, and "
            "prediction intervals do not allow for new ones."
        )
    elif weighting.is_absolute:
        notes.append("Errors follow from the stated sigma, which is absolute: none is rescaled.")
    else:
        notes.append(
            "Errors are scaled by the residual standard deviation, estimated from the fit."
        )
    if weighting.kind == "weights":
        notes.append(
            "Weights are relative. A new row has the scatter of weight 1, unless "
            ".with_scatter(weight=...) gives its own."
        )
    if weighting.is_absolute and weighting.common_sigma is None:
        notes.append("The scatter of a new row is unknown until .with_scatter(std=...) states it.")
    if problem.parameters.penalised:
        notes.append(
            "The penalty pulls parameters towards zero. Errors treat it as a prior, and the "
            "degrees of freedom are effective ones."
        )
    if (left := problem.curve.equation.left).inverses:
        notes.append(
            f"Residuals and scatter are those of {left.formula}. The curve is the median of "
            f"{left.response}."
        )
    return notes


@dataclass(frozen=True, eq=False)
class _Training:
    """All that it takes to fit again, under the names that the fit was made with."""

    equation: FitEquation
    columns: dict[str, Array]
    weighting: Weighting
    parameters: Parameters

    @classmethod
    def of(
        cls, curve: Curve, data: Data, weighting: Weighting, parameters: Parameters
    ) -> _Training:
        names = [curve.equation.response, *curve.equation.inputs]
        used = [name for name in names if name in data.names and not data.is_text(name)]
        columns = {name: np.array(data.numbers(name)) for name in used}
        return cls(curve.equation, columns, weighting, parameters)

    def problem(self) -> Problem:
        curve = Curve(self.equation, Data(self.columns, copy=False), self.parameters.start)
        rows = np.flatnonzero(self.weighting.usable)
        return Problem(curve, rows, self.weighting.root, self.parameters)


@dataclass(frozen=True, eq=False)
class LeastSquares(FitDetails):
    nodes: dict[str, Node]  # of the parameters
    values: Array
    covariance: Covariance
    # Infinite where the errors were stated.
    dof_of_errors: float
    equation: str
    figures: dict[str, float]
    notes: tuple[str, ...]
    # None where the objective is no likelihood.
    training: _Training | None

    def _coverage_factor(self, level: float) -> float:
        return float(-special.stdtrit(self.dof_of_errors, (1 - level) / 2))

    def summary(self, level: float) -> Summary:
        factor = self._coverage_factor(level)
        rows = [
            SummaryRow(name, value, std, value - factor * std, value + factor * std)
            for name, value, std in zip(
                self.nodes, self.values.tolist(), self.covariance.std.tolist(), strict=True
            )
        ]
        title = f"Least squares: {self.equation:.200}"
        correlation = self.covariance.correlation
        return Summary(title, rows, dict(self.figures), list(self.notes), correlation, level)

    def renamed(self, mapping: Mapping[str, str]) -> FitDetails:
        nodes = {mapping.get(name, name): n.renamed(mapping) for name, n in self.nodes.items()}
        return replace(self, nodes=nodes)

    def sigma(self) -> float:
        return self.figures[_DEVIATION]

    def dof(self) -> float:
        return self.figures[_DOF]

    def parameters(self) -> Result:
        with collected_warnings():  # the fit has already named what it cannot estimate
            return Model(self.nodes).propagate(outputs=list(self.nodes), check=False)

    def profile_intervals(self, fit: Fit, level: float) -> dict[str, tuple[float, float]]:
        if self.training is None:
            raise NotApplicable(
                "A robust or penalised fit has no likelihood to profile. Use the intervals of "
                ".summary(), or fit with the linear loss and no penalty."
            )
        problem, factor = self.training.problem(), self._coverage_factor(level)
        rise, intervals = factor * self.covariance.scale, {}
        for place, (name, std) in enumerate(zip(self.nodes, self.covariance.std, strict=True)):
            value = float(self.values[place])
            if math.isinf(std):
                ends = problem.parameters.low[place], problem.parameters.high[place]
            elif value + std / 8 == value:  # an exact fit
                ends = value - factor * std, value + factor * std
            else:
                with np.errstate(all="ignore"):
                    ends = tuple(
                        profile_limit(problem, self.values, place, side * factor * std / 4, rise)
                        for side in (-1, 1)
                    )
            intervals[name] = float(ends[0]), float(ends[1])
        return intervals
