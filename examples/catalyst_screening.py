"""Screen catalysts: a forest predicts ln A and Ea, and the rate law turns them into conversion.

The data is simulated. As in real kinetics, the errors of ln A and Ea largely cancel in the rate.
"""

import numpy as np
import pandas
from sklearn.ensemble import RandomForestRegressor

from symprop import Model, Normal
from symprop.adapters import from_sklearn

R = 8.314462618e-3  # kJ/(mol K)
rng = np.random.default_rng(0)


def simulate(count):
    """Catalysts' descriptors, and their ln A (A in 1/s) and Ea (kJ/mol)."""
    binding = rng.integers(-100, 101, count) / 100  # eV from the optimum
    loading = rng.integers(5, 51, count) / 10  # % of metal
    area = rng.integers(5, 31, count) * 10.0  # m²/g
    hidden = rng.normal(0, 3, count)  # what the descriptors miss
    Ea = 80 + 12 * abs(binding) + hidden
    lnA = 10 + 0.5 * np.log(loading * area / 100) + hidden / (R * 540) + rng.normal(0, 0.15, count)
    descriptors = pandas.DataFrame({"binding": binding, "loading": loading, "area": area})
    return descriptors, pandas.DataFrame({"lnA": lnA, "Ea": Ea})


X, Y = simulate(600)
candidates, truth = simulate(500)

forest = RandomForestRegressor(100, max_features=2, min_samples_leaf=3, random_state=0).fit(X, Y)
kinetics = from_sklearn(forest, X, Y, name="kinetics")
reactor = Model(
    kinetics,
    "k = exp(lnA - Ea/(R*T))",
    "conversion = 1 - exp(-k*t)",
    R=R,
    T=Normal(520, 1, kind="aleatoric"),  # K
    t=3600,  # s
)
# Conversion levels off at 1, so the rows in which first order fails are drawn.
conversion = reactor.propagate(candidates, samples=2000)["conversion"]
low, high = conversion.interval(0.9)

# Rank by the lower limit: a candidate must be both good and well known.
table = candidates.assign(conversion=conversion.value, low=low, high=high)
best = table.nlargest(5, "low")
print(f"The best of {len(table)} simulated candidates, with 90% intervals\n{best.round(2)}\n")
print(conversion[best.index[0]].budget())

correlation = kinetics.propagate(candidates).corr("lnA", "Ea").mean()
true_conversion = 1 - np.exp(-np.exp(truth.lnA - truth.Ea / (R * 520)) * 3600)
coverage = np.mean((low < true_conversion) & (true_conversion < high))
print(f"\nThe errors of ln A and Ea have a correlation of {correlation:.2f}.")
print(f"The intervals hold {coverage:.0%} of the true conversions.")
