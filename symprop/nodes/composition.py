"""Users' parts and values to named nodes, and the graph that those form."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import networkx as nx
import numpy as np
import sympy

from symprop.arrays import as_floats, index_of, is_complex
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_equations, parse_formula
from symprop.core.formula.statements import (
    Dosing,
    Equation,
    InitialValue,
    Rate,
    Solve,
    as_rate,
    with_rates,
)
from symprop.core.formula.symbolic import from_sympy
from symprop.errors import SympropError, SympropWarning, listing, warn
from symprop.inputs.base import Input
from symprop.inputs.correlated import Correlated
from symprop.nodes.base import COMPLEX, REAL, Compound, Declares, Defines, Node, gathered
from symprop.nodes.complex_parts import part_names
from symprop.nodes.formula import FormulaNode
from symprop.nodes.rate import rate_nodes
from symprop.nodes.solve import SolveNode
from symprop.nodes.text import require_no_lost_product, split_values, value_node
from symprop.nodes.values import ConstantNode, InputNode, member_nodes
from symprop.units.unit import split_quantity

MAX_NODES = 1_000_000


def compose(parts: Iterable[Any], keywords: Mapping[str, Any]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}

    def define(name: str, node: Node) -> None:
        earlier = nodes.setdefault(name, node)
        if earlier is not node and not earlier.same_as(node):
            raise SympropError(
                f"{name!r} is defined twice, as {earlier!r:.200} and as {node!r:.200}. Keep one, "
                "or use .replace() to redefine it, or .rename() if they are two quantities."
            )
        if len(nodes) > MAX_NODES:
            raise SympropError(f"A model holds at most {MAX_NODES:,} nodes. Use arrays for rows.")

    pieces = with_rates(piece for part in parts for piece in _pieces(part))
    rates = dict(
        rate_nodes([own for own in pieces if isinstance(own, Rate | InitialValue | Dosing)])
    )
    for piece in pieces:
        if isinstance(piece, Rate):
            define(piece.state, rates[piece.state])
        elif not isinstance(piece, InitialValue | Dosing):
            for name, node in _definitions(piece):
                define(name, node)
    # A keyword's formula may use another keyword, so its names count too.
    formulas = {key: as_node(key, v) for key, v in keywords.items() if isinstance(v, str)}
    for name, value in as_typed({**keywords, **formulas}, {**nodes, **formulas}).items():
        define(name, as_node(name, value))
    require_no_lost_product(formulas, nodes)
    _require_pi_unambiguous(nodes)
    return nodes


def as_typed(keywords: Mapping[str, Any], nodes: Mapping[str, Node]) -> dict[str, Any]:
    """Python turns the keyword µ (micro) into μ (mu). Match it to the name in the formulas."""
    if not keywords:
        return {}
    used = {*nodes, *(argument for node in nodes.values() for argument in node.arguments)}
    typed = {unicodedata.normalize("NFKC", name): name for name in sorted(used)}
    return {
        name if name in used else typed.get(name, name): value for name, value in keywords.items()
    }


def as_node(name: Any, value: Any) -> Node:
    if not isinstance(name, str) or not name:
        raise SympropError(f"A node's name must be text, but got {name!r:.60}.")
    if isinstance(value, Node):
        return value
    value = gathered(value)
    if isinstance(value, Compound):
        return value._as_named_node(name, as_node)
    if isinstance(value, Defines):
        return value._as_node()
    if isinstance(value, Input):
        return InputNode.named(name, value)
    if isinstance(value, Declares | Correlated):
        raise SympropError(
            f"{name!r} is given a {type(value).__name__}, which names its own nodes. "
            "Pass it without a keyword, as in Model(part, ...)."
        )
    if isinstance(value, str) and (stated := value_node(name, value)):
        return stated
    if isinstance(value, str | sympy.Basic):
        try:
            return FormulaNode(
                parse_formula(value) if isinstance(value, str) else from_sympy(value)
            )
        except SympropError as error:
            raise SympropError(f"In the formula of {name!r}: {error}") from None
    if is_complex(value):
        raise SympropError(
            f"The value of {name!r} must be real numbers, but got {value!r:.60}. For a complex "
            "quantity, write Complex(real, imag)."
        )
    magnitude, unit = split_quantity(value)
    constant = as_floats(magnitude, f"The value of {name!r}")
    if isinstance(value, tuple) and constant.shape == (2,):
        warn(
            SympropWarning,
            f"{name!r} = {value!r:.60} is taken as two exact rows. For a value with its "
            "uncertainty, write Normal(value, std). For two rows, a list hides this warning.",
        )
    if constant.ndim == 0 and np.isnan(constant):
        raise SympropError(f"The value of {name!r} is missing ({value!r}). Give a number.")
    return ConstantNode(constant, index_of(value), unit=unit)


def _pieces(part: Any) -> list[Any]:
    """Text as its statements, since a rate may find its initial value in another part."""
    if not isinstance(part, str):
        return [part]
    equations, values = split_values(part)
    return [*({name: node} for name, node in values), *parse_equations(equations)]


def _definitions(part: Any) -> Iterator[tuple[str, Node]]:
    if isinstance(part, Equation):
        if rate := as_rate(part):
            raise SympropError(
                f"The rate {part.left} has no initial value. Add one, as in {rate.state}(0) = 1."
            )
        yield _defined_name(part.left), FormulaNode(part.right)
    elif isinstance(part, Solve):
        yield part.unknown, SolveNode(*part)
    elif isinstance(part, sympy.Eq):
        name = _defined_name(from_sympy(part.lhs))
        yield name, as_node(name, part.rhs)
    elif isinstance(part, Declares):
        yield from part._as_nodes().items()
    elif isinstance(part, Correlated):
        yield from member_nodes(part).items()
    elif isinstance(part, Mapping):
        for key, value in part.items():
            yield _key_name(key), as_node(_key_name(key), value)
    elif isinstance(part, nx.DiGraph):
        yield from _graph_definitions(part)
    else:
        raise SympropError(
            f"A model cannot be made of {part!r:.80}. Give equation text, a sympy.Eq, a Model, "
            "a Result, a Correlated, a dict or a networkx.DiGraph; give a single node a name, "
            "as in x=..., and wrap a scikit-learn estimator in from_sklearn."
        )


def _key_name(key: Any) -> Any:
    return key.name if isinstance(key, sympy.Symbol) else key


def _graph_definitions(graph: Any) -> Iterator[tuple[str, Node]]:
    for key, attributes in graph.nodes.items():
        name, definition = _key_name(key), attributes.get("definition")
        node = None if definition is None else as_node(name, definition)
        unused = {_key_name(tail) for tail in graph.pred[key]} - {*(node.arguments if node else ())}
        if unused:
            raise SympropError(
                f"The graph has an edge from {listing(unused)} to {name!r}, but the 'definition' "
                f"of {name!r} does not use it. Correct the definition, or remove the edge."
            )
        if node:
            yield name, node


def _defined_name(left: Formula) -> str:
    name = left.steps[-1]
    if not isinstance(name, str):
        raise SympropError(
            f"The left side of an equation must be a name, but is {str(left)!r:.80}. Solve the "
            "equation for one name, put solve x in (low, high): before it, or quote an unusual "
            "name in `backticks`."
        )
    return name


def _require_pi_unambiguous(nodes: Mapping[str, Node]) -> None:
    if "pi" not in nodes:
        return
    for name, node in nodes.items():
        held = [node.formula] if isinstance(node, FormulaNode) else []
        if isinstance(node, InputNode):
            held = [p for p in node.distribution.parameters.values() if isinstance(p, Formula)]
        if name != "pi" and any(functions.PI in formula.steps for formula in held):
            raise SympropError(
                f"The model defines 'pi', but in the formula of {name!r} pi is the constant. "
                "Remove the definition, or write `pi` in backticks to use it."
            )


def value_kinds(nodes: Mapping[str, Node], order: Iterable[str]) -> dict[str, str]:
    """Return the names that are complex or tables. Raise where one is used as a real number."""
    if all(node.is_real for node in nodes.values()):
        return {}
    # An implicit node is real, and comes before the formulas that it uses.
    kinds = {name: REAL for name, node in nodes.items() if node.implicit}
    for name in sorted((name for name in order if name in nodes), key=kinds.__contains__):
        kinds[name] = nodes[name].value_kind(name, kinds)
    for name in kinds:
        for part in part_names(name) if kinds[name] == COMPLEX else ():
            if part in nodes:
                raise SympropError(
                    f"{part!r} is already a part of the complex {name!r}. Rename it."
                )
    return {name: kind for name, kind in kinds.items() if kind != REAL}
