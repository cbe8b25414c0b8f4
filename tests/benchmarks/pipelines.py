"""The time of each basis, as a ratio to that of the scikit-learn step that it stands for."""

import time
import timeit

import numpy as np
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler

from symprop.adapters.pipelines.pipeline import unwrap


def best_time(function, rows):
    return min(timeit.repeat(lambda: function(rows), timer=time.process_time, number=1, repeat=5))


def main():
    rows = np.random.default_rng(0).uniform(1, 5, (200_000, 6))
    X, y = rows[:500], rows[:500, 0]
    for step in (StandardScaler(), PolynomialFeatures(3), SplineTransformer(), PCA(3)):
        basis = unwrap(make_pipeline(step, DummyRegressor()).fit(X, y), X, y).basis
        ratio = best_time(basis.transform, rows) / best_time(step.transform, rows)
        print(f"{type(step).__name__:20} {ratio:.2f} of scikit-learn's time")


if __name__ == "__main__":
    main()
