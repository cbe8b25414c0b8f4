"""What the reference method costs, beside the model's own work. All on one thread.

Run as `python -m tests.benchmarks.any_model_speed`.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from symprop.adapters import from_sklearn
from tests.benchmarks.timing import peak_bytes


def cpu_seconds(action, repeats=3):
    """The least processor time of all threads together."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def compare(what, own, peer, of):
    print(f"{what}: {own:.2f} s, {own / peer:.2f} times {of} ({peer:.2f} s)", flush=True)


def main():
    features, y = make_friedman1(101_000, noise=1, random_state=0)
    table = pandas.DataFrame(features).add_prefix("x")
    X, y, new = table[:1000], y[:1000], table[1000:]
    booster = XGBRegressor(n_estimators=300, max_depth=4, learning_rate=0.05, n_jobs=1).fit(X, y)
    fit = from_sklearn(booster, X, y)
    compare(
        "Adapting XGBoost on 1,000 rows",
        cpu_seconds(lambda: from_sklearn(booster, X, y)),
        cpu_seconds(lambda: cross_val_predict(booster, X, y, cv=5)),
        "its five-fold cross-validation",
    )

    def predict(rows):
        return fit.propagate(new[:rows])["y"].std

    own, peer = cpu_seconds(lambda: predict(100_000), 1), cpu_seconds(lambda: booster.predict(new))
    compare("Values and deviations of 100,000 rows", own, peer, "its own predict")
    for rows in (25_000, 100_000):
        print(f"Peak memory for {rows:,} rows: {peak_bytes(partial(predict, rows)) / 1e6:.0f} MB")

    rng = np.random.default_rng(0)
    wide = rng.normal(size=(2500, 2000))
    target, line = wide[:, 0] + rng.normal(size=2500), LinearRegression()
    peer = cpu_seconds(lambda: line.fit(wide, target), 1)
    own = cpu_seconds(lambda: from_sklearn(line, wide, target), 1)
    compare("Adapting least squares on 2,000 features", own, peer, "its fit")


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        main()
