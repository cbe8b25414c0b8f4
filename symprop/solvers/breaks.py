"""Where formulas jump, bend or peak along one variable, so that no solver steps over the place."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.formula.parser import parse_formula
from symprop.core.formula_terms import formula_term
from symprop.core.routines import Call
from symprop.core.terms import ONE, ZERO, Apply, Term
from symprop.solvers.body import moved_by
from symprop.solvers.lookup import Locate

_NAMED = functions.FUNCTIONS
_STEPS = {*functions.COMPARISONS.values(), _NAMED["sign"]}
_POWERS = {functions.SQUARE, functions.POWER, functions.LITERAL_POWERS[4.0]}
_EXPONENTIALS = {_NAMED[name] for name in ("exp", "expm1", "exp2", "exp10", "cosh")}
_SIGMOIDS = {_NAMED[name] for name in ("tanh", "expit", "erf", "erfc", "ndtr", "atan")}
# These make pulses, which are so flat on both sides that a solver sees no sign of them.
_SHAPING = _POWERS | _EXPONENTIALS | _SIGMOIDS
# These are zero, or have a pole, where an argument is zero.
_FACTORS = {functions.NEGATE, functions.MULTIPLY, functions.DIVIDE, functions.SQRT, *_POWERS}
_WAVES = {_NAMED["sin"], _NAMED["cos"]}
# How many operations the search for a landmark undoes.
_DEEPEST = 12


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
    advance. `others` are further variables, such as the states of a differential equation, each
    with its line if it is one.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        variable: Term,
        others: Mapping[Term, Line | None],
        outside: Container[Term],
    ) -> None:
        self._moved = moved_by([variable, *others], terms, outside)
        self._lines = {variable: Line(ZERO, ONE)} | {x: own for x, own in others.items() if own}
        self._searched: set[tuple[Term, Term]] = set()
        # For each test whose outcome changes at a known place, the line that is zero there.
        self.jumps: dict[Apply, Line] = {}
        # The tests and roundings whose jumps cannot be placed.
        self.unplaced: list[Apply] = []
        # Kinks, and the likely centres and edges of narrow pulses.
        self.landmarks: list[Landmark] = []
        # For each wave that may make a train of pulses, the line that counts its quarter periods.
        self.waves: dict[Term, Line] = {}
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
        elif operation.breaks_at == "tie" and (line := self._zero_of(term)):
            self.landmarks.append(Landmark(line))
        elif operation.breaks_at or operation in _SHAPING:
            still = [arg for arg in term.args if arg not in self._moved]
            level = still[0] if still and operation.breaks_at == "tie" else ZERO
            for arg in term.args:
                self._search(arg, level)

    def _search(self, term: Term, level: Term, depth: int = 0) -> None:
        """Mark where `term` reaches `level`, by undoing its operations down to a line.

        Where one cannot be undone, the zeros of its arguments are the likeliest places.
        """
        if term not in self._moved or (term, level) in self._searched or depth > _DEEPEST:
            return
        self._searched.add((term, level))
        if line := self._lines.get(term):
            offset = line.offset if level is ZERO else line.offset - level
            self.landmarks.append(Landmark(Line(offset, line.slope)))
        elif isinstance(term, Apply):
            operation, args = term.operation, term.args
            moving = [place for place, arg in enumerate(args) if arg in self._moved]
            if operation in _WAVES and (line := self._lines.get(args[0])):
                self.waves[args[0]] = Line(*(part / (np.pi / 2) for part in line))
            elif operation in _EXPONENTIALS and level is ZERO:
                return  # it has no zero, and its own argument has been searched
            elif (
                len(moving) > 1
                or not operation.inverses
                or (operation in _FACTORS and level is ZERO)
            ):
                for arg in args:
                    self._search(arg, ZERO, depth + 1)
            else:
                inverse = parse_formula(operation.inverses[moving[0]])
                known = {"u": level, "c": args[moving[0] - 1]}
                self._search(
                    args[moving[0]], formula_term(inverse, "", known.__getitem__), depth + 1
                )

    def _lines_of(self, terms: Sequence[Term]) -> Iterator[Line | None]:
        return (self._lines.get(t) if t in self._moved else Line(t, ZERO) for t in terms)

    def _zero_of(self, term: Apply) -> Line | None:
        """The line that is zero where the operation breaks."""
        first, *rest = self._lines_of(term.args)
        if term.operation.breaks_at != "tie":
            return first
        second = rest[0]
        return first and second and Line(first.offset - second.offset, first.slope - second.slope)

    def _line_of(self, term: Apply) -> Line | None:
        """A part that is plainly zero stays `ZERO`, so that a line through the origin shows."""
        operation, lines = term.operation, [*filter(None, self._lines_of(term.args))]
        if len(lines) < len(term.args):
            return None
        if operation in (functions.ADD, functions.SUBTRACT, functions.NEGATE, functions.IDENTITY):
            sums = zip(*lines, strict=True)
            return Line(*(ZERO if {*parts} == {ZERO} else term.rebuilt(parts) for parts in sums))
        if operation in (functions.MULTIPLY, functions.DIVIDE) and term.args[1] not in self._moved:
            line, factor = lines[0], term.args[1]
        elif operation is functions.MULTIPLY and term.args[0] not in self._moved:
            line, factor = lines[1], term.args[0]
        else:
            return None
        return Line(*(ZERO if part is ZERO else part.through(operation, factor) for part in line))


def decided(test: Apply, line: Line, side: Term) -> Term:
    """Return the test's outcome before its jump, where `side` is -1, or after it, where it is 1."""
    return test.rebuilt((line.slope * side, ZERO)[: len(test.args)])
