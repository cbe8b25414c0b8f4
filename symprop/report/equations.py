"""A model's definitions as equations."""

from __future__ import annotations

from collections.abc import Mapping, Sized

from symprop.nodes.base import Node
from symprop.printing.escaping import in_html
from symprop.report.mathematics import MATHML

MOST_EQUATIONS = 40


def is_equation(node: Node) -> bool:
    """Whether it is computed from other nodes, rather than given."""
    return not node.declares_value


def equations_html(nodes: Mapping[str, Node]) -> str:
    equations = [(name, node) for name, node in nodes.items() if is_equation(node)]
    blocks = [
        '<div style="margin:.5em 0;padding:.2em 0;overflow-x:auto;overflow-y:hidden">'
        '<math displaystyle="true" style="font-size:115%">'
        f"{MATHML.signs['='].join(node.typeset(name, MATHML))}</math></div>"
        for name, node in equations[:MOST_EQUATIONS]
    ]
    return "\n".join([*blocks, *(f"<p>{in_html(note)}</p>" for note in more(equations))])


def more(items: Sized, most: int = MOST_EQUATIONS) -> list[str]:
    """The note for a list that is cut short, if it is."""
    return [f"… and {len(items) - most:,} more."] * (len(items) > most)
