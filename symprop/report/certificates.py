"""The report's certificates: each result, and each point of a calibration, with its own U."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symprop.printing.escaping import in_html
from symprop.report.notebook import with_swept_inputs
from symprop.results.certificate import Certificate
from symprop.results.estimate import Estimate

# A longer table is a batch of predictions, and no calibration.
_MOST_POINTS = 200
MOST_BUDGETS = 30


def has_certificate(estimate: Estimate) -> bool:
    is_short = math.prod(estimate.shape) <= _MOST_POINTS
    return is_short and estimate._term.uncertain and bool(np.any(estimate.valid))


def statement_html(certificate: Certificate) -> str:
    """What its reader looks for first: the result with its U, and any decision."""
    estimate = certificate._estimate
    if estimate.shape:
        table = replace(certificate._table(), title=estimate._title)
        return with_swept_inputs(table, estimate, np.arange(np.size(certificate.U))).html()
    figures, result, basis = certificate._statement()
    lines = (f"<p>{in_html(line)}</p>" for line in [f"{figures}. {basis}", *certificate._verdict()])
    return f'<p class="result">{in_html(result)}</p>{"".join(lines)}'


def budgets_html(certificate: Certificate, is_issued: bool) -> Iterator[str]:
    """On a page to issue, `statement_html` has the table of points, and nothing is folded."""
    estimate = certificate._estimate
    if not (is_issued and estimate.shape):
        yield certificate._repr_html_()
    # Monte Carlo repeats its run for every source.
    if math.prod(estimate.shape) <= MOST_BUDGETS and (is_issued or estimate.method != "montecarlo"):
        for point in certificate.points():
            table, name = point._repr_html_(), in_html(point.name)
            yield table if is_issued else f"<details><summary>{name}</summary>{table}</details>"
