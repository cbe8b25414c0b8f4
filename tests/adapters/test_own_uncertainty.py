"""Ensembles, stated standard deviations, and models whose training data is not at hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from symprop import Normal, SympropError
from symprop.adapters import from_predictor

pytestmark = pytest.mark.filterwarnings("ignore::symprop.ExtrapolationWarning")


def truth(X):
    return np.sin(3 * X[:, 0]) + X[:, 1]


def noise(X):
    return 0.05 + 0.5 * X[:, 1]


def rows(rng, count):
    X = rng.uniform(size=(count, 2))
    return X, truth(X) + noise(X) * rng.normal(size=count)


def overconfident(X):
    return truth(X), noise(X) / 4


def ensemble(rng):
    """Its members share most of their error, which grows along the second feature."""
    slopes = 0.3 + 0.05 * rng.normal(size=5)
    return [lambda X, s=s: truth(X) + s * X[:, 1] * np.cos(9 * X[:, 0]) for s in slopes]


def held(estimate, y):
    low, high = estimate.interval(0.9)
    return (low <= y) & (y <= high)


def at(model, X):
    return model.propagate({"x0": X[:, 0], "x1": X[:, 1]})["y"]


@pytest.mark.parametrize("make", [ensemble, lambda _: overconfident])
def test_150_held_out_rows_mend_an_overconfident_model(make):
    rng, shares = np.random.default_rng(0), []
    for _ in range(12):
        model, (X, y) = from_predictor(make(rng), holdout=rows(rng, 150)), rows(rng, 500)
        shares.append(held(at(model, X), y).mean())
    assert 0.87 <= np.mean(shares) <= 0.94


@pytest.mark.parametrize("is_held_out", [True, False])
def test_a_stated_deviation_shapes_each_row(is_held_out):
    rng = np.random.default_rng(1)
    options = {"holdout": rows(rng, 300)} if is_held_out else {}
    model, X = (
        from_predictor(overconfident, *rows(rng, 300), **options),
        rng.uniform(0.2, 1, (9, 2)),
    )
    np.testing.assert_allclose(at(model, X).std, noise(X), rtol=0.25)


def test_rows_share_their_error_as_the_members_do():
    rng = np.random.default_rng(2)
    members = [lambda X, s=s: s * (X[:, 0] - 0.5) for s in (0.9, 1.0, 1.1)]
    X = rng.uniform(size=(200, 2))
    model = from_predictor(members, holdout=(X, 3 * (X[:, 0] - 0.5) + rng.normal(0, 0.05, 200)))
    found = at(model, np.array([[0.1, 0.5], [0.9, 0.5]]))
    np.testing.assert_allclose(found.value, [-0.4, 0.4])
    np.testing.assert_allclose(found.epistemic_var**0.5, 0.8, rtol=0.2)
    assert found.mean().epistemic_var < 0.02 * found.epistemic_var[0]  # a tilt cancels
    moved = model.propagate({"x0": Normal(0.7, 0.01), "x1": 0.5})["y"]
    assert moved.sensitivity("x0") == pytest.approx(1, rel=1e-4)


def test_a_pretrained_function_has_its_held_out_error():
    X, y = rows(np.random.default_rng(3), 100)
    found = at(from_predictor(truth, holdout=(X, y)), X[:2])
    np.testing.assert_allclose(found.var, np.mean((y - truth(X)) ** 2))


def test_members_may_be_estimators_and_networks():
    torch = pytest.importorskip("torch")

    class Heads(torch.nn.Module):
        def forward(self, x):
            return x[:, 1], 0.1 + x[:, 1].abs()

    X, y = rows(np.random.default_rng(4), 60)
    frame = pd.DataFrame(X, columns=["x0", "x1"])
    line = LinearRegression().fit(frame, y)
    mixed = from_predictor([line, Heads()], holdout=(frame, y))
    np.testing.assert_allclose(at(mixed, X).value, (line.predict(frame) + X[:, 1]) / 2)
    np.testing.assert_allclose(at(from_predictor(Heads(), holdout=(X, y)), X).value, X[:, 1])


def test_refusals(tmp_path):
    X, y = rows(np.random.default_rng(5), 60)
    for predict, words in (
        ([], "needs a function"),
        ([truth, 3], "one is 3"),
        ([truth, lambda X: X], "same outputs"),
        (lambda X: (truth(X), -noise(X)), "not negative"),
        (lambda X: (truth(X), np.nan * noise(X)), "not negative"),
    ):
        with pytest.raises(SympropError, match=words):
            from_predictor(predict, holdout=(X, y))
    with pytest.raises(SympropError, match="or else holdout"):
        from_predictor(truth)
    with pytest.raises(SympropError, match="its own uncertainty"):
        from_predictor(overconfident, holdout=(X, y)).save(tmp_path / "m.symprop")
