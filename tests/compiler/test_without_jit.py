"""Where numba cannot compile for us, the numbers are the same."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from symprop import Model, Normal
x = np.linspace(1, 2, 1_000_000)
model = Model("y = a*exp(x)", a=Normal(2, 0.1))
y = model.propagate({"x": x})["y"]
np.testing.assert_allclose([y.value, y.std], [2 * np.exp(x), 0.1 * np.exp(x)], rtol=1e-14)
drawn = model.propagate({"x": 0}, method="montecarlo", samples=100_000, engine="numba")["y"]
np.testing.assert_allclose([drawn.value, drawn.std], [2, 0.1], rtol=0.01)
"""
MOVED = "import numba.core.caching; del numba.core.caching.NullCache"


@pytest.mark.slow
@pytest.mark.parametrize(("disabled", "preamble"), [("1", ""), ("0", MOVED)], ids=["off", "moved"])
def test_numpy_takes_over(disabled, preamble):
    environment = {**os.environ, "NUMBA_DISABLE_JIT": disabled}
    subprocess.run([sys.executable, "-c", preamble + SCRIPT], env=environment, check=True)
