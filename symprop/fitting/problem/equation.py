"""What is to be fitted: a model, its parameters, and the nodes that the data observes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from symprop.arrays import is_complex
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, Step
from symprop.core.formula.parser import parse_equations, parse_formula
from symprop.core.formula.statements import Equation, with_rates
from symprop.core.formula.symbolic import from_sympy
from symprop.errors import SympropError, listing, suggestion
from symprop.fitting.problem.left_side import LeftSide
from symprop.inputs.base import Input
from symprop.lazy import cached_property
from symprop.model import Model
from symprop.nodes.base import Defines, Node
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.formula import FormulaNode
from symprop.nodes.text import split_values
from symprop.nodes.values import ConstantNode


@dataclass(frozen=True, eq=False)
class FitEquation:
    """`nodes` lacks the parameters, and holds the right side under each response's name."""

    nodes: dict[str, Node]
    lefts: tuple[LeftSide, ...]
    parameters: tuple[str, ...]

    @classmethod
    def read(
        cls, model: Any, parameters: Sequence[str], data: Data | None, inputs: Sequence[str] = ()
    ) -> FitEquation:
        """Without data, the response is the model's one output, and none of the `inputs`."""
        nodes, transformed = _nodes_and_left_sides(model, [*parameters, *inputs], data)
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
        equation = cls(
            nodes, tuple(_left_sides(nodes, transformed, parameters, data)), tuple(parameters)
        )
        for name in equation.inputs if data else ():
            # A single number among the data is a constant, which the fit keeps.
            if data and name in data.names and name not in nodes and _is_scalar(data[name]):
                nodes[name] = as_node(name, data[name])
        return equation

    @property
    def responses(self) -> tuple[str, ...]:
        return tuple(left.response for left in self.lefts)

    @property
    def response(self) -> str:
        """The first, if there are several."""
        return self.lefts[0].response

    def by_parts(self, formula: Formula) -> Formula:
        """Return a formula with abs(z) written in the parts of z, for each complex response z."""
        steps: list[Step] = []
        for step in formula.steps:
            name = steps[-1] if step is functions.ABS else None
            if isinstance(name, str) and {*part_columns(name)} <= {*self.responses}:
                steps[-1:] = *part_columns(name), functions.HYPOT
            else:
                steps.append(step)
        return Formula(tuple(steps))

    def upstream_of(self, left: LeftSide) -> set[str]:
        """All names that one equation uses, directly or not, and its response."""
        return {*reached_from(self.nodes, left.formula.names)}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the equation uses, besides the response."""
        used = [
            *Model(self.nodes).inputs,
            *(n for left in self.lefts for n in left.other_names if n not in self.nodes),
        ]
        return tuple(name for name in dict.fromkeys(used) if name not in self.parameters)

    def __str__(self) -> str:
        return "; ".join(f"{left.formula} = {self.nodes[left.response]!r}" for left in self.lefts)


def reached_from(
    nodes: Mapping[str, Node], names: Iterable[str], stop: Collection[str] = ()
) -> list[str]:
    """Return these names and all that their nodes use, without following those in `stop`."""
    found = list(dict.fromkeys(names))
    for name in found:
        if name in nodes and name not in stop:
            found += [used for used in nodes[name].arguments if used not in found]
    return found


def part_columns(name: str) -> tuple[str, str]:
    return f"{name}_real", f"{name}_imag"


def split_complex(model: Any, data: Data) -> tuple[Any, Data, dict[str, Node]]:
    """Return the model and data with two real responses for each complex one, and their join."""
    names = [name for name in data.names if is_complex(data[name])]
    if not names:
        return model, data, {}
    nodes = dict(Model(*(model if isinstance(model, list | tuple) else [model]))._as_nodes())
    columns, joins = {name: data.raw[name] for name in data.names}, {}
    for name in (name for name in names if name in nodes):
        (real, imag), curve, values = part_columns(name), f"{name}_curve", columns.pop(name)
        nodes = {
            curve if n == name else n: node.renamed({name: curve}) for n, node in nodes.items()
        }
        for part, function in (real, "real"), (imag, "imag"):
            nodes[part] = FormulaNode(parse_formula(f"{function}(z)").renamed({"z": curve}))
            columns[part] = np.where(
                np.isnan(values), np.nan, getattr(np, function)(np.asarray(values))
            )
        joins[name] = FormulaNode(parse_formula("a + 1j*b").renamed({"a": real, "b": imag}))
    if not joins:
        return model, data, {}
    split = Data(columns, copy=True)
    split.align(data.index, "the data")
    return nodes, split, dict(joins)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, Input):
        return not value.names and not any(getattr(p, "ndim", 0) for p in value.parameters.values())
    if isinstance(value, Defines):
        return not any(value._as_node().shapes())
    return isinstance(value, int | float | np.number | np.ndarray) and np.ndim(value) == 0


def _is_number(node: Node) -> bool:
    return isinstance(node, ConstantNode | FormulaNode) and node.declares_value


def _pieces(model: Any) -> Iterator[Any]:
    for part in model if isinstance(model, list | tuple) else [model]:
        if isinstance(part, str):
            equations, values = split_values(part)
            yield from (*parse_equations(equations), *({name: node} for name, node in values))
        elif isinstance(part, sympy.Eq):
            yield Equation(from_sympy(part.lhs), from_sympy(part.rhs))
        else:
            yield part


def _nodes_and_left_sides(
    model: Any, taken: Sequence[str], data: Data | None
) -> tuple[dict[str, Node], list[LeftSide]]:
    """The nodes, and the left sides that are more than a name."""
    parts, transformed = [], []
    for piece in with_rates(_pieces(model)):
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
    lefts, rights = [], []
    for formula, right in transformed:
        response = _response_in(formula, {*taken, *right.names, *plain._as_nodes()}, data)
        lefts.append(LeftSide.solved_for(response, formula))
        rights.append({response: FormulaNode(right)})
    return dict((Model(plain, *rights) if rights else plain)._as_nodes()), lefts


def _response_in(left: Formula, taken: Collection[str], data: Data | None) -> str:
    """The first name on the left that has no other part to play."""
    free = [name for name in left.names if name not in taken]
    if data:
        columns = [name for name in free if name in data.names and not _is_scalar(data[name])]
        if free and not columns:
            raise _no_response(free, data.names)
        free = columns
    if not free:
        raise SympropError(
            f"The left side {str(left)!r:.80} has no response. It needs a column of the data "
            "that is neither defined nor used on the right."
        )
    return free[0]


def _left_sides(
    nodes: dict[str, Node],
    transformed: list[LeftSide],
    parameters: Sequence[str],
    data: Data | None,
) -> list[LeftSide]:
    """Of each computed name that is a column and depends on a parameter."""
    lefts = {left.response: left for left in transformed}
    computed = [n for n, node in nodes.items() if node.arguments and n not in node.arguments]
    if not (computed or lefts):
        raise SympropError(
            "The model has no equation to fit. Write one such as 'y = a + b*x', with the "
            "response on its left side only."
        )
    observed = [name for name in computed if data and name in data.names]
    if not (observed or lefts):
        observed = [name for name in Model(nodes).outputs if name in computed]
        if data or not observed:
            raise _no_response(observed or computed, data.names if data else ())
    moved = [name for name in observed if {*parameters} & {*reached_from(nodes, [name])}]
    fitted = [*dict.fromkeys([*lefts, *moved])] or observed[:1]
    if len(fitted) > 1 and not data:
        raise SympropError(
            f"A regressor has one response, but {listing(fitted)} could each be it. Drop the "
            "other equations, or use fit, which takes several."
        )
    for name in lefts:
        if users := [
            other for other in fitted if other != name and name in reached_from(nodes, [other])
        ]:
            raise SympropError(
                f"{users[0]!r} uses {name!r}, whose equation has a formula on its left. Define "
                f"the curve under another name, and use that name in both equations."
            )
    return [lefts.get(name) or LeftSide(name, Formula((name,))) for name in fitted]


def _no_response(names: Sequence[str], columns: Sequence[str]) -> SympropError:
    return SympropError(
        f"The data has no column for the response {listing(names)}. "
        f"{suggestion(names[0], columns)} Name the left side of the equation after its column."
    )
