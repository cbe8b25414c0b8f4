"""The linearity check. `symprop.methods.screening` picks its rows in a large batch."""

from symprop.methods.linearity.probe import shaped_noises
from symprop.methods.linearity.rows import failing_rows
from symprop.methods.linearity.verdict import (
    AUTOMATIC,
    MOST_ROWS,
    OF_INTERVAL,
    WARNING,
    Failure,
    Limits,
    clears,
    doubt_of_curvature,
    doubt_of_second_order,
    doubt_of_shape,
    first_failure,
)

__all__ = [
    "AUTOMATIC",
    "MOST_ROWS",
    "OF_INTERVAL",
    "WARNING",
    "Failure",
    "Limits",
    "clears",
    "doubt_of_curvature",
    "doubt_of_second_order",
    "doubt_of_shape",
    "failing_rows",
    "first_failure",
    "shaped_noises",
]
