"""Choosing measurements one at a time, each to remove the most variance that the others leave.

The targets and the measurements are linear in the same independent standard variables z. Measuring
H·z with noise of covariance A removes C·S⁻¹·Cᵀ from the targets' covariance, where S = H·Hᵀ + A,
and C is their covariance with the measurement. That does not depend on the value measured.
"""

from collections.abc import Iterator

import numpy as np

from symprop.arrays import Array, blocks

# What is left of a measurement's variance below this share of its first value is rounding.
_ROUNDING = 1e-11


def choose(
    targets: Array, measured: Array, noise: Array, is_usable: Array, count: int
) -> Iterator[tuple[int, float]]:
    """Yield each candidate chosen, and the variance that it removes, summed over the targets.

    `targets` holds loadings on z, as rows × variables. `measured` holds them as candidates ×
    outputs × variables, and `noise` is candidates × outputs × outputs. It changes those two.
    """
    size, width, rank = measured.shape
    if len(targets) > rank:  # the sum needs only TᵀT, which this triangle keeps
        targets = np.asarray(np.linalg.qr(targets, mode="r"))
    measured[~is_usable], noise[~is_usable] = 0, 0
    # Each output is scaled to a variance of 1, so that its unit does not matter.
    own = measured @ measured.mT + noise
    deviations = np.sqrt(np.einsum("coo->co", own))
    scale = 1 / np.where(deviations > 0, deviations, np.inf)
    own *= scale[:, :, None] * scale[:, None, :]
    measured *= scale[:, :, None]
    flat = measured.transpose(1, 0, 2).reshape(width * size, rank)  # as they lie in memory
    with_targets = (flat @ targets.T).reshape(width, size, -1).transpose(1, 0, 2)
    # Every measurement's covariance with those already chosen, once these are whitened.
    explained = np.empty((size * width, 0))
    is_free = is_usable.copy()
    for _ in range(count):
        whiten = _inverse_root(own)
        gains = np.einsum("cio,coi->c", whiten.mT @ whiten, with_targets @ with_targets.mT)
        best = int(np.argmax(np.where(is_free, gains, -np.inf)))
        is_free[best] = False
        yield best, float(gains[best])

        rows = slice(best, None, size)
        shared = (flat @ flat[rows].T - explained @ explained[rows].T) @ whiten[best].T
        explained = np.hstack([explained, shared])
        shared, learned = (
            shared.reshape(width, size, width).swapaxes(0, 1),
            whiten[best] @ with_targets[best],
        )
        for some in blocks(size, 1000):
            with_targets[some] -= shared[some] @ learned
        own -= shared @ shared.mT


def _inverse_root(covariances: Array) -> Array:
    """For each matrix S, a W whose WᵀW is the pseudo-inverse of S."""
    variances, directions = np.linalg.eigh(covariances)
    lengths = np.sqrt(np.where(variances > _ROUNDING, variances, np.inf))
    return np.asarray(directions.mT / lengths[:, :, None])
