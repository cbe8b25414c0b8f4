"""Finding out in which features an estimator takes a gap, or a category that it never saw."""

import contextlib
import copy
import warnings
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from symprop.adapters.pipelines.categories import UNSEEN
from symprop.adapters.pipelines.layout import Sample
from symprop.arrays import Array

_MOST_TRIALS = 64


def with_unusual_rows(
    estimator: Any, parts: Sequence[Any], raw: Sample, categorical: Container[int], any_gap: bool
) -> tuple[Sample, list[int], list[int]]:
    """Append a row for each gap and each new category that the estimator predicts.

    Also returns the features that take gaps, and those that take new categories. `parts` are the
    estimator's steps, with the last. Without `any_gap`, only the training's own gaps are tried.
    """
    if not any(map(_may_take_unusual_rows, parts)):
        return raw, [], []
    places = [p for p, column in enumerate(raw.columns) if "bool" not in str(column.dtype).lower()]
    known = [place for place in places if place in categorical]
    places = [place for place in places if any_gap or np.isnan(raw.matrix[:, place]).any()]
    columns, first = list(raw.columns), raw.matrix[np.isnan(raw.matrix).sum(axis=1).argmin()]
    rows = np.tile(first, (len(places) + len(known), 1))
    rows[np.arange(len(places)), places] = np.nan
    for row, place in zip(rows[len(places) :], known, strict=True):
        if (labels := columns[place].labels) is None:
            row[place] = np.fmax.reduce(raw.matrix[:, place], initial=0) + 1
        else:
            row[place] = len(labels)
            columns[place] = replace(columns[place], labels=(*labels, UNSEEN))
    taken = _predicted(estimator, Sample(rows, replace(raw.layout, columns=tuple(columns))))
    gaps = [place for place, is_taken in zip(places, taken, strict=False) if is_taken]
    new = [place for place, is_taken in zip(known, taken[len(places) :], strict=True) if is_taken]
    kept = tuple(columns[p] if p in new else column for p, column in enumerate(raw.columns))
    matrix = np.vstack([raw.matrix, rows[taken]])
    return Sample(matrix, replace(raw.layout, columns=kept)), gaps, new


def _may_take_unusual_rows(step: Any) -> bool:
    """Whether it is worth trying, which spares most pipelines the calls."""
    if step is None or isinstance(step, str):
        return False
    if not hasattr(step, "__sklearn_tags__"):
        return True
    settings = {key.rpartition("__")[2] for key in step.get_params(deep=True)}
    if settings & {"missing_values", "handle_unknown", "handle_missing", "estimator", "estimators"}:
        return True
    return hasattr(step, "predict") and bool(step.__sklearn_tags__().input_tags.allow_nan)


def _predicted(estimator: Any, sample: Sample) -> Array:
    """Which rows get a finite prediction. One row may spoil a batch, so batches are halved."""
    taken, batches = np.zeros(len(sample.matrix), dtype=bool), [np.arange(len(sample.matrix))]
    if type(estimator) in (RandomForestRegressor, ExtraTreesRegressor):  # one tree tells as much
        estimator = copy.copy(estimator)
        estimator.estimators_, estimator.n_estimators = estimator.estimators_[:1], 1
    for rows in batches:
        if not len(rows):
            continue
        with warnings.catch_warnings(), contextlib.suppress(Exception):  # any library may refuse
            warnings.simplefilter("ignore")
            values = estimator.predict(sample.layout.restore(sample.matrix[rows]))
            taken[rows] = np.isfinite(np.reshape(values, (len(rows), -1)).astype(float)).all(axis=1)
            continue
        if len(rows) > 1 and len(batches) < _MOST_TRIALS:
            batches += np.array_split(rows, 2)
    return taken
