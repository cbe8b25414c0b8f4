"""The best rows of an estimate, with their intervals against a limit."""

import math
import numbers
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.printing.palette import GREY, INK, tint
from symprop.report.canvas import LITERAL, axes, label, set_title, with_unit
from symprop.report.curves import draw_band, intervals_by_kind
from symprop.report.rows import at_rows, centres
from symprop.results.estimate import Estimate
from symprop.results.figures import require_level

MOST_ROWS = 60
_ALLOWED = tint("#009E73", 0.1)


def plot_ranking(estimate: Estimate, above: Any, below: Any, n: int, level: float, ax: Any) -> Any:
    require_level(level)
    if len(estimate.shape) != 1:
        raise SympropError(
            f"{estimate.name!r} has the shape {estimate.shape}, and a ranking needs one row for "
            "each candidate. Propagate a table of them, or select as in estimate[:, 0]."
        )
    if not (isinstance(n, numbers.Integral) and 1 <= n <= MOST_ROWS):
        raise SympropError(f"n={n!r:.60} must be a whole number from 1 to {MOST_ROWS}.")
    if not np.any(estimate.valid):
        raise SympropError(f"{estimate.name!r} has no valid row to rank.")
    limits = _limit(estimate, above, "above", -math.inf), _limit(estimate, below, "below", math.inf)
    has_limit = above is not None or below is not None
    chances = np.asarray(estimate.probability(*limits)) if has_limit else np.zeros(len(estimate))
    rows = _best_rows(estimate, chances, limits)[:n]
    best, places = at_rows(estimate, rows), np.arange(rows.size)

    ax = axes(ax, (6.4, 1.5 + 0.22 * rows.size))
    centre_name, middle = centres(best)
    handles = {centre_name: ax.plot(middle, places, "o", color=INK, ms=4, zorder=3)[0]}
    for text, (kind, ends) in intervals_by_kind(best, level).items():
        handles[text] = draw_band(ax, places, *ends, kind, joined=False, across=True)
    for limit in filter(math.isfinite, limits):
        handles["limit"] = ax.axvline(limit, color=GREY, linestyle="--", linewidth=1)
    if has_limit:
        shown = ax.get_xlim()
        ax.axvspan(*np.clip(limits, *shown), color=_ALLOWED, linewidth=0, zorder=0)
        ax.set_xlim(shown)
        right = ax.secondary_yaxis("right")
        right.set_yticks(places, [_chance_text(chance) for chance in chances[rows]], size=9)
        right.set_ylabel("chance of meeting the limit" + "s" * all(map(math.isfinite, limits)))
        right.tick_params(length=0)
        right.spines["right"].set_visible(False)
    names = rows if estimate._index is None else estimate._index[rows]
    ax.set_yticks(places, [label(str(name), 28) for name in names], size=9, **LITERAL)
    ax.set_ylim(rows.size - 0.4, -0.6)
    ax.set_xlabel(with_unit(estimate.name, estimate.unit), **LITERAL)
    set_title(ax, f"The best {rows.size} of {np.count_nonzero(estimate.valid):,} rows", pad=22)
    above_axes = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 4, "borderaxespad": 0}
    ax.legend(handles.values(), handles.keys(), frameon=False, fontsize=9, **above_axes)
    return ax


def _limit(estimate: Estimate, given: Any, what: str, default: float) -> float:
    limit = estimate._per_row(default if given is None else given, what)
    if limit.ndim or np.isnan(limit):
        raise SympropError(
            f"{what} must be one number for all rows. For a limit that differs between them, "
            "plot the difference from it."
        )
    return float(limit)


def _best_rows(estimate: Estimate, chances: Array, limits: tuple[float, float]) -> Array:
    """The valid rows by falling chance. Ties go by the margin to the nearer limit."""
    margin = value = np.asarray(estimate.value)
    if any(map(math.isfinite, limits)):
        with np.errstate(all="ignore"):
            margin = np.minimum(value - limits[0], limits[1] - value)
            margin = margin / estimate._std if np.all(np.not_equal(estimate._std, 0)) else margin
    order = np.lexsort((-margin, -chances))
    return np.asarray(order[np.asarray(estimate.valid)[order]])


def _chance_text(chance: float) -> str:
    return ">99%" if chance > 0.995 else "<1%" if chance < 0.005 else f"{chance:.0%}"
