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
    joint: bool = True,
) -> Fit:
    """Turn a fitted estimator into a model from X's columns to y's, with its uncertainty.

    The estimator itself is never changed.

    Parameters
    ----------
    estimator : regressor or dict
        A fitted regressor, pipeline or search, or a dict from output name to one.
    X : DataFrame or array of shape (rows, features)
        The features that it was trained on.
    y : Series, DataFrame or array of shape (rows,) or (rows, outputs)
        The targets that it was trained on.
    outputs, features : list of str, optional
        Names for the columns of y and of X. By default they keep their own.
    name : str, optional
        The model's name in budgets.
    sample_weight : array of shape (rows,), optional
        The weights of the training, taken as inverse variances.
    variance : str, optional
        The method for the uncertainty, where a family has several.
    y_cov : array, optional
        The labels' own variances or covariances, which are no part of a new specimen's scatter.
    holdout : tuple of (X, y), optional
        Rows that the estimator never saw, on which to measure its errors.
    cv : int, splitter or list of pairs, optional
        Folds on which to refit copies of the estimator, to measure its errors.
    groups : array of shape (rows,), str or False, optional
        Each training row's specimen, or the column of X that holds it. False says that equal rows
        are separate specimens.
    joint : bool, default True
        Whether its errors are correlated with those of other models trained on the same rows.
        Pass False for separate series that only share a grid.

    Returns
    -------
    Fit
        A model whose budget has an epistemic "fit" line and an aleatoric "scatter" line.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from symprop.adapters import from_sklearn
    >>> X, y = [[1], [2], [3], [4], [5]], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> line = from_sklearn(LinearRegression().fit(X, y), X, y, features="x")
    >>> print(line.propagate({"x": 3.0})["y"])
    6.02(21)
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
        joint,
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
