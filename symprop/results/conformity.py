"""Decisions on conformity with a tolerance, and their risks (JCGM 106)."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.terms import Constant
from symprop.errors import SympropError
from symprop.methods.base import TOTAL
from symprop.nodes.composition import as_node
from symprop.nodes.values import InputNode
from symprop.results.figures import Figures
from symprop.units.unit import NO_UNIT

# Normal scores, at which a distribution's quantiles stand for it in the global risks.
_SCORES = np.linspace(-6.5, 6.5, 2601)
_HALVINGS = 34


def tolerance(estimate: Figures, low: Any, high: Any) -> tuple[Array, Array]:
    """The limits of each row, in the estimate's unit."""
    if low is None and high is None:
        raise SympropError("A decision needs a tolerance. Give its low limit, its high, or both.")
    low = estimate._per_row(-np.inf if low is None else low, "low")
    high = estimate._per_row(np.inf if high is None else high, "high")
    if not (low < high).all():
        raise SympropError(
            "The low limit must lie below the high one, and neither may be missing. For no limit "
            "on one side, give None or infinity."
        )
    if np.broadcast_shapes(low.shape, high.shape, estimate.shape) != estimate.shape:
        raise SympropError(f"The limits have more rows than {estimate.name!r}. Give one for each.")
    return np.broadcast_to(low, estimate.shape), np.broadcast_to(high, estimate.shape)


def row_labels(estimate: Figures) -> Any:
    import pandas

    index, size = estimate._index, math.prod(estimate.shape)
    is_labelled = index is not None and len(index) == size and index.nlevels == 1
    return index if is_labelled else pandas.RangeIndex(size)


def conformity(estimate: Figures, low: Any, high: Any, risk: Any, process: Any) -> Any:
    import pandas

    if not (isinstance(risk, numbers.Real) and 0 < float(risk) < 1):
        raise SympropError(f"risk={risk!r:.60} must lie between 0 and 1. For 2.5%, give 0.025.")
    low, high = tolerance(estimate, low, high)
    probability = np.asarray(estimate.probability(low, high))
    accept_low, accept_high = _acceptance_limits(estimate, low, high, float(risk))
    with np.errstate(divide="ignore"):
        tur = (high - low) / (4 * estimate._propagation.std(TOTAL))
    columns = {
        "probability": probability,
        "accept_low": accept_low,
        "accept_high": accept_high,
        "passed": probability >= 1 - risk,
        "tur": np.where(np.isinf(high - low), np.nan, tur),
    }
    if process is not None:
        columns |= _global_risks(estimate, process, (low, high), (accept_low, accept_high))
    return pandas.DataFrame(
        {name: np.ravel(own) for name, own in columns.items()}, row_labels(estimate)
    )


def _acceptance_limits(estimate: Figures, low: Array, high: Array, risk: float) -> list[Array]:
    """The measured values at which the item lies outside the tolerance with the chance `risk`.

    They are NaN if every value has a greater risk. A row's error is taken not to depend on its
    value.
    """
    found, value = estimate._propagation, np.asarray(estimate.value)

    def excess_risk(measured: Array) -> Array:
        shift = np.where(np.isfinite(measured), value - measured, 0)
        return np.asarray(1 - found.probability(low + shift, high + shift) - risk)

    below, above = np.asarray(estimate.quantile([risk, 1 - risk])) - value
    limits = [low - below, high - above]  # if only the nearer tail counted
    is_two_sided = np.isfinite(high - low) & (found.std(TOTAL) > 0)
    if not is_two_sided.any():
        return limits
    with np.errstate(invalid="ignore"):
        start, end = found.interval(1 - risk, TOTAL, True)
        safest = (low + high) / 2 + value - (start + end) / 2
        for side, outer in enumerate(limits):
            inner = safest
            for _ in range(_HALVINGS):
                middle = (inner + outer) / 2
                is_safe = excess_risk(middle) <= 0
                inner, outer = np.where(is_safe, middle, inner), np.where(is_safe, outer, middle)
            outer = np.where(end - start <= high - low, outer, np.nan)
            limits[side] = np.where(is_two_sided, outer, limits[side])
    return limits


def _global_risks(
    estimate: Figures, process: Any, tolerance: tuple[Array, Array], accepted: tuple[Array, Array]
) -> dict[str, Array]:
    """The shares of all items that are bad and pass, and that are good and fail (clause 9.5)."""
    quantiles = _process_quantiles(estimate, process)

    def share(low: Array, high: Array) -> Array:
        first, last = (special.ndtr(np.interp(end, quantiles, _SCORES)) for end in (low, high))
        return np.asarray(np.fmax(last - first, 0))  # which is 0 where nothing is accepted

    weights = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
    passing = good_and_passing = np.zeros(estimate.shape)
    for some in blocks(len(_SCORES), 2_000_000 // max(np.size(estimate.value), 1)):
        chances = special.ndtr(_SCORES[some]).reshape(-1, *[1] * len(estimate.shape))
        # An item passes if its true value lies between the acceptance limits, moved by the error.
        errors = estimate._propagation.quantile(chances, TOTAL) - estimate.value
        low, high = accepted[0] + errors, accepted[1] + errors
        good = share(np.maximum(low, tolerance[0]), np.minimum(high, tolerance[1]))
        passing = passing + np.tensordot(weights[some], share(low, high), 1)
        good_and_passing = good_and_passing + np.tensordot(weights[some], good, 1)
    risks = passing - good_and_passing, share(*tolerance) - good_and_passing
    false_accept, false_reject = (estimate._where_valid(np.maximum(risk, 0)) for risk in risks)
    return {"false_accept": false_accept, "false_reject": false_reject}


def _process_quantiles(estimate: Figures, process: Any) -> Array:
    """At the scores, in the estimate's unit."""
    node = as_node("process", process)
    if not isinstance(node, InputNode) or node.arguments or any(node.shapes()):
        raise SympropError(
            f"process={process!r:.60} must be one distribution of the items' true values, such as "
            "Normal(1500, 0.12)."
        )
    given = node.distribution
    centre, deviation = given.centre_and_deviation(
        **{name: Constant(value) for name, value in given._scalars().items()}
    )
    values = evaluate([given.perturbed(centre, deviation, Constant(given.law.from_score(_SCORES)))])
    unit = node.unit
    return unit.to(estimate._unit or NO_UNIT, "process")(values[0]) if unit else values[0]
