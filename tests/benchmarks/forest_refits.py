"""A forest's variances against real refits: on four times as much.

The rate is fitted on the data sets of the tuning list, and the predictions are judged on the rest.
"""

import warnings

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from symprop import ExtrapolationWarning
from symprop.adapters import from_sklearn
from symprop.adapters.forests.forest import Forest
from tests.benchmarks.datasets import JUDGING, REAL, SIMULATED, TUNING

TREES, SPLITS = 100, 3


def estimate_at(new, X, y, seed):
    forest = RandomForestRegressor(TREES, random_state=seed).fit(X, y)
    data = {f"x{place}": column for place, column in enumerate(new.T)}
    return from_sklearn(forest, X, y, groups=False).propagate(data)["y"]


def variances_before_and_after(name):
    """The mean epistemic and aleatoric variances, with a quarter of the rows and with all."""
    found = []
    for seed in range(SPLITS):
        X, y = (SIMULATED | REAL)[name](seed)
        size = len(y) // 6
        for rows in (size, 4 * size):
            estimate = estimate_at(X[4 * size :], X[:rows], y[:rows], seed)
            found.append([estimate.epistemic_var.mean(), estimate.aleatoric_var.mean()])
    return np.reshape(found, (SPLITS, 2, 2)).mean(axis=0)


def learning(names):
    print(f"{'std after / before':20}{'rate':>6}{'epistemic':>11}{'total':>7}{'predicted':>11}")
    rows, gain = [], 4**-Forest.learning_rate
    for name in names:
        before, after = variances_before_and_after(name)
        ratios = after[0] / before[0], after.sum() / before.sum(), before @ [gain, 1] / before.sum()
        rows.append([-np.log(ratios[0]) / np.log(4), *np.sqrt(ratios)])
        print("{:20}{:6.2f}{:11.2f}{:7.2f}{:11.2f}".format(name, *rows[-1]), flush=True)
    print("{:20}{:6.2f}{:11.2f}{:7.2f}{:11.2f}".format("mean", *np.mean(rows, axis=0)))
    print(f"The predicted ratio of the epistemic std is {gain**0.5:.2f}.\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ExtrapolationWarning)
    learning(TUNING)
    learning(JUDGING)
