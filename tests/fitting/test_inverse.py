"""Reading a calibration backwards."""

import numpy as np
import pandas as pd
import pint
import pytest
from pytest import approx
from scipy import stats

from symprop import (
    DomainWarning,
    ExtrapolationWarning,
    FitWarning,
    Model,
    Normal,
    SympropError,
    fit,
    load,
    uncertain,
)

X, Y = np.arange(1.0, 6), np.array([2.1, 3.9, 6.2, 7.8, 10.1])
LINE, START = "y = a + b*x", {"a": 1, "b": 1}
line = fit(LINE, {"x": X, "y": Y}, START)
DOSE = np.geomspace(0.1, 10, 12)
NOISE = np.random.default_rng(0).normal(0, 0.02, 12)
saturating = fit("y = a*x/(b + x)", {"x": DOSE, "y": 2 * DOSE / (1 + DOSE) + NOISE}, START)


def textbook(reading, readings):
    return line.sigma / 1.99 * np.sqrt(1 / readings + 1 / 5 + (reading - 6.02) ** 2 / 1.99**2 / 10)


@pytest.mark.parametrize("readings", [1, 3])
def test_a_line_gives_the_textbook_error_with_the_fit_s_degrees_of_freedom(readings):
    x = line.inverse("x", 7, readings=readings)
    assert (x.value, x.std, x.dof) == approx((6.95 / 1.99, textbook(7, readings), 3))
    for end in x.interval():  # Fieller's: where the band of the readings' mean crosses 7
        band = line.sigma * np.sqrt(1 / readings + 1 / 5 + (end - 3) ** 2 / 10)
        assert abs(0.05 + 1.99 * end - 7) == approx(stats.t.ppf(0.975, 3) * band, rel=1e-4)


@pytest.mark.parametrize("std", [line.sigma, line.sigma / 3**0.5])
def test_the_fit_s_scatter_as_an_input_of_its_own_warns(std):
    with pytest.warns(FitWarning, match="too narrow.*inverse"):
        Model(line.parameters, "c = (reading - a)/b", reading=Normal(7, std)).propagate()
    Model(line.parameters, "c = (reading - a)/b", reading=Normal(7, 0.19)).propagate()


def test_samples_share_the_curve_and_not_their_readings():
    x = line.inverse("x", pd.Series([7, 7, 2.1], list("pqr")))
    assert x.std == approx(textbook(np.array([7, 7, 2.1]), 1))
    assert (x[0] - x[1]).std == approx(2**0.5 * line.sigma / 1.99)
    assert (line.inverse("x", 7) - line.inverse("x", 7)).std == approx(2**0.5 * line.sigma / 1.99)
    assert list(Model(x=x).propagate().to_frame().index) == list("pqr")


@pytest.mark.parametrize("reading", [Normal(1, 0.01), uncertain(1, 0.01), "1.00(1)"])
def test_a_curve_matches_its_inverse_written_out(reading, tmp_path):
    saturating.save(tmp_path / "curve.symprop")
    found = load(tmp_path / "curve.symprop").inverse("x", reading)
    written = Model(saturating.parameters, "x = b*y/(a - y)", y=reading)
    for method in "linear", "quadratic":
        ours, theirs = (
            m.propagate(method=method, check=False)["x"] for m in (Model(x=found), written)
        )
        assert (ours.value, ours.std) == approx((theirs.value, theirs.std), rel=1e-6)


def test_the_reading_s_scatter_follows_the_weights_and_the_left_side():
    data = {"x": DOSE, "y": 3 * DOSE * (1 + NOISE)}
    for found in (
        fit("y = b*x", data, {"b": 1}, weights="1/y**2"),
        fit("log(y) = log(b*x)", data, {"b": 1}),
    ):
        x = found.inverse("x", [0.6, 24])
        assert np.sqrt(x.aleatoric_var) == approx(found.sigma * x.value)


def test_repeated_readings_do_not_average_out_their_specimen():
    rng, g = np.random.default_rng(0), np.arange(8).repeat(3)
    found = fit(
        LINE, {"x": g, "y": 2 * g + rng.normal(size=8)[g] + rng.normal(0, 0.3, 24)}, START, groups=g
    )
    between, b = found.summary().figures["standard deviation between groups"], found.parameters["b"]
    variance = found.inverse("x", 7, readings=4).aleatoric_var
    assert variance * b.value**2 == approx(between**2 + found.sigma**2 / 4)


def test_other_inputs_responses_and_units():
    Q = pint.Quantity
    data = {"x": Q(X, "mg"), "T": [1, 3, 2, 5, 4], "y": Q(Y, "mV"), "z": 2 * Y[::-1]}
    both = fit("y = a*x + b*T; z = c - d*x", data, dict.fromkeys("abcd", 1), weights=1)
    a, b, c, d = (own.value for own in both.parameters.values())
    x = both.inverse("x", Q(0.007, "V"), data={"T": [1, 4]}, response="y")
    assert (x.value, x.unit) == (approx((7 - b * np.array([1, 4])) / a), "mg")
    assert both.inverse("x", 9, response="z").value == approx((c - 9) / d)
    for options, message in [({}, "Name the one"), ({"response": "y"}, "needs 'T'")]:
        with pytest.raises(SympropError, match=message):
            both.inverse("x", 7, **options)


def test_readings_off_the_curve():
    with pytest.raises(SympropError, match=r"never reaches y = 2\.5"):
        saturating.inverse("x", 2.5)
    with pytest.warns(DomainWarning, match="1 of 3 readings have no result.*never"):
        assert saturating.inverse("x", [0.5, 2.5, np.nan]).valid.tolist() == [True, False, False]
    with pytest.warns(ExtrapolationWarning):
        assert line.inverse("x", 200).value == approx(199.95 / 1.99)
    hook = fit("y = a*x - b*x**2", {"x": X, "y": 8 * X - X**2}, START, sigma=0.1)
    with pytest.raises(SympropError, match="twice or more, at x = 2 and 6"):
        hook.inverse("x", 12)
    rising = fit("y = a*x - b*x**2", {"x": X, "y": 12 * X - X**2}, START, sigma=0.001)
    assert rising.inverse("x", [11, 27, 35]).value == approx([1, 3, 5])


@pytest.mark.parametrize(
    ("name", "observed", "options", "message"),
    [
        ("b", 7, {}, "'b' is no input"),
        ("x", "high", {}, "Give a number"),
        ("x", 7, {"readings": 0}, "1 or more"),
        ("x", Normal(7, 0.1), {"readings": 2}, "replaces the fit's scatter"),
        ("x", 7, {"data": {"x": 1}}, "what is sought"),
        ("x", 7, {"response": "z"}, "'z' is no response"),
    ],
)
def test_errors_name_the_cause(name, observed, options, message):
    with pytest.raises(SympropError, match=message):
        line.inverse(name, observed, **options)


def test_draws_near_a_plateau_follow_the_curve():
    found = saturating.inverse("x", 1.8)
    scatter = Normal(1.8, saturating.sigma * 1.000001, dof=10)
    written = Model(saturating.parameters, "x = b*y/(a - y)", y=scatter)
    ours, theirs = (
        model.propagate(method="montecarlo", samples=20_000, check=False)["x"].interval(0.9)
        for model in (Model(x=found), written)
    )
    assert ours == approx(theirs, rel=0.02)
    assert found.interval(0.9) == approx(theirs, rel=0.03)
