"""What the training rows left in a forest's leaves, and its sums over a new row's leaves."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symprop.adapters.means.trees import Trees
from symprop.arrays import Array
from symprop.lazy import cached_property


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
    # With many outputs, a covariance for each leaf is too large. `evidence` then has no columns,
    # and that of each training row is summed when it is needed.
    votes: Votes | None = None
    row_evidence: Array | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Leaves, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _rows_in_leaves(self) -> Any:
        assert self.votes
        return self.votes.shares(len(self.evidence)).sign().T.tocsr()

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
        if self.votes or not compiled:
            votes = Votes.of_all(trees.leaves(design, compiled))
            mean, deviations = votes.spread(trees.values)
            shares = votes.shares(len(self.evidence))
            if self.votes:
                evidence = shares @ self._rows_in_leaves @ self.row_evidence
            else:
                evidence = shares @ self.evidence
            covariance = deviations @ deviations.mT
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
        members = self.starts, self.members, self.weights, self._member_variance
        sum_label_noise(codes, *members, noise)
        covariance = (products - shifted[:, None] * shifted / count) / (count - 1)
        noise = noise.reshape(rows, outputs, outputs) / count**2
        return Tally(sums.T / count, covariance.transpose(2, 0, 1), evidence.T / count, noise)
