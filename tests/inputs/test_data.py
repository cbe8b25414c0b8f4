import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

from symprop import DomainWarning, Model, Normal, SympropError
from tests.shorthand import close, estimate, figures

MODEL = Model("y = z + 1; z = a*x", a=Normal(2, 0.1))
CONTAINERS = [dict, pd.DataFrame, pl.DataFrame]


@pytest.mark.parametrize("container", CONTAINERS)
def test_other_columns_are_ignored(container):
    y = MODEL.propagate(container({"x": [1, 3], "label": ["p", "q"]}))["y"]
    assert [*y.value, *y.std] == close([3, 7, 0.1, 0.3])


@pytest.mark.parametrize(
    "data",
    [
        {"x": [1, None, 3]},
        {"x": np.ma.array([1, 2, 3], mask=[0, 1, 0])},
        *(
            pd.DataFrame({"x": pd.array([1, None, 3], dtype=dtype)})
            for dtype in ("float32", "Int64", "Float64", "object")
        ),
        pd.DataFrame({"x": [1, pd.NA, 3]}),
        *(
            pl.DataFrame({"x": [1, None, 3]}).cast(t)
            for t in (pl.Int8, pl.Float64, pl.Decimal(9, 2))
        ),
    ],
)
def test_a_null_is_a_missing_row(data):
    with pytest.warns(DomainWarning, match="1 of 3 rows.*In 'x', row 1: its value is missing"):
        y = MODEL.propagate(data)["y"]
    assert list(y.value) == close([3, math.nan, 7])
    assert np.isnan([y.std[1], y.dof[1], y.interval()[0][1], y.probability(above=0)[1]]).all()
    assert figures(y[y.valid].mean()) == close((5, 0.2))
    assert y.budget().variances == close({"a": 0.05})
    with pytest.warns(DomainWarning, match=r"x\[x.valid\].mean"):
        assert not y.mean().valid


@pytest.mark.parametrize("container", CONTAINERS)
def test_changing_an_array_afterwards_changes_nothing(container):
    x = np.array([1.0, 3.0])
    result = MODEL.propagate(container({"x": x}))
    x[:] = 100
    assert list(result["z"].value) == [2, 6]
    assert list(result["y"].sensitivity("a")) == [1, 3]


def test_changing_a_frame_afterwards_changes_nothing():
    frames = pd.DataFrame({"x": [1.0, 3.0]}), pl.DataFrame({"x": [1.0, 3.0]})
    results = [MODEL.propagate(frame) for frame in frames]
    frames[0].loc[0, "x"] = frames[1][0, "x"] = 100.0
    assert [list(result["z"].value) for result in results] == [[2, 6]] * 2


def test_declared_arrays_are_copied_and_results_are_read_only():
    numbers = np.array([1.0, 3.0])
    model = Model("y = a*c", a=Normal(numbers, numbers), c=numbers)
    numbers[:] = 100
    y = model.propagate()["y"]
    assert [*y.value, *y.std] == [1, 9, 1, 9]
    with pytest.raises(ValueError, match="read-only"):
        y.value[0] = 0


def test_copy_false_uses_the_callers_memory():
    x = np.array([1.0, 3.0])
    assert np.shares_memory(MODEL.propagate({"x": x}, copy=False)["x"].value, x)


def test_unequal_indexes_are_an_error():
    first, second = pd.Series([1.0, 2.0], index=["p", "q"]), pd.Series([1.0, 2.0], index=["q", "p"])
    labelled = estimate("a", {"a": first})
    for mistake in (
        lambda: estimate("a + b", {"a": first, "b": second}),
        lambda: estimate("a + b", first.to_frame("a"), b=second),
        lambda: estimate("a + b", first.to_frame("a"), b=Normal(0, second)),
        lambda: estimate("a + b", {"b": second}, a=labelled),
        lambda: estimate("a", a=Normal(first, second)),
        lambda: labelled.probability(above=second),
        lambda: labelled[second > 1],
    ):
        with pytest.raises(SympropError, match=r"indexes.*differ.*to_numpy"):
            mistake()
    assert list(estimate("a + b", {"a": first, "b": second.to_numpy()}).value) == [2, 4]


def test_a_result_is_a_frame_on_the_datas_index():
    model = Model(MODEL, w="y + e", e=Normal(0, 0.4, kind="aleatoric"))
    frame = model.propagate(pd.DataFrame({"x": [3.0, 0.0]}, index=["p", "q"])).to_frame()
    columns = {
        "w": [7.0, 1.0],
        "w_std": [0.5, 0.4],
        "w_epistemic_std": [0.3, 0],
        "w_aleatoric_std": 0.4,
        "w_valid": True,
    }
    pd.testing.assert_frame_equal(frame, pd.DataFrame(columns, index=["p", "q"]))


def test_inputs_that_the_outputs_do_not_need_may_be_left_out():
    result = Model(MODEL, w="q*y").propagate({"x": 1}, outputs=["y"])
    assert (result["z"].value, "w" in result) == (2, False)


def test_data_may_hold_distributions_and_estimates():
    x = Normal(3, 0.2)
    for value in (x, estimate("x", x=x)):
        assert MODEL.propagate({"x": value})["y"].std == close(0.5)


@pytest.mark.parametrize("engine", ["numpy", "numba"])
@pytest.mark.parametrize("shape", [(0,), (3, 0)])
def test_no_rows_give_no_rows(engine, shape):
    result = MODEL.propagate({"x": Normal(np.zeros(shape), 1, dof=3)}, engine=engine)
    y = result["y"]
    assert {np.shape(figure) for figure in (y.value, y.std, y.dof, y.valid, *y.interval())} == {
        shape
    }
    assert (figures(y.sum()), y.cov().shape, len(result.to_frame())) == ((0, 0), shape * 2, 0)
    assert not np.any(figures(y.sum(axis=-1)[...]))
    for request in (y.mean, y.budget):
        with pytest.raises(SympropError, match=r"no (valid )?row"):
            request()
