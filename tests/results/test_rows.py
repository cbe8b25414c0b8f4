"""Picking, summing and combining rows, against Jacobians written out in full."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx

from symprop import Correlated, Model, Normal, SympropError
from tests.shorthand import close, estimate

RANDOM = np.random.default_rng(1)
SHAPES = {"a": (2, 1, 1), "b": (3, 1), "c": (4,), "d": (4,), "e": (2, 3, 4), "g": ()}
MEANS = {name: RANDOM.uniform(1, 2, shape) for name, shape in SHAPES.items()}
STDS = {name: RANDOM.uniform(0.1, 0.2, shape) for name, shape in SHAPES.items()}
FORMULA = "a*b/c + d*e*g"
R = -0.7


def propagated(engine="numpy"):
    inputs = {name: Normal(MEANS[name], STDS[name]) for name in SHAPES}
    pair = Correlated({name: inputs.pop(name) for name in "cd"}, R)
    return Model(pair, y=FORMULA, **inputs).propagate(engine=engine, check=False)["y"]


def brute_force(then):
    """The value and covariance of then(y), by a complex step in each independent variable."""
    columns = []
    for name, shape in SHAPES.items():
        for place in np.ndindex(shape):
            point = {key: np.array(mean, dtype=complex) for key, mean in MEANS.items()}
            loads = {"c": {"c": 1, "d": R}, "d": {"d": (1 - R**2) ** 0.5}}.get(name, {name: 1})
            for member, load in loads.items():
                point[member][place] += 1e-30j * load * STDS[member][place]
            columns.append(np.ravel(then(eval(FORMULA, point))).imag * 1e30)
    value = then(eval(FORMULA, dict(MEANS)))
    return value, (np.transpose(columns) @ np.array(columns)).reshape(np.shape(value) * 2)


def combined(formula, p, q):
    """The same formula on estimates or on plain arrays."""
    if isinstance(p, np.ndarray | np.generic):
        return eval(formula)
    return estimate(formula, p=p, q=q)


MASK = RANDOM.random((2, 3, 4)) < 0.5
OPERATIONS = {
    "all": lambda y: y,
    "element": lambda y: y[1, 2, -1],
    "row": lambda y: y[-1],
    "slice": lambda y: y[::-1][:, 1:, ::2],
    "new axis": lambda y: y[..., None, 0],
    "repeats": lambda y: y[[0, 0, 1], :, [3, 3, 1]],
    "mask": lambda y: y[MASK],
    "mean": lambda y: y.mean(),
    "sum of an axis": lambda y: y.sum(axis=1),
    "mean of two axes": lambda y: y.mean(axis=(0, -1)),
    "sum of repeats": lambda y: y[0, 0][[1, 1, 2]].sum(),
    "pick of sums": lambda y: y.sum(axis=0)[1:, 2],
    "sum of means": lambda y: y.mean(axis=2).sum(axis=0),
    "neighbours": lambda y: combined("p - q", y[..., 1:], y[..., :-1]),
    "against one row": lambda y: combined("p/q", y, y[0, 0, 0]),
    "centred": lambda y: combined("p - q", y, y.mean()),
    "shares of a row": lambda y: combined("p/q", y, y.sum(axis=-1)[..., None]),
    "spread": lambda y: combined("(p - q)**2", y, y.mean()).mean(axis=1),
    "outer": lambda y: combined("p*q", y.mean(axis=(0, 2))[:, None], y.mean(axis=(0, 1))),
    "pick of centred": lambda y: combined("p - q", y, y.mean(axis=0))[1, :, 2],
}


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("name", OPERATIONS)
def test_rows_match_the_full_jacobian(name, factored, monkeypatch):
    if factored:  # the path that large jobs take
        monkeypatch.setattr("symprop.methods.jacobian.Block.is_narrow", lambda b: b.matrix is None)
    found, (value, cov) = OPERATIONS[name](propagated()), brute_force(OPERATIONS[name])
    variances = cov.reshape(np.size(value), -1).diagonal()
    assert found.shape == np.shape(value)
    assert found.value == approx(value, rel=1e-12)
    assert np.ravel(found.var) == approx(variances, rel=1e-10)
    assert found.cov() == approx(cov, rel=1e-10)
    assert sum(found.budget().variances.values()) == approx(variances.mean(), rel=1e-10)


@pytest.mark.parametrize("name", ["all", "spread"])
def test_compiled_rows_match_too(name):
    found = OPERATIONS[name](propagated("numba"))
    assert found.cov() == approx(brute_force(OPERATIONS[name])[1], rel=1e-10)


def test_rows_of_very_different_sizes_keep_their_uncertainty():
    sizes = np.array([1e-200, 1.0, 1e200])
    x = estimate("x", x=Normal(np.outer(sizes, [1, 1]), np.outer(sizes, [3, 4])))
    assert list(x.sum(axis=1).std) == close(list(5 * sizes))


def peak_memory(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("rows", [2_000, 50_000])
def test_centring_takes_memory_in_proportion_to_the_rows(rows):
    x = estimate("x + offset", x=Normal(np.ones((rows // 10, 10)), 1), offset=Normal(0, 5))
    x.mean()  # imports

    def centre():
        centred = estimate("x - m", x=x, m=x.mean())
        return centred.var, centred.mean(axis=1).var

    (single, averaged), memory = peak_memory(centre)
    np.testing.assert_allclose(single, 1 - 1 / rows, rtol=1e-10)
    np.testing.assert_allclose(averaged, 1 / 10 - 1 / rows, rtol=1e-10)
    assert memory < 1000 * rows


def test_dense_requests_are_refused():
    x = estimate("x", x=Normal(np.ones((1000, 200)), 1))
    with pytest.raises(SympropError, match=r"needs .* GB.*Select rows"):
        x.cov()
    with pytest.raises(SympropError, match=r"needs .* GB.*fewer rows"):
        estimate("x - m", x=x, m=x.mean(axis=0)).mean(axis=1)


def test_a_sum_has_a_sensitivity_to_each_element():
    y = estimate("a*x**2", a=Normal(2, 0.1), x=Normal([1, 2, 3], 0.1))
    assert list(y.sum().sensitivity("x")) == close([4, 8, 12])
    assert (y.mean().sensitivity("a"), y[1].sensitivity("x")) == close((14 / 3, 8))


def test_iteration_gives_the_rows():
    assert [row.value for row in estimate("x", x=Normal([1, 2], 1))] == [1, 2]


@pytest.mark.parametrize("key", [2, -3, "a", 0.5, (0, 0), [True]])
def test_a_row_that_is_not_there_is_an_index_error_too(key):
    with pytest.raises(SympropError, match=r"'y' has the shape \(2,\)") as caught:
        estimate("x", x=Normal([1, 2], 1))[key]
    assert isinstance(caught.value, IndexError)


def test_no_rows_of_a_fit_sum_to_zero():
    from sklearn.linear_model import Ridge

    from symprop.adapters import from_sklearn

    X, observed = np.arange(6.0)[:, None], np.array([0.1, 0.9, 2.2, 2.8, 4.1, 5.0])
    y = from_sklearn(Ridge().fit(X, observed), X, observed).propagate({"x0": []})["y"]
    assert (y.sum().value, y.sum().std, y.cov().shape) == (0, 0, (0, 0))
