"""Tables as people save them."""

from __future__ import annotations

import csv
import io
import itertools
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from symprop.arrays import Array
from symprop.cli.numerals import MISSING, is_ambiguous, marks_shown, number
from symprop.cli.text import read_text
from symprop.errors import SympropError, listing, suggestion

MAX_BYTES = 200_000_000
MOST_ROWS_ABOVE_HEADER = 200
_DELIMITERS = ",;\t|"
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


def _folded(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


class Sheet:
    """The header is the row that holds the most `wanted` names, under any of the separators."""

    def __init__(self, path: str, wanted: Sequence[str], decimal: str | None = None) -> None:
        self.path, self._wanted, self._decimal = path, wanted, decimal
        self._text = read_text(path, MAX_BYTES, "Use the Python interface with a Dask frame.")
        self._header_line, self._delimiter, self.header = self._find_header()
        while not self.header[-1]:
            self.header.pop()
        first: dict[str, int] = {}
        for column, name in enumerate(self.header):
            if name and first.setdefault(name, column) != column:
                self._fail(self._header_line, column, f"the header repeats {name!r}. Rename one")
        self._lines: list[int] = []
        self._rows: list[list[str]] = []
        for line, cells in self._records(self._delimiter, strict=True):
            if line > self._header_line and not self._is_comment(cells):
                self._lines.append(line)
                self._rows.append(self._as_wide_as_header(line, cells))
        if not self._rows:
            self._fail(self._header_line, 0, "there are no rows below the header. Add data")
        for column, cell in enumerate(self._rows[-1]):
            if cell.casefold().rstrip(":") in _SUMMARIES and not any(self._rows[-1][:column]):
                self._fail(self._lines[-1], column, f"{cell!r} starts a summary row. Delete it")

    def _records(self, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
        stream = io.StringIO(self._text, newline="")
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    if strict and reader.line_num > line and self._swallows_rows(cells):
                        self._fail(line, 0, "a quotation mark is not closed. Close or remove it")
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                self._fail(line, 0, f"{error}. Check the quotation marks")

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Whether a cell's further lines look like rows of the table."""
        lines = [line for cell in cells for line in cell.splitlines()[1:]]
        return any(line.count(self._delimiter) == len(self.header) - 1 > 0 for line in lines)

    def _find_header(self) -> tuple[int, str, list[str]]:
        wanted = {_folded(name) for name in self._wanted}
        candidates = [
            (line, delimiter, cells)
            for delimiter in _DELIMITERS
            for line, cells in itertools.islice(
                self._records(delimiter, strict=False), MOST_ROWS_ABOVE_HEADER
            )
        ]
        if not candidates:
            raise SympropError(f"{self.path} is empty. It needs a header, and rows below it.")

        def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
            line, _, cells = candidate
            words = [c for c in cells if number(c, ".") is None and number(c, ",") is None]
            return len(wanted & {_folded(cell) for cell in cells}), len(words), -line

        return max(candidates, key=merit)

    def _is_comment(self, cells: list[str]) -> bool:
        is_row = len(cells) >= len(self.header) > 1 or cells[0].casefold() in MISSING
        return cells[0].startswith("# ") and not is_row

    def _as_wide_as_header(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.header)
        if len(cells) < width or any(cells[width:]):
            self._fail(
                line,
                min(len(cells), width),
                f"the row has {len(cells)} cells, and the header has {width}. Fill or delete it; "
                "with decimal commas, separate the columns by semicolons",
            )
        return cells[:width]

    def _fail(self, line: int, column: int, problem: str) -> NoReturn:
        raise SympropError(f"{self.path}, line {line}, column {column + 1}: {problem}.")

    def find(self, name: str, taken: Collection[str] = ()) -> int | None:
        """The column of that name, or else the only one that differs in case or spacing."""
        if name in self.header:
            return self.header.index(name)
        alike = [
            column
            for column, title in enumerate(self.header)
            if _folded(title) == _folded(name) and title not in taken
        ]
        rivals = [other for other in taken if _folded(other) == _folded(name) and other != name]
        if len(alike) > 1 or (alike and any(rival not in self.header for rival in rivals)):
            self._fail(
                self._header_line,
                alike[0],
                f"it is unclear whether {self.header[alike[0]]!r} means {name!r}. Spell it so",
            )
        return alike[0] if alike else None

    def require(self, name: str, taken: Collection[str]) -> int:
        column = self.find(name, taken)
        if column is None:
            unused = [title for title in self.header if title not in taken]
            raise SympropError(
                f"{self.path}, line {self._header_line}: the header {listing(self.header)} has no "
                f"column {name!r}. {suggestion(name, unused) if unused else ''} Rename a column, "
                f"or give {name}=... a value."
            )
        return column

    def numbers(self, column: int) -> Array:
        cells = [row[column] for row in self._rows]
        mark = self._decimal_mark(column, cells)
        values = [number(cell, mark) for cell in cells]
        if None in values:
            row = values.index(None)
            self._fail(
                self._lines[row],
                column,
                f"{cells[row]!r:.60} under {self.header[column]!r} is no number with the decimal "
                f"mark {mark!r}. Correct it, or leave it empty",
            )
        return np.array(values)

    def values(self, column: int) -> Any:
        """Numbers if the column holds nothing else, and otherwise text, with None where empty."""
        try:
            return self.numbers(column)
        except SympropError:
            return np.array([row[column] or None for row in self._rows], dtype=object)

    def text(self, column: int) -> list[str]:
        return [row[column] for row in self._rows]

    def _decimal_mark(self, column: int, cells: list[str]) -> str:
        if self._decimal:
            return self._decimal
        # With semicolons, 1.234 may be a thousand and more. Otherwise only 1,234 is in doubt.
        marks = ".," if self._delimiter == ";" else ","
        doubtful = [row for row, cell in enumerate(cells) if any(mark in cell for mark in marks)]
        shown = marks_shown(cells) if doubtful else {"."}
        if len(shown) > 1:  # the first one decides, and the other is then reported where it stands
            return next(own for cell in cells if (own := marks_shown([cell]))).pop()
        shown = shown or marks_shown(cell for row in self._rows for cell in row)
        for row in doubtful if len(shown) != 1 else ():
            if is_ambiguous(cells[row]):
                self._fail(
                    self._lines[row],
                    column,
                    f"{cells[row]!r} may have a decimal mark or a thousands separator. "
                    "Say which with --decimal . or --decimal ,",
                )
        return min(shown, default=".")
