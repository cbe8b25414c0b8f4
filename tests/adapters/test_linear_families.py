"""The penalised, Bayesian, robust and generalised linear models against outside answers."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from symprop import FitWarning, Normal, SympropError
from symprop.adapters import from_sklearn
from tests.shorthand import needs

# Much of this data is not what the model assumes, so that its residuals differ in size.
pytestmark = pytest.mark.filterwarnings("ignore:The scatter of")


def adapted(estimator, X, y, weights=None, **options):
    estimator = clone(estimator).fit(
        X, y, **({} if weights is None else {"sample_weight": weights})
    )
    fit = from_sklearn(estimator, X, y, sample_weight=weights, **options)
    return estimator, fit if weights is None else fit.with_scatter(weight=1)


def columns(X):
    return {f"x{place}": column for place, column in enumerate(X.T)}


def between_rows(X):
    """Points inside the features' ranges, yet outside the span of the rows."""
    return np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (6, X.shape[1]))


def simulated(rows=50, features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) + 0.5
    return X, 12 + X[:, :2] @ [2, -1] + rng.normal(size=rows), rng.uniform(0.3, 3, rows)


@pytest.mark.parametrize("variance", [None, "sandwich"])
@pytest.mark.parametrize(
    ("features", "intercept", "weighted"), [(6, True, False), (6, False, True), (70, True, True)]
)
@pytest.mark.parametrize("estimator", [lm.Ridge(9), lm.Lasso(0.2), lm.ElasticNet(0.3)], ids=repr)
def test_penalties_follow_their_formulas(estimator, features, intercept, weighted, variance):
    X, y, w = simulated(features=features)
    w = w if weighted else np.ones(len(y))
    estimator = clone(estimator).set_params(fit_intercept=intercept)
    estimator, fit = adapted(
        estimator, X, y, w if weighted else None, variance=variance, scatter="constant"
    )
    share = getattr(estimator, "l1_ratio", 0)
    strength = estimator.alpha * (w.sum() if share else 1)
    l1, l2 = strength * share, strength * (1 - share)
    centre = intercept * np.average(X, axis=0, weights=w)
    G = (X - centre).T * w @ (X - centre)
    active = np.ix_(*[np.flatnonzero(estimator.coef_)] * 2)
    inverse = np.zeros_like(G)
    inverse[active] = np.linalg.inv((G + l2 * np.eye(features))[active])
    dof = len(y) - intercept - np.trace(G @ inverse)
    noise = w @ (y - estimator.predict(X)) ** 2 / dof
    posterior = np.linalg.inv(G + (l2 + l1**2 / (2 * noise)) * np.eye(features))
    covariance = noise * (inverse @ G @ inverse if variance else posterior)

    new = between_rows(X)
    found = fit.propagate(columns(new))["y"]
    expected = intercept * noise / w.sum() + (new - centre) @ covariance @ (new - centre).T
    assert_allclose(found.value, estimator.predict(new), rtol=1e-11)
    assert_allclose(found.epistemic_var, expected.diagonal(), rtol=1e-9)
    assert_allclose(found.cov(), expected + noise * np.eye(len(new)), rtol=1e-8)
    assert fit.dof == pytest.approx(dof)
    stds = fit.summary().to_frame()["std"].iloc[int(intercept) :]
    assert_allclose(stds, np.sqrt(covariance.diagonal()), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(
    ("searched", "fixed"),
    [
        (lm.RidgeCV(), lm.Ridge),
        (lm.LassoCV(cv=2), lm.Lasso),
        (lm.ElasticNetCV(l1_ratio=[0.5], cv=2), lm.ElasticNet),
        (lm.MultiTaskLassoCV(cv=2), lm.MultiTaskLasso),
        (lm.MultiTaskElasticNetCV(cv=2), lm.MultiTaskElasticNet),
    ],
    ids=repr,
)
def test_a_cross_validated_form_equals_the_plain_one_at_its_alpha(searched, fixed):
    X, y, w = simulated()
    y = np.column_stack([y, y + w]) if "MultiTask" in repr(searched) else y
    searched, fit = adapted(searched, X, y)
    expected = adapted(fixed(alpha=searched.alpha_), X, y)[1].summary().to_frame()
    assert_allclose(fit.summary().to_frame(), expected, rtol=1e-7)


@pytest.mark.parametrize("variance", [None, "sandwich"])
@pytest.mark.parametrize("estimator", [lm.Lasso(0.2), lm.Ridge(np.array([1.0, 30]))], ids=repr)
def test_each_output_has_the_errors_of_its_own_fit(estimator, variance):
    X, y, w = simulated()
    Y = np.column_stack([y, 3 * y + w])
    both = adapted(estimator, X, Y, variance=variance)[1].propagate(columns(X))
    for output, alpha in enumerate(np.broadcast_to(estimator.alpha, 2)):
        alone = adapted(type(estimator)(alpha), X, Y[:, output], variance=variance)[1]
        expected = alone.propagate(columns(X))["y"]
        assert_allclose(both[f"y{output}"].std, expected.std, rtol=1e-9)
        assert both[f"y{output}"].mean().std == pytest.approx(expected.mean().std, rel=1e-9)
    assert (both.corr("y0", "y1") > 0.8).all()


def test_one_task_of_the_multi_task_form_is_the_plain_form():
    X, y, _ = simulated()
    multi = adapted(lm.MultiTaskElasticNet(0.2, tol=1e-12), X, y[:, None])[1]
    plain = adapted(lm.ElasticNet(0.2, tol=1e-12), X, y)[1]
    assert_allclose(multi.summary().to_frame(), plain.summary().to_frame(), rtol=1e-6)


def test_multi_task_parameters_count_how_fitted_values_follow_the_targets():
    """Stein's degrees of freedom, by refitting with each target nudged."""
    X, y, _ = simulated(rows=20)
    Y = np.column_stack([y, simulated(rows=20, seed=1)[1]])
    estimator, fit = adapted(lm.MultiTaskLasso(0.4, tol=1e-14), X, Y)
    followed = np.zeros(Y.shape)
    for place in np.ndindex(Y.shape):
        nudged = Y.copy()
        nudged[place] += 1e-4
        moved = clone(estimator).fit(X, nudged).predict(X) - estimator.predict(X)
        followed[place] = moved[place] / 1e-4
    assert 20 - fit.dof == pytest.approx(followed.sum(axis=0).max(), rel=0.03)


def test_ridge_without_a_penalty_is_least_squares():
    X, y, _ = simulated()
    table = adapted(lm.Ridge(0), X, y)[1].summary().to_frame()
    assert_allclose(table["std"], sm.OLS(y, sm.add_constant(X)).fit().bse, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [lm.RidgeCV(), lm.Lasso(0.1), lm.ElasticNet(0.1), lm.BayesianRidge()], ids=repr
)
def test_prediction_intervals_cover_within_three_points(estimator):
    covered = []
    for seed in range(40):
        X, y, _ = simulated(rows=400, features=10, seed=seed)
        inside = ((X[:80].min(axis=0) < X) & (X[:80].max(axis=0) > X)).all(axis=1)
        inside[:80] = False
        found = adapted(estimator, X[:80], y[:80])[1].propagate(columns(X[inside]), check=False)
        ends = [found["y"].interval(level) for level in (0.9, 0.95)]
        covered.append([np.mean((low < y[inside]) & (y[inside] < high)) for low, high in ends])
    assert np.mean(covered, axis=0) == pytest.approx([0.9, 0.95], abs=0.03)


def test_bayesian_ridge_adds_the_intercept_to_its_own_posterior():
    X, y, _ = simulated()
    estimator, fit = adapted(lm.BayesianRidge(), X, y)
    centred = X - X.mean(axis=0)
    own = np.einsum("ij,jk,ik->i", centred, estimator.sigma_, centred)
    found = fit.propagate(columns(X))["y"]
    assert_allclose(found.epistemic_var, own + 1 / (estimator.alpha_ * len(y)), rtol=1e-9)
    assert_allclose(found.aleatoric_var, 1 / estimator.alpha_)


@needs("scikit-learn", "1.8", "its weighted fit gives errors 0.2% from statsmodels'")
def test_bayesian_ridge_takes_weights_as_precisions():
    X, y, w = simulated(rows=200)
    fit = adapted(lm.BayesianRidge(), X, y, 100 * w)[1]
    peer = sm.WLS(y, sm.add_constant(X), 100 * w).fit()
    assert_allclose(fit.summary().to_frame()["std"], peer.bse, rtol=1e-3)


def test_bayesian_ridge_measures_its_noise_when_its_prior_swamps_small_targets():
    X, y, _ = simulated()
    estimator = lm.BayesianRidge().fit(X, 1e-5 * y)
    errors = 1e-5 * y - estimator.predict(X)
    assert from_sklearn(estimator, X, 1e-5 * y).sigma == pytest.approx(errors.std(), rel=0.1)


def with_outliers(rng, rows):
    return rng.normal(size=rows) * np.where(rng.random(rows) < 0.1, 15, 1)


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_huber_errors_match_the_spread_under_refitting(weighted):
    X, _, w = simulated(rows=150, features=2)
    rng, values, stds = np.random.default_rng(1), [], []
    for _ in range(200):
        y = X @ [2, -1] + with_outliers(rng, len(X)) / np.sqrt(w if weighted else 1)
        rows = adapted(lm.HuberRegressor(), X, y, w if weighted else None)[1].summary().rows
        values.append([row.value for row in rows])
        stds.append([row.std for row in rows])
    # The spread of 200 values is itself uncertain by 5%.
    assert_allclose(np.mean(stds, axis=0), np.std(values, axis=0), rtol=0.15)


def test_huber_errors_equal_those_of_statsmodels_at_the_same_threshold():
    X, _, _ = simulated(rows=300)
    y = X[:, 0] + with_outliers(np.random.default_rng(2), 300)
    estimator, fit = adapted(lm.HuberRegressor(alpha=0, tol=1e-9), X, y)
    peer = sm.RLM(y, sm.add_constant(X), sm.robust.norms.HuberT(estimator.epsilon))
    peer = peer.fit(scale_est=lambda *_: estimator.scale_)
    assert_allclose(fit.summary().to_frame()["std"], peer.bse, rtol=1e-3)


def test_the_bias_of_a_strong_huber_penalty_reaches_the_error():
    X, y, _ = simulated()
    estimator, fit = adapted(lm.HuberRegressor(alpha=20), X, y)
    scale = lm.HuberRegressor(alpha=0).fit(X, y).scale_
    plain = sm.RLM(y, sm.add_constant(X), sm.robust.norms.HuberT(estimator.epsilon))
    plain = plain.fit(scale_est=lambda *_: scale)
    gaps = np.asarray(plain.params)[1:] - estimator.coef_
    found = fit.summary().to_frame()[1:]
    assert_allclose(found["value"], estimator.coef_)
    assert_allclose(found["std"], np.hypot(gaps, np.asarray(plain.bse)[1:]), rtol=0.01)


LOG, EXACT = sm.families.links.Log(), {"alpha": 0, "solver": "newton-cholesky", "tol": 1e-12}
GLMS = [
    (lm.PoissonRegressor(**EXACT), sm.families.Poisson()),
    (lm.GammaRegressor(**EXACT), sm.families.Gamma(LOG)),
    (lm.TweedieRegressor(power=1.5, **EXACT), sm.families.Tweedie(LOG, 1.5)),
    (lm.TweedieRegressor(power=0, **EXACT), sm.families.Gaussian()),
    (lm.TweedieRegressor(power=0, link="log", **EXACT), sm.families.Gaussian(LOG)),
]


def counts(weighted=False):
    X, _, w = simulated(rows=300, features=2)
    w = w if weighted else np.ones(len(X))
    return X, np.random.default_rng(3).poisson(w * np.exp(3.5 + X @ [0.3, -0.2])) / w, w


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("estimator", "family"), GLMS, ids=lambda item: type(item).__name__)
def test_generalised_linear_errors_equal_statsmodels(estimator, family, weighted):
    X, y, w = counts(weighted)
    estimator, fit = adapted(estimator, X, y, w if weighted else None)
    peer = sm.GLM(y, sm.add_constant(X), family, var_weights=w).fit(tol=1e-13)
    assert_allclose(fit.summary().to_frame()["std"], peer.bse, rtol=1e-6)
    found = fit.propagate(columns(X))["y"]
    assert_allclose(found.value, estimator.predict(X), rtol=1e-12)
    assert_allclose(found.epistemic_var, peer.get_prediction().var_pred_mean, rtol=1e-6)
    assert_allclose(found.aleatoric_var, peer.scale * family.variance(peer.mu), rtol=1e-6)


def test_a_feature_error_passes_through_the_link():
    X, y, _ = counts()
    estimator, fit = adapted(lm.PoissonRegressor(), X, y)
    found = fit.propagate({"x0": Normal(1, 0.01), "x1": 0})["y"]
    mean = estimator.predict([[1, 0]])[0]
    assert found.sensitivity("x0") == pytest.approx(mean * estimator.coef_[0], rel=1e-12)
    formula = fit.expression("y")
    at = {symbol: int(symbol.name == "x0") for symbol in formula.free_symbols}
    assert float(formula.subs(at)) == pytest.approx(mean)


def test_a_penalised_gaussian_glm_is_ridge():
    X, y, w = simulated()
    glm = adapted(lm.TweedieRegressor(alpha=0.2, solver="newton-cholesky"), X, y, w)[1]
    ridge = adapted(lm.Ridge(0.2 * w.sum()), X, y, w)[1]
    assert_allclose(glm.summary().to_frame(), ridge.summary().to_frame(), rtol=1e-8)


def test_overdispersed_counts_get_wider_errors_and_a_warning():
    X, y, _ = counts()
    y = stats.nbinom.rvs(5, 5 / (5 + y), random_state=4)
    with pytest.warns(FitWarning, match="times the variance of Poisson counts"):
        estimator, default = adapted(lm.PoissonRegressor(**EXACT), X, y)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson())
    for fit, scale in [
        (default, "X2"),
        (from_sklearn(estimator, X, y, variance="pearson"), "X2"),
        (from_sklearn(estimator, X, y, variance="poisson"), 1.0),
    ]:
        assert_allclose(fit.summary().to_frame()["std"], peer.fit(scale=scale).bse, rtol=1e-6)


CONVERGED = [
    lm.LinearRegression(),
    lm.LinearRegression(fit_intercept=False),
    *(lm.Ridge(solver=solver, random_state=0) for solver in ("auto", "lsqr", "sparse_cg", "sag")),
    lm.Ridge(positive=True),
    lm.Lasso(0.1),
    lm.ElasticNet(0.1, positive=True),
    lm.BayesianRidge(),
    lm.HuberRegressor(),
    lm.GammaRegressor(alpha=0.01),
    lm.TweedieRegressor(power=1.5),
]


@pytest.mark.parametrize("estimator", CONVERGED, ids=repr)
def test_data_other_than_the_training_data_is_refused(estimator):
    X, y, w = simulated()
    estimator = adapted(estimator, X, y, w)[0]
    for wrong in [(X, y[::-1], w), (X, y, None), (X[:, ::-1], y, w), (X[:30], y[:30], w[:30])]:
        with pytest.raises(SympropError, match="sample_weight"):
            from_sklearn(estimator, *wrong[:2], sample_weight=wrong[2])
    with pytest.raises(SympropError, match="variance='jackknife'"):
        from_sklearn(estimator, X, y, sample_weight=w, variance="jackknife")


@pytest.mark.parametrize("estimator", CONVERGED, ids=repr)
def test_single_precision_is_no_mismatch(estimator):
    X, y, _ = (part.astype(np.float32) for part in simulated())
    estimator, fit = adapted(estimator, X, y)
    assert_allclose(fit.propagate(columns(X))["y"].value, estimator.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        lm.Lasso(0.01, max_iter=1),
        lm.ElasticNet(0.01, tol=0.5),
        lm.Ridge(solver="lsqr", max_iter=1),
        lm.Ridge(solver="sparse_cg", max_iter=1),
        lm.Ridge(solver="saga", max_iter=1, random_state=0),
        lm.HuberRegressor(max_iter=3),
        lm.GammaRegressor(alpha=0, max_iter=1),
    ],
    ids=repr,
)
def test_a_solver_that_stopped_far_short_is_warned_of_but_not_refused(estimator):
    X, y, _ = simulated(rows=1000)
    X[:, 1:] += 2 * X[:, :1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        estimator = clone(estimator).fit(X, y)
    with pytest.warns(FitWarning, match="short of the best fit"):
        from_sklearn(estimator, X, y)
