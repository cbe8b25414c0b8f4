"""What a new experiment would measure: the fitted models' outputs, at each candidate's features."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, Noise, error_terms
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.errors import FitWarning, SympropError, collected_warnings, listing, suggestion, warn
from symprop.fitted.learned import LearnedNode
from symprop.fitted.model import FittedNode
from symprop.fitting.problem.equation import reached_from
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data
from symprop.nodes.values import ConstantNode, EstimateNode, InputNode


def measurements(
    models: Iterable[Model], sources: Collection[Source], candidates: Data
) -> list[tuple[str, Term]]:
    """Return each output of the fits behind `sources`, as it would be observed at the candidates.

    A fit that the models hold under several names is measured once, under the first names that
    the candidates have.
    """
    wanted = {part for source in sources for part in source.parts or (source,)}
    uses: dict[object, list[_Use]] = {}
    for model in models:
        for use in _uses_in(model):
            if not wanted.isdisjoint(use.fit_sources()):
                scatter = use.fitted.scatter  # correlated responses are members of one source
                uses.setdefault((scatter.source, scatter.first_member), []).append(use)
    found = []
    for alike in uses.values():
        use = min(alike, key=lambda use: len(use.lacking(candidates.names)))
        if lacking := use.lacking(candidates.names):
            raise SympropError(
                f"The candidates lack {listing(lacking)}, which the fitted model of "
                f"{listing(use.outputs)} needs. {suggestion(lacking[0], candidates.names)} Give "
                "a column for each of its features."
            )
        use.warn_of_errors_left_behind()
        found += use.observed(candidates)
    return found


def _uses_in(model: Model) -> list[_Use]:
    outputs: dict[object, dict[str, FittedNode]] = {}
    for name, node in model._nodes.items():
        if isinstance(node, FittedNode):
            outputs.setdefault((node.model.scatter.source, node.model.outputs), {})[name] = node
    return [_Use(model, own) for own in outputs.values()]


class _Use:
    """One fitted model, under the names that a model gives it."""

    def __init__(self, model: Model, outputs: Mapping[str, FittedNode]) -> None:
        self.model = model
        self.outputs = {name: node.as_measured() for name, node in outputs.items()}
        self.fitted = next(iter(outputs.values())).model
        # An error in x that the fit itself declares is part of every measurement's noise.
        own = {name for name, declared in model._declared.items() if declared.fitted}
        noisy = {name for name in own if name in model._nodes[name].arguments}
        self.features = [n for n in self.fitted.features if n in model._graph and n not in noisy]
        # The outputs, with their parameters and whatever else lies between them and the features.
        self.nodes = _upstream({**model._nodes, **self.outputs}, self.outputs, self.features)

    def fit_sources(self) -> list[Source]:
        """An estimator holds its error itself, and an equation's is in its parameters."""
        inherited = [error.source for error in self._inherited_errors()]
        every = [getattr(self.fitted.mean, "fit", None), *self._declared_sources(), *inherited]
        return [source for source in every if source and source.role == "fit"] or inherited

    def _declared_sources(self) -> list[Source]:
        return [n.source for n in self.nodes.values() if isinstance(n, InputNode | LearnedNode)]

    def _inherited_errors(self) -> list[Noise | FieldError]:
        """Parameters that were fitted to uncertain data, or with priors, hold those errors."""
        nodes = self.nodes.values()
        return error_terms(n.term for n in nodes if isinstance(n, EstimateNode) and n.carried)

    def warn_of_errors_left_behind(self) -> None:
        """Errors that came with the training data's columns say nothing of those in new rows."""
        declared, left = set(self._declared_sources()), dict[str, None]()
        for error in self._inherited_errors():
            source = error.source
            is_prior = {*source.subjects} <= self.nodes.keys() - self.outputs.keys()
            # The scatter stands for each row's own error in the response.
            matters = not error.shape or not {*source.subjects}.isdisjoint(self.features)
            if matters and not (source.role or source in declared or is_prior):
                left[source.label] = None
        if left:
            warn(
                FitWarning,
                f"The training data of {listing(self.outputs)} had errors from {listing(left)}. "
                "New measurements are taken to be free of them, so std_after may be too small. To "
                "count them, declare them in the model that is fitted, as in x=Normal('x', 0.1).",
                names=tuple(self.outputs),
            )

    def _feature_nodes(self, columns: Collection[str]) -> dict[str, Node]:
        """What computes the features from these columns. A column replaces a node of its name.

        The exception is a node that reads that column, such as T=Normal("T", 0.5, unit="degC").
        """
        nodes = self.model._nodes

        def reads_its_column(name: str) -> bool:
            used = nodes[name].arguments
            return name in used and all(other in columns or other in nodes for other in used)

        replaced = [name for name in columns if name in nodes and not reads_its_column(name)]
        return _upstream(nodes, self.features, replaced)

    def lacking(self, columns: Collection[str]) -> list[str]:
        """The names that these columns neither give nor lead to."""
        computed = self._feature_nodes(columns)
        absent = []
        for feature in self.features:
            inputs = _inputs(_upstream(computed, [feature])) if feature in computed else [feature]
            # A feature that the model fixes, as by .replace(T=300), needs a column too.
            absent += [name for name in inputs if name not in columns] if inputs else [feature]
        absent += [n for n in _inputs(self.nodes) if n not in (*self.features, *columns)]
        return list(dict.fromkeys(absent))

    def observed(self, candidates: Data) -> list[tuple[str, Term]]:
        computed = self._feature_nodes(candidates.names)
        known = self._bound(computed, candidates)
        # An experiment records its features, so their uncertainty is no part of its outcome.
        exact: dict[str, Node] = {
            name: ConstantNode(np.asarray(evaluate([known[name]])[0]), unit=known.units.get(name))
            for name in self.features
            if name in computed
        }
        terms = self._bound(self.nodes | exact, candidates, undeclared=exact).terms
        return [(name, terms[name]) for name in self.outputs]

    def _bound(
        self, nodes: dict[str, Node], candidates: Data, undeclared: Collection[str] = ()
    ) -> Binding:
        declared = {n: own for n, own in self.model._declared.items() if n not in undeclared}
        with collected_warnings():  # candidates may well lie beyond the training data
            part = self.model._with_nodes(nodes, declared)
            columns = {name: candidates.raw[name] for name in part.inputs}
            return part._bind(Data(columns, copy=False), groups=False)


def _upstream(
    nodes: Mapping[str, Node], names: Iterable[str], stop: Collection[str] = ()
) -> dict[str, Node]:
    """The named nodes and all that they use, short of the names in `stop`."""
    return {n: nodes[n] for n in reached_from(nodes, names, stop) if n in nodes and n not in stop}


def _inputs(nodes: Mapping[str, Node]) -> list[str]:
    pairs = ((name, used) for name, node in nodes.items() for used in node.arguments)
    return list(dict.fromkeys(used for name, used in pairs if used == name or used not in nodes))
