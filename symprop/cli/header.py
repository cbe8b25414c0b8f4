"""Finding a table's header, and the names and units in its titles."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from symprop.cli.grids import SPACES, Grid, Record
from symprop.cli.numerals import MISSING, is_number, starts_as_number
from symprop.errors import SympropError, collected_warnings, listing
from symprop.units.unit import parse_unit

MOST_ROWS_ABOVE_HEADER = 200
_IN_BRACKETS = r"[(（](?P<round>(?:[^()]|\([^()]*\))*)[)）]|\[(?P<square>[^\[\]]*)\]"
_WITH_BRACKETS = re.compile(rf"(?P<name>.*?)[\s_/]*(?:{_IN_BRACKETS})", re.DOTALL)
_WITH_SIGN = re.compile(r"(?P<name>.+?)(?:\s*/\s*|\s+in\s+|,\s+)(?P<unit>.+)")
_LONGEST_TITLE = 200
_MOST_CONTENDERS = 30
# u(T) is the uncertainty of T, and not u in tesla.
_UNCERTAINTY = re.compile(r"[uU]_?\(\s*(?P<of>[^()]+?)\s*\)")


class Title(NamedTuple):
    text: str  # as the file has it
    name: str  # without its unit
    unit: str | None = None


def folded(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_unit(text: str) -> bool:
    with suppress(SympropError), collected_warnings():
        return parse_unit(text, "a title") is not None
    return False


def _title(text: str, wanted: Collection[str]) -> Title:
    """`wanted` holds folded names."""
    if folded(text) in wanted or len(text) > _LONGEST_TITLE:
        return Title(text, text)
    if (match := _UNCERTAINTY.fullmatch(text)) and folded(match["of"]) in wanted:
        return Title(text, text)
    # A slash may also be part of a name, as in m/z, so here the unit must be a known one.
    if (match := _WITH_SIGN.fullmatch(text)) and match["name"].count("(") == match["name"].count(
        ")"
    ):
        subject = re.sub(r"^u[_(]|_std$|\)$", "", folded(match["name"]))
        if subject in wanted and is_unit(match["unit"]):
            return Title(text, match["name"], match["unit"])
    if (match := _WITH_BRACKETS.fullmatch(text)) and match["name"]:
        return Title(text, match["name"], (match["round"] or match["square"] or "").strip())
    return Title(text, text)


def _uncommented(cells: list[str], grid: Grid, wanted: Collection[str]) -> list[str]:
    """A header without the # that numpy.savetxt and many instruments put before it."""
    if not cells[0].startswith("#") or folded(cells[0]) in wanted:
        return cells
    first = cells[0].lstrip("# ")
    if first:
        return [first, *cells[1:]]
    return cells[1:] if grid.delimiter == SPACES and len(cells) > 1 else cells


@dataclass(frozen=True)
class Header:
    grid: Grid
    line: int  # the last line that holds no data
    titles: list[Title]
    above: list[Record]
    below: list[Record]  # the first few
    found: int = 0  # how many of the wanted names it holds
    fillers: Sequence[int] = ()  # lines up to a row of units that state nothing

    @property
    def first_line(self) -> int:
        return self.above[-1][0] + 1 if self.above else self.grid.span.start

    @property
    def fitting_rows(self) -> list[bool]:
        """Whether each of the next rows is as wide as the header."""
        rows = [row for _, row in self.below[:20] if any(row) and not row[0].startswith("#")]
        return [len(row) >= len(self.titles) and not any(row[len(self.titles) :]) for row in rows]


def find_header(grids: Collection[Grid], wanted: Sequence[str], columns: Sequence[str]) -> Header:
    """The row that holds the most wanted names. `columns` gives the titles instead."""
    names = {folded(name) for name in wanted}
    by_grid = []
    for grid in grids:
        head: list[Record] = []
        with suppress(SympropError):  # the chosen grid reports it later
            head.extend(itertools.islice(grid.records(), MOST_ROWS_ABOVE_HEADER + 20))
        found = _given(grid, head, columns, names) if columns else _candidates(grid, head, names)
        by_grid.append(found)
    most = max((header.found for found in by_grid for header in found), default=0)
    contenders = ([header for header in found if header.found == most] for found in by_grid)
    best = [max(own[:_MOST_CONTENDERS], key=_merit) for own in contenders if own]
    if not best:
        lacking = f"has no row of {len(columns)} values for --columns" if columns else "is empty"
        raise SympropError(
            f"{next(iter(grids)).name} {lacking}. It needs a title for each column, and rows below."
        )
    header = max(best, key=_merit)
    sheets = [one.grid.sheet for one in best if one.grid.sheet]
    if len(sheets) > 1 and header.found:
        raise SympropError(f"The sheets {listing(sheets)} all fit. Choose one with --sheet.")
    if not columns:
        _require_first_table(header, names)
    return header


def _merit(header: Header) -> tuple[float, ...]:
    first_row = next((row for _, row in header.below if any(map(starts_as_number, row))), [])
    is_split = header.grid.delimiter != SPACES or all(map(is_number, first_row))
    fits = sum(header.fitting_rows) / max(len(header.fitting_rows), 1)
    # With no name to go by, the header is the first row that spans the table.
    width = 0 if header.found else len(header.titles)
    return fits, is_split, width, sum(map(is_number, first_row))


def _candidates(grid: Grid, head: list[Record], names: Collection[str]) -> list[Header]:
    headers: list[Header] = []
    for place, (line, cells) in enumerate(head[:MOST_ROWS_ABOVE_HEADER]):
        if not any(cells) or (headers and all(map(starts_as_number, cells))):
            continue
        titles = [_title(cell, names) for cell in _uncommented(cells, grid, names)]
        while titles and not titles[-1].text:
            titles.pop()
        found = len({folded(title.name) for title in titles} & {*names})
        if found or not headers or not any(map(is_number, cells)):
            headers.append(Header(grid, line, titles, head[:place], head[place + 1 :], found))
    return headers


def _given(
    grid: Grid, head: list[Record], columns: Sequence[str], names: Collection[str]
) -> list[Header]:
    titles = [_title(column, names) for column in columns]
    rows = [(line, cells) for line, cells in head if any(cells) and cells[0][:1] != "#"]
    # Which cells of each row are text. The commonest pattern is that of the data.
    patterns = [
        tuple(not (starts_as_number(cell) or cell.casefold() in MISSING) for cell in cells)
        for _, cells in rows
    ]
    fitting = [own for own in patterns if len(own) == len(titles) and not all(own)]
    usual = max(fitting, key=fitting.count, default=None)
    start = next((at for at, own in enumerate(patterns) if own == usual or not any(own)), None)
    if start is None:
        return []
    while start and patterns[start - 1] in fitting:
        start -= 1
    first_line = rows[start][0]
    above = [(line, cells) for line, cells in head if line < first_line]
    return [Header(grid, first_line - 1, titles, above, head[len(above) :], 1)]


def _require_first_table(header: Header, names: Collection[str]) -> None:
    """Rows above the header are skipped, so they must not be data."""
    above = [(line, cells) for line, cells in header.above if any(cells)]
    for (line, cells), (_, beneath) in itertools.pairwise(above):
        # An instrument's settings are narrower, and have their names in the first column.
        is_table = len(cells) >= len(header.titles) or starts_as_number(beneath[0])
        if is_table and header.found and not any(map(is_number, cells)):
            titles = (
                _title(a, names)
                for a, b in zip(cells, beneath, strict=False)
                if starts_as_number(b)
            )
            if any(folded(title.name) in names for title in titles):
                require_one_table(header.grid, line)


def require_one_table(grid: Grid, start: int) -> None:
    """Refuse a file with several tables from this line on, and say how to choose each."""
    tables: list[tuple[int, int, list[str]]] = []  # the first line, the last, and the titles
    texts: list[Record] = []  # the rows since the last one with a number
    for line, cells in grid.records():
        if line < start or (line > start and cells and cells[0].startswith("#")):
            continue
        if not any(map(starts_as_number, cells)):
            texts.append((line, [cell for cell in cells if cell.casefold() not in MISSING]))
            continue
        first, titles = max(texts, key=lambda record: len(record[1]), default=(0, []))
        is_apart = not tables or first > tables[-1][1] + 1 or {*titles} & {*tables[-1][2]}
        if is_apart and len(titles) >= min(2, sum(map(bool, cells))):
            tables.append((first, line, titles))
        elif tables:
            tables[-1] = tables[-1][0], line, tables[-1][2]
        texts = []
    if len(tables) > 1:
        choices = [f"--rows {a}:{b} for {listing(titles, 4)}" for a, b, titles in tables[:10]]
        raise SympropError(
            f"{grid.name} holds {len(tables):,} tables. Choose one: {'; '.join(choices)}."
        )


def with_units_row(header: Header, wanted: Sequence[str], missing: Collection[str]) -> Header:
    """The header with the units from the row beneath it, if that row holds units."""
    rows = [(line, cells) for line, cells in header.below if any(cells)]
    if len(rows) < 2 or any(starts_as_number(cell) for cell in rows[0][1] if cell != "1"):
        return header
    names = {folded(name) for name in wanted}
    line, cells = rows[0][0], _uncommented(rows[0][1], header.grid, ())
    if len(cells) < len(header.titles) or any(cells[len(header.titles) :]):
        return header
    titles, with_unit = list(header.titles), set[str]()
    for column, (title, cell) in enumerate(zip(header.titles, cells, strict=False)):
        if cell in ("-", "1"):
            titles[column] = title._replace(unit=title.unit or "")
        if cell in ("-", "1") or cell.casefold() in {*missing, *MISSING}:
            continue
        brackets = re.fullmatch(_IN_BRACKETS, cell[:_LONGEST_TITLE])
        unit = (brackets["round"] or brackets["square"] or "").strip() if brackets else cell
        beneath = (row[column] for _, row in rows[1:] if len(row) > column)
        if any(map(starts_as_number, beneath)):
            fits = title.unit in (None, unit) and bool(brackets or is_unit(unit))
            if folded(title.name) in names and not fits:
                return header
            if fits:
                with_unit.add(folded(title.name))
        titles[column] = Title(f"{title.name} ({unit})", title.name, unit) if title.text else title
    # A label such as A is a unit too, so only a column that the model uses is proof. Without
    # proof, the row must hold no data, and a note names it.
    is_proven = bool(with_unit & names)
    has_data = any(
        c == "1" and folded(t.name) in names for t, c in zip(titles, cells, strict=False)
    )
    is_announced = re.fullmatch(r"units?:?[-–— ]*", " ".join(cells).strip(), re.I)
    if not (is_proven or is_announced or (with_unit and not has_data)):
        return header
    fillers = [
        other for other, _ in header.below if other < line or (other == line and not is_proven)
    ]
    below = [(other, row) for other, row in header.below if other > line]
    return Header(header.grid, line, titles, header.above, below, header.found, fillers)
