"""Poisson, Gamma and Tweedie regression, where Var(y) = φ·μᵖ/w (McCullagh and Nelder, 1989).

Cov(β) = φ(XᵀWX + λI)⁻¹ with the working weights W = w·(dμ/dη)²/μᵖ. As for Ridge, the penalty
λ = α·Σw counts as a prior.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from scipy import special

from symprop.adapters.families import is_one_of
from symprop.adapters.linear.design import Design
from symprop.adapters.linear.fit import LinearFit, is_contradicted, ran_out
from symprop.adapters.linear.predictor import LinearPredictor
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.laws import NORMAL, EmpiricalLaw, Law
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.errors import FitWarning, warn
from symprop.fitted.mean import Prediction

# Poisson scatter is given up if it would give so extreme a Pearson statistic less often than this.
_DISPERSION_LEVEL = 1e-3
_QUANTILES = 4000


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralisedLinear(LinearPredictor):
    """The linear part is η, and `scatter` is √φ."""

    log_link: bool
    power: float

    scatter_varies = True
    # Its residuals are not those of a linear model.
    left_out = Predictor.left_out
    with_label_errors = Predictor.with_label_errors
    with_row_scatter = Predictor.with_row_scatter

    def scatter_laws(self, training: Training) -> tuple[Law, ...]:
        """The family's own shape, pooled over the training rows. A Gamma's is the same in all."""
        dispersion = self.scatter[0, 0] ** 2
        if self.power < 1 or training.sample_weight is not None or not 1e-6 < dispersion < np.inf:
            return (NORMAL,)
        from scipy import stats

        means = np.quantile(training.Y - self.residuals, (np.arange(20) + 0.5) / 20)[:, None]
        variances = dispersion * means**self.power
        law = stats.gamma(means**2 / variances, 0, variances / means)
        if self.power == 1 and dispersion == 1:
            law = stats.poisson(means)
        # Each mean takes every twentieth level, so that equal shapes give a finer table.
        levels = (np.arange(_QUANTILES).reshape(-1, 20).T + 0.5) / _QUANTILES
        scores = np.sort((law.ppf(levels) - means) / np.sqrt(variances), axis=None)
        return (EmpiricalLaw(scores / np.sqrt(np.mean(scores**2))),)

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        linear = super().predict(features, fit, node)
        mean, error, scatter = linear.values[0], linear.errors[0], linear.scatter[0][0]
        if self.log_link:
            mean = mean.through(functions.EXP)
            error = mean * (error.through(functions.EXP) - 1)
        return Prediction([mean], [error], [[scatter * mean ** (self.power / 2)]])

    def symbolic(self, output: int, features: Sequence[Any]) -> Any:
        linear = super().symbolic(output, features)
        return sympy.exp(linear, evaluate=False) if self.log_link else linear


def accepts(last_step: Any) -> bool:
    # A saved model loads this module, and must not need scikit-learn.
    from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor

    return is_one_of(last_step, PoissonRegressor, GammaRegressor, TweedieRegressor)


def adapt(last_step: Any, basis: Basis, training: Training) -> Predictor:
    from sklearn.base import clone
    from sklearn.linear_model import PoissonRegressor

    counts, method = isinstance(last_step, PoissonRegressor), training.variance
    fit = LinearFit(
        last_step, basis, training, *(("pearson", "poisson") if counts else ("pearson",))
    )
    power = float(getattr(last_step, "power", 1 if counts else 2))
    link = getattr(last_step, "link", "log")
    log_link = link == "log" or (link == "auto" and power > 0)

    with np.errstate(all="ignore"):
        linear = fit.matrix @ fit.slopes[0] + fit.intercepts[0]
        means = np.exp(linear) if log_link else linear
        spreads = means ** (power / 2)
        gains = (means if log_link else 1) / spreads
        pearson = (fit.Y[:, 0] - means) / spreads
    if not (np.isfinite(gains).all() and np.isfinite(pearson).all()):
        raise fit.refusal("it predicts means outside the range of its distribution")
    penalty = last_step.alpha * fit.weights.sum()
    design = fit.design(penalised=penalty > 0, weights=fit.weights * gains**2)
    _check_optimum(fit, design, pearson, gains, penalty, last_step)
    if penalty and is_contradicted(fit, design, (np.sqrt(fit.weights) * pearson)[:, None]):
        plain = clone(last_step).set_params(alpha=0, solver="newton-cholesky", max_iter=100)
        return adapt(plain.fit(fit.matrix, fit.Y[:, 0], fit.weights), basis, training)

    dof = fit.rows - design.ridge_parameters(penalty)
    if counts and method is None:
        method = _poisson_or_pearson(fit, pearson, means, dof)
    if method == "poisson":
        scatter, dof, origin = np.ones((1, 1)), math.inf, "The dispersion is 1, as for counts."
    else:
        scatter = fit.scatter(pearson[:, None], np.array([dof]))
        origin = "The dispersion is estimated from the Pearson residuals."
    notes = [f"The scatter's variance is dispersion × mean^{power:g}. {origin}"]
    if log_link:
        notes.append("The parameters are those of the logarithm of the mean.")
    if penalty:
        notes.append(f"The penalty alpha={last_step.alpha:g} counts as a Gaussian prior.")
    predictor = fit.predictor(
        f"{fit.kind}, {'log' if log_link else 'identity'} link",
        fit.errors(design, scatter, penalty),
        dof,
        notes=tuple(notes),
        figures={"dispersion": float(scatter[0, 0] ** 2)},
        coefficients=fit.about(design.centre),
        residuals=np.sqrt(fit.weights)[:, None] * (fit.Y - means[:, None]),
        mean_scatter=scatter**2 * np.mean(spreads[fit.weights > 0] ** 2),
        learning_rate=None if penalty else 1,
    )
    return GeneralisedLinear(**vars(predictor), log_link=log_link, power=power)


def _poisson_or_pearson(fit: LinearFit, pearson: Array, means: Array, dof: float) -> str:
    if dof < 1:
        return "poisson"
    dispersion = fit.weights @ pearson**2 / dof
    # A squared Pearson residual of a count with mean m has the variance 2 + 1/m. Chi-square
    # with fewer degrees of freedom allows for that.
    expected = (fit.weights * means)[fit.weights > 0]
    effective = 2 * dof / np.mean(2 + 1 / np.maximum(expected, 1 / fit.rows))
    below = special.chdtr(effective, effective * dispersion)
    if min(below, 1 - below) > _DISPERSION_LEVEL / 2:
        return "poisson"
    warn(
        FitWarning,
        f"{fit.label} has residuals with {dispersion:.3g} times the variance of Poisson counts, "
        'so its errors are scaled to match. Pass variance="pearson" to accept that, or '
        'variance="poisson" to keep the dispersion at 1.',
    )
    return "pearson"


def _check_optimum(
    fit: LinearFit, design: Design, pearson: Array, gains: Array, penalty: float, estimator: Any
) -> None:
    """At the optimum, the score Σ w(y − μ)(dμ/dη)x/μᵖ equals λβ."""
    scores = fit.weights * pearson * gains
    level = scores.sum() * fit.intercept
    gradient = scores @ fit.matrix - penalty * fit.slopes[0]
    step = design.ridge_factor(penalty) @ np.append(level, gradient - level * design.centre)
    spread = math.sqrt(fit.weights @ pearson**2 / fit.rows)
    rounding = fit.rounding[0] * math.sqrt(design.total_weight)
    distance = (np.linalg.norm(step) - rounding) / max(spread, 1e-300)
    # Its solvers stop on the largest entry of the mean gradient, or when a step gains nothing.
    largest = max(abs(level), abs(gradient).max())
    size = math.sqrt(design.root_weights**2 @ (fit.intercept + (fit.matrix**2).sum(axis=1)))
    stalled = 30 * math.sqrt(fit.precision) * size * max(spread, 1) * math.sqrt(fit.weights.sum())
    allowed = max(2 * estimator.tol * fit.weights.sum(), stalled)
    never_moved = not fit.slopes.any()  # its first step overflowed
    saturated = not penalty and fit.matrix.shape[1] >= fit.rows  # there may be no optimum
    fit.require_optimum(
        float(distance),
        bool(largest <= allowed or ran_out(estimator) or never_moved or saturated),
        "Scale the features, lower tol or raise max_iter, and fit it again.",
    )
