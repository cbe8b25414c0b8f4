"""Second order against published figures, closed forms and exact quadrature."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from symprop import (
    Arcsine,
    Correlated,
    Distribution,
    DomainWarning,
    Function,
    Model,
    NonlinearityWarning,
    Normal,
    Readings,
    StudentT,
    SympropError,
    Triangular,
    Uniform,
)
from symprop.adapters import from_sklearn

approx = pytest.approx


def quadratic(*parts, data=None, check=False, **nodes):
    return Model(*parts, **nodes).propagate(data, method="quadratic", check=check)


def test_mass_calibration_of_jcgm_101():
    dm = quadratic(
        "dm = (mR + dmR)*(1 + (rho_a - 1.2)*(1/rho_W - 1/rho_R)) - 100000",
        mR=Normal(100000, 0.050),
        dmR=Normal(1.234, 0.020),
        rho_a=Uniform(1.1, 1.3),
        rho_W=Uniform(7000, 9000),
        rho_R=Uniform(7950, 8050),
        check=True,
    )["dm"]
    assert dm.method == "quadratic"
    assert (dm.value, dm.std) == approx((1.234, 0.07496347), rel=1e-7)
    assert dm.interval() == approx((1.087074, 1.380926), abs=1e-6)
    assert dm.budget().variances["interactions"] == approx(0.07496347**2 - 0.0029, rel=1e-6)


def test_end_gauge_of_the_gum():
    length = quadratic(
        "l = ls + d - ls*(da*theta + alpha*dt)",
        ls=Normal(50000623, 25),
        d=Normal(215, 9.7),
        da=Normal(0, 0.58e-6),
        theta=Normal(-0.1, 0.41),
        alpha=Normal(11.5e-6, 1.2e-6),
        dt=Normal(0, 0.029),
    )["l"]
    assert length.std == approx(33.911150, abs=1e-6)


@pytest.mark.parametrize("size", [1.0, 1e-100, 1e100])
def test_stationary_points_at_any_scale(size):
    y = quadratic("y = x**2", x=Normal(0, 10 * size))["y"]
    assert y.nominal == 0
    assert (y.value / size**2, y.std / size**2) == approx((100, 100 * math.sqrt(2)))
    assert y.budget().shares["x"] == approx(1)
    product = quadratic("y = a*b", a=Normal(0, 2 * size), b=Normal(0, 3 * size))["y"]
    assert product.std / size**2 == approx(6)
    mean = quadratic("y = x**2", x=Normal(np.zeros(8), size))["y"].mean()
    assert mean.std / size**2 == approx(0.5)


@pytest.mark.parametrize(
    ("declared", "peer"),
    [
        (Uniform(1, 4), stats.uniform(1, 3)),
        (Arcsine(1, 4), stats.arcsine(1, 3)),
        (Triangular(1, 1.5, 4), stats.triang(1 / 6, 1, 3)),
        (StudentT(2, 0.5, 7), stats.t(7, 2, 0.5)),
        (Distribution(stats.gamma(2.5)), stats.gamma(2.5)),
        (Distribution(stats.Uniform(a=1, b=4)), stats.uniform(1, 3)),
    ],
)
def test_a_square_has_the_moments_of_its_law(declared, peer):
    y = quadratic("y = x**2", x=declared)["y"]
    assert (y.value, y.var) == approx((peer.moment(2), peer.moment(4) - peer.moment(2) ** 2))


def test_each_row_has_the_shape_of_its_own_law():
    modes, shapes = np.array([0.1, 0.5, 1.0]), np.array([1.0, 2.0, 5.0])
    for declared, peers in [
        (Triangular(0, modes, 1), map(stats.triang, modes)),
        (Distribution(stats.gamma(shapes)), map(stats.gamma, shapes)),
    ]:
        y = quadratic("y = x**2", x=declared)["y"]
        variances = np.array([peer.moment(4) - peer.moment(2) ** 2 for peer in peers])
        assert y.var == approx(variances)
        assert y[1:].var == approx(variances[1:])
        assert y[1:].sum().var == approx(variances[1:].sum())


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 10_000), st.integers(1, 3))
def test_a_quadratic_form_of_correlated_normals(seed, rank):
    random = np.random.default_rng(seed)
    mean, factor, form = (random.normal(size=shape) for shape in [3, (3, rank), (3, 3)])
    cov, form = factor @ factor.T, form + form.T
    text = " + ".join(f"({form[i, j]})*x{i}*x{j}" for i in range(3) for j in range(3))
    group = Correlated.from_cov({f"x{i}": mean[i] for i in range(3)}, cov)
    y = quadratic(f"y = {text}", group)["y"]
    assert y.value == approx(np.trace(form @ cov) + mean @ form @ mean)
    assert y.var == approx(
        2 * np.trace(form @ cov @ form @ cov) + 4 * mean @ form @ cov @ form @ mean
    )


def test_a_copula_against_simulation():
    # Uniform variables whose normal scores have the correlation r have (6/π)·asin(r/2).
    scores = np.array(
        [[1, 0.7, -0.4, 0.2], [0.7, 1, 0, 0.3], [-0.4, 0, 1, 0.5], [0.2, 0.3, 0.5, 1]]
    )
    group = Correlated(dict.fromkeys("abcd", Uniform(-1, 1)), 6 / np.pi * np.arcsin(scores / 2))
    result = quadratic("y = a*b + c*d + a**2 - b*c + d", group)
    normal = stats.norm.ppf(stats.qmc.Sobol(4, rng=0).random(2**18).clip(1e-12))
    a, b, c, d = 2 * stats.norm.cdf(np.linalg.cholesky(scores) @ normal.T) - 1
    draws = a * b + c * d + a**2 - b * c + d
    assert (result["y"].value, result["y"].var) == approx((draws.mean(), draws.var()), rel=1e-3)


def test_a_skewed_copula_within_and_across_rows():
    # Log-normal variables with scores correlated by r have joint moments in closed form.
    s, r = 0.3, 0.6

    def moment(i, j):
        return math.exp(s**2 * (i**2 + j**2 + 2 * r * i * j) / 2)

    law = Distribution(stats.lognorm(s), per_row=True)
    group = Correlated({"a": law, "b": law}, math.expm1(r * s**2) / math.expm1(s**2))
    y = quadratic("y = w*a*b", group, data={"w": np.ones(5)})["y"]
    variance = moment(2, 2) - moment(1, 1) ** 2
    assert y.var == approx(variance, rel=1e-5)
    assert (y.mean().value, y.mean().var) == approx((moment(1, 1), variance / 5), rel=1e-5)


ROWS = 5
LOW = np.linspace(0.0, 2.0, ROWS)


@pytest.fixture(scope="module")
def grid():
    """Three Gauss points for each variable integrate every quartic exactly."""
    gamma = np.polynomial.laguerre.laggauss(3)
    normal = np.polynomial.hermite_e.hermegauss(3)
    rules = [normal, *[gamma] * ROWS]
    points = np.array(list(itertools.product(*(rule[0] for rule in rules))))
    weights = np.prod(list(itertools.product(*(rule[1] for rule in rules))), axis=1)
    return 1 + 0.5 * points[:, :1], LOW + points[:, 1:], weights / weights.sum()


def mean_of(rows):
    return rows.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("text", "step", "exact"),
    [
        ("c*x + x**2", None, lambda c, x: c * x + x**2),
        ("c*x + x**2 + c**2", "mean", lambda c, x: mean_of(c * x + x**2 + c**2)),
        ("x*m", None, lambda c, x: x * mean_of(x + c)),
        ("(x - m)**2", None, lambda c, x: (x - mean_of(x + c)) ** 2),
        ("(x - m)**2", "mean", lambda c, x: mean_of((x - mean_of(x + c)) ** 2)),
        ("x*m - q + c*x", None, lambda c, x: x * mean_of(x + c) - mean_of(c * x + x**2) + c * x),
        ("m**2 + 2*q", None, lambda c, x: mean_of(x + c) ** 2 + 2 * mean_of(c * x + x**2)),
        ("x*back - c*first", None, lambda c, x: x * x[:, ::-1] - c * x[:, :1]),
    ],
)
def test_polynomials_across_rows_are_exact(grid, text, step, exact):
    inputs = {
        "c": Normal(1, 0.5),
        "x": Distribution(stats.expon(LOW), kind="aleatoric"),
    }
    base = quadratic("s = x + c", "t = c*x + x**2", inputs)
    derived = {"m": base["s"].mean(), "q": base["t"].mean()}
    rows = {"back": base["x"][::-1], "first": base["x"][0]}
    y = quadratic(f"y = {text}", inputs, derived, rows)["y"]
    y = y.mean() if step else y
    c, x, weights = grid
    values = exact(c, x)
    errors = values - weights @ values
    assert np.ravel(y.value) == approx(weights @ values)
    assert np.ravel(y.var) == approx(weights @ errors**2)
    assert np.atleast_2d(y.cov()) == approx(errors.T * weights @ errors)
    by_c = (weights[:, None] * errors).reshape(3, -1, values.shape[1]).sum(axis=1)
    epistemic = (by_c**2 / weights.reshape(3, -1).sum(axis=1)[:, None]).sum(axis=0)
    assert np.ravel(y.epistemic_var) == approx(epistemic)
    assert y.budget().variances["c"] == approx(epistemic.mean())


def test_sums_over_many_rows_are_not_written_out():
    n = 30_000
    x = quadratic(x=Normal(np.zeros(n), 2.0))["x"]
    spread = quadratic("y = (x - m)**2", x=x, m=x.mean())["y"].sum()
    assert (spread.value, spread.var) == approx((4 * (n - 1), 32 * (n - 1)))  # chi-square


def test_sums_along_one_axis():
    x = quadratic(x=Normal(np.zeros((4, 7)), 1.0))["x"]
    spread = quadratic("y = (x - m)**2", x=x, m=x.mean(axis=0))["y"]
    assert spread.sum(axis=0).var == approx(np.full(7, 2 * 3))
    assert spread.sum().var == approx(2 * 3 * 7)


def test_linear_models_agree_with_first_order():
    model = Model(
        "y = 2*a - b + w*c",
        a=Readings([1.0, 1.2, 0.9, 1.1]),
        b=Uniform(0, 0.2, kind="aleatoric"),
        c=Normal(1, 0.1, dof=9),
    )
    first, second = (
        model.propagate({"w": [1.0, 3.0]}, method=method)["y"] for method in ("linear", "quadratic")
    )
    for figure in ("value", "std", "epistemic_var", "aleatoric_var", "dof"):
        assert getattr(second, figure) == approx(getattr(first, figure))
    assert second.cov() == approx(first.cov())
    assert second.budget().variances == approx({**first.budget().variances, "interactions": 0})


def test_degrees_of_freedom_follow_each_estimate_of_variance():
    # V = u²·(4 + v²) + v², where only u² = 0.25 is estimated.
    y = quadratic("y = a*b", a=Normal(1, 0.5, dof=6), b=Normal(2, 1.0))["y"]
    assert y.dof == approx(6 * (2.25 / 1.25) ** 2)
    assert quadratic("y = a**2", a=Normal(0, 1, dof=12))["y"].dof == approx(3)


def test_t_has_its_own_variance_and_its_own_interval():
    y, peer = quadratic("y = 2*x", x=StudentT(1, 0.5, 3))["y"], stats.t(3, 2, 1)
    assert y.std == approx(peer.std())
    assert y.interval(0.99) == approx(peer.interval(0.99))
    assert (y.quantile(0.9), y.probability(above=4)) == approx((peer.ppf(0.9), peer.sf(4)))


@pytest.mark.parametrize(("text", "dof"), [("y = x**2", 4), ("y = 2*x", 2)])
def test_a_moment_that_does_not_exist_is_refused(text, dof):
    with pytest.raises(SympropError, match=r"'x'.*montecarlo"):
        quadratic(text, x=StudentT(0, 1, dof))


@pytest.mark.parametrize("text", ["y = abs(x)", "y = x**3", "y = exp(2*x)"])
def test_the_check_notices_what_second_order_misses(text):
    with pytest.warns(NonlinearityWarning, match="second order"):
        quadratic(text, x=Normal(0, 1), check=True)


@pytest.mark.parametrize(
    "x", [Normal(0, 10), Normal([0, 5], 10), Uniform(-1, 1), StudentT(0, 1, 9)]
)
def test_the_check_passes_quadratic_models(x):
    result = quadratic("y = x**2", "z = x*b", x=x, b=Normal(0, 3), check=True)
    assert result["z"].std == approx(3 * np.sqrt(result["y"].value))


def test_bad_rows_spoil_no_others():
    with pytest.warns(DomainWarning, match="2 of 3 rows"):
        y = quadratic("y = x**1.5", x=Normal([4.0, 0.0, -1.0], 0.1))["y"]
    assert y.valid.tolist() == [True, False, False]
    assert y.value[0] == approx(8 + 0.375 * 0.01 / 2)
    assert y.budget().variances["x"] == approx(y.var[0])


def test_a_branch_that_is_not_taken_may_be_undefined():
    y = quadratic("y = (sqrt(x) if x > 0 else x)**2", x=Normal([4.0, -3.0], 0.1))["y"]
    assert y.value == approx([4, 9.01])
    assert y.var == approx([0.01, 0.36 + 2e-4])


def test_a_python_function_has_numerical_curvature():
    inputs = {"a": Normal([0.0, 0.3, 20.0], 0.2), "b": Normal(2, 0.3)}
    y = quadratic(inputs, y=Function(lambda a, b: np.cos(a) * b**2, "a", "b"))["y"]
    a = np.array([0.0, 0.3, 20.0])
    assert y.value == approx(np.cos(a) * (4 - 2 * 0.04 + 0.09), rel=1e-6)
    curvature = (0.16**2 + 0.18**2) / 2 * np.cos(a) ** 2 + (0.24 * np.sin(a)) ** 2
    assert y.var == approx((0.8 * np.sin(a)) ** 2 + (1.2 * np.cos(a)) ** 2 + curvature, rel=1e-6)


@pytest.fixture(scope="module")
def training():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"x": random.uniform(-2, 2, 40)})
    return x, pd.Series(1 + 0.5 * x["x"] + random.normal(size=40), name="y")


def test_a_feature_error_multiplies_the_error_of_its_coefficient(training):
    x, y = training
    line = from_sklearn(LinearRegression().fit(x, y), x, y).with_scatter(std=0)
    (slope, intercept), cov = np.polyfit(x["x"], y, 1, cov=True)
    at = np.array([0.0, 1.5])
    design = np.column_stack([at, np.ones(2)])
    shared = design @ cov @ design.T
    found = quadratic(line, x=Normal(at, 2.0))["y"]
    assert found.cov() == approx(shared + np.eye(2) * 4 * (slope**2 + cov[0, 0]))
    assert found.mean().var == approx(shared.mean() + 2 * (slope**2 + cov[0, 0]))
    squares, means = quadratic(line, "z = y**2", x=at)["z"], slope * at + intercept
    assert squares.cov() == approx(4 * np.outer(means, means) * shared + 2 * shared**2)
    assert squares.sum().var == approx(squares.cov().sum())


def test_a_forest_has_a_trend_and_no_curvature(training):
    x, y = training
    forest = from_sklearn(RandomForestRegressor(60, random_state=0).fit(x, y), x, y)
    model = Model(forest, "z = y**2", x=Normal([-0.5, 0.5], 0.2))
    first = model.propagate(check=False)["y"]
    second = model.propagate(method="quadratic", check=False)
    assert second["y"].value == approx(first.value)
    assert second["y"].var == approx(first.var)
    assert second["z"].value == approx(first.value**2 + first.var)
    assert second["z"].sum().var == approx(second["z"].cov().sum())


def test_many_sources_are_cheap_unless_they_interact():
    inputs = {f"x{i}": Normal(0, 1) for i in range(600)}
    steps = [f"s{i + 1} = s{i} + x{i}**2" for i in range(600)]
    assert quadratic(*steps, inputs, s0=0)["s600"].var == approx(1200)
    with pytest.raises(SympropError, match=r"too large for method='quadratic'.*montecarlo"):
        quadratic(*steps, "y = exp(s600)", inputs, s0=0)


def test_a_large_covariance_is_refused():
    with pytest.raises(SympropError, match=r"too large for method='quadratic'.*montecarlo"):
        quadratic("y = x**2", x=Normal(np.zeros(5000), 1))["y"].cov()


def test_a_mild_bend_in_a_routine_gets_no_close_look():
    sizes = []

    def growth(x):
        sizes.append(np.size(x))
        return np.exp(x)

    y = Model(y=Function(growth, "x"), x=Normal(0, 0.05)).propagate(method="quadratic")["y"]
    assert y.value == pytest.approx(1 + 0.05**2 / 2)
    assert max(sizes) <= 128
