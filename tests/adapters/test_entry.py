"""Names, bad input, ranges and the scatter of `from_sklearn`."""

import numpy as np
import pandas
import polars
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from symprop import DomainWarning, ExtrapolationWarning, FitWarning, Model, SympropError
from symprop.adapters import NonlinearRegressor, from_sklearn
from tests.adapters.kinetics import catalysts

X, Y = catalysts(np.random.default_rng(1), 60, 0.8)
y = Y.lnA
LINE, BOTH = LinearRegression().fit(X, y), LinearRegression().fit(X, Y)
PLAIN = LinearRegression().fit(X.to_numpy(), y)
ROW = {"u": 0.5, "v": 0.5, "w": 0.5}


def test_names_come_from_frames_or_default():
    assert from_sklearn(BOTH, X, Y).outputs == ("lnA", "Ea")
    plain = from_sklearn(PLAIN, X.to_numpy().tolist(), y.to_numpy())
    assert (plain.inputs, plain.outputs) == (("x0", "x1", "x2"), ("y",))
    assert from_sklearn(PLAIN, pandas.DataFrame(X.to_numpy()), y).inputs == plain.inputs
    assert from_sklearn(BOTH, X, Y.to_numpy()).outputs == ("y0", "y1")
    named = from_sklearn(LINE, X, y, features=np.array(["a", "b", "c"]), outputs="z", name="line")
    budget = named.propagate({"a": 0.5, "b": 0.5, "c": 0.5})["z"].budget()
    assert set(budget.variances) == {"line fit", "line scatter"}


def test_polars_frames_give_the_same_fit():
    frames = [polars.DataFrame(table.to_dict("list")) for table in (X, Y)]
    found = from_sklearn(LinearRegression().fit(*frames), *frames).propagate(frames[0])
    np.testing.assert_allclose(found["Ea"].std, from_sklearn(BOTH, X, Y).propagate(X)["Ea"].std)


def test_a_vector_is_one_feature():
    x, values = np.arange(1.0, 6), [2.1, 3.9, 6.2, 7.8, 10.1]
    line = LinearRegression().fit(x[:, None], values)
    for vector, name in ((x, "x0"), (pandas.Series(x, name="t"), "t")):
        found = from_sklearn(line, vector, values).propagate({name: 3})["y"]
        assert found.std == pytest.approx(0.206882, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((LogisticRegression().fit(X, y // 1), X, y), {}, "classifier"),
        ((make_pipeline(StandardScaler(), LogisticRegression()), X, y), {}, "classifier"),
        ((LinearRegression(), X, y), {}, "not fitted"),
        ((make_pipeline(StandardScaler(), SVR()), X, y), {}, "not fitted"),
        ((LinearRegression, X, y), {}, "is the class"),
        ((StandardScaler().fit(X), X, y), {}, "no predict"),
        ((SVR().fit(X, y), X, y), {"variance": "marginal"}, "with holdout or cv"),
        ((LINE, X, y), {"scatter": "even"}, "'varying', 'constant'"),
        ((LINE, X[["w", "v", "u"]], y), {}, "trained on the order"),
        ((LINE, X.rename(columns={"u": "t"}), y), {}, "lacks 'u'.*never saw 't'"),
        ((PLAIN, X.to_numpy()[:, :2], y), {}, "2 columns.*trained on 3"),
        ((PLAIN, np.zeros((60, 3, 1)), y), {}, "shape"),
        ((LINE, X, y[:50]), {}, "60 rows"),
        ((LINE, X, y[::-1]), {}, "another order"),
        ((LINE, X, y.where(y.index != 7)), {}, "first in row 7"),
        ((LINE, X.assign(v=X.v.where(X.index != 4)), y), {}, "'v' in row 4"),
        ((LINE, X, y.astype(str)), {}, "real numbers"),
        ((LINE, X, y), {"features": ["a", "b"]}, "each of the 3 columns"),
        ((LINE, X, y), {"features": ["a", "a", "b"]}, "named 'a'"),
        ((LINE, X, y), {"features": ["w", "v", "u"]}, "swap"),
        ((BOTH, X, Y), {"outputs": ["Ea", "lnA"]}, "swap"),
        ((LINE, X, y), {"outputs": "u"}, "both a feature and an output"),
        ((LINE, X, y), {"name": 3}, "must be text"),
        ((LINE, X, y), {"sample_weight": [1, 2]}, "one for each row"),
        ((LINE, X, y), {"sample_weight": -np.ones(60)}, "not negative"),
        ((LINE, X, y), {"variance": "trees"}, "variance='trees'"),
        ((LINE, X, y), {"groups": np.arange(60)}, "too few rows each"),
        ((LINE, X, y), {"cv": 5, "holdout": (X, y)}, "both holdout and cv"),
        ((LINE, X, y), {"cv": 5, "variance": "trees"}, "does not apply"),
        ((LINE, X, y), {"y_cov": np.ones(7)}, r"shape \(7,\)"),
        ((LINE, X, y), {"y_cov": -1}, "negative"),
        ((LINE, X, y), {"y_cov": np.full(60, np.nan)}, "missing"),
        ((BOTH, X, Y), {"y_cov": [[1, 2], [2, 1]]}, "possible covariance"),
        (({"k": LINE}, X, Y), {}, "no column 'k'"),
        (({"lnA": LINE}, X, Y), {"outputs": "k"}, "keys name"),
        (({}, X, Y), {}, "keys"),
    ],
)
def test_bad_input_is_refused_with_its_fix(arguments, options, message):
    with pytest.raises(SympropError, match=message):
        from_sklearn(*arguments, **options)


def test_two_fits_on_default_features_do_not_compose():
    a, b = (from_sklearn(PLAIN, X.to_numpy(), y, outputs=name) for name in "ab")
    with pytest.raises(SympropError, match="features="):
        Model(a, b)
    assert Model(a, a.rename({"a": "c"})).outputs == ("a", "c")
    assert len(Model(a, b.rename({"x0": "u", "x1": "v", "x2": "w"})).inputs) == 6


def test_formula_fits_keep_their_parameters_apart():
    a, b = (
        from_sklearn(NonlinearRegressor("s = p + q*u", {"p": 1, "q": 1}).fit(X, Y[n]), X, Y[n])
        for n in Y
    )
    slope, intercept = np.polyfit(X.u, y, 1)
    assert a.parameters["q"].value == pytest.approx(slope)
    with pytest.warns(FitWarning, match="taken as independent"):
        assert Model(a, b).propagate({"u": 0.5})["lnA"].value == pytest.approx(
            intercept + slope / 2
        )


@pytest.mark.parametrize("draw", ["uniform", "normal", "exponential"])
def test_ordinary_new_rows_rarely_warn(draw):
    warned = 0
    for seed in range(20):
        rows = getattr(np.random.default_rng(seed), draw)(size=(250, 3))
        fit = from_sklearn(
            LinearRegression().fit(rows[:200, :2], rows[:200, 2]), *np.hsplit(rows[:200], [2])
        )
        try:
            fit.propagate({"x0": rows[200:, 0], "x1": rows[200:, 1]})
        except ExtrapolationWarning:
            warned += 1
    assert warned <= 2  # with no margin, six in ten would


def test_extrapolation_is_seen_through_formulas_and_gaps():
    fits = {name: RandomForestRegressor(40, random_state=0).fit(X, Y[name]) for name in Y}
    model = Model(from_sklearn(fits, X, Y), "u = 10*t")
    with pytest.warns((ExtrapolationWarning, DomainWarning)) as found:
        model.propagate({"t": [np.nan, 1, 0.05], "v": 0.5, "w": 0.5})
    (warning,) = (one for one in found if one.category is ExtrapolationWarning)
    assert "'u' reaches 10" in str(warning.message) and "1 of 3 rows" in str(warning.message)


def test_scatter_has_the_shape_of_the_features():
    fit = from_sklearn(LINE, X, y)
    data = {**{name: X[[name]].to_numpy()[:3] for name in X}, "t": np.ones(4)}
    for per_row, copies in ((None, 1), (True, 4)):
        curves = Model(fit.with_scatter(per_row=per_row), "z = lnA*t").propagate(data)["z"]
        assert curves.mean(axis=1).aleatoric_var == pytest.approx(fit.sigma**2 / copies)
    shared = fit.with_scatter(per_row=False).propagate(X)["lnA"].mean()
    assert shared.aleatoric_var == pytest.approx(fit.sigma**2)


def test_groups_share_scatter_and_repeats_warn():
    fit = from_sklearn(LINE, X, y)
    table = X.iloc[[0, 0, 0, 1, 1, 1]].assign(specimen=list("aaabbb"))
    for groups, copies in (("specimen", 2), (False, 6)):
        mean = fit.propagate(table, groups=groups)["lnA"].mean()
        assert mean.aleatoric_var == pytest.approx(fit.sigma**2 / copies)
    with pytest.warns(FitWarning, match="groups="):
        fit.propagate(table)["lnA"].mean()
    assert fit.with_scatter(std=0).propagate(table)["lnA"].mean().aleatoric_var == 0


def test_stated_scatter_keeps_the_correlation_between_outputs():
    fit = from_sklearn(BOTH, X, Y)
    found = Model(fit.with_scatter(std="0.1*lnA"), "d = lnA - Ea").propagate(ROW)
    variance = (0.1 * found["lnA"].value) ** 2
    correlation = np.corrcoef((Y - BOTH.predict(X)).T)[0, 1]
    assert found["Ea"].aleatoric_var == pytest.approx(variance)
    assert found["d"].aleatoric_var == pytest.approx(2 * variance * (1 - correlation))
    weighted = fit.with_scatter(weight=4).propagate(ROW)["Ea"]
    assert weighted.aleatoric_var == pytest.approx(fit.sigma[1] ** 2 / 4)


def test_one_fit_used_twice_shares_its_error_but_not_its_scatter():
    fit = from_sklearn(LINE, X, y)
    model = Model(fit, fit.rename({"lnA": "other", "u": "u2"}), "d = lnA - other")
    found = model.propagate({**ROW, "u2": 0.7})["d"]
    assert found.epistemic_var == pytest.approx(0.2**2 * fit.parameters["lnA_u"].var)
    assert found.aleatoric_var == pytest.approx(2 * fit.sigma**2)


def test_every_form_of_label_covariance_is_subtracted():
    residuals = (Y - BOTH.predict(X)).to_numpy()
    scatter = residuals.T @ residuals / 56
    labels = scatter * [[0.05, 0.02], [0.02, 0.1]]
    varying = labels * np.linspace(0, 2, 60)[:, None, None]
    diagonal = np.diag(labels.diagonal())
    separate = {name: LinearRegression().fit(X, Y[name]) for name in Y}
    for given, removed in (
        (labels, labels),
        (varying, labels),
        (labels.diagonal(), diagonal),
        (varying.diagonal(axis1=1, axis2=2), diagonal),
    ):
        assert np.linalg.det(scatter - removed) > 0  # or else less is taken out
        for estimator in (BOTH, separate):
            model = Model(from_sklearn(estimator, X, Y, y_cov=given), "d = 4000*lnA - Ea")
            expected = [4000, -1] @ (scatter - removed) @ [4000, -1]
            found = model.propagate(ROW)["d"].aleatoric_var
            if len(given) < 60:
                assert found == pytest.approx(expected, rel=1e-9)
            else:  # unequal labels are weighed by their likelihood
                assert 0.7 * expected < found < [4000, -1] @ scatter @ [4000, -1]


def test_a_fit_without_degrees_of_freedom_keeps_its_value():
    with pytest.warns(FitWarning):
        fit = from_sklearn(LinearRegression().fit([[0], [1]], [1, 3]), [0, 1], [1, 3])
        found = fit.propagate({"x0": 0.5}, check=False)["y"]
    assert (found.value, found.std) == (pytest.approx(2), np.inf)
    assert found.interval() == (-np.inf, np.inf)
