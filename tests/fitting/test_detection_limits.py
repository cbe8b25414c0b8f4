"""Detection limits, against DIN 32645, closed forms and simulation."""

import numpy as np
import pytest
from scipy import optimize, stats

from symprop import ExtrapolationWarning, SympropError, fit

# The example of DIN 32645, as the R package chemCal holds it.
X = np.arange(1, 11) / 20
Y = np.array([3060, 3522, 3707, 4280, 5058, 5510, 5703, 6205, 7156, 7178.0])
START = {"a": 0, "b": 1}


@pytest.mark.parametrize("sign", [1, -1])
def test_the_example_of_din_32645(sign):
    line = fit("y = a + b*x", {"x": X, "y": sign * Y}, START)
    strict = line.detection_limits("x", alpha=0.01)
    assert strict["critical"] == pytest.approx(0.0698127, abs=5e-8)
    assert strict["quantification"] == pytest.approx(0.21195, abs=5e-6)
    assert line.detection_limits("x")["detection"] == pytest.approx(0.086563, abs=5e-7)


@pytest.mark.parametrize(("degree", "readings"), [(1, 3), (2, 1)])
def test_limits_follow_the_prediction_band_of_a_polynomial(degree, readings):
    curve = np.polynomial.Polynomial.fit(X, Y, degree)
    design, dof = np.vander(X, degree + 1), len(X) - degree - 1
    scatter = np.sqrt(np.sum((Y - curve(X)) ** 2) / dof)

    def margin(x, risk):
        row = np.vander([x], degree + 1)[0]
        leverage = row @ np.linalg.solve(design.T @ design, row)
        return stats.t.isf(risk, dof) * scatter * np.sqrt(1 / readings + leverage)

    threshold = curve(0) + margin(0, 0.05)
    conditions = {
        "critical": lambda x: curve(x) - threshold,
        "detection": lambda x: curve(x) - margin(x, 0.1) - threshold,
        "quantification": lambda x: x * curve.deriv()(x) - 3 * margin(x, 0.025),
    }
    formula, start = (
        "y = a + b*x" + " + c*x**2" * (degree - 1),
        dict.fromkeys("abc"[: degree + 1], 1),
    )
    found = fit(formula, {"x": X, "y": Y}, start).detection_limits("x", beta=0.1, readings=readings)
    assert found == pytest.approx(
        {key: optimize.brentq(f, 0, 0.5) for key, f in conditions.items()}
    )


def test_a_curve_that_is_too_flat_has_no_limits():
    line = fit("y = a + b*x", {"x": [1, 2, 3, 4], "y": [1, 3, 0.5, 2.5]}, START)
    with pytest.warns(ExtrapolationWarning, match="beyond the largest standard"):
        assert line.detection_limits("x")["quantification"] == np.inf


def test_bad_input_is_refused():
    data = {"x": X, "y": Y, "z": X[::-1] ** 2}
    line = fit("y = a + b*x", data, START)
    for call, message in [
        (lambda: line.detection_limits("y"), "no input"),
        (lambda: line.detection_limits("x", alpha=5), "alpha=5"),
        (lambda: line.detection_limits("x", readings=0), "readings=0"),
        (
            lambda: fit("y = a*z + b*x", data, START, check=False).detection_limits("x"),
            "depends on 'z'",
        ),
        (
            lambda: fit("y = a + b*log(x)", data, START, check=False).detection_limits("x"),
            "the blank",
        ),
    ]:
        with pytest.raises(SympropError, match=message):
            call()
