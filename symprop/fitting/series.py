"""Scatter whose correlation decays exponentially in time, for new rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from symprop.arrays import Array, require_memory
from symprop.core.noise import Field


@dataclass(frozen=True, eq=False)
class Drift(Field):
    """An Ornstein–Uhlenbeck process of variance 1, with its own copy for each label.

    Its features are a time and a label. Its variables are the innovations at `points`, so each
    point is a decayed copy of the last one plus a variable of its own.
    """

    length: float
    # Sorted, with the label as the real part and the time as the imaginary part.
    points: Array | None = None
    output_count = 1

    @property
    def rank(self) -> int:  # type: ignore[override]
        return 1 if self.points is None else len(self.points)

    def basis_for(self, columns: Sequence[Array]) -> Field:
        return Drift(self.length, np.unique(_points(columns)))

    def fixed_basis(self) -> None:
        return None

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return np.ones((len(columns[0]), 1, 1))

    def loadings(self, columns: Sequence[Array]) -> Array:
        from scipy import sparse

        count = len(columns[0])
        require_memory(
            count * self.rank,
            f"The joint scatter of {count:,} rows that are correlated in time",
            "Take fewer rows at once, or use .with_scatter(per_row=True).",
        )
        return self.project(columns, sparse.eye_array(count, format="csr"))[:, None, :]

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        assert self.points is not None
        places = np.searchsorted(self.points, _points(columns))
        weights, steps = weights.tocoo(), np.diff(self.points)
        gathered = np.zeros((self.rank, weights.shape[0]))
        np.add.at(gathered, (places[weights.col], weights.row), weights.data)
        carried = np.exp(-np.where(steps.real == 0, steps.imag, np.inf) / self.length)
        band = np.array([np.ones(self.rank), np.append(-carried, 0)])
        solved = lapack.dtbtrs(band, gathered, uplo="L", trans="T")[0]
        return np.asarray(solved.T * np.sqrt(1 - np.append(0, carried) ** 2))


def _points(columns: Sequence[Array]) -> Array:
    time, label = columns
    return np.asarray(label + 1j * time)
