"""Reading a fitted curve backwards: the input at which it gives an observed response."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import Array, Shape, blocks
from symprop.core.chain_rule import derivatives
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.noise import Draw, Noise, Population
from symprop.core.replay import Replay
from symprop.core.rewriting import substitute
from symprop.core.routines import Call
from symprop.core.terms import ONE, ZERO, Constant, ShapeMismatch, Term, upstream
from symprop.errors import (
    DomainWarning,
    NonlinearityWarning,
    SympropError,
    collected_warnings,
    listing,
    reissue,
    suggestion,
    warn,
)
from symprop.fitting.curve import FREE
from symprop.fitting.node import FittedNode
from symprop.fitting.observations import Observations
from symprop.fitting.response import FittedEquation
from symprop.fitting.scatter import ScatterSetting
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.values import EstimateNode
from symprop.results.estimate import Estimate
from symprop.units.unit import NO_UNIT

_CELLS = 64
_BISECTIONS = 24  # the chord method then adds the remaining digits
# Steps of the chord method that follow the root as the errors move it. Two give second order.
_CHORDS, _CHORDS_OF_ROUTINES = 8, 3


def inverse(
    fit: Model,
    rows: Observations,
    name: str,
    observed: Any,
    readings: Any,
    data: Any,
    response: str | None,
) -> Estimate:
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
        roots = _Roots(lambda x: replay.run({trial.terms[name]: np.asarray(x)})[0], seen, inputs)
        found, faults = roots.of(np.broadcast_to(evaluate([reading])[0], shape), response, name)

    binding = bound(bare if reading.uncertain else _mean_of(node, int(readings)), found)
    term = _following(binding.terms[response] - reading, binding.terms[name], shape)
    estimate = EstimateNode(
        term,
        index if index is not None else binding.data.index,
        unit=binding.units.get(name),
        fits={node: fit},
    )
    with collected_warnings() as cautions:
        result = Model({name: estimate}).propagate()[name]
    for caution in cautions:
        if isinstance(caution, NonlinearityWarning):
            advice = f" Here, that is Model({{{name!r}: estimate}}).propagate(method='auto')."
            caution.args = (f"{caution}{advice}",)
    reissue(own for own in cautions if not (faults and isinstance(own, DomainWarning)))
    for count, fault in faults:
        message = f"{count:,} of {found.size:,} readings have no result. {fault}"
        warn(DomainWarning, message, names=(name,), counts={name: (count, found.size)})
    return result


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


def _following(miss: Term, root: Term, shape: Shape) -> Term:
    """The root of `miss`, which `root` is at the inputs' values, as the errors move it."""
    noise = Noise(Draw(Population(FREE)), 0, ZERO, ONE)
    varied = substitute([miss], {root: root + noise})[miss]
    slope = Constant(evaluate([derivatives(varied).get(noise, ZERO)], shape=shape)[0], root.node)
    has_routines = any(isinstance(term, Call) for term in upstream([miss]))
    x = root
    for _ in range(_CHORDS_OF_ROUTINES if has_routines else _CHORDS):
        x = x - substitute([miss], {root: x})[miss] / slope
    return x


class _Roots:
    """A curve on a grid that covers its data, and reaches far beyond on both sides."""

    def __init__(self, curve: Callable[[Array], Array], seen: Array, shape: Shape) -> None:
        """`shape` is that of the curve's other inputs, with as many axes as the readings have."""
        low, high = seen.min(), seen.max()
        span = high - low or abs(high) or 1
        powers = 2.0 ** np.arange(-6, 12)
        parts = [np.linspace(low, high, _CELLS), low - span * powers, high + span * powers]
        parts += [np.quantile(seen, np.linspace(0, 1, _CELLS)), np.zeros(1)]
        # A law of positive inputs may end at 0, and change fast on the way there.
        parts += [end * 4.0 ** -np.arange(1, 20) for end in (low, high)]
        self._curve, self._grid = curve, np.unique(np.concatenate(parts))
        column = self._grid.reshape(-1, *[1] * len(shape))
        self._values = np.broadcast_to(curve(column), (len(column), *shape))
        self._low, self._high = low, high
        first, last = np.searchsorted(self._grid, [low, high])
        directions = np.sign(np.diff(self._values, axis=0))
        rises, falls = ((directions[first:last] == way).any(axis=0) for way in (1, -1))
        # A monotonic curve counts as far as it goes on so. Any other counts near its data.
        way = np.where(falls, -1, 1) if first < last else directions[first]
        goes_on = (directions == way) | (directions == 0)
        goes_on[:first] = np.logical_and.accumulate(goes_on[:first][::-1])[::-1]
        goes_on[last:] = np.logical_and.accumulate(goes_on[last:])
        is_near = (self._grid[:-1] >= low - span) & (self._grid[1:] <= high + span)
        is_near = is_near.reshape(-1, *[1] * (directions.ndim - 1))
        self._counts = np.where(rises & falls, is_near, goes_on)

    def of(self, targets: Array, response: str, name: str) -> tuple[Array, list[tuple[int, str]]]:
        """Each target's one root or NaN, and for each kind of fault its count and an example."""
        counts, cells = np.zeros((2, *targets.shape), dtype=int)
        earliest = cells + len(self._counts) - 1
        # A root on a grid point belongs to the cell before, if that one counts.
        is_first = ~np.concatenate([self._counts[:1] & False, self._counts[:-1]])
        for some in blocks(len(self._counts), 500_000 // (targets.size + 1)):
            signs = np.sign(self._values[some.start : some.stop + 1] - targets)
            before, after = signs[:-1], signs[1:]
            crosses = (before * after < 0) | (after == 0) | ((before == 0) & is_first[some])
            crosses &= self._counts[some]
            has = crosses.any(axis=0)
            earliest = np.where(has & (counts == 0), some.start + crosses.argmax(axis=0), earliest)
            cells = np.where(has, some.stop - 1 - crosses[::-1].argmax(axis=0), cells)
            counts += crosses.sum(axis=0)
        roots = self._bisected(cells, targets)
        # At a pole or a jump, the sign changes but the miss does not vanish.
        ends = [abs(self._curve(self._grid[cells + side]) - targets) for side in (0, 1)]
        is_jump = ~(abs(self._curve(roots) - targets) <= 1e-4 * np.maximum(*ends))
        faults = []
        never, twice = ((counts == 0) | (is_jump & (counts == 1))) & ~np.isnan(targets), counts > 1
        if never.any():
            text = (
                f"The curve never reaches {response} = {targets[never][0]:.6g}, for {name!r} from "
                f"{self._low:.6g} to {self._high:.6g} or as far beyond as it keeps its direction. "
                "Check the reading and its unit, or extend the calibration."
            )
            faults.append((never, text))
        if twice.any():
            text = (
                f"The curve reaches {response} = {targets[twice][0]:.6g} twice or more, at "
                f"{name} = {self._bisected(earliest, targets)[twice][0]:.6g} and "
                f"{roots[twice][0]:.6g}. Fit it over a range in which it only rises or only falls."
            )
            faults.append((twice, text))
        if faults and (never | twice | np.isnan(targets)).all():
            raise SympropError(faults[0][1])
        good = (counts == 1) & ~never
        return np.where(good, roots, np.nan), [(int(bad.sum()), text) for bad, text in faults]

    def _bisected(self, cells: Array, targets: Array) -> Array:
        low, high = self._grid[cells], self._grid[cells + 1]
        side = np.sign(self._curve(low) - targets)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            stays = np.sign(self._curve(middle) - targets) * side > 0
            low, high = np.where(stays, middle, low), np.where(stays, high, middle)
        return np.asarray(high)
