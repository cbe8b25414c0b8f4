"""A fit's data, curve and band, above its residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.errors import SympropError, collected_warnings, suggestion
from symprop.fitted.observations import Observations
from symprop.printing.palette import GREY, INK, KIND_COLOURS
from symprop.report.canvas import LITERAL, axes, label, set_title, with_unit

if TYPE_CHECKING:
    from symprop.fitted.fit import Fit, FitDetails

_MOST_POINTS = 5_000
_CURVE_POINTS, _MOST_SPECIMENS = 200, 100


def plot_fit(fit: Fit, details: FitDetails, x: str | None, level: float, ax: Any) -> Any:
    """Against one input, if the others are constant. Otherwise observed against fitted."""
    rows, specimens = details.observations(), details.specimens()
    inputs = [name for name in rows.columns if name not in rows.responses]
    if x is not None and x not in inputs:
        raise SympropError(f"{x!r} is no input of the fit. {suggestion(x, inputs)}")
    varying = [name for name in inputs if np.ptp(_finite(rows.columns[name][rows.row]))]
    x = varying[0] if x is None and len(varying) == 1 else x
    ax = axes(ax, (6.4, 5.2))
    beneath = _panel_beneath(ax)
    curves = _curves(fit, rows, inputs, x, level) if x and varying == [x] else {}
    is_alone = len(rows.responses) == 1
    for place, name in enumerate(rows.responses):
        own = np.flatnonzero(rows.response == place)
        own = own[np.linspace(0, len(own) - 1, min(len(own), _MOST_POINTS), dtype=int)]
        across = rows.columns[x][rows.row[own]] if x else rows.fitted[own]
        observed = rows.columns[name][rows.row[own]] if curves else rows.observed[own]
        colour = INK if is_alone else f"C{place}"
        style = {"color": colour, "markersize": 4 if len(own) < 300 else 1.5, "zorder": 3}
        ax.plot(across, observed, "o", label="observed" if is_alone else label(name, 24), **style)
        beneath.plot(across, rows.standardised[own], "o", **style)
        order = np.argsort(across)
        if curves:
            _draw_curve(ax, curves[name], None if is_alone else colour, level)
        if x and specimens is not None and np.array_equal(observed, rows.observed[own]):
            codes = specimens[rows.row[own]][order]
            for code in np.unique(codes)[:_MOST_SPECIMENS]:
                some = order[codes == code]
                ax.plot(across[some], rows.fitted[own][some], color=GREY, linewidth=0.7)
        elif not curves:
            line = "_" if x else "-"
            ax.plot(
                across[order],
                rows.fitted[own][order],
                line,
                color=GREY,
                label="fitted" * (not place),
            )
    beneath.axhline(0, color=GREY, linewidth=1)
    units = {name: curve["unit"] for name, curve in curves.items()}
    response = rows.responses[0]
    ax.set_ylabel(
        with_unit(response, units.get(response)) if is_alone and curves else "observed", **LITERAL
    )
    beneath.set_xlabel(
        with_unit(x, curves[response]["x unit"] if curves else None) if x else "fitted", **LITERAL
    )
    beneath.set_ylabel("standardised\nresidual", **LITERAL)
    set_title(ax, f"Fit of {', '.join(label(name, 24) for name in rows.responses)}")
    handles = [*ax.get_lines(), *ax.collections]
    handles = [own for own in handles if own.get_label() and "_child" not in own.get_label()]
    legend = ax.legend(
        handles, [f" {own.get_label()}" for own in handles], frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set(**LITERAL)
    return ax


def _finite(values: Any) -> Any:
    return values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)


def _panel_beneath(ax: Any) -> Any:
    """Take the lowest quarter of the axes' place for a second panel."""
    if (place := ax.get_subplotspec()) is None:
        beneath = ax.inset_axes([0, -0.38, 1, 0.33], sharex=ax)
    else:
        grid = place.subgridspec(2, 1, height_ratios=[3, 1])
        ax.set_subplotspec(grid[0])
        beneath = ax.figure.add_subplot(grid[1], sharex=ax)
    ax.tick_params(labelbottom=False)
    return axes(beneath)


def _curves(
    fit: Fit, rows: Observations, inputs: list[str], x: str, level: float
) -> dict[str, dict[str, Any]]:
    """Each response along `x`, with the bands of the curve and of new rows."""
    seen = _finite(rows.columns[x][rows.row])
    grid = np.linspace(seen.min(), seen.max(), _CURVE_POINTS)
    data = {name: _finite(rows.columns[name][rows.row])[0] for name in inputs} | {x: grid}
    with collected_warnings():  # the fit has said what it doubts
        given = {name: values for name, values in data.items() if name in fit.inputs}
        if x not in given or len(given) < len(fit.inputs):
            return {}
        result = fit.propagate(given, outputs=rows.responses, check=False)
        return {
            name: {
                "x": grid,
                "value": np.broadcast_to(result[name].value, grid.shape),
                "curve": result[name].interval(level, kind="epistemic"),
                "new rows": result[name].interval(level),
                "unit": result[name].unit,
                "x unit": result[x].unit,
            }
            for name in rows.responses
        }


def _draw_curve(ax: Any, curve: dict[str, Any], colour: str | None, level: float) -> None:
    ax.plot(curve["x"], curve["value"], color=colour or KIND_COLOURS["epistemic"], linewidth=1.5)
    for band, kind, alpha in ("curve", "epistemic", 0.3), ("new rows", "aleatoric", 0.15):
        name = (
            {}
            if colour
            else {"label": f"{100 * level:g}% band of {'the ' * (band == 'curve')}{band}"}
        )
        shade = colour or KIND_COLOURS[kind]
        ax.fill_between(curve["x"], *curve[band], color=shade, alpha=alpha, linewidth=0, **name)
