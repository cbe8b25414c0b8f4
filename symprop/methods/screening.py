"""Scores that point the linearity check to the worst rows of a large batch.

They ride along in the first-order kernel. They only rank rows, so they may ignore correlation.
"""

from collections.abc import Callable

from symprop.core.chain_rule import adjoints, slopes
from symprop.core.formula import functions
from symprop.core.formula.operation import Operation
from symprop.core.noise import FieldError, Noise
from symprop.core.routines import Call, Output
from symprop.core.terms import ONE, ZERO, Apply, Constant, RowSum, Term, total, upstream, zeros

_TINY = 1e-300
_IF_ZERO = Operation("if_zero", 3, "select({0} == 0, {1}, {2})", lambda a, b, c: c, stored=False)
_OR_ZERO = Operation("or_zero", 1, "select({0} == {0}, {0}, 0.0)", lambda a: a, stored=False)


class Growth:
    """A bound on some small change in each term, from what each term adds of its own."""

    def __init__(self, own: Callable[[Term], Term]) -> None:
        self._own = own
        self._slopes: dict[Term, list[tuple[Term, Term]]] = {}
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
                self._found[term] = _sum([*parts, self._own(term) if term.uncertain else ZERO])
        return self._found[root]


def _sum(parts: list[Term]) -> Term:
    return total(part for part in parts if part is not ZERO)


def _product(a: Term, b: Term) -> Term:
    return ZERO if ZERO in (a, b) else b if a is ONE else a if b is ONE else a * b


def _scaled(slope: Term, size: Term, gated: bool = False) -> Term:
    """With `gated`, a zero slope outweighs an undefined size."""
    magnitude = slope if slope is ONE else abs(slope)
    if gated and size is not ZERO and slope is not ONE:
        return magnitude.through(functions.GATE, size)
    return _product(magnitude, size)


def _entering(term: Term) -> Term:
    if isinstance(term, FieldError):
        return total(abs(entry) for entry in term.place.row_factor(term.output))
    return ONE if isinstance(term, Noise) else ZERO


def row_scores(target: Term, variance: Term) -> list[Term]:
    """Terms that are largest where first order is most likely to fail."""
    spread, weights = Growth(_entering), adjoints(target)
    parts = upstream([target], lambda term: term.args if _is_computed(term) else ())
    steps = [part for part in parts if isinstance(part, Apply) and part.uncertain]
    branches = any(step.operation.branches for step in steps)
    bends = [_scaled(weights[s], _bending(s, spread), branches) for s in steps if s in weights]
    remainder, nearness = _sum(bends), _sum([_nearness(step, spread) for step in steps])
    # Both scores are bounded, so that no row looks like an overflow.
    squared = remainder**2
    scores = [] if remainder is ZERO else [squared / (variance + squared + _TINY)]
    scores += [] if nearness is ZERO else [nearness]
    # Second derivatives of a routine would cost far more than the job, so take its extremes.
    calls = [p for p in parts if isinstance(p, Call) and p.uncertain and p.routine.smooth]
    for call in calls[:4]:
        moving = [arg for arg in call.args if arg.uncertain][:4]
        for term in [*moving, call.outputs[0]]:
            scores += [term, ZERO - term]
        scores += [spread[arg] for arg in moving]
    return [*scores, ZERO - variance, variance] if calls else scores


def _is_computed(term: Term) -> bool:
    return term.uncertain and isinstance(term, Apply | Output | Call)


def _bending(step: Apply, spread: Growth) -> Term:
    """The size of the second-order term: each slope's spread times its argument's."""
    first, last = step.args[0], step.args[-1]
    # These forms are that up to a small factor, in fewer operations.
    if step.operation is functions.MULTIPLY:
        return _product(spread[first], spread[last])
    if step.operation.scale_free:
        return _product(spread[step], spread[last]) / abs(last)
    if step.operation is functions.POWER:
        by_base = _scaled((last - 1.0) * (ONE / first), spread[first])
        by_exponent = _scaled(first.through(functions.LOG), spread[last])
        bend = spread[step] * _sum([by_base, by_exponent])
        return first.through(_IF_ZERO, spread[first], bend)
    if step.operation.branches:
        return ZERO
    return _sum([_product(spread[slope], spread[arg]) for arg, slope in spread.slopes(step)])


def is_abrupt(term: Term) -> bool:
    """Whether it is a kink or a step in something uncertain."""
    return isinstance(term, Apply) and term.uncertain and bool(term.operation.breaks_at)


def _nearness(term: Apply, spread: Growth) -> Term:
    """How near a kink or step is, in spreads of the argument."""
    first = term.args[0]
    if term.operation.breaks_at == "tie":
        distance = abs(first - term.args[1])
    elif term.operation.breaks_at == "zero":
        distance = abs(first)
    elif term.operation.breaks_at == "whole":
        distance = abs(first - (first + 0.5).through(functions.FUNCTIONS["floor"]))
    else:
        return ZERO
    reach = _sum([spread[arg] for arg in term.args])
    nearness = reach / (distance + reach * 1e-12 + _TINY)
    # A test in a branch that is not taken may be undefined.
    return nearness.through(_OR_ZERO)


def rounding_error(target: Term) -> Term:
    """A running bound on the error of floating point in the target (Higham, 2002, 3.3)."""

    def own(term: Term) -> Term:
        accuracy = term.call.routine.accuracy if isinstance(term, Output) else 0
        error = abs(term) * Constant(2.3e-16 + accuracy)
        if isinstance(term, RowSum):
            of_rows = bound[term.args[0]] + zeros(term.args[0].shape)
            return error + RowSum(of_rows, term.rows, abs(term.weight), term.node)
        return error

    bound = Growth(own)
    for term in upstream([target]):  # inner sums first, so that nothing recurses
        if isinstance(term, RowSum):
            bound[term]
    return bound[target]
