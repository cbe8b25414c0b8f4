"""The one table of trees, for forests and boosters alike. It needs none of their libraries."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from symprop.adapters.means.dense import ACTIVATIONS
from symprop.adapters.means.functions import MeanFunction
from symprop.adapters.pipelines.basis import without_codes
from symprop.arrays import Array, blocks
from symprop.core.threads import map_threaded
from symprop.lazy import cached_property
from symprop.records import ArrayOf, Text, gappy, require, require_below, store

# A node's number and a category make one key: node·CATEGORY_LIMIT + category.
CATEGORY_LIMIT = 2**31
# From this many rows × trees on, the walk is compiled. NumPy takes about 0.2 s for as many.
COMPILE_FROM = 1_000_000
_VISITS_AT_ONCE = 500_000


def row_blocks(rows: int, trees: int) -> list[slice]:
    return blocks(rows, _VISITS_AT_ONCE // trees)


@dataclass(frozen=True, eq=False)
class Trees:
    """The nodes of all trees. A row goes to the second child if its feature exceeds the threshold.

    Children come after their parent, and a leaf is its own child, so that every walk ends. A node
    without a threshold tests a category: those in `second_categories` go to the second child.
    """

    feature_count: int
    roots: Array
    feature: Array
    threshold: Array
    children: Array
    gap_goes_second: Array
    second_categories: Array  # sorted keys
    # Leaves × outputs, with the leaves in the order of their nodes.
    values: Array
    # To single precision, as scikit-learn's classic trees and XGBoost do.
    rounds_features: bool

    def __len__(self) -> int:
        return len(self.roots)

    def __reduce__(self) -> tuple[Any, ...]:
        return Trees, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def leaf_of_node(self) -> Array:
        """Each node's number among the leaves, or -1."""
        is_leaf = self.children[:, 0] == np.arange(len(self.children))
        return np.where(is_leaf, np.cumsum(is_leaf) - 1, -1).astype(np.int32)

    @cached_property
    def packed(self) -> Array:
        """Four words for each node: its threshold's bits, its feature and its two children."""
        # Features are compared in single precision, so a threshold rounded down splits alike.
        rounded = self.threshold.clip(-3e38, 3e38).astype(np.float32)
        threshold = np.where(rounded > self.threshold, np.nextafter(rounded, -np.inf), rounded)
        # Nothing exceeds a leaf's threshold, so its second child is free to hold its number.
        is_leaf, (left, right) = self.leaf_of_node >= 0, self.children.T
        bits = np.where(is_leaf, np.float32(np.inf), threshold).view(np.int32)
        words = bits, self.feature, left, np.where(is_leaf, self.leaf_of_node, right)
        return np.column_stack(words).view(np.uint32).ravel()

    def worth_compiling(self, rows: int) -> bool:
        return rows * len(self) >= COMPILE_FROM

    def readable(self, design: Array) -> Array:
        """In the precision in which it is compared."""
        assert design.shape[1:] == (self.feature_count,)
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(design, dtype=np.float32 if self.rounds_features else float)

    def leaves(self, design: Array, compiled: bool = False) -> Array:
        """Return the leaf that each row reaches in each tree. The compiled walk is for forests."""
        if compiled:
            from symprop.adapters.forests.kernels import find_leaves

            found = np.empty((len(self), len(design)), dtype=np.uint32)
            find_leaves(self.readable(design), self.packed, self.roots, len(self.values), found)
            return found.view(np.int32).T
        flat, children = self.readable(design).ravel(), self.children.ravel()
        reached = np.tile(self.roots, len(design))
        walking, nodes = np.arange(reached.size), reached.astype(np.intp)
        starts = walking // len(self) * self.feature_count
        is_plain = not (np.isnan(flat).any() or self._tests_categories)
        while walking.size:
            for _ in range(4):
                tested = flat[starts + self.feature[nodes]]
                right = tested > self.threshold[nodes] if is_plain else self._second(tested, nodes)
                nodes = children[2 * nodes + right].astype(np.intp)
            reached[walking] = nodes
            inner = np.flatnonzero(self.leaf_of_node[nodes] < 0)
            walking, nodes, starts = walking[inner], nodes[inner], starts[inner]
        return np.reshape(self.leaf_of_node[reached], (len(design), len(self)))

    @cached_property
    def _tests_categories(self) -> bool:
        return bool(np.isnan(self.threshold[self.leaf_of_node < 0]).any())

    def _second(self, values: Array, nodes: Array) -> Array:
        second, gaps = values > self.threshold[nodes], np.isnan(values)
        if (tested := np.isnan(self.threshold[nodes]) & ~gaps).any():
            codes = values[tested].astype(float).clip(-1, CATEGORY_LIMIT - 1).astype(np.int64)
            second[tested] = np.isin(nodes[tested] * CATEGORY_LIMIT + codes, self.second_categories)
        return np.where(gaps, self.gap_goes_second[nodes], second)

    def predict(self, design: Array) -> Array:
        """Rows × outputs."""
        compiled = self.worth_compiling(len(design))

        def of_block(rows: slice) -> Array:
            sums = np.zeros((rows.stop - rows.start, self.values.shape[1]))
            for leaves in self.leaves(design[rows], compiled).T:
                sums += self.values.take(leaves, axis=0)
            return sums / len(self)

        return np.concatenate(map_threaded(of_block, row_blocks(len(design), len(self))))


@dataclass(frozen=True, eq=False)
class TreeSum(MeanFunction):
    """activation(start + the values of the leaves that a row reaches)."""

    trees: Trees
    start: Array
    # To single precision, as XGBoost does.
    rounds_sums: bool = False
    activation: str = "identity"
    # The numbers that stand for a missing feature, besides NaN.
    gap_codes: tuple[float, ...] = ()

    is_smooth = False

    def widths(self) -> tuple[int, int]:
        return self.trees.feature_count, len(self.start)

    def values(self, design: Array) -> Array:
        design = without_codes(design, self.gap_codes)
        kind = np.float32 if self.rounds_sums else np.float64
        sums = np.empty((len(design), len(self.start)))
        for rows in row_blocks(len(design), len(self.trees)):
            parts = self.trees.values[self.trees.leaves(design[rows]).T].astype(kind)
            parts[0] += self.start.astype(kind)
            sums[rows] = parts.cumsum(axis=0)[-1]  # tree by tree, so that it rounds as they do
        return ACTIVATIONS[self.activation][0](sums, 0)


def _check(trees: Trees) -> None:
    """Every walk must end, and stay within the arrays: the compiled one checks no bounds."""
    own, (left, right) = np.arange(len(trees.feature)), trees.children.T
    is_leaf, roots = (left == own) & (right == own), trees.roots
    require(len(roots) and roots[0] == 0 and (np.diff(roots) > 0).all(), "its roots are not sorted")
    require_below([roots.max(), trees.children.max(initial=0)], len(own), "a node")
    require_below(trees.feature, trees.feature_count, "a feature")
    require((is_leaf | (left > own) & (right > own)).all(), "a child comes before its parent")
    require(trees.values.size and len(trees.values) == is_leaf.sum(), "its leaves are miscounted")


store(
    Trees,
    "trees",
    roots=ArrayOf("int32", "trees"),
    feature=ArrayOf("int32", "nodes"),
    threshold=gappy("nodes"),
    children=ArrayOf("int32", "nodes", 2),
    gap_goes_second=ArrayOf("bool", "nodes"),
    second_categories=ArrayOf("int64", None),
    values="leaves, outputs",
    check=_check,
)
store(
    TreeSum,
    "tree sum",
    "mean function",
    trees="outputs",
    start="outputs",
    activation=Text("identity", "exp", "logistic"),
)
