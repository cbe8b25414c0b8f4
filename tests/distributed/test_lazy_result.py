"""A Dask frame gives what the same rows give in memory, however they are split."""

import itertools
import os
import pickle
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression

from symprop import (
    Correlated,
    DomainWarning,
    ExtrapolationWarning,
    FitWarning,
    Function,
    LogNormal,
    Model,
    NonlinearityWarning,
    Normal,
    SympropError,
    SympropWarning,
    Uniform,
)
from symprop.adapters import from_sklearn

approx = pytest.approx
ROWS = 30
CUTS = [0, 1, 1, 12, 20]  # with empty and one-row partitions
FIGURES = ("value", "std", "epistemic_var", "aleatoric_var", "dof")

random = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "a": random.uniform(1, 2, ROWS),
        "b": random.uniform(1, 2, ROWS),
        "batch": list("pqrst") * 6,
    },
    index=np.arange(ROWS) * 10,
)
TRAINING = pd.DataFrame(random.uniform(0.9, 2.1, (60, 2)), columns=["a", "b"])
TARGETS = pd.DataFrame(
    {"u": TRAINING["a"] + 3, "v": TRAINING["a"] * TRAINING["b"]}
) + random.multivariate_normal([0, 0], [[0.01, 0.006], [0.006, 0.01]], 60)


def fitted(estimator, targets):
    return from_sklearn(estimator.fit(TRAINING, TARGETS[targets]), TRAINING, TARGETS[targets])


def formulas():
    per_row = {name: Normal(1, 0.01, per_row=True, kind="aleatoric") for name in ("p", "q")}
    earlier = Model(x=Normal([1.0, 2.0, 3.0], 0.01)).propagate()["x"].mean()
    return Model(
        "y = gain*measured*p + offset*q + earlier*b + (1 if switch > 0 else 2)",
        "z = measured**2*q/gain",
        Correlated(per_row, 0.6),
        measured=Normal("a", rel=0.013, kind="aleatoric", dof=12),
        gain=Uniform(1.98, 2.02, dof=5),
        offset=Normal("b", "0.01*a", per_row=False),
        switch=Normal(10, 0.1),
        earlier=earlier,
    )


def hybrid(*fits, **nodes):
    return Model(*fits, "y = u*v*gain", "z = u - v", gain=Normal(2, 0.01), **nodes)


def forest():
    return RandomForestRegressor(50, random_state=0)


MODELS = {
    "formulas": formulas,
    "least squares": lambda: hybrid(fitted(LinearRegression(), ["u", "v"])),
    "forest": lambda: hybrid(fitted(forest(), ["u", "v"]), a=Normal("a", 0.02)),
    "two fits": lambda: hybrid(fitted(LinearRegression(), "u"), fitted(forest(), "v")),
}


def split(data=DATA, cuts=CUTS):
    edges = [0, *sorted(cuts), len(data)]
    parts = [data.iloc[start:stop] for start, stop in itertools.pairwise(edges)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=data.iloc[:0])


def both(model, data=DATA, cuts=CUTS, check=False, **options):
    return [model.propagate(rows, check=check, **options) for rows in (split(data, cuts), data)]


def assert_same_budget(lazy, eager):
    # An input without influence may show the sensitivity zero, or none.
    tables = (budget.to_frame().sort_index().fillna({"sensitivity": 0}) for budget in (lazy, eager))
    pd.testing.assert_frame_equal(*tables, rtol=1e-9, atol=1e-14)


def assert_same(lazy, eager):
    for figure in FIGURES:
        assert getattr(lazy, figure) == approx(getattr(eager, figure), rel=1e-9), figure
    assert_same_budget(lazy.budget(), eager.budget())


@pytest.fixture(autouse=True)
def one_thread(request):
    if "client" in request.fixturenames:
        yield
    else:
        with dask.config.set(scheduler="synchronous"):
            yield


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_mean_has_its_closed_form():
    model = Model("y = c*x", c=Normal(2, 0.1), x=Normal("a", 0.01, kind="aleatoric"))
    mean = model.propagate(split())["y"].mean()
    assert mean.value == approx(2 * DATA["a"].mean())
    shares = {"c": (0.1 * DATA["a"].mean()) ** 2, "x": 0.02**2 / ROWS}
    assert mean.budget().variances == approx(shares)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, "batch"])
@pytest.mark.parametrize("name", MODELS)
def test_sums_and_budgets_equal_those_in_memory(name, groups):
    model = MODELS[name]()
    lazy, eager = both(model, groups=groups)
    assert_same(lazy["y"].mean(), eager["y"].mean())
    assert_same_budget(lazy["y"].budget(), eager["y"].budget())
    ratios = [
        Model("r = top/bottom", top=result["z"].sum(), bottom=result["y"].sum())
        for result in (lazy, eager)
    ]
    found, expected = (ratio.propagate(check=False)["r"] for ratio in ratios)
    assert found.budget().variances == approx(expected.budget().variances, rel=1e-8)
    # The mean keeps the sources that it shares with new rows.
    found, expected = (
        Model(model, "d = y - m", m=result["y"].mean()).propagate({"a": 1.5, "b": 1.2}, check=False)
        for result in (lazy, eager)
    )
    assert found["d"].budget().variances == approx(expected["d"].budget().variances, rel=1e-8)


@settings(derandomize=True, deadline=None, max_examples=5)
@given(st.lists(st.integers(0, ROWS), max_size=20))
def test_the_split_changes_nothing(cuts):
    lazy, eager = both(formulas(), cuts=cuts)
    assert_same(lazy["y"].sum(), eager["y"].sum())


def test_printed_budgets_are_those_in_memory():
    lazy, eager = both(formulas())
    assert str(lazy["z"].mean().budget()) == str(eager["z"].mean().budget())
    for by in ("source", "kind", {"rig": ["gain"]}, ["measured", "gain"]):
        assert str(lazy["z"].budget(by)) == str(eager["z"].budget(by))


def test_figures_by_row_are_dask_collections():
    frame, model = split(), formulas()
    lazy, eager = model.propagate(frame), model.propagate(DATA)
    pd.testing.assert_frame_equal(lazy.to_frame().compute(), eager.to_frame())
    y, expected = lazy["y"], eager["y"]
    pairs = [
        *((getattr(y, figure), getattr(expected, figure)) for figure in FIGURES),
        (y.interval(0.9, kind="epistemic")[1], expected.interval(0.9, kind="epistemic")[1]),
        (y.quantile(0.2), expected.quantile(0.2)),
        (y.probability(above=frame["a"] + 6), expected.probability(above=DATA["a"] + 6)),
        (y.sensitivity("gain"), expected.sensitivity("gain")),
        (lazy.corr("y", "z"), eager.corr("y", "z")),
    ]
    for series, values in pairs:
        assert series.compute().to_numpy() == approx(values)
    assert lazy["gain"].std == eager["gain"].std


def test_nothing_is_read_until_asked():
    def unreadable(part):
        raise OSError("The rows were read.")

    result = formulas().propagate(split().map_partitions(unreadable, meta=DATA.iloc[:0]))
    table, _, _ = result.to_frame(), result["y"].interval(), repr(result)
    with pytest.raises(OSError, match="were read"):
        table.compute()


def test_overlapping_selections_stay_correlated():
    frame, model = split(), formulas()
    differences = []
    for rows in (frame, DATA):
        result = model.propagate(rows)
        y = result["y"]
        means = {"high": y[rows["a"] > 1.4].mean(), "low": y[rows["a"] < 1.7].mean()}
        means |= {"again": result["y"][rows["a"] >= 1.4].mean(), "all": result["z"].mean()}
        differences.append(Model("d = 2*high - low - again + all", means).propagate()["d"])
    assert differences[0].budget().variances == approx(differences[1].budget().variances)


def test_sums_from_separate_propagations():
    model = Model("y = x", "z = x*b", x=Normal("a", 0.01))
    first, second, third = (model.propagate(split(cuts=[cut])) for cut in (3, 17, 9))
    same = Model("d = p - q", p=first["y"].mean(), q=second["y"].mean()).propagate()["d"]
    assert same.std == approx(0, abs=1e-15)
    with pytest.warns(SympropWarning, match="separate propagations"):
        Model("d = p - q", p=first["y"].mean(), q=third["z"].mean()).propagate()


BAD = DATA.assign(a=DATA["a"].mask(DATA.index.isin([0, 50, 60, 250]), -1.0))
LOGARITHM = Model("y = log(x)*c", x=Normal("a", 0.01), c=Normal(1, 0.01))


def test_bad_rows_spoil_a_mean_unless_left_out():
    with pytest.warns(DomainWarning):
        lazy, eager = (result["y"] for result in both(LOGARITHM, BAD))
    with pytest.warns(DomainWarning) as caught:
        assert not lazy.mean().valid
    assert caught[0].message.counts == {"y": (4, ROWS)}
    with pytest.warns(DomainWarning):
        assert_same(lazy[lazy.valid].mean(), eager[eager.valid].mean())
        assert_same_budget(lazy.budget(), eager.budget())


def test_a_table_warns_of_each_partition_as_it_is_computed():
    table = LOGARITHM.propagate(split(BAD)).to_frame()
    with pytest.warns(DomainWarning, match=" rows.*partition") as caught:
        table.compute(scheduler="threads")
    assert len(caught) == 3
    with pytest.warns(DomainWarning, match="3 of 10 rows"):
        LOGARITHM.propagate(split(BAD, [10])).to_frame().head(2)


def test_groups_may_be_a_series_of_categories():
    model, frame = fitted(LinearRegression(), "u"), split(DATA.astype({"batch": "category"}))
    lazy = model.propagate(frame, groups=frame["batch"])["u"].mean()
    assert lazy.budget().variances["u scatter"] == approx(model.sigma**2 / 5)


def test_rows_that_repeat_between_partitions_are_noticed():
    model, twice = fitted(LinearRegression(), "u"), pd.concat([DATA, DATA.iloc[:1]])
    with pytest.warns(FitWarning, match="same features"):
        model.propagate(split(twice))["u"].mean()
    model.propagate(split(twice), groups=False)["u"].mean()


def test_one_curved_row_is_noticed_in_a_mean():
    model = Model("y = (x - 1)**2", x=Normal("a", 0.001))
    with pytest.warns(NonlinearityWarning, match="partition 3"):
        model.propagate(split(DATA.assign(a=np.where(DATA.index == 50, 1.0, 2.0))))["y"].mean()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: LOGARITHM.propagate(split(), method="quadratic"), "only method='linear'"),
        (lambda: LOGARITHM.propagate(split(), method="montecarlo")["y"].mean(), "joint draws"),
        (lambda: LOGARITHM.propagate(split()).draws(10), "is lazy"),
        (lambda: LOGARITHM.propagate(split())["y"].probability_best(), "is lazy"),
        (lambda: LOGARITHM.propagate(split()).probability("y >"), "column 4"),
        (lambda: Model("y = a*w", w=np.ones(ROWS)).propagate(split()), "Make it a column"),
        (lambda: Model("y = aa").propagate(split()), "Did you mean 'a'"),
        (lambda: LOGARITHM.propagate(split(), groups=np.ones(ROWS)), "must name a column"),
        (lambda: LOGARITHM.propagate(split())["y"].cov(), "is lazy"),
        (lambda: LOGARITHM.propagate(split())["y"][3], "no positions"),
        (lambda: LOGARITHM.propagate(split())["y"].interval(95), "between 0 and 1"),
        (lambda: Model(LOGARITHM.propagate(split())), "Compose the models first"),
        (lambda: Model(y=LOGARITHM.propagate(split())["y"]), "Compose the models first"),
        (lambda: LOGARITHM.propagate(split(DATA.iloc[:0], []))["y"].mean(), "no rows"),
        (
            lambda: fitted(GaussianProcessRegressor(alpha=0.01), "u").propagate(split())["u"].sum(),
            "in memory",
        ),
    ],
)
def test_what_cannot_be_lazy_is_refused(action, message):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        with pytest.raises(SympropError, match=message):
            action()


def test_units_follow_rows_and_means():
    model = Model(T=Normal("a", 0.1, unit="degC"))
    lazy, eager = (result["T"] for result in both(model))
    assert lazy.unit == eager.unit
    assert lazy.to("degF").value.compute().to_numpy() == approx(DATA["a"] * 1.8 + 32)
    assert lazy.to("degF").mean().std == approx(0.18 / ROWS**0.5)
    assert lazy.to("K").sum().value == approx(DATA["a"].sum() + 273.15 * ROWS)
    assert str(lazy.to("degF").budget()) == str(eager.to("degF").budget())
    with pytest.raises(SympropError, match="zero point"):
        lazy.sum()


def test_a_mean_outlives_its_frame():
    mean = MODELS["least squares"]().propagate(split())["y"].mean()
    assert_same(pickle.loads(pickle.dumps(mean)), mean)


@pytest.mark.slow
def test_two_worker_processes_give_the_result_in_memory(client):
    lazy, eager = both(MODELS["two fits"](), groups="batch")
    assert_same(lazy["y"].mean(), eager["y"].mean())
    assert_same_budget(lazy["z"].budget(), eager["z"].budget())
    pd.testing.assert_frame_equal(lazy.to_frame().compute(), eager.to_frame())


@pytest.mark.slow
def test_each_worker_receives_the_model_once(client):
    class Identity:
        """Tells apart the processes, and the copies of itself in each."""

        def __call__(self, a):
            return np.full(len(a), vars(self).setdefault("mark", os.getpid() + np.random.rand()))

    marks = Model(y=Function(Identity(), "a")).propagate(split(cuts=range(ROWS)))["y"].value
    distinct = set(marks.compute())
    processes = {int(mark) for mark in distinct}
    assert len(distinct) == len(processes) and os.getpid() not in processes


def test_warnings_from_workers_arrive(client, tmp_path):
    table = LOGARITHM.propagate(split(BAD)).to_frame()
    for action in (table.compute, lambda: table.to_parquet(tmp_path)):
        with pytest.warns(DomainWarning, match="rows of 'y'") as caught:
            action()
        assert len(caught) == 3
    far = DATA.assign(a=DATA["a"].mask(DATA.index.isin([0, 50, 250]), 40.0))
    with pytest.warns(ExtrapolationWarning, match="3 of 30 rows") as caught:
        fitted(LinearRegression(), "u").propagate(split(far))["u"].mean()
    assert len(caught) == 1


def test_joint_errors_that_a_sum_cannot_keep_are_reported():
    u, v = (fitted(LinearRegression(), name) for name in "uv")
    rows = dd.from_pandas(TRAINING, npartitions=2)
    apart = {"p": u.propagate(rows)["u"].mean(), "q": v.propagate(rows)["v"].mean()}
    together = Model(u, v).propagate(rows)
    point = v.propagate({"a": 1.5, "b": 1.5})["v"]
    for nodes in (apart, {"p": together["u"].mean(), "q": point}):
        with pytest.warns(FitWarning, match="correlation between their errors is lost"):
            Model("d = p - q", nodes).propagate()
    Model("d = p - q", p=together["u"].mean(), q=together["v"].mean()).propagate()
    Model("d = p - q", p=apart["p"], q=point).propagate()


@pytest.mark.parametrize("how", ["mean", "sum"])
def test_curvature_that_does_not_average_out_is_noticed(how):
    # The bias is u² = 0.01 in each row, against 0.3/√20000 = 0.002 for the mean.
    data = pd.DataFrame({"r": np.linspace(1, 2, 20_000)})
    model, frame = Model("y = x**2", x=Normal("r", 0.1)), split(data, [100, 9000])
    with pytest.warns(NonlinearityWarning, match=r"off by 4\.\d standard deviations"):
        getattr(model.propagate(frame, method="linear")["y"], how)()
    found = getattr(model.propagate(frame)["y"], how)()
    assert found.value == pytest.approx(getattr(data["r"] ** 2 + 0.01, how)())


def test_a_sum_that_meets_its_own_rows_in_memory_is_reported():
    lazy, eager = (result["y"].mean() for result in both(LOGARITHM))
    with pytest.warns(SympropWarning, match="same rows in memory"):
        Model("d = p - q", p=lazy, q=eager).propagate()
    others = LOGARITHM.propagate(DATA[["a"]] + 1)["y"].mean()
    Model("d = p - q", p=lazy, q=others).propagate()


@pytest.mark.parametrize("method", ["auto", "montecarlo"])
def test_rows_are_drawn_partition_by_partition(method):
    # Under "auto" the first partition is narrow enough to stay at first order.
    data = DATA.assign(u=np.where(np.arange(ROWS) < 12, 0.001, 0.4))
    model = Model("y = exp(x)*c", x=Normal("a", "u"), c=LogNormal(1, 0.002))
    result = model.propagate(split(data, [12, 12]), method=method, samples=4096, seed=3)
    sigma = np.hypot(data["u"], 0.002).to_numpy()
    peer = stats.lognorm(sigma, scale=np.exp(data["a"]))
    table = result.to_frame(level=0.9).compute()
    assert approx(np.array(peer.interval(0.9)), rel=2e-3) == table[["y_low", "y_high"]].to_numpy().T
    chances = result.probability("y > 4 and y < 6").compute()
    assert chances.to_numpy() == approx(peer.cdf(6) - peer.cdf(4), abs=1e-3)
    variances = result["y"].budget().variances
    assert list(variances) == ["x", "c", "interactions"]
    assert sum(variances.values()) == approx(peer.var().mean(), rel=0.01)


@pytest.mark.parametrize(
    ("formula", "own", "shared", "mean", "variance"),
    [
        # For rows at 0 ± own, and g = 0 ± shared: the moments of normal and log-normal variables.
        ("exp(x) + 0*g", 0.5, 0, np.exp(0.125), np.exp(0.25) * np.expm1(0.25) / 900),
        ("x**2 + 0*g", 2, 0, 4, 2 * 2**4 / 900),
        ("exp(g) + x", 0.1, 0.5, np.exp(0.125), np.exp(0.25) * np.expm1(0.25) + 0.01 / 900),
        ("(1 + g)*x**2", 1, 0.1, 1, 0.01 + 1.01 * 2 / 900),
    ],
)
def test_a_mean_that_fails_the_check_has_its_true_variance(formula, own, shared, mean, variance):
    model = Model(f"y = {formula}", x=Normal("x", own), g=Normal(0, shared))
    found = model.propagate(dd.from_dict({"x": np.zeros(900)}, npartitions=3))["y"].mean()
    assert found.std == pytest.approx(variance**0.5, rel=0.05)
    assert found.value == pytest.approx(mean, abs=0.25 * variance**0.5)
