"""A file as numbered rows of text cells, whether it is delimited text or a workbook."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, NoReturn

from symprop.cli.numerals import TypedNumber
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
# Between spaces: a quoted cell, or a word with any unit in brackets after it.
_WORD = re.compile(r'"([^"]*)"|([(\[]\S*|\S+(?: [(\[][^\s\d()\[\]][^()\[\]]*[)\]])?)')
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


class Record(NamedTuple):
    line: int
    cells: list[str]


class Grid(ABC):
    """One way to see a file as a table: a sheet, or the text split at one delimiter."""

    name: str
    delimiter = ""
    sheet = ""

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """Every row, with its cells stripped. A blank line has no cells."""

    def parsed(self, line: int, width: int, **options: Any) -> Any:
        """A frame of all rows from this line on, if each is one line of this many cells."""
        return None

    def fail(self, line: int, column: int, problem: str) -> NoReturn:
        raise SympropError(f"{self.name}, line {line}, column {column + 1}: {problem}.")


class Delimited(Grid):
    def __init__(self, name: str, content: bytes, delimiter: str) -> None:
        """`content` is UTF-8."""
        self.name, self._content, self.delimiter = name, content, delimiter

    def records(self) -> Iterator[Record]:
        lines = io.TextIOWrapper(io.BytesIO(self._content), "utf-8", newline="")
        if self.delimiter == SPACES:
            for line, text in enumerate(lines, 1):
                yield Record(line, [quoted or word for quoted, word in _WORD.findall(text)])
            return
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                stripped = [cell.strip() for cell in cells]
                yield Record(line, [] if stripped == [""] else stripped)
                line = reader.line_num + 1
        except csv.Error as error:
            self.fail(line, 0, f"{error}. Check the quotation marks")

    def parsed(self, line: int, width: int, **options: Any) -> Any:
        import pandas

        start = 0
        for _, match in zip(range(line - 1), _LINE.finditer(self._content), strict=False):
            start = match.end()
        body = self._content[start:].rstrip(b"\r\n")
        if b"#" in body:
            return None
        if pandas.__version__.startswith("3.0."):  # its default parser drops digits
            options["float_precision"] = "round_trip"
        try:
            with warnings.catch_warnings(action="ignore", category=pandas.errors.DtypeWarning):
                frame = pandas.read_csv(
                    io.BytesIO(body),
                    sep=r"\s+" if self.delimiter == SPACES else self.delimiter,
                    header=None,
                    skipinitialspace=True,
                    keep_default_na=False,
                    **options,
                )
        except ValueError:
            return None
        if "usecols" in options:  # of a table that has passed the checks below
            return frame
        is_regular = frame.shape == (body.count(b"\n") + 1, width)
        if is_regular and frame[width - 1].isna().any():  # pandas fills up a short row
            delimiters = body.count(self.delimiter.encode())
            is_regular = self.delimiter != SPACES and delimiters == len(frame) * (width - 1)
        return frame if is_regular else None


class Worksheet(Grid):
    def __init__(self, path: str, sheet: str, frame: Any) -> None:
        self.name, self.sheet, self._frame = f"{path}, sheet {sheet!r}", sheet, frame

    def records(self) -> Iterator[Record]:
        for line, cells in enumerate(self._frame.itertuples(index=False, name=None), 1):
            yield Record(line, [_as_text(cell) for cell in cells])


def _as_text(cell: Any) -> str:
    if type(cell) in (int, float):
        return TypedNumber(cell) if cell == cell else "#N/A"  # NaN stands for an error value
    return str(cell).strip().removesuffix(" 00:00:00")


def grids_of(path: str, sheet: str | None, encoding: str | None) -> Collection[Grid]:
    content = read_bytes(path, MAX_BYTES, _TOO_LARGE)
    if path.casefold().endswith(_WORKBOOKS):
        return _worksheets(path, content, sheet)
    if sheet is not None:
        raise SympropError(f"--sheet is for a workbook (.xlsx), and {path} is read as text.")
    text = decoded(content, path, encoding or "UTF-8", _OTHER_ENCODING).encode(errors="replace")
    return [Delimited(path, text, delimiter) for delimiter in (*",;\t|", SPACES)]


def _worksheets(path: str, content: bytes, sheet: str | None) -> list[Grid]:
    import pandas

    if not path.casefold().endswith((".xlsx", ".xlsm")):
        raise SympropError(f"{path} is a kind of workbook that is not read. Save it as .xlsx.")
    require_extra("openpyxl", "excel")
    try:
        # openpyxl warns of the styles and extensions that it skips.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            _require_small_archive(path, content)
            book = pandas.ExcelFile(io.BytesIO(content), engine="openpyxl")
            names = book.sheet_names if sheet is None else [_sheet_named(path, sheet, book)]
            for name in names:
                _require_few_cells(path, book.book[name])
            frames = pandas.read_excel(book, names, header=None, dtype=object, na_filter=False)
    except SympropError:
        raise
    except Exception as error:  # a damaged archive or its XML may raise anything
        raise SympropError(
            f"{path} cannot be read as a workbook ({error!s:.100}). Save it again as .xlsx "
            "without a password. If it is text, name it .csv."
        ) from None
    return [Worksheet(path, name, frame) for name, frame in frames.items()]


def _sheet_named(path: str, sheet: str, book: Any) -> str:
    """By its name, or by its number from 1."""
    names: list[str] = book.sheet_names
    known = {str(place): name for place, name in enumerate(names, 1)}
    known |= {name.strip().casefold(): name for name in names}
    if (name := known.get(sheet.strip().casefold())) is None:
        raise SympropError(
            f"{path} has no sheet {sheet!r}, only {listing(names)}. {suggestion(sheet, names)}"
        )
    return name


def _require_small_archive(path: str, content: bytes) -> None:
    if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_BYTES:
        raise SympropError(f"{path} unpacks to more than {MAX_BYTES // 10**6} MB. Save it as CSV.")


def _require_few_cells(path: str, sheet: Any) -> None:
    if (sheet.max_row or 0) * (sheet.max_column or 0) > MAX_WORKBOOK_CELLS:
        raise SympropError(
            f"{path}, sheet {sheet.title!r} spans more than {MAX_WORKBOOK_CELLS:,} cells. Delete "
            "what lies far from the table, or choose another with --sheet."
        )
