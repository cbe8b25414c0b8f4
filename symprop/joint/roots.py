"""Square roots of covariance matrices that may be singular. Leading axes are rows."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from symprop.arrays import Array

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
    correlation = correlation.copy()
    for group in groups:
        correlation[group, group] = np.eye(group.stop - group.start)
    root = matrix_power(correlation, 0.5)
    repairs = [matrix_power(root[group] @ root[group].T, -0.5) for group in groups]
    return np.asarray(block_diag(*repairs) @ root)


def spans(sizes: Sequence[int], start: int = 0) -> list[slice]:
    ends = start + np.cumsum(sizes, dtype=int)
    return [slice(int(end) - size, int(end)) for size, end in zip(sizes, ends, strict=True)]
