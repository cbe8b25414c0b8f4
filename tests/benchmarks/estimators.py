"""Fitted models on simulated rows, beside the libraries that fitted them."""

import inspect
import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from symprop.adapters import from_sklearn
from tests.benchmarks.formulas import three_arrays
from tests.benchmarks.timing import close, compare


def _named(design):
    return pd.DataFrame(design).add_prefix("x")


def forest_problem(training_rows, new_rows, trees=200):
    X, y = make_friedman1(training_rows + new_rows, noise=1, random_state=0)
    X, y, new = _named(X[:training_rows]), y[:training_rows], X[training_rows:]
    forest = RandomForestRegressor(trees, n_jobs=2, random_state=0).fit(X, y)
    return forest, X, y, _named(new.clip(0.01, 0.99))


def linear_problem(features, new_rows):
    rng = np.random.default_rng(0)
    X = _named(rng.uniform(-1, 1, (2000, features)))
    y = 100 + X.to_numpy() @ rng.normal(size=features) + rng.normal(size=len(X))
    new = _named(rng.uniform(-0.5, 0.5, (new_rows, features)))
    return LinearRegression().fit(X, y), X, y, new


def forest():
    estimator, X, y, new = forest_problem(2000, 20_000)
    model = from_sklearn(estimator, X, y)
    yield compare(
        "Forest of 200 trees on 2,000 rows, 20,000 new rows: value and both variances",
        "Its own predict, n_jobs=2",
        lambda: three_arrays(model, new),
        lambda: [estimator.predict(new)],
        close(1e-12),
        1.0,
    )
    yield compare(
        "from_sklearn on that forest",
        "Fitting it, n_jobs=2",
        lambda: from_sklearn(estimator, X, y),
        lambda: clone(estimator).fit(X, y),
        lambda ours, theirs: close(1e-12)(three_arrays(ours, new), [theirs.predict(new)]),
        1.0,
        pairs=3,
    )
    if not find_spec("ml_uncertainty"):
        return
    from ml_uncertainty.model_inference import ensemble_model_inference as peer

    # Version 0.1.1 calls two private functions of scikit-learn, which have gained an argument.
    for name in ("_get_n_samples_bootstrap", "_generate_unsampled_indices"):
        if "sample_weight" in inspect.signature(getattr(peer, name)).parameters:
            setattr(peer, name, partial(getattr(peer, name), sample_weight=None))
    few = new[:1000]
    inference = peer.EnsembleModelInference()

    def theirs():
        with warnings.catch_warnings(action="ignore"):  # of the features' names
            return inference.get_intervals(few.to_numpy(), confidence_level=95.0)

    with warnings.catch_warnings(action="ignore"):
        inference.set_up_model_inference(X.to_numpy(), y, estimator)

    def ours():
        estimate = model.propagate(few)["y"]
        return estimate.value, estimate.interval()

    def same_centres(ours, theirs):
        """The two estimate a forest's spread in different ways."""
        np.testing.assert_allclose(ours[0], theirs[0]["mean"], rtol=1e-12)

    work = "That forest, 1,000 new rows: prediction intervals"
    yield compare(work, "ml-uncertainty", ours, theirs, same_centres, pairs=3)


def linear_model():
    estimator, X, y, new = linear_problem(10, 2000)
    model = from_sklearn(estimator, X, y)
    if not find_spec("ml_uncertainty"):
        return
    from ml_uncertainty.model_inference import ParametricModelInference

    inference = ParametricModelInference()
    inference.set_up_model_inference(X.to_numpy(), y, LinearRegression().fit(X.to_numpy(), y))

    def theirs():
        table = inference.get_intervals(new.to_numpy(), confidence_level=95.0, distribution="t")
        return table["lower_bound"], table["upper_bound"]

    yield compare(
        "Linear model, 10 features, 2,000 rows: prediction intervals",
        "ml-uncertainty",
        lambda: model.propagate(new)["y"].interval(),
        theirs,
        close(1e-4),
        pairs=3,
    )
