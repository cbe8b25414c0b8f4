"""An estimator's errors on rows that it never saw: a holdout, or folds of cross-validation."""

from __future__ import annotations

import contextlib
import numbers
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from symprop.adapters.families import settings_of
from symprop.adapters.means.functions import as_table
from symprop.adapters.means.readers import title_of
from symprop.adapters.means.regressor import Regressor
from symprop.adapters.pipelines.link import Link
from symprop.adapters.pipelines.pipeline import SEARCH_NOTE, Unwrapped, is_search
from symprop.adapters.predictor import Training
from symprop.adapters.reference.calibration import FEWEST_ROWS, FEWEST_SPECIMENS
from symprop.adapters.request import Request
from symprop.arrays import Array
from symprop.errors import FitWarning, SympropError, collected_warnings, warn
from symprop.fitted.cross_validation import rows_of
from symprop.fitted.replicates import equal_rows, repeated_share
from symprop.joint.training_rows import row_hashes

# Trees × rows × features.
_CHEAP_TREES = 2_000_000
# The estimator's training error over its copies' held-out error. Random starts vary it a little.
_DOUBTFUL_RATIO, _REFUSED_RATIO = 1.25, 2
# Predictions are on another scale if they miss y by this many of its standard deviations, or if
# they follow y but span only this share of it.
_WORSE_THAN_MEAN, _LEAST_SPAN = 1.25, 0.2


def require_scale(regressor: Regressor, training: Training, is_held_out: bool) -> None:
    """Refuse predictions that are not finite, or plainly not on the scale of y."""
    every = slice(None, None, max(len(training.X) // 5000, 1))
    Y, predicted = training.Y[every], regressor.values(training.X[every])
    _require_finite(predicted, "training")
    spread = Y.std(axis=0) + 1e-6 * abs(Y).max(axis=0) + 1e-300
    miss = np.sqrt(np.mean((Y - predicted) ** 2, axis=0)) / spread
    span = predicted.std(axis=0) / spread
    follows = np.mean((Y - Y.mean(axis=0)) * predicted, axis=0) / spread**2 > 0.7 * span + 1e-6
    # Held-out rows measure even a poor model honestly, so less is refused with them.
    is_off = miss > 3 if is_held_out else (miss > _WORSE_THAN_MEAN) | follows & (span < _LEAST_SPAN)
    if is_off.any():
        y, own = Y[:, np.argmax(is_off)], predicted[:, np.argmax(is_off)]
        raise SympropError(
            f"The {regressor.title} predicts on another scale than y: its values for X are "
            f"{own.mean():.3g} ± {own.std():.3g}, and {training.outputs[np.argmax(is_off)]!r} is "
            f"{y.mean():.3g} ± {y.std():.3g}. Pass X and y scaled or transformed as in its "
            "training, or make that a part of the model. If they are, train it for longer."
        )


def on_holdout(regressor: Regressor, training: Training | None, X: Array, Y: Array) -> Array:
    """Return the residuals of the holdout's rows, which must not repeat any training rows."""
    if len(X) < FEWEST_ROWS:
        raise SympropError(
            f"The holdout has {len(X)} rows, too few to measure the errors. Give at least "
            f"{FEWEST_ROWS}, or use cv=5, which measures them on all the training rows."
        )
    if training:
        _require_unseen(training, X, Y)
    residuals = Y - regressor.values(X)
    _require_finite(residuals, "holdout")
    return np.asarray(residuals)


def _require_unseen(training: Training, X: Array, Y: Array) -> None:
    seen = row_hashes(np.hstack([training.X, training.Y]))
    repeats = int(np.isin(row_hashes(np.hstack([X, Y])), seen).sum())
    # Coarse data repeats itself by chance, about as often as it does within the training rows.
    chance = repeated_share(equal_rows(seen[:, None]))
    if repeats > 2 + len(X) * min(3 * chance, (1 + chance) / 2):
        raise SympropError(
            f"{repeats} of the holdout's {len(X)} rows are also training rows, so its errors are "
            "too small. Pass as X and y the rows of the training alone, and as holdout rows that "
            "the estimator never saw; or use cv=5."
        )


def out_of_fold(request: Request, regressor: Regressor, link: Link, training: Training) -> Array:
    """Return each training row's residual from a copy that never saw it. NaN if untested."""
    require_refittable(request.estimator)
    residuals = np.full(training.Y.shape, np.nan)
    for train, test in request.cv:
        # A row that several splits test counts once.
        if (test := test[np.isnan(residuals[test, 0])]).size:
            with np.errstate(all="ignore"), _on_a_fold():
                predicted = fit_copy(request, train).predict(
                    rows_of(request.X, test, len(residuals))
                )
                residuals[test] = training.Y[test] - link.forward(as_table(predicted))
            _require_finite(residuals[test], "folds")
    tested = np.isfinite(residuals[:, 0])
    specimens = len(np.unique(training.specimens[tested]))
    if tested.sum() < FEWEST_ROWS or specimens < FEWEST_SPECIMENS:
        raise SympropError(
            f"cv tests {tested.sum()} rows of {specimens} specimens, too few to measure the "
            f"errors. It takes {FEWEST_ROWS} rows of {FEWEST_SPECIMENS} specimens. Add data, or "
            "use a linear model."
        )
    _check_like_its_copies(regressor, training.X[tested], training.Y[tested], residuals[tested])
    return residuals


def is_cheap_to_refit(parts: Unwrapped, training: Training) -> bool:
    """Return whether it is a small model of trees, whose copies train in a second or two."""
    settings = settings_of(parts.last_step)
    trees = settings.get("n_estimators") or settings.get("max_iter") or 100
    is_plain = SEARCH_NOTE not in parts.basis.notes and not settings.get("callbacks")
    return is_plain and "max_depth" in settings and trees * training.X.size <= _CHEAP_TREES


def out_of_fold_unasked(
    request: Request, regressor: Regressor, link: Link, training: Training
) -> Array | None:
    """The same as with cv=5, or None if that fails. The user asked for none of its messages."""
    with (
        collected_warnings() as doubts,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(None),
        contextlib.suppress(Exception),  # any library may refuse
    ):
        request = replace(request, cv=folds(replace(request, cv=5)))
        residuals = out_of_fold(request, regressor, link, training)
        return None if doubts else residuals
    return None


def _check_like_its_copies(regressor: Regressor, X: Array, Y: Array, held_out: Array) -> None:
    """It should fit rows that it saw at least as well as its copies fit rows that they did not."""
    own = np.linalg.norm(Y - regressor.values(X), axis=0)
    rounding = 1e-6 * np.linalg.norm(Y, axis=0) + 1e-300
    ratio = float((own / (np.linalg.norm(held_out, axis=0) + rounding)).max())
    finding = (
        f"The {regressor.title} misses the rows of X and y by {ratio:.2g} times "
        "as much as its copies do in cv, so their errors are not its own. Pass the X and y of its "
        "training, scaled or transformed as they were then. If you did, its fit went badly: fit it "
        "again, or pass holdout=(X, y)."
    )
    if ratio > _REFUSED_RATIO:
        raise SympropError(finding)
    if ratio > _DOUBTFUL_RATIO:
        warn(FitWarning, finding)


def folds(request: Request) -> list[tuple[Array, Array]]:
    cv, rows, groups = request.cv, np.arange(len(request.Y)), request.groups
    try:
        if isinstance(cv, numbers.Integral):
            # Shuffled, since tables are often sorted; by a fixed seed, so that runs repeat.
            cv = (KFold if groups is None else GroupKFold)(int(cv), shuffle=True, random_state=0)
        splits = [(rows[a], rows[b]) for a, b in check_cv(cv).split(request.X, request.y, groups)]
    except (ValueError, TypeError, IndexError) as error:
        raise SympropError(
            f"cv={request.cv!r:.60} cannot split these rows ({error}). Give a number of folds, "
            "a splitter, or pairs of training and test positions."
        ) from None
    labels = rows if groups is None else groups
    if any(np.isin(labels[test], labels[train]).any() for train, test in splits):
        raise SympropError(
            f"cv={request.cv!r:.60} tests {'rows' if groups is None else 'groups'} that it also "
            "trains on. Give a number of folds, or a splitter such as GroupKFold."
        )
    return splits


def unfitted(estimator: Any) -> Any:
    """Return a copy to train. A booster that stopped early keeps its number of rounds."""
    fresh = clone(estimator)
    last, own = (one[-1] if isinstance(one, Pipeline) else one for one in (estimator, fresh))
    if rounds := getattr(last, "best_iteration_", 0) or getattr(last, "best_iteration", -1) + 1:
        stops = [key for key in own.get_params(deep=False) if key.startswith("early_stopping_r")]
        own.set_params(n_estimators=rounds, **dict.fromkeys(stops))
    if own.get_params(deep=False).get("random_state", 0) is None:
        own.set_params(random_state=0)  # so that runs repeat
    return fresh


def fit_copy(request: Request, rows: Array) -> Any:
    """Return a copy of the estimator that was trained on these rows alone."""
    fresh, weights = unfitted(request.estimator), request.weights
    X, y = rows_of(request.X, rows, len(request.Y)), request.y[rows]
    with _on_a_fold():
        if weights is None:
            return fresh.fit(X, y)
        if get_config()["enable_metadata_routing"]:
            with contextlib.suppress(ValueError, TypeError):  # unless no step has asked for them
                return fresh.fit(X, y, sample_weight=weights[rows])
        with config_context(enable_metadata_routing=False):
            return fresh.fit(X, y, **{_weight_key(fresh): weights[rows]})


@contextlib.contextmanager
def _on_a_fold() -> Iterator[None]:
    try:
        yield
    except SympropError:
        raise
    except (ValueError, TypeError) as error:
        raise SympropError(
            f"A copy of the estimator failed on a fold of cv: {error} Use more folds, or pass "
            "holdout=(X, y) instead."
        ) from error


def require_refittable(estimator: Any) -> None:
    """A frozen part that learnt from the targets has seen the rows that each fold tests."""
    frozen = [part for part in _parts_of(estimator) if isinstance(part, FrozenEstimator)]
    leaks = [
        inner
        for part in frozen
        for inner in _parts_of(part.estimator)
        if hasattr(inner, "predict")
        or (hasattr(inner, "__sklearn_tags__") and get_tags(inner).target_tags.required)
    ]
    is_wrapped = hasattr(estimator, "symprop_title") or not hasattr(estimator, "get_params")
    if leaks or is_wrapped or clone(estimator) is estimator:
        what = f"its frozen {type(leaks[0]).__name__}" if leaks else f"this {title_of(estimator)}"
        raise SympropError(
            f"Cross-validation refits copies of the estimator, which {what} does not allow. Pass "
            "holdout=(X, y) instead, with rows that no part of it has seen."
        )


def _parts_of(value: Any) -> Iterator[Any]:
    """The estimator, and every estimator among its settings at any depth."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts_of(item)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield value
        yield from _parts_of(value.get_params(deep=False))


def _weight_key(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_key(last)}"
    if isinstance(estimator, TransformedTargetRegressor):
        return _weight_key(estimator.regressor)
    return _weight_key(estimator.estimator) if is_search(estimator) else "sample_weight"


def _require_finite(residuals: Array, where: str) -> None:
    if bad := int((~np.isfinite(residuals).all(axis=1)).sum()):
        raise SympropError(
            f"The estimator cannot predict {bad} rows of the {where}. Drop the rows with "
            "missing features, or put an imputer in the pipeline."
        )
