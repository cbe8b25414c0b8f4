"""Integrals and tables, against closed forms, mpmath and SciPy's splines."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import interpolate, special

from symprop import DomainWarning, Function, Model, Normal, SympropError, Table
from tests.physics.helpers import is_estimate, solved
from tests.shorthand import close

PLANCK = "integral(2*pi*h*c^2/(w^5*expm1(h*c/(w*k*T))), w, {}, {})"
SI = {"h": 6.62607015e-34, "c": 299792458, "k": 1.380649e-23, "T": Normal(1000, 2)}
X, Y, U = [0, 10, 20, 40], np.array([1, 1.2, 1.5, 2.3]), np.array([0.01, 0.02, 0.02, 0.04])
TABLE = Table(X, Normal(Y, U))


def found(formula, **nodes):
    return solved(f"result = {formula}", **nodes)["result"]


def test_plancks_law_in_a_band_and_in_all():
    band = found(PLANCK.format("a", "b"), a=Normal(8e-6, 5e-8), b=Normal(14e-6, 5e-8), **SI)
    assert is_estimate(band, 6044.656804, 117.1929)
    whole = Model(M=PLANCK.format(0, "inf"), **SI).propagate()["M"]
    assert is_estimate(whole, 56703.74419, 453.62995)
    by_frequency = found("integral(2*pi*h*f^3/c^2/expm1(h*f/(k*T)), f, 0, inf)", **SI)
    assert is_estimate(by_frequency, 56703.74419, 453.62995)


def test_a_pendulum_is_infinite_at_its_uncertain_limit():
    formula = "4*sqrt(L/(2*9.80665))*integral(1/sqrt(cos(x) - cos(a)), x, 0, a)"
    model = Model(period=formula, L=Normal(1, 0.001), a=Normal(1, 0.01))
    period = model.propagate()["period"]
    assert is_estimate(period, 2.139502939, 0.0030223792)
    assert (period.sensitivity("L"), period.sensitivity("a")) == close((1.0697515, 0.2826731), 2e-7)
    small = model.replace(a=0.01).propagate()["period"]
    assert small.value == close(4 / 9.80665**0.5 * special.ellipk(np.sin(0.005) ** 2), 1e-7)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    ("integral", "closed"),
    [
        ("exp(-x/a), x, 0, inf", "a"),
        ("exp(-x/a), x, 0, 1e9*b", "a"),
        ("exp(x/a), x, -inf, b", "a*exp(b/a)"),
        ("exp(-((x - 500*b)/a)^2), x, -inf, inf", "a*sqrt(pi)"),
        ("1/(a^2 + x^2), x, b, -b", "-2*atan(b/a)/a"),
        ("(x/a)^-0.9, x, 0, b", "10*a*(b/a)^0.1"),
        ("(x/a)^-1.2, x, b, inf", "5*a*(b/a)^-0.2"),
        ("log(x/a), x, 0, b", "b*log(b/a) - b"),
        ("1/sqrt(abs(x - a)), x, 0, b", "2*sqrt(a) + 2*sqrt(b - a)"),
        ("x if x < a else 0, x, 0, b", "a^2/2"),
        ("x if x < b else 0, x, 0, a", "a^2/2"),
        ("min(x, a), x, 0, b", "a*b - a^2/2"),
        ("cos(40*x/a), x, 0, b", "a*sin(40*b/a)/40"),
        ("j1(x/a), x, 0, b", "a*(1 - j0(b/a))"),
        ("(x/a)^4*exp(x/a)/expm1(x/a)^2, x, 0, 800*b", "4*pi^4/15*a"),
        ("integral(x*y, y, 0, x), x, a, b", "(b^4 - a^4)/8"),
    ],
)
def test_closed_forms_at_any_scale(integral, closed, scale):
    inputs = {"a": Normal(scale, rel=0.01), "b": Normal(2.5 * scale, rel=0.02)}
    expected = found(closed, **inputs)
    assert is_estimate(found(f"integral({integral})", **inputs), expected.value, expected.std)


def test_an_empty_range_still_has_slopes():
    empty = found("integral(exp(x), x, 1, b)", b=Normal(1, 0.1))
    assert is_estimate(empty, 0, 0.1 * np.e)


def test_second_order_is_that_of_the_closed_form():
    inputs = {"k": Normal([0.5, 2], 0.1), "b": Normal(2, 0.1)}
    a, b = (
        Model(y=formula, **inputs).propagate(method="quadratic", check=False)["y"]
        for formula in ("integral(exp(-k*x), x, 0, b)", "-expm1(-k*b)/k")
    )
    assert is_estimate(a, b.value, b.std, 1e-7)


def test_named_formulas_follow_the_variable():
    inputs = {"a": Normal(2, 0.1), "T2": Normal(3, 0.1)}
    assert is_estimate(found("integral(cp, T, 0, T2)", cp="a*T", **inputs), 9, 0.75)
    running = found("integral(cp, T, 0, T)", cp=Function(np.exp, "T"), T=Normal([1, 2], 0.1))
    assert is_estimate(running, np.expm1([1, 2]), 0.1 * np.exp([1, 2]))
    exposure = solved("dA/dt = -k*A; A(0) = 1; auc = integral(A, t, 0, 2)", k=Normal(1, 0.01))
    assert is_estimate(exposure["auc"], 1 - np.exp(-2), 0.01 * (1 - 3 * np.exp(-2)), 1e-6)


def test_an_integral_within_a_solve():
    text = "cp = a*T; solve T in (0, 100): integral(cp, T, 0, T) = Q"
    assert is_estimate(solved(text, a=2, Q=Normal(9, 0.6))["T"], 3, 0.1)


@pytest.mark.parametrize(
    ("integral", "cause"),
    [
        ("1/x, x, 0, a", "from 0 to 1 diverges"),
        ("1/x, x, -a, a", "diverges"),
        ("1/(x - 0.3), x, 0, a", "diverges"),
        ("1/x, x, a, inf", "from 1 to inf diverges"),
        ("a, x, 0, inf", "diverges"),
        ("sin(x), x, a, inf", "oscillates"),
        ("sqrt(0.5 - x), x, 0, a", "has none at x = 0.5"),
        ("integral(" * 5 + "x*a" + ", x, 0, x)" * 5 + ", x, 0, 1", "nest too deep"),
        ("floor(x), x, 0, a", "not known in advance"),
    ],
)
def test_a_failure_names_its_cause(integral, cause):
    with pytest.raises(SympropError, match=cause):
        found(f"integral({integral})", a=Normal(1, 0.01))


def test_only_the_row_that_diverges_is_bad():
    with pytest.warns(DomainWarning, match="row 1: the integral over x"):
        y = found("integral(x^-p, x, 1, inf)", p=Normal([3, 0.5], 0.01))
    assert y.valid.tolist() == [True, False]
    assert is_estimate(y[0], 0.5, 0.0025)


def test_the_variable_is_the_integrals_own():
    model = Model("y = integral(k*x, x, 0, b) + inf")
    assert model.inputs == ("k", "b", "inf")
    assert model.gradient("y")["b"] == sympy.Symbol("b") * sympy.Symbol("k")
    with pytest.raises(SympropError, match="like the variable of the integral"):
        model.rename({"k": "x"})
    with pytest.raises(SympropError, match="Expected a name"):
        Model("y = integral(x, 2*x, 0, 1)")
    with pytest.raises(SympropError, match="cannot stand here"):
        Model(y=Normal("integral(1, x, 0, 1)", 1)).propagate()


def test_an_integral_has_the_product_of_units():
    inputs = {"T1": "20 degC", "T2": Normal(30, 0.1, unit="degC"), "b": "0.002 kJ/K**2"}
    H = found("integral(b*T, T, T1, T2)", **inputs)
    assert H.unit == "J"
    assert is_estimate(H, 303.15**2 - 293.15**2, 0.2 * 303.15)
    named = Model("cp = b*T; H = integral(cp, T, T1, T2)", **inputs)
    with pytest.raises(SympropError, match="whose unit is unknown"):
        named.propagate()
    declared = named.with_units({"T": "degC", "cp": "kJ/K"})
    assert is_estimate(declared.propagate()["H"], H.value, H.std)


def test_values_from_a_table_share_its_points():
    result = solved("a = interp(y, 12); b = interp(y, 18); d = b - a", y=TABLE)
    assert is_estimate(result["a"], 1.26, 0.016492423)
    assert is_estimate(result["b"], 1.44, 0.016492423)
    assert result.corr("a", "b") == close(0.47058824, 1e-7)
    assert is_estimate(result["d"], 0.18, 0.016970563)
    assert list(result["d"].budget().variances) == ["y"]
    assert result["d"].budget().to_frame()["value"].isna().all()  # no one point stands for it
    rows = found("interp(y, x)", y=TABLE, x=[12, 18])
    assert is_estimate(rows[1] - rows[0], 0.18, 0.016970563)


def test_many_uncertain_points_give_each_row_its_two():
    knots, at = np.arange(40.0), np.random.default_rng(0).uniform(0, 39, 300)
    std = np.linspace(0.1, 0.5, 40)
    weights = np.transpose([np.interp(at, knots, point) for point in np.diag(std)])
    y = found("interp(y, x)", y=Table(knots, Normal(np.sqrt(knots), std)), x=at)
    assert y.cov() == pytest.approx(weights @ weights.T, abs=1e-14)
    assert (y - y.mean()).std == close(np.linalg.norm(weights - weights.mean(axis=0), axis=1))


def test_a_table_of_estimates_keeps_their_common_scale():
    scaled = Table(X, found("scale*y", scale=Normal(1, 0.01), y=Normal(Y, U)))
    assert is_estimate(found("interp(y, 12)", y=scaled), 1.26, 0.020754758)
    assert is_estimate(found("interp(y, 18) - interp(y, 12)", y=scaled), 0.18, 0.017065755)


def test_an_uncertain_point_and_uncertain_knots():
    assert is_estimate(found("interp(y, x)", y=TABLE, x=Normal(25, 0.5)), 1.7, 0.026925824)
    both = found("interp(y, 25)", y=Table(Normal(X, 0.2), Normal(Y, U)))
    assert is_estimate(both, 1.7, 0.019104973)
    assert list(both.budget().variances) == ["y"]


def test_a_table_is_integrated_inverted_and_followed_by_a_rate():
    assert is_estimate(found("integral(interp(y, x), x, 0, 40)", y=TABLE), 62.5, 0.54083269)
    assert is_estimate(
        solved("solve x in (0, 40): interp(y, x) = 1.9", y=TABLE)["x"], 30, 0.55901699
    )
    area = solved("dA/dx = interp(y, x); A(0) = 0", y=TABLE, x=40)["A"]
    assert is_estimate(area, 62.5, 0.54083269, 1e-6)
    spike = Table([0, 50, 50.001, 50.002, 100], [0, 0, 1000, 0, 0])
    assert solved("dA/dx = interp(y, x); A(0) = 0", y=spike, x=100)["A"].value == close(1, 1e-6)
    line = Table([0, 1, 2, 3, 9], [0, 1, 2, 3, 9], method="cubic")
    growth = solved("dA/dt = interp(y, A); A(0) = a", y=line, t=2, a=Normal(1, 0.1))["A"]
    assert is_estimate(growth, np.e**2, 0.1 * np.e**2, 1e-6)


def test_a_cubic_table_is_scipys_spline():
    x, y, at = np.array([0, 1, 2.5, 3, 5, 8]), np.array([1, 3, 2, 2.5, 7, 4]), [0, 0.3, 2.7, 7.9]
    spline = interpolate.CubicSpline(x, y)
    exact = found("interp(y, x)", y=Table(x, y, method="cubic"), x=Normal(at, 0.01))
    assert is_estimate(exact, spline(at), 0.01 * abs(spline(at, 1)))
    weights = interpolate.CubicSpline(x, np.eye(6))(at)
    by_y = found("interp(y, x)", y=Table(x, Normal(y, 0.1), method="cubic"), x=at)
    assert by_y.cov() == pytest.approx(0.01 * weights @ weights.T, abs=1e-14)
    moved = [
        [interpolate.CubicSpline(x + s * h, y)(2.7) for s in (1, -1)] for h in 1e-5 * np.eye(6)
    ]
    by_x = found("interp(y, 2.7)", y=Table(Normal(x, 0.02), y, method="cubic"))
    assert is_estimate(by_x, spline(2.7), 0.02 * np.linalg.norm(np.diff(moved)) / 2e-5)


def test_a_table_is_no_row_of_the_data():
    points = pd.DataFrame({"x": X, "y": Y}, index=list("abcd"))
    model = Model("v = interp(y, x)")
    table = Table(points["x"], Normal(points["y"], U))
    with pytest.warns(
        DomainWarning, match="41 lies outside the table 'y', which runs from 0 to 40"
    ):
        v = Model(model, y=table).propagate(pd.DataFrame({"x": [12, 41, 40]}))["v"]
    assert v.valid.tolist() == [True, False, True]
    assert is_estimate(model.propagate({"y": table, "x": 12})["v"], 1.26, 0.016492423)


def test_a_table_converts_its_units():
    cp = Table(Normal([0, 100], 0, unit="degC"), Normal([4, 5], 0.1, unit="kJ/K"))
    at = {"cp": cp, "T": "323.15 K", "T0": "0 degC"}
    assert is_estimate(found("interp(cp, T)", **at), 4500, 100 / 2**0.5)
    assert found("integral(interp(cp, x), x, T0, T)", **at).to("kJ").value == close(212.5)
    with pytest.raises(SympropError, match="the x of 'cp' and T differ in dimension"):
        found("interp(cp, T)", cp=cp, T="3 m")


@pytest.mark.parametrize(
    ("table", "formula", "cause"),
    [
        (Table([0, 2, 1], [1, 2, 3]), "1", "2 is followed by 1. Sort"),
        (Table([0, 1, 1], [1, 2, 3]), "1", "must increase"),
        (Table([0, 1], [1, 2, 3]), "1", "of one length"),
        (Table([0, 1, 2], [1, 2, 3], method="cubic"), "1", "at least 4"),
        (Table([0, 1], [1, np.nan]), "1", "missing"),
        (Table([0, 1], Normal("a", 1)), "1", "no formulas"),
        (Table(np.arange(3000), Normal(np.ones(3000), 1)), "1", "limit"),
        (TABLE, "2*y", "is a table. Read it with interp"),
        (3, "interp(y, 1)", "needs a table"),
    ],
)
def test_a_bad_table_is_an_error_when_the_model_is_built(table, formula, cause):
    with pytest.raises(SympropError, match=cause):
        Model(v=formula, y=table)
