import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "splines.py"


def test_the_spline_finds_the_simulated_curve_and_its_slope():
    found = runpy.run_path(str(EXAMPLE))
    table, reading = found["table"], found["reading"]
    assert (abs(table["fit"] - table["truth"]) < 3 * np.sqrt(found["curve"].epistemic_var)).all()
    assert (table["reading low"] < table["curve low"]).all()
    assert found["sensor"].sigma == pytest.approx(0.2, rel=0.15)
    assert reading.sensitivity("T") == pytest.approx(5 / 25, rel=0.1)
    assert reading.std == pytest.approx(np.hypot(0.2, 1.5 * 5 / 25), rel=0.1)
