"""`y_cov`: the training labels' own error, which is no part of a new specimen's scatter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from symprop.adapters.pipelines.link import Link
from symprop.arrays import Array, as_floats
from symprop.errors import FitWarning, SympropError, warn
from symprop.linalg import matrix_power, whitening

_MOST_STEPS = 60
# The largest label's variance over the mean one.
_WIDE_SPREAD = 5
_FALSE_ALARMS = 0.01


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


@dataclass(frozen=True, eq=False)
class LabelErrors:
    """The labels' covariances, on the last step's scale and at weight 1."""

    each: Array
    # That of all labels if they are equally good, and otherwise the mean of the `better` half.
    typical: Array
    better: Array
    is_even: bool

    @classmethod
    def of(cls, y_cov: Array, Y: Array, link: Link, weights: Array | None) -> LabelErrors:
        """`y_cov` and `Y` are on the user's scale."""
        is_one_statement = np.array_equal(y_cov.min(axis=0), y_cov.max(axis=0))
        if type(link) is not Link:
            steps = 1e-4 * np.sqrt(y_cov.diagonal(axis1=1, axis2=2))
            slopes = np.zeros_like(y_cov)
            for output, unit in enumerate(np.eye(Y.shape[1])):
                change = link.forward(Y + steps * unit) - link.forward(Y - steps * unit)
                slopes[:, :, output] = change / np.where(steps > 0, 2 * steps, 1)[:, [output]]
            y_cov = slopes @ y_cov @ slopes.mT
        used = np.ones(len(Y), dtype=bool) if weights is None else weights > 0
        each = y_cov if weights is None else y_cov * weights[:, None, None]
        variances = each.diagonal(axis1=1, axis2=2)
        sizes = np.mean(variances / (variances[used].mean(axis=0) + 1e-300), axis=1)
        # One stated error counts by its mean, unless weights or a link spread it widely.
        is_even = bool(is_one_statement and sizes.max() < _WIDE_SPREAD)
        if is_even or np.allclose(each[used], each[used][0], rtol=1e-6, atol=0):
            return cls(each, each[used].mean(axis=0), used, True)
        better = used & (sizes <= np.median(sizes[used]))
        return cls(each, each[better].mean(axis=0), better, False)

    def scatter_of(self, residuals: Array) -> Array:
        """Return the covariance of residuals without the labels' errors. NaN rows are left out."""
        known = np.isfinite(residuals).all(axis=1)
        return scatter_by_likelihood(residuals[known], self.each[known])

    def relative_variance(self, scatter: Array) -> Array:
        """Return each row's variance over that of a row with a typical label."""
        inverse = _root_and_inverse(scatter + self.typical)[1]
        ratios = np.einsum("ab,rab->r", inverse.T @ inverse, scatter + self.each) / len(scatter)
        return np.asarray(np.maximum(ratios, 0.01))

    def evened(self, residuals: Array) -> Array:
        """Return the residuals as they would be if every label were a typical one."""
        known = np.isfinite(residuals).all(axis=1)
        scatter = self.scatter_of(residuals)
        root, inverse = _root_and_inverse(scatter + self.typical)
        own = matrix_power(inverse @ (scatter + self.each[known]) @ inverse.T, -0.5)
        scores = np.einsum("rab,rb->ra", own, residuals[known] @ inverse.T)
        evened = residuals.copy()
        evened[known] = scores @ matrix_power(scores.T @ scores / len(scores), -0.5) @ root.T
        return evened


def _root_and_inverse(covariance: Array) -> tuple[Array, Array]:
    stds = np.sqrt(covariance.diagonal())
    units = np.where(stds > 0, stds, 1)
    return whitening(stds[:, None] * matrix_power(covariance / units / units[:, None], 0.5))


def scatter_by_likelihood(residuals: Array, known: Array, design: Array | None = None) -> Array:
    """Return the most likely T, where row i of the residuals has the covariance T + known[i].

    With a `design` of orthonormal or shorter columns, the residuals are those of a regression on
    it, and the likelihood is the restricted one. It climbs by Fisher scoring.
    """
    size, count = residuals.shape
    # The start, which also sets the units, gives little weight to wild rows.
    spreads = np.sum((residuals / (np.median(abs(residuals), axis=0) + 1e-150)) ** 2, axis=1)
    shares = np.minimum(1, 10 * count / (spreads + 1e-300))
    root, inverse = _root_and_inverse(residuals.T * shares @ residuals / size)
    residuals, known = residuals @ inverse.T, inverse @ known @ inverse.T
    identity = scatter = np.eye(count)
    for _ in range(_MOST_STEPS):
        precisions = np.linalg.inv(scatter + known + 1e-9 * identity)
        left, unknown = residuals, np.zeros_like(known)
        if design is not None:
            left, unknown = _refitted(residuals, precisions, design)
        excess = left[:, :, None] * left[:, None] + unknown - known
        flat = precisions.reshape(size, -1)
        information = (flat.T @ flat).reshape((count,) * 4).swapaxes(1, 2).reshape(count**2, -1)
        target = (precisions @ excess @ precisions).sum(axis=0)
        found = np.linalg.lstsq(information, target.ravel())[0].reshape(count, count)
        found = matrix_power((found + found.T) / 2, 1)  # no variance below zero
        if abs(found - scatter).max() < 1e-4 * abs(found).max() + 1e-8:
            break
        scatter = (scatter + found) / 2  # whole steps can swing back and forth
    return np.asarray(root @ found @ root.T)


def _refitted(residuals: Array, precisions: Array, design: Array) -> tuple[Array, Array]:
    """The residuals after generalised least squares, and each fitted row's covariance."""
    count, rank = residuals.shape[1], design.shape[1]
    information = np.einsum("rab,ri,rj->aibj", precisions, design, design, optimize=True)
    # What a penalty has taken from the columns' length stands for its prior.
    prior = np.kron(np.median(precisions, axis=0) * np.eye(count), np.eye(rank) - design.T @ design)
    covariance = np.linalg.pinv(information.reshape(prior.shape) + prior, hermitian=True)
    pull = np.einsum("rab,rb->ar", precisions, residuals) @ design
    change = (covariance @ pull.ravel()).reshape(count, rank)
    blocks = covariance.reshape(count, rank, count, rank)
    unknown = np.einsum("aibj,ri,rj->rab", blocks, design, design, optimize=True)
    return residuals - design @ change.T, unknown


def shrinkage(scatter: Array, labels: Array, dof: float = np.inf) -> Array:
    """T with T·scatter·Tᵀ = scatter − labels, for a scatter with `dof` degrees of freedom."""
    root, inverse = _root_and_inverse(scatter)
    shares, axes = np.linalg.eigh(inverse @ labels @ inverse.T)
    return np.asarray(root @ (axes * np.sqrt(_share_left(shares, dof))) @ axes.T @ inverse)


def _share_left(shares: Array, dof: float) -> Array:
    """The posterior mean of 1 − share·χ²/dof, which cannot be negative.

    It is 1 − share unless that is within chance of zero, where few rows cannot show that no
    scatter is left.
    """
    if not 0 < dof < np.inf:
        return np.asarray(np.maximum(1 - shares, 0))
    limit = dof / np.maximum(shares, 1e-100)
    chance = special.chdtr(dof, limit)
    left = 1 - shares * special.chdtr(dof + 2, limit) / np.maximum(chance, 1e-300)
    return np.where(chance > 1 - 1e-4, 1 - shares, left.clip(0, 1) * (chance > 1e-200))


def doubt_of_labels(output: str, scatter: float, labels: float, dof: float) -> list[str]:
    """Warn if the labels' variance clearly exceeds the residuals', and return the same words."""
    least = special.chdtri(dof, 1 - _FALSE_ALARMS) / dof if 0 < dof < np.inf else 1 + 1e-12
    if scatter >= least * labels:
        return []
    doubt = (
        f"y_cov accounts for all the scatter of {output}, or more. If the stated "
        "errors are too large, intervals are too narrow."
    )
    warn(FitWarning, f"{doubt} y_cov takes variances, not standard deviations.")
    return [doubt]
