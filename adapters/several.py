"""One estimator for each output: a dict of them, or a `MultiOutputRegressor`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from symprop.adapters import tables
from symprop.adapters.assembly import Measured, assemble, fit_of, measured, unwrapped
from symprop.adapters.errors.label_errors import LabelErrors, shrinkage
from symprop.adapters.families import family_of
from symprop.adapters.pipelines.link import Link
from symprop.adapters.pipelines.pipeline import last_step_of, overrides_predict
from symprop.adapters.request import Request, require_training_columns
from symprop.arrays import Array, as_floats
from symprop.errors import SympropError, listing
from symprop.fitted.fit import Fit
from symprop.linalg import unit_columns


def targets_by_key(
    estimators: Mapping[Any, Any], y: Any, holdout: Any, outputs: Any
) -> tuple[Any, Any, list[str]]:
    """y, the holdout and the outputs' names, with the columns in the dict's order."""
    keys = list(estimators)
    if not keys or not all(isinstance(key, str) for key in keys):
        raise SympropError(f"A dict of estimators needs outputs' names as keys, but has {keys}.")
    if outputs is not None and ([outputs] if isinstance(outputs, str) else list(outputs)) != keys:
        raise SympropError(
            f"outputs={outputs!r:.100} does not apply to a dict of estimators, whose keys name "
            "the outputs. Leave it out."
        )
    if isinstance(holdout, tuple | list) and len(holdout) == 2:
        holdout = holdout[0], _columns(holdout[1], keys, "The holdout's y")
    return _columns(y, keys, "y"), holdout, keys


def _columns(y: Any, keys: list[str], what: str) -> Any:
    if isinstance(y, Mapping):
        names = tuple(y)
    else:
        names = (tables.column_names(y) or ()) if tables.is_frame(y) else ()
    if not names:
        if (np.shape(y)[1:] or (1,)) != (len(keys),):
            raise SympropError(
                f"{what} has the shape {np.shape(y)}. Give it a column for each of {listing(keys)}."
            )
        return y
    if lacking := [key for key in keys if key not in names]:
        raise SympropError(
            f"{what} has no column {listing(lacking)}, only {listing(names)}. Use its columns' "
            "names as the keys of the dict of estimators."
        )
    if not isinstance(y, Mapping):
        return y[keys]
    columns = [as_floats(y[key], f"{what} for {key!r}").ravel() for key in keys]
    if len({len(column) for column in columns}) > 1:
        raise SympropError(f"The columns of {what} differ in length. Give each a value per row.")
    return np.column_stack(columns)


def members(request: Request) -> list[Request] | None:
    """A request for each output. None if one estimator serves them all."""
    if isinstance(request.estimator, Mapping):
        estimators = list(request.estimator.values())
    elif request.is_held_out or not (estimators := _split(request.estimator)):
        return None
    elif request.variance == "reference" or not family_of(last_step_of(estimators[0])):
        return None  # one reference serves them all, and knows how their errors go together
    if len(estimators) != len(request.outputs):
        raise SympropError(
            f"The estimator predicts {len(estimators)} outputs, but y has {len(request.outputs)}. "
            "Pass the y of its training."
        )
    return [_member(request, estimator, output) for output, estimator in enumerate(estimators)]


def _split(estimator: Any) -> list[Any]:
    if overrides_predict(estimator):
        return []
    if isinstance(estimator, MultiOutputRegressor):
        return list(estimator.estimators_)
    if isinstance(estimator, Pipeline):
        *steps, (name, last) = estimator.steps
        return [Pipeline([*steps, (name, member)]) for member in _split(last)]
    return _split(estimator.best_estimator_) if hasattr(estimator, "best_estimator_") else []


def _member(request: Request, estimator: Any, output: int) -> Request:
    """An estimator that was trained on some of X's columns gets just those."""
    X, features, holdout, own = request.X, request.features, request.holdout, [output]
    columns = tables.column_names(X) or ()
    used = list(map(str, getattr(estimator, "feature_names_in_", ())))
    if used and {*used} <= {*columns}:
        X, features = X[used], tuple(features[columns.index(name)] for name in used)
        if holdout:
            held, places = holdout[0], [columns.index(name) for name in used]
            held = held[used] if tables.column_names(held) else np.asarray(held)[:, places]
            holdout = held, holdout[1]
    require_training_columns(estimator, X)
    return replace(
        request,
        estimator=estimator,
        X=X,
        Y=request.Y[:, own],
        features=features,
        outputs=(request.outputs[output],),
        y_cov=None if request.y_cov is None else request.y_cov[:, own][:, :, own],
        holdout=holdout and (holdout[0], holdout[1][:, own]),
    )


def joined(request: Request, parts: Sequence[Request]) -> Fit:
    """The members stay separate fits. Their errors join wherever they meet, as any others do."""
    found = [measured(part, unwrapped(part)) for part in parts]
    residuals = _without_label_errors(request, found)
    return fit_of(tuple(map(assemble, parts, found, residuals)), is_by_output=True)


def _without_label_errors(request: Request, found: Sequence[Measured]) -> Sequence[Array | None]:
    """Labels' errors may be correlated too, which no member can see alone."""
    variances = np.array([one.scatter.predictor.mean_scatter[0, 0] for one in found])
    if request.y_cov is None or not np.isfinite(variances).all():
        return [None] * len(found)
    labels = LabelErrors.of(request.y_cov, request.Y, Link(), request.weights)
    residuals = np.hstack([one.scatter.predictor.residuals for one in found])
    known = np.isfinite(residuals).all(axis=1, keepdims=True)
    # The labels' correlation, at the sizes that they have on each member's own scale.
    own = np.ravel([one.label_share for one in found])
    if not labels.is_even and len(known) == len(labels.better):
        known &= labels.better[:, None]  # a poor label would decide the correlation alone
        each = [one.training.labels for one in found]
        own = np.array([one.each[known[:, 0]].mean() for one in each if one])
        variances = np.mean(residuals[known[:, 0]] ** 2, axis=0)
    scale = np.sqrt(own.clip(0) / np.maximum(labels.typical.diagonal(), 1e-300))
    scatter = unit_columns(np.where(known, residuals, 0)) * np.sqrt(variances)
    scatter = scatter @ shrinkage(scatter.T @ scatter, labels.typical * scale * scale[:, None]).T
    return np.hsplit(np.where(known, scatter, np.nan), len(found))
