"""The operator W that makes correlated, unequal errors independent and of variance 1.

The covariance V of the residuals is never written out, unless it was given so. W, with
WᵀW = V⁻¹, is a chain of square stages, each of which removes one kind of error:

1. priors, on which the errors that they share with the data are conditioned;
2. each row's own errors and those that decay along a series, by a banded Cholesky factor;
3. each group's common error, by one projection for each response;
4. the errors that any rows share, by a correction of low rank.

Each takes time and memory linear in the rows. Matrices have a row for each observation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from symprop.arrays import Array, require_memory
from symprop.errors import SympropError, row_name


class SingularCovariance(SympropError):
    """Some combination of the observations has no error at all."""

    def __init__(self, row: int) -> None:
        super().__init__(
            f"{row_name(row).capitalize()} has no error of its own, or only one that other rows "
            "determine, so the fit would have to pass through it exactly. Give its response a "
            "positive uncertainty."
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """The observations, in an order that keeps groups together and series in sequence."""

    row: Array
    response: Array
    # The position at which each group begins. None without groups.
    group_starts: Array | None = None
    # The position of each observation's predecessor in its series, and the distance to it in
    # typical steps, which is infinite at the start of a series. None without autocorrelation.
    previous: Array | None = None
    lag: Array | None = None


@dataclass(frozen=True, eq=False)
class StatedErrors:
    """How known errors reach the residuals, as loadings on independent standard variables."""

    # Observations × variables. Each row of the data has its own copy of these variables.
    own: Array
    # Observations × variables, and priors × the same variables, which all rows share.
    shared: Array
    priors: Array
    cov: Array | None = None


@dataclass(frozen=True, eq=False)
class Scatter:
    """The errors that no input explains."""

    deviation: Array  # of each observation
    between: Array  # the standard deviation of a group's common error, for each response
    correlation: float = 0.0  # at one typical step along a series
    independent_share: float = 0.0  # of the variance, where a series repeats a time


class Whitening:
    """A chain of stages. The priors' rows, if any, come after the observations."""

    def __init__(self, stages: list[_Stage], conditioning: _Conditioning | None = None) -> None:
        self._stages, self._conditioning = stages, conditioning

    @classmethod
    def of_weights(cls, root: Array) -> Whitening:
        """For independent rows, whose residuals are multiplied by `root`."""
        return cls([_Scaling(root)])

    @classmethod
    def of(cls, layout: Layout, scatter: Scatter, stated: StatedErrors) -> Whitening:
        conditioning = _Conditioning(stated) if len(stated.priors) else None
        shared = conditioning.remaining if conditioning else stated.shared
        by_group = []
        if layout.group_starts is not None:
            by_group = [
                (size * (layout.response == response))[:, None]
                for response, size in enumerate(scatter.between)
                if size
            ]
        try:
            first = None if stated.cov is not None else _within_rows(layout, scatter, stated.own)
        except SingularCovariance:  # the shared errors may still make the whole regular
            if not shared.shape[1] or layout.previous is not None:
                raise
            first = None
        if first is None:
            whole = _written_out(layout, scatter, stated, shared, by_group)
            return cls([_Dense(whole, layout.row)], conditioning)
        whitening = cls([first])
        for loadings in by_group:
            assert layout.group_starts is not None
            whitening._stages.append(_Groups(whitening(loadings), layout.group_starts))
        if shared.shape[1]:
            whitening._stages.append(_LowRank(whitening(shared)))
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
    @abstractmethod
    def __call__(self, matrix: Array) -> Array: ...

    def transposed(self, matrix: Array) -> Array:
        return self(matrix)

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """Of the covariance that the stage removes."""


class _Scaling(_Stage):
    def __init__(self, root: Array) -> None:
        self._root = root[:, None]

    def __call__(self, matrix: Array) -> Array:
        return np.asarray(matrix * self._root)

    @property
    def log_determinant(self) -> float:
        return float(-2 * np.log(self._root).sum())


class _Banded(_Stage):
    """Takes from each residual what its predecessor predicts, and whitens what is left.

    Those innovations have a banded covariance (Ansley, 1979), held as its lower `factor`.
    """

    def __init__(self, factor: Array, previous: Array, carried: Array) -> None:
        self._factor, self._previous, self._carried = factor, previous, carried[:, None]

    def __call__(self, matrix: Array) -> Array:
        return self._solved(matrix - self._carried * matrix[self._previous], "N")

    def transposed(self, matrix: Array) -> Array:
        solved = self._solved(matrix, "T")
        result = solved.copy()
        np.subtract.at(result, self._previous, self._carried * solved)
        return result

    def _solved(self, matrix: Array, transposition: str) -> Array:
        if len(self._factor) == 1 or not matrix.size:
            return np.asarray(matrix / self._factor[0, :, None])
        return np.asarray(lapack.dtbtrs(self._factor, matrix, uplo="L", trans=transposition)[0])

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._factor[0]).sum())


def _within_rows(layout: Layout, scatter: Scatter, own: Array) -> _Stage:
    """The stage for errors that stay within a row, or decay along a series."""
    row, deviation, count = layout.row, scatter.deviation, len(layout.row)
    # The observations of one row are neighbours whenever they have errors in common.
    width = int(layout.response.max()) if own.shape[1] else 0
    if layout.previous is None and not width:
        variance = deviation**2 + np.square(own).sum(axis=1)
        if not variance.all():
            raise SingularCovariance(row[variance.argmin()])
        return _Scaling(variance**-0.5)

    here = np.arange(count)
    previous, carried, innovation = here, np.zeros(count), deviation**2
    independent = scatter.independent_share * innovation
    if layout.previous is not None and layout.lag is not None:
        previous, correlation = layout.previous, scatter.correlation**layout.lag
        carried = correlation * deviation / deviation[previous]
        innovation = (innovation - independent) * (1 - correlation**2)

    def lasting(a: Array, b: Array) -> Array:
        """The covariance of two observations, without the part that decays."""
        common = np.einsum("ij,ij->i", own[a], own[b]) * (row[a] == row[b])
        return np.asarray(common + independent[a] * (a == b))

    has_lasting = bool(own.shape[1] or scatter.independent_share)
    width = min(width + has_lasting * int((here - previous).max()), count - 1)
    require_memory(
        count * width,
        "A series in which one response is far rarer than another",
        "Fit the responses apart, or without autocorrelation.",
    )
    band = np.zeros((width + 1, count))
    for offset in range(width + 1) if has_lasting else ():
        a, b = here[offset:], here[: count - offset]
        band[offset, b] = lasting(a, b)
        if layout.previous is not None:
            band[offset, b] -= carried[b] * lasting(a, previous[b]) + carried[a] * (
                lasting(previous[a], b) - carried[b] * lasting(previous[a], previous[b])
            )
    band[0] += innovation
    factor, failed = lapack.dpbtrf(band, lower=1)
    _require_regular(factor[0], band[0], failed, row)
    return _Banded(factor, previous, carried)


def _require_regular(pivots: Array, variances: Array, failed: int, row: Array) -> None:
    """Rounding may leave a small positive pivot where a Cholesky factor has none."""
    lost = pivots**2 < 1e-14 * variances
    if failed or lost.any():
        raise SingularCovariance(row[failed - 1 if failed else lost.argmax()])


def _shrinkage(squares: Array) -> Array:
    """g such that (I − g·u·uᵀ)² = (I + u·uᵀ)⁻¹, for vectors u of these squared lengths."""
    root = np.sqrt(1 + squares)
    return np.asarray(1 / (root * (1 + root)))


class _Groups(_Stage):
    """Removes the covariance u·uᵀ within each group, for the one column u of `loadings`."""

    def __init__(self, loadings: Array, starts: Array) -> None:
        self._loadings, self._starts = loadings, starts
        self._sizes = np.diff(starts, append=len(loadings))
        self._squares = np.add.reduceat(loadings**2, starts)

    def __call__(self, matrix: Array) -> Array:
        common = np.add.reduceat(self._loadings * matrix, self._starts) * _shrinkage(self._squares)
        return np.asarray(matrix - self._loadings * common.repeat(self._sizes, axis=0))

    @property
    def log_determinant(self) -> float:
        return float(np.log1p(self._squares).sum())


class _LowRank(_Stage):
    """Removes the covariance U·Uᵀ, for the `loadings` U."""

    def __init__(self, loadings: Array) -> None:
        directions, singular, _ = np.linalg.svd(loadings, full_matrices=False)
        self._columns, self._squares = directions * singular, singular[:, None] ** 2

    def __call__(self, matrix: Array) -> Array:
        common = _shrinkage(self._squares) * (self._columns.T @ matrix)
        return np.asarray(matrix - self._columns @ common)

    @property
    def log_determinant(self) -> float:
        return float(np.log1p(self._squares).sum())


class _Dense(_Stage):
    def __init__(self, covariance: Array, row: Array) -> None:
        self._factor, failed = lapack.dpotrf(covariance, lower=1)
        _require_regular(self._factor.diagonal(), covariance.diagonal(), failed, row)

    def __call__(self, matrix: Array) -> Array:
        return np.asarray(solve_triangular(self._factor, matrix, lower=True, check_finite=False))

    def transposed(self, matrix: Array) -> Array:
        return np.asarray(solve_triangular(self._factor.T, matrix, check_finite=False))

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._factor.diagonal()).sum())


def _written_out(
    layout: Layout, scatter: Scatter, stated: StatedErrors, shared: Array, by_group: list[Array]
) -> Array:
    count = len(layout.row)
    require_memory(
        count**2,
        f"A fit to {count:,} rows whose errors are all correlated",
        "Give each row an error of its own, or fit fewer rows.",
    )
    whole = shared @ shared.T + (stated.own @ stated.own.T) * (layout.row[:, None] == layout.row)
    whole[np.diag_indices(count)] += scatter.deviation**2
    for loadings in by_group:
        assert layout.group_starts is not None
        group = np.searchsorted(layout.group_starts, np.arange(count), side="right")
        whole += (loadings @ loadings.T) * (group[:, None] == group)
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
