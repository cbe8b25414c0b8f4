"""Times the default method against first order and "auto", in CPU time within one run."""

import sys
import time
import warnings

import numpy as np

from symprop import Model, Normal

MODEL = Model("y = a*exp(x)", x=Normal("centre", "width"), a=Normal(2, 0.02))


def ratio(widths, peer):
    """The best of five runs of the default, over that of the peer."""
    data, best = {"centre": np.linspace(0, 1, len(widths)), "width": widths}, {}
    for method in [None, peer] * 5:
        started = time.process_time()
        with warnings.catch_warnings(action="ignore"):  # first order's, of the rows that fail
            assert MODEL.propagate(data, method=method)["y"].std.all()
        best[method] = min(best.get(method, np.inf), time.process_time() - started)
    return best[None] / best[peer]


def main():
    widths = np.full(300_000, 0.01)
    widths[[5, 77_777]] = 0.5
    few = ratio(widths, "linear")
    print(f"2 of 300,000 rows fail: {few:.2f} times first order")
    every = {rows: ratio(np.linspace(0.3, 0.5, rows), "auto") for rows in (100, 3000, 50_000)}
    for rows, own in every.items():
        print(f'All of {rows:,} rows fail: {own:.2f} times "auto"')
    return int(few > 5 or max(every.values()) > 1)


if __name__ == "__main__":
    sys.exit(main())
