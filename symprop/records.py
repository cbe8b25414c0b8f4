"""How a class states its form in a model file: a `Record` of fields, each of some `Kind`.

A module calls `store` beside the class, and `symprop.storage` does the rest. Each kind of field
writes, reads and checks its values, and prints as docs/file-format.md spells it.

A size is a number, or a name such as "outputs" or "columns+1". Within a record, all sizes with
one name must agree.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, Protocol, get_args, get_origin, get_type_hints

import numpy as np

from symprop.arrays import MAX_DENSE_ELEMENTS, Array
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_formula
from symprop.core.noise import Draw
from symprop.core.routines import Call
from symprop.core.terms import Term
from symprop.errors import SympropError

Size = int | str | None


class Invalid(Exception):
    """What is wrong with a file, as a clause for a message."""


class TooNew(Exception):
    """Something in a file that this release does not know, as a phrase for a message."""


class Unstorable(Exception):
    """Something that a file cannot hold, and the fix."""

    def __init__(self, what: str, fix: str) -> None:
        self.what, self.fix = what, fix


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Invalid(fault)


def require_below(indices: Any, limit: int, what: str, least: int = 0) -> None:
    indices = np.asarray(indices)
    require(((least <= indices) & (indices < limit)).all(), f"{what} is out of range")


def require_small(shape: Iterable[int], limit: int = MAX_DENSE_ELEMENTS) -> None:
    sizes = [max(size, 1) if size >= 0 else limit + 1 for size in shape]
    require(len(sizes) <= 32 and math.prod(sizes) <= limit, "a shape is too large")


@dataclass(frozen=True)
class Record:
    """How one class is stored. Its name, family and fields belong to a version of the format."""

    name: str
    family: str
    cls: type
    fields: Mapping[str, Kind]
    # The attribute behind a field, where it has another name.
    attributes: Mapping[str, str] = field(default_factory=dict)
    # From the attributes as keywords to the object. By default, the class itself.
    build: Callable[..., Any] | None = None
    # From the object to its attributes, for those that it does not simply have.
    extract: Callable[[Any], Mapping[str, Any]] | None = None
    # Raises `Invalid` for a fault that the fields' kinds cannot see.
    check: Callable[[Any], object] | None = None
    # Attributes that are left out on purpose, since they follow from the others.
    derived: tuple[str, ...] = ()


# Every record that has been registered, by its name and by its class.
REGISTRY: dict[str | type, Record] = {}


def register(*records: Record) -> None:
    """Let model files hold these classes. A record's name is part of the format for good."""
    for record in records:
        owner = REGISTRY.get(record.name, record).cls
        # Running a module or a notebook's cell again makes a new class of the same name.
        if owner.__qualname__ != record.cls.__qualname__:
            raise SympropError(
                f"The record name {record.name!r} belongs to {owner.__name__}. Choose another."
            )
        REGISTRY[record.name] = REGISTRY[record.cls] = record


class Writer(Protocol):
    """What a field may ask of the file that is being written."""

    def number_of(self, value: Any, record: Record | None = None) -> int:
        """Write an object's record, and return its position."""

    def array(self, array: Array) -> int:
        """Write an array, and return its position."""


class Reader(Protocol):
    """What a field may ask of the file that is being read."""

    arrays: Sequence[Array]
    entries: list[Any]

    def follow(self, number: int) -> Any:
        """Return the entry of an earlier record: its `record`, `value` and `sizes`."""

    def agree(self, size: Size, length: int) -> None:
        """Require a length to match the others of that name in the current record."""


class Kind(ABC):
    notation: str

    def __str__(self) -> str:
        return self.notation

    @abstractmethod
    def write(self, value: Any, writer: Writer) -> Any:
        """The value as JSON has it."""

    @abstractmethod
    def read(self, stored: Any, reader: Reader) -> Any: ...

    def expect(self, holds: object, stored: Any) -> None:
        if not holds:
            raise Invalid(f"it must be {self}, but is {stored!r:.60}")


class Text(Kind):
    def __init__(self, *choices: str) -> None:
        self.choices = choices
        self.notation = "|".join(f'"{choice}"' for choice in choices) or "text"

    def write(self, value: Any, writer: Writer) -> Any:
        return str(value) if isinstance(value, str) else value

    def read(self, stored: Any, reader: Reader) -> Any:
        self.expect(type(stored) is str and (not self.choices or stored in self.choices), stored)
        return stored


@dataclass
class Whole(Kind):
    """A flag or an integer."""

    notation: str
    cls: type[int]
    least: int = 0

    def write(self, value: Any, writer: Writer) -> Any:
        return self.cls(value)

    def read(self, stored: Any, reader: Reader) -> Any:
        self.expect(type(stored) is self.cls and self.least <= stored < 2**63, stored)
        return stored


@dataclass
class Number(Kind):
    notation: str
    allows: Callable[[float], bool]

    def write(self, value: Any, writer: Writer) -> Any:
        if isinstance(value, numbers.Integral) and abs(int(value)) < 2**53:
            return int(value)
        return float(value) if math.isfinite(value) else str(float(value))

    def read(self, stored: Any, reader: Reader) -> Any:
        number = float(stored) if stored in ("inf", "-inf", "nan") else stored
        is_number = type(number) is float or (type(number) is int and abs(number) < 2**53)
        self.expect(is_number and self.allows(number), stored)
        return number


class FormulaText(Kind):
    notation = "formula"

    def write(self, value: Any, writer: Writer) -> Any:
        text = str(value)
        try:
            parse_formula(text)
        except SympropError as error:
            reason = str(error).partition(" (line")[0]
            raise Unstorable(
                f"the formula {text!r:.80}, which does not read back as text ({reason})",
                "Rewrite it as text, and rename any name that has a line break.",
            ) from None
        return text

    def read(self, stored: Any, reader: Reader) -> Any:
        self.expect(type(stored) is str, stored)
        return parse_formula(stored)


class ArrayOf(Kind):
    """`...` stands for any shape, and None for any length. Floats are finite unless `gaps`."""

    def __init__(self, dtype: str, *shape: Any, gaps: bool = False) -> None:
        self.dtype, self.gaps = np.dtype(dtype).newbyteorder("<"), gaps
        self.shape: Sequence[Size] | None = None if shape == (...,) else shape
        sizes = "..." if self.shape is None else ", ".join(str(size or "*") for size in shape)
        self.notation = f"{dtype}{'!' * gaps}[{sizes}]"

    def write(self, value: Any, writer: Writer) -> Any:
        return writer.array(np.asarray(value).astype(self.dtype, casting="same_kind", copy=False))

    def read(self, stored: Any, reader: Reader) -> Array:
        self.expect(type(stored) is int and 0 <= stored < len(reader.arrays), stored)
        array = reader.arrays[stored]
        fits = array.dtype == self.dtype and (self.shape is None or array.ndim == len(self.shape))
        require(fits, f"it must be {self}, but is {array.dtype}{list(array.shape)}")
        for size, length in zip(self.shape or (), array.shape, strict=False):
            reader.agree(size, length)
        require(self.gaps or np.isfinite(array).all(), "it holds a number that is not finite")
        return array  # type: ignore[no-any-return]


def floats(*shape: Any, gaps: bool = False) -> ArrayOf:
    return ArrayOf("float64", *shape, gaps=gaps)


def gappy(*shape: Any) -> ArrayOf:
    return floats(*shape, gaps=True)


class Ref(Kind):
    """An earlier record of this class, name or family, whose `shared` sizes are this one's too."""

    def __init__(self, target: type | str, *shared: str) -> None:
        self.target, self.shared = target, shared

    def __str__(self) -> str:
        name = target = self.target
        if isinstance(target, type):
            found = [own for own in REGISTRY.values() if issubclass(own.cls, target)]
            heirs = [own.family for own in found if own.cls is not target]
            name = [*heirs, *(own.name for own in found), target.__name__][0]
        return f"<{name}: {', '.join(self.shared)}>" if self.shared else f"<{name}>"

    def write(self, value: Any, writer: Writer) -> Any:
        return writer.number_of(value)

    def read(self, stored: Any, reader: Reader) -> Any:
        self.expect(type(stored) is int and 0 <= stored < len(reader.entries), stored)
        entry = reader.follow(stored)
        if isinstance(self.target, type):
            self.expect(isinstance(entry.value, self.target), entry.record.name)
        else:
            self.expect(self.target in (entry.record.name, entry.record.family), entry.record.name)
        if self.target is Term:
            require(not isinstance(entry.value, Draw | Call), "a term has no value")
        for size in self.shared:
            reader.agree(size, entry.sizes[size])
        return entry.value


@dataclass
class Maybe(Kind):
    kind: Kind

    def __str__(self) -> str:
        return f"{self.kind}?"

    def write(self, value: Any, writer: Writer) -> Any:
        return None if value is None else self.kind.write(value, writer)

    def read(self, stored: Any, reader: Reader) -> Any:
        return None if stored is None else self.kind.read(stored, reader)


@dataclass
class ListOf(Kind):
    kind: Kind
    size: Size = None

    def __str__(self) -> str:
        return f"list({self.kind}, {self.size})" if self.size else f"list({self.kind})"

    def write(self, value: Any, writer: Writer) -> Any:
        return [self.kind.write(item, writer) for item in value]

    def read(self, stored: Any, reader: Reader) -> Any:
        self.expect(type(stored) is list, stored)
        reader.agree(self.size, len(stored))
        return tuple(self.kind.read(item, reader) for item in stored)


@dataclass
class MapOf(Kind):
    """Stored as pairs, because their order counts and a JSON object has none."""

    key: Kind
    kind: Kind
    size: Size = None

    def __str__(self) -> str:
        return f"map({self.key}, {self.kind}{f', {self.size}' if self.size else ''})"

    def write(self, value: Any, writer: Writer) -> Any:
        return [[self.key.write(k, writer), self.kind.write(v, writer)] for k, v in value.items()]

    def read(self, stored: Any, reader: Reader) -> Any:
        is_list = type(stored) is list
        self.expect(is_list and all(type(p) is list and len(p) == 2 for p in stored), stored)
        pairs = {self.key.read(k, reader): self.kind.read(v, reader) for k, v in stored}
        require(len(pairs) == len(stored), "a key is repeated")
        reader.agree(self.size, len(pairs))
        return pairs


TEXT, FLAG, FORMULA = Text(), Whole("flag", bool), FormulaText()
INTEGER, COUNT = Whole("integer", int, -(2**63)), Whole("count", int)
NUMBER = Number("number", lambda number: True)
FINITE = Number("finite", math.isfinite)
POSITIVE = Number("positive", lambda number: number > 0)
NOT_NEGATIVE = Number("nonnegative", lambda number: number >= 0)
_PLAIN = {str: TEXT, bool: FLAG, int: COUNT, float: FINITE, Formula: FORMULA}


def store(
    cls: type,
    name: str,
    family: str = "",
    /,
    *,
    attributes: Mapping[str, str] | None = None,
    build: Callable[..., Any] | None = None,
    extract: Callable[[Any], Mapping[str, Any]] | None = None,
    check: Callable[[Any], object] | None = None,
    derived: tuple[str, ...] = (),
    **stated: Kind | str,
) -> None:
    """Register the `Record` of a class.

    It has a dataclass's fields, or else the arguments of `build` or of the class, but none that
    is `derived`. Their annotations give their kinds, so state only what those cannot. Sizes such as
    "rows, *, 2" are the shape of an array of floats, the length of a tuple or a dict, or the sizes
    that another record shares with this one. A `Kind` takes the place of the annotation.
    """
    hints = _annotations(cls if dataclasses.is_dataclass(cls) else build or cls.__init__)  # type: ignore[misc]
    attributes = attributes or {}
    names = [key for key in hints | stated if key not in (*derived, *attributes.values())]
    fields = {key: _kind(hints.get(key, Any), stated.get(key, "")) for key in names}
    register(Record(name, family or name, cls, fields, attributes, build, extract, check, derived))


def _annotations(maker: Any) -> dict[str, Any]:
    parameters = inspect.signature(maker).parameters.values()
    names = [own.name for own in parameters if own.kind != own.VAR_KEYWORD and own.name != "self"]
    unknown: dict[str, Any] = {}
    while True:
        try:
            hints = get_type_hints(getattr(maker, "func", maker), localns=unknown)
        except NameError as error:  # a class that is imported for the type checker alone
            unknown[str(error.name)] = Any
        else:
            return {name: hints.get(name, Any) for name in names}


def _kind(hint: Any, stated: Kind | str = "") -> Kind:
    origin, args = get_origin(hint), get_args(hint)
    if NoneType in args:
        kind = _kind(args[0], stated)
        return kind if isinstance(kind, Maybe) else Maybe(kind)
    if isinstance(stated, Kind):
        return stated
    words = stated.replace(",", " ").split()
    sizes: list[Any] = [int(w) if w.isdigit() else None if w == "*" else w for w in words]
    if hint == Array and sizes:
        return floats(*sizes)
    if origin in (tuple, Sequence):
        return ListOf(_kind(args[0]), *sizes)
    if origin in (dict, Mapping):
        return MapOf(_kind(args[0]), _kind(args[1]), *sizes)
    if hint is Any or not isinstance(hint, type):
        raise SympropError(f"A file cannot tell how to hold {hint}. State its sizes or its Kind.")
    return _PLAIN.get(hint) or Ref(hint, *sizes)
