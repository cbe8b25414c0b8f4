"""Times the default method against first order and the last release's "auto", in CPU time.

    python -m tests.benchmarks.default_method [FOLDER]

FOLDER holds the release's source. Without it, today's "auto" is the peer, which makes the same
draws as the default method and judges fewer rows.
"""

import os
import subprocess
import sys
import time
import warnings

import numpy as np

from symprop import Model, Normal

MODEL = Model("y = a*exp(x)", x=Normal("centre", "width"), a=Normal(2, 0.02))
SIZES = 100, 3000, 50_000


def best_time(widths, method):
    data, times = {"centre": np.linspace(0, 1, len(widths)), "width": widths}, []
    for _ in range(7):
        started = time.process_time()
        with warnings.catch_warnings(action="ignore"):  # first order's, of the rows that fail
            assert MODEL.propagate(data, method=method)["y"].std.all()
        times.append(time.process_time() - started)
    return min(times)


def where_all_fail(method):
    return [best_time(np.linspace(0.3, 0.5, rows), method) for rows in SIZES]


def in_a_process(folder, method):
    code = f"import runpy; print(*runpy.run_path({__file__!r})['where_all_fail']({method!r}))"
    environment = {**os.environ, "PYTHONPATH": os.path.abspath(folder)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment)
    return np.array(printed.split(), dtype=float)


def main(release="."):
    widths = np.full(300_000, 0.01)
    widths[[5, 77_777]] = 0.5
    few = best_time(widths, None) / best_time(widths, "linear")
    print(f"2 of 300,000 rows fail: {few:.2f} times first order")
    rounds = [(in_a_process(".", None), in_a_process(release, "auto")) for _ in range(3)]
    every = np.divide(*np.min(rounds, axis=0))
    for rows, own in zip(SIZES, every, strict=True):
        print(f'All of {rows:,} rows fail: {own:.2f} times "auto"')
    return int(few > 5 or every.max() > 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
