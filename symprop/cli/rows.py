"""The rows below a header: which lines are data, and which are left out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from symprop.cli.grids import Record
from symprop.cli.header import Header, folded, require_one_table
from symprop.cli.numerals import MISSING, has_only_numerals, starts_as_number
from symprop.cli.results_below import refuse_summary, require_no_results

_FOOT = 500  # the last rows, which are searched for results
# Labels of rows that sum up the others. The first kind is never a sample's name; the second may
# be one, and counts only at the foot of the table.
_MEANS = (
    "mean|means|average|avg|subtotal|grand total|stdev|std dev|std\\. ?dev|standard deviation|"
    "mittelwert|mittel|moyenne|promedio|média|gemiddelde|medelvärde|średnia|среднее|平均|平均值"
)
_TOTALS = "totals?|totale?|sum|summe|gesamt|somme|suma|soma|media|median|sd|std|rsd|итого|合計|合计"
_MEAN_LABEL, _LAST_LABEL = (
    re.compile(rf"(?:{words})\.?(?: value)?(?:\s*[:(±=%].*)?", re.IGNORECASE)
    for words in (_MEANS, f"{_MEANS}|{_TOTALS}")
)


class Rows:
    """The data, by column, and the line of each row in the file."""

    def __init__(
        self,
        header: Header,
        missing: Collection[str],
        used: Collection[int],
        responses: Collection[int],
    ) -> None:
        self._header, self._grid, self._width = header, header.grid, len(header.titles)
        self._used, self._missing, self._responses = used, missing, responses
        self.filled: set[int] = set()  # the lines that take a value from a merged cell
        # The lines that are not taken as data, by the reason.
        self.skipped: dict[str, list[int]] = defaultdict(list)
        self.skipped["above the header"] = [line for line, _ in header.above]
        self.skipped["beneath the header"] = [*header.fillers]
        # One flat list, since a list for each of a million rows keeps the garbage collector busy.
        self._cells: list[str] = []
        self._lines: list[int] = []
        self._ragged: dict[int, list[str]] = {}  # by line
        for line, cells in self._data_records():
            if len(cells) != self._width:
                self._ragged[line] = cells
                cells = (cells + [""] * self._width)[: self._width]
            self._cells += cells
            self._lines.append(line)
        while self._lines and (reason := self._why_below_the_data(self._record(-1)[1])):
            self.skipped[reason].insert(0, self._lines.pop())
            del self._cells[-self._width :]
        if not self._lines:
            self._grid.fail(header.line, 0, "there are no rows below the header. Add data")
        self.lines = np.array(self._lines)
        self.columns = [self._cells[column :: self._width] for column in range(self._width)]
        rows = range(len(self._lines))
        require_no_results(self._grid, [*map(self._record, rows[-_FOOT:])], used)
        for row in self._suspect_rows():
            self._require_data(*self._record(row), is_last=row == rows[-1])

    def _record(self, row: int) -> Record:
        line, start = self._lines[row], row % len(self._lines) * self._width
        return line, self._ragged.get(line, self._cells[start : start + self._width])

    def _records(self) -> Iterator[Record]:
        return (record for record in self._grid.records() if record[0] > self._header.line)

    def _data_records(self) -> Iterator[Record]:
        repeats = self._fill_merged([*self._records()]) if self._grid.merged else ()
        # Samples may be labelled #1, #2, and so on.
        are_numbered = all(cells[0][:1] == "#" for _, cells in self._records() if any(cells))
        missing, has_begun = self._missing, False
        for line, cells in self._records():
            first = cells[0] if cells else ""
            if first[:1].isdigit() and not (repeats or first in missing):  # as most rows do
                has_begun = True
                yield line, cells
            elif not (cells or (self._width == 1 and has_begun)):
                self.skipped["blank"].append(line)
            elif line in repeats:
                self.skipped["merged with the row above"].append(line)
            elif first[:1] == "#" and not are_numbered and self._is_comment(line, cells):
                self.skipped["commented out"].append(line)
            elif self._responses and all(cell.casefold() in missing for cell in cells):
                self.skipped["without values"].append(line)
            else:
                has_begun = True
                yield line, cells

    def _suspect_rows(self) -> list[int]:
        """Those that may be no data: the ragged, the last, and any with a telling word."""
        rows = {
            len(self._lines) - 1,
            *np.flatnonzero(np.isin(self.lines, [*self._ragged])).tolist(),
        }
        titles = self._used_titles
        # Most labels are ruled out by their first letters, which is quick.
        starts = {word[:2] for word in (*_MEANS.split("|"), *titles)}
        for column in self.columns:
            text = "".join(column)
            if "\n" in text or "\r" in text:  # a quotation mark may be left open
                return [*range(len(column))]
            if not has_only_numerals(text, ".,"):
                rows.update(
                    row
                    for row, cell in enumerate(column)
                    if cell[:2].casefold() in starts
                    and (_MEAN_LABEL.fullmatch(cell) or folded(cell) in titles)
                )
        return sorted(rows)

    @property
    def _used_titles(self) -> set[str]:
        return {folded(self._header.titles[column].text) for column in self._used}

    def _fill_merged(self, records: Sequence[Record]) -> set[int]:
        """Copy merged cells down. Return the lines that would only repeat a fit's observation."""
        repeats, start = set(), self._header.line + 1
        for column, first, last in self._grid.merged:
            span = records[first - start : last - start + 1] if first >= start else []
            if not (span and column < self._width and span[0][1][column]):
                continue
            for line, cells in span[1:]:
                if column in self._responses:  # one reading must not count twice
                    if not any(cells[other] for other in self._responses):
                        repeats.add(line)
                elif any(cells):
                    cells[column] = span[0][1][column]
                    self.filled.add(line)
        self.filled -= repeats
        return repeats

    def _is_comment(self, line: int, cells: list[str]) -> bool:
        first, is_full = cells[0], len(cells) >= self._width
        if re.fullmatch(r"#\d+", first) and is_full and 0 not in self._used:
            self._grid.fail(
                line,
                0,
                f"{first!r} may be a label or a row that is commented out. Remove the #, or put "
                "a space after it",
            )
        is_error_value = first.casefold() in MISSING or re.fullmatch(r"#[A-Z/0]+[!?]|##+", first)
        return not (is_error_value and is_full)

    def _why_below_the_data(self, cells: Sequence[str]) -> str | None:
        filled = [cell for cell in cells if cell]
        if not filled:
            return "blank"
        is_remark = (
            self._width > 1 and filled == cells[:1] and re.search(r"\w:? \S|^\W{3,}$", filled[0])
        )
        return "below the table" if is_remark and not starts_as_number(filled[0]) else None

    def _require_data(self, line: int, cells: list[str], is_last: bool) -> None:
        if not any(cells):
            return
        delimiter, width = self._grid.delimiter, self._width
        for column, cell in enumerate(cells):
            if not cell or (cell[0].isdigit() and "\n" not in cell):
                continue
            further = cell.splitlines()[1:] if delimiter else []
            if any(text.count(delimiter) == width - 1 > 0 for text in further):
                self._grid.fail(line, column, "a quotation mark is not closed. Close or remove it")
            if folded(cell) in self._used_titles and not any(map(starts_as_number, cells)):
                require_one_table(self._grid, self._header.first_line)
                self._grid.fail(line, column, f"{cell!r} starts a second header. Delete it")
            if (_LAST_LABEL if is_last and not any(cells[:column]) else _MEAN_LABEL).fullmatch(
                cell
            ):
                refuse_summary(self._grid, line, column, cell)
        if len(cells) < width or any(cells[width:]):
            require_one_table(self._grid, self._header.first_line)
            self._grid.fail(
                line,
                min(len(cells), width),
                f"the row has {len(cells)} cells, and the header has {width}. Fill or delete it, "
                "or give a title for each with --columns; with decimal commas, separate the "
                "columns by semicolons",
            )
