"""A forest's trees as flat arrays, and the sums over the leaves that a row reaches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symprop.arrays import Array, blocks
from symprop.core.threads import map_threaded
from symprop.errors import SympropError
from symprop.lazy import cached_property

# From this many rows × trees on, the walk is compiled. NumPy takes about 0.2 s for as many.
COMPILE_FROM = 1_000_000
_VISITS_AT_ONCE = 500_000


def require_intact(intact: object, part: str) -> None:
    if not intact:
        raise SympropError(f"The forest's {part} are damaged. Build it again with from_sklearn.")


def is_array(array: object, dtype: type, *shape: int | None) -> bool:
    """Whether it has this type and shape, where None stands for any length."""
    return (
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True))
    )


def _all_below(indices: Array, limit: int) -> bool:
    return bool(((indices >= 0) & (indices < limit)).all())


def row_blocks(rows: int, trees: int) -> list[slice]:
    return blocks(rows, _VISITS_AT_ONCE // trees)


@dataclass(frozen=True, eq=False)
class Trees:
    """The nodes of all trees. A row goes to the second child if its feature exceeds the threshold.

    Children come after their parent, and a leaf is its own child, so that every walk ends.
    """

    feature_count: int
    roots: Array
    feature: Array
    threshold: Array
    children: Array
    # Leaves × outputs, with the leaves in the order of their nodes.
    values: Array

    def __post_init__(self) -> None:
        # The compiled walk checks no bounds, and these arrays may come from a file.
        require_intact(is_array(self.feature, np.int32, None), "nodes")
        count = len(self.feature)
        require_intact(
            is_array(self.roots, np.int32, None)
            and is_array(self.threshold, np.float32, count)
            and is_array(self.children, np.int32, count, 2)
            and isinstance(self.feature_count, int)
            and len(self.roots) > 1
            and _all_below(self.roots, count)
            and _all_below(self.feature, self.feature_count)
            and _all_below(self.children, count),
            "nodes",
        )
        own, (left, right) = np.arange(count), self.children.T
        is_leaf = (left == own) & (right == own)
        require_intact((is_leaf | (left > own) & (right > own)).all(), "nodes")
        require_intact(
            is_array(self.values, np.float64, int(is_leaf.sum()), None) and self.values.size,
            "leaves",
        )

    def __len__(self) -> int:
        return len(self.roots)

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = self.roots, self.feature, self.threshold, self.children
        return Trees, (self.feature_count, *nodes, self.values)

    @cached_property
    def leaf_of_node(self) -> Array:
        """Each node's number among the leaves, or -1."""
        is_leaf = self.children[:, 0] == np.arange(len(self.children))
        return np.where(is_leaf, np.cumsum(is_leaf) - 1, -1).astype(np.int32)

    @cached_property
    def first_leaves(self) -> Array:
        """The number of each tree's first leaf."""
        return np.searchsorted(np.flatnonzero(self.leaf_of_node >= 0), self.roots)

    @cached_property
    def packed(self) -> Array:
        from symprop.adapters.forests.kernels import pack

        return pack(self.feature, self.threshold, self.children, self.leaf_of_node)

    def worth_compiling(self, rows: int) -> bool:
        return rows * len(self) >= COMPILE_FROM

    def readable(self, design: Array) -> Array:
        """In single precision, as scikit-learn compares it."""
        require_intact(design.shape[1:] == (self.feature_count,), "features")
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(design, dtype=np.float32)

    def leaves(self, design: Array, compiled: bool = False) -> Array:
        """The leaf that each row reaches in each tree."""
        if compiled:
            from symprop.adapters.forests.kernels import find_leaves

            found = np.empty((len(self), len(design)), dtype=np.uint32)
            find_leaves(self.readable(design), self.packed, self.roots, len(self.values), found)
            return found.view(np.int32).T
        flat, children = self.readable(design).ravel(), self.children.ravel()
        reached = np.tile(self.roots, len(design))
        walking, nodes = np.arange(reached.size), reached.astype(np.intp)
        starts = walking // len(self) * self.feature_count
        while walking.size:
            for _ in range(4):
                right = flat[starts + self.feature[nodes]] > self.threshold[nodes]
                nodes = children[2 * nodes + right].astype(np.intp)
            reached[walking] = nodes
            inner = np.flatnonzero(self.leaf_of_node[nodes] < 0)
            walking, nodes, starts = walking[inner], nodes[inner], starts[inner]
        return np.reshape(self.leaf_of_node[reached], (len(design), len(self)))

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
class Votes:
    """Rows × trees: the leaf that a row reaches, and whether that tree counts for the row."""

    leaves: Array
    counted: Array

    @classmethod
    def of_all(cls, leaves: Array) -> Votes:
        return cls(leaves, np.ones(leaves.shape, dtype=bool))

    def __getitem__(self, rows: Array | slice) -> Votes:
        return Votes(self.leaves[rows], self.counted[rows])

    def require_match(self, trees: Trees) -> None:
        require_intact(
            is_array(self.leaves, np.int32, None, len(trees))
            and is_array(self.counted, np.bool_, *self.leaves.shape)
            and _all_below(self.leaves, len(trees.values)),
            "training rows",
        )

    @cached_property
    def counts(self) -> Array:
        return np.asarray(self.counted.sum(axis=1))

    def shares(self, leaf_count: int) -> Any:
        """The sparse matrix of rows × leaves that averages over each row's trees."""
        shares = np.repeat(1 / np.maximum(self.counts, 1), self.counts)
        starts = np.append(0, self.counts.cumsum()).astype(np.int32)
        layout = shares, self.leaves[self.counted], starts
        return sparse.csr_array(layout, shape=(len(self.leaves), leaf_count))

    def spread(self, values: Array) -> tuple[Array, Array]:
        """The trees' mean, and D of rows × outputs × trees, where D·Dᵀ is their covariance."""
        counted, counts = self.counted[:, None, :], self.counts[:, None]
        votes = np.ascontiguousarray(values[self.leaves].transpose(0, 2, 1)) * counted
        mean = votes.cumsum(axis=2)[:, :, -1] / np.maximum(counts, 1)
        scale = counted / np.sqrt(np.maximum(counts - 1, 1))[:, :, None]
        return mean, (votes - mean[:, :, None]) * scale


class Tally(NamedTuple):
    """For each row, over its trees."""

    mean: Array
    covariance: Array
    # The mean of `Leaves.evidence`.
    evidence: Array
    # Σ wᵢ² Sᵢ: the variance that the scatter of the training rows gives the prediction.
    label_noise: Array


@dataclass(frozen=True, eq=False)
class Leaves:
    """What the training rows left in each leaf."""

    # Leaves × columns: sums over training rows, which tell the local size of the errors.
    evidence: Array
    # A sparse matrix, leaf by leaf, of the training rows' weights in each leaf's value.
    starts: Array
    members: Array
    weights: Array
    # Training rows × outputs × outputs: a factor of each one's scatter.
    member_scatter: Array

    def __post_init__(self) -> None:
        require_intact(
            is_array(self.evidence, np.float64, None, None)
            and is_array(self.starts, np.int64, len(self.evidence) + 1)
            and is_array(self.members, np.int32, None)
            and is_array(self.weights, np.float64, len(self.members))
            and is_array(self.member_scatter, np.float64, None, None, None)
            and _all_below(self.members, len(self.member_scatter))
            and self.starts[0] == 0
            and self.starts[-1] == len(self.members)
            and _all_below(self.starts, len(self.members) + 1)
            and (np.diff(self.starts) >= 0).all()
            and (self.weights > 0).all(),
            "leaves",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Leaves, (self.evidence, self.starts, self.members, self.weights, self.member_scatter)

    @property
    def evidence_columns(self) -> int:
        return int(self.evidence.shape[1])

    def require_match(self, trees: Trees) -> None:
        count, outputs = trees.values.shape
        require_intact(
            len(self.evidence) == count and self.member_scatter.shape[1:] == (outputs, outputs),
            "leaves",
        )

    @cached_property
    def matrix(self) -> Any:
        shape = len(self.evidence), len(self.member_scatter)
        return sparse.csr_array((self.weights, self.members, self.starts), shape=shape)

    @cached_property
    def _member_variance(self) -> Array:
        factor = self.member_scatter
        return np.asarray(factor @ factor.mT).reshape(len(factor), factor.shape[1] ** 2)

    @cached_property
    def _sole_member(self) -> Array:
        """For a leaf that holds one training row, that row; otherwise -1 - leaf."""
        codes = -1 - np.arange(len(self.evidence), dtype=np.int32)
        single = np.flatnonzero(np.diff(self.starts) == 1)
        single = single[self.weights[self.starts[single]] == 1]
        codes[single] = self.members[self.starts[single]]
        return codes

    def label_noise(self, votes: Votes) -> Array:
        weights = votes.shares(len(self.evidence)) @ self.matrix
        weights.data **= 2
        return np.reshape(weights @ self._member_variance, (-1, *self.member_scatter.shape[1:]))

    def tally(self, trees: Trees, design: Array, compiled: bool) -> Tally:
        if not compiled:
            votes = Votes.of_all(trees.leaves(design))
            mean, deviations = votes.spread(trees.values)
            evidence = votes.shares(len(self.evidence)) @ self.evidence
            covariance = (deviations[:, :, None] * deviations[:, None]).sum(axis=3)
            return Tally(mean, covariance, evidence, self.label_noise(votes))

        from symprop.adapters.forests.kernels import sum_label_noise, sum_leaves

        rows, count, outputs = len(design), len(trees), trees.values.shape[1]
        sums, shifted = np.zeros((2, outputs, rows))
        products, noise = np.zeros((outputs, outputs, rows)), np.zeros((rows, outputs**2))
        evidence = np.zeros((self.evidence.shape[1], rows))
        codes = np.empty((count, rows), dtype=np.int32)
        sum_leaves(
            *(trees.readable(design), trees.packed, trees.roots, trees.values),
            *(self.evidence, self._sole_member, sums, shifted, products, evidence, codes),
        )
        sum_label_noise(
            codes, self.starts, self.members, self.weights, self._member_variance, noise
        )
        covariance = (products - shifted[:, None] * shifted / count) / (count - 1)
        return Tally(
            sums.T / count,
            covariance.transpose(2, 0, 1),
            evidence.T / count,
            noise.reshape(rows, outputs, outputs) / count**2,
        )
