"""The table of what went into a result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np

from symprop.arrays import Array
from symprop.core.terms import Constant, upstream
from symprop.inputs.distributions import Normal
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.nodes.base import Node
from symprop.nodes.complex_input import ComplexNode
from symprop.nodes.complex_parts import part_names
from symprop.nodes.formula import FormulaNode
from symprop.nodes.values import ConstantNode, InputNode
from symprop.printing.escaping import shortened
from symprop.printing.rounding import figure, figure_beside
from symprop.printing.table import Column, Table
from symprop.report.equations import is_equation, more
from symprop.units.unit import NO_UNIT

if TYPE_CHECKING:
    from symprop.results.result import Result

MOST_INPUTS = 60
_COLUMNS = [
    Column("input", numeric=False),
    Column("value"),
    Column("std. unc."),
    *(Column(title, numeric=False) for title in ("unit", "kind", "given as")),
]


def inputs_table(result: Result) -> Table:
    """The distributions, constants and data that the outputs use. Arrays show their range."""
    names = _inputs(result)
    model = result._model
    nodes = dict(model._nodes) if model else {}
    for name, node in list(nodes.items()):
        if isinstance(node, ComplexNode):
            nodes |= zip(part_names(name), node.parts, strict=True)
    rows = []
    for name in names[:MOST_INPUTS]:
        found = FirstOrder(result._terms[name], "numpy")
        value, std = found.value, found.std(TOTAL) if found.term.uncertain else None
        kinds = {source.kind for source in found.sources}
        if value.ndim:
            shown = _range(value, "{:.6g}".format)
        else:
            shown = f"{value:.12g}" if std is None else figure_beside(float(value), float(std))
        rows.append(
            [
                shortened(name, 60),
                shown,
                "exact" if std is None else _range(std, figure),
                result._units.get(name, NO_UNIT).text,
                "both" if len(kinds) > 1 else "".join(kinds),
                shortened(_origin(nodes.get(name), value.shape), 160),
            ]
        )
    return Table("", _COLUMNS, [rows], more(names, MOST_INPUTS))


def _inputs(result: Result) -> list[str]:
    if (model := result._model) is None:
        used = set(upstream(result._terms[name] for name in result.outputs))
        return [name for name, t in result._terms.items() if isinstance(t, Constant) and t in used]
    nodes = model._nodes
    users = model._graph.reverse(copy=False)
    # The parts of a complex quantity belong to its node.
    owner = {name: name if name in users else name.rpartition(".")[0] for name in result}
    ends = [*dict.fromkeys(owner[name] for name in result.outputs or result)]
    needed = {name for layer in nx.bfs_layers(users, ends) for name in layer}
    given = (name for name, own in owner.items() if own not in nodes or not is_equation(nodes[own]))
    return [name for name in given if owner[name] in needed]


def _range(values: Array, text: Callable[[float], str]) -> str:
    present = values[~np.isnan(values)]
    ends = (present.min(), present.max()) if present.size else (math.nan,)
    return " to ".join(dict.fromkeys(map(text, ends)))


def _origin(node: Node | None, shape: tuple[int, ...]) -> str:
    is_number = isinstance(node, FormulaNode) and len(node.formula.steps) == 1
    if node is None or is_number or isinstance(node, ConstantNode):
        rows = f", {math.prod(shape):,} values" if shape else ""
        return ("constant" if node else "data") + rows
    if not isinstance(node, InputNode):
        return repr(node)
    distribution, source = node.distribution, node.source
    if source.role:
        parts = [source.label]
    else:
        # The value and uncertainty say all there is of a normal input, and not of the others.
        scalars = {} if isinstance(distribution, Normal) else distribution._scalars()
        parts = [type(distribution).__name__, *(f"{key} {x:.10g}" for key, x in scalars.items())]
        parts += [f"from {', '.join(distribution.names)}"] * bool(distribution.names)
        parts += [f"correlated within {source.label}"] * (len(source.members) > 1)
    parts += [f"{source.dof:.3g} degrees of freedom"] * (source.dof < math.inf)
    return ", ".join(parts)
