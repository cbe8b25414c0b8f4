"""Forest intervals beside three peers: coverage, the worst fifth of rows, and interval scores.

It runs on the data sets that no choice was tuned on, or with --tuning on the others.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
from mapie.regression import CrossConformalRegressor
from quantile_forest import RandomForestQuantileRegressor
from sklearn.ensemble import RandomForestRegressor

from symprop import ExtrapolationWarning
from symprop.adapters import from_sklearn
from tests.benchmarks.datasets import JUDGING, REAL, SIMULATED, TUNING

LEVELS = np.array([0.9, 0.95])
ENDS = np.column_stack([(1 - LEVELS) / 2, (1 + LEVELS) / 2])
SPLITS, TREES, MOST_TRAINING_ROWS = 6, 100, 600
PEERS = ("OOB quantiles", "quantile-forest", "MAPIE CV+")


def intervals(X, y, new, seed):
    """The forest's predictions, and each method's intervals as levels × ends × rows."""
    forest = RandomForestRegressor(TREES, oob_score=True, random_state=seed).fit(X, y)
    predicted, found = forest.predict(new), {}
    data = {f"x{place}": column for place, column in enumerate(new.T)}
    for variance in ("calibrated", "marginal", "trees"):
        estimate = from_sklearn(forest, X, y, variance=variance, groups=False).propagate(data)["y"]
        found[variance] = np.array([estimate.interval(level) for level in LEVELS])
    found["OOB quantiles"] = predicted + np.quantile(y - forest.oob_prediction_, ENDS)[..., None]
    # Meinshausen's settings: leaves of five rows, all of them kept.
    quantiles = RandomForestQuantileRegressor(
        TREES, min_samples_leaf=5, max_samples_leaf=None, random_state=seed
    ).fit(X, y)
    found["quantile-forest"] = quantiles.predict(new, list(ENDS.flat)).T.reshape(2, 2, -1)
    mapie = CrossConformalRegressor(
        RandomForestRegressor(TREES, random_state=seed), list(LEVELS), cv=5, random_state=seed
    )
    found["MAPIE CV+"] = mapie.fit_conformalize(X, y).predict_interval(new)[1].T
    return predicted, found


def judge(bounds, observed, orderings):
    """For each level: coverage, that of the worst fifth by any ordering, and the interval score."""
    low, high = bounds[:, 0], bounds[:, 1]
    miss = np.maximum(low - observed, 0) + np.maximum(observed - high, 0)
    fifths = [rows for by in orderings.T for rows in np.array_split(by.argsort(kind="stable"), 5)]
    worst = np.min([(miss[:, rows] == 0).mean(axis=1) for rows in fifths], axis=0)
    score = (high - low + 2 / (1 - LEVELS[:, None]) * miss).mean(axis=1)
    return np.array([(miss == 0).mean(axis=1), worst, score])


def on_data_set(name):
    bounds, observed, orderings = defaultdict(list), [], []
    for seed in range(SPLITS):
        X, y = (SIMULATED | REAL)[name](seed)
        size = min(len(y) * 3 // 5, MOST_TRAINING_ROWS)
        predicted, found = intervals(X[:size], y[:size], X[size:], seed)
        for method, ends in found.items():
            bounds[method].append(ends)
        observed.append(y[size:])
        orderings.append(np.column_stack([predicted, X[size:]]))
    pooled = np.concatenate(observed), np.concatenate(orderings)
    figures = {method: judge(np.concatenate(b, axis=2), *pooled) for method, b in bounds.items()}
    reference = figures["OOB quantiles"][2].copy()
    for own in figures.values():
        own[2] /= reference
    return figures


def show(name, figures):
    for method, own in figures.items():
        print(f"{name:17}{method:17}" + "".join(f"{x:7.3f}" for x in own.flat), flush=True)


def main():
    warnings.simplefilter("ignore", ExtrapolationWarning)
    print(f"{'':34}{'coverage':>14}{'worst fifth':>14}{'score':>14}\n{'':34}", end="")
    print("    90%    95%" * 3)
    results = []
    for name in TUNING if "--tuning" in sys.argv else JUDGING:
        results.append(on_data_set(name))
        show(name, results[-1])
    means = {method: np.mean([own[method] for own in results], axis=0) for method in results[0]}
    show("mean", means)
    for peer in PEERS:
        lead = 1 - np.mean([own["calibrated"][2] / own[peer][2] for own in results], axis=0)
        print(f"calibrated is ahead of {peer} by {lead[0]:.1%} at 90% and {lead[1]:.1%} at 95%")
        assert (lead > 0).all()
    for variance in ("calibrated", "marginal"):
        assert (abs(means[variance][0] - LEVELS) <= 0.03).all()


if __name__ == "__main__":
    main()
