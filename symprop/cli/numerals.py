"""Numbers in the cells of a table, with either decimal mark."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from symprop.arrays import Array

MISSING = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"})
# A numeral within a cell such as 1,5 ± 0,2.
NUMERAL = re.compile(r"[0-9][0-9.,]*[0-9]|[0-9]")

_GROUPED = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?P<by>[{other} '’])[0-9]{{3}}(?:(?P=by)[0-9]{{3}})*)"
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_SPELLINGS = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})


class TypedNumber(str):
    """The text of a workbook's numeric cell. It says nothing of how its text cells are written."""


class Unreadable(str):
    """A workbook's numeric cell whose number is unknown. It is an error only if it is used."""

    problem: str

    def __new__(cls, text: object, problem: str) -> Self:
        cell = super().__new__(cls, text)
        cell.problem = problem
        return cell


def plain_numbers(cells: Sequence[str], mark: str, missing: Iterable[str]) -> Array | None:
    """A whole column at once, if it has only gaps, and numbers with no other mark than this."""
    text = "\n".join(cells)
    if not (has_only_numerals(text, mark) and all(cells)):
        gaps = {form(word): "nan" for word in missing for form in (str, str.upper)}
        cells = [gaps.get(cell, cell) for cell in cells]
        if not has_only_numerals(text := "\n".join(cells), f"{mark}na"):
            return None
    with suppress(ValueError):
        values = np.array(text.replace(",", ".").split("\n") if "," in text else cells, float)
        return values if len(values) == len(cells) and not np.isinf(values).any() else None
    return None


def has_only_numerals(text: str, marks: str) -> bool:
    return not text.encode(errors="replace").translate(None, f"-+0123456789eE\n{marks}".encode())


def number(cell: str, mark: str) -> float | None:
    """None for anything that is no number with this decimal mark."""
    mark = "." if isinstance(cell, TypedNumber) else mark
    cell = cell if cell.isascii() else cell.translate(_SPELLINGS)
    if not (match := _GROUPED[mark].fullmatch(cell)):
        return None
    return float((cell.replace(match["by"], "") if match["by"] else cell).replace(",", "."))


def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def starts_as_number(cell: str) -> bool:
    """Whether it is a number, or a value such as 1.23(4)."""
    return isinstance(cell, Unreadable) or bool(re.match(r"[-+−(]?[.,]?[0-9](?!/[^\W\d])", cell))


def _numerals(cell: str) -> list[str]:
    if isinstance(cell, TypedNumber) or not ("." in cell or "," in cell):
        return []
    return [cell] if is_number(cell) else NUMERAL.findall(cell) * starts_as_number(cell)


def mark_shown(cells: Iterable[str]) -> str | None:
    """The first decimal mark that a cell proves. 1,234 proves neither."""
    for cell in cells:
        for numeral in _numerals(cell):
            possible = [mark for mark in ".," if number(numeral, mark) is not None]
            if len(possible) == 1:
                return possible[0]
    return None


def is_ambiguous(cell: str, marks: str) -> bool:
    """Whether one of these marks in the cell may be a decimal mark or a thousands separator."""
    return any(
        mark in numeral and None not in (number(numeral, "."), number(numeral, ","))
        for numeral in _numerals(cell)
        for mark in marks
    )
