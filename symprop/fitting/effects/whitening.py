"""The operator W that makes correlated, unequal errors independent and of variance 1.

The covariance V of the residuals is never written out, unless it was given so. W, with
WᵀW = V⁻¹, is a chain of square stages, each of which removes one kind of error:

1. priors, on which the errors that they share with the data are conditioned;
2. each row's own errors and those that decay along a series, by a banded Cholesky factor;
3. the random effects of each level of groups, from the innermost out, by one block for each group;
4. the errors that any rows share, crossed groups and sums over rows, by corrections of low rank.

Each takes time and memory linear in the rows. Matrices have a row for each observation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from symprop.arrays import Array, require_memory
from symprop.errors import SympropError, row_name
from symprop.fitting.effects.covariance import ResidualCovariance, Sequenced, StatedErrors
from symprop.linalg import Segments

_MOST_CROSSED = 2e8  # rows × columns², the cost of each whitening
_LEAST_VARIANCE = 1e-8


class SingularCovariance(SympropError):
    """Some combination of the observations has no error at all."""

    def __init__(self, row: int) -> None:
        super().__init__(
            f"{row_name(row).capitalize()} has no error of its own, or only one that other rows "
            "determine, so the fit would have to pass through it exactly. Give its response a "
            "positive uncertainty."
        )


class Whitening:
    """A chain of stages. The priors' rows, if any, come after the observations."""

    def __init__(self, stages: list[_Stage], conditioning: _Conditioning | None = None) -> None:
        self._stages, self._conditioning = stages, conditioning

    @classmethod
    def of_weights(cls, root: Array) -> Whitening:
        """For independent rows, whose residuals are multiplied by `root`."""
        return cls([_Scaling(root)])

    @classmethod
    def of(cls, covariance: ResidualCovariance) -> Whitening:
        stated = covariance.stated
        conditioning = _Conditioning(stated) if len(stated.priors) else None
        shared = conditioning.remaining if conditioning else stated.shared
        try:
            first = None if stated.cov is not None else _within_rows(covariance)
        except SingularCovariance:  # the shared errors may still make the whole regular
            if not shared.shape[1] or covariance.serial:
                raise
            first = None
        if first is None:
            whole = _Dense(_written_out(covariance, shared), covariance.rows.row)
            return cls([whole], conditioning)
        whitening, inner, row = cls([first]), None, covariance.rows.row
        for block in sorted(covariance.blocks, key=lambda block: -len(block.groups.sizes)):
            if inner is None or inner.lie_within(block.groups):
                whitening._stages.append(
                    _in_blocks(whitening(block.loadings), inner := block.groups)
                )
            else:
                shared = np.hstack([shared, _by_group(block.groups, block.loadings)])
        if shared.shape[1]:
            whitening._stages.append(_of_shared(whitening(shared), row))
        if stated.sums is not None:
            whitening._stages.append(_of_low_rank(whitening(stated.counted_twice(row)), sign=-1))
        return cls(whitening._stages, conditioning)

    def __call__(self, residuals: Array) -> Array:
        """W times a vector or a matrix."""
        matrix, priors = residuals.reshape(len(residuals), -1), None
        if self._conditioning:
            matrix, priors = self._conditioning.split(matrix)
        for stage in self._stages:
            matrix = stage(matrix)
        return (matrix if priors is None else np.vstack([matrix, priors])).reshape(residuals.shape)

    def transposed(self, whitened: Array) -> Array:
        """Wᵀ times a vector or a matrix."""
        whole = whitened.reshape(len(whitened), -1)
        matrix = whole[: len(whole) - self._conditioning.count] if self._conditioning else whole
        for stage in reversed(self._stages):
            matrix = stage.transposed(matrix)
        if self._conditioning:
            matrix = self._conditioning.joined(matrix, whole[len(matrix) :])
        return matrix.reshape(whitened.shape)

    @property
    def log_determinant(self) -> float:
        """That of V, apart from the priors' own, which no estimate changes."""
        return sum(stage.log_determinant for stage in self._stages)


class _Stage(ABC):
    log_determinant: float  # of the covariance that it removes

    @abstractmethod
    def __call__(self, matrix: Array) -> Array: ...

    def transposed(self, matrix: Array) -> Array:
        return self(matrix)


class _Scaling(_Stage):
    def __init__(self, root: Array) -> None:
        with np.errstate(all="ignore"):
            self._root, self.log_determinant = root[:, None], float(-2 * np.log(root).sum())

    def __call__(self, matrix: Array) -> Array:
        return np.asarray(matrix * self._root)


class _Banded(_Stage):
    """Takes from each residual what its predecessor predicts, and whitens what is left.

    Those innovations have a banded covariance (Ansley, 1979), held as its lower `factor`.
    """

    def __init__(self, factor: Array, sequence: Sequenced, carried: Array) -> None:
        self._factor, self._carried = factor, carried[:, None]
        self._order, self._previous = sequence.order, sequence.previous
        self._back = np.empty_like(self._order)
        self._back[self._order] = np.arange(len(self._order))
        self.log_determinant = float(2 * np.log(factor[0]).sum())

    def __call__(self, matrix: Array) -> Array:
        ordered = matrix.take(self._order, axis=0)  # several times as fast as indexing
        innovations = ordered - self._carried * ordered.take(self._previous, axis=0)
        return self._solved(innovations, "N").take(self._back, axis=0)

    def transposed(self, matrix: Array) -> Array:
        solved = self._solved(matrix[self._order], "T")
        result = solved[self._back]
        np.subtract.at(result, self._order[self._previous], self._carried * solved)
        return result

    def _solved(self, matrix: Array, transposition: str) -> Array:
        if len(self._factor) == 1 or not matrix.size:
            return np.asarray(matrix / self._factor[0, :, None])
        return np.asarray(lapack.dtbtrs(self._factor, matrix, uplo="L", trans=transposition)[0])


def _within_rows(covariance: ResidualCovariance) -> _Stage:
    """The stage for errors that stay within a row, or decay along a series."""
    rows, serial, stated = covariance.rows, covariance.serial, covariance.stated
    # The observations of one row are neighbours whenever they have errors in common.
    width = len(rows.responses) - 1 if stated.own.shape[1] else 0
    if not (serial or width):
        stds = np.hypot(covariance.std, np.sqrt(stated.own_variance + covariance.outlying))
        if not stds.all():
            raise SingularCovariance(rows.row[stds.argmin()])
        return _Scaling(1 / stds)
    order, previous, lag = sequence = rows.by_row if width else rows.by_response
    row, std, own, count = rows.row[order], covariance.std[order], stated.own[order], len(order)
    here, carried, innovation = np.arange(count), np.zeros(count), std**2
    independent = np.broadcast_to(covariance.outlying, count).take(order)
    if serial:
        correlation = np.exp(lag * (np.log(serial.correlation) / serial.step))
        carried = correlation * std / std[previous]
        independent = independent + serial.independent_share * std**2
        innovation = innovation * (1 - serial.independent_share) * (1 - correlation**2)

    def lasting(a: Array, b: Array) -> Array:
        """The covariance of two observations, without the part that decays."""
        common = np.einsum("ij,ij->i", own[a], own[b]) * (row[a] == row[b])
        return np.asarray(common + independent[a] * (a == b))

    has_lasting = bool(own.shape[1] or independent.any())
    if serial and has_lasting:
        width = min(width + int((here - previous).max()), count - 1)
    require_memory(
        count * width,
        "A series in which one response is far rarer than another",
        "Fit the responses apart, or without autocorrelation.",
    )
    band = np.zeros((width + 1, count))
    for offset in range(width + 1) if has_lasting else ():
        a, b = here[offset:], here[: count - offset]
        band[offset, b] = lasting(a, b)
        if serial:
            band[offset, b] -= carried[b] * lasting(a, previous[b]) + carried[a] * (
                lasting(previous[a], b) - carried[b] * lasting(previous[a], previous[b])
            )
    band[0] += innovation
    is_diagonal = not width and band.min() > 0
    factor, failed = (np.sqrt(band), 0) if is_diagonal else lapack.dpbtrf(band, lower=1)
    _require_regular(factor[0], band[0], failed, row)
    return _Banded(factor, sequence, carried)


def _require_regular(pivots: Array, variances: Array, failed: int, row: Array) -> None:
    """Rounding may leave a small positive pivot where a Cholesky factor has none."""
    lost = pivots**2 < 1e-14 * variances
    if failed or lost.any():
        raise SingularCovariance(row[failed - 1 if failed else lost.argmax()])


class _LowRank(_Stage):
    """Removes the covariance sign·U·Uᵀ, for orthogonal columns U of these squared lengths."""

    def __init__(self, columns: Any, squares: Array, sign: int = 1) -> None:
        # A combination of rows without any error, as the sum of centred ones, is all but held.
        squares = np.maximum(sign * squares, _LEAST_VARIANCE - 1)
        root, self.log_determinant = np.sqrt(1 + squares)[:, None], float(np.log1p(squares).sum())
        self._columns, self._rows, self._shrinkage = columns, columns.T, sign / (root * (1 + root))

    def __call__(self, matrix: Array) -> Array:
        return np.asarray(matrix - self._columns @ (self._shrinkage * (self._rows @ matrix)))


def _of_low_rank(loadings: Array, sign: int = 1) -> _Stage:
    directions, singular, _ = np.linalg.svd(loadings, full_matrices=False)
    return _LowRank(directions * singular, singular**2, sign)


def _in_blocks(loadings: Array, groups: Segments) -> _Stage:
    """The same, where each group has its own copy of the variables."""
    squares = groups.products(loadings, loadings)
    if loadings.shape[1] > 1:
        squares, axes = np.linalg.eigh(squares)
        loadings = groups.times(loadings, axes)
    return _LowRank(groups.split(loadings), squares.ravel().clip(0))


def _by_group(groups: Segments, loadings: Array) -> Array:
    """The same errors, with columns of their own for each group."""
    count, width = len(groups.sizes), loadings.shape[1]
    if len(loadings) * (count * width) ** 2 > _MOST_CROSSED:
        raise SympropError(
            f"A label with {count:,} groups crosses another, which is too many for "
            f"{len(loadings):,} rows. Merge its groups, leave it out of random, or fit fewer rows."
        )
    return np.asarray(groups.split(loadings).toarray())


class _Dense(_Stage):
    def __init__(self, covariance: Array, row: Array) -> None:
        self._factor, failed = lapack.dpotrf(covariance, lower=1)
        _require_regular(self._factor.diagonal(), covariance.diagonal(), failed, row)
        self.log_determinant = float(2 * np.log(self._factor.diagonal()).sum())

    def __call__(self, matrix: Array) -> Array:
        return np.asarray(solve_triangular(self._factor, matrix, lower=True, check_finite=False))

    def transposed(self, matrix: Array) -> Array:
        return np.asarray(solve_triangular(self._factor.T, matrix, check_finite=False))


def _of_shared(loadings: Array, row: Array) -> _Stage:
    """With about as many errors as rows, Cholesky is ten times as fast, but keeps fewer digits."""
    if loadings.shape[1] > max(len(loadings) / 2, 100) and np.square(loadings).sum() < 1e6:
        return _Dense(np.eye(len(loadings)) + loadings @ loadings.T, row)
    return _of_low_rank(loadings)


def _written_out(covariance: ResidualCovariance, shared: Array) -> Array:
    stated, row, count = covariance.stated, covariance.rows.row, len(covariance.std)
    require_memory(
        count**2,
        f"A fit to {count:,} rows whose errors are all correlated",
        "Give each row an error of its own, or fit fewer rows.",
    )
    whole = shared @ shared.T + (stated.own @ stated.own.T) * (row[:, None] == row)
    whole[np.diag_indices(count)] += covariance.std**2 + covariance.outlying
    whole -= stated.counted_twice(row) @ stated.counted_twice(row).T
    for block in covariance.blocks:
        codes = block.groups.codes
        whole += (block.loadings @ block.loadings.T) * (codes[:, None] == codes)
    return np.asarray(whole if stated.cov is None else whole + stated.cov)


class _Conditioning:
    """A prior's residual reveals some of the shared variables, and so part of the data's errors."""

    def __init__(self, stated: StatedErrors) -> None:
        self.count = len(stated.priors)
        stds = np.linalg.norm(stated.priors, axis=1)
        left, singular, revealed = np.linalg.svd(stated.priors / stds[:, None], full_matrices=False)
        if len(singular) < self.count or singular[-1] < 1e-13:
            raise SympropError(
                "The priors are fully correlated, so one parameter follows from the others. "
                "Take it out of start, and define it by a formula."
            )
        self._whitening = left.T / singular[:, None] / stds
        self._explained = stated.shared @ revealed.T
        remaining = stated.shared - self._explained @ revealed
        self.remaining = remaining[:, remaining.any(axis=0)]

    def split(self, matrix: Array) -> tuple[Array, Array]:
        """The data's rows given the priors, and the priors' rows, whitened."""
        priors = self._whitening @ matrix[-self.count :]
        return matrix[: -self.count] - self._explained @ priors, priors

    def joined(self, data: Array, priors: Array) -> Array:
        """The transpose of `split`."""
        return np.vstack([data, self._whitening.T @ (priors - self._explained.T @ data)])
