"""A `NonlinearRegressor` holds a `Fit` already, which only needs the caller's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.adapters.label_errors import LabelErrors, doubt_of_no_scatter
from symprop.adapters.node import feature_terms
from symprop.adapters.pipelines.basis import Basis, RawFeatures, as_matrix
from symprop.adapters.pipelines.link import Link
from symprop.arrays import Array
from symprop.core.routines import Call, Routine
from symprop.core.terms import Term
from symprop.errors import SympropError
from symprop.fitting.details import LeastSquares
from symprop.fitting.fitted import Fit
from symprop.fitting.node import FittedNode, Naming
from symprop.fitting.ranges import Ranges
from symprop.fitting.response import FittedEquation
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.values import InputNode

if TYPE_CHECKING:  # a saved fit loads without scikit-learn
    from symprop.adapters.pipelines.pipeline import Unwrapped
    from symprop.adapters.request import Request


def handed_back(request: Request, parts: Unwrapped, X: Array) -> Fit:
    regressor, output = parts.last_step, request.outputs[0]
    _require_applicable(request, parts, X)
    changes: dict[str, Any] = {} if request.name is None else {"title": request.name}
    changes |= {} if request.joint else {"lineage": None}
    fit: Fit = _with_sources(regressor.fit_, changes) if changes else regressor.fit_
    is_bare = isinstance(parts.basis, RawFeatures)
    # Every name of its own starts with the output's, so that two such models never clash.
    names = {name: f"{output}_{name}" for name in (*fit._nodes, *fit.inputs)}
    names[regressor.response_] = output
    columns = {name: place for name, place in regressor.columns_.items() if name in fit.inputs}
    if is_bare:
        names.update({name: request.features[place] for name, place in columns.items()})
    nodes = dict(fit.rename(names)._nodes)
    if not is_bare:
        for name, place in columns.items():
            nodes[names[name]] = DesignColumn(
                parts.basis, place, request.features, parts.categories
            )
    response = _equation_of(nodes[output])
    if request.y_cov is not None:
        response = _without_label_errors(response, request)
    used = sorted(columns.values()) if is_bare else list(range(X.shape[1]))
    used = [place for place in used if place not in parts.categories]
    features = tuple(request.features[place] for place in used)
    naming = Naming(features if request.has_default_features else (), request.call)
    ranges = Ranges.of(X[:, used], ())
    nodes |= replace(response, ranges=ranges, ranged=features, naming=naming).nodes()
    # `.parameters` and the summary keep the names that the user gave in `start`.
    return Fit._of(nodes, fit._details)


def _equation_of(node: Node) -> FittedEquation:
    assert isinstance(node, FittedNode) and isinstance(node.model, FittedEquation)
    return node.model


def _with_sources(fit: Fit, changes: dict[str, Any]) -> Fit:
    """The same fit, with these attributes of its sources changed."""
    details = fit._details
    assert isinstance(details, LeastSquares)
    parameters: dict[str, Node] = {
        name: replace(node, source=replace(node.source, **changes))
        for name, node in details.nodes.items()
        if isinstance(node, InputNode)
    }
    equation = next(_equation_of(n) for n in fit._nodes.values() if isinstance(n, FittedNode))
    responses = replace(equation, scatter=replace(equation.scatter, **changes)).nodes()
    return Fit._of({**fit._nodes, **parameters, **responses}, replace(details, nodes=parameters))


def _require_applicable(request: Request, parts: Unwrapped, X: Array) -> None:
    if request.variance is not None:
        raise SympropError("variance does not apply to a NonlinearRegressor. Leave it out.")
    if request.scatter == "varying" or isinstance(request.groups, np.ndarray):
        raise SympropError(
            'For a NonlinearRegressor, groups and scatter="varying" apply only with cv, or with '
            'variance="reference". Add one of them.'
        )
    if len(request.outputs) > 1:
        raise SympropError(
            f"y has {len(request.outputs)} columns, and a NonlinearRegressor has one output. Pass "
            "the y of its training."
        )
    if type(parts.link) is not Link:
        raise SympropError(
            "A NonlinearRegressor transforms its target itself. Write the transformation on the "
            "left side of its equation, as in 'log(k) = ...', or pass holdout or cv."
        )
    regressor = parts.last_step
    training = getattr(regressor.fit_._details, "training", None)
    design = parts.basis.transform(X)
    given = {name: design[:, place] for name, place in regressor.columns_.items()}
    given[regressor.response_] = request.y
    for name, seen in training.columns.items() if training else ():
        own = given.get(name, seen)
        # Loose enough for a pipeline that computes in float32.
        if own.shape != seen.shape or (abs(own - seen) > 1e-3 * np.nanmax(abs(seen))).any():
            what = "y" if name == regressor.response_ else "X"
            raise SympropError(
                f"The NonlinearRegressor was not trained on this {what}. Pass the X and y of its "
                "training, with the rows in their order."
            )


def _without_label_errors(response: FittedEquation, request: Request) -> FittedEquation:
    if response.left.inverses or response.deviation is None:
        raise SympropError(
            "y_cov does not apply to a NonlinearRegressor with a transformed left side or a sigma "
            "for each row. State new rows' scatter with .with_scatter(std=...)."
        )
    assert request.y_cov is not None
    errors = LabelErrors.of(request.y_cov, request.Y, Link(), request.weights)
    if not errors.is_even:
        weights = (
            1 if request.weights is None else np.where(request.weights, request.weights, np.nan)
        )
        residuals = (request.y - request.estimator.predict(request.X)) * np.sqrt(weights)
        # Scaled up for the degrees of freedom that the parameters took.
        residuals *= response.deviation / max(np.sqrt(np.nanmean(residuals**2)), 1e-300)
        labels = response.deviation**2 - errors.scatter_of(residuals[:, None]).item()
    else:
        labels = errors.typical.item()
    if labels and labels >= response.deviation**2:
        doubt_of_no_scatter(request.outputs[0])
    return replace(response, deviation=max(response.deviation**2 - labels, 0) ** 0.5)


@dataclass(frozen=True, eq=False)
class DesignColumn(Node):
    """One column of what a pipeline's steps make of the features."""

    basis: Basis
    column: int
    features: tuple[str, ...]
    categories: dict[int, tuple[Any, ...]]
    takes_magnitudes = True

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.features

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        return tuple(self.features[place] for place in self.categories)

    def bind(self, name: str, binding: Binding) -> Term:
        features = feature_terms(binding, self.features, self.categories, self.basis)
        return Call(_Column(self.basis, self.column), features, name).outputs[0]

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return replace(self, features=tuple(mapping.get(name, name) for name in self.features))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        return self.basis.symbolic([argument(feature) for feature in self.features])[self.column]

    def __repr__(self) -> str:
        return f"<pipeline>({', '.join(self.features)})[{self.column}]"


class _Column(Routine):
    """A column of the design, or its derivative by one feature."""

    def __init__(self, basis: Basis, column: int, by: int | None = None) -> None:
        self.basis, self.column, self.by = basis, column, by

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        features = as_matrix(columns)
        if self.by is None:
            return [self.basis.transform(features)[:, self.column]]
        direction = np.zeros_like(features)
        direction[:, self.by] = 1
        return [self.basis.derivative(features, direction)[:, self.column]]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        if self.by is not None:
            return super().slope(call, argument)
        return Call(_Column(self.basis, self.column, argument), call.args, call.node).outputs
