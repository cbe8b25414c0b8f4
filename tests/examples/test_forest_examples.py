"""The forest examples, against the truths that they simulate."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_calibrated_intervals_widen_with_the_noise():
    found = runpy.run_path(str(EXAMPLES / "forest_intervals.py"))
    coverage, widths = found["coverage"], found["widths"]
    assert coverage["calibrated"] == pytest.approx(0.9, abs=0.03)
    assert coverage["marginal"] == pytest.approx(0.9, abs=0.03)
    assert coverage["trees"] > coverage["marginal"]
    assert widths["calibrated"][1] > 1.5 * widths["calibrated"][0]
    assert found["one_run"].sensitivity("temperature") == pytest.approx(0.3, rel=0.15)


def test_screening_finds_good_catalysts_with_honest_intervals():
    found = runpy.run_path(str(EXAMPLES / "catalyst_screening.py"))
    truth = found["true_conversion"]
    assert found["coverage"] == pytest.approx(0.9, abs=0.04)
    assert found["correlation"] > 0.8
    assert truth[found["best"].index].mean() > truth.quantile(0.9)
