"""Values as people write them: 1.23(4), 5 +- 2%, 50.0 ± 0.5 kJ/mol."""

import re
from decimal import Decimal
from typing import Any

from symprop.arrays import as_floats
from symprop.core.formula.formula import NAME_PATTERN
from symprop.errors import SympropError
from symprop.inputs.distributions import Normal
from symprop.nodes.values import ConstantNode
from symprop.units.unit import parse_unit

_DIGITS = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_EXPONENT = r"(?:[eE][-+]?[0-9]{1,4})"
_NUMBER = rf"[-+]?{_DIGITS}{_EXPONENT}?"
_PLUS_MINUS = r"\s*(?:\+/?-|±)\s*"
_UNIT = r"(?P<unit>(?!if\b)(?:[^\W\d]|[°%]|1/|/[^\W\d]).*)"
_FORMS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<value>[-+]?{_DIGITS})(?P<power>{_EXPONENT})?\((?P<last>{_DIGITS})\)"
        rf"(?P<scale>{_EXPONENT})?\s*{_UNIT}?",
        rf"\(\s*(?P<value>{_NUMBER}){_PLUS_MINUS}(?P<std>{_NUMBER})\s*\)"
        rf"(?P<scale>{_EXPONENT})?\s*{_UNIT}?",
        rf"(?P<value>(?>{_NUMBER})){_PLUS_MINUS}(?P<std>(?>{_NUMBER}))\s*(?P<percent>%)?+\s*{_UNIT}?",
        rf"(?P<value>{_NUMBER})(?:\s+(?!/){_UNIT})?",
    )
]
_ASSIGNMENT = re.compile(rf"\s*(?:(?P<name>{NAME_PATTERN})|`(?P<quoted>[^`]+)`)\s*=(?P<text>.*)")
_HAS_UNCERTAINTY = re.compile(r"±|\+/-|\+-\s*[\d.]")
_MOST_CHARACTERS = 300


def parse_value(name: str, text: str, **options: Any) -> Any:
    """A distribution, an exact constant, or None if the text is no value but a formula."""
    text = text.strip().replace("−", "-")
    forms = _FORMS if len(text) <= _MOST_CHARACTERS else []
    match = next(filter(None, (form.fullmatch(text) for form in forms)), None)
    if match is None:
        if _HAS_UNCERTAINTY.search(text):  # as a formula, x+-0.1 would be x - 0.1
            raise SympropError(
                f"The value of {name!r} is {text!r:.80}, which cannot be read. Write it as "
                "1.23(4), 1.23+-0.04 or 1.23+-3%, with numbers only, a decimal point, and any unit "
                "last. In a formula, write a minus in place of +-."
            )
        return None
    parts = match.groupdict()
    unit = parts["unit"] and re.sub("^/", "1/", parts["unit"])
    scale = Decimal(f"1{parts.get('scale') or ''}") * Decimal(f"1{parts.get('power') or ''}")
    value = Decimal(parts["value"])
    if parts.get("percent"):
        relative = _as_float(name, Decimal(parts["std"]) / 100)
        return Normal(_as_float(name, value), rel=relative, unit=unit, **options)
    if last := parts.get("last"):
        # The digits in brackets count in the value's last place, unless they have a point.
        std = Decimal(last).scaleb(0 if "." in last else int(value.as_tuple().exponent))
    elif parts.get("std"):
        std = Decimal(parts["std"])
    else:
        exact = as_floats(_as_float(name, value), name)
        return ConstantNode(exact, unit=parse_unit(unit, repr(name)) if unit else None)
    return Normal(
        _as_float(name, value * scale), _as_float(name, std * scale), unit=unit, **options
    )


def _as_float(name: str, number: Decimal) -> float:
    if number and not 0 < abs(float(number)) < float("inf"):
        raise SympropError(f"{name!r} has {number}, out of the range of float64. Use other units.")
    return float(number)


def parse_definitions(
    arguments: list[str], aleatoric: list[str]
) -> tuple[list[str], dict[str, Any]]:
    """Command-line arguments as equations and as values."""
    equations: list[str] = []
    values: dict[str, Any] = {}
    for argument in arguments:
        match = _ASSIGNMENT.fullmatch(argument)
        name = match and (match["name"] or match["quoted"])
        kind = "aleatoric" if name in aleatoric else "epistemic"
        value = parse_value(name, match["text"], kind=kind) if match and name else None
        if not name or value is None:
            equations.append(argument)
        elif values.setdefault(name, value) is not value:
            raise SympropError(f"{name!r} is given two values. Keep one.")
    return equations, values
