"""Figures from rows of draws. A draw that is not finite is left out."""

from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, blocks

FEWEST_VALID_DRAWS = 20
_CACHED_DRAWS = 65_536


class Moments(NamedTuple):
    valid: Array  # how many draws count
    mean: Array
    std: Array
    kurtosis: Array


def moments(draws: Array, fewest: int = FEWEST_VALID_DRAWS) -> Moments:
    """Of each row. One with fewer valid draws than `fewest` has none."""
    if len(draws) > 1 and draws.size > _CACHED_DRAWS:
        parts = blocks(len(draws), _CACHED_DRAWS // draws.shape[1])
        return Moments(*np.hstack([moments(draws[rows], fewest) for rows in parts]))
    if draws.shape[1] >= fewest and (found := _of_ordinary_rows(draws)):
        return found
    with np.errstate(all="ignore"):
        # Measured from one draw, a constant row has exactly no spread.
        valid = np.isfinite(draws)
        origin, count = (
            np.take_along_axis(draws, valid.argmax(axis=1)[:, None], 1),
            valid.sum(axis=1),
        )
        deviations = np.where(valid, draws - origin, 0)
        shift = deviations.sum(axis=1) / count
        deviations -= shift[:, None] * valid
        scale = np.maximum(deviations.max(axis=1, initial=0), 1e-300)
        squares = (deviations / scale[:, None]) ** 2
        second, fourth = squares.sum(axis=1), np.einsum("ij,ij->i", squares, squares)
        figures = origin[:, 0] + shift, scale * np.sqrt(second / (count - 1))
        count[count < fewest] = 0
        mean, std = np.where(count > 0, figures, np.nan)
        return Moments(count, mean, std, np.where(second > 0, count * fourth / second**2, 1))


def _of_ordinary_rows(draws: Array) -> Moments | None:
    """In blocks that stay in the cache. None if a draw is invalid, or a power is out of range."""
    count, second, fourth = draws.shape[1], *np.zeros((2, len(draws)))
    with np.errstate(all="ignore"):
        mean = draws.mean(axis=1)
        for some in blocks(count, _CACHED_DRAWS // 2):
            squares = draws[:, some] - mean[:, None]
            second += np.einsum("ij->i", np.square(squares, out=squares))
            fourth += np.einsum("ij,ij->i", squares, squares)
        # The mean's own rounding must be far below the spread, which a constant row's is not.
        if not ((second > np.fmax(1e-16 * count * mean**2, 1e-140)) & (second < 1e140)).all():
            return None
    std = np.sqrt(second / (count - 1))
    return Moments(np.full(len(draws), count), mean, std, count * fourth / second**2)


def in_order(draws: Array) -> tuple[Array, Array]:
    """The draws sorted in place, with the invalid ones last, and how many are valid."""
    draws.sort(axis=1)
    if np.isfinite(draws[:, [0, -1]]).all():
        return draws, np.full(len(draws), draws.shape[1])
    draws[np.isinf(draws)] = np.nan
    draws.sort(axis=1)
    return draws, np.count_nonzero(~np.isnan(draws), axis=1)


def quantiles(ordered: Array, count: Array, probabilities: Array) -> Array:
    """Probabilities × rows, interpolated as in JCGM 101 annex D."""
    place = (probabilities.reshape(-1, 1) * count - 0.5).clip(0, np.maximum(count - 1, 0))
    rows, below = np.arange(len(ordered)), place.astype(np.intp)
    low, high = ordered[rows, below], ordered[rows, np.ceil(place).astype(np.intp)]
    return np.asarray(low + (place - below) * (high - low))


def ranks(ordered: Array, count: Array, limits: Array, inclusive: bool = False) -> Array:
    """Limits × rows: how many of a row's valid draws lie below its limit, by bisection."""
    rows, last = np.arange(len(ordered)), ordered.shape[1] - 1
    found = np.zeros(limits.shape, dtype=np.intp)
    for power in reversed(range(ordered.shape[1].bit_length())):
        tried = found + (1 << power)
        draws = ordered[rows, np.minimum(tried - 1, last)]
        below = draws <= limits if inclusive else draws < limits
        found = np.where(below & (tried <= count), tried, found)
    return found


def shortest_intervals(ordered: Array, count: Array, level: float) -> Array:
    """Low and high × rows (JCGM 101 7.7)."""
    ends = np.full((2, len(ordered)), np.nan)
    for row in np.flatnonzero(count):
        draws = ordered[row, : count[row]]
        span = min(round(level * len(draws)), len(draws) - 1)
        start = np.argmin(draws[span:] - draws[: len(draws) - span])
        ends[:, row] = draws[start], draws[start + span]
    return ends


def interval_errors(ordered: Array, count: Array) -> Array:
    """The larger standard error of the two ends of the 95% interval, from binomial ranks."""
    reach = 2 * np.sqrt(0.025 * 0.975 / ordered.shape[1])
    ends = np.array([0.025, 0.975])
    above, below = (quantiles(ordered, count, ends + shift) for shift in (reach, -reach))
    return np.asarray((above - below).max(axis=0) / 4)
