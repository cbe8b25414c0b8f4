import math

import numpy as np
import pytest
from pytest import approx
from scipy import interpolate, special

from symprop import DomainWarning, Function, Model, Normal, SympropError
from tests.shorthand import close, estimate, figures


def slope(f, x):
    return estimate("f", f=Function(f, "x"), x=Normal(x, 1e-40)).sensitivity("x")


SMOOTH = {
    "sine far out": (np.sin, 1e9, math.cos(1e9)),
    "tiny argument": (lambda x: 1 + x, 1e-20, 1),
    "near overflow": (np.exp, 700, math.exp(700)),
    "tiny logarithm": (np.log, 1e-200, 1e200),
    "huge logarithm": (np.log, 1e200, 1e-200),
    "narrow peak": (lambda x: np.exp(-(((x - 512) * 1024) ** 2)), 512 + 1 / 1024, -2048 / math.e),
    "fast at zero": (lambda x: np.sin(1e15 * x), 0, 1e15),
    "joules at zero": (lambda x: np.exp(x / 1e-19), 0, 1e19),
    "near a pole": (special.gamma, -2.999, special.gamma(-2.999) * special.digamma(-2.999)),
    "near a kink": (lambda x: 5 + abs(x), 1e-4, 1),
    "near a knot": (lambda x: np.interp(x, [0, 1e-3, 1], [1, 1.002, 2.001]), 0.9e-3, 2),
    "hidden cancellation": (lambda x: np.exp(x) - 1, 1e-12, 1),
    "edge of the domain": (lambda x: np.where(x >= 1, x**3, np.nan), 1, 3),
}
# The function's own rounding, or the argument's, leaves only some digits to find.
NOISY = {
    "float32 inside": (lambda x: np.sin(x.astype(np.float32)), 1, math.cos(1)),
    "six decimals": (lambda x: np.round(np.exp(x), 6), 1, math.e),
    "large offset": (lambda x: 1e9 + np.sin(x), 1, math.cos(1)),
    "ripple on a trend": (lambda x: x + 1e-4 * np.sin(1e4 * x), 1000, 1 + math.cos(1e7)),
}
FLAT = {
    "stationary": (np.cos, 0),
    "inflection": (lambda x: x**3, 0),
    "power at its edge": (lambda x: x**1.5, 0),
    "tread": (np.floor, 2.99),
    "below a threshold": (lambda x: np.maximum(x - 300, 0), 299.99),
    "below zero": (lambda x: np.maximum(x, 0), -1e-6),
    "saturated": (lambda x: np.clip(x, 0, 1), 1.001),
}


@pytest.mark.parametrize("name", [*SMOOTH, *NOISY])
def test_slopes_of_awkward_functions(name):
    f, x, expected = {**SMOOTH, **NOISY}[name]
    assert slope(f, x) == close(expected, 1e-8 if name in SMOOTH else 1e-4)


@pytest.mark.parametrize("name", FLAT)
def test_a_flat_function_has_no_slope(name):
    assert slope(*FLAT[name]) == approx(0, abs=1e-15)


@pytest.mark.parametrize("f", [np.sqrt, np.cbrt, np.sign])
def test_a_vertical_function_has_no_answer(f):
    with pytest.raises(SympropError, match=r"In 'f'.*no finite value or slope at \(0\)"):
        slope(f, 0)


def test_slopes_hold_across_many_rows():
    x = np.random.default_rng(0).uniform(-20, 20, 40_000)
    found = slope(lambda x: np.sin(x) * np.exp(x / 10), x)
    expected = (np.cos(x) + np.sin(x) / 10) * np.exp(x / 10)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


def test_a_table_that_refuses_to_extrapolate_has_slopes_to_its_ends():
    table = interpolate.interp1d([0, 1, 2, 3], [0, 1, 4, 9])
    assert list(slope(table, [0, 0.5, 2.9999, 3])) == close([1, 1, 5, 5], 1e-8)


def test_it_chains_and_broadcasts_as_a_formula_does():
    inputs = {"a": Normal([[1.0], [2.0]], 0.1), "b": Normal([3.0, 4.0, 5.0], 0.2), "u": "a*b"}
    numerical = estimate("f/a", f=Function(np.hypot, "u", "b"), **inputs)
    analytic = estimate("f/a", f="hypot(u, b)", **inputs)
    assert numerical.cov() == approx(analytic.cov(), rel=1e-8)
    twice = estimate("f", f=Function(np.multiply, "a", "a"), a=Normal(3, 0.1))
    assert figures(twice) == close((9, 0.6), 1e-9)


def test_it_cannot_change_its_arguments():
    def doubled_in_place(x):
        x *= 2
        return x

    y = estimate("f + x", {"x": [1.0, 2.0]}, f=Function(doubled_in_place, "x"))
    assert list(y.value) == [3, 6]


def test_it_may_reuse_its_output_array():
    buffer = np.zeros(2)
    f = Function(lambda x: np.square(x, out=buffer[: len(x)]), "x")
    y = estimate("f", f=f, x=Normal([1, 2], 0.1))
    assert [*y.value, *y.std] == close([1, 4, 0.2, 0.4], 1e-9)


def test_equal_rows_do_not_hide_that_it_mixes_them():
    with pytest.raises(SympropError, match="each row on its own"):
        estimate("f", f=Function(lambda x: x - x.mean(), "x"), x=Normal([0, 0], 0.1))


def test_a_bad_row_spoils_only_itself():
    with pytest.warns(DomainWarning, match=r"2 of 3.*In 'f', row 1.*\(-1\).*'x', row 2.*missing"):
        y = estimate("2*f", f=Function(np.log, "x"), x=Normal([1, -1, np.nan], 0.1))
    assert list(y.std) == close([0.2, np.nan, np.nan], 1e-9)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (math.sin, "raised TypeError.*np.vectorize"),
        (np.sum, r"returned the shape \(\)"),
        (np.cumsum, "each row on its own"),
        (lambda x: x - x.mean(), "each row on its own"),
        (lambda x: x * 1j, "must be real numbers"),
    ],
)
def test_a_function_that_breaks_its_contract_is_refused(f, message):
    with pytest.raises(SympropError, match=f"'y'.*{message}"):
        Model(y=Function(f, "x"), x=Normal([1.0, 2.0, 4.0], 0.1)).propagate()


def test_stated_slopes_spare_the_differences_and_give_second_order():
    calls = []

    def f(x, k):
        calls.append(len(x))
        return np.exp(k * x)

    node = Function(f, "x", "k", jacobian=lambda x, k: [k * np.exp(k * x), x * np.exp(k * x)])
    x = np.linspace(0, 1, 100)
    model = Model(y=node, x=Normal(x, 0.01), k=2)
    assert model.propagate(check=False)["y"].std == pytest.approx(0.02 * np.exp(2 * x), rel=1e-14)
    assert calls.count(100) == 1
    mean = model.propagate(method="quadratic", check=False)["y"].value
    assert mean - np.exp(2 * x) == pytest.approx(2e-4 * np.exp(2 * x), rel=1e-7)


def test_wrong_slopes_are_noticed():
    def propagate(jacobian):
        node = Function(np.multiply, "a", "b", jacobian=jacobian)
        return Model(y=node, a=Normal(2, 0.01), b=Normal(3, 0.01)).propagate(check=False)

    with pytest.warns(UserWarning, match="slope 2 by 'a' at 2, but finite differences give 3"):
        propagate(lambda a, b: [a, b])
    with pytest.raises(SympropError, match="a list of 2 slopes"):
        propagate(lambda a, b: b)
    with pytest.raises(SympropError, match="must be a function"):
        propagate([1, 2])
