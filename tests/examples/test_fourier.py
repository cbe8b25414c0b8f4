import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "fourier.py"


def test_the_harmonics_find_the_simulated_cycle():
    found = runpy.run_path(str(EXAMPLE))
    amplitude, morning = found["amplitude"], found["morning"]
    assert abs(amplitude.value - 4) < 3 * amplitude.std
    # Over whole periods a coefficient's error is σ·√(2/n).
    assert amplitude.std == pytest.approx(0.5 * np.sqrt(2 / 150), rel=0.2)
    angle = 2 * np.pi * 9 / 24
    slope = 2 * np.pi / 24 * (4 * np.sin(angle) + 3 * np.cos(2 * angle))
    assert morning.sensitivity("hour") == pytest.approx(slope, abs=0.1)
