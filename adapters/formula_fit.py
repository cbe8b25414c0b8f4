"""A `NonlinearRegressor` holds a `Fit` already, which only needs the caller's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.adapters.errors.label_errors import LabelErrors, doubt_of_labels, shrinkage
from symprop.adapters.estimator_mean import feature_terms
from symprop.adapters.pipelines.basis import Basis, RawFeatures
from symprop.adapters.pipelines.link import Link
from symprop.adapters.routines import OnRows
from symprop.arrays import Array
from symprop.core.terms import Term
from symprop.errors import SympropError, collected_warnings
from symprop.fitted.fit import Fit
from symprop.fitted.model import FittedModel, Naming, models_in
from symprop.fitted.neighbours import Neighbours
from symprop.fitted.support import Ranges, Support
from symprop.fitting.inference.formula_mean import FormulaMean
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.values import InputNode

if TYPE_CHECKING:  # a saved fit loads without scikit-learn
    from symprop.adapters.pipelines.pipeline import Unwrapped
    from symprop.adapters.request import Request


def handed_back(request: Request, parts: Unwrapped, X: Array) -> Fit:
    regressor, output = parts.last_step, request.outputs[0]
    _require_applicable(request, parts, X)
    fit, diagnostics = regressor.fit_, regressor._diagnostics
    if request.name or request.scatter or request.levels:
        with collected_warnings():  # the regressor has warned of its minimum already
            fit, diagnostics = regressor._fitted(request.name, request.scatter, request.levels)
    for diagnostic in diagnostics:
        diagnostic.issue()
    is_bare = isinstance(parts.basis, RawFeatures)
    # Every name of its own starts with the output's, so that two such models never clash.
    names = {name: f"{output}_{name}" for name in (*fit._nodes, *fit.inputs)}
    names[regressor.response_] = output
    columns = {name: place for name, place in regressor.columns_.items() if name in fit.inputs}
    steps = {}
    for name, place in columns.items():
        if is_bare:
            names[name] = request.features[place]
        else:
            steps[names[name]] = DesignColumn(
                parts.basis, place, request.features, parts.categories
            )
    nodes = {**fit.rename(names)._nodes, **steps}
    (model,) = models_in(nodes.values())
    if request.y_cov is not None:
        model = _without_label_errors(model, request, fit.sigma, fit.dof)
    if not request.joint:  # a formula joins no other fit, but warns of one on the same rows
        for name, node in nodes.items():
            if isinstance(node, InputNode):
                nodes[name] = replace(node, source=replace(node.source, lineage=None))
    used = sorted(columns.values()) if is_bare else list(range(X.shape[1]))
    used = [position for position in used if position not in parts.categories]
    features = tuple(request.features[position] for position in used)
    seen = X[:, used]
    support = Support(features, Ranges.of(seen, ()), Neighbours.among(seen, request.groups, {}))
    naming = Naming(features if request.has_default_features else (), request.call)
    nodes |= replace(model, support=support if used else None, naming=naming).nodes()
    # `.parameters` and the summary keep the names that the user gave in `start`.
    rows = fit._details.observations().renamed(names)
    return Fit._of(nodes, replace(fit._details, rows=rows))


def _require_applicable(request: Request, parts: Unwrapped, X: Array) -> None:
    if request.variance is not None:
        raise SympropError("variance does not apply to a NonlinearRegressor. Leave it out.")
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
    design = parts.basis.transform(X)
    given = {name: design[:, place] for name, place in regressor.columns_.items()}
    given[regressor.response_] = request.y
    for name, seen in regressor.fit_._details.observations().columns.items():
        own = given.get(name, seen)
        # Loose enough for a pipeline that computes in float32.
        if own.shape != seen.shape or (abs(own - seen) > 1e-3 * np.nanmax(abs(seen))).any():
            what = "y" if name == regressor.response_ else "X"
            raise SympropError(
                f"The NonlinearRegressor was not trained on this {what}. Pass the X and y of its "
                "training, with the rows in their order."
            )


def _without_label_errors(
    model: FittedModel, request: Request, std: float, dof: float
) -> FittedModel:
    size = model.scatter.size
    if isinstance(model.mean, FormulaMean) and model.mean.left.inverses:
        raise SympropError(
            "y_cov does not apply to a NonlinearRegressor with a transformed left side. State new "
            "rows' scatter with .with_scatter(std=...)."
        )
    if size.constant is not None and not (size.weights or size.variation) and size.unit_weight == 1:
        std = float(size.constant[0, 0])  # which is a stated sigma, if there is one
    assert request.y_cov is not None
    errors = LabelErrors.of(request.y_cov, request.Y, Link(), request.weights)
    if not errors.is_even:
        given = request.weights
        weights = 1 if given is None else np.where(given, given, np.nan)
        residuals = (request.y - request.estimator.predict(request.X)) * np.sqrt(weights)
        # Scaled up for the degrees of freedom that the parameters took.
        residuals *= std / max(np.sqrt(np.nanmean(residuals**2)), 1e-300)
        labels, dof = std**2 - errors.scatter_of(residuals[:, None]).item(), np.inf
    else:
        labels = errors.typical.item()
    doubt_of_labels(request.outputs[0], std**2, labels, dof)
    size = replace(size, shrinkage=shrinkage(np.array([[std**2]]), np.array([[labels]]), dof))
    return replace(model, scatter=replace(model.scatter, size=size))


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
        return OnRows(self._values, derivative=self._derivative).at(features, name)[0]

    def _values(self, features: Array) -> Array:
        return self.basis.transform(features)[:, [self.column]]

    def _derivative(self, features: Array, direction: Array) -> Array:
        return self.basis.derivative(features, direction)[:, [self.column]]

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return replace(self, features=tuple(mapping.get(name, name) for name in self.features))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        return self.basis.symbolic([argument(feature) for feature in self.features])[self.column]

    def __repr__(self) -> str:
        return f"<pipeline>({', '.join(self.features)})[{self.column}]"
