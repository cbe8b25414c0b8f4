"""Gaussian processes: the signal's posterior is epistemic, and white noise is aleatoric."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
from scipy import linalg

from symprop.adapters.families import is_one_of
from symprop.adapters.gaussian.kernels import read_kernel
from symprop.adapters.gaussian.process import Process, ProcessError
from symprop.adapters.means.functions import KernelSum, as_table
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.adapters.reference.calibration import FEWEST_ROWS
from symprop.adapters.routines import OnRows, Sizes
from symprop.arrays import Array, blocks
from symprop.core.noise import FieldAt
from symprop.core.source import Source
from symprop.core.terms import Constant, Term
from symprop.errors import FitWarning, SympropError, listing, warn
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary, by_output
from symprop.lazy import cached_property
from symprop.linalg import matrix_power, unit_columns

_ELEMENTS_AT_ONCE = 2_000_000
# An `alpha` up to scikit-learn's default, or this share of the targets' variance, is no noise.
_DEFAULT_ALPHA, _JITTER = 1e-10, 1e-8
# Leave-one-out errors, in their own standard deviations, have an RMS near 1 if all is well.
_OVERCONFIDENT = 2.0


def accepts(last_step: Any) -> bool:
    # A saved process loads without scikit-learn.
    from sklearn.gaussian_process import GaussianProcessRegressor

    return is_one_of(last_step, GaussianProcessRegressor)


def adapt(last_step: Any, basis: Basis, training: Training) -> GaussianProcess | None:
    label = f"The Gaussian process for {listing(training.outputs)}"
    for option in ("variance", "sample_weight"):
        if getattr(training, option) is not None:
            raise SympropError(f"{option} does not apply to a Gaussian process. Leave it out.")
    if not hasattr(last_step, "X_train_"):
        raise SympropError(f"{label} is not fitted. Call fit(X, y) first.")
    points = np.array(last_step.X_train_, dtype=float)
    targets = np.reshape(last_step.y_train_, (len(points), -1))
    centre, scale = _normalisation(last_step, training.Y)
    if not (
        _holds(points, basis.transform(training.X))
        and targets.shape == training.Y.shape
        and _holds(targets, (training.Y - centre) / scale)
        and _predicts_alike(last_step, centre, scale)
    ):
        raise SympropError(
            f"{label} was not trained on this data. Pass the X and y of its training, with the "
            "rows in their order."
        )
    alpha = float(np.mean(last_step.alpha))
    is_noise = alpha > max(_DEFAULT_ALPHA, _JITTER * float(targets.var(axis=0).min()))
    lower, weights = np.array(last_step.L_), np.array(last_step.alpha_).reshape(targets.shape)
    # Leave-one-out residuals in closed form (Rasmussen and Williams, 2006, equation 5.12).
    precision = _inverse_diagonal(lower)
    scores = weights / np.sqrt(precision)[:, None]
    units = unit_columns(scores)
    correlation = units.T @ units
    np.fill_diagonal(correlation, 1)
    posterior = Posterior(
        basis,
        Process(read_kernel(last_step.kernel_), points, lower, is_cholesky=True),
        alpha if is_noise else 0.0,
        scale[:, None] * matrix_power(correlation, 0.5),
    )
    noise = float(np.mean(posterior.noise_level(training.X) ** 2))
    spreads = np.sqrt(np.mean(scores**2, axis=0))
    if spreads.max() > _OVERCONFIDENT:
        if len(points) >= FEWEST_ROWS:
            return None
        warn(
            FitWarning,
            f"{label} misses its own training rows, each left out in turn, by {spreads.max():.3g} "
            "times the error that it claims, so its intervals are too narrow. Add a WhiteKernel "
            "and let its parameters be fitted, or pass holdout or cv.",
        )
    return GaussianProcess(
        str(last_step.kernel_),
        posterior,
        weights * scale,
        centre,
        np.ndim(last_step.alpha) > 0,
        spreads,
        scores * scale / np.sqrt(precision.mean()),
        noise * posterior.outputs @ posterior.outputs.T,
    )


def _inverse_diagonal(lower: Array) -> Array:
    return np.asarray(np.sum(np.tril(linalg.lapack.dtrtri(lower, lower=1)[0]) ** 2, axis=0))


def _normalisation(estimator: Any, Y: Array) -> tuple[Array, Array]:
    if not estimator.normalize_y:
        return np.zeros(Y.shape[1]), np.ones(Y.shape[1])
    std = Y.std(axis=0)
    return Y.mean(axis=0), np.where(std < 10 * np.finfo(float).eps, 1, std)


def _predicts_alike(estimator: Any, centre: Array, scale: Array) -> bool:
    """A shifted or rescaled y has the same normalised values, but not the same predictions."""
    rows = estimator.X_train_[:20]
    own = as_table(estimator.kernel_(rows, estimator.X_train_) @ estimator.alpha_)
    if hasattr(estimator, "feature_names_in_"):
        rows = pandas.DataFrame(rows, columns=estimator.feature_names_in_)
    return _holds(estimator.predict(rows).reshape(own.shape), own * scale + centre)


def _holds(kept: Array, given: Array) -> bool:
    """Loose enough for training in float32."""
    slack = 1e-5 * abs(kept).max(axis=0) + 1e-12
    return kept.shape == given.shape and bool((abs(kept - given) <= slack).all())


@dataclass(frozen=True, eq=False)
class Posterior(ProcessError):
    basis: Basis
    process: Process
    alpha: float
    # A factor of the covariance between outputs, where the kernel's variance is 1.
    outputs: Array

    def __post_init__(self) -> None:
        vars(self).update(output_count=len(self.outputs), cost=len(self.process.points) ** 2 / 2)

    def processes(self, features: Array) -> list[tuple[Process, Array, Array]]:
        return [(self.process, self.basis.transform(features), np.arange(self.output_count))]

    def sizes(self, features: Array) -> Array:
        process, design = self.process, self.basis.transform(features)
        variance = np.empty(len(design))
        for rows in blocks(len(design), _ELEMENTS_AT_ONCE // len(process.points)):
            explained = process.explained(process.near(design[rows]))
            variance[rows] = process.variance(design[rows], explained)
        return np.sqrt(variance)[:, None, None] * self.outputs

    def noise_level(self, features: Array) -> Array:
        kernel, design = self.process.kernel, self.basis.transform(features)
        white = kernel.variance(design, noisy=True) - kernel.variance(design, noisy=False)
        return np.asarray(np.sqrt(np.maximum(white, 0) + self.alpha)[:, None])


@dataclass(frozen=True, eq=False)
class GaussianProcess(Predictor):
    kernel_text: str
    posterior: Posterior
    weights: Array
    centre: Array
    alpha_varies: bool
    # For each output: the RMS of the leave-one-out errors, in their own standard deviations.
    spreads: Array
    residuals: Array
    mean_scatter: Array

    @cached_property
    def _precisions(self) -> Array:
        """The diagonal of the inverse of the training rows' covariance."""
        return _inverse_diagonal(self.posterior.process.factor)

    @cached_property
    def learning_rate(self) -> float | None:  # type: ignore[override]
        """How fast the signal's leave-one-out variance grows when half of the rows are dropped."""
        posterior = self.posterior
        kept = np.random.default_rng(0).permutation(len(posterior.process.points))[::2]
        points, lower = posterior.process.points[kept], posterior.process.factor[kept]
        covariance = lower @ lower.T
        noise = covariance.diagonal() - posterior.process.kernel.variance(points, noisy=False)
        try:
            halved = 1 / _inverse_diagonal(linalg.cholesky(covariance, lower=True)) - noise
        except linalg.LinAlgError:
            return None
        whole = np.mean(1 / self._precisions[kept] - noise)
        return float(np.log2(halved.mean() / whole)) if 0 < whole < halved.mean() else None

    def left_out(self, training: Training) -> tuple[Array, Array]:
        return training.Y - self.weights / self._precisions[:, None], self.residuals

    def takes(self) -> tuple[Basis, int]:
        return self.posterior.basis, self.posterior.process.points.shape[1]

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        posterior, cost = self.posterior, 30 * len(self.weights)
        (level,) = Sizes(posterior.noise_level).at(features, node)
        return Prediction(
            OnRows(self._mean, len(self.centre), cost).at(features, node),
            FieldAt(fit, posterior, features).errors,
            [[level * Constant(entry) for entry in row] for row in posterior.outputs],
        )

    def _mean(self, features: Array) -> Array:
        process = self.posterior.process
        mean = KernelSum(process.kernel, process.points, self.weights, self.centre)
        return mean.values(self.posterior.basis.transform(features))

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        errors = {
            "noise standard deviation": np.sqrt(self.mean_scatter.diagonal()),
            "leave-one-out error over claimed error": self.spreads,
        }
        figures = {"training rows": len(self.weights), **by_output(outputs, errors)}
        notes = [
            f"The kernel is {self.kernel_text}, and its parameters are taken as known. The "
            "signal's posterior is epistemic, and white noise is aleatoric."
        ]
        if self.posterior.alpha:
            notes.append(
                f"{'The mean of alpha' if self.alpha_varies else 'alpha'} counts as noise of new "
                "rows too, unlike in predict(return_std=True). Use with_scatter to change that."
            )
        if not self.mean_scatter.any():
            notes.append("It has no WhiteKernel and no alpha, so it takes the data as exact.")
        return Summary("Gaussian process", [], figures, notes, level=level)
