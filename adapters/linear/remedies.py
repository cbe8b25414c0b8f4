"""The checks and remedies of `fit`, for the residuals of a linear estimator."""

from dataclasses import replace

import numpy as np

from symprop.adapters.linear.predictor import LinearPredictor
from symprop.adapters.predictor import Predictor, Training
from symprop.arrays import Array
from symprop.fitting.effects.base import with_effects
from symprop.fitting.effects.covariance import ObservedRows, ResidualCovariance, StatedErrors
from symprop.fitting.effects.remedies import Remedies
from symprop.fitting.effects.reml import LinearisedFit
from symprop.fitting.effects.sandwich import error_parts
from symprop.fitting.effects.scales import ResidualScale
from symprop.linalg import matrix_power

# A long table is judged by runs of neighbouring rows, spread evenly through it.
_RUNS, _RUN_LENGTH = 40, 100
# A design this wide can follow almost any smooth pattern, and is slow to test.
_MOST_COLUMNS = 200
_TOO_SIMPLE = "If the model is too simple, add terms, as SplineTransformer does, or pass cv=5."


def takes_remedies(predictor: Predictor) -> bool:
    """Return whether its errors can follow any covariance of the rows."""
    if type(predictor) is not LinearPredictor or predictor.is_logistic or predictor.is_robust:
        return False
    return predictor.mean_scatter.shape == (1, 1) and 0 < predictor.mean_scatter[0, 0] < np.inf


def examined(predictor: Predictor, training: Training, checks_growth: bool) -> list[Remedies]:
    """Return each output's residuals after their checks. None but a linear model's get them."""
    if type(predictor) is not LinearPredictor or predictor.is_logistic:
        return []
    rows, can_apply, found = np.flatnonzero(training.weights), takes_remedies(predictor), []
    is_checked = predictor.errors.factors.shape[1] <= _MOST_COLUMNS
    if len(rows) > _RUNS * _RUN_LENGTH and not training.levels:
        firsts = np.linspace(0, len(rows) - _RUN_LENGTH, _RUNS, dtype=int)
        rows = rows[(firsts[:, None] + np.arange(_RUN_LENGTH)).ravel()]
    for output in range(len(training.outputs)) if is_checked or training.levels else ():
        fit = _linearised(predictor, training, rows, output)
        if not abs(fit.residuals).max(initial=0) > 1e-6 * np.ptp(fit.base.rows.observed):
            continue  # an exact fit, in float32 too
        remedies = Remedies(
            fit,
            "constant" if training.scatter == "constant" else None,
            can_apply=can_apply,
            checks_growth=checks_growth and can_apply,
            share=1 / len(training.outputs),
            wrong_law=_TOO_SIMPLE,
        )
        remedies.assume_groups(training.levels)
        remedies.apply(is_checked)
        found.append(remedies)
    return found


def with_remedies(predictor: Predictor, training: Training, fit: LinearisedFit) -> Predictor:
    """Return it with the errors that its coefficients have under this fit's effects."""
    assert isinstance(predictor, LinearPredictor)
    used, std = np.flatnonzero(training.weights), predictor.scatter[0, 0]
    whole = _linearised(predictor, training, used, 0)
    rows = replace(whole.base.rows, levels=tuple(level.codes[used] for level in training.levels))
    design = whole.slopes / whole.base.std[:, None]
    # What a penalty has taken from the columns' length stands for its prior.
    penalty = np.eye(design.shape[1]) - design.T @ design
    covariance = with_effects(replace(whole.base, rows=rows), fit.effects)
    loadings = covariance.scatter_loadings(design / whole.base.std[:, None] / std)[0]
    factors = matrix_power(loadings.T @ loadings + penalty, 0.5) @ predictor.errors.factors
    parts = error_parts(fit, fit.slopes / fit.base.std[:, None] ** 2 / std, penalty)
    within = fit.effects[0].values[0] if covariance.blocks else std
    return replace(
        predictor,
        errors=replace(predictor.errors, factors=factors),
        mean_scatter=np.full((1, 1), within**2),
        error_dof=min(part.dof for part in parts),
        exact_in_training_rows=False,
        assumption="",
    )


def _linearised(
    predictor: LinearPredictor, training: Training, rows: Array, output: int
) -> LinearisedFit:
    errors, X = predictor.errors, training.X[rows]
    points, observed = errors.points(list(X.T)), training.Y[rows, output]
    fitted, names = predictor.coefficients[output] @ points, (training.outputs[output],)
    inputs = dict(zip(training.features, X.T, strict=True))
    seen = ObservedRows(names, np.zeros_like(rows), rows, observed, fitted, inputs)
    base = ResidualCovariance(seen, training.weights[rows] ** -0.5, StatedErrors.none(len(rows)))
    scale = predictor.mean_scatter[output, output] ** 0.5
    effect = ResidualScale((scale if 0 < scale < np.inf else 1.0,), np.ones(1, dtype=bool))
    slopes = (errors.factors[output % len(errors.factors)] @ points).T
    return LinearisedFit(fitted - observed, slopes, base, (effect,))
