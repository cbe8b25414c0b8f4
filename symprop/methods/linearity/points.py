"""The fixed, evenly spread points at which the linearity check looks."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import numpy as np
from scipy import special

from symprop.arrays import Array

_LEAST_WEIGHT = 1e-7
_MOST_CACHED = 250_000  # scores
T = TypeVar("T")


def _kept_if_small(make: Callable[[int, int], T]) -> Callable[[int, int], T]:
    kept = lru_cache(maxsize=32)(make)
    return lambda count, points: (kept if count * points <= _MOST_CACHED else make)(count, points)


@_kept_if_small
def stratified_scores(dimensions: int, points: int) -> Array:
    """A Latin hypercube of normal scores in mirrored pairs, always the same."""
    strata = special.ndtri(0.5 + (np.arange(points // 2) + 0.5) / points)
    strata /= np.sqrt(np.mean(strata**2))
    generator = np.random.default_rng(dimensions)
    half = generator.permuted(np.broadcast_to(strata, (dimensions, len(strata))), axis=1)
    half *= generator.choice([-1.0, 1.0], half.shape)
    if 1 < dimensions <= points // 16:  # take out the chance correlation between variables
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / len(strata)), half)
    scores = np.concatenate([half, -half], axis=1)
    scores.flags.writeable = False
    return scores


@_kept_if_small
def with_tails(dimensions: int, points: int) -> tuple[Array, Array]:
    """Those scores, then the same at twice the distance, with weights that undo the stretch.

    A rare, large step then shows (defensive importance sampling: Hesterberg, 1995).
    """
    scores = stratified_scores(dimensions, points)
    stretch = 1 + min(1.0, 2 / math.sqrt(dimensions or 1))
    both = np.concatenate([scores, stretch * scores], axis=1)
    log_ratio = np.einsum("ij,ij->j", both, both) * (1 - stretch**-2) / 2
    weights = special.expit(dimensions * math.log(stretch) - log_ratio)
    weights /= weights.sum()
    # Beyond about five standard deviations, one point would stand for nothing that ever happens.
    remote = weights < _LEAST_WEIGHT
    both[:, remote] = both[:, [np.argmax(weights)]]
    both.flags.writeable = weights.flags.writeable = False
    return both, weights
