"""Warnings on their way from the partitions to the caller."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from symprop import errors
from symprop.results.checks import bad_rows_warning, counted_rows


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
    if counts and len(by_partition) > 1:
        message += f" In all, it concerns {counted_rows(counts)}."
    category: type[errors.SympropWarning] = getattr(errors, first["category"])
    names, methods = tuple(first["names"]), tuple(first["methods"])
    return category(message, origin=first["origin"], names=names, methods=methods, counts=counts)


def issue(report: Report) -> None:
    """Warn from a task that the caller computes. A worker's warnings are sent to its client."""
    try:
        sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        errors.reissue(merged([report]))
    else:
        for warning in merged([report]):
            sys.modules["distributed"].warn(str(warning), type(warning))
