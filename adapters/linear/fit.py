"""A fitted linear estimator beside its training data: where each linear family starts.

Where the data contradicts a penalty, the family adapts the fit without it. After any remedies,
`with_own_values` puts the estimator's coefficients back, and the gap between the two is their bias.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from symprop.adapters.linear.design import EPSILON, Design
from symprop.adapters.linear.field import LinearField
from symprop.adapters.linear.predictor import LinearPredictor
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.arrays import Array
from symprop.errors import FitWarning, SympropError, listing, require_choice, warn
from symprop.linalg import triangular

# Distances from the optimum, in standard errors: one that is nothing, and one worth a warning.
_NEGLIGIBLE, _NOTABLE = 1e-3, 1.0
_LARGEST_VALUE = 1e140
_FALSE_ALARMS, _FEWEST_DOF = 1e-3, 5
_SHRUNK = (
    "The penalty pulls the coefficients further than the data allows. So the errors are those of "
    "the fit without a penalty, plus the gap to that fit. A weaker penalty would narrow them."
)


def ran_out(estimator: Any, default_limit: int | None = None) -> bool:
    """Whether its solver stopped at the limit of iterations."""
    limit, steps = estimator.max_iter or default_limit, estimator.n_iter_
    return limit is not None and steps is not None and bool(np.max(steps) >= limit)


class LinearFit:
    def __init__(self, estimator: Any, basis: Basis, training: Training, *methods: str) -> None:
        """`methods` are the family's choices of `variance`."""
        self.basis, self.training, self.kind = basis, training, type(estimator).__name__
        if (chosen := training.variance) is not None:
            if not methods:
                raise SympropError(f"variance={chosen!r} is unknown for {self.kind}. Leave it out.")
            require_choice("variance", chosen, methods)
        self.label = f"The {self.kind} for {listing(training.outputs)}"
        self.matrix, self.Y = np.asarray(basis.transform(training.X), dtype=float), training.Y
        self.weighted = training.sample_weight is not None
        self.weights = training.weights
        self.rows = int(np.count_nonzero(self.weights))
        self.intercept = bool(estimator.fit_intercept)
        self.slopes = np.array(estimator.coef_, dtype=float, ndmin=2)
        if self.slopes.shape != (self.Y.shape[1], self.matrix.shape[1]):
            raise SympropError(
                f"{self.label} has coefficients for {self.slopes.shape[0]} outputs and "
                f"{self.slopes.shape[1]} columns, but the data gives {self.Y.shape[1]} and "
                f"{self.matrix.shape[1]}. Pass the X and y that it was trained on."
            )
        self.intercepts = np.broadcast_to(estimator.intercept_, len(self.slopes)).astype(float)
        single = np.asarray(estimator.coef_).dtype == np.float32
        self.precision = float(np.finfo(np.float32).eps) if single else EPSILON
        # For each output, how far rounding can move a fitted value.
        sizes = abs(self.slopes) @ abs(self.matrix).max(axis=0) + abs(self.intercepts)
        self.rounding = 16 * self.precision * sizes
        if not sizes.max() < _LARGEST_VALUE:
            raise SympropError(
                f"{self.label} gives values of about {sizes.max():.2g}, whose variance overflows. "
                "Rescale y, or scale the features if its solver diverged, and fit it again."
            )

    def design(self, penalised: bool, weights: Array | None = None) -> Design:
        weights = self.weights if weights is None else weights
        return Design(self.matrix, weights, self.intercept, self.precision, penalised)

    def mean(self, values: Array) -> Array:
        return np.asarray(self.weights @ values / self.weights.sum())

    def about(self, centre: Array) -> Array:
        """The value at `centre`, then the slopes, for each output."""
        return np.column_stack([self.intercepts + self.slopes @ centre, self.slopes])

    def centred(self, centre: Array) -> tuple[Array, Array]:
        """The coefficients about `centre`, and the residuals, for a model without a link."""
        levels = self.about(centre)[:, 0]
        residuals = self.Y - levels - (self.matrix - centre) @ self.slopes.T
        if self.intercept and self.precision == EPSILON:
            # Far from the origin the intercept has lost digits, which the residuals' mean restores.
            lost = self.mean(residuals)
            lost = np.where(abs(lost) <= self.rounding, lost, 0)
            levels, residuals = levels + lost, residuals - lost
        return np.column_stack([levels, self.slopes]), residuals

    def refusal(self, evidence: str) -> SympropError:
        weights = "the same sample_weight" if self.weighted else "sample_weight if it had any"
        return SympropError(
            f"{self.label} was not trained on this data: {evidence}. Pass the X and y of its "
            f"training, with the rows of both in one order, and {weights}. If you did, its solver "
            "failed: scale the features and fit it again."
        )

    def require_optimum(self, distance: float, solver_explains: bool, remedy: str) -> None:
        """Judge coefficients that are `distance` standard errors from the best for this data."""
        if distance <= _NEGLIGIBLE:
            return
        if not solver_explains:
            raise self.refusal(f"its coefficients are {distance:.2g} standard errors from the best")
        if distance > _NOTABLE:
            warn(
                FitWarning,
                f"{self.label} stopped {distance:.2g} standard errors short of the best fit to "
                "this data, and its uncertainty leaves that out. Check that X, y and "
                f"sample_weight are those of its training. {remedy}",
            )

    def require_level(self, residuals: Array, solver_explains: bool, remedy: str) -> None:
        """With an intercept, the weighted mean of the residuals is zero."""
        misfit = self.intercept * abs(self.mean(residuals)) * math.sqrt(self.weights.sum())
        self.require_optimum(self.distance(misfit, residuals), solver_explains, remedy)

    def distance(self, misfit: Array, residuals: Array) -> float:
        """In standard errors, from each output's length of the misfit in weighted fitted values."""
        excess = misfit - self.rounding * math.sqrt(self.weights.sum())
        spread = np.sqrt(self.weights @ residuals**2 / self.rows)
        return float((excess[excess > 0] / np.maximum(spread[excess > 0], 1e-300)).max(initial=0))

    def scatter(self, residuals: Array, dofs: Array) -> Array:
        """The triangular factor of the residuals' covariance at weight 1."""
        count = residuals.shape[1]
        if dofs.min() < 1:
            left = max(dofs.min(), 0)
            fate = "rests on very little" if left > 1e-6 else "cannot be estimated: it is infinite"
            warn(
                FitWarning,
                f"{self.label} leaves {left:.2g} residual degrees of freedom in {self.rows} rows, "
                f"so its uncertainty {fate}. Add rows, drop features or use a stronger penalty.",
            )
            if left <= 1e-6:
                return np.diag(np.full(count, np.inf))
        triangle = triangular(np.sqrt(self.weights)[:, None] * residuals)
        triangle *= np.where(triangle.diagonal() < 0, -1, 1)[:, None]
        factor = np.zeros((count, count))
        factor[:, : len(triangle)] = triangle.T / np.sqrt(dofs)[:, None]
        return factor

    def errors(self, design: Design, scatter: Array, penalties: Any = 0) -> LinearField:
        """The posterior under a Gaussian prior with one strength λ, or one for each output."""
        strengths = np.ravel(penalties)
        factors = np.array([design.ridge_factor(strength) for strength in strengths])
        unseen = design.unseen(strengths**-0.5 if strengths.all() else None)
        return LinearField(self.basis, design.centre, factors, scatter, unseen)

    def predictor(
        self, title: str, errors: LinearField, dof: float, **rest: Any
    ) -> LinearPredictor:
        """`rest` has the further fields, and those that are not as in least squares."""
        (coefficients, residuals), scatter = self.centred(errors.centre), errors.mixing
        known = np.isfinite(scatter).all()
        inflation = math.sqrt(self.rows / min(dof, self.rows)) if known else 1
        usual = {
            "coefficients": coefficients,
            "intercepts": self.intercepts if self.intercept else None,
            "scatter": scatter,
            "residuals": np.sqrt(self.weights)[:, None] * residuals * inflation,
            "mean_scatter": scatter @ scatter.T if known else scatter,
            "figures": {"rows": self.rows, **rest.pop("figures", {})},
        }
        dof = float(dof) if known else 0.0
        return LinearPredictor(title=title, errors=errors, dof=dof, error_dof=dof, **usual | rest)


def is_contradicted(fit: LinearFit, design: Design, residuals: Array) -> bool:
    """Return whether the design explains these whitened residuals, by the F test."""
    dof, count = fit.rows - design.rank, len(design.singular)
    if fit.training.variance is not None or dof < _FEWEST_DOF or design.unseen() or not count:
        return False
    total = np.sum(residuals**2, axis=0)
    left = 1 - np.sum((design.left.T @ residuals) ** 2, axis=0) / np.maximum(total, 1e-300)
    chances = special.betainc(dof / 2, count / 2, left.clip(0, 1))
    is_rounding = total < 1e-12 * fit.weights.sum() * fit.Y.var(axis=0)
    return bool(((chances < _FALSE_ALARMS / len(chances)) & ~is_rounding).any())


def with_own_values(plain: Predictor, estimator: Any) -> Predictor:
    if not isinstance(plain, LinearPredictor):
        return plain
    errors, slopes = plain.errors, np.array(estimator.coef_, dtype=float, ndmin=2)
    if np.array_equal(slopes, plain.coefficients[:, 1:]):
        return plain
    intercepts = np.broadcast_to(estimator.intercept_, len(slopes)).astype(float)
    coefficients = np.column_stack([intercepts + slopes @ errors.centre, slopes])
    stds = np.linalg.norm(errors.mixing, axis=1, keepdims=True)
    gaps = (plain.coefficients - coefficients) / np.maximum(stds, 1e-150)
    factors = np.broadcast_to(errors.factors, (len(gaps), *errors.factors.shape[1:]))
    mixing = np.where(stds > 0, errors.mixing, 1e-150 * np.eye(len(gaps)))
    return replace(
        plain,
        title=f"{type(estimator).__name__}, with the bias of its penalty",
        errors=replace(errors, factors=np.hstack([factors, gaps[:, None]]), mixing=mixing),
        coefficients=coefficients,
        intercepts=None if plain.intercepts is None else intercepts,
        learning_rate=None,
        exact_in_training_rows=False,
        notes=(*plain.notes, _SHRUNK),
    )
