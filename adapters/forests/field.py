"""A forest's epistemic error, which rows share through their leaves and trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from symprop.adapters.forests.calibration import Calibration
from symprop.adapters.forests.trees import Leaves, Votes
from symprop.adapters.means.trees import Trees, row_blocks
from symprop.adapters.pipelines.basis import Basis
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.noise import Field
from symprop.core.threads import map_threaded

# Up to this many sums over the rows are each gathered in a table of all leaves.
_FEW_SUMS = 4
_ROWS_PER_TASK = 100_000


@dataclass(eq=False)
class ForestError(Field):
    """Loadings on each training row's scatter, through the leaf weights, and on each tree.

    The trees' deviations sum to zero, which leaves the sum of their variables to the attenuation.
    With `training_votes`, its one feature is the number of a training row, seen out of bag.
    """

    basis: Basis
    trees: Trees
    leaves: Leaves
    calibration: Calibration
    training_votes: Votes | None = None

    def __post_init__(self) -> None:
        self.output_count = self.trees.values.shape[1]
        self.rank = len(self.leaves.member_scatter) * self.output_count + len(self.trees)

    def loadings(self, columns: Sequence[Array]) -> Array:
        each = sparse.eye_array(len(columns[0]) * self.output_count)
        return self.project(columns, each).reshape(-1, self.output_count, self.rank)

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        compiled = self.trees.worth_compiling(len(columns[0]))
        if compiled and weights.shape[0] <= _FEW_SUMS and self.training_votes is None:
            on_members, on_trees, bias = self._few_sums(columns, weights.toarray())
        else:
            on_members, on_trees, bias = self._many_sums(columns, weights.tocsc(), compiled)
        flat = on_members.reshape(len(on_trees), self.rank - len(self.trees))
        on_trees *= np.sqrt(self.calibration.tree_share)
        return np.hstack([flat, on_trees + bias[:, None] / np.sqrt(len(self.trees))])

    def _reached(self, columns: Sequence[Array], rows: slice, compiled: bool) -> Array:
        design = self.basis.transform(as_matrix([column[rows] for column in columns]))
        return self.trees.leaves(design, compiled)

    def _many_sums(
        self, columns: Sequence[Array], weights: Any, compiled: bool
    ) -> tuple[Array, ...]:
        trees, leaves, count = self.trees, self.leaves, self.output_count
        on_members = np.zeros((weights.shape[0], len(leaves.member_scatter), count))
        on_trees, bias = np.zeros((len(on_members), len(trees))), np.zeros(len(on_members))
        for rows in row_blocks(len(columns[0]), len(trees)):
            if self.training_votes is None:
                votes = Votes.of_all(self._reached(columns, rows, compiled))
            else:
                votes = self.training_votes[columns[0][rows].astype(int)]
            shares, (mean, deviations) = votes.shares(len(trees.values)), votes.spread(trees.values)
            for output in range(count):
                part = weights[:, rows.start * count + output : rows.stop * count : count].tocsr()
                members = (part @ shares @ leaves.matrix).tocoo()
                scatter = leaves.member_scatter[members.col, output]
                on_members[members.row, members.col] += members.data[:, None] * scatter
                on_trees += part @ deviations[:, output]
                bias += part @ self.calibration.attenuation(mean)[:, output]
        return on_members, on_trees, bias

    def _few_sums(self, columns: Sequence[Array], weights: Array) -> tuple[Array, ...]:
        """Loadings are linear in the leaves, so the weight that reaches each leaf is enough."""
        trees, count = self.trees, self.output_count
        weights = weights.reshape(len(weights), -1, count)

        def weight_in_leaves(task: slice) -> Array:
            own, some = [column[task] for column in columns], weights[:, task]
            totals = np.zeros((len(weights), count, len(trees.values)))
            for rows in row_blocks(some.shape[1], len(trees)):
                reached = self._reached(own, rows, compiled=True).T.astype(np.intp).ravel()
                for which, output in zip(*np.nonzero(some[:, rows].any(axis=1)), strict=True):
                    each = np.tile(some[which, rows, output], len(trees))
                    totals[which, output] += np.bincount(reached, each, len(trees.values))
            return totals

        tasks = blocks(weights.shape[1], _ROWS_PER_TASK)
        totals: Any = 0
        for some in blocks(len(tasks), 16):
            totals = sum(map_threaded(weight_in_leaves, tasks[some]), totals)
        members = totals.reshape(-1, len(trees.values)) @ self.leaves.matrix / len(trees)
        members = members.reshape(len(weights), count, len(self.leaves.member_scatter))
        votes = np.einsum("sol,lo->sl", totals, trees.values - trees.values.mean(axis=0))
        votes = np.add.reduceat(votes, trees.first_leaves, axis=1)
        return (
            np.einsum("som,moz->smz", members, self.leaves.member_scatter),
            (votes - votes.mean(axis=1, keepdims=True)) / np.sqrt(len(trees) - 1),
            np.einsum("sol,lo->s", totals, self.calibration.attenuation(trees.values)) / len(trees),
        )
