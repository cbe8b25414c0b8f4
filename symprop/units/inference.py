"""The dimensions of a formula, from those of its names."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, Step
from symprop.core.formula.operation import Operation
from symprop.errors import SympropError, SympropWarning, warn
from symprop.units.temperature import HANDBOOK_LAWS, Trial, combined, result_unit
from symprop.units.unit import NO_UNIT, TEMPERATURE, Dimensions, Unit

# Their result is the same kind of quantity as an operand, so it keeps that operand's unit.
KEEP_UNIT = {
    *(functions.ADD, functions.SUBTRACT, functions.NEGATE, functions.ABS, *functions.ASSOCIATIVE)
}


class Operand(NamedTuple):
    """What is known of a name, or of part of a formula, before any data is seen."""

    unit: Unit | None  # None until the data says
    constant: float | None = None  # in SI, if it is one exact number
    size: float | None = None  # its rough value in SI
    is_literal_zero: bool = False
    trial: Trial | None = None
    # It is a state or an unknown, whose unit `with_units` may still declare.
    awaits_unit: bool = False
    # It is a name, so a bare number that it is compared with is in its unit.
    lends_unit: bool = False
    # Whether it is a product with π in it, and the name of any factor that is in rpm.
    has_pi: bool = False
    in_rpm: str = ""
    # For a name, or sums and multiples of names, the unit of the first of them.
    kept: Unit | None = None

    @classmethod
    def named(
        cls, unit: Unit | None, constant: float | None, size: float | None = None
    ) -> "Operand":
        """`constant` and `size` are in `unit`."""
        if unit is None or unit.offset:
            return cls(unit, lends_unit=unit is not None)
        size = constant if size is None else size
        exact, rough = (None if x is None else x * unit.scale for x in (constant, size))
        return cls(unit, exact, rough, lends_unit=not unit.from_scale)


def with_limits(formula: Formula, limit: Callable[[str, float], Step]) -> Formula:
    """The formula with `limit(name, number)` for each bare number that a name is compared with."""
    steps = list(formula.steps)
    for place, step in enumerate(formula.steps):
        if isinstance(step, Operation) and step in functions.COMPARISONS.values():
            for at, other in (place - 1, place - 2), (place - 2, place - 1):
                number, name = formula.steps[at], formula.steps[other]
                if isinstance(number, float) and isinstance(name, str):
                    steps[at] = limit(name, number)
    return Formula(tuple(steps))


def infer(formula: Formula, node: str, operand: Callable[[str], Operand]) -> Operand:
    """The unit of a formula, in SI. It raises where dimensions or temperatures do not fit."""
    named = {name: operand(name) for name in formula.names}
    known = [own.unit for own in named.values() if own.unit]
    # Temperatures are judged once every unit is known.
    has_temperatures = len(known) == len(named) and any(
        unit.dimensions.power("[temperature]") for unit in known
    )

    def with_trial(name: str, own: Operand) -> Operand:
        own = own._replace(kept=own.kept or own.unit)
        if own.unit and own.unit.counts_revolutions:
            own = own._replace(in_rpm=name)
        if not has_temperatures:
            return own
        return own._replace(trial=Trial.of(name, own.unit, own.constant, own.size))

    def apply(operation: Operation, *args: Operand) -> Operand:
        values = [arg.constant for arg in args]
        with np.errstate(all="ignore"):
            constant = None if None in values else float(operation.numpy(*np.array(values, float)))
        unit, trials = _unit_of(operation, args, node), [arg.trial for arg in args if arg.trial]
        trial = combined(operation, trials, values, unit, node) if trials else None
        _check_percentage(operation, args, node)
        factors = args if operation in (functions.MULTIPLY, functions.DIVIDE) else ()
        has_pi = operation is functions.PI or any(arg.has_pi for arg in factors)
        in_rpm = max((arg.in_rpm for arg in factors), default="")
        if has_pi and in_rpm:
            raise SympropError(
                f"{node!r} has π beside {in_rpm!r}, whose unit already holds 2π radians to a turn. "
                f"If the formula counts turns, give {in_rpm!r} in '1/min'. If it means the angular "
                "speed, give it in 'turn/min' or 'rad/s'."
            )
        # 2π times a frequency is no longer in Hz.
        is_angular = has_pi and unit and unit.dimensions.powers == (("[time]", -1),)
        kept = None if is_angular else _kept(operation, args)
        return Operand(unit, constant, trial=trial, has_pi=has_pi, in_rpm=in_rpm, kept=kept)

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
        unit = replace(
            unit, is_open=found.unit.is_open, is_kelvin_difference=found.unit.is_kelvin_difference
        )
    return Operand(unit, found.constant, kept=found.kept)


def _kept(operation: Operation, args: tuple[Operand, ...]) -> Unit | None:
    """Millimetres stay millimetres through sums and multiples. Other results are in SI."""
    amounts = [arg for arg in args if arg.unit is None or arg.unit.dimensions.powers]
    is_multiple = len(amounts) == 1 and (
        operation is functions.MULTIPLY or (operation is functions.DIVIDE and amounts[0] is args[0])
    )
    keeps = is_multiple or operation in KEEP_UNIT or operation is functions.CHOOSE
    return amounts[0].kept if amounts and keeps else None


def _check_percentage(operation: Operation, args: tuple[Operand, ...], node: str) -> None:
    if operation in (functions.ADD, functions.SUBTRACT):
        for share, other in args, args[::-1]:
            if (
                share.unit
                and share.unit.is_share
                and other.unit == NO_UNIT
                and other.constant == 100
            ):
                warn(
                    SympropWarning,
                    f"{node!r} has 100 beside a value in {share.unit}, but that is a pure number: "
                    "5% counts as 0.05. Write 1 for the whole, as in 1 - w, or leave out the unit.",
                    names=(node,),
                )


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
