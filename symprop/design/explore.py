"""A page with a control for each factor. It looks its figures up in a grid computed here."""

import base64
import hashlib
import json
import math
import string
from collections.abc import Iterator, Sequence
from functools import reduce
from importlib import resources
from typing import Any

import numpy as np

from symprop.arrays import blocks, is_from
from symprop.core.formula.functions import COMPARISONS
from symprop.core.source import ALEATORIC, EPISTEMIC
from symprop.design.space import Factor, Space, combinations, names_in
from symprop.errors import (
    ExtrapolationWarning,
    SympropError,
    SympropWarning,
    collected_warnings,
    listing,
    printable,
    reissue,
)
from symprop.files import replacing
from symprop.methods.monte_carlo.drawable import drawable, work_per_sample
from symprop.model import Model
from symprop.printing.escaping import in_html, shortened
from symprop.printing.rounding import figure_beside, figure_near
from symprop.progress import track
from symprop.report.shares import row_shares
from symprop.results import chances
from symprop.results.estimate import Estimate
from symprop.results.result import Result
from symprop.units.unit import NO_UNIT

# Settings × outputs. At most 160 bytes each, they keep the page under 5 MB.
_MOST_FIGURES = 30_000
# A simulated setting takes a hundred times as long, so such a page aims for fewer.
_SIMULATED_SETTINGS, _SIMULATED_WORK, _DRAWS = 2500, 5e10, 4096
# The numbers of stops that divide a round range into round steps.
_STOPS = 101, 51, 41, 21, 11, 9, 7, 6, 5
_MOST_OUTPUTS, _MOST_SHARES, _AT_ONCE, _TRIED = 6, 5, 250, 32


def write_page(
    model: Model, path: Any, over: Any, data: Any, outputs: Any, condition: Any, title: Any
) -> None:
    space = Space(model, over, data)
    compared = names_in(condition)
    if outputs is None:
        outputs = [name for name in compared if name in model._nodes] + list(model.outputs)
    names = model._real_outputs(outputs if isinstance(outputs, list | tuple) else [outputs])
    if not 1 <= len(names) <= _MOST_OUTPUTS:
        raise SympropError(
            f"A page shows 1 to {_MOST_OUTPUTS} outputs, and this would have {len(names)}. Choose "
            "them with outputs=[...]."
        )
    if not isinstance(title, str | None):
        raise SympropError(f"title={title!r:.60} must be text.")
    middle = space.require_single([*names, *compared])
    work = _simulation_work(space, names, condition)
    stops = _grid(space, len(names), work)
    with replacing(path) as file:  # first, so that a bad path is refused before the long part
        content = _figures(space, stops, names, condition, compared)
        content["simulated"] |= work > 0
        content["controls"] = [
            _control(factor, own, space, middle)
            for factor, own in zip(space.factors, stops, strict=True)
        ]
        content["fixed"] = [
            [_label(name), _label(_fixed_text(name, value, middle))]
            for name, value in space.given.items()
            if name in model.inputs and name not in over
        ]
        file.write(_html(title or f"What to expect of {', '.join(names)}", content).encode())


def _simulation_work(space: Space, names: Sequence[str], condition: str | None) -> int:
    """Return the operations in one draw of one setting, or 0 if a trial needs no draws."""
    batch = space.at(np.random.default_rng(0).random((len(space.factors), _TRIED)))
    with collected_warnings():
        result = space.model.propagate(space.data(batch), outputs=names, samples=256)
    drawn = [result[name]._term for name in names if result[name].method == "montecarlo"]
    if condition:
        term = chances._condition_term(condition, result._term_of, result._units)
        if term.uncertain and term.operation not in COMPARISONS.values():
            drawn.append(term)
    return math.ceil(sum(work_per_sample(drawable([own], False)[0]) for own in drawn) / _TRIED)


def _grid(space: Space, outputs: int, work: int) -> list[Any]:
    """Return each control's stops: as many as the page has room and time for."""
    most = _MOST_FIGURES // outputs
    aim = min(_SIMULATED_SETTINGS, _SIMULATED_WORK / (work * _DRAWS)) if work else most
    for count in _STOPS:
        stops = [_stops(factor, count, _start(factor, space)) for factor in space.factors]
        if (settings := math.prod(map(len, stops))) <= aim:
            break
    if settings > most:
        raise SympropError(
            f"There are too many sliders or choices: with {_STOPS[-1]} stops for each range, "
            f"{listing(factor.name for factor in space.factors)} have {settings:,} settings, and "
            f"this page holds {most:,}. Fix some inputs in the data, list fewer choices, or show "
            "fewer outputs."
        )
    return stops


def _start(factor: Factor, space: Space) -> Any:
    """Return the data's value of a factor, at which the page opens, or else None."""
    value = space.given.get(factor.name)
    if value is None:
        return None
    if is_from(value, "pint", "Quantity") and factor.unit and value.is_compatible_with(factor.unit):
        value = value.m_as(factor.unit)
    if isinstance(value, str | int | float | np.generic):
        if factor.is_range and not isinstance(value, str):
            if factor.values[0] <= value <= factor.values[1]:
                return float(f"{value:.12g}")
        elif value in factor.values.tolist():
            return value
    raise SympropError(
        f"The page opens at the data's {factor.name}={value!r:.60}, which over does not offer. "
        "Widen its range or choices, in the same form, or leave it out of the data."
    )


def _stops(factor: Factor, count: int, start: Any) -> Any:
    if not factor.is_range:
        return factor.values
    stops = factor.at(np.linspace(0, 1, count))
    # Round numbers, none of which moves by more than half a step.
    digits = -np.floor(np.log10(np.diff(stops)) + 1e-9).astype(int)
    stops[1:-1] = [round(float(x), int(n)) for x, n in zip(stops[1:-1], digits, strict=False)]
    if start is not None and start not in stops:
        stops[1 + abs(stops[1:-1] - start).argmin()] = start
    return np.unique(stops)


def _control(factor: Factor, stops: Any, space: Space, middle: Result) -> dict[str, Any]:
    start, values = _start(factor, space), stops.tolist()
    return {
        "name": _label(factor.name),
        "unit": _label(f"{factor.unit:~P}" if factor.unit else _unit(factor.name, middle)),
        "stops": [_label(value) if isinstance(value, str) else value for value in values],
        "start": len(values) // 2 if start is None else values.index(start),
        "logarithmic": factor.is_logarithmic,
    }


def _figures(
    space: Space, stops: list[Any], names: list[str], condition: str | None, compared: list[str]
) -> dict[str, Any]:
    settings = combinations(stops)
    outputs: dict[str, Any] = {name: {"name": _label(name), "rows": []} for name in names}
    sources: dict[tuple[str, str], int] = {}
    chance: list[str] = []
    far: list[bool] = []
    is_simulated = False
    batches = list(blocks(len(settings[0]), _AT_ONCE))
    with collected_warnings() as cautions:
        for rows in track(batches, "Computing the page", len(batches)):
            batch = [column[rows] for column in settings]
            shape = batch[0].shape
            result = space.model.propagate(space.data(batch), outputs=names, samples=_DRAWS)
            for name, output in outputs.items():
                output["unit"] = _label(_unit(name, result))
                output["scatters"] = ALEATORIC in _kinds(result[name])
                is_simulated |= result[name].method == "montecarlo"
                texts = list(_rows(result[name], sources))
                output["rows"] += texts if result[name].shape else texts * shape[0]
            if condition:
                chance += map(_percent, np.broadcast_to(result.probability(condition), shape))
            flags = space.extrapolating(batch, [*names, *compared]).values()
            far += reduce(np.logical_or, flags, np.zeros(shape, dtype=bool)).tolist()
    if empty := [name for name, output in outputs.items() if not any(output["rows"])]:
        raise SympropError(f"No setting gives a result for {listing(empty)}. Check the ranges.")
    notes = {one.origin: one for one in cautions if not _is_marked_in_place(one)}
    reissue(notes.values())
    return {
        "outputs": list(outputs.values()),
        "sources": [[_label(name), kind] for name, kind in sources],
        "condition": condition and printable(shortened(" ".join(condition.split()), 300)),
        "chance": chance,
        "far": "".join(str(int(flag)) for flag in far),
        "notes": [shortened(note.finding, 600) for note in notes.values()],
        "simulated": is_simulated,
    }


def _is_marked_in_place(warning: SympropWarning) -> bool:
    """The page shows at each setting whether it extrapolates, or has no result."""
    return isinstance(warning, ExtrapolationWarning) or bool(getattr(warning, "examples", ()))


def _kinds(estimate: Estimate) -> set[str]:
    return {source.kind for source in estimate._propagation.sources}


def _rows(estimate: Estimate, sources: dict[tuple[str, str], int]) -> Iterator[str]:
    """Yield "value low high low high;source:percent ...", with the total band first.

    Bands that the output lacks are left out, and a row without a result is empty.
    """
    kinds = _kinds(estimate)
    ends = [*estimate.interval()] if kinds else []
    if kinds >= {EPISTEMIC, ALEATORIC}:
        ends += estimate.interval(kind=EPISTEMIC)
    lopsided = estimate._lopsided_ends
    is_even = np.full(estimate.shape, True) if lopsided is None else np.isnan(lopsided[0])
    figures = np.column_stack([is_even, estimate._std, estimate.value, *ends]).tolist()
    shared_out = estimate._for_shares()
    layers = row_shares(shared_out if estimate.shape else shared_out[None], smallest=0)
    numbers = [sources.setdefault((layer.name, layer.kind), len(sources)) for layer in layers]
    shares = np.reshape([layer.shares for layer in layers], (len(layers), len(figures))).T
    for (even, std, *own), percents in zip(figures, np.nan_to_num(100 * shares), strict=True):
        largest = np.argsort(-percents, kind="stable")[:_MOST_SHARES]
        budget = [f"{numbers[i]}:{percents[i]:.0f}" for i in largest if percents[i] > 0.5]
        near = min((abs(end - own[0]) for end in own[1:3]), default=0)
        # A heavy tail can make the deviation far larger than the value, or than an end.
        shown = (_rounded(x, std) if even else figure_near(x, x - own[0] or near, 3) for x in own)
        text = " ".join(shown) + ";" + " ".join(budget)
        yield "" if math.isnan(own[0]) else text


def _rounded(number: float, std: float) -> str:
    """To the second digit of the standard uncertainty."""
    if not 1e-6 <= std < 1e5 or not abs(number) < 1e10:
        return figure_beside(number, 10 * std)
    decimals = 1 - math.floor(math.log10(std))
    return f"{round(number, decimals):z.{max(decimals, 0)}f}"


def _percent(chance: float) -> str:
    """A chance is never rounded to certainty."""
    if math.isnan(chance):
        return "unknown"
    if 0.005 < chance < 0.995:
        return f"{chance:.0%}"
    return "over 99%" if chance > 0.5 else "under 1%"


def _unit(name: str, result: Result) -> str:
    return result._units.get(name, NO_UNIT).text


def _fixed_text(name: str, value: Any, result: Result) -> str:
    if name not in result:  # a category
        return str(value)
    fixed = result[name]
    return f"{fixed:±}" if fixed._term.uncertain else f"{fixed.value:.6g} {_unit(name, result)}"


def _label(text: str) -> str:
    return printable(shortened(text.strip(), 60))


def _html(title: str, content: dict[str, Any]) -> str:
    page, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8")
        for name in ("explore.html", "explore.js")
    )
    return string.Template(page).substitute(
        title=in_html(shortened(title, 200)),
        script=script,
        # The browser runs the script with this hash, and no other.
        hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Without a "<", no name can end the element that holds it.
        content=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
    )
