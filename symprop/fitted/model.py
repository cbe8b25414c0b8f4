"""A fitted model and its nodes, whether `fit`, `from_sklearn` or `from_predictor` made it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.formula.parser import parse_formula
from symprop.core.terms import Apply, Term, total
from symprop.errors import SympropError, listing
from symprop.fitted.gaps import gap_errors
from symprop.fitted.mean import Mean
from symprop.fitted.scatter import Scatter
from symprop.fitted.scatter_size import NewRows, ScatterSetting
from symprop.fitted.support import Support
from symprop.nodes.base import Node, Typesetter, typeset_call
from symprop.nodes.binding import Binding
from symprop.nodes.systems import ImplicitNode


@dataclass(frozen=True)
class Naming:
    """The features that still have default names such as x0, and the call that gave them."""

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
class FittedModel:
    """What predicts new observations from features. The nodes of its outputs share it."""

    mean: Mean
    scatter: Scatter
    # The names whose values tell one specimen from another.
    features: tuple[str, ...]
    outputs: tuple[str, ...]
    support: Support | None = None
    naming: Naming = field(default_factory=Naming)

    @property
    def arguments(self) -> tuple[str, ...]:
        supported = self.support.features if self.support else ()
        names = *self.mean.arguments(self.features), *supported, *self.scatter.size.names
        return tuple(name for name in dict.fromkeys(names) if name not in self.outputs)

    def observe(self, setting: ScatterSetting, binding: Binding) -> Sequence[Term]:
        """Return a new observation of each output: its mean, the fit's error, and scatter."""
        mean, support = self.mean, self.support
        features = mean.feature_terms(self.features, binding)
        if support:
            is_all = support.features == self.features
            checked = features if is_all else mean.feature_terms(support.features, binding)
            support.check_once(binding, checked, mean.name)
        prediction = mean.predict(features, binding)
        curves = dict(zip(self.outputs, mean.inverse_link(prediction.values, binding), strict=True))
        rows = NewRows(mean.name, prediction, curves, features, binding)
        scatter = self.scatter.errors(rows, setting, mean.features_describe_specimen)
        if support and support.neighbours and support.features == self.features:
            guesses = gap_errors(mean, rows, support.neighbours, self.scatter.source)
            for output, error in enumerate(guesses):
                scatter[output].append(error)
        sums = [
            total([value, *prediction.errors[output : output + 1], *scatter[output]])
            for output, value in enumerate(prediction.values)
        ]
        return [
            Apply(functions.IDENTITY, (term,), name)
            for name, term in zip(self.outputs, mean.inverse_link(sums, binding), strict=True)
        ]

    def novel(self, binding: Binding) -> Array:
        """Return which rows lie far from the training rows, or have no value."""
        if self.support is None:
            return np.zeros((), dtype=bool)
        return self.support.novel_at(self.mean.feature_terms(self.support.features, binding))

    def renamed(self, mapping: Mapping[str, str]) -> FittedModel:
        return FittedModel(
            self.mean.renamed(mapping),
            self.scatter.renamed(mapping),
            tuple(mapping.get(name, name) for name in self.features),
            tuple(mapping.get(name, name) for name in self.outputs),
            self.support and self.support.renamed(mapping),
            self.naming.renamed(mapping),
        )

    def nodes(self) -> dict[str, Node]:
        return {name: FittedNode(self, output) for output, name in enumerate(self.outputs)}


@dataclass(frozen=True, eq=False)
class FittedNode(Node):
    """One output of a fitted model."""

    model: FittedModel
    output: int = 0
    setting: ScatterSetting = field(default_factory=ScatterSetting)

    may_hold_fit = True

    @property
    def arguments(self) -> tuple[str, ...]:
        extra = [name for name in self.setting.names if name not in self.model.outputs]
        return tuple(dict.fromkeys([*self.model.arguments, *extra]))

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        return self.model.mean.categorical(self.model.features)

    @property
    def implicit(self) -> ImplicitNode | None:
        return self.model.mean.implicit

    @property
    def _use(self) -> Hashable:
        """Equal for the nodes of one model under the same names, which are bound together."""
        model = self.model
        return model.scatter.source, model.outputs, model.arguments, self.setting

    def bind(self, name: str, binding: Binding) -> Term:
        outputs = binding.once(self._use, lambda: self.model.observe(self.setting, binding))
        return outputs[self.output]

    def check_among(self, seen: dict[Hashable, Any]) -> None:
        self.model.naming.check_among(seen)

    def as_measured(self) -> FittedNode:
        """Return the node of a further training row, which has scatter even if this one is bare."""
        model, setting = self.model, self.setting
        if model.mean.has_binary_outcomes:
            # One outcome says as much of the logit as a reading with the variance 1/(p(1 − p)).
            std = parse_formula("2*cosh(logit/2)").renamed({"logit": model.outputs[0]})
            return replace(self, setting=ScatterSetting(std))
        # A new label has an error of its own again, like those that y_cov described.
        scatter = replace(model.scatter, size=replace(model.scatter.size, shrinkage=None))
        setting = ScatterSetting() if setting.is_bare else replace(setting, per_row=None)
        model = replace(model, mean=model.mean.for_refit(), scatter=scatter)
        return FittedNode(model, self.output, setting)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return FittedNode(self.model.renamed(mapping), self.output, self.setting.renamed(mapping))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        return self.model.mean.symbolic(self.output, name, self.model.features, argument)

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        sides = self.model.mean.typeset(self.setting.is_bare, notation)
        return sides or (notation.name(name), typeset_call("fitted", self.model.features, notation))

    def same_as(self, other: Node) -> bool:
        same_use = isinstance(other, FittedNode) and other._use == self._use
        return same_use and getattr(other, "output", None) == self.output

    def __repr__(self) -> str:
        features = self.model.features
        call = f"<fitted>({', '.join(features[:8])}{', ...' if len(features) > 8 else ''})"
        if self.model.naming.defaults:
            call += " (from_sklearn takes names in features= and outputs=)"
        return self.model.mean.describe() or call


def models_in(nodes: Iterable[Node]) -> list[FittedModel]:
    """Return the fitted models behind these nodes, each once."""
    models = [node.model for node in nodes if isinstance(node, FittedNode)]
    return list({(model.scatter.source, model.outputs): model for model in models}.values())
