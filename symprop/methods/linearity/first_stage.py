"""The first stage of the check: a few points that clear most results, and condemn none."""

from __future__ import annotations

from operator import mul

import numpy as np

from symprop.arrays import Array, Shape, take_rows
from symprop.core.chain_rule import derivatives
from symprop.core.noise import Noise
from symprop.core.prepared import Prepared
from symprop.core.tape import Tape
from symprop.core.terms import ZERO, Term
from symprop.methods.linearity.points import stratified_scores
from symprop.methods.linearity.probe import noise_error, shaped_noises
from symprop.methods.screening import is_abrupt

_POINTS = 64
# The near points straddle the ends of a 95% interval. The far ones reach 5.5 standard deviations.
_NEAR, _FAR, _END = 1.25, 2.3, 1.96
_STRETCHES = np.array([[_NEAR], [_FAR]])
# The shares of the limits that may be used up: at an end, and in the spread near and far.
_OF_END, _OF_STD = 0.8, np.array([0.5, 1.0])


def near_and_far(dimensions: int) -> Array:
    scores = stratified_scores(dimensions, _POINTS)[:, None] * _STRETCHES
    return np.asarray(scores.reshape(dimensions, 2 * _POINTS))


def is_clear(actual: Array, tangent: Array, std_limit: float, end_limit: float) -> bool:
    """Whether changes at `near_and_far`, as rows × points, keep well within the limits.

    An end of the interval moves no further than the points inside it do. Beyond it they may stray
    more, as curvature makes them. A smooth bend shows at so few points, but a step may not.
    """
    with np.errstate(all="ignore"):
        both = np.array([actual, tangent]).reshape(2, -1, 2, _POINTS)
        both /= abs(both[1, :, :1]).max(axis=-1, keepdims=True) + 1e-300
        spreads = np.sqrt(np.vecdot(both, both) - np.add.reduce(both, -1) ** 2 / _POINTS)
        std = spreads[1, :, :1] / (_NEAR * _POINTS**0.5)
        allowed = np.fmax(both[1, :, 0] ** 2 / (_END**2 * std), std) * (_OF_END * end_limit)
        spread_allowed = _OF_STD * min(std_limit, 1.0) * spreads[1]
        return bool(
            (abs(both[0, :, 0] - both[1, :, 0]) <= allowed).all()
            and (abs(spreads[0] - spreads[1]) <= spread_allowed).all()
        )


def prepared_changes(
    prepared: Prepared, shape: Shape, rows: Array | None, shapes: bool
) -> tuple[Array, Array] | None:
    """What a `Probe` finds at `near_and_far`, by replay. None if the formula has steps or kinks."""
    alone, _ = prepared.template.derived(_if_smooth)
    if not alone.outputs:
        return None
    tape, leaves = prepared.tape(_with_slopes)
    if rows is not None:
        leaves = {
            leaf: take_rows(own, shape, rows[:, None]) if own.ndim else own
            for leaf, own in leaves.items()
        }
    errors = _errors(prepared.noises, as_normal=False)
    with np.errstate(all="ignore"):
        found = tape.run(leaves)
        leaves.update(zip(prepared.template.noises, errors, strict=True))
        actual = alone.run(leaves)[alone.outputs[0]] - found[tape.outputs[0]]
        if shapes and shaped_noises(prepared.noises):
            errors = _errors(prepared.noises, as_normal=True)
        tangent = sum(map(mul, map(found.get, tape.outputs[1:]), errors))
    if actual.shape != np.shape(tangent):
        actual, tangent = np.broadcast_arrays(actual, tangent)
    return actual, np.asarray(tangent)


def _if_smooth(term: Term) -> Tape:
    tape = Tape([term])
    return Tape([]) if any(map(is_abrupt, tape.steps)) else tape


def _with_slopes(term: Term) -> Tape:
    slopes, leaves = derivatives(term), Tape([term]).leaves
    return Tape([term, *(slopes.get(own, ZERO) for own in leaves if isinstance(own, Noise))])


def _errors(noises: list[Noise], as_normal: bool) -> list[Array]:
    variables, count = {}, 0
    for noise in noises:
        if noise.draw not in variables:
            source = noise.draw.source
            rank = len(source.laws) if source.factor is None else source.factor.shape[1]
            variables[noise.draw], count = slice(count, count + rank), count + rank
    scores = near_and_far(count)
    return [noise_error(noise, scores[variables[noise.draw]], as_normal) for noise in noises]
