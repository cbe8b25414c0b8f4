"""The errors and warnings of symprop."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

# Python calls these unprintable, but ordinary text needs them: fixed spaces, and joiners.
_HARMLESS = "\u00a0\u2009\u202f\u3000\u200c\u200d"


class SympropError(ValueError):
    """The root of every error that bad input can cause."""

    def __init__(self, message: str = "") -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))


class SympropWarning(UserWarning):
    """The root of every warning."""


class NonlinearityWarning(SympropWarning):
    """The method in use does not describe this result well."""


class ExtrapolationWarning(SympropWarning):
    """A fitted model is used where its training data says little."""


class DomainWarning(SympropWarning):
    """Some rows or draws have no result."""

    # For each node, its bad rows and all its rows.
    counts: dict[str, tuple[int, int]]


class FitWarning(SympropWarning):
    """A fit's uncertainty is incomplete, or rests on a doubtful assumption."""


_collector: ContextVar[list[SympropWarning] | None] = ContextVar("collector", default=None)


def warn(category: type[SympropWarning], message: str, **attributes: object) -> None:
    """Warn, pointing at the first caller outside symprop."""
    warning = category("\n".join(map(printable, message.split("\n"))))
    vars(warning).update(attributes)
    reissue([warning])


def reissue(collected: Iterable[SympropWarning]) -> None:
    if (collector := _collector.get()) is not None:
        collector.extend(collected)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("symprop", "functools"):
        frame, level = frame.f_back, level + 1
    for warning in collected:
        warnings.warn(warning, stacklevel=level)


@contextmanager
def collected_warnings() -> Iterator[list[SympropWarning]]:
    """Gather this thread's warnings in a list, instead of issuing them."""
    collected: list[SympropWarning] = []
    token = _collector.set(collected)
    try:
        yield collected
    finally:
        _collector.reset(token)


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _HARMLESS else ascii(c)[1:-1] for c in text)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = [str(other) for other in known]
    by_lowercase = {other.lower(): other for other in names}
    nearest = difflib.get_close_matches(str(name).strip().lower(), by_lowercase, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_lowercase[nearest[0]]!r}?"
    return f"The known names are {listing(names)}." if names else "There are none."


def require_choice(argument: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SympropError(f"{argument}={value!r} is unknown. Use one of {listing(choices)}.")
