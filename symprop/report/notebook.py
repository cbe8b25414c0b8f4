"""Models, estimates and results as a notebook shows them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.core.source import KINDS
from symprop.errors import listing
from symprop.printing.escaping import shortened
from symprop.printing.rounding import figure, figure_beside, figure_near
from symprop.printing.table import Column, Table, html_block
from symprop.report.equations import MOST_EQUATIONS, equations_html, is_equation, more
from symprop.report.fit_views import fit_html
from symprop.report.mathematics import LATEX
from symprop.report.rows import at_rows, node_in_rows, swept_inputs
from symprop.units.unit import NO_UNIT, spellings_as_first

if TYPE_CHECKING:
    from symprop.model import Model
    from symprop.results.estimate import Estimate
    from symprop.results.result import Result

MOST_ROWS, MOST_SCALARS, MOST_ARRAYS = 10, 40, 6
METHOD_NAMES = {"linear": "first order", "quadratic": "second order", "montecarlo": "Monte Carlo"}


def model_html(model: Model) -> str | None:
    if not model._nodes:
        return None
    given = [(name, node) for name, node in model._nodes.items() if not is_equation(node)]
    rows = [
        [shortened(name, 60), shortened(repr(node), 200), _declared_unit(model, name)]
        for name, node in given[:MOST_EQUATIONS]
    ]
    columns = [Column(title, numeric=False) for title in ("input", "given as", "unit")]
    notes = more(given)
    if model.inputs:
        notes.append(f"From the data: {listing(model.inputs, MOST_EQUATIONS)}.")
    table = Table("", columns, [rows], notes).html()
    return html_block(equations_html(model._nodes)) + table + "".join(fit_html(model))


def _declared_unit(model: Model, name: str) -> str:
    unit = model._declared[name].unit if name in model._declared else None
    return unit.text if unit else ""


def model_latex(model: Model) -> str | None:
    nodes = list(model._nodes.items())
    lines = [" &= ".join(node.typeset(name, LATEX)) for name, node in nodes[:MOST_EQUATIONS]]
    lines += [f"& {LATEX.text(note)}" for note in more(nodes)]
    body = " \\\\\n".join(lines)
    return f"$$\\begin{{aligned}}\n{body}\n\\end{{aligned}}$$" if lines else None


def estimate_html(estimate: Estimate) -> str:
    return "".join(table.html() for table in result_tables([estimate], 0.95))


def result_html(result: Result) -> str:
    names = list(result.outputs or result)
    tables = result_tables([result[name] for name in names[:MOST_SCALARS]], 0.95, len(names))
    return "".join(table.html() for table in tables)


def result_tables(estimates: list[Estimate], level: float, count: int = 0) -> list[Table]:
    """One table for the scalars, and one for each array. `count` is of all there are to show."""
    scalars = [estimate for estimate in estimates if not estimate.shape]
    arrays = [estimate for estimate in estimates if estimate.shape][:MOST_ARRAYS]
    tables = [_array_table(estimate, level) for estimate in arrays]
    if scalars:
        rows = [
            [shortened(one.name, 60), *_figures(one, level)[0], one.unit or "", _method(one)]
            for one in scalars
        ]
        last = [Column("unit", numeric=False), Column("method", numeric=False)]
        tables.insert(0, Table("", [*_columns("", level), *last], [rows]))
    if tables and (left_out := max(count, len(estimates)) - len(scalars) - len(arrays)):
        tables[-1].notes.append(f"… and {left_out:,} more results.")
    return tables


def _array_table(estimate: Estimate, level: float) -> Table:
    size, half = math.prod(estimate.shape), MOST_ROWS // 2
    rows = np.arange(size) if size <= MOST_ROWS else np.r_[:half, size - half : size]
    figures = _figures(at_rows(estimate, rows), level) if size else []
    body = [[_row_name(estimate, int(row)), *own] for row, own in zip(rows, figures, strict=True)]
    table = with_swept_inputs(Table("", _columns("row", level), [body]), estimate, rows)
    columns, (body,) = table.columns, table.sections
    if size > MOST_ROWS:
        body.insert(half, ["⋮", *[""] * (len(columns) - 1)])
    shape = " × ".join(f"{length:,}" for length in estimate.shape)
    title = f"{shortened(estimate._title, 80)}: {shape} rows, by {_method(estimate)}"
    invalid = size - np.count_nonzero(estimate.valid)
    notes = [f"Rows without a result: {invalid:,}."] * bool(invalid)
    return Table(title, columns, [body], notes)


def with_swept_inputs(table: Table, estimate: Estimate, rows: Any) -> Table:
    """A table of these rows, with the one or two inputs that tell them apart after its labels."""
    swept = swept_inputs(estimate) if len(rows) and not estimate._steps else []
    swept = [name for name in swept if estimate._terms[name].shape == estimate.shape]
    columns, body = list(table.columns), [list(cells) for cells in table.sections[0]]
    for name in swept[::-1] if len(swept) <= 2 else []:
        unit = estimate._units.get(name, NO_UNIT).text
        unit = spellings_as_first([estimate.unit or "", unit]).get(unit, unit)
        title = f"{name} in {unit}" if unit else name
        columns.insert(1, Column(shortened(title, 30), dispensable=1))
        for cells, x in zip(body, node_in_rows(estimate, name).flat[rows], strict=True):
            cells.insert(1, f"{x:.8g}")
    return replace(table, columns=columns, sections=[body])


def _row_name(estimate: Estimate, row: int) -> str:
    *leading, last = np.unravel_index(row, estimate.shape)
    own = last if estimate._index is None else estimate._index[last : last + 1].tolist()[0]
    return shortened(", ".join(map(str, [*leading, own])), 40)


def _method(estimate: Estimate) -> str:
    return METHOD_NAMES[estimate.method]


def _columns(first: str, level: float) -> list[Column]:
    ends = [f"{100 * level:g}% {end}" for end in ("low", "high")]
    return [Column(first, numeric=False), *map(Column, ["value", "std. unc.", *KINDS, *ends])]


def _figures(estimate: Estimate, level: float) -> list[list[str]]:
    """The cells of each row."""
    parts = [estimate._propagation.std(kind) for kind in KINDS]
    columns = np.broadcast_arrays(estimate.value, estimate._std, *parts, *estimate.interval(level))
    rows = []
    is_lopsided = estimate._lopsided_ends is not None
    for value, std, epistemic, aleatoric, low, high in zip(*map(np.ravel, columns), strict=True):
        # A heavy tail can make the deviation far wider than the interval.
        width = min(std, high / 2 - low / 2)
        shown = [figure_beside(own, width) for own in (value, low, high)]
        if is_lopsided and not math.isnan(value):
            shown = [figure_near(own, min(width, abs(own)), 3) for own in (value, low, high)]
        rows.append([shown[0], *map(figure, [std, epistemic, aleatoric]), *shown[1:]])
    return rows
