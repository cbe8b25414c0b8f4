"""Every solver knows a formula's doses, knots, switches, kinks and peaks, and how they move."""

import numpy as np
import pytest
from scipy import optimize, stats

from symprop import DomainWarning, Function, Model, Normal, SympropError, SympropWarning, Table, fit
from tests.physics.helpers import is_estimate, solved
from tests.shorthand import close

DOSED = "dA/dt = -k*A; A(0) = 0; A += D at {when}; AUC = integral(A, t, {start}, 24)"
BOTH_WAYS = pytest.mark.parametrize(
    "solver", ["dy/dt = {rate}; y({start}) = 0; t = end", "y = integral({rate}, t, {start}, end)"]
)


def exposure(when, start=0, **nodes):
    model = Model(DOSED.format(when=when, start=start), k=0.2, D=100, **nodes)
    return model.propagate(outputs="AUC", check=False)["AUC"]


@pytest.mark.parametrize("lag", [2, 0])
def test_the_integral_of_a_dosed_state_moves_with_the_dose(lag):
    area, left = exposure("lag", lag=Normal(lag, 0.1)), np.exp(-0.2 * (24 - lag))
    assert area.value == close(500 * (1 - left), 1e-7)
    assert area.sensitivity("lag") == close(-100 * left, 1e-5)


@pytest.mark.parametrize(("tau", "start"), [(7, 0), (12, 0), (12, 12), (0.3, 0.9)])
def test_and_with_the_interval_also_where_a_dose_falls_on_a_limit(tau, start):
    def closed_form(tau):
        times = np.arange(0, 24, tau)
        return 500 * np.sum(np.exp(-0.2 * (start - times).clip(0)) - np.exp(-0.2 * (24 - times)))

    later = (closed_form(tau * (1 + 2e-7)) - closed_form(tau * (1 + 1e-7))) / (1e-7 * tau)
    area = exposure("0 every tau", start, tau=Normal(tau, 0.01))
    assert area.sensitivity("tau") == close(later, 1e-4)


def test_two_doses_at_one_time_each_have_their_own_slope():
    area = exposure("a, b", a=Normal(2, 0.1), b=Normal(2, 0.1))
    assert [area.sensitivity(name) for name in "ab"] == close([-100 * np.exp(-4.4)] * 2, 1e-4)


def test_a_jump_on_a_knot_keeps_its_slope():
    text, ramp = (
        "y = integral(interp(ramp, x) if x > a else 0, x, 0, 4)",
        Table([0, 2, 4], [0, 2, 4]),
    )
    assert is_estimate(solved(text, ramp=ramp, a=Normal(2, 0.1))["y"], 6, 0.2, 1e-6)


def test_the_smallest_root_follows_the_first_dose():
    text = """dx/dt = -2*x; x(0) = 0; x += 10 at first every 24; dy/dt = 2*x - y; y(0) = 0
        solve smallest t in (0, 168): y = 2"""
    first = np.linspace(0, 44, 23)
    delay = -np.log((1 + np.sqrt(0.6)) / 2)  # 20(exp(-s) - exp(-2s)) = 2
    found = Model(text, first=first).propagate(outputs="t")["t"]
    assert found.value == close(first + delay, 1e-7)


def test_a_response_that_starts_flat_is_found_after_its_dose():
    text = """dx/dt = -5*x; x(0) = 0; x += 1 at 31; dy/dt = 5*(x - y); y(0) = 0
        dz/dt = 5*(y - z); z(0) = 0; solve smallest t in (0, 500): z = 0.2"""
    delay = optimize.brentq(lambda s: stats.gamma.pdf(s, 3) - 0.2, 0, 2) / 5
    assert Model(text).propagate(outputs="t")["t"].value == close(31 + delay, 1e-7)


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_a_root_on_a_narrow_peak_of_a_table(method):
    x = np.arange(400.0, 801)
    for centre in (437, 512, 590):
        y = np.exp(-(((x - centre) / 2) ** 2) / 2) + 0.8 * np.exp(-(((x - 700) / 40) ** 2) / 2)
        nodes = {"c": Table(x, y, method=method), "v": Normal(0.5, 0.01)}
        found = solved("solve smallest x in (400, 800): interp(c, x) = v", **nodes)["x"]
        assert found.value == pytest.approx(centre - 2.355, abs=0.15)
    with pytest.raises(SympropError, match="has 4 roots"):
        solved("solve x in (400, 800): interp(c, x) = v", **nodes)


@pytest.mark.parametrize("exponent", ["-(x - c)^2", "-x^2 + 2*c*x - c^2"])
def test_a_root_on_a_narrow_peak_of_a_formula(exponent):
    centres = np.linspace(5, 85, 40)
    text = f"solve smallest x in (0, 100): x - 90 + 100*exp({exponent}) = 0"
    expected = [
        optimize.brentq(lambda x, c=c: x - 90 + 100 * np.exp(-((x - c) ** 2)), 0, c)
        for c in centres
    ]
    assert solved(text, c=centres)["x"].value == close(expected, 1e-9)


def test_a_root_under_an_integral_of_a_state_or_a_pulse():
    text = "solve smallest b in (0, 1000): integral(-(x - c)*exp(-(x - c)^2), x, 0, b) = 0.25"
    assert solved(text, c=337)["b"].value == close(337 - np.sqrt(np.log(2)), 1e-8)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-t^2 + 754*t - 142129)", np.sqrt(np.pi)),
        ("max(0, -t^2 + 754*t - 142128)", 4 / 3),
        ("max(0, 1 - (t - 377)^2)", 4 / 3),
        ("max(0, 1 - abs(t - 377))", 1),
        ("max(0, min(t - 376, 378 - t))", 1),
        ("interp(spike, sqrt(t))", 2 * 20 * 0.01),
    ],
)
def test_pulses_in_any_spelling(solver, pulse, area):
    spike = Table([0, 19.99, 20, 20.01, 101], [0, 0, 1, 0, 0])
    text = solver.format(rate=f"a*{pulse}", start=0)
    found = solved(text, a=Normal(1, 0.01), end=10_000, spike=spike)["y"]  # mostly unused
    assert is_estimate(found, area, area / 100, 1e-6)


@pytest.mark.parametrize(
    ("integrand", "mean"),
    [
        ("s*s*interp(tb, max(0, s - d))", 9 + 1 / 6 + 0.09),  # (d + 1)² + 1/6
        ("s*s*interp(tb, abs(s - d))", 8 + 7 / 3 + 0.18),  # 2d² + 7/3
        ("max(0, 1 - abs(s - d))", 1),
    ],
)
def test_second_order_of_a_kink_within_a_kink(integrand, mean):
    nodes = {"tb": Table([0, 1, 2, 9], [0, 1, 0, 0.0]), "d": Normal(2, 0.3)}
    model = Model(f"y = integral({integrand}, s, -1, 6)", **nodes)
    assert model.propagate(outputs="y", method="quadratic", check=False)["y"].value == close(
        mean, 1e-5
    )


def test_a_double_integral_finds_a_peak_along_both_variables():
    text = "I = integral(integral(A*exp(-((x - 12)^2 + (y - 30)^2)/{}), y, {}), x, {})"
    for twice_variance, limits in [(2, "0, 100"), (0.02, "-inf, inf")]:
        found = solved(text.format(twice_variance, limits, limits), A=Normal(1, 0.01))["I"]
        assert is_estimate(found, np.pi * twice_variance, np.pi * twice_variance / 100)


def test_a_peak_that_the_terms_do_not_show_is_searched_for():
    shapes = np.geomspace(100, 1e5, 31)
    text = "I = integral(x*exp((a - 1)*log(x) - x - gammaln(a)), x, 0, inf)"
    assert is_estimate(solved(text, a=Normal(shapes, 10))["I"], shapes, 10, 1e-5)
    peak = Function(lambda x: stats.norm.pdf(x, 500, 5), "x")
    for integrand, area in [("A*f, x, 0, inf", 1), ("A*(f + 0.001), x, 0, 3000", 4)]:
        model = Model(f"I = integral({integrand})", f=peak, A=Normal(1, 0.01))
        assert is_estimate(model.propagate(outputs="I", check=False)["I"], area, area / 100)


def test_a_function_that_is_zero_wherever_it_was_tried_warns():
    needle = Function(lambda x: stats.norm.pdf(x, 500.123, 1e-5), "x")
    with pytest.warns(SympropWarning, match="0 at each of the thousands of points"):
        Model("I = integral(f, x, 0, inf)", f=needle).propagate(outputs="I")
    none_yet = Model("I = integral(A*f, x, 0, 1)", f=Function(np.cos, "x"), A=Normal(0, 1))
    assert is_estimate(none_yet.propagate(outputs="I")["I"], 0, np.sin(1))


KNOTS, HEIGHTS = np.array([0, 1, 3, 3.5, 10]), np.array([2, 0, 50, 1, 7.0])


@pytest.mark.parametrize("knots", [KNOTS, Normal(KNOTS, 0)])
def test_a_stepped_table_holds_each_value_until_the_next(knots):
    steps, x = Table(knots, Normal(HEIGHTS, 0.1), method="previous"), [0, 0.99, 1, 3.2, 9, 10, 11]
    with pytest.warns(DomainWarning, match="11 lies outside the table"):
        y = solved("y = interp(steps, x)", steps=steps, x=x)["y"]
    assert is_estimate(y[:6], [2, 2, 0, 50, 1, 7], 0.1)
    assert (y[1] - y[0]).std == 0


@BOTH_WAYS
@pytest.mark.parametrize(("start", "end"), [(1.5, 8), (8, 1.5)])
@pytest.mark.parametrize("key", ["t - d", "9 - t + d"])
def test_a_stepped_table_that_is_shifted_and_stretched(solver, start, end, key):
    def area(d, s):
        ends = [s * (t - d if key == "t - d" else 9 - t + d) for t in (start, end)]
        cumulative = np.append(0, np.cumsum(HEIGHTS[:-1] * np.diff(KNOTS)))
        return np.diff(np.interp(ends, KNOTS, cumulative))[0] / s * (1 if key == "t - d" else -1)

    nodes = {"d": Normal(0.7, 0.01), "s": Normal(1.1, 0.01), "end": end}
    text = solver.format(rate=f"interp(steps, s*({key}))", start=start)
    y = solved(text, steps=Table(KNOTS, HEIGHTS, method="previous"), **nodes)["y"]
    assert y.value == close(area(0.7, 1.1), 1e-9)
    slopes = optimize.approx_fprime([0.7, 1.1], lambda p: area(*p), 1e-7)
    assert [y.sensitivity("d"), y.sensitivity("s")] == close(slopes, 1e-5)


@BOTH_WAYS
def test_the_times_of_the_steps_may_be_uncertain(solver):
    steps = Table(Normal(KNOTS, [0, 0.1, 0.1, 0.1, 0]), HEIGHTS, method="previous")
    y = solved(solver.format(rate="interp(steps, t)", start=0), steps=steps, end=9)["y"]
    assert is_estimate(y, 32.5, 0.1 * np.linalg.norm(np.diff(HEIGHTS[:-1])))


def test_steps_along_a_state_are_refused():
    with pytest.raises(SympropError, match="not known in advance"):
        solved("dx/dt = interp(s, x); x(0) = 0", s=Table(KNOTS, HEIGHTS, method="previous"), t=1)


def test_a_lag_is_fitted_through_the_integral():
    end = np.linspace(3, 12, 10)
    data = {"end": end, "AUC": 500 * (1 - np.exp(-0.2 * (end - 2)))}
    text = "dA/dt = -0.2*A; A(0) = 0; A += 100 at lag; AUC = integral(A, t, 0, end)"
    assert fit(text, data, {"lag": 0}, sigma=1, check=False).parameters["lag"].value == close(
        2, 1e-5
    )
