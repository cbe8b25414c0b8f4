"""A fit's residual standard deviation, copied into an input as if it were known."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise, error_terms
from symprop.core.terms import Term
from symprop.errors import FitWarning, warn

# With more degrees of freedom, Student's t is within 4% of the normal at 95%.
_FEW_DOF = 30
_MOST_READINGS = 100


def warn_of_borrowed_scatter(terms: Iterable[Term]) -> None:
    """Such an input and the fit rest on one estimate, but would count as two with more freedom."""
    errors = [error for error in error_terms(terms) if isinstance(error, Noise)]
    fits = {e.source for e in errors if e.source.role == "fit" and e.source.dof < _FEW_DOF}
    fits = {fit for fit in fits if fit.lineage is not None}
    inputs = [e for e in errors if not (e.source.role or e.deviation.shape)] if fits else []
    for fit in fits if inputs else ():
        variance = np.nansum(fit.lineage.residuals**2) / fit.dof
        for noise, std in zip(inputs, evaluate([e.deviation for e in inputs]), strict=True):
            readings = float(variance) / float(std) ** 2 if 1e-150 < std < 1e150 else 0.0
            if 0.5 < readings < _MOST_READINGS and math.isclose(readings, round(readings)):
                warn(
                    FitWarning,
                    f"The uncertainty of {noise.source.label!r} is the scatter of {fit.label!r}, "
                    f"which has only {fit.dof:g} degrees of freedom for both, so intervals come "
                    "out too narrow. To read the curve backwards, use fit.inverse(name, reading).",
                    names=noise.source.subjects,
                )
                return
