"""Where nothing was wrong, every way of fitting keeps the numbers that it was released with."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.fitting.frozen_paths import PATHS, figures_of

RELEASED = json.loads(Path(__file__).with_name("frozen_paths.json").read_text())
# Their bias has moved from the aleatoric to the epistemic variance.
FORESTS = ("forest", "forest, constant")


@pytest.mark.parametrize("path", [path for path in PATHS if path not in FORESTS])
def test_a_sound_job_keeps_its_released_figures(path):
    # Estimated variances come from a search, and their degrees of freedom from its curvature.
    np.testing.assert_allclose(figures_of(path), RELEASED[path], rtol=1e-4)


@pytest.mark.parametrize("path", FORESTS)
def test_a_forest_keeps_its_values_and_its_total_variance(path):
    found, released = np.array(figures_of(path)), np.array(RELEASED[path])
    np.testing.assert_allclose(found[1:9], released[1:9], rtol=1e-4)
    if path == "forest":
        totals = [figures[9:12] + figures[12:15] for figures in (found, released)]
        np.testing.assert_allclose(*totals, rtol=1e-4)
