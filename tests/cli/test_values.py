import pytest

from symprop import Model, SympropError
from symprop.cli.values import parse_value


@pytest.mark.parametrize(
    ("text", "value", "std", "unit"),
    [
        ("1.23(4)", 1.23, 0.04, None),
        ("1.234(56)", 1.234, 0.056, None),
        ("11.7(17)", 11.7, 1.7, None),
        ("11.7(1.7)", 11.7, 1.7, None),
        ("1200(15)", 1200, 15, None),
        ("1.61(12)e-4", 1.61e-4, 1.2e-5, None),
        ("1.61e-4(12)", 1.61e-4, 1.2e-5, None),
        ("(1.2 ± 0.1)e3 Pa", 1200, 100, "Pa"),
        ("5+/-2%", 5, 0.1, None),
        ("−5 +- 2 % m", -5, 0.1, "m"),
        ("1e13+-5e11 /s", 1e13, 5e11, "1/s"),
        ("50.0(5) kJ/mol", 50, 0.5, "kJ/mol"),
        ("25±0.5°C", 25, 0.5, "°C"),
        ("1200", 1200, 0, None),
        ("8.314 J/(mol*K)", 8.314, 0, "J/(mol*K)"),
    ],
)
def test_uncertainty_as_text(text, value, std, unit):
    x = Model(x=parse_value("x", text)).propagate()["x"]
    assert (x.value, x.std) == pytest.approx((value, std), rel=1e-15)
    assert x.unit == unit


@pytest.mark.parametrize("text", ["2*x", "2 * x", "1 /s", "1 - x", "1 if x > 0 else 2", "x", "2m"])
def test_a_formula_is_no_value(text):
    assert parse_value("y", text) is None


@pytest.mark.parametrize("text", ["1,5+-0,1", "25 degC ± 0.5", "1e999", "1+-1e-999", "1 ± -2"])
def test_a_garbled_value_is_refused(text):
    with pytest.raises(SympropError, match="'x'"):
        Model(x=parse_value("x", text))


@pytest.mark.parametrize("text", ["2*pi+-0.1", "x+-0.5", "sqrt(2) ± 0.1"])
def test_an_uncertainty_on_a_formula_is_not_subtracted(text):
    with pytest.raises(SympropError, match="cannot be read"):
        parse_value("x", text)
