"""`prior`: what was known of some parameters before the fit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symprop.core.terms import Term
from symprop.errors import SympropError, suggestion
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.unit_check import require_consistent_units
from symprop.inputs.correlated import Correlated
from symprop.inputs.distributions import Uniform
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.data import Data
from symprop.nodes.values import InputNode
from symprop.results.result import Result


def read_priors(prior: Any, curve: Curve) -> dict[str, Node]:
    parameters = curve.parameters.names
    if not isinstance(prior, Mapping | Correlated):
        raise SympropError(
            f"prior={prior!r:.60} must be a dict such as {{{parameters[0]!r}: Normal(1, 0.1)}}, "
            "a Correlated, or an earlier fit's .parameters."
        )
    if isinstance(prior, Result):  # an earlier fit may have had other parameters besides
        prior = {name: prior[name] for name in parameters if name in prior} or dict(prior)
    nodes = dict(Model(prior)._as_nodes())
    for name, node in nodes.items():
        if name not in parameters:
            raise SympropError(
                f"prior names {name!r}, which is not in start. {suggestion(name, parameters)}"
            )
        if node.arguments or any(node.shapes()):
            raise SympropError(
                f"The prior of {name!r} is {node!r:.60}. Give one distribution or estimate, such "
                "as Normal(1, 0.1)."
            )
    if units := {name: node.unit for name, node in nodes.items() if node.unit}:
        require_consistent_units(curve.equation, curve.data, units)
    return nodes


def prior_terms(priors: Mapping[str, Node]) -> list[Term]:
    terms = Model(priors)._bind(Data(None, copy=False), None).terms if priors else {}
    return [terms[name] for name in priors]


def within_priors(parameters: Parameters, priors: Mapping[str, Node]) -> Parameters:
    """Return the parameters with the ends of any bounded prior among their bounds."""
    low, high = parameters.low.copy(), parameters.high.copy()
    for name, node in priors.items():
        if isinstance(node, InputNode):
            given, index = node.distribution._scalars(), parameters.names.index(name)
            centre, half_width = given.get("center", 0), given.get("half_width", math.inf)
            low[index] = max(low[index], given.get("low", centre - half_width))
            high[index] = min(high[index], given.get("high", centre + half_width))
            if not low[index] < high[index]:
                raise SympropError(f"The prior of {name!r} lies outside its bounds. Drop either.")
    return replace(parameters, start=parameters.start.clip(low, high), low=low, high=high)


def flat_priors(priors: Mapping[str, Node]) -> dict[str, float]:
    """Return the standard deviations of the uniform priors, which say nothing within their ends."""
    nodes = {name: node for name, node in priors.items() if isinstance(node, InputNode)}
    flat = {name: node for name, node in nodes.items() if isinstance(node.distribution, Uniform)}
    stds = (float(FirstOrder(term, "numpy").std(TOTAL)) for term in prior_terms(flat))
    return dict(zip(flat, stds, strict=True))
