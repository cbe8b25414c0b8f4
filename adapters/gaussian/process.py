"""The posterior of a Gaussian process, and its joint errors at many rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from symprop.adapters.gaussian.kernels import Kernel
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.noise import Field
from symprop.joint.training_rows import row_hashes
from symprop.linalg import spans, triangular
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
            solved = linalg.solve_triangular(self.factor, near.T, lower=True, check_finite=False)
            return np.asarray(solved.T)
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
        first = np.unique(row_hashes(rows), return_index=True)[1]
        distinct = rows[first] if len(rows) else process.points[:1]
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


class ProcessError(Field):
    """Errors that follow Gaussian processes. No finite basis serves all rows: see `basis_for`."""

    rank = 0
    # Whether a last column of `sizes` is a bias, on one variable for all rows.
    has_bias = False

    @abstractmethod
    def processes(self, features: Array) -> list[tuple[Process, Array, Array]]:
        """Return each process, these rows as its points, and the columns of `sizes` that it has."""

    @abstractmethod
    def sizes(self, features: Array) -> Array:
        """Return rows × outputs × columns. Each column multiplies a standardised process."""

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return square_factor(self.sizes(as_matrix(columns)))

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.basis_for(columns).loadings(columns)

    def basis_for(self, columns: Sequence[Array]) -> Field:
        found = self.processes(as_matrix(columns))
        return Spanned(self, [(Span.over(process, rows), own) for process, rows, own in found])


def square_factor(sizes: Array) -> Array:
    """Return rows × outputs × outputs, with the same products."""
    if sizes.shape[1] == 1:
        return np.asarray(np.hypot.reduce(abs(sizes), axis=2, keepdims=True))
    return sizes if sizes.shape[1] == sizes.shape[2] else triangular(sizes.mT).mT


class Spanned(Field):
    """Its variables are one span for each column of the error's `sizes`, and then any bias."""

    def __init__(self, error: ProcessError, parts: Sequence[tuple[Span, Array]]) -> None:
        self.error, self.parts, self.output_count = error, parts, error.output_count
        ranks = np.ones(self.output_count + error.has_bias, dtype=int)
        for span, columns in parts:
            ranks[columns] = span.rank
        self.places, self.rank = spans(ranks.tolist()), int(ranks.sum())
        self.bias_variables = (self.rank - 1,) if error.has_bias else ()

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return self.error.row_factor(columns)

    def _by_column(self, features: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Each column's variables, its loadings, and what multiplies these in each output."""
        sizes, processes = self.error.sizes(features), self.error.processes(features)
        for (span, _), (_, rows, columns) in zip(self.parts, processes, strict=True):
            unit = span.loadings(rows)
            yield from ((self.places[column], unit, sizes[:, :, column]) for column in columns)
        if self.error.has_bias:
            yield self.places[-1], np.ones((len(features), 1)), sizes[:, :, -1]

    def loadings(self, columns: Sequence[Array]) -> Array:
        loadings = np.zeros((len(columns[0]), self.output_count, self.rank))
        for place, unit, sizes in self._by_column(as_matrix(columns)):
            loadings[:, :, place] = sizes[:, :, None] * unit[:, None]
        return loadings

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        weights, count = sparse.csc_array(weights), self.output_count
        projected = np.zeros((weights.shape[0], self.rank))
        for rows in blocks(len(columns[0]), 2048):
            features = as_matrix([column[rows] for column in columns])
            part = weights[:, rows.start * count : rows.stop * count]
            entries = np.arange(part.shape[1])
            for place, unit, sizes in self._by_column(features):
                by_row = sparse.csr_array((sizes.ravel(), (entries, entries // count)))
                projected[:, place] += part @ by_row @ unit
        return projected


def _check(process: Process) -> None:
    require(process.points.size, "it has no training rows")
    require(not process.is_cholesky or min(process.factor.diagonal()) > 0, "its factor is singular")
    process.kernel.check_width(process.points.shape[1])


store(Process, "process", points="points, axes", factor="points, points", check=_check)
