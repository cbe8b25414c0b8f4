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
from symprop.adapters.gaussian.process import Process, Span
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor
from symprop.adapters.reference.calibration import FEWEST_ROWS
from symprop.adapters.training import Training
from symprop.arrays import Array, as_matrix, blocks
from symprop.core.noise import Field, FieldAt
from symprop.core.routines import Call, Routine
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
    noise = float(posterior.noise(points).mean())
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
    own = np.reshape(
        estimator.kernel_(rows, estimator.X_train_) @ estimator.alpha_, (len(rows), -1)
    )
    if hasattr(estimator, "feature_names_in_"):
        rows = pandas.DataFrame(rows, columns=estimator.feature_names_in_)
    return _holds(estimator.predict(rows).reshape(own.shape), own * scale + centre)


def _holds(kept: Array, given: Array) -> bool:
    """Loose enough for training in float32."""
    return kept.shape == given.shape and bool(
        (abs(kept - given) <= 1e-5 * abs(kept).max(axis=0) + 1e-12).all()
    )


@dataclass(frozen=True, eq=False)
class Posterior(Field):
    """It has no finite basis of its own: see `basis_for`."""

    basis: Basis
    process: Process
    alpha: float
    # A factor of the covariance between outputs, where the kernel's variance is 1.
    outputs: Array

    rank = 0

    def __post_init__(self) -> None:
        vars(self).update(output_count=len(self.outputs), cost=len(self.process.points) ** 2 / 2)

    def design(self, columns: Sequence[Array]) -> Array:
        return self.basis.transform(as_matrix(columns))

    def row_blocks(self, size: int) -> list[slice]:
        return blocks(size, _ELEMENTS_AT_ONCE // len(self.process.points))

    def variance(self, design: Array) -> Array:
        process, parts = self.process, [design[rows] for rows in self.row_blocks(len(design))]
        return np.concatenate(
            [process.variance(x, process.explained(process.near(x))) for x in parts]
            or [design[:, 0]]
        )

    def noise(self, design: Array) -> Array:
        white = self.process.kernel.variance(design, noisy=True) - self.process.kernel.variance(
            design, noisy=False
        )
        return np.asarray(np.maximum(white, 0) + self.alpha)

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return np.sqrt(self.variance(self.design(columns)))[:, None, None] * self.outputs

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.basis_for(columns).loadings(columns)

    def basis_for(self, columns: Sequence[Array]) -> Field:
        return _Spanned(self, Span.over(self.process, self.design(columns)))


class _Spanned(Field):
    def __init__(self, posterior: Posterior, span: Span) -> None:
        self.posterior, self.span, self.output_count = posterior, span, posterior.output_count
        self.rank = span.rank * self.output_count

    def loadings(self, columns: Sequence[Array]) -> Array:
        design = self.posterior.design(columns)
        unit = self.span.loadings(design) * np.sqrt(self.posterior.variance(design))[:, None]
        each = unit[:, None, :, None] * self.posterior.outputs[:, None, :]
        return np.asarray(each.reshape(len(unit), self.output_count, self.rank))

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return self.posterior.row_factor(columns)


class _Mean(Routine):
    def __init__(self, process: GaussianProcess) -> None:
        self.process, self.output_count = process, len(process.centre)
        self.cost = 30 * len(process.posterior.process.points)

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        posterior = self.process.posterior
        design = posterior.design(columns)
        means = [
            posterior.process.near(design[rows]) @ self.process.weights
            for rows in posterior.row_blocks(len(design))
        ]
        return list((np.concatenate(means) + self.process.centre).T)


class _NoiseLevel(Routine):
    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return [np.sqrt(self.posterior.noise(self.posterior.design(columns)))]

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [None]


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
        whole = 1 / self._precisions[kept] - noise
        return (
            float(np.log2(halved.mean() / whole.mean()))
            if 0 < whole.mean() < halved.mean()
            else None
        )

    def left_out(self, training: Training) -> tuple[Array, Array]:
        return training.Y - self.weights / self._precisions[:, None], self.residuals

    def takes(self) -> tuple[Basis, int]:
        return self.posterior.basis, self.posterior.process.points.shape[1]

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        level = Call(_NoiseLevel(self.posterior), features, node).outputs[0]
        return Prediction(
            Call(_Mean(self), features, node).outputs,
            FieldAt(fit, self.posterior, features).errors,
            [[level * Constant(entry) for entry in row] for row in self.posterior.outputs],
        )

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
