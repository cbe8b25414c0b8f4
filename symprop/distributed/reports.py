"""Warnings on their way from the partitions to the caller, who gets each kind once."""

from __future__ import annotations

import sys
import threading
import uuid
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from symprop import errors
from symprop.results.checks import bad_rows_warning, counted_rows

_LEAST_PATIENCE = 2.0  # seconds


class Report(NamedTuple):
    """One partition's warnings, each as a dict of its fields: plain data, which Dask can send."""

    partition: int
    rows: int
    warnings: Sequence[dict[str, Any]]

    @classmethod
    def of(cls, partition: int, rows: int, found: Iterable[errors.SympropWarning]) -> Report:
        distinct = {str(warning): warning for warning in found}.values()
        plain = [
            {name: getattr(one, name) for name in ("finding", "origin", "names", "methods")}
            | {"category": type(one).__name__, "counts": dict(one.counts)}
            | {"examples": [tuple(example) for example in getattr(one, "examples", ())]}
            for one in distinct
        ]
        return cls(partition, rows, plain)


def merged(reports: Iterable[Report]) -> list[errors.SympropWarning]:
    """Warnings of one origin about the same names become one, with their counts summed."""
    reports = sorted(reports, key=lambda report: report.partition)
    rows = sum(report.rows for report in reports)
    alike: dict[Hashable, dict[int, dict[str, Any]]] = {}
    bad: dict[str, int] = {}
    examples: list[errors.BadRow] = []
    for report in reports:
        seen: Counter[Hashable] = Counter()
        own: dict[str, int] = {}
        for fields in report.warnings:
            if fields["examples"]:
                own |= {name: count for name, (count, _) in fields["counts"].items()}
                examples += [
                    errors.BadRow(node, kind, f"partition {report.partition}, {row}", reason)
                    for node, kind, row, reason in fields["examples"]
                ]
            else:
                # Two such warnings in one partition are about different things, and stay apart.
                key = fields["origin"], *fields["names"]
                seen[key] += 1
                alike.setdefault((key, seen[key]), {})[report.partition] = fields
        bad |= {name: bad.get(name, 0) + count for name, count in own.items()}
    found = [_one_warning(by_partition, rows) for by_partition in alike.values()]
    if bad:
        found.append(bad_rows_warning({name: (n, rows) for name, n in bad.items()}, examples))
    return found


def _one_warning(by_partition: dict[int, dict[str, Any]], rows: int) -> errors.SympropWarning:
    partition, first = next(iter(by_partition.items()))
    counts: dict[str, tuple[int, int]] = {}
    for fields in by_partition.values():
        for name, (count, _) in fields["counts"].items():
            counts[name] = counts.get(name, (0, 0))[0] + count, rows
    message = first["finding"]
    is_general = len(by_partition) > 1 and len({f["finding"] for f in by_partition.values()}) == 1
    if counts or first["methods"] or not is_general:
        others = f", the first of {len(by_partition):,} affected" if len(by_partition) > 1 else ""
        message += f" That is in partition {partition}{others}."
    if counts:
        message += f" In all, it concerns {counted_rows(counts)}."
    category: type[errors.SympropWarning] = getattr(errors, first["category"])
    names, methods = tuple(first["names"]), tuple(first["methods"])
    return category(message, origin=first["origin"], names=names, methods=methods, counts=counts)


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
