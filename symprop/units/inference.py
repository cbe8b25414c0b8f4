"""The dimensions of a formula, from those of its names."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.operation import Operation
from symprop.errors import SympropError
from symprop.units.unit import NO_UNIT, TEMPERATURE, Dimensions, Unit

_SIGNS = {functions.ADD: 1, functions.SUBTRACT: -1}
_HANDBOOK_LAWS = (
    "A handbook's law may want the number of degC, not a temperature: define t = (T - T0)/degree, "
    "with T0 as 0 degC and degree as 1 K, and keep its constants plain."
)


class Operand(NamedTuple):
    unit: Unit | None  # None until the data says
    constant: float | None = None
    # How often a temperature includes the zero point of a scale like Celsius. NaN if unknown.
    zero_points: float = math.nan
    is_literal_zero: bool = False
    # It has several zero points through addition, and no division has made it a mean yet.
    is_raw_sum: bool = False

    @classmethod
    def named(cls, unit: Unit | None, constant: float | None) -> "Operand":
        if unit and unit.offset:
            return cls(unit, None, 1.0)
        in_si = None if constant is None or unit is None else constant * unit.scale
        return cls(unit, in_si, 0.0 if unit and unit.is_difference else math.nan)


def infer(formula: Formula, node: str, operand: Callable[[str], Operand]) -> Operand:
    """The result is in SI."""

    def apply(operation: Operation, *args: Operand) -> Operand:
        values = [arg.constant for arg in args]
        with np.errstate(all="ignore"):
            constant = None if None in values else float(operation.numpy(*np.array(values, float)))
        unit, zero_points = _unit_of(operation, args, node), _zero_points(operation, args)
        had_sum = any(arg.is_raw_sum for arg in args)
        is_temperature = unit is not None and unit.dimensions == TEMPERATURE
        if had_sum and (math.isnan(zero_points) or not is_temperature):
            raise _counted_twice(node)
        is_raw_sum = is_temperature and zero_points > 1.5 and (had_sum or operation in _SIGNS)
        return Operand(unit, constant, zero_points, is_raw_sum=is_raw_sum)

    found = formula.fold(lambda n: Operand(NO_UNIT, n, is_literal_zero=n == 0), operand, apply)
    if found.unit is None:
        return found
    is_temperature = found.unit.dimensions == TEMPERATURE
    if is_temperature and found.zero_points > 1.5:
        raise _counted_twice(node)
    dimensions = found.unit.dimensions
    is_difference = is_temperature and found.zero_points == 0
    return found._replace(unit=Unit(dimensions.si_text(), dimensions, is_difference=is_difference))


def _counted_twice(node: str) -> SympropError:
    return SympropError(
        f"{node!r} adds or multiplies temperatures in degC or degF, which would count their zero "
        "point more than once. Give a correction or a difference in 'delta_degC' or 'K', and "
        f"write a mean as (a + b)/2. {_HANDBOOK_LAWS}"
    )


def _zero_points(operation: Operation, args: tuple[Operand, ...]) -> float:
    if operation in _SIGNS:
        return args[0].zero_points + _SIGNS[operation] * args[1].zero_points
    if operation is functions.DIVIDE and args[1].constant:
        return args[0].zero_points / args[1].constant
    if operation is functions.MULTIPLY:
        for a, b in (args, args[::-1]):
            if b.constant is not None and not math.isnan(a.zero_points):
                return a.zero_points * b.constant
    if operation in (functions.ABS, functions.NEGATE) and args[0].zero_points == 0:
        return 0.0
    return math.nan


def _unit_of(operation: Operation, args: tuple[Operand, ...], node: str) -> Unit | None:
    rule = operation.dimension
    if isinstance(rule, str):
        compared = args[1:] if operation is functions.CHOOSE else args
        units = [arg.unit for arg in compared if arg.unit and not arg.is_literal_zero]
        if len(units) == 2 and units[0].dimensions != units[1].dimensions:
            is_temperature = TEMPERATURE in (units[0].dimensions, units[1].dimensions)
            raise SympropError(
                f"In {node!r}, the two sides of {operation.name!r} differ in dimension: {units[0]} "
                f"and {units[1]}. Correct the formula, or give each constant its unit."
                + f" {_HANDBOOK_LAWS}"
                * is_temperature
            )
        if rule == "compared" or all(arg.is_literal_zero for arg in compared):
            return NO_UNIT
        return units[0] if units else None
    if rule is None and operation not in (functions.MULTIPLY, functions.DIVIDE, functions.POWER):
        _require_dimensionless(operation.name, args, node)
        return NO_UNIT
    if operation is functions.POWER:
        _require_dimensionless("an exponent", args[1:], node)
    first, last = args[0].unit, args[-1].unit
    if first is None or (last is None and operation is not functions.POWER):
        return None
    if rule is not None:
        return _si(first.dimensions**rule)
    if operation is functions.POWER:
        if first.dimensions.powers and not math.isfinite(args[1].constant or 0):
            raise SympropError(f"In {node!r}, {first} has no finite exponent. Correct the formula.")
        if first.dimensions.powers and args[1].constant is None:
            raise SympropError(
                f"In {node!r}, {first} is raised to a power that is not one exact number, so the "
                "result has no unit. Divide the base by a reference value first."
            )
        return _si(first.dimensions ** (args[1].constant or 0))
    assert last
    return _si(first.dimensions * last.dimensions ** (1 if operation is functions.MULTIPLY else -1))


def _require_dimensionless(what: str, args: tuple[Operand, ...], node: str) -> None:
    for arg in args:
        if arg.unit and arg.unit.dimensions.powers:
            raise SympropError(
                f"In {node!r}, {what} needs a number with no unit (dimensionless), but gets "
                f"{arg.unit}. Give each constant its unit, or divide by a reference value."
            )


def _si(dimensions: Dimensions) -> Unit:
    return Unit(dimensions.si_text(), dimensions)
