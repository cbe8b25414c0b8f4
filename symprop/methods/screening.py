"""Scores that point the linearity check to the worst rows of a large batch.

They ride along in the first-order kernel. They only rank rows, so they may ignore correlation.
"""

from collections.abc import Callable

from symprop.formula import functions
from symprop.formula.operation import Operation
from symprop.graph.chain_rule import slopes
from symprop.graph.noise import FieldError, Noise
from symprop.graph.routines import Call, Output
from symprop.graph.terms import ONE, ZERO, Apply, Constant, Term, total, upstream

_FUNCTIONS = functions.FUNCTIONS
_COMPARED = {*functions.COMPARISONS.values(), functions.MINIMUM, functions.MAXIMUM}
_SIGNED = {functions.ABS, _FUNCTIONS["sign"]}
_WHOLE = {_FUNCTIONS["floor"], _FUNCTIONS["ceil"]}
_TINY = 1e-300
_OR_ZERO = Operation("or_zero", 1, "select({0} == {0}, {0}, 0.0)", lambda a: a)


class Growth:
    """A bound on some small change in each term, from what each term adds of its own."""

    def __init__(
        self, own: Callable[[Term], Term], known: dict[Term, list[tuple[Term, Term]]]
    ) -> None:
        self._own, self._slopes = own, known
        self._found: dict[Term, Term] = {}

    def slopes(self, term: Term) -> list[tuple[Term, Term]]:
        if term not in self._slopes:
            has_slopes = term.uncertain and isinstance(term, Apply | Output)
            self._slopes[term] = slopes(term) if has_slopes else []
        return self._slopes[term]

    def __getitem__(self, root: Term) -> Term:
        def pending(term: Term) -> list[Term]:
            return [] if term in self._found else [arg for arg, _ in self.slopes(term)]

        for term in upstream([root], pending):
            if term not in self._found:
                gated = isinstance(term, Apply) and term.operation.branches
                parts = [
                    _scaled(slope, self._found[arg], gated) for arg, slope in self.slopes(term)
                ]
                own = self._own(term) if term.uncertain else ZERO
                self._found[term] = total(part for part in (*parts, own) if part is not ZERO)
        return self._found[root]


def _scaled(slope: Term, size: Term, gated: bool = False) -> Term:
    if size is ZERO or slope is ONE:
        return size
    if size is ONE:
        return abs(slope)
    return abs(slope).through(functions.GATE if gated else functions.MULTIPLY, size)


def _entering(term: Term) -> Term:
    if isinstance(term, FieldError):
        return total(abs(entry) for entry in term.place.row_factor(term.output))
    return ONE if isinstance(term, Noise) else ZERO


def row_scores(target: Term, variance: Term) -> list[Term]:
    """Terms that are largest where first order is most likely to fail."""
    known: dict[Term, list[tuple[Term, Term]]] = {}
    spread = Growth(_entering, known)

    def bending(term: Term) -> Term:
        """A slope's spread times its argument's is the second-order term."""
        if not isinstance(term, Apply):
            return ZERO  # second derivatives of a routine would cost far more than the job
        pairs = [(spread[slope], spread[arg]) for arg, slope in spread.slopes(term)]
        return total(
            b if a is ONE else a if b is ONE else a * b for a, b in pairs if ZERO not in (a, b)
        )

    remainder = Growth(bending, known)[target]
    parts = upstream(
        [target],
        lambda term: (
            term.args if term.uncertain and isinstance(term, Apply | Output | Call) else ()
        ),
    )
    scores = [] if remainder is ZERO else [_ratio(remainder**2, variance)]
    edges = [
        _nearness(part, spread) for part in parts if isinstance(part, Apply) and part.uncertain
    ]
    if (nearness := total(edge for edge in edges if edge is not ZERO)) is not ZERO:
        scores.append(nearness)
    calls = [p for p in parts if isinstance(p, Call) and p.uncertain and p.routine.smooth]
    for call in calls[:4]:
        moving = [arg for arg in call.args if arg.uncertain][:4]
        for term in [*moving, call.outputs[0]]:
            scores += [term, ZERO - term]
        scores += [spread[arg] for arg in moving]
    return [*scores, ZERO - variance, variance] if calls else scores


def _ratio(size: Term, scale: Term) -> Term:
    """Bounded, so that no row looks like an overflow."""
    return size / (scale + size * 1e-12 + _TINY)


def _nearness(term: Apply, spread: Growth) -> Term:
    """How near a kink or step is, in spreads of the argument."""
    first = term.args[0]
    if term.operation in _COMPARED:
        distance = abs(first - term.args[1])
    elif term.operation in _SIGNED:
        distance = abs(first)
    elif term.operation in _WHOLE:
        distance = abs(first - (first + 0.5).through(_FUNCTIONS["floor"]))
    else:
        return ZERO
    nearness = _ratio(total(spread[arg] for arg in term.args), distance)
    # A test in a branch that is not taken may be undefined.
    return nearness.through(_OR_ZERO)


def rounding_error(target: Term) -> Term:
    """A running bound on the error of floating point in the target (Higham, 2002, 3.3)."""
    return Growth(lambda term: abs(term) * Constant(2.3e-16), {})[target]
