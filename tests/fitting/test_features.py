"""Means of random parameters that are learned from features, on specimens from a known truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from symprop import ExtrapolationWarning, FitWarning, Normal, SympropError, fit, load
from tests.benchmarks.mixed_effects import KINETICS, curves

LAW, START = "y = a + b*x", {"a": 1, "b": 1}


def truth(table):
    return 10 + 4 * np.sin(table["size"]) + 3 * (table["kind"] == "steel"), 2 + table["size"] / 2


def specimens(seed, count=80, sizes=(1, 2, 5)):
    rng = np.random.default_rng(seed)
    kind = rng.choice(["steel", "brass"], count)
    each = pd.DataFrame({"size": rng.uniform(-2, 2, count), "kind": kind, "who": range(count)})
    a, b = truth(each)
    each = each.assign(a=rng.normal(a, 0.6), b=rng.normal(b, 0.2))
    table = each.loc[each.index.repeat(rng.choice(sizes, count))].reset_index(drop=True)
    table["x"] = rng.uniform(0, 5, len(table))
    return table.assign(y=rng.normal(table.pop("a") + table.pop("b") * table["x"], 0.3))


@pytest.fixture(scope="module")
def law():
    return fit(LAW, specimens(0), START, groups="who", features=["size", "kind"])


@pytest.mark.slow
def test_new_specimens_are_covered_almost_as_if_the_truth_were_known():
    law = fit(LAW, specimens(0, 300), START, groups="who", features=["size", "kind"])
    new = specimens(1, 2000, [1])
    y, (a, b) = law.propagate(new)["y"], truth(new)
    low, high = y.interval(0.9)
    assert 0.86 < new["y"].between(low, high).mean() < 0.95
    assert np.std(y.value - new["y"]) < 1.12 * np.std(a + b * new["x"] - new["y"])
    assert law.spread.columns.tolist() == ["level", "name", "std", "low", "high"]
    between = np.mean(y.aleatoric_var) - law.sigma**2
    assert between**0.5 == pytest.approx(np.mean(0.36 + 0.04 * new["x"] ** 2) ** 0.5, rel=0.1)


def test_the_means_errors_are_those_of_the_process_written_out(law):
    """Rows correlate through a basis, whose covariance must be the exact one."""
    new = {"size": np.array([-1.0, -0.8, 1.5]), "kind": np.array(["steel"] * 3)}
    found = law.with_scatter(std=0).propagate(new, outputs="a")["a"]
    means = law._nodes["a_mean"].means
    process, points = means.process, means.coordinates(np.column_stack([new["size"], [1] * 3]))
    every = np.vstack([points, process.points])
    reach = 3**0.5 * np.linalg.norm((every[:, None] - every) * process.scales, axis=2)
    kernels = 1 + 0 * reach, every @ every.T / every.shape[1], (1 + reach) * np.exp(-reach)
    owners = np.r_[0, 1, 2, 3 + process.owners]
    loadings = np.vstack([[[1, 0]] * 3, process.loadings])
    whole = sum(
        kernel[np.ix_(owners, owners)] * (loadings @ factor @ factor.T @ loadings.T)
        for kernel, factor in zip(
            [*kernels, np.diag(np.arange(83) > 2)], process.factors, strict=True
        )
    )
    seen = whole[3:, 3:] + process.noise**2 * np.eye(len(process.owners))
    exact = (
        whole[:3, :3] - whole[:3, 3:] @ np.linalg.solve(seen, whole[3:, :3])
    ) * means.error_scale**2
    assert found.std**2 == pytest.approx(exact.diagonal(), rel=1e-6)
    assert (found[0] - found[1]).std ** 2 == pytest.approx(
        [1, -1, 0] @ exact @ [1, -1, 0], rel=1e-4
    )


def test_equal_features_are_one_specimen_without_groups(law):
    alone = fit(LAW, specimens(0).drop(columns="who"), START, features=["size", "kind"])
    one, new = {"size": 1.0, "kind": "brass"}, {"x": 4.0}
    found = alone.given({**one, "x": 2.0, "y": 19.0}).propagate({**one, **new})["y"]
    labelled = {**one, "who": "new"}
    expected = law.given({**labelled, "x": 2.0, "y": 19.0}).propagate({**labelled, **new})["y"]
    assert (found.value, found.std) == pytest.approx((expected.value, expected.std), rel=1e-2)
    assert found.std < alone.propagate({**one, **new})["y"].std * 0.8
    assert alone.cross_validate(3).rmse < 1.2


def test_an_uncertain_feature_has_its_line_in_the_budget(law):
    def at(size):
        return law.propagate({"size": size, "kind": "steel", "x": 1.0})["y"]

    slope = (at(0.501).value - at(0.499).value) / 0.002
    assert at(Normal(0.5, 0.01)).var - at(0.5).var == pytest.approx((0.01 * slope) ** 2, rel=1e-3)


def test_the_next_experiment_is_near_the_specimen_in_question(law):
    candidates = {"size": [-1.9, 1.9, 1.9], "kind": ["steel", "brass", "steel"], "x": [3.0] * 3}
    y = law.propagate({"size": 1.9, "kind": "steel", "x": 3.0})["y"]
    assert y.next_experiments(candidates, 1).index.tolist() == [2]


def test_far_specimens_are_novel(law):
    rows = {"size": [0.0, 9.0], "kind": ["steel"] * 2, "x": 1.0}
    assert law.novel(rows).tolist() == [False, True]
    with pytest.warns(ExtrapolationWarning, match="'size' reaches 9"):
        near, far = law.propagate(rows)["y"].epistemic_var
    assert far > 10 * near


def test_gaps_a_shared_parameter_and_an_estimator_survive_a_file(tmp_path):
    table = specimens(2, 120)
    table["y"] += 6 * (table["size"] > 0.5)
    table["load"] = np.where(table["who"] % 4, table["who"] % 3, np.nan)
    table["y"] += 0.7 * table["x"] ** 2
    options = {"groups": "who", "features": ["size", "kind", "load"], "random": ["a", "b"]}
    tree = DecisionTreeRegressor(min_samples_leaf=3, random_state=0)
    law = fit(f"{LAW} + c*x**2", table, {**START, "c": 1}, **options, estimator=tree)
    assert not hasattr(tree, "tree_")
    assert "% of DecisionTreeRegressor" in " ".join(str(law.summary()).split())
    assert law.parameters["c"].value == pytest.approx(0.7, abs=3 * law.parameters["c"].std)
    law.save(tmp_path / "law.symprop")
    expected = law.propagate(table[:20])["y"]
    assert np.isfinite(expected.std).all()
    for copy in (load(tmp_path / "law.symprop"), pickle.loads(pickle.dumps(law))):
        found = copy.rename({"size": "d"}).propagate(table[:20].rename(columns={"size": "d"}))["y"]
        np.testing.assert_allclose([found.value, found.std], [expected.value, expected.std], 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["x"]}, "'x' changes within a specimen"),
        ({"features": ["sise"]}, "no column of the data"),
        ({"features": ["y"]}, "no feature"),
        ({"features": []}, "features is empty"),
        ({"estimator": DecisionTreeRegressor()}, "estimator needs features"),
        ({"features": ["size"], "estimator": "forest"}, "is no regressor"),
        ({"features": ["size"], "random": ["y"]}, "parameters alone"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(SympropError, match=message):
        fit(LAW, specimens(0, 12), START, groups="who", check=False, **options)


def test_too_many_specimens_are_refused_at_once():
    with pytest.raises(SympropError, match="up to 5,000 specimens"):
        fit(LAW, specimens(0, 2501), START, groups="who", features=["size"])


@pytest.mark.slow
def test_means_are_learned_where_constant_ones_do_not_settle():
    rng = np.random.default_rng(0)
    (seen, _), (new, _) = (
        curves(rng, 300, [1, 1, 1, 1, 2, 2, 2, 3, 3, 8], 2),
        curves(rng, 1500, [1], 2),
    )
    with pytest.warns(FitWarning, match="too widely for constant means"):
        law = fit(KINETICS, seen, {"c": 5, "A": 30, "lk": 0}, groups="who", features=list("pqrst"))
    assert (
        0.86 < new["y"].between(*law.propagate(new, check=False)["y"].interval(0.9)).mean() < 0.94
    )
