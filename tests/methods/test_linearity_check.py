import numpy as np
import pytest
from scipy import stats
from scipy.interpolate import interp1d

from symprop import (
    Correlated,
    Function,
    Model,
    NonlinearityWarning,
    Normal,
    Readings,
    StudentT,
    Uniform,
    fit,
)
from symprop.errors import collected_warnings
from symprop.methods.base import student_quantile
from tests.benchmarks.linearity import score
from tests.shorthand import needs


@pytest.mark.slow
def test_it_tells_wrong_random_graphs_from_right_ones():
    wrong, right = score(graphs=150, draws=50_000)
    assert min(len(wrong), len(right)) >= 30
    assert np.mean([one.warned for one in wrong.values()]) >= 0.98
    assert np.mean([one.warned for one in right.values()]) <= 0.02


def test_exp_warns_from_an_uncertainty_near_an_eighth():
    assert quiet("exp(x)", x=Normal(0, 0.11))
    with pytest.warns(NonlinearityWarning, match=r"off by 0\.(29|3) standard deviations"):
        Model("y = exp(x)", x=Normal(0, 0.14)).propagate(method="linear")


def test_one_warning_names_the_node_and_the_source_at_fault():
    model = Model(
        "rate = A*exp(-Ea/(8.314*T)); amount = rate*t; twice = 2*rate",
        A=Normal(1e13, rel=0.01),
        Ea=Normal(50e3, 1500),
        T=Normal(300, 0.1),
        t=Normal(60, 0.1),
    )
    with pytest.warns(
        NonlinearityWarning, match="cause is 'rate', over the range of 'Ea'."
    ) as seen:
        result = model.propagate(method="linear")
    assert len(seen) == 1
    assert seen[0].filename == __file__
    assert "'twice'" in str(seen[0].message)
    assert result["rate"].method == "linear"  # and no second warning for the same cause
    assert model.propagate(check=False)["amount"].std == result["amount"].std


def test_a_node_outside_the_outputs_is_checked_when_read():
    result = Model("k = exp(x); y = log(k)", x=Normal(0, 1)).propagate(method="linear")
    with pytest.warns(NonlinearityWarning, match="'k'"):
        result["k"]
    auto = Model("k = exp(x); y = log(k)", x=Normal(0, 0.5)).propagate(method="auto")
    assert (auto["y"].method, auto["k"].method) == ("linear", "montecarlo")


@pytest.mark.parametrize("engine", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("formula", "at"),
    [
        ("(x - 20)**2", 20),
        ("x*(40 - x)", 20),
        ("x + (x - 20)*c*1e4*exp(-(x - 20)**2)", 20),
        ("abs(x - 20) + 0.1*x", 20.01),
        ("x + (10 if x > 20 else 0)", 19.9),
        ("x/10 + floor(x/20)", 20.05),
        ("sqrt(abs(x - 20)) + x", 20.02),
        ("x + 1/(x - 20)", 20.2),
    ],
)
def test_one_bad_row_in_a_large_batch_is_found(formula, at, engine):
    x = np.random.default_rng(0).permutation(np.r_[np.linspace(3, 15, 10_000), 25:37:10_000j])
    model = Model(y=formula, x=Normal("x", 0.05), c=Normal(0, 0.01))
    model.propagate({"x": x}, outputs="y", engine=engine, method="linear")
    x[7777] = at
    with pytest.warns(NonlinearityWarning, match="in row 7777"):
        model.propagate({"x": x}, outputs="y", engine=engine, method="linear")


def test_a_stationary_row_of_a_function_is_found():
    x = np.r_[np.linspace(-9, -3, 500), 0, np.linspace(3, 9, 500)]
    model = Model(y=Function(np.square, "x"), x=Normal("x", 0.05))
    with pytest.warns(NonlinearityWarning, match="in row 500"):
        model.propagate({"x": x}, method="linear")


def test_a_rare_but_large_step_is_found():
    with pytest.warns(NonlinearityWarning, match="standard deviation"):
        Model("y = x + (1000 if x > 4 else 0)", x=Normal(0, 1)).propagate(method="linear")


def test_curvature_that_a_mean_does_not_average_out_is_found():
    model = Model("y = x**2", x=Normal("x", 0.1, kind="aleatoric"))
    y = model.propagate({"x": np.linspace(2, 3, 20_000)}, method="linear")["y"]
    y[:20].mean()
    with pytest.warns(NonlinearityWarning, match=r"'mean\(y\)'"):
        y.mean()  # 0.01 too low, with an uncertainty of 0.0036


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        ("3*x + 1", Uniform(-100, 100)),
        ("exp(x/50)", StudentT(0, 1, 1)),
        ("x*x", Readings([10.0, 10.1])),
        ("sin(x)**2 + cos(x)**2", Normal(1, 0.1)),
        ("x*7/7 - x", Normal(0.3, 0.1)),
        ("x + 1e9", Normal(0, 1e-9)),
        ("abs(x)", Normal(1, 0.1)),
        ("sqrt(x)", Uniform(5, 6)),
        ("log(x) if x > 0 else -x", Normal(-4, 0.1)),
        ("x + 1e-4*sin(50*x)/50", Normal(0, 1)),
    ],
)
def test_it_stays_quiet_on_ordinary_problems(formula, x):
    assert quiet(formula, x=x)
    if not isinstance(x, Uniform):  # "auto" also minds the shape
        assert Model(y=formula, x=x).propagate(method="auto")["y"].method == "linear"


def test_a_function_that_raises_outside_its_table_is_probed_safely():
    table = Function(interp1d([0, 10], [0, 20]), "x")
    assert Model(y=table, x=Normal(9, 0.25)).propagate(method="linear")["y"].std == pytest.approx(
        0.5
    )
    with pytest.warns(NonlinearityWarning, match="outside the domain"):
        Model(y=table, x=Normal(9.9, 0.25)).propagate(method="linear")


@needs("scipy", "1.17", "its own quantiles of t have only ten digits")
def test_many_degrees_of_freedom_at_once_give_scipys_quantiles():
    dof = np.r_[np.geomspace(1, 1e6, 3000), np.inf]
    for probability in (0.0005, 0.025, 0.9):
        found = student_quantile(dof, np.asarray(probability))
        assert found == pytest.approx(stats.t.ppf(probability, dof), rel=1e-11)


def quiet(formula, **nodes):
    with collected_warnings() as found:
        Model(y=formula, **nodes).propagate(method="linear")
    return not found


@pytest.fixture
def gained():
    """Rows whose error is nearly all one shared gain."""
    model = Model("y = gain*x", gain=Normal(1, 0.15), x=Normal("x", 0.001))
    return model.propagate({"x": np.linspace(1, 2, 300)}, method="linear")["y"]


def test_an_error_that_cancels_between_sums_raises_no_alarm(gained):
    assert quiet("a/b", a=gained[:100].sum(), b=gained.sum())
    assert quiet("a/b", a=gained, b=gained.mean())
    assert quiet("exp(3*(a - b))", a=gained[:150].mean(), b=gained[1:151].mean())


def test_an_error_that_adds_up_between_sums_is_found(gained):
    halves = {"a": gained[::2].mean(), "b": gained[1::2].mean()}
    assert not quiet("exp(0.35*(a + b))", **halves)  # 0.16 in the exponent, not 0.11


def test_a_fits_error_cancels_between_nearby_rows():
    line = fit("v = a + b*t", {"t": [0, 1, 2, 3, 4], "v": [0, 2, 1, 4, 3]}, {"a": 0, "b": 1})
    v = line.with_scatter(std=0).propagate({"t": [2.0, 2.01]}, method="linear")["v"]
    assert quiet("exp(p - q)", p=v[0], q=v[1])
    assert not quiet("exp(p + q)", p=v[0], q=v[1])
    Model("d = p - q", p=v[0], q=v[1]).propagate(method="quadratic")


def test_selections_may_meet_in_some_rows_only():
    x = Model(x=Normal([0.0, 50, 60], [0.5, 0.01, 0.01])).propagate(method="linear")["x"]
    assert quiet("exp(p - q)", p=x, q=x[[0, 2, 1]])
    assert not quiet("exp(p - q)", p=x, q=x[[1, 2, 0]])


@pytest.mark.parametrize("formula", ["exp(s)", "s**3"])
def test_a_shared_error_that_only_the_mean_shows_is_found(formula):
    model = Model(f"y = {formula} + x", s=Normal(0, 0.3), x=Normal("x", 5))
    y = model.propagate({"x": np.zeros(50_000)}, method="linear")["y"]
    with pytest.warns(NonlinearityWarning, match=r"'mean\(y\)'.*range of 's'"):
        y.mean()


def test_an_event_that_never_happens_does_not_decide():
    model = Model("y = x + (1e9 if x > 5.8 else 0)", x=Normal(0, 1))
    assert model.propagate(method="auto")["y"].method == "linear"


def test_the_member_of_a_group_that_is_at_fault_is_named():
    pair = Correlated({"a": Normal(0, 0.01), "b": Normal(0, 1)}, 0.3, name="fit")
    with pytest.warns(NonlinearityWarning, match=r"'fit \(mostly b\)'"):
        Model("y = exp(a + b)", pair).propagate(method="linear")
