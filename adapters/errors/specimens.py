"""Training tables with several rows for each specimen: replicates, or mixtures at several ages."""

import numbers
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from symprop.adapters.families import family_of
from symprop.adapters.forests import forest
from symprop.adapters.pipelines.layout import Sample
from symprop.adapters.pipelines.pipeline import last_step_of
from symprop.adapters.reference.process import ProcessRows, condition, tune
from symprop.adapters.request import Request
from symprop.arrays import Array
from symprop.errors import FitWarning, listing, warn
from symprop.fitted.coordinates import Coordinates, distances
from symprop.fitted.replicates import equal_rows, replicates, specimen_columns
from symprop.linalg import Segments, unit_columns
from symprop.nodes.labels import Labels

_MOST_ROWS, _COMPARED_ROWS = 5000, 400
# Replicates matter if neighbouring specimens differ by this many times as much, in variance.
_LEAST_VARIANCE_RATIO = 2
# A new specimen's squared error, over that of a new row of a known specimen.
_HARDER = 1.5


def with_replicates(request: Request) -> Request:
    """Return it with its specimens as groups, where their rows would predict each other."""
    given = request.estimator
    steps = map(last_step_of, given.values() if isinstance(given, Mapping) else [given])
    is_flexible = any(
        forest.accepts(step) or not (family_of(step) or hasattr(step, "fit_")) for step in steps
    )
    is_at_risk = is_flexible or request.cv is not None or request.variance == "reference"
    if request.labels is not None or request.holdout or not is_at_risk:
        return request
    sample = Sample.of(request.X)
    X, text = np.asarray(sample.matrix, float), f"The training rows of {listing(request.outputs)}"
    if found := _long_table(sample, request.Y):
        codes, names = equal_rows(X[:, found]), listing([request.features[p] for p in found])
        text += f" fall into {codes.max() + 1:,} specimens, with equal {names}"
    elif (equal := replicates(X)) is not None and _agree_closely(X, request.Y, Segments(equal)):
        codes, count = equal, equal.max() + 1
        text += f" are replicates of {count:,} specimens, with equal or nearly equal features"
    else:
        return request
    can_regroup = request.cv is None or isinstance(request.cv, numbers.Integral)
    if not can_regroup or (request.cv is None and request.variance not in (None, "reference")):
        finding = f"{text}, so these errors are too small for a new specimen."
        warn(FitWarning, f"{finding} Pass groups= with cv=5.")
        return request
    note = f"{text}. The errors are those of a new specimen; groups=False takes each row as one."
    return replace(request, labels=Labels({None: codes}, codes.shape), notes=(note,))


def _agree_closely(X: Array, Y: Array, specimens: Segments) -> bool:
    """Whether the rows of one specimen differ by less than those of neighbouring specimens."""
    first = specimens.first_rows[:_MOST_ROWS]
    points = Coordinates.of(X[first], {})(X[first])
    apart = distances(points[:_COMPARED_ROWS], points)
    np.fill_diagonal(apart, np.inf)
    between = np.mean((Y[first[:_COMPARED_ROWS]] - Y[first[apart.argmin(axis=1)]]) ** 2, axis=0)
    repeats = max(len(Y) - len(specimens.sizes), 1)
    within = np.sum((Y - Y[specimens.first_rows][specimens.codes]) ** 2, axis=0) / repeats
    return bool((between > _LEAST_VARIANCE_RATIO * within).any())


def _long_table(sample: Sample, Y: Array) -> list[int]:
    """The columns that name specimens, if a new one is harder to predict than a new row."""
    X, Y = np.asarray(sample.matrix[:_MOST_ROWS], dtype=float), Y[:_MOST_ROWS]
    if (columns := specimen_columns(X)) is None or len(columns) == X.shape[1]:
        return []
    categories = {place: own.labels for place, own in enumerate(sample.columns) if own.labels}
    coordinates, specimens = Coordinates.of(X, categories), equal_rows(X[:, columns])
    rows = ProcessRows(coordinates(X), Y - Y.mean(axis=0), np.ones(len(X)), specimens)
    rows = rows.sample(_COMPARED_ROWS, 12)
    found = condition(rows, tune(rows, coordinates.scale_owners(X)))
    # With P the inverse covariance, leaving out row i alone gives the residual (P·y)ᵢ/Pᵢᵢ.
    alone = found.weights / np.sum(found.process.factor**2, axis=0)[:, None]
    by_specimen, by_row = np.mean(found.residuals**2, axis=0), np.mean(alone**2, axis=0)
    return columns.tolist() if (by_specimen > _HARDER * by_row).any() else []


def own_share(residuals: Array, groups: Array | None) -> float:
    """Return the share of the scatter's variance in which the rows of one specimen differ."""
    known = np.isfinite(residuals).all(axis=1)
    if groups is None or (dof := known.sum() - len(np.unique(groups[known]))) < 1:
        return 0.0
    scores, specimens = unit_columns(residuals[known]), Segments.of(groups[known])
    within = scores - (specimens.sum(scores) / specimens.sizes[:, None])[specimens.codes]
    return min(float(np.square(within).sum(axis=0).mean() * known.sum() / dof), 1.0)
