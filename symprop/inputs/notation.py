"""The one reader of values as people write them: 1.23(4), 5 +- 2%, 50.0 ± 0.5 kJ/mol."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any, NamedTuple

from symprop.errors import SympropError
from symprop.inputs.distributions import Normal
from symprop.units.unit import parse_unit

_MOST_CHARACTERS = 300
_DIGITS = r"(?>[0-9]+\.?[0-9]*|\.[0-9]+)"
_EXPONENT = r"(?:[eE][-+]?[0-9]{1,4}+)"
_NUMBER = rf"(?>[-+]?{_DIGITS}{_EXPONENT}?)"
_PLUS_MINUS = r"\s*(?:\+/?-|±)\s*"
_UNIT = r"(?!if\b)(?:[^\W\d]|[°℃℉%‰]|1/|/[^\W\d]|\((?=[^\W\d]))[^±]*?"
_SHARES = {"%": "1e-2", "‰": "1e-3", "ppm": "1e-6", "ppb": "1e-9"}
# A share of the value. In "2 %RH" the sign starts a unit instead.
_SHARE = r"(?P<share>[%‰](?!\s?(?:RH|rh|rH|r\.[HhF]\.|vol|wt|[wvm]/[wvm])\b)|pp[mb](?=\s+\S))"
_TAIL = rf"\s*(?P<unit>{_UNIT})??(?:[\s,]*\(?k\s*=\s*(?P<k>{_DIGITS})\)?)?"
_FORMS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<value>[-+]?{_DIGITS})(?P<power>{_EXPONENT})? ?\((?P<last>{_DIGITS})\)"
        rf"(?P<scale>{_EXPONENT})?+{_TAIL}",
        rf"\(\s*(?P<value>{_NUMBER}){_PLUS_MINUS}(?P<std>{_NUMBER})\s*\)"
        rf"(?P<scale>{_EXPONENT})?+{_TAIL}",
        rf"(?P<value>{_NUMBER}){_PLUS_MINUS}(?P<std>{_NUMBER})\s*{_SHARE}?+{_TAIL}",
        rf"(?P<value>{_NUMBER})\s*(?P<own_unit>(?!/){_UNIT}){_PLUS_MINUS}(?P<std>{_NUMBER}){_TAIL}",
        rf"(?P<value>{_NUMBER})(?:\s+(?!/)(?P<unit>{_UNIT}))?",
    )
]
_TIMES_TEN = re.compile(r"\s*[×x·]\s*10(?:(?:\^|\*\*)([-+]?[0-9]+)|([⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+))")
_SUPERSCRIPTS = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹", "-+0123456789")
_SIZE = rf"{_DIGITS}{_EXPONENT}?%?"
_TWO_SIDED = re.compile(
    rf"{_NUMBER}(?:\s*\(?\+{_SIZE}\s*[/,]\s*-|\s*\(?-{_SIZE}\s*[/,]\s*\+"
    rf"|\s+\(?\+{_SIZE}\s*-|\s+\(?-{_SIZE}\s*\+){_SIZE}\)?(?:\s+{_UNIT})?"
)


class Stated(NamedTuple):
    """A value as it was written. It has a standard uncertainty, a relative one, or neither."""

    value: float
    std: float | None = None
    rel: float | None = None
    unit: str | None = None
    # The coverage factor, where the text gave an expanded uncertainty. `std` is divided by it.
    k: float | None = None

    @property
    def is_exact(self) -> bool:
        return self.std is None and self.rel is None

    def as_input(self, **options: Any) -> Normal:
        if self.k and self.std is not None:
            return Normal(self.value, U=self.std * self.k, k=self.k, unit=self.unit, **options)
        return Normal(self.value, self.std, rel=self.rel, unit=self.unit, **options)


def read_value(text: str, what: str) -> Stated | None:
    """Read text that is wholly a number, with any uncertainty and unit. Otherwise return None.

    `what` names the text in a message, as in "The value of 'x'".
    """
    if len(text) > _MOST_CHARACTERS:
        return None
    text = _TIMES_TEN.sub(
        lambda power: f"e{power[1] or power[2].translate(_SUPERSCRIPTS)}",
        " ".join(text.replace("−", "-").split()),
    )
    if _TWO_SIDED.fullmatch(text):
        raise SympropError(
            f"{what} is {text!r:.80}, which has an uncertainty for each side. Give one standard "
            "uncertainty, as in 5.2+-0.2, or a skewed distribution such as a triangular one. For "
            "arithmetic, put a space after each sign."
        )
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    unit = parts["unit"] and re.sub("^/", "1/", parts["unit"])
    scale = Decimal(f"1{parts.get('scale') or ''}") * Decimal(f"1{parts.get('power') or ''}")
    written = Decimal(parts["value"])
    value = _as_float(written * scale, what)
    if last := parts.get("last"):
        # The digits in brackets count in the value's last place, unless they have a point.
        width = Decimal(last).scaleb(0 if "." in last else int(written.as_tuple().exponent))
    elif parts.get("std"):
        width = Decimal(parts["std"])
    else:
        return Stated(value, unit=unit)
    share, own_unit = parts.get("share"), parts.get("own_unit")
    if own_unit and unit in _SHARES and own_unit not in _SHARES:  # 10 V ± 5 ppm
        share, unit = unit, own_unit
    elif own_unit and unit:  # 5 mm ± 20 µm
        factor = parse_unit(unit, what).difference.to(parse_unit(own_unit, what), what).scale
        scale, unit = Decimal(f"{factor:.15g}"), own_unit
    elif own_unit:
        return None
    elif unit in ("ppm", "ppb") and not (last or share or text.startswith("(")):
        _require_clear_share(text, unit, abs(written) <= width, what)
    k = Decimal(parts["k"] or 1)
    if not k:
        raise SympropError(f"{what} is {text!r:.80}. Give a coverage factor k above zero.")
    stated = Stated(value, unit=unit, k=float(k) if parts["k"] else None)
    if share:
        return stated._replace(rel=_as_float(width * Decimal(_SHARES[share]) / k, what))
    return stated._replace(std=_as_float(width * scale / k, what))


def _require_clear_share(text: str, unit: str, exceeds_value: bool, what: str) -> None:
    """In 400 ± 5 ppm the ppm is a unit, but in 1±5ppm it may be a share of the value."""
    if exceeds_value or f" {unit}" not in text:
        raise SympropError(
            f"{what} is {text!r:.80}, where {unit} may be the unit or a relative uncertainty. "
            f"Write (400+-5) {unit} for the unit, or give the relative uncertainty in %."
        )


def _as_float(number: Decimal, what: str) -> float:
    if number and not 0 < abs(float(number)) < math.inf:
        raise SympropError(f"{what} has {number}, out of the range of float64. Use other units.")
    return float(number)
