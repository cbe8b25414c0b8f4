"""Reading a formula's landmarks from its terms, so that no solver passes over one."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import cache
from itertools import product, zip_longest
from typing import TypeAlias

import numpy as np

from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.formula.parser import parse_formula
from symprop.core.formula_terms import formula_term, literal
from symprop.core.rewriting import substitute
from symprop.core.routines import Call
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, total, upstream
from symprop.solvers.body import Solver
from symprop.solvers.landmarks import BEND, JUMP, KNOT, ONLY_ZERO, Landmark, Line, lines_of
from symprop.solvers.lookup import Locate, Lookup, Stair

# Coefficients, from the constant one up. One that is plainly zero is `ZERO` itself.
Polynomial: TypeAlias = tuple[Term, ...]

_NAMED = functions.FUNCTIONS
_STEPS = {*functions.COMPARISONS.values(), _NAMED["sign"]}
_POWERS = {functions.SQUARE, functions.POWER, functions.LITERAL_POWERS[4.0]}
_EXPONENTIALS = {_NAMED[name] for name in ("exp", "expm1", "exp2", "exp10", "cosh")}
_SIGMOIDS = {_NAMED[name] for name in ("tanh", "expit", "erf", "erfc", "ndtr", "atan")}
# These make pulses, which are so flat on both sides that a solver sees no sign of them.
_SHAPING = _POWERS | _EXPONENTIALS | _SIGMOIDS
# These are zero, or have a pole, where an argument is zero.
_FACTORS = {functions.NEGATE, functions.MULTIPLY, functions.DIVIDE, functions.SQRT, *_POWERS}
_SUMS = {functions.ADD, functions.SUBTRACT, functions.NEGATE, functions.IDENTITY}
# These equal one of their last two arguments.
_CHOICES = {functions.MINIMUM, functions.MAXIMUM, functions.CHOOSE}
_WAVES = {_NAMED["sin"], _NAMED["cos"]}
# For an even function, the positive argument at which it is u.
_EVEN_INVERSES = {functions.ABS: "u", functions.SQUARE: "sqrt(u)"}
# The root of a discriminant. Two roots that rounding could merge are left to the vertex.
_DISCRIMINANT = "sqrt(b^2 - 4*a*c if b^2 - 4*a*c > 1e-9*b^2 else -1)"
# How many operations a search undoes; a term's most branches; the most knots searched one by one.
_DEEPEST, _MOST_BRANCHES, _MOST_SEARCHED_KNOTS = 12, 16, 200
_parsed = cache(parse_formula)


class Breaks:
    """The jumps and landmarks of some terms along `variable`.

    Only a test on a straight line, such as `t < T` or `t - lag > 2`, has a place that is known in
    advance. `others` are further variables, such as the states of a differential equation, each
    with its line if it is one. Without `every_knot`, a table has only those that outline it.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        variable: Term,
        others: Mapping[Term, Line | None],
        outside: Container[Term],
        every_knot: bool = True,
    ) -> None:
        self._outside, self._every_knot = outside, every_knot
        # For each term that moves, the lines or parabolas that it follows piece by piece, if any.
        self._branches: dict[Term, list[Polynomial]] = {variable: [(ZERO, ONE)]}
        self._branches |= {other: [line] if line else [] for other, line in others.items()}
        self._seen: set[Term] = set(self._branches)
        self._searched: set[tuple[Term, Term, str]] = set()
        # The tests and stepped tables whose outcome changes at known places.
        self.jumps: dict[Term, Landmark] = {}
        # Those whose jumps cannot be placed, and roundings.
        self.unplaced: list[Term] = []
        # All else: kinks, the likely centres and edges of pulses, and the jumps of inner solvers.
        self.bends: list[Landmark] = []
        # Whether there may be a peak that no landmark shows, as in a gamma density or a Function.
        self.may_hide = False
        self._visit(terms)

    @property
    def landmarks(self) -> list[Landmark]:
        return [*self.jumps.values(), *self.bends]

    def _visit(self, terms: Sequence[Term], is_inner: bool = False) -> None:
        """Classify the terms that are new. `is_inner` marks the formulas of another solver."""

        def inputs(term: Term) -> Sequence[Term]:
            return () if term in self._seen or term in self._outside else term.args

        for term in upstream(terms, inputs):
            if term in self._seen:
                continue
            self._seen.add(term)
            if any(arg in self._branches for arg in term.args):
                self._branches[term] = self._branches_of(term) if isinstance(term, Apply) else []
                if isinstance(term, Apply):
                    self._classify(term, is_inner)
                elif isinstance(term, Call) and isinstance(term.routine, Locate):
                    self._add_knots(term, term.routine, is_inner)
                elif isinstance(term, Call) and isinstance(term.routine, Solver):
                    self._look_into(term, term.routine)
                elif isinstance(term, Call) and not isinstance(term.routine, Lookup):
                    self.may_hide = True

    def _classify(self, term: Apply, is_inner: bool) -> None:
        operation = term.operation
        if operation in _EXPONENTIALS or operation is functions.POWER:
            exponents = self._branches.get(term.args[-1], [])
            self.may_hide |= max(map(len, exponents), default=0) < 3  # no Gaussian
        if operation in _STEPS:
            self._add_jump(term, self._difference(*term.args), ONLY_ZERO, is_inner)
        elif operation.breaks_at == "whole":
            self._add_jump(term, term.args[0], None, is_inner)
        elif operation.breaks_at == "tie":
            moving, other = sorted(term.args, key=lambda arg: arg not in self._branches)
            if other in self._branches:
                moving, other = self._difference(moving, other), ZERO
            self._search(moving, other)
        elif operation.breaks_at or operation in _SHAPING:
            for arg in term.args:
                self._search(arg, ZERO)

    def _difference(self, first: Term, second: Term = ZERO) -> Term:
        difference = first if second is ZERO else first - second
        self._visit([difference])
        return difference

    def _add_jump(self, term: Term, phase: Term, levels: Array | None, is_inner: bool) -> None:
        """Note that `term` jumps where `phase` reaches the levels."""
        branches = self._branches.get(phase, [])
        if not is_inner and levels is not None and [*map(len, branches)] == [2]:
            self.jumps[term] = Landmark(Line(*branches[0]), JUMP, levels)
            return
        self._reach(phase, JUMP, levels)
        if not is_inner:
            self.unplaced.append(term)

    def _add_knots(self, lookup: Call, routine: Locate, is_inner: bool) -> None:
        key, *uncertain_knots = lookup.args
        if isinstance(routine, Stair):
            self._add_jump(lookup, key, routine.edges, is_inner)
        elif routine.exact is not None:
            self._reach(key, KNOT, routine.exact if self._every_knot else routine.outline)
        for knot in uncertain_knots:
            self._search(self._difference(key, knot), ZERO, KNOT)

    def _look_into(self, call: Call, solver: Solver) -> None:
        """Take over the landmarks of a solver whose arguments move, such as a state's doses."""
        body = solver.body
        given = call.args[len(call.args) - len(body.parameters) :]
        actual = substitute(
            [*body.terms, *lines_of(body.marks)], dict(zip(body.parameters, given, strict=True))
        )
        self._branches |= {variable: [] for variable in body.variables}
        self._visit([actual[term] for term in body.terms], is_inner=True)
        for phase, kind, levels in solver.landmarks(call, actual):
            self._visit([phase], is_inner=True)
            self._reach(phase, kind, levels)

    def _reach(self, term: Term, kind: str, levels: Array | None) -> None:
        """Mark where a term reaches any of the levels."""
        branches = self._branches.get(term, [])
        if branches and max(map(len, branches)) == 2:
            self.bends += [Landmark(Line(*own), kind, levels) for own in branches if len(own) == 2]
        elif levels is not None and len(levels) <= _MOST_SEARCHED_KNOTS:
            for level in levels:
                self._search(term, Constant(level), kind)

    def _search(self, term: Term, level: Term, kind: str = BEND, depth: int = 0) -> None:
        """Mark where `term` reaches `level`, by undoing its operations down to a line.

        Where one cannot be undone, the zeros of its arguments are the likeliest places.
        """
        level = ZERO if literal(level) == 0 else level
        key = term, level, kind
        if term not in self._branches or key in self._searched or depth > _DEEPEST:
            return
        self._searched.add(key)
        branches = self._branches[term]
        if branches and max(map(len, branches)) == 2:
            self._add_crossings(branches, level, kind)
        elif isinstance(term, Apply):
            for arg, arg_level in self._undone(term, level, kind):
                self._search(arg, arg_level, kind, depth + 1)

    def _undone(self, term: Apply, level: Term, kind: str) -> list[tuple[Term, Term]]:
        """Return the arguments to search next, each with its level."""
        operation, args = term.operation, term.args
        moving = [place for place, arg in enumerate(args) if arg in self._branches]
        if operation in _WAVES:  # at each quarter period
            self._reach(self._difference(args[0] / (np.pi / 2)), KNOT, None)
            return []
        if operation in _EXPONENTIALS and level is ZERO:
            return []  # it has no zero, and its own argument has been searched
        if operation in _CHOICES or operation is functions.IDENTITY:
            return [(arg, level) for arg in args[-2:]]
        if operation in _EVEN_INVERSES and level is not ZERO:
            size = _formula(_EVEN_INVERSES[operation], u=level)
            return [(args[0], size), (args[0], -size), (args[0], ZERO)]
        if operation not in _FACTORS or level is not ZERO:
            if len(moving) == 1 and operation.inverses:
                inverse = operation.inverses[moving[0]]
                return [(args[moving[0]], _formula(inverse, u=level, c=args[moving[0] - 1]))]
            self._add_crossings(self._branches[term], level, kind)
        return [(arg, ZERO) for arg in args]

    def _add_crossings(self, branches: Sequence[Polynomial], level: Term, kind: str) -> None:
        """Mark where each line or parabola reaches the level, and each parabola's vertex."""
        for constant, *rest in branches:
            offset = constant if level is ZERO else constant - level
            if len(rest) == 1:
                self.bends.append(Landmark(Line(offset, rest[0]), kind))
            elif len(rest) == 2:
                b, a = rest
                root = _formula(_DISCRIMINANT, a=a, b=b, c=offset)
                self.bends += [
                    Landmark(Line(own, a * 2.0), kind) for own in (b, b - root, b + root)
                ]

    def _branches_of(self, term: Apply) -> list[Polynomial]:
        operation = term.operation
        parts = [self._branches.get(arg, [(arg,)]) for arg in term.args]
        found: list[Polynomial] = []
        if operation in _CHOICES and all(parts[-2:]):
            found = [*parts[-2], *parts[-1]]
        elif operation is functions.ABS:
            found = [*parts[0], *(tuple(-own for own in branch) for branch in parts[0])]
        elif operation in _SUMS:
            for each in product(*parts):
                columns = zip_longest(*each, fillvalue=ZERO)
                found.append(tuple(ZERO if {*c} == {ZERO} else term.rebuilt(c) for c in columns))
        elif operation is functions.DIVIDE and term.args[1] not in self._branches:
            found = [tuple(c if c is ZERO else c / term.args[1] for c in own) for own in parts[0]]
        elif operation is functions.MULTIPLY:
            found = [_product(*pair) for pair in product(*parts)]
        elif operation is functions.SQUARE:
            found = [_product(branch, branch) for branch in parts[0]]
        return found if len(found) <= _MOST_BRANCHES and all(len(own) <= 3 for own in found) else []


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    sums: list[list[Term]] = [[] for _ in range(len(first) + len(second) - 1)]
    for (i, a), (j, b) in product(enumerate(first), enumerate(second)):
        if a is not ZERO and b is not ZERO:
            sums[i + j].append(a * b)
    return tuple(map(total, sums))


def _formula(text: str, **terms: Term) -> Term:
    return formula_term(_parsed(text), "", terms.__getitem__)
