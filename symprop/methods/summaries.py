"""Terms summarised over their rows, without holding rows × terms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.evaluation import evaluate_blocks
from symprop.core.terms import Term


class RowSummary(NamedTuple):
    """`common` is the term's value if all rows have the same one."""

    root_mean_square: float
    common: float | None


def summarise(
    terms: Sequence[Term], shape: Shape, engine: str, invalid: Array | None = None
) -> list[RowSummary]:
    """Over the rows that have a value and are not marked `invalid`."""
    figures = np.zeros((4, len(terms)))
    length, count, lowest, highest = figures
    lowest[:], highest[:] = np.inf, -np.inf
    for rows, values in evaluate_blocks(terms, shape, engine) if terms else ():
        block = np.empty((len(values), rows.stop - rows.start))
        for place, value in enumerate(values):
            block[place] = value
        if invalid is not None:
            block[:, invalid.reshape(-1)[rows]] = np.nan
        low, high = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)
        missing = np.isnan(block)
        block[missing] = 0
        scale = np.fmax(np.fmax(high, -low), 1e-300).clip(max=1e300)
        block /= scale[:, None]
        length[:] = np.hypot(length, scale * np.sqrt(np.einsum("ij,ij->i", block, block)))
        count += block.shape[1] - np.count_nonzero(missing, axis=1)
        lowest[:], highest[:] = np.fmin(lowest, low), np.fmax(highest, high)
    return [
        RowSummary(size / math.sqrt(rows) if rows else math.nan, low if low == high else None)
        for size, rows, low, high in figures.T.tolist()
    ]
