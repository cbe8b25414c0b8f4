"""Which rows share an error. One question, asked by any route, must get one answer."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LinearRegression

from symprop import FitWarning, Model, Normal, SympropError, fit, load
from symprop.adapters import from_sklearn
from tests.shorthand import estimate

rng = np.random.default_rng(0)
X = np.linspace(0, 1, 30)
Y = 1 + 2 * X + rng.normal(0, 0.1, 30)
DESIGN = np.column_stack([np.ones(30), X])
VARIANCE = np.linalg.lstsq(DESIGN, Y)[1][0] / 28
LINES = {
    "fit": fit("y = a + b*x", {"x": X, "y": Y}, {"a": 0, "b": 1}),
    "fit through a formula": fit("y = a + b*z; z = x/2", {"x": X, "y": Y}, {"a": 0, "b": 1}),
    "from_sklearn": from_sklearn(
        LinearRegression().fit(X[:, None], Y), X[:, None], Y, features="x", outputs="y"
    ),
}


def covariance(x, specimens):
    """Of new observations: the textbook's for a line, and one scatter for each specimen."""
    rows = np.column_stack([np.ones(len(x)), x])
    curve = rows @ np.linalg.inv(DESIGN.T @ DESIGN) @ rows.T
    return VARIANCE * (curve + np.equal.outer(specimens, specimens))


def variance_of_difference(x, specimens):
    return np.array([1, -1]) @ covariance(x, specimens) @ np.array([1, -1])


@pytest.fixture(params=LINES)
def line(request):
    return LINES[request.param]


ROUTES = {
    "data": lambda m, x: m.propagate({"x": x})["y"],
    "replace": lambda m, x: m.replace(x=x).propagate()["y"],
    "Normal": lambda m, x: Model(m, x=Normal(x, 0)).propagate()["y"],
    "formula": lambda m, x: Model(m, "x = 3*t").propagate({"t": x / 3})["y"],
    "renamed": lambda m, x: m.rename({"x": "u", "y": "v"}).replace(u=x).propagate()["v"],
    "composed": lambda m, x: Model(m, "r = y*w").propagate({"x": x, "w": [1, 2]})["y"],
    "subset": lambda m, x: m.propagate({"x": [0.9, x, 0.1]})["y"][1],
    "pickled": lambda m, x: pickle.loads(pickle.dumps(m.propagate({"x": [x, 0.7]})["y"]))[0],
}


@pytest.mark.parametrize("route", ROUTES)
def test_features_identify_a_specimen_however_they_arrive(line, route):
    y = ROUTES[route](line, 0.3)
    apart = variance_of_difference([0.3, 0.2], [0, 1])
    assert estimate("p - q", p=y, q=ROUTES[route](line, 0.2)).var == approx(apart)
    assert estimate("p - q", p=y, q=ROUTES["data"](line, 0.3)).std == approx(0, abs=1e-12)
    assert (y - ROUTES["subset"](line, 0.3)).std == approx(0, abs=1e-12)


def test_a_renamed_copy_in_the_same_model_follows_the_rule(line):
    both = Model(line, line.rename({name: f"{name}2" for name in line.graph}), "d = y - y2")
    d = both.propagate({"x": [0.3, 0.5], "x2": [0.2, 0.5]})["d"]
    assert d.var == approx([variance_of_difference([0.3, 0.2], [0, 1]), 0], abs=1e-15)


GRID = st.lists(st.integers(0, 9), min_size=1, max_size=6, unique=True)


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(GRID, GRID, GRID, st.sampled_from(list(LINES)), st.booleans())
def test_sums_over_any_overlapping_tables_match_the_textbook(first, second, third, name, labelled):
    tables = [np.array(rows) for rows in (first, second, third)]
    # With labels, two grid points make one specimen.
    specimens = [rows // 2 if labelled else rows for rows in tables]
    p, q, r = (
        LINES[name].propagate({"x": rows / 10}, groups=own if labelled else None)["y"]
        for rows, own in zip(tables, specimens, strict=True)
    )
    # The first two meet on their own, and that result meets the third.
    early = estimate("p - 2*q", p=p.sum(), q=q.sum())
    weights = np.repeat([1, -2, 1], [len(rows) for rows in tables])
    expected = covariance(np.concatenate(tables) / 10, np.concatenate(specimens))
    assert (early + r.sum()).var == approx(weights @ expected @ weights, abs=1e-14)


@pytest.mark.parametrize("method", ["linear", "quadratic", "montecarlo"])
def test_every_method_sees_the_match(line, method):
    p, q = (line.propagate({"x": x})["y"] for x in ([0.1, 0.2, 0.3], [0.3, 0.6, 0.1]))
    d = Model("d = p - q", p=p, q=q[::-1]).propagate(method=method, samples=20_000)["d"]
    assert d.var == approx([0, variance_of_difference([0.2, 0.6], [0, 1]), 0], rel=0.04, abs=1e-20)


def test_a_saved_result_is_matched_again(tmp_path):
    p, q = (LINES["fit"].propagate({"x": x})["y"] for x in ([0.1, 0.2], [0.1, 0.6]))
    Model(d=estimate("p - q", p=p, q=q)).save(tmp_path / "d.symprop")
    d = load(tmp_path / "d.symprop").propagate()["d"]
    assert d.var == approx([0, variance_of_difference([0.2, 0.6], [0, 1])], rel=1e-9, abs=1e-20)


def test_rows_of_one_label_share_their_scatter(line):
    rows = pd.DataFrame({"x": np.full(100, 0.5), "g": "one specimen"})
    for groups in ("g", rows.g, rows[["g"]]):
        y = line.propagate(rows, groups=groups)["y"]
        assert y.shape == (100,)
        assert y.mean().var == approx(VARIANCE * (1 + 1 / 30))
    with pytest.raises(SympropError, match="groups='gg' is no column"):
        line.propagate(rows, groups="gg")


def test_labels_outrank_features(line):
    def mean(x, labels):
        return line.propagate({"x": x}, groups=labels)["y"].mean()

    x = [0.2, 0.2, 0.6, 0.6]
    assert (mean(x, list("aabb")) - mean(x, list("ccdd"))).var == approx(VARIANCE)
    assert (mean(x, [1, 1, 2, 2]) - mean([0.4, 0.4], [2.0, 1.0])).std == approx(0, abs=1e-12)


def test_an_unlabelled_row_is_matched_by_its_features(line):
    labelled = line.propagate({"x": [0.2, 0.4, 0.6]}, groups=list("aab"))["y"]
    plain = line.propagate({"x": [0.4, 0.9]})["y"]
    assert (labelled[0] - plain[0]).var == approx(variance_of_difference([0.2, 0.4], [0, 0]))
    assert (labelled[2] - plain[1]).var == approx(variance_of_difference([0.6, 0.9], [0, 1]))


def test_repeated_rows_warn_only_where_they_make_a_match_ambiguous(line):
    def at(x):
        return line.propagate({"x": x}, groups=False)["y"]

    assert not (at([0.2, 0.2, 0.5]) - at([0.2, 0.2, 0.5])).std.any()
    assert (at([0.2, 0.2, 0.5])[2] - at(0.5)).std == approx(0, abs=1e-12)
    with pytest.warns(FitWarning, match="do not pair up one to one.*groups="):
        d = (at([0.2, 0.2, 0.5]) - at(0.2)).var
    assert d[:2] == approx([0, 2 * VARIANCE], rel=1e-9, abs=1e-20)


@pytest.mark.parametrize("equal_rows", [0, 6, 12])
def test_a_dask_frame_gives_the_answers_of_pandas_or_warns(line, equal_rows):
    both = Model(line, line.rename({name: f"{name}2" for name in line.graph}), "d = y - y2")
    x = np.linspace(0.1, 0.9, 12)
    frame = pd.DataFrame({"x": x, "x2": x + 0.01 * (np.arange(12) >= equal_rows), "g": [1, 2] * 6})
    for groups in ("g", None):
        here, lazy = (
            both.propagate(rows, groups=groups, check=False)["d"]
            for rows in (frame, dd.from_pandas(frame, npartitions=2))
        )
        assert lazy.std.compute().to_numpy() == approx(here.std, abs=1e-12)
        if groups or not equal_rows:
            assert lazy.mean().std == approx(here.mean().std, abs=1e-12)
        else:
            with pytest.warns(FitWarning, match="enters twice"):
                lazy.mean()
    with pytest.raises(SympropError, match="lazy"):
        lazy * 2


@pytest.mark.parametrize("change", ["subset", "order", "one row"])
def test_joint_models_are_matched_row_by_row(change):
    rng = np.random.default_rng(1)
    features = pd.DataFrame(rng.uniform(size=(200, 2)), columns=["u", "v"])
    common = rng.normal(size=200)
    targets = {"p": features.u + common, "q": features.v + common + rng.normal(0, 0.05, 200)}
    P, Q = (
        from_sklearn(LinearRegression().fit(features, y), features, y, outputs=name)
        for name, y in targets.items()
    )
    rows = rng.uniform(size=(8, 2))
    chosen = {"subset": [1, 4, 6], "order": rng.permutation(8), "one row": np.arange(8)}[change]
    others = rows[chosen].copy()
    others[0] += 0.01 * (change == "one row")
    p, q = (m.propagate({"u": x[:, 0], "v": x[:, 1]}) for m, x in [(P, rows), (Q, others)])
    found = (p["p"][chosen] - q["q"]).std
    # Fitting the difference itself gives the same figures.
    gap = targets["p"] - targets["q"]
    direct = from_sklearn(LinearRegression().fit(features, gap), features, gap, outputs="d")
    expected = direct.propagate({"u": rows[chosen, 0], "v": rows[chosen, 1]})["d"].std
    matching = slice(int(change == "one row"), None)
    assert found[matching] == approx(expected[matching], rel=1e-6)
    assert change != "one row" or found[0] > 1.2


NOISY = Model("y = x + n", n=Normal(0, 1, per_row=True))


@pytest.mark.parametrize(
    "run",
    [
        lambda x: NOISY.propagate({"x": x})["y"],
        lambda x: NOISY.replace(x=x).propagate()["y"],
        lambda x: Model(NOISY, f"x = {x}").propagate()["y"],
        lambda x: Model(NOISY, x=Normal(x, 0)).propagate()["y"],
        lambda x: NOISY.rename({"x": f"x{x}"}).replace(**{f"x{x}": x}).propagate()["y"],
        lambda x: Model(NOISY, "x = s + c", c=x).propagate({"s": [1, 2]})["y"][0],
    ],
    ids=["data", "replace", "equation", "Normal", "renamed", "beside a table"],
)
def test_errors_of_each_row_are_independent_between_runs_at_other_values(run):
    assert (run(1) - run(2)).var == approx(2)
    assert (run(1) - run(1)).var == 0


def test_errors_of_each_row_belong_to_the_whole_table():
    table = {"x": [1.0, 2.0]}
    weight, volume = Model(NOISY, "w = y*g", g=9.8), Model(NOISY, "v = y/rho", rho=2)
    assert not (weight.propagate(table)["y"] - volume.propagate(table)["y"]).var.any()
    other_run = NOISY.propagate({"x": [1.0, 3.0]})["y"]
    assert (NOISY.propagate(table)["y"] - other_run).var == approx([2, 2])


def test_a_frame_of_one_column_is_a_column():
    frame = pd.DataFrame({"x": [1.0, 2, 3], "y": [2.0, 2, 2]})
    y = NOISY.propagate(frame[["x"]])["y"]
    assert y.probability(above=frame[["y"]]) == approx([0.158655, 0.5, 0.841345], abs=1e-6)
    assert y.coverage(frame[["y"]]).rows == 3
    assert (y - frame[["y"]]).shape == (3,)
    assert y[frame[["x"]] > 1].shape == (2,)


@pytest.mark.parametrize("formula", ["y = a*b", "y = a + n; z = b"])
def test_shapes_that_broadcast_beyond_any_memory_are_refused(formula):
    model = Model(formula, n=Normal(0, 1, per_row=True)) if "n" in formula else Model(formula)
    with pytest.raises(SympropError, match=r"1\.0e\+10 elements, and the limit"):
        model.propagate({"a": np.ones((100_000, 1)), "b": np.ones(100_000)})


def test_the_difference_of_two_equal_rows_asks_for_groups():
    y = LINES["from_sklearn"].propagate({"x": [0.2, 0.5, 0.5]})["y"]
    assert (y[1] - y[0]).std > 0
    with pytest.warns(FitWarning, match="groups="):
        y[2] - y[1]
