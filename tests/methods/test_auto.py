"""When "auto" leaves first order, and what first order says of the inputs' shapes."""

import numpy as np
import pytest
from scipy import stats

from symprop import Arcsine, Distribution, Model, NonlinearityWarning, Normal, Triangular, Uniform

approx = pytest.approx


def auto(formula, data=None, **inputs):
    return Model(y=formula, **inputs).propagate(data, method="auto")["y"]


@pytest.mark.parametrize(
    ("x", "peer"),
    [(Arcsine(-1, 1), stats.arcsine(-1, 2)), (Distribution(stats.expon()), stats.expon())],
)
def test_the_shape_of_one_input_decides_the_interval(x, peer):
    assert auto("x", x=x).interval() == approx(peer.interval(0.95), abs=0.002)
    for method in ("linear", "quadratic"):
        y = Model(y="x", x=x).propagate(method=method)["y"]  # its moments are right, so no warning
        for ask in (y.interval, lambda y=y: y.quantile(0.9), lambda y=y: y.probability(above=0)):
            with pytest.warns(NonlinearityWarning, match="shape of 'x'"):
                ask()
    Model(y="x", x=x).propagate(check=False)["y"].interval()


def test_a_shape_counts_only_in_its_own_kind():
    y = Model(y="a + b", a=Uniform(-1, 1), b=Normal(0, 2, kind="aleatoric")).propagate(
        method="linear"
    )["y"]
    y.interval(), y.interval(kind="aleatoric")
    with pytest.warns(NonlinearityWarning, match="shape of 'a'"):
        y.interval(kind="epistemic")


def test_the_multimeter_of_ea_4_02_s9():
    y = auto("a + b + c", a=Normal(0, 0.001), b=Uniform(-0.05, 0.05), c=Uniform(-0.011, 0.011))
    assert y.interval() == approx((-0.0505, 0.0505), abs=1e-4)


def test_the_gauge_block_of_ea_4_02_s4():
    y = auto("r + 5e7*a*b", r=Normal(0, 32.2), a=Triangular(-2e-6, 0, 2e-6), b=Uniform(-0.5, 0.5))
    assert y.std == approx(np.hypot(32.2, 5e7 * 2e-6 / 6**0.5 * 0.5 / 3**0.5), abs=0.02)


@pytest.mark.parametrize(("u", "method"), [(0.04, "linear"), (0.06, "montecarlo")])
def test_it_leaves_when_an_end_is_a_tenth_off(u, method):
    assert auto("exp(x)", x=Normal(0, u)).method == method  # the end moves by about 1.96²·u/2


def test_it_stays_where_shapes_average_out():
    assert auto("a + b + c + d", **{name: Uniform(-1, 1) for name in "abcd"}).method == "linear"


def test_one_rectangular_row_of_many_is_found():
    half_width = np.full(5000, 0.1)
    inputs = {"a": Uniform("-h", "h"), "b": Normal(0, 1)}
    assert auto("a + b", {"h": half_width}, **inputs).method == "linear"
    half_width[1234] = 20
    assert auto("a + b", {"h": half_width}, **inputs).method == "montecarlo"


def test_a_shared_shape_that_only_the_mean_shows_is_found():
    y = auto("x + c", x=Normal(np.zeros(400), 2), c=Uniform(-1, 1))
    assert y.method == "linear"
    with pytest.warns(NonlinearityWarning, match="shape of 'c'"):
        Model(y="x + c", x=Normal(np.zeros(400), 2), c=Uniform(-2, 2)).propagate(method="linear")[
            "y"
        ].mean().interval()
