"""`fit_groups` on 1,000 curves, against a loop over SciPy's curve_fit.

    python -m tests.benchmarks.fit_groups

The loop gets its best case: arrays already split, an analytic Jacobian, and tolerances no tighter
than it needs to agree to 6 digits. The exit status is 1 if it is the faster, or they disagree.
"""

import sys
import time
import timeit

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

from symprop import fit_groups

START = {"a": 3, "b": 1, "c": 0}


def contenders(curves=1000, rows=30):
    """Two functions that return the same parameters and covariances: symprop's and SciPy's."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, (curves, rows))
    a, b, c = rng.uniform([3, 0.5, 1], [7, 1.5, 2], (curves, 3)).T[..., None]
    y = a * np.exp(-b * x) + c + rng.normal(0, 0.05, x.shape)
    table = pd.DataFrame({"id": np.repeat(np.arange(curves), rows), "x": x.ravel(), "y": y.ravel()})

    def with_symprop():
        found = fit_groups("y = a*exp(-b*x) + c", table, START, by="id")
        return found.values.to_numpy(), found.cov

    def decay(x, a, b, c):
        return a * np.exp(-b * x) + c

    def jacobian(x, a, b, c):
        fall = np.exp(-b * x)
        return np.column_stack([fall, -a * x * fall, np.ones_like(x)])

    def with_curve_fit():
        start = list(START.values())
        fits = [
            curve_fit(decay, *xy, start, jac=jacobian, ftol=1e-11) for xy in zip(x, y, strict=True)
        ]
        return tuple(map(np.array, zip(*fits, strict=True)))

    return with_symprop, with_curve_fit


def main():
    ours, theirs = contenders()
    (values, cov), (peer_values, peer_cov) = ours(), theirs()
    apart = abs(values / peer_values - 1).max()
    errors_apart = abs(
        np.sqrt(np.einsum("nii->ni", cov) / np.einsum("nii->ni", peer_cov)) - 1
    ).max()
    print(f"Largest relative difference: parameters {apart:.0e}, errors {errors_apart:.0e}")
    own, peer = (
        min(timeit.repeat(run, timer=time.process_time, number=1, repeat=5))
        for run in (ours, theirs)
    )
    print(f"fit_groups {own * 1e3:.0f} ms, curve_fit {peer * 1e3:.0f} ms: ratio {peer / own:.1f}")
    return int(own > peer or apart > 1e-6)


if __name__ == "__main__":
    sys.exit(main())
