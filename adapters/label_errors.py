"""`y_cov`: the training labels' own error, which is no part of a new specimen's scatter."""

from typing import Any

import numpy as np

from symprop.adapters.pipelines.link import Link
from symprop.arrays import Array, as_floats
from symprop.errors import FitWarning, SympropError, warn
from symprop.joint.roots import matrix_power, whitening


def read_label_covariance(y_cov: Any, rows: int, count: int) -> Array | None:
    """Rows × outputs × outputs, from any form that `from_sklearn` takes."""
    if y_cov is None:
        return None
    given = as_floats(y_cov, "y_cov")
    if given.shape in ((rows, count, count), (count, count)):
        matrices = given.reshape(-1, count, count)
    elif given.shape in ((), (count,), (rows, count)) or (count == 1 and given.shape == (rows,)):
        variances = given.reshape(-1, count if given.ndim else 1)
        matrices = np.where(np.eye(count, dtype=bool), variances[:, :, None], 0.0)
    else:
        raise SympropError(
            f"y_cov has the shape {given.shape}, and y has {rows} rows of {count} outputs. Give "
            f"covariances of shape {(rows, count, count)} or {(count, count)}, or variances of "
            f"shape {(rows, count)} or {(count,)}."
        )
    _require(np.isfinite(matrices).all(axis=(1, 2)), matrices, "is missing or infinite")
    variances = matrices.diagonal(axis1=1, axis2=2)
    _require((variances >= 0).all(axis=1), matrices, "has a negative variance")
    stds = np.sqrt(np.where(variances > 0, variances, 1))
    correlations = matrices / stds[:, :, None] / stds[:, None, :]
    symmetric = abs(correlations - correlations.transpose(0, 2, 1)).max(axis=(1, 2)) < 1e-6
    possible = np.linalg.eigvalsh(correlations)[:, 0] > -1e-6
    _require(symmetric & possible, matrices, "is not a symmetric, possible covariance")
    return np.broadcast_to(matrices, (rows, count, count))


def _require(good: Any, matrices: Array, fault: str) -> None:
    if not good.all():
        row = int(np.argmin(good))
        where = f" in row {row}" if len(good) > 1 else ""
        raise SympropError(
            f"y_cov {fault}{where}: {matrices[row].tolist()!r:.100}. Correct it, or leave such "
            "rows out of the training."
        )


def mean_label_covariance(y_cov: Array, Y: Array, link: Link, weights: Array | None) -> Array:
    """On the last step's scale, and at weight 1. `Y` holds the labels as the user has them."""
    if type(link) is not Link:
        steps = 1e-4 * np.sqrt(y_cov.diagonal(axis1=1, axis2=2))
        slopes = np.zeros_like(y_cov)
        for output, unit in enumerate(np.eye(Y.shape[1])):
            change = link.forward(Y + steps * unit) - link.forward(Y - steps * unit)
            slopes[:, :, output] = change / np.where(steps > 0, 2 * steps, 1)[:, [output]]
        y_cov = slopes @ y_cov @ slopes.transpose(0, 2, 1)
    if weights is None:
        return np.asarray(y_cov.mean(axis=0))
    return np.asarray(np.tensordot(weights, y_cov, 1) / np.count_nonzero(weights))


def shrinkage(scatter: Array, labels: Array) -> Array:
    """T with T·scatter·Tᵀ = scatter − labels, in every direction where that is not negative."""
    stds = np.sqrt(scatter.diagonal())
    units = np.where(stds > 0, stds, 1)
    root, inverse = whitening(stds[:, None] * matrix_power(scatter / units / units[:, None], 0.5))
    left = np.eye(len(scatter)) - inverse @ labels @ inverse.T
    return np.asarray(root @ matrix_power(left, 0.5) @ inverse)


def doubt_of_no_scatter(output: str) -> str:
    """Warns, and returns the same words for the summary and the budget."""
    doubt = (
        f"y_cov accounts for all the scatter of {output}, so none is left. If the stated errors "
        "are too large, intervals are too narrow."
    )
    warn(FitWarning, f"{doubt} y_cov takes variances, not standard deviations.")
    return doubt
