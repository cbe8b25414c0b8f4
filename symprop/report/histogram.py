"""Monte Carlo's distribution against first order's."""

from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.printing.palette import INK, tint
from symprop.report.canvas import LITERAL, axes, label, percent, set_title, with_unit
from symprop.report.rows import is_lopsided
from symprop.results.estimate import Estimate

_LEVEL = 0.95
_DRAWS_COLOUR = "#009E73"  # neither kind's: the draws hold both


def plot_histogram(estimate: Estimate, ax: Any) -> Any:
    if estimate.shape:
        raise SympropError(
            f"{estimate.name!r} has the shape {estimate.shape}, and a histogram shows one "
            "quantity. Take a row, as in estimate[0], or .mean()."
        )
    draws = estimate._simulation().histogram_draws()
    if not (draws.size and draws[0] < draws[-1]):
        raise SympropError(f"{estimate.name!r} does not vary, so it has no histogram. Print it.")
    first_order = FirstOrder(estimate._term, estimate._method.engine)
    value, std = float(first_order.value), float(first_order.std(TOTAL))
    low, high = _window(draws, value, std)
    ax = axes(ax)
    # No bin may suggest values beyond a hard limit, such as zero.
    bins = int(np.clip(draws.size**0.5 / 2, 10, 100))
    edges = np.unique(np.linspace(max(low, draws[0]), min(high, draws[-1]), bins + 1))
    counts = np.histogram(draws, edges)[0]
    density = counts / draws.size / np.diff(edges)
    drawn = f"Monte Carlo, {draws.size:,} draws"
    ax.stairs(density, edges, fill=True, color=tint(_DRAWS_COLOUR, 0.45), label=drawn)
    top = density.max()
    lower, median, upper = np.quantile(draws, [0.16, 0.5, 0.84])
    if is_lopsided(draws.mean(), lower, median, upper):
        ax.vlines(median, 0, top, color=_DRAWS_COLOUR, linestyle="--", label="median")
    intervals = [(np.quantile(draws, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2]), _DRAWS_COLOUR)]
    if 0 < std < np.inf:
        near = (value + std * np.linspace(-5, 5, 201)).clip(low, high)
        grid = np.unique([*np.linspace(low, high, 201), *near])
        # A step far below the deviation would lose the probability to rounding.
        grid = grid[np.diff(grid, prepend=-np.inf) > 1e-6 * min(std, high - low)]
        curve = first_order.probability(grid[:-1], grid[1:]) / np.diff(grid)
        ax.plot(grid[:-1] + np.diff(grid) / 2, curve, color=INK, label="first order")
        top = np.clip(curve.max(initial=0), top, 2 * top)
        intervals.append((np.array(first_order.interval(_LEVEL, TOTAL, False)), INK))
    elif std == 0:
        ax.axvline(value, color=INK, label="first order: no spread")
    else:
        ax.plot([], [], " ", label="first order: no result")
    for place, (ends, colour) in enumerate(intervals, 1):
        ax.plot(ends, [-0.045 * place * top] * 2, "|-", color=colour, linewidth=1.6, mew=1.6)
    ax.plot([], [], "|-", color="grey", label=f"{_LEVEL:.0%} intervals")
    ax.set(xlim=(low, high), ylim=(-0.135 * top, 1.3 * top), yticks=[])
    ax.set_xlabel(with_unit(estimate.name, estimate.unit), **LITERAL)
    ax.set_ylabel("probability density")
    outside = 1 - counts.sum() / draws.size
    beyond = f" ({percent(outside)} of the draws lie off the axis)" if outside > 0.002 else ""
    set_title(ax, f"Distribution of {label(estimate.name, 30)}{beyond}")
    ax.legend(frameon=False, fontsize=9, loc="best")
    return ax


def _window(draws: Array, value: float, std: float) -> tuple[float, float]:
    """The bulk of both distributions. Quartiles limit it, so that heavy tails cannot squash it."""
    low, lower, upper, high = np.quantile(draws, [0.0005, 0.25, 0.75, 0.9995])
    if lower == upper:  # most draws are one value
        low, high = (low, high) if low < high else (draws[0], draws[-1])
    else:
        if std < np.inf:
            low, high = min(low, value - 3 * std), max(high, value + 3 * std)
        low, high = max(low, lower - 5 * (upper - lower)), min(high, upper + 5 * (upper - lower))
    margin = 0.02 * (high - low)
    return low - margin, high + margin
