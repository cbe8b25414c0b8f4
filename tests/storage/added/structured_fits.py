"""Fits to uncertain and correlated data, and to several responses."""

import numpy as np
import pint

from symprop import Normal, fit

_T = np.arange(24.0)
_NOISE = np.random.default_rng(0).normal(0, 0.05, (3, 24))
_ROWS = {"t": [3.0, 3.5, 20.0], "g": ["a", "a", "b"]}


def drifting_groups():
    y = 1 + 0.1 * _T + _NOISE[0].cumsum() + 4 * _NOISE[1, :4].repeat(6)
    data = {"t": _T, "g": np.arange(4).repeat(6), "y": y}
    options = {"groups": "g", "autocorrelation": "t", "weights": "1/y"}
    return fit("y = a + b*t", data, {"a": 1, "b": 1}, **options), _ROWS


def uncertain_system():
    A = 2 * np.exp(-0.1 * _T)
    data = {"t": Normal(_T, 0.05), "A": A + _NOISE[0], "B": 2 - A + _NOISE[2]}
    model = ["A = A0*exp(-k*t); B = total - A", {"total": Normal(2.1, 0.1)}]
    return fit(model, data, {"A0": 1, "k": 1}, prior={"k": Normal(0.1, 0.01)}), {"t": _ROWS["t"]}


def drift_in_minutes():
    data = {"x": _T % 5, "t": pint.Quantity(_T, "min"), "y": _T % 5 + _NOISE[0].cumsum()}
    fitted = fit("y = a + b*x", data, {"a": 1, "b": 1}, autocorrelation="t")
    return fitted, {"x": [1.0, 2.0, 3.0], "t": _ROWS["t"]}


KINDS = {
    "drift_in_minutes": drift_in_minutes,
    "drifting_groups": drifting_groups,
    "uncertain_system": uncertain_system,
}
