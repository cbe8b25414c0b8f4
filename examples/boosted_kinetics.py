"""XGBoost predicts a catalyst's ln A and Ea, and the Arrhenius equation its rate. Simulated data.

The saved model then runs from the shell, where XGBoost need not be installed:

    python examples/boosted_kinetics.py
    symprop run kinetics.symprop loading=0.6 acidity=0.3 T=520+-2 --outputs lnk
"""

import numpy as np
import pandas as pd
from xgboost import XGBRegressor

from symprop import Model
from symprop.adapters import from_sklearn

rng = np.random.default_rng(0)


def catalysts(count):
    """ln A and Ea, in kJ/mol, scatter together, so their errors partly cancel in the rate."""
    X = pd.DataFrame(rng.uniform(size=(count, 2)), columns=["loading", "acidity"])
    shared, own = rng.normal(size=(2, count))
    lnA = 18 + 3 * np.sin(2.5 * X.loading) + 0.6 * shared
    Ea = 90 - 15 * X.acidity**2 + 2.5 * shared + 0.8 * own
    return X, pd.DataFrame({"lnA": lnA, "Ea": Ea})


X, Y = catalysts(300)
booster = XGBRegressor(n_estimators=80, max_depth=2, learning_rate=0.1).fit(X, Y)
kinetics = Model(from_sklearn(booster, X, Y), "lnk = lnA - Ea/(0.008314*T)")
kinetics.save("kinetics.symprop")

new, true = catalysts(1000)
lnk = kinetics.propagate(new.assign(T=520))["lnk"]
coverage = (true.lnA - true.Ea / (0.008314 * 520)).between(*lnk.interval(0.9)).mean()
print(f"90% intervals of ln k hold {coverage:.0%} of 1,000 new catalysts.\n")
print(lnk.budget())
