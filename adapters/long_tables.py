"""Training tables with several rows for each specimen, such as mixtures tested at several ages."""

import numpy as np
import pandas

from symprop.adapters.coordinates import Coordinates
from symprop.adapters.reference.process import Observations, condition, tune
from symprop.adapters.training import Training
from symprop.arrays import Array
from symprop.errors import FitWarning, listing, warn

_MOST_ROWS, _COMPARED_ROWS, _FEWEST_SPECIMENS = 5000, 400, 8
# This share of the rows must repeat the columns, beyond what a grid of a few levels would give.
_LEAST_EXCESS = 0.4
# A column varies within specimens if dropping it leaves at most this share of the distinct rows.
_WITHIN = 0.7
# A new specimen's squared error, over that of a new row of a known specimen.
_HARDER = 1.5


def warn_of_long_table(training: Training) -> None:
    """Warn if rows fall into specimens, and a new specimen is harder to predict than a new row."""
    if not (structure := _specimen_columns(training.X[:_MOST_ROWS])):
        return
    columns, specimens = structure
    coordinates = Coordinates.of(training)
    if not coordinates.owners.size:
        return
    X, Y = training.X[:_MOST_ROWS], training.Y[:_MOST_ROWS]
    rows = Observations(coordinates(X), Y - Y.mean(axis=0), np.ones(len(X)), specimens)
    rows = rows.sample(_COMPARED_ROWS, 12)
    found = condition(rows, tune(rows, coordinates.owners))
    # With P the inverse covariance, leaving out row i alone gives the residual (P·y)ᵢ/Pᵢᵢ.
    alone = found.process.weights / np.sum(found.process.factor**2, axis=0)[:, None]
    by_specimen, by_row = np.mean(found.residuals**2, axis=0), np.mean(alone**2, axis=0)
    if (ratio := (by_specimen / (by_row + 1e-300)).max()) > _HARDER:
        names = [training.features[place] for place in columns]
        warn(
            FitWarning,
            f"The training rows of {listing(training.outputs)} look like {specimens.max() + 1:,} "
            f"specimens with several rows each. A new specimen's error is about {ratio**0.5:.2g} "
            "times that of a new row of a known one, so its intervals will be too narrow. Pass "
            f"groups={names!r}. If you predict only for known specimens, pass groups=False.",
            columns=tuple(names),
        )


def _specimen_columns(X: Array) -> tuple[Array, Array] | None:
    """The columns that are constant within each specimen, and each row's specimen."""
    size, rng = len(X), np.random.default_rng(0)
    codes = np.array([pandas.factorize(column, use_na_sentinel=False)[0] for column in X.T])
    columns = np.flatnonzero(codes.max(axis=1) < size * (1 - _LEAST_EXCESS / 2))
    # Sums of random numbers, one for each value, are equal only where all the values are.
    marks = np.array([rng.integers(2**63, size=size, dtype=np.uint64)[codes[c]] for c in columns])
    best = None
    while len(columns) > 1:
        keys = marks.sum(axis=0)
        specimens = pandas.factorize(keys)[0]
        if specimens.max() + 1 < _FEWEST_SPECIMENS:
            break
        if _repeated(keys) - _repeated(rng.permuted(marks, axis=1).sum(axis=0)) > _LEAST_EXCESS:
            best = columns, specimens
        left = [len(pandas.unique(keys - own)) for own in marks]
        if min(left) > _WITHIN * (specimens.max() + 1):
            break
        columns, marks = (np.delete(each, np.argmin(left), axis=0) for each in (columns, marks))
    return best


def _repeated(keys: Array) -> float:
    return float(pandas.Series(keys).duplicated(keep=False).mean())
