"""Fitting the reference method to an estimator. The formulas are in docs/any-model.md.

The process is fitted to the training data apart from the estimator. The estimator's training
residuals are never used as a measure of its error, so over-fitting cannot narrow the intervals.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from symprop.adapters.errors import scatter_pattern
from symprop.adapters.errors.label_errors import scatter_by_likelihood
from symprop.adapters.means.regressor import Regressor
from symprop.adapters.reference.field import Reference, ReferenceError
from symprop.adapters.reference.notes import describe
from symprop.adapters.reference.predictor import Referenced
from symprop.adapters.reference.process import (
    Conditioned,
    ProcessRows,
    Settings,
    learning_rate,
    tuned_honestly,
)
from symprop.adapters.training import Training
from symprop.arrays import Array
from symprop.errors import FitWarning, SympropError, listing, warn
from symprop.fitted.coordinates import Coordinates
from symprop.linalg import cholesky, unit_columns, whitening

FEWEST_ROWS, FEWEST_SPECIMENS = 20, 5
# Outputs whose residuals correlate this closely share a process, so that their errors can cancel.
_CLOSE, _MOST_PROCESSES = 0.7, 8
# Held-out errors may differ from the stated ones by this factor in variance, or by chance.
_TOLERATED_RATIO, _STANDARD_ERRORS = 2, 2.5
_BIAS_ERRORS = 3
_NOISE_ROWS = 600


class _Solved(NamedTuple):
    outputs: Array
    centre: Array
    observations: ProcessRows
    settings: Settings
    conditioned: Conditioned
    optimism: float


def noise_variances(training: Training, usable: Array) -> Array:
    """Return each output's variance about the truth, at weight 1, as the reference sees it."""
    kept = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(usable))[:_NOISE_ROWS])
    variances = np.full(len(training.outputs), np.inf)
    if len(kept) < FEWEST_ROWS or not training.feature_std.any():
        return variances
    unit, labels = _weights(training)[kept].mean(), training.labels
    labels = labels and replace(labels, each=labels.each / unit, typical=labels.typical / unit)
    training = replace(training, sample_weight=_weights(training) / unit, labels=labels)
    for one in _solve_all(*_rows(training, kept), training, kept):
        squares = one.conditioned.residuals**2 / one.conditioned.residual_variance[:, None]
        variances[one.outputs] = squares.mean(axis=0) * (1 + one.optimism) * unit
    return variances


def expected_errors(regressor: Regressor, training: Training) -> Array:
    """Return stand-ins for held-out residuals: the reference's own, widened by the gap to it."""
    kept = np.flatnonzero(_weights(training))
    data, coordinates = _rows(training, kept)
    errors, values = np.full_like(training.Y, np.nan), regressor.values(training.X[kept])
    for outputs, centre, _, settings, found, optimism in _solve_all(
        data, coordinates, training, kept
    ):
        means = found.process.near(data.points * settings.scales) @ found.weights + centre
        sizes = np.hypot(found.residuals * (1 + optimism) ** 0.5, means - values[:, outputs])
        errors[np.ix_(kept, outputs)] = np.copysign(
            sizes, found.residuals + means - values[:, outputs]
        )
    return errors


def _weights(training: Training) -> Array:
    return np.ones(len(training.Y)) if training.sample_weight is None else training.sample_weight


def _rows(training: Training, kept: Array) -> tuple[ProcessRows, Coordinates]:
    coordinates = Coordinates.of(training.X, training.categories, training.ignored)
    labels = kept if training.groups is None else training.groups[kept]
    specimens = np.unique(labels, return_inverse=True)[1]
    _require_enough(len(kept), specimens.max() + 1, coordinates, training)
    points, noise = coordinates(training.X[kept]), 1 / _weights(training)[kept]
    return ProcessRows(points, training.Y[kept], noise, specimens), coordinates


def fit_reference(
    regressor: Regressor,
    training: Training,
    out_of_fold: Array | None = None,
    holdout: tuple[Array, Array] | None = None,
) -> Referenced:
    """Return the predictor, refined by residuals out of fold or by a holdout's X and Y if given."""
    weights = _weights(training)
    kept = np.flatnonzero(weights)
    data, coordinates = _rows(training, kept)
    specimens = data.specimens
    solved = _solve_all(data, coordinates, training, kept)

    # ℓ, the process's residuals left out; r, the estimator's out of fold; and ε = r − α(r − ℓ).
    left_out, residuals, scores, relative, even = np.empty((5, *data.targets.shape))
    own = np.full_like(left_out, np.nan) if out_of_fold is None else out_of_fold[kept]
    tested = np.isfinite(own[:, 0]) | (out_of_fold is None)
    references, evenness, allowance = [], [], np.empty(len(training.outputs))
    for outputs, centre, observed, settings, conditioned, optimism in solved:
        left_out[:, outputs] = errors = conditioned.residuals
        std, share = np.sqrt(conditioned.residual_variance)[:, None], 1.0
        means = data.targets[:, outputs[0]] - errors[:, 0]
        if out_of_fold is not None:
            gaps = own[:, outputs] - errors
            share = _gap_share((gaps / std)[tested], (own[:, outputs] / std)[tested])
            errors = own[:, outputs] - share * gaps
        residuals[:, outputs], scores[:, outputs] = errors, errors / std
        # The residuals' variance if every label were a typical one.
        uneven = (observed.noise - data.noise) / (1 + settings.between / settings.within)
        even[:, outputs] = (conditioned.residual_variance - uneven)[:, None]
        found = scatter_pattern.PatternFit(scatter_pattern.constant_pattern(), 1.0)
        if training.scatter != "constant":
            squares = np.mean(_whitened((errors / std)[tested]) ** 2, axis=1)
            rows = means[tested], data.points[tested], specimens[tested]
            found = scatter_pattern.fit_pattern(squares, *rows, outputs=len(outputs))
        relative[:, outputs] = found.pattern.variance(means, data.points)[:, None]
        allowance[outputs] = 1 + share * optimism
        posterior = (
            conditioned.process,
            settings.scales,
            conditioned.weights,
            settings.within + settings.between,
        )
        references.append(Reference(outputs, *posterior, centre, found.pattern, share))
        evenness.append(found.constant_weight)

    standard = (scores / np.sqrt(relative))[tested]
    sizes = np.sqrt(np.mean(scores[tested] ** 2, axis=0) * allowance)
    units = unit_columns(standard)
    covariance = units.T @ units * sizes * sizes[:, None]
    overlap = np.sqrt(relative).T @ np.sqrt(relative) / len(kept)
    if training.labels and not training.labels.is_even:
        labels, inflation = training.labels, np.maximum(even * weights[kept, None], 1)
        # Only a label's departure from the typical one is known of a residual's variance.
        own_share, rest = (_outer(np.sqrt(part)) for part in (1 / inflation, 1 - 1 / inflation))
        known = labels.each[kept] * own_share + labels.typical * rest
        likeliest = scatter_by_likelihood((residuals / np.sqrt(even))[tested], known[tested])
        plain = scores[tested].T @ scores[tested] / tested.sum()
        old, new = cholesky(np.array([plain, likeliest + labels.typical]))
        units = np.sqrt(plain.diagonal())[:, None] + 1e-150
        change = new @ np.linalg.pinv(old / units) / units.T
        covariance = change @ covariance @ change.T
    error = ReferenceError(regressor, coordinates, tuple(references), cholesky(covariance[None])[0])
    whitened = np.linalg.lstsq(error.scatter, standard.T)[0]
    shapes = np.array([scatter_pattern.fit_shape(row) for row in whitened])

    figures = {"reference's left-out RMS error": _rms(left_out, data.noise)}
    if holdout:
        error, own, left_out = _checked_on(error, *holdout)
        figures["reference's held-out RMS error"] = _rms(left_out)
    elif out_of_fold is not None:
        own, left_out = (
            each[tested] / np.sqrt(data.noise[tested, None]) for each in (own, left_out)
        )
    is_refined = bool(holdout) or out_of_fold is not None
    if is_refined:
        figures["held-out RMS error"] = _rms(own)
    else:
        own = (data.targets - regressor.values(training.X[kept])) / np.sqrt(data.noise[:, None])
        left_out = left_out / np.sqrt(data.noise[:, None])
        figures["training RMS error"] = _rms(own)
    mean_scatter = error.scatter @ error.scatter.T * overlap
    figures["scatter's standard deviation"] = np.sqrt(mean_scatter.diagonal())
    notes, is_outdone = describe(
        error, training, own, left_out, is_refined, int(specimens.max()) + 1
    )
    if training.scatter != "constant":
        pattern = references[int(np.argmin(evenness))].pattern
        notes.append(scatter_pattern.describe(pattern, min(evenness), shapes))
    at_all_rows = np.full_like(training.Y, np.nan)
    at_all_rows[kept] = scores
    method = " and a holdout" if holdout else " and cross-validation" * is_refined
    return Referenced(
        error,
        shapes,
        at_all_rows,
        mean_scatter,
        f"{regressor.title}, with errors from a reference process{method}",
        figures,
        tuple(notes),
        float(len(np.unique(specimens[tested]))),
        float(np.mean([learning_rate(*one[2:5]) for one in solved])),
        is_outdone,
    )


def _outer(rows: Array) -> Array:
    return np.asarray(rows[:, :, None] * rows[:, None])


def _require_enough(
    rows: int, specimens: int, coordinates: Coordinates, training: Training
) -> None:
    if rows < FEWEST_ROWS or specimens < FEWEST_SPECIMENS:
        raise SympropError(
            f"The model for {listing(training.outputs)} has {rows} training rows of {specimens} "
            f"specimens, too few to measure its errors. It takes {FEWEST_ROWS} rows of "
            f"{FEWEST_SPECIMENS} specimens. Add data, or use a linear model."
        )
    if not coordinates.owners.size:
        raise SympropError("No feature of X varies. Pass the rows that the model was trained on.")


def _solve_all(
    data: ProcessRows, coordinates: Coordinates, training: Training, kept: Array
) -> list[_Solved]:
    """One process for all outputs, and then, if they fall into groups, one for each group."""
    count, labels = data.targets.shape[1], training.labels
    owners = coordinates.scale_owners(training.X)

    def solve(outputs: Array, noise: Array) -> _Solved:
        centre = np.average(data.targets[:, outputs], axis=0, weights=1 / noise)
        own = data._replace(targets=data.targets[:, outputs] - centre, noise=noise)
        return _Solved(outputs, centre, own, *tuned_honestly(own, owners))

    noise, is_uneven = data.noise, labels is not None and not labels.is_even
    if labels and is_uneven:
        # A first guess at the scatter, which a few wild labels cannot spoil.
        guess = np.diag(0.1 * np.subtract(*np.quantile(data.targets, [0.75, 0.25], axis=0)) ** 2)
        noise = data.noise * labels.relative_variance(guess / np.median(data.noise))[kept]
    pilot = solve(np.arange(count), noise)
    scores = pilot.conditioned.residuals / np.sqrt(pilot.conditioned.residual_variance)[:, None]
    units = unit_columns(scores)
    parts, part_of = connected_components(abs(units.T @ units) > _CLOSE)
    if parts > _MOST_PROCESSES:
        parts, part_of = 1, np.zeros(count)
    if labels and is_uneven:
        residuals = pilot.conditioned.residuals / np.sqrt(data.noise[:, None])
        scatter = scatter_by_likelihood(residuals, labels.each[kept])
        noise = data.noise * labels.relative_variance(scatter)[kept]
    elif parts == 1:
        return [pilot]
    return [solve(np.flatnonzero(part_of == part), noise) for part in range(parts)]


def _whitened(errors: Array, like: Array | None = None) -> Array:
    """With unit second moments and no correlation, or scaled as would give `like` those."""
    like = errors if like is None else like
    return np.asarray(errors @ whitening(like.T / np.sqrt(len(like)))[1].T)


def _gap_share(gaps: Array, errors: Array) -> float:
    """α: the regression of the estimator's honest errors on its gap to the process."""
    gaps, errors = _whitened(gaps, errors), _whitened(errors)
    return float(np.clip(np.sum(gaps * errors) / max(np.sum(gaps**2), 1e-300), 0, 1))


def _rms(errors: Array, noise: Array | None = None) -> Array:
    return np.asarray(
        np.sqrt(np.mean(errors**2 / (1 if noise is None else noise[:, None]), axis=0))
    )


def _checked_on(error: ReferenceError, X: Array, Y: Array) -> tuple[ReferenceError, Array, Array]:
    """The field as the holdout corrects it, and the errors there of the model and the process."""
    errors, local = Y - error.regressor.values(X), error.local(X)
    variances = np.sum(error.scatter**2, axis=1) * (local.scatter**2 + local.error**2) + 1e-300
    references, rescaling = [], np.ones(error.output_count)
    for reference in error.references:
        own, gaps, stds = (a[:, reference.outputs] for a in (errors, local.gap, variances**0.5))
        ratios = own**2 / (stds**2 + gaps**2)
        ratio, chance = ratios.mean(axis=0), ratios.std(axis=0) / np.sqrt(len(X))
        is_far = (ratio > _TOLERATED_RATIO) | (ratio < 1 / _TOLERATED_RATIO)
        if (is_far | (abs(ratio - 1) > _STANDARD_ERRORS * chance)).any():
            share = _gap_share(gaps / stds, own / stds)
            rescaling[reference.outputs] = _rms((own - share * gaps) / stds)
            reference = replace(reference, gap_share=share)
        references.append(reference)
        _warn_of_bias(own - reference.gap_share * gaps, len(reference.process.points))
    scatter = rescaling[:, None] * error.scatter
    return replace(error, references=tuple(references), scatter=scatter), errors, errors - local.gap


def _warn_of_bias(unexplained: Array, training_rows: int) -> None:
    """An offset that the training rows do not show would be missing from a mean over rows."""
    chance = unexplained.std(axis=0) * np.sqrt(1 / len(unexplained) + 1 / training_rows)
    if (is_off := abs(unexplained.mean(axis=0)) > _BIAS_ERRORS * chance).any():
        warn(
            FitWarning,
            f"The holdout's y differs by {unexplained.mean(axis=0)[is_off][0]:+.3g} on average "
            "from what the training rows imply, so a mean over new rows is less certain than "
            'shown. If new rows are like the holdout, pass variance="marginal", which keeps '
            "that offset.",
        )
