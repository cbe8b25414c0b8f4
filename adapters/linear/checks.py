"""The checks of `fit`, for the residuals of a linear estimator."""

from __future__ import annotations

import numpy as np

from symprop.adapters.training import Training
from symprop.arrays import Array
from symprop.fitting.diagnostics import Residuals, advised, examine

# A long table is judged by runs of neighbouring rows, spread evenly through it.
_RUNS, _RUN_LENGTH = 40, 100
# A design this wide can follow almost any smooth pattern, and is slow to test.
_MOST_COLUMNS = 200
_REMEDIES = {
    "shape": "If the model is too simple, add terms, as SplineTransformer does, or pass cv=5.",
    "order": (
        "If rows come in batches, pass cv=5 with groups=. If the scatter drifts, use symprop.fit "
        "with autocorrelation=."
    ),
}


def check_residuals(
    training: Training, matrix: Array, has_intercept: bool, weights: Array, residuals: Array
) -> list[str]:
    """Warn of residuals that are correlated or follow a pattern, and return those messages.

    Whether their size varies is for the model of the scatter to say.
    """
    rows = np.flatnonzero(weights)
    if matrix.shape[1] > _MOST_COLUMNS:
        return []
    if len(rows) > _RUNS * _RUN_LENGTH:
        firsts = np.linspace(0, len(rows) - _RUN_LENGTH, _RUNS, dtype=int)
        rows = rows[(firsts[:, None] + np.arange(_RUN_LENGTH)).ravel()]
    root, design = np.sqrt(weights[rows])[:, None], matrix[rows]
    if has_intercept:
        design = np.column_stack([np.ones(len(rows)), design - design.mean(axis=0)])
    inputs = {
        name: training.X[rows, place]
        for place, name in enumerate(training.features)
        if place not in training.categories and np.isfinite(training.X[rows, place]).all()
    }
    texts = []
    for name, observed, own in zip(
        training.outputs, training.Y[rows].T, residuals[rows].T, strict=True
    ):
        if not abs(own).max(initial=0) > 1e-6 * np.ptp(observed):  # an exact fit, in float32 too
            continue
        found = Residuals(
            name, own * root[:, 0], design * root, observed - own, observed, inputs, root.__mul__
        )
        for finding in advised(
            examine(found, ("order", "shape"), 1 / len(training.outputs)), _REMEDIES
        ):
            finding.issue()
            texts.append(finding.text)
    return texts
