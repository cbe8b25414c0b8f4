"""Regression results and limits below a table, which look like further rows of it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from symprop.cli.grids import Grid, Record
from symprop.cli.messages import note
from symprop.cli.numerals import MISSING, starts_as_number

# The first kind is never a sample's name. The second may be one, so its place decides.
_NEVER_SAMPLES = (
    r"intercepts?|intercepto|intercetta|(?:achsen|ordinaten)abschnitt|ordonnée à l.origine|截距|"
    r"切片|r²|r\^2|r[- ]?squared?|multiple r|(?:correlation|corr\.) coeff\w*\.?|steyx|s_?y[/.]?x|"
    r"coefficient of \w+|bestimmtheitsmaß|limit of \w+|(?:detection|quanti\w+) limit|"
    r"(?:nachweis|bestimmungs)grenze|limite? de \w+|(?:standard|std\.?) error|x variable \d"
)
_MAYBE_SAMPLES = (
    "slope|gradient|sensitivity|offset|steigung|pente|pendiente|pendenza|斜率|傾き|r2|rsq|rmse|"
    "correlation|regression|linest|[lu]?lo[bdq]|[im]dl|[ei]c50"
)
_QUALIFIER = (
    r"(?:s[ed]?|u|std|standard|dev|err|error|uncertainty|of|the|and|in|y|value|adj|adjusted|"
    r"residual|method|fitted|(?-i:[abckm]))"
)
_CERTAIN, _POSSIBLE = (
    re.compile(
        rf"(?:{_QUALIFIER}[\W_]+){{0,4}}(?:{words})(?:[\W_]+{_QUALIFIER}){{0,4}}"
        r"\.?(?:\s*[,:/(\[)±=%+].*)?",
        re.IGNORECASE,
    )
    for words in (_NEVER_SAMPLES, f"{_NEVER_SAMPLES}|{_MAYBE_SAMPLES}")
)


class _Row(NamedTuple):
    line: int
    column: int  # of the label
    label: str
    is_complete: bool


def require_no_results(grid: Grid, records: Sequence[Record], used: Collection[int]) -> None:
    """Refuse a row that is plainly a result, and note one that may be."""
    blocks: list[list[_Row]] = []
    for line, cells in ((line, cells) for line, cells in records if any(cells)):
        if not blocks or line > blocks[-1][-1].line + 1:
            blocks.append([])
        numbers = {at for at, cell in enumerate(cells) if starts_as_number(cell)}
        texts = [(at, cell) for at, cell in enumerate(cells) if at not in numbers]
        column, label = next((own for own in texts if own[1].casefold() not in MISSING), (0, ""))
        blocks[-1].append(_Row(line, column, label, numbers >= {*used}))
    rows = [row for block in blocks for row in block]
    # Samples come in series, such as R1, R2, R3, or LOD three times over.
    stems = ["", *(row.label.rstrip("0123456789 ").casefold() for row in rows), ""]
    named = {
        row
        for at, row in enumerate(rows, 1)
        if _POSSIBLE.fullmatch(row.label) and stems[at] not in (stems[at - 1], stems[at + 1])
    }
    results = {row for row in rows if _CERTAIN.fullmatch(row.label)}
    doubtful: list[_Row] = []
    for place, block in enumerate(blocks):
        is_apart = place > 0 and len(blocks[place - 1]) > 1
        data = [row.line for row in block if row.is_complete and row not in named]
        if is_apart and not data:
            results |= named & {*block}
        doubtful = [r for r in block if r in named and (is_apart or r.line > max(data, default=0))]
    for row in sorted(results)[:1]:
        # It is the first of a run of results that the user must be sent to.
        while before := [own for own in named if own.line == row.line - 1]:
            row = before[0]
        refuse_summary(grid, row.line, row.column, row.label)
    counts = Counter(row.label for row in rows)
    for row in (row for row in doubtful if counts[row.label] == 1):
        note(
            f"line {row.line} of {grid.name} is taken as data. If {row.label!r:.60} is a result "
            "and no sample, delete it, or put # before it"
        )


def refuse_summary(grid: Grid, line: int, column: int, label: str) -> None:
    grid.fail(
        line,
        column,
        f"{label!r:.60} starts a summary row. Delete it and any like it, or put # before each. "
        "If it is data, give it another label",
    )
