"""What eval, run and fit do."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np

from symprop.cli.model_file import read_model
from symprop.cli.numerals import marks_shown
from symprop.cli.output import as_csv, as_json, estimate_record, result_columns
from symprop.cli.sheet import Sheet
from symprop.cli.values import parse_definitions
from symprop.core.formula.formula import quoted
from symprop.core.formula.parser import parse_equations, parse_formula
from symprop.errors import SympropError, SympropWarning, listing, printable, suggestion
from symprop.files import replacing
from symprop.fitting.least_squares import fit
from symprop.inputs.base import Input
from symprop.inputs.distributions import Normal
from symprop.model import Model
from symprop.nodes.values import ConstantNode
from symprop.printing.rounding import figure_beside
from symprop.results.result import Result


def evaluate(options: Namespace, cautions: list[SympropWarning]) -> None:
    equations, values = parse_definitions(options.definitions, options.aleatoric)
    _require_uncertain(options.aleatoric, values)
    model = _with_units(Model(*equations, values), options.unit)
    unused = [name for name in values if name in model.outputs]
    if equations and unused and not model.inputs:
        raise SympropError(
            f"No equation uses {listing(unused)}. Correct the name, or leave it out."
        )
    result = _propagated(model, None, options)
    if options.json:
        _write([_json(result, options.level, cautions)], None)
        return
    for place, name in enumerate(result.outputs):
        estimate = result[name]
        low, high = (
            figure_beside(end, 10 * estimate.std) for end in estimate.interval(options.level)
        )
        unit = f" {printable(estimate.unit)}" if estimate.unit else ""
        print("\n" * bool(place) + repr(estimate))
        print(f"{100 * options.level:g}% interval: {low} to {high}{unit}\n")
        print(estimate.budget())


def run(options: Namespace, cautions: list[SympropWarning]) -> None:
    _require_apart([options.model, options.data], [options.output, options.report])
    equations, values = parse_definitions(options.definitions, options.aleatoric)
    model = _opened(options.model)
    model = Model(model, *equations) if equations else model
    model = _with_units(model.replace(**values) if values else model, options.unit)
    data: dict[str, Any] = {}
    shown: dict[str, Any] = {}
    if options.data:
        sheet = Sheet(options.data, model.inputs, options.decimal)
        errors = _column_errors(model, sheet, options)
        values |= errors
        model = Model(model, errors)
        data, shown = _model_columns(model, sheet, options.groups)
    elif model.inputs or options.uncertainty or options.groups:
        raise SympropError(f"The model needs {listing(model.inputs) or 'rows'}. Pass --data FILE.")
    _require_uncertain(options.aleatoric, values)
    result = _propagated(model, data, options, groups=data.get(options.groups))
    if options.json:
        _write([_json(result, options.level, cautions)], options.output)
    else:
        _write(as_csv(result_columns(result, options.level, shown)), options.output)


def fit_data(options: Namespace, cautions: list[SympropWarning]) -> None:
    _require_apart([options.data], [options.save, options.report])
    equations, values = parse_definitions(options.definitions, [])
    rejected, starts = parse_definitions(options.start, [])
    if rejected or not all(isinstance(s, ConstantNode) and not s.unit for s in starts.values()):
        raise SympropError(
            f"--start got {listing(options.start)}. Give plain numbers, as in a=1.5."
        )
    parsed = [equation for text in equations for equation in parse_equations(text)]
    stated = [parse_formula(text) for text in (options.sigma, options.weights) if text]
    used = [name for _, right in parsed for name in right.names]
    defined = {*values, *starts, *(left.names[0] for left, _ in parsed if left.steps[-1] in used)}
    names = [
        name
        for formula in [*(f for pair in parsed for f in pair), *stated]
        for name in formula.names
    ]
    wanted = [name for name in dict.fromkeys(names) if name not in defined]
    sheet = Sheet(options.data, wanted, options.decimal)
    data = {name: sheet.numbers(_column(sheet, name, wanted)) for name in wanted}
    fitted = fit(
        [*equations, values],
        data,
        {name: float(start.value) for name, start in starts.items()},
        sigma=options.sigma,
        weights=options.weights,
        loss=options.loss,
    )
    summary = fitted.summary(options.level)
    if options.save:
        fitted.save(options.save)
    if options.report:
        from symprop.report.page import write_report

        result = fitted.propagate(
            {name: data[name] for name in fitted.inputs}, method=options.method
        )
        write_report(result, options.report, options.level, summary=summary)
    if options.json:
        record = {
            "parameters": summary.to_frame().to_dict("index"),
            "level": options.level,
            "correlation": summary.correlation,
            "figures": summary.figures,
            "notes": summary.notes,
            "warnings": [in_shell_terms(str(caution)) for caution in cautions],
        }
        _write([as_json(record)], None)
    else:
        print(summary)


def in_shell_terms(message: str) -> str:
    """The library's advice, with flags in place of Python."""
    message = re.sub(r"propagate\(\.\.\., (method='\w+')\)", r"\1", message)
    message = re.sub(r"\bmethod='(\w+)'", r"--method \1", message)
    message = re.sub(
        r"as in Model\(\.\.\., (.+?)=\.\.\.\), or pass it to propagate", r"as in \1=1.2", message
    )
    message = re.sub(
        r"Pass a pint quantity, or declare it: .*",
        "Declare it with --unit, or under [units].",
        message,
    )
    return message.replace(" check=False hides this warning.", "")


def _with_units(model: Model, pairs: list[str]) -> Model:
    units = {}
    for pair in pairs:
        name, equals, unit = pair.partition("=")
        if not equals:
            raise SympropError(f"--unit got {pair!r}. Give NAME=UNIT, as in --unit rho=g/mL.")
        units[name.strip()] = unit
    return model.with_units(units) if units else model


def _opened(path: str) -> Model:
    if path.casefold().endswith(".toml"):
        return read_model(path)
    from symprop.storage import load

    return load(path)


def _propagated(model: Model, data: Any, options: Namespace, groups: Any = None) -> Result:
    result = model.propagate(
        data,
        outputs=options.outputs,
        method=options.method,
        samples=options.samples,
        seed=options.seed,
        groups=groups,
    )
    if options.report:
        result.report(options.report, level=options.level)
    return result


def _column_errors(model: Model, sheet: Sheet, options: Namespace) -> dict[str, Input]:
    """The inputs whose standard uncertainty stands in another column."""
    plain = [name for name in model.inputs if name not in model._nodes]
    columns = {}
    for pair in options.uncertainty:
        name, _, column = (part.strip() for part in pair.partition("="))
        if name not in plain or not column:
            raise SympropError(
                f"--uncertainty got {pair!r}. Give INPUT=COLUMN, for an input that has no "
                f"uncertainty yet. {suggestion(name, plain)}"
            )
        columns[name] = column
    used = {name.casefold() for name in model.inputs}
    for name in (name for name in plain if name not in columns):
        titles = [title for title in (f"u_{name}", f"{name}_std") if title.casefold() not in used]
        taken = [*model.inputs, *(f"u_{n}" for n in plain), *(f"{n}_std" for n in plain)]
        found = [title for title in titles if sheet.find(title, taken) is not None]
        if len(found) > 1:
            raise SympropError(f"Both {listing(found)} exist. Choose with --uncertainty {name}=...")
        if found:
            columns[name] = found[0]
            _note(f"the column {found[0]!r} is taken as the standard uncertainty of {name!r}")
    kinds = {name: "aleatoric" if name in options.aleatoric else "epistemic" for name in columns}
    return {name: Normal(quoted(name), quoted(columns[name]), kind=kinds[name]) for name in columns}


def _model_columns(
    model: Model, sheet: Sheet, groups: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data for the model, and all the columns to print beside the results."""
    wanted = [*model.inputs, *([groups] if groups else [])]
    text = {name for node in model._nodes.values() for name in node.categorical_arguments}
    names = {_column(sheet, name, wanted): name for name in wanted}
    shown = {}
    for column, title in enumerate(sheet.header):
        name = names.get(column)
        if name in model.inputs and name not in text:
            shown[name] = sheet.numbers(column)
        elif name:
            shown[name] = sheet.values(column)
        elif title in model._nodes and model._nodes[title].declares_value:
            raise SympropError(
                f"{sheet.path} has a column {title!r}, but the model gives {title!r} a value. "
                "Remove one of the two."
            )
        elif any(cells := sheet.text(column)) or title:
            # The table that we write has decimal points throughout.
            has_commas = "," in marks_shown(cells)
            own = sheet.values(column) if has_commas else np.array(cells, dtype=object)
            shown[title or f"column {column + 1}"] = own
    return {name: shown[name] for name in wanted}, shown


def _column(sheet: Sheet, name: str, wanted: list[str]) -> int:
    column = sheet.require(name, wanted)
    if sheet.header[column] != name:
        _note(f"the column {sheet.header[column]!r} is taken as {name!r}")
    return column


def _require_uncertain(aleatoric: list[str], values: dict[str, Any]) -> None:
    uncertain = [name for name, value in values.items() if isinstance(value, Input)]
    for name in aleatoric:
        if name not in uncertain:
            raise SympropError(
                f"--aleatoric names {name!r}, which is given no uncertainty here. "
                f"{suggestion(name, uncertain)}"
            )


def _require_apart(read: list[str | None], written: list[str | None]) -> None:
    seen = {os.path.realpath(path) for path in read if path}
    for path in filter(None, written):
        if os.path.realpath(path) in seen:
            raise SympropError(f"Writing {path} would replace a file in use. Choose another name.")
        seen.add(os.path.realpath(path))


def _json(result: Result, level: float, cautions: list[SympropWarning]) -> str:
    records = {name: estimate_record(result[name], level) for name in result.outputs}
    return as_json({"results": records, "warnings": [in_shell_terms(str(c)) for c in cautions]})


def _write(pieces: Iterable[str], path: str | None) -> None:
    if path is None:
        sys.stdout.writelines(pieces)
        return
    with replacing(path) as file:
        file.writelines(piece.encode() for piece in pieces)


def _note(message: str) -> None:
    print(f"symprop: note: {printable(message)}.", file=sys.stderr)
