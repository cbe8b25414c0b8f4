"""A model as a flat list of records, and back.

A record refers only to earlier ones, so a file has no cycles, and reading needs no recursion.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.formula.parser import UnknownFunction
from symprop.core.noise import Field, FieldError
from symprop.core.routines import Routine
from symprop.core.terms import Term, upstream
from symprop.errors import SympropError, collected_warnings
from symprop.extras import MissingExtra
from symprop.fitted.fit import Fit
from symprop.joint.matching import MatchedDraw
from symprop.model import Model
from symprop.nodes.function import Function
from symprop.records import Invalid, Record, Size, TooNew, Unstorable, require
from symprop.storage import input_records
from symprop.storage.catalogue import find_record

# For records within others of their family, such as a pipeline's steps, which run by recursion.
MAX_DEPTH, MAX_PARTS = 50, 1_000_000
_PICKLE = "A model also pickles, but a pickle runs code and needs the same library versions."


def encode(model: Model) -> tuple[list[dict[str, Any]], list[Array]]:
    """The records, of which the last is the model itself, and the arrays that they number."""
    writer = Writer()
    for name, node in model._nodes.items():
        with _blaming(repr(name)):
            writer.number_of(node)
    with _blaming("The fit"):
        writer.number_of(model, find_record(Fit if isinstance(model, Fit) else Model))
    return writer.records, writer.arrays


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except Unstorable as refused:
        raise SympropError(
            f"{subject} cannot be saved: it holds {refused.what}. {refused.fix}"
        ) from None
    except RecursionError:
        raise SympropError(f"{subject} nests too deeply to be saved. Flatten it.") from None


def _refusal(value: Any) -> Unstorable:
    if isinstance(value, Function):
        return Unstorable(
            "a Python function, and a model file holds no code",
            f"Write it as a formula, or save the rest and add it after loading. {_PICKLE}",
        )
    if isinstance(value, Term | Field | Routine):
        return input_records.unstorable_estimate()
    # A class that wraps another library's object says what it is, and what to do instead.
    if found := getattr(value, "unstorable", None):
        return Unstorable(f"{found[0]}, and a model file holds no code", f"{found[1]} {_PICKLE}")
    return Unstorable(
        f"a {type(value).__name__}, which the file format does not know",
        f"Use one of symprop's own classes. {_PICKLE}",
    )


class Writer:
    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []
        self.arrays: list[Array] = []
        # By id. The object is kept too, so that no other takes its id.
        self._written: dict[int, tuple[int, Any]] = {}
        self._array_numbers: dict[Any, int] = {}

    def number_of(self, value: Any, record: Record | None = None) -> int:
        """The place of its record. What several objects share is written once."""
        if id(value) not in self._written:
            # An estimate's terms can be chained too deeply for recursion.
            parts = upstream([value], self._unwritten) if isinstance(value, Term) else [value]
            for part in parts:
                self._write(part, record or find_record(type(part)))
        return self._written[id(value)][0]

    def _unwritten(self, term: Term) -> list[Term]:
        held = () if isinstance(term, FieldError) else term.references  # its record holds its place
        return [other for other in held if id(other) not in self._written]

    def _write(self, value: Any, record: Record | None) -> None:
        if isinstance(value, MatchedDraw):  # the loaded model matches its specimens again
            self._written[id(value)] = self.number_of(value.original), value
            return
        if record is None:
            raise _refusal(value)
        extracted = record.extract(value) if record.extract else {}
        stored = {"type": record.name}
        for name, kind in record.fields.items():
            attribute = record.attributes.get(name, name)
            own = extracted[attribute] if attribute in extracted else getattr(value, attribute)
            stored[name] = kind.write(own, self)
        self._written[id(value)] = len(self.records), value
        self.records.append(stored)

    def array(self, array: Array) -> int:
        """Equal arrays are stored once. Column order is kept, since it sets how products round."""
        array = array if array.flags.f_contiguous else np.asarray(array, order="C")
        digest = hashlib.sha256(array.ravel(order="K").data).digest()
        key = array.dtype, array.shape, array.flags.c_contiguous, digest
        if key not in self._array_numbers:
            self._array_numbers[key] = len(self.arrays)
            self.arrays.append(array)
        return self._array_numbers[key]


def decode(records: Any, reader: Reader) -> Model:
    require(type(records) is list and records, "it has no records")
    # Whoever built the model has seen its warnings.
    with collected_warnings(), np.errstate(all="ignore"):
        for stored in records:
            reader.add(stored)
    require(reader.entries[-1].record.family == "model", "its last record is no model")
    input_records.check_namesakes([entry.value for entry in reader.entries])
    model: Model = reader.entries[-1].value
    return model


@dataclass
class Entry:
    record: Record
    value: Any = None
    sizes: dict[str, int] = field(default_factory=dict)
    depth: int = 1
    parts: int = 1


class Reader:
    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self.entries: list[Any] = []

    @property
    def position(self) -> int:
        return len(self.entries)

    def add(self, stored: Any) -> None:
        place = f"record {self.position}"
        name = stored.get("type") if type(stored) is dict else None
        if type(name) is not str:
            raise Invalid(f"{place} has the unknown type {name!r:.60}")
        if (record := find_record(name)) is None:
            raise TooNew(f"the unknown type {name!r:.60}")
        place += f" ({name})"
        odd = stored.keys() ^ {"type", *record.fields}
        require(not odd, f"{place} lacks or should not have {min(odd, default='')!r:.60}")
        self._current = entry = Entry(record)
        values, where = {}, place
        try:
            for name, kind in record.fields.items():
                where = f"{name!r} of {place}"
                values[record.attributes.get(name, name)] = kind.read(stored[name], self)
            where = place
            entry.value = (record.build or record.cls)(**values)
            if record.check:
                record.check(entry.value)
        except (MissingExtra, MemoryError, TooNew):
            raise
        except UnknownFunction as error:
            raise TooNew(f"the unknown function {error.name!r:.60}") from None
        except Exception as error:  # a constructor's own checks may raise anything
            reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".:")
            raise Invalid(f"in {where}, {reason:.300}") from None
        self.entries.append(entry)

    def follow(self, number: int) -> Entry:
        entry: Entry = self.entries[number]
        current = self._current
        if entry.record.family == current.record.family != "term":
            current.depth = max(current.depth, entry.depth + 1)
            current.parts += entry.parts
            require(current.depth <= MAX_DEPTH, f"it nests more than {MAX_DEPTH} deep")
            require(current.parts <= MAX_PARTS, f"it has more than {MAX_PARTS:,} parts")
        return entry

    def agree(self, size: Size, length: int) -> None:
        """Note a length in the current record, which must match any other of its name."""
        wanted = size
        if isinstance(size, str):
            name, _, extra = size.partition("+")
            more = int(extra or 0)
            wanted = self._current.sizes.setdefault(name, max(length - more, 0)) + more
        if wanted is not None and wanted != length:
            named = f" ({size})" if isinstance(size, str) else ""
            raise Invalid(f"a length is {length}, but must be {wanted}{named}")
