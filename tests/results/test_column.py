"""A pandas column of estimates keeps its correlations, and never drops its uncertainty."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

from symprop import Model, SympropError, fit, uncertain

VALUES = np.array([1.0, 4.0, 9.0, 16.0])


@pytest.fixture
def x():
    """Each row has an error of 0.03 of its own, and all share one of 0.04."""
    return (uncertain(VALUES, 0.03, name="own") + uncertain(0, 0.04, name="shared")).named("x")


@pytest.fixture
def frame(x):
    return pd.DataFrame({"g": list("baba"), "t": [1.0, 2, 3, 4]}).assign(x=x)


def test_it_prints_as_a_measurement(frame):
    assert frame["x"].dtype == "estimate"
    assert "16.000(50)" in repr(frame)


def test_cells_keep_their_sources_through_moves(frame, x):
    moved = frame.sort_values("x", ascending=False).merge(pd.DataFrame({"g": ["a"], "w": [2]}))
    moved = pd.concat([moved, pickle.loads(pickle.dumps(frame[:1]))])
    difference = uncertain(moved["x"]) - x[[3, 1, 0]]
    assert not difference.value.any() and not difference.std.any()


def test_arithmetic_aligns_by_label_and_stays_a_column(frame):
    column = frame["x"]
    assert not uncertain(column - column[::-1]).std.any()
    centred = column - column.mean()
    assert centred.dtype == "estimate"
    np.testing.assert_allclose(uncertain(centred).std, 0.03 * np.sqrt(3 / 4))
    np.testing.assert_allclose(uncertain(np.log(column * frame["t"])).std, 0.05 / VALUES)


def test_gaps_cause_no_warning(frame):
    steps = frame["x"].diff()
    assert steps.to_csv(index=False, header=False).split() == [
        '""',
        *("3.000(42)", "5.000(42)", "7.000(42)"),
    ]
    assert steps.sum().std == pytest.approx(0.03 * np.sqrt(2))
    assert steps.cumsum().isna().tolist() == [True, False, False, False]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("how", ["sum", "mean", "std", "var", "sem", "max", "prod", "last"])
def test_groups_follow_the_jacobian_of_pandas_on_plain_numbers(how, seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(7), [30, 1, 2, 3, 1, 2, 5]))
    values = np.where(random.random(44) < 0.1, np.nan, random.uniform(1, 2, 44))

    def plain(numbers):
        return pd.Series(numbers).groupby(labels).agg(how).to_numpy()

    expected = plain(values)
    present = ~np.isnan(expected)
    slopes = np.array([plain(values + h) - plain(values - h) for h in 1e-6 * np.eye(44)]) / 2e-6
    covariance = 1e-12 * slopes[:, present].T @ slopes[:, present]
    column = uncertain(values, 1e-6).to_series().groupby(labels).agg(how)
    np.testing.assert_array_equal(column.notna(), present)
    found = uncertain(column.dropna())
    np.testing.assert_allclose(found.value, expected[present])
    np.testing.assert_allclose(found.cov(), covariance, atol=1e-6 * covariance.max())


def test_deviations_from_the_means_of_large_groups():
    labels = np.arange(100_000) % 4
    column = uncertain(labels + 0.0, 0.1).to_series()
    deviations = uncertain(column - column.groupby(labels).transform("mean"))
    np.testing.assert_allclose(deviations.std, 0.1 * np.sqrt(1 - 1 / 25_000))


def test_temperatures_have_group_means():
    column = uncertain([20, 22, 30], 0.1, unit="degC").to_series()
    means = uncertain(column.groupby(["a", "a", "b"]).mean())
    np.testing.assert_allclose(means.to("K").value, [294.15, 303.15])


def test_it_goes_back_into_propagate_and_fit(frame, x):
    y = Model("y = x*t").propagate(frame[::-1])["y"]
    assert y.to_series().index.tolist() == [3, 2, 1, 0]
    assert not (y - (x * frame["t"].to_numpy())[::-1]).std.any()
    # The intercept takes all of the shared error, and the slope none.
    line = fit("x = a + b*t", frame.assign(t=VALUES), {"a": 0, "b": 1}).parameters
    assert line["b"].std == pytest.approx(0.03 / (2 * VALUES.std()))
    assert line["a"].budget().variances["shared"] == pytest.approx(0.04**2)


def test_exports_keep_the_uncertainty_and_the_unit_or_refuse():
    frame = uncertain([1.0], 0.1, unit="mg", name="m").to_series().to_frame()
    assert "1.00(10) mg" in frame.to_csv()
    assert "1.00(10) mg" in frame.to_json()
    for export in (lambda: frame.astype(float), lambda: frame.to_parquet(io.BytesIO())):
        with pytest.raises(SympropError, match=r"uncertain\(column\)"):
            export()


@pytest.mark.parametrize(
    "call",
    [lambda s: s > 0, pd.Series.median, pd.Series.describe, lambda s: s.groupby(s.index).rank()],
)
def test_what_needs_plain_numbers_is_refused(frame, call):
    with pytest.raises(SympropError, match=r"\.value"):
        call(frame["x"])


def test_several_columns_make_a_matrix(frame):
    both = uncertain(frame[["x", "t"]])
    np.testing.assert_allclose(both.std, [[0.05, 0]] * 4)
    assert (both[:, 0] - frame[["x"]]).shape == (4,)
