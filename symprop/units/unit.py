"""One unit, and the conversion between two."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from symprop.arrays import is_from
from symprop.errors import SympropError, SympropWarning, printable, warn
from symprop.units.spelling import OWN_DIMENSIONS, new_registry, require_one_meaning, respelled

MAX_LENGTH = 200
BASE_UNITS = {
    "[mass]": "kg",
    "[length]": "m",
    "[substance]": "mol",
    "[current]": "A",
    "[temperature]": "K",
    "[luminosity]": "cd",
    "[time]": "s",
    **OWN_DIMENSIONS,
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
# A unit from another registry carries its definition: barrel [0.158987294928 m**3].
_DEFINED = re.compile(r"\S+ \[(?P<scale>(?=[0.]*[1-9])\d+\.?\d*(?:e[-+]\d\d)?) (?P<si>[^\[]*)\]")
_SHARE = re.compile(r"[%‰]|percent|permille|pp[mbt]")
_TURNS = {"revolutions_per_minute", "revolutions_per_second", "turn"}
_RPM = re.compile(r"\b(?:rp[ms]|revolutions?)(?:\b|_)")
_ANGLE_RATE = re.compile(rf"{_RPM.pattern}|(?:\b(?:m?rad(?:ian)?|deg(?:ree)?|turn)s?|°)\s*/")
_COUNT_RATE = re.compile(r"Hz|hertz|^1?\s*/\s*min")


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

    def power(self, base: str) -> float:
        return dict(self.powers).get(base, 0.0)

    def si_text(self) -> str:
        for name in _NAMED if len(self.powers) > 1 else ():
            if _read(name).dimensions == self:
                return name
        powers = dict(self.powers)
        above, below = (
            [
                symbol if sign * powers[base] == 1 else f"{symbol}**{sign * powers[base]:.10g}"
                for base, symbol in BASE_UNITS.items()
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
    """A magnitude m stands for scale·m + offset in SI.

    The last four fields say what a temperature in the unit stands for. `temperature.py` has the
    rule that they serve.
    """

    text: str
    dimensions: Dimensions = Dimensions()
    scale: float = 1.0
    offset: float = 0.0
    # Its temperatures are differences, to which no scale's zero point applies: delta_degC, and
    # also the degrees within degC/min or 1/degC.
    is_difference: bool = False
    # It is in kelvin, but was computed from readings on a scale such as Celsius.
    from_scale: bool = field(default=False, compare=False)
    # It was computed, and nothing shows whether it is a temperature or a difference.
    is_open: bool = field(default=False, compare=False)
    # It is one value in kelvin less another, which is a difference if both are temperatures.
    is_kelvin_difference: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return self.text or "no unit"

    @property
    def difference(self) -> Unit:
        """The unit of this one's uncertainties."""
        return Unit(self.text, self.dimensions, self.scale, is_difference=True)

    @property
    def is_reading(self) -> bool:
        """Whether it is a temperature read on a scale such as Celsius, or a multiple of one."""
        return bool(self.offset) or self.from_scale

    @property
    def is_share(self) -> bool:
        """Whether it is percent, ppm or the like."""
        return not self.dimensions.powers and bool(_SHARE.search(self.text))

    @property
    def counts_revolutions(self) -> bool:
        return bool(_RPM.search(self.text))

    def to(self, other: Unit, what: str) -> Conversion:
        if other.dimensions != self.dimensions:
            raise SympropError(
                f"{what} is in {self}, which does not convert to {other}. Correct one of the units."
            )
        for angles, counts in (self.text, other.text), (other.text, self.text):
            if (
                _ANGLE_RATE.search(angles)
                and _COUNT_RATE.search(counts)
                and not _ANGLE_RATE.search(counts)
            ):
                raise SympropError(
                    f"{what} is in {self}, and its conversion to {other} may or may not need 2π. "
                    "To count turns, keep to 'Hz' and '1/min'. For an angle, keep to 'rad/s' and "
                    "'rpm'. From one to the other, write omega = 2*pi*f."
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


class ToSI(Conversion):
    """From a name's own unit, for a formula."""


@dataclass(frozen=True)
class InUnit:
    """Numbers with a unit that has been read already. It is taken wherever a quantity is."""

    magnitude: Any
    unit: Unit


class MissingUnit(SympropError):
    """A plain column in a model that has units. `finding` leaves out the advice for Python."""

    def __init__(self, name: str) -> None:
        finding = f"The data for {name!r} has no unit, but the model has units."
        super().__init__(
            f"{finding} Pass a pint quantity, or declare it: model.with_units({{{name!r}: 'K'}}), "
            "with '' for a pure number."
        )
        self.finding, self.name = printable(finding), name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)


def parse_unit(unit: Any, what: str) -> Unit:
    """From text or a pint unit. It warns of text that pint reads otherwise than people do."""
    if isinstance(unit, Unit):  # its text would not tell a difference in degC from a temperature
        return unit
    if is_from(unit, "pint", "Unit"):
        return _of_pint(unit, what, "D")
    if not isinstance(unit, str):
        raise SympropError(f"The unit of {what} is {unit!r:.60}. Give text such as 'kJ/mol'.")
    registry, text = _registry(), unit.strip()
    try:
        read = _read(text)
    except Exception as error:  # pint's parser raises a dozen kinds
        raise _unreadable(text, what, error) from None
    if _DEFINED.fullmatch(text):
        return read
    parsed = registry.parse_units(text)
    if _multiplies_after_dividing(respelled(text)):
        read = replace(read, text=f"{parsed:~C}")
        warn(
            SympropWarning,
            f"The unit {text!r} of {what} is read as {read}. Put a divisor of several units in "
            "brackets, as in 'J/(mol*K)'.",
        )
    if _TURNS & {name for name, _ in registry.Quantity(1, parsed).unit_items()}:
        warn(
            SympropWarning,
            f"The unit {text!r} of {what} is read as an angle, with 2π radians to a turn: "
            f"1 {text} is {read.scale:.6g} {read.dimensions.si_text()}. To count turns, "
            "use '1/min' or 'Hz'.",
        )
    if text in ("C", "F"):
        warn(
            SympropWarning,
            f"The unit {text!r} of {what} is read as {parsed:D}. For a temperature, write "
            f"'deg{text}'. To hide this warning, write '{parsed:D}'.",
        )
    return read


def _unreadable(text: str, what: str, error: Exception) -> SympropError:
    has_reason = isinstance(error, ValueError | AttributeError)
    reason = str(error).partition("\n")[0][:200] if has_reason else ""
    return SympropError(
        f"The unit {text!r:.80} of {what} cannot be read. {reason}{'. ' * bool(reason)}"
        "Write it as in 'kJ/mol', 'cm**3', 'm/s**2' or 'degC'."
    )


def split_quantity(value: Any) -> tuple[Any, Unit | None]:
    """The magnitude and unit of a pint quantity or pint-pandas column. Else there is no unit."""
    if isinstance(value, InUnit):
        return value.magnitude, value.unit
    if is_from(getattr(value, "dtype", None), "pint_pandas", "PintType"):
        magnitude = value.pint.magnitude if hasattr(value, "pint") else value.quantity.magnitude
        return magnitude, _of_pint(value.dtype.units, "a column", "~C")
    if not is_from(value, "pint", "Quantity"):
        return value, None
    return value.magnitude, _of_pint(value.units, "a quantity", "~C")


def _of_pint(unit: Any, what: str, style: str) -> Unit:
    """A unit as its own registry defines it, under a text that means the same to ours."""
    names = [format(unit, form).replace(" ", "") for form in (style, "C")]
    try:
        own = _measured(unit, names[0])
    except Exception as error:
        raise _unreadable(names[1], what, error) from None
    for text in names:
        with suppress(Exception):
            ours = _read(text)
            is_same = math.isclose(ours.scale, own.scale) and math.isclose(ours.offset, own.offset)
            if is_same and ours.dimensions == own.dimensions and text not in ("C", "F"):
                break
    else:
        if own.offset:
            raise _unreadable(names[1], what, ValueError("Convert it to kelvin first"))
        text = f"{names[0]} [{own.scale!r} {own.dimensions.si_text()}]"
    return parse_unit(text, what)


def spellings_as_first(texts: Iterable[str]) -> dict[str, str]:
    """For each unit's text, the first that names the same unit. A difference goes by its scale."""
    first: dict[str, str] = {}
    spelt = {}
    for text in sorted(filter(None, texts), key=lambda text: "delta" in text or "Δ" in text):
        with suppress(Exception):  # a unit from another registry has one spelling
            if not _read(text).is_share:  # wt% is no vol%
                name = f"{_registry().parse_units(text):D}".replace("delta_", "")
                spelt[text] = first.setdefault(name, text)
    return spelt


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
    return new_registry()


@lru_cache(maxsize=1024)
def _read(text: str) -> Unit:
    if len(text) <= MAX_LENGTH and (defined := _DEFINED.fullmatch(text)):
        return Unit(text, _read(defined["si"]).dimensions, float(defined["scale"]))
    too_large = ValueError(f"It may have {MAX_LENGTH} characters, and powers below 100")
    if len(text) > MAX_LENGTH or _may_be_tower(text):
        raise too_large
    require_one_meaning(text)
    unit = _registry().parse_units(text)
    if any(abs(power) >= 100 for _, power in _registry().Quantity(1, unit).unit_items()):
        raise too_large
    return _measured(unit, text)


def _may_be_tower(text: str) -> bool:
    """Whether a number may be raised twice, as in 9**9**9, which pint would work out exactly."""
    from pint.util import string_preprocessor

    # As pint will read it, with one mark for each small power.
    marked, powers = _POWER.subn("\0", string_preprocessor(respelled(text)))
    has_factor = re.search(r"(?<![\w.])\d\w*(?!\w|\s*/[^/])", marked)
    return bool(re.search(r"\*\*|\0\s*[\0\d]", marked) or (powers > 1 and has_factor))


def _measured(unit: Any, text: str) -> Unit:
    """The size of a pint unit, by the registry that it belongs to."""
    quantity = unit._REGISTRY.Quantity
    dimensions = Dimensions.of(unit.dimensionality)
    if not {base for base, _ in dimensions.powers} <= BASE_UNITS.keys():
        raise ValueError("It has no form in SI")

    def in_si(amount: Any) -> float:
        # The root units are SI's, but for the gram, whichever system the registry prefers.
        return float(amount.to_root_units().magnitude / 1000.0 ** dimensions.power("[mass]"))

    zero, one, two = (in_si(quantity(float(magnitude), unit)) for magnitude in range(3))
    if not math.isclose(two - one, one - zero, rel_tol=1e-9) or not 0 < one - zero < math.inf:
        raise ValueError("Logarithmic units do not convert by a factor, so use a formula")
    names = [name for name, _ in quantity(1, unit).unit_items()]
    # Within a compound unit, pint turns degC into delta_degC.
    has_degrees = any(name.startswith("delta_") for name in names)
    return Unit(
        text if names else "",
        dimensions,
        in_si(quantity(1.0, unit) - quantity(0.0, unit)),
        zero,
        is_difference=has_degrees and bool(dimensions.power("[temperature]")),
    )
