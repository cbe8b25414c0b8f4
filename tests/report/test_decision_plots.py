"""The ranking of candidates, and the median of a lopsided result."""

import numpy as np
import pandas as pd
import pint
import pytest
from scipy import stats

from symprop import DomainWarning, Model, Normal, SympropError

TABLE = pd.DataFrame(
    {"m": [5.0, 9.0, 7.0, 6.0, 30.0, 40.0], "s": [1.0, 8.0, 1.0, 0.1, 1.0, 1.0]},
    index=["poor", "wild", "fair", "sure", "high", "$top$"],
)
Y = Model(y=Normal("m", "s", unit="m")).propagate(TABLE)["y"]


def texts(labels):
    return [label.get_text() for label in labels]


def test_rows_rank_by_their_chance_and_show_their_intervals():
    ax = Y.plot_ranking(above=pint.Quantity(550, "cm"), n=5, level=0.9)
    order = ["$top$", "high", "sure", "fair", "wild"]
    assert texts(ax.get_yticklabels()) == order
    assert texts(ax.child_axes[0].get_yticklabels()) == [">99%", ">99%", ">99%", "93%", "67%"]
    ends = np.array(ax.collections[0].get_segments())[:, :, 0].T
    np.testing.assert_allclose(ends, stats.norm.interval(0.9, TABLE.m[order], TABLE.s[order]))
    assert ax.lines[1].get_xdata() == pytest.approx([5.5, 5.5])
    assert ax.get_xlabel() == "y (m)"


@pytest.mark.parametrize(
    ("limits", "best"),
    [
        ({}, ["$top$", "high"]),
        ({"below": 5.5}, ["poor", "wild"]),
        ({"above": 5.5, "below": 8}, ["sure", "fair"]),
    ],
)
def test_the_limits_say_which_way_is_better(limits, best):
    assert texts(Y.plot_ranking(n=2, **limits).get_yticklabels()) == best


def test_rows_without_a_result_are_left_out():
    with pytest.warns(DomainWarning):
        y = Model(y=Normal("m", 1)).propagate({"m": [1, np.nan, 3]})["y"]
    assert texts(y.plot_ranking(above=2).get_yticklabels()) == ["2", "0"]


@pytest.mark.parametrize(
    ("estimate", "options", "message"),
    [
        (Y[0], {}, "one row for each candidate"),
        (Y, {"n": 0}, "from 1 to 60"),
        (Y, {"above": np.arange(6)}, "one number for all rows"),
        (Y, {"above": 2, "below": 1}, "nothing lies between"),
    ],
)
def test_bad_rankings_are_refused(estimate, options, message):
    with pytest.raises(SympropError, match=message):
        estimate.plot_ranking(**options)


@pytest.mark.parametrize(("std", "name"), [(1.9, "median"), (0.005, "value")])
def test_a_lopsided_result_is_drawn_at_its_median(std, name):
    T = np.linspace(0, 100, 8)
    model = Model("y = 10**(a + T/50)", a=Normal(0, std))
    y = model.propagate({"T": T}, method="montecarlo", samples=20_000, check=False)["y"]
    curve, ranking = y.plot("T"), y.plot_ranking()
    assert texts(curve.get_legend().texts)[0] == texts(ranking.get_legend().texts)[0] == name
    np.testing.assert_allclose(np.log10(curve.lines[0].get_ydata()), T / 50, atol=0.04 * std)
    np.testing.assert_allclose(
        ranking.lines[0].get_xdata()[::-1], curve.lines[0].get_ydata(), rtol=0.1 * std
    )
    assert ("median" in texts(y[0].plot_histogram().get_legend().texts)) == (name == "median")
