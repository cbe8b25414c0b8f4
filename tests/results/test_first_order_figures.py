import decimal
import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from symprop import Model, Normal, SympropError
from symprop.printing.rounding import measurement
from tests.shorthand import close, estimate

MODEL = Model(
    "y = 2*u + e; u = a*c", a=Normal(5, 1.5, dof=4), c=1, e=Normal(0, 4, kind="aleatoric", dof=10)
)
DOF = 5**4 / (3**4 / 4 + 4**4 / 10)
T = stats.t(DOF, 10, 5)


@pytest.fixture
def y():
    return MODEL.propagate()["y"]


def test_a_scalar_has_plain_floats(y):
    found = y.value, y.nominal, y.std, y.var, y.epistemic_var, y.aleatoric_var, y.dof
    assert found == close((10, 10, 5, 25, 9, 16, DOF))
    assert {type(figure) for figure in found} == {float}
    assert (y.valid, y.method) == (True, "linear")


def test_intervals_are_students(y):
    assert y.interval() == close(T.interval(0.95))
    assert y.interval(0.5, shortest=True) == close(T.interval(0.5))
    assert y.interval(0.9, kind="epistemic") == close(stats.t(4, 10, 3).interval(0.9))
    assert y.interval(0.9, side="lower") == close((T.ppf(0.1), math.inf))
    assert y.interval(0.9, side="upper") == close((-math.inf, T.ppf(0.9)))


def test_quantiles_and_probabilities_are_of_the_same_distribution(y):
    assert list(y.quantile([0.01, 0.7])) == close(list(T.ppf([0.01, 0.7])))
    assert y.probability(below=3) == close(T.cdf(3))
    assert y.probability(above=3, below=12) == close(T.cdf(12) - T.cdf(3))
    assert y.probability(above=1000) == close(T.sf(1000), 1e-10)


def test_an_exact_row_is_certain():
    y = estimate("a + b", a=Normal(1, [0, 1], dof=3), b=Normal(0, [0, 1]))
    assert [limit[0] for limit in y.interval()] == [1, 1]
    assert (y.probability(above=0)[0], y.probability(above=1)[0]) == (1, 0)
    assert y.dof[1] == close(12)


def test_sensitivity_to_any_node(y):
    assert [y.sensitivity(name) for name in "yuace"] == [1, 2, 2, 10, 1]
    assert MODEL.propagate()["u"].sensitivity("e") == 0


def test_covariance_between_nodes():
    result = MODEL.propagate()
    assert (result.cov("y", "u"), result.corr("y", "u")) == close((4.5, 0.6))
    assert (result.cov("y", "y"), result.cov("y", "c"), result.cov("a", "e")) == close((25, 0, 0))
    assert math.isnan(result.corr("y", "c"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda y: y.interval(95), "level=95.*0.95"),
        (lambda y: y.interval(kind="both"), "kind='both'"),
        (lambda y: y.quantile(1), "between 0 and 1"),
        (lambda y: y.probability(), "above=, below="),
        (lambda y: y.probability(above=2, below=1), "exceeds"),
        (lambda y: y.mean(axis=1), "no axis 1"),
        (lambda y: f"{y:.3x}", "format '.3x'"),
    ],
)
def test_a_bad_request_says_what_to_do(y, mistake, message):
    with pytest.raises(SympropError, match=message):
        mistake(y)


@pytest.mark.parametrize(
    ("value", "std", "concise", "spelled_out"),
    [
        (11.7, 1.7, "11.7(17)", "11.7 ± 1.7"),
        (1234.5, 250, "1.23(25)e3", "(1.23 ± 0.25)e3"),
        (-1.5e-7, 2e-9, "-1.500(20)e-7", "(-1.500 ± 0.020)e-7"),
        (0, 1e-30, "0.0(10)e-30", "(0.0 ± 1.0)e-30"),
        (1, 1e-30, "1.0 ± 1.0e-30", "1.0 ± 1.0e-30"),
    ],
)
def test_both_notations_whatever_the_callers_decimal_settings(value, std, concise, spelled_out):
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_DOWN):
        assert measurement(value, std) == concise
        assert measurement(value, std, concise=False) == spelled_out


@given(st.floats(-1e12, 1e12), st.floats(1, 10), st.integers(-280, 280))
@settings(max_examples=200, derandomize=True, deadline=None)
def test_rounding_loses_at_most_half_the_last_place(ratio, size, exponent):
    std = size * 10.0**exponent
    shown, rest = measurement(ratio * std, std).split("(")
    digits, suffix = rest.split(")")
    place = 10.0 ** Decimal(shown + suffix).as_tuple().exponent
    assert len(digits) == 2
    assert (
        np.abs([float(shown + suffix) - ratio * std, int(digits) * place - std]).max()
        <= 0.51 * place
    )


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (".2f", "1234.57 ± 2.35"),
        (".2e", "1.23e+03 ± 2.35e+00"),
        (".1%", "123456.7% ± 234.6%"),
        (">12.0f+-", "   1235 +- 2"),
        ("L", r"1234.6 \pm 2.3"),
        (".1eL", r"1.2 \times 10^{3} \pm 2.3 \times 10^{0}"),
    ],
)
def test_the_formats_of_numbers_apply_to_both_figures(spec, text):
    assert format(Model(x=Normal(1234.567, 2.346)).propagate()["x"], spec) == text


def test_latex_has_the_exponent_and_the_unit():
    force = Model(F=Normal(1.2e-7, 2e-9, unit="kg*m/s**2")).propagate()["F"]
    assert f"{force:L}" == r"(1.200 \pm 0.020) \times 10^{-7}\,\mathrm{kg\,m/s^{2}}"


def test_a_frame_lists_its_units():
    frame = Model("y = 10*c; n = y/c", c="5.0(1) mg/L").propagate().to_frame(["y", "n"])
    assert frame["y"][0] == pytest.approx(50)
    assert [frame.attrs["units"][label] for label in ("y", "y_std", "n")] == ["mg/L", "mg/L", ""]


def test_a_condition_takes_the_modulus_of_a_complex_name():
    result = Model("G = a + 4j", a=Normal(3, 0.01)).propagate()
    assert result.probability("abs(G) > 5.006") == pytest.approx(0.1587, abs=1e-3)
    with pytest.raises(SympropError, match="real"):
        result.probability("G > 5")


def test_a_huge_integer_is_refused_clearly():
    y = Model("y = 2*x", x=Normal(1, 0.1)).propagate()["y"]
    with pytest.raises(SympropError, match="k="):
        y.certificate(k=10**400)
    with pytest.raises(SympropError, match="cost"):
        y.tolerances(0.1, cost={"x": 10**400})


def test_a_frame_gives_the_interval_of_a_lopsided_result_after_the_usual_columns():
    model = Model("y = exp(x); z = 2*x", x=Normal([0, 1], 1))
    frame = model.propagate().to_frame()
    usual = model.propagate(method="linear", check=False).to_frame()
    assert [*frame] == [*usual.columns[:5], "y_low", "y_high", "y_median", *usual.columns[5:]]
    expected = np.exp(np.add.outer([0, 1], [-1.96, 1.96, 0]))
    np.testing.assert_allclose(frame[["y_low", "y_high", "y_median"]], expected, rtol=0.03)
