"""Fits beside other fits, and under other names."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from symprop import FitWarning, Function, Model, fit, fit_groups, load
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
X, (SHARED, OWN) = np.linspace(0, 1, 20), rng.normal(0, 0.1, (2, 20))
DATA = pd.DataFrame({"x": X, "u": X + SHARED, "v": 2 * X + SHARED + OWN / 3, "w": X + OWN})


def line(response, **options):
    start = {f"a{response}": 0, f"b{response}": 1}
    return fit(f"{response} = a{response} + b{response}*x", DATA, start, **options)


def test_fits_with_correlated_residuals_warn_wherever_they_meet(tmp_path):
    u, v = line("u"), line("v", loss="huber")
    v.save(tmp_path / "v.symprop")
    adapted = from_sklearn(LinearRegression().fit(DATA[["x"]], DATA.v), DATA[["x"]], DATA.v)
    for parts in [(u, load(tmp_path / "v.symprop")), (u, adapted), (u.parameters, v.parameters)]:
        with pytest.warns(FitWarning, match="'u fit' and 'v fit'.*taken as independent"):
            Model(*parts).propagate({"x": 0.5})


def test_independent_runs_on_one_grid_do_not_warn():
    result = Model(line("u"), line("w")).propagate({"x": 0.5})
    assert result.corr("u", "w") == 0


def test_a_summary_follows_renaming():
    with pytest.warns(FitWarning, match="cannot be separated"):
        product = fit("u = a*e*exp(1e-9*x)", DATA, {"a": 1, "e": 1})
    summary = product.rename({"u": "net rate", "a": "e", "e": "a", "x": "t"}).summary()
    assert summary.title == "Least squares: `net rate` = e*a*exp(1e-09*t)"
    assert "'e', 'a' cannot be separated" in summary.notes[-1]


def test_a_function_that_raises_fails_only_its_own_group():
    def law(x, k):
        if (x < 0).any():
            raise ValueError("below the table")
        return k * x

    data = {"x": [1, 2, 3, 1, 2, -3], "y": [2, 4.1, 6, 2, 4, -6], "g": list("aaabbb")}
    with pytest.warns(FitWarning, match="1 of 2 groups failed"):
        found = fit_groups(Model(y=Function(law, "x", "k")), data, {"k": 1}, "g")
    assert found.values.k["a"] == pytest.approx(28.2 / 14)
    assert "below the table" in found.failed["b"]
