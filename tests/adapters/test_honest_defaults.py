"""With no option, errors agree with a known truth, and ignore what should not matter."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model as lm
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from symprop import Model, Normal, SympropError, load
from symprop.adapters import from_sklearn
from symprop.errors import collected_warnings

pytestmark = pytest.mark.filterwarnings("ignore::symprop.ExtrapolationWarning")


def adapted(estimator, X, y, **options):
    return from_sklearn(estimator.fit(X, y), X, y, **options)


def at(model, X, name="y"):
    return model.propagate(dict(zip(model.inputs, np.transpose(X), strict=True)), check=False)[name]


def share_held(estimate, values, kind="total"):
    low, high = estimate.interval(0.9, kind=kind)
    return np.mean((low <= values) & (values <= high))


FAMILIES = {
    "least squares": lm.LinearRegression,
    "ridge": lambda: lm.Ridge(0.01),
    "lasso": lambda: lm.LassoCV(cv=3, tol=1e-8),
    "Huber": lambda: lm.HuberRegressor(alpha=0, tol=1e-9),
    "Bayesian": lm.BayesianRidge,
    "gamma": lambda: lm.GammaRegressor(alpha=0, solver="newton-cholesky"),
    "boosting": lambda: GradientBoostingRegressor(n_estimators=10, random_state=0),
    "forest": lambda: RandomForestRegressor(25, min_samples_leaf=3, random_state=0),
    "process": lambda: GaussianProcessRegressor(
        kernels.RBF() + kernels.WhiteKernel(0.1), normalize_y=True, optimizer=None
    ),
    "reference": KNeighborsRegressor,
}


@pytest.mark.parametrize("family", FAMILIES)
@given(seed=st.integers(0, 1000), has_groups=st.booleans())
@settings(max_examples=2, deadline=None, derandomize=True)
@pytest.mark.filterwarnings("ignore::symprop.FitWarning")
def test_what_should_not_matter_changes_nothing(family, seed, has_groups):
    rng = np.random.default_rng(seed)
    X, groups = pd.DataFrame(rng.uniform(size=(60, 2)), columns=["a", "b"]), np.arange(60) // 3
    y = (2 + 3 * X.a + X.b + rng.normal(0, 0.2, 20)[groups] + rng.normal(0, 0.2, 60)).rename("y")

    def stds(X, y, scale=None, **options):
        weights = {"sample_weight": scale * (1 + X.a)} if scale else {}
        estimator = FAMILIES[family]().fit(X, y, **weights)
        model = from_sklearn(
            estimator, X, y, groups=groups if has_groups else None, **weights, **options
        )
        return model.propagate(X[:5] * 0.9)["y"].std

    expected = stds(X, y)
    assert_allclose(stds(X, y, y_cov=1e-11 * rng.lognormal(size=60)), expected, rtol=0.01)
    assert_allclose(stds(X, 1024 * y), 1024 * expected, rtol=0.01)
    if family not in ("process", "reference", "Bayesian"):  # which take no weights, or count them
        assert_allclose(stds(X, y, scale=4), stds(X, y, scale=1), rtol=0.01)
    if family not in ("forest", "boosting"):  # whose trees draw their columns by position
        assert_allclose(stds(X[["b", "a"]], y), expected, rtol=0.01)


@pytest.mark.slow
def test_fingerprints_are_not_overfitted():
    rng = np.random.default_rng(0)
    X = (rng.random((700, 300)) < 0.04) * 1.0
    y = X @ rng.normal(0, 0.3, 300) + rng.normal(0, 0.5, 700)
    model = adapted(KNeighborsRegressor(), X[:200], y[:200])
    assert 0.85 <= share_held(at(model, X[200:]), y[200:]) <= 0.95


def test_a_selector_finds_no_signal_in_noise():
    rng = np.random.default_rng(0)
    pipeline = make_pipeline(SelectKBest(f_regression, k=15), lm.LinearRegression())
    model = adapted(pipeline, rng.normal(size=(50, 200)), rng.normal(size=50))
    assert 0.85 <= share_held(at(model, rng.normal(size=(500, 200))), rng.normal(size=500)) <= 0.98


def test_a_forests_bias_is_epistemic():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(size=(2, 300, 4))

    def truth(X):
        return 10 * np.sin(3 * X[:, 0] * X[:, 1]) + 10 * X[:, 2] + 5 * X[:, 3]

    forest = RandomForestRegressor(40, random_state=0)
    found = at(adapted(forest, X, truth(X) + rng.normal(size=300)), new)
    assert 0.85 <= share_held(found, truth(new), "epistemic") <= 0.98
    assert found.aleatoric_var.mean() ** 0.5 == pytest.approx(1, rel=0.25)
    highest = np.argsort(found.value)[-60:]  # which it draws towards the mean
    assert share_held(found[highest].mean(), truth(new)[highest].mean(), "epistemic")


def test_the_bias_of_a_default_penalty_reaches_the_error():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(size=(200, 1)), np.array([[0.05], [0.95]])
    for estimator, y, truth in (
        (lm.Lasso(), rng.normal(3 * X[:, 0], 0.3), 3 * new[:, 0]),
        (
            lm.PoissonRegressor(),
            rng.poisson(np.exp(0.5 + 1.5 * X[:, 0])),
            np.exp(0.5 + 1.5 * new[:, 0]),
        ),
    ):
        found = at(adapted(estimator, X, y), new)
        assert_allclose(found.value, estimator.predict(new))
        assert_allclose(found.epistemic_var**0.5, abs(found.value - truth), rtol=0.35)


def test_a_gamma_and_a_count_have_their_own_shape():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2000, 1))
    found = at(adapted(lm.GammaRegressor(alpha=0), X, rng.gamma(2, 0.5, 2000)), [0.5])
    assert_allclose(found.interval(0.9), stats.gamma(2, scale=0.5).interval(0.9), rtol=0.1)
    found = at(adapted(lm.PoissonRegressor(alpha=0), X, rng.poisson(0.3, 2000)), [0.5])
    assert found.probability(above=2.5) == pytest.approx(stats.poisson.sf(2, found.value), rel=0.3)


@pytest.mark.parametrize(
    "estimator",
    [
        lm.PoissonRegressor(alpha=0),
        lm.TweedieRegressor(power=1.5, alpha=0),
        HistGradientBoostingRegressor(loss="poisson", max_iter=20),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_counts_are_never_negative(estimator, tmp_path):
    rng = np.random.default_rng(0)
    X, new = rng.uniform(size=(2, 300, 1))
    y, observed = (rng.poisson(np.exp(5 * rows[:, 0] - 3)) for rows in (X, new))
    adapted(estimator, X, y).save(tmp_path / "counts.symprop")
    found = at(load(tmp_path / "counts.symprop"), new)
    for estimate in (found, 2 * found[:20], found[int(new.argmin())]):
        assert np.min(estimate.interval(0.99)[0]) == np.min(estimate.quantile(0.001)) == 0
        assert np.max(estimate.probability(below=0)) == 0
    assert share_held(found, observed) > 0.85
    assert (found - 1).interval()[0].min() < 0


def test_few_rows_cannot_show_that_labels_leave_no_scatter():
    rng, held = np.random.default_rng(0), []
    for _ in range(40):
        X = rng.uniform(size=(40, 1))
        y = X[:, 0] + rng.normal(0, 0.3, 40) + rng.normal(size=40)
        with collected_warnings():
            ends = at(adapted(lm.LinearRegression(), X, y, y_cov=1.0), [0.5]).interval()
        held.append(np.diff(stats.norm(0.5, 0.3).cdf(ends)))
    assert np.mean(held) > 0.92


def test_models_are_joined_on_the_few_rows_that_they_share():
    rng = np.random.default_rng(0)
    X, shared = pd.DataFrame(rng.uniform(size=(400, 2)), columns=["a", "b"]), rng.normal(size=400)
    p, q = X.a + shared, X.b + 0.95 * shared + 0.31 * rng.normal(size=400)
    P = adapted(lm.LinearRegression(), X[:200], p[:200], outputs="p")
    Q = adapted(lm.LinearRegression(), X[140:], q[140:], outputs="q")
    found = Model(P, Q, "total = p + q; d = p - q").propagate({"a": 0.5, "b": 0.5})
    assert_allclose([found["total"].std, found["d"].std], [1.97, 0.31], rtol=0.3)


def test_an_array_of_the_features_serves_as_data():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(30, 2))
    line = lm.LinearRegression().fit(X, X @ [1, 5] + rng.normal(0, 0.1, 30))
    model = from_sklearn(line, X, line.predict(X), features=["z", "a"])
    assert_allclose(Model("w = 2*y + 0*a", model).propagate(X)["w"].value, 2 * line.predict(X))
    with pytest.raises(SympropError, match="trained on 2"):
        model.propagate(X[:, :1])
    with pytest.raises(SympropError, match="no column names"):
        Model(model, "w = y*t").propagate(X)


def test_an_imputed_feature_has_the_spread_of_its_training_values():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = 3 * X[:, 0] + X[:, 1] + rng.normal(0, 0.3, 300)
    model = adapted(make_pipeline(SimpleImputer(), lm.LinearRegression()), X, y)
    found = model.propagate({"x0": [np.nan, 0, np.nan], "x1": [0, 0, 1]})["y"]
    assert_allclose(found.std, [3, 0.3, 3], rtol=0.15)
    assert (found[0] - found[2]).std == pytest.approx(3 * 2**0.5, rel=0.15)
    assert "y gaps" in str(found.budget())
    both = model.propagate({"x0": np.nan, "x1": Normal(0, 4)})["y"]
    assert both.std == pytest.approx(5, rel=0.15)
