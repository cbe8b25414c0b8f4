"""Prediction intervals for a random forest, on simulated data whose noise grows with pressure."""

import numpy as np
import pandas
from sklearn.ensemble import RandomForestRegressor

from symprop import Normal
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
runs = pandas.DataFrame(
    {"temperature": rng.integers(300, 401, 1500), "pressure": rng.uniform(1, 5, 1500).round(1)}
)
true_yield = 40 + 0.3 * (runs.temperature - 300) + 2 * runs.pressure
measured = (true_yield + rng.normal(0, 0.8 * runs.pressure)).rename("yield")
X, y, new, observed = runs[:500], measured[:500], runs[500:], measured[500:]

forest = RandomForestRegressor(100, min_samples_leaf=3, random_state=0).fit(X, y)

print("90% intervals  coverage  width at low pressure  at high pressure")
coverage, widths = {}, {}
for variance in ("calibrated", "marginal", "trees"):
    low, high = from_sklearn(forest, X, y, variance=variance).propagate(new)["yield"].interval(0.9)
    coverage[variance] = np.mean((low < observed) & (observed < high))
    widths[variance] = [(high - low)[rows].mean() for rows in (new.pressure < 2, new.pressure > 4)]
    print("{:13}{:10.1%}{:23.1f}{:18.1f}".format(variance, coverage[variance], *widths[variance]))

# A forest's derivative is zero, yet an error in a feature still reaches the result.
model = from_sklearn(forest, X, y)
one_run = model.propagate({"temperature": Normal(350, 10), "pressure": 2.0})["yield"]
print(f"\n{one_run.budget()}\n\n{model.summary()}")
