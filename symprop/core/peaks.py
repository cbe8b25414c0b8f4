"""The rows in which a term is highest, found block by block."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array

MOST_PEAKS = 64


class Peak(NamedTuple):
    row: int
    score: float


def highest(scores: Array, start: int = 0) -> list[Peak]:
    """The first of the highest rows in a flat block, or none if all are NaN."""
    place = int(scores.argmax())
    if np.isnan(scores[place]):  # argmax stops at the first NaN
        place = int((scores == np.fmax.reduce(scores)).argmax())
    return [] if np.isnan(scores[place]) else [Peak(start + place, float(scores[place]))]


def merged(peaks: Iterable[Peak]) -> tuple[Array, Array]:
    """Rows and their scores, highest first."""
    best = sorted(peaks, key=lambda peak: (-peak.score, peak.row))[:MOST_PEAKS]
    return np.array([row for row, _ in best], dtype=np.intp), np.array([score for _, score in best])
