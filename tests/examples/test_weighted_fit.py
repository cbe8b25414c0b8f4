import runpy
from pathlib import Path

import numpy as np
from pytest import approx
from scipy.optimize import curve_fit

EXAMPLE = Path(__file__).parents[2] / "examples" / "weighted_fit.py"


def test_both_conventions_match_scipy():
    found = runpy.run_path(str(EXAMPLE))
    S, v, u = found["data"].values()
    for name in ("stated", "weighted"):
        values, cov = curve_fit(
            lambda S, top, K: top * S / (K + S), S, v, [20, 2], u, name == "stated", ftol=1e-14
        )
        frame = found[name].summary().to_frame()
        assert frame["value"].to_numpy() == approx(values)
        assert frame["std"].to_numpy() == approx(np.sqrt(cov.diagonal()), rel=1e-5)
    assert found["v"].aleatoric_var == approx((4.5 * found["weighted"].sigma) ** 2)
