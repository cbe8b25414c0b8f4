"""Other starts, for a search that failed or stalled. The same problem always gets the same ones."""

from __future__ import annotations

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.fitting.problem.curve import Curve
from symprop.fitting.solve.batch import Block, solve_together

_MOST_ROWS = 200
_DECADES = 10.0 ** np.array([-1, 1, -2, 2, -3, 3, -4, 4, -5, 5, -6, 6])
_CANDIDATES, _STEPS, _KEPT = 128, 30, 3
# A routine may be slow to call, so it gets fewer starts, of which only the nearest take steps.
_CANDIDATES_OF_ROUTINES, _NEAREST, _STEPS_OF_ROUTINES = 48, 6, 8


def other_starts(curve: Curve, observations: Array, root: Array) -> list[Array]:
    """The few best points, all different, that a short search reaches from many starts."""
    rows = np.unique(observations % curve.size)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS), dtype=int)]
    weights = np.zeros(len(curve.observed))
    weights[observations] = root
    weights = weights.reshape(-1, curve.size)[:, rows].ravel()
    steps = _STEPS_OF_ROUTINES if curve.has_routines else _STEPS
    starts = _candidates(
        curve, rows, _CANDIDATES_OF_ROUTINES if curve.has_routines else _CANDIDATES
    )
    if curve.has_routines:
        misfits = np.array([_misfit(curve, rows, weights, start) for start in starts])
        starts = starts[np.argsort(misfits, kind="stable")[:_NEAREST]]
    try:
        tiled = np.tile(rows, (len(starts), 1)), np.tile(weights, (len(starts), 1))
        batch = solve_together(Block(curve, *tiled), starts, most_steps=steps)
    except (SympropError, np.linalg.LinAlgError):  # a function that refuses one refuses all
        return list(starts[:_KEPT])
    misfits = np.linalg.norm(batch.residuals, axis=1)
    # Of starts that do equally well, the earliest are the most like the user's own.
    order = np.argsort(np.round(np.log(misfits), 3), kind="stable")
    points = batch.x[order[np.isfinite(misfits[order])]]
    is_repeat = np.tril(np.isclose(points[:, None], points, 1e-3, 0).all(axis=2), -1).any(axis=1)
    return list(points[~is_repeat][:_KEPT])


def _misfit(curve: Curve, rows: Array, weights: Array, x: Array) -> float:
    try:
        values = [
            np.broadcast_to(v, rows.shape) for v in curve.values_alone(x, curve.columns(rows))
        ]
    except SympropError:
        return np.inf
    misses = (values - curve.observed.reshape(len(values), -1)[:, rows]).ravel()
    return float(np.linalg.norm((misses * weights)[weights > 0]))


def _candidates(curve: Curve, rows: Array, count: int) -> Array:
    """The start at other orders of magnitude, and mixed with the sizes that the data suggests."""
    parameters, rng = curve.parameters, np.random.default_rng(0)
    start = np.where(parameters.start == 0, 1, parameters.start)
    columns = {name: own[rows] for named in curve.named_columns for name, own in named.items()}
    values = np.concatenate([np.ones(1), *columns.values()])
    values = values[np.isfinite(values) & (values != 0)]
    shape = count, len(start)
    choices = [
        np.broadcast_to(start, shape),
        start * rng.choice(_DECADES, shape),
        rng.choice(values, shape),  # a position, a width or a level
        1 / rng.choice(values, shape),  # a rate
    ]
    mixed = np.choose(rng.choice(len(choices), shape, p=[0.2, 0.3, 0.35, 0.15]), choices)
    mixed[: len(_DECADES)] = start * _DECADES[:, None]
    low, high = parameters.low, parameters.high
    inside = (low < mixed) & (mixed < high)
    # What falls outside the bounds goes part of the way to the one that it crossed.
    nearer = parameters.start + rng.random(shape) * (mixed.clip(low, high) - parameters.start)
    return np.where(inside, mixed, nearer)
