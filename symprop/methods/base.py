"""What every method of propagation provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.noise import sources_of
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.errors import listing
from symprop.lazy import cached_property

TOTAL = "total"


@dataclass(frozen=True)
class Method(ABC):
    engine: str = "auto"
    # Whether to test that the method suits each quantity, and what to use where it does not.
    check: bool = False
    fallback: Method | None = None
    # For Monte Carlo, which any estimate may call on to validate itself.
    samples: int | None = None
    seed: int = 0

    @abstractmethod
    def propagate(self, term: Term) -> Propagation: ...

    def correlation(self, a: Term, b: Term) -> Array:
        """Row by row, for terms that are divided by their standard deviations.

        Beyond first order there are no loadings to multiply, but the variances of the sum and of
        the difference are 2 ± 2·correlation by any method.
        """
        together, apart = (self.propagate(term).variance(TOTAL) for term in (a + b, a - b))
        # Both vanish where a standard deviation was only rounding error.
        whole = np.where(together + apart == 0, 1, together + apart)
        return np.asarray((together - apart) / whole)


@dataclass(frozen=True)
class Doubt:
    """`node` is where the method fails. `finding` continues a sentence that names the result."""

    node: str
    finding: str
    # Other methods that would suit, and what else the user can do.
    methods: tuple[str, ...] = ()
    advice: str = ""


def bent_valley(fits: list[Source]) -> str:
    """The end of a message about a method or a check that draws these sources."""
    return (
        f"the parameters of {listing(source.label for source in fits)} lie in a bent valley that "
        "their draws leave, which exaggerates the spread. For the curve within its data, trust "
        "first order. For a parameter, use the fit's .profile_intervals()."
    )


class Propagation(ABC):
    """What a method knows of one term. Arrays have the term's shape, with NaN in bad rows.

    A `kind` is "total", "epistemic" or "aleatoric". Quantiles here are those of a scaled t
    distribution; a method that knows better overrides them.
    """

    method: str
    # The budget's line for variance that belongs to no one source, if there can be any.
    remainder_label: str | None = None
    # Whether it is known already that there is nothing to tell the user.
    is_sound = False

    def __init__(self, term: Term, engine: str) -> None:
        self.term, self.engine = term, engine

    @cached_property
    def sources(self) -> list[Source]:
        return sources_of([self.term])

    @property
    def is_bent(self) -> bool:
        return any(source.is_bent for source in self.sources)

    def is_all(self, kind: str) -> bool:
        """Whether the sources of this kind are all that it has."""
        return all(kind in (TOTAL, source.kind) for source in self.sources)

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
    @abstractmethod
    def required_terms(self) -> list[Term]:
        """The terms that a row needs in order to have a result."""

    @abstractmethod
    def variance(self, kind: str) -> Array: ...

    @abstractmethod
    def std(self, kind: str) -> Array:
        """Right even where the variance overflows or underflows."""

    def new_std(self, kind: str) -> Array:
        """The same as `std`, in an array that the caller may keep and change."""
        return np.array(self.std(kind))

    @abstractmethod
    def dof(self, kind: str) -> Array:
        """Effective degrees of freedom. A scalar, if all rows share them."""

    @abstractmethod
    def source_deviations(self) -> dict[Source, float]:
        """The root of each source's variance, averaged over the valid rows."""

    @abstractmethod
    def row_covariance(self) -> Array:
        """The covariance of every flat element with every other."""

    def _with_variances(self, covariance: Array) -> Array:
        """The matrix with its own variances, and with NaN for the rows that have none."""
        unknown = ~np.isfinite(self.std(TOTAL)).ravel()
        covariance[unknown, :] = covariance[:, unknown] = np.nan
        np.fill_diagonal(covariance, self.variance(TOTAL).ravel())
        return covariance

    def doubt(self) -> Doubt | None:
        """Why the method does not suit this term, if it does not."""
        return None

    def doubt_of_shape(self, kind: str) -> Doubt | None:
        """Why its quantiles are off though its moments hold, if they are."""
        return None

    def unsettled(self) -> Doubt | None:
        """Why its variance means little, if a few extreme draws decide it."""
        return None

    @property
    def may_be_lopsided(self) -> bool:
        """Whether a value with ± may misstate its interval. The named methods print ± anyway."""
        return False

    def lost_draws(self) -> Array | None:
        """Each row's share of draws that fell outside a formula's domain, if it draws."""
        return None

    def quantile(self, probability: Array, kind: str) -> Array:
        return np.asarray(self.value + self._score(probability, kind) * self.std(kind))

    def interval(self, level: float, kind: str, shortest: bool) -> tuple[Array, Array]:
        half_width = self._score(np.asarray((1 - level) / 2), kind) * self.std(kind)
        return self.value + half_width, self.value - half_width

    def _score(self, probability: Array, kind: str) -> Array:
        return student_quantile(self.dof(kind), probability)

    def probability(self, above: Array, below: Array) -> Array:
        """That the quantity lies strictly between the limits, which may be infinite."""
        value, std, dof = self.value, self.std(TOTAL), self.dof(TOTAL)
        with np.errstate(all="ignore"):
            low, high = (self._standardised(limit) for limit in (above, below))
            # Work in the nearer tail, where small probabilities keep their digits.
            low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
            between = special.stdtr(dof, high) - special.stdtr(dof, low)
        return np.where(std == 0, (above < value) & (value < below), between)

    def _standardised(self, limit: Array) -> Array:
        return np.asarray((limit - self.value) / self.std(TOTAL))


def student_quantile(dof: Array, probability: Array) -> Array:
    """SciPy takes a microsecond a row, so a large batch gets a polynomial in 1/dof."""
    if dof.size < 2000 or probability.size > 1 or not (fewest := np.nanmin(dof)) >= 1:
        return np.asarray(special.stdtrit(dof, probability))
    tail = min(probability.item(), 1 - probability.item())
    if not 1e-6 < tail < 0.49:
        return np.asarray(special.stdtrit(dof, probability))
    series = np.polynomial.Chebyshev.interpolate(
        lambda inverse: np.log(-special.stdtrit(1 / inverse, tail)), 40, [0, max(1 / fewest, 1e-3)]
    ).trim(1e-14)
    return np.asarray(np.sign(probability - 0.5) * np.exp(series(1 / dof)))


def root_mean_square(values: Array) -> float:
    """Over the rows that have a value, without overflow or underflow."""
    present = abs(values[~np.isnan(values)])
    largest = present.max(initial=0)
    if not 0 < largest < np.inf:
        return float(largest) if present.size else np.nan
    return float(largest * np.sqrt(np.mean((present / largest) ** 2)))
