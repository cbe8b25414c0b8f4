import contextlib
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from symprop import (
    Arcsine,
    Correlated,
    Distribution,
    DomainWarning,
    LogNormal,
    Model,
    Normal,
    Readings,
    StudentT,
    SympropError,
    Triangular,
    Uniform,
)
from tests.shorthand import close, estimate, figures


def moments(frozen):
    return frozen.mean(), frozen.std()


# The class, its parameters, and the value and standard uncertainty at first order.
PARAMETRIC = [
    (Normal, (2, 0.5), (2, 0.5)),
    (Uniform, (1, 4), moments(stats.uniform(1, 3))),
    (Arcsine, (1, 4), moments(stats.arcsine(1, 3))),
    (Triangular, (1, 2, 5), moments(stats.triang(0.25, 1, 4))),
    (lambda median, **options: LogNormal(median, 0.1, **options), (3,), (3, 0.3)),
    (lambda loc, scale, dof=3, **options: StudentT(loc, scale, dof, **options), (2, 0.5), (2, 0.5)),
]
EVERY = [
    *PARAMETRIC,
    (Readings, ([1, 2, 6],), (3, stats.sem([1, 2, 6]))),
    (Distribution, (stats.gamma(4, scale=2),), (8, 4)),
]


@pytest.mark.parametrize(("make", "parameters", "expected"), EVERY)
def test_value_uncertainty_kind_and_dof(make, parameters, expected):
    value, std = expected
    x = estimate("x", x=make(*parameters))
    assert (x.value, x.epistemic_var, x.aleatoric_var) == close((value, std**2, 0))
    x = estimate("x", x=make(*parameters, kind="aleatoric", dof=7))
    assert (x.value, x.epistemic_var, x.aleatoric_var, x.dof) == close((value, 0, std**2, 7))


@pytest.mark.parametrize(("make", "parameters", "expected"), EVERY)
@pytest.mark.parametrize(("per_row", "copies"), [(None, 1), (False, 1), (True, 6)])
def test_a_scalar_is_shared_unless_per_row(make, parameters, expected, per_row, copies):
    data = {"a": np.zeros((2, 1)), "b": np.zeros(3)}
    y = estimate("x + a + b", data, x=make(*parameters, per_row=per_row))
    assert y.mean().std == close(expected[1] / math.sqrt(copies))


@pytest.mark.parametrize(("make", "parameters", "expected"), PARAMETRIC)
@pytest.mark.parametrize("as_formula", [False, True])
@pytest.mark.parametrize("per_row", [None, False])
def test_an_array_is_independent_unless_told(make, parameters, expected, as_formula, per_row):
    scales = np.array([1.0, 10.0])
    scaled = [f"{value}*s" if as_formula else value * scales for value in parameters]
    x = estimate("x", {"s": scales}, x=make(*scaled, per_row=per_row))
    assert list(x.value) == close(list(expected[0] * scales))
    cov = np.outer(scales, scales) * expected[1] ** 2 * (np.eye(2) if per_row is None else 1)
    np.testing.assert_allclose(x.cov(), cov, rtol=1e-12)


@pytest.mark.parametrize(("make", "parameters", "expected"), PARAMETRIC)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_any_scale_will_do(make, parameters, expected, scale):
    x = estimate("x", x=make(*(value * scale for value in parameters)))
    assert figures(x) == close(tuple(figure * scale for figure in expected))


@pytest.mark.parametrize(("make", "parameters", "expected"), PARAMETRIC)
def test_uncertain_parameters_keep_their_own_source(make, parameters, expected):
    x = make(*(f"{value}*s" for value in parameters), kind="aleatoric")
    budget = estimate("x", x=x, s=Normal(1, 0.1)).budget()
    assert budget.variances == close({"x": expected[1] ** 2, "s": (0.1 * expected[0]) ** 2})


@pytest.mark.parametrize(("make", "parameters", "expected"), EVERY)
def test_a_reloaded_input_is_the_same_definition(make, parameters, expected):
    model = Model(x=make(*parameters))
    both = Model(model, pickle.loads(pickle.dumps(model)))
    assert figures(both.propagate(check=False)["x"]) == close(expected)


def test_a_node_that_names_itself_means_the_column():
    y = estimate("2*T", {"T": [100, 200]}, T=Normal("T", "0.1 + 0.002*T"))
    assert list(y.std) == close([0.6, 1.0])


def test_default_degrees_of_freedom():
    inputs = [Normal(0, 1), StudentT(0, 1, 2.5), Readings([1, 2, 6])]
    assert [estimate("x", x=x).dof for x in inputs] == [math.inf, 2.5, 2]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (Normal(1), "standard deviation is missing. Give std or rel"),
        (Normal(1, 0.1, rel=0.1), "both std and rel"),
        (Normal(1, rel=-0.1), r"rel is negative \(-0.1\)"),
        (Normal(1, math.inf), "std is missing or not finite"),
        (Normal(1, 1, kind="random"), "kind='random'.*'aleatoric'"),
        (Normal(1, 1, dof=0), "dof=0 must be a positive"),
        (Normal(1, 1, per_row="yes"), "per_row='yes'"),
        (Uniform(2, 1), "low <= high"),
        (Triangular(0, 3, 2), "low <= mode <= high"),
        (LogNormal(-1, 0.1), "median must be positive"),
        (StudentT(0, -1, 3), "scale is negative"),
        (Readings([1]), "two or more readings"),
        (Readings([1, math.nan, 2]), "none missing"),
        (Distribution(stats.cauchy()), "no finite mean"),
        (Normal(1, "1 - 2"), "must not be negative"),
    ],
)
def test_a_bad_input_is_named(x, message):
    with pytest.raises(SympropError, match=f"'x'.*{message}"):
        Model(x=x).propagate()


@pytest.mark.parametrize(
    "x", [Uniform([0, 2], 1), Triangular(0, [0.5, 2], 1), LogNormal([1, -1], 0.1)], ids=repr
)
def test_a_bad_element_spoils_its_row(x):
    with pytest.warns(DomainWarning, match="In 'x', row 1"):
        assert list(estimate("x", x=x).valid) == [True, False]


COV = np.array([[4.0, -1.0, 0.0], [-1.0, 1.0, 0.0], [0.0, 0.0, 0.0]])


def covariance(group, names="abc"):
    result = Model(group).propagate(check=False)
    return np.array([[result.cov(a, b) for b in names] for a in names])


def test_a_covariance_matrix_comes_back_even_with_an_exact_member():
    np.testing.assert_allclose(covariance(Correlated.from_cov(dict.fromkeys("abc", 1), COV)), COV)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COV, index=list("abc"), columns=list("abc"))[::-1],
        pd.DataFrame(COV, columns=list("abc")),
        pl.DataFrame(COV, schema=list("abc")),
    ],
)
def test_a_labelled_matrix_is_read_by_its_labels(frame):
    np.testing.assert_allclose(covariance(Correlated.from_cov(dict.fromkeys("cab", 1), frame)), COV)


def test_readings_give_the_covariance_of_their_means():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 3)), columns=list("abc"))
    np.testing.assert_allclose(covariance(Correlated.from_readings(frame)), frame.cov() / 6)


@pytest.mark.parametrize(("per_row", "between_rows"), [(None, 0), (True, 0), (False, 1)])
def test_array_members_are_correlated_row_by_row(per_row, between_rows):
    options = {"kind": "aleatoric", "dof": 4, "per_row": per_row}
    members = {"a": Normal([1, 2], 1, **options), "b": Uniform([0, 0], 12**0.5, **options)}
    y = Model("y = a + 2*b", Correlated(members, np.array(0.5), "pair")).propagate(check=False)["y"]
    np.testing.assert_allclose(y.cov(), 7 * np.array([[1, between_rows], [between_rows, 1]]))
    assert [*y.aleatoric_var, *y.dof] == close([7, 7, 4, 4])
    assert list(y.budget().shares) == ["pair"]


def pair(b, corr=0.5, **options):
    return Model(Correlated({"a": Normal([1, 2], 1), "b": b}, corr, **options))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pair(3), "'b' is 3. It must be a distribution"),
        (lambda: pair(Normal("t", 1)), "'b'.*numbers or arrays"),
        (lambda: pair(Normal(0, 1, kind="aleatoric")), "share one kind"),
        (lambda: pair(Normal(0, 1, dof=3)), "share one dof"),
        (lambda: pair(Normal(0, -1)), "'b'.*negative"),
        (lambda: pair(Normal(0, 1)), "'b' has fewer elements"),
        (lambda: pair(Normal([1, 2, 3], 1)), "do not broadcast"),
        (lambda: pair(Normal(0, 1), np.eye(3)), "2 by 2 matrix"),
        (lambda: pair(Normal(0, 1), math.nan), "finite numbers"),
        (lambda: pair(Normal(0, 1), [[4, 1], [1, 1]]), "must be 1.*from_cov"),
        (lambda: pair(Normal(0, 1), pd.DataFrame(np.eye(2), ["b", "c"])), "labelled 'b', 'c'"),
        (lambda: pair(Normal(0, 1), name=3), "name must be text"),
        (lambda: Correlated.from_cov({"a": 0, "b": 0}, [[-1, 0], [0, 1]]), "variance of 'a' is -1"),
        (lambda: Correlated.from_readings({"a": [1, 2], "b": [1, 2, 3]}), "equal counts"),
        (
            lambda: Correlated.from_readings(
                {"a": pd.Series([1, 2]), "b": pd.Series([1, 2])[::-1]}
            ),
            "indexes of 'b' and of 'a' differ",
        ),
    ],
)
def test_a_bad_group_is_named(mistake, message):
    with pytest.raises(SympropError, match=message):
        mistake()


@pytest.mark.skipif(not hasattr(stats, "truncate"), reason="needs SciPy 1.15")
def test_scipys_newer_normal_keeps_its_parameters():
    def quartile(model):
        return model.propagate(method="montecarlo", samples=20_000)["x"].quantile(0.25)

    normal = stats.Normal(mu=1, sigma=2)
    pickled = pickle.loads(pickle.dumps(Model(x=Distribution(normal))))
    assert quartile(pickled) == pytest.approx(normal.icdf(0.25), abs=0.08)
    cut = stats.truncate(normal, 0, 9)
    assert quartile(Model(x=Distribution(cut))) == pytest.approx(cut.icdf(0.25), abs=0.05)
    # It is refused for as long as SciPy restores it wrongly.
    with contextlib.suppress(SympropError):
        pickled = pickle.loads(pickle.dumps(Model(x=Distribution(cut))))
        assert quartile(pickled) == pytest.approx(cut.icdf(0.25), abs=0.05)


def test_a_large_correlated_group_matches_the_matrix_product():
    generator = np.random.default_rng(0)
    root = generator.normal(size=(60, 90)) / 1000
    values, cov = 1 + generator.random(60), root @ root.T
    group = Correlated.from_cov({f"x{place}": value for place, value in enumerate(values)}, cov)
    squares = " + ".join(f"x{place}**2" for place in range(60))
    y = Model(f"y = c*({squares})", group).propagate({"c": [1, 3]})["y"]
    assert y.var == pytest.approx(np.array([4, 36]) * (values @ cov @ values))
