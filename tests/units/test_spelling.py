"""Units as instruments and papers write them."""

import math

import numpy as np
import pandas as pd
import pint
import pint_pandas  # noqa: F401 (it registers the dtype)
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symprop import DomainWarning, Model, Normal, SympropError, load


def in_si(x):
    y = Model("y = x**1", x=x).propagate()["y"]
    return y.value, y.unit


@pytest.mark.parametrize(
    ("texts", "size", "si"),
    [
        (["Nm", "N m", "N·m", "N.m", "Ws"], 1, "J"),
        (["kNm"], 1e3, "J"),
        (["Nmm", "mNm"], 1e-3, "J"),
        (["W/mK", "W m-1 K-1", "W·m⁻¹·K⁻¹", "W/(m °C)"], 1, "kg*m/(K*s**3)"),
        (["W/m2K", "W/m²K", "W m−2 K−1"], 1, "kg/(K*s**3)"),
        (["kJ/kgK", "J/g°C", "J/(g deg C)"], 1e3, "J/(kg*K)"),
        (["J/molK", "J mol-1 K-1"], 1, "J/(mol*K)"),
        (["mPas", "mPa s", "mPa.s"], 1e-3, "Pa*s"),
        (["Nm-1", "N m⁻¹"], 1, "kg/s**2"),
        (["Nm²/kg²", "N m2 kg-2"], 1, "m**3/(kg*s**2)"),
        (["mAs"], 1e-3, "coulomb"),
        (["%RH", "% rh", "wt%", "wt.%", "vol %", "mol%", "% (w/w)", "g/100 g"], 1e-2, ""),
        (["% w/v", "g/100mL"], 10, "kg/m**3"),
        (["mg/100mL", "mg/100 cm3", "mg dL-1"], 1e-2, "kg/m**3"),
        (["ppb", "ppbv"], 1e-9, ""),
        (["ppmv"], 1e-6, ""),
        (["Torr"], 101325 / 760, "Pa"),
        (["mTorr"], 101.325 / 760, "Pa"),
        (["mmH2O", "mm H2O"], 9.80665, "Pa"),
        (["kOhm", "kΩ"], 1e3, "ohm"),
        (["cm-1", "cm⁻¹", "/cm"], 100, "1/m"),
        (["kg/m3", "kg.m-3", "kg m^-3"], 1, "kg/m**3"),
        (["mol L-1", "mol dm-3"], 1e3, "mol/m**3"),
        (["℃", "°C", "ºC", "deg C", "degrees Celsius", "oC"], 274.15, "K"),
        (["amps"], 1, "A"),
        (["cfm"], 0.3048**3 / 60, "m**3/s"),
        (["(mg/g)/(mg/L)**0.3", "(mg/g)(L/mg)^0.3"], 1e-3 / 1e-3**0.3, "m**0.9/kg**0.3"),
    ],
)
def test_a_unit_means_what_a_laboratory_means(texts, size, si):
    for text in texts:
        assert in_si(Normal(1, 0.1, unit=text)) == (pytest.approx(size), si), text
        assert in_si(f"1.0(1) {text}") == (pytest.approx(size), si), text


@pytest.mark.parametrize(
    "text", ["ppt", "ms-1", "Nm3/h", "mW/mK", "um/mK", "psig", "pH", "RH", "gr", "mil"]
)
def test_a_unit_with_two_meanings_is_refused(text):
    with pytest.raises(SympropError, match=r"of 'x' cannot be read\. \S.*\. Write it"):
        Model(x=Normal(1, 0.1, unit=text))


def test_a_quantity_means_what_its_own_registry_says(tmp_path):
    own = pint.UnitRegistry(on_redefinition="ignore", system="cgs")
    for definition in ("barrel = 42 gallon", "kt = 1e6 kg", "scoop = 30 mL"):
        own.define(definition)
    barrel = 42 * 231 * 0.0254**3
    assert in_si(own.Quantity(1, "barrel"))[0] == pytest.approx(barrel)
    assert in_si(own.Quantity(1, "kt")) == (pytest.approx(1e6), "kg")
    assert in_si(own.Quantity(1, "W/mK"))[0] == pytest.approx(1e3)  # pint's own reading
    assert in_si(own.Quantity(1, "degC"))[0] == pytest.approx(274.15)
    model = Model(
        "y = a + b", a=Normal(own.Quantity(1, "barrel"), 0.1), b=Normal(1, 1, unit=own.scoop)
    )
    model.save(tmp_path / "oil.symprop")
    y = load(tmp_path / "oil.symprop").propagate()["y"]
    assert y.to("m**3").value == pytest.approx(barrel + 30e-6)
    assert y.to(own.barrel).value == pytest.approx(1 + 30e-6 / barrel)


def test_pint_pandas_columns_bring_their_units():
    frame = pd.DataFrame({"x": pd.Series([30.0], dtype="pint[degree]")})
    frame["L"] = pd.Series([2.0], dtype="pint[km]")
    for data in (frame, dict(frame.items())):
        y = Model("y = L*sin(x)").propagate(data)["y"]
        assert (y.value[0], y.unit) == (pytest.approx(1), "km")
    y = Model("y = sin(x)", x=Normal(frame["x"], 1)).propagate()["y"]
    assert y.std[0] == pytest.approx(math.cos(math.pi / 6) * math.pi / 180)


def test_slips_in_data_and_names():
    with pytest.warns(DomainWarning):
        y = Model("y = 2*x").propagate({"x": [1, pd.NA]})["y"]
    np.testing.assert_array_equal(y.value, [2, np.nan])
    with pytest.raises(SympropError, match=r"product x\*y"):
        Model("z = xy", x=1, y=2).propagate()


# Each with its size in SI, from the definitions of the units.
LENGTHS = {"m": 1, "µm": 1e-6, "in": 0.0254, "km": 1e3}
DENSITIES = {"kg/m3": 1, "g cm-3": 1e3, "mg/100mL": 1e-2, "lb/ft³": 0.45359237 / 0.3048**3}
VISCOSITIES = {"Pa s": 1, "mPas": 1e-3, "cP": 1e-3, "Ns/m2": 1}
PRESSURES = {"Pa": 1, "Torr": 101325 / 760, "N/mm2": 1e6, "mbar": 100}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    *(st.sampled_from([*sizes.items()]) for sizes in (LENGTHS, DENSITIES, VISCOSITIES, PRESSURES))
)
def test_a_model_gives_the_same_result_in_any_units(length, density, viscosity, pressure):
    def stated(value, unit):
        return f"{value / unit[1]!r} +- 1% {unit[0]}"

    inputs = {
        "d": stated(0.02, length),
        "rho": stated(800, density),
        "mu": stated(0.002, viscosity),
    }
    model = Model("Re = d*sqrt(2*p*rho)/mu", p=stated(400, pressure), **inputs)
    Re = model.propagate()["Re"]
    assert (Re.value, Re.std, Re.unit) == (pytest.approx(8000), pytest.approx(80 * 2.5**0.5), "")
