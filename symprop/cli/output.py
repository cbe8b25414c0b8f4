"""Results as JSON and as CSV, and where they go."""

import csv
import io
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symprop.arrays import blocks
from symprop.errors import SympropError, collected_warnings
from symprop.files import replacing
from symprop.printing.escaping import safe_cell
from symprop.results.estimate import Estimate
from symprop.results.result import Result

_ROWS_AT_ONCE = 20_000


def estimate_record(estimate: Estimate, level: float) -> dict[str, Any]:
    low, high = estimate.interval(level)
    budget = estimate.budget().to_frame().reset_index() if np.any(estimate.valid) else None
    shared_out = estimate._for_shares()
    return {
        "value": estimate.value,
        "std": estimate._std,
        "epistemic_std": estimate._propagation.std("epistemic"),
        "aleatoric_std": estimate._propagation.std("aleatoric"),
        "low": low,
        "high": high,
        "median": _median(estimate),
        "level": level,
        "dof": estimate.dof,
        "valid": estimate.valid,
        "unit": estimate.unit,
        "method": estimate.method,
        "budget": [] if budget is None else budget.to_dict("records"),
        **({} if shared_out is estimate else {"budget_of": shared_out.name}),
    }


def _median(estimate: Estimate) -> Any:
    with collected_warnings():  # those of its interval
        return estimate.quantile(0.5)


def probabilities(result: Result, conditions: Sequence[str]) -> dict[str, Any]:
    """By the titles probability, probability_2 and so on."""
    return {
        f"probability_{place}" if place > 1 else "probability": result.probability(condition)
        for place, condition in enumerate(conditions, start=1)
    }


def as_json(document: Any) -> str:
    return json.dumps(_plain(document), indent=2, allow_nan=False) + "\n"


def _plain(item: Any) -> Any:
    """JSON has no NaN and no infinity, so both become null."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, Mapping):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def result_columns(
    result: Result, level: float, data: Mapping[str, Any], conditions: Sequence[str]
) -> dict[str, Any]:
    """The data's columns, then each output's. A column with a result's name gets _data added."""
    found: dict[str, Any] = {}
    # These come last, so that a program that reads columns by position is not disturbed.
    last: dict[str, Any] = {}
    for name in result.outputs:
        estimate = result[name]
        frame = result.to_frame(name, level=level)
        own = {title: column.to_numpy() for title, column in frame.items()}
        last[f"{name}_median"] = own.pop(f"{name}_median")
        if estimate.unit:
            own[f"{name}_unit"] = np.array([estimate.unit], dtype=object)
        found = _joined(found, own, f"_of_{name}")
    last |= probabilities(result, conditions)
    found = _joined(found, {title: np.ravel(own) for title, own in last.items()}, "_of_all")
    renamed = list(_joined(found, data, "_data").items())[len(found) :]
    return {**dict(renamed), **found}


def _joined(first: Mapping[str, Any], second: Mapping[str, Any], suffix: str) -> dict[str, Any]:
    joined = dict(first)
    for title, column in second.items():
        while title in joined:
            title += suffix
        joined[title] = column
    return joined


def as_csv(columns: Mapping[str, Any]) -> Iterator[str]:
    arrays = np.broadcast_arrays(*columns.values())
    yield _lines([map(_cell, columns)])
    for rows in blocks(len(arrays[0]), _ROWS_AT_ONCE):
        yield _lines(zip(*(map(_cell, array[rows].tolist()) for array in arrays), strict=True))


def _cell(item: Any) -> Any:
    if isinstance(item, str):
        return safe_cell(item)
    if isinstance(item, float):
        return "" if math.isnan(item) else repr(item).removesuffix(".0")
    return item


def _lines(rows: Any) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def data_details(path: str | None) -> dict[str, str]:
    """The line of a report's head that names the data, without the folders of its writer."""
    return {"Data": os.path.basename(path)} if path and path != "-" else {}


def require_apart(read: list[str | None], written: list[str | None]) -> None:
    seen = {os.path.realpath(path) for path in read if path}
    for path in filter(None, written):
        if os.path.realpath(path) in seen:
            raise SympropError(f"Writing {path} would replace a file in use. Choose another name.")
        seen.add(os.path.realpath(path))


def write(pieces: Iterable[str], path: str | None) -> None:
    """In UTF-8, to a file or a pipe alike. Only a terminal gets its own encoding."""
    if path is not None:
        with replacing(path) as file:
            file.writelines(piece.encode() for piece in pieces)
        return
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.writelines(pieces)
