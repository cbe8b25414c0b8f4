"""A model with its settings, run over the partitions of one frame."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar

import dask
from dask.dataframe.utils import make_meta

from symprop.arrays import blocks
from symprop.distributed.reports import Report, issue, merged
from symprop.errors import collected_warnings, reissue
from symprop.results.result import Result

if TYPE_CHECKING:
    from symprop.model import Model

T = TypeVar("T")
# What to find in a partition, from its result and its rows.
Question = Callable[[Result, Any], T]

_FAN_IN = 16


class Job:
    """It is one key of the task graph, so each worker receives the model once."""

    def __init__(self, model: Model, **settings: Any) -> None:
        self.model, self.settings = model, settings

    def bind(self, rows: Any, outputs: Sequence[str] = ()) -> Result:
        return self.model.propagate(rows, outputs=outputs, copy=False, **self.settings)

    def at_first_order(self, **settings: Any) -> Job:
        return Job(self.model, **{**self.settings, "method": "linear", **settings})


@dataclass(frozen=True, eq=False)
class Partitions:
    """`template` is the job's result on no rows, which knows names and sources."""

    frame: Any
    job: Job
    delayed_job: Any
    template: Result

    @classmethod
    def of(cls, frame: Any, job: Job, template: Result) -> Partitions:
        name = f"symprop-model-{uuid.uuid4().hex}"
        return cls(frame, job, dask.delayed(job, name=name, traverse=False), template)

    def with_columns(self, columns: dict[str, Any]) -> Partitions:
        return replace(self, frame=self.frame.assign(**columns)) if columns else self

    def mapped(self, question: Question[Any], outputs: Sequence[str]) -> Any:
        """A Dask collection of the answers, which are pandas objects."""
        with collected_warnings():
            empty = question(self.template, make_meta(self.frame))
        task = _Mapping(question, outputs, empty)
        return self.frame.map_partitions(task, self.delayed_job, meta=empty, enforce_metadata=False)

    def reduced(self, question: Question[T | None], combine: Callable[[T, T], T]) -> T | None:
        """Computes the answers, and combines them in order. None if there are no rows."""
        answer, join = (
            dask.delayed(partial(_answer, question)),
            dask.delayed(partial(_joined, combine)),
        )
        parts = enumerate(self.frame.to_delayed())
        level = [answer(self.delayed_job, rows, n) for n, rows in parts]
        while len(level) > 1:
            level = [join(*level[some]) for some in blocks(len(level), _FAN_IN)]
        found: T | None
        found, reports = level[0].compute()
        reissue(merged(reports))
        return found


class _Mapping:
    __name__ = "propagate"

    def __init__(self, question: Question[Any], outputs: Sequence[str], empty: Any) -> None:
        self.question, self.outputs, self.empty = question, outputs, empty
        self.token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, rows: Any, job: Job, partition_info: Any = None) -> Any:
        with collected_warnings() as found:
            answer = self.question(job.bind(rows, self.outputs), rows) if len(rows) else self.empty
        issue(Report(partition_info["number"], len(rows), found))
        return answer


def _answer(
    question: Question[Any], job: Job, rows: Any, partition: int
) -> tuple[Any, list[Report]]:
    with collected_warnings() as found:
        answer = question(job.bind(rows), rows) if len(rows) else None
    return answer, [Report(partition, len(rows), found)]


def _joined(
    combine: Callable[[Any, Any], Any], *parts: tuple[Any, list[Report]]
) -> tuple[Any, list[Report]]:
    answers = [answer for answer, _ in parts if answer is not None]
    reports = [report for _, own in parts for report in own]
    return reduce(combine, answers) if answers else None, reports
