"""First order: the law of propagation of uncertainty (GUM 5.1 and 5.2)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.formula import functions
from symprop.graph.terms import Constant, Term, total
from symprop.inputs.source import ALEATORIC, EPISTEMIC, KINDS, Source
from symprop.kernels.evaluation import evaluate
from symprop.lazy import cached_property
from symprop.methods.base import TOTAL, Method, Propagation
from symprop.methods.contributions import Contributions
from symprop.methods.summaries import RowSummary, summarise

# Below this, a variance has lost digits to underflow.
_SMALLEST_VARIANCE = 1e-290


@dataclass(frozen=True)
class Linear(Method):
    def propagate(self, term: Term) -> FirstOrder:
        return FirstOrder(term, self.engine)


class _Moments(NamedTuple):
    nominal: Array
    value: Array
    variances: dict[str, Array]
    invalid: Array | None


class FirstOrder(Propagation):
    method = "linear"

    def __init__(self, term: Term, engine: str) -> None:
        super().__init__(term, engine)
        self.contributions = Contributions(term, engine)
        self._stds: dict[str, Array] = {}

    def _parts(self, kind: str) -> list[Term]:
        by_source = self.contributions.by_source
        return [part for s, parts in by_source.items() if kind in (TOTAL, s.kind) for part in parts]

    @cached_property
    def required_terms(self) -> list[Term]:
        return [self.term, *(_sum_of_squares(self._parts(kind)) for kind in KINDS)]

    @cached_property
    def _moments(self) -> _Moments:
        evaluated = evaluate(self.required_terms, self.engine, self.term.shape)
        nominal, epistemic, aleatoric = evaluated
        value, invalid = nominal, None
        if not evaluated.known_finite:
            # An infinite variance is an answer: it overflowed, or a fit cannot estimate it.
            bad = ~np.isfinite(nominal) | np.isnan(epistemic) | np.isnan(aleatoric)
            if bad.any():
                invalid = bad
                value, epistemic, aleatoric = (np.where(bad, np.nan, part) for part in evaluated)
        return _Moments(nominal, value, {EPISTEMIC: epistemic, ALEATORIC: aleatoric}, invalid)

    @property
    def nominal(self) -> Array:
        return self._moments.nominal

    @property
    def value(self) -> Array:
        return self._moments.value

    @property
    def invalid(self) -> Array | None:
        return self._moments.invalid

    def variance(self, kind: str) -> Array:
        variances = self._moments.variances
        if kind not in variances:
            with np.errstate(over="ignore"):
                variances[kind] = variances[EPISTEMIC] + variances[ALEATORIC]
        return variances[kind]

    def std(self, kind: str) -> Array:
        if kind not in self._stds:
            variance = self.variance(kind)
            std = np.sqrt(variance)
            lost = (variance < _SMALLEST_VARIANCE) | (variance == np.inf)
            if lost.any() and (parts := self._parts(kind)):
                length = abs(parts[0])
                for part in parts[1:]:
                    length = length.through(functions.HYPOT, part)
                std = np.where(lost, evaluate([length], self.engine, self.term.shape)[0], std)
            self._stds[kind] = std
        return self._stds[kind]

    def dof(self, kind: str) -> Array:
        """Welch–Satterthwaite (GUM G.4.1), with one term for each variance estimate."""
        groups: dict[str, tuple[float, list[Term]]] = {}
        for source, parts in self.contributions.by_source.items():
            if kind in (TOTAL, source.kind):
                key = source.variance_estimate or source.identity
                groups.setdefault(key if source.dof < math.inf else "", (source.dof, []))[1].extend(
                    parts
                )
        if len(groups) <= 1:
            return np.asarray(next((dof for dof, _ in groups.values()), math.inf), dtype=float)
        std = self.std(kind)
        measurable = (std > 0) & (std < np.inf)
        scale = Constant(np.where(measurable, std, np.nan))
        inverse = total(
            _sum_of_squares([part / scale for part in parts]) ** 2 / dof
            for dof, parts in groups.values()
            if dof < math.inf
        )
        with np.errstate(divide="ignore", over="ignore"):
            return np.where(measurable, 1 / evaluate([inverse], self.engine, std.shape)[0], np.inf)

    def source_deviations(self) -> dict[Source, float]:
        by_source = self.contributions.by_source
        summaries = iter(self.summarise([part for parts in by_source.values() for part in parts]))
        found = {
            source: math.hypot(*(next(summaries).root_mean_square for _ in parts))
            for source, parts in by_source.items()
        }
        return {source: found.get(source, 0.0) for source in self.sources}

    def summarise(self, terms: Sequence[Term]) -> list[RowSummary]:
        return summarise(terms, self.term.shape, self.engine, self.invalid)

    def row_covariance(self) -> Array:
        covariance = self.contributions.row_covariance()
        unknown = ~np.isfinite(self.std(TOTAL)).ravel()
        covariance[unknown, :] = covariance[:, unknown] = np.nan
        np.fill_diagonal(covariance, self.variance(TOTAL).ravel())
        return covariance


def _sum_of_squares(parts: Sequence[Term]) -> Term:
    return total(part.through(functions.SQUARE) for part in parts)
