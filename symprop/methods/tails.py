"""Far tails, which neither the linearity check nor plain draws reach.

Where first order holds, a tail follows the term along its own gradient (the advanced mean value
method: Wu, Millwater and Cruse, 1990). Where draws find too little of an event, it is reached in
stages (subset simulation: Au and Beck, 2001).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.terms import Constant, Term, zeros
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.methods.linearity.probe import Probe, shaped_noises
from symprop.methods.linearity.verdict import MOST_ROWS, WARNING, departure
from symprop.methods.monte_carlo import Simulation
from symprop.methods.monte_carlo.drawable import work_per_sample
from symprop.methods.monte_carlo.effort import WORK_CAP
from symprop.methods.monte_carlo.resolution import tangent_of

CHECKED_LEVEL, _CHECKED_SCORE = 0.95, 1.96
_FARTHEST = 8.0  # standard deviations, or a chance of 6e-16
_FARTHEST_DRAWN = 1e-4  # the smallest tail that the check's points resolve
_GRID = np.r_[np.linspace(0, _FARTHEST, 33), 10, 14, 20, 40]
_MOST_VARIABLES, _ELEMENTS_AT_ONCE = 1000, 2**20
_ENOUGH_DRAWS = 10  # in an event, for them to give its chance
_STAGED_ROWS, _STAGES, _STEPS = 16, 16, 10
_FEWEST_CHAINS, _CHAINS = 100, 2000


def _along_gradient(term: Term, rows: Array, scores: Array) -> Array:
    """Rows × scores: the term's departure from its tangent, at so many standard deviations."""
    found = np.zeros(scores.shape)
    width = Probe(term, rows[:1] if term.shape else None).dimensions
    if not 0 < width <= _MOST_VARIABLES:
        return found
    for some in blocks(len(rows), _ELEMENTS_AT_ONCE // (width * width + scores.shape[1])):
        probe = Probe(term, rows[some] if term.shape else None)
        count = probe.dimensions
        both = probe.errors(np.hstack([np.eye(count), -np.eye(count)]), as_normal=True)
        loadings = {e: (own[..., :count] - own[..., count:]) / 2 for e, own in both.items()}
        gradient = probe.tangent(loadings, count)
        with np.errstate(all="ignore"):
            gradient /= np.hypot.reduce(gradient, axis=1, keepdims=True)
            errors = {
                entry: np.nan_to_num(np.vecdot(own, gradient))[:, None] * scores[some]
                for entry, own in loadings.items()
            }
            tangent = probe.tangent(errors, scores.shape[1])
            for noise in shaped_noises(errors):
                shape = evaluate(noise.shape_parameters, "numpy") if noise.shape_parameters else ()
                errors[noise] = noise.source.laws[noise.member].from_score(errors[noise], *shape)
            found[some] = probe.changes(errors, scores.shape[1])[0] - tangent
    return np.nan_to_num(found, posinf=0, neginf=0)


def miss(first: FirstOrder, scores: Array) -> Array | float:
    """The departure at these scores in each row, or 0 where it is within the check's limit."""
    term, size = first.term, first.value.size
    if not (size and first.may_depart(shapes=True)):
        return 0.0
    std = first.std(TOTAL).reshape(-1, 1)
    shape = np.broadcast_shapes(scores.shape, term.shape)
    scores = np.nan_to_num(np.broadcast_to(scores, shape)).reshape(-1, size).T
    scores = np.where(abs(scores) > _CHECKED_SCORE, scores, 0).clip(-_GRID[-1], _GRID[-1])

    def beyond_limit(rows: Array, scores: Array) -> Array:
        found = _along_gradient(term, rows, scores)
        # A change in the last digits of the value is no departure.
        floor = 64 * np.spacing(abs(first.value.reshape(-1, 1)[rows]))
        return np.where(abs(found) > WARNING.end * std[rows] + floor, found, 0)

    rows = np.flatnonzero(scores.any(axis=1) & (std[:, 0] > 0) & (std[:, 0] < np.inf))
    if not rows.size:
        return 0.0
    if (worst := first.rows_to_probe(shapes=True)) is not None and len(worst) < len(rows):
        ends = np.tile([scores.min(), scores.max()], (len(worst), 1))
        if not (len(worst) and beyond_limit(worst, ends).any()):
            return 0.0
    found = np.zeros(scores.shape)
    found[rows] = beyond_limit(rows, scores[rows])
    return found.T.reshape(shape)


def rows_with_other_tails(first: FirstOrder, tail: float) -> Array:
    """In a small table, where several inputs' shapes move the quantile with this `tail` beyond it.

    No one line through such inputs shows that: a sum of rectangles thins out towards its corner.
    """
    size = first.value.size
    if not (0 < size <= MOST_ROWS and tail < 0.02):
        return np.arange(0)
    probe = Probe(
        tangent_of(first.term), np.arange(size) if first.term.shape else None, shapes=True
    )
    found = departure(probe, tail=max(tail, _FARTHEST_DRAWN))
    return np.flatnonzero(found.end_shift > WARNING.end * found.tangent_std)


def on_tangent(first: FirstOrder, limit: Array) -> Array:
    """The limit that the tangent passes as often as the term passes this one."""
    if not np.isfinite(limit).any():
        return limit
    value, std = first.value, first.std(TOTAL)
    with np.errstate(all="ignore"):
        scores = np.asarray((limit - value) / std)
        near = np.where(np.isfinite(scores), scores.clip(-_FARTHEST, _FARTHEST), 0)
        missed = np.asarray(miss(first, near) / std)
        # A limit that the term does not reach either is remote by any measure.
        is_off = (abs(missed) > 0) & ((near == scores) | (abs(near + missed) > abs(scores)))
    if not is_off.any():
        return limit
    moved, places = np.array(np.broadcast_to(limit, scores.shape)), np.flatnonzero(is_off)
    rows, wanted = places % value.size, scores.reshape(-1)[places]
    found = _scores_reaching(first.term, rows, wanted, std.reshape(-1)[rows])
    moved.flat[places] = value.reshape(-1)[rows] + found * std.reshape(-1)[rows]
    return moved


def _scores_reaching(term: Term, rows: Array, wanted: Array, std: Array) -> Array:
    """How far along its gradient each row has changed by `wanted` times `std`."""
    sign = np.sign(wanted)[:, None]
    changes = _GRID + sign * _along_gradient(term, rows, sign * _GRID) / std[:, None]
    # Tails that bend are nearer to straight in the logarithm.
    changes, target = np.arcsinh(np.maximum.accumulate(changes, axis=1)), np.arcsinh(abs(wanted))
    upper = (changes < target[:, None]).sum(axis=1).clip(1, len(_GRID) - 1)
    low, high = (changes[np.arange(len(rows)), at] for at in (upper - 1, upper))
    with np.errstate(all="ignore"):
        share = np.nan_to_num((target - low) / (high - low), nan=1).clip(0, 1)
    return np.asarray(sign[:, 0] * (_GRID[upper - 1] + share * np.diff(_GRID)[upper - 1]))


def between(simulation: Simulation, chances: Array, above: Array, below: Array) -> Array:
    """A simulation's `chances` between two limits, with those mended that it cannot resolve."""
    term = simulation.term + zeros(chances.shape)

    def margin() -> Term:
        sides = [(above, term - Constant(above)), (below, Constant(below) - term)]
        first, *other = (side for limit, side in sides if not np.isinf(limit).all())
        return first.through(functions.MINIMUM, *other) if other else first

    return with_rare_events(chances, simulation.samples, margin, simulation.settings.seed)


def with_rare_events(chances: Array, samples: int, margin: Callable[[], Term], seed: int) -> Array:
    """`chances` are the shares of so many draws in which the margin is positive."""
    if not (rows := np.flatnonzero(chances * samples < _ENOUGH_DRAWS)).size:
        return chances
    first, found = FirstOrder(margin(), "auto"), np.array(chances)
    work = len(rows) * work_per_sample(first.term) / found.size * _STAGES * _STEPS
    rare = np.zeros(len(rows))
    if len(rows) <= _STAGED_ROWS and work * _FEWEST_CHAINS <= WORK_CAP:
        probes = (Probe(first.term, row if found.shape else None) for row in rows[:, None])
        rare[:] = [_in_stages(own, int(min(WORK_CAP / work, _CHAINS)), seed) for own in probes]
    value, std, dof, drawn = (
        np.broadcast_to(own, found.shape).flat[rows]
        for own in (first.value, first.std(TOTAL), first.dof(TOTAL), found)
    )
    scores = special.ndtri(rare)
    # What is still unreached takes the chance along its gradient.
    if (far := (rare + drawn == 0) & (value < 0) & (std > 0) & (std < np.inf)).any():
        reach = _scores_reaching(first.term, rows[far], -value[far] / std[far], std[far])
        scores[far] = np.where(reach < _GRID[-1], -reach, -np.inf)
    rare = np.fmin(special.stdtr(dof, scores), 2 * drawn + 3 / samples)
    found.flat[rows] = np.where(rare > 0, rare, drawn)
    return found


def _in_stages(probe: Probe, chains: int, seed: int) -> float:
    """The chance that one row's term is positive. Each stage keeps the highest tenth."""
    generator, chance, step = np.random.default_rng(abs(seed)), 1.0, 0.6

    def heights(scores: Array) -> Array:
        changes = probe.changes(probe.errors(scores), scores.shape[1])[0]
        return np.ravel(np.nan_to_num(changes + probe.nominal, nan=-np.inf))

    chains = max(min(chains, _ELEMENTS_AT_ONCE // (probe.dimensions + 1)), _FEWEST_CHAINS)
    scores = generator.standard_normal((probe.dimensions, chains * _STEPS))
    found = heights(scores)
    for _ in range(_STAGES):
        kept = np.argsort(found)[-chains:]
        points, own, level = scores[:, kept], found[kept], found[kept[0]]
        if level > 0 or level == own[-1]:
            break
        visited = []
        for _ in range(_STEPS):  # this move leaves the normal distribution as it is
            tried = math.sqrt(1 - step**2) * points + step * generator.standard_normal(points.shape)
            is_taken = (new := heights(tried)) >= level
            points, own = np.where(is_taken, tried, points), np.where(is_taken, new, own)
            step = min(step * math.exp(is_taken.mean() - 0.4), 1)
            visited.append((points, own))
        scores, found = (np.concatenate(parts, axis=-1) for parts in zip(*visited, strict=True))
        chance /= _STEPS
    return chance * float(np.mean(found > 0))
