"""Adaptive Gauss quadrature of several integrands, for many rows at once.

A range is covered by arms. An arm leaves its origin as x = origin + length·w², for w from 0 to 1,
which makes a square-root singularity at the origin smooth. A tail to infinity has 1/w² instead.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre

from symprop.arrays import Array, blocks

# From some arms' numbers and signed distances along them, as arms × points: each integrand there.
Integrands: TypeAlias = Callable[[Array, Array], Array]

_POINTS = 21
_NODES, _WEIGHTS = legendre.leggauss(_POINTS)
# The integral over (0, 1), and the last two coefficients of the Legendre series, as its error.
_RULES = np.column_stack(
    [_WEIGHTS / 2, *(legendre.legvander(_NODES, _POINTS - 1).T[-2:] * _WEIGHTS * 5)]
)
# Errors as shares of the integral of |f|: the aim, and what passes where rounding prevents that.
_TOLERANCE, _ACCEPTABLE = 1e-10, 1e-6
_MOST_ROUNDS, _MOST_IDLE_ROUNDS = 200, 4
# A row's allowance grows by enough to close in on one kink in each arm.
_MOST_SPLITS, _SPLITS_PER_ARM = 3000, 20
_VALUES_AT_ONCE = 1_000_000
# Where the search for the integrand's own scale looks: shares of a finite arm, or distances.
_NEAR, _FAR = 100.0 ** np.arange(-15, 1), 10.0 ** np.arange(-40, 41)
# An integral below this is zero but for underflow, and has too few digits for the tolerance.
NEGLIGIBLE = 1e-290
# The panels of an arm whose integrand may have unknown peaks. They find one of 0.1% of the range.
FINE_CUTS = 8
# Where the search for a lost peak looks: shares of a finite arm, or distances.
_DENSE_NEAR, _DENSE_FAR = (np.arange(4096) + 0.5) / 4096, np.geomspace(1e-12, 1e12, 4096)

EVALUATIONS = 8 * _POINTS + 2 * len(_NEAR)  # for a typical row


class Panels(NamedTuple):
    """Stretches of w, from `start` to `end`, on an arm at distances length·w^power."""

    arm: Array
    length: Array
    power: Array
    start: Array
    end: Array

    def at(self, chosen: Array | slice) -> "Panels":
        return Panels(*(part[chosen] for part in self))


def _joined(parts: list[Panels]) -> Panels:
    return Panels(*map(np.concatenate, zip(*parts, strict=True)))


def first_panels(integrand: Callable[[Array, Array], Array], lengths: Array, cuts: int) -> Panels:
    """Cut the arms down to the scale of their integrand, which may be 1e-6 of a range or 1e14.

    The integral gathers where |f|·distance has a hump, on a logarithmic scale of distance. Each
    stretch of that scale gets `cuts` panels.
    """
    parts = []
    for is_endless, grid in ((False, _NEAR), (True, _FAR)):
        every = np.flatnonzero(np.isinf(lengths) == is_endless)
        for block in blocks(len(every), _VALUES_AT_ONCE // len(grid)):
            arms = every[block]
            unit = np.sign(lengths[arms]) if is_endless else lengths[arms]
            size = np.nan_to_num(abs(integrand(arms, unit[:, None] * grid)) * grid, posinf=0)
            beyond = np.pad(size[:, 1:], [(0, 0), (0, 1)])
            humps = (size > 2 * beyond) & (size > 1e-12 * size.max(axis=1, keepdims=True))
            humps &= size >= np.pad(size[:, :-1], [(0, 0), (1, 0)], constant_values=np.inf)
            if is_endless:  # a tail that never falls is left to diverge from distance 1
                humps[:, -1] = False
                humps[~humps.any(axis=1), len(grid) // 2] = True
            else:
                humps[:, -1] = True
            inner, outer = humps.argmax(axis=1), len(grid) - 1 - humps[:, ::-1].argmax(axis=1)
            steps = np.arange(len(grid))
            row, step = np.nonzero((inner[:, None] <= steps) & (steps <= outer[:, None]))
            reach = grid[outer]
            start = np.where(step == inner[row], 0, np.sqrt(grid[step - 1] / reach[row]))
            end = np.sqrt(grid[step] / reach[row])
            parts.append(Panels(arms[row], (unit * reach)[row], np.full(len(row), 2), start, end))
            if is_endless:
                parts.append(
                    Panels(arms, unit * reach, np.full(len(arms), -2), 0 * reach, 0 * reach + 1)
                )
    whole = _joined(parts)
    edges = np.linspace(whole.start, whole.end, cuts + 1)
    return _joined([whole._replace(start=start, end=end) for start, end in pairwise(edges)])


def highest(integrands: Integrands, arms: Array, lengths: Array, count: int) -> tuple[Array, Array]:
    """Search some arms densely. Return where any of `count` integrands is largest, and its size."""
    distance, height = np.empty((2, len(arms)))
    for block in blocks(len(arms), max(_VALUES_AT_ONCE // (len(_DENSE_FAR) * count), 1)):
        length = lengths[arms[block], None]
        points = np.where(np.isinf(length), np.sign(length) * _DENSE_FAR, length * _DENSE_NEAR)
        size = np.nan_to_num(abs(integrands(arms[block], points))).max(axis=0)
        height[block] = size.max(axis=1)
        distance[block] = points[np.arange(len(points)), size.argmax(axis=1)]
    return distance, height


def integrated(
    integrands: Integrands, panels: Panels, rows: Array, shape: tuple[int, int]
) -> Array:
    """Return integrands × rows of integrals, with NaN where one does not converge.

    `rows` has the row of each arm.
    """
    best, best_error = np.full(shape, np.nan), np.full(shape, _ACCEPTABLE)
    sums, splits = _applied(integrands, panels, shape[0]), np.zeros(shape[1])
    idle = np.zeros(shape)
    most_splits = _MOST_SPLITS + _SPLITS_PER_ARM * np.bincount(rows, minlength=shape[1])
    for _ in range(_MOST_ROUNDS):
        owners = rows[panels.arm]
        counts = np.bincount(owners, minlength=shape[1])
        value, error, size = (
            np.array([np.bincount(owners, own, shape[1]) for own in part]) for part in sums
        )
        relative = error / np.maximum(size, NEGLIGIBLE)
        # Near a singularity, finer panels may only gather more rounding error.
        better = (relative < best_error) & (counts > 0) & np.isfinite(value)
        best[better], best_error[better] = value[better], relative[better]
        idle = np.where(better | np.isnan(best), 0, idle + 1)
        is_open = (relative > _TOLERANCE) & (best_error > _TOLERANCE) & (splits < most_splits)
        is_open &= idle < _MOST_IDLE_ROUNDS
        allowed = np.where(is_open, np.maximum(_TOLERANCE * size, error / 10) / counts, np.inf)
        split = (sums[1] > allowed[:, owners]).any(axis=0)
        if not split.any():
            break
        splits += np.bincount(owners[split], minlength=shape[1])
        kept, coarse = ~split & is_open[:, owners].any(axis=0), panels.at(split)
        middle = (coarse.start + coarse.end) / 2
        halves = _joined([coarse._replace(end=middle), coarse._replace(start=middle)])
        panels = _joined([panels.at(kept), halves])
        sums = np.concatenate([sums[..., kept], _applied(integrands, halves, shape[0])], axis=-1)
    return best


def _applied(integrands: Integrands, panels: Panels, count: int) -> Array:
    """For each integrand and panel: the integral, its error, and the integral of |f|."""
    sums = np.empty((3, count, len(panels.arm)))
    for block in blocks(len(panels.arm), max(_VALUES_AT_ONCE // (_POINTS * count), 16)):
        arm, length, power, start, end = (part[block, None] for part in panels)
        w = start + (end - start) * (_NODES + 1) / 2
        distance = length * np.where(power > 0, w * w, 1 / (w * w))
        values = integrands(arm[:, 0], distance) * (2 * abs(distance) / w * (end - start))
        rules = values @ _RULES
        sums[:, :, block] = (
            rules[..., 0],
            abs(rules[..., 1:]).sum(axis=-1),
            abs(values) @ _RULES[:, 0],
        )
    return sums
