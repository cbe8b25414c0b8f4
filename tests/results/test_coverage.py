"""Nominal against observed coverage."""

import numpy as np
import pytest
from scipy import stats

from symprop import DomainWarning, Model, Normal, SympropError

SCORES = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
X = Model(x=Normal(np.zeros(1000), 1)).propagate()["x"]


@pytest.mark.parametrize(("spread", "verdict"), [(1, None), (2, "too narrow"), (0.5, "too wide")])
def test_it_counts_the_observations_inside_each_interval(spread, verdict):
    found = X.coverage(spread * SCORES)
    expected = 2 * stats.norm.cdf(stats.norm.ppf((1 + found.levels) / 2) / spread) - 1
    np.testing.assert_allclose(found.observed, expected, atol=0.0011)
    np.testing.assert_allclose(found.standard_error, stats.binom.std(1000, found.levels) / 1000)
    assert found.to_frame().observed[0.9] == found.observed[3]
    assert verdict in str(found) if verdict else "too" not in str(found)


def test_rows_without_an_observation_or_a_result_are_left_out():
    with pytest.warns(DomainWarning):
        y = Model("y = sqrt(x)", x=Normal([4, -1, 4, 4], 0.1)).propagate()["y"]
    found = y.coverage([2, 2, np.nan, 9])
    assert (found.rows, found.skipped, set(found.observed)) == (2, 2, {0.5})
    assert "2 rows lack" in str(found)


def test_one_estimate_may_have_many_observations():
    assert X[0].coverage(SCORES).observed[3] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("observed", "message"),
    [(SCORES[:, None], "every other"), (SCORES[:5], "shape"), (SCORES * np.nan, "No row")],
)
def test_observations_must_pair_with_the_rows(observed, message):
    with pytest.raises(SympropError, match=message):
        X.coverage(observed)
