"""Least squares against statsmodels, closed forms and the GUM."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from symprop import ExtrapolationWarning, FitWarning, Model, Normal, SympropError
from symprop.adapters import from_sklearn
from tests.shorthand import needs

# Much of this data is not what the model assumes, so that its residuals differ in size.
pytestmark = pytest.mark.filterwarnings("ignore:The scatter of")
X5 = np.arange(1.0, 6)[:, None]
Y5 = np.array([2.1, 3.9, 6.2, 7.8, 10.1])


def adapted(X, y, weights=None, intercept=True, **options):
    estimator = LinearRegression(fit_intercept=intercept).fit(X, y, sample_weight=weights)
    return from_sklearn(estimator, X, y, sample_weight=weights, **options)


def columns(X):
    return {f"x{place}": column for place, column in enumerate(X.T)}


def simulated(seed, rows=40, features=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) * 10 ** rng.uniform(-1, 1, features) + 2
    return X, 1 + X @ rng.normal(size=features) + rng.normal(size=rows), rng.uniform(0.2, 5, rows)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.integers(8, 60), st.integers(1, 5), st.booleans(), st.booleans())
def test_intervals_and_coefficients_equal_statsmodels(seed, rows, features, intercept, weighted):
    X, y, weights = simulated(seed, rows, features)
    fit = adapted(X, y, weights if weighted else None, intercept, scatter="constant")
    design = sm.add_constant(X) if intercept else X
    peer = sm.WLS(y, design, weights if weighted else 1.0).fit()
    new_weights = weights[::-1].copy()
    expected = peer.get_prediction(design, weights=new_weights)
    found = fit.with_scatter(weight="w").propagate({**columns(X), "w": new_weights})["y"]
    close = {"rtol": 1e-9, "atol": 1e-11}
    assert_allclose(np.transpose(found.interval(0.9)), expected.conf_int(True, 0.1), **close)
    assert_allclose(np.transpose(found.interval(kind="epistemic")), expected.conf_int(), **close)
    table = fit.summary(0.99).to_frame()
    assert_allclose(table, np.column_stack([peer.params, peer.bse, peer.conf_int(0.01)]), **close)
    assert (fit.dof, fit.sigma) == pytest.approx((peer.df_resid, np.sqrt(peer.scale)), rel=1e-9)


def test_the_band_of_the_mean_is_narrower_than_that_of_a_new_row():
    fit = adapted(X5, Y5)
    y = fit.propagate({"x0": 3})["y"]
    assert (np.sqrt(y.epistemic_var), y.std) == pytest.approx((0.0844591, 0.206882), rel=3e-6)
    assert y.interval(kind="epistemic") == pytest.approx((5.75121, 6.28879), abs=1e-5)
    assert y.interval() == pytest.approx((5.36161, 6.67839), abs=1e-5)
    bare = fit.with_scatter(std=0)
    assert bare.propagate({"x0": Normal(3, 0.1)})["y"].std == pytest.approx(0.216181, rel=3e-6)
    with pytest.warns(ExtrapolationWarning):
        pair = bare.propagate({"x0": np.array([10.0, 3.0])})["y"]
    assert Model("d = a - b", a=pair[0], b=pair[1]).propagate()["d"].std == pytest.approx(
        0.418051, rel=3e-6
    )


def test_feature_errors_add_through_the_slopes():
    X, y, _ = simulated(1)
    peer = sm.OLS(y, sm.add_constant(X)).fit()
    point, errors = X.mean(axis=0), np.array([0.01, 0.02, 0.03])
    data = {f"x{i}": Normal(point[i], errors[i]) for i in range(3)}
    expected = (
        peer.get_prediction([1, *point]).se_obs ** 2 + ((peer.params[1:] * errors) ** 2).sum()
    )
    assert adapted(X, y).propagate(data)["y"].var == pytest.approx(expected[0], rel=1e-9)


def test_slopes_pass_through_a_basis_analytically():
    x = np.linspace(0, 4, 12)
    y = 1 + x - x**3 + np.cos(9 * x)
    pipeline = make_pipeline(PolynomialFeatures(3), LinearRegression()).fit(x[:, None], y)
    at = np.array([0.5, 2, 3])
    found = from_sklearn(pipeline, x[:, None], y).propagate({"x0": Normal(at, 1e-3)})["y"]
    expected = np.polynomial.Polynomial.fit(x, y, 3).deriv()(at)
    assert_allclose(found.sensitivity("x0"), expected, rtol=1e-11)


def test_gum_h3_thermometer_calibration():
    t = [21.521, 22.012, 22.512, 23.003, 23.507, 23.999, 24.513, 25.002, 25.503, 26.010, 26.511]
    b = [-0.171, -0.169, -0.166, -0.159, -0.164, -0.165, -0.156, -0.157, -0.159, -0.161, -0.160]
    fit = adapted(pd.DataFrame({"dt": np.subtract(t, 20)}), pd.Series(b, name="b"))
    intercept, slope = fit.parameters["b_intercept"], fit.parameters["b_dt"]
    assert (intercept.value, intercept.std) == pytest.approx((-0.17120379, 0.00287760), abs=1e-8)
    assert (slope.value, slope.std) == pytest.approx((0.002182698, 0.000667939), abs=1e-9)
    assert fit.parameters.corr("b_intercept", "b_dt") == pytest.approx(-0.930430, abs=1e-6)
    assert (fit.sigma, fit.dof) == pytest.approx((0.00349756, 9), abs=1e-8)
    found = fit.propagate({"dt": 10})["b"]
    assert (found.value, np.sqrt(found.epistemic_var), found.std) == pytest.approx(
        (-0.14937681, 0.00413860, 0.00541857), abs=1e-8
    )


@pytest.mark.parametrize("rows", [5, 3])  # the mean of the first is exact, and of the second not
def test_timestamps_leave_the_slope_and_the_band_unchanged(rows):
    x, y = np.array([1.0, 2, 4, 3, 5])[:rows, None], Y5[[0, 1, 3, 2, 4]][:rows]
    peer = sm.OLS(y, sm.add_constant(x)).fit()
    fit = adapted(x + 1.7e9, y)
    slope = fit.parameters["y_x0"]
    assert (slope.value, slope.std) == pytest.approx((peer.params[1], peer.bse[1]), rel=1e-9)
    found = fit.propagate({"x0": 3 + 1.7e9})["y"].interval(kind="epistemic")
    assert_allclose(found, peer.get_prediction([1, 3]).conf_int()[0], rtol=1e-9)


def test_collinear_columns_estimate_only_what_keeps_their_relation():
    X = np.hstack([X5, 2 * X5])
    fit = adapted(X, Y5)
    assert fit.dof == 3
    assert fit.propagate({"x0": 3, "x1": 6})["y"].std == pytest.approx(0.206882, rel=3e-6)
    with pytest.warns(ExtrapolationWarning, match="1 of 2 points.*collinear"):
        y = fit.propagate({"x0": 3, "x1": np.array([6.0, 2.0])})["y"]
    assert_allclose(y.value, LinearRegression().fit(X, Y5).predict([[3, 6], [3, 2]]))
    assert_allclose(y.std, [0.206882, np.inf], rtol=3e-6)
    assert y.mean().std == np.inf
    assert_allclose(fit.summary().to_frame()["std"], [0.198074, np.inf, np.inf], rtol=3e-6)
    assert "collinear" in str(fit.summary())


@needs("scikit-learn", "1.8", "its fit of these columns gives errors that differ by 4e-5")
def test_collinearity_is_seen_through_rounding_and_constant_columns():
    X, y, _ = simulated(2, features=2)
    wider = np.column_stack([X, 0.1 * X[:, 0] + 1e7, np.full(len(X), 0.1)])
    found = adapted(wider, y).propagate(columns(wider))["y"]
    assert_allclose(found.std, adapted(X, y).propagate(columns(X))["y"].std, rtol=1e-7)


@pytest.mark.parametrize("features", [1, 4])
def test_without_residual_degrees_of_freedom_the_error_is_unknown(features):
    X = np.random.default_rng(0).normal(size=(2, features))
    with pytest.warns(FitWarning, match="0 residual degrees of freedom"):
        fit = adapted(X, Y5[:2])
    y = fit.propagate(columns(X))["y"]
    assert_allclose(y.value, Y5[:2])
    assert_allclose(y.std, np.inf)
    assert_allclose(y.interval(), [[-np.inf] * 2, [np.inf] * 2])
    assert np.isinf(fit.summary().to_frame()["std"]).all()


def test_outputs_keep_their_correlation():
    X, y, _ = simulated(3)
    Y = np.column_stack([y, 2 * y + np.random.default_rng(4).normal(size=len(y))])
    found = Model(adapted(X, Y), "d = y1 - 2*y0").propagate(columns(X))["d"]
    peer = sm.OLS(Y[:, 1] - 2 * y, sm.add_constant(X)).fit()
    assert_allclose(np.transpose(found.interval()), peer.get_prediction().conf_int(True), rtol=1e-9)
    mean = peer.get_prediction([1, *X.mean(axis=0)])
    assert found.mean().epistemic_var == pytest.approx(mean.var_pred_mean[0], rel=1e-9)


def test_parameters_stay_correlated_with_predictions():
    fit = adapted(X5, Y5)
    model = Model(fit.with_scatter(std=0), fit.parameters, "gap = y - y_intercept - y_x0*x0")
    assert model.propagate({"x0": X5[:, 0]}, check=False)["gap"].std.max() < 1e-14


def test_parameter_names_never_clash():
    X, y, _ = simulated(5, features=2)
    names = list(adapted(X, y, features=["intercept", "y_intercept"]).parameters)
    assert len({*names, "intercept", "y_intercept"}) == 5


def test_rows_of_weight_zero_count_for_nothing():
    X, y, weights = simulated(6)
    weights[30:] = 0
    expected = adapted(X[:30], y[:30], weights[:30]).summary().to_frame()
    assert_allclose(adapted(X, y, weights).summary().to_frame(), expected, rtol=1e-9)


def test_the_expression_is_the_fitted_line():
    line = adapted(X5, Y5).expression("y")
    assert [float(c) for c in sympy.Poly(line).all_coeffs()] == pytest.approx([1.99, 0.05])


def test_the_summary_states_the_figures():
    summary = adapted(X5, Y5, np.full(5, 100.0)).summary()
    assert summary.figures["residual standard deviation"] == pytest.approx(np.sqrt(107 / 30))
    assert summary.correlation[0, 1] == pytest.approx(-3 / np.sqrt(11))
    text = " ".join(str(summary).split())
    assert all(part in text for part in ("weighted least squares", "0.0597"))


@pytest.mark.parametrize("engine", ["numpy", "numba"])  # in blocks, and written out as a formula
def test_many_rows_equal_statsmodels_after_pickling(engine, monkeypatch):
    monkeypatch.setattr("symprop.adapters.linear.predictor.choose_engine", lambda *_: engine)
    X, y, _ = simulated(7)
    new = np.random.default_rng(8).uniform(X.min(axis=0), X.max(axis=0), (60_000, 3))
    fit = pickle.loads(pickle.dumps(adapted(X, np.column_stack([X[::-1, 0], y]))))
    found = fit.propagate(columns(new))["y1"]
    expected = sm.OLS(y, sm.add_constant(X)).fit().get_prediction(sm.add_constant(new))
    assert_allclose(found.std, expected.se_obs, rtol=1e-9)
    assert_allclose(found.value, expected.predicted_mean, atol=1e-10)


def test_a_direction_that_the_solver_dropped_is_reported():
    X, y, _ = simulated(9)
    X[:, 0] *= 1e-18
    with pytest.warns(FitWarning, match="short of the best fit.*scale the features"):
        adapted(X, y + 5e18 * X[:, 0])


def test_a_coefficient_at_its_bound_is_reported():
    y = [5.1, 4.8, 5.2, 4.9, 4.9]
    fit = from_sklearn(LinearRegression(positive=True).fit(X5, y), X5, y)
    assert "positive=True" in str(fit.summary())
    low, high = fit.parameters["y_x0"].interval()
    assert low == pytest.approx(0, abs=1e-9) and high > 0.1


def test_a_variance_method_is_refused():
    with pytest.raises(SympropError, match="variance='trees'"):
        adapted(X5, Y5, variance="trees")
