"""The dimensions of a formula, from those of its names."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.operation import Operation
from symprop.errors import SympropError
from symprop.units.temperature import HANDBOOK_LAWS, Trial, combined, result_unit
from symprop.units.unit import NO_UNIT, TEMPERATURE, Dimensions, Unit


class Operand(NamedTuple):
    """What is known of a name, or of part of a formula, before any data is seen."""

    unit: Unit | None  # None until the data says
    constant: float | None = None  # in SI, if it is one exact number
    size: float | None = None  # its rough value in SI
    is_literal_zero: bool = False
    trial: Trial | None = None
    # It is a state or an unknown, whose unit `with_units` may still declare.
    awaits_unit: bool = False

    @classmethod
    def named(
        cls, unit: Unit | None, constant: float | None, size: float | None = None
    ) -> "Operand":
        """`constant` and `size` are in `unit`."""
        if unit is None or unit.offset:
            return cls(unit)
        size = constant if size is None else size
        exact, rough = (None if x is None else x * unit.scale for x in (constant, size))
        return cls(unit, exact, rough)


def infer(formula: Formula, node: str, operand: Callable[[str], Operand]) -> Operand:
    """The unit of a formula, in SI. It raises where dimensions or temperatures do not fit."""
    named = {name: operand(name) for name in formula.names}
    known = [own.unit for own in named.values() if own.unit]
    # Temperatures are judged once every unit is known.
    has_temperatures = len(known) == len(named) and any(
        unit.dimensions.power("[temperature]") for unit in known
    )

    def with_trial(name: str, own: Operand) -> Operand:
        if not has_temperatures:
            return own
        return own._replace(trial=Trial.of(name, own.unit, own.constant, own.size))

    def apply(operation: Operation, *args: Operand) -> Operand:
        values = [arg.constant for arg in args]
        with np.errstate(all="ignore"):
            constant = None if None in values else float(operation.numpy(*np.array(values, float)))
        unit, trials = _unit_of(operation, args, node), [arg.trial for arg in args if arg.trial]
        trial = combined(operation, trials, values, unit, node) if trials else None
        return Operand(unit, constant, trial=trial)

    found = formula.fold(
        lambda number: with_trial("", Operand(NO_UNIT, number, is_literal_zero=number == 0)),
        lambda name: with_trial(name, named[name]),
        apply,
    )
    if found.unit is None:
        return found
    dimensions = found.unit.dimensions
    unit = result_unit(dimensions, found.trial, node) if found.trial else _si(dimensions)
    if len(formula.steps) == 1:  # another name for a value leaves no new doubt
        unit = replace(unit, is_open=found.unit.is_open)
    return Operand(unit, found.constant)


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
                + f" {HANDBOOK_LAWS}"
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
