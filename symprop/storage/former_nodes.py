"""The records in which symprop 0.1 wrote a fit's response. Each is read as a `FittedNode`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symprop.fitting.node import SETTING, FittedNode
from symprop.fitting.response import FittedEquation, check_equation
from symprop.fitting.scatter import ScatterSetting
from symprop.nodes.base import Node
from symprop.nodes.declared_units import Declared
from symprop.records import NOT_NEGATIVE, TEXT, ListOf, Maybe, Record, Ref, register


class _ResponseNode(FittedNode):
    """A fit's response whose features are still to be found: see `with_features`."""


def _response_node(setting: ScatterSetting, **equation: Any) -> FittedNode:
    model = FittedEquation(features=(), **equation)
    check_equation(model)
    return _ResponseNode(model, 0, setting)


def _guarded_node(response: FittedNode, **guards: Any) -> FittedNode:
    return replace(response, model=replace(response.model, **guards))  # type: ignore[type-var]


def with_features(nodes: Mapping[str, Node], declared: Mapping[str, Declared]) -> dict[str, Node]:
    """Give each former response its features: what it uses from outside its own fit."""

    def is_inside(name: str) -> bool:
        is_fitted = name in nodes and name in declared and declared[name].fitted
        return is_fitted and not isinstance(nodes[name], FittedNode)

    def completed(node: FittedNode) -> FittedNode:
        names = list(dict.fromkeys(node.model.arguments(0)))
        for name in names:
            if is_inside(name):
                names += [used for used in nodes[name].arguments if used not in names]
        features = tuple(name for name in names if not is_inside(name))
        model = replace(node.model, features=features)  # type: ignore[type-var]
        return FittedNode(model, 0, node.setting)

    return {
        name: completed(node) if isinstance(node, _ResponseNode) else node
        for name, node in nodes.items()
    }


register(
    Record(
        "response node",
        "node",
        FittedNode,
        {
            "right": Ref("node"),
            "left": Ref("left side"),
            "scatter": Ref("source"),
            "deviation": Maybe(NOT_NEGATIVE),
            "setting": SETTING,
        },
        build=_response_node,
        superseded=True,
    ),
    Record(
        "guarded node",
        "node",
        FittedNode,
        {
            "response": Ref("response node"),
            "features": ListOf(TEXT, "features"),
            "ranges": Ref("ranges", "features"),
            "naming": Ref("naming"),
        },
        {"features": "ranged"},
        build=_guarded_node,
        superseded=True,
    ),
)
