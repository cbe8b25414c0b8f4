"""Users' text files."""

import sys
from pathlib import Path

from symprop.errors import SympropError


def read_text(path: str, most_bytes: int, beyond_limit: str) -> str:
    """A UTF-8 file, with or without a byte-order mark. "-" is standard input."""
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise SympropError(f"{path} is larger than {most_bytes // 10**6} MB. {beyond_limit}")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line, column = before.count(b"\n") + 1, len(before) - before.rfind(b"\n")
        raise SympropError(
            f"{path}, line {line}, column {column}: this is not UTF-8 text. Save the file as "
            "UTF-8 (in a spreadsheet, as 'CSV UTF-8')."
        ) from None
