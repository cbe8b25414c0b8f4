"""What every method of propagation provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.graph.noise import sources_of
from symprop.graph.terms import Term
from symprop.inputs.source import Source
from symprop.kernels.evaluation import evaluate
from symprop.lazy import cached_property

TOTAL = "total"


@dataclass(frozen=True)
class Method(ABC):
    engine: str = "auto"

    @abstractmethod
    def propagate(self, term: Term) -> Propagation: ...


class Propagation(ABC):
    """What a method knows of one term. Arrays have the term's shape, with NaN in bad rows.

    A `kind` is "total", "epistemic" or "aleatoric". Quantiles here are those of a scaled t
    distribution; a method that knows better overrides them.
    """

    method: str
    # The budget's line for variance that belongs to no one source, if there can be any.
    remainder_label: str | None = None

    def __init__(self, term: Term, engine: str) -> None:
        self.term, self.engine = term, engine

    @cached_property
    def sources(self) -> list[Source]:
        return sources_of([self.term])

    @property
    def nominal(self) -> Array:
        return evaluate([self.term], self.engine)[0]

    @property
    @abstractmethod
    def value(self) -> Array: ...

    @property
    def invalid(self) -> Array | None:
        """Which rows have no result, or None if all have one."""
        missing = np.isnan(self.value)
        return missing if missing.any() else None

    @property
    def required_terms(self) -> list[Term]:
        """The terms that a row needs in order to have a result."""
        return [self.term]

    @abstractmethod
    def variance(self, kind: str) -> Array: ...

    @abstractmethod
    def std(self, kind: str) -> Array:
        """Right even where the variance overflows or underflows."""

    @abstractmethod
    def dof(self, kind: str) -> Array:
        """Effective degrees of freedom. A scalar, if all rows share them."""

    @abstractmethod
    def source_deviations(self) -> dict[Source, float]:
        """The root of each source's variance, averaged over the valid rows."""

    @abstractmethod
    def row_covariance(self) -> Array:
        """The covariance of every flat element with every other."""

    def quantile(self, probability: Array, kind: str) -> Array:
        score = special.stdtrit(self.dof(kind), probability)
        return np.asarray(self.value + score * self.std(kind))

    def interval(self, level: float, kind: str, shortest: bool) -> tuple[Array, Array]:
        half_width = -special.stdtrit(self.dof(kind), (1 - level) / 2) * self.std(kind)
        return self.value - half_width, self.value + half_width

    def probability(self, above: Array, below: Array) -> Array:
        """That the quantity lies strictly between the limits, which may be infinite."""
        value, std, dof = self.value, self.std(TOTAL), self.dof(TOTAL)
        with np.errstate(all="ignore"):
            low, high = (above - value) / std, (below - value) / std
            # Work in the nearer tail, where small probabilities keep their digits.
            low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
            between = special.stdtr(dof, high) - special.stdtr(dof, low)
        return np.where(std == 0, (above < value) & (value < below), between)


def root_mean_square(values: Array) -> float:
    """Over the rows that have a value, without overflow or underflow."""
    present = abs(values[~np.isnan(values)])
    largest = present.max(initial=0)
    if not 0 < largest < np.inf:
        return float(largest) if present.size else np.nan
    return float(largest * np.sqrt(np.mean((present / largest) ** 2)))
