"""New terms from old: with parts replaced, or cut down to some rows."""

from collections.abc import Callable, Iterable, Mapping

from symprop.core.terms import RowPicker, RowSum, Term, upstream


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


def select_rows(roots: Iterable[Term], pick: RowPicker) -> Rewritten:
    """The same quantities, with the same errors, in the picked rows alone.

    Every term that is not a scalar takes the shape of `pick.rows`.
    """
    new = Rewritten()
    # A sum needs all rows of its argument, whichever of the sums is picked.
    for term in upstream(roots, lambda term: () if isinstance(term, RowSum) else term.args):
        args = () if isinstance(term, RowSum) else tuple(new[arg] for arg in term.args)
        if term.shape or any(new is not old for new, old in zip(args, term.args, strict=False)):
            new[term] = term.at_rows(args, pick)
    return new
