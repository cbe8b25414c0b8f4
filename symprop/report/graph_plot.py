"""The graph as a picture: its structure, or the flow of variance through it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import networkx as nx
import numpy as np

from symprop.arrays import Array
from symprop.core.source import KINDS
from symprop.errors import SympropError
from symprop.fitted.model import FittedNode
from symprop.nodes.base import Node
from symprop.nodes.systems import Arrangement
from symprop.nodes.values import ConstantNode, EstimateNode, InputNode
from symprop.printing.palette import GREY, INK, KIND_COLOURS, colour_of, tint
from symprop.report.canvas import LITERAL, axes, colour_legend, label, percent, set_title
from symprop.report.flow import variance_flow
from symprop.report.layout import Box, Edge, Layout, lay_out
from symprop.report.rows import valid_rows

if TYPE_CHECKING:
    from symprop.model import Model
    from symprop.results.estimate import Estimate

MOST_ROWS = 1000
MOST_NODES, MOST_COLUMNS, MOST_IN_A_COLUMN = 40, 7, 14
_FULL_RIBBON, _THINNEST_RIBBON = 0.42, 0.012  # inches
_FONT_SIZE = 9
_ROLE_COLOURS = {
    **{kind: tint(KIND_COLOURS[kind], 0.35) for kind in KINDS},
    "fitted": tint(KIND_COLOURS["both"], 0.35),
    "earlier result": tint("#009E73", 0.35),
    "data or constant": tint(GREY, 0.25),
}


class _Look(NamedTuple):
    text: str
    fill: str

    def size(self, least_height: float = 0) -> tuple[float, float]:
        lines = self.text.split("\n")
        return 0.22 + 0.078 * max(map(len, lines)), max(0.12 + 0.16 * len(lines), least_height)


def plot_flow(estimate: Estimate, ax: Any) -> Any:
    # A row without a result may have one along a single way, and must not count there either.
    sample = valid_rows(estimate, MOST_ROWS) if estimate.shape else estimate
    flow = variance_flow(sample)
    largest = max(sum(shares.values()) for shares in flow.edges.values())
    scale = _FULL_RIBBON / max(largest, 1)
    thickness = {
        edge: max(scale * sum(shares.values()), _THINNEST_RIBBON)
        for edge, shares in flow.edges.items()
    }
    looks, sizes = {}, {}
    for key, station in flow.stations.items():
        fill = "white" if station.kind is None else tint(colour_of(station.kind), 0.35)
        carried = percent(sum(station.shares.values()))
        looks[key] = _Look(f"{label(station.name, 24)}\n{carried}", fill)
        sides = (sum(t for edge, t in thickness.items() if edge[end] == key) for end in (0, 1))
        sizes[key] = looks[key].size(max(sides) + 0.06)
    layout = lay_out(sizes, thickness)
    ax = _draw_boxes(ax, layout, looks)
    for edge, route in _ported(layout, thickness).items():
        x, y = _track(route)
        edge_y, whole = y + thickness[edge] / 2, sum(flow.edges[edge].values())
        for kind, share in flow.edges[edge].items() if whole else [("", 1.0)]:
            if own := thickness[edge] * share / (whole or 1):
                style = {"color": colour_of(kind), "alpha": 0.7, "linewidth": 0}
                ax.fill_between(x, edge_y - own, edge_y, **style)
                edge_y = edge_y - own
    set_title(ax, f"Flow of variance to {label(estimate.name, 30)}")
    notes = ["Shares of the variance, at first order."]
    if sample.shape:
        notes.append(f"Averaged over {math.prod(sample.shape):,} rows.")
    if max(sum(station.shares.values()) for station in flow.stations.values()) > 1.005:
        notes.append("Flows above 100% partly cancel.")
    if flow.skipped:
        notes.append(f"{flow.skipped:,} nodes are not drawn.")
    kinds = [kind for kind in KINDS if any(shares[kind] for shares in flow.edges.values())]
    _footer(ax, notes, {kind: KIND_COLOURS[kind] for kind in kinds})
    return ax


def plot_model(model: Model, ax: Any) -> Any:
    if not model._graph:
        raise SympropError("The model is empty, so there is nothing to draw. Give it an equation.")
    # The picture runs one way, so each system is drawn before the formulas within it.
    graph, systems = model.graph, Arrangement(model._graph)
    graph.remove_edges_from([edge for edge in graph.edges if systems.is_backward(*edge)])
    shown = _nearest_the_outputs(graph)
    roles = {name: _role(model._nodes.get(name)) for name in shown}
    looks: dict[Hashable, _Look] = {
        name: _Look(label(name, 24), _ROLE_COLOURS.get(role, "white"))
        for name, role in roles.items()
    }
    # The empty tuple stands for all the nodes that there is no room for.
    edges = [(a if a in roles else (), b) for b in shown for a in graph.pred[b]]
    hidden = len(model._graph) - len(shown)
    if hidden:
        looks[()] = _Look(f"{hidden:,} more", "white")
    layout = lay_out({key: look.size() for key, look in looks.items()}, dict.fromkeys(edges, 0.0))
    ax = _draw_boxes(ax, layout, looks)
    for route in layout.routes.values():
        x, y = _track(route)
        ax.plot(x, y, color=GREY, linewidth=0.9, zorder=1)
        ax.fill(x[-1] - np.array([0, 0.09, 0.09]), y[-1] + np.array([0, 0.04, -0.04]), color=GREY)
    _footer(ax, [], {role: own for role, own in _ROLE_COLOURS.items() if role in roles.values()})
    return ax


def _role(node: Node | None) -> str:
    if node is None or isinstance(node, ConstantNode):
        return "data or constant"
    if isinstance(node, InputNode):
        return node.source.kind
    if isinstance(node, EstimateNode):
        return "earlier result"
    return "fitted" if isinstance(node, FittedNode) else ""


def _nearest_the_outputs(graph: Any) -> list[str]:
    shown: dict[str, int] = {}
    crowd: Counter[int] = Counter()
    for column, names in enumerate(nx.topological_generations(graph.reverse(copy=False))):
        for name in names:
            leads_on = not column or any(user in shown for user in graph.succ[name])
            has_room = len(shown) < MOST_NODES and crowd[column] < MOST_IN_A_COLUMN
            if leads_on and has_room and column < MOST_COLUMNS:
                shown[name] = column
                crowd[column] += 1
    return list(shown)


def _draw_boxes(ax: Any, layout: Layout, looks: Mapping[Hashable, _Look]) -> Any:
    width, height = max(layout.width, 4.4) + 0.1, layout.height + 0.1
    ax = axes(ax, (width + 0.1, height + 0.9))
    from matplotlib.patches import FancyBboxPatch

    # On a caller's smaller axes, the text shrinks with its boxes.
    room = ax.get_position(original=True).size * ax.figure.bbox.size / ax.figure.dpi
    font_size = _FONT_SIZE * min(1, 1.3 * room[0] / width, 1.9 * room[1] / height)
    for key, box in layout.boxes.items():
        corner = box.x - box.width / 2, box.y - box.height / 2
        shape = "round,pad=0,rounding_size=0.04"
        patch = ax.add_patch(FancyBboxPatch(corner, box.width, box.height, boxstyle=shape))
        patch.set(facecolor=looks[key].fill, edgecolor=GREY, linewidth=0.8, zorder=2)
        centred = {"ha": "center", "va": "center", "size": font_size, "color": INK}
        ax.text(box.x, box.y, looks[key].text, **centred, **LITERAL)
    ax.set(xlim=(-0.05, width - 0.05), ylim=(-height / 2, height / 2), xticks=[], yticks=[])
    ax.set_frame_on(False)
    return ax


def _footer(ax: Any, notes: list[str], colours: Mapping[str, str]) -> None:
    text = "\n".join(" ".join(notes[start : start + 2]) for start in range(0, len(notes), 2))
    ax.set_xlabel(text, loc="left", size=8, color="#555555", labelpad=20, **LITERAL)
    below = {"loc": "upper left", "bbox_to_anchor": (0, 0), "borderaxespad": 0, "borderpad": 0.2}
    colour_legend(ax, colours, ncols=len(colours), columnspacing=1, **below)


def _ported(layout: Layout, thickness: Mapping[Edge, float]) -> dict[Edge, list[Box]]:
    """Ribbons that meet one side of a box are stacked there, in the order that they lie in."""
    routes = {edge: list(route) for edge, route in layout.routes.items()}
    for end, neighbour in [(0, 1), (-1, -2)]:
        for key, box in layout.boxes.items():
            meeting = [edge for edge in routes if edge[end] == key]
            y = box.y - sum(thickness[edge] for edge in meeting) / 2
            for edge in sorted(meeting, key=lambda edge: layout.routes[edge][neighbour].y):
                routes[edge][end] = box._replace(y=y + thickness[edge] / 2)
                y += thickness[edge]
    return routes


def _track(route: list[Box]) -> tuple[Array, Array]:
    """A smooth line that leaves each box level, and meets the next one level."""
    along = np.linspace(0, 1, 30)
    eased = along**2 * (3 - 2 * along)
    x = [np.linspace(a.x + a.width / 2, b.x - b.width / 2, along.size) for a, b in pairwise(route)]
    return np.concatenate(x), np.concatenate(
        [a.y + (b.y - a.y) * eased for a, b in pairwise(route)]
    )
