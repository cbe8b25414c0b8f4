"""A forest's value and both variances beside its own `predict`, and `from_sklearn` beside `fit`."""

import statistics
import time
import tracemalloc

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from symprop.adapters import from_sklearn

FORESTS = {
    "random forest": RandomForestRegressor(200),
    "min_samples_leaf=5": RandomForestRegressor(200, max_features=1 / 3, min_samples_leaf=5),
    "max_depth=6": RandomForestRegressor(200, max_depth=6),
    "extra trees": ExtraTreesRegressor(200, bootstrap=True),
}


def seconds(work, *arguments, clock=time.perf_counter):
    start = clock()
    work(*arguments)
    return clock() - start


def ratios(forest, pairs=7):
    """Our time over scikit-learn's: to predict 20,000 rows, and to build on 2,000."""
    X, y = make_friedman1(22_000, noise=1, random_state=0)
    X, y, new = X[:2000], y[:2000], X[2000:].clip(0.01, 0.99)
    forest = clone(forest).set_params(n_jobs=2, random_state=0)
    fitting = seconds(forest.fit, X, y)
    model = from_sklearn(forest, X, y)
    building = seconds(from_sklearn, forest, X, y)
    data = {f"x{place}": column for place, column in enumerate(new.T)}

    def propagate():
        estimate = model.propagate(data)["y"]
        return estimate.value, estimate.epistemic_var, estimate.aleatoric_var

    np.testing.assert_allclose(propagate()[0], forest.predict(new), rtol=1e-12)
    predicting = [seconds(propagate) / seconds(forest.predict, new) for _ in range(pairs)]
    return statistics.median(predicting), building / fitting


def cost_of_building(forest, rows):
    X, y = make_friedman1(rows, noise=1, random_state=0)
    forest = clone(forest).set_params(n_estimators=50, n_jobs=2, random_state=0).fit(X, y)
    elapsed = min(seconds(from_sklearn, forest, X, y, clock=time.process_time) for _ in range(2))
    tracemalloc.start()
    from_sklearn(forest, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([elapsed, peak])


def main():
    print(f"{'':22}{'propagate':>10}{'build':>8}   with 10 times the training rows")
    print(f"{'':22}{'/ predict':>10}{'/ fit':>8}{'time':>10}{'memory':>10}")
    for name, forest in FORESTS.items():
        predicting, building = ratios(forest)
        time_growth, memory = cost_of_building(forest, 20_000) / cost_of_building(forest, 2000)
        print(f"{name:22}{predicting:10.2f}{building:8.2f}{time_growth:10.1f}{memory:10.1f}")


if __name__ == "__main__":
    main()
