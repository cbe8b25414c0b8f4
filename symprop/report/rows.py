"""The rows of an estimate that a picture or a page shows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.terms import Constant, Term, upstream
from symprop.errors import SympropError
from symprop.inputs.readings import Readings
from symprop.methods.monte_carlo import MonteCarlo
from symprop.nodes.values import InputNode
from symprop.results.estimate import Estimate
from symprop.results.rows import Selection, Summation

# Monte Carlo repeats its run for each source. These draws give a share to about a percent.
QUICK_DRAWS = 20_000


def centres(estimate: Estimate) -> tuple[str, Array]:
    """What to draw as the middle of each row, and its name in a legend.

    That is the median in place of a lopsided mean, which may even lie outside its interval.
    """
    value = np.asarray(estimate.value)
    if not isinstance(estimate._method, MonteCarlo):
        return "value", value
    low, median, high = np.asarray(estimate.quantile([0.16, 0.5, 0.84]))
    return ("median", median) if is_lopsided(value, low, median, high) else ("value", value)


def is_lopsided(mean: Array, low: Array, median: Array, high: Array) -> bool:
    """Whether the mean lies far from the median, beside the quantiles at 16% and 84%.

    The bar is higher for one row than for most, because sampling error moves the median too.
    """
    gap, deviation = abs(mean - median) - 1e-9 * abs(median), (high - low) / 2
    return bool((gap > 0.25 * deviation).any() or np.mean(gap > 0.1 * deviation) > 0.25)


def evenly_spaced(size: int, most: int) -> Array:
    return np.unique(np.linspace(0, size - 1, min(size, most)).round().astype(int))


def draws_of(estimate: Estimate) -> int:
    """For each row that is drawn, and 0 if none is."""
    if estimate.method != "montecarlo":
        return 0
    return int(estimate._method.samples or estimate._propagation.samples)  # type: ignore[attr-defined]


def with_draws(estimate: Estimate, draws: int) -> Estimate:
    return replace(estimate, _method=replace(estimate._method, samples=draws or None))


def at_rows(estimate: Estimate, rows: Array) -> Estimate:
    """By flat position. Monte Carlo keeps its number of draws, and so its figures."""
    picked = estimate[np.unravel_index(rows, estimate.shape)]
    return with_draws(replace(picked, name=estimate.name), draws_of(estimate))


def valid_rows(estimate: Estimate, most: int) -> Estimate:
    """All of them, or so many, evenly spaced."""
    valid = np.flatnonzero(estimate.valid)
    return at_rows(estimate, valid[evenly_spaced(valid.size, most)])


def node_in_rows(estimate: Estimate, name: str) -> Array:
    """A node's nominal value in each row of the estimate, after its selections and sums."""
    term, shape = estimate._node(name), estimate._root.shape
    values = broadcast_over(evaluate([term], "numpy")[0], shape, repr(name), estimate)
    for step in estimate._steps:
        if isinstance(step, Selection):
            values = np.asarray(values.flat[step.rows.ravel()]).reshape(step.rows.shape)
        elif isinstance(step, Summation):
            if (np.ptp(values, axis=step.axes) > 0).any():
                raise SympropError(
                    f"{name!r} varies among the rows that {estimate.name!r} combines. "
                    "Give x as an array."
                )
            values = np.asarray(values.max(axis=step.axes))
    return values


def broadcast_over(values: Any, shape: tuple[int, ...], what: str, estimate: Estimate) -> Array:
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise SympropError(
            f"{what} has the shape {np.shape(values)}, and {estimate.name!r} has {shape}. "
            "Give one value for each row."
        ) from None


def swept_inputs(estimate: Estimate) -> list[str]:
    """The inputs that tell its rows apart: the exact ones, or else those that are set."""
    used: set[Term] = set(upstream([estimate._root]))
    nodes = estimate._model._nodes if estimate._model else {}
    given = {name: node.distribution for name, node in nodes.items() if isinstance(node, InputNode)}
    widths = {
        name for own in given.values() for name, is_width in own.aliases().items() if is_width
    }
    arrays = {n: t for n, t in estimate._terms.items() if math.prod(t.shape) > 1 and t in used}
    exact = [name for name, term in arrays.items() if isinstance(term, Constant)]
    return [name for name in exact if name not in widths] or [
        name for name in arrays if name in given and not isinstance(given[name], Readings)
    ]
