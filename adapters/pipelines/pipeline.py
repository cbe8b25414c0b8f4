"""An estimator taken apart into its transformations and its last step."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from symprop.adapters.means.tree_readers import gap_codes
from symprop.adapters.pipelines.basis import Basis, Gaps, chained
from symprop.adapters.pipelines.categories import UNSEEN, CategoryValues, positions
from symprop.adapters.pipelines.layout import Layout, Sample
from symprop.adapters.pipelines.link import Link, linked
from symprop.adapters.pipelines.step_reader import GAPS_NOTE, StepReader, agree, apply, read_link
from symprop.adapters.pipelines.transformers import behaves_as
from symprop.adapters.pipelines.unusual_rows import with_unusual_rows
from symprop.arrays import Array, as_floats
from symprop.errors import FitWarning, SympropError, collected_warnings, warn

_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "symprop")
SEARCH_NOTE = "The errors take the settings that the search chose as given."


@dataclass(frozen=True)
class Unwrapped:
    last_step: Any
    basis: Basis
    # The same steps, which also let through the gaps that the last step handles itself.
    lenient_basis: Basis
    link: Link
    # The known values of each categorical feature, by the feature's position.
    categories: dict[int, tuple[Any, ...]]
    # Its `restore` puts a design matrix in the form that the last step was trained on.
    layout: Layout
    # Features with the gaps and new categories that the estimator takes, one to a row.
    unusual_rows: Array
    # The positions of the features that the pipeline drops.
    ignored: frozenset[int]
    # Whether the last step was trained on other numbers than the earlier steps give for X.
    is_inexact: bool
    # Whether a step puts the targets into the features, or picks a few of many by the targets.
    encodes_targets: bool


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
    used = reader.used
    categorical = {p for p, c in enumerate(raw.columns) if c.labels or p in reader.encoded} & used
    size = len(raw.matrix)
    raw, gaps, new = with_unusual_rows(
        estimator, [*steps, last_step], raw, categorical, not reader.guards_domain
    )
    if len(raw.matrix) > size:
        # The steps are read again, so that their formulas are checked on those rows too.
        with collected_warnings(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            basis, design = StepReader(held_out).read_in_turn(steps, raw)
    categories, decoding = _categories(raw, reader, new)
    unusual = raw.matrix[size:].copy()
    for step in decoding:
        for place, values in zip(step.features, step.values, strict=True):
            unusual[:, place] = positions(unusual[:, place], values.tolist())
    filled = np.asarray(np.isfinite(design.matrix[size:]).all(axis=1))

    # A zero stays a number to the reference, which may well lie among the others.
    codes = () if steps else tuple(filter(None, gap_codes(last_step, design.layout)))

    def taking_gaps(features: list[int]) -> Basis:
        first = [Gaps(tuple(features), codes)] if features else []
        return chained([*first, *decoding, basis], [*reader.notes, *notes])

    return Unwrapped(
        last_step,
        taking_gaps([place for place, is_filled in zip(gaps, filled, strict=False) if is_filled]),
        taking_gaps(gaps),
        _link(target_steps, y),
        categories,
        design.layout,
        unusual,
        frozenset(range(len(raw.columns))) - used,
        reader.is_inexact,
        reader.encodes_targets,
    )


def last_step_of(estimator: Any) -> Any:
    """Return the estimator inside any pipelines, searches and transformations of the target."""
    return _peel(estimator)[0]


def overrides_predict(estimator: Any) -> bool:
    """Whether it is a user's subclass that changes its parent's predictions, as by clipping."""
    owners = [kind.__module__ for kind in type(estimator).__mro__ if "predict" in vars(kind)]
    libraries = [module.partition(".")[0] in _LIBRARIES for module in owners]
    return any(libraries) and not libraries[0]


def _peel(estimator: Any) -> tuple[Any, list[Any], list[Any], list[str]]:
    """The innermost estimator, the steps on the features and on the target, and notes."""
    steps: list[Any] = []
    target_steps: list[Any] = []
    notes: list[str] = []
    while not overrides_predict(estimator):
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
        elif hasattr(estimator, "best_estimator_") or is_search(estimator):
            if not getattr(estimator, "refit", True):
                raise SympropError(
                    f"The {type(estimator).__name__} has refit=False, so it kept no estimator. "
                    "Fit it with refit=True."
                )
            notes.append(SEARCH_NOTE)
            estimator = _fitted(estimator, "best_estimator_")
        else:
            break
    return estimator, steps, target_steps, notes


def is_search(estimator: Any) -> bool:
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


def _categories(
    raw: Sample, reader: StepReader, takes_new: list[int]
) -> tuple[dict[int, tuple[Any, ...]], list[CategoryValues]]:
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
            if place in takes_new:  # the largest number stands for them all
                categories[place] = (*categories[place][:-1], UNSEEN)
    return categories, [CategoryValues(tuple(numeric), tuple(numeric.values()))] if numeric else []


def _link(target_steps: list[Any], y: Any) -> Link:
    links: list[Link] = []
    for step in target_steps:
        targets = as_floats(y, "y")
        links.append(read_link(step, linked(links).forward(targets.reshape(len(targets), -1))))
    return linked(links)
