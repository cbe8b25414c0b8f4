"""No solver passes over a pulse, or a train of them. Each area is a closed form."""

import numpy as np
import pytest
from scipy import special

from symprop import Normal, SympropError
from tests.physics.helpers import is_estimate, solved

CENTRE, WIDTH, ROOT_PI = 537.3, 0.01, np.sqrt(np.pi)
AREAS = {
    "1/cosh((t - c)/w)^2": 2 * WIDTH,
    "1 - tanh((t - c)/w)^2": 2 * WIDTH,
    "tanh((t - c)/w) - tanh((t - c - 1)/w)": 2,
    "expit((t - c)/w) - expit((t - c - 1)/w)": 1,
    "1/(1 + exp((c - t)/w)) - 1/(1 + exp((c + 1 - t)/w))": 1,
    "exp(-(t - c)*(t - c)/w^2)": ROOT_PI * WIDTH,
    "exp(-(t - c)/w - exp(-(t - c)/w))": WIDTH,
    "exp(-(log(t/c)/(w/100))^2)/t": ROOT_PI * WIDTH / 100,
    "exp(-((log(t) - log(c))/(w/100))^2)/t": ROOT_PI * WIDTH / 100,
    "exp(-((1/t - 1/c)/(w/1e5))^2)/t^2": ROOT_PI * WIDTH / 1e5,
    "max(0, (t - c)*(c + 1 - t))": 1 / 6,
}
SOLVERS = pytest.mark.parametrize(
    "solver", ["dy/dt = {rate}; y({start}) = 0; t = end", "y = integral({rate}, t, {start}, end)"]
)


def area(solver, rate, start, **nodes):
    return solved(solver.format(rate=rate, start=start), **nodes)["y"]


@SOLVERS
@pytest.mark.parametrize("pulse", AREAS)
def test_a_narrow_pulse_in_a_long_span(solver, pulse):
    found = area(solver, f"a*({pulse})", 1, a=Normal(1, 0.1), c=CENTRE, w=WIDTH, end=1000)
    assert is_estimate(found, AREAS[pulse], AREAS[pulse] / 10, 1e-5)


@SOLVERS
@pytest.mark.parametrize("shade", [0, 0.5, 0.9])
@pytest.mark.parametrize("days", [10, 365, -30])
def test_daylight_shines_on_every_day(solver, shade, days):
    rate = "a*max(0, sin(2*pi*t/24) - shade)"
    found = area(solver, rate, 0, a=Normal(1, 0.1), shade=shade, end=24 * days)
    angle = np.arcsin(shade)
    total = days * 24 / (2 * np.pi) * (2 * np.cos(angle) - shade * (np.pi - 2 * angle))
    assert is_estimate(found, total, abs(total) / 10, 1e-3)  # one lost day is 3e-3


@SOLVERS
def test_a_train_with_a_period_for_each_row_and_its_slope(solver):
    period = np.array([1, 4, 20])
    rate = "exp(1e4*(cos(pi*(1 - 2*t/P)) - 1))"
    found = area(solver, rate, 0, P=Normal(period, 1e-4 * period), end=100)
    # The count of pulses stays, and each widens with the period.
    total = 100 * special.i0e(1e4)
    assert is_estimate(found, total, 1e-4 * total, 1e-4)


def test_a_train_drives_a_stiff_system():
    text = """
        dx/dt = 1e6*(exp(1e3*(sin(t) - 1)) - x); x(0) = 0
        dy/dt = x; y(0) = 1
    """
    found = solved(text, t=40 * np.pi)["y"]
    assert found.value == pytest.approx(1 + 40 * np.pi * special.i0e(1e3), rel=1e-6)


def test_a_train_beyond_counting_is_refused():
    with pytest.raises(SympropError, match="too many steps"):
        solved("dy/dt = max(0, sin(1e20*t)); y(1) = 0", t=2)


def test_a_state_with_a_constant_rate_is_a_clock():
    ramp, rate = "dT/dt = b; T(5) = 300; y(5) = 1", Normal(10, 0.1)
    peak = solved(f"{ramp}; dy/dt = exp(-((T - 610)/0.5)^2)", b=rate, t=55)["y"]
    assert is_estimate(peak, 1 + ROOT_PI / 20, ROOT_PI / 2000, 1e-6)
    hot = solved(f"{ramp}; dy/dt = 1 if T > 610 else 0", b=rate, t=55)["y"]
    assert is_estimate(hot, 1 + 50 - 31, 0.31)
