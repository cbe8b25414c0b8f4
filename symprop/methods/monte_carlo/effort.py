"""How many draws to make, and how large their errors are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.terms import Term, upstream
from symprop.lazy import cached_property
from symprop.methods.monte_carlo import order_statistics as statistics
from symprop.methods.monte_carlo.drawable import drawable, work_per_sample
from symprop.methods.monte_carlo.even_sampler import EvenSampler
from symprop.methods.monte_carlo.linear_parts import LinearParts
from symprop.methods.monte_carlo.points import LONGEST_SET
from symprop.methods.monte_carlo.sampler import Sampler, Scheme
from symprop.methods.monte_carlo.sweeps import Sweeps
from symprop.methods.variables import sums_in

# Without `samples`, a run ends once it is as precise as the random draws that these caps allow.
SAMPLE_CAP, DRAWS_CAP, WORK_CAP = 4_000_000, 20_000_000, 3_000_000_000
FEWEST_RANDOM, FIRST_RANDOM = 2000, 200_000
FEWEST_EVEN, FIRST_EVEN = 256, 16_384
_PILOT_ROWS, _PILOT_TIMES = 16, 64
_BATCHES, _REPEATS = 8, 16
# Without `samples` the bar is higher: nobody should wait for a compiler to get one number.
_COMPILE_FROM_WORK = 10_000_000
_ENDS = np.array([0.025, 0.975])


class Errors(NamedTuple):
    """Standard errors for each row: of the mean, the deviation, and the worse end of 95%."""

    value: Array
    std: Array
    interval: Array

    def excess(self, std: Array) -> Array:
        """Twice the largest, over the tolerance. The digits are stable up to 1."""
        with np.errstate(all="ignore"):
            return np.asarray(2 * np.max(self, axis=0) / tolerance(std))


def tolerance(std: Array, digits: int = 2) -> Array:
    """Half a unit in the last reported digit of an uncertainty (JCGM 101 7.9.2)."""
    with np.errstate(all="ignore"):
        rounded_up = std / (1 - 0.5 * 10.0**-digits)  # 9.96 is reported as 10
        return np.asarray(0.5 * 10 ** (np.floor(np.log10(rounded_up)) - digits + 1))


def random_errors(found: statistics.Moments, interval_error: Array) -> Errors:
    """The errors of independent draws."""
    of_mean = found.std / np.sqrt(np.maximum(found.valid, 1))
    return Errors(of_mean, of_mean * np.sqrt(np.maximum(found.kurtosis - 1, 0)) / 2, interval_error)


def unsettled_error(found: statistics.Moments) -> Array:
    """The relative error of a deviation that a few extreme draws decide, and otherwise zero."""
    error = np.sqrt(np.maximum(found.kurtosis - 1, 0) / np.maximum(found.valid, 1)) / 2
    return np.where((error > 0.03) & (found.kurtosis > 50) & (found.valid > 0), error, 0)


def _spread_of_batches(draws: Array, count: int) -> Array:
    """3 × rows: the errors of one batch's figures, for rows that hold `count` batches in turn."""
    batches = draws[:, : draws.shape[1] // count * count].reshape(len(draws) * count, -1).copy()
    found = statistics.moments(batches, fewest=2)
    ends = statistics.quantiles(*statistics.in_order(batches), _ENDS)
    figures = np.array([found.mean, found.std, *ends]).reshape(4, len(draws), count)
    spreads = statistics.moments(figures.reshape(-1, count), fewest=2).std.reshape(4, -1)
    return np.array([*spreads[:2], spreads[2:].max(axis=0)])


def _power_of_two(samples: float) -> int:
    """The largest up to `samples`. Sobol's points are most even in such numbers."""
    return 1 << max(int(samples), FEWEST_EVEN).bit_length() - 1


class Effort:
    """Makes the draws of one term for questions about its single rows.

    `samples` is the number that the user asked for, if any. `guides` are as in `EvenSampler`.
    """

    def __init__(
        self, term: Term, seed: int, engine: str, samples: int | None, guides: Sequence[Term] = ()
    ) -> None:
        self.term, self.seed, self.engine, self.samples = term, seed, engine, samples
        self.size = math.prod(term.shape)
        terms = drawable([term, *guides], across_rows=False)
        self.work, self._parts = work_per_sample(terms[0]), LinearParts.of(terms, engine)
        self._compiled_work = work_per_sample(terms[0], routines=False)
        self._most_rows = max(
            self.size, 1, *(own.rows.size for own in sums_in(upstream(terms[:1])))
        )
        self.is_even = self._parts is not None

    @cached_property
    def cap(self) -> int:
        """The most random draws of each row that a run without `samples` can afford."""
        affordable = min(WORK_CAP // self.work, DRAWS_CAP // self._most_rows)
        return min(max(affordable, FEWEST_RANDOM), SAMPLE_CAP)

    def engine_for(self, samples: int) -> str:
        worth_it = _COMPILE_FROM_WORK if self.samples else 20 * _COMPILE_FROM_WORK
        chosen = "numba" if samples * self._compiled_work >= worth_it else "numpy"
        return chosen if self.engine == "auto" else self.engine

    def sweeps(self, samples: int, paired: bool = False) -> Sweeps:
        engine = self.engine_for(samples)
        if self._parts is None:
            return Sweeps(Sampler([self.term], self.seed, engine), samples)
        return Sweeps(EvenSampler(self._parts, self.work, self.seed, engine, paired), samples)

    def _repeats(self, samples: int, count: int, stream: str) -> Sweeps:
        """So many independent runs, one after the other."""
        assert self._parts
        engine = self.engine_for(samples)
        sampler = EvenSampler(self._parts, self.work, self.seed, engine, False, stream, samples)
        return Sweeps(sampler, count * samples)

    def paired_samples(self, samples: int, groups: int) -> int:
        """For the shares of the variance. The work grows with the groups, so many get fewer."""
        if self.samples:
            return self.samples
        if self.is_even:
            return _power_of_two(min(max(samples, LONGEST_SET), self.cap / (2 * groups + 2)))
        return min(samples, max(3 * self.cap // (groups + 1), FEWEST_RANDOM))

    def until_stable(self, strictness: float) -> tuple[Sweeps, Array | None]:
        """The adaptive procedure of JCGM 101 7.9, on a few rows spread over the batch.

        Their draws are returned if they are all the rows.
        """
        alike = self._parts.rows_alike if self._parts and self.size else 1
        runs, wanted = self.size // alike, max(_PILOT_ROWS // alike, 2)
        within = np.linspace(0, alike - 1, min(alike, _PILOT_TIMES)).astype(int)
        firsts = alike * np.linspace(0, runs - 1, min(runs, wanted)).astype(int)
        rows = np.add.outer(firsts, within).reshape(-1)
        if self.is_even:
            samples = _power_of_two(min(FIRST_EVEN, self.cap / 8))
            most = _power_of_two(1.1 * self.cap)
        else:
            ample = min(FIRST_RANDOM, 10 * FIRST_RANDOM // max(self.size, 1))
            samples, most = min(max(ample, FIRST_RANDOM // 20), self.cap), self.cap
        while self.size and samples < most:
            draws, excess = self._trial(rows, samples, strictness)
            if excess <= 1:
                return self.sweeps(samples), draws if len(rows) == self.size else None
            if self.is_even:
                samples *= 2 if self.size > _BATCHES * len(rows) and excess < 1.5 else 4
            else:
                samples = int(samples * np.clip(1.3 * min(excess, 10) ** 2, 2, 50))
            samples = min(samples, most)
        return self.sweeps(samples), None

    def _trial(self, rows: Array, samples: int, strictness: float) -> tuple[Array, float]:
        """Draws of some rows, and their largest error as a multiple of what is acceptable."""
        # Beside many other rows, it is cheap to judge these by whole repeats of their run.
        repeated = self.is_even and self.size > _BATCHES * len(rows)
        sweeps = self._repeats(samples, _BATCHES, "pilot") if repeated else self.sweeps(samples)
        draws = sweeps.draws(rows, Scheme())
        found = statistics.moments(draws)
        errors = None
        if self.is_even:
            # Batches of one run are less even than their whole, so this errs on the safe side.
            spread = _spread_of_batches(draws, _BATCHES)
            errors = Errors(*spread / (1 if repeated else math.sqrt(_BATCHES)))
        if errors is None or self.cap < SAMPLE_CAP:
            random = random_errors(found, statistics.interval_errors(*statistics.in_order(draws)))
        excess = np.nan_to_num((errors or random).excess(found.std)).max() / strictness
        if errors is None:
            return draws, excess
        if samples < LONGEST_SET:  # more points cost little, so a short run must do far better
            excess *= 8
        if self.cap < SAMPLE_CAP:
            with np.errstate(all="ignore"):
                ratios = np.divide(errors, random) * math.sqrt(self.cap / draws.shape[1])
            _, of_std, of_ends = np.sqrt(np.mean(np.nan_to_num(ratios, posinf=0) ** 2, axis=1))
            excess = min(excess, max(of_std, of_ends / 0.6))
        if not repeated and unsettled_error(found).any():
            excess = max(excess, 2)
        return draws, excess

    def even_errors(self, samples: int, scheme: Scheme) -> Errors:
        """From independent repeats. `scheme` is that of the intervals."""
        # A long run adds up the errors of its sets of points, of which the last may be short.
        whole, rest = divmod(samples, LONGEST_SET)
        errors = np.zeros((3, self.size))
        for count, length in [(whole, LONGEST_SET), (1, rest)]:
            if count and length:
                length = max(length, 64)
                sweeps = self._repeats(length, _REPEATS, "errors")
                spreads = [
                    sweeps.by_row(own, lambda draws, _: _spread_of_batches(draws, _REPEATS))
                    for own in dict.fromkeys([Scheme(), scheme])
                ]
                of_set = np.array([*spreads[0][:2], spreads[-1][2]])
                errors = np.hypot(errors, of_set * length * math.sqrt(count) / samples)
        return Errors(*errors)
