import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "parquet_to_parquet.py"


def test_the_written_rows_and_the_total_have_their_closed_forms():
    found = runpy.run_path(str(EXAMPLE))
    volume, temperature = found["readings"].to_numpy().T
    mass = volume * 101_325 * 0.01604 / (8.314462618 * temperature)
    relative = np.sqrt(0.02**2 + 0.002**2 + (0.3 / temperature) ** 2)
    np.testing.assert_allclose(found["written"]["mass"], mass)
    np.testing.assert_allclose(found["written"]["mass_std"], mass * relative)
    assert found["each"].shares["volume"] == pytest.approx(0.987, abs=1e-3)
    assert found["total"].budget().variances == pytest.approx(
        {
            "gain": (0.002 * mass.sum()) ** 2,
            "T": (0.3 * (mass / temperature).sum()) ** 2,
            "volume": ((0.02 * mass) ** 2).sum(),
        }
    )
