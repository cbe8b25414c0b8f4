"""Values within a model's text, such as x = 5.0(1) mm, told apart from formulas."""

import re
from collections.abc import Mapping

import numpy as np

from symprop.core.formula.formula import NAME_PATTERN
from symprop.errors import SympropError
from symprop.inputs.notation import Stated, read_value
from symprop.nodes.base import Node
from symprop.nodes.values import ConstantNode, InputNode
from symprop.units.unit import parse_unit

# A comment, or the text up to the end of an equation.
_STATEMENT = re.compile(r"#[^\n]*|(?:`[^`\n]*`|[^;\n#])++")
_ASSIGNMENT = re.compile(
    rf"[\s\ufeff]*(?:(?P<name>{NAME_PATTERN})|`(?P<quoted>[^`]+)`)\s*=(?P<text>[-+−(\s]*[\d.].*)"
)
# Arithmetic that goes on after what looks like a value: 1+-2/x, or 1+-2 m + c.
_LONGER_FORMULA = re.compile(r"\+-[\d.eE+\-\s)]*+/|\s[-+]\s.*[^\W\d]|\bif\b")


def exact_node(name: str, stated: Stated) -> ConstantNode:
    unit = parse_unit(stated.unit, repr(name)) if stated.unit else None
    return ConstantNode(np.array(stated.value), unit=unit)


def value_node(name: str, text: str) -> Node | None:
    """The node for text that is wholly a value with an uncertainty or a unit, or else None."""
    stated = read_value(text, f"The value of {name!r}")
    if stated is None or _LONGER_FORMULA.search(text):
        return None
    if not stated.is_exact:
        return InputNode.named(name, stated.as_input())
    try:
        return exact_node(name, stated) if stated.unit else None
    except SympropError:
        if re.fullmatch(r"[\w.\s]*", text, re.ASCII):
            return None  # as in "2 x", which lacks its operator
        raise


def split_values(text: str) -> tuple[str, list[tuple[str, Node]]]:
    """Take the uncertain values out of equations. The other lines keep their positions."""
    values: list[tuple[str, Node]] = []

    def without_value(statement: re.Match[str]) -> str:
        if match := _ASSIGNMENT.fullmatch(statement[0]):
            name = match["name"] or match["quoted"]
            stated = read_value(match["text"], f"The value of {name!r}")
            # An exact "F = 2 m" is more often a product without its sign than two metres.
            if stated and not stated.is_exact and (node := value_node(name, match["text"])):
                values.append((name, node))
                return " " * len(statement[0])
        return statement[0]

    return _STATEMENT.sub(without_value, text), values


def require_no_lost_product(from_text: Mapping[str, Node], nodes: Mapping[str, Node]) -> None:
    """y="2 m" is two metres, unless it leaves the model's own m without a use."""
    for name, node in from_text.items():
        unit = node.unit.text if isinstance(node, ConstantNode) and node.unit else name
        is_rival = unit != name and unit in nodes and nodes[unit].declares_value
        if is_rival and not any(unit in other.arguments for other in nodes.values()):
            raise SympropError(
                f"In {name} = {node!r}, {unit!r} may be the unit or the model's own {unit!r}. "
                "Write a product with *, or spell the unit out."
            )
