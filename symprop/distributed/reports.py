"""Warnings on their way from the partitions to the caller."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from symprop.errors import BadRow, SympropWarning, reissue
from symprop.results.checks import bad_rows_warning, counted_rows


class Report(NamedTuple):
    """One partition's warnings."""

    partition: int
    rows: int
    warnings: Sequence[SympropWarning]


def merged(reports: Iterable[Report]) -> list[SympropWarning]:
    """Warnings of one origin about the same names become one, with their counts summed."""
    reports = sorted(reports, key=lambda report: report.partition)
    rows = sum(report.rows for report in reports)
    alike: dict[Hashable, dict[int, SympropWarning]] = {}
    bad: Counter[str] = Counter()
    examples: list[BadRow] = []
    for partition, _, found in reports:
        seen: Counter[Hashable] = Counter()
        own: dict[str, int] = {}
        for warning in {str(one): one for one in found}.values():
            if shown := getattr(warning, "examples", ()):
                own |= {name: count for name, (count, _) in warning.counts.items()}
                examples += [one._replace(row=f"partition {partition}, {one.row}") for one in shown]
            else:
                # Two such warnings in one partition are about different things, and stay apart.
                key = warning.origin, *warning.names
                seen[key] += 1
                alike.setdefault((key, seen[key]), {})[partition] = warning
        bad.update(own)
    joined = [_one_warning(by_partition, rows) for by_partition in alike.values()]
    if bad:
        joined.append(bad_rows_warning({name: (n, rows) for name, n in bad.items()}, examples))
    return joined


def _one_warning(by_partition: dict[int, SympropWarning], rows: int) -> SympropWarning:
    (partition, first), *others = by_partition.items()
    counts: dict[str, tuple[int, int]] = {}
    for warning in by_partition.values():
        for name, (count, _) in warning.counts.items():
            counts[name] = counts.get(name, (0, 0))[0] + count, rows
    message = first.finding
    is_general = others and all(warning.finding == message for _, warning in others)
    if counts or first.methods or not is_general:
        among = f", the first of {len(by_partition):,} affected" if others else ""
        message += f" That is in partition {partition}{among}."
    if counts and others:
        message += f" In all, it concerns {counted_rows(counts)}."
    fields = {name: getattr(first, name) for name in ("origin", "names", "methods")}
    return type(first)(message, counts=counts, **fields)


def issue(report: Report) -> None:
    """Warn from a task that the caller computes. A worker's warnings are sent to its client."""
    try:
        sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        reissue(merged([report]))
    else:
        for warning in merged([report]):
            sys.modules["distributed"].warn(str(warning), type(warning))
