"""The figures of an estimate, from draws."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, Numbers, blocks, public
from symprop.core.noise import sources_of
from symprop.core.routines import Call
from symprop.core.source import ALEATORIC, EPISTEMIC, Source
from symprop.core.terms import Apply, Term, upstream
from symprop.core.threads import map_threaded
from symprop.errors import SympropError, listing
from symprop.lazy import cached_property
from symprop.methods.base import TOTAL, Doubt, Method, Propagation, root_mean_square
from symprop.methods.linear import FirstOrder
from symprop.methods.monte_carlo import order_statistics as statistics
from symprop.methods.monte_carlo.effort import (
    FEWEST_EVEN,
    FIRST_RANDOM,
    Effort,
    Errors,
    random_errors,
    unsettled_error,
)
from symprop.methods.monte_carlo.resolution import unresolved_rows, with_tangent_in
from symprop.methods.monte_carlo.sampler import BLOCK_ELEMENTS, Sampler, Scheme, predictive
from symprop.methods.monte_carlo.sobol import Indices, sobol_indices
from symprop.methods.monte_carlo.sweeps import Sweeps

FEWEST_SAMPLES, MOST_SAMPLES = 100, 100_000_000
MOST_DRAWS = 10**12  # rows × samples
# Up to this many draws are kept for later questions. More are made again.
_KEPT_DRAWS = 25_000_000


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
    """How far to trust a Monte Carlo run. Each figure is a number, or an array over the rows.

    Attributes
    ----------
    samples : int
        The number of draws of each row.
    value_error, std_error : float or ndarray
        The standard errors of `.value` and `.std`: how much they would vary from seed to seed.
    interval_error : float or ndarray
        The same for the less certain end of the 95% interval.
    invalid_share : float or ndarray
        The share of draws that fell outside a formula's domain, and were left out.
    stable : bool or ndarray
        Whether more draws would leave the two reported digits of the uncertainty as they are.

    Examples
    --------
    >>> from symprop import Model, Normal
    >>> y = Model("y = exp(x)", x=Normal(0, 0.5)).propagate(method="montecarlo")["y"]
    >>> y.sampling.stable, y.sampling.std_error < 0.001
    (True, True)
    """

    samples: int
    value_error: Numbers
    std_error: Numbers
    interval_error: Numbers
    invalid_share: Numbers
    stable: Numbers

    def __repr__(self) -> str:
        """Of many rows, the worst."""
        figures = [np.fmax.reduce(np.ravel(own), initial=0) for own in self[1:5]]
        shown = [f"{name}={x:.2g}" for name, x in zip(self._fields[1:], figures, strict=False)]
        rows = f", worst of {np.size(self.stable):,} rows" if np.ndim(self.stable) else ""
        shown.append(f"stable={np.all(self.stable)}{rows}")
        return f"Sampling(samples={self.samples}, {', '.join(shown)})"


class _Run(NamedTuple):
    effort: Effort
    sweeps: Sweeps
    moments: statistics.Moments
    # What to add to the draws: in rows that float64 cannot resolve, they are changes from nominal.
    offset: Array


def require_drawable(term: Term, samples: int, engine: str) -> None:
    size = math.prod(term.shape)
    if size * samples > MOST_DRAWS:
        raise SympropError(
            f"Monte Carlo on {size:,} rows of {term.node!r} needs more than {MOST_DRAWS:.0e} "
            "draws. Use fewer samples or rows, or method='quadratic'."
        )
    fits = [source.label for source in sources_of([term]) if source.undetermined is not None]
    if fits and np.isinf(FirstOrder(term, engine).std(TOTAL)).any():
        raise SympropError(
            f"{term.node!r} depends on what the data of {listing(fits)} do not determine, "
            "so there is no distribution to draw from. Fix a parameter, or add data."
        )


class Simulation(Propagation):
    method = "montecarlo"
    remainder_label = "interactions"

    def __init__(self, term: Term, settings: MonteCarlo) -> None:
        super().__init__(term, settings.engine)
        self.settings, self.size = settings, math.prod(term.shape)
        # The draws behind the moments, until a question takes them over to sort them.
        self._unsorted: dict[Scheme, Array] = {}
        self._ordered: dict[Scheme, tuple[Array, Array]] = {}

    @cached_property
    def _run(self) -> _Run:
        require_drawable(self.term, int(self.settings.samples or FEWEST_EVEN), self.engine)
        run = self._drawn(self.term, np.zeros(self.size))
        mean, std = (own.reshape(self.term.shape) for own in (run.moments.mean, run.moments.std))
        has_routines = any(isinstance(t, Call) and t.uncertain for t in upstream([self.term]))
        rows = unresolved_rows(self._first_order, mean, std, has_routines)
        if not rows.any():
            return run
        offset = np.where(rows, self._first_order.nominal, 0).reshape(-1)
        return self._drawn(with_tangent_in(rows, self.term), offset, run.sweeps.samples)

    def _drawn(self, term: Term, offset: Array, samples: int | None = None) -> _Run:
        asked = self.settings.samples and int(self.settings.samples)
        effort = Effort(term, int(self.settings.seed), self.engine, asked)
        if samples := samples or asked:
            sweeps, draws = effort.sweeps(samples), None
        else:
            sweeps, draws = effort.until_stable(self.settings.strictness)
        is_reused = predictive(self.sources) == Scheme() and self._keeps(sweeps)
        if draws is not None or self.size <= 1:
            draws = sweeps.all_draws(Scheme()) if draws is None else draws
            found = np.array(statistics.moments(draws))
        else:
            draws = kept = np.empty((self.size, sweeps.samples * is_reused))

            def moments(own: Array, rows: slice) -> Array:
                kept[rows] = own[:, : kept.shape[1]]
                return np.array(statistics.moments(own))

            found = sweeps.by_row(Scheme(), moments)
        self._unsorted = {Scheme(): draws} if is_reused else {}
        valid, mean, std, kurtosis = found
        if effort.is_even:  # the mean of even points is too exact to have used up a draw
            std = std * np.sqrt(1 - 1 / np.maximum(valid, 1))
        return _Run(effort, sweeps, statistics.Moments(valid, mean, std, kurtosis), offset)

    def _keeps(self, sweeps: Sweeps) -> bool:
        return self.size == 1 or 0 < self.size * sweeps.samples <= _KEPT_DRAWS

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
        return self._shaped(self._run.moments.mean + self._run.offset)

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
        return np.asarray(self._indices([epistemic, aleatoric]).first[0])

    def _indices(self, groups: Sequence[frozenset[Source]]) -> Indices:
        effort = self._run.effort
        sweeps = effort.sweeps(effort.paired_samples(self.samples, len(groups)), paired=True)
        found = sobol_indices(sweeps, groups, self._run.moments.std)
        return Indices(self._shaped(found.first), self._shaped(found.total))

    @cached_property
    def sobol(self) -> Indices:
        """Sources × rows."""
        return self._indices([frozenset([source]) for source in self.sources])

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

    def _of_order(self, kind: str, statistic: Callable[[Array, Array, slice], Array]) -> Array:
        """A statistic of each row's sorted draws, from the sources of that kind alone."""
        scheme, sweeps = predictive(self.sources, kind), self._run.sweeps
        if not self._keeps(sweeps):
            found = sweeps.by_row(
                scheme, lambda own, rows: statistic(*statistics.in_order(own), rows)
            )
            return self._shaped(found)
        return self._shaped(statistic(*self._in_order(scheme), slice(0, self.size)))

    def _in_order(self, scheme: Scheme) -> tuple[Array, Array]:
        if scheme not in self._ordered:
            if (draws := self._unsorted.pop(scheme, None)) is None:
                draws = self._run.sweeps.all_draws(scheme)
            parts = [draws[rows] for rows in blocks(self.size, BLOCK_ELEMENTS // self.samples)]
            counts = [count for _, count in map_threaded(statistics.in_order, parts)]
            self._ordered[scheme] = draws, np.concatenate(counts)
        return self._ordered[scheme]

    def quantile(self, probability: Array, kind: str) -> Array:
        found = self._of_order(
            kind, lambda draws, count, _: statistics.quantiles(draws, count, probability)
        )
        found = found + self._run.offset.reshape(self.term.shape)
        return found.reshape(np.broadcast_shapes(probability.shape, self.term.shape))

    def interval(self, level: float, kind: str, shortest: bool) -> tuple[Array, Array]:
        def ends(draws: Array, count: Array, _: slice) -> Array:
            if shortest:
                return statistics.shortest_intervals(draws, count, level)
            return statistics.quantiles(draws, count, np.array([1 - level, 1 + level]) / 2)

        low, high = self._of_order(kind, ends) + self._run.offset.reshape(self.term.shape)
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
        lows, highs = (
            np.broadcast_to(limit, shape).reshape(-1, self.size) - self._run.offset
            for limit in (above, below)
        )

        def between(draws: Array, count: Array, rows: slice) -> Array:
            low, high = lows[:, rows], highs[:, rows]
            inside = statistics.ranks(draws, count, high) - statistics.ranks(
                draws, count, low, True
            )
            shares = np.maximum(inside, 0) / np.maximum(count, 1)
            return np.where(np.isnan(low) | np.isnan(high), np.nan, shares)

        return self._of_order(TOTAL, between).reshape(shape)

    def row_covariance(self) -> Array:
        effort, _, (_, mean, std, _), _ = self._run
        # Even points are too few to serve as random draws.
        count = effort.samples or max(self.samples, min(effort.cap, FIRST_RANDOM))
        sampler = Sampler([effort.term], effort.seed, effort.engine_for(count), across_rows=True)
        source = sampler.rows(np.arange(self.size))
        height, width = sampler.block_shape(count, 1, self.size)
        products = np.zeros((self.size, self.size))
        with np.errstate(all="ignore"):
            for samples in blocks(count, min(max(height * width // (self.size or 1), 256), width)):
                scores = (source.draw(samples, [Scheme()], {})[0] - mean[:, None]) / std[:, None]
                scores[~np.isfinite(scores)] = 0
                products += scores @ scores.T
            scale = std / np.sqrt(np.maximum(products.diagonal(), 1e-300))
            return np.asarray(products * scale * scale[:, None])

    @cached_property
    def _errors(self) -> Errors:
        effort, _, found, _ = self._run
        if effort.is_even and self.size:
            errors = effort.even_errors(self.samples, predictive(self.sources))
            # Repeats can agree by chance, as at a step, but no run resolves less than one draw.
            return Errors(*np.fmax(errors, found.std / self.samples / 4))
        ends = self._of_order(TOTAL, lambda draws, n, _: statistics.interval_errors(draws, n))
        return random_errors(found, ends.reshape(-1))

    def sampling(self) -> Sampling:
        found = self._run.moments
        stable = ~(self._errors.excess(found.std) > 1) & (found.valid > 0)
        figures = (
            *map(self._shaped, self._errors),
            self.invalid_share,
            stable.reshape(self.term.shape),
        )
        return Sampling(self.samples, *map(public, figures))

    def doubt(self) -> Doubt | None:
        return self.unsettled()

    def unsettled(self) -> Doubt | None:
        """A variance that a few extreme draws decide, as where the true one is infinite."""
        error = unsettled_error(self._run.moments)
        unsettled = error > 0
        # A probability is bounded, so its variance is finite even where it is near 0 or 1.
        is_bounded = isinstance(self.term, Apply) and self.term.operation.name == "expit"
        if is_bounded or not unsettled.any():
            return None
        where = f" in {unsettled.sum():,} of {self.size:,} rows" if self.term.shape else ""
        return Doubt(
            self.term.node,
            f"has a variance that does not settle{where}: a few of the {self.samples:,} draws "
            f"decide it, and its standard deviation is uncertain by {error[unsettled].max():.0%} "
            "or more.",
            advice="Its quantiles do settle: report .interval() and .quantile(0.5), not a mean "
            "and .std. If a fitted or predicted parameter must be positive, model its logarithm.",
        )

    def lost_draws(self) -> Array:
        return np.where(self.invalid_share < 1, self.invalid_share, 0)

    def histogram_draws(self) -> Array:
        """The valid draws of a scalar, in order."""
        draws, counts = self._in_order(predictive(self.sources))
        return np.asarray(draws[0, : counts[0]] + self._run.offset[0])
