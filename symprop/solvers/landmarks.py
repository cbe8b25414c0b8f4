"""Landmarks: where a formula jumps, bends or peaks along a solver's variable.

`breaks` reads them from the formula. Steps end at them, the quadrature cuts its range there, and
the search for roots starts from them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.terms import ZERO, Term

# The kinds of landmark. A knot is one of many that lie as close as the formula's detail, as in a
# table or a wave. Beside the others, the formula may change on any scale.
KNOT, BEND, JUMP = "knot", "bend", "jump"
# A landmark that repeats more often than this within a range is left out.
_MOST_REPEATS = 20_000
ONLY_ZERO = np.zeros(1)


class Line(NamedTuple):
    """The term offset + slope·x, for a variable x."""

    offset: Term
    slope: Term

    @property
    def zero(self) -> Term:
        return (ZERO - self.offset) / self.slope


class Landmark(NamedTuple):
    """The places at which a line reaches these rising levels. None stands for all whole numbers."""

    line: Line
    kind: str = BEND
    levels: Array | None = ONLY_ZERO


def lines_of(marks: Sequence[Landmark]) -> list[Term]:
    """Return each landmark's offset and slope. The functions below take their values as columns."""
    return [term for mark in marks for term in mark.line]


def places_of(
    marks: Sequence[Landmark], lines: Sequence[Array] | Array, limits: Sequence[Array] | Array = ()
) -> list[Array]:
    """Return rows × places for each landmark. One that repeats is listed between the `limits`."""
    places = []
    for mark, offset, slope in _with_lines(marks, lines):
        levels = mark.levels
        if levels is None:
            first, count = _repeats(offset, slope, limits)
            steps = np.arange(count.max(initial=0))
            levels = np.where(steps < count, first + steps, np.nan)
        places.append(np.atleast_2d((levels - offset) / slope))
    return places


def counts_of(
    marks: Sequence[Landmark], lines: Sequence[Array] | Array, limits: Sequence[Array] | Array
) -> list[int]:
    """Return the most places that each landmark has in any row."""
    return [
        len(mark.levels)
        if mark.levels is not None
        else int(_repeats(offset, slope, limits)[1].max(initial=0))
        for mark, offset, slope in _with_lines(marks, lines)
    ]


def _with_lines(
    marks: Sequence[Landmark], lines: Sequence[Array] | Array
) -> Iterator[tuple[Landmark, Array, Array]]:
    return zip(marks, lines[::2], lines[1::2], strict=True)


def _repeats(offset: Array, slope: Array, limits: Sequence[Array] | Array) -> tuple[Array, Array]:
    """The first whole number that a line reaches between two limits, and how many it reaches."""
    one, other = (offset + slope * limit for limit in limits)
    # The margin keeps a place that rounding puts just beyond a limit.
    first = np.ceil(np.minimum(one, other) - 1e-9)
    count = np.floor(np.maximum(one, other) + 1e-9) + 1 - first
    return first, np.where(count <= _MOST_REPEATS, count, 0).astype(int)
