"""The rows in which a score is highest, found block by block, for the linearity check to probe."""

import math
from collections.abc import Iterable

import numpy as np

from symprop.arrays import Array, Shape

MOST_MAXIMA = 64


# The flat row in which a score is highest within one block, and the score there.
Maximum = tuple[int, float]


def highest(scores: Array, start: int, shape: Shape) -> list[Maximum]:
    """Return the maximum of a block that starts at row `start`, unless all is NaN or one number."""
    if scores.size < 2:
        return []
    scores = (scores if scores.shape == shape else np.broadcast_to(scores, shape)).reshape(-1)
    position = int(scores.argmax())
    if math.isnan(scores[position]):  # argmax stops at the first NaN
        position = int((scores == np.fmax.reduce(scores)).argmax())
    score = float(scores[position])
    return [] if math.isnan(score) else [(start + position, score)]


def merged(maxima: Iterable[Maximum]) -> tuple[Array, Array]:
    """Return the rows and the scores of the largest maxima, highest first."""
    best = sorted(maxima, key=lambda maximum: (-maximum[1], maximum[0]))[:MOST_MAXIMA]
    return np.array([row for row, _ in best], dtype=np.intp), np.array([score for _, score in best])
