import math
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
R = 8.314462618


def test_arrhenius(capsys):
    k = runpy.run_path(EXAMPLES / "arrhenius.py")["k"]
    exponent = 271.9e3 / (R * 750)
    relative = {"A": 0.05, "Ea": 300 / (R * 750), "T": exponent * 0.5 / 750}
    assert k.value == pytest.approx(1.39e15 * math.exp(-exponent))
    assert k.budget().variances == pytest.approx(
        {name: (k.value * share) ** 2 for name, share in relative.items()}, rel=1e-12, abs=0
    )
    assert "k = 1.61(12)e-4" in capsys.readouterr().out


def test_three_methods():
    found = runpy.run_path(EXAMPLES / "three_methods.py")
    linear, quadratic, drawn = found["estimates"].values()
    s = 2500 / (R * 298.15)
    assert linear.interval()[0] < 0
    assert quadratic.value / linear.value == pytest.approx(1 + s**2 / 2)
    # ln k is all but normal.
    ends = np.exp(np.array([-1.959964, 1.959964]) * math.hypot(s, 0.05) - 0.05**2 / 2)
    assert np.divide(drawn.interval(), linear.value) == pytest.approx(ends, rel=0.02)
    assert [len(own) for own in found["cautions"].values()] == [1, 1, 0]


def test_more_data_helps_only_the_small_set():
    small, large = runpy.run_path(EXAMPLES / "more_data.py")["advice"].values()
    assert small.actions[0].action == "collect four times the training data for modulus"
    assert small.actions[0].reduction > 0.1
    assert "pointless" not in str(small)
    assert "pointless" in str(large)
