import math
import pickle
import sys

import numpy as np
import pandas as pd
import pint
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from symprop import (
    Correlated,
    Function,
    Model,
    Normal,
    Readings,
    SympropError,
    SympropWarning,
    Table,
    Uniform,
    fit,
    load,
)
from symprop.adapters import from_sklearn
from symprop.units import unit as unit_module

Q = pint.UnitRegistry().Quantity


def arrhenius(T):
    return Model(
        "k = A*exp(-Ea/(R*T))",
        A=Normal(1e13, 5e11, unit="1/s"),
        Ea=Normal(50, 0.5, unit="kJ/mol"),
        R=Q(8.314462618, "J/(mol*K)"),
        T=T,
    )


@pytest.mark.parametrize("engine", ["numpy", "numba"])
@pytest.mark.parametrize(
    "T",
    [
        Normal(25, 0.5, unit="degC"),
        Normal(77, 0.9, unit="°F"),
        Normal(Q(25, "degC"), Q(0.5, "K")),
        Normal(Q(298.15, "K"), Q(0.5, "degC")),
    ],
    ids=repr,
)
def test_arrhenius_in_lab_units(T, engine):
    k = arrhenius(T).propagate(engine=engine, check=False)["k"]
    assert (k.value, k.std) == pytest.approx((17393.17968, 3661.918906), rel=1e-9)
    assert k.unit == "1/s"
    assert k.budget().shares == pytest.approx({"A": 0.05640, "Ea": 0.91779, "T": 0.02581}, abs=1e-5)


def test_results_and_budgets_are_in_the_declared_units():
    k = arrhenius(Normal(25, 0.5, unit="degC")).propagate(check=False)["k"]
    assert str(k) == "1.74(37)e4 1/s"
    assert k.sensitivity("Ea") == pytest.approx(-k.value * 1000 / (8.314462618 * 298.15))
    line = k.to("1/ms").budget().to_frame().loc["Ea"]
    assert (line["value"], line["std"], line["unit"]) == (50, 0.5, "kJ/mol")
    assert line["sensitivity"] == pytest.approx(k.sensitivity("Ea") / 1000)
    assert "kJ/mol" in str(k.budget())
    assert k.probability(above=Q(k.value / 1000, "kHz")) == pytest.approx(0.5)


def test_an_uncertainty_is_a_difference():
    T = Model(T=Normal(20, 0.5, unit="degC")).propagate()["T"]
    assert (T.to("K").value, T.to("K").std) == pytest.approx((293.15, 0.5))
    assert (T.to("degF").value, T.to("degF").std) == pytest.approx((68, 0.9))
    assert f"{T:±}" == "(20.00 ± 0.50) degC"
    with pytest.warns(SympropWarning, match="'T' has a relative uncertainty in degC") as caught:
        Model(T=Normal(20, rel=0.025, unit="degC")).propagate()
    assert len(caught) == 1


def test_differences_and_means_of_temperatures():
    inputs = {"a": Normal(30, 0.3, unit="degC"), "b": Normal(20, 0.4, unit="degC")}
    result = Model("rise = a - b; middle = (a + b)/2; end = a + rise", **inputs).propagate()
    assert (result["rise"].to("degF").value, result["rise"].to("degF").std) == pytest.approx(
        (18, 0.9)
    )
    assert result["middle"].to("degC").value == pytest.approx(25)
    assert result["end"].to("degC").value == pytest.approx(40)
    with pytest.raises(SympropError, match=r"'T' adds.*delta_degC"):
        Model("T = a + b", **inputs)
    corrected = Model("T = a + c", a=inputs["a"], c=Normal(1, 0.4, unit="delta_degC"))
    assert corrected.with_units({"T": "degC"}).propagate()["T"].value == pytest.approx(31)
    with pytest.raises(SympropError, match="zero point"):
        Model(T=Normal([1, 2], 1, unit="degC")).propagate()["T"].sum()


def test_angles_and_percentages_are_numbers():
    y = Model("y = p*sin(t)", t=Normal(30, 1, unit="deg"), p=Q(100, "percent")).propagate()["y"]
    assert (y.value, y.std, y.unit) == (pytest.approx(0.5), pytest.approx(0.0151150, rel=1e-5), "")
    assert y.to("%").value == pytest.approx(50)


@pytest.mark.parametrize(
    ("text", "echo"),
    [("rpm", r"1 rpm is 0\.10472 1/s"), ("J/mol*K", r"read as J\*K/mol"), ("W/m**2*K", r"K\*W/m")],
)
def test_units_that_pint_reads_otherwise_than_people_are_echoed(text, echo):
    with pytest.warns(SympropWarning, match=echo):
        Model(x=Normal(60, 1, unit=text))


@pytest.mark.parametrize("text", ["J/mol/K", "J/(mol K)", "kg m / s ** 2", "m/s^2", "mol/L", "m²"])
def test_clear_units_pass_quietly(text):
    x = Model("y = x", x=Normal(1, 1, unit=text)).propagate()["y"]
    assert Q(x.value, x.unit).m_as(text) == pytest.approx(1)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + t", "In 'y', the two sides of 'add' differ in dimension: mm and s"),
        ("x + 1", "mm and no unit"),
        ("x if x > t else x", "'greater' differ in dimension: mm and s"),
        ("exp(x/t)", r"In 'y', exp needs a number with no unit.*m/s"),
        ("floor(x)", "floor needs"),
        ("x**n", "not one exact number"),
        ("2**t", "exponent needs"),
    ],
)
def test_dimensions_are_checked_when_the_model_is_built(formula, message):
    with pytest.raises(SympropError, match=message):
        Model(y=formula, x=Normal(1, 0.1, unit="mm"), t=Q(2, "s"), n=Normal(2, 0.1))


@pytest.mark.parametrize(
    ("formula", "value", "unit"),
    [
        ("max(x, 0) if x > 0 else 0", 8, "mm"),
        ("10*x - x/n", 76, "mm"),
        ("pi*m*sin(x/x)", 3000 * math.pi * math.sin(1), "g"),
        ("1/x", 125, "1/m"),
        ("cbrt(x)**3/t**n", 0.002, "m/s**2"),
        ("x**(1/3)*x**(2/3)", 0.008, "m"),
        ("atan2(x, x)", math.pi / 4, ""),
        ("m*x/t**2", 0.006, "N"),
        ("sqrt(t)", math.sqrt(2), "s**0.5"),
    ],
)
def test_sums_and_multiples_keep_their_unit_and_other_formulas_are_in_si(formula, value, unit):
    model = Model(y=formula, x=Normal(8, 0.01, unit="mm"), t=Q(2, "s"), n=2, m=Q(3000, "g"))
    y = model.propagate(outputs="y")["y"]
    assert (y.value, y.unit) == (pytest.approx(value), unit)


def test_data_needs_a_unit_once_the_model_has_units():
    model = Model("v = x/t", t=Normal(2, 0.01, unit="s"))
    with pytest.raises(SympropError, match=r"data for 'x' has no unit.*with_units"):
        model.propagate({"x": [1, 2]})
    assert model.propagate({"x": Q([100, 200], "cm")})["v"].value == pytest.approx([0.5, 1])
    declared = model.with_units({"x": "km", "v": "km/h"})
    assert declared.propagate(pd.DataFrame({"x": [1]}))["v"].value == pytest.approx([1800])
    converted = declared.propagate({"x": Normal(500, 10, unit="m")})
    assert (converted["x"].value, converted["x"].std) == pytest.approx((0.5, 0.01))
    with pytest.raises(SympropError, match="'x' is in kg, which does not convert to km"):
        declared.propagate({"x": Q(1, "kg")})
    with pytest.raises(SympropError, match="'v' is in m/s, which does not convert to kg"):
        declared.with_units({"v": "kg"})


def test_a_column_with_an_error_is_read_in_the_inputs_unit():
    model = Model("y = T", T=Normal("T", "0.1 + 0.002*T", unit="degC"))
    for column in ([100.0], Q([373.15], "K")):
        y = model.propagate({"T": column})["y"]
        assert (y.value[0], y.std[0]) == pytest.approx((373.15, 0.3))
    by_column = Model("y = T", T=Normal("T", "u", unit="degC"))
    assert by_column.propagate({"T": 20, "u": Q(0.9, "degF")})["y"].std == pytest.approx(0.5)
    with pytest.raises(SympropError, match="'x' has no unit"):
        Model("y = x*c", x=Normal("x", 1), c=Q(1, "m")).propagate({"x": 1})


def test_units_survive_composing_renaming_and_pickling():
    model = Model("area = w*h", w=2, h=Uniform(Q(1, "m"), Q(300, "cm"))).with_units({"w": "mm"})
    for copy, name in [
        (Model(model, "more = area"), "more"),
        (Model(model.graph), "area"),
        (model.rename({"w": "width", "area": "A"}), "A"),
        (model.replace(w=2.0), "area"),
        (model.replace(w=Q(0.2, "cm")), "area"),
        (pickle.loads(pickle.dumps(model)), "area"),
        (Model(model.propagate(), "more = area"), "more"),
        (Model("more = a", a=model.propagate()["area"].to("cm**2")), "more"),
    ]:
        found = copy.propagate()[name]
        assert found.to("m**2").value == pytest.approx(0.004)


def test_groups_readings_and_functions_take_units():
    pair = Correlated({"a": Normal(1, 0.1, unit="m"), "b": Normal(100, 10, unit="cm")}, 1)
    assert Model("d = a - b", pair).propagate()["d"].std == pytest.approx(0, abs=1e-15)
    model = Model(y=Function(np.square, "x"), x=Readings(Q([2.99, 3.01], "mm")))
    y = model.with_units({"y": "mm**2"}).propagate()["y"]
    assert y.to("cm**2").value == pytest.approx(0.09)


@pytest.mark.parametrize("how", ["sklearn", "fit"])
def test_a_fitted_model_sees_magnitudes_in_its_declared_units(how):
    data = pd.DataFrame({"T": [10.0, 20, 30, 40], "L": [1.0, 2.1, 2.9, 4.0]})
    if how == "fit":
        plain = fit("L = a + b*T", data, {"a": 0, "b": 1})
    else:
        plain = from_sklearn(LinearRegression().fit(data[["T"]], data["L"]), data[["T"]], data["L"])
    expected = plain.propagate({"T": Normal(25, 0.5)})["L"]
    fitted = plain.with_units({"T": "degC", "L": "mm"})
    y = Model(fitted, "y = L", T=Normal(298.15, 0.5, unit="K")).propagate()["y"]
    assert (y.value, y.std) == pytest.approx((expected.value, expected.std))
    assert fitted.propagate({"T": Q(77, "degF")})["L"].value == pytest.approx(expected.value)
    with pytest.raises(SympropError, match="was fitted to it is unknown"):
        plain.propagate({"T": Q(298.15, "K")})
    with pytest.raises(SympropError, match="was fitted with 'T' in degC"):
        fitted.with_units({"T": "K"})


@pytest.mark.parametrize("text", ["furlongs_", "9**9**9", "m**9**9", "(m**99)**99", "2 m", "dB", 3])
def test_an_unreadable_unit_is_refused(text):
    with pytest.raises(SympropError, match=r"unit.* of 'x'"):
        Model(x=Normal(1, 1, unit=text))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([*"mK()/*^ 192.-°%", "**", "degC", "kg", "e"]), max_size=8))
@pytest.mark.filterwarnings("ignore::symprop.SympropWarning")
def test_random_unit_text_works_or_gives_a_clear_error(parts):
    try:
        x = Model("y = x", x=Normal(1, 1, unit="".join(parts))).propagate()["y"]
    except SympropError:
        return
    assert x.to("".join(parts)).std == pytest.approx(1)


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pint", None)
    monkeypatch.setattr(unit_module, "_registry", unit_module._registry.__wrapped__)
    with pytest.raises(SympropError, match=r'pip install "\.\[units\]"'):
        Model(x=Normal(1, 1, unit="m"))


def test_parts_pool_their_declared_units_and_may_not_contradict_each_other():
    model = Model("y = 2*x")
    pooled = Model(model.with_units({"x": "m"}), model.with_units({"y": "km"}))
    assert pooled.propagate({"x": 500})["y"].value == pytest.approx(1)
    with pytest.raises(SympropError, match="'x' is declared in m in one part and in km"):
        Model(model.with_units({"x": "m"}), model.with_units({"x": "km"}))


def test_a_parameters_formula_does_not_read_kilometres_as_metres():
    model, data = Model(x=Uniform("r - 1", "r + 1", unit="m")), {"r": Q(2, "km")}
    with pytest.raises(SympropError, match="with_units"):
        model.propagate(data)
    assert model.with_units({"r": "m"}).propagate(data)["x"].value == pytest.approx(2000)


def test_a_list_of_quantities_does_not_lose_its_units():
    with pytest.raises(SympropError, match="list of pint quantities"):
        Model(x=[Q(1, "percent"), Q(2, "percent")])


def test_a_sum_of_celsius_values_is_refused_wherever_it_is_used():
    inputs = {"T": Normal(25, 0.1, unit="degC"), "C": Q(233.426, "degC")}
    for formula in ("1/(T + C)", "(T + C)**2", "C/(T + C)"):
        with pytest.raises(SympropError, match=r"zero point.*number of degC"):
            Model(y=formula, **inputs)
    mean = Model(y="1/((T + C)/2)", **inputs).propagate()["y"]
    assert mean.value == pytest.approx(1 / (273.15 + 258.426 / 2))


def test_a_budget_shows_data_in_the_unit_that_it_came_in():
    y = Model("y = 2*x").with_units({"x": "m"}).propagate({"x": Normal(500, 1, unit="mm")})["y"]
    line = y.budget().to_frame().loc["x"]
    assert (line["value"], line["unit"], line["sensitivity"]) == (500, "mm", pytest.approx(0.002))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Normal(25, 0.5, unit="C"), "read as coulomb"),
        (Normal(10, rel=5), "500%.*rel=0.05"),
        ((12.3, 0.1), "two exact rows"),
    ],
)
def test_likely_slips_are_pointed_out(node, message):
    with pytest.warns(SympropWarning, match=message):
        Model(x=node)
    assert Model(x=Q(1, "C")).propagate()["x"].unit == "coulomb"


COOLING = {"k": "0.50(1) 1/min", "t": "2 min", "Ta": "20 degC"}


@pytest.mark.parametrize(
    ("text", "given", "unit", "expected"),
    [
        ("solve x in (0, 10): x^2 = a", {"a": "4.0(1) mm**2"}, "mm", 2),
        ("solve x near 0: x = a; y = x + a", {"a": "4.0(1) mm"}, "cm", 0.4),
        ("solve x in (1, a): 2*x = a", {"a": "4.0(1) mm"}, "mm", 2),
        ("dx/dt = -k*(x - Ta); x(0) = 90", COOLING, "degC", 20 + 70 / np.e),
        ("dx/dt = -k*(x - Ta); x(0) = 0", COOLING, "degC", 20 - 20 / np.e),
        ("q = k*(Ta - x); dx/dt = q; x(0) = 90", COOLING, "degF", 68 + 22 / np.e),
        ("dx/dt = r; x(0) = 9; y = x - Ta", {**COOLING, "r": "2 degC/min"}, "degC", 13),
        ("dx/dt = r; x(0) = 0; x += 3 at 0", {"r": "2 g/min", "t": "2 min"}, "g", 7),
    ],
)
def test_a_bare_amount_takes_the_unit_that_is_declared_later(text, given, unit, expected):
    model = Model(text, **given)
    assert model.with_units({"x": unit}).propagate()["x"].value == pytest.approx(expected)
    with pytest.raises(SympropError, match=r"with_units\(\{'x'"):
        model.propagate()


def test_a_quantity_may_stand_to_the_left_of_an_estimate():
    length = Model(x="2.0(1) m").propagate()["x"]
    total, area = Q(300, "cm") + length, Q(3, "m") * length
    assert (total.to("m").value, total.to("m").std) == pytest.approx((5, 0.1))
    assert (area.value, area.std, area.unit) == (6, pytest.approx(0.3), "m**2")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("J/mol K", "J/(mol*K)"),
        ("W/m·K", "W/(m*K)"),
        ("W/m2 K", "W/(m**2*K)"),
        ("W / m².K", "W/(m**2*K)"),
        ("L/mol s", "L/(mol*s)"),
        ("kJ/kg °C", "kJ/(kg*K)"),
        ("kg m/s^2 A s", "N/coulomb"),
        ("m/s per K", "m/(s*K)"),
        ("Min", "minute"),
        ("dpi", "1/inch"),
        ("kG", "dT"),
        ("meq/L", "eq/m**3"),
        ("IU/mL", "kIU/L"),
        ("OD", ""),
    ],
)
def test_a_unit_means_what_a_laboratory_means(text, meant):
    assert Model("y = x", x=Normal(2, 1, unit=text)).propagate()["y"].to(
        meant
    ).value == pytest.approx(2)


@pytest.mark.filterwarnings("ignore:.*read as an angle")
def test_turns_and_radians_are_not_mixed_up():
    with pytest.raises(SympropError, match=r"'1/min'.*'turn/min'"):
        Model("v = pi*d*n", d="0.100(1) m", n="600 rpm")
    for stated, asked in ("Hz", "rpm"), ("Hz", "rad/s"), ("rpm", "Hz"), ("1/min", "rpm"):
        with pytest.raises(SympropError, match="may or may not need 2π"):
            Model(f=f"50.0(1) {stated}").propagate()["f"].to(asked)
    speed = Model("v = pi*d*n", d="0.1 m", n="600 1/min").propagate()["v"]
    power = Model("P = M*n", M="10 N*m", n="600 rpm").propagate()["P"]
    omega = Model("w = 2*pi*f", f="50 Hz").propagate()["w"].to("rpm")
    assert (speed.value, power.value, omega.value) == pytest.approx((np.pi, 200 * np.pi, 3000))


def test_a_difference_of_kelvins_is_no_temperature():
    d = Model("d = a - b", a="800(1) K", b="300(1) K").propagate()["d"]
    with pytest.raises(SympropError, match="difference or a temperature"):
        d.to("degC")
    assert d.to("delta_degC").value == pytest.approx(500)
    t = Model("t = a - b", a="800(1) K", b="300(1) delta_degC").propagate()["t"]
    assert t.to("degC").value == pytest.approx(226.85)


def test_100_beside_a_percentage_is_pointed_out():
    with pytest.warns(SympropWarning, match="100 beside"):
        Model("dry = m*(100 - w)/100", w="5.0(1) percent", m="10 g")


@pytest.mark.parametrize(
    ("formula", "x", "holds"),
    [
        ("x > 0", "-5 degC", False),
        ("x >= 25", "25 degC", True),
        ("-10 < x < 0", "-5 degC", True),
        ("x > 5", "6 mm", True),
        ("5 > x", "1 km", True),
        ("x > 5", "6 percent", True),
        ("x > pi/2", "45 deg", False),
    ],
)
def test_a_bare_number_in_a_comparison_has_the_other_sides_unit(formula, x, holds):
    assert Model(f"y = 1 if {formula} else 0", x=x).propagate()["y"].value == holds


@pytest.mark.parametrize("text", ["RFU", "IU", "CFU", "NTU", "meq"])
def test_a_unit_without_a_definition_is_a_dimension_of_its_own(text, tmp_path):
    Model("c = n/V", n=f"10(1) {text}", V="2 L").save(tmp_path / "c.symprop")
    c = load(tmp_path / "c.symprop").propagate()["c"]
    assert c.to(f"{text}/L").value == pytest.approx(5)
    for other in ("1/L", "mol/L"):
        with pytest.raises(SympropError, match="does not convert"):
            c.to(other)


def test_a_state_keeps_the_unit_of_its_start_and_an_unknown_that_of_its_bounds():
    decay = Model("dA/dt = -loss; loss = k*B; B = 2*A; A(0) = dose", dose="50.0(1) mg", k="0.1 1/h")
    A = decay.propagate({"t": Q(5, "h")})["A"]
    assert (A.value, A.unit) == (pytest.approx(50 / math.e), "mg")
    root = Model("solve x in (low, high): x**2 = S", low="1 mm", high="1 m", S="4.00(1) cm**2")
    x = root.propagate()["x"]
    assert (x.value, x.unit) == (pytest.approx(20), "mm")


def test_a_function_still_gets_a_multiple_in_si():
    model = Model("d = 10*x", x="5.00(1) mm", y=Function(np.square, "d"))
    assert model.propagate()["y"].value == pytest.approx(0.05**2)


def test_a_table_keeps_the_unit_of_its_values():
    table = Table([0, 2], Q([10, 30], "mg/L"))
    y = Model("y = interp(c, 1)", c=table).propagate()["y"]
    assert (y.value, y.unit) == (pytest.approx(20), "mg/l")
