"""`Model.given`, against the closed forms of linear models and against a grid."""

import pickle

import numpy as np
import pytest
from scipy import stats

from symprop import FitWarning, Model, Normal, SympropError, Uniform, fit, load
from tests.fitting.test_mixed import line, lines


@pytest.fixture(scope="module")
def law():
    return line(lines(0), random=["a", "b"])


def conditioned(law, measured, new, errors=None):
    """The normal distribution of new rows, from their joint covariance with the measured ones."""
    rows = {name: np.concatenate([measured[name], new[name]]) for name in new}
    figures, mean = law.summary().figures, np.array([law.parameters[n].value for n in "ab"])
    stds = np.array([figures[f"standard deviation of {n} between groups"] for n in "ab"])
    correlation = figures["correlation of a and b between groups"]
    spread = np.outer(stds, stds) * [[1, correlation], [correlation, 1]]
    errors_of_means = np.array([law.parameters[n].std for n in "ab"])
    of_means = law.summary().correlation * np.outer(errors_of_means, errors_of_means)
    X, count = np.column_stack([np.ones(len(rows["x"])), rows["x"]]), len(measured["x"])
    noise = np.full(len(X), law.sigma)
    noise[:count] = errors or law.sigma
    whole = X @ of_means @ X.T + X @ spread @ X.T * (rows["who"][:, None] == rows["who"])
    whole += np.diag(noise**2)
    gain = whole[count:, :count] @ np.linalg.inv(whole[:count, :count])
    value = X[count:] @ mean + gain @ (measured["y"] - X[:count] @ mean)
    return value, whole[count:, count:] - gain @ whole[:count, count:]


@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("error", [None, 0.8])
def test_a_specimens_forecast_is_the_closed_form(law, count, error):
    rng = np.random.default_rng(count)
    x, who = rng.integers(0, 8, count).astype(float), 100 + np.arange(count) // 2
    measured = {"x": x, "y": 11 + 2.3 * x + rng.normal(0, 0.5, count), "who": who}
    new = {"x": np.array([x[0], 7.0, 3.0, 5.0]), "who": np.array([100, 100, 101, 999])}
    value, covariance = conditioned(law, measured, new, error)
    stated = {**measured, "y": Normal(measured["y"], error)} if error else measured
    y = law.given(stated).propagate(new)["y"]
    assert y.value == pytest.approx(value, rel=1e-7)
    assert y.std == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-6)
    assert y.sum().std == pytest.approx(np.sqrt(covariance.sum()), rel=1e-6)


def test_measurements_add_up_in_any_order(law):
    first, second = {"x": 1, "y": 13, "who": "new"}, {"x": 4, "y": 21, "who": "new"}
    both = law.given({"x": [1, 4, 5], "y": [13, 21, np.nan], "who": ["new"] * 3})
    new = {"x": 7, "who": "new"}
    expected, found = both.propagate(new)["y"], law.given(second).given(first).propagate(new)["y"]
    assert (found.value, found.std) == pytest.approx((expected.value, expected.std))


def test_training_rows_do_not_count_twice(law):
    data = lines(0)
    known = law.given(data)
    before, after = (model.propagate({"x": 3, "who": "new"})["y"] for model in (law, known))
    assert (after.value, after.std) == pytest.approx((before.value, before.std))
    own = known.propagate({"x": data["x"], "who": data["who"]})["y"]
    assert own.value == pytest.approx(law.residuals["fitted"].to_numpy(), abs=1e-3)


def test_a_mass_balance_is_reconciled():
    plant = Model("out = a + b", a=Normal(6, 0.3, unit="kg"), b=Normal(3, 0.4, unit="kg"))
    result = plant.given({"out": Normal(10_000, 500, unit="g")}).propagate(outputs=["a", "out"])
    assert result["a"].value == pytest.approx(6 + 0.09 / 0.5)
    assert result["a"].std ** 2 == pytest.approx(0.09 - 0.09**2 / 0.5)
    assert result["out"].std ** 2 == pytest.approx(0.125)
    assert plant.given({"out": 10}).propagate()["out"].std == pytest.approx(0, abs=1e-6)


def test_it_composes_saves_and_renames(law, tmp_path):
    known = law.given({"x": 1, "y": 13, "who": "new"})
    expected = known.propagate({"x": 5, "who": "new"})["y"]
    known.save(tmp_path / "known.symprop")
    for copy in (load(tmp_path / "known.symprop"), pickle.loads(pickle.dumps(known))):
        chain = Model(copy.rename({"x": "t"}), "z = 2*y").propagate({"t": 5, "who": "new"})["z"]
        assert (chain.value, chain.std) == pytest.approx((2 * expected.value, 2 * expected.std))


def test_draws_keep_to_a_curved_ridge():
    """One precise point of a wide prior, where draws from a normal would miss it."""
    model = Model("y = exp(a)*tanh(exp(b - a)*x)", a=Normal(0, 0.5), b=Normal(0, 0.5))
    known = model.given({"x": 1.0, "y": Normal(0.8, 0.01)})
    a, b = np.meshgrid(*[np.linspace(-2.5, 2.5, 1201)] * 2)
    weights = np.exp(-2 * (a**2 + b**2) - (np.exp(a) * np.tanh(np.exp(b - a)) - 0.8) ** 2 / 2e-4)
    for x in (1.1, 3.0):
        low, high = known.propagate({"x": x}, method="montecarlo", samples=2000)["y"].interval(0.9)
        curve = np.exp(a) * np.tanh(np.exp(b - a) * x)
        held = np.average((low < curve) & (curve < high), weights=weights)
        assert held == pytest.approx(0.9, abs=0.05)


def test_bad_measurements_get_a_message(law):
    with pytest.raises(SympropError, match="no column that the model computes"):
        law.given({"x": 1})
    with pytest.raises(SympropError, match="needs 'x'"):
        law.given({"y": 1, "who": 1})
    with pytest.raises(SympropError, match="is impossible"):
        Model("y = exp(a)", a=Normal(0, 1)).given({"y": -1})
    with pytest.raises(SympropError, match="up to 1,000 measurements"):
        law.given({"x": 1, "y": np.ones(1001), "who": 1})
    with pytest.warns(FitWarning, match="row 1 is all but impossible"):
        law.given({"x": 1, "y": [12, 120], "who": ["a", "b"]})
    with pytest.warns(FitWarning, match="no column 'who'"):
        law.given({"x": 1, "y": 12})


@pytest.mark.parametrize("measured", [1e-7, 1e-3, 0.1])
def test_a_rate_constant_far_from_its_prior_is_not_blamed_on_noise(measured):
    """The truth is Bayes' rule on a grid of ln k, whose prior is normal for an exact A."""
    arrhenius = Model("k = 1e13*exp(-Ea/(8.314*T))", Ea=Normal(1e5, 5e3))
    updated = arrhenius.given({"T": 300, "k": Normal(measured, measured / 10)})
    k = measured * np.geomspace(0.3, 3, 20_001)
    energies = 8.314 * 300 * np.log(1e13 / k)
    density = np.exp(-(((energies - 1e5) / 5e3) ** 2 + (10 * (k / measured - 1)) ** 2) / 2)
    ends = np.interp([0.025, 0.975], density.cumsum() / density.sum(), k)
    found = updated.propagate({"T": 300}, method="montecarlo")["k"].interval()
    assert found == pytest.approx(ends, rel=0.02)


def test_a_law_keeps_its_measurements_in_a_later_fit():
    """A gain of 2 ± 0.4, measured as 3 ± 0.3, is 2.64 ± 0.24."""
    law = Model("y = k*gain*x", gain=Normal(2, 0.4)).given({"gain": Normal(3, 0.3)})
    data = {"x": [1, 2, 3, 4], "y": [2.1, 3.9, 6.2, 7.8]}
    found, expected = (
        fit(own, data, {"k": 1}, sigma=0.1)
        for own in (law, Model("y = k*gain*x", gain=Normal(2.64, 0.24)))
    )
    for read in (
        lambda own: own.parameters["k"],
        lambda own: own.propagate({"x": 5}, check=False)["y"],
    ):
        assert (read(found).value, read(found).std) == pytest.approx(
            (read(expected).value, read(expected).std), rel=1e-4
        )


@pytest.mark.parametrize(("reading", "std"), [(0.95, 0.1), (1.1, 0.1), (0.9, 0.01), (0.5, 1)])
def test_a_rectangular_input_keeps_to_its_range(reading, std):
    updated = Model("y = x", x=Uniform(0, 1)).given({"y": Normal(reading, std)})
    low, high = updated.propagate(outputs="x")["x"].interval()
    truth = stats.truncnorm(-reading / std, (1 - reading) / std, reading, std)
    assert 0 < low < high < 1
    assert (low, high) == pytest.approx(truth.interval(0.95), abs=0.25 * truth.std())


def test_a_total_that_no_bounded_parts_can_give_is_refused():
    with pytest.raises(SympropError, match="impossible"):
        Model("y = a + b", a=Uniform(0, 1), b=Uniform(0, 2)).given({"y": 3.5})


def test_draws_reach_both_sides_of_a_peak():
    """A point halfway up does not say on which side of it the peak lies."""
    model = Model("y = exp(-(x - b)**2/2)", b=Normal(0, 1.5))
    b = model.given({"x": 0.5, "y": Normal(0.5, 0.05)}).propagate(outputs="b", samples=1000)["b"]
    grid = np.linspace(-6, 6, 4001)
    weights = np.exp(-(grid**2) / 4.5 - (np.exp(-((0.5 - grid) ** 2) / 2) - 0.5) ** 2 / 0.005)
    low, high = b.interval(0.9)
    assert np.average((low < grid) & (grid < high), weights=weights) == pytest.approx(0.9, abs=0.05)
