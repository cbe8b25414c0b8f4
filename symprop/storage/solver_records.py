"""The records of an estimate that came through a solver, a table or a matrix.

Compiled code reads some of these without checking its bounds, so every count is checked here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symprop.core.routines import Call, Output, Routine
from symprop.core.terms import Apply, Constant, Term, upstream
from symprop.records import COUNT, ListOf, Maybe, Ref, Text, floats, require, require_below, store
from symprop.results.matrices import LARGEST_MATRIX, Determinant, Eigenvalue, OfMatrix, Solution
from symprop.solvers.body import MOST_COST, Body, Solver
from symprop.solvers.integrals import Integral
from symprop.solvers.landmarks import BEND, JUMP, KNOT, Landmark, Line, lines_of
from symprop.solvers.lookup import Ends, Locate, Lookup, SplineSlopes, Stair
from symprop.solvers.roots import MOST_UNKNOWNS, BracketedRoot, NewtonRoot, Root
from symprop.solvers.trajectories import MOST_STATES, Trajectories, can_follow

_COLUMN, _WHICH = floats(None), Text("", "smallest", "largest")
_MISCOUNTED = "its parts are miscounted"


def _body(lines: Any, kinds: Sequence[str], levels: Any, **terms: Any) -> Body:
    marks = map(Landmark, (Line(*line) for line in lines), kinds, levels)
    return Body(**terms, marks=list(marks))


def _marks(body: Body) -> dict[str, Any]:
    return {
        name: [mark[at] for mark in body.marks]
        for at, name in enumerate(("lines", "kinds", "levels"))
    }


def _check_body(body: Body) -> None:
    for term in upstream([*body.terms, *lines_of(body.marks), *body.inputs]):
        is_formula = isinstance(term, Constant | Apply | Call | Output) and not term.shape
        require(is_formula, "it holds more than a formula")
    placeholders = {term for term in body.inputs if isinstance(term, Constant)}
    require(len(placeholders) == len(body.inputs), "its variables are no distinct placeholders")
    require(body.terms and body.variables, _MISCOUNTED)
    require(body.cost <= MOST_COST, "its solvers nest too deep")


def _check_solver(solver: Solver) -> None:
    counts = len(solver.body.terms), len(solver.body.variables)
    if isinstance(solver, NewtonRoot):
        require(counts[0] == counts[1] <= MOST_UNKNOWNS, _MISCOUNTED)
    else:
        require(counts == ((3, 1) if isinstance(solver, Integral) else (1, 1)), _MISCOUNTED)


def _check_trajectories(solver: Trajectories) -> None:
    body, states, switches = solver.body, solver.output_count, len(solver.switches)
    settings = 1 + states + 3 * (switches + len(solver.doses))
    require(states <= MOST_STATES and len(body.variables) == 1 + states + switches, _MISCOUNTED)
    require(len(solver.layout) == settings + len(body.parameters), _MISCOUNTED)
    require_below(solver.layout, len(solver.layout) + 1, "an argument", least=1)
    require_below([state for state, _ in solver.doses], states, "a dose's state")
    is_finite = [mark.levels is not None for mark in body.marks]
    require(is_finite == sorted(is_finite), "its repeating landmarks do not come first")
    require(all(map(can_follow, upstream(body.terms))), "a rate cannot be compiled")


def _call(routine: Routine, arguments: Sequence[Term], node: str) -> Call:
    if isinstance(routine, Lookup):
        entries = len(arguments) - 1 if routine.exact is None else len(routine.exact)
        require(entries > 1 and (routine.exact is None or len(arguments) == 1), _MISCOUNTED)
    elif isinstance(routine, OfMatrix):
        size, position = routine.size, arguments[0]
        require(0 < size <= LARGEST_MATRIX, _MISCOUNTED)
        require(len(arguments) == 1 + size * (size + isinstance(routine, Solution)), _MISCOUNTED)
        is_within = isinstance(position, Constant) and np.isin(position.value, range(size)).all()
        require(is_within, "its position is outside the matrix")
    elif isinstance(routine, Trajectories):
        require(len(arguments) == 1 + max(routine.layout), _MISCOUNTED)
    elif isinstance(routine, Solver):
        bounds = routine.output_count if isinstance(routine, Root) else 0
        bounds += isinstance(routine, BracketedRoot)
        require(len(arguments) == bounds + len(routine.body.parameters), _MISCOUNTED)
    else:
        require(len(arguments) == 2 * routine.output_count >= 8, _MISCOUNTED)
    return Call(routine, arguments, node)


def _check_output(term: Output) -> None:
    require_below(term.index, term.call.routine.output_count, "its index")


def _column(lookup: Lookup) -> dict[str, Any]:
    return {"column": lookup.exact}


store(Solution, "matrix solution", "routine")
store(Determinant, "matrix determinant", "routine")
store(Eigenvalue, "matrix eigenvalue", "routine")
store(Call, "call", "term", build=_call, extract=lambda call: {"arguments": call.args})
store(Output, "output term", "term", check=_check_output)
store(
    Body,
    "body",
    terms=ListOf(Ref(Term)),
    variables=ListOf(Ref(Term)),
    parameters=ListOf(Ref(Term)),
    lines=ListOf(ListOf(Ref(Term), 2), "marks"),
    kinds=ListOf(Text(KNOT, BEND, JUMP), "marks"),
    levels=ListOf(Maybe(_COLUMN), "marks"),
    build=_body,
    extract=_marks,
    check=_check_body,
)
store(Integral, "integral", "routine", check=_check_solver)
store(NewtonRoot, "root near", "routine", check=_check_solver)
store(BracketedRoot, "root within", "routine", which=_WHICH, check=_check_solver)
store(
    Trajectories,
    "trajectories",
    "routine",
    switches=ListOf(_COLUMN),
    doses=ListOf(ListOf(COUNT, 2)),
    check=_check_trajectories,
)
store(Locate, "table interval", "routine", column=Maybe(_COLUMN), outline="*", extract=_column)
store(Stair, "table step", "routine", column=Maybe(_COLUMN), extract=_column, derived=("outline",))
store(Ends, "table ends", "routine", column=Maybe(_COLUMN), extract=_column)
store(SplineSlopes, "spline slopes", "routine", extract=lambda own: {"count": own.output_count})
