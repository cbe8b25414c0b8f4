"""The records of an estimate from an earlier propagation: its terms, down to their sources."""

import math
from functools import partial
from typing import Any

from symprop.core.formula import functions
from symprop.core.formula.operation import OPERATIONS
from symprop.core.noise import Draw, FieldAt, FieldError, Noise, Population
from symprop.core.routines import Call
from symprop.core.terms import Apply, Constant, RowSum, Term
from symprop.methods.lopsided import SCORES, Lopsided, interpolated
from symprop.records import (
    COUNT,
    FINITE,
    TEXT,
    ArrayOf,
    ListOf,
    Maybe,
    Reader,
    Ref,
    Text,
    TooNew,
    require,
    require_below,
    require_small,
    store,
)
from symprop.storage.input_records import NUMBERS
from symprop.storage.refusals import unstorable_estimate


class OperationName(Text):
    """The name of a row in the table of functions. `arity` restricts it, unless it is None."""

    def __init__(self, notation: str, arity: int | None) -> None:
        super().__init__()
        self.notation, self.arity = notation, arity

    def read(self, stored: Any, reader: Reader) -> Any:
        if super().read(stored, reader) not in OPERATIONS:
            raise TooNew(f"the unknown function {stored!r:.60}")
        operation = OPERATIONS[stored]
        self.expect(operation.stored and self.arity in (None, operation.arity), stored)
        return stored


class ValueRef(Ref):
    def read(self, stored: Any, reader: Reader) -> Any:
        term = super().read(stored, reader)
        require(not isinstance(term, Draw | Call), "a term has no value")
        return term


FUNCTION, OPERATION = OperationName("function", 1), OperationName("operation", None)
TERM = ValueRef("term")
_POSITIONS = ArrayOf("int64", ...)


def _operation_name(term: Apply) -> dict[str, Any]:
    if not term.operation.stored:
        raise unstorable_estimate()
    return {"operation": term.operation.name}


def _apply(operation: str, args: tuple[Term, ...], node: str) -> Term:
    require(len(args) == functions.operation(operation).arity, "its arguments are miscounted")
    return Apply(functions.operation(operation), args, node)


def _row_sum(argument: Term, rows: Any, weight: float, node: str) -> Term:
    require(rows.ndim, "its rows are no list")
    require_below(rows, math.prod(argument.shape), "a row")
    return RowSum(argument, rows, weight, node)


def _lopsided(argument: Term, quantiles: Any, node: str) -> Term:
    require(quantiles.shape == (len(SCORES), *argument.shape), "its quantiles have another shape")
    return Lopsided(argument, partial(interpolated, quantiles), node)


def _own_copies(population: Population) -> dict[str, Any]:
    if population.parts or isinstance(population.fingerprint, tuple):
        raise unstorable_estimate()
    return {}


def _check_population(population: Population) -> None:
    require_small(population.shape)
    if population.labels is not None:
        require(population.labels.shape == population.shape, "its labels have another shape")
        require_below(population.labels, max(population.labels.size, 1), "a label")


def _check_draw(draw: Draw) -> None:
    if draw.chosen is not None:
        require_below(draw.chosen, draw.population.size, "a copy")


def _noise(draw: Draw, member: int, centre: Term, deviation: Term, shape_parameters: Any) -> Term:
    require_below(member, len(draw.source.laws), "its member")
    return Noise(draw, member, centre, deviation, *shape_parameters)


def _parameter_fields(error: FieldError) -> dict[str, Any]:
    if error.place.features:
        raise unstorable_estimate()
    return {"field": error.place.field, "std": error.place.row_factor(0)[0]}


def _parameter_error(source: Any, field: Any, std: Term) -> Term:
    require(isinstance(std, Constant) and not std.shape, "its std is no number")
    return FieldAt(source, field, (), [std]).errors[0]


store(Constant, "constant term", "term", value=NUMBERS, node=TEXT)
store(
    Apply,
    "operation term",
    "term",
    operation=OPERATION,
    arguments=ListOf(TERM),
    node=TEXT,
    attributes={"arguments": "args"},
    build=_apply,
    extract=_operation_name,
)
store(
    Lopsided,
    "lopsided term",
    "term",
    argument=TERM,
    quantiles=NUMBERS,
    node=TEXT,
    build=_lopsided,
    extract=lambda term: {"argument": term.args[0], "quantiles": term.table()},
)
store(
    RowSum,
    "sum term",
    "term",
    argument=TERM,
    rows=_POSITIONS,
    weight=FINITE,
    node=TEXT,
    build=_row_sum,
    extract=lambda term: {"argument": term.args[0]},
)
store(
    Population,
    "population",
    anchors=ListOf(TERM),
    labels=_POSITIONS,
    extract=_own_copies,
    check=_check_population,
    derived=("fingerprint", "parts", "part_columns", "constants"),
)
store(
    Draw, "draw", "term", population=Ref("population"), chosen=Maybe(_POSITIONS), check=_check_draw
)
store(
    Noise,
    "noise term",
    "term",
    draw=Ref("draw"),
    member=COUNT,
    centre=TERM,
    deviation=TERM,
    shape_parameters=ListOf(TERM),
    build=_noise,
)
store(
    FieldError,
    "coefficient term",
    "term",
    source=Ref("source"),
    coefficient=Ref("coefficient"),
    std=TERM,
    attributes={"coefficient": "field"},
    build=_parameter_error,
    extract=_parameter_fields,
)
