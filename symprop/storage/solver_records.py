"""The records of an estimate that came through a solver, a table or a matrix.

Compiled code reads some of these without checking its bounds, so every count is checked here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symprop.core.routines import Call, Output, Routine
from symprop.core.terms import Apply, Constant, Term, upstream
from symprop.records import (
    COUNT,
    FLAG,
    TEXT,
    ListOf,
    Maybe,
    Ref,
    Text,
    floats,
    require,
    require_below,
    store,
)
from symprop.results.matrices import LARGEST_MATRIX, Determinant, Eigenvalue, OfMatrix, Solution
from symprop.solvers.body import MOST_COST, Body, Solver
from symprop.solvers.integrals import Integral
from symprop.solvers.landmarks import BEND, JUMP, KNOT, Landmark, Line, lines_of
from symprop.solvers.lookup import Ends, Locate, Lookup, SplineSlopes, Stair
from symprop.solvers.roots import MOST_UNKNOWNS, BracketedRoot, NewtonRoot, Root
from symprop.solvers.trajectories import MOST_STATES, Trajectories, can_follow
from symprop.storage.estimate_records import TERM

_TERMS, _COLUMN = ListOf(TERM), floats(None)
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


def _call(routine: Routine, args: Sequence[Term], node: str) -> Call:
    if isinstance(routine, Lookup):
        entries = len(args) - 1 if routine.exact is None else len(routine.exact)
        require(entries > 1 and (routine.exact is None or len(args) == 1), _MISCOUNTED)
    elif isinstance(routine, OfMatrix):
        size, position = routine.size, args[0]
        require(0 < size <= LARGEST_MATRIX, _MISCOUNTED)
        require(len(args) == 1 + size * (size + isinstance(routine, Solution)), _MISCOUNTED)
        is_within = isinstance(position, Constant) and np.isin(position.value, range(size)).all()
        require(is_within, "its position is outside the matrix")
    elif isinstance(routine, Trajectories):
        require(len(args) == 1 + max(routine.layout), _MISCOUNTED)
    elif isinstance(routine, Solver):
        bounds = routine.output_count if isinstance(routine, Root) else 0
        bounds += isinstance(routine, BracketedRoot)
        require(len(args) == bounds + len(routine.body.parameters), _MISCOUNTED)
    else:
        require(len(args) == 2 * routine.output_count >= 8, _MISCOUNTED)
    return Call(routine, args, node)


def _solver(cls: type, name: str, **fields: Any) -> None:
    check = _check_trajectories if cls is Trajectories else _check_solver
    store(cls, name, "routine", body=Ref("body"), **fields, check=check)


def _lookup(cls: type, name: str, **fields: Any) -> None:
    fields = {"column": Maybe(_COLUMN), "table": TEXT, **fields}
    store(cls, name, "routine", **fields, extract=lambda lookup: {"column": lookup.exact})


store(Solution, "matrix solution", "routine", size=COUNT)
store(Determinant, "matrix determinant", "routine", size=COUNT)
store(Eigenvalue, "matrix eigenvalue", "routine", size=COUNT)
store(
    Call,
    "call",
    "term",
    routine=Ref("routine"),
    arguments=_TERMS,
    node=TEXT,
    attributes={"arguments": "args"},
    build=_call,
)
store(
    Output,
    "output term",
    "term",
    call=Ref("call"),
    index=COUNT,
    check=lambda term: require_below(term.index, term.call.routine.output_count, "its index"),
)
store(
    Body,
    "body",
    terms=_TERMS,
    variables=_TERMS,
    parameters=_TERMS,
    lines=ListOf(ListOf(TERM, 2), "marks"),
    kinds=ListOf(Text(KNOT, BEND, JUMP), "marks"),
    levels=ListOf(Maybe(_COLUMN), "marks"),
    build=_body,
    extract=_marks,
    check=_check_body,
)
_solver(Integral, "integral", may_hide=FLAG)
_solver(NewtonRoot, "root near", equations=TEXT)
_solver(BracketedRoot, "root within", equations=TEXT, which=Text("", "smallest", "largest"))
_solver(
    Trajectories,
    "trajectories",
    layout=ListOf(COUNT),
    switches=ListOf(_COLUMN),
    doses=ListOf(ListOf(COUNT, 2)),
    equations=TEXT,
)
_lookup(Locate, "table interval", outline=Maybe(_COLUMN))
_lookup(Stair, "table step")
_lookup(Ends, "table ends")
store(
    SplineSlopes,
    "spline slopes",
    "routine",
    count=COUNT,
    extract=lambda routine: {"count": routine.output_count},
)
