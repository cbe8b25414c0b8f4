"""The records of an estimate from an earlier propagation: its terms, down to their sources."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from symprop.core.formula.operation import OPERATIONS
from symprop.core.noise import Draw, FieldAt, FieldError, Noise, Population
from symprop.core.source import Source
from symprop.core.terms import Apply, Constant, RowSum, Term
from symprop.methods.lopsided import SCORES, Lopsided, interpolated
from symprop.records import (
    ArrayOf,
    Reader,
    Ref,
    Text,
    TooNew,
    require,
    require_below,
    require_small,
    store,
)
from symprop.storage.input_records import NUMBERS, unstorable_estimate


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


FUNCTION, OPERATION = OperationName("function", 1), OperationName("operation", None)
_POSITIONS = ArrayOf("int64", ...)


def _operation_fields(term: Apply) -> dict[str, Any]:
    if not term.operation.stored:
        raise unstorable_estimate()
    return {"operation": term.operation.name, "arguments": term.args}


def _apply(operation: str, arguments: Sequence[Term], node: str) -> Term:
    require(len(arguments) == OPERATIONS[operation].arity, "its arguments are miscounted")
    return Apply(OPERATIONS[operation], tuple(arguments), node)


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


def _noise(
    draw: Draw, member: int, centre: Term, deviation: Term, shape_parameters: Sequence[Term]
) -> Term:
    require_below(member, len(draw.source.laws), "its member")
    return Noise(draw, member, centre, deviation, *shape_parameters)


def _parameter_fields(error: FieldError) -> dict[str, Any]:
    if error.place.features:
        raise unstorable_estimate()
    return {"coefficient": error.place.field, "std": error.place.row_factor(0)[0]}


def _parameter_error(source: Source, coefficient: Any, std: Term) -> Term:
    require(isinstance(std, Constant) and not std.shape, "its std is no number")
    return FieldAt(source, coefficient, (), [std]).errors[0]


store(Constant, "constant term", "term", value=NUMBERS)
store(Apply, "operation term", "term", operation=OPERATION, build=_apply, extract=_operation_fields)
store(
    Lopsided,
    "lopsided term",
    "term",
    quantiles=NUMBERS,
    build=_lopsided,
    extract=lambda term: {"argument": term.args[0], "quantiles": term.table()},
)
store(
    RowSum,
    "sum term",
    "term",
    rows=_POSITIONS,
    build=_row_sum,
    extract=lambda term: {"argument": term.args[0]},
)
store(
    Population,
    "population",
    labels=_POSITIONS,
    extract=_own_copies,
    check=_check_population,
    derived=("fingerprint", "parts", "part_columns", "constants"),
)
store(Draw, "draw", "term", chosen=_POSITIONS, check=_check_draw)
store(Noise, "noise term", "term", build=_noise)
store(
    FieldError,
    "coefficient term",
    "term",
    coefficient=Ref("coefficient"),
    build=_parameter_error,
    extract=_parameter_fields,
)
