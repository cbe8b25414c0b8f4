"""The formulas that a solver evaluates again and again, cut loose from the rest of the model."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.chain_rule import adjoints
from symprop.core.evaluation import evaluate
from symprop.core.noise import Draw, Noise, Population
from symprop.core.rewriting import substitute
from symprop.core.routines import Call, Routine, as_column
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, upstream
from symprop.errors import SympropError, collected_warnings
from symprop.solvers.landmarks import Landmark, Line, lines_of

MOST_COST = 1e9
_MOVED = Draw(Population(Source("solver's variables", ())))


def placeholder(name: str) -> Term:
    """Return a term whose values a solver will supply."""
    return Constant(np.nan, name)


def moved_by(
    variables: Collection[Term], terms: Iterable[Term], outside: Container[Term] = ()
) -> dict[Term, None]:
    """Return, in order, the variables and all that they move on the way to `terms`."""
    moved = dict.fromkeys(variables)
    for term in upstream(terms, lambda term: () if term in outside else term.args):
        if any(arg in moved for arg in term.args):
            moved[term] = None
    return moved


def slopes_of(terms: Sequence[Term], by: Sequence[Term]) -> list[list[Term | None]]:
    """Return the derivative of each term by each placeholder. None is zero."""
    marked = {leaf: Noise(_MOVED, member, ZERO, ONE) for member, leaf in enumerate(by)}
    uncertain = substitute(terms, marked)
    found = [adjoints(uncertain[term]) for term in terms]
    rows = [[own.get(marked[leaf]) for leaf in by] for own in found]
    # Mapping each term back to its original lets values and slopes share their work.
    originals = {new: old for old, new in uncertain.items()}
    back = substitute([slope for row in rows for slope in row if slope is not None], originals)
    return [[None if slope is None else back[slope] for slope in row] for row in rows]


class Body:
    """Terms in placeholders alone: the solver's `variables`, and `parameters` that stay fixed.

    Parameters stand for the model's own terms, which become the arguments of the solver's `Call`.
    So a budget, `sensitivity` and `fit` reach into a solver as they do into any formula. `marks`
    are the landmarks along the first variable, with lines in the parameters.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        variables: Sequence[Term],
        parameters: Sequence[Term],
        marks: Sequence[Landmark] = (),
    ) -> None:
        self.terms, self.variables, self.parameters = terms, variables, parameters
        self.marks = marks

    @classmethod
    def cut(
        cls,
        terms: Sequence[Term],
        variables: Sequence[Term],
        outside: Container[Term],
        marks: Sequence[Landmark] = (),
    ) -> tuple[Body, list[Term]]:
        """Return the body, and the term behind each parameter. `outside` has the named terms."""
        moved = moved_by(variables, terms, outside)
        passed_on = {arg for term in moved if isinstance(term, Call) for arg in term.args}

        def is_argument(term: Term) -> bool:
            if term in moved:
                return False
            if isinstance(term, Constant) and not term.shape and not np.isnan(term.value):
                return term in outside
            return term in outside or term in passed_on or not isinstance(term, Apply)

        wanted = [*terms, *lines_of(marks)]
        reached = upstream(wanted, lambda term: () if is_argument(term) else term.args)
        parameters = {term: placeholder(term.node) for term in reached if is_argument(term)}
        loose = substitute(wanted, parameters)
        marks = [mark._replace(line=Line(*(loose[term] for term in mark.line))) for mark in marks]
        body = cls([loose[term] for term in terms], variables, list(parameters.values()), marks)
        if body.cost > MOST_COST:
            raise SympropError(
                f"The solvers within the one for {variables[0].node!r} nest too deep: one value "
                "would take minutes. Give the innermost a closed form, or make it a Table."
            )
        return body, list(parameters)

    def try_out(self, variables: Sequence[Array], parameters: Sequence[float]) -> None:
        """Let the routines within refuse a few points, as a `Function` that mixes rows does.

        While solving, their errors only mark places that have no value.
        """
        if any(isinstance(term, Call) for term in upstream(self.terms)):
            values = map(Constant, [*variables, *parameters])
            there = substitute(self.terms, dict(zip(self.inputs, values, strict=True)))
            with collected_warnings():  # these points are none of the user's
                evaluate([there[term] for term in self.terms], "numpy")

    @property
    def inputs(self) -> list[Term]:
        return [*self.variables, *self.parameters]

    @property
    def cost(self) -> float:
        """Roughly, the elementary operations in one evaluation."""
        terms = upstream(self.terms)
        return sum(term.routine.cost if isinstance(term, Call) else 1 for term in terms)


class Solver(Routine):
    """A routine that evaluates a body. Its last arguments are the body's parameters."""

    body: Body
    keeps_shapes = True

    def landmarks(
        self, call: Call, actual: Mapping[Term, Term]
    ) -> Iterator[tuple[Term, str, Array | None]]:
        """Yield the landmarks of its result: a term, the kind, and the levels for that term.

        `actual` has the body's terms and lines on the call's own arguments.
        """
        for position in self._positions(call, actual):
            for (offset, slope), kind, levels in self.body.marks:
                yield actual[offset] + actual[slope] * position, kind, levels

    def _positions(self, call: Call, actual: Mapping[Term, Term]) -> Sequence[Term]:
        """The values of its variable at which it stops, such as the limits of an integral."""
        return ()


class Columns(NamedTuple):
    """A routine's arguments as flat columns. One that all rows share stays a scalar."""

    columns: list[Array]
    count: int  # type: ignore[assignment]
    shape: Shape = ()

    @classmethod
    def of(cls, arguments: Sequence[Array]) -> Columns:
        shape = np.broadcast_shapes(*{np.shape(argument) for argument in arguments})
        columns = [
            np.reshape(argument, ()) if np.size(argument) == 1 else as_column(argument, shape)
            for argument in arguments
        ]
        return cls(columns, math.prod(shape), shape)

    def at(self, rows: Array) -> Columns:
        return Columns([own[rows] if own.ndim else own for own in self.columns], len(rows))

    def block(self, rows: slice) -> Columns:
        count = rows.stop - rows.start
        return Columns([own[rows] if own.ndim else own for own in self.columns], count)
