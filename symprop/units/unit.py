"""One unit, and the conversion between two."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from symprop.arrays import is_from
from symprop.errors import SympropError, SympropWarning, warn
from symprop.extras import require_extra

MAX_LENGTH = 200
_BASE_UNITS = {
    "[mass]": "kg",
    "[length]": "m",
    "[substance]": "mol",
    "[current]": "A",
    "[temperature]": "K",
    "[luminosity]": "cd",
    "[time]": "s",
}
_NAMED = (
    "N",
    "J",
    "W",
    "Pa",
    "coulomb",
    "V",
    "ohm",
    "farad",
    "J/mol",
    "J/K",
    "J/(mol*K)",
    "J/(kg*K)",
    "Pa*s",
)
_POWER = re.compile(r"(?:\*\*|\^)\s*(?:[-+]?\d{1,2}(?:\.\d+)?|\([-+]?\d{1,2}(?:[./]\d+)?\))")
_TURNS = {"revolutions_per_minute", "revolutions_per_second", "turn"}


@dataclass(frozen=True)
class Dimensions:
    powers: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, powers: Mapping[str, float]) -> Dimensions:
        rounded = {base: round(float(power), 9) for base, power in sorted(powers.items())}
        return cls(tuple((base, power) for base, power in rounded.items() if abs(power) > 1e-8))

    def __mul__(self, other: Dimensions) -> Dimensions:
        powers = dict(self.powers)
        for base, power in other.powers:
            powers[base] = powers.get(base, 0) + power
        return Dimensions.of({base: _snapped(power) for base, power in powers.items()})

    def __pow__(self, exponent: float) -> Dimensions:
        return Dimensions.of({base: _snapped(power * exponent) for base, power in self.powers})

    def si_text(self) -> str:
        for name in _NAMED if len(self.powers) > 1 else ():
            if _read(name).dimensions == self:
                return name
        powers = dict(self.powers)
        above, below = (
            [
                symbol if sign * powers[base] == 1 else f"{symbol}**{sign * powers[base]:.10g}"
                for base, symbol in _BASE_UNITS.items()
                if sign * powers.get(base, 0) > 0
            ]
            for sign in (1, -1)
        )
        divisor = below[0] if len(below) == 1 else f"({'*'.join(below)})"
        return f"{'*'.join(above) or 1}/{divisor}" if below else "*".join(above)


def _snapped(power: float) -> float:
    """Three thirds are one, though each was rounded."""
    return round(power * 12) / 12 if abs(power * 12 - round(power * 12)) < 1e-6 else power


TEMPERATURE = Dimensions((("[temperature]", 1.0),))


@dataclass(frozen=True)
class Unit:
    """A magnitude m stands for scale·m + offset in SI."""

    text: str
    dimensions: Dimensions = Dimensions()
    scale: float = 1.0
    offset: float = 0.0
    # A difference of temperatures, to which no scale's zero point applies.
    is_difference: bool = False

    def __str__(self) -> str:
        return self.text or "no unit"

    @property
    def si(self) -> Unit:
        return Unit(self.dimensions.si_text(), self.dimensions, is_difference=self.is_difference)

    @property
    def difference(self) -> Unit:
        """The unit of this one's uncertainties."""
        return Unit(self.text, self.dimensions, self.scale, is_difference=True)

    def to(self, other: Unit, what: str) -> Conversion:
        if other.dimensions != self.dimensions:
            raise SympropError(
                f"{what} is in {self}, which does not convert to {other}. Correct one of the units."
            )
        shift = 0.0 if self.is_difference or other.is_difference else self.offset - other.offset
        return Conversion(self.scale / other.scale, shift / other.scale)


NO_UNIT = Unit("")


@dataclass(frozen=True)
class Conversion:
    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, magnitude: Any) -> Any:
        """Of numbers, or of a term."""
        scaled = magnitude if self.scale == 1 else magnitude * self.scale
        return scaled + self.offset if self.offset else scaled


def parse_unit(unit: Any, what: str) -> Unit:
    """From text or a pint unit. It warns of text that pint reads otherwise than people do."""
    text = f"{unit:D}".replace(" ", "") if is_from(unit, "pint", "Unit") else unit
    if not isinstance(text, str):
        raise SympropError(f"The unit of {what} is {unit!r:.60}. Give text such as 'kJ/mol'.")
    registry, text = _registry(), text.strip()
    try:
        read = _read(text)
    except Exception as error:  # pint's parser raises a dozen kinds
        reason = (
            str(error).partition("\n")[0] if isinstance(error, ValueError | AttributeError) else ""
        )
        raise SympropError(
            f"The unit {text!r:.80} of {what} cannot be read. {reason[:200]}{'. ' * bool(reason)}"
            "Write it as in 'kJ/mol', 'cm**3', 'm/s**2' or 'degC'."
        ) from None
    parsed = registry.parse_units(text)
    if _multiplies_after_dividing(text):
        read = Unit(f"{parsed:~C}", read.dimensions, read.scale)
        warn(
            SympropWarning,
            f"The unit {text!r} of {what} is read as {read}. Put a divisor of several units in "
            "brackets, as in 'J/(mol*K)'.",
        )
    if _TURNS & {name for name, _ in registry.Quantity(1, parsed).unit_items()}:
        warn(
            SympropWarning,
            f"The unit {text!r} of {what} is read as an angle, with 2π radians to a turn: "
            f"1 {text} is {read.scale:.6g} {read.si.text}. To count turns, use '1/min' or 'Hz'.",
        )
    if text in ("C", "F"):
        warn(
            SympropWarning,
            f"The unit {text!r} of {what} is read as {parsed:D}. For a temperature, write "
            f"'deg{text}'. To hide this warning, write '{parsed:D}'.",
        )
    return read


def split_quantity(value: Any) -> tuple[Any, Unit | None]:
    """A pint quantity's magnitude and unit. Anything else has no unit."""
    if not is_from(value, "pint", "Quantity"):
        return value, None
    text = f"{value.units:~C}"
    try:  # the quantity may come from a registry with other abbreviations
        known = _registry().parse_units(text) == _registry().parse_units(f"{value.units:C}")
    except Exception:
        known = False
    known &= text not in ("C", "F")  # which would draw a warning
    return value.magnitude, parse_unit(text if known else value.units, f"{value!r:.60}")


def _multiplies_after_dividing(text: str) -> bool:
    level = re.sub(r"\s*/\s*|\s+per\s+", "/", re.sub(r"\s*" + _POWER.pattern, "", text))
    while True:
        if re.search(r"/[^()]*[\w°%][\s*·]+[\w°%]", level):
            return True
        level, brackets = re.subn(r"\([^()]*\)", "u", level)
        if not brackets:
            return False


@lru_cache(maxsize=1)
def _registry() -> Any:
    return require_extra("pint", "units").UnitRegistry()


@lru_cache(maxsize=1024)
def _read(text: str) -> Unit:
    bare = _POWER.sub("\0", text)
    # pint would work out 9**9**9.
    if len(text) > MAX_LENGTH or re.search(r"\*\*|\^|\0[\s)\d]*[\0\d]", bare):
        raise ValueError(f"It may have {MAX_LENGTH} characters, and powers below 100")
    registry = _registry()
    unit = registry.parse_units(text)
    zero, one, two = (registry.Quantity(float(m), unit).to_base_units().magnitude for m in range(3))
    if not math.isclose(two - one, one - zero, rel_tol=1e-9) or not 0 < one - zero < math.inf:
        raise ValueError("Logarithmic units do not convert by a factor, so use a formula")
    step = registry.Quantity(1.0, unit) - registry.Quantity(0.0, unit)
    dimensions = Dimensions.of(unit.dimensionality)
    if not {base for base, _ in dimensions.powers} <= _BASE_UNITS.keys():
        raise ValueError("It has no form in SI")
    return Unit(
        text if unit != registry.dimensionless else "",
        dimensions,
        float(step.to_base_units().magnitude),
        float(zero),
        is_difference=dimensions == TEMPERATURE and str(unit).startswith("delta_"),
    )
