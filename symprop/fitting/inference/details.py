"""What a least-squares fit keeps, for its summary and its profiles."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array, Numbers, public
from symprop.core.formula.formula import Formula
from symprop.errors import SympropError, collected_warnings
from symprop.fitted.fit import FitDetails, NotApplicable
from symprop.fitted.observations import Observations
from symprop.fitted.summary import SpreadRow, Summary, SummaryRow, coverage_factor
from symprop.fitting.inference.covariance import Covariance
from symprop.fitting.inference.profile import profile_limit
from symprop.fitting.inference.reporting import DEVIATION, DOF
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.dependence import Dependence
from symprop.fitting.problem.equation import FitEquation
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.weighting import Weighting
from symprop.fitting.solve.penalised_fit import PenalisedFit, State
from symprop.inputs.base import Input
from symprop.lazy import cached_property
from symprop.linalg import inverse_factor, length
from symprop.methods.lopsided import Lopsided
from symprop.model import Model
from symprop.nodes.base import Defines, Node, NodeColumn
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.values import ConstantNode
from symprop.results.result import Result

# A name in an equation, but not a function's or a number's exponent; and a name in a note.
_NAME = re.compile(r"`[^`]*`|(?<![\w.])[^\W\d]\w*+(?!\()")
_QUOTED = re.compile(r"(?<!\w)'[^']*'")
# An interval stays symmetric unless an end would move by this many standard errors, at 95%.
_LOPSIDED = 0.25


@dataclass(frozen=True, eq=False)
class Specification:
    """All that it takes to fit again, under the names that the fit was made with."""

    equation: FitEquation
    columns: dict[str, Node]  # they keep their sources
    weightings: tuple[Weighting, ...]
    parameters: Parameters
    dependence: Dependence

    @classmethod
    def of(cls, fit: PenalisedFit) -> Specification:
        curve, columns = fit.curve, {}
        for name in (*curve.equation.responses, *curve.equation.inputs):
            if name in curve.data.names and isinstance(curve.data[name], Input | Defines):
                columns[name] = as_node(name, curve.data[name])
            elif name in curve.data.names and not curve.data.is_text(name):
                columns[name] = ConstantNode(np.array(curve.data.numbers(name)))
        return cls(curve.equation, columns, tuple(fit.weightings), curve.parameters, fit.dependence)

    def solved(self, near: Array) -> tuple[PenalisedFit, State]:
        data = Data({name: NodeColumn(node) for name, node in self.columns.items()}, copy=False)
        curve = Curve(self.equation, data, replace(self.parameters, start=near))
        fit = PenalisedFit(curve, self.weightings, self.dependence)
        return fit, fit.solve(near)[0]


@dataclass(frozen=True, eq=False)
class FormulaDetails(FitDetails):
    nodes: dict[str, Node]  # of the parameters
    values: Array
    covariance: Covariance
    equation: str
    figures: dict[str, float]
    notes: tuple[str, ...]
    rows: Observations | None
    deviations: Array  # of each response
    # None where the objective is no likelihood.
    specification: Specification | None
    skews: Array
    is_bent: bool
    bounds: Array  # the low ends, then the high ones
    spreads: tuple[SpreadRow, ...]

    def summary(self, level: float) -> Summary:
        rows, parameters = [], self._symmetric
        for index, (name, std) in enumerate(
            zip(self.nodes, self.covariance.std.tolist(), strict=True)
        ):
            value, reach = (
                float(self.values[index]),
                coverage_factor(parameters[name].dof, level) * std,
            )
            ends = [value - reach, value + reach]
            if self._may_be_lopsided[index]:
                ends = [float(self._quantile(index, (1 + side * level) / 2)) for side in (-1, 1)]
            rows.append(SummaryRow(name, value, std, *ends))
        title = f"Least squares: {self.equation:.200}"
        correlation = self.covariance.correlation
        return Summary(title, rows, dict(self.figures), list(self.notes), correlation, level)

    def renamed(self, mapping: Mapping[str, str]) -> FitDetails:
        nodes = {mapping.get(name, name): n.renamed(mapping) for name, n in self.nodes.items()}
        written = {str(Formula((old,))): str(Formula((new,))) for old, new in mapping.items()}
        equation = _NAME.sub(lambda name: written.get(name[0], name[0]), self.equation)
        quoted = {repr(old): repr(new) for old, new in mapping.items()}
        notes = [_QUOTED.sub(lambda name: quoted.get(name[0], name[0]), n) for n in self.notes]
        return replace(
            self,
            nodes=nodes,
            equation=equation,
            notes=tuple(notes),
            rows=self.rows and self.rows.renamed(mapping),
            spreads=tuple(
                replace(s, level=mapping.get(s.level, s.level), name=mapping.get(s.name, s.name))
                for s in self.spreads
            ),
        )

    def spread(self) -> tuple[SpreadRow, ...]:
        return self.spreads

    def observations(self) -> Observations:
        if self.rows is None:
            raise NotApplicable("This model was saved without its residuals. Fit it again.")
        return self.rows

    def specimens(self) -> Array | None:
        levels = self.specification.dependence.levels if self.specification else ()
        return levels[-1].codes if levels and levels[-1].random else None

    def sigma(self) -> Numbers:
        return public(self.deviations) if len(self.deviations) > 1 else self.figures[DEVIATION]

    def dof(self) -> float:
        return self.figures[DOF]

    @cached_property
    def _symmetric(self) -> Result:
        with collected_warnings():  # the fit has already named what it cannot estimate
            return Model(self.nodes).propagate(outputs=list(self.nodes), check=False)

    def parameters(self) -> Result:
        result, names = self._symmetric, list(self.nodes)
        if not self._may_be_lopsided.any():
            return result
        terms = dict(result._terms)
        for index in np.flatnonzero(self._may_be_lopsided).tolist():
            terms[names[index]] = Lopsided(
                terms[names[index]], partial(self._quantile, index), names[index]
            )
        return Result(terms, result.outputs, result._method)

    @cached_property
    def _may_be_lopsided(self) -> Array:
        std = self.covariance.std
        is_near_bound = (abs(self.bounds - self.values) < 6 * std).any(axis=0)
        has_error = np.isfinite(std) & (self.values + std / 8 != self.values)
        return np.asarray(has_error & (is_near_bound | (abs(self.skews) > 0.02) | self.is_bent))

    def _score(self, index: int, probability: float) -> float:
        return float(special.stdtrit(self._symmetric[list(self.nodes)[index]].dof, probability))

    def _quantile(self, index: int, probability: float) -> Array:
        """The symmetric one within the bounds, unless the profile is clearly another."""
        value, std = self.values[index], self.covariance.std[index]
        score, reach = self._score(index, probability), self._score(index, 0.975)
        shifts = (self._limit(index, end) - (value + end * std) for end in (-reach, reach))
        if score and any(abs(shift) > _LOPSIDED * std for shift in shifts):
            return np.asarray(self._limit(index, score))
        return np.asarray(np.clip(value + score * std, *self.bounds[:, index]))

    @cached_property
    def _limits(self) -> dict[tuple[int, float], float]:
        return {}

    def _limit(self, index: int, score: float) -> float:
        """By the profile, or by the skew if there is none, or if a solver makes it slow."""
        key = index, round(score, 10)
        if key not in self._limits:
            step = score * self.covariance.std[index] * special.exprel(self.skews[index] * score)
            limit = float(np.clip(self.values[index] + step, *self.bounds[:, index]))
            with contextlib.suppress(SympropError):
                if not self._refit[0].curve.has_solver:
                    limit = self._profile_limit(index, score)
            self._limits[key] = limit
        return self._limits[key]

    @cached_property
    def _refit(self) -> tuple[PenalisedFit, State]:
        if self.specification is None:
            raise NotApplicable(
                "A robust or penalised fit has no likelihood to profile. Use the intervals of "
                ".summary(), or fit with the linear loss and no penalty."
            )
        with collected_warnings():
            return self.specification.solved(self.values)

    def _profile_limit(self, index: int, score: float) -> float:
        (fit, state), value, std = self._refit, self.values[index], self.covariance.std[index]
        if math.isinf(std):
            return float(
                (fit.curve.parameters.high if score > 0 else fit.curve.parameters.low)[index]
            )
        if value + std / 8 == value:  # an exact fit
            return float(value + score * std)
        # The rise of the misfit is such that a straight line would have its own errors.
        unit = inverse_factor(state.problem.jacobian(state.x), state.problem.rank_tolerance)[0]
        with np.errstate(all="ignore"):
            return profile_limit(
                fit, state, index, score * std / 4, abs(score) * std / length(unit[index])
            )

    def profile_intervals(self, level: float) -> dict[str, tuple[float, float]]:
        intervals = {}
        for index, name in enumerate(self.nodes):
            reach = self._score(index, (1 + level) / 2)
            intervals[name] = self._profile_limit(index, -reach), self._profile_limit(index, reach)
        return intervals

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}
