"""From stress-strain curves to a band on the curve of a new polymer. Simulated data."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from symprop import Model, fit_groups
from symprop.adapters import from_sklearn

# Linear at low strain with the modulus E, level at the yield stress Y, and softer when warmer.
LAW = "stress = Y*tanh(E*strain/Y)*exp(-softening*(T - 296))"  # MPa, and T in K
rng = np.random.default_rng(0)


def simulate(count):
    """Polymers' descriptors, and their true parameters, which the descriptors explain in part."""
    crystallinity, filler, crosslinks = rng.uniform(0, 1, (3, count))
    own = rng.multivariate_normal([0, 0, 0], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]], count).T
    descriptors = {"crystallinity": crystallinity, "filler": filler, "crosslinks": crosslinks}
    truth = {
        "E": 1500 + 700 * crystallinity + 600 * filler**2 + 60 * own[0],
        "Y": 40 + 15 * crystallinity + 12 * crosslinks * (1 - 0.5 * filler) + 1.5 * own[1],
        "softening": 0.012 - 0.005 * crosslinks + 0.0004 * own[2],
    }
    return pd.DataFrame(descriptors), pd.DataFrame(truth)


def true_stress(p):
    return p.Y * np.tanh(p.E * p.strain / p.Y) * np.exp(-p.softening * (p["T"] - 296))


conditions = pd.MultiIndex.from_product(
    [[296, 316, 336], np.linspace(0.01, 0.08, 6)], names=["T", "strain"]
).to_frame(index=False)
descriptors, truth = simulate(400)
points = truth.reset_index(names="polymer").merge(conditions, how="cross")
tests = points[["polymer", "T", "strain"]].assign(stress=rng.normal(true_stress(points), 2.5))

# Curves to parameters, parameters to a forest, and the forest back into the law.
curves = fit_groups(LAW, tests, start={"E": 2000, "Y": 50, "softening": 0.01}, by="polymer")
forest = RandomForestRegressor(200, min_samples_leaf=5, random_state=0)
forest.fit(descriptors, curves.values)
polymer = Model(from_sklearn(forest, descriptors, curves.values, y_cov=curves.cov), LAW)

strain = np.array([0.01, 0.02, 0.04, 0.08])
new = {"crystallinity": 0.6, "filler": 0.3, "crosslinks": 0.5, "T": 310, "strain": strain}
stress = polymer.propagate(new)["stress"]
print("A new polymer at 310 K\nstrain  stress  90% band")
for row in zip(strain, stress.value, *stress.interval(0.9), strict=True):
    print("{:6.2f}  {:6.1f}  {:.1f} to {:.1f}".format(*row))
print(f"\n{stress[-1].budget(by=['E', 'Y', 'softening'])}\n")

# Without y_cov, the error of fitting each curve passes for a difference between polymers.
unseen = pd.concat(simulate(1000), axis=1).merge(conditions, how="cross")
without = Model(from_sklearn(forest, descriptors, curves.values), LAW)
coverage, width = {}, {}
for label, model in {"with y_cov": polymer, "without": without}.items():
    low, high = model.propagate(unseen[list(model.inputs)])["stress"].interval(0.9)
    coverage[label], width[label] = (
        true_stress(unseen).between(low, high).mean(),
        (high - low).mean(),
    )
    print(
        f"90% bands {label}: {width[label]:.2f} MPa wide, hold {coverage[label]:.1%} of true points"
    )
