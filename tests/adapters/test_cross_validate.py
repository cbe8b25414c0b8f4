import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression

from symprop import Normal, SympropError, fit
from symprop.adapters import from_predictor, from_sklearn

START = {"a": 0, "b": 1}


def table(rows=12, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, rows)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(0, 0.3, rows)})


def adapted(data, **options):
    X = data[["x"]]
    return from_sklearn(LinearRegression().fit(X, data.y), X, data.y, **options)


@pytest.mark.parametrize("make", [adapted, lambda data: fit("y = a + b*x", data, START)])
def test_leaving_one_out_gives_the_closed_form_of_least_squares(make):
    data = table()
    design = np.column_stack([np.ones(12), data.x])
    hat = design @ np.linalg.pinv(design)
    residuals, free = (data.y - hat @ data.y).to_numpy(), 1 - hat.diagonal()
    errors = residuals / free
    stds = np.sqrt((residuals @ residuals - residuals * errors) / 9 / free)
    half = stats.t.ppf(0.95, 9) * stds

    model = make(data)
    data["y"] = 0.0  # the fit keeps its own rows
    found = model.cross_validate(12)
    assert found.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-6)
    assert found.score == pytest.approx(np.mean(2 * half + 20 * (abs(errors) - half).clip(0)), 1e-5)
    assert found.to_frame().observed[0.9] == np.mean(abs(errors) <= half)


def test_specimens_are_left_out_whole():
    rng = np.random.default_rng(1)
    lot = np.arange(20).repeat(4)
    data = table(80).assign(lot=lot, site=lot // 2)
    data["y"] += rng.normal(size=20)[lot]
    for model, wider in (
        (fit("y = a + b*x", data, START, groups="lot"), "site"),
        (adapted(data, groups=lot), data.site),
    ):
        assert model.cross_validate(2).specimens == 20
        assert model.cross_validate(2, groups=wider).specimens == 10
        with pytest.raises(SympropError, match="split a specimen"):
            model.cross_validate(groups=np.arange(80) % 5)


def test_options_with_a_value_for_each_row_follow_their_rows():
    data = table(30)
    columns = {"x": list(data.x), "y": data.y.to_numpy()}
    expected = fit("y = a + b*x", columns, START, sigma=0.3).cross_validate(3).rmse
    for changes, options in (
        ({}, {"sigma": np.full(30, 0.3)}),
        ({}, {"cov": 0.09 * np.eye(30)}),
        ({"y": Normal(data.y.to_numpy(), 0.3)}, {}),
    ):
        found = fit("y = a + b*x", columns | changes, START, **options).cross_validate(3)
        assert found.rmse == pytest.approx(expected, rel=1e-6)


def test_labels_keep_their_own_error_and_copies_their_settings():
    data = table(60)
    model = adapted(data)
    plain = model.cross_validate(3)
    assert adapted(data, y_cov=0.2**2).cross_validate(3).score == pytest.approx(plain.score, 0.03)
    wide = model.rename({"y": "z"}).with_scatter(std=30).cross_validate(3)
    assert wide.name == "z"
    assert wide.score == pytest.approx(2 * stats.norm.ppf(0.95) * 30, rel=1e-3)


def test_several_outputs_have_an_error_each():
    data = table(40)
    X, Y = data[["x"]], pd.DataFrame({"p": data.y, "q": 10 * data.y})
    by_name = {name: LinearRegression().fit(X, Y[name]) for name in Y}
    for estimator in (LinearRegression().fit(X, Y), by_name):
        found = from_sklearn(estimator, X, Y).cross_validate(2)
        assert found.rows == 40
        assert found.rmse[1] == pytest.approx(10 * found.rmse[0])


def test_refusals():
    data = table(40)
    X, model = data[["x"]], adapted(data)
    for folds in (1, 41, 2.5, "5"):
        with pytest.raises(SympropError, match="whole number from 2 to 40"):
            model.cross_validate(folds)
    function = from_predictor(lambda rows: 1 + 2 * rows[:, 0], X, data.y)
    for lost in (pickle.loads(pickle.dumps(model)), function):
        with pytest.raises(SympropError, match="holdout"):
            lost.cross_validate()
    passed = np.arange(40) % 2
    chance = from_sklearn(LogisticRegression().fit(X, passed), X, passed).propagate(X, check=False)
    with pytest.raises(SympropError, match="is a probability"):
        chance["y"].coverage(passed)


@pytest.mark.slow
def test_learned_means_are_tested_on_new_specimens_whatever_is_given():
    rng, labels = np.random.default_rng(0), np.arange(30).repeat(4)
    rows = pd.DataFrame({"id": labels, "u": rng.uniform(size=30)[labels], "t": [0, 1, 2, 3] * 30})
    rows["y"] = 3 * rows.u + rng.normal(0, 0.3, 30)[labels] + rows.t + rng.normal(0, 0.1, 120)
    law = fit("y = A + B*t", rows, {"A": 1, "B": 1}, groups="id", features=["u"], random=["A"])
    found = law.cross_validate(3)
    assert found.rmse == pytest.approx(np.hypot(0.3, 0.1), rel=0.3)
    assert law.given(rows[:2].assign(id=99)).cross_validate(3).rmse == pytest.approx(found.rmse)
