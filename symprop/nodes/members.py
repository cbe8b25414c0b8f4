"""The members of a correlated group as nodes."""

import hashlib
from dataclasses import replace

import numpy as np

from symprop.errors import SympropError, listing
from symprop.inputs.correlated import Correlated
from symprop.nodes.base import Node
from symprop.nodes.values import InputNode


def member_nodes(group: Correlated) -> dict[str, InputNode]:
    """Return each member's node by its name."""
    alone = [
        InputNode(distribution, group.source, member)
        for member, distribution in enumerate(group.members.values())
    ]
    shapes = [shape for node in alone for shape in node.shapes()]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise SympropError(
            f"The members of {group.source.label!r} have the shapes {listing(set(shapes))}, "
            "which do not broadcast. Give them equally long arrays."
        ) from None
    for name, node in zip(group.members, alone, strict=True):
        if np.broadcast_shapes(*node.shapes()) != shape and node.distribution.per_row is None:
            raise SympropError(
                f"{name!r} has fewer elements than the shape {shape} of its group "
                f"{group.source.label!r}, so it is unclear which errors are correlated. Give every "
                "member that shape, or set per_row on all of them."
            )
    return {
        name: InputNode(node.distribution, node.source, node.member, shape)
        for name, node in zip(group.members, alone, strict=True)
    }


def correlated_parts(group: Correlated, name: str) -> list[Node]:
    """Return the members as the parts of one name, such as "Z.real" and "Z.imag"."""
    # The name is part of the identity, as for a single distribution.
    identity = hashlib.sha256(f"{group.source.identity} {name!r}".encode()).hexdigest()[:32]
    members = tuple(f"{name}.{member}" for member in group.members)
    source = replace(group.source, identity=identity, subjects=(name,), members=members)
    return [replace(node, source=source) for node in member_nodes(group).values()]
