"""The critical value and the limits of detection and quantification (ISO 11843-2, DIN 32645)."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.errors import ExtrapolationWarning, SympropError, collected_warnings, listing, warn
from symprop.fitted.crossings import first_crossing
from symprop.fitted.inverse import of_new_readings
from symprop.fitted.observations import Observations
from symprop.model import Model
from symprop.results.estimate import Estimate


def detection_limits(
    fit: Model, rows: Observations, name: str, alpha: Any, beta: Any, readings: Any
) -> dict[str, float]:
    for what, risk in ("alpha", alpha), ("beta", beta):
        if not (isinstance(risk, numbers.Real) and 0 < float(risk) <= 0.5):
            raise SympropError(f"{what}={risk!r:.60} must lie above 0 and up to 0.5, such as 0.05.")
    if len(rows.responses) > 1:
        raise SympropError(f"The fit has the responses {listing(rows.responses)}. Fit one alone.")
    (response,), model = rows.responses, of_new_readings(fit, rows, name, readings)
    if others := [other for other in model.inputs if other != name]:
        raise SympropError(
            f"The curve also depends on {listing(others)}. Give each a value first, as in "
            f"fit.replace({others[0]}=...)."
        )

    def at(x: Any) -> Estimate:
        with collected_warnings():  # a blank usually lies below the standards
            return model.propagate({name: np.atleast_1d(x)}, outputs=[response])[response]

    largest = float(np.nanmax(rows.columns[name]))
    blank = at(0.0)
    rises = np.sign(at(largest).nominal - blank.nominal)[0]
    if not (largest > 0 and abs(rises) == 1):
        raise SympropError(
            f"Detection limits need a curve that has a value for the blank, {name} = 0, and rises "
            f"or falls from there to standards above 0. Fit {response!r} by such a formula."
        )
    threshold = blank.quantile(1 - alpha if rises > 0 else alpha)

    def past_critical(x: Array) -> Any:
        return rises * (at(x).nominal - threshold)

    def past_detection(x: Array) -> Any:
        return rises * (at(x).quantile(beta if rises > 0 else 1 - beta) - threshold)

    def past_quantification(x: Array) -> Any:
        reading = at(x)
        low, high = reading.interval(1 - alpha)
        return x * abs(reading.sensitivity(name)) / 3 - (high - low) / 2

    searches = {
        "critical": past_critical,
        "detection": past_detection,
        "quantification": past_quantification,
    }
    start, step = np.full(1, 1e-12 * largest), np.full(1, 1e-3 * largest)
    limits = {key: float(first_crossing(past, start, step)[0]) for key, past in searches.items()}
    if beyond := [key for key, limit in limits.items() if not limit <= largest]:
        warn(
            ExtrapolationWarning,
            f"The limits {listing(beyond)} lie beyond the largest standard, {name} = "
            f"{largest:.6g}. Add standards, or average more readings.",
            names=(name,),
        )
    return limits
