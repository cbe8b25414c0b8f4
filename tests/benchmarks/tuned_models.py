"""Boosters and a network, each tuned by a small search, and conformal intervals beside them."""

import warnings

import numpy as np
from lightgbm import LGBMRegressor
from mapie.regression import CrossConformalRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

LEVEL = 0.9


def _search(kind):
    common = {"n_estimators": 150, "learning_rate": 0.05, "n_jobs": 1, "random_state": 0}
    if kind == "XGBoost":
        model = XGBRegressor(subsample=0.7, colsample_bytree=0.7, max_bin=64, **common)
        return model, {"max_depth": [2, 4], "learning_rate": [0.03, 0.1]}
    if kind == "LightGBM":
        model = LGBMRegressor(min_child_samples=8, max_bin=63, verbose=-1, **common)
        return model, {"num_leaves": [4, 12], "learning_rate": [0.03, 0.1]}
    network = MLPRegressor(hidden_layer_sizes=(32,), solver="lbfgs", max_iter=150, random_state=0)
    scaled = make_pipeline(StandardScaler(), network)
    model = TransformedTargetRegressor(scaled, transformer=StandardScaler())
    return model, {"regressor__mlpregressor__alpha": [0.1, 1, 4, 15]}


KINDS = ("XGBoost", "LightGBM", "network")


def tuned(kind, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        folds = KFold(3, shuffle=True, random_state=0)
        search = GridSearchCV(*_search(kind), cv=folds, scoring="neg_mean_squared_error")
        return search.fit(X, y).best_estimator_


def conformal(model, X, y, new):
    """The ends of MAPIE's CV+ intervals, from five refits."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        folds = KFold(5, shuffle=True, random_state=0)
        peer = CrossConformalRegressor(model, confidence_level=LEVEL, method="plus", cv=folds)
        return peer.fit_conformalize(X, y).predict_interval(new)[1][:, :, 0].T


def interval_score(low, high, observed):
    """The width, plus a penalty for each miss. Lower is better."""
    missed = np.maximum(low - observed, 0) + np.maximum(observed - high, 0)
    return np.mean(high - low + 2 / (1 - LEVEL) * missed)
