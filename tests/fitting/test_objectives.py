"""Robust losses, penalties and profiles, against independent solvers."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import integrate, optimize, stats
from sklearn.linear_model import ElasticNet, Ridge

from symprop import FitWarning, SympropError, fit
from symprop.fitting.problem.losses import NAMED

X = np.linspace(0, 5, 40)
CLEAN = 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.05, 40)
DIRTY = CLEAN + np.isin(np.arange(40), [5, 17, 30]) * 4
DECAY, START = "y = a*exp(-b*x)", {"a": 1, "b": 1}


def column(fitted, name):
    return fitted.summary().to_frame()[name].to_numpy()


@pytest.mark.parametrize("loss", NAMED)
def test_a_stated_f_scale_gives_scipys_minimum(loss):
    peer = optimize.least_squares(
        lambda p: p[0] * np.exp(-p[1] * X) - DIRTY, [3, 0.7], loss=loss, f_scale=0.1, ftol=1e-14
    )
    found = fit(DECAY, {"x": X, "y": DIRTY}, START, loss=loss, f_scale=0.1)
    assert column(found, "value") == approx(peer.x, rel=1e-6)


@pytest.mark.parametrize("loss", NAMED)
def test_outliers_hardly_move_a_robust_fit(loss):
    clean = fit(DECAY, {"x": X, "y": CLEAN}, START)
    robust = fit(DECAY, {"x": X, "y": DIRTY}, START, loss=loss)
    assert (abs(column(robust, "value") - [3, 0.7]) < 2 * column(robust, "std")).all()
    assert column(robust, "std") == approx(column(clean, "std"), rel=0.4)
    assert (robust.sigma, robust.summary().figures["outliers"]) == (approx(clean.sigma, 0.1), 3)


@pytest.mark.parametrize(("rho", "tuning"), NAMED.values())
def test_each_loss_keeps_95_percent_of_the_efficiency(rho, tuning):
    def mean(f):
        return integrate.quad(lambda r: f(r) * stats.norm.pdf(r), -9, 9, limit=200)[0]

    def psi(r):
        return r * rho(np.array((r / tuning) ** 2))[1]

    assert mean(lambda r: r * psi(r)) ** 2 / mean(lambda r: psi(r) ** 2) == approx(0.95, abs=1e-3)


def test_robust_errors_match_statsmodels():
    y = 1 + 2 * X + DIRTY - 3 * np.exp(-0.7 * X)
    peer = sm.RLM(y, sm.add_constant(X), sm.robust.norms.HuberT()).fit(tol=1e-14)
    found = fit("y = a + b*x", {"x": X, "y": y}, START, loss="huber", f_scale=1.345 * peer.scale)
    assert (column(found, "value"), column(found, "std")) == (approx(peer.params), approx(peer.bse))


def test_a_callable_loss_equals_its_name():
    def cauchy(z):
        return np.array([np.log(1 + z), 1 / (1 + z), -1 / (1 + z) ** 2])

    fits = [fit(DECAY, {"x": X, "y": DIRTY}, START, loss=loss) for loss in (cauchy, "cauchy")]
    assert fits[0].summary().to_frame().to_numpy() == approx(
        fits[1].summary().to_frame().to_numpy()
    )


def test_exact_rows_among_outliers_are_found():
    y = 3 * np.exp(-0.7 * X) + DIRTY - CLEAN
    assert column(fit(DECAY, {"x": X, "y": y}, START, loss="huber"), "value") == approx([3, 0.7])


@pytest.mark.parametrize(("rows", "l1", "l2"), [(30, 0, 4), (30, 6, 0), (30, 3, 2), (6, 1, 0)])
def test_penalties_match_the_elastic_net(rows, l1, l2):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, 8))
    y = 5 + design @ [3, -2, 0, 0, 1, 0, 0, 0] + rng.normal(0, 0.5, rows)
    names = [f"b{i}" for i in range(8)]
    found = fit(
        "y = a + " + " + ".join(f"b{i}*x{i}" for i in range(8)),
        {"y": y, **{f"x{i}": design[:, i] for i in range(8)}},
        dict.fromkeys(["a", *names], 1),
        l1=dict.fromkeys(names, l1),
        l2=dict.fromkeys(names, l2),
    )
    net = ElasticNet((l1 + l2) / rows, l1_ratio=l1 / (l1 + l2), tol=1e-14, max_iter=100_000)
    peer = (net if l1 else Ridge(l2)).fit(design, y)
    values = column(found, "value")
    assert values == approx([peer.intercept_, *peer.coef_], abs=1e-6)
    active = peer.coef_ != 0
    assert ((values[1:] != 0) == active).all()

    centred = design - design.mean(axis=0)
    gram = centred.T @ centred
    block = gram[np.ix_(active, active)]
    dof = rows - 1 - np.trace(block @ np.linalg.inv(block + l2 * np.eye(active.sum())))
    variance = np.sum((y - peer.predict(design)) ** 2) / dof
    covariance = variance * np.linalg.inv(gram + (l2 + l1**2 / (2 * variance)) * np.eye(8))
    assert found.dof == approx(dof)
    assert column(found, "std")[1:] == approx(np.sqrt(covariance.diagonal()), rel=1e-5)


def test_l1_on_a_curve_with_bounds_reaches_the_minimum():
    def cost(p):
        return np.sum((p[0] * np.exp(-p[1] * X) + p[2] - CLEAN) ** 2) / 2 + 0.5 * np.abs(p).sum()

    with pytest.warns(FitWarning, match="bound of 'a'"):
        found = fit(
            DECAY + " + c", {"x": X, "y": CLEAN}, {**START, "c": -1}, l1=0.5, bounds={"a": (0, 2)}
        )
    peer = optimize.minimize(
        cost, [1.9, 0.5, 0.1], method="Nelder-Mead", bounds=[(0, 2), (0, 9), (-9, 9)], tol=1e-12
    )
    assert cost(column(found, "value")) <= peer.fun + 1e-12


@pytest.mark.parametrize("sigma", [None, 0.1])
def test_profiles_of_a_linear_model_are_its_intervals(sigma):
    line = fit("y = a + b*x", {"x": X, "y": CLEAN}, START, sigma=sigma, check=False)
    expected = line.summary(0.9).to_frame()[["low", "high"]].to_numpy()
    assert np.array(list(line.profile_intervals(0.9).values())) == approx(expected)


def test_profiles_follow_a_change_of_parameter():
    data = {"x": X, "y": CLEAN}
    low, high = fit("y = a - b*x", data, START, check=False).parameters["b"].interval()
    assert fit("y = a - x/b", data, START, check=False).profile_intervals()["b"] == approx(
        (1 / high, 1 / low)
    )


@pytest.mark.parametrize("model", ["log(k) = log(A) - b*x", "log(k) = log(A*exp(-b*x))"])
def test_a_profile_may_span_decades(model):
    data = {"x": [10, 11, 12, 13], "k": [9, 2, 1.5, 0.2]}
    logs = fit("log(k) = a - b*x", data, START).parameters["a"].interval()
    assert fit(model, data, {"A": 1, "b": 1}).profile_intervals()["A"] == approx(np.exp(logs), 1e-5)


def test_a_profile_stops_at_the_edge_of_a_domain():
    data = {"x": [1, 2, 3, 4], "y": [0, 2, 0, 1.5]}
    high = fit("y = a + b*x", data, START).parameters["b"].interval()[1]
    assert fit("y = a + sqrt(b)*x", data, START).profile_intervals()["b"] == approx((0, high**2))


def test_a_profile_is_open_or_stops_at_a_bound():
    data, start = {"x": [1, 2, 3, 4, 5], "y": [1.2, 1.8, 3.2, 3.7, 4.7]}, {"top": 20, "K": 20}
    low, high = fit("y = top*x/(K + x)", data, start).profile_intervals()["K"]
    assert 0 < low < 20 and high == math.inf
    bounded = fit("y = top*x/(K + x)", data, start, bounds={"K": (0, 500)})
    assert bounded.profile_intervals()["K"] == (approx(low), 500)


def test_a_robust_fit_has_no_profile():
    with pytest.raises(SympropError, match="no likelihood"):
        fit(DECAY, {"x": X, "y": DIRTY}, START, loss="huber").profile_intervals()
