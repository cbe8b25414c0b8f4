"""What a forest's intervals cover, and how errors of its features pass through it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

from symprop import Correlated, ExtrapolationWarning, Model, Normal
from symprop.adapters import from_sklearn

CENTRE = {"x0": 0.5, "x1": 0.5, "x2": 0.5}


def simulate(rows, seed, truth=lambda X: 10 * X[:, 0], noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 3))
    return X, truth(X) + noise * rng.normal(size=rows)


def trained(X, y, trees=50, **options):
    forest = RandomForestRegressor(trees, random_state=0).fit(X, y)
    return forest, from_sklearn(forest, X, y, **options)


def as_data(features):
    return {f"x{place}": column for place, column in enumerate(features.clip(0.03, 0.97).T)}


@pytest.fixture(scope="module")
def line():
    return trained(*simulate(200, 0), trees=100)


@pytest.fixture(scope="module")
def plane():
    return trained(*simulate(1000, 0, lambda X: 10 * X[:, 0] - 10 * X[:, 1], noise=0.1), trees=30)


def test_variances_are_positive_repeatable_and_independent_of_the_batch(line):
    forest, fit = line
    X = simulate(12_000, 1)[0]
    many = fit.propagate(as_data(X))["y"]
    assert (many.epistemic_var > 0).all() and (many.aleatoric_var > 0).all()
    assert np.isfinite(many.var).all()
    np.random.seed(1)
    for again in (from_sklearn(forest, *simulate(200, 0)), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(again.propagate(as_data(X))["y"].var, many.var)
    for size in (1, 20, 21):
        few = fit.propagate(as_data(X[:size]))["y"]
        assert_array_equal(few.value, many.value[:size])
        assert_allclose(few.var, many.var[:size], rtol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::symprop.ExtrapolationWarning")
def test_95_percent_intervals_cover_about_95_percent_of_new_observations():
    covered = {"calibrated": [], "marginal": [], "trees": []}
    for seed in range(6):
        X, y = simulate(1200, seed)
        forest = RandomForestRegressor(50, random_state=seed).fit(X[:200], y[:200])
        data = dict(zip(CENTRE, X[200:].T, strict=True))
        for variance, shares in covered.items():
            fit = from_sklearn(forest, X[:200], y[:200], variance=variance)
            low, high = fit.propagate(data)["y"].interval(0.95)
            shares.append(np.mean((low < y[200:]) & (y[200:] < high)))
    assert np.mean(covered["calibrated"]) == pytest.approx(0.95, abs=0.02)
    assert np.mean(covered["marginal"]) == pytest.approx(0.95, abs=0.02)
    assert np.mean(covered["trees"]) > 0.975


def test_scatter_follows_the_noise_and_marginal_scatter_keeps_its_skew():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(600, 3))
    y = 5 * X[:, 0] + np.where(X[:, 1] > 0.5, 3, 0.5) * (rng.exponential(size=600) - 1)
    forest, fit = trained(X, y)
    std = fit.propagate(as_data(X[::-1] * 0.99))["y"].std
    noisy = X[::-1, 1] > 0.5
    assert std[noisy].mean() > 1.6 * std[~noisy].mean()
    marginal = from_sklearn(forest, X, y, variance="marginal").propagate(as_data(X[:5]))["y"]
    low, high = marginal.interval(0.95)
    assert np.ptp(marginal.aleatoric_var) == 0
    assert (high - marginal.value > 1.2 * (marginal.value - low)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_outputs_keep_the_correlation_of_their_errors(sign):
    X, noise = simulate(400, 0, lambda X: 0)
    other = np.random.default_rng(1).normal(size=400)
    Y = np.column_stack([X[:, 0] + noise, 1e6 * (X[:, 1] + sign * 0.9 * noise + 0.19**0.5 * other)])
    result = trained(X, Y)[1].propagate(as_data(simulate(200, 2)[0]))
    assert result.corr("y0", "y1").mean() == pytest.approx(sign * 0.9, abs=0.05)


@pytest.mark.parametrize("variance", ["calibrated", "marginal", "trees"])
def test_constant_and_duplicate_outputs_have_no_error_of_their_own(variance):
    X, y = simulate(100, 0)
    fit = trained(X, np.column_stack([y, 2 * y, np.full(100, 3.0)]), variance=variance)[1]
    result = Model(fit, "gap = y1 - 2*y0").propagate(CENTRE, outputs=["gap", "y0", "y2"])
    assert result["y0"].std > 0.5
    assert result["gap"].std < 1e-6 and result["y2"].std < 1e-12


def test_weights_are_inverse_variances_whatever_their_scale():
    X, noise = simulate(600, 0, lambda X: 0)
    weights = np.random.default_rng(1).uniform(0.6, 1.8, 600)
    y = X[:, 0] + 2 * noise / np.sqrt(weights)
    forest = RandomForestRegressor(50, min_samples_leaf=10, random_state=0).fit(X, y, weights)
    fit, scaled = (from_sklearn(forest, X, y, sample_weight=k * weights) for k in (1, 100))
    assert fit.sigma == pytest.approx(2, rel=0.08)
    same = scaled.with_scatter(weight=100).propagate(CENTRE)["y"]
    assert same.std == pytest.approx(fit.with_scatter(weight=1).propagate(CENTRE)["y"].std)
    assert scaled.propagate(CENTRE)["y"].std == pytest.approx(fit.propagate(CENTRE)["y"].std)


def test_a_feature_error_passes_through_the_steps(line):
    estimate = line[1].propagate({**CENTRE, "x0": Normal(0.5, 0.1)})["y"]
    variances = estimate.budget().variances
    draws = np.full((50_000, 3), 0.5)
    draws[:, 0] = np.random.default_rng(0).normal(0.5, 0.1, len(draws))
    assert variances["x0"] ** 0.5 == pytest.approx(1, abs=0.15)
    sampled = line[0].predict(draws).var()
    assert variances["x0"] + variances["y steps"] == pytest.approx(sampled, rel=0.05)
    assert estimate.value == line[0].predict([[0.5] * 3])[0]
    assert "training features" in str(estimate.budget())


def test_far_outside_the_training_range_warns(line):
    with pytest.warns(ExtrapolationWarning, match="x0"):
        line[1].propagate({**CENTRE, "x0": 10})


@pytest.mark.parametrize("correlation", [-0.8, 0.0, 0.95, 1.0])
def test_correlated_features_match_sampling(plane, correlation):
    forest, fit = plane
    pair = Correlated({"x0": Normal(0.5, 0.1), "x1": Normal(0.5, 0.1)}, correlation)
    estimate = Model(fit, pair, x2=0.5).propagate()["y"]
    variances = estimate.budget().variances
    covariance = 0.01 * np.array([[1, correlation, 0], [correlation, 1, 0], [0, 0, 0]])
    draws = np.random.default_rng(0).multivariate_normal([0.5] * 3, covariance, 20_000)
    found = variances["x0, x1"] + variances["y steps"]
    assert found**0.5 == pytest.approx(forest.predict(draws).std(), rel=0.1)


def test_features_from_other_nodes_keep_their_shared_source(plane):
    model = Model(plane[1], "x0 = t/1000", "x1 = 1 - t/1000", t=Normal(500, 100), x2=0.5)
    estimate = model.propagate()["y"]
    assert estimate.sensitivity("t") == pytest.approx(0.02, rel=0.1)
    assert estimate.budget().variances["t"] == pytest.approx(4, rel=0.2)


def test_features_that_move_as_one_have_their_own_sensitivities(line):
    estimate = Model(line[1], "x0 = t", "x1 = t", t=Normal(0.5, 0.1), x2=0.5).propagate()["y"]
    assert estimate.sensitivity("x0") == pytest.approx(10, abs=1.5)
    assert estimate.sensitivity("x1") == pytest.approx(0, abs=1.5)


def test_rows_with_exact_features_gain_nothing_and_no_row_depends_on_others(line):
    fit, x0, std = line[1], np.array([0.4, 0.5, np.nan, 0.6]), np.array([0, 0.1, 0.1, 0.05])
    with pytest.warns(UserWarning, match="1 of"):
        together = fit.propagate({**CENTRE, "x0": Normal(x0, std)})["y"].var
    assert together[0] == pytest.approx(fit.propagate({**CENTRE, "x0": 0.4})["y"].var, rel=1e-12)
    assert np.isnan(together[2])
    alone = fit.propagate({**CENTRE, "x0": Normal(0.6, 0.05)})["y"].var
    assert together[3] == pytest.approx(alone, rel=1e-12)


@pytest.mark.parametrize(
    ("kind", "other"), [("epistemic", "aleatoric"), ("aleatoric", "epistemic")]
)
def test_what_the_slope_misses_has_the_kind_of_the_feature_behind_it(kind, other):
    fit = trained(*simulate(400, 0, lambda X: 50 * (X[:, 0] - 0.5) ** 2, noise=0.05))[1]
    features = {"x0": Normal(0.5, 0.15, kind=kind), "x1": Normal(0.5, 0.15, kind=other)}
    variances = fit.propagate({**CENTRE, **features}, check=False)["y"].budget().variances
    # The variance of 50·x² at 0 ± 0.15.
    assert variances[f"y {kind} steps"] == pytest.approx(2 * (50 * 0.15**2) ** 2, rel=0.25)
    assert variances[f"y {other} steps"] < 0.05 * variances[f"y {kind} steps"]


def test_steps_of_a_feature_that_rows_share_do_not_average_out(line):
    data = {"x0": Normal(0.5, 0.1), "x1": np.linspace(0.49, 0.51, 50), "x2": 0.5}
    estimate = line[1].propagate(data)["y"]
    of_mean, of_rows = (e.budget().variances["y steps"] for e in (estimate.mean(), estimate))
    assert of_mean == pytest.approx(of_rows, rel=0.05)


def test_what_if_equals_declaring_the_smaller_error(line):
    wide, narrow = (line[1].propagate({**CENTRE, "x0": Normal(0.5, u)})["y"] for u in (0.1, 0.02))
    assert wide.what_if({"x0": 0.2}).var == pytest.approx(narrow.var, rel=1e-9)
    assert wide.what_if({"x0": 0}).var == pytest.approx(line[1].propagate(CENTRE)["y"].var)


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_the_sensitivity_to_an_exact_feature_is_its_local_trend_in_any_unit(scale):
    X, y = simulate(500, 0, lambda X: 10 * abs(X[:, 0] - 0.5), noise=0.1)
    fit = trained(X * scale, y, trees=30)[1]
    data = {"x0": np.array([0.25, 0.75]) * scale, "x1": 0.5 * scale, "x2": 0.5 * scale}
    estimate = fit.propagate(data)["y"]
    assert_allclose(estimate.sensitivity("x0") * scale, [-10, 10], rtol=0.1)
    assert_allclose(estimate.sensitivity("x1") * scale, 0, atol=0.5)


@pytest.mark.slow
def test_monte_carlo_walks_the_trees_and_omits_the_steps_line(line):
    data = {**CENTRE, "x0": Normal(0.5, 0.1)}
    linear = line[1].propagate(data)["y"]
    drawn = line[1].propagate(data, method="montecarlo", samples=20_000)["y"]
    assert drawn.std == pytest.approx(linear.std, rel=0.1)
    assert not drawn.budget().variances.get("y steps")


def test_the_summary_ranks_importances_with_their_spread(line):
    forest, fit = line
    table = fit.summary().to_frame()
    assert table.index[0] == "x0"
    each = np.array([tree.feature_importances_ for tree in forest.estimators_])
    assert_allclose(table.sort_index()["value"], forest.feature_importances_)
    assert_allclose(table.sort_index()["std"], each.std(axis=0, ddof=1))
