"""Models with errors from the reference method or from held-out rows, and their mean functions."""

import numpy as np
import pandas
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from symprop import Model
from symprop.adapters import NonlinearRegressor, from_sklearn

rng = np.random.default_rng(0)
X = pandas.DataFrame(rng.uniform(size=(40, 2)), columns=["u", "v"])
Y = pandas.DataFrame({"a": 3 * X.u**2 + rng.normal(0, 0.05 + 0.5 * X.v), "b": rng.normal(X.v, 0.1)})
ROWS = {"u": [0.2, 0.5, 0.8], "v": [0.7, 0.4, 0.5]}


def boosted():
    trees = MultiOutputRegressor(GradientBoostingRegressor(n_estimators=8, learning_rate=0.4))
    return from_sklearn(make_pipeline(SimpleImputer(), trees).fit(X, Y), X, Y), ROWS


def held_out():
    estimators = {
        "line": (LinearRegression(), {"scatter": "varying"}),
        "kernel": (KernelRidge(0.01, kernel="rbf"), {"variance": "marginal"}),
        "formula": (NonlinearRegressor("y = c*u^2", {"c": 1}), {}),
    }
    fits = [
        from_sklearn(estimator.fit(X, Y.a), X, Y.a, cv=2, outputs=name, joint=False, **options)
        for name, (estimator, options) in estimators.items()
    ]
    return Model(*fits), ROWS


def wide_forest():
    targets = X[["u"]].to_numpy() + np.random.default_rng(1).normal(0, 0.3, (40, 8))
    return from_sklearn(RandomForestRegressor(20, random_state=0).fit(X, targets), X, targets), ROWS


KINDS = {"wide_forest": wide_forest, "boosted": boosted, "held_out": held_out}
