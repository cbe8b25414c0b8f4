import pickle

import networkx as nx
import numpy as np
import pytest
import sympy

from symprop import Correlated, Function, Model, Normal, SympropError
from tests.shorthand import close, estimate, figures


@pytest.fixture
def model():
    return Model("y = a*x + z; z = 2*b", a=Normal(3, 0.1), b=Normal(1, 0.2, kind="aleatoric"))


def test_inputs_are_undefined_and_outputs_unused(model):
    assert (model.inputs, model.outputs) == (("x",), ("y",))
    assert Model(model, x=Normal("x", 1), w="z").inputs == ("x",)
    assert Model(model, x=1, w="z").outputs == ("y", "w")


def test_parts_of_every_kind_compose_in_any_order():
    graph = nx.DiGraph()
    graph.add_node("g", definition="2*a")
    parts = [
        "y = g + s + m + r + b",
        sympy.Eq(sympy.Symbol("s"), 3 * sympy.Symbol("a")),
        {"m": "4*a"},
        graph,
        Model(r=Normal(5, 2)).propagate(),
        Model(Correlated({"a": Normal(1, 0.1), "b": Normal(0, 1)}, 0.5)),
    ]
    for order in (parts, parts[::-1]):
        assert figures(Model(*order).propagate()["y"]) == close((14, (0.81 + 1 + 0.9 + 4) ** 0.5))


def test_the_graph_gives_the_same_model_and_is_a_copy(model):
    graph = model.graph
    assert set(graph.edges) == {("a", "y"), ("x", "y"), ("z", "y"), ("b", "z")}
    first, second = (one.propagate({"x": 2})["y"] for one in (model, Model(graph)))
    assert figures(estimate("p - q", p=first, q=second)) == (0, 0)
    graph.nodes["z"]["definition"] = "3*b"
    assert Model(graph).propagate({"x": 2})["y"].value == 9
    assert Model(model.graph).propagate({"x": 2})["y"].value == 8


def test_an_edge_that_no_definition_uses_is_an_error():
    graph = nx.DiGraph([("a", "y"), ("b", "y")])
    graph.nodes["y"]["definition"] = "2*a"
    with pytest.raises(SympropError, match="edge from 'b' to 'y'"):
        Model(graph)


def test_replace_leaves_the_original_and_drops_what_it_orphans(model):
    changed = model.replace(z=Normal(0, 0.4), x=1)
    assert (changed.inputs, changed.outputs) == ((), ("y",))
    assert figures(changed.propagate()["y"]) == close((3, 0.17**0.5))
    assert model.propagate({"x": 1})["y"].value == 5


def test_rename_keeps_the_sources(model):
    renamed = model.rename({"a": "b", "b": "a", "y": "out put", "x": "pi"})
    after = renamed.propagate({"pi": 1})["out put"]
    assert after.budget().variances == close({"a": 0.16, "b": 0.01})
    assert figures(estimate("p - q", p=model.propagate({"x": 1})["y"], q=after)) == (0, 0)


def test_one_distribution_under_two_names_is_two_quantities():
    shared = Normal(1, 0.1)
    assert estimate("a - b", a=shared, b=shared).std == close(0.02**0.5)
    assert estimate("a - b", {"a": shared, "b": shared}).std == close(0.02**0.5)


def test_a_name_may_be_defined_twice_in_one_way(model):
    twice = Model(model, model, "z = 2 * b", a=Normal(3, 0.1))
    assert twice.propagate({"x": 1})["y"].std == close(0.17**0.5)


def test_pythons_respelling_of_a_keyword_does_not_matter():
    keyword = {"\N{GREEK SMALL LETTER MU}": 3}  # what Python makes of the keyword µ=3
    for model in (Model("y = 2*\N{MICRO SIGN}", **keyword), Model(y="2*\N{MICRO SIGN}", **keyword)):
        assert model.propagate()["y"].value == 6


def test_an_estimate_brings_its_sources(model):
    result = model.propagate({"x": 2})
    rest = estimate("p - q", p=result["y"], q=result["z"])
    assert rest.budget().variances == close({"a": 0.04, "b": 0})


def test_a_result_brings_all_its_nodes(model):
    later = Model(model.propagate({"x": 2}), "w = y - z")
    assert (later.inputs, later.outputs) == ((), ("w",))
    w = later.propagate()["w"]
    assert (w.value, w.std, w.sensitivity("a")) == close((6, 0.2, 2))


def test_related_estimates_are_separate_leaves(model):
    z = model.propagate({"x": 2})["z"]
    y = estimate("p + 2*q", p=z, q=z)
    assert (y.std, y.sensitivity("p"), y.sensitivity("q")) == close((1.2, 1, 2))
    expected = {"p": 0.16, "q": 0.64, "correlation": 0.64, "other": 0}
    assert y.budget(["p", "q"]).variances == close(expected)


def test_unrelated_sources_of_one_name_stay_apart():
    p, q = (estimate("x", x=Normal(1, std)) for std in (3, 4))
    assert estimate("p - q", p=p, q=q).budget().variances == close({"x": 9, "x (2)": 16})


@pytest.mark.parametrize(
    ("noise", "same_data", "other_data"),
    [
        (Normal(0, 1), 0, 0),
        (Normal(0, 1, per_row=True), 0, 2),
        (Normal("0*x", 1), 0, 0),
        (Normal("x", 1), 0, 2),
        (Normal("x", 1, per_row=False), 0, 0),
    ],
    ids=repr,
)
def test_when_two_propagations_share_a_source(noise, same_data, other_data):
    model = Model("y = x + e", e=noise)
    first = model.propagate({"x": [1, 2]})["y"]
    for x, variance in (([1, 2], same_data), ([3, -4], other_data)):
        second = pickle.loads(pickle.dumps(model)).propagate({"x": x})["y"]
        assert list(estimate("p - q", p=first, q=second).var) == close([variance] * 2)


def test_a_model_prints_its_definitions(model):
    assert repr(model).splitlines()[1:3] == ["    y = a*x + z", "    z = 2*b"]
    assert "inputs: 'x'" in repr(model)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: Model("a = b + 1; b = c; c = 2*a"), "cycle: a -> c -> b -> a"),
        (lambda m: m.replace(b="y"), "cycle: .*y -> b"),
        (lambda m: Model(a=Normal("b", 1), b=Normal("a", 1)), "cycle: a -> b -> a"),
        (lambda m: Model(m, "z = 3*b"), r"'z' is defined twice, as 2\*b and as 3\*b.*replace"),
        (lambda m: Model(m, a=Normal(3, 0.2)), "'a' is defined twice"),
        (lambda m: Model("k = Temp*2", temp=3).propagate(), "'k' needs 'Temp'.*mean 'temp'"),
        (lambda m: m.propagate({"X": 1}), "'y' needs 'x'.*mean 'X'"),
        (lambda m: m.propagate({"x": 1})["Y"], "'Y' is no node.*mean 'y'"),
        (lambda m: m.propagate({"x": 1}, outputs="Z"), "no 'Z'.*mean 'z'"),
        (lambda m: m.propagate(outputs="z")["y"], "'y' needs 'x'"),
        (lambda m: m.propagate({"x": 1})["y"].sensitivity("A"), "mean 'a'"),
        (lambda m: m.replace(A=1), "no 'A'.*mean 'a'"),
        (lambda m: m.expression("Y"), "mean 'y'"),
        (lambda m: m.rename({"a": "b"}), "would both be named 'b'"),
        (lambda m: m.propagate({"x": 1, "a": 2}), r"column 'a'.*replace\(a="),
        (lambda m: m.propagate(np.ones(3)), "no column names"),
        (lambda m: m.propagate({"x": [1, "two"]}), "'x' must be real numbers.*'two'"),
        (lambda m: m.propagate({"x": [1j]}), "'x' must be real numbers.*1j"),
        (lambda m: m.propagate({"x": 1}, engine="gpu"), "engine='gpu'.*'numba'"),
        (lambda m: m.propagate({"x": 1}, method="exact"), "method='exact'.*'linear'"),
        (lambda m: Model(Normal(1, 1)), "give a single node a name"),
        (lambda m: Model(x=m), "'x' is given a Model"),
        (lambda m: Model(x=None), "'x' is missing"),
        (lambda m: Model({1: 2}), "name must be text"),
        (lambda m: Model(x=Function(3, "a")), "Give a callable"),
        (
            lambda m: m.replace(a=[1, 2]).propagate({"x": [1, 2, 3]}),
            r"'y' do not broadcast: 'a' has \(2,\), 'x' has \(3,\).*one length",
        ),
        (lambda m: m.propagate({"x": Normal([1, 2, 3], [1, 2])}), r"'x' do not.*\(3,\).*\(2,\)"),
    ],
)
def test_a_mistake_is_named_with_its_fix(model, mistake, message):
    with pytest.raises(SympropError, match=message):
        mistake(model)


@pytest.mark.parametrize(
    "with_rows",
    [
        lambda model, x: model.propagate({"x": Normal(x, 0)}),
        lambda model, x: model.propagate({"x": estimate("x", {"x": x})}),
        lambda model, x: model.replace(x=x).propagate(),
    ],
    ids=["distribution", "estimate", "constant"],
)
def test_other_rows_have_other_errors_however_they_are_given(with_rows):
    model = Model("y = x + e", e=Normal(0, 1, per_row=True))
    first, again, other = (with_rows(model, x)["y"].mean() for x in ([1, 2], [1, 2], [3, 4]))
    assert estimate("p - q", p=first, q=again).var == 0
    assert estimate("p - q", p=first, q=other).var == close(1)
