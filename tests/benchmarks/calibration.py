"""Coverage of prediction intervals, for each family of estimators and at the end of a chain.

Run as `python -m tests.benchmarks.calibration`; `--no-peers` skips the forests' interval scores.
It exits with 1 if a target is missed.
"""

import argparse
import sys
import time
import warnings

import numpy as np
import pandas
from scipy.linalg import LinAlgWarning
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import (
    BayesianRidge,
    ElasticNetCV,
    GammaRegressor,
    HuberRegressor,
    LassoCV,
    LinearRegression,
    RidgeCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from symprop import SympropWarning
from symprop.adapters import from_sklearn
from tests.adapters.kinetics import chain_coverage
from tests.benchmarks.datasets import REAL, SIMULATED

LEVELS = (0.9, 0.95)
TOLERANCE = 0.03
SPLITS = 5
MOST_TRAINING_ROWS = 400
# For 90% intervals: each family's mean over the sets, and its least in one set.
MEAN_COVERAGE, LEAST_COVERAGE = (0.87, 0.94), 0.83


def own_errors(make, most_rows=None):
    def adapt(X, y):
        X, y = X[:most_rows], y[:most_rows]
        return from_sklearn(make().fit(X, y), X, y)

    return adapt


def scaled(last_step):
    return make_pipeline(StandardScaler(), last_step)


def gamma(X, y):
    return own_errors(lambda: scaled(GammaRegressor(alpha=0, solver="newton-cholesky")))(X, y)


def process():
    kernel = kernels.ConstantKernel() * kernels.RBF(3.0) + kernels.WhiteKernel(0.1)
    return scaled(GaussianProcessRegressor(kernel, normalize_y=True))


def boosting(X, y):
    cut = 2 * len(y) // 3
    estimator = GradientBoostingRegressor(n_estimators=60, random_state=0).fit(X[:cut], y[:cut])
    return from_sklearn(
        estimator, X[:cut], y[:cut], holdout=(X[cut:], y[cut:]), variance="marginal"
    )


def support_vectors(X, y):
    estimator = scaled(SVR(C=3 * y.std(), epsilon=0.1 * y.std())).fit(X, y)
    return from_sklearn(estimator, X, y, cv=5, groups=False, variance="marginal")


FAMILIES = {
    "least squares": own_errors(LinearRegression),
    "ridge": own_errors(lambda: scaled(RidgeCV(np.logspace(-3, 3, 13)))),
    "lasso": own_errors(lambda: scaled(LassoCV(alphas=20, cv=3, max_iter=5000))),
    "elastic net": own_errors(lambda: scaled(ElasticNetCV(alphas=20, cv=3, max_iter=5000))),
    "Bayesian ridge": own_errors(lambda: scaled(BayesianRidge())),
    "Huber": own_errors(lambda: scaled(HuberRegressor(alpha=0, max_iter=1000))),
    "gamma regression": gamma,
    "Gaussian process": own_errors(process, 200),
    "forest": own_errors(lambda: RandomForestRegressor(100, max_features=0.5, random_state=0)),
    "holdout (boosting)": boosting,
    "cv (SVR)": support_vectors,
}


def worst_fifth(held, X, predicted):
    """The lowest coverage in a fifth of the rows, by the prediction or by any one feature.

    The fifth is chosen on half of the rows and measured on the others, so that it is not luck.
    """
    fifths = [
        rows for order in np.argsort([predicted, *X.T], axis=1) for rows in np.array_split(order, 5)
    ]
    found = []
    for half in (0, 1):
        worst = min(fifths, key=lambda rows: held[rows[rows % 2 == half]].mean())
        found.append(held[worst[worst % 2 != half]].mean())
    return np.mean(found)


def one_split(adapt, X, y):
    cut = min(2 * len(y) // 3, MOST_TRAINING_ROWS)
    new, observed = X[cut:], y[cut:]
    columns = {f"x{place}": column for place, column in enumerate(new.T)}
    estimate = adapt(X[:cut], y[:cut]).propagate(columns, check=False)["y"]
    held = [(low <= observed) & (observed <= high) for low, high in map(estimate.interval, LEVELS)]
    return held[0].mean(), held[1].mean(), worst_fifth(held[0], new, estimate.value)


def measure():
    records = []
    for kind, sets in (("simulated", SIMULATED), ("real", REAL)):
        for name, load in sets.items():
            for seed in range(SPLITS):
                X, y = load(seed)
                records += [
                    (family, kind, name, *one_split(adapt, X, y))
                    for family, adapt in FAMILIES.items()
                    if adapt is not gamma or (kind == "real" and y.min() > 0)
                ]
    return pandas.DataFrame(records, columns=["family", "data", "set", *LEVELS, "worst fifth"])


def report_families():
    by_set = measure().groupby(["family", "data", "set"], sort=False).mean()
    families = by_set.groupby(["family", "data"], sort=False)
    means = families.mean().assign(lowest=families[0.9].min(), highest=families[0.9].max())
    print(f"{len(SIMULATED)} simulated and {len(REAL)} real sets, {SPLITS} splits of each.")
    print(
        (100 * means).round(1).sort_index(level="data", sort_remaining=False).to_string(),
        end="\n\n",
    )

    def is_off(table):
        return (abs(table[list(LEVELS)] - np.array(LEVELS)) > TOLERANCE).any(axis=1)

    print("Single sets more than 3 points off:")
    print((100 * by_set[is_off(by_set)].sort_index()).round(1).to_string(), end="\n\n")
    off = means.index[~means[0.9].between(*MEAN_COVERAGE) | (means["lowest"] < LEAST_COVERAGE)]
    return [f"{family}, on {kind} data" for family, kind in off]


def report_chains():
    misses = []
    print("90% intervals of ln k, from separate models for ln A and Ea:")
    for family, repeats in (("linear", 100), ("forest", 20)):
        for correlation in (0.9, -0.9):
            share = chain_coverage(family, correlation, repeats, training_rows=300)
            print(f"  {family}, correlation {correlation:+}: {share:.1%}")
            if not 0.87 <= share <= 0.93:
                misses.append(f"ln k from {family} models, correlation {correlation:+}")
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    with warnings.catch_warnings():
        # Every row counts, whether or not it would have been warned of.
        warnings.simplefilter("ignore", SympropWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", LinAlgWarning)
        misses = [*report_families(), *report_chains()]
    print(f"\nCPU time so far: {time.process_time():.0f} s")
    if not arguments.no_peers:
        from tests.benchmarks import forest_scores

        try:
            forest_scores.main()
        except AssertionError:
            misses.append("the forests' interval score or coverage")
    for miss in misses:
        print(f"Missed: {miss}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
