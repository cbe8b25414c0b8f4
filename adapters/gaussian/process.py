"""The posterior of a Gaussian process, and its joint errors at many rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from symprop.adapters.gaussian.kernels import Kernel
from symprop.arrays import Array
from symprop.joint.training_rows import row_hashes
from symprop.records import require, store

# Errors shared between rows are exact up to this many distinct rows. Of more rows, half as many
# are pivots, and what those leave unexplained is shared by the rows nearest to one pivot.
EXACT_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Process:
    """The covariance is k(x, x′) − (F·k)ᵀ(F·k′), for the kernel k between a row and `points`."""

    kernel: Kernel
    points: Array
    # Lower triangular: F, or else the Cholesky factor F⁻¹, which keeps more digits without noise.
    factor: Array
    is_cholesky: bool

    def near(self, rows: Array) -> Array:
        """Return k, as rows × points."""
        return self.kernel.between(rows, self.points)

    def explained(self, near: Array) -> Array:
        """Return F·k for each row."""
        if self.is_cholesky:
            return np.asarray(
                linalg.solve_triangular(self.factor, near.T, lower=True, check_finite=False).T
            )
        return np.asarray(linalg.blas.dtrmm(1.0, self.factor.T, near.T, trans_a=1).T)

    def variance(self, rows: Array, explained: Array) -> Array:
        prior = self.kernel.variance(rows, noisy=False)
        return np.asarray(np.maximum(prior - np.einsum("ij,ij->i", explained, explained), 0))


class Span:
    """A process's error over its standard deviation, as a regression on its values at pivots."""

    def __init__(self, process: Process, candidates: Array, is_exact: bool) -> None:
        self.process = process
        explained = process.explained(process.near(candidates))
        covariance = process.kernel.between(candidates, candidates) - explained @ explained.T
        # The posterior is a difference from the prior, and has no digits below this.
        floor = 1e-13 * process.kernel.variance(candidates, noisy=False).max()
        lower, order, rank, _ = linalg.lapack.dpstrf(covariance, tol=floor, lower=1)
        kept = order[: max(rank, 1)] - 1
        self.pivots, self.explained = candidates[kept], explained[kept]
        self.lower = np.tril(lower[:rank, :rank]) if rank else np.ones((1, 1))
        self.spare = 0 if is_exact else len(kept)
        self.rank = len(kept) + self.spare

    @classmethod
    def over(cls, process: Process, rows: Array) -> Span:
        rows = rows[np.isfinite(rows).all(axis=1)]
        # In the order of their hashes, the first rows are a random sample.
        distinct = (
            rows[np.unique(row_hashes(rows), return_index=True)[1]]
            if len(rows)
            else process.points[:1]
        )
        is_exact = len(distinct) <= EXACT_POINTS
        return cls(process, distinct if is_exact else distinct[: EXACT_POINTS // 2], is_exact)

    def loadings(self, rows: Array) -> Array:
        """Return rows × rank, where each row has the length 1."""
        process = self.process
        explained = process.explained(process.near(rows))
        between = process.kernel.between(self.pivots, rows) - self.explained @ explained.T
        spanned = linalg.solve_triangular(self.lower, between, lower=True, check_finite=False).T
        if self.spare:
            missed = process.variance(rows, explained) - np.einsum("ij,ij->i", spanned, spanned)
            nearest = (between / np.linalg.norm(self.lower, axis=1)[:, None]).argmax(axis=0)
            spanned = np.hstack([spanned, np.zeros((len(rows), self.spare))])
            spanned[np.arange(len(rows)), self.spare + nearest] = np.sqrt(np.maximum(missed, 0))
        return np.asarray(spanned / np.maximum(np.linalg.norm(spanned, axis=1), 1e-150)[:, None])


def _check(process: Process) -> None:
    require(process.points.size, "it has no training rows")
    require(
        not process.is_cholesky or (process.factor.diagonal() > 0).all(), "its factor is singular"
    )
    process.kernel.check_width(process.points.shape[1])


store(Process, "process", points="points, axes", factor="points, points", check=_check)
