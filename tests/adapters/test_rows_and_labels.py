"""Scatter that varies, rows far from the data, unequal labels, and logistic regression."""

import pickle

import numpy as np
import pandas
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV
from sklearn.neighbors import KNeighborsRegressor

from symprop import ExtrapolationWarning, FitWarning, Model, load
from symprop.adapters import from_sklearn


def lines(rows, seed, noise):
    rng = np.random.default_rng(seed)
    X = pandas.DataFrame(rng.uniform(size=(rows, 2)), columns=["u", "v"])
    return X, (1 + 3 * X.u - X.v + noise(X, rng)).rename("y")


def fanning(X, rng):
    return rng.normal(0, 0.1 + X.v**2)


def process():
    kernel = kernels.RBF(2) + kernels.WhiteKernel(0.2)
    return GaussianProcessRegressor(kernel, normalize_y=True, optimizer=None)


@pytest.mark.parametrize("make", [LinearRegression, process])
def test_varying_scatter_is_followed(make):
    (X, y), (new, observed) = lines(400, 0, fanning), lines(4000, 1, fanning)
    estimator = make().fit(X, y)
    shares = {}
    for scatter in ("constant", "varying", None):
        found = from_sklearn(estimator, X, y, scatter=scatter).propagate(new)["y"]
        shares[scatter] = observed.between(*found.interval(0.9))[new.v > 0.8].mean()
    assert shares["constant"] < 0.7 and min(shares["varying"], shares[None]) > 0.83


def test_varying_scatter_gives_the_coefficients_a_sandwich():
    X, y = lines(3000, 2, fanning)
    fit = from_sklearn(LinearRegression().fit(X, y), X, y, scatter="varying")
    design = sm.add_constant(X).to_numpy()
    solver = np.linalg.pinv(design)
    expected = np.sqrt(solver**2 @ (0.1 + X.v**2) ** 2)
    np.testing.assert_allclose(fit.summary().to_frame()["std"], expected, rtol=0.06)


def test_heavy_tails_change_the_shape_of_intervals():
    X, y = lines(2000, 3, lambda X, rng: rng.standard_t(3, len(X)))
    found = from_sklearn(LinearRegression().fit(X, y), X, y, scatter="varying").propagate(X[:50])[
        "y"
    ]
    for level in (0.5, 0.99):  # a normal shape is off by +53% and −24%
        low, high = found.interval(level)
        assert np.mean(high - low) / 2 == pytest.approx(stats.t(3).interval(level)[1], rel=0.15)


def test_a_gaussian_process_says_what_more_data_would_gain():
    X, y = lines(200, 4, lambda X, rng: rng.normal(0, 0.4, len(X)))
    half, whole = (from_sklearn(process().fit(X[:n], y[:n]), X[:n], y[:n]) for n in (100, 200))
    half, whole = (fit.with_scatter(std=0).propagate(X)["y"] for fit in (half, whole))
    (twice,) = [action for action in half.advice().actions if "twice" in action.action]
    assert twice.std == pytest.approx(np.sqrt(whole.var.mean()), rel=0.15)


def test_unusual_combinations_of_ordinary_values_are_found(tmp_path):
    rng = np.random.default_rng(5)
    table = pandas.DataFrame(
        rng.uniform(size=(500, 1)) + rng.normal(0, 0.04, (500, 3)), columns=list("abc")
    )
    X, new, y = table[:200], table[200:], table.a[:200].rename("y") + rng.normal(0, 0.1, 200)
    forest = RandomForestRegressor(30, random_state=0).fit(X, y)
    from_sklearn(forest, X, y).save(tmp_path / "forest")
    fit, crossed = load(tmp_path / "forest"), new.assign(b=1 - new.b)
    fit.propagate(new)
    assert fit.novel(new).mean() < 0.05 and fit.novel(crossed).mean() > 0.6
    assert fit.rename({"a": "z"}).novel({"z": 0.2, "b": 0.8, "c": 0.2})
    with pytest.warns(ExtrapolationWarning, match='far from the training.*variance="reference"'):
        fit.propagate(crossed)
    widening = from_sklearn(forest, X, y, variance="reference")
    with pytest.warns(ExtrapolationWarning, match="such rows.$"):
        assert (
            np.mean(widening.propagate(crossed)["y"].std > widening.propagate(new)["y"].std) > 0.6
        )


def test_unequal_labels_give_the_restricted_likelihood_and_a_sandwich():
    variances = np.geomspace(0.01, 25, 60)
    X, y = lines(60, 6, lambda X, rng: rng.normal(0, np.sqrt(0.25 + variances)))
    design = sm.add_constant(X).to_numpy()

    def cost(scatter):
        total = scatter + variances
        residuals = sm.WLS(y, design, 1 / total).fit().resid
        information = np.linalg.slogdet(design.T / total @ design)[1]
        return np.sum(np.log(total) + residuals**2 / total) + information

    scatter = optimize.minimize_scalar(cost, bounds=(0, 5)).x
    fit = from_sklearn(LinearRegression().fit(X, y), X, y, y_cov=variances)
    assert fit.propagate(X.iloc[0])["y"].aleatoric_var == pytest.approx(scatter, rel=1e-3)
    expected = np.sqrt(np.linalg.pinv(design) ** 2 @ (scatter + variances))
    np.testing.assert_allclose(fit.summary().to_frame()["std"], expected, rtol=1e-3)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearRegression(),
        RandomForestRegressor(40, min_samples_leaf=5, random_state=0),
        KNeighborsRegressor(10),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_one_poor_label_of_two_outputs_does_not_decide_the_scatter(estimator):
    def specimens(rows, seed):
        X, a = lines(rows, seed, lambda X, rng: rng.normal(0, 0.5, len(X)))
        noise = np.random.default_rng(seed + 9).normal(0, 0.3, rows)
        return X, pandas.DataFrame({"a": a, "b": a + X.v + noise})

    (X, Y), (new, true) = specimens(200, 7), specimens(1500, 8)
    covariances = np.tile(0.01 * np.array([[1, 0.999], [0.999, 1]]), (200, 1, 1))
    covariances[0] *= 2e4
    rng = np.random.default_rng(0)
    Y += np.array([rng.multivariate_normal([0, 0], each) for each in covariances])
    fit = from_sklearn(estimator.fit(X, Y), X, Y, y_cov=covariances)
    found = Model(fit, "d = b - a").propagate(new)
    for name, observed in (("a", true.a), ("d", true.b - true.a)):
        assert 0.85 < observed.between(*found[name].interval(0.9)).mean() < 0.96


def outcomes(rows):
    X, logit = lines(rows, 9, lambda X, rng: -2)
    passed = np.random.default_rng(1).random(rows) < special.expit(logit)
    return X, pandas.Series(np.where(passed, "yes", "no"), name="p")


def test_logistic_regression_equals_statsmodels(tmp_path):
    X, y = outcomes(300)
    estimator = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(X, y)
    from_sklearn(estimator, X, y).save(tmp_path / "model")
    fit, peer = load(tmp_path / "model"), sm.Logit(y == "yes", sm.add_constant(X)).fit(disp=0)
    np.testing.assert_allclose(fit.summary().to_frame()["std"], peer.bse, rtol=1e-6)
    found, expected = fit.propagate(X[:5], check=False), peer.get_prediction(sm.add_constant(X)[:5])
    assert fit.outputs == ("p",) and not found["p_logit"].aleatoric_var.any()
    np.testing.assert_allclose(found["p"].value, estimator.predict_proba(X[:5])[:, 1])
    np.testing.assert_allclose(found["p"].std, expected.se, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("estimator", "penalty"),
    [
        (LogisticRegression(), 1),
        (LogisticRegression(C=5), 0.2),
        (LogisticRegressionCV(Cs=[5]), 0.2),
    ],
)
def test_a_logistic_penalty_is_a_prior(estimator, penalty):
    X, y = outcomes(300)
    estimator.fit(X, y)
    design, chances = sm.add_constant(X).to_numpy(), estimator.predict_proba(X).prod(axis=1)
    information = design.T * chances @ design + np.diag([0, penalty, penalty])
    found = from_sklearn(estimator, X, y).summary().to_frame()["std"]
    np.testing.assert_allclose(found, np.linalg.inv(information).diagonal() ** 0.5)


def test_the_bias_of_a_logistic_penalty_reaches_the_error():
    X, y = outcomes(300)
    estimator = LogisticRegression(C=0.03).fit(X, y)
    plain = sm.Logit(y == estimator.classes_[1], sm.add_constant(X)).fit(disp=0)
    own = np.append(estimator.intercept_, estimator.coef_)
    found = from_sklearn(estimator, X, y).summary().to_frame()
    np.testing.assert_allclose(found["value"], own)
    np.testing.assert_allclose(found["std"], np.hypot(plain.bse, plain.params - own), rtol=1e-5)


def test_a_logistic_penalty_on_separated_classes_is_warned_of():
    X, _ = outcomes(300)
    y = X.iloc[:, 0].rename("y") > X.iloc[:, 0].median()
    with pytest.warns(FitWarning, match="Raise C"):
        from_sklearn(LogisticRegression(C=0.03).fit(X, y), X, y)


def test_a_probability_near_one_has_a_variance():
    X = np.random.default_rng(0).normal(size=(100, 1))
    y = 6 * X[:, 0] + np.random.default_rng(1).logistic(size=100) > 0
    fit = from_sklearn(LogisticRegression(C=100).fit(X, y), X, y)
    assert (fit.propagate(X)["y"].std < 0.5).all()


def test_coverage_counts_specimens_and_not_their_rows():
    X, y = lines(5000, 10, lambda X, rng: rng.normal(0, 1, len(X)))
    fit, rng = from_sklearn(LinearRegression().fit(X, y), X, y), np.random.default_rng(0)
    specimens = np.repeat(np.arange(40), 12)
    found = fit.propagate(X.iloc[specimens].assign(id=specimens), groups="id")["y"]

    def marked(spread):
        observed = found.value + rng.normal(0, spread, 40)[specimens]
        return "too " in str(found.coverage(observed))

    assert found.coverage(found.value).standard_error[3] == pytest.approx(0.3 / 40**0.5)
    assert sum(marked(1) for _ in range(60)) <= 4 and marked(3)


def test_a_forest_of_many_outputs_keeps_no_covariance_for_each_leaf(monkeypatch):
    X, y = lines(60, 11, fanning)
    Y = y.to_numpy()[:, None] + np.random.default_rng(0).normal(size=(60, 12))
    forest = RandomForestRegressor(30, random_state=0).fit(X, Y)
    wide = from_sklearn(forest, X, Y)
    monkeypatch.setattr("symprop.adapters.forests.calibration.WIDE_FROM", 100)
    plain = from_sklearn(forest, X, Y)
    found, expected = (fit.propagate(X[:5]).to_frame() for fit in (wide, plain))
    pandas.testing.assert_frame_equal(found, expected, rtol=1e-6)
    assert len(pickle.dumps(wide)) < len(pickle.dumps(plain)) / 2
