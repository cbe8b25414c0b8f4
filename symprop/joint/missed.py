"""Warnings of errors that quantities have in common, but that cannot be joined."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, islice

import numpy as np
from scipy import special

from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, Noise, error_terms
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.errors import FitWarning, warn
from symprop.joint.field import PartAlone, SummedField
from symprop.joint.training_rows import JoinableRows, overlap, strongest_correlation

# With more degrees of freedom, Student's t is within 4% of the normal at 95%.
_FEW_DOF = 30
_MOST_READINGS = 100
_FALSE_ALARMS, _MOST_PAIRS = 1e-3, 500


def warn_of_borrowed_scatter(terms: Iterable[Term]) -> None:
    """An input that copies a fit's sigma rests on the same estimate, but would count as another."""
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


def warn_of_unmeasured(
    fits: Mapping[JoinableRows, Source], joined: Sequence[Sequence[JoinableRows]]
) -> None:
    together = {member: group for group in joined for member in group}
    for a, b in combinations(fits, 2):
        if together.get(a, a) is not together.get(b, b) and a.trained_on == b.trained_on:
            warn(
                FitWarning,
                f"{fits[a].label!r} and {fits[b].label!r} come from the same training rows, but "
                "their errors were measured on different rows, so they are taken as independent. "
                "Give both the same holdout, or give cv instead of holdout.",
            )
            return


def warn_of_unjoined(fits: Sequence[Source]) -> None:
    """A formula's fit joins no other. Equal inputs alone may be two runs on one grid."""
    joinable = {fit for fit in fits if isinstance(fit.lineage, JoinableRows)}
    apart = (pair for pair in combinations(fits, 2) if not joinable.issuperset(pair))
    pairs = list(islice(apart, _MOST_PAIRS))
    for a, b in pairs:
        assert a.lineage and b.lineage
        if not (common := overlap(a.lineage, b.lineage)):
            continue
        size = strongest_correlation(a.lineage, b.lineage, common.rows)
        dof = len(common.rows[0]) - max(len(a.members), len(b.members)) - 1
        # The chance of such a correlation between independent residuals, by Student's t.
        if dof > 0 and special.betainc(dof / 2, 0.5, 1 - size**2) < _FALSE_ALARMS / len(pairs):
            warn(
                FitWarning,
                f"{a.label!r} and {b.label!r} come from the same rows, and their residuals "
                f"correlate by {size:.2f} in size, but their errors are taken as independent. Fit "
                "the quantity that you need directly, or adapt both by from_sklearn with cv, "
                "with a NonlinearRegressor for a formula.",
            )
            return


def warn_of_lost_joint_errors(terms: Iterable[Term]) -> None:
    """Without its rows, a sum cannot pair its scatter, or take its joint field apart again.

    For terms whose joint errors are in place.
    """
    errors = [error for error in error_terms(terms) if error.source.role == "fit"]
    fields = [(e.source, e.place.field) for e in errors if isinstance(e, FieldError)]
    fields = [(source, own.field if isinstance(own, PartAlone) else own) for source, own in fields]
    # A sum through one fit alone goes by that fit, even if it has joined others since.
    summed = {
        source if len(field.fits) > 1 else field.fits[0]: field.fits
        for source, field in fields
        if isinstance(field, SummedField)
    }
    every = {error.source: error.source.parts or (error.source,) for error in errors} | summed
    for source, fits in summed.items():
        for other, others in (every if len(fits) > 1 else summed).items():
            if other != source and any(_share_rows(a, b) for a in fits for b in others):
                warn(
                    FitWarning,
                    f"{source.label!r} was summed over a Dask frame without {other.label!r}, which "
                    "has the same training rows, so correlation between their errors is lost. "
                    "Put all these fits in one model, and take the sums from its result.",
                )
                return


def _share_rows(a: Source, b: Source) -> bool:
    return a == b or bool(a.lineage and b.lineage and overlap(a.lineage, b.lineage))
