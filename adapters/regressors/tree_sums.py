"""Boosted trees and forests as flat arrays, which predict without the library that grew them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symprop.adapters.regressors.dense import ACTIVATIONS
from symprop.adapters.regressors.functions import MeanFunction
from symprop.arrays import Array, blocks
from symprop.lazy import cached_property
from symprop.records import (
    COUNT,
    ArrayOf,
    Record,
    Text,
    floats,
    register,
    require,
    require_below,
)

_VISITS_AT_ONCE = 200_000
# A node's number and a category make one key: node·CATEGORY_LIMIT + category.
CATEGORY_LIMIT = 2**31
PRECISIONS = ("double", "single features", "single")


@dataclass(frozen=True, eq=False)
class TreeSum(MeanFunction):
    """activation(start + the values of the leaves that a row reaches).

    A row goes to a node's second child if its feature exceeds the threshold. A node without a
    threshold tests a category instead: those in `second_categories` go to the second child.
    """

    column_count: int
    roots: Array
    feature: Array
    threshold: Array
    # Nodes × 2. Children come after their parent, and a leaf is its own child.
    children: Array
    gap_goes_second: Array
    second_categories: Array  # sorted keys
    # Nodes × outputs, with zeros at the inner nodes.
    leaf_values: Array
    start: Array
    # scikit-learn's classic trees round the features to float32, and XGBoost its sums as well.
    precision: str
    activation: str = "identity"

    is_smooth = False

    def widths(self) -> tuple[int, int]:
        return self.column_count, len(self.start)

    @cached_property
    def is_leaf(self) -> Array:
        return np.asarray(self.children[:, 0] == np.arange(len(self.children)))

    def values(self, design: Array) -> Array:
        kind = np.float32 if self.precision == "single" else np.float64
        if self.precision != "double":
            with np.errstate(over="ignore"):
                design = design.astype(np.float32).astype(float)
        sums = np.empty((len(design), len(self.start)))
        for rows in blocks(len(design), _VISITS_AT_ONCE // len(self.roots)):
            parts = self.leaf_values[self._leaves(design[rows])].astype(kind)
            parts[0] += self.start.astype(kind)
            sums[rows] = parts.cumsum(axis=0)[-1]  # tree by tree, so that it rounds as they do
        return ACTIVATIONS[self.activation][0](sums, 0)

    def _leaves(self, design: Array) -> Array:
        """Trees × rows: the leaf that each row reaches."""
        reached = np.repeat(self.roots.astype(np.intp), len(design))
        walking = np.flatnonzero(~self.is_leaf[reached])
        while walking.size:
            nodes = reached[walking]
            value, threshold = (
                design[walking % len(design), self.feature[nodes]],
                self.threshold[nodes],
            )
            second, gaps = value > threshold, np.isnan(value)
            if (tested := np.isnan(threshold) & ~gaps).any():
                codes = value[tested].clip(-1, CATEGORY_LIMIT - 1).astype(np.int64)
                second[tested] = np.isin(
                    nodes[tested] * CATEGORY_LIMIT + codes, self.second_categories
                )
            second[gaps] = self.gap_goes_second[nodes[gaps]]
            reached[walking] = nodes = self.children[nodes, second.astype(np.intp)]
            walking = walking[~self.is_leaf[nodes]]
        return reached.reshape(len(self.roots), len(design))


def _check(trees: TreeSum) -> None:
    count = len(trees.children)
    require(len(trees.roots), "it has no trees")
    require_below(trees.roots, count, "a root")
    require_below(trees.children, count, "a child")
    require_below(trees.feature, trees.column_count, "a feature")
    descends = (trees.children > np.arange(count)[:, None]).all(axis=1)
    require((trees.is_leaf | descends).all(), "its nodes do not form trees")


register(
    Record(
        "tree sum",
        "mean function",
        TreeSum,
        {
            "column_count": COUNT,
            "roots": ArrayOf("int32", None),
            "feature": ArrayOf("int32", "nodes"),
            "threshold": floats("nodes", gaps=True),
            "children": ArrayOf("int32", "nodes", 2),
            "gap_goes_second": ArrayOf("bool", "nodes"),
            "second_categories": ArrayOf("int64", None),
            "leaf_values": floats("nodes", "outputs"),
            "start": floats("outputs"),
            "precision": Text(*PRECISIONS),
            "activation": Text("identity", "exp", "logistic"),
        },
        check=_check,
    )
)
