"""A doubtful number gets a warning, and ordinary data gets neither a warning nor a refusal."""

import warnings

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.sparse import csr_matrix
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import HuberRegressor, LinearRegression, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from symprop import Correlated, ExtrapolationWarning, FitWarning, Model, Normal, SympropError, load
from symprop.adapters import NonlinearRegressor, from_sklearn

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.uniform(1, 2, 40)}, index=rng.permutation(40))
Y = (3 * X.a + rng.normal(0, 0.1, 40)).rename("y")


def adapted(estimator, X=X, y=Y, **options):
    return from_sklearn(estimator.fit(X, y), X, y, **options)


def test_errors_that_break_a_collinearity_warn():
    line = adapted(LinearRegression(), X.assign(b=2 * X.a))
    with pytest.warns(ExtrapolationWarning, match="break the collinearity"):
        Model(line, a=Normal(1.5, 0.1), b=3).propagate()
    expected = Model(adapted(LinearRegression()), a=Normal(1.5, 0.1)).propagate()["y"].std
    by_formula = {"a": Normal(1.5, 0.1), "b": "2*a"}
    for kept in (by_formula, Correlated({"a": Normal(1.5, 0.1), "b": Normal(3, 0.2)}, 1)):
        assert Model(line, kept).propagate()["y"].std == approx(expected)


def test_a_scaler_in_float32_warns_where_a_tree_takes_the_other_side():
    whole = np.random.default_rng(0).integers(0, 60, (40, 2))
    pipeline = make_pipeline(StandardScaler(), RandomForestRegressor(20, random_state=0))
    with pytest.warns(FitWarning, match="differ from those of predict"):
        adapted(pipeline, whole.astype(np.float32))
    adapted(pipeline, X.astype(np.float32))  # no ties
    found = adapted(pipeline, whole).propagate({"x0": whole[:, 0], "x1": whole[:, 1]})["y"]
    assert found.value == approx(pipeline.predict(whole))


def test_out_of_bag_rows_keep_their_labels(tmp_path):
    forest = RandomForestRegressor(30, oob_score=True, random_state=0)
    adapted(forest).save(tmp_path / "forest.symprop")
    for model in (load(tmp_path / "forest.symprop"), from_sklearn({"y": forest}, X, Y.to_frame())):
        rows = model.out_of_bag()
        assert X.join(rows.to_frame()).y.to_numpy() == approx(forest.oob_prediction_)
        with pytest.raises(SympropError, match="indexes"):
            rows["y"].coverage(Y.sort_index())


def test_cv_refuses_an_estimator_that_was_trained_on_something_else():
    neighbours = KNeighborsRegressor()
    with pytest.raises(SympropError, match="errors are not its own"):
        from_sklearn(neighbours.fit(X, np.log(Y)), X, Y, cv=3)
    with pytest.warns(FitWarning, match="errors are not its own"):
        from_sklearn(LinearRegression().fit(X, Y + 0.12), X, Y, cv=3)
    assert adapted(LinearRegression(), y=(2 * X.a).rename("y"), cv=3).sigma < 1e-12


@pytest.mark.parametrize("option", ["groups", "y_cov", "sample_weight"])
def test_a_series_in_another_order_is_refused(option):
    with pytest.raises(SympropError, match=f"{option} has the pandas index .* in another order"):
        adapted(Ridge(), cv=3, **{option: Y.sort_index()})


def test_label_variances_in_another_order_are_refused():
    with pytest.raises(SympropError, match="in the order 'y', 'z'"):
        adapted(Ridge(), y=pd.DataFrame({"y": Y, "z": Y**2}), y_cov=pd.Series({"z": 1, "y": 0}))


def awkward_trainings(rng, power):
    A = rng.normal(size=(40, 4)) * 10.0 ** rng.integers(-1, 2, 4)
    y = A @ rng.normal(size=4) + rng.normal(size=40)
    weights = {"sample_weight": rng.uniform(0.1, 10, 40)}
    yield Ridge(positive=True), csr_matrix(A.clip(0)), y, weights
    yield HuberRegressor(), A, y * 10.0**-power, {}
    yield PoissonRegressor(alpha=0), rng.normal(size=(10, 15)), rng.poisson(3, 10), {}
    single = rng.uniform(300, 900, (80, 3)).astype(np.float32)
    y = (100 * single[:, 0] + rng.normal(0, 900, 80)).astype(np.float32)
    yield make_pipeline(PolynomialFeatures(2), LinearRegression()), single, y, {}


@pytest.mark.parametrize("power", range(4, 12))
def test_a_struggling_solver_is_not_taken_for_other_data(power):
    for estimator, X, y, weights in awkward_trainings(np.random.default_rng(power), power):
        with warnings.catch_warnings(action="ignore"):
            model = from_sklearn(estimator.fit(X, y, **weights), X, y, **weights)
        assert model.summary().figures["rows"] == len(y)


def test_a_formula_takes_a_name_and_only_its_own_features():
    regressor = NonlinearRegressor("y = p + q*a", {"p": 0, "q": 1})
    named = adapted(regressor, name="law")
    expected = adapted(LinearRegression(), name="law").propagate({"a": 1.5})["y"].budget()
    assert named.propagate({"a": 1.5})["y"].budget().variances == approx(expected.variances)
    with pytest.raises(SympropError, match="not trained on this X"):
        from_sklearn(regressor, 3 * X, Y)


def test_a_summary_without_rows_has_no_table():
    summary = adapted(Ridge(), cv=3).summary()
    assert str(summary).splitlines()[1] == "held-out rows: 40"
    assert "parameter" not in summary._repr_html_()
