"""Quantities that join rows: their covariance, their growth, and their check."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from symprop import Correlated, Model, Normal, Readings, SympropError, uncertain
from symprop.adapters import from_sklearn
from symprop.core.terms import upstream

START = np.linspace(1, 2, 40)


def rows(**options):
    return Model(x=Normal(START, 0.01)).propagate(**options)["x"]


def test_repeated_smoothing_stays_small_and_has_binomial_weights():
    e, weights = rows(), np.eye(40)
    for _ in range(16):
        e = Model("z = (a + b)/2", a=e[1:], b=e[:-1]).propagate()["z"]
        weights = (weights[1:] + weights[:-1]) / 2
    assert len(upstream([e._term])) < 3000
    assert e.cov() == pytest.approx(1e-4 * weights @ weights.T)


def test_selections_that_never_repeat_are_refused_in_time(monkeypatch):
    monkeypatch.setattr("symprop.core.rewriting.MOST_SELECTIONS", 20)
    e, shuffle = rows(), np.random.default_rng(0).permutation
    with pytest.raises(SympropError, match="more than 20 different selections"):
        for _ in range(7):
            e = Model("z = a + b", a=e, b=e[shuffle(40)]).propagate()["z"]


def test_repeated_normalising_equals_normalising_once():
    e = rows()
    for _ in range(12):
        e = Model("z = a/m", a=e, m=e.mean()).propagate()["z"]
    slopes = (np.eye(40) - START[:, None] / START.sum()) / START.mean()
    assert e.std == pytest.approx(0.01 * np.linalg.norm(slopes, axis=1))


@pytest.mark.parametrize("method", ["linear", "quadratic", "auto"])
def test_a_mean_that_cancels_exactly_raises_no_doubt(method):
    x = rows()
    mean = Model("z = a/m", a=x, m=x.mean()).propagate(method=method)["z"].mean()
    assert (mean.value, mean.std) == pytest.approx((1, 0), abs=1e-9)
    assert mean.method != "montecarlo"


@pytest.mark.parametrize("method", ["linear", "quadratic"])
def test_an_uncertainty_that_cancels_to_rounding_has_no_covariance(method):
    model = Model("a = sqrt(x**2) - x; b = x", x=Normal([7.1, 2.2, 0.9, 0.3], 0.1))
    result = model.propagate(method=method, check=False)
    assert result.cov("a", "b") == pytest.approx(np.zeros(4), abs=1e-15)


def test_covariance_row_by_row_is_that_of_the_whole_matrix():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (30, 1))
    y = X[:, 0] + rng.normal(0, 0.3, 30)
    fitted = from_sklearn(LinearRegression().fit(X, y), X, y, features=["t"], outputs=["f"])
    pair = Correlated({"p": Normal(1, 0.01), "q": Normal(2, 0.02)}, 0.5)
    model = Model(fitted, pair, "z = f*p + q*x", x=Normal("t", 0.01))
    z = model.propagate({"t": np.linspace(0.1, 0.9, 6)})["z"]
    result, matrix = Model(a=z[1:], b=z[:-1], m=z.mean()).propagate(), z.cov()
    assert result.cov("a", "b") == pytest.approx(matrix.diagonal(1), rel=1e-10)
    assert result.cov("a", "m") == pytest.approx(matrix.mean(axis=1)[1:], rel=1e-10)


@pytest.mark.parametrize("method", ["quadratic", "montecarlo"])
def test_rows_of_readings_have_their_own_variance_estimates_by_every_method(method):
    values = np.random.default_rng(0).normal(10, 0.1, (12, 4))
    rows = Model("y = x**2", x=Readings(values)).propagate(method=method)["y"].mean()
    inputs = {f"x{at}": Readings(own) for at, own in enumerate(values)}
    formula = " + ".join(f"{name}**2/12" for name in inputs)
    scalars = Model(f"y = {formula}", inputs).propagate(method=method)["y"]
    assert rows.dof == pytest.approx(scalars.dof, rel=1e-3)
    assert np.ptp(rows.interval()) == pytest.approx(np.ptp(scalars.interval()), rel=0.02)


def test_linear_sums_of_normal_errors_are_drawn_as_few_variables():
    x, offset = uncertain(np.linspace(1, 2, 400), 2.0), uncertain(0, 0.05, kind="aleatoric")
    means = {"a": (x + offset).mean(), "b": x[:100].mean()}
    y = Model("y = exp(a - b)", means).propagate(method="montecarlo")["y"]
    variance = 4 * (1 / 400 + 1 / 100 - 2 / 400) + 0.05**2
    centre = means["a"].value - means["b"].value
    assert y.value == pytest.approx(np.exp(centre + variance / 2), rel=1e-4)
    assert y.std == pytest.approx(y.value * np.expm1(variance) ** 0.5, rel=2e-3)
    assert y.aleatoric_var / y.var == pytest.approx(0.05**2 / variance, rel=0.05)
    assert y._propagation._run.effort.is_even


def test_a_long_running_sum_has_the_variance_of_its_rows():
    stds, steps = np.linspace(1, 2, 700), np.arange(1, 701)
    running = (uncertain(np.ones(700), stds) + uncertain(0, 0.1)).cumsum()
    assert running.value == pytest.approx(steps)
    assert running.var == pytest.approx(np.cumsum(stds**2) + (0.1 * steps) ** 2)
