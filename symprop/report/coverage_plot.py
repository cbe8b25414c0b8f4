"""Nominal against observed coverage."""

from typing import Any

import numpy as np

from symprop.printing.palette import FAINT, GREY, INK
from symprop.report.canvas import LITERAL, axes, label, set_title
from symprop.results.coverage import Coverage


def plot_coverage(coverage: Coverage, ax: Any) -> Any:
    ax = axes(ax, (4.8, 4.4))
    nominal, observed = 100 * coverage.levels, 100 * coverage.observed
    levels = np.linspace(nominal.min() - 5, 100, 200)
    chance = 2 * np.sqrt(levels * (100 - levels) / (coverage.specimens or coverage.rows))
    low, high = levels - chance, np.minimum(levels + chance, 100)
    ax.plot(nominal, observed, "o-", color=INK, zorder=3, clip_on=False, label="observed")
    ax.plot(levels, levels, "--", color=GREY, linewidth=1, label="as stated")
    ax.fill_between(levels, low, high, color=FAINT, linewidth=0, label="2 standard errors")
    ax.set(xlim=(levels[0], 101), ylim=(max(min(observed.min() - 5, levels[0]), 0), 101))
    ax.set_xlabel("nominal coverage (%)", **LITERAL)
    ax.set_ylabel("observed coverage (%)", **LITERAL)
    for text, corner, side in [
        ("too wide", (0.03, 0.94), "left"),
        ("too narrow", (0.98, 0.03), "right"),
    ]:
        ax.text(*corner, text, transform=ax.transAxes, ha=side, color=GREY, style="italic")
    set_title(ax, f"Coverage of {label(coverage.name, 24)}, in {coverage.rows:,} rows")
    ax.legend(frameon=False, fontsize=9, loc="best", bbox_to_anchor=(0, 0.08, 1, 0.84))
    return ax
