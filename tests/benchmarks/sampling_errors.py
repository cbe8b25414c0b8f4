"""Monte Carlo's stated errors against the real ones, over many seeds.

python -m tests.benchmarks.sampling_errors [seeds]

The real error is the root mean square distance from the truth, so it holds any bias too. The truth
is from NumPy by hand, with 20 million draws for each row.
"""

import sys

import numpy as np

from tests.benchmarks.screening import ENDS, JOBS
from tests.benchmarks.timing import print_header, print_row

ROWS, TRUE_DRAWS, BATCHES = 4, 20_000_000, 100


def truth(job):
    """4 × rows: the mean, the standard deviation and the ends."""
    rows, rng, found = job.prepare(job.data), np.random.default_rng(1), []
    for _ in range(BATCHES):
        y = job.by_hand(rows, rng, TRUE_DRAWS // BATCHES)
        found.append([y.mean(axis=1), y.std(axis=1), *np.quantile(y, ENDS, axis=1)])
    return np.mean(found, axis=0), np.var(found, axis=0) / BATCHES


def main(seeds=100):
    print_header("Model", "Draws", "Mean", "Standard deviation", "Worse end", "Its error, in u")
    ratios = []
    for job in (make(ROWS) for make in JOBS):
        expected, own_variance = truth(job)
        for samples in (256, 2000, 16_384):
            runs = [
                job.model.propagate(job.data, method="montecarlo", samples=samples, seed=seed)["y"]
                for seed in range(seeds)
            ]
            found = np.array([(y.value, y.std, *y.interval()) for y in runs])
            # The truth has an error of its own, which must not count, but may swamp ours.
            bias = np.maximum((found.mean(axis=0) - expected) ** 2 - 9 * own_variance, 0)
            real = np.sqrt(found.var(axis=0, ddof=1) + bias) / expected[1]
            real = np.array([*real[:2], real[2:].max(axis=0)])
            stated = (
                np.sqrt(np.mean([np.square(y.sampling[1:4]) for y in runs], axis=0)) / expected[1]
            )
            ratios.append(np.linalg.norm(stated, axis=1) / np.linalg.norm(real, axis=1))
            cells = [f"{ratio:.2f}" for ratio in ratios[-1]]
            print_row([job.name, f"{samples:,}", *cells, f"{np.sqrt(np.mean(real[2] ** 2)):.4f}"])
    print(f"\nStated over real errors, for {seeds} seeds and {ROWS} rows.")
    return int(not 2 / 3 < np.min(ratios) <= np.max(ratios) < 3 / 2)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
