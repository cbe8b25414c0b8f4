"""Conditions, rankings and draws, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.linear_model import LinearRegression

from symprop import Correlated, DomainWarning, LogNormal, Model, Normal, Readings, SympropError
from symprop.adapters import from_sklearn

approx = pytest.approx


@pytest.mark.parametrize("method", ["linear", "quadratic", "montecarlo"])
def test_two_limits_have_the_bivariate_normal_probability(method):
    pair = Correlated({"p": Normal(0, 1), "q": Normal(0, 2)}, -0.6)
    x = np.array([-1.0, 0.3, 2.0])
    result = Model("a = x + p; b = 1 + q", pair).propagate({"x": x}, method=method)
    peer = stats.multivariate_normal([0, 0], [[1, 1.2], [1.2, 4]], seed=0)  # of -p and q
    both = np.array([peer.cdf([own, 1]) for own in x])
    assert result.probability("a > 0 and b < 2") == approx(both, abs=5e-4)
    assert result.probability("not a > 0 or b >= 2") == approx(1 - both, abs=5e-4)
    assert result.probability("-1 < p < 1") == approx(0.682689, abs=1e-4)


def test_one_inequality_agrees_with_the_estimate_and_keeps_small_digits():
    result = Model("y = 2*x", x=Readings([1.0, 1.2, 0.9, 1.1]), z=Normal(0, 1), n=3).propagate()
    assert result.probability("y > 2.3") == approx(result["y"].probability(above=2.3))
    assert result.probability("y > 2.3 and z < 9") == approx(stats.t.sf(1.549193, 3), abs=5e-4)
    assert result.probability("z < -7") == approx(1.279813e-12, rel=1e-6, abs=0)
    assert result.probability("z >= 7") == approx(1.279813e-12, rel=1e-6, abs=0)
    assert [result.probability(f"n + 0*z {sign} 3") for sign in (">", ">=")] == [0, 1]
    assert result.probability("n == 3") == 1


def test_a_missing_row_has_no_probability_and_a_guard_protects_a_logarithm():
    result = Model(a=Normal(0, 1), cost=Normal("c", 1)).propagate({"c": [5, np.nan]}, outputs="a")
    with pytest.warns(DomainWarning):
        found = result.probability("a > 0 and cost < 5")
    assert found == approx([0.25, np.nan], abs=1e-3, nan_ok=True)
    assert result.probability("a > 0 and log(a) < 0") == approx(0.341345, abs=1e-4)


def test_numbers_are_in_the_unit_of_their_node():
    lengths = {"a": Normal(1, 0.003, unit="m"), "b": Normal(995, 4, unit="mm")}
    result = Model(lengths, T=Normal(80, 1, unit="degC")).propagate()
    assert result.probability("T > 80 and b > 995") == approx(0.25, abs=1e-3)
    assert result.probability("a > b") == approx(stats.norm.cdf(1))
    for condition in ("a > T", "a - b > 3"):
        with pytest.raises(SympropError, match="dimension"):
            result.probability(condition)


def test_the_best_row_by_quadrature_whatever_error_they_share():
    means, stds = np.array([0.0, 0.5, 1.0, -0.3]), np.array([2.0, 1.0, 0.3, 0.5])
    y = Model("y = x + c", x=Normal(means, stds), c=Normal(0, 30)).propagate()["y"]

    def chance(row, sign):
        def density(t):
            others = np.delete(stats.norm.cdf(t, sign * means, stds), row)
            return stats.norm.pdf(t, sign * means[row], stds[row]) * others.prod()

        return integrate.quad(density, -12, 12, points=[-1, 0, 1])[0]

    assert y.probability_best() == approx([chance(row, 1) for row in range(4)], abs=0.005)
    assert y.probability_best(False) == approx([chance(row, -1) for row in range(4)], abs=0.005)


def test_equal_rows_share_the_win_and_bad_rows_have_none():
    model = Model("y = c*sqrt(x)", c=Normal(1, 0.1))
    with pytest.warns(DomainWarning):
        chances = model.propagate({"x": [4, 1, -1, 4]})["y"].probability_best()
    assert chances == approx([0.5, 0, np.nan, 0.5], abs=0.005, nan_ok=True)


@pytest.mark.slow
def test_draws_keep_a_fits_error_between_rows_and_names():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (60, 1))
    target = X[:, 0] + rng.normal(0, 0.3, 60)
    line = from_sklearn(LinearRegression().fit(X, target), X, target, features=["t"], outputs=["f"])
    result = Model(line, "g = 2*f").propagate({"t": [0.0, 0.1, 1.0]})
    draws = result.draws(200_000, ["f", "g"])
    assert draws["g"] == approx(2 * draws["f"])
    design, new = np.c_[np.ones(60), X], np.c_[np.ones(3), [0, 0.1, 1]]
    shape = np.eye(3) + new @ np.linalg.solve(design.T @ design, new.T)
    expected = line.sigma**2 * shape * 58 / 56  # the variance of t with 58 degrees of freedom
    assert np.cov(draws["f"].T) == approx(expected, abs=0.013 * expected[0, 0])
    np.testing.assert_array_equal(result.draws(10, "f")["f"], result.draws(10, "f")["f"])


def test_draws_outside_the_domain_are_missing_and_reported():
    result = Model("y = log(x)", x=Normal(1, 1)).propagate(check=False)
    with pytest.warns(DomainWarning, match="are NaN"):
        assert np.isnan(result.draws(20_000)["y"]).mean() == approx(0.1587, abs=0.01)


def test_a_frame_gains_the_interval_and_median_and_owns_its_columns():
    data = pd.DataFrame({"m": [1.0, 5.0]}, index=["p", "q"])
    result = Model(y=LogNormal("m", 0.5)).propagate(data, method="auto")
    table = result.to_frame(level=0.9)
    assert list(table)[-4:] == ["y_valid", "y_low", "y_high", "y_median"]
    expected = np.outer(data["m"], np.exp(0.5 * stats.norm.ppf([0.05, 0.95, 0.5])))
    assert table.iloc[:, -3:].to_numpy() == approx(expected, rel=1e-3)
    linear = Model(y=Normal("m", 0.5)).propagate(data)
    table = linear.to_frame(level=0.9)
    table.loc["p", table.columns.drop("y_valid")] = -1.0
    assert (linear["y"].value[0], linear["y"].std[0]) == (1, 0.5)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.probability("y + 1"), "Expected a comparison"),
        (lambda r: r.probability("(1 if y > 1 and y < 2 else 0) > y"), "is no condition"),
        (lambda r: r.probability(0.9), "must be text"),
        (lambda r: r.probability("Y > 1"), "Did you mean 'y'"),
        (lambda r: r.probability("y > w"), "do not broadcast"),
        (lambda r: r.draws(10**9), "16.0 GB"),
        (lambda r: r.draws(10**400), "GB"),
        (lambda r: r.draws(0), "whole number"),
        (lambda r: r.draws(2.5), "whole number"),
        (lambda r: r.draws(5, ["q"]), "no node"),
        (lambda r: r.to_frame("y", level=95), "between 0 and 1"),
        (lambda r: r["y"][0].probability_best(), "no rows to rank"),
        (lambda r: r["y"].probability_best("smallest"), "must be True"),
    ],
)
def test_bad_questions_are_refused(ask, message):
    with pytest.raises(SympropError, match=message):
        ask(Model(y=Normal([1, 2], 1), w=[1, 2, 3]).propagate(outputs="y"))
