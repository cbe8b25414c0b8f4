"""How many draws to make, and the figures of an estimate from them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, Numbers, blocks, public
from symprop.core.source import ALEATORIC, EPISTEMIC, Source
from symprop.core.terms import Term
from symprop.errors import SympropError, listing
from symprop.lazy import cached_property
from symprop.methods.base import TOTAL, Doubt, Method, Propagation, root_mean_square
from symprop.methods.linear import FirstOrder
from symprop.methods.monte_carlo import order_statistics as statistics
from symprop.methods.monte_carlo.drawable import drawable, work_per_sample
from symprop.methods.monte_carlo.sampler import Sampler, Scheme, has_estimated_variance
from symprop.methods.monte_carlo.sobol import Indices, sobol_indices
from symprop.methods.monte_carlo.sweeps import Sweeps

FEWEST_SAMPLES, MOST_SAMPLES = 100, 100_000_000
MOST_DRAWS = 10**12  # rows × samples
# Without `samples`: start here, and stop at the cap or at this many elementary operations.
FIRST_SAMPLES, SAMPLE_CAP, WORK_CAP = 200_000, 4_000_000, 3_000_000_000
FEWEST_CAPPED_SAMPLES = 2000
_DRAWS_CAP = 20_000_000  # rows × samples: each later question draws them all again
_PILOT_ROWS = 8
# Without `samples` the bar is higher: nobody should wait for a compiler to get one number.
_COMPILE_FROM_WORK = 10_000_000


@dataclass(frozen=True)
class MonteCarlo(Method):
    # Without `samples`, twice the sampling error must fall below this share of the tolerance.
    strictness: float = 1.0

    def __post_init__(self) -> None:
        samples = self.samples
        if samples is not None:
            in_range = isinstance(samples, numbers.Real) and (
                FEWEST_SAMPLES <= samples <= MOST_SAMPLES
            )
            if not in_range or samples != int(samples):
                raise SympropError(
                    f"samples={samples!r} must be a whole number from {FEWEST_SAMPLES} to "
                    f"{MOST_SAMPLES:,}. Omit it to draw until the digits are stable."
                )
        if not isinstance(self.seed, numbers.Integral):
            raise SympropError(f"seed={self.seed!r:.60} must be a whole number, such as 1.")

    def propagate(self, term: Term) -> Simulation:
        return Simulation(term, self)


class Sampling(NamedTuple):
    """How far to trust a Monte Carlo run. Errors are standard errors."""

    samples: int
    value_error: Numbers
    std_error: Numbers
    interval_error: Numbers  # of an end of the 95% interval
    invalid_share: Numbers  # of draws outside a formula's domain
    stable: Numbers  # the two reported digits of the uncertainty no longer move

    def __repr__(self) -> str:
        """Of many rows, the worst."""
        figures = [np.fmax.reduce(np.ravel(own), initial=0) for own in self[1:5]]
        shown = [f"{name}={x:.2g}" for name, x in zip(self._fields[1:], figures, strict=False)]
        rows = f", worst of {np.size(self.stable):,} rows" if np.ndim(self.stable) else ""
        shown.append(f"stable={np.all(self.stable)}{rows}")
        return f"Sampling(samples={self.samples}, {', '.join(shown)})"


class _Run(NamedTuple):
    sweeps: Sweeps
    moments: statistics.Moments
    draws: Array | None  # kept for a single row, and made again for many


def tolerance(std: Array, digits: int = 2) -> Array:
    """Half a unit in the last reported digit of an uncertainty (JCGM 101 7.9.2)."""
    with np.errstate(all="ignore"):
        rounded_up = std / (1 - 0.5 * 10.0**-digits)  # 9.96 is reported as 10
        return np.asarray(0.5 * 10 ** (np.floor(np.log10(rounded_up)) - digits + 1))


class Simulation(Propagation):
    method = "montecarlo"
    remainder_label = "interactions"

    def __init__(self, term: Term, settings: MonteCarlo) -> None:
        super().__init__(term, settings.engine)
        self.settings, self.size = settings, math.prod(term.shape)
        self._ordered: dict[tuple[Scheme, bool], tuple[Array, Array]] = {}

    def _sweeps(self, samples: int, across_rows: bool = False) -> Sweeps:
        engine = self.engine
        if engine == "auto":
            worth_it = _COMPILE_FROM_WORK if self.settings.samples else 20 * _COMPILE_FROM_WORK
            engine = "numba" if samples * self._work >= worth_it else "numpy"
        return Sweeps(Sampler(self.term, int(self.settings.seed), engine, across_rows), samples)

    @cached_property
    def _work(self) -> int:
        return work_per_sample(drawable(self.term, across_rows=False))

    @property
    def _cap(self) -> int:
        affordable = min(WORK_CAP // self._work, _DRAWS_CAP // max(self.size, 1))
        return min(max(affordable, FEWEST_CAPPED_SAMPLES), SAMPLE_CAP)

    @property
    def _first_samples(self) -> int:
        """Draws come cheap for a few rows, and spare most runs a second round."""
        ample = min(FIRST_SAMPLES, 10 * FIRST_SAMPLES // max(self.size, 1))
        return min(max(ample, FIRST_SAMPLES // 20), self._cap)

    @cached_property
    def _run(self) -> _Run:
        self._require_drawable()
        if self.settings.samples:
            sweeps, draws = self._sweeps(int(self.settings.samples)), None
        else:
            sweeps, draws = self._until_stable()
        if self.size != 1:
            found = sweeps.by_row(Scheme(), lambda draws, _: np.array(statistics.moments(draws)))
            return _Run(sweeps, statistics.Moments(*found), None)
        draws = sweeps.draws(np.arange(1), Scheme()) if draws is None else draws
        return _Run(sweeps, statistics.moments(draws), draws)

    def _require_drawable(self) -> None:
        if self.size * (self.settings.samples or FEWEST_CAPPED_SAMPLES) > MOST_DRAWS:
            raise SympropError(
                f"Monte Carlo on {self.size:,} rows of {self.term.node!r} needs more than "
                f"{MOST_DRAWS:.0e} draws. Use fewer samples or rows, or method='quadratic'."
            )
        fits = [source.label for source in self.sources if source.undetermined is not None]
        if fits and np.isinf(self._first_order.std(TOTAL)).any():
            raise SympropError(
                f"{self.term.node!r} depends on what the data of {listing(fits)} do not determine, "
                "so there is no distribution to draw from. Fix a parameter, or add data."
            )

    def _until_stable(self) -> tuple[Sweeps, Array]:
        """The adaptive procedure of JCGM 101 7.9, on a few rows spread over the batch."""
        rows = np.unique(np.linspace(0, self.size - 1, min(self.size, _PILOT_ROWS)).astype(int))
        samples = self._first_samples
        while True:
            sweeps = self._sweeps(samples)
            if not self.size or (samples == self._cap and self.size > 1):
                return sweeps, np.empty(0)
            draws = sweeps.draws(rows, Scheme())
            found = statistics.moments(draws)
            ends = statistics.interval_errors(*statistics.in_order(draws))
            excess = np.nan_to_num(_excess(found, ends)).max() / self.settings.strictness
            if excess <= 1 or samples == self._cap:
                return sweeps, draws
            samples = min(int(samples * np.clip(1.3 * min(excess, 10) ** 2, 2, 50)), self._cap)

    @cached_property
    def _first_order(self) -> FirstOrder:
        return FirstOrder(self.term, self.engine)

    @property
    def required_terms(self) -> list[Term]:
        return self._first_order.required_terms

    @property
    def samples(self) -> int:
        return self._run.sweeps.samples

    def _shaped(self, flat: Array) -> Array:
        """With the last axis, of rows, in the term's shape, and NaN in the bad ones."""
        masked = np.where(self._run.moments.valid > 0, flat, np.nan)
        return masked.reshape(flat.shape[:-1] + self.term.shape)

    @cached_property
    def value(self) -> Array:
        return self._shaped(self._run.moments.mean)

    @property
    def invalid_share(self) -> Array:
        return (1 - self._run.moments.valid / self.samples).reshape(self.term.shape)

    def variance(self, kind: str) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return np.asarray(self._shaped(self._run.moments.std) ** 2 * self._share(kind))

    def std(self, kind: str) -> Array:
        return np.asarray(self._shaped(self._run.moments.std) * np.sqrt(self._share(kind)))

    def _share(self, kind: str) -> Array | float:
        if kind == TOTAL:
            return 1.0
        return self._epistemic_share if kind == EPISTEMIC else 1 - self._epistemic_share

    @cached_property
    def _epistemic_share(self) -> Array | float:
        """The variance of the mean over aleatoric draws, by the law of total variance."""
        epistemic = frozenset(source for source in self.sources if source.kind == EPISTEMIC)
        aleatoric = frozenset(source for source in self.sources if source.kind == ALEATORIC)
        if not (epistemic and aleatoric):
            return float(bool(epistemic))
        return np.asarray(self._indices([epistemic, aleatoric], self.samples).first[0])

    def _indices(self, groups: Sequence[frozenset[Source]], samples: int) -> Indices:
        found = sobol_indices(self._sweeps(samples), groups, self._run.moments.std)
        return Indices(self._shaped(found.first), self._shaped(found.total))

    @cached_property
    def sobol(self) -> Indices:
        """Sources × rows. The work grows with the sources, so many of them get fewer samples."""
        affordable = max(2 * self._cap // (len(self.sources) + 1), FEWEST_CAPPED_SAMPLES)
        samples = self.settings.samples or min(self.samples, affordable)
        return self._indices([frozenset([source]) for source in self.sources], int(samples))

    def source_deviations(self) -> dict[Source, float]:
        return {
            source: root_mean_square(np.asarray(self.std(TOTAL) * np.sqrt(share)))
            for source, share in zip(self.sources, self.sobol.first, strict=True)
        }

    def dof(self, kind: str) -> Array:
        """As at first order. Monte Carlo's own quantiles do not use it."""
        if all(source.dof == math.inf for source in self.sources):
            return np.asarray(math.inf)
        return self._first_order.dof(kind)

    def _of_order(
        self, kind: str, statistic: Callable[[Array, Array, slice], Array], tails_only: bool = False
    ) -> Array:
        """A statistic of each row's sorted draws, from the sources of that kind alone."""
        held = frozenset(source for source in self.sources if kind not in (TOTAL, source.kind))
        scheme = Scheme(held=held, student=any(map(has_estimated_variance, self.sources)))
        sweeps, _, kept = self._run
        if kept is None:
            found = sweeps.by_row(
                scheme, lambda draws, rows: statistic(*statistics.in_order(draws, tails_only), rows)
            )
            return self._shaped(found)
        if (key := (scheme, tails_only)) not in self._ordered:
            # A copy, as another thread may be reading the same draws.
            draws = kept.copy() if scheme == Scheme() else sweeps.draws(np.arange(1), scheme)
            self._ordered[key] = statistics.in_order(draws, tails_only)
        return self._shaped(statistic(*self._ordered[key], slice(0, 1)))

    def quantile(self, probability: Array, kind: str) -> Array:
        found = self._of_order(
            kind, lambda draws, count, _: statistics.quantiles(draws, count, probability)
        )
        return found.reshape(np.broadcast_shapes(probability.shape, self.term.shape))

    def interval(self, level: float, kind: str, shortest: bool) -> tuple[Array, Array]:
        def ends(draws: Array, count: Array, _: slice) -> Array:
            if shortest:
                return statistics.shortest_intervals(draws, count, level)
            return statistics.quantiles(draws, count, np.array([1 - level, 1 + level]) / 2)

        reach = 1 - level if shortest else (1 - level) / 2
        low, high = self._of_order(kind, ends, tails_only=reach < statistics.TAIL)
        return low, high

    def probability(self, above: Array, below: Array) -> Array:
        shape = np.broadcast_shapes(above.shape, below.shape, self.term.shape)
        if shape[len(shape) - len(self.term.shape) :] != self.term.shape:
            raise SympropError(
                f"Limits of shape {shape} do not match the rows {self.term.shape} of "
                f"{self.term.node!r}. Give one limit, or one for each row."
            )
        if not math.prod(shape):
            return np.empty(shape)
        limits = [np.broadcast_to(limit, shape).reshape(-1, self.size) for limit in (above, below)]

        def between(draws: Array, count: Array, rows: slice) -> Array:
            lows, highs = (limit[:, rows].T for limit in limits)
            inside = [
                np.searchsorted(row, high, "left") - np.searchsorted(row, low, "right")
                for row, low, high in zip(draws, lows, highs, strict=True)
            ]
            shares = np.maximum(inside, 0).T / np.maximum(count, 1)
            return np.where(np.isnan(lows).T | np.isnan(highs).T, np.nan, shares)

        return self._of_order(TOTAL, between).reshape(shape)

    def row_covariance(self) -> Array:
        sweeps = self._sweeps(self.samples, across_rows=True)
        source = sweeps.sampler.rows(np.arange(self.size))
        _, mean, std, _ = self._run.moments
        height, width = sweeps.sampler.block_shape(self.samples, 1)
        products = np.zeros((self.size, self.size))
        with np.errstate(all="ignore"):
            for samples in blocks(
                self.samples, min(max(height * width // (self.size or 1), 256), width)
            ):
                scores = (source.draw(samples, [Scheme()], {})[0] - mean[:, None]) / std[:, None]
                scores[~np.isfinite(scores)] = 0
                products += scores @ scores.T
            scale = std / np.sqrt(np.maximum(products.diagonal(), 1e-300))
            return np.asarray(products * scale * scale[:, None])

    def sampling(self) -> Sampling:
        found = self._run.moments
        ends = self._of_order(TOTAL, lambda draws, n, _: statistics.interval_errors(draws, n))
        value_error, std_error = map(self._shaped, _moment_errors(found))
        stable = ~(_excess(found, ends.reshape(-1)) > 1) & (found.valid > 0)
        figures = value_error, std_error, ends, self.invalid_share, stable.reshape(self.term.shape)
        return Sampling(self.samples, *map(public, figures))

    def doubt(self) -> Doubt | None:
        """A variance that a few extreme draws decide, as where the true one is infinite."""
        count, _, _, kurtosis = self._run.moments
        error = np.sqrt(np.maximum(kurtosis - 1, 0) / np.maximum(count, 1)) / 2
        unsettled = (error > 0.03) & (kurtosis > 50) & (count > 0)
        if not unsettled.any():
            return None
        where = f" in {unsettled.sum():,} of {self.size:,} rows" if self.term.shape else ""
        return Doubt(
            self.term.node,
            f"has a variance that does not settle{where}: a few of the {self.samples:,} draws "
            f"decide it, and its standard deviation is uncertain by {error[unsettled].max():.0%} "
            "or more.",
            advice="Its quantiles do settle: report .interval() and .quantile(0.5), not .value "
            "and .std. If a fitted or predicted parameter must be positive, model its logarithm.",
        )

    def lost_draws(self) -> Array:
        return np.where(self.invalid_share < 1, self.invalid_share, 0)

    def histogram_draws(self) -> Array:
        """The valid draws of a scalar, in order."""
        kept: list[Array] = []

        def keep(draws: Array, count: Array, _: slice) -> Array:
            kept.append(draws[0, : count[0]])
            return count

        self._of_order(TOTAL, keep)
        return kept[0]


def _moment_errors(found: statistics.Moments) -> tuple[Array, Array]:
    of_mean = found.std / np.sqrt(np.maximum(found.valid, 1))
    return of_mean, of_mean * np.sqrt(np.maximum(found.kurtosis - 1, 0)) / 2


def _excess(found: statistics.Moments, interval_error: Array) -> Array:
    """Twice the largest sampling error, over the tolerance."""
    with np.errstate(all="ignore"):
        largest = np.maximum(np.maximum(*_moment_errors(found)), interval_error)
        return np.asarray(2 * largest / tolerance(found.std))
