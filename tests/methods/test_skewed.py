"""First-order quantiles where a forest's scatter has the shape of its residuals."""

import numpy as np
import pytest
from pytest import approx
from sklearn.ensemble import RandomForestRegressor

from symprop import Model, Normal
from symprop.adapters import from_sklearn

ROWS = {"x0": [0.3, 0.7]}


@pytest.fixture(scope="module")
def forest():
    random = np.random.default_rng(0)
    X = random.uniform(size=(600, 1))
    y = X[:, 0] + random.exponential(size=600)
    estimator = RandomForestRegressor(50, min_samples_leaf=30, random_state=0).fit(X, y)
    return from_sklearn(estimator, X, y, variance="marginal")


@pytest.mark.parametrize("formula", ["y", "-2*y", "y + e", "e/2 - y"])
def test_its_quantiles_are_those_of_drawing_the_residuals(forest, formula):
    model = Model(forest, z=formula, e=Normal(0, 1))
    linear, drawn = (
        model.propagate(ROWS, outputs="z", method=method, samples=200_000)["z"]
        for method in ("linear", "montecarlo")
    )
    levels, slack = [0.025, 0.5, 0.975], 0.05 * linear.std[0]
    assert linear.quantile(levels) == approx(drawn.quantile(levels), abs=slack)
    assert np.array(linear.interval()) == approx(linear.quantile(levels[::2]))
    assert linear.probability(above=drawn.quantile(0.9)) == approx(0.1, abs=0.005)
    widths = [np.subtract(*own.interval(shortest=True)) for own in (linear, drawn)]
    assert widths[0] == approx(widths[1], abs=slack)


def test_the_interval_leans_as_the_noise_does_until_rows_are_averaged(forest):
    y = forest.propagate(ROWS)["y"]
    low, high = y[0].interval()
    assert high - y.value[0] > 2 * (y.value[0] - low)  # 2.7 and 0.97 for exponential noise
    assert np.mean(y.interval(kind="epistemic"), axis=0) == approx(y.value)
    many = forest.propagate({"x0": np.linspace(0.1, 0.9, 200)})["y"].mean()
    assert np.mean(many.interval()) == approx(many.value)


def test_advice_agrees_with_what_if_where_the_trend_changes(forest):
    y = forest.propagate({"x0": Normal(0.5, 0.2)})["y"]
    action = next(action for action in y.advice().actions if action.source == "x0")
    assert action.std == approx(y.what_if({"x0": 0.5}).std, rel=1e-12)
