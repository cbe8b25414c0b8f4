"""What a fit says of its residuals, its start and its units."""

import numpy as np
import pandas as pd
import pint
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from pytest import approx
from scipy import signal
from sklearn.linear_model import LinearRegression, Ridge

from symprop import FitWarning, Function, Model, Normal, Readings, SympropError, fit
from symprop.adapters import from_sklearn
from symprop.errors import collected_warnings

LINE, START = "y = a + b*x", {"a": 1, "b": 1}
X, NOISE = np.linspace(1, 10, 60), np.random.default_rng(0).normal(0, 0.1, 60)
Q = pint.Quantity


def values(fitted):
    return fitted.summary().to_frame()["value"].tolist()


def test_drift_is_allowed_for_and_names_the_option_that_fits_it():
    data = {"x": X, "y": 1 + 20 * X + signal.lfilter([1], [1, -0.75], NOISE)}
    with pytest.warns(FitWarning, match="allow for that as drift.*autocorrelation=") as caught:
        line = fit(LINE, data, START)
    assert [(own.message.check, own.message.factor > 1.5) for own in caught] == [("order", True)]
    told = fit(LINE, data, START, autocorrelation="x")
    assert line.parameters["b"].std == pytest.approx(told.parameters["b"].std, rel=0.2)


def test_growth_is_allowed_for_without_a_warning():
    line = fit(LINE, {"x": X, "y": 1 + 20 * X + NOISE * X**2}, START)
    gains = np.linalg.pinv(np.vander(X, 2))[0]
    assert line.parameters["b"].std == pytest.approx(np.linalg.norm(gains * 0.1 * X**2), rel=0.25)


def test_a_wrong_law_shows_in_any_order_of_rows():
    table = pd.DataFrame({"x": X, "y": X + 0.02 * X**2 + NOISE}).sample(frac=1, random_state=0)
    with pytest.warns(FitWarning, match="pattern along 'x'.*law is wrong"):
        fit(LINE, table, START)
    fit(LINE + " + c*x**2", table, {**START, "c": 0})


def test_a_table_sorted_by_its_response_is_sound():
    fit(LINE, pd.DataFrame({"x": X, "y": 0.02 * X + NOISE}).sort_values("y"), START)


@pytest.mark.parametrize("weights", [None, 1 / X])
def test_residuals_and_criteria_match_statsmodels(weights):
    table = pd.DataFrame({"x": X, "y": X + NOISE}, index=np.arange(60) + 100)
    peer = sm.WLS(table.y, sm.add_constant(X), 1 if weights is None else weights).fit()
    line = fit(LINE, table, START, weights=weights, check=False).rename({"x": "t"})
    pd.testing.assert_series_equal(line.residuals.residual, peer.resid, check_names=False)
    assert line.residuals.standardised.tolist() == approx(list(peer.resid_pearson))
    assert line.residuals.t.tolist() == X.tolist()
    criteria = [peer.info_criteria(name, dk_params=1) for name in ("aic", "bic")]
    assert [line.summary().figures[name] for name in ("AIC", "BIC")] == approx(criteria)


@pytest.mark.parametrize("law", [LINE, "y = a*z + b*x", "y = a + b*x; z = b*x"])
def test_the_plot_has_the_data_and_the_residuals(law):
    found = fit(law, {"x": X, "z": 2 * X + NOISE[::-1], "y": 2 * X + NOISE}, START, check=False)
    ax = found.plot_fit(ax=Figure().add_subplot())
    assert ax.lines[0].get_ydata() == approx(2 * X + NOISE)
    assert ax.figure.axes[-1].lines[0].get_ydata() == approx(found.residuals.standardised[:60])
    assert len(ax.collections) == {LINE: 2, "y = a*z + b*x": 0}.get(law, 4)


def test_other_starts_leave_a_plateau_and_say_so():
    x = np.linspace(50, 3000, 60)
    data, law = {"x": x, "y": 8 * np.exp(-x / 350) + 2 + NOISE}, "y = (a - c)*exp(-x/b) + c"
    near = fit(law, data, {"a": 10, "b": 350, "c": 2}, check=False)
    far = fit(law, data, dict.fromkeys("abc", 1), check=False)
    assert values(far) == approx(values(near))
    assert ["other starts" in " ".join(own.summary().notes) for own in (near, far)] == [False, True]
    peak = {"x": X, "y": 3 * np.exp(-((X - 4) ** 2))}
    assert values(fit("y = a*exp(-(x - b)**2)", peak, {"a": 1, "b": 1000})) == approx([3, 4])


@pytest.mark.parametrize("curve", ["a/(1 + exp(b*(log(x) - log(e))))", "a/(1 + (e/x)^(-b))"])
def test_a_blank_names_its_row_and_the_guard(curve):
    x = np.array([0, 0.1, 0.3, 1, 3, 10, 30])
    data, start = {"x": x, "y": 5 / (1 + (x / 2) ** 1.5)}, {**START, "e": 1}
    with pytest.raises(SympropError, match=r"where 'x' is 0.*row 0.*limit if x == 0 else"):
        fit(f"y = {curve}", data, start)
    assert values(fit(f"y = a if x == 0 else {curve}", data, start)) == approx([5, 1.5, 2])


def test_a_weight_without_a_value_is_no_missing_row():
    with pytest.raises(SympropError, match="weights is not finite in row 0"):
        fit(LINE, {"x": X, "y": X - 1}, START, weights="1/y")


def test_a_function_is_called_within_the_bounds_and_near_the_parameter():
    seen = []

    def decay(t, k):
        seen.extend(k)
        return np.round(np.exp(-k * t), 9)  # as rough as a solver's answer

    data = {"t": 4000 * X, "y": np.exp(-0.2 * X) + NOISE / 10}
    found = fit(
        Model(y=Function(decay, "t", "k")), data, {"k": 1e-4}, bounds={"k": (0, 0.01)}, check=False
    )
    assert min(seen) >= 0 and max(seen) < 2e-4
    exact = fit("y = exp(-k*t)", data, {"k": 1e-4}, check=False)
    assert found.summary().to_frame().to_numpy() == approx(
        exact.summary().to_frame().to_numpy(), 1e-5
    )


def test_a_function_that_mixes_rows_is_refused():
    with pytest.raises(SympropError, match="each row on its own"):
        fit(
            Model(y=Function(lambda x, a: a * (x - x.mean()), "x", "a")), {"x": X, "y": X}, {"a": 1}
        )


@pytest.mark.parametrize("sigma", ["U/2", "hypot(U/2, 0*y)", "share*y/y*U", "U/1000/2"])
def test_a_formula_of_sigma_is_converted(sigma):
    data = {
        "x": X,
        "y": Q(X + NOISE, "mV"),
        "U": Q(np.full(60, 200), "uV"),
        "share": Q(50, "percent"),
    }
    found, plain = (fit(LINE, data, START, sigma=s, check=False) for s in (sigma, 0.1))
    assert found.parameters["b"].std == approx(plain.parameters["b"].std)


@pytest.mark.parametrize(
    ("law", "x", "z", "y", "message"),
    [
        ("y = a + b*(x - z)", "m", "mm", "V", "'x' is in m, 'z' is in mm"),
        ("d = b*x; y = a + d - b*z", "m", "mm", "V", "need a conversion"),
        ("y = a*(exp(-b*x) - exp(-b*z))", "s", "min", "V", "'z' is in min"),
        ("y = x + a*z + b", "V", "s", "mV", "'y' is in mV"),
        ("y = a*sin(x) + b*z", "degree", "s", "V", "an angle in 'rad'"),
        ("y = a + b*(x - z)", "degC", "K", "V", "need a conversion"),
        ("log(y) = a - b/(8.314*x) + 0*z", "degC", "s", "V", "absolute temperature"),
        ("y = a + b*(x - z/1000)", "m", "mm", "V", None),
        ("y = a*x + b*z", "m", "mm", "km", None),
        ("y = a*(1 + b*(x - z))", "degC", "degC", "ohm", None),
        ("y = a + b*(x + z)", "degC", "K", "degC", None),
        ("log(y) = a - b/(x + 273.15) + log(z)", "degC", "ppm", "mg/kg", None),
        ("y = a*exp(-x/30) + b*z**0.5", "min", "percent", "mV", None),
    ],
)
def test_a_missing_conversion_is_refused(law, x, z, y, message):
    bare = {"x": X, "z": 1 + X**2 / 50, "y": X + 1 + NOISE}
    data = {name: Q(bare[name], unit) for name, unit in zip("xzy", (x, z, y), strict=True)}
    if message:
        with pytest.raises(SympropError, match=message):
            fit(law, data, START)
    else:
        assert values(fit(law, data, START, check=False)) == values(
            fit(law, bare, START, check=False)
        )


def test_the_notebook_and_the_report_show_the_residuals(tmp_path):
    line = fit(LINE, {"x": X, "y": X + NOISE}, START, check=False)
    line.propagate({"x": 2}).report(tmp_path / "page.html")
    for html in line._repr_html_(), (tmp_path / "page.html").read_text():
        assert "AIC" in html and 'the residuals" width' in html
    figures = line.summary().figures
    assert abs(figures["largest standardised residual"]) == approx(
        max(abs(line.residuals.standardised))
    )


@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge(0.1)])
def test_linear_estimators_get_the_same_checks(estimator):
    def adapted(errors):
        return from_sklearn(estimator.fit(X[:, None], X + errors), X[:, None], X + errors)

    adapted(NOISE)
    with pytest.warns(FitWarning, match="correlated in their order.*autocorrelation="):
        adapted(signal.lfilter([1], [1, -0.75], NOISE))
    with pytest.warns(FitWarning, match="pattern along 'x0'"):
        assert "pattern" in str(adapted(NOISE + 0.02 * X**2).summary())


@pytest.mark.parametrize("x", [np.arange(1.0, 21), np.repeat([1.0, 5, 10, 15, 20], 6)])
def test_uncertain_set_points_show_no_pattern_unless_the_law_is_wrong(x):
    def patterns(curvature, rng):
        true = rng.normal(x, 0.05)
        y = rng.normal(1 + 2 * true + curvature * true**2, 0.1)
        with collected_warnings() as found:
            fit(LINE, {"x": Normal(x, 0.05), "y": Normal(y, 0.1)}, START)
        return any("follow a pattern" in str(own) for own in found)

    rng = np.random.default_rng(0)
    assert sum(patterns(0, rng) for _ in range(30)) <= 2  # 0.2 are expected
    assert patterns(0.01, rng)


def test_rows_of_few_readings_get_the_pooled_spread():
    x = X[::5]
    readings = 1 + 2 * x[:, None] + NOISE[:36].reshape(12, 3)
    readings[0, 0] = np.nan
    squares = np.nansum((readings - np.nanmean(readings, axis=1, keepdims=True)) ** 2)
    found = fit(LINE, {"x": x, "y": Readings(readings)}, START)
    assert "pool" in str(found.summary())
    counts, weights = np.isfinite(readings).sum(axis=1), 1 / np.nanvar(readings, 1, ddof=1)
    design, roots = np.vander(x, 2), np.sqrt(counts * weights)
    gains = np.linalg.pinv(design * roots[:, None])[0] * roots
    expected = np.sqrt(squares / 23 * (gains**2 / counts).sum())
    assert found.parameters["b"].std == pytest.approx(expected, rel=0.15)
