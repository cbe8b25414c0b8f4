"""The default method: first order where it holds, and the true distribution where it does not."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from symprop import (
    Complex,
    DomainWarning,
    Function,
    LogNormal,
    Model,
    NonlinearityWarning,
    Normal,
    Readings,
    Uniform,
    fit,
    load,
    uncertain,
)
from symprop.cli.main import main

approx = pytest.approx
Z = stats.norm.ppf(0.975)


def default(formula, data=None, **inputs):
    return Model(y=formula, **inputs).propagate(data)["y"]


@pytest.fixture(scope="module")
def rate():
    A, Ea = Normal(1e13, rel=0.05), Normal(1e5, rel=0.05)
    return Model("k = A*exp(-Ea/(8.314*300))", A=A, Ea=Ea).propagate()["k"]


def test_a_wide_rate_constant_has_its_true_interval(rate):
    by_arithmetic = uncertain(1e13, rel=0.05) * np.exp(-uncertain(1e5, rel=0.05) / (8.314 * 300))
    value, sigma = 1e13 * np.exp(-1e5 / 2494.2), np.hypot(5e3 / 2494.2, 0.05)
    for k in (rate, by_arithmetic):
        assert (k.method, k.value) == ("montecarlo", approx(value))
        assert k.interval() == approx(value * np.exp([-Z * sigma, Z * sigma]), rel=0.01)
        assert str(k) == "3.9e-5 (95%: 7.6e-7 to 0.0020)"
    assert rate.sensitivity("Ea") == approx(-value / 2494.2)


def test_a_variance_that_does_not_settle_warns_only_its_reader(rate):
    budget = rate.budget()
    assert "logarithm" in str(budget).splitlines()[0]
    assert budget.shares["Ea"] == approx(1 / (1 + (0.05 * 2494.2 / 5e3) ** 2))
    assert str(rate) in str(rate.certificate())
    assert rate.advice().actions[0].reduction == approx(0.5, abs=0.001)
    assert "3.87e-5" in rate._repr_html_()
    with pytest.warns(NonlinearityWarning, match="does not settle"):
        assert rate.std > 0


def test_a_quantity_of_either_sign_keeps_its_own_budget():
    assert "unreliable" in str(Model(y="1/x", x=Normal(1, 1)).propagate(samples=9999)["y"].budget())


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(2, 1000), st.integers(0, 2**32 - 1))
def test_only_the_rows_that_fail_change(size, seed):
    rng = np.random.default_rng(seed)
    is_wide = rng.random(size) < rng.choice([0.002, 0.1, 0.9])
    centre = rng.uniform(-1, 1, size)
    sigma = np.where(is_wide, rng.uniform(0.15, 0.4, size), rng.uniform(0.001, 0.1, size))
    model = Model("y = exp(x)", x=Normal(centre, sigma))
    y, first = (model.propagate(check=check, samples=1024)["y"] for check in (True, False))
    truth, ends = stats.lognorm(sigma, scale=np.exp(centre)), np.array(y.interval())
    assert np.array_equal(y.value, first.value)
    assert np.array_equal(y.std[~is_wide], first.std[~is_wide])
    assert np.array_equal(ends[:, ~is_wide], np.array(first.interval())[:, ~is_wide])
    assert y.std[is_wide] == approx(truth.std()[is_wide], rel=0.02)
    assert ends[:, is_wide] == approx(np.array(truth.interval(0.95))[:, is_wide], rel=0.02)
    assert y.budget().variances["x"] == approx(y.var.mean(), rel=0.03)


def test_every_figure_of_a_partly_drawn_grid():
    sigma = np.array([[0.01, 0.5], [0.5, 0.01]])
    y, truth = default("exp(x)", x=Normal(0, sigma)), stats.lognorm(sigma)
    assert y.quantile([0.1, 0.9]) == approx(np.array([truth.ppf(0.1), truth.ppf(0.9)]), rel=0.003)
    assert y.probability(above=[1.01, 2]) == approx(truth.sf([1.01, 2]), abs=0.003)
    assert np.diag(y.cov().reshape(4, 4)) == approx(truth.var().ravel(), rel=0.01)
    assert y.what_if({"x": 0.5}).std == approx(stats.lognorm(sigma / 2).std(), rel=0.01)
    assert (y.sampling.std_error > 0).tolist() == (sigma > 0.1).tolist()
    assert (
        str(y[0])
        == str(pickle.loads(pickle.dumps(y))[0])
        == "[1.000(10), 1.00 (95%: 0.38 to 2.66)]"
    )


def test_failing_rows_of_a_function_are_all_found():
    x = np.tile([0.0, 50, 100], 100)
    y = Model(y=Function(lambda x: (x - 50) ** 2, "x"), x=Normal(x, 1)).propagate(samples=4096)["y"]
    assert y.std == approx(np.where(x == 50, np.sqrt(2), 100), rel=0.01)


def test_a_row_without_a_slope_is_drawn():
    y = default("sqrt(a**2 + b**2)", a=Normal([0, 30], 1), b=Normal(0, 1))
    assert (y.value.tolist(), y.std) == ([0, 30], approx([stats.rayleigh.std(), 1], rel=0.01))


def test_only_a_share_of_draws_that_matters_is_reported_as_lost():
    default("log(x)", x=Normal(1, 0.25))
    with pytest.warns(DomainWarning, match="outside a formula's domain"):
        default("log(x)", x=Normal(1, 0.6))


def test_a_sum_that_bends_takes_its_mean():
    mean = default("x**2", x=Normal(np.ones(400), 0.1)).mean()
    assert (mean.value, (2 * mean).value) == approx((1.01, 2.02), abs=0.001)


def test_the_default_prevails_over_first_order_in_arithmetic():
    first, other = Model(x=Normal(0, 1)).propagate(check=False)["x"], uncertain(0, 1)
    assert ((first * other).std, (other * first).std) == approx((1, 1), rel=0.01)


def test_a_kind_is_checked_by_itself():
    y = default("exp(a) + e", a=Normal(0, 0.5), e=Normal(0, 30, kind="aleatoric"))
    assert y.method == "linear"
    assert y.interval(kind="epistemic") == approx(np.exp([-Z / 2, Z / 2]), rel=0.003)


def test_the_shape_of_an_input_sets_the_interval_and_leaves_the_budget():
    y = default("a + b", a=Uniform(-0.05, 0.05), b=Uniform(-0.012, 0.012))
    assert (y.method, y.std) == ("linear", approx(np.hypot(0.05, 0.012) / np.sqrt(3)))
    assert approx(0.062 - np.sqrt(0.05 * 4 * 0.05 * 0.012), rel=0.002) == y.certificate().U
    assert y.probability(above=0.063) == 0
    assert "95%" in str(default("x", x=LogNormal(1, 0.5)))


def test_a_tail_is_checked_at_its_own_limit():
    centre = np.linspace(-0.05, 0.02, 300)
    y, truth = default("exp(x)", x=Normal(centre, 0.04)), stats.lognorm(0.04, scale=np.exp(centre))
    assert y.method == "linear"
    assert y.probability(above=1.22) == approx(truth.sf(1.22), rel=0.02, abs=0)
    assert y.quantile(1e-6) == approx(truth.ppf(1e-6))


@pytest.mark.parametrize("rows", [1, 40])
def test_draws_give_no_bare_zero(rows):
    y = default("exp(x)", x=Normal(np.zeros(rows), 0.5))
    assert y.probability(above=np.exp(3)) == approx(stats.norm.sf(6), rel=0.25, abs=0)
    assert np.log(y.probability(above=np.exp(6))) == approx(stats.norm.logsf(12), rel=0.02)


def test_the_far_tail_of_several_rectangles():
    y = default("a + b + c + d", **{name: Uniform(-1, 1) for name in "abcd"})
    assert y.interval() == approx((-Z * y.std, Z * y.std))
    # Within 2 of its end, the sum has the tail (4 - x)⁴/384.
    assert y.interval(0.999)[1] == approx(4 - (384 * 0.0005) ** 0.25, abs=0.05 * y.std)
    assert y.probability(above=3.9) == approx(0.1**4 / 384, rel=0.25, abs=0)


def test_a_rare_joint_event():
    result = Model("y = a; z = b", a=Normal(0, 1), b=Normal(0, 1)).propagate()
    assert result.probability("y > 5 or z > 5") == approx(2 * stats.norm.sf(5), rel=0.25, abs=0)
    both = result.probability("y > 4 and not z >= -4")
    assert both == approx(stats.norm.sf(4) ** 2, rel=0.25, abs=0)
    assert result.probability("y > 1 and y < 0") == 0


def test_an_angle_keeps_its_spread_across_the_seam():
    p = default("phase(Z)", Z=Complex(Normal(-1, 0.01), Normal(0.005, 0.01)))
    assert (p.method, str(p)) == ("linear", "3.137(10)")
    wide, opposite = (default("atan2(b, a)", a=Normal(a, 0.4), b=Normal(0, 0.4)) for a in (-1, 1))
    assert wide.interval() == approx(np.add(opposite.interval(), np.pi), abs=0.02)


@pytest.mark.parametrize("method", [None, "auto", "montecarlo"])
@pytest.mark.parametrize(
    ("formula", "value", "std"),
    [
        ("log(1 + exp(x))", 800, 1),
        ("x*sinh(x)/cosh(x)", 800, 1),
        ("real(x*tanh(x + 1j*x))", 800, 1),
    ],
)
def test_draws_survive_an_overflow_on_the_way(method, formula, value, std):
    y = Model(y=formula, x=Normal(800, 1)).propagate(method=method, samples=4096)["y"]
    assert (y.value, y.std) == approx((value, std), rel=0.002)


@pytest.fixture(scope="module")
def decay():
    t = np.linspace(0, 4, 8)
    y = np.exp(-t) + np.array([0.1, -0.12, 0.15, -0.1, 0.05, 0.12, -0.1, 0.02])
    return fit("y = a*exp(-k*t)", {"t": t, "y": y}, {"a": 1, "k": 1})


@pytest.mark.slow
def test_a_monotone_function_keeps_a_parameters_own_interval(decay, tmp_path):
    k = decay.parameters["k"]
    low, high = k.interval()
    assert "95%" in str(k)
    assert (np.log(2) / k).interval() == approx((np.log(2) / high, np.log(2) / low))
    assert (1 / (k - 1.01 * low)).interval()[1] == np.inf
    Model("half_life = log(2)/k", k=k).save(tmp_path / "model.symprop")
    loaded = load(tmp_path / "model.symprop").propagate()
    assert loaded["half_life"].interval() == approx((np.log(2) / high, np.log(2) / low))
    assert loaded["k"].interval(0.8) == approx(k.interval(0.8), rel=0.005)


@pytest.mark.slow
def test_an_inverse_and_a_fit_stay_lopsided_when_saved(decay, tmp_path):
    t = decay.inverse("t", [0.6, 0.2])
    Model(t=t).save(tmp_path / "time.symprop")
    loaded = load(tmp_path / "time.symprop").propagate()["t"]
    assert np.array(loaded.interval()) == approx(np.array(t.interval()))
    assert str(loaded) == str(t) and "to inf)" in str(t)
    decay.save(tmp_path / "fit.symprop")
    assert "95%" in str(load(tmp_path / "fit.symprop").parameters["k"])


def test_each_set_of_readings_brings_its_own_degrees_of_freedom():
    readings = np.random.default_rng(0).normal(10, 1, (30, 2))
    x, variances = default("x", x=Readings(readings)), readings.var(axis=1, ddof=1) / 2
    for found, own in (x.mean(), variances), (x[0] + x[1], variances[:2]):
        assert found.dof == approx(own.sum() ** 2 / (own**2).sum())
    assert default("x", x=Readings(readings, pooled=(1, 1))).mean().dof == 1


def test_the_shell_gives_the_true_interval(capsys):
    main(["eval", "k = A*exp(-Ea/(8.314*300))", "A=1e13+-5e11", "Ea=1e5+-5e3"])
    printed = capsys.readouterr()
    assert printed.out.startswith("k = 3.9e-5 (95%: 7.6e-7 to 0.0020)\n\nBudget of the logarithm")
    assert not printed.err


def test_arithmetic_on_parameters_has_the_default_method():
    line = fit("y = a + b*x", {"x": [-1, -1, 1, 1], "y": [1, -1, 1, -1]}, {"a": 1, "b": 1})
    a, b = line.parameters.values()
    assert (a * b).std == approx(a.std * b.std, rel=0.01)


def test_an_interval_with_few_degrees_of_freedom_follows_the_curve():
    y = Model("y = exp(x)", x=Normal(0, 0.1, dof=3)).propagate()["y"]
    assert y.interval() == pytest.approx(np.exp(stats.t.interval(0.95, 3, 0, 0.1)), rel=0.01)
