"""Screen a library of coatings against two limits, and choose the five experiments to run next.

The data is simulated, so the chosen experiments can be run here, and the promise checked.
"""

import numpy as np
import pandas
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from symprop import Model, Normal
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)
FEATURES = ["resin", "pigment", "cure"]  # each from -1 to 1


def recipes(count):
    return pandas.DataFrame(rng.uniform(-1, 1, (count, 3)), columns=FEATURES)


def measure(rows):
    """The laboratory: the logarithm of the wear in µm a year, and the density in g/cm³."""
    resin, pigment, cure = (rows[name] for name in FEATURES)
    log_wear = 2.2 - 0.5 * resin - 0.3 * cure + 0.4 * (pigment - 0.3) ** 2 + 0.2 * resin * cure
    density = 1.4 + 0.25 * pigment + 0.1 * resin
    noise = rng.normal(size=(2, len(rows)))
    return rows[FEATURES].assign(
        log_wear=log_wear + 0.06 * noise[0], density=density + 0.02 * noise[1]
    )


def coating_model(measured):
    X, Y = measured[FEATURES], measured[["log_wear", "density"]]
    surface = make_pipeline(PolynomialFeatures(2, include_bias=False), LinearRegression()).fit(X, Y)
    return Model(
        from_sklearn(surface, X, Y, name="coating"),
        "life = thickness/exp(log_wear)",  # years
        "mass = thickness*density",  # g/m²
        thickness=Normal(80, 1, kind="aleatoric"),  # µm
    )


corners = pandas.DataFrame([[-1.0] * 3, [1.0] * 3], columns=FEATURES)
measured = measure(pandas.concat([corners, recipes(28)]))
library = recipes(2000).rename(index="recipe {}".format)

# Screen: the chance that one specimen meets both limits, with the errors that they share.
screened = coating_model(measured).propagate(library)
chance = pandas.Series(screened.probability("life > 13 and mass < 120"), library.index)
shortlist = library.loc[chance.nlargest(20).index]
print(f"The likeliest of {len(library):,} recipes to last 13 years at under 120 g/m²")
print(shortlist.assign(chance=chance).head().round(2), end="\n\n")

# Plan: any recipe of the library may be made, to learn about the shortlist.
before = coating_model(measured).propagate(shortlist)["life"]
plan = before.next_experiments(library, n=5)
print(f"Five experiments to narrow the shortlist's life\n{plan.round(3)}\n")

# Run them, and refit.
after = coating_model(pandas.concat([measured, measure(plan)])).propagate(shortlist)["life"]

# Scatter stays, so the band to watch is the epistemic one.
std_before, std_after = (np.sqrt(life.epistemic_var.mean()) for life in (before, after))
std_promised = np.sqrt(plan["std_after"].iloc[-1] ** 2 - before.aleatoric_var.mean())
print(f"The epistemic uncertainty of the life was {std_before:.2f} years.")
print(f"The plan promised {std_promised:.2f}, and the refit gives {std_after:.2f}.")
