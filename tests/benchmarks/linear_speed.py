"""Prediction intervals of a linear model, 10 features and a million rows, beside statsmodels."""

import time

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

from symprop.adapters import from_sklearn

PAIRS = 9


def contestants(rows=1_000_000, features=10):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1.1, 1.1, (1000, features))).add_prefix("x")
    y = X.sum(axis=1).rename("y") + rng.normal(size=len(X))
    new = pd.DataFrame(rng.uniform(-1, 1, (rows, features))).add_prefix("x")
    fit = from_sklearn(LinearRegression().fit(X, y), X, y)
    peer, design = sm.OLS(y, sm.add_constant(X)).fit(), sm.add_constant(new).to_numpy()
    return (
        lambda: fit.propagate(new)["y"].interval(0.95),
        lambda: peer.get_prediction(design).conf_int(obs=True).T,
    )


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    ours, theirs = contestants()
    np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-9)
    pairs = np.array([(seconds(ours), seconds(theirs)) for _ in range(PAIRS)])
    own, peer = 1e3 * np.median(pairs, axis=0)
    ratio = np.median(pairs[:, 0] / pairs[:, 1])
    print(f"symprop {own:.0f} ms, statsmodels {peer:.0f} ms: ratio {ratio:.2f} (at most 0.4)")


if __name__ == "__main__":
    main()
