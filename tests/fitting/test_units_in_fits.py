"""Units in a fit's solvers, priors and options."""

import numpy as np
import pint
import pytest
from pytest import approx

from symprop import FitWarning, Normal, SympropError, fit, load, uncertain

Q = pint.UnitRegistry().Quantity
LINE, START = "y = a + b*x", {"a": 0.5, "b": 1}
X = np.arange(1.0, 21)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.1, 20)
SLOPE, INTERCEPT = np.polyfit(X, Y, 1)


@pytest.mark.parametrize(
    "law",
    [
        "dy/dx = b; y(z) = a",
        "dy/dx = b; y(0) = -20*b/2; y += a at z",
        "dy/dx = b; y(0) = -20*b/2; y += a at 0 every 100*z",
        "solve y in (-10, 99): y = a + b*(x - z)",
        "d = y - a; solve y near 1: d/b + z = x",
        "y = a + integral(b, s, z, x)",
        "y = a + integral(b*(s - z)/(x - 10)*2, s, 10, x)",
        "w = s - z; y = a + integral(b*w/(x - 10)*2, s, 10, x)",
    ],
)
def test_a_missing_conversion_within_a_solver_is_refused(law):
    data = {"x": Q(X + 10, "mm"), "y": Q(Y, "V")}
    with pytest.raises(SympropError, match="need a conversion"):
        fit(law, data | {"z": Q(1, "cm")}, START)
    found = fit(law, data | {"z": Q(10, "mm")}, START, check=False).parameters
    assert (found["a"].value, found["b"].value) == approx((INTERCEPT, SLOPE))


@pytest.mark.parametrize(
    ("law", "z", "y", "sound"),
    [
        ("dz/dx = -b; z(0) = 0; dy/dx = b; y(0) = a", "g", "mg", "g"),
        ("dz/dx = -b; z(0) = 0; dy/dx = b; y(0) = a", "degF", "degC", "degF"),
    ],
)
def test_states_that_feed_each_other_need_one_unit(law, z, y, sound):
    data = {"x": Q(X, "s"), "z": Q(1 - Y, z)}
    with pytest.raises(SympropError, match="need a conversion"):
        fit(law, data | {"y": Q(Y, y)}, START)
    found = fit(law, data | {"y": Q(Y, sound)}, START, check=False).parameters["b"]
    assert found.value == approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("law", "x", "y", "name", "wrong", "right", "fix"),
    [
        (LINE, None, "mV", "a", "V", "mV", "in units of 0.001 V"),
        (LINE, None, "mV", "b", "V", "mV/s", "in units of 0.001 V"),
        (LINE, "min", "mV", "b", "mV/s", "mV/min", "in units of 0.0166667 mV/s"),
        (LINE, "min", "mV", "a", "kg", "mV", "dimensions differ"),
        (LINE, "min", "degC", "a", "K", "degC", "scale of temperature"),
        ("y = a*exp(b*x)", "min", "mV", "a", "V", "mV", "in units of 0.001 V"),
        ("y = a*exp(b*x)", "min", "mV", "b", "1/h", "1/min", "in units of 60 1/h"),
        ("dy/dx = b; y(0) = a", "min", "g", "b", "g/s", "g/min", "in units of"),
        ("y = a + b/(8.314*x)", "K", "", "b", "mK", "J/mol", "in units of 1000 mK"),
    ],
)
def test_a_prior_must_be_in_its_parameters_unit(law, x, y, name, wrong, right, fix):
    data = {"x": Q(X, x) if x else X, "y": Q(Y, y)}

    def fitted(unit):
        prior = {name: Normal(1, 1000, unit=unit)}
        return fit(law, data, {"a": 5, "b": 0.1}, prior=prior, check=False).parameters[name].value

    with pytest.raises(SympropError, match=fix):
        fitted(wrong)
    assert fitted(right) == fitted(None)


def test_an_earlier_fit_with_units_serves_as_a_prior():
    data = {"x": Q(X, "s"), "y": Q(Y, "mV")}
    first = fit(LINE, data, START, sigma=0.1).with_units({"a": "mV", "b": "mV/s"})
    second = fit(LINE, data, START, sigma=0.1, prior=first.parameters).parameters["b"]
    assert (second.value, second.std) == approx((SLOPE, 0.1 / (2 * 20 * X.var()) ** 0.5))


def test_a_prior_that_conflicts_with_the_data_warns():
    distance = INTERCEPT / (0.1 * (np.mean(X**2) / (20 * X.var())) ** 0.5)
    prior = {"a": Normal(0, 1e-5)}
    with pytest.warns(FitWarning, match=f"lies {distance:.3g} standard errors"):
        fit(LINE, {"x": X, "y": Y}, START, sigma=0.1, prior=prior)
    with pytest.warns(FitWarning, match="prior of 'a' lies"):
        fit(LINE, {"x": X, "y": Y}, START, prior=prior)


@pytest.mark.parametrize("rows", [3, 20])
@pytest.mark.parametrize("sigma", [None, 0.1])
def test_sound_priors_are_quiet(rows, sigma):
    rng = np.random.default_rng(0)
    for std in np.geomspace(1e-4, 10, 12):
        data = {"x": X[:rows], "y": rng.normal(1 + 2 * X[:rows], 0.1)}
        prior = {"a": Normal(rng.normal(1, std), std)}
        fit(LINE, data, START, sigma=sigma, prior=prior, check=False)


def rise(values, std):
    return uncertain(values + 20, std, unit="degC") - Q(20, "degC")


def test_a_fitted_difference_of_temperatures_stays_one(tmp_path):
    line = fit(LINE, {"x": X, "y": rise(Y, 0.1)}, START)
    line.save(tmp_path / "line.symprop")
    for own in line, load(tmp_path / "line.symprop"):
        assert own.propagate({"x": 2})["y"].to("K").value == approx(INTERCEPT + 2 * SLOPE)
    assert line.inverse("x", Q(5, "K")).value == approx((5 - INTERCEPT) / SLOPE)


def test_a_difference_of_temperatures_as_an_input_stays_one():
    line = fit(LINE, {"x": rise(X, 1e-9), "y": Y}, START)
    assert line.propagate({"x": Q(2, "K")})["y"].value == approx(INTERCEPT + 2 * SLOPE)
    assert line.inverse("x", 5).to("K").value == approx((5 - INTERCEPT) / SLOPE)


def test_a_prior_may_have_a_unit_where_the_data_has_none():
    prior = {"a": Normal(0, 1000, unit="percent")}
    found = fit("y = b*(x + a)", {"x": X, "y": Y}, START, prior=prior).parameters["a"]
    assert found.value == approx(INTERCEPT / SLOPE)
