"""The chain rule, in reverse mode. No other place applies it."""

from symprop.formula import functions
from symprop.graph.noise import FieldError, Noise
from symprop.graph.routines import Call, Output
from symprop.graph.terms import ONE, Apply, Constant, RowSum, SlopeOf, Term, upstream

Entry = Noise | FieldError | RowSum


def derivatives(target: Term) -> dict[Entry, Term]:
    """The derivative of each element of `target` by every uncertain term that enters its row.

    The derivatives are terms, so they have derivatives in turn. Those that are zero by their
    structure are left out.
    """
    adjoints: dict[Term, Term] = {target: ONE}
    # Terms that a branch may skip: a zero adjoint then outweighs an undefined slope.
    skippable: set[Term] = set()
    entries: dict[Entry, Term] = {}
    for term in reversed(upstream([target], _differentiable_inputs)):
        adjoint = adjoints.pop(term, None)
        if adjoint is None or not term.uncertain:
            continue
        if isinstance(term, Entry):
            entries[term] = adjoint
            continue
        branches = isinstance(term, Apply) and term.operation.branches
        for arg, slope in _slopes(term):
            if slope is ONE:
                product = adjoint
            elif adjoint is ONE:
                product = slope
            elif term in skippable:
                product = Apply(functions.GATE, (adjoint, slope), term.node)
            else:
                product = Apply(functions.MULTIPLY, (adjoint, slope), term.node)
            adjoints[arg] = adjoints[arg] + product if arg in adjoints else product
            if branches or term in skippable:
                skippable.add(arg)
    return dict(reversed(entries.items()))


def _differentiable_inputs(term: Term) -> tuple[Term, ...]:
    return term.args if term.uncertain and isinstance(term, Apply | Output | Call) else ()


def _slopes(term: Term) -> list[tuple[Term, Term]]:
    """Each uncertain argument, with the derivative of the term by it."""
    if isinstance(term, Output):
        found = [
            (arg, term.call.slope(index)[term.index])
            for index, arg in enumerate(term.call.args)
            if arg.uncertain
        ]
        return [(arg, slope) for arg, slope in found if slope is not None]
    assert isinstance(term, Apply)
    operands = (*term.args, term)
    slopes: list[tuple[Term, Term]] = []
    for arg, rule in zip(term.args, term.operation.slopes, strict=True):
        if not arg.uncertain or rule.number == 0:
            continue
        if rule.number is not None:
            slopes.append((arg, ONE if rule.number == 1 else Constant(rule.number)))
        elif rule.operation is None:
            slopes.append((arg, operands[rule.operands[0]]))
        else:
            used = tuple([operands[index] for index in rule.operands])
            slopes.append((arg, SlopeOf(rule.operation, used, term.node, by=arg)))
    return slopes
