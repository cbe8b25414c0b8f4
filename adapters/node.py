"""An adapted estimator as nodes of a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import sympy

from symprop.adapters.pipelines.categories import encode
from symprop.adapters.pipelines.link import Link
from symprop.adapters.predictor import Prediction, Predictor
from symprop.adapters.ranges import Ranges
from symprop.arrays import Array, Numbers, public
from symprop.core.formula import functions
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, total
from symprop.errors import SympropError, listing
from symprop.fitting.fitted import FitDetails
from symprop.fitting.scatter import ScatteredNode, ScatterSetting
from symprop.fitting.summary import Summary
from symprop.methods.linear import Linear
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.results.result import Result

# Rows are outputs, and columns are independent standard variables.
Factor = Sequence[Sequence[Term]]


def _is(term: Term, number: float) -> bool:
    return isinstance(term, Constant) and not term.shape and term.value == number


def feature_terms(
    binding: Binding, features: Sequence[str], categories: Mapping[int, tuple[Any, ...]]
) -> list[Term]:
    return [
        Constant(encode(binding.categories(name), categories[place], name), name)
        if place in categories
        else binding[name]
        for place, name in enumerate(features)
    ]


@dataclass(frozen=True)
class Naming:
    """The features that still have their default names, and the call that gave those out."""

    defaults: tuple[str, ...] = ()
    call: str = ""

    def renamed(self, mapping: Mapping[str, str]) -> Naming:
        return Naming(tuple(name for name in self.defaults if name not in mapping), self.call)

    def check_among(self, seen: dict[Hashable, Any]) -> None:
        if any(seen.setdefault((Naming, name), self.call) != self.call for name in self.defaults):
            raise SympropError(
                f"Two fitted models take {listing(self.defaults)}, which are only the default "
                "names of an array's columns, and may mean different things. Name them with "
                "from_sklearn(..., features=[...]), with the same names for the same features."
            )


@dataclass(frozen=True, eq=False)
class Adapted(FitDetails):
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

    def nodes(self) -> dict[str, Node]:
        return {name: EstimatorNode(self, output) for output, name in enumerate(self.outputs)}

    def bind(self, binding: Binding, setting: ScatterSetting) -> Sequence[Term]:
        features = feature_terms(binding, self.features, self.categories)
        self.ranges.check_once(binding, features, self.features, self.name)
        source = setting.source(self.scatter)
        if setting.per_row is None:
            population = binding.one_for_each_specimen(source, features)
            population.anchors_are_features = True
        elif setting.per_row:
            population = binding.one_for_each_row(source)
        else:
            population = Population(source)
        prediction = self.predictor.predict(features, self.fit, self.name)
        return self._observed(prediction, self._scatter(prediction, setting, binding), population)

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

    def _observed(
        self, prediction: Prediction, scatter: Factor, population: Population
    ) -> Sequence[Term]:
        draw = Draw(population)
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

    def summary(self, level: float) -> Summary:
        summary = self.predictor.summary(self.features, self.outputs, level)
        return replace(summary, notes=[*summary.notes, *self.notes])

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
        terms = self._observed(prediction, self._shrunk(prediction.scatter), population)
        named = dict(zip(self.outputs, terms, strict=True))
        return Result(named, self.outputs, Linear(), self.predictor.training_index)


@dataclass(frozen=True, eq=False)
class EstimatorNode(ScatteredNode):
    adapted: Adapted
    output: int
    setting: ScatterSetting = field(default_factory=ScatterSetting)

    @property
    def arguments(self) -> tuple[str, ...]:
        extra = [name for name in self.setting.names if name not in self.adapted.outputs]
        return tuple(dict.fromkeys([*self.adapted.features, *extra]))

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        return tuple(self.adapted.features[place] for place in self.adapted.categories)

    def _use(self) -> tuple[Any, ...]:
        return self.adapted.fit, self.adapted.features, self.adapted.outputs, self.setting

    def bind(self, name: str, binding: Binding) -> Term:
        terms = binding.once(self._use(), lambda: self.adapted.bind(binding, self.setting))
        return terms[self.output]

    def check_among(self, seen: dict[Hashable, Any]) -> None:
        self.adapted.naming.check_among(seen)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        adapted = self.adapted.renamed(mapping)
        return EstimatorNode(adapted, self.output, self.setting.renamed(mapping))

    def with_scatter(self, setting: ScatterSetting) -> ScatteredNode:
        return replace(self, setting=setting)

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        features = [argument(feature) for feature in self.adapted.features]
        formula = self.adapted.predictor.symbolic(self.output, features)
        if formula is not None:
            formula = self.adapted.link.symbolic_inverse(self.output, formula)
        return sympy.Function(name, real=True)(*features) if formula is None else formula

    def same_as(self, other: Node) -> bool:
        same_use = isinstance(other, EstimatorNode) and other._use() == self._use()
        return same_use and getattr(other, "output", None) == self.output

    def __repr__(self) -> str:
        unnamed = bool(self.adapted.naming.defaults)
        hint = " (from_sklearn takes names in features= and outputs=)" * unnamed
        features = self.adapted.features
        return f"<fitted>({', '.join(features[:8])}{', ...' * (len(features) > 8)}){hint}"
