"""Compiled loops over any layout of rows, long tapes, and rows that leave float64 on the way."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from symprop import DomainWarning, Model, Normal
from symprop.compiler import compiled, loops, machine, plan
from symprop.core.evaluation import choose_engine, evaluate
from symprop.core.numpy_engine import flat_block
from symprop.core.terms import Constant

both_engines = pytest.mark.parametrize("engine", ["numpy", "numba"])
SHAPES = mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_dims=4, max_side=9)


def numbered(shape):
    return np.arange(1.0, math.prod(shape) + 1).reshape(shape)


def propagated(text, data, engine="numba", **nodes):
    return Model(text, **nodes).propagate(data, engine=engine, check=False)["y"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SHAPES, st.data())
def test_any_shapes_and_strides_broadcast_as_in_numpy(shapes, data):
    a, b = numbered(shapes.input_shapes[0]), numbered(shapes.input_shapes[1][::-1]).T
    assert np.array_equal(evaluate([Constant(a) / Constant(b)], "numba")[0], a / b)
    size = math.prod(shapes.result_shape)
    start = data.draw(st.integers(0, size - 1))
    rows = slice(start, data.draw(st.integers(start + 1, size)))
    expected = np.broadcast_to(b, shapes.result_shape).flat[rows]
    assert (flat_block(b, shapes.result_shape, rows) == expected).all()


def test_a_grid_over_many_blocks():
    a, b = numbered((701, 1)), numbered((997,))
    assert np.array_equal(evaluate([Constant(a) / Constant(b)], "numba")[0], a / b)


def test_values_pass_between_the_segments_of_a_long_tape(monkeypatch):
    monkeypatch.setattr(plan, "SEGMENT_STEPS", 12)
    monkeypatch.setattr(compiled, "_SCRATCH_ELEMENTS", 1)
    x = np.linspace(1, 2, 3001)
    text = "\n".join(f"x{n + 1} = x{n}*x" for n in range(60)) + "\ny = x60"
    y = propagated(text, {"x": x}, x0=Normal(1, 0.01))
    np.testing.assert_allclose([y.value, y.std], [x**60, 0.01 * x**60], rtol=1e-13)


@both_engines
@pytest.mark.parametrize("as_rows", [False, True])
def test_underflow_on_the_way_loses_nothing(engine, as_rows):
    tiny = np.full(40, 1e-200) if as_rows else 1e-200
    data = {"a": tiny, "b": 1e-200, "c": np.full(40, 1e140)}
    y = propagated("y = a*b*c*k", data, engine, k=Normal(1, 0.1))
    np.testing.assert_allclose(y.value, 1e-260, rtol=1e-14)
    np.testing.assert_allclose(y.std, 1e-261, rtol=1e-14)


@pytest.mark.parametrize("reads_flags", [True, False])
def test_one_odd_row_among_many_is_mended_or_marked(reads_flags, monkeypatch):
    if not reads_flags:
        without = machine.abilities()._replace(fault_flags=0)
        monkeypatch.setattr(machine, "abilities", lambda: without)
    x = np.full(300_000, 2.0)
    x[[150_000, -1]] = 1e200, 1e-200
    (inverse,) = evaluate([Constant(x) / (Constant(x) * Constant(x))], "numba")
    np.testing.assert_allclose(inverse, 1 / x, rtol=1e-15)


def test_a_pole_is_no_value_even_if_a_later_step_would_hide_it():
    x = np.linspace(0, 0.5, 50)
    with pytest.warns(DomainWarning, match="1 of 50"):
        y = propagated("y = a + 1/log(x)", {"x": x}, a=Normal(1, 0.1))
    assert y.valid.tolist() == (x > 0).tolist()


def test_untaken_branches_stay_compiled(monkeypatch):
    monkeypatch.delattr(compiled._Job, "_repair")
    x = np.round(np.linspace(-3, 3, 200))
    y = propagated("y = (a*x)**1.5 if x > 0 else a", {"x": x}, a=Normal(1, 0.01))
    np.testing.assert_allclose(y.std, np.where(x > 0, 0.015 * abs(x) ** 1.5, 0.01), rtol=1e-14)


def test_slopes_of_a_power_hold_at_zero_and_below():
    x = np.array([0.0, -2.0, 3.0, 1e-70] * 5)
    y = propagated("y = x**n", {"x": x, "n": 5.0}, x=Normal("x", 1e-10))
    np.testing.assert_allclose(y.std, 5e-10 * x**4, rtol=1e-14)


@both_engines
@pytest.mark.parametrize("size", [5, loops.WIDTH + 1, 400_000])
def test_maxima_find_the_highest_row_and_ignore_missing_ones(engine, size):
    x = np.linspace(1, 2, size)
    x[[0, size - 2]] = np.nan, 3.0
    square = Constant(x) * Constant(x)
    found = evaluate([square], engine, (2, size), maxima=[square + 1, Constant(1.0) + 1, square])
    assert len(found) == 1
    assert [(rows[:1].tolist(), scores[:1].tolist()) for rows, scores in found.maxima] == [
        ([size - 2], [10.0]),
        ([], []),
        ([size - 2], [9.0]),
    ]


def test_auto_compiles_only_large_jobs():
    jobs = [(1, 100_000), (100_000, 50), (10_000_000, 30)]
    assert [choose_engine("auto", *job) for job in jobs] == ["numpy", "numpy", "numba"]
