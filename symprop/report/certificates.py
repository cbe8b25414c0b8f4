"""The report's certificates: each result, and each point of a calibration, with its own U."""

import math
from collections.abc import Iterator

import numpy as np

from symprop.printing.escaping import in_html
from symprop.results.estimate import Estimate

# A longer table is a batch of predictions, and no calibration.
MOST_POINTS = 200
# Points that get a budget of their own. Monte Carlo repeats its run for every source.
_MOST_BUDGETS = {"linear": 30, "quadratic": 30, "montecarlo": 0}


def certificate_html(estimate: Estimate, level: float, k: float | None) -> Iterator[str]:
    size = math.prod(estimate.shape)
    if size > MOST_POINTS or not np.any(estimate.valid):
        return
    certificate = estimate.certificate(level, k=k)
    yield certificate._repr_html_()
    for point in certificate.points() if size <= _MOST_BUDGETS[estimate.method] else ():
        yield f"<details><summary>{in_html(point.name)}</summary>{point._repr_html_()}</details>"
