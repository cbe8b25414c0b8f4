import runpy
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm


def test_the_line_forwards_and_backwards_equals_statsmodels():
    example = runpy.run_path(Path(__file__).parents[2] / "examples/weighted_least_squares.py")
    x, y, weights = (np.ravel(example[name]) for name in ("standards", "signal", "weights"))
    peer = sm.WLS(y, sm.add_constant(x), weights).fit()
    expected = [peer.get_prediction([1, at], weights=at**-2).se_obs[0] for at in (2, 40)]
    assert example["predicted"].std == pytest.approx(expected, rel=1e-9)

    intercept, slope = peer.params
    found = (5.1 - intercept) / slope
    std = np.hypot(0.2, peer.get_prediction([1, found]).se_mean[0]) / slope
    assert (example["unknown"].value, example["unknown"].std) == pytest.approx((found, std))
