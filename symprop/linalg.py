"""Small linear algebra, for matrices that may be singular or badly scaled. Leading axes stack."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.lazy import cached_property

_NEGLIGIBLE = 1e-13


def matrix_power(matrix: Array, exponent: float) -> Array:
    """Of a symmetric matrix with entries near 1, on its positive eigenvalues alone."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _NEGLIGIBLE
    powers = np.where(kept, values, 1) ** exponent * kept
    return np.asarray((vectors * powers[..., None, :]) @ vectors.swapaxes(-1, -2))


def orthonormal(matrix: Array) -> Array:
    """The nearest matrix with orthonormal columns, as far as its rank allows."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray((left * (values > 1e-7 * values.max(initial=0))) @ right)


def whitening(factor: Array) -> tuple[Array, Array]:
    """A root G of F·Fᵀ that depends on neither the units nor the choice of F, and G's inverse."""
    scale = abs(factor).max(axis=-1, keepdims=True)
    unit = factor / np.where(scale > 0, scale, 1)
    length = np.linalg.norm(unit, axis=-1, keepdims=True)
    std = scale * length
    inverse = (std > 0) / np.where(std > 0, std, 1)
    if factor.shape[-2] == 1:
        return std, inverse
    unit = unit / np.where(length > 0, length, 1)
    correlation = unit @ unit.swapaxes(-1, -2)
    return (
        std * matrix_power(correlation, 0.5),
        matrix_power(correlation, -0.5) * inverse.swapaxes(-1, -2),
    )


def joint_root(correlation: Array, groups: Sequence[slice]) -> Array:
    """A root of the correlation between groups of variables, each independent within itself.

    Correlations measured on different rows need not be possible together. They give way, so that
    every group stays exactly standard.
    """
    from scipy.linalg import block_diag  # slow to import

    correlation = correlation.copy()
    for group in groups:
        correlation[group, group] = np.eye(group.stop - group.start)
    root = matrix_power(correlation, 0.5)
    repairs = [matrix_power(root[group] @ root[group].T, -0.5) for group in groups]
    return np.asarray(block_diag(*repairs) @ root)


def spans(sizes: Sequence[int], start: int = 0) -> list[slice]:
    ends = start + np.cumsum(sizes, dtype=int)
    return [slice(int(end) - size, int(end)) for size, end in zip(sizes, ends, strict=True)]


def cholesky(covariance: Array) -> Array:
    """The Cholesky factor of each of rows × n × n matrices, which may be singular."""
    lower = np.zeros_like(covariance)
    for j in range(covariance.shape[1]):
        column = covariance[:, j:, j] - (lower[:, j:, :j] * lower[:, j, None, :j]).sum(axis=2)
        pivot = column[:, :1]
        real = pivot > 1e-14 * abs(covariance[:, j, j, None])
        lower[:, j:, j] = column * real / np.sqrt(np.where(real, pivot, 1))
    return lower


def triangular(matrices: Array) -> Array:
    """For each matrix M, the upper triangular R with RᵀR = MᵀM."""
    return np.asarray(np.linalg.qr(matrices, mode="r"))


def unit_columns(matrix: Array) -> Array:
    scaled = matrix / abs(matrix).max(axis=0, initial=1e-300)
    return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=0), 1e-300))


def length(vector: Array) -> float:
    """Without overflow or underflow."""
    return float(_nrm2()(np.ravel(vector))) if np.size(vector) else 0.0


@cache
def _nrm2() -> Any:
    from scipy.linalg.blas import dnrm2  # slow to import

    return dnrm2


def column_lengths(matrix: Array) -> Array:
    """Of one matrix or a stack of them, with 1 for a column of zeros."""
    largest = abs(matrix).max(axis=-2, initial=0)
    largest = np.where(largest > 1e-300, largest, 1)
    lengths = largest * np.linalg.norm(matrix / largest[..., None, :], axis=-2)
    return np.asarray(np.where(lengths > 1e-300, lengths, 1))


def inverse_factor(jacobian: Array, tolerance: float) -> tuple[Array, Array, Array]:
    """F with F·Fᵀ = (JᵀJ)⁻¹, from the SVD of the column-scaled J; J's null space; the scales."""
    steps = 1 / column_lengths(jacobian)
    _, singular, directions = np.linalg.svd(np.linalg.qr(jacobian * steps, mode="r"))
    rank = int((singular > tolerance * singular.max(initial=0)).sum())
    null = directions[rank:].T
    null[np.linalg.norm(null, axis=1) < math.sqrt(tolerance)] = 0  # rounding
    return steps[:, None] * directions[:rank].T / singular[:rank], steps[:, None] * null, steps


class Segments:
    """Sums over the rows that have one code. The codes run from 0, without gaps."""

    def __init__(self, codes: Array, count: int = 0) -> None:
        self.codes, self.sizes = codes, np.bincount(codes, minlength=count)

    @classmethod
    def of(cls, labels: Array) -> Segments:
        """From any numbers."""
        return cls(np.unique(labels, return_inverse=True)[1])

    @cached_property
    def first_rows(self) -> Array:
        return np.asarray(np.unique(self.codes, return_index=True)[1])

    def split(self, columns: Array) -> Any:
        """A sparse matrix in which each segment has its own copy of these columns."""
        from scipy import sparse  # slow to import

        count, width = columns.shape
        places = (self.codes[:, None] * width + np.arange(width)).ravel()
        layout = columns.ravel(), places, np.arange(count + 1) * width
        return sparse.csr_array(layout, shape=(count, len(self.sizes) * width))

    @cached_property
    def _adder(self) -> Any:
        return self.split(np.ones((len(self.codes), 1))).T

    def sum(self, rows: Array) -> Array:
        return np.asarray(self._adder @ rows)

    def products(self, a: Array, b: Array) -> Array:
        """aᵀ·b within each segment."""
        return np.reshape(self.split(a).T @ b, (len(self.sizes), a.shape[1], b.shape[1]))

    def times(self, columns: Array, matrices: Array) -> Array:
        """Each row times its segment's matrix."""
        return np.asarray(self.split(columns) @ matrices.reshape(-1, matrices.shape[2]))

    def lie_within(self, other: Segments) -> bool:
        return bool((other.codes == other.codes[self.first_rows][self.codes]).all())

    def orthonormal(self, columns: Array) -> Array:
        """Columns with the same span in each segment, and zeros where that has a lower rank."""
        squares, axes = np.linalg.eigh(self.products(columns, columns))
        is_real = squares > 1e-11 * np.maximum(squares[:, -1:], 1e-6 * squares.max())
        scales = is_real / np.sqrt(np.where(is_real, squares, 1))
        return self.times(columns, axes * scales[:, None, :])

    def projected(self, columns: Array, basis: Array) -> Array:
        """The columns' part in the span of an `orthonormal` basis, in each segment."""
        return self.times(basis, self.products(basis, columns))


def least_misfit(slopes: Array, residuals: Array) -> float:
    """The length of the residuals after a least-squares step."""
    slopes = slopes / column_lengths(slopes)
    return length(residuals - slopes @ np.linalg.lstsq(slopes, residuals)[0])


def inverted(matrices: Array) -> Array:
    """Inverses, with NaN for a matrix that is singular in any units of its rows and columns."""
    if matrices.shape[1] == 1:
        return np.where((matrices != 0) & np.isfinite(matrices), 1 / matrices, np.nan)
    rows, columns = np.ones_like(matrices[:, :, :1]), np.ones_like(matrices[:, :1])
    for _ in range(8):  # Ruiz's equilibration
        sizes = abs(matrices / rows / columns)
        rows *= np.sqrt(sizes.max(axis=2, keepdims=True))
        columns *= np.sqrt(sizes.max(axis=1, keepdims=True))
    scaled = matrices / rows / columns
    usable = np.asarray(np.isfinite(scaled).all(axis=(1, 2)))
    usable[usable] = np.linalg.slogdet(scaled[usable])[0] != 0
    inverses = np.full_like(matrices, np.nan)
    inverses[usable] = np.linalg.inv(scaled[usable])
    # The spectral radius of |A⁻¹||A| is the condition number in the best units (Bauer, 1963).
    doubtful = np.flatnonzero(abs(inverses).max(axis=(1, 2)) > 1e12)
    products = np.nan_to_num(abs(inverses[doubtful]) @ abs(scaled[doubtful]))
    inverses[doubtful[abs(np.linalg.eigvals(products)).max(axis=1) > 1e13]] = np.nan
    return np.asarray(inverses / rows.transpose(0, 2, 1) / columns.transpose(0, 2, 1))
