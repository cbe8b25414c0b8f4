import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "polymer_curves.py"


def test_bands_cover_new_polymers_and_the_label_covariance_narrows_them():
    found = runpy.run_path(str(EXAMPLE))
    assert len(found["curves"].values) == 400
    assert 0.87 <= found["coverage"]["with y_cov"] <= 0.93
    assert found["width"]["with y_cov"] < 0.95 * found["width"]["without"]
