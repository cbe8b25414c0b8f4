"""Robust losses: ρ(z) of the squared residual z, with its two derivatives, as in SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from symprop.arrays import Array, as_floats
from symprop.errors import SympropError, require_choice
from symprop.fitting.problem.parameters import finite_number
from symprop.linalg import length


def _soft_l1(z: Array) -> Any:
    root = np.sqrt(1 + z)
    return 2 * z / (root + 1), 1 / root, -0.5 / root**3


def _huber(z: Array) -> Any:
    far, root = z > 1, np.sqrt(np.maximum(z, 1))
    return np.where(far, 2 * root - 1, z), 1 / root, np.where(far, -0.5 / root**3, 0)


def _cauchy(z: Array) -> Any:
    return np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2


def _arctan(z: Array) -> Any:
    return np.arctan(z), 1 / (1 + z**2), -2 * z / (1 + z**2) ** 2


# With the f_scale, in standard deviations, that keeps 95% of the efficiency on normal errors.
NAMED: dict[str, tuple[Callable[[Array], Any], float]] = {
    "soft_l1": (_soft_l1, 1.287),
    "huber": (_huber, 1.345),
    "cauchy": (_cauchy, 2.385),
    "arctan": (_arctan, 2.571),
}
# Residuals beyond this many standard deviations are outliers, and no part of the scatter.
OUTLIER_BEYOND = 3.5


@dataclass(frozen=True)
class Loss:
    """`f_scale` is the residual at which the loss stops being a square. None: not yet known."""

    name: str
    rho: Callable[[Array], Any]
    tuning: float
    f_scale: float | None = None

    @classmethod
    def of(cls, loss: Any, f_scale: Any, has_sigma: bool) -> Loss | None:
        """None for plain least squares."""
        if f_scale is not None and not (f_scale := finite_number(f_scale, "f_scale")) > 0:
            raise SympropError(f"f_scale={f_scale:g} must be positive. Omit it to estimate it.")
        f_scale = f_scale or (1.0 if has_sigma else None)
        if callable(loss):
            _require_three_rows(loss)
            alike = [t for rho, t in NAMED.values() if np.allclose(rho(_TRIAL), loss(_TRIAL))]
            return cls("custom", loss, alike[0] if alike else NAMED["huber"][1], f_scale)
        require_choice("loss", loss, ("linear", *NAMED))
        return None if loss == "linear" else cls(loss, *NAMED[loss], f_scale)

    def at(self, f_scale: float) -> Loss:
        return replace(self, f_scale=f_scale)

    def softened(self, residuals: Array) -> tuple[Array, Array]:
        """Residuals whose squares are the loss, and their derivatives by the plain ones."""
        assert self.f_scale
        z = (residuals / self.f_scale) ** 2
        rho, slope, _ = self.rho(z)
        # Near zero, ρ(z)/z is ρ'(z), and a loss's own formula may have lost its digits.
        ratio = np.sqrt(np.where(z < 1e-8, slope, rho / np.maximum(z, 1e-8)))
        return residuals * ratio, slope / ratio

    def influence(self, residuals: Array) -> tuple[Array, Array]:
        """ψ, the derivative of half the loss by the residual, and ψ'."""
        assert self.f_scale
        z = (residuals / self.f_scale) ** 2
        _, slope, curvature = self.rho(z)
        return slope * residuals, slope + 2 * z * curvature


_TRIAL = np.array([0.0, 0.25, 4.0, 100.0])


def _require_three_rows(loss: Callable[[Array], Any]) -> None:
    advice = "As in SciPy, it maps squared residuals z to the three rows ρ(z), ρ'(z) and ρ''(z)"
    try:
        rows = as_floats(loss(_TRIAL.copy()), "What the loss returns")
    except Exception as error:
        raise SympropError(f"The loss raised {error!r:.200}. {advice}.") from error
    if rows.shape != (3, len(_TRIAL)) or rows[0, 0] != 0 or not (rows[0, 1:] > 0).all():
        raise SympropError(
            f"The loss returned {rows.tolist()!r:.80} for z = {_TRIAL.tolist()}. {advice}, "
            "with ρ(0) = 0 and ρ positive elsewhere."
        )


def median_deviation(residuals: Array, parameter_count: int) -> float:
    """A standard deviation that ignores outliers, and the residuals that a fit can zero."""
    sizes = np.sort(abs(residuals))[min(parameter_count, len(residuals)) - 1 :]
    return float(np.median(sizes) / ndtri(0.75))


def ordinary_rows(residuals: Array, fitted: float) -> Array:
    """Those that are no outliers by the standard deviation that they themselves have."""
    deviation = median_deviation(residuals, max(round(fitted), 1))
    kept = np.ones(len(residuals), dtype=bool)
    for _ in range(10):
        within = abs(residuals) <= OUTLIER_BEYOND * deviation
        if within.sum() <= fitted:
            break
        kept = within
        deviation = length(residuals[kept]) / math.sqrt(kept.sum() - fitted)
    return kept
