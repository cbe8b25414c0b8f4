"""A formula is differentiated once for its structure, and the check has a first stage."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pint
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symprop import Correlated, Function, Model, Normal, SympropError, Table, Uniform, uncertain
from symprop.core import prepared
from symprop.core.tape import Tape
from symprop.errors import collected_warnings
from symprop.methods import linear
from symprop.methods.linearity import verdict
from symprop.methods.linearity.probe import Probe

UNITS = pint.get_application_registry()
FORMULAS = ("a*exp(-x/b)", "sqrt(x - a) + b*c", "max(a, x)*e", "x**a/(b - c)", "a - a + e/x")


def build(formula, kind, correlation):
    pair = Correlated(
        {"b": Normal(3, 0.02), "c": Uniform(0.9, 1.1)}, [[1, correlation], [correlation, 1]]
    )
    a, e = Normal(1.5, 0.01, kind=kind), Normal(2, 0.1, per_row=True)
    return Model(f"y = {formula}", pair, a=a, e=e)


def column(seed, form, turn):
    rng = np.random.default_rng([seed, turn])
    rows = rng.uniform(1, 5, [1, 7, 200][seed % 3])
    return {
        "number": rows[0] + 1,
        "array": rows,
        "grid": rows[:, None] * [1, 1e200],
        "labelled": pd.Series(rows, rng.permutation(len(rows))),
        "uncertain": Normal(rows + 1, 0.01, kind="aleatoric"),
        "percent": UNITS.Quantity(rows * 100, "percent"),
    }[form]


def outcome(model, x):
    with collected_warnings() as cautions:
        y = model.propagate({"x": x}, outputs="y", method="linear")["y"]
    figures = [np.asarray(own).tobytes() for own in (y.value, y.epistemic_var, y.aleatoric_var)]
    labels = None if y._index is None else list(y._index)
    return figures, y.shape, y.unit, labels, list(map(str, cautions))


FORMS = st.sampled_from(["number", "array", "grid", "labelled", "uncertain", "percent"])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.tuples(
        st.sampled_from(FORMULAS),
        st.sampled_from(["epistemic", "aleatoric"]),
        st.sampled_from([0.0, 0.6]),
    ),
    st.lists(st.tuples(st.integers(0, 99), FORMS), min_size=2, max_size=3),
)
def test_a_model_used_again_gives_exactly_what_a_fresh_unprepared_one_does(recipe, forms):
    model = build(*recipe)
    # From its third coming, a form of data is bound by replay.
    columns = [column(seed, form, turn) for turn in range(4) for seed, form in forms]
    again = [outcome(model, x) for x in columns]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear, "prepare", lambda term: None)
        assert again == [outcome(build(*recipe), x) for x in columns]


def test_replayed_results_share_just_the_errors_that_fresh_ones_do(monkeypatch):
    def figures(model):
        results = [model().propagate({"x": np.array([x, 2.0])})["y"] for x in (1, 3, 4, 5, 4)]
        sums = [a + b.sum() for a in results for b in results]
        return [(*own.std, *own.budget().shares.values()) for own in sums]

    inputs = {"a": Normal(2, 0.01), "x": Normal("x", 0.02), "e": Normal(0, 0.1, per_row=True)}
    fresh = figures(lambda: Model("y = a*x + e", inputs))
    model, bind, bindings = Model("y = a*x + e", inputs), Model._bind_anew, []
    monkeypatch.setattr(Model, "_bind_anew", lambda *own: bindings.append(1) or bind(*own))
    assert figures(lambda: model) == fresh
    assert len(bindings) == 2


def test_a_replayed_result_and_its_model_pickle():
    model = Model("y = a*x", a=Normal(2, 0.01))
    *_, y = (model.propagate({"x": float(x)})["y"] for x in range(50))
    assert pickle.loads(pickle.dumps(y)).std == pytest.approx(0.49)
    assert pickle.loads(pickle.dumps(model)).propagate({"x": 3})["y"].value == 6


def test_two_numbers_make_the_estimate_that_their_distribution_does():
    quick, usual = uncertain(1.5, 0.1), uncertain(1.5, 0.1, kind="epistemic")
    assert str(np.exp(quick).certificate()) == str(np.exp(usual).certificate())
    assert str(quick.budget()) == str(usual.budget())


def test_a_table_is_no_output():
    model = Model("y = interp(curve, 1.5)", curve=Table([1, 2], [3, 4]))
    with pytest.raises(SympropError, match="'curve' is a table"):
        model.propagate(outputs="curve")


def test_threads_share_a_template():
    prepared._template.cache_clear()
    model = Model("y = a*x**2", a=Normal(2, 0.01))
    with ThreadPoolExecutor(4) as pool:
        stds = list(pool.map(lambda x: model.propagate({"x": x})["y"].std, range(100)))
    np.testing.assert_allclose(stds, 0.01 * np.arange(100) ** 2, rtol=1e-14)
    assert prepared._template.cache_info().currsize <= 4


def test_nothing_keeps_the_data():
    model, x = Model("y = a*exp(x)", a=Normal(2, 0.01)), np.linspace(0, 1, 500)
    for _ in range(3):
        assert model.propagate({"x": x}, copy=False)["y"].std[0] == 0.01
    data = weakref.ref(x)
    del x
    gc.collect()
    assert data() is None


@pytest.mark.parametrize("limits", [verdict.WARNING, verdict.AUTOMATIC, verdict.OF_INTERVAL])
def test_the_first_stage_clears_only_what_the_full_look_does(limits):
    rng, cleared = np.random.default_rng(0), 0
    shapes = "exp(a*b)", "tanh(30*(a - 1.1)) + 50*b", "sqrt(a - 0.9)*b", "a/b**3", "sin(9*a) + b"
    for formula in shapes * 30:
        a, b = 10 ** rng.uniform(-3, -0.5, 2)
        other = Normal(1, b) if rng.random() < 0.7 else Uniform(1 - b, 1 + b)
        model = Model(f"y = {formula}", a=Normal(1, a), b=other)
        term = model.propagate(method="linear", check=False)["y"]._term
        if verdict.clears(prepared.prepare(term), (), None, limits):
            cleared += 1
            assert verdict.departure(Probe(term, None, shapes=limits.shapes)).severity(limits) < 1
    assert 20 < cleared < 130


def test_a_mild_bend_in_a_routine_takes_few_evaluations():
    sizes = []

    def growth(x):
        sizes.append(np.size(x))
        return np.exp(x)

    y = Model(y=Function(growth, "x"), x=Normal(0, 0.05)).propagate()["y"]
    assert y.std == pytest.approx(0.05)
    assert sum(sizes) < 300


def test_reading_the_value_at_each_step_computes_that_step_alone(monkeypatch):
    steps, run = [], Tape.run
    monkeypatch.setattr(
        Tape, "run", lambda tape, *rest: steps.append(len(tape.steps)) or run(tape, *rest)
    )
    x, c = uncertain(1, 0.01), uncertain(0.2, 0.001)
    for step in range(1, 101):
        x = 0.9 * x + c
        assert x.value == pytest.approx(2 - 0.9**step)
    assert max(steps) < 10
    assert x.std == pytest.approx(np.hypot(0.01 * 0.9**100, 0.01 * (1 - 0.9**100)))
    tiny = uncertain(1e-200, 1e-203) ** 2
    assert (tiny.value, (tiny * 1e300).value) == (0, pytest.approx(1e-100, abs=0))
