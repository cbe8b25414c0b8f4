"""A directed graph in columns, left to right, after Sugiyama, Tagawa and Toda (1981)."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

import networkx as nx
import numpy as np

Edge: TypeAlias = tuple[Hashable, Hashable]

_GAP_ACROSS, _GAP_DOWN = 0.75, 0.16  # inches, like every length here
_LEAST_SPAN = 2.6  # of all gaps together, so that a small graph is not cramped
_SWEEPS = 6


class Box(NamedTuple):
    x: float  # of its centre
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class _Crossing:
    """Room for a long edge to pass between the nodes of a column."""

    edge: Edge
    column: int


class Layout(NamedTuple):
    boxes: dict[Hashable, Box]
    # For each edge, its start, the places where it crosses a column, and its end.
    routes: dict[Edge, list[Box]]
    width: float
    height: float


def lay_out(
    sizes: Mapping[Hashable, tuple[float, float]], thicknesses: Mapping[Edge, float]
) -> Layout:
    """From each node's width and height, and each edge's thickness. The middle is at y = 0."""
    graph = nx.DiGraph()
    graph.add_nodes_from(sizes)
    graph.add_edges_from(thicknesses)
    # Each node stands as late as it can, next to what uses it.
    columns: list[list[Hashable]] = list(nx.topological_generations(graph.reverse()))[::-1]
    column_of = {node: place for place, column in enumerate(columns) for node in column}
    heights = {node: height + _GAP_DOWN for node, (_, height) in sizes.items()}
    paths: dict[Edge, list[Hashable]] = {}
    for edge, thickness in thicknesses.items():
        start, end = edge
        crossings = [_Crossing(edge, c) for c in range(column_of[start] + 1, column_of[end])]
        for crossing in crossings:
            columns[crossing.column].append(crossing)
            heights[crossing] = thickness + _GAP_DOWN / 2
        paths[edge] = [start, *crossings, end]
    y = _heights(columns, heights, (link for path in paths.values() for link in pairwise(path)))
    gap = max(_GAP_ACROSS, _LEAST_SPAN / max(len(columns) - 1, 1))
    boxes, left = {}, 0.0
    for column in columns:
        width = max(sizes[node][0] for node in column if node in sizes)
        for node in column:
            boxes[node] = Box(left + width / 2, y[node], *sizes.get(node, (width, 0.0)))
        left += width + gap
    routes = {edge: [boxes[node] for node in path] for edge, path in paths.items()}
    height = 2 * max(abs(y[node]) + heights[node] / 2 for node in y)
    return Layout({node: boxes[node] for node in sizes}, routes, left - gap, height)


def _heights(
    columns: list[list[Hashable]], heights: Mapping[Hashable, float], links: Iterable[Edge]
) -> dict[Hashable, float]:
    """Sweep to and fro, moving each node towards the mean of its neighbours."""
    from scipy.optimize import isotonic_regression

    graph = nx.DiGraph(list(links))
    graph.add_nodes_from(heights)
    y: dict[Hashable, float] = {}

    def place(column: list[Hashable], wanted: Mapping[Hashable, float]) -> None:
        """As near to where they are wanted as they can stand without touching."""
        column.sort(key=wanted.__getitem__)
        room = np.array([heights[node] for node in column])
        packed = room.cumsum() - room / 2
        shifts = isotonic_regression([wanted[node] for node in column] - packed).x
        y.update(zip(column, packed + shifts, strict=True))

    for column in columns:
        place(column, dict.fromkeys(column, 0.0))
    for neighbours, order in [(graph.succ, columns[::-1]), (graph.pred, columns)] * _SWEEPS:
        for column in order:
            place(column, {n: fmean(y[m] for m in neighbours[n] or [n]) for n in column})
    top = min(y[node] - heights[node] / 2 for node in y)
    bottom = max(y[node] + heights[node] / 2 for node in y)
    return {node: float((top + bottom) / 2 - own) for node, own in y.items()}
