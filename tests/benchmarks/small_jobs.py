"""The headline table: everyday jobs, each against the lightest peer that does it.

    python -m tests.benchmarks.small_jobs [job ...] [--profile]

symprop runs with its defaults, the check included, and every call gets other data than the last.
A ratio is the median of alternating rounds, with its range. It takes about a minute.
"""

import argparse
import cProfile
import itertools
import os
import pstats
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import GTC
import lmfit
import numpy as np
import statsmodels.api as sm
from uncertainties import ufloat, umath

from symprop import Model, Normal, fit, uncertain
from symprop.adapters import from_sklearn
from tests.benchmarks import estimators, formulas, scalars
from tests.benchmarks.formulas import A_STD, ARRHENIUS, EA, EA_STD, T_STD, A, R
from tests.benchmarks.timing import close, duration, hardware, print_header, print_row

ROUNDS, ROUND_SECONDS = 7, 0.1


class Job(NamedTuple):
    work: str
    peer: str
    target: float
    ours: Callable
    theirs: Callable
    check: Callable = close(1e-9)


def in_turn(work, *cases):
    """The work on one case after another, so that no remembered result can answer."""
    endless = itertools.cycle(cases)
    return lambda: work(next(endless))


def at_temperatures(*sides):
    return [in_turn(side, 750.0, 740.0, 760.0) for side in sides]


def by_gtc(T):
    k = GTC.ureal(A, A_STD) * GTC.exp(-GTC.ureal(EA, EA_STD) / (R * GTC.ureal(T, T_STD)))
    return k.x, k.u


def number():
    def ours(T):
        k = ARRHENIUS.propagate({"T": T})["k"]
        return k.value, k.std

    work, peer = "One number through a model again", "GTC, the whole calculation"
    return Job(work, peer, 4, *at_temperatures(ours, by_gtc))


def arithmetic():
    def ours(T):
        k = uncertain(A, A_STD) * np.exp(-uncertain(EA, EA_STD) / (R * uncertain(T, T_STD)))
        return k.value, k.std

    def theirs(T):
        k = ufloat(A, A_STD) * umath.exp(-ufloat(EA, EA_STD) / (R * ufloat(T, T_STD)))
        return k.n, k.s

    work = "A formula by arithmetic on estimates, and making them"
    return Job(work, "uncertainties", 15, *at_temperatures(ours, theirs))


def rows(count, target):
    columns = np.random.default_rng(0).uniform(700, 800, (2, count))
    ours = in_turn(lambda T: formulas.three_arrays(ARRHENIUS, {"T": T}), *columns)
    work = f"{count:,} rows: the value and both variances"
    theirs = in_turn(formulas.arrhenius_by_hand, *columns)
    return Job(work, "NumPy, all three by hand", target, ours, theirs)


def lambdified():
    function = ARRHENIUS.lambdify()

    def ours(T):
        k, epistemic, aleatoric = function(T)
        return k, (epistemic + aleatoric) ** 0.5

    return Job("`Model.lambdify`, one number", "GTC", 0.1, *at_temperatures(ours, by_gtc))


def small_fit():
    x = np.linspace(0, 5, 15)
    tables = 5 * np.exp(-0.4 * x) + np.random.default_rng(0).normal(0, 0.05, (5, 15))

    def ours(y):
        b = fit("y = a*exp(-b*x)", {"x": x, "y": y}, {"a": 3, "b": 1}).parameters["b"]
        return b.value, b.std

    def theirs(y):
        b = lmfit.Model(lambda x, a, b: a * np.exp(-b * x)).fit(y, x=x, a=3, b=1).params["b"]
        return b.value, b.stderr

    work = "A fit of 15 points, and a parameter's error"
    return Job(work, "lmfit", 1.5, in_turn(ours, *tables), in_turn(theirs, *tables), close(1e-4))


def rate():
    scheme = "dA/dt = -k1*A; dB/dt = k1*A - k2*B; A(0) = 1; B(0) = 0"
    model = Model(scheme, k1=Normal(0.5, 0.01), k2=Normal(0.2, 0.005))

    def solved(check, end):
        B = model.propagate({"t": np.linspace(0, end, 31)}, outputs="B", check=check)["B"]
        return B.value, B.std

    sides = (in_turn(partial(solved, check), 10, 12) for check in (True, False))
    return Job("A rate equation at 31 times", "Itself with `check=False`", 3, *sides)


def help_text():
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout

    def check(printed, _):
        assert printed.startswith(b"usage: symprop")

    ours = partial(python, "-m", "symprop", "--help")
    theirs = partial(python, "-c", "import sympy, networkx, scipy.special")
    peer = "Importing sympy, networkx and scipy.special"
    return Job("`symprop --help`", peer, 0.4, ours, theirs, check)


def chain():
    def theirs():
        x = 1.0
        for _ in range(2000):
            x = x + GTC.ureal(0.01, 0.001) * GTC.exp(-x / 10)
        return x.x, x.u

    work = "2,000 chained equations, built and budgeted"
    return Job(work, "GTC, the uncertainty alone", 2, partial(scalars.chain_budget, 2000), theirs)


def linear_model():
    estimator, X, y, new = estimators.linear_problem(10, 1_000_000)
    model = from_sklearn(estimator, X, y)
    fitted, design = sm.OLS(y, sm.add_constant(X.to_numpy())).fit(), sm.add_constant(new.to_numpy())
    return Job(
        "Intervals of a linear model, a million rows",
        "statsmodels",
        0.3,
        lambda: model.propagate(new)["y"].interval(),
        lambda: fitted.get_prediction(design).conf_int(obs=True).T,
    )


def many_rows():
    data = formulas.frame(formulas.ROWS, T=(700, 800))
    T, ours = data["T"].to_numpy(), partial(formulas.three_arrays, ARRHENIUS, data)
    work = "10 million rows: the value and both variances"
    return Job(work, "NumPy, the bare value", 0.8, ours, lambda: [A * np.exp(-EA / (R * T))])


JOBS = {
    "number": number,
    "arithmetic": arithmetic,
    "thousand": partial(rows, 1000, 25),
    "rows": partial(rows, 100_000, 2),
    "lambdify": lambdified,
    "fit": small_fit,
    "rate": rate,
    "help": help_text,
    "chain": chain,
    "linear": linear_model,
    "millions": many_rows,
}


def calls_in_a_round(work):
    return max(int(ROUND_SECONDS / timeit.timeit(work, "gc.enable()", number=1)), 1)


def measured(job, timer):
    """The table's row. The first pair of calls compiles, and is checked."""
    job.check(job.ours(), job.theirs())
    sides = [(work, calls_in_a_round(work)) for work in (job.ours, job.theirs)]
    rounds = [
        [timeit.timeit(work, "gc.enable()", timer, calls) / calls for work, calls in sides]
        for _ in range(ROUNDS)
    ]
    ratios = [ours / theirs for ours, theirs in rounds]
    ratio, times = statistics.median(ratios), map(statistics.median, zip(*rounds, strict=True))
    shown = "{:g} ({:g} to {:g})".format(
        *(float(f"{r:.2g}") for r in (ratio, min(ratios), max(ratios)))
    )
    target = f"{job.target:g}" + ", missed" * (ratio > job.target)
    return [job.work, job.peer, *map(duration, times), shown, target]


def profile(job):
    job.ours()
    profiler = cProfile.Profile()
    profiler.runcall(timeit.timeit, job.ours, number=5 * calls_in_a_round(job.ours))
    pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(60)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("jobs", nargs="*", help=f"some of: {', '.join(JOBS)} (default: all)")
    parser.add_argument("--profile", action="store_true", help="show where symprop's time goes")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    options = parser.parse_args()
    if unknown := set(options.jobs).difference(JOBS):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(JOBS)}.")
    print(hardware())
    if not options.profile:
        print_header("Work", "Peer", "symprop", "Peer's time", "Ratio (range)", "Target")
    for name in options.jobs or JOBS:
        if options.profile:
            profile(JOBS[name]())
        else:
            print_row(measured(JOBS[name](), cpu_time if options.cpu else time.perf_counter))


def cpu_time():
    """Of this process and its children."""
    return time.process_time() + sum(os.times()[2:4])


if __name__ == "__main__":
    main()
