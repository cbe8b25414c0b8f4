"""The report: one HTML page that holds all it needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

import symprop
from symprop.errors import SympropError, SympropWarning, collected_warnings
from symprop.extras import MissingExtra, require_extra
from symprop.files import replacing
from symprop.methods.adaptive import Mended
from symprop.printing.escaping import in_html, shortened
from symprop.printing.table import Tabular
from symprop.report.canvas import image_html
from symprop.report.certificates import MOST_BUDGETS, budgets_html, has_certificate, statement_html
from symprop.report.equations import equations_html
from symprop.report.fit_views import fit_html
from symprop.report.inputs_table import inputs_table
from symprop.report.notebook import MOST_SCALARS, result_tables
from symprop.report.rows import QUICK_DRAWS, draws_of, swept_inputs, valid_rows, with_draws
from symprop.results.certificate import with_one_spelling
from symprop.results.estimate import Estimate
from symprop.results.figures import require_level

if TYPE_CHECKING:
    from symprop.results.result import Result

# Outputs that get a budget, plots and advice.
MOST_DETAILED = 6
# Rows that those are drawn from. Monte Carlo repeats its run for every source.
MOST_ROWS = {"linear": 100_000, "quadratic": 2000, "montecarlo": 50}

_METHODS = {
    "linear": "First order: the law of propagation of uncertainty (JCGM 100, clause 5), with "
    "Welch–Satterthwaite degrees of freedom for the intervals.",
    "quadratic": "Second order: the mean and variance of the quadratic Taylor expansion.",
    "montecarlo": "Monte Carlo: the propagation of distributions (JCGM 101). Values are means, "
    "intervals are quantiles, and a budget's shares are first-order Sobol indices.",
}
_MENDED = (
    "Monte Carlo (JCGM 101) where first order fails. Values are the formula's own, or for a sum "
    "its mean. Intervals are quantiles, and a budget's shares are first-order Sobol indices."
)
_KINDS = (
    "Epistemic uncertainty is lack of knowledge, which more data would reduce. Aleatoric "
    "uncertainty is scatter, which stays. Their squares add up to that of the standard uncertainty."
)
_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: white;
       max-width: 56em; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; }
h1 { font-size: 1.6em; }
h2 { font-size: 1.25em; margin-top: 1.6em; border-bottom: 1px solid #ddd; break-after: avoid; }
table { font-size: .93em; font-variant-numeric: tabular-nums; }
img { display: block; max-width: 100%; margin: 1.2em 0; }
small, footer { color: #555; }
footer { margin-top: 3em; font-size: .85em; }
.symprop { overflow-x: auto; margin-bottom: 1em; break-inside: avoid; }
.warning { border-left: 4px solid #D55E00; background: #fdf3ec; padding: .5em .8em; }
.result { font-size: 1.35em; font-weight: 600; }
dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: .15em 1.5em; }
dt { color: #555; }
dd { margin: 0; }
@page { margin: 18mm; @bottom-right { content: "Page " counter(page) " of " counter(pages);
                                      font: 8pt system-ui, sans-serif; } }
@media print {
  body { font-size: 9.5pt; max-width: none; margin: 0; padding: 0; }
  table { font-size: .82em; }
  .symprop { overflow: visible; }
  .issued .working { display: none; }
}
</style>
"""


def write_report(
    result: Result,
    path: str | PathLike[str],
    level: float = 0.95,
    summary: Tabular | None = None,
    *,
    title: str | None = None,
    details: Mapping[str, Any] | None = None,
    issued: Mapping[str, Any] | None = None,
) -> None:
    """`summary` is a fit's, to show after the equations.

    With `issued`, the options of `Estimate.certificate`, the page is a certificate to issue.
    """
    require_level(level)
    if not (isinstance(title, str | None) and isinstance(details, Mapping | None)):
        raise SympropError("Give title as text, and details as a dict such as {'Serial': 'A12'}.")
    names = list(result.outputs or result)
    model = result._model
    nodes = model._nodes if model else {}
    with collected_warnings() as cautions:
        estimates = [result[name] for name in names[:MOST_SCALARS]]
        certified = [
            one for one in estimates[:MOST_DETAILED] if has_certificate(one) and not summary
        ]
        certificates = [one.certificate(level, **(issued or {})) for one in certified]
        stated = certificates if issued is not None else []
        others = [one for one in estimates if not (stated and any(one is c for c in certified))]
        tables = result_tables(others, level, len(names) - len(stated))
        budgets = [block for one in certificates for block in budgets_html(one, bool(stated))]
        inputs = with_one_spelling(inputs_table(result), estimates)
        parts = [
            _section("Results", [*map(statement_html, stated), *(one.html() for one in tables)]),
            _section("Equations", [equations_html(nodes)]),
            _section(
                "Fit", fit_html(model, level) or [one._repr_html_() for one in [summary] if one]
            ),
            '<div class="working">',
            _section("Inputs", [inputs.html()] if inputs.sections[0] else []),
            *_analyses([one for one in estimates if one._term.uncertain], level),
            "</div>",
            _section("Method", map(_paragraph, _method_notes(estimates, level))),
        ]
    is_long = not stated and any(np.size(one.U) > MOST_BUDGETS for one in certificates)
    parts.insert(-1 if is_long else 1, _section("Budgets" if stated else "Certificate", budgets))
    parts.insert(1, _section("Warnings", _warnings([*result._warnings, *cautions], bool(stated))))
    title = in_html(title or shortened(f"Uncertainty of {', '.join(names[:MOST_SCALARS])}", 90))
    lines = [
        f"<dt>{in_html(str(a))}</dt><dd>{in_html(str(b))}</dd>" for a, b in (details or {}).items()
    ]
    page = [
        f"{_HEAD}<title>{title}</title>\n</head>\n",
        '<body class="issued">' if stated else "<body>",
        f"\n<h1>{title}</h1>\n",
        f"<dl>{''.join(lines)}</dl>\n" if lines else "",
        *parts,
        f"<footer>Written by symprop {symprop.__version__}.</footer>\n</body>\n</html>\n",
    ]
    with replacing(path) as file:
        file.write("".join(page).encode())


def _section(heading: str, blocks: Iterable[str]) -> str:
    content = "\n".join(blocks)
    return f"<section>\n<h2>{in_html(heading)}</h2>\n{content}\n</section>\n" if content else ""


def _paragraph(text: str) -> str:
    return f"<p>{in_html(text)}</p>"


def _warnings(cautions: list[SympropWarning], is_issued: bool) -> list[str]:
    texts = dict.fromkeys((type(one).__name__, " ".join(str(one).split("\n"))) for one in cautions)
    blocks = [f'<p class="warning"><b>{kind}.</b> {in_html(text)}</p>' for kind, text in texts]
    return blocks if blocks or is_issued else [_paragraph("None.")]


def _analyses(estimates: list[Estimate], level: float) -> Iterator[str]:
    try:
        require_extra("matplotlib.figure", "plot")
        can_plot = True
    except MissingExtra as missing:
        can_plot = False
        yield _section("Plots", [_paragraph(f"The plots are left out. {missing}")])
    for estimate in estimates[:MOST_DETAILED]:
        name = shortened(estimate.name, 60)
        yield _section(f"Budget and advice for {name}", _detail(estimate, level, can_plot))
    if len(estimates) > MOST_DETAILED:
        yield _paragraph(
            f"Only the first {MOST_DETAILED} outputs have budgets here. "
            "Choose others with propagate(outputs=...)."
        )


def _detail(estimate: Estimate, level: float, can_plot: bool) -> Iterator[str]:
    if not np.any(estimate.valid):
        yield _paragraph("No row has a result.")
        return
    sample, most = estimate, MOST_ROWS[estimate.method]
    if math.prod(estimate.shape) > most:
        sample = valid_rows(estimate, most)
        yield _paragraph(
            f"This section rests on {len(sample):,} of the {math.prod(estimate.shape):,} rows, "
            "evenly spaced."
        )
    if sample.shape and draws_of(sample) > QUICK_DRAWS:
        sample = with_draws(sample, QUICK_DRAWS)
        yield _paragraph(f"Here each row has {QUICK_DRAWS:,} draws.")
    budget = sample.budget()
    yield with_one_spelling(budget._table(), [estimate]).html()
    plots: dict[str, Callable[[Any], Any]] = {
        "The budget as bars": lambda ax: budget.plot(ax=ax),
        "The flow of variance": lambda ax: sample.plot_graph(ax=ax),
    }
    if len(swept := swept_inputs(sample)) == 1 and len(sample.shape) == 1:
        plots["The curve with its bands"] = lambda ax: sample.plot(swept[0], level=level, ax=ax)
        plots["The shares along the curve"] = lambda ax: sample.plot_shares(swept[0], ax=ax)
    if sample.method == "montecarlo" and not sample.shape:
        plots["The distribution"] = lambda ax: sample.plot_histogram(ax=ax)
    for description, draw in plots.items() if can_plot else ():
        yield image_html(description, draw)
    try:
        yield sample.advice()._repr_html_()
    except SympropError as refusal:
        yield _paragraph(f"There is no advice. {refusal}")


def _method_notes(estimates: list[Estimate], level: float) -> Iterator[str]:
    yield from dict.fromkeys(
        _MENDED if isinstance(one._propagation, Mended) else _METHODS[one.method]
        for one in estimates
    )
    for estimate in estimates[:MOST_DETAILED]:
        if samples := draws_of(estimate):
            seed = estimate._method.seed
            yield f"{estimate.name} has {samples:,} draws, from the seed {seed}."
    if all(one._method.check or one._method.fallback for one in estimates):
        yield "The method was checked against each result. Any doubts are among the warnings."
    else:
        yield "Whether the method suits these results was not checked."
    yield f"Intervals are two-sided, at {100 * level:g}%, and hold both kinds of uncertainty."
    yield _KINDS
