"""What holds for every family of estimators. A new family adds one row to `FAMILIES`."""

import pickle
from functools import cache

import dask.dataframe
import numpy as np
import pandas
import pytest
import sympy
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.svm import SVR
from sympy.core.function import AppliedUndef

from symprop import ExtrapolationWarning, FitWarning, Model, Normal, SympropError, load
from symprop.adapters import NonlinearRegressor, from_sklearn

rng = np.random.default_rng(0)
TABLE = pandas.DataFrame(rng.uniform(size=(190, 2)), columns=["u", "v"])
TARGET = (5 + 4 * TABLE.u - TABLE.v + rng.normal(0, 0.3, len(TABLE))).rename("s")
X, y, NEW = TABLE[:120], TARGET[:120], 0.1 + 0.8 * TABLE[180:]
HOLDOUT = {"holdout": (TABLE[120:180], TARGET[120:180])}
TREES = {"n_estimators": 40, "random_state": 0}
LINE = "s = a + b*{} + c*{}", {"a": 1, "b": 1, "c": 1}

FAMILIES = {
    "least squares": (linear_model.LinearRegression(), {}),
    "ridge": (linear_model.Ridge(0.1), {}),
    "lasso": (linear_model.Lasso(0.002), {}),
    "bayesian ridge": (linear_model.BayesianRidge(), {}),
    "huber": (linear_model.HuberRegressor(), {}),
    "gamma": (linear_model.GammaRegressor(alpha=0, solver="newton-cholesky"), {}),
    "splines": (make_pipeline(SplineTransformer(3), linear_model.LinearRegression()), {}),
    "log target": (
        TransformedTargetRegressor(linear_model.Ridge(0.1), func=np.log, inverse_func=np.exp),
        {"scatter": "constant"},
    ),
    "forest": (ensemble.RandomForestRegressor(**TREES), {}),
    "process": (
        GaussianProcessRegressor(
            kernels.RBF() + kernels.WhiteKernel(0.06), normalize_y=True, optimizer=None
        ),
        {},
    ),
    "holdout": (ensemble.GradientBoostingRegressor(**TREES), HOLDOUT),
    "smooth holdout": (make_pipeline(StandardScaler(), SVR()), HOLDOUT),
    "cv": (KNeighborsRegressor(), {"cv": 4}),
    "neighbours": (KNeighborsRegressor(), {"cv": 4, "variance": "marginal"}),
    "boosting": (ensemble.GradientBoostingRegressor(**TREES), {}),
    "network": (
        MLPRegressor(
            hidden_layer_sizes=4, activation="tanh", solver="lbfgs", tol=2e-3, random_state=0
        ),
        {},
    ),
    "line with cv": (linear_model.LinearRegression(), {"cv": 4}),
    "varying scatter": (linear_model.LinearRegression(), {"scatter": "varying"}),
    "formula": (NonlinearRegressor(LINE[0].format("u", "v"), LINE[1]), {}),
    "formula in a pipeline": (
        make_pipeline(StandardScaler(), NonlinearRegressor(LINE[0].format("x0", "x1"), LINE[1])),
        {},
    ),
}
# These keep an object of another library, which a file cannot hold.
UNSAVED = {"cv", "neighbours"}


@cache
def trained(family):
    return FAMILIES[family][0].fit(X, y)


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@cache
def adapted(family, **options):
    return from_sklearn(trained(family), X, y, **FAMILIES[family][1], **options)


def predicted(model, rows=NEW):
    return model.propagate(rows, check=False)["s"]


def test_value_equals_predict_and_variances_are_sound(family):
    found = predicted(adapted(family))
    np.testing.assert_allclose(found.value, trained(family).predict(NEW), rtol=1e-10)
    for part in (found.epistemic_var, found.aleatoric_var):
        assert np.isfinite(part).all() and (part > 0).all()
    assert 0.2 < found.std.mean() < 0.6  # the truth scatters by 0.3


def test_a_row_does_not_depend_on_its_batch(family):
    fit = adapted(family)
    together, alone = predicted(fit), predicted(fit, NEW.iloc[3])
    for figure in ("value", "epistemic_var", "aleatoric_var"):
        assert getattr(alone, figure) == pytest.approx(getattr(together, figure)[3], rel=1e-9)


def test_rows_share_the_error_of_the_fit(family):
    found = predicted(adapted(family))
    covariance = found.cov()
    assert found.sum().var == pytest.approx(covariance.sum(), rel=1e-7)
    assert found[:1].sum().var == pytest.approx(found.var[0], rel=1e-7)
    assert covariance.sum() > covariance.trace()


def test_the_estimator_is_unchanged(family):
    estimator = pickle.loads(pickle.dumps(trained(family)))
    before = pickle.dumps(estimator)
    fit = from_sklearn(estimator, X, y, **FAMILIES[family][1])
    found = predicted(fit).value
    assert pickle.dumps(estimator) == before
    estimator.fit(X, y + 1)
    np.testing.assert_array_equal(predicted(fit).value, found)


def test_a_pickled_copy_is_the_same_quantity(family):
    fit = adapted(family)
    original, copy = predicted(fit), predicted(pickle.loads(pickle.dumps(fit)))
    difference = Model("d = a - b", a=original, b=pickle.loads(pickle.dumps(copy)))
    assert difference.propagate(check=False)["d"].std == pytest.approx(0, abs=1e-7)


def test_an_uncertain_feature_is_never_dropped(family):
    fit = adapted(family).with_scatter(std=0)
    found = predicted(Model(fit, u=Normal(0.5, 0.15), v=0.5), None)
    assert found.aleatoric_var == 0
    assert found.budget().variances["u"] ** 0.5 == pytest.approx(4 * 0.15, rel=0.3)


@pytest.mark.slow
def test_label_errors_come_out_of_the_scatter(family):
    whole, less = (predicted(adapted(family, y_cov=stated)) for stated in (None, 0.03))
    assert np.mean(whole.aleatoric_var - less.aleatoric_var) == pytest.approx(0.03, rel=0.25)
    np.testing.assert_allclose(less.epistemic_var, whole.epistemic_var)
    with pytest.warns(FitWarning, match="all the scatter"):
        bare = adapted(family, y_cov=10.0)
    # What is left is a posterior mean, which tends to 2/(dof + 2) of the scatter.
    assert (predicted(bare).aleatoric_var <= 2 / (bare.dof + 2) * 1.05 * whole.aleatoric_var).all()


def test_extrapolation_warns_once(family):
    with pytest.warns(ExtrapolationWarning, match=r"'u' reaches 1.3, .* 0.00\d+ to 0.99") as found:
        predicted(adapted(family), {"u": [0.5, 1.3], "v": 0.5}).mean().budget()
    assert len(found) == 1


def test_it_has_a_summary_and_a_sigma(family):
    fit = adapted(family)
    assert len(str(fit.summary()).splitlines()) > 3
    assert isinstance(fit.sigma, float) and fit.sigma > 0


@pytest.mark.slow
@pytest.mark.parametrize("method", ["quadratic", "montecarlo", "auto"])
def test_every_method_agrees_with_first_order(family, method):
    model, rows = Model(adapted(family), "z = 2*s + u", v=Normal(0.5, 0.05)), NEW[["u"]][:2]
    expected = model.propagate(rows, check=False)["z"]
    options = {"samples": 2000} if method == "montecarlo" else {}
    found = model.propagate(rows, method=method, **options)["z"]
    np.testing.assert_allclose(found.std, expected.std, rtol=0.1)
    assert (abs(found.value - expected.value) < 0.3 * expected.std).all()


def test_a_renamed_copy_is_the_same_quantity(family):
    fit = adapted(family)
    inner = {name: f"{name}_copy" for name in fit.graph if name.startswith("s_x")}
    both = Model(fit, fit.rename({"s": "t", "u": "w", **inner}), "w = u", "d = s - t")
    found = both.propagate(NEW, check=False)
    np.testing.assert_array_equal(found["t"].std, predicted(fit).std)
    np.testing.assert_allclose(found["d"].epistemic_var, 0, atol=1e-12)


def test_features_are_converted_to_their_declared_units(family):
    fit = adapted(family).with_units({"u": "m", "s": "kg"})
    found = predicted(Model(fit, u=Normal(500, 20, unit="mm")), {"v": 0.5}).to("g")
    expected = predicted(Model(adapted(family), u=Normal(0.5, 0.02)), {"v": 0.5})
    assert (found.value, found.std) == pytest.approx((1000 * expected.value, 1000 * expected.std))


def test_the_gradient_never_contradicts_the_sensitivity(family):
    fit = adapted(family)
    slope = fit.gradient("s")["u"]
    if not slope.atoms(AppliedUndef):
        known = {f"s_{row.name}": row.value for row in fit.summary().rows}
        at = {symbol: known.get(symbol.name, 0.5) for symbol in slope.free_symbols}
        found = predicted(fit, {"u": 0.5, "v": 0.5}).sensitivity("u")
        assert float(slope.subs(at)) == pytest.approx(found, rel=1e-6)
    else:
        assert slope.has(sympy.Derivative)


@pytest.mark.slow
def test_dask_gives_the_numbers_of_pandas(family):
    fit, lazy = adapted(family), dask.dataframe.from_pandas(NEW, npartitions=2)
    found = fit.propagate(lazy, check=False)
    np.testing.assert_allclose(found.to_frame().compute().s_std, predicted(fit).std, rtol=1e-9)
    if family != "process":  # its errors have no basis that serves all partitions
        assert found["s"].mean().std == pytest.approx(predicted(fit).mean().std, rel=0.02)


@pytest.mark.slow
def test_it_appears_in_a_report(family, tmp_path):
    fit = adapted(family)
    fit.propagate(NEW.iloc[0], check=False).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "s fit" in page and "s scatter" in page


def test_a_saved_copy_is_the_same_quantity(family, tmp_path):
    fit, path = adapted(family), tmp_path / "model.symprop"
    if family in UNSAVED:
        with pytest.raises(SympropError, match="holds no code"):
            fit.save(path)
        return
    fit.save(path)
    original, copy = predicted(fit), predicted(load(path))
    np.testing.assert_allclose(copy.value, original.value, rtol=1e-12)
    difference = Model("d = a - b", a=original, b=copy).propagate(check=False)["d"]
    np.testing.assert_allclose(difference.std, 0, atol=1e-7)
