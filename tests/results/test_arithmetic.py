"""Arithmetic on estimates, against closed forms and the uncertainties package."""

import math
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
import uncertainties
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special
from sklearn.linear_model import LinearRegression
from uncertainties import umath

from symprop import (
    DomainWarning,
    Function,
    Model,
    NonlinearityWarning,
    Normal,
    SympropError,
    Uniform,
    uncertain,
)
from symprop.adapters import from_sklearn
from symprop.core.formula import functions

# Each step as a function of a library's functions and two operands. All are defined everywhere.
STEPS = [
    lambda f, a, b: a + b,
    lambda f, a, b: a - b,
    lambda f, a, b: a * b,
    lambda f, a, b: a / (1 + b**2),
    lambda f, a, b: 2 - 0.5 * a,
    lambda f, a, b: -a + 1 / (2 + f.sin(b)),
    lambda f, a, b: f.exp(f.cos(a)) ** f.tanh(b),
    lambda f, a, b: 2 ** f.sin(a),
    lambda f, a, b: f.log(1 + a * a),
    lambda f, a, b: f.sqrt(1 + a**2) - b,
    lambda f, a, b: f.hypot(a, 2 + f.cos(b)),
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.floats(0.1, 3), st.floats(1e-4, 0.1)), min_size=1, max_size=4),
    st.lists(st.tuples(st.sampled_from(STEPS), *[st.integers(0, 99)] * 2), min_size=2, max_size=15),
)
def test_random_programs_agree_with_uncertainties(inputs, program):
    def run(make, library):
        values = [make(value, std) for value, std in inputs]
        for step, i, j in program:
            values.append(step(library, values[-1 - i % len(values)], values[j % len(values)]))
        return values[-2:]

    def first_order(value, std):
        return Model(x=Normal(value, std)).propagate(check=False)["x"]

    ours, theirs = run(first_order, np), run(uncertainties.ufloat, umath)
    assume(all(abs(x.n) < 1e3 for x in theirs))
    expected = np.array(uncertainties.covariance_matrix(theirs))
    assert [x.value for x in ours] == approx([x.n for x in theirs], rel=1e-9, abs=1e-12)
    assert [x.var for x in ours] == approx(expected.diagonal(), rel=1e-8, abs=1e-20)
    assert (ours[0] + ours[1]).var == approx(expected.sum(), rel=1e-8, abs=1e-14)


@pytest.mark.parametrize(
    "ufunc", sorted(functions.BY_UFUNC, key=lambda u: u.__name__), ids=lambda u: u.__name__
)
def test_every_ufunc_of_the_table_gives_numpys_value_and_slope(ufunc):
    x, others = 1.4 if ufunc is np.arccosh else 0.4, [0.7] * (ufunc.nin - 1)
    found = ufunc(uncertain(x, 1e-5), *others)
    slope = (ufunc(x + 1e-6, *others) - ufunc(x - 1e-6, *others)) / 2e-6
    assert (found.value, found.std) == approx((ufunc(x, *others), 1e-5 * abs(slope)), rel=1e-7)


def test_an_estimate_is_made_from_a_value_a_distribution_or_text():
    assert repr(uncertain(1.5, 0.1)) == "1.50(10)"
    assert repr(uncertain(10, rel=0.01, name="x", unit="s")) == "x = 10.00(10) s"
    assert uncertain(Uniform(0, 1)).var == approx(1 / 12)
    assert str(uncertain("1.23(4) mm")) == "1.230(40) mm"
    assert uncertain([1, 2], 0.1).cov() == approx(0.01 * np.eye(2))
    assert uncertain(1, 0.1, kind="aleatoric", dof=4).aleatoric_var == approx(0.01)
    assert (uncertain(1, 0.3) - uncertain(1, 0.4)).std == approx(0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: uncertain(1.0), "standard deviation is missing"),
        (lambda: uncertain(1.0, -1), "negative"),
        (lambda: uncertain("x"), "uses a formula"),
        (lambda: uncertain(Normal(1, 1), 2), "states its own uncertainty"),
        (lambda: uncertain(1, 1, sigma=2), "no option 'sigma'"),
        (lambda: uncertain(uncertain(1, 1), 2), "an estimate already"),
        (lambda: uncertain(1, 1) + Normal(0, 1), r"with uncertain\("),
        (lambda: uncertain(1, 1) + "2", "real numbers"),
        (lambda: uncertain([1, 2], 1) * [1, 2, 3], "do not broadcast"),
        (lambda: math.exp(uncertain(1, 1)), r"np\.exp"),
        (lambda: uncertain(1, 1) > 0, "probability"),
        (lambda: np.isnan(uncertain(1, 1)), "isnan does not take"),
        (lambda: operator.iadd(np.ones(2), uncertain(1, 1)), "a = a"),
        (lambda: np.log(uncertain(-1, 0.1)).value, "must be positive"),
        (lambda: uncertain("1(1) m") + uncertain("1(1) s"), "differ in dimension"),
        (lambda: np.exp(uncertain("1(1) m")), "no unit"),
        (lambda: uncertain(np.ones(1_000_001), 1).cumsum(), "limit"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(SympropError, match=message):
        make()


def test_names_sources_and_sensitivities_carry_through():
    a, b = uncertain(3, 0.01, name="a"), uncertain(4, 0.02, name="b")
    total = (a + b).named("total")
    y = 2 * total**2 - np.sqrt(b)
    assert repr(a * (a + b)).startswith("a*(a + b) = 21.0")
    assert y.budget().variances == approx({"a": 0.28**2, "b": (27.75 * 0.02) ** 2})
    assert (y.sensitivity("a"), y.sensitivity("total")) == approx((28, 28))
    assert y.what_if({"b": 0}).std == approx(0.28)
    assert Model("z = y/2", y=y).propagate()["z"].std == approx(y.std / 2)
    assert pickle.loads(pickle.dumps(y)).sensitivity("b") == approx(27.75)


def test_a_name_that_would_give_part_of_a_slope_is_refused():
    x = uncertain([1.0, 2.0], 0.01, name="x")
    for y in (x - x[0], x + uncertain(1, 0.01, name="x"), x + x.cumsum()):
        with pytest.raises(SympropError, match="no node"):
            y.sensitivity("x")


def test_units_follow_the_operations():
    mm, m, s = uncertain("500(3) mm"), uncertain("1.000(4) m"), uncertain("2.00(0) s")
    assert [str(x) for x in (mm + m, 2 * mm, mm / 2, -mm)] == [
        *("1500.0(50) mm", "1000.0(60) mm", "250.0(15) mm", "-500.0(30) mm")
    ]
    assert [str(x) for x in (mm / s, mm**2, (mm / m).to("percent"))] == [
        *("0.2500(15) m/s", "0.2500(30) m**2", "50.00(36) percent")
    ]
    assert (1 / s).unit == "1/s"
    assert np.sin(uncertain(30, 0.1, unit="degree")).value == approx(0.5)
    hot, cold = uncertain(80, 0.3, unit="degC"), uncertain(20, 0.4, unit="degC")
    assert (hot - cold).to("K").value == approx(60)
    assert (cold + (hot - cold) / 2).to("degC").value == approx(50)
    assert (hot.to("K") * 2).value == approx(706.3)


def test_rows_keep_their_index_and_shared_errors():
    frame = pd.DataFrame({"x": [1.0, 2, 3]}, index=list("abc"))
    y = Model("y = x + e", e=Normal(0, 0.1)).propagate(frame)["y"]
    assert np.sum(frame.x * y).std == approx(0.6)
    assert np.mean(np.array([1, 2, 3]) * y).std == approx(0.2)
    assert sum(y).std == approx(0.3)
    with pytest.raises(SympropError, match=r"indexes.*differ"):
        y + frame.x[::-1]
    with pytest.warns(DomainWarning, match="1 of 3 rows"):
        assert np.log(y / 100 + frame.x - 1.5).valid.tolist() == [False, True, True]


@pytest.mark.parametrize("method", ["linear", "quadratic", "montecarlo"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_running_sums_have_the_covariance_of_a_random_walk(axis, method):
    values = np.arange(6.0).reshape(2, 3)
    model = Model("y = x + e", x=Normal(values, 0.3), e=Normal(0, 0.1))
    found = np.cumsum(model.propagate(method=method, samples=20_000)["y"], axis=axis)
    sums = np.array([row.reshape(2, 3).cumsum(axis).ravel() for row in np.eye(6)]).T
    tolerance = 0.04 if method == "montecarlo" else 1e-12
    assert found.value == approx(values.cumsum(axis), abs=tolerance)
    expected = sums @ (0.09 * np.eye(6) + 0.01) @ sums.T
    assert found.cov().reshape(6, 6) == approx(expected, abs=tolerance)


def test_a_long_running_sum_is_a_random_walk_with_a_drift():
    steps = np.arange(1, 8761)
    walk = (uncertain(np.ones(8760), 0.1) + uncertain(0, 0.01)).cumsum()
    assert walk.value == approx(steps)
    assert walk.var == approx(0.01 * steps + (0.01 * steps) ** 2)
    assert (walk[-1] - walk[99]).var == approx(0.01 * 8660 + 86.6**2)


def test_a_running_sum_is_spoilt_only_from_a_bad_row_on():
    with pytest.warns(DomainWarning):
        assert uncertain([1, 2, np.nan, 4], 0.1).cumsum().valid.tolist() == [
            True,
            True,
            False,
            False,
        ]


def test_the_check_and_the_method_carry_through():
    with pytest.warns(NonlinearityWarning):
        assert (Model(x=Normal(0, 1)).propagate(method="linear")["x"] ** 2).std == 0
    assert (uncertain(0, 1) ** 2).var == approx(2, rel=0.01)
    x = Model(x=Normal(0, 1)).propagate(method="auto")["x"]
    square = x**2 + uncertain(0, 1)
    assert (square.method, square.var) == ("montecarlo", approx(3, rel=0.03))
    assert special.expit(x / 1000).method == "linear"


def test_models_trained_on_the_same_rows_are_joined():
    rng = np.random.default_rng(0)
    X, common = rng.uniform(size=(50, 1)), rng.normal(size=50)
    targets = {"p": common, "q": common + rng.normal(0, 0.1, 50)}
    targets["d"] = targets["p"] - targets["q"]
    p, q, d = (
        from_sklearn(LinearRegression().fit(X, y), X, y, features="x", outputs=name).propagate(
            {"x": 0.5}
        )[name]
        for name, y in targets.items()
    )
    assert (p - q).std == approx(d.std)
    assert (p - q).what_if({"p, q scatter": 0}).var == approx(d.epistemic_var)


@pytest.mark.parametrize(
    "step",
    [lambda x: x + 1, lambda x: Model("y = x + 1", x=x).propagate()["y"]],
    ids=["+", "Model"],
)
def test_a_long_chain_computes_nothing_until_a_figure_is_read(step):
    x = uncertain(0, 0.1)
    for _ in range(10):
        x = step(x)
    calls = []
    x = Model(y=Function(lambda x: calls.append(1) or 2 * x, "x"), x=x).propagate()["y"]
    for _ in range(1500):
        x = step(x)
    assert not calls
    assert pickle.loads(pickle.dumps(step(uncertain(0, 0.1)))).std == approx(0.1)
    assert (x.value, x.std) == approx((1520, 0.2))
