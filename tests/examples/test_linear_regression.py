import runpy
from pathlib import Path

import pytest


def test_the_prediction_has_the_closed_form_uncertainty(capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/linear_regression.py")
    assert example["prediction"].var == pytest.approx(107 / 3000 * (1 + 1 / 5))
    assert "6.02(21)" in capsys.readouterr().out
