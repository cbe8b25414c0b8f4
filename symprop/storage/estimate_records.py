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
    FLAG,
    TEXT,
    ArrayOf,
    ListOf,
    Maybe,
    Reader,
    Record,
    Ref,
    Text,
    TooNew,
    register,
    require,
    require_below,
    require_small,
)
from symprop.storage.input_records import NUMBERS, SOURCE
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


FUNCTION, OPERATION = OperationName("function", 1), OperationName("operation", None)

TERM = Ref("term")
_POSITIONS = ArrayOf("int64", ...)


def require_values(*terms: Term) -> None:
    require(not any(isinstance(term, Draw | Call) for term in terms), "a term has no value")


def _operation_name(term: Apply) -> dict[str, Any]:
    if not term.operation.stored:
        raise unstorable_estimate()
    return {"operation": term.operation.name}


def _apply(operation: str, args: tuple[Term, ...], node: str) -> Term:
    require(len(args) == functions.operation(operation).arity, "its arguments are miscounted")
    require_values(*args)
    return Apply(functions.operation(operation), args, node)


def _row_sum(arg: Term, rows: Any, weight: float, node: str) -> Term:
    require_values(arg)
    require(rows.ndim, "its rows are no list")
    require_below(rows, math.prod(arg.shape), "a row")
    return RowSum(arg, rows, weight, node)


def _lopsided(arg: Term, quantiles: Any, node: str) -> Term:
    require_values(arg)
    require(quantiles.shape == (len(SCORES), *arg.shape), "its quantiles have another shape")
    return Lopsided(arg, partial(interpolated, quantiles), node)


def _own_copies(population: Population) -> dict[str, Any]:
    if population.parts or isinstance(population.fingerprint, tuple):
        raise unstorable_estimate()
    return {}


def _check_population(population: Population) -> None:
    require_small(population.shape)
    require_values(*population.anchors)
    if population.labels is not None:
        require(population.labels.shape == population.shape, "its labels have another shape")
        require_below(population.labels, max(population.labels.size, 1), "a label")


def _check_draw(draw: Draw) -> None:
    if draw.chosen is not None:
        require_below(draw.chosen, draw.population.size, "a copy")


def _noise(draw: Draw, member: int, centre: Term, deviation: Term, shape_parameters: Any) -> Term:
    require_below(member, len(draw.source.laws), "its member")
    require_values(centre, deviation, *shape_parameters)
    return Noise(draw, member, centre, deviation, *shape_parameters)


def _parameter_fields(error: FieldError) -> dict[str, Any]:
    if error.place.features:
        raise unstorable_estimate()
    return {"field": error.place.field, "std": error.place.row_factor(0)[0]}


def _parameter_error(source: Any, field: Any, std: Term) -> Term:
    require(isinstance(std, Constant) and not std.shape, "its std is no number")
    return FieldAt(source, field, (), [std]).errors[0]


register(
    Record("constant term", "term", Constant, {"value": NUMBERS, "node": TEXT}),
    Record(
        "operation term",
        "term",
        Apply,
        {"operation": OPERATION, "arguments": ListOf(TERM), "node": TEXT},
        {"arguments": "args"},
        build=_apply,
        extract=_operation_name,
    ),
    Record(
        "lopsided term",
        "term",
        Lopsided,
        {"argument": TERM, "quantiles": NUMBERS, "node": TEXT},
        {"argument": "arg"},
        build=_lopsided,
        extract=lambda term: {"arg": term.args[0], "quantiles": term.table()},
    ),
    Record(
        "sum term",
        "term",
        RowSum,
        {"argument": TERM, "rows": _POSITIONS, "weight": FINITE, "node": TEXT},
        {"argument": "arg"},
        build=_row_sum,
        extract=lambda term: {"arg": term.args[0]},
    ),
    Record(
        "population",
        "population",
        Population,
        {
            "source": SOURCE,
            "shape": ListOf(COUNT),
            "anchors": ListOf(TERM),
            "labels": Maybe(_POSITIONS),
            "warn_of_repeats": FLAG,
            "anchors_are_features": FLAG,
        },
        extract=_own_copies,
        check=_check_population,
        derived=("fingerprint", "parts", "part_columns", "constants"),
    ),
    Record(
        "draw",
        "term",
        Draw,
        {"population": Ref("population"), "chosen": Maybe(_POSITIONS)},
        check=_check_draw,
    ),
    Record(
        "noise term",
        "term",
        Noise,
        {
            "draw": Ref("draw"),
            "member": COUNT,
            "centre": TERM,
            "deviation": TERM,
            "shape_parameters": ListOf(TERM),
        },
        build=_noise,
    ),
    Record(
        "coefficient term",
        "term",
        FieldError,
        {"source": SOURCE, "coefficient": Ref("coefficient"), "std": TERM},
        {"coefficient": "field"},
        build=_parameter_error,
        extract=_parameter_fields,
    ),
)
