"""How the benchmarks measure: ratios to a peer in the same run, never bare times alone."""

import gc
import os
import platform
import statistics
import time
import tracemalloc
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from symprop.core.threads import thread_count


class Comparison(NamedTuple):
    work: str
    peer: str
    ours: float  # seconds
    theirs: float
    ratio: float
    target: float | None = None

    def cells(self):
        target = "" if self.target is None else f"{self.target:.2g}"
        missed = self.target is not None and self.ratio > self.target
        ratio = f"{self.ratio:.2g}" + (" (missed)" if missed else "")
        return [self.work, self.peer, duration(self.ours), duration(self.theirs), ratio, target]


def seconds(work):
    """Freeing the result is not timed."""
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def close(rtol):
    """A check that our arrays equal the peer's, as far as the peer gives any."""

    def check(ours, theirs):
        for found, expected in zip(ours, theirs, strict=False):
            np.testing.assert_allclose(found, expected, rtol=rtol)

    return check


def compare(work, peer, ours, theirs, check, target=None, pairs=9):
    """The median ratio of alternating pairs, after a first pair that compiles and is checked."""
    check(ours(), theirs())
    gc.collect()
    times = [(seconds(ours), seconds(theirs)) for _ in range(pairs)]
    medians = [statistics.median(side) for side in zip(*times, strict=True)]
    return Comparison(work, peer, *medians, statistics.median(a / b for a, b in times), target)


def peak_bytes(work):
    """The most that Python, NumPy and numba held at once, beyond what they held before."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def duration(elapsed):
    if elapsed < 0.9995e-3:
        return f"{elapsed * 1e6:.3g} µs"
    return f"{elapsed:.3g} s" if elapsed >= 0.9995 else f"{elapsed * 1e3:.3g} ms"


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles):
    print()
    print_row(titles)
    print_row(["---"] * len(titles))


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "scikit-learn"))
    return (
        f"{models[0] if models else platform.processor()}, {os.cpu_count()} cores, "
        f"{thread_count()} threads, {platform.system()}, Python {platform.python_version()}, "
        f"{libraries}."
    )
