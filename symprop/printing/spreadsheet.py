"""Text that a spreadsheet will not take for a formula."""

import re

from symprop.errors import printable

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# Where the decimal mark is a comma, a spreadsheet starts a new cell at each semicolon.
_FORMULA_START = re.compile(r"(^|;)(?=[ \"]*[-=+@＝＋－＠])")


def safe_cell(text: str) -> str:
    """An apostrophe goes before what would start a formula. Plain numbers stay as they are."""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", printable(text))


def storable(text: str) -> str:
    """With any lone surrogate escaped, since neither UTF-8 nor a pandas string can hold one."""
    return text.encode(errors="backslashreplace").decode()
