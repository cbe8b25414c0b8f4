"""One estimate from the elements of several, in any arrangement.

NumPy does the arranging, on arrays that hold a number for each element. So stacking, reshaping,
transposing and the like are all one operation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of, is_complex, is_from
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.terms import Constant, Term, flat_positions, zeros
from symprop.errors import SympropError
from symprop.methods.linear import Linear
from symprop.nodes.base import Defines, first_estimate
from symprop.results.arithmetic import derived
from symprop.results.complex_estimate import ComplexEstimate
from symprop.results.estimate import Estimate
from symprop.results.rows import Selection
from symprop.units.unit import NO_UNIT, InUnit, Unit, split_quantity

# Separate estimates × the rows that they fill, since each has a slope in every row.
MOST_GATHERED = 25_000_000
_ALWAYS_GATHERED = 8
_WHAT = "What is gathered with estimates"


def as_estimate(value: Any) -> Estimate:
    """Return numbers, estimates, or lists or columns of them, as one estimate."""
    if isinstance(value, Estimate):
        return value
    if is_from(value, "pandas", "DataFrame"):
        return arranged(*(own for _, own in value.items()), layout=lambda *x: np.column_stack(x))
    array = getattr(value, "array", value)
    whole: Estimate = array._gathered() if hasattr(array, "_gathered") else arranged(value)
    return whole if index_of(value) is None else replace(whole, _index=value.index)


def arranged(*values: Any, layout: Callable[..., Any] = lambda numbers: numbers) -> Estimate:
    """Return what `layout` makes of these values. It may move elements, repeat them, or add 0."""
    if any(map(_holds_complex, values)):
        parts = [
            arranged(*(_part(value, side) for value in values), layout=layout)
            for side in ("real", "imag")
        ]
        return ComplexEstimate("array", *parts)
    pool = _Pool()
    numbered = [pool.numbered(value) for value in values]
    return pool.at(layout(*numbered))


def nominal(estimate: Estimate) -> Array:
    """Return its value at the inputs' values, without a check or a warning."""
    if isinstance(estimate, ComplexEstimate):
        return nominal(estimate.real) + 1j * nominal(estimate.imag)
    return evaluate([estimate._operand])[0]


def at_rows(estimate: Estimate, rows: Array) -> Estimate:
    """Return the elements at these flat positions."""
    steps: Any = (*estimate._steps, Selection(np.asarray(rows)))
    return replace(estimate, name=f"{estimate.name}[...]", _index=None, _steps=steps)


def _items(value: Any) -> Sequence[Any] | None:
    """The items of a list, or of an array of objects, that holds estimates."""
    if isinstance(value, Defines) or hasattr(getattr(value, "array", value), "_gathered"):
        return None
    if first_estimate(value) is None:
        return None
    return value if isinstance(value, list | tuple) else list(np.asarray(value, dtype=object))


def _holds_complex(value: Any) -> bool:
    if (items := _items(value)) is not None:
        return any(map(_holds_complex, items))
    return isinstance(value, ComplexEstimate) or is_complex(value)


def _part(value: Any, side: str) -> Any:
    if (items := _items(value)) is not None:
        return [_part(item, side) for item in items]
    if isinstance(value, ComplexEstimate):
        return getattr(value, side)
    if first_estimate(value) is None:
        magnitude, unit = split_quantity(value)
        numbers = getattr(np.asarray(magnitude), side)
        return InUnit(numbers, unit) if unit else numbers
    return value if side == "real" else np.zeros(as_estimate(value).shape)


class _Pool:
    """The elements of some estimates and plain arrays, numbered from 1. Number 0 is a zero."""

    def __init__(self) -> None:
        self._size = 1
        # Each with the number of its first element.
        self._estimates: dict[Hashable, tuple[int, Estimate]] = {}
        self._plain: list[tuple[int, Array, Unit | None]] = []

    def numbered(self, value: Any) -> Any:
        """Add a value's elements, and return their numbers. A list of estimates stays a list."""
        if (items := _items(value)) is not None:
            return [self.numbered(item) for item in items]
        if first_estimate(value) is None:
            magnitude, unit = split_quantity(value)
            numbers = as_floats(magnitude, _WHAT)
            self._plain.append((self._size, numbers.reshape(-1), unit))
            return self._reserve(numbers.size) + flat_positions(numbers.shape)
        if isinstance(value, Defines) and not isinstance(value, Estimate):
            value._as_node()  # an estimate on a Dask frame says why it cannot take part
        whole = as_estimate(value)
        steps, rows = whole._steps, None
        # Rows of one estimate become one selection again, however many pieces they come in.
        while steps and isinstance(steps[-1], Selection):
            rows = steps[-1].rows if rows is None else steps[-1].rows.reshape(-1)[rows]
            steps = steps[:-1]
        key = whole._root, steps, whole._unit
        if key not in self._estimates:
            if rows is not None:
                whole = replace(whole, name=whole.name.rpartition("[")[0] or whole.name)
                whole._steps, whole._index = steps, None
            self._estimates[key] = self._reserve(math.prod(whole.shape)), whole
        first, whole = self._estimates[key]
        return first + (flat_positions(whole.shape) if rows is None else rows)

    def _reserve(self, count: int) -> int:
        self._size += count
        return self._size - count

    def at(self, numbers: Any) -> Estimate:
        """Return the estimate that has the elements with these numbers."""
        numbers = _as_array(numbers)
        every = [estimate for _, estimate in self._estimates.values()]
        if (len(every) - _ALWAYS_GATHERED) * numbers.size > MOST_GATHERED:
            raise SympropError(
                f"{len(every):,} separate estimates in {numbers.size:,} rows are past the limit "
                f"of {MOST_GATHERED:,} for their product. Compute them as one estimate with rows."
            )
        units = [own._unit for own in every] + [unit for _, _, unit in self._plain]
        unit = next(filter(None, units), None)
        pieces: list[tuple[Array, Term]] = []
        used: list[Estimate] = []
        is_plain = np.ones(numbers.shape, dtype=bool)
        for first, whole in self._estimates.values():
            own = (first <= numbers) & (numbers < first + math.prod(whole.shape))
            if own.all() and (own.size or whole.shape) and whole._unit == unit:
                return at_rows(whole, numbers - first)
            if own.any():
                rows = np.where(own, numbers, numbers[own][0]) - first
                used.append(at_rows(whole, rows) if whole.shape else whole)
                pieces.append((own, _converted(used[-1]._operand, whole._unit, unit)))
                is_plain &= ~own
        if is_plain.any() or not pieces:
            pieces.append((is_plain, Constant(self._plain_numbers(unit)[numbers], "array")))
        term = _chosen(pieces)[1]
        term = term if term.shape == numbers.shape else term + zeros(numbers.shape)
        if not used:
            return Estimate("array", term, {}, Linear(), _unit=unit, _is_deferred=True)
        gathered: Estimate = derived("array", term, used, unit)
        return gathered

    def _plain_numbers(self, unit: Unit | None) -> Array:
        table = np.zeros(self._size)
        for first, numbers, own in self._plain:
            fits_any_unit = own is None and not np.nan_to_num(numbers).any()
            converted = numbers if fits_any_unit else _converted(numbers, own, unit)
            table[first : first + numbers.size] = converted
        return table


def _as_array(numbers: Any) -> Array:
    try:
        return np.asarray(numbers).astype(np.intp, casting="same_kind", copy=False)
    except ValueError:
        raise SympropError(
            "These estimates differ in shape, so they make no array. To join them end to end, "
            "use np.hstack."
        ) from None


def _converted(magnitude: Any, unit: Unit | None, target: Unit | None) -> Any:
    if target is None:
        return magnitude
    unit = unit or NO_UNIT
    conversion = unit.to(target, "An estimate has one unit for all its rows, but one element")
    if (unit.offset or target.offset) and unit.is_difference != target.is_difference:
        raise SympropError(
            "Temperatures and differences of temperatures do not make one estimate. Convert "
            "both with .to('K'), or keep them apart."
        )
    return conversion(magnitude)


def _chosen(pieces: Sequence[tuple[Array, Term]]) -> tuple[Array, Term]:
    """Each term in the rows of its mask. The tree is balanced, so one row is quickly selected."""
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    (in_left, left), (in_right, right) = _chosen(pieces[:half]), _chosen(pieces[half:])
    return in_left | in_right, Constant(in_left, "array").through(functions.CHOOSE, left, right)
