"""A fitted model as nodes of a graph, whether `fit` or `from_sklearn` made it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from symprop.core.noise import Draw, Population
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.errors import SympropError, listing
from symprop.fitting.scatter import ScatterSetting
from symprop.nodes.base import Node, Typesetter, typeset_call
from symprop.nodes.binding import Binding
from symprop.nodes.systems import ImplicitNode
from symprop.records import COUNT, TEXT, TEXTS, Record, Ref, register, require_below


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


class FittedModel(ABC):
    """What predicts new observations from features. Subclasses are frozen dataclasses.

    The nodes of its outputs share it. They decide which rows are one specimen, and so share one
    draw of the scatter; the model says how large that scatter is.
    """

    # The names whose values tell one specimen from another.
    features: tuple[str, ...]
    outputs: tuple[str, ...]
    # It has one member for each output.
    scatter: Source
    naming: Naming
    # Whether equal rows of features are likely to be one specimen, so that `groups` is missing.
    features_describe_specimen = True

    def arguments(self, output: int) -> tuple[str, ...]:
        """Return the names that one output uses."""
        return self.features

    @property
    def categorical_features(self) -> tuple[str, ...]:
        return ()

    @property
    def implicit(self) -> ImplicitNode | None:
        """The rate or solve behind its output, as in `Node.implicit`."""
        return None

    def feature_terms(self, binding: Binding) -> list[Term]:
        return [binding[name] for name in self.features]

    @abstractmethod
    def observe(
        self, features: Sequence[Term], draw: Draw, setting: ScatterSetting, binding: Binding
    ) -> Sequence[Term]:
        """Return a new observation of each output: prediction, the fit's error, and scatter."""

    def check_setting(self, setting: ScatterSetting) -> None:  # noqa: B027
        """Raise if `Fit.with_scatter` asks for something that this model cannot give."""

    def as_measured(self, setting: ScatterSetting) -> tuple[FittedModel, ScatterSetting]:
        """Return the model and the setting of a further training row, given those of predictions.

        A measurement has scatter of its own, even where the predictions are of the bare curve.
        """
        return self, ScatterSetting() if setting.is_bare else replace(setting, per_row=None)

    @abstractmethod
    def renamed(self, mapping: Mapping[str, str]) -> FittedModel: ...

    @abstractmethod
    def symbolic(self, output: int, name: str, argument: Callable[[str], Any]) -> Any:
        """Return one output's sympy expression, as `Node.symbolic` does."""

    @abstractmethod
    def describe(self, output: int) -> str:
        """Return one output's definition, for printing a model."""

    def typeset(self, output: int, is_bare: bool, notation: Typesetter) -> tuple[str, str]:
        """Return the two sides of one output's equation, as `Node.typeset` does."""
        return notation.name(self.outputs[output]), typeset_call("fitted", self.features, notation)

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
        return tuple(dict.fromkeys([*self.model.arguments(self.output), *extra]))

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        return self.model.categorical_features

    @property
    def implicit(self) -> ImplicitNode | None:
        return self.model.implicit

    @property
    def _use(self) -> Hashable:
        """Equal for the nodes of one model under the same names, which are bound together."""
        model = self.model
        return model.scatter, model.outputs, model.arguments(0), self.setting

    def bind(self, name: str, binding: Binding) -> Term:
        return binding.once(self._use, lambda: self._observations(binding))[self.output]

    def _observations(self, binding: Binding) -> Sequence[Term]:
        features = self.model.feature_terms(binding)
        source = self.setting.source(self.model.scatter)
        if self.setting.per_row is None:
            population = binding.one_for_each_specimen(source, features)
            population.warn_of_repeats &= self.model.features_describe_specimen
        elif self.setting.per_row:
            population = binding.one_for_each_row(source)
        else:
            population = Population(source)
        return self.model.observe(features, Draw(population), self.setting, binding)

    def check_among(self, seen: dict[Hashable, Any]) -> None:
        self.model.naming.check_among(seen)

    def with_scatter(self, setting: ScatterSetting) -> FittedNode:
        self.model.check_setting(setting)
        return replace(self, setting=setting)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return FittedNode(self.model.renamed(mapping), self.output, self.setting.renamed(mapping))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        return self.model.symbolic(self.output, name, argument)

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        return self.model.typeset(self.output, self.setting.is_bare, notation)

    def same_as(self, other: Node) -> bool:
        same_use = isinstance(other, FittedNode) and other._use == self._use
        return same_use and getattr(other, "output", None) == self.output

    def __repr__(self) -> str:
        return self.model.describe(self.output)


SETTING = Ref("scatter setting")

register(
    Record("naming", "naming", Naming, {"defaults": TEXTS, "call": TEXT}),
    Record(
        "estimator node",
        "node",
        FittedNode,
        # The record of any `FittedModel` has the name or the family "estimator".
        {"estimator": Ref("estimator"), "output": COUNT, "setting": SETTING},
        {"estimator": "model"},
        check=lambda node: require_below(node.output, len(node.model.outputs), "its output"),
    ),
)
