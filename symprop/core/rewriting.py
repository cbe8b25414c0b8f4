"""New terms from old: with parts replaced, or cut down to some rows."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping

from symprop.core.formula.functions import CHOOSE
from symprop.core.noise import Draw, FieldAt, FieldError, Noise
from symprop.core.routines import Call, Output
from symprop.core.terms import Apply, Constant, RowPicker, RowSum, Term, upstream, zeros
from symprop.errors import SympropError

MOST_SELECTIONS = 5000


class Rewritten(dict[Term, Term]):
    """Each term's counterpart. A term that did not change is its own."""

    def __missing__(self, term: Term) -> Term:
        return term


def substitute(roots: Iterable[Term], replacements: Mapping[Term, Term]) -> Rewritten:
    """Put other terms in the place of some. A term mapped to itself shields all upstream of it."""
    new = Rewritten(replacements)
    for term in upstream(roots, lambda term: () if term in replacements else term.args):
        if term not in new and any(new[arg] is not arg for arg in term.args):
            new[term] = term.rebuilt(tuple(new[arg] for arg in term.args))
    return new


def transform(roots: Iterable[Term], rule: Callable[[Term], Term]) -> Rewritten:
    """Apply a rule to every term, after it has been applied to the term's arguments."""
    new = Rewritten()
    for term in upstream(roots):
        changed = any(new[arg] is not arg for arg in term.args)
        new[term] = rule(term.rebuilt(tuple(new[arg] for arg in term.args)) if changed else term)
    return new


def select_rows(roots: Iterable[Term], pick: RowPicker, prune: bool = False) -> Rewritten:
    """The same quantities, with the same errors, in the picked rows alone.

    Every term that is not a scalar takes the shape of `pick.rows`. With `prune`, a choice by a
    fixed mask loses the branch that none of these rows takes, and that branch's sources with it.
    """
    new, taken = Rewritten(), dict[Term, Term]()

    def inputs(term: Term) -> tuple[Term, ...]:
        if prune and term.shape and isinstance(term, Apply) and term.operation is CHOOSE:
            test, first, second = term.args
            if isinstance(test, Constant) and test.shape:
                mask = pick(test.value)
                if (mask == 1).all() or (mask == 0).all():
                    taken[term] = first if mask.all() else second
                    return (taken[term],)
        # A sum needs all rows of its argument, whichever of the sums is picked.
        return () if isinstance(term, RowSum) else term.args

    for term in upstream(roots, inputs):
        if term in taken:
            branch = new[taken[term]]
            new[term] = (
                branch if branch.shape == pick.rows.shape else branch + zeros(pick.rows.shape)
            )
            continue
        args = () if isinstance(term, RowSum) else tuple(new[arg] for arg in term.args)
        if term.shape or any(new is not old for new, old in zip(args, term.args, strict=False)):
            new[term] = term.at_rows(args, pick)
    return new


def without_repeats(root: Term) -> Term:
    """The same term, with equal selections of rows computed once.

    Feeding x[1:] + x[:-1] back into itself copies the graph twice in each round, though
    x[1:][:-1] and x[:-1][1:] are the same rows. Merged, it grows as the square of the rounds.
    """

    def inputs(term: Term) -> tuple[Term, ...]:
        return term.args if term.shape and not isinstance(term, RowSum) else ()

    order = [term for term in upstream([root], inputs) if term.shape]
    copies = Counter(
        term.population if isinstance(term, Draw) else term.field
        for term in order
        if isinstance(term, Draw | FieldAt)
    )
    if max(copies.values(), default=0) < 3:
        return root
    new, known = Rewritten(), dict[object, Term]()
    for term in order:
        args = tuple(new[arg] for arg in term.args)
        key = type(term), term.node, term.shape, args, _settings(term)
        if key not in known:
            known[key] = term if args == term.args else term.rebuilt(args)
        new[term] = known[key]
    selections = Counter(term.population for term in known.values() if isinstance(term, Draw))
    if max(selections.values(), default=0) > MOST_SELECTIONS:
        raise SympropError(
            f"Each row of {root.node!r} is built from more than {MOST_SELECTIONS:,} different "
            "selections of one input's rows. Use fewer rounds, or sum the rows with .sum(axis)."
        )
    return new[root]


def _settings(term: Term) -> Hashable:
    """What sets a term apart from others of its class that have the same arguments."""
    match term:
        case Apply():
            return term.operation
        case Constant():
            return term.value.tobytes()
        case Draw():
            return term.population, term.copies.tobytes()
        case Noise():
            return term.member
        case Call():
            return term.routine
        case Output():
            return term.index
        case FieldAt():
            return term.source, term.field
        case FieldError():
            return term.output
        case RowSum():
            return term.rows.tobytes(), term.weight
    return term
