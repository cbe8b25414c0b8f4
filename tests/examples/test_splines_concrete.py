import runpy
from pathlib import Path

import pandas as pd
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "splines_concrete.py"


def test_intervals_cover_unseen_mixes_and_dosing_errors_follow_the_curve():
    found = runpy.run_path(str(EXAMPLE))
    assert found["covered"] == pytest.approx(0.9, abs=0.05)
    mix, batch = found["mix"], found["batch"]
    rows = pd.DataFrame([{**mix, "water": mix["water"] + step} for step in (0, 0.01, -0.01)])
    value, wetter, drier = found["pipeline"].predict(rows)
    assert batch.value == pytest.approx(value, rel=1e-9)
    variance = ((wetter - drier) / 0.02 * 0.03 * mix["water"]) ** 2
    assert batch.budget().variances["water"] == pytest.approx(variance, rel=1e-6)
