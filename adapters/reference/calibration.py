"""Fitting the reference method to an estimator. The formulas are in docs/any-model.md.

The process is fitted to the training data apart from the estimator. The estimator's training
residuals are never used as a measure of its error, so over-fitting cannot narrow the intervals.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from symprop.adapters.errors import scatter_pattern
from symprop.adapters.errors.label_errors import LabelErrors, scatter_by_likelihood
from symprop.adapters.means.regressor import Regressor
from symprop.adapters.predictor import Training
from symprop.adapters.reference import process
from symprop.adapters.reference.field import Reference, Referenced, ReferenceError
from symprop.adapters.reference.notes import describe, rms
from symprop.adapters.reference.process import Conditioned, ProcessRows, Settings
from symprop.arrays import Array
from symprop.errors import FitWarning, SympropError, listing, warn
from symprop.fitted.coordinates import Coordinates
from symprop.linalg import cholesky, unit_columns, whitening

FEWEST_ROWS, FEWEST_SPECIMENS = 20, 5
# Outputs whose residuals correlate this closely share a process, so that their errors can cancel.
_CLOSE, _MOST_PROCESSES = 0.7, 8
# Held-out errors may differ from the stated ones by this factor in variance, or by chance.
_TOLERATED_RATIO, _STANDARD_ERRORS = 2, 2.5
_BIAS_ERRORS, _PROBED_ROWS = 3, 600
# The noise alone takes fewer rows than a prediction does.
_NOISE_ROWS, _NOISE_TUNING_ROWS = 600, 160


class _Solved(NamedTuple):
    outputs: Array
    centre: Array
    rows: ProcessRows
    settings: Settings
    found: Conditioned
    optimism: float

    @property
    def scores(self) -> Array:
        return np.asarray(self.found.residuals / np.sqrt(self.found.residual_variance)[:, None])


class _Processes:
    """The process of each group of outputs, fitted to the `kept` training rows."""

    def __init__(self, training: Training, kept: Array, **options: int) -> None:
        self.coordinates = Coordinates.of(training.X, training.categories, training.ignored)
        labels = kept if training.groups is None else training.groups[kept]
        distinct, specimens = np.unique(labels, return_inverse=True)
        if len(kept) < FEWEST_ROWS or len(distinct) < FEWEST_SPECIMENS:
            raise SympropError(
                f"The model for {listing(training.outputs)} has {len(kept)} training rows of "
                f"{len(distinct)} specimens, too few to measure its errors. It takes {FEWEST_ROWS} "
                f"rows of {FEWEST_SPECIMENS} specimens. Add data, or use a linear model."
            )
        if not self.coordinates.owners.size:
            raise SympropError("No feature of X varies. Pass the rows that it was trained on.")
        points, noise = self.coordinates(training.X[kept]), 1 / training.weights[kept]
        self.rows = ProcessRows(points, training.Y[kept], noise, specimens, **options)
        self._owners = self.coordinates.scale_owners(training.X)
        self.solved = self._in_groups(training.uneven_labels, kept)

    def _solve(self, outputs: Array, noise: Array) -> _Solved:
        centre = np.average(self.rows.targets[:, outputs], axis=0, weights=1 / noise)
        rows = self.rows._replace(targets=self.rows.targets[:, outputs] - centre, noise=noise)
        return _Solved(outputs, centre, rows, *process.tuned_honestly(rows, self._owners))

    def _in_groups(self, labels: LabelErrors | None, kept: Array) -> list[_Solved]:
        """One process for all outputs, and then, if they fall into groups, one for each group."""
        rows, noise, count = self.rows, self.rows.noise, self.rows.targets.shape[1]
        if labels:
            # A first guess at the scatter, which a few wild labels cannot spoil.
            spreads = np.subtract(*np.quantile(rows.targets, [0.75, 0.25], axis=0))
            guess = np.diag(0.1 * spreads**2) / np.median(rows.noise)
            noise = rows.noise * labels.relative_variance(guess)[kept]
        pilot = self._solve(np.arange(count), noise)
        units = unit_columns(pilot.scores)
        parts, part_of = connected_components(abs(units.T @ units) > _CLOSE)
        if parts > _MOST_PROCESSES:
            parts, part_of = 1, np.zeros(count)
        if labels:
            residuals = pilot.found.residuals / np.sqrt(rows.noise[:, None])
            scatter = scatter_by_likelihood(residuals, labels.each[kept])
            noise = rows.noise * labels.relative_variance(scatter)[kept]
        elif parts == 1:
            return [pilot]
        return [self._solve(np.flatnonzero(part_of == part), noise) for part in range(parts)]

    def by_output(self, of_process: Callable[[_Solved], Array]) -> Array:
        """Return rows × outputs, from anything that broadcasts to each process's share of that."""
        values = np.empty_like(self.rows.targets)
        for one in self.solved:
            values[:, one.outputs] = of_process(one)
        return values

    def is_doubtful(self, left_out: Array) -> bool:
        """Whether the process may be so poor a guide that the model's gap to it is no error.

        It mistakes what nested rows share for a trend, and it rounds off steps. One small tree
        that predicts better shows those.
        """
        from sklearn.tree import DecisionTreeRegressor

        if self.rows.has_groups:
            return True
        some = slice(None, None, (len(left_out) - 1) // _PROBED_ROWS + 1)
        points, targets = self.rows.points[some].clip(-1e30, 1e30), self.rows.targets[some]
        units, tested = rms(left_out) + 1e-300, np.arange(len(points)) % 4 == 0
        tree = DecisionTreeRegressor(max_leaf_nodes=32, min_samples_leaf=3, random_state=0)
        tree.fit(points[~tested], targets[~tested] / units)
        missed = targets[tested] - tree.predict(points[tested]).reshape(-1, len(units)) * units
        return bool((rms(missed) < rms(left_out[some][tested])).any())


def noise_variances(training: Training, usable: Array) -> Array:
    """Return each output's variance about the truth, at weight 1, as the reference sees it."""
    kept = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(usable))[:_NOISE_ROWS])
    if len(kept) < FEWEST_ROWS or not training.feature_std.any():
        return np.full(len(training.outputs), np.inf)
    unit = training.weights[kept].mean()
    processes = _Processes(training.at_weight(unit), kept, tuning_rows=_NOISE_TUNING_ROWS)
    squares = processes.by_output(lambda one: one.scores**2 * (1 + one.optimism))
    return np.asarray(squares.mean(axis=0) * unit)


def expected_errors(regressor: Regressor, training: Training) -> Array:
    """Return stand-ins for held-out residuals: the reference's own, widened by the gap to it."""
    kept, errors = np.flatnonzero(training.weights), np.full_like(training.Y, np.nan)
    values = regressor.values(training.X[kept])
    for outputs, centre, rows, settings, found, optimism in _Processes(training, kept).solved:
        means = found.process.near(rows.points * settings.scales) @ found.weights + centre
        gaps = means - values[:, outputs]
        sizes = np.hypot(found.residuals * (1 + optimism) ** 0.5, gaps)
        errors[np.ix_(kept, outputs)] = np.copysign(sizes, found.residuals + gaps)
    return errors


def fit_reference(
    regressor: Regressor,
    training: Training,
    out_of_fold: Array | None,
    holdout: tuple[Array, Array] | None,
    refit: Callable[[], Array | None] | None,
) -> Referenced:
    """Return the predictor, refined by residuals out of fold or by a holdout's X and Y if given.

    `refit` tries for residuals out of fold, in case the process proves a doubtful guide.
    """
    kept = np.flatnonzero(training.weights)
    processes = _Processes(training, kept)
    rows, left_out = processes.rows, processes.by_output(lambda one: one.found.residuals)
    if refit and processes.is_doubtful(left_out):
        out_of_fold = refit()
    # ℓ, the process's residuals left out; r, the estimator's out of fold; and ε = r − α(r − ℓ).
    own = left_out if out_of_fold is None else out_of_fold[kept]
    tested, residuals, relative = np.isfinite(own[:, 0]), *np.empty((2, *own.shape))
    stds = processes.by_output(lambda one: np.sqrt(one.found.residual_variance)[:, None])
    references, patterns, allowance = [], [], np.empty(len(training.outputs))
    for outputs, centre, _, settings, found, optimism in processes.solved:
        errors, std, share = own[:, outputs], stds[:, outputs], 1.0
        if out_of_fold is not None:
            gaps = errors - found.residuals
            share = _gap_share((gaps / std)[tested], (errors / std)[tested])
            errors = errors - share * gaps
        means, fitted = rows.targets[:, outputs[0]] - found.residuals[:, 0], scatter_pattern.EVEN
        if training.scatter != "constant":
            squares = np.mean(_whitened((errors / std)[tested]) ** 2, axis=1)
            places = means[tested], rows.points[tested], rows.specimens[tested]
            fitted = scatter_pattern.fit_pattern(squares, *places, outputs=len(outputs))
        residuals[:, outputs], allowance[outputs] = errors, 1 + share * optimism
        relative[:, outputs] = fitted.pattern.variance(means, rows.points)[:, None]
        noise = settings.within + settings.between
        posterior = found.process, settings.scales, found.weights, noise, centre
        references.append(Reference(outputs, *posterior, fitted.pattern, share))
        patterns.append(fitted)

    scores = residuals / stds
    standard = (scores / np.sqrt(relative))[tested]
    columns = unit_columns(standard) * rms(scores[tested]) * np.sqrt(allowance)
    if labels := training.uneven_labels:
        columns = columns @ _to_typical_labels(processes, labels, kept, residuals, stds).T
    scatter = cholesky((columns.T @ columns)[None])[0]
    error = ReferenceError(regressor, processes.coordinates, tuple(references), scatter)
    shapes = scatter_pattern.fit_shapes(standard, scatter)

    roots, method = np.sqrt(training.weights[kept, None]), ""
    figures = {"reference's left-out RMS error": rms(left_out * roots)}
    if holdout:
        error, own, left_out = _checked_on(error, *holdout)
        figures["reference's held-out RMS error"], method = rms(left_out), " and a holdout"
    elif out_of_fold is not None:
        own, left_out = (own * roots)[tested], (left_out * roots)[tested]
        method = " and cross-validation"
    else:
        own, left_out = (
            roots * (rows.targets - regressor.values(training.X[kept])),
            roots * left_out,
        )
    figures["held-out RMS error" if method else "training RMS error"] = rms(own)
    overlap = np.sqrt(relative).T @ np.sqrt(relative) / len(kept)
    mean_scatter = error.scatter @ error.scatter.T * overlap
    figures["scatter's standard deviation"] = np.sqrt(mean_scatter.diagonal())
    notes, is_outdone = describe(error, training, own, left_out, bool(method), bool(refit))
    if training.scatter != "constant":
        notes.append(scatter_pattern.describe(patterns, shapes))
    at_all_rows = np.full_like(training.Y, np.nan)
    at_all_rows[kept] = scores
    return Referenced(
        error,
        shapes,
        at_all_rows,
        mean_scatter,
        f"{regressor.title}, with errors from a reference process{method}",
        figures,
        tuple(notes),
        float(len(np.unique(rows.specimens[tested]))),
        float(np.mean([process.learning_rate(*one[2:5]) for one in processes.solved])),
        is_outdone,
    )


def _to_typical_labels(
    processes: _Processes, labels: LabelErrors, kept: Array, residuals: Array, stds: Array
) -> Array:
    """The matrix that takes the scores to the likeliest scatter of rows with a typical label."""

    def excess(one: _Solved) -> Array:
        own_share = one.settings.within / (one.settings.within + one.settings.between)
        return np.asarray((one.rows.noise - processes.rows.noise)[:, None] * own_share)

    # The residuals' variance if every label were a typical one.
    even, tested = stds**2 - processes.by_output(excess), np.isfinite(residuals[:, 0])
    shares = 1 / np.maximum(even / processes.rows.noise[:, None], 1)
    # Only a label's departure from the typical one is known of a residual's variance.
    own, rest = (np.sqrt(part[:, :, None] * part[:, None]) for part in (shares, 1 - shares))
    known = labels.each[kept] * own + labels.typical * rest
    likeliest = scatter_by_likelihood((residuals / np.sqrt(even))[tested], known[tested])
    scores = (residuals / stds)[tested]
    old, new = cholesky(np.array([scores.T @ scores / len(scores), likeliest + labels.typical]))
    units = rms(scores) + 1e-150
    return np.asarray(new @ np.linalg.pinv(old / units[:, None]) / units)


def _whitened(errors: Array, like: Array | None = None) -> Array:
    """With unit second moments and no correlation, or scaled as would give `like` those."""
    like = errors if like is None else like
    return np.asarray(errors @ whitening(like.T / np.sqrt(len(like)))[1].T)


def _gap_share(gaps: Array, errors: Array) -> float:
    """α: the regression of the estimator's honest errors on its gap to the process."""
    gaps, errors = _whitened(gaps, errors), _whitened(errors)
    return float(np.clip(np.sum(gaps * errors) / max(np.sum(gaps**2), 1e-300), 0, 1))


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
            rescaling[reference.outputs] = rms((own - share * gaps) / stds)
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
