"""Tables as people save them: their columns by name, and the numbers in those."""

from __future__ import annotations

import math
import re
from argparse import Namespace
from collections.abc import Collection, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from symprop.arrays import Array
from symprop.cli import numerals
from symprop.cli.grids import grids_of
from symprop.cli.header import (
    MOST_ROWS_ABOVE_HEADER,
    find_header,
    folded,
    is_unit,
    require_one_table,
    with_units_row,
)
from symprop.cli.messages import note
from symprop.cli.numerals import (
    TypedNumber,
    Unreadable,
    is_ambiguous,
    is_number,
    mark_shown,
    number,
)
from symprop.cli.rows import Rows
from symprop.errors import SympropError, SympropWarning, listing, suggestion, warn
from symprop.inputs.notation import Stated, read_value
from symprop.units.unit import parse_unit

_DATE = re.compile(
    r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}|\d\d?:\d\d|\d\d? \w{3,9} \d{4}|\w{3,9} \d\d?, \d"
)


class Layout(NamedTuple):
    """What the user has said of a file. Each field is the flag of its name."""

    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    columns: Sequence[str] = ()
    missing: Sequence[str] = ()
    rows: str | None = None

    @classmethod
    def of(cls, options: Namespace) -> Layout:
        return cls(*(getattr(options, flag) for flag in cls._fields))


class Column(NamedTuple):
    values: Array
    unit: str | None = None
    std: Array | None = None  # where the cells state their own
    # The cells show percentages and the title does not, so the values are fractions.
    shows_percent: bool = False


class Sheet:
    """A table whose header is the row that holds the most `wanted` names.

    A fit names its `responses`. Its rows are observations, so those that hold none are skipped.
    """

    def __init__(
        self, path: str, wanted: Sequence[str], layout: Layout, responses: Collection[str] = ()
    ) -> None:
        self.path, self._layout = path, layout
        self._missing = numerals.MISSING | {word.strip().casefold() for word in layout.missing}
        grids = grids_of(path, layout.sheet, layout.encoding, layout.rows)
        columns = [title.strip() for text in layout.columns for title in text.split(",")]
        header = find_header(grids, wanted, columns)
        self._grid, self._title_line = header.grid, header.line
        if not header.found and all(is_number(title.text) for title in header.titles if title.text):
            self._fail_at_title(0, "the table has no header. Add one, or name each with --columns")
        self._header = with_units_row(header, wanted, self._missing)
        self.titles = self._header.titles
        first: dict[str, int] = {}
        for column, title in enumerate(self.titles):
            if title.text and first.setdefault(title.text, column) != column:
                self._fail_at_title(column, f"the header repeats {title.text!r}. Rename one")
        if wanted and not header.found:
            self.require(wanted[0], wanted)
        names = {form for name in wanted for form in (folded(name), folded(f"u_{name}"))}
        self._used = [place for place, own in enumerate(self.titles) if folded(own.name) in names]
        observed = {*map(folded, responses)}
        fitted = [place for place, own in enumerate(self.titles) if folded(own.name) in observed]
        self._rows = Rows(self._header, self._missing, self._used, fitted)
        if header.grid.sheet and len(grids) > 1:
            note(f"the sheet {header.grid.sheet!r} is read")
        self._note_skipped()
        if filled := sorted(self._rows.filled):
            note(f"merged cells count in each of their rows, so also in {_named(filled)}")
        if self._grid.hidden and (hidden := sorted({*self._grid.hidden} & {*self.lines.tolist()})):
            warn(
                SympropWarning,
                f"In {self._grid.name}, hidden rows are taken as data ({_named(hidden)}). To "
                "leave one out, delete it or put # before it. To keep it, unhide it.",
            )

    def _note_skipped(self) -> None:
        skipped = {reason: lines for reason, lines in self._rows.skipped.items() if lines}
        if count := sum(map(len, skipped.values())):
            parts = [f"{len(own):,} {reason} ({_named(own)})" for reason, own in skipped.items()]
            lines = "1 line is" if count == 1 else f"{count:,} lines are"
            note(f"in {self._grid.name}, {lines} not taken as data: {'; '.join(parts)}")

    def _fail_at_title(self, column: int, problem: str) -> NoReturn:
        self._grid.fail(self._title_line, column, problem)

    @property
    def lines(self) -> Array:
        return self._rows.lines

    @property
    def details(self) -> dict[str, str]:
        """The names and values above the header, in two cells or around a colon."""
        rows = ([cell for cell in cells if cell] for _, cells in self._header.above)
        pairs = (row[0].split(": ", 1) if len(row) == 1 else row for row in rows)
        return {p[0].rstrip(":"): p[1] for p in pairs if len(p) == 2 and p[0][:1].isalpha()}

    def line_of(self, row: int) -> int:
        return int(self._rows.lines[row])

    def fail(self, row: int, column: int, problem: str) -> NoReturn:
        cell, title = self.text(column)[row], self.titles[column].text
        self._grid.fail(
            self.line_of(row), column, f"{cell!r:.60} {problem.replace('{}', repr(title))}"
        )

    def find(self, name: str, taken: Collection[str] = ()) -> int | None:
        """The column of that name, or else the only one that differs in case or spacing."""
        names = [title.name for title in self.titles]
        exact = [column for column, title in enumerate(self.titles) if title.text == name]
        exact = exact or [column for column, own in enumerate(names) if own == name]
        alike = exact or [
            column
            for column, own in enumerate(names)
            if folded(own) == folded(name) and own not in taken
        ]
        rivals = [other for other in taken if folded(other) == folded(name) and other != name]
        if len(alike) > 1 or (alike and not exact and any(own not in names for own in rivals)):
            titles = listing(self.titles[column].text for column in alike)
            self._fail_at_title(
                alike[0], f"it is unclear whether {titles} means {name!r}. Spell one so"
            )
        return alike[0] if alike else None

    def require(self, name: str, taken: Collection[str]) -> int:
        column = self.find(name, taken)
        if column is None:
            unused = [title.text for title in self.titles if title.text and title.name not in taken]
            raise SympropError(
                f"{self._grid.name}, line {self._title_line}: the header "
                f"{listing(title.text for title in self.titles)} has no column {name!r}. "
                f"{suggestion(name, unused) + ' ' if unused else ''}Rename a column, name them all "
                f"with --columns, or give {name}=... a value. If the header lies below line "
                f"{self._grid.span.start + MOST_ROWS_ABOVE_HEADER - 1}, point to it with --rows."
            )
        if self.titles[column].name != name != self.titles[column].text:
            note(f"the column {self.titles[column].text!r} is taken as {name!r}")
        return column

    def text(self, column: int) -> list[str]:
        return self._rows.columns[column]

    def _require_readable(self, column: int) -> None:
        for row, cell in enumerate(self.text(column) if self._grid.sheet else ()):
            if isinstance(cell, Unreadable):
                self.fail(row, column, f"under {{}} {cell.problem}")

    def labels(self, column: int) -> Array:
        """The cells as they are written, with None where one is empty."""
        self._require_readable(column)
        return np.array([cell or None for cell in self.text(column)], dtype=object)

    def categories(self, column: int) -> Array:
        """Numbers if the column holds nothing else, and otherwise labels."""
        try:
            return self.numbers(column).values
        except SympropError:
            return self.labels(column)

    def passed_on(self, column: int) -> Array:
        """The cells unchanged, but for decimal commas: the table that we write has points."""
        cells = self.text(column)
        if self._grid.delimiter != "," and (self._layout.decimal or mark_shown(cells)) == ",":
            present = (cell for cell in cells if cell.casefold() not in self._missing)
            if all(re.fullmatch(r"[-+]?\d*,?\d+([eE][-+]?\d+)?", cell) for cell in present):
                cells = [cell.replace(",", ".") for cell in cells]
        return np.array(cells, dtype=object)

    def numbers(self, column: int) -> Column:
        self._require_readable(column)
        cells, mark = self.text(column), self._decimal_mark(column)
        values = numerals.plain_numbers(cells, mark, self._missing)
        unit = self.titles[column].unit
        found = self._read_cells(column, mark) if values is None else Column(values, unit)
        # A code for a missing value, such as -999, counts however many decimals it is given.
        codes = [code for word in self._layout.missing if (code := number(word, ".")) is not None]
        if codes:
            found = found._replace(
                values=np.where(np.isin(found.values, codes), np.nan, found.values)
            )
        if found.unit == "%" and not unit:
            std = None if found.std is None else found.std / 100
            return Column(found.values / 100, "", std, shows_percent=True)
        return found

    def _read_cells(self, column: int, mark: str) -> Column:
        cells, unit = self.text(column), self.titles[column].unit
        plain = [math.nan if c.casefold() in self._missing else number(c, mark) for c in cells]
        if None not in plain:
            if np.isinf(values := np.array(plain)).any():
                self.fail(
                    int(np.isinf(values).argmax()), column, "is out of range. Use other units"
                )
            return Column(values, unit)
        stated = {
            row: self._stated(row, column, mark) if value is None else Stated(value)
            for row, value in enumerate(plain)
            if value is None or not math.isnan(value)
        }
        first = next(iter(stated.values()))
        unit = None if unit == "" and first.unit == "%" else unit  # a dash in a row of units
        common = first.unit if unit is None else unit
        values, stds = np.full((2, len(cells)), np.nan)
        for row, own in stated.items():
            if own.is_exact != first.is_exact:
                self.fail(
                    row, column, "under {} breaks a pattern: give all an uncertainty, or none"
                )
            if unit is None and (own.unit is None) != (common is None):
                self.fail(row, column, "under {} breaks a pattern: put the unit in the header")
            values[row] = own.value
            stds[row] = abs(own.value) * (own.rel or 0) if own.std is None else own.std
            if own.unit not in (None, common):
                what = f"{self._grid.name}, line {self.line_of(row)}, column {column + 1}"
                conversion = parse_unit(own.unit, what).to(parse_unit(common, what), what)
                values[row], stds[row] = conversion(own.value), conversion.scale * stds[row]
        return Column(values, common, None if first.is_exact else stds)

    def _stated(self, row: int, column: int, mark: str) -> Stated:
        """A cell such as 25.00(2) or 3 mm."""
        cell = self.text(column)[row]
        if (
            cell.endswith("%")
            and (share := number(cell[:-1].strip(), "." if isinstance(cell, TypedNumber) else mark))
            is not None
        ):
            return Stated(share, unit="%")
        if isinstance(cell, TypedNumber):  # its format adds text, which may be a unit
            digits, _, text = cell.partition(" ")
            return Stated(float(digits), unit=text if is_unit(text) else None)
        if _DATE.match(cell):
            self.fail(
                row,
                column,
                "under {} is a date or a time. Add a column of the time since the start as a "
                "plain number, such as days or seconds, and use that",
            )
        stated = None
        if all(number(numeral, mark) is not None for numeral in numerals.NUMERAL.findall(cell)):
            text = numerals.NUMERAL.sub(lambda match: _with_point(match[0], mark), cell)
            stated = read_value(text, f"{self._grid.name}, line {self.line_of(row)}: the cell")
        if stated is None or (stated.unit and not is_unit(stated.unit)):
            require_one_table(self._grid, self._header.first_line)
            self.fail(
                row,
                column,
                f"under {{}} is no number with the decimal mark {mark!r}. Correct it, or leave it "
                f"empty. If it stands for a missing value, pass --missing {cell!r:.30}",
            )
        return stated

    @property
    def _doubtful_marks(self) -> str:
        """With semicolons, 1.234 may be a thousand and more. Otherwise only 1,234 is in doubt."""
        return ".," if self._grid.delimiter == ";" else ","

    def _mark_in_first_rows(self, columns: Collection[int]) -> str | None:
        rows = [cells for _, cells in self._header.below if cells and cells[0][:1] != "#"]
        return mark_shown(cell for row in rows for at, cell in enumerate(row) if at in columns)

    def _decimal_mark(self, column: int) -> str:
        cells = self.text(column)
        if mark := self._layout.decimal or mark_shown(cells):
            return mark
        doubtful = (
            row for row, cell in enumerate(cells) if is_ambiguous(cell, self._doubtful_marks)
        )
        if (row := next(doubtful, None)) is None:
            return "."
        # The other measurements may tell. A point in any other column may be a label's, as in 1.1.
        shown = {mark_shown(self.text(other)) for other in self._used} - {None}
        if not shown and self._grid.delimiter == ";":
            shown = {self._mark_in_first_rows([at]) for at in range(len(self.titles))} - {None, "."}
        if len(shown) != 1:
            self.fail(
                row,
                column,
                "may have a decimal mark or a thousands separator. Say which with --decimal . or "
                "--decimal ,",
            )
        return str(shown.pop())


def _named(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {listing(lines, 5)}"


def _with_point(numeral: str, mark: str) -> str:
    return numeral.replace("," if mark == "." else ".", "").replace(",", ".")
