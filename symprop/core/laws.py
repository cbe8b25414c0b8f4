"""Shapes of distributions, standardised to mean 0 and standard uncertainty 1.

A law turns a standard normal score into its own variable, which makes every input part of one
Gaussian copula.
"""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.errors import SympropError


class Law(ABC):
    """The shape of a distribution, with a mean of 0 and a standard uncertainty of 1."""

    name: str

    @abstractmethod
    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        """The quantile at the probability of this standard normal score."""


@dataclass(frozen=True)
class NormalLaw(Law):
    name = "normal"
    # For a log-normal input, whose correlation is not that of its score.
    log_sigma: float = field(default=0.0, compare=False)

    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        return score


@dataclass(frozen=True)
class UniformLaw(Law):
    name = "uniform"

    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        return np.asarray(math.sqrt(3) * special.erf(score / math.sqrt(2)))


@dataclass(frozen=True)
class ArcsineLaw(Law):
    name = "arcsine"

    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        return np.asarray(math.sqrt(2) * np.sin(np.pi / 2 * special.erf(score / math.sqrt(2))))


@dataclass(frozen=True)
class TriangularLaw(Law):
    """A triangle whose mode lies at `peak`, from 0 at its low end to 1 at its high end.

    A shape parameter overrides `peak`, for a mode that differs from row to row.
    """

    name = "triangular"
    peak: float = 0.5

    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        peak = np.nan_to_num(shape_parameters[0] if shape_parameters else self.peak).clip(0, 1)
        below, above = special.ndtr(score), special.ndtr(-score)
        position = np.where(below < peak, np.sqrt(below * peak), 1 - np.sqrt(above * (1 - peak)))
        return np.asarray((position - (1 + peak) / 3) / np.sqrt((1 - peak + peak**2) / 18))


@dataclass(frozen=True)
class StudentLaw(Law):
    """Student's t with a scale of 1. JCGM 101 takes that scale as the standard uncertainty."""

    name = "t"
    dof: float

    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        return np.asarray(np.sinh(_interpolated(_student_table(self.dof), score)))


@dataclass(frozen=True)
class ScipyLaw(Law):
    """The shape of any continuous distribution of SciPy's."""

    name = "scipy"
    distribution: Any

    # SciPy copies and unpickles a stats.Normal as a standard one, alone or inside another.

    @classmethod
    def of(cls, distribution: Any) -> "ScipyLaw":
        from scipy import stats

        if isinstance(distribution, getattr(stats, "Normal", ())):
            return cls(stats.norm(*map(np.array, scipy_moments(distribution))))
        return cls(copy.deepcopy(distribution) if hasattr(distribution, "ppf") else distribution)

    def __deepcopy__(self, memo: Any) -> "ScipyLaw":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_law, (self.distribution, _quartile(self.distribution))

    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        frozen = self.distribution
        quantile = frozen.ppf if hasattr(frozen, "ppf") else frozen.icdf
        probability = special.ndtr(score).clip(1e-300, 1 - 1e-16)
        mean, std = scipy_moments(frozen)
        if np.ndim(mean):
            raise SympropError(
                "Only first order takes a Distribution with array parameters. Give it scalar ones "
                "and per_row=True, and shift and scale it in a formula."
            )
        return np.asarray((quantile(probability) - mean) / std)


@dataclass(frozen=True, eq=False)
class EmpiricalLaw(Law):
    """The shape of some residuals, sorted and scaled to a root mean square of 1.

    Even first-order intervals keep their skew.
    """

    name = "empirical"
    residuals: Array

    def from_score(self, score: Array, *shape_parameters: Array) -> Array:
        # A new residual falls below the k-th of n with probability k/(n + 1).
        count = len(self.residuals)
        position = special.ndtr(score) * (count + 1) - 1
        return np.asarray(np.interp(position, np.arange(count), self.residuals))


def _quartile(frozen: Any) -> Any:
    return (frozen.ppf if hasattr(frozen, "ppf") else frozen.icdf)(0.25)


def _unpickled_law(distribution: Any, quartile: Any) -> ScipyLaw:
    if not np.allclose(_quartile(distribution), quartile, rtol=1e-6, atol=0, equal_nan=True):
        raise SympropError(
            f"SciPy does not restore a {type(distribution).__name__} from a pickle. Give "
            "Distribution one of its classic distributions, such as scipy.stats.truncnorm."
        )
    return ScipyLaw(distribution)


def scipy_moments(frozen: Any) -> tuple[Any, Any]:
    """Mean and standard deviation, from either of SciPy's two interfaces."""
    return frozen.mean(), frozen.std() if hasattr(frozen, "std") else frozen.standard_deviation()


def deviation_ratio(score: Array, dof: float) -> Array:
    """Turn normal scores into draws of √(ν/χ²), the true over the estimated standard deviation.

    Times an independent normal variable, that gives Student's t.
    """
    return np.asarray(np.exp(_interpolated(_log_ratio_table(dof), score)))


# SciPy takes microseconds for one quantile of t or χ², so draws come from cubics in the score.
_TABLE_SCORES = np.linspace(-9, 9, 1153)


@lru_cache(maxsize=64)
def _student_table(dof: float) -> Array:
    lower_tail = special.stdtrit(dof, special.ndtr(-abs(_TABLE_SCORES)))
    return np.asarray(np.arcsinh(-np.sign(_TABLE_SCORES) * lower_tail))


@lru_cache(maxsize=64)
def _log_ratio_table(dof: float) -> Array:
    tail = special.ndtr(-abs(_TABLE_SCORES))
    halves = special.gammaincinv(dof / 2, tail), special.gammainccinv(dof / 2, tail)
    return np.asarray(np.log(dof / 2 / np.where(_TABLE_SCORES < 0, *halves).clip(1e-300)) / 2)


def _interpolated(table: Array, score: Array) -> Array:
    """Lagrange's cubic through the four nearest entries."""
    step = _TABLE_SCORES[1] - _TABLE_SCORES[0]
    position = np.clip((score - _TABLE_SCORES[0]) / step, 1, len(table) - 3)
    index = position.astype(np.intp)
    t = position - index
    outer = t * (t - 1) / 6 * ((t + 1) * table[index + 2] - (t - 2) * table[index - 1])
    inner = (t + 1) * (t - 2) / 2 * ((t - 1) * table[index] - t * table[index + 1])
    return np.asarray(outer + inner)


NORMAL = NormalLaw()
