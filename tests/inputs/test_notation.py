import pytest

from symprop import Model, Normal, SympropError, fit


@pytest.mark.parametrize(
    ("text", "value", "std", "unit"),
    [
        ("5+-0.1", 5, 0.1, None),
        ("5 +- 0.1", 5, 0.1, None),
        ("5.0(1) mm", 5, 0.1, "mm"),
        ("5.0 (1) mm", 5, 0.1, "mm"),
        ("5 mm ± 20 um", 5, 0.02, "mm"),
        ("25 degC +- 0.9 degF", 25, 0.5, "degC"),
        ("10 V ± 5 ppm", 10, 5e-5, "V"),
        ("10+-5ppm V", 10, 5e-5, "V"),
        ("400 +- 5 ppm", 400, 5, "ppm"),
        ("(1+-5) ppm", 1, 5, "ppm"),
        ("45 % ± 2 %", 45, 2, "%"),
        ("(1.2 ± 0.1) × 10⁻³ m", 1.2e-3, 1e-4, "m"),
        ("6.674(15)x10^-11", 6.674e-11, 1.5e-13, None),
        ("100.02 ± 0.08 g (k=2)", 100.02, 0.04, "g"),
        ("100 ± 1%, k = 2", 100, 0.5, None),
    ],
)
def test_text_that_is_wholly_a_value_is_that_input(text, value, std, unit):
    for model in (Model(x=text), Model(f"w = 1; x = {text}  # a; b = 1+-1\nz = 2")):
        x = model.propagate()["x"]
        assert (x.value, x.std, x.unit) == (pytest.approx(value), pytest.approx(std), unit)
        assert "b" not in model.outputs


@pytest.mark.parametrize(
    ("text", "value"), [("5+-0.5*s", 4), ("5+-1/s", 4.5), ("s+-1", 1), ("5 + 3 - 1", 7)]
)
def test_inside_a_longer_formula_the_signs_are_arithmetic(text, value):
    for model in (Model(x=text, s=2), Model(f"x = {text}", s=2)):
        x = model.propagate(outputs="x")["x"]
        assert (x.value, x.std) == (value, 0)


def test_an_exact_value_may_have_a_unit():
    assert Model("y = R", R="8.314 kJ/(mol*K)").propagate()["y"].value == pytest.approx(8314)
    with pytest.raises(SympropError, match="operator is missing"):
        Model("F = 2 m")
    with pytest.raises(SympropError, match="may be the unit"):
        Model(F="2 m", m=3)
    assert Model("y = m*h", h="2 m", m="3 kg").propagate()["y"].value == pytest.approx(6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5.2 +0.3/-0.1", "each side"),
        ("5.2 +0.3 -0.1", "each side"),
        ("5.2 -0.1 +0.3 mm", "each side"),
        ("5.2+0.3/-0.1", "each side"),
        ("1+-5ppm", "unit or a relative"),
        ("1 +- 5 ppb", "unit or a relative"),
        ("5 mm +- 1 s", "does not convert"),
        ("5+-1 (k=0)", "above zero"),
    ],
)
def test_a_value_that_can_be_read_in_two_ways_is_refused(text, message):
    with pytest.raises(SympropError, match=message):
        Model(x=text)


def test_an_uncertainty_is_not_subtracted_where_only_a_formula_may_stand():
    with pytest.raises(SympropError, match="name of its own"):
        Model("dx/dt = -x; x(0) = 5 +- 0.1")
    with pytest.raises(SympropError, match="name of its own"):
        Normal("5+-0.1", 1)


def test_a_fit_reads_an_uncertain_constant_among_its_equations():
    line = fit("y = a*x + c; c = 5 +- 0.1", {"x": [1, 2], "y": [7, 9]}, {"a": 1}, sigma=0.1)
    a = line.parameters["a"]
    # Generalised least squares: 1/u² = (Σx² − (Σx)²/3)/0.1².
    assert (a.value, a.std) == pytest.approx((2, 0.1 / 2**0.5))
