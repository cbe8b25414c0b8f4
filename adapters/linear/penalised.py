"""Ridge, BayesianRidge, Lasso and ElasticNet, which minimise RSS/2 + λ₁‖β‖₁ + λ₂‖β‖²/2.

A penalty trades variance for bias. The posterior covariance σ²(G + λI)⁻¹, with G = XᵀWX, holds
both (Wahba, 1983), where the sandwich holds the variance alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model as lm

from symprop.adapters.families import is_one_of
from symprop.adapters.linear import least_squares
from symprop.adapters.linear.design import Design
from symprop.adapters.linear.fit import LinearFit, is_contradicted, ran_out
from symprop.adapters.pipelines.basis import Basis
from symprop.adapters.predictor import Predictor, Training
from symprop.arrays import Array

_RIDGES = (lm.Ridge, lm.RidgeCV, lm.BayesianRidge)
_NETS = (lm.Lasso, lm.LassoCV, lm.ElasticNet, lm.ElasticNetCV)
_MULTI_TASK = tuple(getattr(lm, f"MultiTask{kind.__name__}") for kind in _NETS)
_ASSUMPTIONS = {
    "posterior": "The errors are those of a Gaussian prior as strong as the penalty, so they "
    "include its bias. Their coverage holds on average over the features, not for each "
    "coefficient, and they take alpha as given.",
    "sandwich": "The errors are the spread of the non-zero coefficients under refitting. They "
    "leave out the penalty's bias, the choice of alpha and the choice of features, so intervals "
    "for the true mean cover too little.",
}
_BAYESIAN = (
    "The errors are the estimator's posterior, with that of the intercept added. They take the "
    "precisions of the noise and of the prior as given, but for Student's t."
)
_REMEDY = "Scale the features, lower tol or raise max_iter, and fit it again."


def accepts(last_step: Any) -> bool:
    return is_one_of(last_step, *_RIDGES, *_NETS, *_MULTI_TASK)


def adapt(last_step: Any, basis: Basis, training: Training) -> Predictor:
    is_bayesian, method = isinstance(last_step, lm.BayesianRidge), training.variance or "posterior"
    fit = LinearFit(last_step, basis, training, *(() if is_bayesian else _ASSUMPTIONS))
    penalty = _Penalty(last_step, fit)
    design = fit.design(penalised=bool(penalty.alpha.any()))
    residuals = fit.centred(design.centre)[1]
    (_check_ridge if penalty.is_ridge else _check_net)(fit, design, penalty, residuals, last_step)
    whitened = design.root_weights[:, None] * residuals
    if not (penalty.positive or is_bayesian) and is_contradicted(fit, design, whitened):
        plain = lm.LinearRegression(fit_intercept=fit.intercept)
        plain.fit(fit.matrix, fit.Y, training.sample_weight)
        return least_squares.adapt(plain, basis, training)

    outputs = range(len(fit.slopes))
    if penalty.l1.any():
        responses = [_response(design, *penalty.curvature(output)) for output in outputs]
        used = [fit.intercept + np.sum(design.singular * design.right.T * r.T) for r in responses]
    else:
        responses = [_ridge_response(design, l2) for l2 in _distinct(penalty.l2)]
        used = [design.ridge_parameters(l2) for l2 in penalty.l2]
    dofs = fit.rows - np.array(used)
    scatter = fit.scatter(residuals, dofs)
    # With weights, its own noise counts them as repeats of rows, not as their precisions. And the
    # prior alpha_2 decides that noise alone, if the targets are tiny.
    has_own_noise = is_bayesian and not fit.weighted and np.isfinite(scatter).all()
    if has_own_noise and 2 * last_step.alpha_2 < 0.2 * (residuals**2).sum():
        scatter = np.array([[float(last_step.alpha_) ** -0.5]])
    errors = fit.errors(design, scatter, _distinct(penalty.as_ridge((scatter**2).sum(axis=1))))
    if method == "sandwich":
        factors = np.array([design.factor(response) for response in responses])
        unseen = None if penalty.alpha.all() else design.unseen()
        errors = replace(errors, factors=factors, unseen=unseen)

    title, note = f"{fit.kind}, {method} covariance", _ASSUMPTIONS[method]
    figures = {"effective parameters": float(max(used))}
    if is_bayesian:
        title, note = "Bayesian ridge", _BAYESIAN
    elif len(_distinct(penalty.alpha)) == 1:
        figures = {"alpha": float(penalty.alpha[0]), **figures}
    return fit.predictor(title, errors, dofs.min(), notes=(note,), figures=figures)


class _Penalty:
    """λ₁ and λ₂ for each output. A multi-task λ₁ weighs each feature's norm across the outputs."""

    def __init__(self, estimator: Any, fit: LinearFit) -> None:
        def setting(name: str, default: Any) -> Any:
            return getattr(estimator, f"{name}_", getattr(estimator, name, default))

        self.slopes = fit.slopes
        self.is_ridge = is_one_of(estimator, *_RIDGES)
        self.grouped = is_one_of(estimator, *_MULTI_TASK)
        self.positive = bool(getattr(estimator, "positive", False)) and not self.grouped
        alpha = setting("alpha", None)
        if isinstance(estimator, lm.BayesianRidge):  # whose alpha is the noise's precision
            alpha = estimator.lambda_ / alpha
        self.alpha = np.full(len(fit.slopes), np.ravel(alpha), dtype=float)
        # Ridge penalises the sum of squares, and the others its mean.
        strength = self.alpha * (1 if self.is_ridge else fit.weights.sum())
        share = 0 if self.is_ridge else setting("l1_ratio", 1)
        self.l1, self.l2 = strength * share, strength * (1 - share)

    def curvature(self, output: int) -> tuple[Array, Array]:
        """The active features, and the penalty's second derivative by each of their slopes."""
        slopes = self.slopes[output]
        norms = np.linalg.norm(self.slopes, axis=0) if self.grouped else abs(slopes)
        active = np.flatnonzero(norms)
        bend = (1 - (slopes[active] / norms[active]) ** 2) / norms[active]
        return active, self.l2[output] + self.l1[output] * bend

    def as_ridge(self, variances: Array) -> Array:
        """The λ of a Gaussian prior with the variance of the penalty's own.

        The prior exp(−λ₁‖β‖/σ²) on k slopes gives each the variance (k + 1)σ⁴/λ₁².
        """
        if self.grouped:
            variances = variances.mean()
        members = len(self.slopes) if self.grouped else 1
        # An exact fit has no scatter, and so no error whatever its prior.
        variances = np.where((variances > 0) & (variances < np.inf), variances, 1)
        return np.asarray(self.l2 + self.l1**2 / ((members + 1) * variances))


def _distinct(values: Array) -> Array:
    """One value if the outputs share it, and with it their factor."""
    return values[:1] if (values == values[0]).all() else values


def _ridge_response(design: Design, l2: float) -> Array:
    gains = design.singular / (design.singular**2 + l2)
    return np.asarray(gains[:, None] * design.right / design.scale)


def _response(design: Design, active: Array, curvature: Array) -> Array:
    """How the slopes move with the targets along each column of `design.left`."""
    columns = design.singular[:, None] * design.right[:, active]
    augmented = np.vstack([columns, np.diag(np.sqrt(curvature))])
    lengths = np.linalg.norm(augmented, axis=0)
    lengths[lengths == 0] = 1
    inverse = np.linalg.pinv(augmented / lengths, rtol=1e-12) / lengths[:, None]
    response = np.zeros(design.right.shape)
    response[:, active] = inverse[:, : len(columns)].T
    return response


def _check_ridge(
    fit: LinearFit, design: Design, penalty: _Penalty, residuals: Array, estimator: Any
) -> None:
    """At the optimum, XᵀWr = λ₂β."""
    solver = getattr(estimator, "solver_", "svd")
    iterative = solver not in ("cholesky", "svd")
    gradient = design.gradient(residuals) - penalty.l2 * fit.slopes.T
    if penalty.positive:
        gradient = np.where(fit.slopes.T == 0, np.maximum(gradient, 0), gradient)
    curvatures = np.maximum(design.lengths[:, None] ** 2 + penalty.l2, 1e-300)
    misfit = (abs(gradient) / np.sqrt(curvatures)).max(axis=0)
    size = np.linalg.norm(design.lengths)
    spread = np.sqrt(fit.weights @ (fit.Y - fit.intercept * fit.mean(fit.Y)) ** 2)
    tolerance = 10 * estimator.tol if iterative else 100 * fit.precision
    allowed = tolerance * size * (spread + (not iterative) * size * np.linalg.norm(fit.slopes))
    if solver == "lbfgs":  # it stops on the gradient's own size, or on a small gain
        allowed = np.maximum(allowed, 10 * estimator.tol * np.sqrt(len(gradient)))
        allowed = np.maximum(allowed, 1e-3 * size * np.maximum(spread, 1))
    explained = (np.linalg.norm(gradient, axis=0) <= allowed).all()
    default_limit = 1000 if solver in ("sag", "saga") else None
    if iterative and not explained:
        # Two of the solvers do not say how many steps they took.
        silent = solver in ("sparse_cg", "lbfgs") and estimator.max_iter is not None
        # On sparse X, scikit-learn's lbfgs centres weighted rows only approximately.
        approximate = solver == "lbfgs" and fit.weighted and issparse(fit.training.raw_X)
        explained = silent or approximate or ran_out(estimator, default_limit)
    fit.require_optimum(fit.distance(misfit, residuals), bool(explained), _REMEDY)
    # Only these two ever iterate on the intercept.
    fit.require_level(residuals, solver in ("sag", "saga"), _REMEDY)


def _check_net(
    fit: LinearFit, design: Design, penalty: _Penalty, residuals: Array, estimator: Any
) -> None:
    """No step of coordinate descent can gain more than the duality gap that the solver recorded.

    That holds however early it stopped.
    """
    fit.require_level(residuals, False, _REMEDY)
    slopes, axis = fit.slopes.T, 1 if penalty.grouped else ()

    def norms(vectors: Array) -> Array:
        return np.asarray(np.sqrt((vectors**2).sum(axis=axis, keepdims=True)))

    curvatures = np.maximum(design.lengths[:, None] ** 2 + penalty.l2, 1e-300)
    pull = design.gradient(residuals) + design.lengths[:, None] ** 2 * slopes
    if penalty.positive:
        pull = np.maximum(pull, 0)
    best = pull * np.maximum(norms(pull) - penalty.l1, 0) / np.maximum(norms(pull), 1e-300)
    # The objective rises at least quadratically about each coordinate's best value.
    misfit = (np.sqrt(curvatures) * abs(best / curvatures - slopes)).max(axis=0)
    squares = fit.weights @ (fit.Y - fit.intercept * fit.mean(fit.Y)) ** 2
    gap = abs(np.ravel(estimator.dual_gap_)) * design.total_weight
    gap = gap + 100 * fit.precision * squares.sum()
    explained = (misfit**2 / 2 <= 2 * gap).all()
    fit.require_optimum(fit.distance(misfit, residuals), bool(explained), _REMEDY)
