"""What fit does."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.cli.columns import Columns, uncertainty_pairs
from symprop.cli.header import folded
from symprop.cli.messages import in_shell_terms, note
from symprop.cli.output import as_csv, as_json, data_details, require_apart, write
from symprop.cli.sheet import Layout, Sheet
from symprop.cli.values import parse_definitions
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_equations, parse_formula
from symprop.core.formula.statements import Equation, Rate, with_rates
from symprop.errors import FitWarning, SympropError, SympropWarning, file_lines, listing, warn
from symprop.fitted.summary import Summary
from symprop.fitting.groups.entry import fit_groups
from symprop.fitting.least_squares import fit
from symprop.inputs.distributions import Normal
from symprop.model import Model
from symprop.nodes.text import split_values
from symprop.nodes.values import ConstantNode

_WORST_ROW = "row of that residual"


def fit_data(options: Namespace, cautions: list[SympropWarning]) -> None:
    require_apart([options.data, options.cov], [options.save, options.report, options.output])
    equations, values = parse_definitions(options.definitions, [])
    starts = _starts(options.start)
    model, lefts = _outline(equations, values)
    features = [name for name in model.inputs if name not in starts]
    given, weights = (
        _by_response(options.sigma, "--sigma"),
        _by_response(options.weights, "--weights"),
    )
    stated = [parse_formula(text) for own in (given, weights) if own for text in _texts(own)]
    stated += [Formula((options.autocorrelation,))] if options.autocorrelation else []
    labels = [*options.by, *([options.groups] if options.groups else []), *options.features]
    others = _names([*lefts.values(), *stated], {*model.graph, *starts} - {*lefts})
    wanted = list(dict.fromkeys([*features, *others]))
    between = {*model.graph} - {*lefts, *model.inputs}
    computed = [name for name in between if folded(name) not in map(folded, wanted)]
    sheet = Sheet(options.data, [*wanted, *labels], Layout.of(options), [*lefts, *computed])
    # Of the states of a system, only those that were measured are fitted.
    measured = {name: left for name, left in lefts.items() if sheet.find(name, wanted) is not None}
    # An intermediate result must match a title exactly, lest k be fitted to a column K.
    exact = [t.name for t in sheet.titles if t.name in between and model.graph.pred[t.name]]
    responses = (measured | {name: Formula((name,)) for name in exact}) or lefts
    if len(responses) > 1:
        note(f"the responses are {listing(responses)}")
    wanted = [name for name in (*wanted, *exact) if name in responses or name not in lefts]
    columns = Columns(sheet, wanted, has_units=False)
    columns.keep_readable_units()
    data = {n: columns.measured(n, columns[n].values, columns[n].unit) for n in wanted}
    modelled = [*features, *responses]
    _warn_of_summary_rows(columns, modelled)
    errors = uncertainty_pairs(options.uncertainty, features)
    data |= {name: _with_errors(name, columns, errors) for name in features}
    sigma = _sigma(responses, modelled, columns, data, given, bool(weights or options.cov))
    data |= {n: sheet.categories(columns.place(n)) for n in options.features if n not in data}
    data |= {name: sheet.labels(columns.place(name)) for name in labels if name not in data}
    columns.note_unused_units()
    common = {
        "sigma": sigma,
        "weights": weights,
        "loss": options.loss,
        "bounds": _bounds(options.bounds),
    }
    run = _fit_by if options.by else _fit_one
    summary = run([*equations, values], data, starts, common, options)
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


def _fit_one(
    model: Any, data: dict[str, Any], starts: Any, common: dict[str, Any], options: Namespace
) -> Summary:
    if options.shared:
        raise SympropError("--shared needs --by, the column that tells the groups apart.")
    rejected, prior = parse_definitions(options.prior, [])
    if rejected:
        raise SympropError(f"--prior got {listing(rejected)}. Give values, as in k=0.05+-0.01.")
    fitted = fit(
        model,
        data,
        starts,
        cov=options.cov and _matrix(options.cov),
        groups=options.groups,
        autocorrelation=options.autocorrelation,
        prior=prior or None,
        check=not options.no_check,
        random=options.random or None,
        features=options.features or None,
        **common,
    )
    if options.save:
        fitted.save(options.save)
    if options.output:
        residuals = fitted.residuals
        write(as_csv({name: residuals[name].to_numpy() for name in residuals}), options.output)
    summary = _with_line(fitted.summary(options.level), keeps_row=options.json)
    if options.report:
        from symprop.report.page import write_report

        result = fitted.propagate(
            {name: data[name] for name in fitted.inputs}, method=options.method
        )
        write_report(
            result,
            options.report,
            options.level,
            summary,
            title=options.title,
            details=data_details(options.data),
        )
    return summary


def _with_line(summary: Summary, keeps_row: bool) -> Summary:
    """The summary with its worst residual's line in the file. Programs may rely on the row."""
    figures = {}
    for key, figure in summary.figures.items():
        if key != _WORST_ROW or keeps_row:
            figures[key] = figure
        if key == _WORST_ROW:
            figures["line of that residual"] = int(file_lines.get()[int(figure)])
    return replace(summary, figures=figures)


def _fit_by(
    model: Any, data: dict[str, Any], starts: Any, common: dict[str, Any], options: Namespace
) -> Summary:
    flags = ("groups", "random", "features", "autocorrelation", "cov", "prior", "report")
    if given := [f"--{flag}" for flag in flags if getattr(options, flag)]:
        raise SympropError(f"--by fits each group apart, and takes no {given[0]}. Leave one out.")
    by = options.by if len(options.by) > 1 else options.by[0]
    found = fit_groups(model, data, starts, by, shared=options.shared, **common)
    if options.save:
        Model(found.parameters).save(options.save)
    if options.output:
        index = found.values.index
        table = {name: index.get_level_values(name).to_numpy() for name in options.by}
        for name in starts:
            table |= {
                name: found.values[name].to_numpy(),
                f"{name}_std": found.std[name].to_numpy(),
            }
        write(as_csv(table), options.output)
    return found.summary(options.level)


def _starts(arguments: list[str]) -> dict[str, float]:
    rejected, starts = parse_definitions(arguments, [])
    if rejected or not all(isinstance(s, ConstantNode) and not s.unit for s in starts.values()):
        raise SympropError(f"--start got {listing(arguments)}. Give plain numbers, as in a=1.5.")
    return {name: float(start.value) for name, start in starts.items()}


def _bounds(arguments: list[str]) -> dict[str, tuple[float | None, float | None]]:
    bounds = {}
    for argument in arguments:
        name, _, ends = argument.partition("=")
        try:
            low, high = (float(end) if end.strip() else None for end in ends.split(":"))
        except ValueError:
            raise SympropError(
                f"--bounds got {argument!r}. Give NAME=LOW:HIGH, as in k=0:1, or k=0: for one end."
            ) from None
        bounds[name.strip()] = low, high
    return bounds


def _by_response(arguments: list[str], flag: str) -> str | dict[str, str] | None:
    """One formula for all responses, or RESPONSE=FORMULA for each."""
    pairs = [argument.partition("=") for argument in arguments]
    named = {
        a.strip(): b
        for a, is_pair, b in pairs
        if is_pair and a.strip().isidentifier() and b[:1] != "="
    }
    if named and len(named) < len(arguments):
        raise SympropError(f"Give {flag} once, or as {flag} RESPONSE=FORMULA once for each.")
    return named or (arguments[-1] if arguments else None)


def _texts(option: str | dict[str, str]) -> list[str]:
    return [option] if isinstance(option, str) else list(option.values())


def _matrix(path: str) -> Any:
    with open(path, encoding="utf-8-sig") as file:
        try:
            return np.loadtxt((line.replace(",", " ") for line in file), ndmin=2)
        except ValueError as error:
            raise SympropError(
                f"{path} is no matrix: {error!s:.100}. Give numbers between commas or spaces, "
                "with a line for each row of the data, and no header."
            ) from None


def _outline(equations: list[str], values: dict[str, Any]) -> tuple[Model, dict[str, Formula]]:
    """The model of the right sides, and the left side of each name that may be a response."""
    parts: list[Any] = [values]
    for text in equations:
        rest, stated = split_values(text)
        parts += [dict(stated), *parse_equations(rest)]
    parts, lefts = with_rates(parts), {}
    for place, part in enumerate(parts):
        if isinstance(part, Equation) and len(part.left.steps) > 1:
            free = [name for name in part.left.names if name not in {*values, *part.right.names}]
            name = next(iter(free), " left")
            lefts[name], parts[place] = part.left, Equation(Formula((name,)), part.right)
    model = Model(*parts)
    states = [part.state for part in parts if isinstance(part, Rate)]
    ends = [name for name in model.outputs if model.graph.pred[name] and name not in lefts]
    plain = {name: Formula((name,)) for name in (*ends, *states)}
    return model, {name: left for name, left in lefts.items() if name != " left"} | plain


def _names(formulas: list[Formula], defined: set[str]) -> list[str]:
    return [name for formula in formulas for name in formula.names if name not in defined]


def _sigma(
    responses: dict[str, Formula],
    modelled: list[str],
    columns: Columns,
    data: dict[str, Any],
    given: str | dict[str, str] | None,
    is_weighted: bool,
) -> Any:
    """The standard uncertainty of the left side: as --sigma says, or else as the table does."""
    found: dict[str, Any] = dict(given) if isinstance(given, dict) else {}
    for name, left in () if isinstance(given, str) or is_weighted else responses.items():
        if name not in found and (std := columns.found_uncertainty(name, "--sigma ")) is not None:
            found[name] = _carried(std, left, name, columns)
    if len(responses) != 1 or not isinstance(given, str):
        return found or given
    [(response, left)] = responses.items()
    if left.steps == (response,):
        # The columns that only state the uncertainty may have another unit than the response.
        for name in parse_formula(given).names:
            if name in data and name not in modelled and columns[name].unit:
                widths = columns.in_unit_of(columns[name], response, name)
                data[name] = columns.measured(name, widths, columns[response].unit, is_width=True)
    return given


def _carried(std: Array, left: Formula, response: str, columns: Columns) -> Array:
    """The uncertainty of a left side such as log(k), given that of the response."""
    if left.steps == (response,):
        return std
    if len(left.names) > 1:
        raise SympropError(
            f"The table states an uncertainty of {response!r}, but the left side is {left}. Give "
            "the uncertainty of that with --sigma, or pass --weights 1 to leave it out."
        )
    model = Model({" left": str(left), response: Normal(columns[response].values, std)})
    return np.asarray(model.propagate(check=False)[" left"].std)


def _with_errors(name: str, columns: Columns, stated: dict[str, str]) -> Any:
    """A column that the fit uses, with the uncertainty that the table or --uncertainty states."""
    column = columns[name]
    if name in stated:
        std: Array | None = columns.stated_uncertainty(name, stated[name])
    else:
        std = columns.found_uncertainty(name, f"--uncertainty {name}=")
    if std is None or not std.any():
        return columns.measured(name, column.values, column.unit)
    return Normal(column.values, std, unit=column.unit if columns.has_units else None)


def _warn_of_summary_rows(columns: Columns, names: list[str]) -> None:
    """Means, sums or a slope under any label, or none, would be fitted as if they were data."""
    if len(names) < 2:  # one column alone may well hold its own mean
        return
    table = np.column_stack([columns[name].values for name in names])
    for row in range(max(len(table) - 6, 3), len(table)):
        above = table[:row][~np.isnan(table[:row]).any(axis=1)]
        if len(above) < 3:
            continue
        holds = {
            what: (abs(table[row] - figures) < 0.005 * above.std(axis=0)).all()
            for what, figures in (("mean", above.mean(axis=0)), ("sum", above.sum(axis=0)))
        }
        holds["slope"] = len(names) == 2 and _holds_slope(table[row : row + 3], *above.T)
        if holds["sum"] and _is_off_the_plane(table[row], above):
            columns.sheet.fail(
                row,
                columns.place(names[-1]),
                "under {} is the sum of the rows above, so this is a summary row. Delete it, or "
                "put # before it",
            )
        for what in (what for what, is_held in holds.items() if is_held):
            warn(
                FitWarning,
                f"Line {columns.sheet.line_of(row)} of {columns.sheet.path}"
                + ", or one just below," * (what == "slope")
                + f" holds the {what} of the rows above it. If it is a summary and no "
                "measurement, delete it.",
            )
            return


def _is_off_the_plane(row: Array, above: Array) -> bool:
    """Weights of 1, 2, 2, 5 and 10 g also end with their sum, but that lies in line with them."""
    design = np.column_stack([np.ones(len(above)), above[:, :-1]])
    slopes = np.linalg.lstsq(design, above[:, -1], rcond=None)[0]
    scatter = np.std(above[:, -1] - design @ slopes) + 1e-9 * abs(row[-1])
    miss = row[-1] - slopes @ np.r_[1, row[:-1]]
    return bool(abs(miss) > 10 * scatter and np.allclose(row, above.sum(axis=0), rtol=1e-4, atol=0))


def _holds_slope(cells: Array, x: Array, y: Array) -> bool:
    """Whether the cells hold a straight line's slope and its error, to all their digits."""
    x, y = x - x.mean(), y - y.mean()
    with np.errstate(all="ignore"):
        slope = x @ y / (x @ x)
        error = np.sqrt(np.sum((y - slope * x) ** 2) / (len(x) - 2) / (x @ x))
    roundings = (
        [float(f"{figure:.{digits}g}") for digits in range(fewest, 10)]
        for figure, fewest in ((slope, 3), (error, 2))
    )
    is_held = (np.isclose(cells[..., None], own, rtol=1e-8, atol=0).any() for own in roundings)
    return bool(error > 0 and all(is_held))
