"""The budget as bars."""

import math
from typing import Any

from symprop.errors import SympropError
from symprop.printing.palette import GREY, colour_of
from symprop.report.canvas import LITERAL, axes, kind_legend, label, percent, set_title
from symprop.results.budget import Budget, largest_lines

MOST_BARS = 15


def plot_budget(budget: Budget, ax: Any) -> Any:
    lines = largest_lines(budget._lines, MOST_BARS)
    shares = [budget._share(line.contribution) for line in lines]
    if not all(map(math.isfinite, shares)):
        raise SympropError(
            f"{budget._title}: there are no shares to draw, as the variance is unknown. "
            "Print the budget to see which source lacks one."
        )
    ax = axes(ax, (6.4, 1.3 + 0.32 * max(len(lines), 2)))
    places, widths = range(len(lines)), [100 * share for share in shares]
    ax.barh(places, widths, height=0.68, color=[colour_of(line.kind) for line in lines])
    for place, share in enumerate(shares):
        end = 100 * max(share, 0), place
        ax.annotate(
            percent(share), end, (4, 0), textcoords="offset points", va="center", size=9, **LITERAL
        )
    ax.set_yticks(places, [label(line.label, 30) for line in lines], **LITERAL)
    ax.tick_params(axis="y", length=0)
    low, high = min([0, *widths]), max([1, *widths]) if any(widths) else 100
    ax.set_xlim(1.05 * low, high + 0.15 * (high - low))
    ax.set_ylim(max(len(lines), 1) - 0.4, -0.6)
    if low < 0:
        ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_xlabel("share of the variance (%)", **LITERAL)
    set_title(ax, budget._title)
    # The last bars are short, unless all are alike.
    crowded = max(widths[-2:], default=0) > 0.6 * high
    beside = {"loc": "lower left", "bbox_to_anchor": (1, 0)} if crowded else {"loc": "lower right"}
    kind_legend(ax, (line.kind for line in lines), **beside)
    return ax
