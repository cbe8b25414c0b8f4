"""The next experiments, against closed forms and refits."""

import pickle

import dask.dataframe
import numpy as np
import pandas as pd
import pint
import polars
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from symprop import DomainWarning, FitWarning, Model, Normal, SympropError, fit, load
from symprop.adapters import from_sklearn
from symprop.experiments import plan

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(-1, 1, (40, 2)), columns=["u", "v"])
Y = pd.DataFrame(
    X.to_numpy() @ [[1, 2], [3, -1]] + rng.normal(size=(40, 2)) @ [[0.3, 0.2], [0, 0.1]],
    columns=["y", "z"],
)
POOL = pd.DataFrame(rng.uniform(-2, 2, (30, 2)), columns=["u", "v"], index=np.arange(30) * 7 + 3)
TARGETS = pd.DataFrame(rng.uniform(0, 0.9, (9, 2)), columns=["u", "v"])


def adapted(y="y", estimator=None, **options):
    estimator = LinearRegression() if estimator is None else estimator
    return from_sklearn(estimator.fit(X, Y[y]), X, Y[y], **options)


def design(rows):
    return np.column_stack([np.ones(len(rows)), rows[["u", "v"]]])


def by_brute_force(points, n, scatter=1, noise=None):
    """Greedy picks for least squares, and the variance after each in units of σ²."""
    information, picks, variances = design(X).T @ design(X), [], []
    rows = design(POOL) / (1 if noise is None else noise[:, None])
    for _ in range(n):
        after = {
            label: np.mean(
                np.diag(points @ np.linalg.solve(information + np.outer(x, x), points.T))
            )
            for label, x in zip(POOL.index, rows, strict=True)
            if label not in picks
        }
        picks.append(min(after, key=after.get))
        variances.append(after[picks[-1]] + scatter)
        row = rows[POOL.index.get_loc(picks[-1])]
        information += np.outer(row, row)
    return picks, np.array(variances)


def assert_plan(found, sigma, expected):
    assert found.index.tolist() == expected[0]
    np.testing.assert_allclose(found["std_after"], sigma * np.sqrt(expected[1]), rtol=1e-6)


LINEAR = adapted()
FORMULA = fit("y = a + b*u + c*v", X.assign(y=Y["y"]), {"a": 0, "b": 1, "c": 1})
FOR_ROWS = by_brute_force(design(TARGETS), 5)
FOR_ONE = by_brute_force(np.array([[1, 0.5, 0.2]]), 5)


@pytest.mark.parametrize("line", [LINEAR, FORMULA], ids=["from_sklearn", "fit"])
def test_least_squares_has_the_closed_form(line):
    y = line.propagate(TARGETS)["y"]
    found = y.next_experiments(POOL.assign(note="text", a=1.0, y=0.0), 5)
    assert found.columns.tolist() == ["u", "v", "note", "a", "y", "std_after"]
    assert_plan(found, line.sigma, FOR_ROWS)
    centre = design(TARGETS).mean(axis=0, keepdims=True)
    assert_plan(y.mean().next_experiments(POOL, 5), line.sigma, by_brute_force(centre, 5, 1 / 9))
    bare = line.with_scatter(std=0).propagate(TARGETS)["y"]
    assert_plan(bare.next_experiments(POOL, 5), line.sigma, by_brute_force(design(TARGETS), 5, 0))


def test_a_parameter_has_its_own_best_experiments():
    expected = by_brute_force(np.array([[0, 1.0, 0]]), 3, 0)
    for line, name in [(FORMULA, "b"), (LINEAR, list(LINEAR.parameters)[1])]:
        assert_plan(line.parameters[name].next_experiments(POOL, 3), line.sigma, expected)


@pytest.mark.parametrize("line", [LINEAR, FORMULA], ids=["from_sklearn", "fit"])
def test_every_route_to_a_quantity_gives_one_plan(line, tmp_path):
    line.save(tmp_path / "line")
    at = {"u": 0.5, "v": 0.2}
    y = line.propagate(at)["y"]
    renamed = line.rename({"u": "u2", "v": "v2", "y": "y2"})
    routes = [
        line.replace(**at).propagate()["y"],
        Model(line, "u = v + 0.3", v=0.2).propagate()["y"],
        pickle.loads(pickle.dumps(2 * y - y)),
        Model("w = q", q=y).propagate()["w"],
        Model("w = q").propagate({"q": y})["w"],
        Model(line.propagate(at), "w = y").propagate()["w"],
        load(tmp_path / "line").propagate(at)["y"],
        Model(renamed, line, "w = y2 + 0*y").propagate({**at, "u2": 0.5, "v2": 0.2})["w"],
    ]
    for estimate in routes:
        assert_plan(estimate.next_experiments(POOL, 5), line.sigma, FOR_ONE)
    under_new_names = renamed.propagate({"u2": 0.5, "v2": 0.2})["y2"]
    assert_plan(under_new_names.next_experiments(POOL.add_suffix("2"), 5), line.sigma, FOR_ONE)


def test_features_follow_from_the_candidates_and_are_exact_there():
    model = Model(LINEAR, "u = log(dose)", v=Normal("v", 0.1))
    y = model.propagate({"dose": np.exp(0.5), "v": 0.2})["y"]
    found = y.next_experiments(POOL.assign(dose=np.exp(POOL["u"])).drop(columns="u"), 5)
    from_v = (0.1 * y.sensitivity("v") / LINEAR.sigma) ** 2
    assert_plan(found, LINEAR.sigma, (FOR_ONE[0], FOR_ONE[1] + from_v))


def test_units_are_converted():
    line = LINEAR.with_units({"u": "m", "v": "s", "y": "kg"})
    y = line.propagate({"u": pint.Quantity(50, "cm"), "v": 0.2})["y"].to("g")
    assert_plan(y.next_experiments(POOL, 5), 1000 * line.sigma, FOR_ONE)
    in_mm = {"u": pint.Quantity(1000 * POOL["u"].to_numpy(), "mm"), "v": POOL["v"]}
    assert_plan(y.next_experiments(in_mm, 5), 1000 * line.sigma, FOR_ONE)
    # The model reads this column in centimetres, so the candidates are in centimetres too.
    y = Model(line, u=Normal("u", 0, unit="cm")).propagate({"u": 50, "v": 0.2})["y"]
    assert_plan(y.next_experiments(POOL.assign(u=100 * POOL["u"]), 5), line.sigma, FOR_ONE)


def test_candidates_may_differ_in_their_scatter():
    noise = np.linspace(0.2, 3, len(POOL))
    line = FORMULA.with_scatter(std="s")
    y = line.propagate(TARGETS.assign(s=FORMULA.sigma))["y"]
    found = y.next_experiments(POOL.assign(s=noise * FORMULA.sigma), 5)
    assert_plan(found, FORMULA.sigma, by_brute_force(design(TARGETS), 5, noise=noise))
    with pytest.raises(SympropError, match="candidates lack 's'"):
        y.next_experiments(POOL)


@pytest.mark.parametrize("joint", [False, True], ids=["two outputs", "two models"])
def test_correlated_outputs_are_measured_together(joint):
    both = Model(adapted("y"), adapted("z")) if joint else adapted(["y", "z"])
    residuals = Y - LinearRegression().fit(X, Y).predict(X)
    sigma = np.sqrt(np.sum((residuals["y"] - 1.5 * residuals["z"]) ** 2) / 37)
    difference = Model(both, "d = y - 1.5*z").propagate(TARGETS)["d"]
    assert_plan(difference.next_experiments(POOL, 5), sigma, FOR_ROWS)


def test_a_model_that_the_quantity_does_not_use_needs_no_features():
    other = fit("w = k*t", {"t": [1, 2, 3], "w": [1.1, 1.9, 3.1]}, {"k": 1})
    y = Model(LINEAR, other).propagate(TARGETS.assign(t=2))["y"]
    assert_plan(y.next_experiments(POOL, 5), LINEAR.sigma, FOR_ROWS)


def test_a_gaussian_process_narrows_as_its_refit_does():
    process = GaussianProcessRegressor(RBF(0.8) + WhiteKernel(0.1), optimizer=None)
    found = adapted(estimator=process).propagate(TARGETS)["y"].next_experiments(POOL, 4)
    process.fit(pd.concat([X, found[["u", "v"]]]), np.zeros(44))
    refitted = np.sqrt(np.mean(process.predict(TARGETS, return_std=True)[1] ** 2))
    assert found["std_after"].iloc[-1] == pytest.approx(refitted, rel=1e-6)


def test_a_transformed_nonlinear_fit_narrows_as_its_refit_does():
    def fitted(T, k):
        return fit("log(k) = a - (E/T)**1.5", {"T": T, "k": k}, {"a": 1, "E": 500}, sigma=0.05)

    T = np.linspace(300, 400, 8)
    before = fitted(T, np.exp(2 - (600 / T) ** 1.5 + 0.05 * np.cos(T)))
    pool = pd.DataFrame({"T": np.linspace(250, 470, 12)})
    found = before.propagate({"T": 450})["k"].next_experiments(pool, 3)
    new = before.propagate(found[["T"]])["k"].value
    after = fitted([*T, *found["T"]], [*np.exp(2 - (600 / T) ** 1.5 + 0.05 * np.cos(T)), *new])
    assert found["std_after"].iloc[-1] == pytest.approx(after.propagate({"T": 450})["k"].std, 1e-5)


def test_a_forest_measures_near_its_target():
    forest = adapted(estimator=RandomForestRegressor(60, min_samples_leaf=2, random_state=0))
    y = forest.propagate({"u": 0.6, "v": 0.6})["y"]
    found = y.next_experiments({"u": [-0.6, 0.6, 0.6], "v": [-0.6, -0.6, 0.6]}, 3)
    assert found.index[0] == 2
    assert y.std > found["std_after"].iloc[0] >= found["std_after"].iloc[-1] > y.aleatoric_var**0.5


def test_categories_and_polars_frames():
    table = pd.DataFrame({"metal": ["Pt"] * 6 + ["Ni"] * 2, "y": [1, 2, 1, 3, 2, 1, 7, 8]})
    steps = make_column_transformer((OneHotEncoder(drop="first"), ["metal"])), LinearRegression()
    means = make_pipeline(*steps).fit(table[["metal"]], table["y"])
    means = from_sklearn(means, table[["metal"]], table["y"])
    y = means.propagate(pd.DataFrame({"metal": ["Ni"]}))["y"]
    found = y.next_experiments(polars.DataFrame({"metal": ["Pt", "Ni", "Ni"]}), 2)
    assert_plan(found, means.sigma, ([1, 2], [1 + 1 / 3, 1 + 1 / 4]))


def test_monte_carlo_loses_the_share_that_first_order_predicts():
    model = Model(LINEAR, "w = exp(3*y)")
    w = model.propagate({"u": 0.5, "v": 0.2}, method="montecarlo", samples=20_000)["w"]
    y = LINEAR.propagate({"u": 0.5, "v": 0.2})["y"]
    assert_plan(w.next_experiments(POOL, 5), LINEAR.sigma * w.std / y.std, FOR_ONE)


def test_many_rows_are_judged_on_a_sample(monkeypatch):
    rows = pd.DataFrame(np.random.default_rng(1).uniform(0, 0.9, (900, 2)), columns=["u", "v"])
    y = LINEAR.with_scatter(std=0).propagate(rows)["y"]
    monkeypatch.setattr(plan, "MOST_ROWS", 300)
    expected = LINEAR.sigma * np.sqrt(by_brute_force(design(rows[:300]), 1, 0)[1])
    assert y.next_experiments(POOL)["std_after"].to_numpy() == pytest.approx(expected, rel=0.03)


def test_rows_and_candidates_without_a_result_are_passed_over():
    gap = pd.DataFrame({"u": [np.nan], "v": [0.5]}, index=["gap"])
    with pytest.warns(DomainWarning):
        y = LINEAR.propagate(pd.concat([gap, TARGETS]))["y"]
    with pytest.warns(DomainWarning, match="1 of 31 candidates, such as row gap"):
        assert_plan(y.next_experiments(pd.concat([gap, POOL]), 5), LINEAR.sigma, FOR_ROWS)
    with pytest.raises(SympropError, match="fewer than n=31"):
        y.next_experiments(pd.concat([gap, POOL]), 31)


@pytest.mark.parametrize(
    ("candidates", "n", "message"),
    [
        (POOL.rename(columns={"v": "V"}), 1, "candidates lack 'v'.*Did you mean 'V'"),
        (POOL.to_numpy(), 1, "no column names"),
        (POOL[:0], 1, "no candidates"),
        ({"u": [1, 2], "v": [1, 2, 3]}, 1, "make no table"),
        (POOL.assign(u="high"), 1, "'u' must be real numbers"),
        (POOL, 0, "from 1 to 30"),
        (POOL, 31, "repeat a candidate's row"),
        (POOL, 1.5, "whole number"),
    ],
)
def test_bad_candidates_are_refused(candidates, n, message):
    y = LINEAR.replace(v=0.2).propagate({"u": 0.5})["y"]
    with pytest.raises(SympropError, match=message):
        y.next_experiments(candidates, n)


def test_quantities_that_no_experiment_narrows_say_why(tmp_path):
    Model(b=FORMULA.parameters["b"]).save(tmp_path / "slope")
    for estimate, message in [
        (Model(y=Normal(1, 1)).propagate()["y"], "no fitted model.*tolerances"),
        (load(tmp_path / "slope").propagate()["b"], "not the fitted model"),
        (Model(LINEAR, "w = sign(y)").propagate(TARGETS, check=False)["w"], "does not move"),
    ]:
        with pytest.raises(SympropError, match=message):
            estimate.next_experiments(POOL)


def test_a_reading_through_a_calibration_line_asks_for_standards_near_it():
    x, y = np.arange(1.0, 6), np.array([2.1, 3.9, 6.2, 7.8, 10.1])
    line = fit("y = a + b*x", {"x": x, "y": y}, {"a": 0, "b": 1})
    unknown = line.inverse("x", 9.0)
    found = unknown.next_experiments({"x": [1.0, 3.0, 5.0]})
    x, slope = np.append(x, 5), line.parameters["b"].value
    leverage = 1 / 6 + (unknown.value - x.mean()) ** 2 / (6 * x.var())
    assert_plan(found, line.sigma / slope, ([2], [1 + leverage]))


def test_each_response_of_a_kinetic_fit_informs_the_plan():
    def fitted(rows):
        model = "A = exp(-k1*t); B = k1/(k1 - k2)*(exp(-k2*t) - A)"
        return fit(model, rows, {"k1": 1, "k2": 0.3}, sigma={"A": 0.01, "B": 0.03})

    def exact(t):
        return pd.DataFrame({"t": t, "A": np.exp(-t), "B": (np.exp(-0.3 * t) - np.exp(-t)) / 0.7})

    first = exact(np.array([0.2, 0.5, 1.0]))
    found = fitted(first).parameters["k2"].next_experiments({"t": np.arange(1.0, 13)}, 2)
    assert sorted(found["t"]) == [4, 5]  # where B is most sensitive to k2
    refit = fitted(pd.concat([first, exact(found["t"].to_numpy())]))
    assert found["std_after"].iloc[-1] == pytest.approx(refit.parameters["k2"].std, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Model("y = a + b*x", x=Normal("x", 0.1)), {}),
        (Model("y = (a + b*x)*gain", gain=Normal(1, 0.01)), {}),
        (Model("y = a + b*x + c*x**2", c=Normal(0, 0.01)), {}),
        ("y = a + b*x", {"prior": {"b": Normal(2, 0.02)}}),
    ],
    ids=["errors in x", "a shared gain", "an uncertain constant", "a prior"],
)
def test_a_fit_with_other_errors_narrows_as_its_refit_does(model, options):
    def slope(x):
        line = fit(model, {"x": x, "y": 1 + 2 * x}, {"a": 0, "b": 1}, sigma=0.1, **options)
        return line.parameters["b"]

    x = np.linspace(1, 5, 8)
    found = slope(x).next_experiments({"x": np.linspace(0.5, 8, 16)}, 4)
    assert found["std_after"].iloc[-1] == pytest.approx(slope(np.append(x, found["x"])).std)


def test_errors_that_only_the_training_columns_state_raise_a_warning():
    x = np.linspace(1, 5, 8)
    shifted = Model("y = m + offset", m=Normal(1 + 2 * x, 0.1), offset=Normal(0, 0.05))

    def plan_for(data, **options):
        line = fit("y = a + b*x", data, {"a": 0, "b": 1}, **options).with_scatter(std=0.1)
        return line.parameters["a"].next_experiments({"x": x})

    with pytest.warns(FitWarning, match="had errors from 'x'"):
        plan_for({"x": Normal(x, 0.1), "y": 1 + 2 * x}, sigma=0.1)
    with pytest.warns(FitWarning, match="had errors from 'offset'[.]"):
        plan_for({"x": x, "y": shifted.propagate()["y"]})
    assert plan_for({"x": x, "y": Normal(1 + 2 * x, 0.1)}).index.tolist() == [0]


def test_responses_with_one_scatter_are_all_measured():
    table = X.assign(y=Y["y"], z=Y["y"] + 0.1 * np.cos(np.arange(40)))
    model = "y = a + b*u + c*v; z = a + b*u + c*v"
    both = fit(model, table, {"a": 0, "b": 1, "c": 1}, weights=1, check=False)
    found = both.parameters["b"].next_experiments(POOL, 3)
    sigma = np.ravel(both.sigma)[0] / 2**0.5
    assert_plan(found, sigma, by_brute_force(np.array([[0, 1.0, 0]]), 3, 0))


def test_a_new_label_has_the_error_of_the_old_ones():
    noisy = adapted(y_cov=np.full(40, 0.2**2))
    curve = noisy.with_scatter(std=0).propagate(TARGETS)["y"]
    assert_plan(
        curve.next_experiments(POOL, 5), LINEAR.sigma, by_brute_force(design(TARGETS), 5, 0)
    )


def test_a_binary_outcome_adds_its_fisher_information():
    passed = (Y["y"] + 3 * np.cos(np.arange(40)) > 0).rename("p")
    classifier = LogisticRegression(C=1e12, tol=1e-10).fit(X, passed)
    p = from_sklearn(classifier, X, passed).propagate(TARGETS[:1], check=False)["p"]
    found = p.next_experiments(POOL, 3)

    def variance(rows):
        chances, point = classifier.predict_proba(rows[["u", "v"]]), design(TARGETS)[0]
        information = design(rows).T * chances.prod(axis=1) @ design(rows)
        return point @ np.linalg.solve(information, point)

    ratio = variance(pd.concat([X, found])) / variance(X)
    assert found["std_after"].iloc[-1] == pytest.approx(p.std[0] * ratio**0.5, rel=1e-4)


@pytest.mark.parametrize("joint", [False, True])
def test_a_boosters_bias_is_not_mended_from_afar(joint):
    model = adapted(estimator=GradientBoostingRegressor(n_estimators=20, random_state=0))
    model = Model(model, adapted("z")) if joint else model
    y = model.propagate({"u": 0.9, "v": 0.9})["y"]
    far, near = (y.next_experiments({"u": [u], "v": [u]})["std_after"].item() for u in (-0.9, 0.9))
    assert (y.var - far**2) / y.epistemic_var < 0.05 < (y.var - near**2) / y.epistemic_var


def test_a_mean_over_a_dask_frame():
    lazy = dask.dataframe.from_pandas(TARGETS, npartitions=2)
    expected = by_brute_force(design(TARGETS).mean(axis=0, keepdims=True), 2, 1 / 9)
    assert_plan(
        LINEAR.propagate(lazy)["y"].mean().next_experiments(POOL, 2), LINEAR.sigma, expected
    )
    joint = Model(LINEAR, adapted("z"), "d = y - z").propagate(lazy)["d"].mean()
    with pytest.raises(SympropError, match="sum over a Dask frame"):
        joint.next_experiments(POOL)
