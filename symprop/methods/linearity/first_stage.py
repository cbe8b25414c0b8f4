"""The first stage of the check: a few points that clear most results, and condemn none."""

from __future__ import annotations

from functools import lru_cache
from operator import mul

import numpy as np

from symprop.arrays import Array, Shape, take_rows
from symprop.core.chain_rule import derivatives
from symprop.core.noise import Noise
from symprop.core.prepared import Prepared
from symprop.core.rewriting import substitute
from symprop.core.tape import Tape
from symprop.core.terms import ZERO, Term
from symprop.methods.linearity.points import stratified_scores
from symprop.methods.linearity.probe import noise_errors, shaped_noises
from symprop.methods.screening import is_abrupt

_POINTS = 64
# The near points straddle the ends of a 95% interval. The far ones reach 5.5 standard deviations.
_NEAR, _FAR, _END = 1.25, 2.3, 1.96
# The shares of the limits that may be used up.
_OF_END, _OF_STD = 0.8, 0.5
# These weights average a product over the near points, as if they were not stretched.
_MEAN = np.repeat([1 / (_POINTS * _NEAR**2), 0], _POINTS)
_LEEWAY = np.repeat([_END**2, (_END * _FAR / _NEAR) ** 2], _POINTS)


@lru_cache(maxsize=16)
def near_and_far(dimensions: int) -> Array:
    scores = stratified_scores(dimensions, _POINTS)
    return np.hstack([_NEAR * scores, _FAR * scores])


def is_clear(actual: Array, tangent: Array, std_limit: float, end_limit: float) -> bool:
    """Whether changes at `near_and_far`, along the last axis, keep well within the limits.

    An end of the interval moves no further than the points inside it do. Beyond it they may stray
    more, as curvature makes them. A smooth bend shows at so few points, but a step may not.
    The caller silences floating-point faults, whose NaN clears nothing.
    """
    strays, squares = actual - tangent, tangent * tangent
    variance = np.dot(squares, _MEAN)
    std = np.sqrt(variance)[..., None] if variance.ndim else variance**0.5
    share = _OF_END * end_limit / _END**2
    is_near = abs(strays) <= np.maximum(squares * (share / (std + 1e-300)), share * std * _LEEWAY)
    is_as_steep = abs(np.dot(strays * tangent, _MEAN)) <= _OF_STD * min(std_limit, 1) * variance
    return np.count_nonzero(is_near) == is_near.size and all(is_as_steep.flat)


def prepared_changes(
    prepared: Prepared, shape: Shape, rows: Array | None, shapes: bool
) -> tuple[Array, Array] | None:
    """What a `Probe` finds at `near_and_far`, by replay. None if the formula has steps or kinks."""
    tape, leaves = prepared.tape(_change_and_slopes)
    if not tape.outputs:
        return None
    if rows is not None:
        for leaf in prepared.template.constants:
            if leaves[leaf].ndim:
                leaves[leaf] = take_rows(leaves[leaf], shape, rows[:, None])
    errors = noise_errors(prepared.noises, near_and_far, as_normal=False)
    leaves.update(zip(prepared.template.noises, errors, strict=True))
    actual, *slopes = tape.run_plainly(leaves)
    if shapes and shaped_noises(prepared.noises):
        errors = noise_errors(prepared.noises, near_and_far, as_normal=True)
    first, *others = map(mul, slopes, errors)
    return actual, sum(others, first)


def _change_and_slopes(term: Term) -> tuple[list[Term], list[Term]]:
    """The change from nominal that the noises make, and the slope by each at nominal."""
    tape, slopes = Tape([term]), derivatives(term)
    if any(map(is_abrupt, tape.steps)):
        return [], []
    by_noise = {own: slopes.get(own, ZERO) for own in tape.leaves if isinstance(own, Noise)}
    nominal = substitute([term, *by_noise.values()], dict.fromkeys(by_noise, ZERO))
    return [term - nominal[term], *(nominal[slope] for slope in by_noise.values())], []
