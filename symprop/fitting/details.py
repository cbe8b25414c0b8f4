"""What a least-squares fit keeps, for its summary and its profiles."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array
from symprop.core.formula.formula import Formula
from symprop.errors import collected_warnings
from symprop.fitting.covariance import Covariance
from symprop.fitting.curve import Curve
from symprop.fitting.equation import FitEquation
from symprop.fitting.fitted import Fit, FitDetails, NotApplicable
from symprop.fitting.options import Parameters
from symprop.fitting.problem import Problem
from symprop.fitting.profile import profile_limit
from symprop.fitting.reporting import DEVIATION, DOF
from symprop.fitting.summary import Summary, SummaryRow, coverage_factor
from symprop.fitting.weighting import Weighting
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.data import Data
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
    def of(cls, curve: Curve, data: Data, weighting: Weighting, parameters: Parameters) -> Training:
        names = [curve.equation.response, *curve.equation.inputs]
        used = [name for name in names if name in data.names and not data.is_text(name)]
        columns = {name: np.array(data.numbers(name)) for name in used}
        return cls(curve.equation, columns, weighting, parameters)

    def problem(self) -> Problem:
        curve = Curve(self.equation, Data(self.columns, copy=False), self.parameters.start)
        rows = np.flatnonzero(self.weighting.usable)
        return Problem(curve, rows, self.weighting, self.parameters)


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
        stds, dof = self.covariance.std, self.dof_of_errors
        rows = SummaryRow.with_intervals(self.nodes, self.values, stds, dof, level)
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

    def sigma(self) -> float:
        return self.figures[DEVIATION]

    def dof(self) -> float:
        return self.figures[DOF]

    def parameters(self) -> Result:
        with collected_warnings():  # the fit has already named what it cannot estimate
            return Model(self.nodes).propagate(outputs=list(self.nodes), check=False)

    def profile_intervals(self, fit: Fit, level: float) -> dict[str, tuple[float, float]]:
        if self.training is None:
            raise NotApplicable(
                "A robust or penalised fit has no likelihood to profile. Use the intervals of "
                ".summary(), or fit with the linear loss and no penalty."
            )
        problem, factor = self.training.problem(), coverage_factor(self.dof_of_errors, level)
        rise, intervals = factor * self.covariance.scale, {}
        for place, (name, std) in enumerate(zip(self.nodes, self.covariance.std, strict=True)):
            value = float(self.values[place])
            ends: tuple[float, ...]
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
