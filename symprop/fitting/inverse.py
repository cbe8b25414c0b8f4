"""Reading a fitted curve backwards: the input at which it gives an observed response."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.replay import Replay
from symprop.core.rewriting import substitute
from symprop.core.routines import Call
from symprop.core.terms import Apply, Constant, ShapeMismatch, Term, upstream
from symprop.errors import (
    DomainWarning,
    NonlinearityWarning,
    SympropError,
    collected_warnings,
    listing,
    reissue,
    suggestion,
)
from symprop.fitting.crossings import Crossings
from symprop.fitting.curve import NodeColumn
from symprop.fitting.node import FittedNode
from symprop.fitting.observations import Observations
from symprop.fitting.response import FittedEquation
from symprop.fitting.scatter import ScatterSetting
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.declared_units import Declared
from symprop.nodes.values import EstimateNode
from symprop.results.estimate import Estimate
from symprop.solvers.body import Body, placeholder, slopes_of
from symprop.solvers.roots import NewtonRoot
from symprop.units.unit import NO_UNIT


def inverse(
    fit: Model,
    rows: Observations,
    name: str,
    observed: Any,
    readings: Any,
    data: Any,
    response: str | None,
) -> Estimate:
    node, faults = _solved(fit, rows, name, observed, readings, data, response)
    with collected_warnings() as cautions:
        estimate = Model({name: node}).propagate()[name]
    for place, caution in enumerate(cautions):
        if isinstance(caution, NonlinearityWarning) and caution.methods:  # which propagate takes
            advice = f"For Monte Carlo, use Model({{{name!r}: estimate}}).propagate(method='auto')."
            cautions[place] = NonlinearityWarning(f"{caution.finding} {advice}", names=(name,))
    reissue([*faults, *(c for c in cautions if not (faults and isinstance(c, DomainWarning)))])
    return estimate


@dataclass(frozen=True, eq=False)
class InverseNode(Node):
    """A fit's input, read backwards from a response that arrives with the data."""

    fit: Model
    rows: Observations
    response: str
    readings: int
    # The response, then the curve's other inputs.
    names: tuple[str, ...]
    may_hold_fit = True

    @classmethod
    def model(
        cls, fit: Model, rows: Observations, name: str, readings: int, response: str | None
    ) -> Model:
        """Return a model from the response to the input `name`, in the fit's units."""
        response = _response_of(name, response, fit, rows)
        needed = nx.ancestors(fit._graph.subgraph({*fit._graph} - {name}), response)
        names = response, *(own for own in fit.inputs if own in needed)
        declared = fit._declared
        units = {own: unit for node in declared.values() for own, unit in node.arguments.items()}
        units |= {own: node.unit for own, node in declared.items() if node.unit}
        nodes: dict[str, Node] = {name: cls(fit, rows, response, readings, names)}
        model = Model(nodes)._with_nodes(nodes, {name: Declared(fitted=True)})
        known = {own: units[own] for own in (name, *names) if own in units}
        return model.with_units(known) if known else model

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.names

    def bind(self, name: str, binding: Binding) -> Term:
        data = {own: NodeColumn(EstimateNode(binding[own])) for own in self.names}
        observed = data.pop(self.response)
        node, faults = _solved(
            self.fit, self.rows, name, observed, self.readings, data, self.response
        )
        reissue(faults)
        return Apply(functions.IDENTITY, (node.term,), name)

    def __repr__(self) -> str:
        return f"<inverse of the fit>({', '.join(self.names)})"


def _solved(
    fit: Model,
    rows: Observations,
    name: str,
    observed: Any,
    readings: Any,
    data: Any,
    response: str | None,
) -> tuple[EstimateNode, list[DomainWarning]]:
    """The input's node, and warnings of the readings that have no result."""
    response = _response_of(name, response, fit, rows)
    node, others = fit._nodes[response], _other_inputs(data, name)
    assert isinstance(node, FittedNode) and isinstance(node.model, FittedEquation)
    # If the model gives the input an error of its own, it is the true value that is sought.
    nodes = {key: own for key, own in fit._nodes.items() if key != name}

    def bound(new: Node, x: Array) -> Binding:
        binding = fit._with_nodes({**nodes, response: new})._bind(
            Data({**others, name: x}, True), None
        )
        binding.require([response])
        return binding

    seen = rows.columns[name][rows.row[rows.response == rows.responses.index(response)]]
    bare = node.with_scatter(ScatterSetting.of(0, None, None))
    with collected_warnings():  # the true value is not known yet, and is checked below
        trial = bound(bare, np.asarray(seen[0]))
    reading, index = _reading(observed, trial, response)
    if not isinstance(readings, numbers.Integral) or isinstance(readings, bool) or readings < 1:
        raise SympropError(f"readings={readings!r:.60} must be the number of readings, 1 or more.")
    if reading.uncertain and readings != 1:
        raise SympropError(
            "An uncertain reading replaces the fit's scatter, so readings would count for "
            "nothing. Give the uncertainty of the mean, or a plain number with readings."
        )
    try:
        shape = Term((trial.terms[response], reading)).shape
    except ShapeMismatch:
        raise SympropError(
            f"observed has the shape {reading.shape}, and data has {trial.terms[response].shape}. "
            "Give one row of data for each reading."
        ) from None
    inputs = np.broadcast_shapes(trial.terms[response].shape, (1,) * len(shape))
    replay = Replay([trial.terms[response]], [trial.terms[name]], "numpy", forgiving=True)
    with np.errstate(all="ignore"):
        roots = Crossings(lambda x: replay.run({trial.terms[name]: np.asarray(x)})[0], seen, inputs)
        found, faults = roots.of(np.broadcast_to(evaluate([reading])[0], shape), response, name)

    binding = bound(bare if reading.uncertain else _mean_of(node, int(readings)), found)
    miss, width = binding.terms[response] - reading, float(np.ptp(seen) or abs(seen[0]) or 1)
    term = _following(miss, binding.terms[name], width, f"{response} = the reading")
    index = binding.data.index if index is None else index
    return EstimateNode(term, index, unit=binding.units.get(name), fits={node: fit}), [
        DomainWarning(
            f"{count:,} of {found.size:,} readings have no result. {fault}",
            names=(name,),
            counts={name: (count, found.size)},
        )
        for count, fault in faults
    ]


def _response_of(name: str, response: str | None, fit: Model, rows: Observations) -> str:
    if response is None and len(rows.responses) > 1:
        raise SympropError(
            f"The fit has the responses {listing(rows.responses)}. Name the one that was "
            "observed, as in response=...."
        )
    response = rows.responses[0] if response is None else response
    if response not in rows.responses:
        raise SympropError(f"{response!r} is no response. {suggestion(response, rows.responses)}")
    node = fit._nodes.get(response)
    if not (isinstance(node, FittedNode) and isinstance(node.model, FittedEquation)):
        raise SympropError(f"{response!r} is no longer the fitted curve, so it has no inverse.")
    inputs = [own for own in node.model.features if own in rows.columns and own in fit._graph]
    if name not in inputs:
        raise SympropError(f"{name!r} is no input of {response!r}. {suggestion(name, inputs)}")
    return response


def _other_inputs(data: Any, name: str) -> dict[str, Any]:
    table = Data(data, copy=False)
    if name in table.names:
        raise SympropError(f"data has a column {name!r}, which is what is sought. Drop it.")
    return {key: table.raw[key] for key in table.names}


def _reading(observed: Any, fit: Binding, response: str) -> tuple[Term, Any]:
    """Its term in the response's unit, and its pandas index."""
    if (node := as_node("observed", observed)).arguments:
        raise SympropError(
            f"observed is {observed!r:.60}. Give a number, an array, a distribution or an estimate."
        )
    binding = Model({"observed": node})._bind(Data(None, copy=False), None)
    fit.data.align(binding.data.index, "observed")
    term = binding.terms["observed"]
    if node.unit:
        term = node.unit.to(fit.units.get(response, NO_UNIT), "observed")(term)
    return term, binding.data.index


def _mean_of(node: FittedNode, readings: int) -> FittedNode:
    """The node for the mean of new readings, which are no other prediction's."""
    assert isinstance(node.model, FittedEquation)
    setting = node.setting
    if setting.std and not setting.is_bare:
        steps = (*setting.std.steps, math.sqrt(readings), functions.DIVIDE)
        setting = replace(setting, std=Formula(steps))
    return replace(node, model=node.model.mean_of(readings), setting=setting)


def _following(miss: Term, root: Term, width: float, equation: str) -> Term:
    """The root of `miss`, which `root` is at the inputs' values, as the errors move it.

    `width` is a typical distance along the input.
    """
    unknown = placeholder(root.node)
    moved = substitute([miss], {root: unknown})[miss]
    (slope,) = slopes_of([moved], [unknown])[0]
    if slope is None or unknown not in upstream([slope]):  # a straight line
        step = Constant(width, root.node)
        return root - miss * step / (substitute([miss], {root: root + step})[miss] - miss)
    body, arguments = Body.cut([moved], [unknown], ())
    return Call(NewtonRoot(body, equation), [root, *arguments], root.node).outputs[0]
