"""A loaded model is the saved one: the same numbers, texts and sources."""

import datetime
import json

import numpy as np
import pandas as pd
import pint
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import symprop as sp
from symprop.storage import load
from tests.storage import models
from tests.storage.editing import VERSION_1, members_of
from tests.storage.models import KINDS, adapted, numbers, quietly, rows_for, texts


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.symprop"

    def through_a_file(model):
        model.save(path)
        return load(path)

    return through_a_file


def difference(a, b, name):
    """One model's output minus the other's, from separate propagations."""
    first, second = (model.propagate(rows_for(model), check=False)[name] for model in (a, b))
    return sp.Model("d = first - second", first=first, second=second).propagate(check=False)["d"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_keeps_its_numbers_texts_and_sources(kind, reloaded):
    model = quietly(KINDS[kind])
    loaded = reloaded(model)
    assert type(loaded) is type(model)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    np.testing.assert_equal(numbers(loaded), numbers(model))
    assert texts(loaded) == texts(model)
    gap = quietly(difference, model, loaded, model.outputs[0])
    assert np.all(gap.value == 0)
    # Two copies of a sum over rows are added up apart, and so cancel only to rounding.
    assert np.all(gap.std <= (1e-15 if kind == "estimates" else 0))


@pytest.mark.parametrize("kind", KINDS)
def test_saving_a_loaded_model_gives_the_same_bytes(kind, tmp_path):
    load(VERSION_1 / f"{kind}.symprop").save(tmp_path / "first")
    load(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("kind", ["distributions", "correlated", "curve", "forest"])
def test_a_model_joins_its_loaded_self(kind, reloaded):
    model = KINDS[kind]()
    np.testing.assert_equal(numbers(sp.Model(model, reloaded(model))), numbers(sp.Model(model)))


@pytest.mark.parametrize("first", [lambda: adapted(LinearRegression()), models.forest])
def test_fits_that_were_saved_apart_still_have_joint_errors(first, reloaded):
    y, z = first(), adapted(LinearRegression(), "z")
    expected = numbers(sp.Model("d = y - z", y, z))
    for parts in ((reloaded(y), reloaded(z)), (y, reloaded(z))):
        np.testing.assert_equal(numbers(sp.Model("d = y - z", *parts)), expected)
    apart = np.hypot(numbers(y)["y std"], numbers(z)["z std"])
    assert np.all(expected["d std"] < 0.99 * apart)


def test_saved_parameters_stay_correlated_with_their_fit(reloaded):
    fitted = adapted(LinearRegression())
    line = reloaded(sp.Model("line = y_intercept + y_a*a + y_b*b", fitted.parameters))
    both = sp.Model("d = y - line", line, reloaded(fitted).with_scatter(std=0))
    assert np.all(both.propagate(rows_for(both))["d"].std < 1e-13)


def test_outputs_of_one_estimator_share_it_and_equal_arrays_are_stored_once(tmp_path):
    models.forest_of_two().save(tmp_path / "forest")
    members = members_of(tmp_path / "forest")
    assert len(set(members.values())) == len(members)
    types = [record["type"] for record in json.loads(members["model.json"])["records"]]
    assert (types.count("fitted node"), types.count("forest")) == (2, 1)


def test_the_compiled_walk_takes_a_loaded_forest(reloaded, monkeypatch):
    loaded = reloaded(models.forest())
    expected = numbers(loaded)
    monkeypatch.setattr("symprop.adapters.means.trees.COMPILE_FROM", 0)
    for name, values in numbers(loaded).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-10)


def test_a_long_chain_of_terms_needs_no_recursion(reloaded):
    chain = sp.Model({f"x{n + 1}": f"x{n} + 1" for n in range(2000)}, x0=sp.Normal(0, 0.5))
    model = sp.Model("y = 2*e", e=chain.propagate(check=False)["x2000"])
    estimate = reloaded(model).propagate(check=False)["y"]
    assert (estimate.value, estimate.std) == (4000, 1)


def test_pint_units_and_quantities_survive(reloaded):
    units = pint.UnitRegistry()
    model = sp.Model("v = s/t", s=sp.Normal(3, 0.3, unit=units.km), t=2 * units.minute)
    speed = reloaded(model).propagate()["v"].to("m/s")
    assert (speed.value, speed.std) == pytest.approx((25, 2.5))


@pytest.mark.parametrize(
    "frozen",
    [
        stats.beta(2, 3, 1, 4),
        stats.truncnorm(-1, np.inf, loc=2),
        stats.binom(10, 0.3),
        stats.Normal(),
        stats.Normal(mu=1, sigma=2),
    ],
)
def test_a_scipy_distribution_keeps_its_shape(frozen, reloaded):
    model = sp.Model("y = 2*x", x=sp.Distribution(frozen))
    drawn = [
        quietly(one.propagate, method="montecarlo", samples=1000)["y"]
        for one in (model, reloaded(model))
    ]
    assert quietly(drawn[0].interval, 0.8) == quietly(drawn[1].interval, 0.8)


LABELS = [
    pd.Index([3, 1, 2], name="id"),
    pd.Index([0.5, np.nan, np.inf]),
    pd.Index(["a", None, "c"]),
    pd.Index([True, False, "mixed"]),
    pd.CategoricalIndex(["a", "b", "a"]),
    pd.date_range("2020-03-28", periods=3),
    pd.date_range("2020-03-28", periods=3, tz="Europe/Paris", unit="ns"),
    pd.date_range("2020-03-28", periods=3, tz=datetime.timezone(datetime.timedelta(hours=2))),
    pd.period_range("2020-01", periods=3, freq="M"),
    pd.timedelta_range("1s", periods=3),
    pd.interval_range(0, 3),
    pd.MultiIndex.from_product([["a"], [1, 2, 3]], names=["site", None]),
]


@pytest.mark.parametrize("index", LABELS, ids=lambda index: str(index.dtype))
def test_row_labels_still_guard_the_alignment(index, reloaded):
    model = reloaded(sp.Model("y = x*c", c=pd.Series([1.0, 2, 3], index=index)))
    assert model.propagate({"x": pd.Series([2.0] * 3, index=index)})["y"].value.tolist() == [
        2,
        4,
        6,
    ]
    with pytest.raises(sp.SympropError, match="indexes"):
        model.propagate({"x": pd.Series([2.0] * 3, index=index[::-1].insert(0, index[1])[:3])})


@pytest.mark.parametrize(
    "levels",
    [[True, False], [0.5, 2.0], [3, -1], ["α", "two\nlines"]],
)
def test_categories_of_any_type_survive(levels, reloaded):
    X = pd.DataFrame({"level": levels * 20}, index=models.training()[0].index)
    fitted = adapted(make_pipeline(OneHotEncoder(drop="first"), LinearRegression()), X=X)
    before, after = (one.propagate(X[:2])["y"].value for one in (fitted, reloaded(fitted)))
    assert before.tolist() == after.tolist()


NAMES = ["x", "µ", "flow rate", "a`b", "if", "<b>\"'\\"]
SIZES = st.floats(1e-3, 1e3)
SETTINGS = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["epistemic", "aleatoric"]),
        "dof": st.floats(3, 50),
        "per_row": st.sampled_from([None, True, False]),
    }
)


@st.composite
def leaves(draw):
    centre = draw(SIZES | st.lists(SIZES, min_size=3, max_size=3).map(np.array))
    width, options = draw(SIZES), draw(SETTINGS)
    return draw(
        st.sampled_from(
            [
                centre,
                sp.Normal(centre, width, **options),
                sp.Normal(centre, rel=width / (1 + width), **options),
                sp.Uniform(centre, centre + width, **options),
                sp.Arcsine(centre, centre + width, **options),
                sp.Triangular(centre, centre + width, centre + 3 * width, **options),
                sp.LogNormal(centre, 0.1, **options),
                sp.StudentT(centre, width, **options),
            ]
        )
    )


def _formulas(parts):
    return st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from("+-*"), parts),
        st.builds("{}({})".format, st.sampled_from(["sin", "tanh", "abs", "-", "atan"]), parts),
        st.builds("max({}, {}, {})".format, parts, parts, parts),
        st.builds("({} if {} < p and not q > 2 else ({})**2/7)".format, parts, parts, parts),
    )


ATOMS = st.sampled_from(["`" + name.replace("`", "``") + "`" for name in [*NAMES, "p", "q"]])
FORMULAS = st.recursive(ATOMS | SIZES.map(repr) | st.just("pi"), _formulas, max_leaves=8)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(FORMULAS, st.fixed_dictionaries(dict.fromkeys(NAMES, leaves())), st.floats(-1, 1))
def test_random_models_survive(reloaded, formula, nodes, corr):
    pair = sp.Correlated({"p": sp.Normal(1, 0.1), "q": sp.Normal(2, 0.3)}, corr)
    model = sp.Model(nodes, pair, y=f"p*q + {formula}")
    imported = sp.Model("z = 2*e", e=quietly(model.propagate, check=False)["y"])
    for one, name in ((model, "y"), (imported, "z")):
        loaded = reloaded(one)
        assert repr(loaded) == repr(one)
        np.testing.assert_equal(numbers(loaded), numbers(one))
        gap = quietly(difference, one, loaded, name)
        assert np.all(gap.value == 0) and np.all(gap.std == 0)
