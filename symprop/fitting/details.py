"""What a least-squares fit keeps, for its summary and its profiles."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array, Numbers, public
from symprop.core.formula.formula import Formula
from symprop.errors import collected_warnings
from symprop.fitting.adjustment import Adjustment, Profiling
from symprop.fitting.covariance import Covariance
from symprop.fitting.curve import Curve, NodeColumn
from symprop.fitting.dependence import Dependence
from symprop.fitting.equation import FitEquation
from symprop.fitting.fitted import Fit, FitDetails, NotApplicable
from symprop.fitting.observations import Observations
from symprop.fitting.options import Parameters
from symprop.fitting.problem import Problem
from symprop.fitting.profile import profile_limit
from symprop.fitting.reporting import DEVIATION, DOF
from symprop.fitting.summary import Summary, SummaryRow, coverage_factor
from symprop.fitting.weighting import Weighting
from symprop.inputs.base import Input
from symprop.model import Model
from symprop.nodes.base import Defines, Node
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.values import ConstantNode
from symprop.results.result import Result

# A name in an equation, but not a function's or a number's exponent; and a name in a note.
_NAME = re.compile(r"`[^`]*`|(?<![\w.])[^\W\d]\w*+(?!\()")
_QUOTED = re.compile(r"(?<!\w)'[^']*'")


@dataclass(frozen=True, eq=False)
class Training:
    """All that it takes to fit again, under the names that the fit was made with."""

    equation: FitEquation
    columns: dict[str, Array]
    weighting: Weighting
    parameters: Parameters

    @classmethod
    def of(cls, curve: Curve, weighting: Weighting) -> Training:
        columns = {name: np.array(curve.data.numbers(name)) for name in _columns_in_use(curve)}
        return cls(curve.equation, columns, weighting, curve.parameters)

    def problem(self, best: Array) -> Problem:
        curve = Curve(self.equation, Data(self.columns, copy=False), self.parameters)
        return Problem(curve, np.flatnonzero(self.weighting.usable), self.weighting)


@dataclass(frozen=True, eq=False)
class AdjustedTraining:
    """The same for a fit to uncertain or correlated data, whose columns keep their sources."""

    equation: FitEquation
    columns: dict[str, Node]
    weightings: tuple[Weighting, ...]
    parameters: Parameters
    dependence: Dependence

    @classmethod
    def of(
        cls, curve: Curve, each: Sequence[Weighting], dependence: Dependence
    ) -> AdjustedTraining:
        columns = {
            name: as_node(name, curve.data[name])
            if isinstance(curve.data[name], Input | Defines)
            else ConstantNode(np.array(curve.data.numbers(name)))
            for name in _columns_in_use(curve)
        }
        return cls(curve.equation, columns, tuple(each), curve.parameters, dependence)

    def problem(self, best: Array) -> Profiling:
        data = Data({name: NodeColumn(node) for name, node in self.columns.items()}, copy=False)
        curve = Curve(self.equation, data, replace(self.parameters, start=best))
        adjustment = Adjustment(curve, self.weightings, self.dependence)
        return Profiling(adjustment, adjustment.solve()[0], curve)


def _columns_in_use(curve: Curve) -> list[str]:
    data, names = curve.data, [*curve.equation.responses, *curve.equation.inputs]
    return [
        name
        for name in names
        if name in data.names
        and (isinstance(data[name], Input | Defines) or not data.is_text(name))
    ]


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
    training: Training | None

    def summary(self, level: float) -> Summary:
        stds, dofs = self.covariance.std, self.parameter_dofs()
        rows = SummaryRow.with_intervals(self.nodes, self.values, stds, dofs, level)
        title = f"Least squares: {self.equation:.200}"
        correlation = self.covariance.correlation
        return Summary(title, rows, dict(self.figures), list(self.notes), correlation, level)

    def renamed(self, mapping: Mapping[str, str]) -> FitDetails:
        nodes = {mapping.get(name, name): n.renamed(mapping) for name, n in self.nodes.items()}
        written = {str(Formula((old,))): str(Formula((new,))) for old, new in mapping.items()}
        equation = _NAME.sub(lambda name: written.get(name[0], name[0]), self.equation)
        quoted = {repr(old): repr(new) for old, new in mapping.items()}
        notes = [_QUOTED.sub(lambda name: quoted.get(name[0], name[0]), n) for n in self.notes]
        return replace(self, nodes=nodes, equation=equation, notes=tuple(notes))

    def parameter_dofs(self) -> Array:
        return np.full(len(self.values), self.dof_of_errors)

    def refit(self) -> Training | AdjustedTraining | None:
        return self.training

    def observations(self) -> Observations:
        """A file from before fits kept their residuals still has the rows that give them."""
        if self.training is None:
            return super().observations()
        problem = self.training.problem(self.values)
        standardised = -problem.residuals(self.values) / (self.covariance.scale or 1)
        return Observations.of(
            problem.curve, problem.observations, problem.fitted(self.values), standardised
        )

    def sigma(self) -> Numbers:
        return self.figures[DEVIATION]

    def dof(self) -> float:
        return self.figures[DOF]

    def parameters(self) -> Result:
        with collected_warnings():  # the fit has already named what it cannot estimate
            return Model(self.nodes).propagate(outputs=list(self.nodes), check=False)

    def profile_intervals(self, fit: Fit, level: float) -> dict[str, tuple[float, float]]:
        training, dofs = self.refit(), self.parameter_dofs()
        if training is None:
            raise NotApplicable(
                "A robust or penalised fit has no likelihood to profile. Use the intervals of "
                ".summary(), or fit with the linear loss and no penalty."
            )
        problem, intervals = training.problem(self.values), {}
        for place, (name, std) in enumerate(zip(self.nodes, self.covariance.std, strict=True)):
            value, factor = float(self.values[place]), coverage_factor(dofs[place], level)
            rise = factor * self.covariance.scale
            ends: tuple[float, ...]
            if math.isinf(std):
                ends = training.parameters.low[place], training.parameters.high[place]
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


@dataclass(frozen=True, eq=False)
class ObservedFit(LeastSquares):
    """The details of a fit that keeps its residuals, and may have several responses."""

    rows: Observations
    deviations: Array  # of each response
    # In place of `training`, where the data was uncertain or correlated.
    adjusted: AdjustedTraining | None

    def renamed(self, mapping: Mapping[str, str]) -> FitDetails:
        renamed = super().renamed(mapping)
        assert isinstance(renamed, ObservedFit)
        return replace(renamed, rows=self.rows.renamed(mapping))

    def parameter_dofs(self) -> Array:
        if self.adjusted is None:
            return super().parameter_dofs()
        parameters = self.parameters()
        return np.array([parameters[name].dof for name in self.nodes])

    def refit(self) -> Training | AdjustedTraining | None:
        return self.adjusted or self.training

    def observations(self) -> Observations:
        return self.rows

    def sigma(self) -> Numbers:
        return public(self.deviations) if len(self.deviations) > 1 else self.figures[DEVIATION]
