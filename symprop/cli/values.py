"""The definitions that arguments and model files hold: values, and equations."""

import re
from typing import Any

from symprop.core.formula.formula import NAME_PATTERN
from symprop.errors import SympropError
from symprop.inputs.notation import read_value
from symprop.nodes.text import exact_node

_ASSIGNMENT = re.compile(rf"\s*(?:(?P<name>{NAME_PATTERN})|`(?P<quoted>[^`]+)`)\s*=(?P<text>[^;]*)")
_UP_AND_DOWN = re.compile(r"-?[\d.]+(?:\+[\d.]+-|-[\d.]+\+)[\d.]+")
_PAIR = re.compile(r"\(\s*[-+\d.eE]+\s*,\s*[-+\d.eE]+\s*\)")
_HAS_UNCERTAINTY = re.compile(r"±|\+/-|\+-\s*[\d.]")


def parse_value(name: str, text: str, **options: Any) -> Any:
    """A distribution, an exact constant, or None if the text is no value but a formula."""
    stated = read_value(text, f"The value of {name!r}")
    if stated is not None:
        return exact_node(name, stated) if stated.is_exact else stated.as_input(**options)
    if _HAS_UNCERTAINTY.search(text):  # as a formula, x+-0.1 would be x - 0.1
        raise SympropError(
            f"The value of {name!r} is {text.strip()!r:.80}, which cannot be read. Write it as "
            "1.23(4), 1.23+-0.04 or 1.23+-3%, with numbers only, a decimal point, and any unit "
            "last. In a formula, write a minus in place of +-."
        )
    if _PAIR.fullmatch(text.strip()):
        raise SympropError(
            f"The value of {name!r}, {text.strip():.80}, may be two rows, or a number with its "
            "uncertainty. Write an uncertainty as in 5+-0.1, and rows as in [5, 0.1]."
        )
    if _UP_AND_DOWN.fullmatch(text.strip()):
        raise SympropError(
            f"The value of {name!r}, {text.strip():.80}, may be arithmetic, or a number with its "
            "uncertainty. Write an uncertainty as in 5.2+-0.2, and arithmetic with spaces."
        )
    return None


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
