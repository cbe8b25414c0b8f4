import math

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from symprop import Correlated, Model, Normal, SympropError
from symprop.adapters import from_sklearn

MODEL = Model("y = a + 2*b + c", a=Normal(0, 3), b=Normal(0, 2), c=Normal(0, 1, kind="aleatoric"))


@pytest.mark.parametrize(("method", "slack"), [("linear", 1e-12), ("montecarlo", 0.01)])
def test_what_if_equals_redeclaring_the_input(method, slack):
    y = MODEL.propagate(method=method)["y"]
    changed = y.what_if({"b": 0.5, "c": 0})
    assert changed.std == pytest.approx(math.sqrt(9 + 4), rel=slack)
    assert changed.aleatoric_var == 0
    assert changed.budget().to_frame().loc["b", "std"] == 1
    assert y.std == pytest.approx(math.sqrt(26), rel=slack)


def test_what_if_reaches_through_means_and_nested_parameters():
    model = Model("y = x", x=Normal("m", 1, per_row=True), m=Normal(0, 2), rows=np.zeros(4))
    mean = model.propagate()["y"].mean()
    assert mean.what_if({"m": 0.25, "x": 2}).var == pytest.approx(0.25 + 4 / 4)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"B": 0.5}, "no source.*Did you mean 'b'"),
        ({"b": -1}, "factor for 'b' is -1"),
        ({"p": 0.5}, "part of the source 'p, q'"),
        (["b"], "Give a dict"),
    ],
)
def test_what_if_refuses_bad_factors(factors, message):
    pair = Correlated({"p": Normal(0, 1), "q": Normal(0, 1)}, 0.5)
    z = Model(MODEL, pair, "z = y + p + q").propagate()["z"]
    with pytest.raises(SympropError, match=message):
        z.what_if(factors)


@pytest.mark.parametrize(("method", "slack"), [("linear", 1e-12), ("montecarlo", 0.01)])
def test_advice_ranks_actions_and_gives_the_floor(method, slack):
    advice = MODEL.propagate(method=method)["y"].advice()
    assert [action.action for action in advice.actions] == [
        "measure b twice as well",
        "measure a twice as well",
        "control c twice as tightly",
    ]
    assert advice.to_frame()["std"].tolist() == pytest.approx(
        np.sqrt([14, 19.25, 25.25]), rel=slack
    )
    assert advice.floor == pytest.approx(1, rel=slack)


def line(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    y = X @ [1, 2, 3] + rng.normal(size=rows)
    return from_sklearn(LinearRegression().fit(X, y), X, y)


NEW = {"x0": 1.0, "x1": -1.0, "x2": 0.5}


def test_the_gain_from_four_times_the_data_matches_refitting():
    def predicted(seed):
        advice = line(30, seed).with_scatter(std=0).propagate(NEW, check=False)["y"].advice()
        assert advice.actions[0].action == "collect four times the training data for y"
        return advice.std - advice.actions[0].std, advice.std

    gain, before = np.mean([predicted(seed) for seed in range(40)], axis=0)
    after = [line(120, 100 + seed).propagate(NEW)["y"].epistemic_var ** 0.5 for seed in range(40)]
    assert gain == pytest.approx(before - np.mean(after), rel=0.15)


def test_advice_says_when_more_data_is_pointless():
    assert "pointless" in str(line(2000, 0).propagate(NEW)["y"].advice())
    assert "pointless" not in str(line(200, 0).with_scatter(std=0.01).propagate(NEW)["y"].advice())


def test_advice_says_when_it_cannot_predict_a_gain():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X[:, 0] + rng.normal(size=200)
    boosted = GradientBoostingRegressor(n_estimators=10).fit(X[:100], y[:100])
    model = from_sklearn(boosted, X[:100], y[:100], holdout=(X[100:], y[100:]), variance="marginal")
    text = " ".join(model.propagate(NEW)["y"].advice().notes)
    assert "cannot be predicted" in text
    assert "pointless" not in text
