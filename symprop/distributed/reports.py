"""Warnings on their way from the partitions to the caller, who gets each kind once."""

from __future__ import annotations

import re
import sys
import threading
import uuid
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symprop import errors

_COUNT = re.compile(r"([\d,]+) of ([\d,]+) (rows|points)")
_QUOTED = re.compile(r"'[^' ][^']*'")
_LEAST_PATIENCE = 2.0  # seconds


class Report(NamedTuple):
    """One partition's warnings as (category, message, counts): plain data, which Dask can send."""

    partition: int
    rows: int
    warnings: Sequence[tuple[str, str, dict[str, tuple[int, int]]]]

    @classmethod
    def of(cls, partition: int, rows: int, found: Iterable[errors.SympropWarning]) -> Report:
        plain = [(type(one).__name__, str(one), getattr(one, "counts", {})) for one in found]
        return cls(partition, rows, plain)


def merged(reports: Iterable[Report]) -> list[errors.SympropWarning]:
    """Warnings of one category about the same names become one, with their counts summed."""
    reports = sorted(reports, key=lambda report: report.partition)
    rows = sum(report.rows for report in reports)
    alike: dict[tuple[str, ...], dict[int, str]] = {}
    bad: dict[str, int] = {}
    causes: dict[str, str] = {}
    for report in reports:
        own: dict[str, int] = {}
        for category, message, counts in report.warnings:
            if counts:
                own.update({name: count for name, (count, _) in counts.items()})
                for cause in re.split(r" (?=In ['\"])", message)[1:]:
                    placed = re.sub(r", (row \d+):", rf", partition {report.partition}, \1:", cause)
                    causes.setdefault(re.sub(r"row \d+|\(.*", "", cause), placed)
            else:
                key = category, message[:12], *_QUOTED.findall(message)
                alike.setdefault(key, {}).setdefault(report.partition, message)
        bad.update({name: bad.get(name, 0) + count for name, count in own.items()})
    found = [
        getattr(errors, key[0])(_one_message(messages, rows)) for key, messages in alike.items()
    ]
    if bad:
        shown = [f"{count:,} of {rows:,} rows of {name!r}" for name, count in bad.items()]
        warning = errors.DomainWarning(
            f"No result in {', '.join(shown[:5])}; they are NaN, and .valid is False there. "
            + " ".join(list(causes.values())[:4])
        )
        warning.counts = {name: (count, rows) for name, count in bad.items()}
        found.append(warning)
    return found


def _one_message(messages: dict[int, str], rows: int) -> str:
    partition, first = next(iter(messages.items()))
    counts = [[int(n.replace(",", "")) for n, _, _ in _COUNT.findall(m)] for m in messages.values()]
    sums = map(sum, zip(*(own for own in counts if len(own) == len(counts[0])), strict=True))
    text = _COUNT.sub(lambda match: f"{next(sums):,} of {rows:,} {match[3]}", first)
    if len(set(messages.values())) == 1 and not (counts[0] or " row " in first):
        return text
    others = f", the first of {len(messages):,} affected" if len(messages) > 1 else ""
    return f"{text} The example is from partition {partition}{others}."


class Mailbox:
    """Gathers the reports of a collection that the caller computes, out of symprop's sight.

    It issues them when every partition has reported. If only some are computed, as by `head`, it
    does so once they fall silent.
    """

    def __init__(self, partitions: int) -> None:
        self._partitions, self._topic = partitions, f"symprop-{uuid.uuid4().hex}"
        self._reports: dict[int, Report] = {}
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._scheduler: str | None = None
        if (client := _current("default_client")) is not None:
            self._scheduler = client.scheduler.address
            client.subscribe_topic(self._topic, self._receive_event)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sender, (self._topic, self._scheduler)

    def __dask_tokenize__(self) -> str:
        return self._topic

    def _receive_event(self, event: tuple[float, dict[str, Any]]) -> None:
        self.post(Report(*event[1]["report"]), event[1]["seconds"])

    def post(self, report: Report, seconds: float) -> None:
        due = []
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if report.partition in self._reports:  # the collection is being computed again
                due, self._reports = merged(self._reports.values()), {}
            self._reports[report.partition] = report
            if len(self._reports) == self._partitions:
                due, self._reports = due + merged(self._reports.values()), {}
            elif any(one.warnings for one in self._reports.values()):
                self._timer = threading.Timer(max(_LEAST_PATIENCE, 5 * seconds), self._flush)
                self._timer.start()
        errors.reissue(due)

    def _flush(self) -> None:
        with self._lock:
            due, self._reports = merged(self._reports.values()), {}
        errors.reissue(due)


class _Sender(NamedTuple):
    """What a mailbox becomes in another process."""

    topic: str
    scheduler: str | None

    def post(self, report: Report, seconds: float) -> None:
        worker = _current("get_worker")
        if worker is None:
            errors.reissue(merged([report]))
        elif worker.scheduler.address == self.scheduler:
            worker.log_event(self.topic, {"report": tuple(report), "seconds": seconds})
        else:  # the client came later than the mailbox, so nobody is there to merge them
            for warning in merged([report]):
                sys.modules["distributed"].warn(str(warning), type(warning))


def _current(getter: str) -> Any:
    """The client or worker of dask.distributed, if there is one."""
    try:
        return getattr(sys.modules["distributed"], getter)()
    except (KeyError, ValueError):
        return None
