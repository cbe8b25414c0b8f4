"""The errors and warnings of symprop."""

import difflib
import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, MappingProxyType
from typing import NamedTuple, SupportsIndex

# Python calls these unprintable, but ordinary text needs them: fixed spaces, and joiners.
_HARMLESS = "\u00a0\u2009\u202f\u3000\u200c\u200d"


class SympropError(ValueError):
    """The root of every error that bad input can cause.

    Parameters
    ----------
    message : str
        The cause, and how to mend it.
    methods : sequence of str, optional
        Values of `propagate`'s `method` that would succeed. The message ends by offering them.

    Attributes
    ----------
    finding : str
        The message without that offer, for a program that words it in its own terms.
    methods : tuple of str
    """

    def __init__(self, message: str = "", methods: Sequence[str] = ()) -> None:
        self.finding, self.methods = _printable_lines(message), tuple(methods)
        super().__init__(self.finding + _offer(methods))


class BadRow(NamedTuple):
    """An example of a row without a result. Rows of one `node` and `kind` fail alike."""

    node: str
    kind: str
    row: str
    reason: str


class SympropWarning(UserWarning):
    """The root of every warning. Its message is for people, and its attributes are for programs.

    Attributes
    ----------
    finding : str
        The message without its closing offer of other methods.
    methods : tuple of str
        Values of `propagate`'s `method` that would avoid the fault.
    names : tuple of str
        The quantities or models that it concerns, where it says.
    counts : dict of str to (int, int)
        Where it counts rows: for each name, the rows affected and all rows.
    origin : str
        The place in symprop that raised it. Warnings of one origin differ only in their details.
    """

    methods: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    counts: Mapping[str, tuple[int, int]] = MappingProxyType({})
    origin = ""

    def __init__(self, message: str = "", **fields: object) -> None:
        self.finding = _printable_lines(message)
        vars(self).update(fields)
        super().__init__(self.finding + _offer(self.methods))


class NonlinearityWarning(SympropWarning):
    """The method in use does not describe this result well.

    First order was asked of a formula that bends or jumps within its inputs' uncertainty, or a
    simulation does not settle. `methods` names any that would do better, and `check=False` in
    `propagate` hides the warning.
    """

    def __str__(self) -> str:
        return super().__str__() + " check=False hides this warning." * bool(self.methods)


class ExtrapolationWarning(SympropWarning):
    """A fitted model is used where its training data says little.

    Its error there may be far larger than stated. Measure some rows nearby, and fit again.
    """


class DomainWarning(SympropWarning):
    """Some rows or draws have no result.

    Attributes
    ----------
    examples : tuple of BadRow
        For rows without a result: one of each cause, with its node, row and reason.
    """

    examples: tuple[BadRow, ...] = ()


class FitWarning(SympropWarning):
    """A fit's uncertainty is incomplete, or rests on an assumption that the data contradict.

    The message names the cause, and the argument that would allow for it.
    """


def _offer(methods: Sequence[str]) -> str:
    return f" Use {' or '.join(f'method={name!r}' for name in methods)}." if methods else ""


def _printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


_collector: ContextVar[list[SympropWarning] | None] = ContextVar("collector", default=None)


def warn(category: type[SympropWarning], message: str, **fields: object) -> None:
    """Warn, pointing at the first caller outside symprop. `fields` become its attributes."""
    caller = sys._getframe(1)
    origin = f"{caller.f_globals.get('__name__')}:{caller.f_lineno}"
    reissue([category(message, origin=origin, **fields)])


def reissue(collected: Iterable[SympropWarning]) -> None:
    if (collector := _collector.get()) is not None:
        collector.extend(collected)
        return
    if not collected:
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


# The line of each row in the file that the data came from. The command line sets it.
file_lines: ContextVar[Sequence[int]] = ContextVar("file_lines", default=())


def row_name(row: SupportsIndex, shape: tuple[int, ...] | None = None) -> str:
    """Name a row for a message: "row 3", or its line in the data's file.

    `shape` is for a flat index into an array that need not be a column of the data.
    """
    lines, place = file_lines.get(), int(row)
    shape = (max(len(lines), place + 1),) if shape is None else shape
    if shape == (len(lines),):
        return f"line {lines[place]}"
    indices = (place // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
    return f"row {', '.join(map(str, indices)) or 0}"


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
    for first in names:
        # A doubled name is more likely a slip of the finger than a square.
        if (rest := str(name).removeprefix(first)) not in (str(name), first) and rest in names:
            return f"Did you mean the product {first}*{rest}?"
    by_lowercase = {other.lower(): other for other in names}
    nearest = difflib.get_close_matches(str(name).strip().lower(), by_lowercase, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {by_lowercase[nearest[0]]!r}?"
    return f"The known names are {listing(names)}." if names else "There are none."


def require_choice(argument: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SympropError(f"{argument}={value!r} is unknown. Use one of {listing(choices)}.")
