"""Whole pipelines through `from_sklearn`."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy
from scipy.interpolate import BSpline
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    PowerTransformer,
    SplineTransformer,
    StandardScaler,
)
from sklearn.utils.estimator_checks import check_estimator

from symprop import DomainWarning, ExtrapolationWarning, FitWarning, Model, Normal, SympropError
from symprop.adapters import FourierFeatures, from_sklearn

# Much of this data is not what the model assumes, so that its residuals differ in size.
# These pipelines misfit their data on purpose.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:The (scatter|residuals) of")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 5, (90, 2)), columns=["a", "b"])
Y = pd.Series(np.exp(0.3 * X.a + np.sin(X.b) + RNG.normal(0, 0.1, 90)), name="y")
NEW = pd.DataFrame(RNG.uniform(1.3, 4.7, (12, 2)), columns=["a", "b"])


def linear(*steps):
    return make_pipeline(*steps, LinearRegression())


def adapted(estimator, data=X, y=Y):
    return from_sklearn(estimator.fit(data, y), data, y, scatter="constant")


def notes(model):
    return " ".join(model.summary().notes)


def assert_intervals(estimate, design, new_design, y=Y):
    expected = sm.OLS(y, design).fit().get_prediction(new_design)
    np.testing.assert_allclose(estimate.value, expected.predicted_mean, rtol=1e-9)
    for kind, observed in ("epistemic", False), ("total", True):
        found = np.transpose(estimate.interval(0.95, kind=kind))
        np.testing.assert_allclose(found, expected.conf_int(obs=observed), rtol=1e-9)


@pytest.mark.parametrize("bias", [True, False])
def test_spline_intervals_are_statsmodels(bias):
    inner = np.linspace(X.b.min(), X.b.max(), 6)
    knots = np.pad(inner, 3, mode="edge")  # other B-splines than the pipeline's, of the same span
    designs = [BSpline.design_matrix(data.b, knots, 3).toarray() for data in (X, NEW)]
    model = adapted(linear(SplineTransformer(6, include_bias=bias)), X[["b"]])
    assert_intervals(model.propagate(NEW)["y"], *designs)


def test_fourier_intervals_are_statsmodels():
    def design(data):
        angles = [2 * np.pi * k * data[n] / p for n, p in (("a", 5), ("b", 6)) for k in (1, 2)]
        return sm.add_constant(np.column_stack([*np.sin(angles), *np.cos(angles)]))

    model = adapted(linear(FourierFeatures([5, 6], 2)))
    assert_intervals(model.propagate(NEW)["y"], design(X), design(NEW))


def test_fourier_features_follow_scikit_learns_conventions():
    check_estimator(FourierFeatures(2.0), on_skip=None)


def test_fourier_features_keep_the_phase_of_timestamps():
    found = FourierFeatures(60, 1).fit_transform([[60e12 + 15], [-45]])
    np.testing.assert_allclose(found, [[1, 0], [1, 0]], atol=1e-15)


@pytest.mark.parametrize(
    ("period", "count", "message"),
    [
        (0, 1, "period=0"),
        (np.nan, 1, "period=nan"),
        ([1, 2, 3], 1, "each of the 2 features"),
        ("year", 1, "must be real numbers"),
        (1, 0, "n_harmonics=0"),
        (1, 1.5, "n_harmonics=1.5"),
    ],
)
def test_bad_fourier_settings_are_refused(period, count, message):
    with pytest.raises(SympropError, match=message):
        FourierFeatures(period, count).fit(X)


def on_target(regressor=None, **options):
    return TransformedTargetRegressor(regressor or linear(PolynomialFeatures()), **options)


def on_log(regressor=None):
    return on_target(regressor, func=np.log, inverse_func=np.exp)


def searched(estimator, **grid):
    return GridSearchCV(estimator, grid, cv=2)


ANALYTIC = {
    "polynomial": lambda: linear(StandardScaler(), PolynomialFeatures(3), PCA(6)),
    "splines": lambda: linear(SplineTransformer(4, extrapolation="linear")),
    "periodic": lambda: linear(SplineTransformer(5, extrapolation="periodic")),
    "clipped": lambda: linear(MinMaxScaler(clip=True), FourierFeatures(2, 2)),
    "pandas output": lambda: linear(PolynomialFeatures()).set_output(transform="pandas"),
    "log target": on_log,
    "scaled target": lambda: on_target(transformer=MinMaxScaler((1, 3), clip=True)),
    "piped target": lambda: on_target(
        transformer=make_pipeline(FunctionTransformer(np.sqrt, np.square), StandardScaler())
    ),
    "nested": lambda: make_pipeline(
        FunctionTransformer(np.log),
        on_log(
            on_target(
                searched(linear(PolynomialFeatures()), polynomialfeatures__degree=[1, 2]),
                transformer=StandardScaler(),
            )
        ),
    ),
    "elimination": lambda: make_pipeline(PolynomialFeatures(), RFE(LinearRegression())),
}
NUMERICAL = {
    "numerical step": lambda: linear(PowerTransformer(), PolynomialFeatures()),
    "numerical target": lambda: on_target(transformer=PowerTransformer("box-cox")),
    "lambda target": lambda: on_target(func=np.log10, inverse_func=lambda v: 10**v),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ANALYTIC, *NUMERICAL])
def test_values_and_slopes_are_those_of_predict(name):
    estimator = {**ANALYTIC, **NUMERICAL}[name]()
    model = adapted(estimator)
    uncertain = Model(model, a=Normal("a", 0.01), b=Normal("b", 0.02))
    estimate = uncertain.propagate(NEW, check=False)["y"]
    np.testing.assert_allclose(estimate.value, estimator.predict(NEW), rtol=1e-10)
    assert ("numerically" in notes(model)) == (name in NUMERICAL)
    for feature in X:
        above, below = (NEW.assign(**{feature: NEW[feature] + h}) for h in (1e-5, -1e-5))
        slope = (estimator.predict(above) - estimator.predict(below)) / 2e-5
        np.testing.assert_allclose(estimate.sensitivity(feature), slope, rtol=1e-6, atol=1e-8)

    if name in ANALYTIC:
        formulas = [model.expression("y"), model.gradient("y")["b"]]
        function = sympy.lambdify(sympy.symbols("a b"), formulas, "math", docstring_limit=0)
        values, slopes = np.transpose([function(*row) for row in NEW.to_numpy().tolist()])
        np.testing.assert_allclose(values, estimate.value, rtol=1e-10)
        np.testing.assert_allclose(slopes, estimate.sensitivity("b"), rtol=1e-9)
    else:
        assert model.expression("y").free_symbols == set(sympy.symbols("a b"))


def test_an_error_in_a_raw_feature_passes_through_to_rounding():
    estimator = linear(FunctionTransformer(np.log), PolynomialFeatures(2, include_bias=False))
    model = adapted(estimator, X[["a"]])
    first, second = estimator[-1].coef_
    exact = model.propagate({"a": 3.0})["y"]
    blurred = Model(model, a=Normal(3, 0.01)).propagate()["y"]
    added = ((first + 2 * second * np.log(3)) / 3 * 0.01) ** 2
    assert blurred.budget().variances["a"] == pytest.approx(added, rel=1e-13)
    assert blurred.var == pytest.approx(exact.var + added, rel=1e-13)


@pytest.mark.parametrize(
    "options",
    [{"func": np.log, "inverse_func": np.exp}, {"func": np.log, "inverse_func": lambda v: np.e**v}],
    ids=["analytic", "numerical"],
)
def test_errors_of_a_log_target_are_relative(options):
    estimate = adapted(on_target(LinearRegression(), **options)).propagate(NEW, check=False)["y"]
    logs = sm.OLS(np.log(Y), sm.add_constant(X)).fit().get_prediction(sm.add_constant(NEW))
    median = np.exp(logs.predicted_mean)
    np.testing.assert_allclose(np.sqrt(estimate.epistemic_var), median * logs.se_mean, rtol=1e-9)
    np.testing.assert_allclose(estimate.std, median * logs.se_obs, rtol=1e-9)


def test_scaling_several_targets_changes_nothing():
    targets = pd.DataFrame({"y": Y, "z": 1000 * np.log(Y)})
    plain, scaled = (
        adapted(estimator, y=targets).propagate(NEW)
        for estimator in (LinearRegression(), on_target(linear(), transformer=StandardScaler()))
    )
    for name in targets:
        np.testing.assert_allclose(scaled[name].interval(), plain[name].interval(), rtol=1e-9)
    np.testing.assert_allclose(scaled.cov("y", "z"), plain.cov("y", "z"), rtol=1e-9)


def test_a_frozen_pipeline_is_read_like_any_other():
    estimator = linear(PolynomialFeatures()).fit(X, Y)
    estimate = from_sklearn(FrozenEstimator(estimator), X, Y).propagate(NEW)["y"]
    np.testing.assert_allclose(estimate.value, estimator.predict(NEW))


def test_choices_made_from_the_data_are_noted():
    assert "search" in notes(adapted(ANALYTIC["nested"]()))
    assert "selected features" in notes(adapted(ANALYTIC["elimination"]()))


TABLE = X.assign(
    metal=np.tile(["Pt", "Pd", "Ni"], 30),
    passes=np.repeat([1, 2, 5], 30),
    sample=[f"run {i}" for i in range(90)],
)


def with_categories(last=None, **options):
    encoder = OneHotEncoder(**options)
    columns = make_column_transformer((encoder, ["metal", "passes"]), (StandardScaler(), ["a"]))
    return make_pipeline(columns, LinearRegression() if last is None else last)


@pytest.mark.parametrize("drop", [None, "first"])
def test_intervals_with_categories_are_statsmodels(drop):
    dummies = pd.get_dummies(TABLE[["a", "metal", "passes"]], columns=["metal", "passes"])
    design = dummies.drop(columns="passes_5").astype(float)
    new = TABLE[::7].assign(sample="never seen")
    estimate = adapted(with_categories(drop=drop), TABLE).propagate(new)["y"]
    assert_intervals(estimate, design, design[::7])


def test_the_formula_has_an_indicator_for_each_label():
    estimator = with_categories(drop="first")
    formula = adapted(estimator, TABLE).rename({"metal": "M"}).expression("y")
    value = formula.subs({"a": TABLE.a[61], "passes": 5, "M[Pd]": 1, "M[Pt]": 0})
    assert float(value) == pytest.approx(estimator.predict(TABLE[61:62])[0], rel=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metal": "Fe"}, "'metal' holds the category 'Fe'.*knows 'Ni', 'Pd', 'Pt'"),
        ({"passes": 3}, "'passes' holds the category 3.*knows 1, 2, 5"),
    ],
)
def test_an_unknown_category_spoils_its_own_row_alone(change, message):
    model = adapted(with_categories(), TABLE)
    with pytest.raises(SympropError, match=message):
        model.propagate(TABLE[:3].assign(**change))
    with pytest.warns(DomainWarning) as found:
        rows = pd.concat([TABLE[:1].assign(**change), TABLE[1:3]])
        assert model.propagate(rows)["y"].valid.tolist() == [False, True, True]
    assert any(re.search(message, str(warning.message)) for warning in found)

    lenient = with_categories(handle_unknown="ignore")
    model = adapted(lenient, TABLE)
    with pytest.warns(ExtrapolationWarning):
        np.testing.assert_allclose(model.propagate(rows)["y"].value, lenient.predict(rows))


@pytest.mark.parametrize("feature", ["a", "metal"])
def test_an_imputer_fills_training_rows_and_new_ones(feature):
    gappy = TABLE[["a", "metal"]].copy()
    gappy.loc[[1, 50], feature] = np.nan
    columns = make_column_transformer(
        (SimpleImputer(), ["a"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["metal"]),
    )
    estimator = linear(columns)
    model = adapted(estimator, gappy)
    estimate = model.propagate(gappy[:3])["y"]
    expected = sm.OLS(Y, design := estimator[0].transform(gappy)).fit().get_prediction(design)
    np.testing.assert_allclose(estimate.value, expected.predicted_mean[:3], rtol=1e-9)
    np.testing.assert_allclose(estimate.std, expected.se_obs[:3], rtol=1e-9)


def test_an_imputer_of_ordinary_numbers_is_warned_of():
    with pytest.warns(FitWarning, match="SimpleImputer replaces -1 by a guess"):
        adapted(linear(SimpleImputer(missing_values=-1)))


def small_forest():
    return RandomForestRegressor(60, max_depth=5, random_state=0)


@pytest.mark.parametrize("last", [LinearRegression, small_forest])
def test_a_row_outside_a_steps_domain_has_no_result(last):
    model = adapted(make_pipeline(FunctionTransformer(np.log), last()))
    with pytest.warns(ExtrapolationWarning), pytest.warns(DomainWarning):
        assert model.propagate({"a": [2, -1], "b": 3})["y"].valid.tolist() == [True, False]


def test_a_forest_after_a_pipeline_gives_its_own_predictions():
    estimator = with_categories(small_forest())
    estimate = adapted(estimator, TABLE).propagate(TABLE[:20])["y"]
    np.testing.assert_allclose(estimate.value, estimator.predict(TABLE[:20]), rtol=1e-12)


@pytest.mark.parametrize("name", ["nested", "numerical step", "numerical target"])
def test_a_model_survives_pickling_and_a_refit_of_its_estimator(name):
    estimator = {**ANALYTIC, **NUMERICAL}[name]()
    model = adapted(estimator)
    expected = estimator.predict(NEW)
    estimator.fit(X + 1, Y**2)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.propagate(NEW, check=False)["y"].value, expected)


@pytest.mark.parametrize(
    "estimator",
    [linear(StandardScaler()), on_log(), searched(LinearRegression(), positive=[False])],
    ids=["pipeline", "target", "search"],
)
def test_an_unfitted_estimator_is_refused(estimator):
    with pytest.raises(SympropError, match="fit"):
        from_sklearn(estimator, X, Y)


def test_a_search_without_refit_is_refused():
    with pytest.raises(SympropError, match="refit=True"):
        adapted(searched(LinearRegression(), positive=[False]).set_params(refit=False))


def test_other_columns_than_in_training_are_refused():
    estimator = linear(StandardScaler()).fit(X, Y)
    with pytest.raises(SympropError, match="trained on"):
        from_sklearn(estimator, X[["b", "a"]], Y)


@pytest.mark.parametrize("name", ["splines", "numerical step"])
def test_monte_carlo_agrees_with_first_order_for_small_errors(name):
    model = Model(adapted({**ANALYTIC, **NUMERICAL}[name]()).with_scatter(0), b=Normal(3, 0.05))
    sampled = model.propagate({"a": 3}, method="montecarlo", samples=20_000)["y"]
    assert sampled.std == pytest.approx(model.propagate({"a": 3})["y"].std, rel=0.03)
