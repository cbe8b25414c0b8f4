"""Coverage of the penalised models' intervals on simulated truths, with alpha cross-validated.

Features are normal, with the correlation 0.5^|i − j|, and the scatter is 1. A sparse truth has
three coefficients that are not zero. A dense one draws all from a normal distribution.
"""

import sys
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV, LassoCV, RidgeCV

from symprop import ExtrapolationWarning, FitWarning
from symprop.adapters import from_sklearn

NEW_ROWS = 200
SETTINGS = [("sparse", 20, 60), ("sparse", 20, 200), ("dense", 20, 60), ("dense", 20, 200)]
SETTINGS.append(("sparse", 100, 60))
ESTIMATORS = {
    "Ridge": RidgeCV(np.logspace(-1, 3, 25)),
    "Lasso": LassoCV(alphas=25, eps=1e-2, cv=5),
    "ElasticNet": ElasticNetCV(alphas=25, eps=1e-2, cv=5),
}
MEASURES = ("the true mean by 95%", "new rows by 90%", "new rows by 95%")


def simulate(rng, truth, features, rows):
    lags = abs(np.subtract.outer(range(features), range(features)))
    X = rng.normal(size=(rows, features)) @ np.linalg.cholesky(0.5**lags).T
    slopes = rng.normal(0, features**-0.5, features)
    if truth == "sparse":
        slopes = np.zeros(features)
        slopes[[0, 1, 4]] = 3, 1.5, 2
    return X, X @ slopes, X @ slopes + rng.normal(size=rows)


def coverages(setting, seed):
    rows = setting[2]
    X, mean, y = simulate(np.random.default_rng(seed), *setting[:2], rows + NEW_ROWS)
    new = {f"x{place}": column for place, column in enumerate(X[rows:].T)}
    for name, estimator in ESTIMATORS.items():
        estimator.fit(X[:rows], y[:rows])
        for variance in ("posterior", "sandwich"):
            fit = from_sklearn(estimator, X[:rows], y[:rows], variance=variance)
            found = fit.propagate(new, check=False)["y"]
            intervals = found.interval(kind="epistemic"), found.interval(0.9), found.interval()
            targets = mean[rows:], y[rows:], y[rows:]
            yield (
                f"{name}, {variance}",
                [
                    np.mean((low <= target) & (target <= high))
                    for (low, high), target in zip(intervals, targets, strict=True)
                ],
            )


def main(repeats=40):
    for category in (ExtrapolationWarning, FitWarning, ConvergenceWarning):
        warnings.simplefilter("ignore", category)
    runs = [[dict(coverages(setting, seed)) for seed in range(repeats)] for setting in SETTINGS]
    for place, measure in enumerate(MEASURES):
        print(f"\nCoverage of {measure} intervals, in {repeats} repeats")
        print(" " * 22, *(f"{truth} {p}/{n}".rjust(14) for truth, p, n in SETTINGS))
        for method in runs[0][0]:
            found = np.array([[run[method][place] for run in own] for own in runs])
            cells = (f"{row.mean():.3f} ± {row.std() / repeats**0.5:.3f}" for row in found)
            print(method.ljust(22), *(cell.rjust(14) for cell in cells))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
