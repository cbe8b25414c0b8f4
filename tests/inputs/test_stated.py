"""Inputs as certificates and notebooks state them."""

import math
import statistics

import numpy as np
import pandas as pd
import pint
import pytest
from scipy import stats

from symprop import (
    Arcsine,
    Distribution,
    DomainWarning,
    Model,
    Normal,
    Readings,
    SympropError,
    Triangular,
    Uniform,
)

Q = pint.UnitRegistry().Quantity
SETS = [[1.0, 2.0, 4.0], [2.0, math.nan, 3.0], [5.0, 5.5, 7.0]]


@pytest.mark.parametrize(
    ("given", "std"),
    [
        (Normal(10, U=0.5, k=2.5), 0.2),
        (Normal(Q(10, "m"), U=Q(40, "cm"), k=2), 0.2),
        (Uniform(center=10, half_width=0.3), 0.3 / math.sqrt(3)),
        (Uniform(center=Q(10, "degC"), half_width=Q(0.9, "degF")), 0.5 / math.sqrt(3)),
        (Arcsine(center=10, half_width=0.3), 0.3 / math.sqrt(2)),
        (Triangular(center=10, half_width=0.3), 0.3 / math.sqrt(6)),
        (Readings([10], pooled=(0.2, 9)), 0.2),
        (Readings(Q([9, 10, 10, 11], "m"), pooled=(Q(20, "cm"), 9)), 0.1),
    ],
    ids=repr,
)
def test_the_standard_uncertainty_of_a_stated_input(given, std):
    x = Model(x=given).propagate(check=False)["x"]
    assert (x.value, x.std) == pytest.approx((10, std))
    assert x.dof == (9 if isinstance(given, Readings) else math.inf)


def test_a_centred_triangle_is_drawn_as_one():
    x = Model(x=Triangular(center=0, half_width=1)).propagate(method="montecarlo", samples=40_000)
    assert x["x"].quantile(0.9) == pytest.approx(stats.triang(0.5, -1, 2).ppf(0.9), abs=0.015)


def test_an_expanded_uncertainty_may_come_from_columns():
    model = Model(x=Normal("x", U="U", k="k", unit="m"))
    x = model.propagate({"x": [1, 2], "U": Q([20, 60], "cm"), "k": [2, 3]})["x"]
    assert x.std == pytest.approx([0.1, 0.2])


@pytest.mark.parametrize("form", ["array", "frame", "columns"])
def test_each_row_of_readings_has_its_own_spread_and_degrees_of_freedom(form):
    frame = pd.DataFrame(SETS, columns=["a", "b", "c"])
    given = {"array": SETS, "frame": frame, "columns": ["a", "b", "c"]}[form]
    y = Model("y = 2*x", x=Readings(given)).propagate(frame)["y"]
    rows = [[reading for reading in row if not math.isnan(reading)] for row in SETS]
    assert y.value == pytest.approx([2 * statistics.mean(row) for row in rows])
    assert y.std == pytest.approx([2 * stats.sem(row) for row in rows])
    assert y.dof == pytest.approx([2, 1, 2])
    assert y.sum().var == pytest.approx(y.var.sum())


def test_a_row_with_one_reading_has_a_result_only_with_a_pooled_deviation():
    sets = [[1, 3], [2, math.nan]]
    with pytest.warns(DomainWarning):
        assert list(Model(x=Readings(sets)).propagate()["x"].valid) == [True, False]
    x = Model(x=Readings(sets, pooled=(0.2, 20))).propagate()["x"]
    assert x.std == pytest.approx([0.2 / math.sqrt(2), 0.2])
    assert x.dof == pytest.approx([20, 20])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Normal(1, U=0.2), "U and k go together"),
        (lambda: Normal(1, 0.1, k=2), "U and k go together"),
        (lambda: Normal(1, 0.1, U=0.2, k=2), "both std and U"),
        (lambda: Normal(1, U=0.2, k=0), "must be positive"),
        (lambda: Normal(1, 0.1, description=3), "must be text"),
        (lambda: Normal(20, Q(5, "percent")), "rel="),
        (lambda: Normal(Q(20, "mm"), Q(5, "ppm")), "rel="),
        (lambda: Uniform(center=20, half_width=Q(5, "percent")), "rel="),
        (lambda: Uniform(0, 1, half_width=1), "center and half_width"),
        (lambda: Triangular(center=1), "center and half_width"),
        (lambda: Uniform(center=1, half_width=-1), "negative"),
        (lambda: Readings([1, 2], pooled=0.1), "degrees of freedom"),
        (lambda: Readings([1, 2], pooled=(0.1, 5), dof=3), "no dof="),
        (lambda: Readings(["a", "a"]), "twice"),
        (lambda: Readings(np.ones((2, 2, 2))), "2-D array"),
        (lambda: Distribution(np.array([1.0, 2.0])), "use Readings"),
        (lambda: Distribution(pd.Series([1.0, 2.0])), "use Readings"),
    ],
)
def test_a_half_stated_input_is_refused(make, message):
    with pytest.raises(SympropError, match=message):
        Model(x=make())


def test_percent_is_an_absolute_uncertainty_of_a_percentage():
    x = Model(x=Normal(Q(20, "percent"), Q(5, "percent"))).propagate()["x"]
    assert (x.value, x.std) == (20, 5)
