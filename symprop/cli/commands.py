"""What eval and run do."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from symprop.cli.columns import Columns, uncertainty_pairs
from symprop.cli.messages import in_shell_terms
from symprop.cli.model_file import read_model
from symprop.cli.output import (
    as_csv,
    as_json,
    data_details,
    estimate_record,
    probabilities,
    require_apart,
    result_columns,
    write,
)
from symprop.cli.sheet import Layout, Sheet
from symprop.cli.values import parse_definitions
from symprop.core.formula.formula import quoted
from symprop.core.formula.parser import parse_condition, parse_formula
from symprop.errors import SympropError, SympropWarning, listing, printable, suggestion
from symprop.fitted.fit import Fit
from symprop.inputs.base import Input
from symprop.inputs.distributions import Normal
from symprop.inputs.notation import read_value
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.declared_units import uses_units
from symprop.nodes.values import InputNode
from symprop.printing.rounding import figure_beside, figure_near
from symprop.results.result import Result
from symprop.units.unit import NO_UNIT, InUnit, parse_unit

_FORMS = {".csv": "to_csv", ".md": "to_markdown", ".tex": "to_latex"}
_MOST_POINTS = 200  # that each get a budget of their own


def evaluate(options: Namespace, cautions: list[SympropWarning]) -> None:
    equations, values = parse_definitions(options.definitions, options.aleatoric)
    _require_uncertain(options.aleatoric, values)
    model = _with_units(Model(*equations, values), options.unit)
    if lacking := _needed_inputs(model, options):
        raise SympropError(
            f"No value is given for {listing(lacking)}. "
            + f"{suggestion(lacking[0], values)} " * bool(values)
            + f"Give one, as in {lacking[0]}=1.2."
            + " For Euler's number, write exp(x)." * ("e" in lacking)
        )
    unused = [name for name in values if name in model.outputs and name not in _compared(options)]
    if equations and unused and not model.inputs:
        raise SympropError(
            f"No equation uses {listing(unused)}. Correct the name, or leave it out."
        )
    if equations and not options.outputs:  # a value that only a condition uses is no result
        options.outputs = [name for name in model.outputs if name not in values]
    result = _propagated(model, None, options, None)
    if options.json:
        write([_json(result, options, cautions)], None)
    elif _wants_certificate(options):
        print(_certificates(result, options, None), end="")
    else:
        print("\n\n".join(_budgets(result, options)))


def run(options: Namespace, cautions: list[SympropWarning]) -> None:
    require_apart([options.model, options.data], [options.output, options.report])
    is_equation = "=" in options.model and not os.path.exists(options.model)
    definitions = [options.model, *options.definitions] if is_equation else options.definitions
    equations, values = parse_definitions(definitions, options.aleatoric)
    if is_equation:
        model = _backwards(Model(*equations, values), options)
    else:
        model = _backwards(_opened(options.model), options)
        model = Model(model, *equations) if equations else model
    model = _with_units(model.replace(**values) if values else model, options.unit)
    inputs = _needed_inputs(model, options)
    data: dict[str, Any] = {}
    columns = None
    if options.data:
        wanted = [*inputs, *([options.groups] if options.groups else [])]
        sheet = Sheet(options.data, wanted, Layout.of(options))
        columns = Columns(sheet, wanted, _has_units(model))
        data = _data(model, inputs, columns, options.groups)
        errors = _column_errors(model, inputs, columns, data, options)
        columns.note_unused_units()
        if _wants_certificate(options) or options.report:
            data = _labelled(data, sheet)
        values |= errors
        model = Model(model, errors)
    elif inputs or options.uncertainty or options.groups:
        raise SympropError(f"The model needs {listing(inputs) or 'rows'}. Pass --data FILE.")
    _require_uncertain(options.aleatoric, values)
    result = _propagated(model, data, options, columns)
    if options.json:
        write([_json(result, options, cautions)], options.output)
    elif _wants_certificate(options):
        write([_certificates(result, options, options.output)], options.output)
    elif options.budget:
        write(["\n\n".join(_budgets(result, options)) + "\n"], options.output)
    else:
        labels = _categories(model) | ({*data} & {options.groups} - {*inputs})
        shown = columns.shown(labels) if columns else {}
        write(
            as_csv(result_columns(result, options.level, shown, options.probability)),
            options.output,
        )


def _budgets(result: Result, options: Namespace) -> Iterator[str]:
    for name in result.outputs:
        estimate = result[name]
        is_lopsided = not estimate.shape and estimate._lopsided_ends is not None
        if is_lopsided and options.level == 0.95:
            yield repr(estimate)
        elif not estimate.shape:
            low, high = (
                figure_near(end, end - estimate.value)
                if is_lopsided
                else figure_beside(end, 10 * estimate._std)
                for end in estimate.interval(options.level)
            )
            unit = f" {printable(estimate.unit)}" if estimate.unit else ""
            yield f"{estimate!r}\n{100 * options.level:g}% interval: {low} to {high}{unit}"
        yield str(estimate.budget())
    for condition in options.probability:
        chances, title = result.probability(condition), f"P({printable(condition)})"
        if np.ndim(chances):
            title, chances = f"Mean of {title} over the rows", np.nanmean(chances)
        yield f"{title} = {chances:.4g}"


def _wants_certificate(options: Namespace) -> bool:
    return bool(options.certificate or options.k is not None or options.limits)


def _limits(result: Result, text: str, columns: Columns | None) -> list[Any]:
    """The ends of --limits, in the result's unit."""
    if len(result.outputs) > 1:
        raise SympropError(
            f"--limits fits one of {listing(result.outputs)}. Choose with --outputs."
        )
    wanted = result[result.outputs[0]]._unit
    refusal = SympropError(
        f"--limits got {text!r:.60}. Give LOW:HIGH, as in -0.1:0.1, or :5 for one limit. An end "
        "may have a unit, or be a formula of columns."
    )

    def converted(values: Any, unit: str | None, is_factor: bool = False) -> Any:
        if unit is None or wanted is None:
            return values
        given = parse_unit(unit, "--limits")
        is_pure = is_factor and not given.dimensions.powers and wanted.dimensions.powers
        return given.to(NO_UNIT if is_pure else wanted, "A part of --limits")(values)

    def limit(end: str) -> Any:
        if (stated := read_value(end, "--limits")) and stated.is_exact:
            return converted(stated.value, stated.unit)
        if stated or not columns:
            raise refusal
        names = parse_formula(end).names
        data = {name: converted(*columns[name][:2], len(names) > 1) for name in names}
        return Model({" limit": end}).propagate(data)[" limit"].value

    if text.count(":") != 1:
        raise refusal
    return [limit(end.strip()) if end.strip() else None for end in text.split(":")]


def _certificates(result: Result, options: Namespace, path: str | None) -> str:
    """In the form that the file's name asks for, or else as text."""
    if options.probability:
        raise SympropError("A certificate has no place for --probability. Add --json, or omit one.")
    form = _FORMS.get(Path(path or "").suffix.casefold(), "to_text")
    parts = []
    for name in result.outputs:
        certificate = result[name].certificate(options.level, k=options.k, limits=options.limits)
        has_budgets = form != "to_csv" and np.size(certificate.U) <= _MOST_POINTS
        for one in [certificate, *(certificate.points() if has_budgets else ())]:
            parts.append(getattr(one, form)().rstrip("\n"))
    return "\n\n".join(parts) + "\n"


def _nodes(model: Model) -> dict[str, Node]:
    return dict(nx.get_node_attributes(model.graph, "definition"))


def _has_units(model: Model) -> bool:
    return uses_units(_nodes(model), nx.get_node_attributes(model.graph, "units"))


def _categories(model: Model) -> set[str]:
    return {name for node in _nodes(model).values() for name in node.categorical_arguments}


def _compared(options: Namespace) -> list[str]:
    return [name for text in options.probability for name in parse_condition(text).names]


def _needed_inputs(model: Model, options: Namespace) -> list[str]:
    graph, outputs = model.graph, [*(options.outputs or ()), *_compared(options)]
    if not options.outputs:
        return list(model.inputs)
    ends = [name for name in outputs if name in graph]  # propagate reports any other
    needed = {*ends, *(name for end in ends for name in nx.ancestors(graph, end))}
    return [name for name in model.inputs if name in needed]


def _with_units(model: Model, pairs: list[str]) -> Model:
    units = {}
    for pair in pairs:
        name, equals, unit = pair.partition("=")
        if not equals:
            raise SympropError(f"--unit got {pair!r}. Give NAME=UNIT, as in --unit rho=g/mL.")
        units[name.strip()] = unit
    return model.with_units(units) if units else model


def _backwards(model: Model, options: Namespace) -> Model:
    """With --inverse, the model from a fit's response to one of its inputs."""
    if not options.inverse:
        if options.readings != 1 or options.response:
            raise SympropError("--readings and --response need --inverse NAME, the input to find.")
        return model
    if not isinstance(model, Fit):
        raise SympropError(
            f"--inverse needs a fit saved by symprop fit, and {options.model} is none."
        )
    return model._backwards(options.inverse, options.readings, options.response)


def _opened(path: str) -> Model:
    if path.casefold().endswith(".toml"):
        return read_model(path)
    from symprop.storage import load

    return load(path)


def _propagated(model: Model, data: Any, options: Namespace, columns: Columns | None) -> Result:
    result = model.propagate(
        data,
        outputs=options.outputs,
        method=options.method,
        samples=options.samples,
        seed=options.seed,
        groups=data.get(options.groups) if columns else None,
    )
    options.limits = options.limits and _limits(result, options.limits, columns)
    if options.report:
        from symprop.report.page import write_report

        issued = {"k": options.k, "limits": options.limits} if _wants_certificate(options) else None
        details = data_details(columns.sheet.path) if columns else {}
        details = columns.sheet.details | details if columns and issued else details
        write_report(
            result,
            options.report,
            options.level,
            title=options.title,
            details=details,
            issued=issued,
        )
    return result


def _data(model: Model, inputs: list[str], columns: Columns, groups: str | None) -> dict[str, Any]:
    sheet, nodes, categories = columns.sheet, _nodes(model), _categories(model)
    for title in sheet.titles:
        if (
            title.name in nodes
            and nodes[title.name].declares_value
            and title.name not in model.inputs
        ):
            raise SympropError(
                f"{sheet.path} has a column {title.name!r}, but the model gives {title.name!r} a "
                "value. Remove one of the two."
            )
    # A column that a distribution takes as its width belongs with the column of its value.
    owners = {
        width: value
        for node in nodes.values()
        if isinstance(node, InputNode)
        for width, is_width in node.distribution.aliases().items()
        for value, is_also_width in node.distribution.aliases().items()
        if is_width and not is_also_width and value in inputs
    }
    data = {}
    for name in inputs:
        if name in categories:
            data[name] = sheet.categories(columns.place(name))
        elif name in owners and columns[owners[name]].unit is not None:
            widths = columns.in_unit_of(columns[name], owners[name], name)
            data[name] = columns.measured(name, widths, columns[owners[name]].unit, is_width=True)
        else:
            data[name] = columns.measured(name, columns[name].values, columns[name].unit)
    if groups and groups not in data:
        data[groups] = sheet.labels(columns.place(groups))
    return data


def _labelled(data: dict[str, Any], sheet: Sheet) -> dict[str, Any]:
    """The data with the table's first column as the names of its rows, for a certificate."""
    import pandas

    first = next((at for at in range(len(sheet.titles)) if any(sheet.text(at))), 0)
    index = pandas.Index(sheet.text(first), name=sheet.titles[first].text or None)

    def labelled(column: Any) -> Any:
        if isinstance(column, InUnit):
            return InUnit(labelled(column.magnitude), column.unit)
        return pandas.Series(column, index)

    return {name: labelled(column) for name, column in data.items()}


def _column_errors(
    model: Model, inputs: list[str], columns: Columns, data: dict[str, Any], options: Namespace
) -> dict[str, Input]:
    """The inputs whose uncertainty the table states. It is added to `data`."""
    nodes, categories = _nodes(model), _categories(model)
    plain = [name for name in inputs if name not in nodes and name not in categories]
    stated = uncertainty_pairs(options.uncertainty, plain)
    # An input that the model gives an error of its own, or a column that only states one.
    parameters = {
        a for node in nodes.values() if isinstance(node, InputNode) for a in node.arguments
    }
    errors: dict[str, Input] = {}
    for name in (name for name in inputs if name not in categories):
        if name in stated:
            std: Any = columns.stated_uncertainty(name, stated[name])
        elif name in plain:
            std = columns.found_uncertainty(name, f"--uncertainty {name}=")
        elif columns[name].std is not None and name in parameters:
            raise SympropError(
                f"The cells of {name!r} state an uncertainty, and so does the model. Keep one."
            )
        else:
            continue
        if std is not None:
            key = f"uncertainty of {name}"
            data[key] = columns.measured(key, np.asarray(std), columns[name].unit, is_width=True)
            kind = "aleatoric" if name in options.aleatoric else "epistemic"
            errors[name] = Normal(quoted(name), quoted(key), kind=kind)
    return errors


def _require_uncertain(aleatoric: list[str], values: dict[str, Any]) -> None:
    uncertain = [name for name, value in values.items() if isinstance(value, Input)]
    for name in aleatoric:
        if name not in uncertain:
            raise SympropError(
                f"--aleatoric names {name!r}, which is given no uncertainty here. "
                f"{suggestion(name, uncertain)}"
            )


def _json(result: Result, options: Namespace, cautions: list[SympropWarning]) -> str:
    records = {name: estimate_record(result[name], options.level) for name in result.outputs}
    for name in result.outputs if _wants_certificate(options) else ():
        certificate = result[name].certificate(options.level, k=options.k, limits=options.limits)
        lines = certificate.to_frame().reset_index().to_dict("records")
        records[name] |= {"k": certificate.k, "U": certificate.U, "certificate": lines}
        if options.limits:
            records[name]["conformity"] = certificate._decisions.to_dict("records")
    chances = probabilities(result, options.probability)
    return as_json(
        {"results": records, **chances, "warnings": [in_shell_terms(c) for c in cautions]}
    )
