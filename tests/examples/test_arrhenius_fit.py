import runpy
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from pytest import approx

EXAMPLE = Path(__file__).parents[2] / "examples" / "arrhenius_fit.py"


def test_the_extrapolation_is_that_of_a_straight_line_in_the_logarithm():
    found = runpy.run_path(str(EXAMPLE))
    law, data = found["law"], found["data"]
    lnA, Ea = law.parameters["lnA"], law.parameters["Ea"]
    assert (lnA.value, lnA.std, Ea.value, Ea.std) == approx((25.2038, 0.4117, 185308, 2177), 3e-4)
    assert (law.parameters.corr("lnA", "Ea"), law.sigma) == approx((0.99244, 0.11297), abs=1e-5)

    line = sm.OLS(np.log(data["k"]), sm.add_constant(1 / data["T"])).fit()
    at_850 = line.get_prediction([[1, 1 / 850]])
    from_temperature = line.params.iloc[1] / 850**2
    assert found["k"].nominal == approx(np.exp(at_850.predicted[0]))
    assert found["log_k"].std == approx(np.hypot(at_850.se[0], from_temperature))
    assert (found["low"], found["high"]) == approx(tuple(np.exp(at_850.conf_int()[0])), rel=0.03)
