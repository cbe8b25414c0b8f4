"""The chain rule, in reverse mode. No other place applies it."""

from symprop.core.formula import functions
from symprop.core.noise import FieldError, Noise
from symprop.core.routines import Call, Output
from symprop.core.terms import ONE, Apply, Constant, RowSum, SlopeOf, Term, upstream

Entry = Noise | FieldError | RowSum


def derivatives(target: Term) -> dict[Entry, Term]:
    """The derivative of each element of `target` by every uncertain term that enters its row.

    The derivatives are terms, so they have derivatives in turn. Those that are zero by their
    structure are left out.
    """
    return {term: slope for term, slope in adjoints(target).items() if isinstance(term, Entry)}


def adjoints(target: Term) -> dict[Term, Term]:
    """Return the derivative of `target` by each uncertain term that it is computed from.

    A term's arguments come before it in the result.
    """
    if not target.uncertain:
        return {}
    found: dict[Term, Term] = {target: ONE}
    # Zero in the rows where a branch skips the term, whose slopes may be undefined there.
    # A zero adjoint cannot stand in for this: cos(sqrt(x)) at 0 has one, and the slope -1/2.
    in_use: dict[Term, Term] = {target: ONE}
    order = upstream([target], _differentiable_inputs)
    for term in reversed(order):
        if term not in found or isinstance(term, Entry):
            continue
        for arg, slope, taken in _ways_in(term):
            used = _both(in_use[term], taken)
            product = _product(found[term], slope, used, taken, term.node)
            found[arg] = found[arg] + product if arg in found else product
            in_use[arg] = _either(in_use.get(arg, used), used)
    return {term: found[term] for term in order if term in found}


def slopes(term: Term) -> list[tuple[Term, Term]]:
    """Return each uncertain argument of a term, paired with the term's derivative by it."""
    return [(arg, slope) for arg, slope, _ in _ways_in(term)]


def _differentiable_inputs(term: Term) -> tuple[Term, ...]:
    return term.args if term.uncertain and isinstance(term, Apply | Output | Call) else ()


def _ways_in(term: Term) -> list[tuple[Term, Term, Term]]:
    """Return each uncertain argument, its slope, and a term that is 0 where a branch skips it."""
    if isinstance(term, Output):
        found = [
            (arg, term.call.slope(index)[term.index])
            for index, arg in enumerate(term.call.args)
            if arg.uncertain
        ]
        return [(arg, slope, ONE) for arg, slope in found if slope is not None]
    assert isinstance(term, Apply)
    operands = (*term.args, term)
    ways: list[tuple[Term, Term, Term]] = []
    for index, (arg, rule) in enumerate(zip(term.args, term.operation.slopes, strict=True)):
        if not arg.uncertain or rule.number == 0:
            continue
        slope: Term
        if rule.number is not None:
            slope = ONE if rule.number == 1 else Constant(rule.number)
        elif rule.operation is None:
            slope = operands[rule.operands[0]]
        else:
            used = tuple([operands[index] for index in rule.operands])
            slope = SlopeOf(rule.operation, used, term.node, by=arg)
        if term.operation in (functions.GATE, functions.GATED):
            taken = abs(term.args[0]) if index else ONE
        else:
            taken = slope if term.operation.branches else ONE
        ways.append((arg, slope, taken))
    return ways


def _product(adjoint: Term, slope: Term, used: Term, taken: Term, node: str) -> Term:
    if slope is ONE and taken is ONE:
        return adjoint
    if used is ONE:
        return slope if adjoint is ONE else Apply(functions.MULTIPLY, (adjoint, slope), node)
    if adjoint is ONE and slope is used:
        return slope
    return Apply(functions.GATED, (used, adjoint, slope), node)


def _both(outer: Term, inner: Term) -> Term:
    if outer is ONE or inner is ONE:
        return inner if outer is ONE else outer
    return outer.through(functions.GATE, inner)


def _either(first: Term, second: Term) -> Term:
    if first is ONE or second is ONE:
        return ONE
    return first if first is second else first + second
