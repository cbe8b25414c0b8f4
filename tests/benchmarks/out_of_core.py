"""The budget of a hybrid model's mean over more rows than the workers can hold.

python -m tests.benchmarks.out_of_core [rows]
"""

import resource
import sys
import time
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.linear_model import LinearRegression

from symprop import Model, Normal
from symprop.adapters import from_sklearn
from tests.benchmarks.timing import print_header, print_row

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

    def ours(data=frame):
        return model.propagate(data)["k"].mean().budget()

    print(f"{rows:,} rows ({rows * 24 / 1e9:.1f} GB), on workers of one thread and 2 GB each")
    print_header("Workers", "Start-up", "symprop", "By hand", "Ratio", "Of CPU time", "Peak memory")
    for workers in (1, 2):
        with (
            LocalCluster(n_workers=workers, memory_limit="2GB", **options) as cluster,
            Client(cluster) as client,
        ):
            # Both sides first import what they need, and symprop compiles, on a few partitions.
            few = frame.partitions[:4]
            budget_by_hand(few, rows, *training)
            start = measured(client, partial(ours, few))[1]
            expected, peer, peer_cpu = measured(
                client, partial(budget_by_hand, frame, rows, *training)
            )
            budget, wall, cpu = measured(client, ours)
            peak = max(memory for _, memory in client.run(usage).values())
        times = [f"{seconds:.1f} s" for seconds in (start, wall, peer)]
        ratios = [f"{wall / peer:.2g}", f"{cpu / peer_cpu:.2g}"]
        print_row([str(workers), *times, *ratios, f"{peak / 1e9:.2f} GB"])
        error = max(abs(budget.variances[name] / own - 1) for name, own in expected.items())
        assert error < 1e-8
    print(f"\nThe target is a ratio of 2. Largest relative difference: {error:.1e}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
