"""A weighted design matrix, centred and decomposed. XᵀX is never formed: it halves the digits."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg

from symprop.adapters.linear.field import Unseen
from symprop.arrays import Array

EPSILON = float(np.finfo(float).eps)


class Design:
    """√w·(matrix − mean)/scale = left·diag(singular)·right, without its null directions.

    Columns are scaled unless a penalty ties the fit to their units. Without an intercept they are
    not centred. `precision` is the relative rounding error of the matrix's entries.
    """

    def __init__(
        self, matrix: Array, weights: Array, intercept: bool, precision: float, penalised: bool
    ) -> None:
        self.intercept, self.total_weight = intercept, float(weights.sum())
        self.root_weights = np.sqrt(weights)
        shares = weights / self.total_weight * intercept
        self.centre = shares @ matrix
        self.weighted = matrix - self.centre
        # What rounding left of the mean. It counts where the mean dwarfs the spread.
        self.drift = shares @ self.weighted
        self.weighted -= self.drift
        self.weighted *= self.root_weights[:, None]

        self.lengths = np.linalg.norm(self.weighted, axis=0)
        sizes = np.hypot(self.lengths, self.centre * math.sqrt(self.total_weight))
        scale = np.where(self.lengths > 4 * precision * sizes, self.lengths, sizes)
        is_scaled = (scale > 0) & (not penalised)
        self.scale = np.where(is_scaled, scale / math.sqrt(self.total_weight), 1)
        scaled = self.weighted / self.scale
        # The faster driver takes a tenth of the time on wide designs, but may fail to converge.
        try:
            driver = "gesdd" if matrix.shape[1] > 100 else "gesvd"
            left, singular, right = linalg.svd(scaled, full_matrices=False, lapack_driver=driver)
        except linalg.LinAlgError:
            left, singular, right = linalg.svd(scaled, full_matrices=False, lapack_driver="gesvd")
        # A direction is null if the decomposition's rounding, or the entries' own, can explain it.
        noise = 16 * EPSILON * math.sqrt(max(matrix.shape)) * singular.max(initial=0)
        noise += 4 * precision * np.linalg.norm(right * (sizes / self.scale), axis=1)
        kept = singular > noise
        kept[np.count_nonzero(weights) - intercept :] = False
        self.left, self.singular, self.right = left[:, kept], singular[kept], right[kept]
        self._blur = float((noise[~kept] / math.sqrt(self.total_weight)).max(initial=0))

    @property
    def rank(self) -> int:
        return len(self.singular) + self.intercept

    def gradient(self, residuals: Array) -> Array:
        """XᵀWr, as columns × outputs."""
        return np.asarray(self.weighted.T @ (self.root_weights[:, None] * residuals))

    def factor(self, slopes: Array) -> Array:
        """A factor for `LinearField`, from the slopes' loadings on each column of `left`."""
        factor = np.column_stack([-slopes @ self.drift, slopes])
        level = np.eye(1, factor.shape[1]) / math.sqrt(self.total_weight)
        # The field needs one direction even if the design is all zeros.
        if self.intercept or not len(factor):
            return np.vstack([level * self.intercept, factor])
        return factor

    def ridge_factor(self, penalty: float = 0) -> Array:
        """Of (XᵀWX + penalty·I)⁻¹, within the span of the design."""
        gains = 1 / np.hypot(self.singular, math.sqrt(penalty))
        return self.factor(gains[:, None] * self.right / self.scale)

    def ridge_parameters(self, penalty: float = 0) -> float:
        """The trace of the hat matrix: the effective number of parameters."""
        return float(self.intercept + (self.singular**2 / (self.singular**2 + penalty)).sum())

    def unseen(self, prior: Array | None = None) -> Unseen | None:
        if len(self.singular) == len(self.centre):
            return None
        return Unseen(self.right, self.scale, min(max(1e-8, 4 * self._blur), 1e-3), prior)
