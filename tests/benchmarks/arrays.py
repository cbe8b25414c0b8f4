"""Arrays, matrices and columns of estimates. Each job runs from plain numbers to uncertainties."""

import numpy as np
import pandas as pd

from symprop import uncertain
from tests.benchmarks.timing import close, compare


def against_peers():
    import gvar
    from uncertainties import unumpy

    random = np.random.default_rng(0)
    x = np.linspace(0, 1, 4000)
    matrix, right = random.normal(size=(10, 10)) + 10 * np.eye(10), random.normal(size=10)
    labels, readings = random.integers(0, 100, 100_000), random.normal(size=100_000)

    def group_means(objects):
        """pandas has no mean of objects by group, and this is faster than its `apply`."""
        order = np.argsort(labels, kind="stable")
        counts = np.bincount(labels)
        return np.add.reduceat(objects[order], counts.cumsum() - counts) / counts

    def of_unumpy(values):
        return unumpy.uarray(values, 0.01)

    def of_gvar(values):
        return gvar.gvar(values, np.full(values.shape, 0.01))

    def ours(values):
        return uncertain(values, 0.01)

    jobs = {
        "The area under 4,000 points": (
            lambda: np.trapezoid(ours(np.exp(-x)), x),
            lambda: np.trapezoid(of_unumpy(np.exp(-x)), x),
            lambda: np.trapezoid(of_gvar(np.exp(-x)), x),
        ),
        "A 10 × 10 solve": (
            lambda: np.linalg.solve(ours(matrix), ours(right)),
            lambda: unumpy.ulinalg.inv(of_unumpy(matrix)) @ of_unumpy(right),
            lambda: gvar.linalg.solve(of_gvar(matrix), of_gvar(right)),
        ),
        "The means of 100 groups in 100,000 rows": (
            lambda: uncertain(pd.Series(ours(readings)).groupby(labels).mean()),
            lambda: group_means(of_unumpy(readings)),
            lambda: group_means(of_gvar(readings)),
        ),
    }
    for work, (own, *peers) in jobs.items():
        readers = [("uncertainties", unumpy.std_devs, 1), ("gvar", gvar.sdev, None)]
        for job, (peer, stds, target) in zip(peers, readers, strict=True):
            yield compare(
                work,
                peer,
                lambda own=own: [own().std],
                lambda job=job, stds=stds: [stds(job())],
                close(1e-8),
                target,
                pairs=5,
            )
