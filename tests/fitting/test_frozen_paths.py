"""Where nothing was wrong, every way of fitting keeps the numbers that it was released with."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

from symprop.adapters import from_sklearn
from tests.fitting.frozen_paths import PATHS, X, Y, figures_of

RELEASED = json.loads(Path(__file__).with_name("frozen_paths.json").read_text())
# Their bias has moved from the aleatoric to the epistemic variance.
FORESTS = ("forest", "forest, constant")


@pytest.mark.parametrize("path", [path for path in PATHS if path not in FORESTS])
def test_a_sound_job_keeps_its_released_figures(path):
    # Estimated variances come from a search, and their degrees of freedom from its curvature.
    np.testing.assert_allclose(figures_of(path), RELEASED[path], rtol=1e-4)


@pytest.mark.parametrize("path", FORESTS)
def test_a_forest_keeps_its_values(path):
    np.testing.assert_allclose(figures_of(path)[1:9], RELEASED[path][1:9], rtol=1e-4)


def test_a_forest_keeps_its_total_variance_over_its_training_rows():
    """A single row's moves, since the pull towards the mean now counts where it acts."""
    forest = RandomForestRegressor(30, random_state=0).fit(X, Y)
    total = from_sklearn(forest, X, Y).out_of_bag()["y"].var.mean()
    assert total == pytest.approx(0.021465, rel=2e-3)  # that of release 0.2
