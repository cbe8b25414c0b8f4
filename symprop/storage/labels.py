"""Labels: the values of categories, and the pandas indexes that keep rows aligned."""

from __future__ import annotations

import datetime
import numbers
import re
import zoneinfo
from typing import Any

import numpy as np

from symprop.arrays import is_from
from symprop.records import (
    INTEGER,
    NUMBER,
    REGISTRY,
    ArrayOf,
    Kind,
    ListOf,
    Maybe,
    Reader,
    Ref,
    Text,
    Unstorable,
    Writer,
    require_small,
    store,
)


class Label(Kind):
    notation = "label"

    def write(self, value: Any, writer: Writer) -> Any:
        import pandas

        if isinstance(value, tuple) and not any(isinstance(part, tuple) for part in value):
            return [self.write(part, writer) for part in value]
        if value is None or value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, datetime.datetime | np.datetime64):
            return {"time": pandas.Timestamp(value).isoformat()}
        if isinstance(value, datetime.timedelta | np.timedelta64):
            return {"nanoseconds": int(pandas.Timedelta(value).value)}
        if isinstance(value, datetime.date):
            return {"date": value.isoformat()}
        if isinstance(value, pandas.Period):
            return {"period": [value.ordinal, value.freqstr]}
        if isinstance(value, pandas.Interval) and isinstance(value.left, numbers.Real):
            ends = [NUMBER.write(end, writer) for end in (value.left, value.right)]
            return {"interval": [*ends, value.closed]}
        for kinds, plain in ((bool | np.bool_, bool), (str, str), (numbers.Integral, int)):
            if isinstance(value, kinds):
                return plain(value)
        if isinstance(value, float | np.floating):
            return {"number": NUMBER.write(value, writer)}
        raise Unstorable(f"the label {value!r:.60}", "Turn such labels into text or numbers.")

    def read(self, stored: Any, reader: Reader) -> Any:
        import pandas

        match stored:
            case None | bool() | int() | str():
                return stored
            case list() if not any(isinstance(part, list) for part in stored):
                return tuple(self.read(part, reader) for part in stored)
            case {"number": number}:
                return float(NUMBER.read(number, reader))
            case {"time": str(text)} if re.fullmatch(r"[-+:.T\d]{19,40}", text):
                return pandas.Timestamp(text)
            case {"nanoseconds": int(count)}:
                return pandas.Timedelta(count)
            case {"date": str(text)}:
                return datetime.date.fromisoformat(text)
            case {"period": [int(ordinal), str(frequency)]}:
                return pandas.Period(ordinal=ordinal, freq=frequency)
            case {"interval": [left, right, str(closed)]}:
                return pandas.Interval(
                    NUMBER.read(left, reader), NUMBER.read(right, reader), closed
                )
        self.expect(False, stored)


LABEL = Label()


def _counted(start: int, stop: int, step: int, name: Any) -> Any:
    import pandas

    require_small([len(range(start, stop, step))])
    return pandas.RangeIndex(start, stop, step, name=name)


def _ticks(index: Any) -> dict[str, Any]:
    """An index has whole numbers, or times as ticks since 1970 in UTC."""
    if index.dtype.kind != "M":
        return {"tick": None, "zone": None}
    zone = index.tz and str(index.tz)
    if zone and not re.fullmatch(r"[\w/+:-]+", zone):
        raise Unstorable(
            f"row labels in the time zone {index.tz!r:.60}",
            "Convert them with .tz_convert('UTC'), or pass .to_numpy() to drop the labels.",
        )
    return {"values": index.asi8, "tick": index.unit, "zone": zone}


def _numbered(values: Any, tick: str | None, zone: str | None, name: Any) -> Any:
    import pandas

    index = pandas.Index(values.view(f"M8[{tick}]") if tick else values, name=name)
    if zone is None:
        return index
    fixed = re.fullmatch(r"UTC([-+]\d\d:\d\d)?", zone)
    # ZoneInfo vets the name. By name, the zone then has the class that this pandas prefers.
    return index.tz_localize("UTC").tz_convert(zone if fixed else zoneinfo.ZoneInfo(zone).key)


def _listed(labels: tuple[Any, ...], names: tuple[Any, ...]) -> Any:
    import pandas

    if len(names) > 1:
        return pandas.MultiIndex.from_tuples(labels, names=names)
    return pandas.Index(list(labels), name=names[0], tupleize_cols=False)


class _Index(Ref):
    """It picks the record itself, since naming pandas' classes would import pandas."""

    def write(self, value: Any, writer: Writer) -> Any:
        is_numbered = value.dtype == np.int64 or is_from(value, "pandas", "DatetimeIndex")
        form = "numbered" if is_numbered else "listed"
        form = "counted" if is_from(value, "pandas", "RangeIndex") else form
        return writer.number_of(value, REGISTRY[f"{form} index"])


INDEX = Maybe(_Index("index"))
store(
    _Index,
    "counted index",
    "index",
    start=INTEGER,
    stop=INTEGER,
    step=INTEGER,
    name=LABEL,
    build=_counted,
)
store(
    _Index,
    "numbered index",
    "index",
    values=ArrayOf("int64", None),
    tick=Text("s", "ms", "us", "ns"),
    name=LABEL,
    build=_numbered,
    extract=_ticks,
)
store(
    _Index,
    "listed index",
    "index",
    labels=ListOf(LABEL),
    names=ListOf(LABEL),
    build=_listed,
    extract=lambda index: {"labels": index.tolist()},
)
