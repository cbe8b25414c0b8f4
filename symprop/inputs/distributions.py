"""Distributions of inputs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symprop.core import laws
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.source import EPISTEMIC
from symprop.errors import SympropError
from symprop.inputs.base import Input, Quantity, with_common_options


def _spread(width: Quantity) -> Quantity:
    """The width itself, or no value where it is negative."""
    return width.through(functions.SPREAD)


def _given(**parameters: Any) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None}


def _one_range(limits: dict[str, Any], center: Any, half_width: Any) -> dict[str, Any]:
    """The parameters of a bounded distribution, in whichever of its two forms was given."""
    given = _given(**limits, center=center, half_width=half_width)
    if list(given) not in (list(limits), ["center", "half_width"]):
        form = limits if limits.keys() & given else ("center", "half_width")
        lacking = " and ".join(name for name in form if name not in given)
        raise SympropError(
            f"A range must be given {lacking or 'in one form'}. It takes either "
            f"{', '.join(limits)}, or center and half_width."
        )
    return given


def _hypot(a: Quantity, b: Quantity) -> Quantity:
    return a.through(functions.HYPOT, b)


@with_common_options
class Normal(Input):
    """A normal distribution. Give its width as `std`, as `rel`, or as `U` with `k`.

    Each parameter is a number, an array, a pint quantity, or a formula of other names as text.

    Parameters
    ----------
    mean : float, array_like or str
        The value. An input's own name stands for the column of that name in the data.
    std : float, array_like or str, optional
        The standard uncertainty.
    rel : float, array_like or str, optional
        The standard uncertainty as a fraction of the size of the mean: 0.05 for 5%.
    U, k : float, array_like or str, optional
        An expanded uncertainty and its coverage factor, as a certificate states them.
    {options}

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> Model("y = 2*x", x=Normal(10, U=0.4, k=2)).propagate()["y"]
    y = 20.00(40)
    >>> Model(T=Normal("T", rel=0.01)).propagate({"T": [100, 200]})["T"].std
    array([1., 2.])
    """

    def __init__(
        self,
        mean: Any,
        std: Any = None,
        *,
        rel: Any = None,
        U: Any = None,
        k: Any = None,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
        description: str | None = None,
    ) -> None:
        widths = _given(std=std, rel=rel, U=U, k=k)
        super().__init__({"mean": mean, **widths}, kind, dof, unit, per_row, description)

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        mean = parameters["mean"]
        if "rel" in parameters:
            return mean, abs(mean) * _spread(parameters["rel"])
        if "U" in parameters:
            return mean, _spread(parameters["U"]) / _spread(parameters["k"])
        return mean, _spread(parameters["std"])

    def _problem(self) -> str | None:
        if len(self.parameters) == 1:
            return "its standard deviation is missing. Give std or rel, or use a plain number."
        if len(widths := [name for name in ("std", "rel", "U") if name in self.parameters]) > 1:
            return f"it has both {widths[0]} and {widths[1]}. Give one standard deviation."
        if ("U" in self.parameters) != ("k" in self.parameters):
            return "U and k go together. Give both as the certificate does, as in U=0.4, k=2."
        if self._scalars().get("k", 1) <= 0:
            return "its coverage factor k must be positive, such as 2."
        return self._negative("std", "rel", "U")


class SkewedNormal(Normal):
    """A parameter of a nonlinear fit: mean + std·(exp(skew·z) − 1)/skew, for a standard normal z.

    At first order it is `Normal(mean, std)`. `symprop.fitting.inference.skew` finds the skew.
    """

    def __init__(self, mean: Any, std: Any, skew: Any, **options: Any) -> None:
        super().__init__(mean, std, **options)
        self.parameters["skew"] = self._parameter("skew", skew)
        self.indexes.append(None)

    def perturbed(self, centre: Quantity, deviation: Quantity, score: Quantity) -> Quantity:
        return centre + deviation * skewed(score, self._scalars()["skew"])

    def _problem(self) -> str | None:
        return (
            super()._problem() if self._scalars().get("skew") else "it needs a skew other than 0."
        )


def skewed(error: Quantity, skew: Quantity) -> Quantity:
    """(exp(skew·error) − 1)/skew, which has the error's own value and slope at 0."""
    return (error * skew).through(functions.EXPM1) / skew


class _Bounded(Input):
    """A symmetric distribution between two limits."""

    width_in_deviations: float

    def __init__(
        self,
        low: Any = None,
        high: Any = None,
        *,
        center: Any = None,
        half_width: Any = None,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
        description: str | None = None,
    ) -> None:
        parameters = _one_range({"low": low, "high": high}, center, half_width)
        super().__init__(parameters, kind, dof, unit, per_row, description)

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        if "center" in parameters:
            half_width = _spread(parameters["half_width"])
            return parameters["center"], half_width / (self.width_in_deviations / 2)
        low, high = parameters["low"], parameters["high"]
        return (low + high) / 2, _spread(high - low) / self.width_in_deviations

    def _problem(self) -> str | None:
        return self._negative("half_width") if "center" in self.parameters else self._unordered()


@with_common_options
class Uniform(_Bounded):
    """A rectangular distribution: every value between two limits is equally likely.

    It suits a tolerance or a display's resolution. The standard uncertainty is half_width/√3.

    Parameters
    ----------
    low, high : float, array_like or str
        The limits.
    center, half_width : float, array_like or str, optional
        The same range as center ± half_width, in place of the limits.
    {options}

    Examples
    --------
    >>> from symprop import Model, Uniform
    >>> Model(V=Uniform(center=100, half_width=0.1)).propagate()["V"]
    V = 100.000(58)
    """

    law = laws.UniformLaw()
    width_in_deviations = math.sqrt(12)


@with_common_options
class Arcsine(_Bounded):
    """The U-shaped distribution of a quantity that cycles between two limits.

    It suits a room's temperature under a thermostat. The standard uncertainty is half_width/√2.

    Parameters
    ----------
    low, high : float, array_like or str
        The limits.
    center, half_width : float, array_like or str, optional
        The same range as center ± half_width, in place of the limits.
    {options}

    Examples
    --------
    >>> from symprop import Arcsine, Model
    >>> Model(T=Arcsine(19.5, 20.5)).propagate()["T"]
    T = 20.00(35)
    """

    law = laws.ArcsineLaw()
    width_in_deviations = math.sqrt(8)


@with_common_options
class Triangular(Input):
    """A triangular distribution. Its value is its mean, not its mode.

    If it is symmetric, the standard uncertainty is half_width/√6.

    Parameters
    ----------
    low, mode, high : float, array_like or str
        The lower limit, the likeliest value and the upper limit.
    center, half_width : float, array_like or str, optional
        The same range as center ± half_width, in place of the limits.
    {options}

    Examples
    --------
    >>> from symprop import Model, Triangular
    >>> Model(x=Triangular(0, 0, 3)).propagate()["x"]
    x = 1.00 (95%: 0.038 to 2.53)
    """

    def __init__(
        self,
        low: Any = None,
        mode: Any = None,
        high: Any = None,
        *,
        center: Any = None,
        half_width: Any = None,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
        description: str | None = None,
    ) -> None:
        parameters = _one_range({"low": low, "mode": mode, "high": high}, center, half_width)
        super().__init__(parameters, kind, dof, unit, per_row, description)
        known = list(self._scalars().values())
        has_one_shape = len(known) == 3 and known[2] > known[0]
        self.law = laws.TriangularLaw(
            (known[1] - known[0]) / (known[2] - known[0]) if has_one_shape else 0.5
        )

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        if "center" in parameters:
            return parameters["center"], _spread(parameters["half_width"]) / math.sqrt(6)
        low, mode, high = parameters["low"], parameters["mode"], parameters["high"]
        rise, fall = _spread(mode - low), _spread(high - mode)
        return (low + mode + high) / 3, _hypot(_hypot(rise, fall), rise + fall) / 6

    def shape_parameters(self, **parameters: Quantity) -> tuple[Quantity, ...]:
        if "center" in parameters:
            return ()
        low, mode, high = parameters["low"], parameters["mode"], parameters["high"]
        return ((mode - low) / (high - low),)

    def _problem(self) -> str | None:
        return self._negative("half_width") if "center" in self.parameters else self._unordered()


@with_common_options
class LogNormal(Input):
    """A positive quantity whose logarithm is normal: median·exp(sigma·z).

    At first order its value is the median, and its standard uncertainty is median·sigma.

    Parameters
    ----------
    median : float, array_like or str
        The median of the quantity itself, not of its logarithm.
    sigma : float, array_like or str
        The standard deviation of the natural logarithm.
    {options}

    Examples
    --------
    >>> from symprop import LogNormal, Model
    >>> Model(k=LogNormal(200, 0.01)).propagate()["k"]
    k = 200.0(20)
    """

    def __init__(
        self,
        median: Any,
        sigma: Any,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__({"median": median, "sigma": sigma}, kind, dof, unit, per_row, description)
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


@with_common_options
class StudentT(Input):
    """A shifted and scaled t distribution.

    Parameters
    ----------
    loc : float, array_like or str
        The value.
    scale : float, array_like or str
        The standard uncertainty at first order, as in JCGM 101. Draws spread more widely.
    dof : float
        The degrees of freedom.
    {options}

    Examples
    --------
    >>> from symprop import Model, StudentT
    >>> x = Model(x=StudentT(5, 0.1, dof=4)).propagate()["x"]
    >>> round(x.interval(0.95)[1], 3)
    5.278
    """

    def __init__(
        self,
        loc: Any,
        scale: Any,
        dof: float,
        *,
        kind: str = EPISTEMIC,
        unit: str | None = None,
        per_row: bool | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__({"loc": loc, "scale": scale}, kind, dof, unit, per_row, description)
        self.law = laws.StudentLaw(self.dof)

    def centre_and_deviation(self, **parameters: Quantity) -> tuple[Quantity, Quantity]:
        return parameters["loc"], _spread(parameters["scale"])

    def _problem(self) -> str | None:
        return self._negative("scale")


@with_common_options
class Distribution(Normal):
    """Any SciPy distribution with a finite mean and standard deviation.

    First order uses those two figures, and Monte Carlo draws from the distribution itself.

    Parameters
    ----------
    scipy_distribution : scipy.stats distribution
        One whose parameters are set, such as `scipy.stats.gamma(3, scale=2)`.
    {options}

    Examples
    --------
    >>> from scipy import stats
    >>> from symprop import Distribution, Model
    >>> Model(x=Distribution(stats.gamma(400, scale=0.1))).propagate()["x"]
    x = 40.0(20)
    """

    def __init__(
        self,
        scipy_distribution: Any,
        *,
        kind: str = EPISTEMIC,
        dof: float | None = None,
        unit: str | None = None,
        per_row: bool | None = None,
        description: str | None = None,
    ) -> None:
        try:
            # An array has a mean and a standard deviation too, but no quantile function.
            if not (hasattr(scipy_distribution, "ppf") or hasattr(scipy_distribution, "icdf")):
                raise TypeError
            mean, std = laws.scipy_moments(scipy_distribution)
        except (AttributeError, TypeError):
            raise SympropError(
                f"Distribution got {scipy_distribution!r:.60}. Give a SciPy distribution with its "
                "parameters set, such as scipy.stats.gamma(3, scale=2). For repeated readings, "
                "use Readings."
            ) from None
        super().__init__(
            mean, std, kind=kind, dof=dof, unit=unit, per_row=per_row, description=description
        )
        self.law = laws.ScipyLaw.of(scipy_distribution)

    def _check(self) -> None:
        if not all(np.isfinite(np.asarray(value)).all() for value in self.parameters.values()):
            raise SympropError(
                "it has no finite mean and standard deviation. Truncate it, or use StudentT."
            )
        super()._check()
