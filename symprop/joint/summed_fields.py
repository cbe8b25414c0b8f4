"""A fit's error in a sum whose rows are gone, as after a pass over a Dask frame."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from symprop.arrays import Array
from symprop.core.noise import Field, FieldError, error_terms
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.errors import FitWarning, warn
from symprop.joint.training_rows import overlap


@dataclass(frozen=True, eq=False)
class SummedField(Field):
    """A weighted sum of a field's errors, on the field's own variables."""

    vector: Array
    # The fits behind the field: several if it is a joint one.
    fits: tuple[Source, ...]
    output_count = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "rank", len(self.vector))

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.vector[None, None]


def warn_of_lost_joint_errors(terms: Iterable[Term]) -> None:
    """Without its rows, a sum cannot pair its scatter, or take its joint field apart again.

    For terms whose joint errors are in place.
    """
    errors = [error for error in error_terms(terms) if error.source.role == "fit"]
    fields = [(e.source, _unwrapped(e.place.field)) for e in errors if isinstance(e, FieldError)]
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


def _unwrapped(field: Field) -> Field:
    from symprop.joint.field import PartAlone  # scipy.linalg is slow to import

    return field.field if isinstance(field, PartAlone) else field


def _share_rows(a: Source, b: Source) -> bool:
    return a == b or bool(a.lineage and b.lineage and overlap(a.lineage, b.lineage))
