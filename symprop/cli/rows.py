"""The rows below a header: which lines are data, and which are left out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.cli.grids import Body, Record
from symprop.cli.header import Header, folded
from symprop.cli.numerals import MISSING, starts_as_number
from symprop.cli.results_below import refuse_summary, require_no_results

_EMPTY = "without values"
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
    """The data, by column. pandas reads a regular table, and any other is sifted line by line."""

    lines: Array  # of each row in the file

    def __init__(
        self,
        header: Header,
        mark: str,
        missing: Collection[str],
        used: Collection[int],
        responses: Collection[int],
    ) -> None:
        self._header, self._grid, self._width = header, header.grid, len(header.titles)
        self._used, self._missing, self._responses = used, missing, responses
        self.filled: set[int] = set()  # the lines that take a value from a merged cell
        # The lines that are not taken as data, by the reason.
        self.skipped: dict[str, list[int]] = defaultdict(list)
        self.skipped["above the header"] = [record.line for record in header.above]
        self.skipped["beneath the header"] = [*header.fillers]
        self._text: dict[int, list[str]] = {}
        self._kept: Array | slice = slice(None)  # of the rows that pandas reads
        self._body = self._grid.body(header.line + 1, self._width)
        self._parsed = self._regular(self._body, mark, missing) if self._body else None
        if self._body and self._parsed is not None:
            self.lines = self._body.lines
            self.skipped.update(self._body.skipped)
            if responses and (is_empty := _empty_rows(self._parsed)).any():
                self._kept, self.skipped[_EMPTY] = ~is_empty, self.lines[is_empty].tolist()
                self._parsed, self.lines = self._parsed[self._kept], self.lines[self._kept]
            foot = self._parsed.tail(_FOOT).to_numpy(object)
            cells = ([str(cell).strip() if cell == cell else "" for cell in row] for row in foot)
            records = [*map(Record, self.lines[-_FOOT:].tolist(), cells)]
            require_no_results(self._grid, records, used)
        else:
            self._sift()

    def floats(self, column: int, trusts_mark: bool) -> Array | None:
        """The column as pandas read it, if it found nothing but finite numbers and gaps."""
        if self._parsed is None or self._parsed[column].dtype.kind not in "i" + "f" * trusts_mark:
            return None
        values: Array = self._parsed[column].to_numpy(float)
        return None if np.isinf(values).any() else values

    def text(self, column: int) -> list[str]:
        if column not in self._text:
            assert self._body
            # Each reading goes through the whole file, so a second one fetches all that is left.
            rest = [place for place in range(self._width) if place not in self._text]
            places = rest if self._text else [column]
            frame = self._body.read(usecols=places, dtype=object, na_filter=False)[self._kept]
            self._text |= {at: list(map(str.strip, frame[at].tolist())) for at in places}
        return self._text[column]

    def _regular(self, body: Body, mark: str, missing: Collection[str]) -> Any:
        """The frame, where every line of the body is plainly a row of data."""
        spellings = [form(word) for word in missing for form in (str, str.upper, str.title)]
        frame = body.read_if_regular(decimal=mark, na_values=[*spellings, "NaN"])
        if frame is None or frame.iloc[-1].isna().sum() >= max(self._width - 1, 1):
            return None
        labels = (frame[place] for place in frame if frame[place].dtype.kind not in "if")
        return None if any(self._needs_sifting(own.astype("str")) for own in labels) else frame

    def _needs_sifting(self, labels: Any) -> bool:
        """Whether a column of text may hold a summary row, a comment or a second header."""
        titles = {self._header.titles[column].text.casefold() for column in self._used}
        # Most labels are ruled out by their first letters, which is quick.
        starts = {word[:2] for word in (*_MEANS.split("|"), *titles)}
        heads = labels.str[:2]
        suspect = [h for h in heads.dropna().unique() if h.casefold() in starts or h[:1] == "#"]
        return bool(_LAST_LABEL.fullmatch(str(labels.iloc[-1]).strip())) or any(
            _MEAN_LABEL.fullmatch(cell.strip())
            or cell.strip().casefold() in titles
            or (cell.startswith("#") and labels.name == 0)
            for cell in (labels[heads.isin(suspect)].unique() if suspect else ())
        )

    def _sift(self) -> None:
        records = [record for record in self._grid.records() if record.line > self._header.line]
        repeats = self._fill_merged(records)
        filled = [cells for _, cells in records if any(cells)]
        are_numbered = all(cells[0].startswith("#") for cells in filled)  # samples #1, #2, ...
        kept: list[Record] = []
        for record in records:
            if not (record.cells or (self._width == 1 and kept)):
                self.skipped["blank"].append(record.line)
            elif record.line in repeats:
                self.skipped["merged with the row above"].append(record.line)
            elif not are_numbered and self._is_comment(record):
                self.skipped["commented out"].append(record.line)
            elif self._responses and all(c.casefold() in self._missing for c in record.cells):
                self.skipped[_EMPTY].append(record.line)
            else:
                kept.append(record)
        while kept and (reason := self._why_below_the_data(kept[-1].cells)):
            self.skipped[reason].insert(0, kept.pop().line)
        if not kept:
            self._grid.fail(self._header.line, 0, "there are no rows below the header. Add data")
        require_no_results(self._grid, kept[-_FOOT:], self._used)
        names = {folded(self._header.titles[column].text) for column in self._used}
        for place, record in enumerate(kept):
            self._require_data(record, names, is_last=place == len(kept) - 1)
        rows = [cells if any(cells) else [""] * self._width for _, cells in kept]
        self._text = {column: [row[column] for row in rows] for column in range(self._width)}
        self.lines = np.array([record.line for record in kept])

    def _fill_merged(self, records: Sequence[Record]) -> set[int]:
        """Copy merged cells down. Return the lines that would only repeat a fit's observation."""
        repeats, start = set(), self._header.line + 1
        for column, first, last in self._grid.merged:
            span = records[first - start : last - start + 1] if first >= start else []
            if not (span and column < self._width and span[0].cells[column]):
                continue
            for line, cells in span[1:]:
                if column in self._responses:  # one reading must not count twice
                    if not any(cells[other] for other in self._responses):
                        repeats.add(line)
                elif any(cells):
                    cells[column] = span[0].cells[column]
                    self.filled.add(line)
        self.filled -= repeats
        return repeats

    def _is_comment(self, record: Record) -> bool:
        first = record.cells[0] if record.cells else ""
        if (
            re.fullmatch(r"#\d+", first)
            and len(record.cells) >= self._width
            and 0 not in self._used
        ):
            self._grid.fail(
                record.line,
                0,
                f"{first!r} may be a label or a row that is commented out. Remove the #, or put "
                "a space after it",
            )
        is_error_value = first.casefold() in MISSING or re.fullmatch(r"#[A-Z/0]+[!?]|##+", first)
        return first.startswith("#") and not (is_error_value and len(record.cells) >= self._width)

    def _why_below_the_data(self, cells: Sequence[str]) -> str | None:
        filled = [cell for cell in cells if cell]
        if not filled:
            return "blank"
        is_remark = (
            self._width > 1 and filled == cells[:1] and re.search(r"\w:? \S|^\W{3,}$", filled[0])
        )
        return "below the table" if is_remark and not starts_as_number(filled[0]) else None

    def _require_data(self, record: Record, names: Collection[str], is_last: bool) -> None:
        line, cells = record
        if not any(cells):
            return
        delimiter, width = self._grid.delimiter, self._width
        for column, cell in enumerate(cells):
            if not cell or (cell[0].isdigit() and "\n" not in cell):
                continue
            further = cell.splitlines()[1:] if delimiter else []
            if any(text.count(delimiter) == width - 1 > 0 for text in further):
                self._grid.fail(line, column, "a quotation mark is not closed. Close or remove it")
            if folded(cell) in names and not any(map(starts_as_number, cells)):
                self._grid.fail(
                    line,
                    column,
                    f"{cell!r} starts a second header. Delete it, or put each table in a file or "
                    "sheet of its own",
                )
            if (_LAST_LABEL if is_last and not any(cells[:column]) else _MEAN_LABEL).fullmatch(
                cell
            ):
                refuse_summary(self._grid, line, column, cell)
        if len(cells) < width or any(cells[width:]):
            self._grid.fail(
                line,
                min(len(cells), width),
                f"the row has {len(cells)} cells, and the header has {width}. Fill or delete it, "
                "or give a title for each with --columns; with decimal commas, separate the "
                "columns by semicolons",
            )


def _empty_rows(frame: Any) -> Array:
    # Text is slow to search, so the numbers rule out most rows first.
    is_empty = np.ones(len(frame), dtype=bool)
    for _, numbers in frame.select_dtypes("number").items():
        is_empty &= np.isnan(numbers.to_numpy())
    is_empty[is_empty] = frame[is_empty].isna().all(axis=1).to_numpy()
    return is_empty
