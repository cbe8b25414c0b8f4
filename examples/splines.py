"""A spline through simulated data: bands, and an error in the feature passed through it."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from symprop import Model, Normal
from symprop.adapters import from_sklearn


def true_signal(T):
    """A simulated sensor, which switches on near 330 K."""
    return 5 * np.tanh((T - 330) / 25)


rng = np.random.default_rng(0)
X = pd.DataFrame({"T": rng.uniform(280, 380, 200)})
signal = (true_signal(X["T"]) + rng.normal(0, 0.2, len(X))).rename("signal")

pipeline = make_pipeline(SplineTransformer(n_knots=7), LinearRegression()).fit(X, signal)
sensor = from_sklearn(pipeline, X, signal)

grid = np.linspace(290, 370, 5)
curve = sensor.propagate({"T": grid})["signal"]
table = pd.DataFrame({"T": grid, "truth": true_signal(grid), "fit": curve.value})
table["curve low"], table["curve high"] = curve.interval(0.95, kind="epistemic")
table["reading low"], table["reading high"] = curve.interval(0.95)
print(table.round(2).to_string(index=False))

# The spline's own derivative carries a thermometer's error into the signal.
reading = Model(sensor, T=Normal(330, 1.5)).propagate()["signal"]
print(f"\nAt 330 ± 1.5 K the signal is {reading}, with slope {reading.sensitivity('T'):.3f} per K")
print(reading.budget())
