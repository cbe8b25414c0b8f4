"""Temperatures and their differences."""

import math
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symprop import Model, Normal, SympropError, SympropWarning, uncertain

PT100 = "R0*(1 + A*t)"


def result(formula, **inputs):
    return Model(y=formula, **inputs).propagate(outputs="y", check=False)["y"]


@pytest.mark.parametrize(
    ("formula", "A", "t"),
    [
        (PT100, "3.9e-3 1/degC", "25.0(1) degC"),
        (PT100, "2200 ppm/°F", "77.0(1) degF"),
        ("R0 + R0*A*t", "3.9e-3 1/degC", "25.0(1) degC"),
        ("R0*(1 + A*t**2)", "-5.8e-7 1/degC**2", "25.0(1) degC"),
        ("R0*exp(A*((t + t)/2))", "3.9e-3 1/degC", "25.0(1) degC"),
        ("R0 if A > 0 else R0*(1 + A*t)", "3.9e-3 1/degC", "25.0(1) degC"),
    ],
)
def test_a_coefficient_per_degree_does_not_multiply_a_reading(formula, A, t):
    with pytest.raises(SympropError, match=r"temperature 't'.*delta_degC.*T - T0.*'K'"):
        Model(y=formula, R0="100 ohm", A=A, t=t)


def test_the_rule_holds_across_equations_and_in_arithmetic():
    inputs = {"R0": "100 ohm", "A": "3.9e-3 1/degC", "a": "25.0(1) degC", "b": "20 degC"}
    with pytest.raises(SympropError, match="zero point"):
        Model("slope = R0*A; t = (a + b)/2; y = R0 + slope*t", **inputs)
    A, t = uncertain("3.9(1)e-3 1/degC"), uncertain("25.0(1) degC")
    with pytest.raises(SympropError, match="zero point"):
        2 * A * t
    with pytest.raises(SympropError, match="zero point"):
        A * (uncertain("0+-20 mK") + t)
    assert (A * (t - uncertain("0.0(1) degC"))).value == pytest.approx(0.0975)


@pytest.mark.parametrize(
    ("formula", "inputs", "message"),
    [
        (PT100, {"R0": "100 ohm", "A": "3.9e-3 1/K"}, "coefficient in 1/K"),
        ("m*c*t", {"m": "0.2 kg/s", "c": "4.2 J/(g*degC)"}, "coefficient in J/"),
        ("a + b*t", {"a": "0.1 K", "b": "1.002(1)"}, "offset to a multiple"),
        ("max(t, 0)", {}, "bare 0"),
    ],
)
def test_a_doubtful_formula_gets_one_warning_with_both_ways(formula, inputs, message):
    with pytest.warns(SympropWarning, match=f"{message}.*delta_degC.*'K'") as caught:
        Model(Model(y=formula, t="25.0(1) degC", **inputs)).with_units({}).propagate()
    assert len(caught) == 2  # one for each Model(...), and none for the copy or the propagation


@pytest.mark.parametrize("name", ["dT", "ΔT", "delta_T", "dT_lm", "T_rise"])
def test_a_name_like_a_difference_is_refused(name):
    with pytest.raises(SympropError, match="named like a difference"):
        Model(f"P = m*c*{name}", {name: "5.0(1) degC"}, m="0.2 kg/s", c="4.2 J/(g*K)")
    with pytest.raises(SympropError, match="named like a difference"):
        Model(f"y = {name}/m", m="1 m").with_units({name: "degF"})


R = "8.314462618 J/(mol*K)"
# Each is a formula, its other inputs, and its value in SI at a = 330 K and b = 290 K.
SOUND = [
    ("exp(-E/(R*a))", {"E": "5 kJ/mol", "R": R}, math.exp(-5e3 / 8.314462618 / 330)),
    ("n*R*a/V", {"n": "2 mol", "R": R, "V": "1 m3"}, 2 * 8.314462618 * 330),
    ("s*(a**4 - b**4)", {"s": "5.67e-8 W/(m2 K4)"}, 5.67e-8 * (330**4 - 290**4)),
    ("a/(a - b)", {}, 330 / 40),
    ("b*r**0.286", {"r": "8.0(1)"}, 290 * 8**0.286),
    ("b + b*(r**0.286 - 1)/e", {"r": "8.0(1)", "e": "0.8(1)"}, 290 * (1 + (8**0.286 - 1) / 0.8)),
    ("R0*(1 + A*(a - b))", {"R0": "100 ohm", "A": "0.004 1/degC"}, 116),
    ("h*a - h*b", {"h": "10 W/(m2 degC)"}, 400),
    ("(m*c*a + M*c*b)/(m*c + M*c)", {"m": "1 g", "M": "3.0(1) g", "c": "4 J/(g*degC)"}, 300),
    ("w*a + (1 - w)*b", {"w": "0.25(1)"}, 300),
    ("b + (a - b)*exp(-t/tau)", {"t": "1 s", "tau": "1.0(1) s"}, 290 + 40 / math.e),
    ("b + rate*t", {"rate": "2 degC/min", "t": "5 min"}, 300),
    ("a + c", {"c": "20(20) mK"}, 330.02),
    ("1/(1/b + log(r)/B)", {"r": "2.0(1)", "B": "3950 K"}, 1 / (1 / 290 + math.log(2) / 3950)),
]
SCALES = {
    "K": (1, 0),
    "mK": (1e3, 0),
    "degC": (1, -273.15),
    "degF": (1.8, -459.67),
    "degR": (1.8, 0),
}


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(SOUND), *[st.sampled_from(list(SCALES))] * 3, st.booleans())
def test_a_sound_model_is_silent_and_the_same_on_every_scale(case, first, second, shown, exact):
    def on_scale(kelvin, unit):
        factor, offset = SCALES[unit]
        value = kelvin * factor + offset
        return f"{value!r} {unit}" if exact else Normal(value, 0.1 * factor, unit=unit)

    formula, inputs, expected = case
    y = result(formula, a=on_scale(330, first), b=on_scale(290, second), **inputs)
    assert y.value == pytest.approx(expected)
    if not exact:
        in_kelvin = result(formula, a=on_scale(330, "K"), b=on_scale(290, "K"), **inputs)
        assert y.std == pytest.approx(in_kelvin.std)
    if y.unit == "K":
        assert y.to(shown).value == pytest.approx(expected * SCALES[shown][0] + SCALES[shown][1])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.sampled_from(["a - b", "a - b + c", "(a - b)/2 - c", "abs(b - a)", "c + rate*t", "V/S"]),
    *[st.sampled_from(["K", "degC", "degF"])] * 4,
)
def test_a_difference_never_takes_a_zero_point(formula, first, second, step, shown):
    size, delta = SCALES[step][0], "K" if step == "K" else f"delta_{step}"
    kelvin = {"a": 330, "b": 290, "c": 0.5, "rate": 2, "t": 5, "V": 800, "S": 40}
    inputs = {
        name: Normal(kelvin[name] * SCALES[unit][0] + SCALES[unit][1], 0.1, unit=unit)
        for name, unit in (("a", first), ("b", second))
    }
    inputs |= {"c": f"{0.5 * size} {delta}", "rate": f"{2 * size} {step}/s", "t": "5 s"}
    y = result(formula, V="800 uV", S=f"{40 / size} uV/{step}", **inputs)
    try:
        found = y.to(shown).value
    except SympropError as refusal:
        assert "K" in (first, second, step)
        assert "may be a difference" in str(refusal)
        found = y.to(f"delta_{shown}").value
    assert found == pytest.approx(result(formula, **kelvin).value * SCALES[shown][0])


def test_a_declared_unit_follows_the_same_rule():
    thermocouple = Model("y = V/S", V="4096(1) uV", S="40.96 uV/degC")
    assert thermocouple.with_units({"y": "degC"}).propagate()["y"].value == pytest.approx(100)
    error = Model("e = ti - ts + c", ti="100.20 degC", ts="100.05 degC", c="0+-20 mK")
    assert error.with_units({"e": "delta_degC"}).propagate()["e"].value == pytest.approx(0.15)
    with pytest.raises(SympropError, match=r"0\.15 K, which may be a difference"):
        error.with_units({"e": "degC"}).propagate()
    with pytest.raises(SympropError, match="may be a difference"):
        error.with_units({"e": "mK"}).propagate()["e"].to("degC")
    with pytest.warns(SympropWarning, match="may be a difference"):
        result("V/S", V="4096(1) uV", S="40.96 uV/K").to("degC")
    assert uncertain("4.2(1) K").to("degC").value == pytest.approx(-268.95)


def test_a_temperature_is_no_difference():
    T = uncertain("3.0(1) degC")
    for estimate in (T, result("x", x=T), result("(x + x)/2", x=T)):
        with pytest.raises(SympropError, match="is for differences"):
            estimate.to("delta_degC")
    with pytest.raises(SympropError, match="zero point"):
        result("a - b - c", a=T, b="1 degC", c="0.1 degC")


def test_a_reading_in_kelvin_is_an_absolute_temperature():
    T, beta = uncertain("80.0(1) degC").to("K"), uncertain("1.0(1)e-3 1/K")
    assert ((2 * T).value, (T + T).value) == pytest.approx((706.3, 706.3))
    assert (beta * T).value == pytest.approx(0.35315)
    doubled = Model("mean = (a + a)/2; y = 2*mean", a="80.0(1) degC").propagate()["y"]
    assert doubled.value == pytest.approx(706.3)


def test_a_plain_value_keeps_the_unit_of_the_one_that_it_replaces():
    model = Model("y = 2*z; z = x", x="5.0(1) mm")
    with warnings.catch_warnings(action="error"):
        for new, y in [({"x": 6}, 12), ({"x": Normal(6, 1)}, 12), ({"x": "6 cm"}, 120)]:
            found = model.replace(**new).propagate()["y"]
            assert found.to("mm").value == pytest.approx(y)
        assert model.replace(z=3).propagate()["y"].unit == "mm"


@pytest.mark.parametrize(
    ("text", "wrong", "right", "expected"),
    [
        ("dy/dt = r; y(0) = T; y += D at 0", "5 degC", "5 delta_degC", 338.15),
        ("dy/dT = k; y(T0) = 0; y += 1 at T0 every D", "20 degC", "20 K", 3.5),
        ("dy/dT = k; y(D) = 0", "10 delta_degC", "10 degC", 0.4),
        ("y = integral(k, s, D, T)", "10 delta_degC", "283.15 K", 0.4),
    ],
)
def test_a_solver_tells_a_temperature_from_a_change(text, wrong, right, expected):
    given = {"r": "2 degC/min", "t": "5 min", "k": "0.01 1/degC", "T0": "0 degC", "T": "50 degC"}
    with pytest.raises(SympropError, match="zero point"):
        Model(text, **given, D=wrong)
    assert Model(text, **given, D=right).propagate()["y"].value == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    ["y = integral(c, s, 0, T)", "dy/dT = c; y(0) = 0", "dy/dT = c; y(Z) = 0; y += c*Z at 0"],
)
def test_a_bare_zero_beside_degrees_is_refused_and_beside_kelvin_is_absolute(text):
    with pytest.raises(SympropError, match="which zero point"):
        Model(text, c="4.0(1) J/degC", Z="0 K", T="100 degC")
    found = Model(text, c="4.0(1) J/degC", Z="0 K", T="100 K").propagate()["y"]
    assert (found.value, found.std) == pytest.approx((400, 10))


@pytest.mark.parametrize("text", ["y = integral(r, s, 0, t)", "dy/dt = r; y(0) = 0"])
def test_a_rate_in_degrees_adds_up_to_a_difference(text):
    found = Model(text, r="2.0(1) degC/min", t="5 min").propagate()["y"]
    assert found.to("degC").value == pytest.approx(10)
    with pytest.raises(SympropError, match="may be a difference"):
        Model(text, r="2.0(1) K/min", t="5 min").propagate()["y"].to("degC")
