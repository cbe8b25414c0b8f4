"""`Model.lambdify`: a model as a plain function."""

import math

import mpmath
import numba
import numpy as np
import pytest

from symprop import Correlated, Model, Normal, Readings, SympropError, fit

DECAY = Model("y = a*exp(-t/tau)", a=Normal(2, 0.1), t=Normal("t", 0.01, kind="aleatoric"))


def decay_by_hand(tau, t):
    y = 2 * np.exp(-t / tau)
    return y, (0.05 * y) ** 2, (0.01 * y / tau) ** 2


@pytest.fixture(scope="module")
def decay():
    assert DECAY.inputs == ("tau", "t")
    return DECAY.lambdify()


def test_numbers_and_arrays_match_the_closed_form(decay):
    rng = np.random.default_rng(0)
    for tau, t in rng.uniform(0.1, 5, (50, 2)):
        assert decay(tau, t) == pytest.approx(decay_by_hand(tau, t), rel=1e-13)
    assert {type(figure) for figure in decay(2, 1)} == {float}
    tau, t = rng.uniform(0.1, 5, (3, 1)), rng.uniform(0, 5, 40)
    np.testing.assert_allclose(decay(tau, list(t)), decay_by_hand(tau, t), rtol=1e-13)


def test_numba_code_calls_it_by_name_and_as_an_argument(decay):
    @numba.njit
    def both(function):
        return decay(2.0, 1)[0] + function(3, 0.5)[2]

    assert both(decay) == pytest.approx(decay_by_hand(2, 1)[0] + decay_by_hand(3, 0.5)[2])


def test_units_correlation_and_a_function_without_a_compiled_form():
    group = Correlated({"a": Normal(1, 0.2), "b": Normal(2, 0.3)}, [[1, -1 / 6], [-1 / 6, 1]])
    model = Model("y = a + b*gamma(x/x0)", group, x0="2 m").with_units({"x": "cm"})
    g = float(mpmath.gamma(0.25))
    assert model.lambdify()(50) == pytest.approx((1 + 2 * g, 0.04 - 0.02 * g + 0.09 * g * g, 0))


def test_no_result_is_nan_and_an_overflow_on_the_way_is_mended():
    function = Model("y = a*sqrt(x)*x/x", a=Normal(1, 1e-100)).lambdify()
    assert np.isnan(function(-1.0)).all()
    assert function(1e300) == pytest.approx((1e150, 1e100, 0))


def test_a_solver_a_fit_and_readings_are_not_frozen_at_any_value():
    rate = Model("dy/dt = -k*y; y(0) = 1", k=Normal(0.5, 0.01)).lambdify("y")
    for t in (1.0, 4.0):
        y = math.exp(-t / 2)
        assert rate(t) == pytest.approx((y, (0.01 * t * y) ** 2, 0), rel=1e-5)

    # The line 0.9 + 0.9*x leaves residuals whose squares sum to 0.7, with 2 degrees of freedom.
    line = fit("y = a + b*x", {"x": [0, 1, 2, 3], "y": [1, 2, 2, 4]}, {"a": 0, "b": 1}).lambdify()
    for x in (1.5, 30.0):
        assert line(x) == pytest.approx((0.9 + 0.9 * x, 0.35 * (1 / 4 + (x - 1.5) ** 2 / 5), 0.35))

    mean = Model(m=Readings(["p", "q", "r"])).lambdify()
    assert mean(1.0, 2.0, 3.0) == pytest.approx((2, 1 / 3, 0))
    assert mean(1.0, math.nan, 3.0) == pytest.approx((2, 1, 0))


def test_mistakes_name_their_fix(decay):
    with pytest.raises(SympropError, match=r"got 1 arguments.*'tau', 't'"):
        decay(1.0)
    with pytest.raises(SympropError, match="The data for 't'"):
        decay(1.0, "soon")
    with pytest.raises(SympropError, match=r"'s', 'd'. Name one"):
        Model("s = a + b; d = a - b").lambdify()
    with pytest.raises(SympropError, match=r"'z.real', 'z.imag'. Name one"):
        Model("z = x + 2j").lambdify()
    with pytest.raises(SympropError, match="Did you mean 'y'"):
        DECAY.lambdify("Y")
