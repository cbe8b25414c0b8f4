"""A weighted non-linear fit: enzyme rates whose errors grow with the substrate. Simulated data."""

import numpy as np

from symprop import fit

rng = np.random.default_rng(0)
substrate = np.repeat([0.2, 0.5, 1, 2, 4, 8], 3)  # mmol/L
error = 0.3 + 0.2 * substrate
data = {"S": substrate, "v": 20 * substrate / (2.5 + substrate) + rng.normal(0, error), "u": error}
law, start = "v = Vmax*S/(Km + S)", {"Vmax": 10, "Km": 1}

# If the errors are known, state them. The chi-square then tests the law.
stated = fit(law, data, start, sigma="u")
print(stated.summary())

# If only their ratios are known, give weights, and the scale is estimated.
weighted = fit(law, data, start, weights="1/(1.5 + S)**2")
print(f"\n{weighted.summary()}")
for name, (low, high) in weighted.profile_intervals().items():
    print(f"95% profile interval of {name}: {low:.2f} to {high:.2f}")

v = weighted.with_scatter(weight="1/(1.5 + S)**2").propagate({"S": 3})["v"]
print(f"\nA new measurement at S = 3: {v}")
