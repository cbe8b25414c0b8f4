"""An estimator as a fitted model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np
import sympy

from symprop.adapters.novelty import Neighbourhood, NoveltyNode
from symprop.adapters.pipelines.basis import GAP, Basis
from symprop.adapters.pipelines.categories import encode
from symprop.adapters.pipelines.link import Link
from symprop.adapters.predictor import Prediction, Predictor
from symprop.arrays import Array, Numbers, public
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.parser import parse_formula
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, total, upstream
from symprop.fitting.fitted import FitDetails
from symprop.fitting.node import FittedModel, Naming
from symprop.fitting.ranges import Ranges
from symprop.fitting.scatter import ScatterSetting
from symprop.fitting.summary import Summary
from symprop.methods.linear import Linear
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.results.result import Result

# Rows are outputs, and columns are independent standard variables.
Factor = Sequence[Sequence[Term]]


def _is(term: Term, number: float) -> bool:
    return isinstance(term, Constant) and not term.shape and term.value == number


def _missing_data(term: Term) -> Any:
    """Where it has no value for lack of data, and not because a formula failed."""
    gaps = [np.isnan(one.value) for one in upstream([term]) if isinstance(one, Constant)]
    gaps = [own for own in gaps if own.any()]
    if not gaps:
        return np.False_
    return np.isnan(evaluate([term], "numpy")[0]) & reduce(np.logical_or, gaps)


def feature_terms(
    binding: Binding,
    features: Sequence[str],
    categories: Mapping[int, tuple[Any, ...]],
    basis: Basis,
) -> list[Term]:
    """Return the features, with categories as numbers, and gaps marked where they are allowed."""
    terms, may_lack = [], {*basis.gap_features}
    gaps: Any
    for place, name in enumerate(features):
        if place in categories:
            known = categories[place]
            read = partial(encode, binding.categories(name), known, name)
            codes, gaps = binding.once((encode, name, known), read)
            term: Term = Constant(codes, name)
        else:
            term = binding[name]
            gaps = _missing_data(term) if place in may_lack else np.False_
        if place in may_lack and gaps.any():
            term = Apply(functions.CHOOSE, (Constant(gaps * 1.0), Constant(GAP), term), name)
        terms.append(term)
    return terms


@dataclass(frozen=True, eq=False)
class Adapted(FittedModel, FitDetails):
    """One estimator under its names, shared by the nodes of its outputs."""

    predictor: Predictor
    features: tuple[str, ...]
    outputs: tuple[str, ...]
    fit: Source
    scatter: Source
    ranges: Ranges
    link: Link = field(default_factory=Link)
    categories: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # Takes the labels' own error out of the scatter's factor.
    shrinkage: Array | None = None
    naming: Naming = field(default_factory=Naming)

    @property
    def name(self) -> str:
        return self.fit.title or ", ".join(self.outputs)

    @property
    def categorical_features(self) -> tuple[str, ...]:
        return tuple(self.features[place] for place in self.categories)

    def feature_terms(self, binding: Binding) -> list[Term]:
        return feature_terms(binding, self.features, self.categories, self.predictor.takes()[0])

    def observe(
        self, features: Sequence[Term], draw: Draw, setting: ScatterSetting, binding: Binding
    ) -> Sequence[Term]:
        self.ranges.check_once(binding, features, self.features, self.name)
        prediction = self.predictor.predict(features, self.fit, self.name)
        return self._observed(prediction, self._scatter(prediction, setting, binding), draw)

    def as_measured(self, setting: ScatterSetting) -> tuple[FittedModel, ScatterSetting]:
        if self.predictor.has_binary_outcomes:
            # One outcome says as much of the logit as a reading with the variance 1/(p(1 − p)).
            std = parse_formula("2*cosh(logit/2)").renamed({"logit": self.outputs[0]})
            return self, ScatterSetting(std)
        # A new label has an error of its own again, like those that y_cov described.
        return replace(self, shrinkage=None), super().as_measured(setting)[1]

    def _shrunk(self, scatter: Factor) -> Factor:
        if self.shrinkage is None:
            return scatter
        return [
            [
                total(entry * share for entry, share in zip(column, shares, strict=True) if share)
                for column in zip(*scatter, strict=True)
            ]
            for shares in self.shrinkage
        ]

    def _scatter(self, prediction: Prediction, setting: ScatterSetting, binding: Binding) -> Factor:
        if setting.is_bare:
            return [[] for _ in self.outputs]
        scatter = self._shrunk(prediction.scatter)
        if not (setting.std or setting.weight):
            return scatter
        curves = dict(zip(self.outputs, self.link.inverse(prediction.values), strict=True))
        names = cast(Binding, {n: curves.get(n) or binding[n] for n in setting.names})
        rescaled = []
        for output, (name, row) in enumerate(zip(self.outputs, scatter, strict=True)):
            scale = setting.deviation(ONE, name, names, curves[name])
            if setting.std:
                row = self._direction(row, output)
            rescaled.append([entry if _is(entry, 0) else entry * scale for entry in row])
        return rescaled

    def _direction(self, row: Sequence[Term], output: int) -> Sequence[Term]:
        """One output's scatter at unit length, which keeps its correlation with the others."""
        size = self.predictor.mean_scatter[output, output]
        if len(row) == 1 or not 0 < size < np.inf or all(entry is ZERO for entry in row):
            return [ONE if place == output else ZERO for place in range(len(row))]
        length = total(entry**2 for entry in row) ** 0.5
        return [entry / length for entry in row]

    def _observed(self, prediction: Prediction, scatter: Factor, draw: Draw) -> Sequence[Term]:
        scores = [Noise(draw, member, ZERO, ONE) for member in range(len(self.outputs))]
        sums = []
        for output, (value, row) in enumerate(zip(prediction.values, scatter, strict=True)):
            noises = [
                # A scatter that cannot be estimated must still leave the value alone.
                score.through(functions.GATE, entry) if self._is_unknown(output) else entry * score
                for entry, score in zip(row, scores, strict=False)
            ]
            sums.append(total([value, *prediction.errors[output : output + 1], *noises]))
        return [
            Apply(functions.IDENTITY, (term,), name)
            for name, term in zip(self.outputs, self.link.inverse(sums), strict=True)
        ]

    def _is_unknown(self, output: int) -> bool:
        return bool(np.isinf(self.predictor.mean_scatter[output, output]))

    def renamed(self, mapping: Mapping[str, str]) -> Adapted:
        return replace(
            self,
            features=tuple(mapping.get(name, name) for name in self.features),
            outputs=tuple(mapping.get(name, name) for name in self.outputs),
            fit=self.fit.renamed(mapping),
            scatter=self.scatter.renamed(mapping),
            naming=self.naming.renamed(mapping),
        )

    def symbolic(self, output: int, name: str, argument: Callable[[str], Any]) -> Any:
        features = [argument(feature) for feature in self.features]
        formula = self.predictor.symbolic(output, features)
        if formula is not None:
            formula = self.link.symbolic_inverse(output, formula)
        return sympy.Function(name, real=True)(*features) if formula is None else formula

    def describe(self, output: int) -> str:
        hint = " (from_sklearn takes names in features= and outputs=)" * bool(self.naming.defaults)
        return f"<fitted>({', '.join(self.features[:8])}{', ...' * (len(self.features) > 8)}){hint}"

    def summary(self, level: float) -> Summary:
        summary = self.predictor.summary(self.features, self.outputs, level)
        return replace(summary, notes=[*summary.notes, *self.notes])

    def novelty(self) -> list[Node]:
        if not isinstance(self.ranges, Neighbourhood):  # from a file of an earlier release
            return super().novelty()
        return [
            NoveltyNode(self.ranges, self.features, self.categorical_features, self.feature_terms)
        ]

    def sigma(self) -> Numbers:
        return public(np.sqrt(self.predictor.mean_scatter.diagonal()).squeeze())

    def dof(self) -> Numbers:
        return self.predictor.dof

    def parameters(self) -> Result:
        terms = self.predictor.parameters(self.features, self.outputs, self.fit)
        return Result(terms, (), Linear())

    def out_of_bag(self) -> Result:
        prediction = self.predictor.out_of_bag(self.fit, self.name)
        population = Population(self.scatter, prediction.values[0].shape)
        terms = self._observed(prediction, self._shrunk(prediction.scatter), Draw(population))
        named = dict(zip(self.outputs, terms, strict=True))
        return Result(named, self.outputs, Linear(), self.predictor.training_index)
