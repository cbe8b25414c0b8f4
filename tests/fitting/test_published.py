"""Fits whose answers are published, or known in closed form."""

import math
import pickle

import numpy as np
import pandas as pd
import pint
import polars as pl
import pytest
import statsmodels.api as sm
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import least_squares

from symprop import ExtrapolationWarning, Function, Model, Normal, SympropError, fit

X, Y = np.arange(1.0, 6), np.array([2.1, 3.9, 6.2, 7.8, 10.1])
DATA, LINE, START = {"x": X, "y": Y}, "y = a + b*x", {"a": 1, "b": 1}


def table(fitted):
    frame = fitted.summary().to_frame()
    return frame["value"].to_numpy(), frame["std"].to_numpy()


def test_gum_h3_thermometer_calibration():
    t = [21.521, 22.012, 22.512, 23.003, 23.507, 23.999, 24.513, 25.002, 25.503, 26.010, 26.511]
    b = [-0.171, -0.169, -0.166, -0.159, -0.164, -0.165, -0.156, -0.157, -0.159, -0.161, -0.160]
    line = fit("b = y1 + y2*(t - 20)", {"t": t, "b": b}, {"y1": 0, "y2": 0})
    values, errors = table(line)
    assert values == approx([-0.17120379, 0.002182698], rel=2e-6)
    assert errors == approx([0.00287760, 0.000667939], rel=2e-6)
    assert line.parameters.corr("y1", "y2") == approx(-0.930430, abs=1e-6)
    assert (line.sigma, line.dof) == (approx(0.00349756, rel=2e-6), 9)
    at_30 = line.propagate({"t": 30})["b"]
    assert at_30.value == approx(-0.14937681)
    assert (at_30.epistemic_var**0.5, at_30.std) == approx((0.00413860, 0.00541857), rel=2e-6)


def test_bands_of_the_mean_and_of_a_new_observation():
    line = fit(LINE, DATA, START)
    y = line.propagate({"x": 3})["y"]
    assert y.interval(kind="epistemic") == approx((5.75121, 6.28879), abs=1e-5)
    assert y.interval() == approx((5.36161, 6.67839), abs=1e-5)
    assert list(y.budget().shares) == ["y scatter", "y fit"]
    bare = line.with_scatter(std=0)
    assert bare.propagate({"x": Normal(3, 0.1)})["y"].std == approx(0.216181, abs=1e-6)
    with pytest.warns(ExtrapolationWarning):
        ends = bare.propagate({"x": [3, 10]})["y"]
    assert Model("d = q - p", p=ends[0], q=ends[1]).propagate()["d"].std == approx(0.418051, 1e-5)


def test_scatter_is_independent_between_rows_unless_told_otherwise():
    line, rows = fit(LINE, DATA, START), {"x": np.full(4, 3.0)}
    assert line.propagate(rows)["y"].mean().aleatoric_var == approx(107 / 3000 / 4)
    shared = line.with_scatter(per_row=False)
    assert shared.propagate(rows)["y"].mean().aleatoric_var == approx(107 / 3000)


def test_stated_sigma_is_not_rescaled():
    line = fit(LINE, DATA, START, sigma=0.5)
    assert table(line)[1] == approx([0.524404, 0.158114], abs=1e-6)
    y = line.propagate({"x": 3})["y"]
    assert (y.aleatoric_var, y.dof) == (approx(0.25), math.inf)
    assert line.summary().figures["chi-square"] == approx(0.107 / 0.25)
    assert "absolute" in " ".join(line.summary().notes)
    assert line.sigma == approx(math.sqrt(107 / 3000))


@pytest.mark.parametrize("sigma", [0.1 * X, "u", "0.1*x"])
def test_sigma_for_each_row_carries_over_to_new_rows(sigma):
    line = fit(LINE, {**DATA, "u": 0.1 * X}, START, sigma=sigma)
    peer = sm.WLS(Y, sm.add_constant(X), (0.1 * X) ** -2).fit(cov_type="fixed scale")
    assert table(line) == (approx(peer.params), approx(peer.bse))
    assert line.propagate({"x": 3})["y"].aleatoric_var == approx(0.3**2)
    y = line.with_scatter(std="0.1*y").propagate({"x": 3})["y"]
    assert y.aleatoric_var == approx((0.1 * y.value) ** 2)


def test_relative_weights_match_statsmodels():
    line = fit(LINE, DATA, START, weights=1 / X).with_scatter(weight="1/x")
    peer = sm.WLS(Y, sm.add_constant(X), 1 / X).fit().get_prediction([[1, 7]], weights=1 / 7)
    assert line.propagate({"x": 7})["y"].interval() == approx(tuple(peer.conf_int(obs=True)[0]))


def test_a_row_of_weight_zero_gives_no_degree_of_freedom():
    line = fit(LINE, {"x": [*X, 6], "y": [*Y, 99]}, START, weights=[1, 1, 1, 1, 1, 0])
    assert (line.dof, table(line)[1]) == (3, approx([0.198074, 0.0597216], abs=1e-6))


def test_parameters_near_zero_keep_their_errors():
    x = np.linspace(-1, 1, 20)
    for y in (x**2 + 0.01 * x**3, 1 + 0.01 * x**3):
        errors = table(fit("y = a + b*x**2", {"x": x, "y": y}, START, check=False))[1]
        assert errors == approx([0.00154823, 0.00313749], rel=3e-6)
    exact = fit(LINE, {"x": [0, 1, 2], "y": [0, 1, 2]}, START, sigma=1)
    assert table(exact)[1] == approx([math.sqrt(5 / 6), math.sqrt(1 / 2)])


def test_timestamps_change_neither_slope_nor_band():
    line = fit(LINE, {"x": X + 1.7e9, "y": Y}, START)
    assert (line.parameters["b"].value, line.parameters["b"].std) == approx((1.99, 0.0597216), 1e-5)
    y = line.propagate({"x": 3 + 1.7e9})["y"]
    assert (y.value, y.epistemic_var**0.5) == approx((6.02, 0.0844591), rel=1e-5)


def test_a_calibration_line_reads_backwards():
    line = fit("y = B0 + B1*x", DATA, {"B0": 0, "B1": 1})
    c = (7 - 0.05) / 1.99
    expected = math.sqrt(107 / 3000 * (1 / 5 + (c - 3) ** 2 / 10)) / 1.99
    for part in (line, line.parameters):
        found = Model(part, "c = (reading - B0)/B1").propagate({"reading": 7}, outputs="c")["c"]
        assert (found.value, found.std, found.dof) == approx((c, expected, 3))


@pytest.mark.parametrize("start", [{"A": 1e15, "Ea": 1e5}, {"A": 1e13, "Ea": 2.5e5}])
def test_badly_scaled_parameters_reach_full_accuracy(start):
    T = np.linspace(650, 850, 12)
    data = {"T": T, "k": 1.39e15 * np.exp(-271.9e3 / (8.314 * T))}
    fitted = fit(Model("k = A*exp(-Ea/(R*T))", R=8.314), data, start)
    assert table(fitted)[0] == approx([1.39e15, 271.9e3], rel=1e-10)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(-100, 100), st.integers(-100, 100), st.sampled_from(["linear", "huber"]))
def test_units_of_the_data_change_nothing(x_power, y_power, loss):
    def fitted(per_x, per_y):
        data = {"x": X * per_x, "y": Y * per_y}
        found = fit("y = a*x/(b + x)", data, {"a": 50 * per_y, "b": 20 * per_x}, loss=loss)
        return np.array(table(found)) / [per_y, per_x]

    Y = np.array([2.1, 3.3, 4.4, 4.8, 5.5])
    assert fitted(10.0**x_power, 10.0**y_power) == approx(fitted(1, 1), rel=1e-6)


def test_zero_dose_rows_fit():
    dose = np.array([0, 0, 0.3, 1, 2, 4, 8, 16])
    noise = np.array([0.02, -0.01, 0.01, -0.02, 0.01, 0.02, -0.02, 0.01])
    y = 3 * dose**1.5 / (2**1.5 + dose**1.5) + noise
    peer = least_squares(lambda p: p[0] / (1 + (p[1] / dose[2:]) ** p[2]) - y[2:], [3, 2, 1.5])
    for model in ("y = top*x**n/(K**n + x**n)", "y = top*(x/K)**n/(1 + (x/K)**n)"):
        found = fit(model, {"x": dose, "y": y}, {"top": 1, "K": 1, "n": 0.7})
        assert table(found)[0] == approx(peer.x, rel=1e-5)


def test_every_way_to_state_a_model_gives_one_fit():
    a, b, x, y = sympy.symbols("a b x y")
    forms = [
        (LINE, pd.DataFrame(DATA).assign(note="text")),
        (LINE, pl.DataFrame(DATA)),
        (sympy.Eq(y, a + b * x), DATA),
        (Model(LINE, x=X), {"y": Y}),
        (Model(LINE, a=7), DATA),
        (Model("y = a + rise; z = 2*y", rise=Function(np.multiply, "b", "x")), DATA),
        (Model(y=Function(lambda a, b, x: a + b * x, "a", "b", "x")), DATA),
        (["y = a + b*x*c", {"c": 1}], DATA),
        ("y = a + b*x*c", {**DATA, "c": 1}),
        (LINE, {"x": X.reshape(5, 1), "y": Y.reshape(5, 1)}),
    ]
    for model, data in forms:
        values, errors = table(fit(model, data, START))
        assert (values, errors) == (approx([0.05, 1.99]), approx([0.198074, 0.0597216], rel=1e-5))


def test_a_constant_alone_is_the_mean():
    mean = fit("y = m", {"y": Y}, {"m": 0}).parameters["m"]
    assert (mean.value, mean.std) == approx((Y.mean(), Y.std(ddof=1) / 5**0.5))


@pytest.mark.parametrize(
    ("left", "forward"),
    [
        ("log(y)", np.log),
        ("log10(y)", np.log10),
        ("sqrt(y)", np.sqrt),
        ("1/y", lambda y: 1 / y),
        ("y**2", np.square),
        ("x/y", lambda y, x: x / y),
        ("y*x", lambda y, x: y * x),
        ("log(y/x)", lambda y, x: np.log(y / x)),
        ("log(y/(1 - y))", lambda y: np.log(y / (1 - y))),
        ("log(-log(1 - y))", lambda y: np.log(-np.log(1 - y))),
    ],
)
def test_a_transformed_left_side_is_undone(left, forward):
    def transformed(y, x):
        return forward(y, x) if "x" in left else forward(y)

    line = fit(f"{left} = a + b*x", {"x": X, "y": Y / 11}, START)
    peer = sm.OLS(transformed(Y / 11, X), sm.add_constant(X)).fit()
    assert table(line) == (approx(peer.params), approx(peer.bse))
    y = line.propagate({"x": 2.5}, check=False)["y"]
    expected = peer.get_prediction([[1, 2.5]])
    slope = (transformed(y.value + 1e-6, 2.5) - transformed(y.value - 1e-6, 2.5)) / 2e-6
    assert transformed(y.value, 2.5) == approx(expected.predicted[0])
    assert y.std * abs(slope) == approx(expected.se_obs[0], rel=1e-6)


def test_a_transformed_fit_is_a_model_like_any_other():
    line = fit(["log(y) = a + b*x/c", {"c": 2}], DATA, START)
    assert (line.inputs, line.outputs) == (("x",), ("y",))
    assert str(line.expression("y")) == "exp(a + b*x/c)"
    renamed = pickle.loads(pickle.dumps(line)).rename({"y": "k", "a": "lnA", "x": "t"})
    both = Model(line, renamed, "ratio = k/y").propagate({"x": 2, "t": 2}, check=False)
    assert both["ratio"].epistemic_var == approx(0, abs=1e-20)
    assert renamed.parameters["lnA"].std == line.parameters["a"].std
    assert renamed.profile_intervals()["lnA"] == line.profile_intervals()["a"]


def test_changing_the_data_afterwards_changes_nothing():
    data = {"x": X.copy(), "y": Y.copy()}
    line = fit(LINE, data, START)
    before = line.profile_intervals()
    data["y"][0] = 50
    assert line.profile_intervals() == before


def test_a_fit_keeps_the_units_of_its_data():
    quantity = pint.get_application_registry().Quantity
    data = {"x": quantity(X, "min"), "y": quantity(Y, "degC")}
    line = fit(LINE, data, START, sigma=quantity(500, "mK"))
    y = line.propagate({"x": quantity(180, "s")})["y"].to("K")
    assert (y.value, y.var) == approx((273.15 + 6.02, 0.25 * 1.2))
    slope = line.with_units({"b": "K/min"}).parameters["b"].to("K/s")
    assert (slope.value, slope.std) == approx((1.99 / 60, 0.158114 / 60), rel=1e-5)
    with pytest.raises(SympropError, match="sigma is in s"):
        fit(LINE, data, START, sigma=quantity(1, "s"))
    with pytest.raises(SympropError, match="plain magnitudes"):
        fit(LINE, data, {"a": quantity(1, "K"), "b": 1})
    with pytest.raises(SympropError, match="plain magnitudes"):
        fit(Model("y = a + b*x*c", c=1000).with_units({"c": "mm"}), DATA, START)


@pytest.mark.parametrize("method", ["quadratic", "montecarlo"])
def test_other_methods_agree_on_a_line(method):
    y = fit(LINE, DATA, START).propagate({"x": 3}, method=method)["y"]
    assert (y.value, y.std) == approx((6.02, 0.206882), abs=0.003)
    assert y.interval() == approx((5.36161, 6.67839), abs=0.02)
