"""`fit` as a scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import curve_fit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from symprop import Model, SympropError
from symprop.adapters import NonlinearRegressor, from_sklearn

rng = np.random.default_rng(0)
X = pd.DataFrame({"other": rng.normal(size=40), "t": rng.uniform(0, 3, 40)})
Y = pd.Series(3 * np.exp(-0.7 * X.t) + rng.normal(0, 0.03, 40), name="signal")
START = {"a": 1, "b": 1}


def decay(t, a, b):
    return a * np.exp(-b * t)


@pytest.mark.parametrize(
    ("model", "features", "options"),
    [
        ("y = a*exp(-b*t)", X, {}),
        (Model("y = a*exp(-b*t*c)", c=1), X, {}),
        ("y = a*exp(-b*x1)", X.to_numpy(), {}),
        ("y = a*exp(-b*time)", X[["t"]].to_numpy(), {}),
        ("y = a*exp(-b*time)", X.to_numpy(), {"features": ["z", "time"]}),
        ("y = a*exp(-b*t)", X.assign(note="text"), {"sigma": "1/sqrt(t)"}),
    ],
)
def test_predictions_match_scipy_however_columns_are_named(model, features, options):
    regressor = clone(NonlinearRegressor(model, START, **options))
    regressor.fit(features, Y, sample_weight=None if "sigma" in options else X.t)
    values = curve_fit(decay, X.t, Y, sigma=X.t**-0.5, ftol=1e-14)[0]
    assert list(regressor.parameters_.values()) == approx(values)
    reloaded = pickle.loads(pickle.dumps(regressor))
    assert reloaded.predict(features) == approx(decay(X.t.to_numpy(), *values))


def test_a_transformed_left_side_predicts_the_response():
    regressor = NonlinearRegressor("log(t*k) = a - b*t", START).fit(X, Y / X.t)
    expected = np.exp(np.polyval(np.polyfit(X.t, np.log(Y), 1), X.t)) / X.t
    assert regressor.predict(X) == approx(expected.to_numpy())


def test_it_works_in_model_selection():
    regressor = NonlinearRegressor("y = a*exp(-b*t)", START)
    assert cross_val_score(regressor, X, Y, cv=3).min() > 0.99
    assert GridSearchCV(regressor, {"l2": [10, 0]}, cv=2).fit(X, Y).best_params_ == {"l2": 0}


def test_from_sklearn_gives_scipys_band_through_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), NonlinearRegressor("y = a*exp(-b*x1)", START))
    found = from_sklearn(pipeline.fit(X, Y), X, Y).propagate({"other": 0, "t": 1})["signal"]
    (a, b), cov = curve_fit(decay, X.t, Y, ftol=1e-14)
    slopes = np.exp(-b) * np.array([1, -a])
    assert (found.value, found.epistemic_var) == approx(
        (decay(1, a, b), slopes @ cov @ slopes), 1e-5
    )


def test_bad_input_is_named():
    regressor = NonlinearRegressor("y = a*exp(-b*t) + other", START)
    with pytest.raises(NotFittedError):
        regressor.predict(X)
    with pytest.raises(SympropError, match=r"needs 't', 'other'.*features="):
        regressor.fit(X.to_numpy(), Y)
    with pytest.raises(SympropError, match="reshape"):
        regressor.fit(X.t, Y)
    with pytest.raises(SympropError, match="one value for each row"):
        regressor.fit(X, Y[:5])
    with pytest.raises(ValueError, match="feature names"):
        regressor.fit(X, Y).predict(X[["t", "other"]])
