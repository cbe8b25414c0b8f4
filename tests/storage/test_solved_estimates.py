"""Estimates from solvers and tables are saved with their sources, as those from formulas are."""

import numpy as np
import pytest

from symprop import Model, Normal, Table, load
from tests.shorthand import close

K = Normal(0.5, 0.01)
# Each gives y = exp(-2k).
FORMS = [
    "dy/dt = -k*y; y(0) = 1; t = 2",
    "solve y in (0.01, 1): log(y) = -2*k",
    "solve y near 1: log(y) = -2*k",
    "y = integral(k*exp(-k*u), u, 2, inf)",
    "dy/dt = -r*y; y(0) = 1; t = 2; solve r in (0, 9): r^3 = k^3",
]


@pytest.mark.parametrize("text", FORMS)
def test_a_solved_estimate_keeps_its_source(text, tmp_path):
    result = Model(text, k=K).propagate(outputs=["y", "k"])
    Model("rest = y - exp(-2*k)", y=result["y"], k=result["k"]).save(tmp_path / "model.symprop")
    loaded = load(tmp_path / "model.symprop")
    found = loaded.propagate(check=False)
    assert (found["y"].value, found["y"].std) == close((1 / np.e, 0.02 / np.e), 1e-7)
    assert found["rest"].std < 1e-9
    drawn = loaded.propagate(outputs="y", method="montecarlo", samples=2000, check=False)["y"]
    assert drawn.std == close(0.02 / np.e, 0.05)


@pytest.mark.parametrize(
    ("method", "value", "weights"),
    [
        ("linear", 2.5, [0.5, 0.5]),
        ("cubic", 2.25, np.array([-1, 9, 9, -1]) / 16),
        ("previous", 1, [1]),
    ],
)
def test_a_table_and_a_value_from_it(method, value, weights, tmp_path):
    table = Table([0, 1, 2, 3], Normal([0, 1, 4, 9], 0.1), method=method)
    model = Model("y = interp(f, 1.5)", f=table)
    for saved in (model, Model(y=model.propagate()["y"])):
        saved.save(tmp_path / "model.symprop")
        y = load(tmp_path / "model.symprop").propagate()["y"]
        assert (y.value, y.std) == close((value, 0.1 * np.linalg.norm(weights)))
