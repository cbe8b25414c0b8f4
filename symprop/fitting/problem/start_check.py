"""Why a fit cannot begin."""

from __future__ import annotations

import numpy as np

from symprop.arrays import Array
from symprop.core.diagnosis import explain
from symprop.core.terms import RowPicker, Term
from symprop.errors import SympropError, row_name
from symprop.fitting.problem.curve import Curve


def require_sound_start(curve: Curve, observations: Array) -> None:
    """Raise if the data, or the model at its start, is not finite in these observations."""
    if not len(observations):
        raise SympropError("There is no row to fit. Give rows without missing values.")
    responses, rows = np.divmod(observations, curve.size)
    for response in np.unique(responses):
        if fault := _fault(curve, response, np.sort(rows[responses == response])):
            raise SympropError(fault)


def _fault(curve: Curve, response: int, rows: Array) -> str | None:
    named = {name: column[rows] for name, column in curve.named_columns[response].items()}
    for name, column in named.items():
        if (infinite := np.isinf(column)).any():
            return (
                f"{name!r} is infinite in {row_name(rows[infinite.argmax()])}. Correct it, or set "
                "it to NaN to leave the row out."
            )
    if (bad := ~np.isfinite(curve.observed[response * curve.size + rows])).any():
        return (
            f"The left side has no value in {_explained(curve, [curve.lefts[response]], rows, bad)}"
            ". Correct those rows, or fit the response without a transformation."
        )
    start, columns = curve.parameters.start, curve.columns(rows)
    with np.errstate(all="ignore"):
        bad = ~np.isfinite(np.broadcast_to(curve.values(start, columns)[response], rows.shape))
        for slopes in () if bad.any() else curve.slopes(start, columns):
            bad |= ~np.isfinite(slopes[response])
    if not bad.any():
        return None
    terms = [curve.rights[response], *curve.slope_terms[response :: len(curve.rights)]]
    where = _explained(curve, terms, rows, bad)
    # A blank, or a control without dose, is where a curve has only a limit.
    for name, column in named.items():
        if not bad.all() and ((column == 0) == bad).all():
            return (
                f"The model or its slope is not finite where {name!r} is 0, in {where}. State "
                f"the curve's limit there with a guard, as in "
                f"'{curve.equation.responses[response]} = limit if {name} == 0 else ...'."
            )
    return (
        f"At the start {curve.shown(start)}, the model or its slope is not finite in {where}. "
        "Start from other values."
    )


def _explained(curve: Curve, terms: list[Term], rows: Array, bad: Array) -> str:
    row = rows[bad.argmax()]
    node, _, cause = explain(terms, RowPicker(curve.shape, row))
    return (
        f"{bad.sum():,} of {bad.size:,} rows. In {node or curve.equation.response!r}, "
        f"{row_name(row)}: {cause.partition(', so first order')[0].partition('. ')[0]}"
    )
