"""An estimator taken apart into its transformations and its last step."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from symprop.adapters.pipelines.basis import Basis, chained
from symprop.adapters.pipelines.categories import CategoryValues
from symprop.adapters.pipelines.layout import Layout, Sample
from symprop.adapters.pipelines.link import Link, linked
from symprop.adapters.pipelines.step_reader import GAPS_NOTE, StepReader, agree, apply, read_link
from symprop.adapters.pipelines.transformers import behaves_as
from symprop.arrays import Array, as_floats
from symprop.errors import FitWarning, SympropError, warn

SEARCH_NOTE = "The errors take the settings that the search chose as given."


@dataclass(frozen=True)
class Unwrapped:
    last_step: Any
    basis: Basis
    link: Link = field(default_factory=Link)
    # The known values of each categorical feature, by the feature's position.
    categories: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    # Its `restore` puts a design matrix in the form that the last step was trained on.
    layout: Layout | None = None


def unwrap(estimator: Any, X: Any, y: Any, held_out: bool = False) -> Unwrapped:
    """`X` and `y` are the training data, on which every formula is checked against its step.

    `held_out` says that the errors will be measured on rows that the steps never saw.
    """
    last_step, steps, target_steps, notes = _peel(estimator)
    # Copies, so that a refit cannot alter the model, nor a step's transform the estimator.
    steps, target_steps = copy.deepcopy((steps, target_steps))
    raw = Sample.of_features(X)
    reader = StepReader(held_out)
    basis, design = reader.read_in_turn(steps, raw)
    reader.use(design)
    if steps:
        _check_against_own_types(steps, last_step, X, basis.transform(raw.matrix), design)
        if np.isnan(raw.matrix).any() and not np.isnan(design.matrix).any():
            notes.append(GAPS_NOTE)
    categories, decoding = _categories(raw, reader)
    basis = chained([*decoding, basis], [*reader.notes, *notes])
    return Unwrapped(last_step, basis, _link(target_steps, y), categories, design.layout)


def _peel(estimator: Any) -> tuple[Any, list[Any], list[Any], list[str]]:
    """The innermost estimator, the steps on the features and on the target, and notes."""
    steps: list[Any] = []
    target_steps: list[Any] = []
    notes: list[str] = []
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif behaves_as(estimator, Pipeline, "predict"):
            *earlier, estimator = (step for _, step in estimator.steps)
            steps += earlier
        elif behaves_as(estimator, TransformedTargetRegressor, "predict"):
            target_steps.append(_fitted(estimator, "transformer_"))
            estimator = estimator.regressor_
        elif behaves_as(estimator, RFE, "predict"):
            steps.append(estimator)
            estimator = _fitted(estimator, "estimator_")
        elif hasattr(estimator, "best_estimator_") or _is_search(estimator):
            if not getattr(estimator, "refit", True):
                raise SympropError(
                    f"The {type(estimator).__name__} has refit=False, so it kept no estimator. "
                    "Fit it with refit=True."
                )
            notes.append(SEARCH_NOTE)
            estimator = _fitted(estimator, "best_estimator_")
        else:
            return estimator, steps, target_steps, notes


def _is_search(estimator: Any) -> bool:
    return all(hasattr(estimator, setting) for setting in ("estimator", "cv", "refit"))


def _fitted(estimator: Any, attribute: str) -> Any:
    if not hasattr(estimator, attribute):
        raise SympropError(f"The {type(estimator).__name__} is not fitted. Call fit(X, y) first.")
    return getattr(estimator, attribute)


def _check_against_own_types(
    steps: list[Any], last_step: Any, X: Any, found: Array, design: Sample
) -> None:
    """The steps were read on float64 copies of X. They must do the same to X as it is."""
    data = copy.deepcopy(X)
    for step in steps:
        if step is not None and not isinstance(step, str):
            data = apply(step, data)
    own = Sample.of(data, design.columns).matrix
    # Loose enough for a pipeline that computes in float32.
    if not agree(found, own, tolerance=1e-3):
        raise SympropError(
            "The pipeline gives other numbers for X than for the same X as float64, as whole-"
            "number division or float32 timestamps do. Convert X to float64, and fit again."
        )
    if not agree(found, own):
        _warn_of_ties(last_step.predict(design.data()), last_step.predict(data))


def _warn_of_ties(in_double: Array, in_single: Array) -> None:
    """A value midway between two of a tree's training values falls to the side it is rounded to."""
    gaps = abs(in_double - in_single)
    notable = gaps > 1e-3 * in_double.std(axis=0) + 1e-5 * abs(in_double).max(axis=0)
    if count := np.count_nonzero(notable.reshape(len(gaps), -1).any(axis=1)):
        warn(
            FitWarning,
            f"The pipeline rounds X to float32, and symprop computes in float64. Its values differ "
            f"from those of predict in {count:,} of {len(gaps):,} training rows, by up to "
            f"{gaps.max():.2g}, and new rows may too. Convert X to float64, and fit again.",
        )


def _categories(raw: Sample, reader: StepReader) -> tuple[dict[int, tuple[Any, ...]], list[Basis]]:
    """Each categorical feature's values, and a first step that restores those that are numbers."""
    categories: dict[int, tuple[Any, ...]] = {}
    numeric: dict[int, Array] = {}
    for place, column in enumerate(raw.columns):
        if column.labels is not None:
            categories[place] = column.labels if place in reader.used else ()
        elif place in reader.encoded:
            values = np.unique(raw.matrix[:, place])
            numeric[place] = values[~np.isnan(values)]
            numbers = numeric[place].tolist()
            categories[place] = tuple(int(x) if x.is_integer() else x for x in numbers)
    return categories, [CategoryValues(tuple(numeric), tuple(numeric.values()))] if numeric else []


def _link(target_steps: list[Any], y: Any) -> Link:
    links: list[Link] = []
    for step in target_steps:
        targets = as_floats(y, "y")
        links.append(read_link(step, linked(links).forward(targets.reshape(len(targets), -1))))
    return linked(links)
