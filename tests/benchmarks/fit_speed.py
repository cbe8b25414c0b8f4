"""The time of a kinetic fit against SciPy's, and how a fit's time and memory grow with its rows.

    python -m tests.benchmarks.fit_speed [kinetics] [growth]

Both sides run on one thread. SciPy gets its fastest method among those that reach 5 digits of the
parameters, with the rate matrix built once for each solve. The exit status is 1 if symprop is the
slower, or if ten times the rows take over 15 times the time or the memory.
"""

import contextlib
import io
import runpy
import sys
import time
import timeit
import tracemalloc
from pathlib import Path

import numpy as np
from scipy import signal
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from symprop import Normal, fit, fit_groups

EXAMPLE = Path(__file__).parents[2] / "examples" / "alpha_pinene.py"
DECAY, START = "y = a*exp(-b*x)", {"a": 3, "b": 1}


def seconds(run, repeat):
    return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=repeat))


def with_scipy(table, method, rtol):
    times, observed = table["t"].to_numpy(), table.to_numpy()[:, 1:].T

    def residuals(scaled):
        k1, k2, k3, k4, k5 = scaled * 1e-4
        rates = np.zeros((5, 5))
        rates[:3, 0], rates[2:, 2], rates[2::2, 4] = (
            [-k1 - k2, k1, k2],
            [-k3 - k4, k3, k4],
            [k5, -k5],
        )
        span, first = (0, times[-1]), [100.0, 0, 0, 0, 0]
        found = solve_ivp(lambda t, y: rates @ y, span, first, method, times, rtol=rtol, atol=rtol)
        return (found.y - observed).ravel()

    return least_squares(residuals, np.ones(5), method="lm", ftol=1e-12).x * 1e-4


def kinetics():
    with contextlib.redirect_stdout(io.StringIO()):
        example = runpy.run_path(str(EXAMPLE))
    table, best = example["table"], [row.value for row in example["kinetics"].summary().rows]
    own = seconds(lambda: fit(example["SCHEME"], table, example["START"], weights=1), 7)
    peers = {}
    for method in ("RK45", "DOP853", "LSODA"):
        for rtol in (1e-5, 1e-6, 1e-7):
            if abs(with_scipy(table, method, rtol) / best - 1).max() < 1e-5:
                name = f"{method} at rtol {rtol:g}"
                peers[name] = seconds(lambda m=method, r=rtol: with_scipy(table, m, r), 3)
                break
    name = min(peers, key=peers.get)
    print(
        f"α-pinene: symprop {own * 1e3:.0f} ms, SciPy ({name}) {peers[name] * 1e3:.0f} ms: "
        f"ratio {peers[name] / own:.2f}"
    )
    return own > peers[name]


def jobs(count):
    rng, x = np.random.default_rng(0), np.linspace(0, 5, count)
    curve, noise, labels = 5 * np.exp(-0.4 * x), rng.normal(0, 0.05, count), np.arange(count) // 10
    data, uncertain = {"x": x, "y": curve + noise}, Normal(rng.normal(x, 0.03), 0.03)
    drifting = {"x": x, "y": curve + signal.lfilter([1], [1, -0.7], noise)}
    grouped = {"x": x, "y": curve + noise + rng.normal(0, 0.05, count)[labels]}
    own_x = np.arange(count) % 10 / 2
    runs = {"x": own_x, "y": rng.uniform(3, 7, count)[labels] * np.exp(-0.4 * own_x) + noise}
    return {
        "errors in x": lambda: fit(DECAY, {**data, "x": uncertain}, START).summary(),
        "autocorrelation": lambda: fit(DECAY, drifting, START, autocorrelation="x").summary(),
        "groups of 10": lambda: fit(DECAY, grouped, START, groups=labels).summary(),
        "shared, in groups of 10": lambda: fit_groups(DECAY, runs, START, labels, shared=["b"]),
    }


def peak_megabytes(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def growth():
    print(
        "| Fit | 10,000 rows | 100,000 rows | Ratio of times | Of memory |\n|---|---|---|---|---|"
    )
    small, large, missed = jobs(10_000), jobs(100_000), False
    for name in small:
        memory = [peak_megabytes(own[name]) for own in (small, large)]
        times = [seconds(own[name], 2) for own in (small, large)]
        cells = [f"{t:.2f} s, {m:.0f} MB" for t, m in zip(times, memory, strict=True)]
        ratios = times[1] / times[0], memory[1] / memory[0]
        print(f"| {name} | {' | '.join(cells)} | {ratios[0]:.1f} | {ratios[1]:.1f} |", flush=True)
        missed |= max(ratios) > 15
    return missed


if __name__ == "__main__":
    with threadpool_limits(1):
        parts = [
            part for part in (kinetics, growth) if part.__name__ in sys.argv or not sys.argv[1:]
        ]
        sys.exit(int(any([part() for part in parts])))  # noqa: C419
