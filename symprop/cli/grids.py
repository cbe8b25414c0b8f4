"""A file as numbered rows of text cells, whether it is delimited text or a workbook."""

from __future__ import annotations

import csv
import io
import itertools
import re
import sys
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from symprop.cli.numerals import TypedNumber, Unreadable
from symprop.cli.text import decoded, read_bytes
from symprop.errors import SympropError, listing, suggestion
from symprop.extras import require_extra

MAX_BYTES = 200_000_000
MAX_WORKBOOK_CELLS = 50_000_000
SPACES = " "
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_TOO_LARGE = "Use the Python interface with a Dask frame."
_OTHER_ENCODING = (
    "Name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as 'CSV UTF-8'."
)
_NOT_CALCULATED = (
    "is among formulas whose results are not stored. Recalculate and save the workbook in a "
    "spreadsheet program"
)
# Between spaces: a quoted cell, or a word with any unit in brackets after it.
_WORD = re.compile(r'"([^"]*)"|([(\[]\S*|\S+(?: [(\[][^\s\d()\[\]][^()\[\]]*[)\]])?)')
# In a number format (ECMA-376, 18.8.31): text that shows as it is, then padding and colours.
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|([°µ‰])|[_*].|\[[^\]]*\]')

Record: TypeAlias = tuple[int, list[str]]  # a line's number, and its cells


class Merged(NamedTuple):
    """Merged cells. Only the first line of the first column holds their value."""

    column: int
    first: int
    last: int


class Grid(ABC):
    """One way to see a file as a table: a sheet, or the text split at one delimiter."""

    name: str
    delimiter = ""
    sheet = ""
    hidden: Sequence[int] = ()  # lines
    merged: Sequence[Merged] = ()
    span = range(1, sys.maxsize)  # the lines to read

    @abstractmethod
    def _all_records(self) -> Iterator[Record]: ...

    def records(self) -> Iterator[Record]:
        """Every row in the span, with its cells stripped. A blank line has no cells."""
        records, span = self._all_records(), self.span
        if span is Grid.span:
            return records
        until_last = itertools.takewhile(lambda record: record[0] < span.stop, records)
        return (record for record in until_last if record[0] in span)

    def fail(self, line: int, column: int, problem: str) -> NoReturn:
        raise SympropError(f"{self.name}, line {line}, column {column + 1}: {problem}.")


class Delimited(Grid):
    def __init__(self, name: str, content: bytes, delimiter: str) -> None:
        """`content` is UTF-8."""
        self.name, self._content, self.delimiter = name, content, delimiter

    def _all_records(self) -> Iterator[Record]:
        lines = io.TextIOWrapper(io.BytesIO(self._content), "utf-8", newline="")
        if self.delimiter == SPACES:
            for line, text in enumerate(lines, 1):
                yield line, [quoted or word for quoted, word in _WORD.findall(text)]
            return
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                stripped = [*map(str.strip, cells)]
                yield line, [] if stripped == [""] else stripped
                line = reader.line_num + 1
        except csv.Error as error:
            self.fail(line, 0, f"{error}. Check the quotation marks")


class Worksheet(Grid):
    def __init__(self, path: str, sheet: Any, results: Any, is_stale: bool) -> None:
        """`sheet` has the formulas and the layout, and `results` the values that were stored."""
        self.name, self.sheet = f"{path}, sheet {sheet.title!r}", sheet.title
        if sheet.max_row * sheet.max_column > MAX_WORKBOOK_CELLS:
            raise SympropError(
                f"{self.name} spans more than {MAX_WORKBOOK_CELLS:,} cells. Delete what lies far "
                "from the table, or choose another with --sheet."
            )
        self.hidden = [line for line, row in sheet.row_dimensions.items() if row.hidden]
        self.merged = [Merged(m.min_col - 1, m.min_row, m.max_row) for m in sheet.merged_cells]

        def text(cell: Any) -> str:
            # A program that cannot calculate stores no result, or 0 and a request to recalculate.
            is_blank = cell.value is None or (is_stale and cell.value == 0)
            if is_blank and cell.data_type == "n" and hasattr(cell, "row"):
                written = sheet.cell(cell.row, cell.column)
                if written.data_type == "f":
                    return Unreadable(
                        getattr(written.value, "text", written.value), _NOT_CALCULATED
                    )
            return _as_shown(cell)

        rows = results.iter_rows(max_row=sheet.max_row, max_col=sheet.max_column)
        self._rows = [[*map(text, row)] for row in rows]
        while self._rows and not any(self._rows[-1]):  # these have only a format
            self._rows.pop()

    def _all_records(self) -> Iterator[Record]:
        return enumerate(self._rows, 1)


def _as_shown(cell: Any) -> str:
    """With the percent sign, unit or leading zeros of its format, but with all its digits."""
    value = cell.value
    if cell.data_type == "e":
        return "#N/A"
    if type(value) not in (int, float):
        return "" if value is None else str(value).strip().removesuffix(" 00:00:00")
    form = (cell.number_format or "").partition(";")[0]
    pattern = _LITERAL.sub("", form).strip()
    if re.search(r"[0#],+(?![0#?,])", pattern):
        return Unreadable(value, "shows in thousands or millions. Give it a plain number format")
    if "%" in pattern:
        return TypedNumber(f"{100 * value:.15g}%")
    digits = repr(value).removesuffix(".0")
    if re.fullmatch("0+", pattern):
        digits = digits.zfill(len(pattern))
    literals = (m for m in _LITERAL.finditer(form) if _LITERAL.sub("", form[: m.start()]))
    unit = "".join("".join(literal.groups("")) for literal in literals)
    return TypedNumber(f"{digits} {unit.strip()}".strip())


def grids_of(path: str, sheet: str | None, encoding: str | None, rows: str | None) -> list[Grid]:
    content = read_bytes(path, MAX_BYTES, _TOO_LARGE)
    if path.casefold().endswith(_WORKBOOKS):
        grids = _worksheets(path, content, sheet)
    elif sheet is not None:
        raise SympropError(f"--sheet is for a workbook (.xlsx), and {path} is read as text.")
    else:
        text = decoded(content, path, encoding or "UTF-8", _OTHER_ENCODING)
        # Python's csv module ends lines so on Windows, unless it is told not to.
        content = text.replace("\r\r\n", "\n").encode(errors="replace")
        grids = [Delimited(path, content, delimiter) for delimiter in (*",;\t|", SPACES)]
    if rows is not None:
        for grid in grids:
            grid.span = _span(rows)
    return grids


def _span(rows: str) -> range:
    ends = re.fullmatch(r"(\d{0,9}):(\d{0,9})", rows.strip())
    if not ends or not (span := range(int(ends[1] or 1), int(ends[2] or sys.maxsize - 1) + 1)):
        raise SympropError(
            f"--rows got {rows!r:.60}. Give the table's first and last line, with its header, as "
            "in --rows 12:40. An end may be empty."
        )
    return span


def _worksheets(path: str, content: bytes, sheet: str | None) -> list[Grid]:
    if not path.casefold().endswith((".xlsx", ".xlsm")):
        raise SympropError(f"{path} is a kind of workbook that is not read. Save it as .xlsx.")
    load = require_extra("openpyxl", "excel").load_workbook
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise SympropError(f"{path} unpacks to over {MAX_BYTES // 10**6} MB. Save it as CSV.")
        # openpyxl reports this flag as set wherever a workbook leaves it out.
        is_stale = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        # openpyxl warns of the styles and extensions that it skips.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = load(io.BytesIO(content), keep_links=False)
            results = load(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            names = [worksheet.title for worksheet in book.worksheets]
            chosen = names if sheet is None else [_sheet_named(path, sheet, names)]
            return [Worksheet(path, book[name], results[name], is_stale) for name in chosen]
    except SympropError:
        raise
    except Exception as error:  # a damaged archive or its XML may raise anything
        raise SympropError(
            f"{path} cannot be read as a workbook ({error!s:.100}). Save it again as .xlsx "
            "without a password. If it is text, name it .csv."
        ) from None


def _sheet_named(path: str, sheet: str, names: Collection[str]) -> str:
    """By its name, or by its number from 1."""
    known = {str(place): name for place, name in enumerate(names, 1)}
    known |= {name.strip().casefold(): name for name in names}
    if (name := known.get(sheet.strip().casefold())) is None:
        raise SympropError(
            f"{path} has no sheet {sheet!r}, only {listing(names)}. {suggestion(sheet, names)}"
        )
    return name
