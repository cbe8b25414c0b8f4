"""What a least-squares fit keeps, for its summary and its profiles."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array, Numbers, public
from symprop.core.formula.formula import Formula
from symprop.core.terms import Term
from symprop.errors import SympropError, collected_warnings
from symprop.fitted.fit import FitDetails, NotApplicable
from symprop.fitted.observations import Observations
from symprop.fitted.summary import SpreadRow, Summary, SummaryRow
from symprop.fitting.inference.covariance import Covariance
from symprop.fitting.inference.profile import Profile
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
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.methods.lopsided import Lopsided
from symprop.model import Model
from symprop.nodes.base import Defines, Node, NodeColumn
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.values import ConstantNode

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
        stds = self.covariance.std
        rows = SummaryRow.with_intervals(self.nodes, self.values, stds, self._dofs, level)
        for index in np.flatnonzero(self._may_be_lopsided).tolist():
            low, high = (float(self._quantile(index, (1 + side * level) / 2)) for side in (-1, 1))
            rows[index] = replace(rows[index], low=low, high=high)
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
    def _terms(self) -> dict[str, Term]:
        with collected_warnings():  # the fit has given them
            terms = Model(self.nodes)._bind(Data(None, copy=False), None).terms
        return {name: terms[name] for name in self.nodes}

    @cached_property
    def _dofs(self) -> Array:
        with collected_warnings():  # the fit has already named what it cannot estimate
            return np.array([FirstOrder(term, "numpy").dof(TOTAL) for term in self._terms.values()])

    def parameters(self) -> tuple[dict[str, Term], Sequence[str]]:
        terms = dict(self._terms)
        for index, name in enumerate(self.nodes):
            if self._may_be_lopsided[index]:
                terms[name] = Lopsided(terms[name], partial(self._quantile, index), name)
        return terms, list(terms)

    @cached_property
    def _may_be_lopsided(self) -> Array:
        std = self.covariance.std
        is_near_bound = (abs(self.bounds - self.values) < 6 * std).any(axis=0)
        has_error = np.isfinite(std) & (self.values + std / 8 != self.values)
        return np.asarray(has_error & (is_near_bound | (abs(self.skews) > 0.02) | self.is_bent))

    def _quantile(self, index: int, probability: float) -> Array:
        """The symmetric one within the bounds, unless the profile is clearly another."""
        value, std = self.values[index], self.covariance.std[index]
        score, reach = special.stdtrit(self._dofs[index], [probability, 0.975]).tolist()
        shifts = (self._limit(index, end) - (value + end * std) for end in (-reach, reach))
        if score and any(abs(shift) > _LOPSIDED * std for shift in shifts):
            return np.asarray(self._limit(index, score))
        return np.asarray(np.clip(value + score * std, *self.bounds[:, index]))

    def _limit(self, index: int, score: float) -> float:
        """By the profile, or by the skew if there is none, or if a solver makes it slow."""
        with contextlib.suppress(SympropError):
            if not self._refit[0].curve.has_solver:
                return self._profile_limit(index, score)
        step = score * self.covariance.std[index] * special.exprel(self.skews[index] * score)
        return float(np.clip(self.values[index] + step, *self.bounds[:, index]))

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
        parameters = self._refit[0].curve.parameters
        value, std = self.values[index], self.covariance.std[index]
        if math.isinf(std):
            return float((parameters.high if score > 0 else parameters.low)[index])
        if value + std / 8 == value:  # an exact fit
            return float(value + score * std)
        with np.errstate(all="ignore"):
            limit = self._limits(index, math.copysign(std, score))(round(abs(score), 10))
        if (state := self._refit[1]).departures is not None:  # the means may have moved since
            limit = np.clip(limit + value - state.x[index], *self.bounds[:, index])
        return float(limit)

    @cached_property
    def _limits(self) -> Callable[[int, float], Callable[[float], float]]:
        """From a parameter and its signed error to the limit on that side at any score."""
        fit, state = self._refit
        # The rise of the misfit is such that a straight line would have its own errors.
        unit = inverse_factor(state.problem.jacobian(state.x), state.problem.rank_tolerance)[0]

        @cache
        def on_side(index: int, error: float) -> Callable[[float], float]:
            profile = Profile(fit, state, index, error / 2)
            return cache(lambda score: profile.limit(score * abs(error) / length(unit[index])))

        return on_side

    def profile_intervals(self, level: float) -> dict[str, tuple[float, float]]:
        reaches = special.stdtrit(self._dofs, (1 + level) / 2).tolist()
        return {
            name: (self._profile_limit(index, -reach), self._profile_limit(index, reach))
            for index, (name, reach) in enumerate(zip(self.nodes, reaches, strict=True))
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}
