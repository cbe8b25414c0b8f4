"""Short runs of the benchmarks."""

import numpy as np
import pytest
from pytest import approx

from tests.benchmarks.fit_coverage import coverage
from tests.benchmarks.fit_groups import contenders


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "trials"), [("plain", 120), ("weights", 120), ("huber, 10% outliers", 60)]
)
def test_intervals_cover_the_truth_within_the_error_of_the_simulation(setting, trials):
    shares, errors = coverage(setting, trials)
    assert (abs(shares - 0.95) <= np.maximum(3 * errors, 0.02)).all()


def test_many_groups_agree_with_a_loop_over_curve_fit():
    (values, cov), (peer_values, peer_cov) = (run() for run in contenders(curves=50))
    assert values == approx(peer_values, rel=1e-6)
    assert cov.diagonal(0, 1, 2) == approx(peer_cov.diagonal(0, 1, 2), rel=1e-5)
