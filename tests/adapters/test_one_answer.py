"""A line by `fit`, by `NonlinearRegressor` and by `LinearRegression` is one fitted model."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression

from symprop import ExtrapolationWarning, FitWarning, fit
from symprop.adapters import NonlinearRegressor, from_sklearn

LINE, START = "y = a + b*x", {"a": 0, "b": 1}
RNG = np.random.default_rng(0)
ROWS = np.arange(120)
X = pd.DataFrame({"x": RNG.uniform(0, 10, 120)})
LABELS = pd.DataFrame({"lot": ROWS // 20, "vial": ROWS // 5 % 4})
NOISE, OFFSETS = RNG.normal(0, 0.3, 120), RNG.normal(0, 0.5, 24)[ROWS // 5]


def three_ways(x, y, weights=None, groups=None):
    table, y = pd.DataFrame({"x": x}), pd.Series(y, name="y")
    estimators = NonlinearRegressor(LINE, START), LinearRegression()
    options = {"sample_weight": weights, "groups": groups}
    adapted = [from_sklearn(e.fit(table, y, weights), table, y, **options) for e in estimators]
    return fit(LINE, table.assign(y=y), START, weights=weights, groups=groups), *adapted


def answers(line):
    new, unknown = line.propagate({"x": [1, 5, 9]})["y"], line.inverse("x", 11)
    figures = [new.value, new.epistemic_var, new.aleatoric_var, *new.interval(), new.mean().std]
    figures += [unknown.value, unknown.std, unknown.interval(), line.novel({"x": [5, 40]})]
    return np.hstack([*figures, line.residuals.residual]).astype(float)


REPEATED = np.linspace(0, 10, 24)[ROWS // 5]
JOBS = {
    "sound": (X.x, 1 + 2 * X.x + NOISE),
    "growing": (X.x, 1 + 2 * X.x + NOISE * (0.2 + X.x)),
    "weighted": (X.x, 1 + 2 * X.x + NOISE * (1 + X.x), 1e3 * (1 + X.x.to_numpy()) ** -2),
    "replicates": (REPEATED, 1 + 2 * REPEATED + NOISE + OFFSETS),
}


@pytest.mark.parametrize("job", JOBS)
def test_the_same_questions_get_one_answer(job):
    formula, *adapted = three_ways(*JOBS[job])
    for line in adapted:
        assert answers(line) == approx(answers(formula), rel=1e-4)
    for line in formula, *adapted:
        assert line.residuals.standardised.std() == approx(1, abs=0.1)
        with pytest.warns(ExtrapolationWarning):
            line.propagate({"x": 20})


def test_with_groups_the_errors_follow_each_estimator_and_the_components_agree():
    y, same = 1 + 2 * X.x + NOISE + OFFSETS, ROWS[:, None] // 5 == ROWS // 5
    formula, *adapted = three_ways(X.x, y, groups=ROWS // 5)
    between = formula.summary().figures["standard deviation between groups"]
    covariance = between**2 * same + formula.sigma**2 * np.eye(120)
    design, point = np.vander(X.x, 2), np.array([8, 1])
    weighted = np.linalg.solve(covariance, design)
    generalised, ordinary = np.linalg.solve(design.T @ weighted, weighted.T), np.linalg.pinv(design)
    for line, gains in zip([formula, *adapted], [generalised, ordinary, ordinary], strict=True):
        new = line.propagate({"x": np.full(10, 8.0)}, groups=np.zeros(10))["y"].mean()
        assert new.value == approx(point @ gains @ y)
        assert new.epistemic_var == approx(point @ gains @ covariance @ gains.T @ point, rel=1e-3)
        assert new.aleatoric_var == approx(between**2 + formula.sigma**2 / 10, rel=1e-3)


def test_one_spelling_of_groups_is_as_good_as_another():
    table = X.assign(y=1 + 2 * X.x + NOISE + OFFSETS, specimen=ROWS // 5, **LABELS)
    new = pd.DataFrame({"x": np.linspace(1, 9, 10), "specimen": 99, "lot": 9, "vial": 0})
    single, nested = (fit(LINE, table, START, groups=g) for g in ("specimen", ["lot", "vial"]))
    means = [single.propagate(new), nested.propagate(new)]
    means += [line.propagate(new, groups=["lot", "vial"]) for line in (single, nested)]
    stds = [result["y"].mean().std for result in means]
    assert stds[:2] == approx(stds[2:])
    assert stds[1] == approx(stds[0], rel=0.1)


def test_a_missing_label_is_named_and_stops_nothing():
    y, labels = (1 + 2 * X.x + NOISE + OFFSETS).rename("y"), np.where(ROWS, ROWS // 5, np.nan)
    with pytest.warns(FitWarning, match="missing|no label"):
        line = fit(LINE, X.assign(y=y), START, groups=labels)
    with pytest.warns(FitWarning, match="missing|no label"):
        from_sklearn(LinearRegression().fit(X, y), X, y, groups=labels)
    with pytest.warns(UserWarning, match="missing|no label"):
        line.propagate({"x": [1, 2, 3]}, groups=[1, 1, np.nan])


@pytest.mark.parametrize("kind", [RandomForestRegressor, GradientBoostingRegressor])
def test_repeats_on_one_specimen_differ_by_their_own_noise(kind):
    rng, specimen = np.random.default_rng(0), np.arange(400) // 5
    table = pd.DataFrame({"u": rng.uniform(size=80)[specimen], "t": rng.uniform(size=400)})
    y = pd.Series(3 * table.u + rng.normal(0, 2, 80)[specimen] + rng.normal(0, 2, 400), name="y")
    estimator = kind(n_estimators=40, max_depth=2, random_state=0).fit(table, y)
    found = from_sklearn(estimator, table, y, groups=specimen)
    pair = found.propagate({"u": [0.5, 0.5], "t": [0.5, 0.5]}, groups=[1, 1])["y"]
    assert (pair[0] - pair[1]).std == approx(2 * 2**0.5, rel=0.2)
