"""`Model.optimize` against optima that are known in closed form, or by trying every design."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from symprop import ExtrapolationWarning, Model, Normal, SympropError, fit
from symprop.adapters import from_sklearn

FILLING = Model("y = x + e", e=Normal(0, 2))
Z = stats.norm.ppf(0.95)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-50, 50), st.floats(0.1, 5), st.sampled_from([0.5, 0.9, 0.99, 0.999999]))
def test_the_least_setting_that_clears_a_limit_is_a_quantile(limit, std, level):
    model, condition = Model("y = x + e", e=Normal(0, std)), f"y > {limit}"
    best = model.optimize({"x": (-100, 100)}, minimize="x", condition=condition, level=level)
    assert best["x"] == pytest.approx(limit + stats.norm.ppf(level) * std, abs=1e-3 * std)
    assert model.propagate(best).probability(condition) >= level


def test_a_narrow_window_is_found_where_nearly_every_chance_is_zero():
    best = FILLING.optimize({"x": (0, 50_000)}, condition="y > 500 and y < 504")
    assert best["x"] == pytest.approx(502, abs=0.1)


def test_a_simulated_chance_holds_when_the_design_is_propagated_again():
    condition = "not (y < 500 or y > 510)"
    best = FILLING.optimize({"x": (0, 1000)}, maximize="x", condition=condition)
    window = lambda x: stats.norm.cdf(510, x, 2) - stats.norm.cdf(500, x, 2)  # noqa: E731
    assert best["x"] == pytest.approx(
        optimize.brentq(lambda x: window(x) - 0.95, 505, 510), abs=0.03
    )
    assert FILLING.propagate(best).probability(condition) >= 0.95


def test_the_greatest_chance_is_not_at_the_greatest_value():
    # The chance is Φ((x − 1)/√(1 + x⁴)), whose slope vanishes where x⁴ − 2x³ − 1 = 0.
    model = Model("y = x + a + b*x**2", a=Normal(0, 1), b=Normal(0, 1))
    expected = optimize.brentq(lambda x: x**4 - 2 * x**3 - 1, 1, 5)
    assert model.optimize({"x": (0, 10)}, condition="y > 1")["x"] == pytest.approx(expected, 1e-3)


def test_a_lopsided_result_gets_its_true_quantile():
    model = Model("y = x*exp(e)", e=Normal(0, 0.5))
    best = model.optimize({"x": (0.1, 1000)}, minimize="x", condition="y > 10")
    assert best["x"] == pytest.approx(10 * math.exp(0.5 * Z), 0.01)


def test_of_many_certain_designs_the_firmest_wins():
    model = Model("y = 100 - (x - 3)**2 + e", e=Normal(0, 1))
    assert model.optimize({"x": (0, 5)}, condition="y > 0")["x"] == pytest.approx(3, abs=0.01)


def test_an_exact_limit_beside_an_uncertain_one():
    model = Model("y = a*b + e; cost = a + 4*b", e=Normal(0, 1))
    best = model.optimize({"a": (0, 10), "b": (0, 10)}, condition="y > 3.5 and cost <= 8")
    assert best == pytest.approx({"a": 4, "b": 1}, rel=0.03)


def test_many_valleys_and_an_end_of_a_range():
    model = Model("f = a**2 - 10*cos(2*pi*a) + b**2 - 10*cos(2*pi*b) - c")
    best = model.optimize({"a": (-4, 5), "b": (-5, 3), "c": (0.1, 0.7)}, minimize="f")
    assert best == pytest.approx({"a": 0, "b": 0, "c": 0.7}, abs=1e-3)
    assert best["c"] == 0.7


@pytest.mark.slow
def test_through_rates():
    model = Model(
        "dA/dt = -k1*A; A(0) = 1; dB/dt = k1*A - k2*B; B(0) = 0", k1=Normal(0.5, 0.005), k2=0.2
    )
    best = model.optimize({"t": (0, 20)}, maximize="B")
    assert best["t"] == pytest.approx(math.log(0.5 / 0.2) / 0.3, 1e-3)
    best = model.optimize({"t": (0, 20)}, minimize="t", condition="A < 0.1")
    assert best["t"] == pytest.approx(math.log(10) / (0.5 - Z * 0.005), 1e-3)


@pytest.mark.slow
def test_where_draws_are_costly_first_order_leads_and_the_true_chance_corrects_it():
    # A = exp(−k·t) is lopsided, and first order alone would stop early.
    model = Model("dA/dt = -k*A; A(0) = 1", k=Normal(0.5, 0.05))
    best = model.optimize({"t": (0, 20)}, minimize="t", condition="A < 0.1 and t > 1")
    assert best["t"] == pytest.approx(math.log(10) / (0.5 - Z * 0.05), 0.01)
    assert model.propagate(best).probability("A < 0.1 and t > 1") >= 0.95


def test_choices_fixed_inputs_and_a_formula_as_the_goal():
    model = Model("y = n*x*gain")
    over, data = {"n": range(1, 9), "x": (0, 1)}, {"gain": Normal(2, 0.1), "y": 0}
    best = model.optimize(over, data, maximize="y - n**2/3")
    assert best == {"gain": data["gain"], "n": 3, "x": 1} and isinstance(best["n"], int)
    assert model.propagate(best)["y"].value == 6


def test_it_repeats_exactly_and_leaves_numpy_alone():
    before = np.random.get_state()[1].copy()
    runs = [FILLING.optimize({"x": (0, 9)}, condition="y > 3 and y < 4") for _ in range(2)]
    assert runs[0] == runs[1] and (np.random.get_state()[1] == before).all()


def test_ranges_with_units():
    units = pytest.importorskip("pint").UnitRegistry()
    model = Model("v = s/t", s=Normal(100, 1, unit="m")).with_units({"t": "s", "v": "m/s"})
    over = {"t": (0.01 * units.minute, 60 * units.s)}
    best = model.optimize(over, maximize="t", condition="v > 5")
    assert best["t"].m_as("s") == pytest.approx((100 - Z) / 5, 1e-4)


def test_designs_without_a_result_are_passed_over_in_silence():
    best = Model("y = log(x) - x").optimize({"x": (-50, 5)}, maximize="y")
    assert best["x"] == pytest.approx(1, abs=1e-3)


def test_categories_and_a_frame_of_one_row():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"metal": ["Ni", "Pd", "Pt"] * 20, "T": rng.uniform(0, 1, 60)})
    y = (X["metal"].map({"Ni": 1, "Pd": 3, "Pt": 2}) + X["T"] + rng.normal(0, 0.1, 60)).rename("y")
    encoder = make_column_transformer((OneHotEncoder(), ["metal"]), remainder="passthrough")
    model = from_sklearn(make_pipeline(encoder, LinearRegression()).fit(X, y), X, y)
    best = model.optimize({"metal": ["Ni", "Pd", "Pt"]}, X[:1], condition="y > 3")
    assert best == {"metal": "Pd", "T": X["T"][0]}


def test_only_the_best_design_is_warned_of():
    x = np.linspace(0, 10, 30)
    data = {"x": x, "y": 2 * x + np.random.default_rng(0).normal(0, 0.3, 30)}
    line = fit("y = a + b*x", data, {"a": 0, "b": 1})
    assert line.optimize({"x": (0, 50)}, minimize="x", condition="y > 10")["x"] < 6
    with pytest.warns(ExtrapolationWarning, match="best design lies outside the data") as caught:
        assert line.optimize({"x": (0, 50)}, maximize="y") == {"x": 50}
    assert len(caught) == 1


@pytest.mark.slow
def test_a_design_beyond_the_features_of_a_learned_law_is_warned_of():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"dose": np.repeat(np.linspace(0, 1, 30), 4), "t": [1, 2, 3, 4] * 30})
    data["y"] = (1 + data["dose"]) * data["t"] + rng.normal(0, 0.1, 120)
    law = fit("y = k*t", data, {"k": 1}, features=["dose"], check=False)
    assert law.optimize({"dose": (0, 1)}, {"t": 2}, maximize="y")["dose"] > 0.9
    with pytest.warns(ExtrapolationWarning, match="best design lies outside the data"):
        law.optimize({"dose": (5, 6)}, {"t": 2}, maximize="y")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::symprop.ExtrapolationWarning", "ignore::symprop.FitWarning")
def test_it_beats_a_thousand_random_designs_on_a_booster_for_concrete():
    tests = pd.read_csv(Path(__file__).parents[2] / "examples/data/concrete.csv").drop_duplicates()
    X, y = tests.iloc[:, :-1], tests.iloc[:, -1].rename("strength")
    model = from_sklearn(GradientBoostingRegressor(random_state=0).fit(X, y), X, y)
    over = {name: tuple(X[name].quantile([0.05, 0.95])) for name in X.columns.drop("age")}
    rng = np.random.default_rng(0)
    designs = {name: rng.uniform(*ends, 1000) for name, ends in over.items()}
    tried = model.propagate({**designs, "age": 28})

    best = model.optimize(over, {"age": 28}, condition="strength > 70")
    chance = model.propagate(best).probability("strength > 70")
    assert chance > tried.probability("strength > 70").max()

    best = model.optimize(over, {"age": 28}, minimize="cement", condition="strength > 45")
    assert model.propagate(best).probability("strength > 45") >= 0.95
    assert best["cement"] < designs["cement"][tried.probability("strength > 45") >= 0.95].min()


GOAL = {"maximize": "y"}


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ({"x": (3, 3)}, GOAL, "empty range"),
        ({"x": (5, 3)}, GOAL, "empty range"),
        ({"x": (0, math.inf)}, GOAL, "two finite numbers"),
        ({"x": (1, 2, 3)}, GOAL, "choices in a list"),
        ({"x": range(10**12)}, GOAL, "Give a range instead"),
        ({"x": []}, GOAL, "at least one choice"),
        ({"x": [1, "a"]}, GOAL, "all finite numbers, or all text"),
        ({"x": 3}, GOAL, r"range \(low, high\) or a list"),
        ({"x": np.array(3)}, GOAL, r"range \(low, high\) or a list"),
        ({}, GOAL, "must name the inputs"),
        (["x"], GOAL, "must name the inputs"),
        ({"X": (0, 1)}, GOAL, "Did you mean 'x'"),
        ({"e": (0, 1)}, GOAL, "the model defines it"),
        ({"x": (0, 1)}, {}, "nothing to optimize"),
        ({"x": (0, 1)}, {"maximize": "y", "minimize": "x"}, "not both"),
        ({"x": (0, 1)}, {"maximize": "yy/x"}, "no 'yy'"),
        ({"x": (0, 1)}, {"maximize": len}, "as text"),
        ({"x": (0, 1)}, {"maximize": "y > 3"}, "comparison is not a number"),
        ({"x": (0, 1)}, {"maximize": "log(-1 - x)"}, "undefined"),
        ({"x": (0, 1)}, {"condition": "y"}, "Expected a comparison"),
        ({"x": (0, 1)}, {"condition": "z > 1"}, "'z' is no node"),
        ({"x": (0, 1)}, {"condition": True}, "must be text"),
        ({"x": (0, 1)}, {"condition": "y > 1", "level": 95}, "give 0.95"),
        ({"x": (0, 1)}, {"condition": "x > 2"}, "No design .* at x=1"),
        ({"x": (0, 1)}, {"condition": "y > 1", **GOAL}, "of 95%. The nearest has 50%, at x=1"),
    ],
)
def test_bad_input(over, options, message):
    with pytest.raises(SympropError, match=message):
        FILLING.optimize(over, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "needs 'b'"),
        ({"b": [1, 2]}, "several rows of 'y'"),
        (pd.DataFrame({"b": [1, 2]}), "has 2 rows"),
        ({"a": 0.5, "b": 1}, "both varied in over and fixed"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(SympropError, match=message):
        Model("y = a*b").optimize({"a": (0, 1)}, data, maximize="y")


@pytest.mark.slow
def test_the_greatest_chance_through_a_rate_is_the_true_one_and_not_first_orders():
    """A is lognormal, so the best dose puts its median between the limits, on a log scale."""
    decay = Model("dA/dt = -k*A; A(0) = dose", k=Normal(1, 0.25), t=2)
    best = decay.optimize({"dose": (1, 90)}, condition="A > 1 and A < 20")
    chance = np.diff(stats.lognorm(0.5, scale=best["dose"] * math.exp(-2)).cdf([1, 20]))[0]
    assert chance == pytest.approx(2 * stats.norm.cdf(math.log(20)) - 1, abs=0.002)
