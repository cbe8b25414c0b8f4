"""Tolerances against closed forms and a general optimiser."""

import numpy as np
import pint
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from symprop import Correlated, Model, Normal, SympropError, fit, uncertain

SUM = Model("y = a + 2*b + c", a=Normal(0, 9), b=Normal(0, 2), c=Normal(0, 1, kind="aleatoric"))
LINE = fit("z = p + q*x", {"x": [1, 2, 3, 4, 5], "z": [2.1, 3.9, 6.2, 7.8, 10.1]}, {"p": 0, "q": 1})


def cheapest(variance, weights, target):
    """By SLSQP, on the factors' logarithms."""
    limit = {"type": "eq", "fun": lambda logs: np.log(variance(np.exp(logs)) / target**2)}
    found = minimize(
        lambda logs: np.log(weights @ np.exp(-2 * logs)),
        np.zeros(len(weights)),
        constraints=limit,
        tol=1e-14,
    )
    return np.exp(found.x)


@pytest.mark.parametrize(
    ("method", "options", "slack"),
    [("linear", {}, 1e-12), ("montecarlo", {"samples": 40_000}, 0.02)],
)
def test_each_variance_is_in_proportion_to_its_present_contribution(method, options, slack):
    # Contributions of 9, 4 and 1 share a variance of 7 as 4.5, 2 and 0.5.
    y = SUM.propagate(method=method, **options)["y"]
    factors = y.tolerances(7**0.5)
    expected = {"a": 4.5**0.5 / 9, "b": 2**0.5 / 4, "c": 0.5**0.5}
    assert factors == pytest.approx(expected, rel=slack)
    assert y.what_if(factors).var == pytest.approx(7, rel=slack)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.05, 20), min_size=7, max_size=7))
def test_no_other_tolerances_are_cheaper(numbers):
    stds, weights, target = np.array(numbers[:3]), np.array(numbers[3:6]), 0.5 + numbers[6]
    inputs = {name: Normal(0, std) for name, std in zip("abc", stds, strict=True)}
    y = Model("y = a - b + c + d", d=Normal(0, 0.5), **inputs).propagate()["y"]
    found = y.tolerances(
        target, sources=["a", "b", "c"], cost=dict(zip("abc", weights, strict=True))
    )
    expected = cheapest(lambda f: np.sum((f * stds) ** 2) + 0.25, weights, target)
    assert list(found.values()) == pytest.approx(expected, rel=1e-3)


def test_inputs_that_first_order_misses_get_their_tolerances_at_second_order():
    model = Model("y = a**2 + b*c + b", a=Normal(0, 1), b=Normal(0, 2), c=Normal(0, 3))
    y = model.propagate(method="quadratic")["y"]
    found = y.tolerances(1)
    expected = cheapest(
        lambda f: 2 * f[0] ** 4 + 36 * (f[1] * f[2]) ** 2 + 4 * f[1] ** 2, np.ones(3), 1
    )
    assert [found[name] for name in "abc"] == pytest.approx(expected, rel=0.02)
    assert y.what_if(found).std == pytest.approx(1, rel=1e-4)


def test_rows_groups_idle_inputs_and_arithmetic():
    pair = Correlated({"p": Normal(0, 1), "q": Normal(0, 1)}, 0.5)
    model = Model(pair, "y = x*(p + q) + 0*idle", idle=Normal(1, 1))
    y = model.propagate({"x": [1, 7]})["y"]  # a mean variance of 75
    assert y.tolerances(3**0.5) == pytest.approx({"p, q": 0.2, "idle": 1})
    product = uncertain(2, 0.01, name="a") * uncertain(3, 0.01, name="b")
    assert product.what_if(product.tolerances(0.01)).std == pytest.approx(0.01)


def test_a_fit_is_part_of_the_floor_unless_it_is_named():
    z = Model(LINE, x=Normal(3, 0.2)).propagate()["z"]
    assert list(z.tolerances(0.3)) == ["x"]
    with pytest.raises(
        SympropError, match=r"with 'x' exact.*floor of 0\.207.*'z scatter', 'z fit'"
    ):
        z.tolerances(0.2)
    assert z.what_if(z.tolerances(0.2, sources=["x", "z fit"])).std == pytest.approx(0.2)


def test_the_target_may_have_a_unit():
    T = Model("T = reading", reading=Normal(20, 0.5, unit="degC")).propagate()["T"].to("degC")
    for target in (pint.Quantity(100, "mK"), pint.Quantity(0.1, "degC"), 0.1):
        assert T.tolerances(target) == pytest.approx({"reading": 0.2})
    with pytest.raises(SympropError, match="std"):
        T.tolerances(pint.Quantity(1, "m"))


@pytest.mark.parametrize(
    ("std", "options", "message"),
    [
        (4, {"sources": "a"}, r"cannot reach 4.*floor of 4\.12.* from 'b', 'c'"),
        (0, {}, "one positive number"),
        (np.nan, {}, "one positive number"),
        ([1, 2], {}, "one positive number"),
        (1, {"sources": ["A"]}, "no source.*Did you mean 'a'"),
        (1, {"sources": []}, "sources is empty"),
        (1, {"cost": [1, 2, 3]}, "must be a dict"),
        (1, {"cost": {"a": 0}}, "cost of 'a' is 0"),
        (9, {"sources": ["a"], "cost": {"b": 2}}, "'b' has a cost, but gets no tolerance"),
    ],
)
def test_bad_requests_are_refused(std, options, message):
    with pytest.raises(SympropError, match=message):
        SUM.propagate()["y"].tolerances(std, **options)


def test_results_without_a_tolerance_say_why():
    with pytest.raises(SympropError, match=r"no uncertain input.*next_experiments"):
        LINE.propagate({"x": 3})["z"].tolerances(1)
    flat = Model("y = a**2", a=Normal(0, 1)).propagate(check=False)["y"]
    with pytest.raises(SympropError, match=r"hardly depends.*montecarlo"):
        flat.tolerances(1)
    bounded = Model("y = tanh(a)", a=Normal(0, 1)).propagate(method="montecarlo", samples=2000)
    with pytest.raises(SympropError, match="No uncertainty of 'a' takes that of 'y' to 2"):
        bounded["y"].tolerances(2)


def test_advice_points_to_what_applies():
    def pointers(estimate):
        text = " ".join(estimate.advice().notes)
        return [name for name in ("next_experiments", "tolerances") if name in text]

    assert pointers(SUM.propagate()["y"]) == ["tolerances"]
    assert pointers(LINE.propagate({"x": 5})["z"]) == ["next_experiments"]
    both = Model(LINE, x=Normal(5, 0.1)).propagate()["z"]
    assert pointers(both) == ["next_experiments", "tolerances"]
