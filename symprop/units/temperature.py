"""The rule that tells a temperature from a difference of temperatures.

A reading in degC changes when the scale's zero point is moved, and a difference does not. So
each formula is worked out on trial values, once as it is and once with the zero point moved:

- A result that stays put is a difference. One that moves along is a temperature. One that moves
  twice as far has counted the zero point twice, and is refused.
- A coefficient per degree, times something that moves, may want the reading or the temperature in
  kelvin. That is a doubt, unless the rest of the formula cancels the movement.

A value in kelvin may be either, so there are two moved trials: one leaves it, and one takes it
along.
"""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.operation import Operation
from symprop.core.terms import Term
from symprop.errors import SympropError, SympropWarning, warn
from symprop.units.unit import TEMPERATURE, Conversion, Dimensions, Unit

# Nobody quotes a temperature below this one, in kelvin, on the Celsius scale.
COLDEST_READING = 60.0
# Below this one, a difference is more likely than a temperature.
_COLDEST_USUAL = 173.15
HANDBOOK_LAWS = (
    "A handbook's law may want the number of degC, not a temperature: define t = (T - T0)/degree, "
    "with T0 as 0 degC and degree as 1 K, and keep its constants plain."
)
_BOTH_WAYS = (
    "If it is a difference, or counts from 0 degC, give it in 'delta_degC' or write (T - T0). "
    "If the absolute temperature is meant, give it in 'K'."
)
_NAME_OF_DIFFERENCE = re.compile(
    r"d_?(?:[Tθϑ]|temp|theta).*|dt(?:\d*|_.*)|DT\d*|(?:[Δ∆δ]|[dD]elta).*"
    r"|(?:.*_)?(?:diff|difference|rise|delta|correction|offset|drift|error)"
)
_SUMS = (functions.ADD, functions.SUBTRACT)
_PRODUCTS = (functions.MULTIPLY, functions.DIVIDE)
_SELECTIONS = (functions.MINIMUM, functions.MAXIMUM, *functions.COMPARISONS.values())
_ENERGY_PER_KELVIN = {"[mass]": 1, "[length]": 2, "[time]": -2, "[temperature]": -1}
# The dimensions of k, R and a specific gas constant, which multiply absolute temperatures.
_ENTROPIES = [
    Dimensions.of({**_ENERGY_PER_KELVIN, **per}) for per in ({}, {"[substance]": -1}, {"[mass]": 0})
]


@dataclass(frozen=True)
class Trial:
    """Part of a formula, worked out on trial values."""

    # As it is; with the readings moved by 1; and with the values in kelvin moved as well.
    values: Array
    # The names of the readings that it uses.
    readings: frozenset[str] = frozenset()
    # It has kelvin in it, which may be those of a temperature or of a difference.
    has_kelvin: bool = False
    # It is a sum of temperatures with exact factors, so its movement counts its zero points.
    is_linear: bool = False
    is_sum: bool = False
    # The coefficient per degree that it holds as a factor.
    coefficient: Unit | None = None
    doubt: str = ""
    is_refused: bool = False

    @classmethod
    def of(cls, name: str, unit: Unit | None, constant: float | None, size: float | None) -> Trial:
        """`constant` is its exact value, and `size` its rough one, in SI and where known."""
        # A value with no special relation to any other, and the same one each time.
        arbitrary = 2 + zlib.crc32(name.encode(errors="replace")) / 2**32
        values = np.full(3, arbitrary if constant is None else constant)
        power = unit.dimensions.power("[temperature]") if unit else 0
        if not (unit and power):
            return cls(values)
        is_temperature = unit.dimensions == TEMPERATURE
        if unit.is_reading:
            # One that is already in kelvin may be added to another, or doubled.
            is_on_scale = bool(unit.offset)
            return cls(values + np.array([0, 1, 1]), frozenset([name]), is_linear=is_on_scale)
        if is_temperature and not unit.is_difference and (size is None or size >= COLDEST_READING):
            values[2] += 1
        is_slope = power == -1 and unit.dimensions not in _ENTROPIES and not unit.is_open
        return cls(
            values,
            has_kelvin=not unit.is_difference,
            is_linear=is_temperature,
            coefficient=unit if is_slope or (power < 0 and unit.is_difference) else None,
        )

    @property
    def movements(self) -> Array:
        """How far it moves with the zero point, in each of the two moved trials."""
        moved = self.values[1:] - self.values[0]
        return np.where(abs(moved) <= 1e-11 * abs(self.values[0]), 0, moved)

    def moves_by(self, amount: float) -> Array:
        return np.asarray(abs(self.movements - amount) <= 1e-9 * amount)

    @property
    def moves(self) -> bool:
        return bool(self.readings) and not self.moves_by(0).any()

    @property
    def is_overcounted(self) -> bool:
        return self.is_linear and self.movements.min() > 1.5


def combined(
    operation: Operation,
    trials: Sequence[Trial],
    constants: Sequence[float | None],
    unit: Unit | None,
    node: str,
) -> Trial:
    """The trial of one operation, whose result has this unit."""
    with np.errstate(all="ignore"):
        values = np.asarray(operation.numpy(*(trial.values for trial in trials)), float)
    if not np.isfinite(values).all():  # the trial values have left a function's domain
        values = 2 + math.e / 7 * np.arange(3) * any(trial.moves for trial in trials)
    power = unit.dimensions.power("[temperature]") if unit else 0
    is_temperature = unit is not None and unit.dimensions == TEMPERATURE
    is_linear = is_temperature and _keeps_linear(operation, trials, constants)
    if not is_linear and any(trial.is_sum and trial.is_overcounted for trial in trials):
        raise _counted_twice(node)
    factors = trials[:1] if operation is functions.DIVIDE else trials
    coefficient = next((own.coefficient for own in factors if own.coefficient), None)
    doubted = max(trials, key=lambda trial: (trial.is_refused, bool(trial.doubt)))
    result = Trial(
        values,
        frozenset().union(*(trial.readings for trial in trials)),
        has_kelvin=bool(power) and any(trial.has_kelvin for trial in trials),
        is_linear=is_linear,
        is_sum=is_linear and (operation in _SUMS or any(trial.is_sum for trial in trials)),
        coefficient=coefficient if power < 0 else None,
        doubt=doubted.doubt,
        is_refused=doubted.is_refused,
    )
    # The trial values pick one branch of a choice, and say nothing of the other.
    is_choice = operation is functions.CHOOSE or operation in _SELECTIONS
    if not is_choice and _is_settled(result, is_temperature, operation, trials):
        return replace(result, doubt="", is_refused=False)
    return result if result.is_refused else _doubted(result, operation, trials, constants, unit)


def _keeps_linear(
    operation: Operation, trials: Sequence[Trial], constants: Sequence[float | None]
) -> bool:
    if operation in _PRODUCTS:
        by_exact_factor = trials[0].is_linear and constants[1] is not None
        return by_exact_factor or (trials[1].is_linear and constants[0] is not None)
    return operation in (*_SUMS, functions.NEGATE) and all(trial.is_linear for trial in trials)


def _is_settled(
    result: Trial, is_temperature: bool, operation: Operation, trials: Sequence[Trial]
) -> bool:
    """Whether the zero point has cancelled, as in h*T1 - h*T2 or in a weighted mean."""
    if operation not in (*_SUMS, *_PRODUCTS):
        return False
    cancels = any(trial.moves for trial in trials) and not result.moves
    return cancels or (is_temperature and bool(result.moves_by(1).any()))


def _doubted(
    result: Trial,
    operation: Operation,
    trials: Sequence[Trial],
    constants: Sequence[float | None],
    unit: Unit | None,
) -> Trial:
    """The result, with any doubt that this very operation raises."""
    pairs = [(0, 1), (1, 0)] if len(trials) == 2 else []
    for place, other_place in pairs:
        own, other = trials[place], trials[other_place]
        if not own.moves:
            continue
        name = repr(min(own.readings))
        # In Ea/R/T and the like, a quotient wants the absolute temperature.
        if operation is functions.MULTIPLY and (per_degree := other.coefficient):
            return replace(
                result,
                doubt=f"multiplies the temperature {name} by a coefficient in {per_degree}",
                is_refused=per_degree.is_difference and per_degree.dimensions not in _ENTROPIES,
            )
        if operation in _SELECTIONS and constants[other_place] == 0 and own.moves_by(1).all():
            return replace(result, doubt=f"compares the temperature {name} with a bare 0")
        is_offset = operation is functions.ADD or not other.readings
        is_scaled = not (own.moves_by(1).any() or own.has_kelvin or own.readings & other.readings)
        is_line = operation in _SUMS and is_offset and is_scaled and not own.is_linear
        if is_line and unit and unit.dimensions == TEMPERATURE and not result.doubt:
            return replace(result, doubt=f"adds an offset to a multiple of the temperature {name}")
    return result


def result_unit(dimensions: Dimensions, trial: Trial, node: str) -> Unit:
    """The SI unit of a formula's result, marked with what its temperatures stand for."""
    if trial.is_overcounted or (
        trial.is_sum and not trial.has_kelvin and trial.movements[0] < -0.5
    ):
        raise _counted_twice(node)
    if trial.doubt:
        finding = f"{node!r} {trial.doubt}, where it matters which zero point is meant."
        if trial.is_refused:
            raise SympropError(f"{finding} {_BOTH_WAYS}")
        warn(SympropWarning, f"{finding} It is taken in kelvin. {_BOTH_WAYS}", names=(node,))
    unit = Unit(dimensions.si_text(), dimensions)
    power = dimensions.power("[temperature]")
    if not power:
        return unit
    if dimensions == TEMPERATURE:
        # A temperature in kelvin less a reading can only be a difference.
        if trial.moves_by(0)[1] and (not trial.has_kelvin or trial.movements[0] < 0):
            return replace(unit, is_difference=True)
        is_reading = trial.moves and trial.moves_by(1)[0]
        cancels = trial.is_sum and not trial.readings and trial.moves_by(0).all()
        return replace(
            unit,
            from_scale=bool(is_reading),
            is_open=not is_reading,
            is_kelvin_difference=bool(cancels),
        )
    if power < 0:  # only a coefficient that was given stays one; 1/(T1 - T2) is none
        given = trial.coefficient
        return replace(unit, is_difference=bool(given and given.is_difference), is_open=not given)
    if trial.moves:
        return replace(unit, from_scale=True)
    return replace(unit, is_difference=not trial.has_kelvin)


def _counted_twice(node: str) -> SympropError:
    return SympropError(
        f"{node!r} adds or multiplies temperatures in degC or degF, which would count their zero "
        "point more than once. Give a correction or a difference in 'delta_degC' or 'K', and "
        f"write a mean as a + (b - a)/2, or in a formula as (a + b)/2. {HANDBOOK_LAWS}"
    )


def check_name_of_difference(name: str, unit: Unit, enters_formula: bool) -> None:
    """A formula would add the zero point. A fit takes the number as it is, so it gets a warning."""
    if unit.offset and _NAME_OF_DIFFERENCE.fullmatch(name):
        message = (
            f"{name!r} is named like a difference, but {unit} makes it a temperature, so that 0 "
            f"stands for {unit.offset:.5g} K. Give a difference in 'delta_degC', 'delta_degF' or "
            "'K'. If it is a temperature, rename it."
        )
        if enters_formula:
            raise SympropError(message)
        warn(SympropWarning, message, names=(name,))


def converted(unit: Unit, target: Unit, what: str) -> tuple[Unit, Conversion]:
    """The unit of a result that is asked for in `target`, and the conversion to it."""
    conversion = unit.to(target, what)
    if unit.is_reading and target.is_difference and unit.dimensions == TEMPERATURE:
        raise SympropError(
            f"{what} is a temperature, and {target} is for differences. Convert it to 'degC' or "
            "'K', or subtract a reference temperature first."
        )
    if target.offset and unit.is_kelvin_difference:
        raise SympropError(
            f"{what} is one value in K less another, so it may be a difference or a temperature. "
            f"For a difference, ask for 'delta_degC' or 'delta_degF' in place of {target.text!r}. "
            "For a temperature, give what is subtracted in 'delta_degC'."
        )
    if target.offset and unit.is_open:
        return target, _ToScale(conversion.scale, conversion.offset, unit.scale, target.text, what)
    if unit.is_difference or target.offset:
        return (target.difference if unit.is_difference else target), conversion
    # Whoever asks for kelvin means the absolute temperature, so a reading is one no more.
    return replace(
        target, is_open=unit.is_open, is_kelvin_difference=unit.is_kelvin_difference
    ), conversion


@dataclass(frozen=True)
class _ToScale(Conversion):
    """To a scale such as Celsius, for a result that may be a difference. Its size tells."""

    kelvin_per_unit: float = 1.0
    target: str = ""
    what: str = ""

    def __call__(self, magnitude: Any) -> Any:
        values = evaluate([magnitude], "numpy")[0] if isinstance(magnitude, Term) else magnitude
        kelvin = np.asarray(values) * self.kelvin_per_unit
        if (kelvin < _COLDEST_USUAL).any():
            low = np.nanmin(kelvin)
            message = (
                f"{self.what} comes to {low:.4g} K, which may be a difference or a temperature of "
                f"{low - 273.15:.5g} degC. For a difference, ask for 'delta_degC' or 'delta_degF' "
                f"in place of {self.target!r}. For a temperature that low, keep 'K'."
            )
            if low < COLDEST_READING:
                raise SympropError(message)
            warn(SympropWarning, message)
        return super().__call__(magnitude)
