"""The independent variables behind a term's errors. Every method takes them from here."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import Entry
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.noise import FieldError, Noise, Population
from symprop.core.routines import Call, Output, Routine
from symprop.core.source import Source
from symprop.core.terms import Apply, Constant, RowSum, Term, total, upstream
from symprop.methods.populations import representatives

Error = Noise | FieldError
_ADDING = {functions.ADD, functions.SUBTRACT, functions.NEGATE, functions.IDENTITY}
# Beyond so many products, a group is mixed by a matrix and not by a term for each. Many rows
# still take the terms, which the kernels fuse without holding rows × members.
_MOST_PRODUCTS, _MOST_MIXED_ELEMENTS = 1000, 10_000_000


@dataclass(eq=False)
class Variables:
    """A set of uncorrelated variables of unit variance, and the errors that are made of them.

    An input has `rank` variables for each copy in its `population`. A fitted model's own error
    has no population: all rows load on the same variables, and one row needs `rank` of them.
    """

    source: Source
    population: Population | None
    errors: list[Error] = field(default_factory=list)

    @property
    def rank(self) -> int:
        first, factor = self.errors[0], self.source.factor
        if isinstance(first, FieldError):
            return first.place.field.output_count
        return len(self.source.laws) if factor is None else int(factor.shape[1])

    @property
    def factor(self) -> Array:
        """Members × variables: an input's errors are this matrix times one copy's variables."""
        return np.eye(len(self.source.laws)) if self.source.factor is None else self.source.factor

    @property
    def stay_in_rows(self) -> bool:
        """Whether each row meets one copy, or one point of the fit, and not several."""
        if len(self.errors) == 1:
            return True
        layouts = [e.draw.chosen if isinstance(e, Noise) else e.place for e in self.errors]
        return all(layout is layouts[0] for layout in layouts)

    def loadings(self, slopes: Mapping[Entry, Term], factor: Array | None) -> dict[int, Term]:
        """A term's slope on each variable of its row, from its `slopes` on the errors.

        They must `stay_in_rows`. `factor` mixes an input's members; None leaves them apart.
        """
        by_member: dict[int, Term] = {}
        for error in self.errors:
            if error in slopes:
                member = error.member if isinstance(error, Noise) else error.output
                slope = slopes[error]
                by_member[member] = by_member[member] + slope if member in by_member else slope
        first = self.errors[0]
        if isinstance(first, FieldError):
            rows = {output: first.place.row_factor(output) for output in by_member}
            return {
                column: total(
                    by_member[at].through(functions.GATE, rows[at][column]) for at in rows
                )
                for column in range(self.rank)
            }
        if factor is None:
            return by_member
        slope_terms = tuple(by_member.values())
        size = math.prod(Term(slope_terms).shape) * len(factor)
        if len(by_member) * factor.shape[1] > _MOST_PRODUCTS and size <= _MOST_MIXED_ELEMENTS:
            mixed = Call(_Mixing(factor[list(by_member)]), slope_terms, self.source.label)
            return dict(enumerate(mixed.outputs))
        return {
            column: total(slope * weights[at] for at, slope in by_member.items() if weights[at])
            for column, weights in enumerate(factor.T)
        }


class _Mixing(Routine):
    """Slopes on a group's members times its factor, as one matrix product."""

    keeps_shapes = True

    def __init__(self, factor: Array) -> None:
        self.factor, self.output_count, self.cost = factor, factor.shape[1], factor.size

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return list(np.tensordot(self.factor, np.broadcast_arrays(*columns), axes=(0, 0)))

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [Constant(weight) for weight in self.factor[argument]]


def variables_of(
    entries: Iterable[Term], identify: Callable[[Population], Hashable] | None = None
) -> list[Variables]:
    """Group the errors among `entries` into independent sets, in order of first appearance.

    Populations are one set if they hold the same quantities, or if `identify` gives them one key.
    """
    errors = [entry for entry in dict.fromkeys(entries) if isinstance(entry, Error)]
    same = representatives((e.draw.population for e in errors if isinstance(e, Noise)), identify)
    found: dict[Hashable, Variables] = {}
    for error in errors:
        population = same[error.draw.population] if isinstance(error, Noise) else None
        key = population or error.source
        if key not in found:
            found[key] = Variables(error.source, population)
        found[key].errors.append(error)
    return list(found.values())


def is_estimated_by_copy(source: Source) -> bool:
    """Whether each copy is a set of readings, with a variance estimate of its own."""
    readings = source.statements[0].readings if len(source.statements) == 1 else 0
    return not source.variance_estimate and source.dof == readings - 1


def within_rows(roots: Iterable[Term]) -> list[Term]:
    """The terms upstream of these, as far as the errors and the sums that enter each row."""
    return upstream(
        roots, lambda term: term.args if term.uncertain and not isinstance(term, Entry) else ()
    )


def as_trend(term: Term, moved: Callable[[Term], Term] = lambda arg: arg) -> Term:
    """A forest's steps are accounted for by a source of their own, so it counts as its trend."""
    if not (isinstance(term, Output) and term.uncertain and not term.call.routine.smooth):
        return term
    call = term.call
    slopes = [(a, call.slope(at)[term.index]) for at, a in enumerate(call.args) if a.uncertain]
    changes = (frozen(slope) * (moved(arg) - frozen(arg)) for arg, slope in slopes if slope)
    return frozen(term) + total(changes)


def frozen(term: Term) -> Term:
    return Constant(evaluate([term], "numpy")[0], term.node)


def is_affine(term: Term) -> bool:
    """Whether this one step is linear in its uncertain arguments."""
    if not (isinstance(term, Apply) and term.uncertain):
        return False
    if term.operation is functions.DIVIDE:
        return not term.args[1].uncertain
    if term.operation is functions.MULTIPLY:
        return not all(arg.uncertain for arg in term.args)
    return term.operation in _ADDING


def affine_parts(term: Term) -> list[Term]:
    """The uncertain terms of which this one is a weighted sum."""
    parts = upstream([term], lambda part: part.args if is_affine(part) else ())
    return [part for part in parts if part.uncertain and not is_affine(part)]


def entries_of(roots: Iterable[Term]) -> list[Entry]:
    """The errors and the uncertain sums that enter each row of these terms."""
    return [term for term in within_rows(roots) if isinstance(term, Entry) and term.uncertain]


def sums_in(entries: Iterable[Term]) -> list[RowSum]:
    return [entry for entry in entries if isinstance(entry, RowSum)]
