"""Pictures along a swept input: the curve with its bands, and the sources' shares."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array, as_floats, index_of
from symprop.core.source import ALEATORIC, EPISTEMIC, KINDS
from symprop.errors import SympropError
from symprop.printing.palette import INK, KIND_COLOURS, colour_of, tint
from symprop.report.canvas import LITERAL, axes, colour_legend, label, set_title, with_unit
from symprop.report.rows import (
    QUICK_DRAWS,
    at_rows,
    broadcast_over,
    centres,
    draws_of,
    evenly_spaced,
    node_in_rows,
    swept_inputs,
    with_draws,
)
from symprop.report.shares import row_shares
from symprop.results.estimate import Estimate
from symprop.results.figures import require_level
from symprop.units.unit import NO_UNIT, Unit, split_quantity

MOST_CURVES = 12
MOST_POINTS = 5000  # of one curve: more than a picture has pixels
MOST_SHARE_POINTS = 200
_ROOM_FOR_A_LABEL = 0.06


class _Sweep(NamedTuple):
    name: str
    unit: Unit | None
    x: Array  # in the estimate's shape
    curves: list[Array]  # each one's flat rows, in the order of x

    def label_axis(self, ax: Any) -> None:
        ax.set_xlabel(with_unit(self.name, (self.unit or NO_UNIT).text), **LITERAL)


def _sweep(estimate: Estimate, x: Any, most_points: int) -> _Sweep:
    shape = estimate.shape
    if len(shape) not in (1, 2) or not math.prod(shape):
        raise SympropError(
            f"{estimate.name!r} has the shape {shape}, and a curve needs rows along one or two "
            "axes. Propagate an array of x, or select rows as in estimate[0]."
        )
    if isinstance(x, str):
        name, unit, values = x, estimate._units.get(x), node_in_rows(estimate, x)
    else:
        if index_of(x) is not None:
            estimate._per_row(x, "x")  # the indexes must agree
        name, (values, unit) = str(getattr(x, "name", None) or ""), split_quantity(x)
        values = broadcast_over(as_floats(values, "x"), shape, "x", estimate)
    rows = np.atleast_2d(np.arange(math.prod(shape)).reshape(shape))
    grid = np.atleast_2d(values)
    if not _varies_along_rows(grid):
        rows, grid = rows.T, grid.T
    if not _varies_along_rows(grid):
        raise SympropError(
            f"{name or 'x'!r} does not vary among the rows of {estimate.name!r}. Plot against an "
            "input that does."
        )
    if len(rows) > MOST_CURVES:
        raise SympropError(
            f"{estimate.name!r} holds {len(rows):,} curves, and at most {MOST_CURVES} can be told "
            "apart. Select some, as in estimate[:5]."
        )
    curves = []
    for own, places in zip(rows, grid, strict=True):
        order = np.argsort(places, kind="stable")
        order = order[np.isfinite(places[order])]
        curves.append(own[order[evenly_spaced(order.size, most_points)]])
    return _Sweep(name, unit, values, [curve for curve in curves if curve.size])


def _varies_along_rows(grid: Array) -> bool:
    return bool((np.fmin.reduce(grid, axis=1) < np.fmax.reduce(grid, axis=1)).any())


def plot_curve(estimate: Estimate, x: Any, observed: Any, level: float, ax: Any) -> Any:
    require_level(level)
    sweep = _sweep(estimate, x, MOST_POINTS)
    points = None if observed is None else _observations(estimate, sweep, observed)
    bands, (centre_name, centre) = intervals_by_kind(estimate, level), centres(estimate)
    ax = axes(ax)
    value, handles = np.ravel(centre), {}
    for rows, name in zip(sweep.curves, _curve_names(estimate, sweep), strict=True):
        places, y = sweep.x.flat[rows], value[rows]
        joined = _is_a_curve(places, y)
        style = {"color": INK, "linewidth": 1.4, "markersize": 3, "zorder": 3}
        handles[centre_name] = ax.plot(places, y, "-" if joined else ".", **style)[0]
        for text, (kind, ends) in bands.items():
            low, high = (np.asarray(end).flat[rows] for end in ends)
            handles[text] = draw_band(ax, places, low, high, kind, joined)
        if name and (shown := np.flatnonzero(np.isfinite(y))).size:
            end = places[shown[-1]], y[shown[-1]]
            beside = {"textcoords": "offset points", "va": "center", "size": 9}
            ax.annotate(name, end, (5, 0), annotation_clip=False, **beside, **LITERAL)
    if points is not None:
        size = 4.5 if points[0].size < 200 else 2
        marks = {"mec": INK, "mfc": "white", "mew": size / 5, "ms": size}
        handles["observed"] = ax.plot(*points, "o", zorder=4, **marks)[0]
    ax.margins(x=0.015)
    sweep.label_axis(ax)
    ax.set_ylabel(with_unit(estimate.name, estimate.unit), **LITERAL)
    if np.isinf(estimate._std).any():
        set_title(ax, "Where a band is missing, the uncertainty cannot be estimated")
    ax.legend(handles.values(), handles.keys(), frameon=False, fontsize=9, loc="best")
    return ax


def _is_a_curve(x: Array, y: Array) -> bool:
    """Rows that differ in more than x are none, and a line through them would zigzag."""
    rises = np.sign(np.diff(y)) * (abs(np.diff(y)) > 1e-9 * abs(y[1:]))
    turns = np.count_nonzero(rises[1:] * rises[:-1] < 0)  # random values turn at 2 points in 3
    return not (abs(rises[np.diff(x) == 0]) > 0).any() and int(turns) <= max(5, 0.45 * y.size)


def intervals_by_kind(estimate: Estimate, level: float) -> dict[str, tuple[str, tuple[Any, Any]]]:
    """For each band's legend: the kind whose colour it takes, and its two ends."""
    kinds = {source.kind for source in estimate._propagation.sources}
    # Scatter is what the total band adds to the epistemic one, so it has scatter's colour.
    return {
        f"{100 * level:g}% {name}": (kind, estimate.interval(level, kind=name))
        for name, kind in [("total", ALEATORIC), (EPISTEMIC, EPISTEMIC)]
        if kind in kinds
    }


def draw_band(
    ax: Any, x: Array, low: Array, high: Array, kind: str, joined: bool, across: bool = False
) -> Any:
    """Draw intervals as one band if they are `joined`, or else as bars, which may lie `across`."""
    low, high = (np.where(np.isfinite(end), end, np.nan) for end in (low, high))
    inner = kind == EPISTEMIC
    style = {"color": KIND_COLOURS[kind], "zorder": 1.5 if inner else 1}
    if not joined:
        width = (3 if inner else 1.4) * (1 if x.size < 100 else 0.45)
        bars = ax.hlines if across else ax.vlines
        return bars(x, low, high, linewidth=width, alpha=0.7, **style)
    if inner:  # nearly opaque, or it would mix with the band beneath into a third colour
        style |= {"color": tint(KIND_COLOURS[kind], 0.6)}
    return ax.fill_between(x, low, high, linewidth=0, alpha=0.9 if inner else 0.35, **style)


def _observations(estimate: Estimate, sweep: _Sweep, observed: Any) -> tuple[Array, Array]:
    is_pair = isinstance(observed, tuple) and len(observed) == 2
    if not is_pair:
        x, y = np.broadcast_arrays(sweep.x, estimate._per_row(observed, "observed"))
        return x.ravel(), y.ravel()
    x = _in_unit(observed[0], sweep.unit, "The observed x")
    y = _in_unit(observed[1], estimate._unit, "The observed y")
    if x.shape != y.shape[max(y.ndim - x.ndim, 0) :]:
        raise SympropError(
            f"The observed x has the shape {x.shape}, and y has {y.shape}. Give one x for each y."
        )
    return np.broadcast_to(x, y.shape).ravel(), y.ravel()


def _in_unit(values: Any, wanted: Unit | None, what: str) -> Array:
    values, unit = split_quantity(values)
    array = as_floats(values, what)
    return np.asarray(unit.to(wanted or NO_UNIT, what)(array)) if unit else array


def _curve_names(estimate: Estimate, sweep: _Sweep) -> list[str]:
    """By the one input that tells the curves apart, or else by position."""
    if len(sweep.curves) == 1:
        return [""]
    found = []
    for name in swept_inputs(estimate):
        with suppress(SympropError):
            values = node_in_rows(estimate, name)
            own = [np.unique(values.flat[rows]) for rows in sweep.curves]
            if all(levels.size == 1 for levels in own) and np.ptp(own) > 0:
                unit = estimate._units.get(name, NO_UNIT).text
                found.append([label(f"{name} = {x[0]:.4g} {unit}".strip(), 28) for x in own])
    return found[0] if len(found) == 1 else [f"[{place}]" for place in range(len(sweep.curves))]


def plot_shares(estimate: Estimate, x: Any, ax: Any) -> Any:
    sweep = _sweep(estimate, x, MOST_SHARE_POINTS)
    if len(sweep.curves) > 1:
        raise SympropError(
            f"{estimate.name!r} holds {len(sweep.curves)} curves, and shares are drawn for one. "
            "Select it, as in estimate[0]."
        )
    rows = sweep.curves[0]
    places = sweep.x.flat[rows]
    sample = with_draws(at_rows(estimate, rows), min(draws_of(estimate), QUICK_DRAWS))
    layers = row_shares(sample, smallest=_ROOM_FOR_A_LABEL)
    if not any((layer.shares > 0).any() for layer in layers):
        raise SympropError(
            f"{estimate.name!r} has no known variance to share out. See its .std and .valid."
        )
    ax = axes(ax)
    floor, count = np.zeros(rows.size), dict.fromkeys([*KINDS, ""], 0)
    for name, kind, shares in layers:
        colour = tint(colour_of(kind), (0.7, 0.35, 0.55, 0.2)[count[kind] % 4])
        count[kind] += 1
        top = floor + 100 * shares
        ax.fill_between(places, floor, top, facecolor=colour, edgecolor="white", linewidth=0.6)
        _label_layer(ax, label(name, 28), places, floor, top)
        floor = top
    ax.set(xlim=(places[0], places[-1]), ylim=(0, max(100, np.nanmax(floor))))
    sweep.label_axis(ax)
    ax.set_ylabel("share of the variance (%)", **LITERAL)
    set_title(ax, f"Variance of {label(estimate.name, 18)}")
    above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 3, "borderaxespad": 0}
    colours = {layer.kind or "other": colour_of(layer.kind) for layer in layers}
    colour_legend(ax, colours, columnspacing=1, **above)
    return ax


def _label_layer(ax: Any, name: str, x: Array, floor: Array, top: Array) -> None:
    """Where the layer has most room for the text's whole length, if it has any."""
    span = x[-1] - x[0]
    reach = span * (0.008 * len(name) + 0.03)
    centres = np.linspace(x[0] + reach, x[-1] - reach, 41)
    beneath = centres[:, None] + np.linspace(-reach, reach, 7)
    low = np.interp(beneath, x, np.nan_to_num(floor)).max(axis=1)
    high = np.interp(beneath, x, np.nan_to_num(top)).min(axis=1)
    best = np.argmax(high - low - abs(centres - centres.mean()) / span)  # ties go to the middle
    if high[best] - low[best] > 3:
        middle = (low[best] + high[best]) / 2
        ax.text(centres[best], middle, name, ha="center", va="center", size=9, color=INK, **LITERAL)
