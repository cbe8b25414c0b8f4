"""Responses whose rows are each weighted by the spread of their own few readings."""

from dataclasses import replace

import numpy as np

from symprop.arrays import Array
from symprop.core.noise import Noise, error_terms
from symprop.core.terms import Term
from symprop.fitted.diagnostics import MATTERS, Diagnostic
from symprop.fitted.size_curves import SizeAlongCurve
from symprop.fitting.effects.covariance import StatedErrors
from symprop.fitting.effects.remedies import Remedies
from symprop.fitting.effects.scales import ResidualScale
from symprop.fitting.problem.curve import Curve
from symprop.fitting.solve.penalised_fit import PenalisedFit


def pool_readings(fit: PenalisedFit, remedies: Remedies) -> None:
    """Take the errors from the pooled spreads, since the weights are themselves uncertain.

    With ν degrees of freedom in each weight, the variance is 1 + 4/ν times too small (Meier, 1953).
    """
    curve, base = fit.curve, remedies.fit.base
    rows, std, scales = base.rows, base.std.copy(), []
    for response, left in fit.stated.lefts.items():
        own = rows.response == response
        counts, stds = _reading_counts(curve, left.term)[rows.row[own]], left.std[rows.row[own]]
        spreads = stds * np.sqrt(counts)
        if counts.all() and np.ptp(spreads) and 1 + 4 / (counts.mean() - 1) > MATTERS**2:
            pooled = SizeAlongCurve.smoothing(rows.fitted[own], spreads).at(rows.fitted[own])
            std[own] = pooled / np.sqrt(counts)
            mask = np.arange(len(rows.responses)) == response
            scales.append(ResidualScale((1.0,), mask, known_dof=float(np.sum(counts - 1))))
    text = "Each row is weighted by the spread of its own few readings, which is itself uncertain"
    advice = "Readings(..., pooled=...) or a row for each reading would give tighter values."
    if scales and len(scales) == len(fit.stated.every) and rows.times is None:
        pooled_fit = replace(
            remedies.fit, base=replace(base, std=std, stated=StatedErrors.none(len(std)))
        )
        remedies.fit = pooled_fit.with_estimated(*scales, *pooled_fit.effects)
        remedies.notes.append(f"{text}. The errors follow from the pooled spreads. {advice}")
    elif scales:
        factor = float(np.sqrt(1 + 4 * len(rows.row) / sum(scale.known_dof for scale in scales)))
        text = f"{text}, so the errors may be {factor:.1f} times too small. {advice}"
        remedies.doubts.append(Diagnostic("readings", factor, text))


def _reading_counts(curve: Curve, term: Term) -> Array:
    """How many readings each row is the mean of. All are 0 if it has any other error."""
    counts = np.zeros(curve.size)
    for error in error_terms([term]):
        source = error.source
        readings = source.statements[0].readings if source.statements else 0
        if not (
            isinstance(error, Noise) and error.shape == curve.shape and readings == source.dof + 1
        ):
            return np.zeros(curve.size)
        counts[curve.flat(error.deviation) > 0] = readings
    return counts
