"""Numbers in the cells of a table, with either decimal mark."""

import math
import re
from collections.abc import Iterable

MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}

_GROUPED = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?P<by>[{other} '’])[0-9]{{3}}(?:(?P=by)[0-9]{{3}})*)"
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_SPELLINGS = str.maketrans({"−": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " "})


def number(cell: str, mark: str) -> float | None:
    """NaN for a missing value, and None for anything that is no number with this decimal mark."""
    if cell.casefold() in MISSING:
        return math.nan
    cell = cell if cell.isascii() else cell.translate(_SPELLINGS)
    if not (match := _GROUPED[mark].fullmatch(cell)):
        return None
    return float((cell.replace(match["by"], "") if match["by"] else cell).replace(",", "."))


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves. 1,234 proves neither."""
    shown: set[str] = set()
    for cell in cells:
        for mark, other in (".,", ",."):
            if mark in cell and mark not in shown and number(cell, other) is None:
                shown.update(mark * (number(cell, mark) is not None))
    return shown


def is_ambiguous(cell: str) -> bool:
    readings = number(cell, "."), number(cell, ",")
    return None not in readings and readings[0] != readings[1] and cell.casefold() not in MISSING
