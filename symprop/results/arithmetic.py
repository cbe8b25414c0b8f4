"""Arithmetic on estimates. Each step is a formula of one operation, and computes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from symprop.arrays import as_floats, as_rows, index_of, is_complex
from symprop.core.formula import functions
from symprop.core.formula.formula import ATOM, Formula, Step, number_text, operation_text
from symprop.core.formula.operation import Operation
from symprop.core.terms import Constant, ShapeMismatch, Term
from symprop.errors import SympropError, listing
from symprop.inputs.base import Input
from symprop.methods.base import Method
from symprop.methods.linear import Linear
from symprop.methods.monte_carlo import MonteCarlo
from symprop.nodes.base import Compound, Defines
from symprop.nodes.formula import formula_term
from symprop.results.checks import check_specimens
from symprop.results.figures import Figures, require_same_index
from symprop.results.rows import RunningSum, Selection
from symprop.results.upstream_nodes import Origin, UpstreamNodes
from symprop.units.inference import Operand, infer
from symprop.units.temperature import converted
from symprop.units.unit import NO_UNIT, TEMPERATURE, Conversion, Unit, split_quantity

_LONGEST_NAME = 60
# Ufuncs that are one operation with a fixed last argument.
_WITH_CONSTANT = {
    np.square: (functions.POWER, 2.0),
    np.reciprocal: (functions.POWER, -1.0),
    np.positive: (functions.MULTIPLY, 1.0),
}
# Their result is the same kind of quantity as an operand, so it keeps that operand's unit.
_KEEP_UNIT = {
    *(functions.ADD, functions.SUBTRACT, functions.NEGATE, functions.ABS, *functions.ASSOCIATIVE)
}


class NoSuchArithmetic(SympropError, TypeError):
    """An operation that an uncertain quantity does not have."""


def _operator(operation: Operation, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Arithmetic, *others: Any) -> Any:
        return self._applied(operation, (*others, self) if reflected else (self, *others))

    return method


class Arithmetic(Figures):
    """The operators and NumPy functions of an `Estimate`."""

    __add__, __radd__ = _operator(functions.ADD), _operator(functions.ADD, True)
    __sub__, __rsub__ = _operator(functions.SUBTRACT), _operator(functions.SUBTRACT, True)
    __mul__, __rmul__ = _operator(functions.MULTIPLY), _operator(functions.MULTIPLY, True)
    __truediv__, __rtruediv__ = _operator(functions.DIVIDE), _operator(functions.DIVIDE, True)
    __pow__, __rpow__ = _operator(functions.POWER), _operator(functions.POWER, True)
    __neg__, __abs__ = _operator(functions.NEGATE), _operator(functions.ABS)
    # Above a DataFrame's, so that pandas leaves `column * estimate` to these operators.
    __pandas_priority__ = 5000

    def __pos__(self) -> Self:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Self:
        operation, *constant = _WITH_CONSTANT.get(ufunc) or [functions.BY_UFUNC.get(ufunc)]
        if not isinstance(operation, Operation):
            raise NoSuchArithmetic(
                f"{ufunc.__name__} does not take an estimate such as {self.name!r}. Apply it to "
                ".value, or propagate it in a Model, as a formula or a Function."
            )
        if method != "__call__" or options:
            raise NoSuchArithmetic(
                f"With an estimate, {ufunc.__name__} takes its operands alone. Write a = a + b for "
                "a += b on an array, and use .sum(), .mean() or .cumsum() to combine rows."
            )
        return self._applied(operation, (*inputs, *constant))

    def _is_no_number(self, *others: Any) -> NoReturn:
        raise NoSuchArithmetic(
            f"{self.name!r} is uncertain, so it is no single number. Use its .value, its "
            ".probability(above=...), or NumPy's functions, as in np.exp(x) for math.exp(x)."
        )

    __float__ = __lt__ = __le__ = __gt__ = __ge__ = _is_no_number

    def _applied(self, operation: Operation, values: Sequence[Any]) -> Self:
        if any(isinstance(value, Compound) or is_complex(value) for value in values):
            from symprop.results.complex_estimate import complex_result

            return complex_result(operation, values, self)  # type: ignore[arg-type, return-value]
        arguments = [_Argument.of(value, self) for value in values]
        name, binding = operation_text(operation, *(argument.text for argument in arguments))
        if len(name) > _LONGEST_NAME:
            name, binding = "(...)", ATOM
        by_place = {str(place): argument for place, argument in enumerate(arguments)}
        steps: list[Step] = [
            place if a.number is None else a.number for place, a in by_place.items()
        ]
        formula = Formula((*steps, operation))
        try:
            term = formula_term(formula, name, lambda place: by_place[place].in_si)
        except ShapeMismatch:
            raise SympropError(
                f"The shapes in {name!r} do not broadcast: "
                f"{listing(argument.term.shape for argument in arguments)}. Give arrays of one "
                "length, or shapes (n, 1) and (m,) for every combination."
            ) from None
        unit = None
        if any(argument.unit for argument in arguments):
            si = infer(formula, name, lambda place: by_place[place].operand).unit or NO_UNIT
            unit, conversion = converted(si, _unit_kept(operation, arguments, si), repr(name))
            term = conversion(term)
        indexes = [argument.index for argument in arguments if argument.index is not None]
        if indexes:
            require_same_index(indexes[0], indexes[-1], f"the two sides of {name!r}")
        estimates = [value for value in values if isinstance(value, Figures)]
        if sum(any(isinstance(s, Selection) for s in own._steps) for own in estimates) > 1:
            check_specimens(term)
        return type(self)(
            name,
            term,
            UpstreamNodes([_origin(estimate) for estimate in estimates]),
            common_method([estimate._method for estimate in estimates]),
            indexes[0] if indexes and term.shape[-1:] == (len(indexes[0]),) else None,
            _unit=unit,
            _is_deferred=True,
            _generation=1 + max(estimate._generation for estimate in estimates),
            _binding=binding,
            _fits={node: model for one in estimates for node, model in one._fits.items()},
        )


class _Argument(NamedTuple):
    """An operand of any type. `number` is its value if it is one plain number."""

    term: Term
    text: tuple[str, int]
    unit: Unit | None = None
    index: Any = None
    number: float | None = None

    @classmethod
    def of(cls, value: Any, beside: Figures) -> _Argument:
        if isinstance(value, Figures):
            return cls(value._operand, (value.name, value._binding), value._unit, value._index)
        if isinstance(value, Defines):
            value._as_node()  # an estimate on a Dask frame says why it cannot take part
        if isinstance(value, Input):
            raise NoSuchArithmetic(f"Make {value!r:.60} an estimate first, with uncertain(...).")
        what = f"What is combined with {beside.name!r}"
        magnitude, unit = split_quantity(as_rows(value, beside.shape, what))
        array = as_floats(magnitude, what)
        text = number_text(float(array)) if array.ndim == 0 else ("array", ATOM)
        text = (f"({text[0]} {unit.text})", ATOM) if unit else text
        number = None if array.ndim or unit else float(array)
        return cls(Constant(array, text[0]), text, unit, index_of(magnitude), number)

    @property
    def in_si(self) -> Term:
        term: Term = (
            Conversion(self.unit.scale, self.unit.offset)(self.term) if self.unit else self.term
        )
        return term

    @property
    def operand(self) -> Operand:
        is_constant = isinstance(self.term, Constant) and not self.term.shape
        constant = float(self.term.value) if is_constant else None  # type: ignore[attr-defined]
        return Operand.named(self.unit or NO_UNIT, constant)


def _unit_kept(operation: Operation, arguments: Sequence[_Argument], si: Unit) -> Unit:
    """Millimetres stay millimetres through sums and multiples. Other results are in SI."""
    units = [argument.unit for argument in arguments if argument.unit and argument.unit.text]
    scaled = arguments[: 2 if operation is functions.MULTIPLY else operation is functions.DIVIDE]
    is_multiple = len(units) == 1 and any(argument.unit is units[0] for argument in scaled)
    if not units or not (operation in _KEEP_UNIT or is_multiple):
        return si
    # Of a temperature and a difference, the temperature gives the scale.
    unit = min(units, key=lambda own: (own.is_difference != si.is_difference, not own.offset))
    if si.is_difference:
        return unit.difference
    # What may be a temperature or a difference stays in kelvin, which is right for both.
    is_temperature = si.dimensions == TEMPERATURE
    return si if is_temperature and (unit.is_difference or (unit.offset and si.is_open)) else unit


def _origin(estimate: Figures) -> Origin:
    selects = any(isinstance(step, Selection | RunningSum) for step in estimate._steps)
    nodes = estimate._terms
    if estimate._solvers_of:  # a slope by such a node would miss its way through the solver
        nodes = {name: term for name, term in nodes.items() if name not in estimate._solvers_of}
    return Origin(estimate.name, estimate._operand, nodes, selects)


def common_method(methods: Sequence[Method]) -> Method:
    """Return the most thorough of the operands' methods, with the check if any of them has it."""

    def thoroughness(method: Method) -> tuple[bool, ...]:
        return isinstance(method, MonteCarlo), not isinstance(method, Linear), bool(method.fallback)

    chosen, check = max(methods, key=thoroughness), any(method.check for method in methods)
    return chosen if chosen.check == check else replace(chosen, check=check)
