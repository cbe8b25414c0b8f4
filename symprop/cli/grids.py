"""A file as numbered rows of text cells, whether it is delimited text or a workbook."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symprop.arrays import Array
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
_HIDDEN = re.compile(rb'row (?=[^<>]*\bhidden="(?:1|true)")[^<>]*?\br="(\d+)"')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]+(\d+)"')


class Record(NamedTuple):
    line: int
    cells: list[str]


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

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """Every row, with its cells stripped. A blank line has no cells."""

    def body(self, line: int, width: int) -> Body | None:
        """The text from this line on, where pandas can take it over."""
        return None

    def fail(self, line: int, column: int, problem: str) -> NoReturn:
        raise SympropError(f"{self.name}, line {line}, column {column + 1}: {problem}.")


class Delimited(Grid):
    def __init__(self, name: str, content: bytes, delimiter: str, file: Path | None) -> None:
        """`content` is UTF-8. `file` holds the same text, if any does."""
        self.name, self._content, self.delimiter, self._file = name, content, delimiter, file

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

    def body(self, line: int, width: int) -> Body | None:
        content = np.frombuffer(self._content, np.uint8)
        starts = np.r_[0, np.flatnonzero(content[:-1] == ord("\n")) + 1][line - 1 :]
        if not starts.size or re.search(rb"\r(?!\n)", self._content[: starts[0] + 1000]):
            return None
        first, second = content[starts], content[np.minimum(starts + 1, content.size - 1)]
        is_blank = (first == ord("\n")) | (first == ord("\r"))
        is_comment = (first == ord("#")) & (second == ord(" "))
        is_data, lines = ~(is_blank | is_comment), line + np.arange(starts.size)
        if width == 1 and is_blank.any():  # these are missing values
            return None
        # Where each run of data lines starts and ends.
        edges = np.r_[starts, content.size][np.flatnonzero(np.diff(np.r_[False, is_data, False]))]
        view = memoryview(self._content)
        runs = [view[start:end] for start, end in edges.reshape(-1, 2).tolist()]
        skipped = {"blank": lines[is_blank].tolist(), "commented out": lines[is_comment].tolist()}
        file = None if is_comment.any() else self._file
        return Body(runs, file, line - 1, self.delimiter, width, lines[is_data], skipped)


class Body(NamedTuple):
    """The lines of text below a header, less the blank ones and the comments."""

    runs: list[memoryview]
    # A file with the same rows, after so many lines. pandas reads a file on several threads.
    file: Path | None
    start: int
    delimiter: str
    width: int
    lines: Array
    skipped: dict[str, list[int]]

    def read(self, **options: Any) -> Any:
        import pandas

        if pandas.__version__.startswith(("2.", "3.0.")):  # its default parser drops digits
            options["float_precision"] = "round_trip"
        with warnings.catch_warnings(action="ignore", category=pandas.errors.DtypeWarning):
            return pandas.read_csv(
                self.file or io.BytesIO(b"".join(self.runs)),
                skiprows=self.start if self.file else None,
                compression=None,
                sep=r"\s+" if self.delimiter == SPACES else self.delimiter,
                header=None,
                skipinitialspace=True,
                keep_default_na=False,
                **options,
            )

    def read_if_regular(self, **options: Any) -> Any:
        """The frame if each line is one row as wide as the header, and otherwise None."""
        try:
            frame = self.read(**options)
        except ValueError:
            return None
        is_regular = frame.shape == (len(self.lines), self.width)
        if is_regular and frame[self.width - 1].isna().any():  # pandas fills up a short row
            delimiters = sum(
                np.count_nonzero(np.asarray(run) == ord(self.delimiter)) for run in self.runs
            )
            is_regular = self.delimiter != SPACES and delimiters == len(frame) * (self.width - 1)
        return frame if is_regular else None


class Worksheet(Grid):
    def __init__(self, path: str, sheet: str, frame: Any, xml: bytes) -> None:
        from openpyxl.utils import column_index_from_string

        self.name, self.sheet, self._frame = f"{path}, sheet {sheet!r}", sheet, frame
        # openpyxl tells these only if it holds every cell in memory, which is much slower.
        self.hidden = [int(line) for line in _HIDDEN.findall(xml)]
        self.merged = [
            Merged(column_index_from_string(letters.decode()) - 1, int(first), int(last))
            for letters, first, last in _MERGED.findall(xml)
        ]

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
    file = Path(path).resolve() if path != "-" and Path(path).is_file() and not encoding else None
    return [Delimited(path, text, delimiter, file) for delimiter in (*",;\t|", SPACES)]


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
            return [
                Worksheet(path, name, frame, book.book[name]._get_source().read())
                for name, frame in frames.items()
            ]
    except SympropError:
        raise
    except Exception as error:  # a damaged archive or its XML may raise anything
        raise SympropError(
            f"{path} cannot be read as a workbook ({error!s:.100}). Save it again as .xlsx "
            "without a password. If it is text, name it .csv."
        ) from None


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
