"""Finite differences with Richardson extrapolation, over a ladder of step sizes.

No one step suits both sin(x) at 1e9 and 1 + x at 1e-20, so each row takes the step whose
neighbours on the ladder agree with it best.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from symprop.arrays import Array, blocks

# From some rows and the argument's values there, an array of outputs × rows. NaN where undefined.
Sampler: TypeAlias = Callable[[Array, Array], Array]

_RATIO = 6.3  # no whole number, or all steps could be multiples of one period
_STEPS = _RATIO ** np.arange(-15, 1) / 8  # from 1e-13 to 1/8 of a ladder's scale
EVALUATIONS = 2 * len(_STEPS) + 1  # of the function, for one ladder
# An argument near zero says nothing of the scale on which the function varies.
_SCALES_NEAR_ZERO = (1.0, 1e-10, 1e-20, 1e-30)
_ACCURATE, _USABLE = 1e-8, 1e-2
_ROWS_AT_ONCE = 32_768


def differentiate(
    sample: Sampler, centres: Array, output_count: int, accuracy: float = 0, at_once: bool = False
) -> Array:
    """Return the slopes at `centres`, as outputs × rows. An infinite one, as at a jump, is NaN.

    `accuracy` is the function's relative error beyond rounding. With `at_once`, one call takes all
    the steps of a ladder.
    """

    def at_steps(rows: Array, ends: Array) -> Array:
        if not at_once:
            return np.array([sample(rows, end) for end in ends])
        return (
            sample(np.tile(rows, len(ends)), ends.ravel()).reshape(-1, *ends.shape).swapaxes(0, 1)
        )

    slopes = np.empty((output_count, len(centres)))
    with np.errstate(all="ignore"):
        for block in blocks(len(centres), _ROWS_AT_ONCE // output_count):
            rows = np.arange(block.start, block.stop)
            slopes[:, block] = _on_best_ladder(at_steps, rows, centres[block], accuracy)
    return slopes


def _on_best_ladder(sample: Sampler, rows: Array, centres: Array, accuracy: float) -> Array:
    size = np.where(centres == 0, 1.0, abs(centres))
    slope, error, steep = _on_ladder(sample, rows, centres, size, accuracy)
    for scale in _SCALES_NEAR_ZERO:
        rough = ~(error < _ACCURATE * abs(slope)).all(axis=0)
        again = np.flatnonzero(rough & (abs(centres) < scale / 10) & (size != scale))
        if again.size:
            other = _on_ladder(
                sample, rows[again], centres[again], np.full(again.size, scale), accuracy
            )
            slope[:, again], error[:, again] = _best(
                np.array([slope[:, again], other[0]]), np.array([error[:, again], other[1]])
            )
            # Only the finest ladder can tell a steep function from a vertical one.
            steep[:, again] = np.where(scale < size[again], other[2], steep[:, again])
    return np.where((steep & ~(error < _USABLE * abs(slope))) | np.isinf(error), np.nan, slope)


def _on_ladder(
    sample: Sampler, rows: Array, centres: Array, scale: Array, accuracy: float
) -> tuple[Array, Array, Array]:
    """Return the best slope, its error, and whether the slopes only grow as the step shrinks.

    Here `sample` takes and gives a first axis of steps.
    """
    ladders = centres + np.multiply.outer([_STEPS, -_STEPS], scale)
    middle, *found = sample(rows, np.vstack([centres, *ladders]))

    def one_sided(ends: Array, values: Array) -> tuple[Array, Array]:
        steps = (ends - centres)[:, None]
        sizes, changes = abs(values) + abs(middle), values - middle
        rounding = np.maximum(
            max(np.finfo(float).eps, accuracy) * sizes, _resolution(abs(changes), sizes)
        )
        return changes / steps, rounding / abs(steps)

    (forward, rounding), (backward, backward_rounding) = map(
        one_sided, ladders, np.split(np.array(found), 2)
    )
    rounding = np.fmin(rounding, backward_rounding)
    central = _extrapolated((forward + backward) / 2, order=2)
    # At the edge of the domain, one side has to do.
    inner = _extrapolated(
        np.where(np.isnan(forward + backward), np.fmax(forward, backward), np.nan), 1
    )
    slopes = np.where(np.isnan(central), inner, central)
    # Steps that straddle a kink agree well on the mean of its slopes, but their two sides do not.
    kink = np.nan_to_num(abs(_extrapolated((forward - backward) / 2, order=1)))
    error = (rounding[:-1] + kink)[1:] + abs(np.diff(slopes, axis=0))
    # Rounding spoils a step's smaller neighbour, and truncation its larger one.
    error[:-1] = np.maximum(error[:-1], np.nan_to_num(error[1:]) / _RATIO**4)
    steep = np.asarray((slopes[:7] / slopes[1:8] > 1.1).all(axis=0))
    return *_best(slopes[1:], error), steep


def _resolution(changes: Array, sizes: Array) -> Array:
    """Return the least change that the function shows, where the shortest step shows none.

    That is its rounding, which is coarse if it computes in float32. A larger change than float32
    can explain is real, as where the function is flat up to a kink.
    """
    least = np.fmin.reduce(np.where(changes > 0, changes, np.inf))
    is_rounding = (changes[0] == 0) & (
        least < 64 * np.finfo(np.float32).eps * np.fmax.reduce(sizes)
    )
    return np.where(is_rounding, least, 0)


def _extrapolated(differences: Array, order: int) -> Array:
    """Remove the differences' leading error, which goes as the step to the power `order`."""
    return np.asarray(differences[:-1] - np.diff(differences, axis=0) / (_RATIO**order - 1))


def _best(slopes: Array, errors: Array) -> tuple[Array, Array]:
    """Pick the most accurate slope along the first axis, and return it with its error.

    Where none has two sure digits, the slope is near zero, and the least absolute error decides.
    """
    errors = np.where(np.isfinite(slopes + errors), errors, np.inf)
    relative = np.nan_to_num(errors / abs(slopes), nan=np.inf, posinf=np.inf)
    # Long steps see only the trend under a ripple, so the first that is sure overrules them.
    sure = relative < _USABLE / 10
    first = np.take_along_axis(slopes, sure.argmax(axis=0)[None], 0)
    relative[sure.any(axis=0) & (abs(slopes - first) > _USABLE * abs(first))] = np.inf
    best = np.where(relative.min(axis=0) < _USABLE, relative.argmin(axis=0), errors.argmin(axis=0))
    slope, error = (np.take_along_axis(both, best[None], 0)[0] for both in (slopes, errors))
    return slope, error
