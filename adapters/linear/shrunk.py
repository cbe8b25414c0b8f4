"""A penalty that the data contradicts. Its bias is then measured, as the gap to the plain fit."""

from dataclasses import dataclass, replace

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


@dataclass(frozen=True, eq=False)
class Shrunk:
    """The fit without a penalty, which measures the errors, and the estimator's own values."""

    plain: Predictor
    own: LinearFit

    def restored(self, plain: Predictor) -> Predictor:
        """Return `plain`, after any remedies, with the estimator's values and their bias."""
        assert isinstance(plain, LinearPredictor)
        errors, own = plain.errors, self.own
        coefficients = np.column_stack([own.intercepts + own.slopes @ errors.centre, own.slopes])
        stds = np.linalg.norm(errors.mixing, axis=1, keepdims=True)
        gaps = (plain.coefficients - coefficients) / np.maximum(stds, 1e-150)
        factors = np.broadcast_to(errors.factors, (len(gaps), *errors.factors.shape[1:]))
        mixing = np.where(stds > 0, errors.mixing, 1e-150 * np.eye(len(gaps)))
        factors = np.concatenate([factors, gaps[:, None]], axis=1)
        return replace(
            plain,
            title=f"{own.kind}, with the bias of its penalty",
            errors=replace(errors, factors=factors, mixing=mixing),
            coefficients=coefficients,
            intercepts=own.intercepts if own.intercept else None,
            learning_rate=None,
            exact_in_training_rows=False,
            notes=(*plain.notes, _NOTE),
        )
