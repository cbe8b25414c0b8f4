"""The budget of a hybrid model's mean over more rows than the workers can hold.

python -m tests.benchmarks.out_of_core [rows]
"""

import resource
import sys
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.linear_model import LinearRegression

from symprop import Model, Normal
from symprop.adapters import from_sklearn

FEATURES = ["loading", "acidity", "area"]
PARTITION_ROWS = 1_000_000
R, T, T_STD, FACTOR, FACTOR_STD = 8.314462618, 520.0, 0.5, 1e8, 1e6


def catalysts(seed, rows=PARTITION_ROWS):
    """Simulated."""
    return pd.DataFrame(np.random.default_rng(seed).uniform(0, 1, (3, rows)).T, columns=FEATURES)


def hybrid():
    X = catalysts(10**6, 200)
    noise = np.random.default_rng(0).normal(0, 100, len(X))
    y = pd.Series(100_000 + X @ [3000, -2000, 1000] + noise, name="Ea")
    estimator = LinearRegression().fit(X, y)
    model = Model(
        from_sklearn(estimator, X, y),
        "k = A*exp(-Ea/(R*T))",
        A=Normal(FACTOR, FACTOR_STD),
        T=Normal(T, T_STD, kind="aleatoric", per_row=True),
        R=R,
    )
    return model, estimator, X, y


def sums_by_hand(part, coefficients, intercept):
    energy = part.to_numpy() @ coefficients + intercept
    k = FACTOR * np.exp(-energy / (R * T))
    return pd.DataFrame([[k.sum(), *(k @ part.to_numpy()), k @ k, ((k * energy) ** 2).sum()]])


def budget_by_hand(frame, rows, estimator, X, y):
    meta = pd.DataFrame(np.zeros((0, 6)))
    sums = frame.map_partitions(sums_by_hand, estimator.coef_, estimator.intercept_, meta=meta)
    *weighted, squares, energy_squares = sums.sum().compute()
    design = np.column_stack([np.ones(len(X)), X])
    scatter = np.sum((y - estimator.predict(X)) ** 2) / (len(X) - 4)
    slopes = np.array(weighted) / (R * T * rows)
    return {
        "A": (weighted[0] / rows * FACTOR_STD / FACTOR) ** 2,
        "Ea fit": scatter * slopes @ np.linalg.solve(design.T @ design, slopes),
        "Ea scatter": scatter * squares / (R * T * rows) ** 2,
        "T": energy_squares * (T_STD / (R * T**2 * rows)) ** 2,
    }


def usage():
    """This process's seconds of CPU, and its peak memory in bytes."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measured(client, work):
    def cpu():
        return sum(seconds for seconds, _ in client.run(usage).values())

    before, start = cpu(), time.perf_counter()
    found = work()
    return found, time.perf_counter() - start, cpu() - before


def main(rows=100_000_000):
    partitions = max(rows // PARTITION_ROWS, 1)
    rows = partitions * PARTITION_ROWS
    model, *training = hybrid()
    frame = dd.from_map(catalysts, range(partitions), meta=catalysts(0, 0))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, memory_limit="2GB", **options) as cluster,
        Client(cluster) as client,
    ):
        expected, peer_wall, peer_cpu = measured(
            client, lambda: budget_by_hand(frame, rows, *training)
        )
        budget, wall, cpu = measured(client, lambda: model.propagate(frame)["k"].mean().budget())
        peak = max(memory for _, memory in client.run(usage).values())
    error = max(abs(budget.variances[name] / variance - 1) for name, variance in expected.items())
    print(budget)
    print(f"{rows:,} rows ({rows * 24 / 1e9:.1f} GB) on two workers of 2 GB each")
    print(f"symprop: {wall:.1f} s, {cpu:.1f} s of worker CPU, compilation included")
    print(f"The same four variances by hand: {peer_wall:.1f} s, {peer_cpu:.1f} s of worker CPU")
    print(f"Peak worker memory: {peak / 1e9:.2f} GB. Largest relative difference: {error:.1e}")
    assert error < 1e-8


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
