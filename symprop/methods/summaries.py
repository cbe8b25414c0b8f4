"""Terms summarised over their rows, without holding rows × terms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.evaluation import evaluate_blocks
from symprop.core.terms import Term

_LONG_BLOCK = 2000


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
        size = rows.stop - rows.start
        bad = None if invalid is None else invalid.reshape(-1)[rows]
        plain = size >= _LONG_BLOCK and (bad is None or not bad.any())
        found = (_of_plain_block(values, size) if plain else None) or _of_block(values, size, bad)
        length[:], count[:] = np.hypot(length, found[0]), count + found[1]
        lowest[:], highest[:] = np.fmin(lowest, found[2]), np.fmax(highest, found[3])
    return [
        RowSummary(size / math.sqrt(rows) if rows else math.nan, low if low == high else None)
        for size, rows, low, high in figures.T.tolist()
    ]


def _of_plain_block(values: Sequence[Array], size: int) -> list[Array] | None:
    """As `_of_block` in three passes, if nothing is missing and all squares are in range."""
    low, high = np.array([(value.min(), value.max()) for value in values]).T
    largest = np.maximum(high, -low)
    if not ((largest == 0) | ((largest > 1e-140) & (largest < 1e140))).all():
        return None
    squares = [np.einsum("i,i", own, own) if own.ndim else size * own**2 for own in values]
    return [np.sqrt(squares), np.full(len(values), size), low, high]


def _of_block(values: Sequence[Array], size: int, bad: Array | None) -> list[Array]:
    """For each term: the length of its values, their count, the lowest and the highest."""
    block = np.empty((len(values), size))
    for place, value in enumerate(values):
        block[place] = value
    if bad is not None:
        block[:, bad] = np.nan
    low, high = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)
    missing = np.isnan(block)
    block[missing] = 0
    scale = np.fmax(np.fmax(high, -low), 1e-300).clip(max=1e300)
    block /= scale[:, None]
    length = scale * np.sqrt(np.einsum("ij,ij->i", block, block))
    return [length, size - np.count_nonzero(missing, axis=1), low, high]
