"""Evenly spread draws: their distribution, their stated errors, and how few they need."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.ensemble import RandomForestRegressor

from symprop import Function, Model, Normal, Uniform
from symprop.adapters import from_sklearn
from symprop.core.routines import Call, Routine
from symprop.methods.monte_carlo import MonteCarlo
from symprop.methods.monte_carlo.points import even_scores

approx = pytest.approx
KEY = np.ones(1, np.uint64)


def test_each_coordinate_has_one_point_in_each_stratum_and_pairs_fill_a_grid():
    scores = even_scores(KEY, np.arange(70), slice(0, 2048), 1024, "numpy")
    uniform = special.ndtr(scores)
    for half in (uniform[:64, :1024], uniform[:64, 1024:]):
        assert (np.sort((half * 1024).astype(int)) == np.arange(1024)).all()
        assert (np.histogram2d(*half[:2], 32, [[0, 1]] * 2)[0] == 1).all()
    assert not np.any(scores[:, :1024] == scores[:, 1024:])
    assert stats.kstest(scores[64:].ravel(), "norm").pvalue > 0.001
    some = even_scores(KEY, np.array([3, 66]), slice(1000, 1100), 1024, "numpy")
    np.testing.assert_allclose(some, scores[[3, 66], 1000:1100], rtol=1e-13)


def test_a_few_hundred_draws_give_many_rows_their_lopsided_intervals():
    spread = np.linspace(0.1, 0.3, 10_000)
    model = Model("y = exp(a + 2*b - c)", a=Normal(0, spread), b=Normal(0, 0.1), c=Normal(0, 0.2))
    y, sigma = model.propagate(method="auto")["y"], np.sqrt(spread**2 + 0.08)
    peer = stats.lognorm(sigma)
    assert y._propagation.samples <= 512
    assert np.sqrt(np.mean(((y.interval() - np.array(peer.interval(0.95))) / y.std) ** 2)) < 0.05
    assert y.probability(above=1.5) == approx(peer.sf(1.5), abs=1 / 256)


def test_stated_errors_are_those_from_seed_to_seed():
    model = Model("y = max(a, b)*c", a=Normal(1, 0.3), b=Normal(1.2, 0.2), c=Uniform(1, 2))
    runs = [model.propagate(method="montecarlo", samples=512, seed=s)["y"] for s in range(60)]
    real = np.std([(y.value, y.std, y.interval()[1]) for y in runs], axis=0, ddof=1)
    stated = np.sqrt(np.mean([np.square(y.sampling[1:4]) for y in runs], axis=0))
    assert stated == approx(real, rel=3 / np.sqrt(2 * 59))


def test_later_questions_draw_nothing_again():
    sizes = []
    square = Function(lambda x: sizes.append(x.size) or x**2, "x")
    y = Model(y=square, x=Normal([1.0, 2.0], 1)).propagate(method="montecarlo", samples=500)["y"]
    sizes.clear()
    y.interval(), y.quantile(0.5), y.probability(above=1)
    assert not sizes


def test_a_costly_solver_gets_few_draws_and_one_trajectory_for_all_times():
    rates = []

    class Decay(Routine):
        cost, keeps_shapes = 1e6, True

        def compute(self, columns):
            rates.append(columns[0].size)
            return [np.exp(-columns[0] * columns[1])]

    times = np.linspace(0, 2, 25)
    nodes = Model(k=Normal([[1.0], [2.0]], 0.2), t=times).propagate()
    term = Call(Decay(), [nodes["k"]._term, nodes["t"]._term]).outputs[0]
    found = MonteCarlo().propagate(term)
    assert found.value == approx(np.exp(-times * [[1], [2]] + (0.2 * times) ** 2 / 2), rel=0.005)
    assert sum(rates) <= 2 * (256 + 1024 + 2048)


def test_a_forest_with_an_uncertain_feature_is_walked_sparingly():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (100, 1))
    target = 3 * X[:, 0] + rng.normal(0, 0.3, 100)
    forest = RandomForestRegressor(50, random_state=0).fit(X, target)
    fitted = from_sklearn(forest, X, target, features=["x"], outputs=["f"])
    model = Model(fitted, "y = exp(f)", x=Normal(np.linspace(0.2, 0.8, 10), 0.05))
    y = model.propagate(method="auto", check=False)["y"]
    assert y.method == "montecarlo" and y._propagation.samples <= 4096


@pytest.mark.parametrize(
    ("formula", "inputs", "u"),
    [
        ("f", {"f": Normal(429228004229873, 0.005)}, 0.005),
        ("f0*(1 + e)", {"f0": 429228004229873, "e": Normal(0, 1e-16)}, 0.0429228),
        ("f0*exp(e) - f0", {"f0": 429228004229873, "e": Normal(0, 1e-16)}, 0.0429228),
        ("f", {"f": Normal([429228004229873, 1], [0.005, 0.1])}, [0.005, 0.1]),
    ],
)
def test_an_uncertainty_below_the_values_last_digit_is_kept(formula, inputs, u):
    y = Model(y=formula, **inputs).propagate(method="montecarlo", samples=4096)["y"]
    assert y.std == approx(u, rel=0.002)
    assert y.value == approx(y.nominal, abs=0.001)
    assert y.probability(above=y.nominal) == approx(0.5 + 0 * y.std, abs=0.001)
    assert y.mean().std == approx(np.linalg.norm(u) / np.size(u), rel=0.05)
