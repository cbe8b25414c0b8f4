"""Users' files, as bytes and as text."""

import sys
from pathlib import Path

from symprop.errors import SympropError


def read_bytes(path: str, most_bytes: int, beyond_limit: str) -> bytes:
    """The path "-" is standard input."""
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise SympropError(f"{path} is larger than {most_bytes // 10**6} MB. {beyond_limit}")
    return content


def decoded(content: bytes, path: str, encoding: str, advice: str) -> str:
    """Text without its byte-order mark. `advice` ends the message for another encoding."""
    try:
        text = content.decode(encoding)
    except LookupError:
        raise SympropError(f"The encoding {encoding!r} is unknown. {advice}") from None
    except UnicodeError as error:
        before = content[: getattr(error, "start", 0)]
        line, column = before.count(b"\n") + 1, len(before) - before.rfind(b"\n")
        raise SympropError(
            f"{path}, line {line}, column {column}: this is not {encoding} text. {advice}"
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SympropError(
            f"{path}, line {line} has a null character. Remove it, unless the file is not "
            f"{encoding} text at all. {advice}"
        )
    return text.removeprefix("\N{BYTE ORDER MARK}")
