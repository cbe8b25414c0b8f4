"""A penalty that the data contradicts. Its bias is then measured, as the gap to the plain fit.

The family adapts that fit in the estimator's place. After any remedies, `with_own_values` puts the
estimator's coefficients back.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from symprop.adapters.linear.design import Design
from symprop.adapters.linear.fit import LinearFit
from symprop.adapters.linear.predictor import LinearPredictor
from symprop.adapters.predictor import Predictor
from symprop.arrays import Array

_FALSE_ALARMS, _FEWEST_DOF = 1e-3, 5
_NOTE = (
    "The penalty pulls the coefficients further than the data allows. So the errors are those of "
    "the fit without a penalty, plus the gap to that fit. A weaker penalty would narrow them."
)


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
        notes=(*plain.notes, _NOTE),
    )
