"""Follows the training rows through a pipeline's steps, and turns each step into a basis.

A formula is kept only if it gives what the step gives. Otherwise the step itself is kept.
"""

from collections import UserList
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import NMF, PCA, KernelPCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectorMixin, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from symprop.adapters.pipelines.arithmetic_steps import Rescaling
from symprop.adapters.pipelines.basis import (
    Basis,
    Imputation,
    RawFeatures,
    Selection,
    SideBySide,
    chained,
)
from symprop.adapters.pipelines.layout import Sample
from symprop.adapters.pipelines.link import FunctionLink, Link, ScaledLink, linked
from symprop.adapters.pipelines.numerical_steps import NumericalLink, NumericalStep
from symprop.adapters.pipelines.transformers import ENCODERS, behaves_as, formula_of, function_name
from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.terms import Constant
from symprop.errors import FitWarning, SympropError, warn

_MOST_OPTIMISM = 0.25
SELECTION_NOTE = (
    "The errors take the selected features as given. If the targets guided the selection, the "
    "errors are too small, the more so the more features were passed over."
)
GAPS_NOTE = (
    "Gaps in the training rows are filled as the pipeline fills them, and count as measured. So "
    "are those in new rows. To allow for a missing feature's own error, give it a distribution."
)


class StepReader:
    def __init__(self, held_out: bool) -> None:
        self.held_out = held_out
        self.notes: list[str] = []
        # The raw features, by position, that some step computes with, and that some step encodes.
        self.used: set[int | None] = set()
        self.encoded: set[int | None] = set()
        # Whether a step gave the training rows other numbers in the training than it does now.
        self.is_inexact = self.encodes_targets = False
        # Whether an imputer follows a step that may have no value, which it must not hide.
        self.guards_domain = False

    def read(self, step: Any, sample: Sample) -> tuple[Basis, Sample]:
        """The step as a basis, and the training rows after it."""
        if step in (None, "passthrough"):
            return RawFeatures(), sample
        if isinstance(step, FrozenEstimator):
            return self.read(step.estimator, sample)
        if hasattr(step, "best_estimator_"):
            return self.read(step.best_estimator_, sample)
        output = apply(step, sample.data())
        self._remark_on(step, sample)
        formula = self._combination(step, sample)
        if formula is None:
            formula = formula_of(step, sample)
            if isinstance(formula, Imputation) and np.isnan(formula.fill).any():
                self.guards_domain = True
            if not isinstance(formula, RawFeatures | Selection | Imputation):
                self.use(sample)
        if formula is not None:
            after = Sample.of(output, formula.carried(sample.columns))
            if _reproduces(formula, step, sample, after):
                return formula, after
        self.use(sample)
        after = Sample.of(output)
        wrapped = NumericalStep(step, sample.layout, after.layout)
        _require_row_by_row(wrapped, sample.matrix, after.matrix)
        return wrapped, after

    def read_in_turn(self, steps: Sequence[Any], sample: Sample) -> tuple[Basis, Sample]:
        bases = []
        for step in steps:
            basis, sample = self.read(step, sample)
            bases.append(basis)
        return chained(bases), sample

    def use(self, sample: Sample) -> None:
        for column in sample.columns:
            self.used.add(column.origin)
            if isinstance(column.dtype, pandas.CategoricalDtype):
                self.encoded.add(column.origin)

    def _remark_on(self, step: Any, sample: Sample) -> None:
        if isinstance(step, ENCODERS):
            self.encoded.update(column.origin for column in sample.columns)
        if isinstance(step, SelectorMixin) and not isinstance(step, VarianceThreshold):
            # The best k of p useless features each explain 2·log(p/k) more rows' worth of noise.
            (rows, offered), kept = sample.matrix.shape, max(step.get_support().sum(), 1)
            if 2 * kept * np.log(offered / kept) > _MOST_OPTIMISM * rows:
                self.encodes_targets = True
                self.use(sample)
            else:
                self.notes.append(SELECTION_NOTE)
        solver = step.svd_solver if isinstance(step, PCA) else None
        is_large = solver == "auto" and max(sample.matrix.shape) > 500  # and so randomised
        self.is_inexact |= is_large or solver == "randomized" or isinstance(step, NMF | KernelPCA)
        self.encodes_targets |= isinstance(step, TargetEncoder)
        if isinstance(step, TargetEncoder) and not self.held_out:
            warn(
                FitWarning,
                "TargetEncoder puts each training row's target into its own features, so errors "
                "measured on those rows are too small. Pass holdout=(X, y) or cv, or use "
                "OneHotEncoder.",
            )
        if hasattr(step, "missing_values"):
            if pandas.isna(step.missing_values):
                self.notes.append(GAPS_NOTE)
            else:
                warn(
                    FitWarning,
                    f"{type(step).__name__} replaces {step.missing_values!r} by a guess whose "
                    "error is unknown, so such rows' uncertainties are too small. Write gaps as "
                    "NaN.",
                )

    def _combination(self, step: Any, sample: Sample) -> Basis | None:
        if behaves_as(step, Pipeline):
            return self.read_in_turn([inner for _, inner in step.steps], sample)[0]
        parts = []
        if behaves_as(step, FeatureUnion):
            for name, inner in step.transformer_list:
                if inner != "drop":
                    parts.append(self._weighted(inner, sample, step.transformer_weights, name))
        elif behaves_as(step, ColumnTransformer):
            for name, inner, columns in step.transformers_:
                places = [] if inner == "drop" else _places(columns, step, sample)
                if places:
                    chosen = sample.select(places, flat=np.isscalar(columns))
                    part = self._weighted(inner, chosen, step.transformer_weights, name)
                    parts.append(chained([Selection(tuple(places)), part]))
        else:
            return None
        return SideBySide(tuple(parts))

    def _weighted(self, step: Any, sample: Sample, weights: Any, name: str) -> Basis:
        basis, after = self.read(step, sample)
        if (weight := (weights or {}).get(name)) is None:
            return basis
        return chained([basis, Rescaling(factor=np.full(len(after.columns), weight, dtype=float))])


def read_link(step: Any, targets: Array) -> Link:
    """The link for a target's transformer. `targets` is rows × outputs."""
    sample = Sample.of(targets)
    after = Sample.of(apply(step, sample.data(), "y"))
    there = NumericalStep(step, sample.layout, after.layout)
    back = NumericalStep(step, after.layout, sample.layout, "inverse_transform")
    link = _link_formula(step, sample)
    if link is not None and agree(link.forward(targets), after.matrix):
        scaled = np.vstack([after.matrix, _beyond(after.matrix)])
        with np.errstate(all="ignore"):
            undone = np.transpose(evaluate(link.inverse([Constant(c) for c in scaled.T]), "numpy"))
        expected = back.transform(scaled)
        if agree(np.where(np.isnan(expected), np.nan, undone), expected):
            return link
    _require_row_by_row(there, targets, after.matrix)
    _require_row_by_row(back, after.matrix, back.transform(after.matrix))
    return NumericalLink(there, back)


def _link_formula(step: Any, sample: Sample) -> Link | None:
    if step in (None, "passthrough"):
        return Link()
    if behaves_as(step, Pipeline, "inverse_transform"):
        links = [_link_formula(inner, sample) for _, inner in step.steps]
        return None if None in links else linked([link for link in links if link])
    if behaves_as(step, FunctionTransformer, "inverse_transform"):
        if step.func is None and step.inverse_func is None:
            return Link()
        there, back = function_name(step.func), function_name(step.inverse_func)
        plain = not (step.kw_args or step.inv_kw_args)
        return FunctionLink(there, back) if there and back and plain else None
    scaling = None if isinstance(step, ENCODERS) else formula_of(step, sample)
    # A scaler's inverse does not clip.
    return ScaledLink(replace(scaling, limits=None)) if isinstance(scaling, Rescaling) else None


def apply(step: Any, data: Any, what: str = "X") -> Any:
    """The step's own output for the training rows."""
    title = type(step).__name__
    try:
        with np.errstate(all="ignore"):
            return step.transform(data)
    except NotFittedError:
        raise SympropError(f"The pipeline's {title} is not fitted. Call fit(X, y) first.") from None
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise SympropError(
            f"The pipeline's {title} cannot transform {what}: {str(error).strip():.400}\n"
            f"Pass the {what} that the estimator was trained on, in the same form."
        ) from error


def agree(found: Array, expected: Array, tolerance: float = 1e-10) -> bool:
    """Equal but for rounding, relative to each column's size, and undefined in the same places."""
    if found.shape != expected.shape:
        return False
    defined = np.isfinite(expected)
    if (np.isfinite(found) != defined).any():
        return False
    if not defined.all():
        found, expected = np.where(defined, found, 0), np.where(defined, expected, 0)
    size = abs(expected).max(axis=0, initial=0)
    # A column can be all rounding, as a principal component past the rank is.
    limit = tolerance * (size + 1e-3 * size.max(initial=0))
    return bool((abs(found - expected) <= limit).all())


def _reproduces(formula: Basis, step: Any, sample: Sample, after: Sample) -> bool:
    if not agree(formula.transform(sample.matrix), after.matrix):
        return False
    if isinstance(step, (*ENCODERS, Pipeline, FeatureUnion, ColumnTransformer)):
        return True  # the parts of these have been tried
    # An option that clips or extrapolates shows only outside the training range.
    movable = [column.labels is None and column.dtype is None for column in sample.columns]
    outside = np.where(movable, _beyond(sample.matrix), sample.matrix[:1])
    expected = NumericalStep(step, sample.layout, after.layout).transform(outside)
    accepted = ~np.isnan(expected).all(axis=1)
    return agree(
        np.vstack([after.matrix[:50], formula.transform(outside[accepted])]),
        np.vstack([after.matrix[:50], expected[accepted]]),
    )


def _beyond(matrix: Array) -> Array:
    """A row below every column's range, and a row above."""
    low, high = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
    return np.array([low - 0.7 * (high - low), high + 0.7 * (high - low)])


def _require_row_by_row(step: NumericalStep, rows: Array, expected: Array) -> None:
    again = expected.copy()
    for batch in (slice(len(rows) // 3, 0, -1), slice(-1, None)):
        again[batch] = step.transform(rows[batch])
    if not agree(again, expected, tolerance=1e-5):
        raise SympropError(
            f"The pipeline's {step.title} gives a row different numbers from one batch to the "
            "next, so the model is no function of its features. Make the step learn what it needs "
            "in fit, or apply it to the data beforehand."
        )


def _places(columns: Any, step: Any, sample: Sample) -> list[int]:
    """The positions that a ColumnTransformer means by names, numbers, a mask or a slice."""
    fitted_names = getattr(step, "feature_names_in_", None)
    index = pandas.Series(np.arange(step.n_features_in_), index=fitted_names)
    if isinstance(columns, UserList):
        columns = columns.data  # scikit-learn 1.6 warns when its remainder's list is read
    if isinstance(columns, slice):
        by_name = isinstance(columns.start, str) or isinstance(columns.stop, str)
    else:
        columns = [columns] if np.isscalar(columns) else list(columns)
        by_name = any(isinstance(column, str) for column in columns)
    chosen = index.loc[columns] if by_name else index.iloc[columns]
    if fitted_names is None or sample.layout.container not in ("pandas", "polars"):
        return list(chosen.tolist())
    # It finds a frame's columns by name, in whatever order they come.
    present = {column.name: place for place, column in enumerate(sample.columns)}
    return [present[name] for name in chosen.index]
