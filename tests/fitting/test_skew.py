"""Draws of a nonlinear fit's parameters follow the valley in which the data holds them."""

import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from symprop import FitWarning, Model, NonlinearityWarning, Normal, fit, fit_groups, load

LAW, START = "k = A*exp(-Ea/(8.314*T))", {"A": 1e8, "Ea": 6e4}
T = np.linspace(300, 340, 12)
TRUE = 1e8 * np.exp(-6e4 / 8.314 / T)


def rates(share, seed=0):
    return np.random.default_rng(seed).normal(TRUE, share * TRUE.mean())


def assert_agrees_with_first_order(model, name, data=None):
    """First order raises no warning, which the tests would turn into an error."""
    linear = model.propagate(data)[name]
    for method in "quadratic", "montecarlo":
        other = model.propagate(data, method=method)[name]
        assert other.std == approx(linear.std, rel=0.03)
        assert np.all(abs(np.subtract(other.interval(), linear.interval())) < 0.25 * linear.std)


@pytest.mark.parametrize("share", [0.01, 0.03, 0.06])
@pytest.mark.parametrize(
    "options", [{}, {"loss": "soft_l1"}, {"groups": np.arange(12) // 2}, {"uncertain": True}]
)
def test_an_arrhenius_curve_is_the_same_by_every_method(share, options):
    data = {"T": Normal(T, 0.05) if "uncertain" in options else T, "k": rates(share)}
    given = {name: value for name, value in options.items() if name != "uncertain"}
    fitted = fit(LAW, data, START, check=False, **given)
    curve = Model(LAW, fitted.parameters)
    assert_agrees_with_first_order(curve, "k", {"T": [320.0, 330, 340]})


def test_a_prefactor_is_drawn_as_its_logarithm_would_be(tmp_path):
    data = {"T": T, "k": rates(0.05)}
    fit(LAW, data, START).save(tmp_path / "fit.symprop")
    logarithm = fit("k = exp(L - Ea/(8.314*T))", data, {"L": 18, "Ea": 6e4}).parameters["L"]
    loaded = Model(load(tmp_path / "fit.symprop").parameters)
    drawn = loaded.propagate(method="montecarlo")["A"]
    assert drawn.interval() == approx(np.exp(logarithm.interval()), rel=0.03)


def test_an_extrapolation_keeps_its_own_skew():
    """Far below the data, log(k) is linear in the logarithm's parameters, and k is not."""
    data = {"T": T, "k": rates(0.05)}
    other = fit("k = exp(L - Ea/(8.314*T))", data, {"L": 18, "Ea": 6e4}).parameters
    weights = np.array([1, -1 / (8.314 * 220)])
    centre = weights @ [other["L"].value, other["Ea"].value]
    cov = [[other.cov(a, b) for a in ("L", "Ea")] for b in ("L", "Ea")]
    reach = stats.t.ppf(0.975, 10) * np.sqrt(weights @ cov @ weights)
    cold = Model(LAW, fit(LAW, data, START).parameters, T=220)
    with pytest.warns(NonlinearityWarning, match="montecarlo"):
        cold.propagate(method="linear")
    found = cold.propagate()["k"].interval()
    assert found == approx(np.exp([centre - reach, centre + reach]), rel=0.03)


@pytest.mark.parametrize("shared", [(), ("Ea",), ("A",)])
def test_each_group_follows_its_own_valley(shared):
    k = np.concatenate([rates(0.04, seed) for seed in range(3)])
    runs = fit_groups(LAW, {"T": np.tile(T, 3), "k": k}, START, np.arange(36) // 12, shared=shared)
    for own in runs, pickle.loads(pickle.dumps(runs)):
        assert_agrees_with_first_order(Model(LAW, own.parameters, T=330), "k")


def test_a_valley_that_no_skew_straightens_is_named(tmp_path):
    t = np.linspace(0.1, 4, 20)
    y = np.random.default_rng(0).normal(np.exp(-t) + np.exp(-t / 2), 0.002)
    law, start = "y = a*exp(-p*t) + b*exp(-q*t)", {"a": 1, "p": 1, "b": 1, "q": 0.5}
    fit(law, {"t": t, "y": y}, start).save(tmp_path / "fit.symprop")
    loaded = load(tmp_path / "fit.symprop")
    with pytest.warns(NonlinearityWarning, match="bent valley.*trust first order") as caught:
        loaded.propagate({"t": 2.0}, method="linear")
    assert loaded.propagate({"t": 2.0})["y"].method == "linear"
    assert not caught[0].message.methods
    with pytest.warns(FitWarning, match="Monte Carlo may be wrong for 'y'.*'y fit'"):
        loaded.propagate({"t": 2.0}, method="montecarlo", samples=1000)
