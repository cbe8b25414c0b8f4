"""Where nothing was wrong, every way of fitting keeps the numbers that it was released with."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.fitting.frozen_paths import PATHS, figures_of

RELEASED = json.loads(Path(__file__).with_name("frozen_paths.json").read_text())


@pytest.mark.parametrize("path", PATHS)
def test_a_sound_job_keeps_its_released_figures(path):
    # Estimated variances come from a search, and their degrees of freedom from its curvature.
    np.testing.assert_allclose(figures_of(path), RELEASED[path], rtol=1e-4)
