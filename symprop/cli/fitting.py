"""What fit does."""

from argparse import Namespace
from typing import Any

import numpy as np

from symprop.cli.columns import Columns
from symprop.cli.commands import has_units
from symprop.cli.messages import in_shell_terms, note
from symprop.cli.output import as_json, require_apart, write
from symprop.cli.sheet import Layout, Sheet
from symprop.cli.values import parse_definitions
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import Equation, parse_equations, parse_formula
from symprop.errors import FitWarning, SympropError, SympropWarning, listing, warn
from symprop.fitting.least_squares import fit
from symprop.inputs.distributions import Normal
from symprop.model import Model
from symprop.nodes.values import ConstantNode


def fit_data(options: Namespace, cautions: list[SympropWarning]) -> None:
    require_apart([options.data], [options.save, options.report])
    equations, values = parse_definitions(options.definitions, [])
    starts = _starts(options.start)
    parsed = [equation for text in equations for equation in parse_equations(text)]
    used = [name for _, right in parsed for name in right.names]
    defined = {*values, *starts, *(left.names[0] for left, _ in parsed if left.steps[-1] in used)}
    modelled = _names([formula for pair in parsed for formula in pair], defined)
    stated = [parse_formula(text) for text in (options.sigma, options.weights) if text]
    wanted = list(dict.fromkeys([*modelled, *_names(stated, defined)]))
    sheet = Sheet(options.data, wanted, Layout.of(options))
    columns = Columns(sheet, wanted, has_units(Model(values)))
    data = {n: columns.measured(n, columns[n].values, columns[n].unit) for n in wanted}
    _warn_of_summary_rows(columns, modelled)
    responses = [pair for pair in parsed if {*pair.left.names} & {*modelled}]
    sigma = _sigma(responses, modelled, columns, data, options)
    columns.note_unused_units()
    fitted = fit(
        [*equations, values], data, starts, sigma=sigma, weights=options.weights, loss=options.loss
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
            "warnings": [in_shell_terms(caution) for caution in cautions],
        }
        write([as_json(record)], None)
    else:
        print(summary)


def _starts(arguments: list[str]) -> dict[str, float]:
    rejected, starts = parse_definitions(arguments, [])
    if rejected or not all(isinstance(s, ConstantNode) and not s.unit for s in starts.values()):
        raise SympropError(f"--start got {listing(arguments)}. Give plain numbers, as in a=1.5.")
    return {name: float(start.value) for name, start in starts.items()}


def _names(formulas: list[Formula], defined: set[str]) -> list[str]:
    names = (name for formula in formulas for name in formula.names if name not in defined)
    return list(dict.fromkeys(names))


def _sigma(
    responses: list[Equation],
    modelled: list[str],
    columns: Columns,
    data: dict[str, Any],
    options: Namespace,
) -> Any:
    """The standard uncertainty of the left side: as --sigma says, or else as the table does."""
    left = responses[0].left if len(responses) == 1 else Formula(())
    response = left.names[0] if len(left.names) == 1 else None
    is_plain = left.steps == (response,)
    if response and is_plain and options.sigma:
        # The columns that only state the uncertainty may have another unit than the response.
        unit = columns[response].unit
        for name in parse_formula(options.sigma).names:
            if name in data and name not in modelled and columns[name].unit:
                widths = columns.in_unit_of(columns[name], response, name)
                data[name] = columns.measured(name, widths, unit, is_width=True)
    sigma = options.sigma
    for name in modelled:
        if name == response and (options.sigma or options.weights):
            continue
        if (std := columns.found_uncertainty(name, "--sigma ")) is None:
            continue
        if name != response:
            note(f"the fit takes {name!r} as exact, and does not use its uncertainty")
        elif is_plain:
            sigma = std
        else:  # carried to a left side such as log(k)
            carried = Model({" left": str(left), name: Normal(columns[name].values, std)})
            sigma = carried.propagate(check=False)[" left"].std
    return sigma


def _warn_of_summary_rows(columns: Columns, names: list[str]) -> None:
    """A row of means or sums under any label, or none, would be fitted as if it were data."""
    table = np.column_stack([columns[name].values for name in names] or [[]])
    for row in range(max(len(table) - 4, 3), len(table) if len(names) > 1 else 0):
        above = table[:row][~np.isnan(table[:row]).any(axis=1)]
        if len(above) < 3:
            continue
        for what, figures in (("mean", above.mean(axis=0)), ("sum", above.sum(axis=0))):
            if (abs(table[row] - figures) < 0.005 * above.std(axis=0)).all():
                warn(
                    FitWarning,
                    f"Line {columns.sheet.line_of(row)} of {columns.sheet.path} holds the {what} "
                    "of the rows above it. If it is a summary and no measurement, delete it.",
                )
