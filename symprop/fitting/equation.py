"""What is to be fitted: a model, its parameters, and the node that the data observes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import Equation, parse_equations
from symprop.core.formula.symbolic import from_sympy
from symprop.errors import SympropError, listing, suggestion
from symprop.fitting.left_side import LeftSide
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.formula import FormulaNode
from symprop.nodes.values import ConstantNode


@dataclass(frozen=True, eq=False)
class FitEquation:
    """`nodes` lacks the parameters, and holds the right side under the response's name."""

    nodes: dict[str, Node]
    left: LeftSide
    parameters: tuple[str, ...]

    @classmethod
    def read(
        cls, model: Any, parameters: Sequence[str], data: Data | None, inputs: Sequence[str] = ()
    ) -> FitEquation:
        """Without data, the response is the model's one output, and none of the `inputs`."""
        nodes, left = _nodes_and_left_side(model, [*parameters, *inputs], data)
        for name in parameters:
            if data and name in data.names:
                raise SympropError(
                    f"{name!r} is a parameter in start, and also a column of the data. Drop the "
                    "column, or rename the parameter."
                )
            if name in nodes and not _is_number(nodes.pop(name)):
                raise SympropError(
                    f"{name!r} is a parameter in start, but the model defines it. Remove its "
                    "definition, or take it out of start."
                )
        left = left or _plain_left_side(nodes, data)
        equation = cls(nodes, left, tuple(parameters))
        for name in equation.inputs if data else ():
            # A single number among the data is a constant, which the fit keeps.
            if data and name in data.names and name not in nodes and _is_scalar(data[name]):
                nodes[name] = as_node(name, data[name])
        return equation

    @property
    def response(self) -> str:
        return self.left.response

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the equation uses, besides the response."""
        used = [
            *Model(self.nodes).inputs,
            *(n for n in self.left.other_names if n not in self.nodes),
        ]
        return tuple(name for name in dict.fromkeys(used) if name not in self.parameters)

    def __str__(self) -> str:
        return f"{self.left.formula} = {self.nodes[self.response]!r}"


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray) and np.ndim(value) == 0


def _is_number(node: Node) -> bool:
    return isinstance(node, ConstantNode | FormulaNode) and node.declares_value


def _pieces(model: Any) -> Iterator[Any]:
    for part in model if isinstance(model, list | tuple) else [model]:
        if isinstance(part, str):
            yield from parse_equations(part)
        elif isinstance(part, sympy.Eq):
            yield Equation(from_sympy(part.lhs), from_sympy(part.rhs))
        else:
            yield part


def _nodes_and_left_side(
    model: Any, taken: Sequence[str], data: Data | None
) -> tuple[dict[str, Node], LeftSide | None]:
    parts, transformed = [], []
    for piece in _pieces(model):
        if not isinstance(piece, Equation):
            parts.append(piece)
        elif isinstance(name := piece.left.steps[-1], str):
            parts.append({name: FormulaNode(piece.right)})
        else:
            transformed.append(piece)
    plain = Model(*parts)
    if plain._has_units:
        raise SympropError(
            "The model has units, and a fit works on plain magnitudes, so its conversions would "
            "be lost. Fit plain numbers in consistent units, then call .with_units() on the fit."
        )
    if not transformed:
        return dict(plain._as_nodes()), None
    if len(transformed) > 1:
        raise SympropError(
            f"Only the fitted equation may have a formula on its left, but there are "
            f"{listing(str(piece.left) for piece in transformed)}. Solve the others for a name."
        )
    formula, right = transformed[0]
    response = _response_in(formula, {*taken, *right.names, *plain._as_nodes()}, data)
    whole = Model(plain, {response: FormulaNode(right)})
    return dict(whole._as_nodes()), LeftSide.solved_for(response, formula)


def _response_in(left: Formula, taken: Collection[str], data: Data | None) -> str:
    """The first name on the left that has no other part to play."""
    free = [name for name in left.names if name not in taken]
    if data:
        columns = [name for name in free if name in data.names and not _is_scalar(data[name])]
        if free and not columns:
            raise _no_response(free, data)
        free = columns
    if not free:
        raise SympropError(
            f"The left side {str(left)!r:.80} has no response. It needs a column of the data "
            "that is neither defined nor used on the right."
        )
    return free[0]


def _plain_left_side(nodes: dict[str, Node], data: Data | None) -> LeftSide:
    computed = [n for n, node in nodes.items() if node.arguments and n not in node.arguments]
    outputs = [name for name in Model(nodes).outputs if name in computed]
    observed = [name for name in computed if name in data.names] if data else outputs
    if not computed:
        raise SympropError(
            "The model has no equation to fit. Write one such as 'y = a + b*x', with the "
            "response on its left side only."
        )
    if data and not observed:
        raise _no_response(outputs or computed, data)
    if len(observed) != 1:
        raise SympropError(
            f"A fit has one response, but {listing(observed)} could each be it. Drop the other "
            "columns or equations, or stack the responses in one column."
        )
    return LeftSide(observed[0], Formula((observed[0],)))


def _no_response(names: Sequence[str], data: Data) -> SympropError:
    return SympropError(
        f"The data has no column for the response {listing(names)}. "
        f"{suggestion(names[0], data.names)} Name the left side of the equation after its column."
    )
