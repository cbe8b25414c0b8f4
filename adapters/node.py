"""An adapted estimator as nodes of a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy

from symprop.adapters.categories import encode
from symprop.adapters.link import Link
from symprop.adapters.predictor import Prediction, Predictor
from symprop.arrays import Numbers, public
from symprop.fitting.fitted import FitDetails
from symprop.fitting.scatter import ScatteredNode, ScatterSetting
from symprop.fitting.summary import Summary
from symprop.formula import functions
from symprop.graph.binding import Binding
from symprop.graph.nodes import Node
from symprop.graph.noise import Draw, Noise, Population
from symprop.graph.terms import ONE, ZERO, Apply, Constant, Term, total
from symprop.inputs.source import Source
from symprop.methods.linear import Linear
from symprop.results.result import Result


@dataclass(frozen=True, eq=False)
class Adapted(FitDetails):
    """One estimator under its names, shared by the nodes of its outputs."""

    predictor: Predictor
    features: tuple[str, ...]
    outputs: tuple[str, ...]
    fit: Source
    scatter: Source
    link: Link = field(default_factory=Link)
    categories: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.fit.title or ", ".join(self.outputs)

    def nodes(self) -> dict[str, Node]:
        return {name: EstimatorNode(self, output) for output, name in enumerate(self.outputs)}

    def bind(self, binding: Binding, setting: ScatterSetting) -> Sequence[Term]:
        features = [
            Constant(encode(binding.categories(name), self.categories[place], name), name)
            if place in self.categories
            else binding[name]
            for place, name in enumerate(self.features)
        ]
        if setting.per_row is None:
            population = binding.one_for_each_specimen(self.scatter, features)
        elif setting.per_row:
            population = binding.one_for_each_row(self.scatter)
        else:
            population = Population(self.scatter)
        prediction = self.predictor.predict(features, self.fit, self.name)
        rescaled = []
        for name, value, row in zip(
            self.outputs, self.link.inverse(prediction.values), prediction.scatter, strict=True
        ):
            if setting.std or setting.weight:
                fitted = total(entry**2 for entry in row) ** 0.5
                wanted = setting.deviation(fitted, name, binding, value)
                row = [wanted] if len(row) == 1 else [entry / fitted * wanted for entry in row]
            rescaled.append(row)
        return self._observed(replace(prediction, scatter=rescaled), population)

    def _observed(self, prediction: Prediction, population: Population) -> Sequence[Term]:
        draw = Draw(population)
        scores = [Noise(draw, member, ZERO, ONE) for member in range(len(self.outputs))]
        sums = [
            total([value, *prediction.errors[output : output + 1]])
            + total(entry * score for entry, score in zip(row, scores, strict=True))
            for output, (value, row) in enumerate(
                zip(prediction.values, prediction.scatter, strict=True)
            )
        ]
        return [
            Apply(functions.IDENTITY, (term,), name)
            for name, term in zip(self.outputs, self.link.inverse(sums), strict=True)
        ]

    def renamed(self, mapping: Mapping[str, str]) -> Adapted:
        return replace(
            self,
            features=tuple(mapping.get(name, name) for name in self.features),
            outputs=tuple(mapping.get(name, name) for name in self.outputs),
            fit=self.fit.renamed(mapping),
            scatter=self.scatter.renamed(mapping),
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
        terms = self._observed(prediction, Population(self.scatter, prediction.values[0].shape))
        return Result(dict(zip(self.outputs, terms, strict=True)), self.outputs, Linear())


@dataclass(frozen=True, eq=False)
class EstimatorNode(ScatteredNode):
    adapted: Adapted
    output: int
    setting: ScatterSetting = field(default_factory=ScatterSetting)

    @property
    def arguments(self) -> tuple[str, ...]:
        extra = [name for name in self.setting.names if name not in self.adapted.outputs]
        return tuple(dict.fromkeys([*self.adapted.features, *extra]))

    def _use(self) -> tuple[Any, ...]:
        return self.adapted.fit, self.adapted.features, self.adapted.outputs, self.setting

    def bind(self, name: str, binding: Binding) -> Term:
        terms = binding.once(self._use(), lambda: self.adapted.bind(binding, self.setting))
        return terms[self.output]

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
        return f"<fitted>({', '.join(self.adapted.features)})"
