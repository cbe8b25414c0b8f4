"""Reading a fitted curve backwards: the input at which it gives an observed response."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from symprop.arrays import Array, is_positive_number
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.replay import Replay
from symprop.core.rewriting import substitute
from symprop.core.routines import Call
from symprop.core.terms import Apply, Constant, ShapeMismatch, Term, upstream
from symprop.errors import (
    DomainWarning,
    SympropError,
    collected_warnings,
    listing,
    reissue,
    suggestion,
)
from symprop.fitted.crossings import Crossings, first_crossing
from symprop.fitted.model import FittedNode
from symprop.fitted.observations import Observations
from symprop.fitted.scatter_size import ScatterSetting
from symprop.joint.share_errors import with_shared_errors
from symprop.methods.base import TOTAL, student_quantile
from symprop.methods.linear import FirstOrder
from symprop.methods.lopsided import Lopsided
from symprop.model import Model
from symprop.nodes.base import Node, NodeColumn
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
    with collected_warnings() as issued:
        estimate = Model({name: node}).propagate()[name]
    reissue([*faults, *(c for c in issued if not (faults and isinstance(c, DomainWarning)))])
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
    assert isinstance(node, FittedNode)
    seen = rows.columns[name][rows.row[rows.response == rows.responses.index(response)]]
    seen, bare = seen[np.isfinite(seen)], replace(node, setting=ScatterSetting.of(0, None, None))
    with collected_warnings():  # the true value is not known yet, and is checked below
        trial = _bound(_with_response(fit, bare, name), response, {**others, name: seen[0]})
    if any(isinstance(t, Call) and not t.routine.smooth for t in upstream([trial.terms[response]])):
        raise SympropError(
            f"The model of {response!r} is a step function, as trees are, so it has no inverse. "
            "Use a smooth model, or train one that predicts the input from the response."
        )
    reading, index = _reading(observed, trial, response)
    _require_count(readings)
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

    model = _with_response(fit, bare if reading.uncertain else _of_mean(node, int(readings)), name)
    binding = _bound(model, response, {**others, name: found})
    miss, width = binding.terms[response] - reading, float(np.ptp(seen) or abs(seen[0]) or 1)
    term = _following(miss, binding.terms[name], width, f"{response} = the reading")
    band = _Band(model, response, name, others, reading, found, term)
    term = Lopsided(term, band.quantiles, name)
    index = binding.data.index if index is None else index
    return EstimateNode(term, index, unit=binding.units.get(name), fits={node: fit}), [
        DomainWarning(
            f"{count:,} of {found.size:,} readings have no result. {fault}",
            names=(name,),
            counts={name: (count, found.size)},
        )
        for count, fault in faults
    ]


def of_new_readings(fit: Model, rows: Observations, name: str, readings: Any) -> Model:
    """The model from the true input `name` to the mean of new readings of the one response."""
    node = fit._nodes[_response_of(name, None, fit, rows)]
    assert isinstance(node, FittedNode)
    _require_count(readings)
    return _with_response(fit, _of_mean(node, int(readings)), name)


def _require_count(readings: Any) -> None:
    is_whole = isinstance(readings, numbers.Integral) and not isinstance(readings, bool)
    if not (is_whole and is_positive_number(readings)):
        raise SympropError(f"readings={readings!r:.60} must be the number of readings, 1 or more.")


def _with_response(fit: Model, node: FittedNode, name: str) -> Model:
    """If the model gives the input `name` an error of its own, the true value is sought."""
    nodes = {key: other for key, other in fit._nodes.items() if key != name}
    return fit._with_nodes({**nodes, node.model.outputs[node.output]: node})


def _bound(model: Model, response: str, inputs: dict[str, Any]) -> Binding:
    binding = model._bind(Data(inputs, True), None)
    binding.require([response])
    return binding


@dataclass(frozen=True, eq=False)
class _Band:
    """The prediction band along the input. An end of the interval is where it meets the reading."""

    model: Model
    response: str
    name: str
    others: dict[str, Any]
    reading: Term
    root: Array
    first_order: Term

    def _miss(self, x: Array) -> FirstOrder:
        binding = _bound(self.model, self.response, {**self.others, self.name: x})
        miss = binding.terms[self.response] - self.reading
        return FirstOrder(with_shared_errors({0: miss})[0], "auto")

    def _outside(self, x: Array, tail: float) -> Array:
        """Negative where the band at `x` holds the reading, and 0 at its edge."""
        miss = self._miss(x)
        half_width = -student_quantile(miss.dof(TOTAL), np.asarray(tail)) * miss.std(TOTAL)
        return np.asarray(abs(miss.value) / half_width - 1)

    def quantiles(self, probability: float) -> Array:
        tail = min(probability, 1 - probability)
        with collected_warnings(), np.errstate(all="ignore"):
            step = FirstOrder(self.first_order, "auto").quantile(np.asarray(probability), TOTAL)
            return first_crossing(partial(self._outside, tail=tail), self.root, step - self.root)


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
    if not isinstance(node, FittedNode):
        raise SympropError(f"{response!r} is no longer the fitted curve, so it has no inverse.")
    used = nx.ancestors(fit._graph, response) & {*node.model.features, *node.model.arguments}
    inputs = [column for column in rows.columns if column in used]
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


def _of_mean(node: FittedNode, readings: int) -> FittedNode:
    """The node for the mean of new readings, which are no other prediction's."""
    setting = node.setting
    if setting.std and not setting.is_bare:
        steps = (*setting.std.steps, math.sqrt(readings), functions.DIVIDE)
        setting = replace(setting, std=Formula(steps))
    scatter = node.model.scatter.of_mean(readings, len(node.model.outputs))
    return replace(node, model=replace(node.model, scatter=scatter), setting=setting)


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
