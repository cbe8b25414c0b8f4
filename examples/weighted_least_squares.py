"""A calibration line whose scatter grows with the signal. The data is simulated."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from symprop import Model, Normal
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
standards = pd.DataFrame({"concentration": np.repeat([1.0, 2, 5, 10, 20, 50], 5)})
# The true scatter is 0.02 times the concentration, so the weights are 1/concentration².
signal = (0.1 + standards.concentration * rng.normal(0.5, 0.02, 30)).rename("signal")
weights = standards.concentration**-2

estimator = LinearRegression().fit(standards, signal, sample_weight=weights)
line = from_sklearn(estimator, standards, signal, sample_weight=weights)
print(line.summary(), end="\n\n")

# New rows need their weights too.
line = line.with_scatter(weight="1/concentration^2")
predicted = line.propagate({"concentration": np.array([2.0, 40.0])})["signal"]
print("signal at a concentration of 2:", predicted[0], "and of 40:", predicted[1], end="\n\n")

# The coefficients keep their correlation in a formula, here the line read backwards.
unknown = Model(
    line.parameters,
    "found = (reading - signal_intercept)/signal_concentration",
    reading=Normal(5.1, 0.2, kind="aleatoric"),
).propagate()["found"]
print(unknown, unknown.budget(), sep="\n")
