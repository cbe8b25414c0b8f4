"""Arithmetic on estimates. Each step is a formula of one operation, and computes nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from symprop.arrays import as_floats, as_rows, index_of, is_complex, is_from, require_same_index
from symprop.core.formula import functions
from symprop.core.formula.formula import ATOM, Formula, number_text, operation_text
from symprop.core.formula.operation import Operation
from symprop.core.formula_terms import operation_term
from symprop.core.terms import Constant, ShapeMismatch, Term
from symprop.errors import SympropError, listing
from symprop.inputs.base import Input
from symprop.methods.adaptive import Adaptive
from symprop.methods.base import Method
from symprop.methods.linear import Linear
from symprop.methods.monte_carlo import MonteCarlo
from symprop.nodes.base import Compound, Defines, gathered
from symprop.results.checks import check_specimens
from symprop.results.figures import Figures
from symprop.results.rows import RunningSum, Selection
from symprop.results.upstream_nodes import Origin, UpstreamNodes
from symprop.units.inference import KEEP_UNIT, Operand, infer
from symprop.units.temperature import converted
from symprop.units.unit import NO_UNIT, TEMPERATURE, Conversion, Unit, split_quantity

_LONGEST_NAME = 60
# Where pandas expects an array as the result of an operation on a frame.
_TAKES_RESULTS = "pandas.core.internals.blocks", "pandas.core.ops.missing"
# Ufuncs that are one operation with a fixed last argument.
_WITH_CONSTANT = {
    np.square: (functions.POWER, 2.0),
    np.reciprocal: (functions.POWER, -1.0),
    np.positive: (functions.MULTIPLY, 1.0),
}


class NoSuchArithmetic(SympropError, TypeError):
    """An operation that an uncertain quantity does not have."""


def _operator(operation: Operation, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Arithmetic, *others: Any) -> Any:
        return self._applied(operation, (*others, self) if reflected else (self, *others))

    return method


def _through(function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Arithmetic, other: Any) -> Any:
        return self.__array_function__(
            function, (), (other, self) if reflected else (self, other), {}
        )

    return method


class Arithmetic(Figures):
    """The operators and NumPy functions of an `Estimate`."""

    __add__, __radd__ = _operator(functions.ADD), _operator(functions.ADD, True)
    __sub__, __rsub__ = _operator(functions.SUBTRACT), _operator(functions.SUBTRACT, True)
    __mul__, __rmul__ = _operator(functions.MULTIPLY), _operator(functions.MULTIPLY, True)
    __truediv__, __rtruediv__ = _operator(functions.DIVIDE), _operator(functions.DIVIDE, True)
    __pow__, __rpow__ = _operator(functions.POWER), _operator(functions.POWER, True)
    __neg__, __abs__ = _operator(functions.NEGATE), _operator(functions.ABS)
    __mod__, __rmod__ = _through(np.remainder), _through(np.remainder, True)
    __floordiv__, __rfloordiv__ = _through(np.floor_divide), _through(np.floor_divide, True)
    __matmul__, __rmatmul__ = _through(np.matmul), _through(np.matmul, True)
    # Above a DataFrame's, so that pandas leaves `column * estimate` to these operators.
    __pandas_priority__ = 5000

    def __pos__(self) -> Self:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        operation, *constant = _WITH_CONSTANT.get(ufunc) or [functions.BY_UFUNC.get(ufunc)]
        if method != "__call__" or options:
            raise NoSuchArithmetic(
                f"With an estimate, {ufunc.__name__} takes its operands alone. Write a = a + b for "
                "a += b on an array, and use .sum(), .mean() or .cumsum() to combine rows."
            )
        if not isinstance(operation, Operation):
            return self.__array_function__(ufunc, (), inputs, {})
        return self._applied(operation, (*inputs, *constant))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        from symprop.results.array_functions import applied

        return applied(function, args, options, self.name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Objects are a dead end in NumPy, so it gets them only if it asks for them."""
        # NumPy tells a list's items nothing of the call, so `np.mean([a, b])` shows only in the
        # caller's frame. That gives an estimate again, and pandas keeps a scalar as it is.
        caller = sys._getframe(1)
        is_harmless = caller.f_code.co_name in ("_wrapreduction", "_mean") or is_pandas(caller)
        if not (dtype == np.dtype(object) or (is_harmless and not self.shape)):
            raise NoSuchArithmetic(
                f"{self.name!r} is an estimate, and an array would lose its uncertainty. Gather "
                "estimates with uncertain([a, b]), or take the numbers from .value and .std."
            )
        objects = np.empty(self.shape, dtype=object)
        for place in np.ndindex(self.shape):
            objects[place] = self[place] if place else self  # type: ignore[index]
        return objects

    def _gather(self, values: Any) -> Defines:
        from symprop.results.gathering import as_estimate

        return as_estimate(values)

    @property
    def ndim(self) -> int:
        """The number of its axes: 0 for a scalar."""
        return len(self.shape)

    @property
    def T(self) -> Self:
        """The same elements, with the axes reversed."""
        return self.__array_function__(np.transpose, (), (self,), {})  # type: ignore[no-any-return]

    def reshape(self, *shape: Any) -> Self:
        """Return the same elements in another shape.

        Parameters
        ----------
        *shape : int or tuple of int
            As in NumPy. One length may be -1.

        Returns
        -------
        Estimate
        """
        lengths = shape[0] if len(shape) == 1 else shape
        return self.__array_function__(np.reshape, (), (self, lengths), {})  # type: ignore[no-any-return]

    def to_series(self) -> Any:
        """Return its rows as a pandas column, on the index of its data.

        The column keeps its sources through selecting, sorting, joining, arithmetic and `groupby`.
        ``uncertain(column)`` makes it one estimate again.

        Returns
        -------
        pandas.Series

        Examples
        --------
        >>> from symprop import uncertain
        >>> uncertain([1, 2, 4], 0.1, name="x").to_series().groupby(["a", "b", "b"]).mean()
        a     1.00(10)
        b    3.000(71)
        Name: x, dtype: estimate
        """
        import pandas

        return pandas.Series(self._as_column(), getattr(self, "_index", None), name=self.name)

    def _as_column(self) -> Any:
        from symprop.results.column import EstimateArray

        return EstimateArray._from_sequence(self if self.shape else [self])

    # pandas calls `to_numpy` on a value of this `_typ`, so `frame["x"] = estimate` gives a column.
    @property
    def _typ(self) -> str | None:
        return "npy_extension" if self.shape else None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "to_numpy" and is_pandas(sys._getframe(1)):
                return self._as_column
            if name == "dtype" and self.shape and is_pandas(sys._getframe(1), _TAKES_RESULTS):
                raise NoSuchArithmetic(
                    "This method of a frame does not take an estimate. Use the operator, as in "
                    "frame / x for frame.div(x)."
                )
            # On the objects of pd.Series([a, b]), np.sin calls each one's method of that name.
            if isinstance(ufunc := vars(np).get(name), np.ufunc) and not self.shape:
                return partial(ufunc, self)
            return object.__getattribute__(self, name)

    def _is_no_number(self, *others: Any) -> NoReturn:
        raise NoSuchArithmetic(
            f"{self.name!r} is uncertain, so it is no single number. Use its .value, its "
            ".probability(above=...), or NumPy's functions, as in np.exp(x) for math.exp(x)."
        )

    __float__ = __int__ = __round__ = __lt__ = __le__ = __gt__ = __ge__ = _is_no_number

    def _applied(self, operation: Operation, values: Sequence[Any]) -> Any:
        is_column = False
        if not {float, type(self)}.issuperset(map(type, values)):
            for frame in values if not self.shape else ():
                if is_from(frame, "pandas", "DataFrame") and frame.shape[1] > 1:
                    return self._by_column(operation, values, frame)
            is_column = any(map(_is_column, values))
            what = f"What is combined with {self.name!r}"
            values = [gathered(as_rows(value, self.shape, what)) for value in values]
            if any(isinstance(value, Compound) or is_complex(value) for value in values):
                from symprop.results.complex_estimate import complex_result

                return complex_result(operation, values, self)  # type: ignore[arg-type]
        arguments = [_Argument.of(value, self) for value in values]
        name, binding = operation_text(operation, *[argument.text for argument in arguments])
        if len(name) > _LONGEST_NAME:
            name, binding = "(...)", ATOM
        try:
            term = operation_term(operation, name, *[argument.in_si for argument in arguments])
        except ShapeMismatch:
            raise SympropError(
                f"The shapes in {name!r} do not broadcast: "
                f"{listing(argument.term.shape for argument in arguments)}. Give arrays of one "
                "length, or shapes (n, 1) and (m,) for every combination."
            ) from None
        unit = None
        if any(argument.unit for argument in arguments):
            by_place = {str(place): argument for place, argument in enumerate(arguments)}
            steps = [place if a.number is None else a.number for place, a in by_place.items()]
            formula = Formula((*steps, operation))
            si = infer(formula, name, lambda place: by_place[place].operand).unit or NO_UNIT
            unit, conversion = converted(si, _unit_kept(operation, arguments, si), repr(name))
            term = conversion(term)
        indexes = [argument.index for argument in arguments if argument.index is not None]
        if indexes:
            require_same_index(indexes[0], indexes[-1], f"the two sides of {name!r}")
        estimates = [value for value in values if isinstance(value, Figures)]
        if len([own for own in estimates if Selection in map(type, own._steps)]) > 1:
            check_specimens(term)
        index = indexes[0] if indexes and term.shape[-1:] == (len(indexes[0]),) else None
        found: Self = derived(name, term, estimates, unit, index)
        found._binding = binding
        return found.to_series() if is_column and len(term.shape) == 1 else found

    def _by_column(self, operation: Operation, values: Sequence[Any], frame: Any) -> Any:
        def applied(column: Any) -> Any:
            found = self._applied(operation, [column if own is frame else own for own in values])
            return found if _is_column(found) else found.to_series()

        return frame.apply(applied)


def is_pandas(caller: FrameType, modules: tuple[str, ...] = ("pandas.",)) -> bool:
    return str(caller.f_globals.get("__name__")).startswith(modules)


def _is_column(value: Any) -> bool:
    return index_of(value) is not None and str(getattr(value, "dtype", "")) == "estimate"


def derived(
    name: str, term: Term, operands: Sequence[Figures], unit: Unit | None, index: Any = None
) -> Any:
    """Return the estimate of a term that is computed from these operands."""
    return type(operands[0])(
        name,
        term,
        UpstreamNodes([_origin(operand) for operand in operands]),
        common_method([operand._method for operand in operands]),
        index,
        _unit=unit,
        _is_deferred=True,
        _generation=1 + max(operand._generation for operand in operands),
        _fits={node: model for one in operands for node, model in one._fits.items()},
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
        if type(value) is float:
            return cls(Constant(value), number_text(value), number=value)
        if isinstance(value, Figures):
            return cls(value._operand, (value.name, value._binding), value._unit, value._index)
        if isinstance(value, Defines):
            value._as_node()  # an estimate on a Dask frame says why it cannot take part
        if isinstance(value, Input):
            raise NoSuchArithmetic(f"Make {value!r:.60} an estimate first, with uncertain(...).")
        what = f"What is combined with {beside.name!r}"
        magnitude, unit = split_quantity(value)
        array = as_floats(magnitude, what)
        text = number_text(float(array)) if array.ndim == 0 else ("array", ATOM)
        text = (f"({text[0]} {unit.text})", ATOM) if unit else text
        if not (array.ndim or unit):
            return cls.of(float(array), beside)
        return cls(Constant(array, text[0]), text, unit, index_of(magnitude))

    @property
    def in_si(self) -> Term:
        unit = self.unit
        term: Term = Conversion(unit.scale, unit.offset)(self.term) if unit else self.term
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
    if not units or not (operation in KEEP_UNIT or is_multiple):
        return si
    # Of a temperature and a difference, the temperature gives the scale.
    unit = min(units, key=lambda own: (own.is_difference != si.is_difference, not own.offset))
    if si.is_difference:
        return unit.difference
    # What may be a temperature or a difference stays in kelvin, which is right for both.
    is_temperature = si.dimensions == TEMPERATURE
    return si if is_temperature and (unit.is_difference or (unit.offset and si.is_open)) else unit


def _origin(estimate: Figures) -> Origin:
    selects = not {Selection, RunningSum}.isdisjoint(map(type, estimate._steps))
    nodes = estimate._terms
    if estimate._solvers_of:  # a slope by such a node would miss its way through the solver
        nodes = {name: term for name, term in nodes.items() if name not in estimate._solvers_of}
    return Origin(estimate.name, estimate._operand, nodes, selects)


def common_method(methods: Sequence[Method]) -> Method:
    """Return the most thorough of the operands' methods, with the check if any of them has it."""

    if methods.count(methods[0]) == len(methods):
        return methods[0]

    def thoroughness(method: Method) -> tuple[bool, ...]:
        by_class = isinstance(method, MonteCarlo), not isinstance(method, Linear)
        return *by_class, bool(method.fallback), isinstance(method, Adaptive)

    chosen, check = max(methods, key=thoroughness), any(method.check for method in methods)
    return chosen if chosen.check == check else replace(chosen, check=check)
