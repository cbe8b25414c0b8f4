"""A Fourier basis on a simulated daily cycle, and the formula that it amounts to."""

import numpy as np
import pandas as pd
import sympy
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from symprop import Model, Normal
from symprop.adapters import FourierFeatures, from_sklearn

rng = np.random.default_rng(0)
X = pd.DataFrame({"hour": rng.uniform(0, 24, 150)})
angle = 2 * np.pi * X["hour"] / 24
T = (15 - 4 * np.cos(angle) + 1.5 * np.sin(2 * angle) + rng.normal(0, 0.5, len(X))).rename("T")

pipeline = make_pipeline(FourierFeatures(period=24, n_harmonics=2), LinearRegression()).fit(X, T)
cycle = from_sklearn(pipeline, X, T)
print("T =", sympy.N(cycle.expression("T"), 3))
print(cycle.summary())

# The coefficients keep their correlation in other formulas.
daily = Model(cycle.parameters, "amplitude = hypot(`T_sin1(hour)`, `T_cos1(hour)`)")
amplitude = daily.propagate()["amplitude"]
print(f"\nThe daily wave's amplitude is {amplitude}, and the truth is 4")

morning = Model(cycle, hour=Normal(9, 0.25)).propagate()["T"]
print(f"\nAt 9:00 ± 15 minutes, T is {morning}")
print(morning.budget())
