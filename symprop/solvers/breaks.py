"""Where formulas jump, bend or peak along one variable, so that no solver steps over the place."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.routines import Call
from symprop.core.terms import ONE, ZERO, Apply, Term
from symprop.solvers.body import moved_by
from symprop.solvers.lookup import Locate

_STEPS = {*functions.COMPARISONS.values(), functions.FUNCTIONS["sign"]}
_PEAKS = {functions.SQUARE, functions.POWER, functions.LITERAL_POWERS[4.0]}


class Line(NamedTuple):
    """The term offset + slope·x, for a variable x."""

    offset: Term
    slope: Term

    @property
    def zero(self) -> Term:
        return (ZERO - self.offset) / self.slope


class Landmark(NamedTuple):
    """The places at which a line reaches these levels."""

    line: Line
    levels: Array = np.zeros(1)


def places_of(lines: Sequence[Array] | Array, levels: Sequence[Array]) -> list[Array]:
    """Return rows × places for each landmark, from columns of each one's offset and slope."""
    parts = zip(lines[::2], lines[1::2], levels, strict=True)
    return [np.atleast_2d((own - offset) / slope) for offset, slope, own in parts]


class Breaks:
    """The jumps and landmarks of some terms along `variable`.

    Only a test on a straight line, such as `t < T` or `t - lag > 2`, has a place that is known in
    advance. `others` are further variables, such as the states of a differential equation.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        variable: Term,
        others: Sequence[Term],
        outside: Container[Term],
    ) -> None:
        self._moved = moved_by([variable, *others], terms, outside)
        self._lines = {variable: Line(ZERO, ONE)}
        # For each test whose outcome changes at a known place, the line that is zero there.
        self.jumps: dict[Apply, Line] = {}
        # The tests and roundings whose jumps cannot be placed.
        self.unplaced: list[Apply] = []
        # Kinks, and the likely centres of narrow peaks.
        self.landmarks: list[Landmark] = []
        for term in self._moved:
            if isinstance(term, Apply):
                self._classify(term)
            elif isinstance(term, Call) and isinstance(term.routine, Locate):
                self._add_knots(term, term.routine.exact)

    def _add_knots(self, lookup: Call, exact: Array | None) -> None:
        if line := self._lines.get(lookup.args[0]):
            self.landmarks += [] if exact is None else [Landmark(line, exact)]
            self.landmarks += [Landmark(Line(line.offset - k, line.slope)) for k in lookup.args[1:]]

    def _classify(self, term: Apply) -> None:
        operation = term.operation
        if line := self._line_of(term):
            self._lines[term] = line
        elif operation in _STEPS and (line := self._zero_of(term)):
            self.jumps[term] = line
        elif operation in _STEPS or operation.breaks_at == "whole":
            self.unplaced.append(term)
        elif (operation.breaks_at or operation in _PEAKS) and (line := self._zero_of(term)):
            self.landmarks.append(Landmark(line))

    def _lines_of(self, terms: Sequence[Term]) -> Iterator[Line | None]:
        return (self._lines.get(t) if t in self._moved else Line(t, ZERO) for t in terms)

    def _zero_of(self, term: Apply) -> Line | None:
        """The line that is zero where the operation breaks."""
        first, *rest = self._lines_of(term.args)
        if term.operation.breaks_at != "tie":
            return first if term.args[0] in self._moved else None
        second = rest[0]
        return first and second and Line(first.offset - second.offset, first.slope - second.slope)

    def _line_of(self, term: Apply) -> Line | None:
        operation, lines = term.operation, [*filter(None, self._lines_of(term.args))]
        if len(lines) < len(term.args):
            return None
        if operation in (functions.ADD, functions.SUBTRACT, functions.NEGATE, functions.IDENTITY):
            return Line(*(term.rebuilt(parts) for parts in zip(*lines, strict=True)))
        if operation in (functions.MULTIPLY, functions.DIVIDE) and term.args[1] not in self._moved:
            return Line(*(part.through(operation, term.args[1]) for part in lines[0]))
        if operation is functions.MULTIPLY and term.args[0] not in self._moved:
            return Line(*(term.args[0] * part for part in lines[1]))
        return None


def decided(test: Apply, line: Line, side: Term) -> Term:
    """Return the test's outcome before its jump, where `side` is -1, or after it, where it is 1."""
    return test.rebuilt((line.slope * side, ZERO)[: len(test.args)])
