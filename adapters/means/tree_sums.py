"""Boosted trees and forests as flat arrays, which predict without the library that grew them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symprop.adapters.means.dense import ACTIVATIONS
from symprop.adapters.means.functions import MeanFunction
from symprop.adapters.means.trees import Trees, row_blocks
from symprop.adapters.pipelines.basis import without_codes
from symprop.arrays import Array
from symprop.records import Text, store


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
        kind, sums = (
            np.float32 if self.rounds_sums else np.float64,
            np.empty((len(design), len(self.start))),
        )
        for rows in row_blocks(len(design), len(self.trees)):
            parts = self.trees.values[self.trees.leaves(design[rows]).T].astype(kind)
            parts[0] += self.start.astype(kind)
            sums[rows] = parts.cumsum(axis=0)[-1]  # tree by tree, so that it rounds as they do
        return ACTIVATIONS[self.activation][0](sums, 0)


store(
    TreeSum,
    "tree sum",
    "mean function",
    trees="outputs",
    start="outputs",
    activation=Text("identity", "exp", "logistic"),
)
