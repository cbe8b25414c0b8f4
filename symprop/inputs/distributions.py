"""Distributions of inputs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symprop.arrays import as_floats
from symprop.core import laws
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.source import EPISTEMIC
from symprop.errors import SympropError
from symprop.inputs.base import Input, Quantity, in_one_unit


def _spread(width: Quantity) -> Quantity:
    """The width itself, or no value where it is negative."""
    return width.through(functions.SPREAD)


def _hypot(a: Quantity, b: Quantity) -> Quantity:
    return a.through(functions.HYPOT, b)


class Normal(Input):
    """A normal distribution, with the standard deviation `std`, or `rel` times |mean|."""

    def __init__(
        self,
        mean: Any,
        std: Any = None,
        *,
        rel: Any = None,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
    ) -> None:
        widths = {name: value for name, value in [("std", std), ("rel", rel)] if value is not None}
        super().__init__({"mean": mean, **widths}, kind, dof, unit, per_row)

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        mean = parameters["mean"]
        if "rel" in parameters:
            return mean, abs(mean) * _spread(parameters["rel"])
        return mean, _spread(parameters["std"])

    def _problem(self) -> str | None:
        if len(self.parameters) == 1:
            return "its standard deviation is missing. Give std or rel, or use a plain number."
        if len(self.parameters) == 3:
            return "it has both std and rel. Give one standard deviation."
        return self._negative("std", "rel")


class _Bounded(Input):
    """A symmetric distribution between two limits."""

    width_in_deviations: float

    def __init__(
        self,
        low: Any,
        high: Any,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
    ) -> None:
        super().__init__({"low": low, "high": high}, kind, dof, unit, per_row)

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        low, high = parameters["low"], parameters["high"]
        return (low + high) / 2, _spread(high - low) / self.width_in_deviations

    def _problem(self) -> str | None:
        return self._unordered()


class Uniform(_Bounded):
    """Every value between `low` and `high` is equally likely."""

    law = laws.UniformLaw()
    width_in_deviations = math.sqrt(12)


class Arcsine(_Bounded):
    """The U-shaped distribution of a quantity that cycles between `low` and `high`."""

    law = laws.ArcsineLaw()
    width_in_deviations = math.sqrt(8)


class Triangular(Input):
    """A triangular distribution. Its value is its mean, not its mode."""

    def __init__(
        self,
        low: Any,
        mode: Any,
        high: Any,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
    ) -> None:
        super().__init__({"low": low, "mode": mode, "high": high}, kind, dof, unit, per_row)
        known = list(self._scalars().values())
        has_one_shape = len(known) == 3 and known[2] > known[0]
        self.law = laws.TriangularLaw(
            (known[1] - known[0]) / (known[2] - known[0]) if has_one_shape else 0.5
        )

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        low, mode, high = parameters["low"], parameters["mode"], parameters["high"]
        rise, fall = _spread(mode - low), _spread(high - mode)
        return (low + mode + high) / 3, _hypot(_hypot(rise, fall), rise + fall) / 6

    def shape_parameters(self, **parameters: Quantity) -> tuple[Quantity, ...]:
        low, mode, high = parameters["low"], parameters["mode"], parameters["high"]
        return ((mode - low) / (high - low),)

    def _problem(self) -> str | None:
        return self._unordered()


class LogNormal(Input):
    """median·exp(sigma·z), for a standard normal z."""

    def __init__(
        self,
        median: Any,
        sigma: Any,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
    ) -> None:
        super().__init__({"median": median, "sigma": sigma}, kind, dof, unit, per_row)
        if not isinstance(spread := self.parameters["sigma"], Formula) and spread.size:
            self.law = laws.NormalLaw(log_sigma=float(np.median(np.nan_to_num(spread))))

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        median = _spread(parameters["median"])
        return median, median * _spread(parameters["sigma"])

    def perturbed(self, centre: Quantity, deviation: Quantity, score: Quantity) -> Quantity:
        return centre * (deviation / centre * score).through(functions.EXP)

    def _problem(self) -> str | None:
        if self._scalars().get("median", 1) <= 0:
            return "its median must be positive. Give the median itself, not its logarithm."
        return self._negative("sigma")


class StudentT(Input):
    """A shifted and scaled t distribution. At first order its standard uncertainty is `scale`."""

    def __init__(
        self,
        loc: Any,
        scale: Any,
        dof: float,
        *,
        kind: str = EPISTEMIC,
        unit: str | None = None,
        per_row: bool | None = None,
    ) -> None:
        super().__init__({"loc": loc, "scale": scale}, kind, dof, unit, per_row)
        self.law = laws.StudentLaw(self.dof)

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        return parameters["loc"], _spread(parameters["scale"])

    def _problem(self) -> str | None:
        return self._negative("scale")


class Readings(Normal):
    """The mean of n repeated readings, with n − 1 degrees of freedom (GUM 4.2)."""

    def __init__(
        self,
        values: Any,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
    ) -> None:
        magnitudes, unit = in_one_unit({"values": values}, unit)
        self.values = as_floats(magnitudes["values"], "Readings")
        count = self.values.size
        mean = std = math.nan
        if self._usable():
            mean = float(self.values.mean())
            std = math.hypot(*(self.values - mean)) / math.sqrt(count * (count - 1))
        dof = count - 1 if dof is None else dof
        super().__init__(mean, std, kind=kind, dof=dof, unit=unit, per_row=per_row)

    def _usable(self) -> bool:
        values = self.values
        return values.ndim == 1 and values.size > 1 and bool(np.isfinite(values).all())

    def _check(self) -> None:
        if not self._usable():
            raise SympropError("it needs a flat list of two or more readings, with none missing.")
        super()._check()

    def __repr__(self) -> str:
        return f"Readings({np.array2string(self.values, separator=', ', threshold=8)})"


class Distribution(Normal):
    """Any frozen SciPy distribution with a finite mean and standard deviation."""

    def __init__(
        self,
        scipy_distribution: Any,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
    ) -> None:
        try:
            mean, std = laws.scipy_moments(scipy_distribution)
        except (AttributeError, TypeError):
            raise SympropError(
                f"Distribution got {scipy_distribution!r:.60}. Give a SciPy distribution with its "
                "parameters set, such as scipy.stats.gamma(3, scale=2)."
            ) from None
        super().__init__(mean, std, kind=kind, dof=dof, unit=unit, per_row=per_row)
        self.law = laws.ScipyLaw.of(scipy_distribution)

    def _check(self) -> None:
        if not all(np.isfinite(np.asarray(value)).all() for value in self.parameters.values()):
            raise SympropError(
                "it has no finite mean and standard deviation. Truncate it, or use StudentT."
            )
        super()._check()
