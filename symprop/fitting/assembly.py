"""A solved fit as the nodes of a model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.fitting.curve import Curve
from symprop.fitting.left_side import LeftSide
from symprop.fitting.new_rows import StructuredEquation
from symprop.fitting.ranges import Ranges
from symprop.fitting.response import FittedEquation
from symprop.fitting.solution import Solution
from symprop.fitting.weighting import Weighting, by_response, formula_of
from symprop.nodes.base import Node
from symprop.nodes.formula import FormulaNode


def fitted_nodes(
    curve: Curve, solution: Solution, each: Sequence[Weighting], weights: Any
) -> dict[str, Node]:
    equation = curve.equation
    nodes, rights = _curves(curve, solution.corrections)
    given = by_response(weights, "weights", equation.responses)
    for place, left in enumerate(equation.lefts):
        new, upstream = solution.new_rows[place], equation.upstream_of(left)
        features = tuple(name for name in equation.inputs if name in upstream)
        inputs = solution.observations.inputs_of(left.response)
        ranged = tuple(n for n in features if n in inputs and curve.binding.terms[n].shape)
        common = (
            rights[place],
            left,
            new.source,
            new.deviation,
            features,
            _ranges(inputs, ranged),
            ranged,
        )
        fitted = FittedEquation(*common)
        if given[place] is not None or new.specimens or new.series:
            used = each[place].given[each[place].usable]
            fitted = StructuredEquation(
                *common,
                weight=_weight_of_new_rows(curve, left, given[place]),
                typical_weight=float(np.median(used))
                if given[place] is not None and used.size
                else 1.0,
                specimens=new.specimens,
                series=new.series,
            )
        nodes |= fitted.nodes()
    return nodes | solution.parameters


def _curves(curve: Curve, corrections: Mapping[str, Node]) -> tuple[dict[str, Node], list[Node]]:
    """The model's nodes, and each response's right side.

    Within the equations, a response means its bare curve, and a constant its fitted value.
    """
    equation, nodes = curve.equation, dict(curve.equation.nodes)
    upstream = [equation.upstream_of(left) for left in equation.lefts]
    taken = {*nodes, *equation.inputs, *equation.parameters}
    names = {name: _unused(f"{name}_fitted", taken) for name in corrections}
    for name in equation.responses:
        users = [n for n, own in zip(equation.responses, upstream, strict=True) if name in own]
        # The states of a system see each other without scatter already.
        if len(users) > 1 and not all(_is_state(nodes[user]) for user in users):
            names[name] = _unused(f"{name}_curve", taken)
    for name in [name for name in nodes if name not in corrections] if names else ():
        if any(name in own for own in upstream):
            nodes[names.get(name, name)] = nodes[name].renamed(names)
    for name, correction in corrections.items():
        added = _unused(f"{name}_correction", taken)
        nodes |= {
            added: correction,
            names[name]: FormulaNode(Formula((name, added, functions.ADD))),
        }
    rights = [
        FormulaNode(Formula((names[name],))) if name in names else nodes[name]
        for name in equation.responses
    ]
    return nodes, rights


def _is_state(node: Node) -> bool:
    return bool(node.implicit and node.implicit.variable)


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _ranges(inputs: Mapping[str, Any], names: tuple[str, ...]) -> Ranges | None:
    """A law is trusted further than a trained model: to twice the data's span beyond each end."""
    if not (names and all(inputs[name].size for name in names)):
        return None
    seen = np.array([(inputs[name].min(), inputs[name].max()) for name in names]).T
    margin = np.maximum(seen[1] - seen[0], 1e-9 * abs(seen[1]))
    return Ranges(seen, seen + 2 * np.array([-margin, margin]))


def _weight_of_new_rows(curve: Curve, left: LeftSide, weights: Any) -> Formula | None:
    """The formula of the weights, if new rows have all that it takes."""
    equation = curve.equation
    if not isinstance(weights, str):
        # Among several responses, a number says how each one's scatter compares.
        is_ratio = len(equation.lefts) > 1 and weights is not None and np.ndim(weights) == 0
        return Formula((float(weights),)) if is_ratio else None
    formula = formula_of(weights, curve)
    constants = [name for name, node in equation.nodes.items() if node.declares_value]
    known = {*equation.inputs, *constants, *equation.upstream_of(left)}
    others = {*equation.responses} - {left.response}
    return formula if {*formula.names} <= known - others else None
