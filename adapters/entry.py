"""`from_sklearn`: the way in."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator, is_classifier, is_clusterer
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from symprop.adapters import several
from symprop.adapters.assembly import single
from symprop.adapters.request import Request
from symprop.errors import SympropError
from symprop.fitting.fitted import Fit


def from_sklearn(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    outputs: Sequence[str] | str | None = None,
    features: Sequence[str] | str | None = None,
    name: str | None = None,
    sample_weight: Any = None,
    variance: str | None = None,
    y_cov: Any = None,
    holdout: tuple[Any, Any] | None = None,
    cv: Any = None,
    groups: Any = None,
) -> Fit:
    """A fitted estimator as a model, from X's columns to y's, with its uncertainty.

    `X`, `y` and `sample_weight` are those of its training. `estimator` may be a dict from output
    name to estimator. `y_cov` is the labels' own covariance, which is taken out of the scatter.
    Any regressor works with `holdout=(X, y)`, or with `cv`, which refits copies of it and keeps
    the rows of one label in `groups` together. The estimator itself is never changed.
    """
    if isinstance(estimator, Mapping):
        for key, member in estimator.items():
            _require_fitted_regressor(member, f"The estimator for {key!r}")
        y, holdout, outputs = several.targets_by_key(estimator, y, holdout, outputs)
    else:
        _require_fitted_regressor(estimator, "The estimator")
    request = Request.read(
        estimator,
        X,
        y,
        outputs,
        features,
        name,
        sample_weight,
        variance,
        y_cov,
        holdout,
        cv,
        groups,
    )
    members = several.members(request)
    return single(request) if members is None else several.joined(request, members)


def _require_fitted_regressor(estimator: Any, what: str) -> None:
    if isinstance(estimator, type):
        raise SympropError(
            f"{what} is the class {estimator.__name__}. Pass a fitted instance, as in "
            f"{estimator.__name__}().fit(X, y)."
        )
    kind = type(estimator).__name__
    if isinstance(estimator, BaseEstimator):
        if is_classifier(estimator) or is_clusterer(estimator):
            raise SympropError(
                f"{what}, a {kind}, is a classifier: it predicts labels, which have no variance. "
                "Train a regressor on the quantity itself."
            )
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise SympropError(f"{what}, a {kind}, is not fitted. Call fit(X, y) first.") from None
    if not (hasattr(estimator, "predict") or hasattr(estimator, "cv_results_")):
        raise SympropError(
            f"{what} is a {kind}, which has no predict method. Call from_sklearn(estimator, X, y) "
            "with a fitted regressor, or a pipeline that ends in one."
        )
