"""Units in a fit's solvers, priors and options."""

import numpy as np
import pint
import pytest
from pytest import approx

from symprop import SympropError, fit

Q = pint.UnitRegistry().Quantity
LINE, START = "y = a + b*x", {"a": 0.5, "b": 1}
X = np.arange(1.0, 21)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.1, 20)
SLOPE, INTERCEPT = np.polyfit(X, Y, 1)


@pytest.mark.parametrize(
    "law",
    [
        "dy/dx = b; y(z) = a",
        "dy/dx = b; y(0) = -20*b/2; y += a at z",
        "dy/dx = b; y(0) = -20*b/2; y += a at 0 every 100*z",
        "solve y in (-10, 99): y = a + b*(x - z)",
        "d = y - a; solve y near 1: d/b + z = x",
        "y = a + integral(b, s, z, x)",
        "y = a + integral(b*(s - z)/(x - 10)*2, s, 10, x)",
        "w = s - z; y = a + integral(b*w/(x - 10)*2, s, 10, x)",
    ],
)
def test_a_missing_conversion_within_a_solver_is_refused(law):
    data = {"x": Q(X + 10, "mm"), "y": Q(Y, "V")}
    with pytest.raises(SympropError, match="need a conversion"):
        fit(law, data | {"z": Q(1, "cm")}, START)
    found = fit(law, data | {"z": Q(10, "mm")}, START, check=False).parameters
    assert (found["a"].value, found["b"].value) == approx((INTERCEPT, SLOPE))


@pytest.mark.parametrize(
    ("law", "z", "y", "sound"),
    [
        ("dz/dx = -b; z(0) = 0; dy/dx = b; y(0) = a", "g", "mg", "g"),
        ("dz/dx = -b; z(0) = 0; dy/dx = b; y(0) = a", "degF", "degC", "degF"),
    ],
)
def test_states_that_feed_each_other_need_one_unit(law, z, y, sound):
    data = {"x": Q(X, "s"), "z": Q(1 - Y, z)}
    with pytest.raises(SympropError, match="need a conversion"):
        fit(law, data | {"y": Q(Y, y)}, START)
    found = fit(law, data | {"y": Q(Y, sound)}, START, check=False).parameters["b"]
    assert found.value == approx(2, abs=0.01)
