"""`from_sklearn` and `from_predictor`: the ways in."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas
from sklearn.base import BaseEstimator, is_classifier, is_clusterer
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from symprop.adapters import several, tables
from symprop.adapters.assembly import single
from symprop.adapters.errors.measuring import folds
from symprop.adapters.errors.specimens import with_replicates
from symprop.adapters.linear import logistic
from symprop.adapters.means.members import Members
from symprop.adapters.means.torch_modules import TorchModule, untensored
from symprop.adapters.pipelines.layout import Sample
from symprop.adapters.pipelines.pipeline import last_step_of
from symprop.adapters.refit import EstimatorRefit
from symprop.adapters.request import Request
from symprop.arrays import index_of, is_from
from symprop.errors import SympropError, listing
from symprop.fitted.fit import Fit
from symprop.model import Model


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
    scatter: str | None = None,
) -> Fit:
    """Turn a fitted estimator into a model from X's columns to y's, with its uncertainty.

    Linear models, forests and Gaussian processes have methods of their own. Any other regressor,
    such as boosted trees or a network, gets the reference method. The estimator itself is never
    changed, but copies of a small model of trees may be refitted, which the summary then says.

    Parameters
    ----------
    estimator : regressor or dict
        A fitted regressor, pipeline or search, or a dict from output name to one. For a binary
        `LogisticRegression`, the output is the probability of its second class.
    X : DataFrame or array of shape (rows, features)
        The features that it was trained on.
    y : Series, DataFrame or array of shape (rows,) or (rows, outputs)
        The targets that it was trained on.
    outputs, features : list of str, optional
        Names for the columns of y and of X. By default they keep their own.
    name : str, optional
        The model's name in budgets.
    sample_weight : array of shape (rows,), optional
        The weights of the training, taken as inverse variances. New rows are weighted like the
        training rows around them.
    variance : str, optional
        The method for the uncertainty. "reference" serves any regressor, and is the default for
        one without a method of its own. With `holdout` or `cv`, "marginal" gives all rows one
        variance, and is the default for the others. Some families have further choices.
    y_cov : array, optional
        The labels' own variances or covariances, which are no part of a new specimen's scatter.
    holdout : tuple of (X, y), optional
        Rows that the estimator never saw, on which to measure its errors.
    cv : int, splitter or list of pairs, optional
        Folds on which to refit copies of the estimator, to measure its errors.
    groups : array of shape (rows,), str, list of str or False, optional
        Each training row's specimen, or the columns of X that identify it. Errors are then those
        of a new specimen. By default, they are found from their features. False says that
        every row is a separate specimen.
    joint : bool, default True
        Whether its errors are correlated with those of other models trained on the same rows.
        Pass False for separate series that only share a grid.
    scatter : {"varying", "constant"}, optional
        Whether the scatter is modelled row by row. By default it is constant for linear models and
        Gaussian processes, unless the residuals clearly disagree.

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
    estimator = _with_predict(estimator)
    if is_logistic := _is_logistic(estimator):
        y = _outcomes(estimator, y)
    elif isinstance(estimator, Mapping):
        for key, member in estimator.items():
            _require_fitted_regressor(member, f"The estimator for {key!r}")
        y, holdout, outputs = several.targets_by_key(estimator, y, holdout, outputs)
    else:
        _require_fitted_regressor(estimator, "The estimator")
    request = Request.of(estimator, X, y, outputs, features)
    request = request.with_rows(y, sample_weight, y_cov, groups, holdout)
    request = replace(request, name=name, variance=variance, cv=cv, joint=joint, scatter=scatter)
    if is_logistic:
        return _probability(request)
    request = with_replicates(request)
    fitted = _adapted(request)
    fitted._refit = EstimatorRefit(_adapted, request)
    return fitted


def _adapted(request: Request) -> Fit:
    if request.cv is not None:
        request = replace(request, cv=folds(request))  # the same for all, even if drawn at random
    members = several.members(request)
    return single(request) if members is None else several.joined(request, members)


def from_predictor(predict: Any, X: Any = None, y: Any = None, **options: Any) -> Fit:
    """Turn a PyTorch module, a function or an ensemble into a model with its uncertainty.

    The errors come from the reference method. An uncertain feature passes through a module by its
    derivative, through a smooth function by differences, and through a step function by a trend.
    An ensemble's spread, or a stated standard deviation, shapes each row's uncertainty, and the
    measured errors set its size.

    Parameters
    ----------
    predict : torch.nn.Module, callable or list
        From a 2-D float array of rows × features to a prediction for each row, or to a tuple
        ``(mean, std)``. A module is copied, and gets a tensor of its own precision. A list of
        these or of fitted estimators is an ensemble, whose value is its mean.
    X : DataFrame or array of shape (rows, features), optional
        The features that it was trained on, all of them numbers. Without them, give a `holdout`.
    y : Series, DataFrame or array of shape (rows,) or (rows, outputs), optional
        The targets that it was trained on, on the scale of its predictions.
    **options
        Any keyword of `from_sklearn` but `cv`, since a function cannot be refitted.

    Returns
    -------
    Fit
        A model whose budget has an epistemic "fit" line and an aleatoric "scatter" line.

    Examples
    --------
    >>> import numpy as np
    >>> from symprop.adapters import from_predictor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 3, (200, 1))
    >>> y = np.sin(X[:, 0]) + rng.normal(0, 0.1, 200)
    >>> wave = from_predictor(lambda rows: np.sin(rows[:, 0]), X, y, features="x")
    >>> round(wave.sigma, 1)
    0.1
    """
    is_ensemble = isinstance(predict, list | tuple)
    members = list(predict) if is_ensemble else [predict]
    if not members or isinstance(predict, type) or not (is_ensemble or callable(predict)):
        raise SympropError(
            f"from_predictor needs a function or a torch.nn.Module, or a list of them, but got "
            f"{predict!r:.60}. For an estimator with a predict method, use from_sklearn."
        )
    if isinstance(holdout := options.get("holdout"), tuple | list):
        options["holdout"] = holdout = tuple(map(untensored, holdout))
    if (is_pretrained := X is None and y is None) and isinstance(holdout, tuple):
        X, y = holdout if len(holdout) == 2 else (None, None)
    if X is None or y is None:
        raise SympropError(
            "from_predictor needs the X and y of the training, or else holdout=(X, y) with rows "
            "that the model never saw."
        )
    X, y = tables.as_table(untensored(X), "X"), untensored(y)
    sample, count = Sample.of(X), tables.as_targets(y, X, "y").shape[1]
    if text := [c.name or p for p, c in enumerate(sample.columns) if c.labels is not None]:
        raise SympropError(f"X has text in the column {text[0]!r}. Encode it as in the training.")
    estimator: Any = None
    if is_from(predict, "torch.nn", "Module"):
        estimator = TorchModule(predict, X.shape[1], count)
    if estimator is None or estimator.gives_pairs(sample.matrix[:2]):
        estimator = Members(members, tables.column_names(X), count)
    estimator.symprop_is_pretrained = is_pretrained
    return from_sklearn(estimator, X, y, **options)


def _with_predict(estimator: Any) -> Any:
    """A native XGBoost booster takes only its own matrices, so it gets its library's wrapper."""
    if isinstance(estimator, Mapping):
        return {key: _with_predict(member) for key, member in estimator.items()}
    if not is_from(estimator, "xgboost", "Booster"):
        return estimator
    has_categories = "c" in (estimator.feature_types or ())
    wrapper = sys.modules["xgboost"].XGBRegressor(enable_categorical=has_categories)
    wrapper.load_model(estimator.save_raw())
    # Unlike the wrapper's, a booster's own `predict` uses every tree. Its settings are lost.
    wrapper.get_booster().set_attr(best_iteration=None)
    wrapper.symprop_title = "native booster"
    return wrapper


def _is_logistic(estimator: Any) -> bool:
    if not (isinstance(estimator, BaseEstimator) and is_classifier(estimator)):
        return False
    is_binary = len(getattr(estimator, "classes_", ())) == 2
    return is_binary and logistic.accepts(last_step_of(estimator))


def _outcomes(estimator: Any, y: Any) -> Any:
    """1 for the second class and 0 for the first, under y's name and index."""
    labels, classes = np.asarray(y), estimator.classes_
    if not np.isin(labels, classes).all():
        raise SympropError(
            f"y holds other labels than the classes {listing(classes.tolist())} of the "
            "LogisticRegression. Pass the y of its training."
        )
    name = (tables.column_names(y) or (None,))[0]
    return pandas.Series((labels == classes[1]).ravel(), index_of(y), float, name)


def _probability(request: Request) -> Fit:
    """The logit as a linear model, and the probability as a formula of it."""
    others = request.holdout, request.cv, request.variance, request.y_cov, request.scatter
    if any(option is not None for option in others) or request.groups is not None:
        raise SympropError(
            "holdout, cv, groups, variance, y_cov and scatter do not apply to a "
            "LogisticRegression. Leave them out."
        )
    (output,) = request.outputs
    logit = f"{output}_logit"
    linear = single(replace(request, outputs=(logit,), joint=False)).with_scatter(std=0)
    probability = Model("p = expit(z)").rename({"p": output, "z": logit})
    return Fit._of({**linear._nodes, **probability._nodes}, linear._details)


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
                "Train a regressor on the quantity itself, or fit a two-class LogisticRegression."
            )
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise SympropError(f"{what}, a {kind}, is not fitted. Call fit(X, y) first.") from None
    if not (hasattr(estimator, "predict") or hasattr(estimator, "cv_results_")):
        raise SympropError(
            f"{what} is a {kind}, which has no predict method. Call from_sklearn(estimator, X, y) "
            "with a fitted regressor, or a pipeline that ends in one. For a function or a PyTorch "
            "module, use from_predictor."
        )
