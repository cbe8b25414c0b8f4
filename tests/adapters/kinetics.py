"""Simulated catalysts whose ln A and Ea scatter together."""

import numpy as np
import pandas
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from symprop import Model
from symprop.adapters import from_sklearn

RT = 8.314462618 * 520
FAMILIES = {
    "linear": lambda seed: LinearRegression(),
    "forest": lambda seed: RandomForestRegressor(60, min_samples_leaf=3, random_state=seed),
}


def catalysts(rng, rows, correlation):
    X = pandas.DataFrame(rng.uniform(size=(rows, 3)), columns=["u", "v", "w"])
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], rows)
    Y = {"lnA": 20 + 2 * X.u + X.v + noise[:, 0], "Ea": RT * (18 + X.u - 2 * X.w + noise[:, 1])}
    return X, pandas.DataFrame(Y)


def chain_coverage(family, correlation, repeats, training_rows):
    shares = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        X, Y = catalysts(rng, training_rows, correlation)
        # Each forest draws its own bootstrap samples, as separately trained ones would.
        fits = [
            from_sklearn(FAMILIES[family](2 * seed + place).fit(X, Y[name]), X, Y[name])
            for place, name in enumerate(Y)
        ]
        new, truth = catalysts(rng, 1000, correlation)
        estimate = Model(*fits, "lnk = lnA - Ea/RT", RT=RT).propagate(new)["lnk"]
        shares.append(estimate.coverage(truth.lnA - truth.Ea / RT).to_frame().observed[0.9])
    return float(np.mean(shares))
