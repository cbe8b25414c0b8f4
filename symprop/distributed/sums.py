"""Sums over all partitions as ordinary terms, on the model's own sources."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import Entry
from symprop.core.evaluation import evaluate
from symprop.core.laws import NORMAL
from symprop.core.noise import Draw, FieldAt, FieldError, Noise, Population
from symprop.core.terms import Constant, RowSum, Term, total
from symprop.distributed.job import Partitions
from symprop.distributed.tallies import (
    Pool,
    Spread,
    Summand,
    Tally,
    Tallying,
    apart,
    keys_of,
    require_same_errors,
)
from symprop.errors import SympropError
from symprop.joint.field import SummedField
from symprop.methods.populations import pooling_key
from symprop.methods.variables import entries_of
from symprop.nodes.base import Evidence
from symprop.results.checks import warn_of_repeats

# Sums whose slopes are parallel to within this count as multiples of each other.
_RANK_TOLERANCE = 1e-8


@dataclass
class _Basis:
    """A few independent variables that stand for all the copies in one population of rows.

    Each sum adds its own, as in Gram–Schmidt, so it has its exact covariance with earlier sums.
    """

    # The sums that have added theirs, as places in the ledger, and their slopes on the variables.
    sums: list[int] = field(default_factory=list)
    slopes: Array = field(default_factory=lambda: np.zeros((0, 0)))
    draws: list[Draw] = field(default_factory=list)

    def extend(self, pool: Pool, population: Population) -> list[tuple[Draw, Array]]:
        """The last sum's slopes, as variables × members, on each draw."""
        members = len(population.source.laws)
        factor = pool.factor.reshape(-1, len(pool.checksums) - 1, members)
        old, new = factor[:, self.sums].reshape(len(factor), -1), factor[:, -1]
        scale = abs(self.slopes).max(axis=0, initial=1e-300)
        directions = old / scale @ np.linalg.pinv(self.slopes / scale, rcond=_RANK_TOLERANCE)
        on_old = directions.T @ new
        # Unlike a triangle's signs, a symmetric root does not depend on how the rows were split.
        _, sizes, axes = np.linalg.svd(new - directions @ on_old, full_matrices=False)
        column = np.vstack([on_old, axes.T * sizes @ axes])
        self.slopes = np.hstack([np.pad(self.slopes, [(0, members), (0, 0)]), column])
        self.sums.append(factor.shape[1] - 1)
        self.draws.append(self._draw(pool, population))
        return list(zip(self.draws, np.split(column, len(self.draws)), strict=True))

    def _draw(self, pool: Pool, population: Population) -> Draw:
        source, count = population.source, len(population.source.laws)
        # A sum of many errors is normal, and has no specimens to pair with another fit's.
        pooled = replace(source, laws=(NORMAL,) * count, lineage=None, parts=())
        rows, own = pool.checksums[0], [pool.checksums[1 + place] for place in self.sums]
        anchor = Constant(np.array([rows, *own], dtype=np.uint64).view(np.uint32))
        fingerprint = "pooled", pooling_key(rows, len(own)), str(own)
        # A spare copy keeps budgets from taking it for one shared input.
        return Draw(Population(pooled, (count + 1,), (anchor,), fingerprint=fingerprint))


class Sum(NamedTuple):
    """A sum, which is linear in its sources, with the number of its rows and a frame of some."""

    term: Term
    rows: int
    sample: Any


class Ledger:
    """The sums taken so far from one lazy result."""

    def __init__(self, partitions: Partitions, groups: Any) -> None:
        job = partitions.job.at_first_order()
        self._partitions = Partitions.of(partitions.frame, job, partitions.template)
        self._groups = groups
        self._summands: list[Summand] = []
        self._bases: dict[Hashable, _Basis] = {}
        self._found: dict[Summand, Sum] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (self._partitions, self._groups)

    def sum(self, summand: Summand, columns: dict[str, Any]) -> Sum:
        """`columns` holds the summand's mask."""
        if any(isinstance(n, Evidence) for n in self._partitions.job.model._nodes.values()):
            raise SympropError(
                "A sum over a Dask frame cannot follow a model that was given measurements. Take "
                "it in memory, or sum the measured specimens' rows apart from the others."
            )
        with self._lock:
            if summand not in self._found:
                self._partitions = self._partitions.with_columns(columns)
                question = Tallying([*self._summands, summand], self._groups)
                tally = self._partitions.reduced(question, Tally.joined)
                if tally is None or not tally.rows:
                    return Sum(_summed(Constant([0.0]), summand.node), 0, None)
                self._found[summand] = Sum(self._term(summand, tally), tally.rows, tally.sample)
                for key, pool in tally.pools.items():
                    if pool.repeats:
                        self._warn_of_repeats(key)
            return self._found[summand]

    def _term(self, summand: Summand, tally: Tally) -> Term:
        template, is_valid = apart(self._partitions.template), not math.isnan(tally.value)
        keys = keys_of(template)
        parts: list[Term] = [Constant([tally.value])]
        pooled: dict[Hashable, dict[int, Noise]] = {}

        def noise_on(draw: Draw, noise: Noise) -> Term:
            centre, deviation = (_like(tally.spreads[keys[noise], place]) for place in range(2))
            # A law whose shape varies by row has its default shape in the sum.
            varies = draw is not noise.draw or any(p.shape for p in noise.shape_parameters)
            shapes = () if varies else noise.shape_parameters
            return Noise(draw, noise.member, centre, deviation, *shapes)

        for entry in entries_of([template[summand.node]]):
            if not isinstance(entry, Noise):
                parts.append(_shared(entry, tally.shared[keys[entry]]))
            elif entry.shape:
                pooled.setdefault(keys[entry.draw.population], {})[entry.member] = entry
            else:
                parts.append(noise_on(entry.draw, entry) * Constant([tally.shared[keys[entry]]]))
        require_same_errors(pooled, tally.pools)
        for key, noises in pooled.items():
            pool, population = tally.pools[key], next(iter(noises.values())).draw.population
            # Other rows than before, or a bad sum, start a basis of their own.
            name = key, pool.checksums[0]
            basis = self._bases.setdefault(name, _Basis()) if is_valid else _Basis()
            for draw, slopes in basis.extend(pool, population):
                parts += [noise_on(draw, noises[m]) * Constant([*slopes[:, m], 0]) for m in noises]
        if is_valid and pooled:
            self._summands.append(summand)
        return total(_summed(part, summand.node) for part in parts)

    def _warn_of_repeats(self, key: Hashable) -> None:
        keys = keys_of(apart(self._partitions.template))
        source = next(p.source for p in keys if isinstance(p, Population) and keys[p] == key)
        warn_of_repeats(source)


def _summed(term: Term, node: str) -> Term:
    return RowSum(term, np.arange(term.shape[0]), 1.0, node)


def _shared(entry: Entry, slope: Any) -> Term:
    """The error of a scalar estimate or of a fit, with the nominal value zero."""
    if not entry.shape:
        return (entry - Constant(evaluate([entry])[0])) * Constant([slope])
    assert isinstance(entry, FieldError)
    vector = np.where(np.isfinite(slope), slope, np.inf)
    # The sum of a joint field cannot be taken apart again.
    source, length = replace(entry.source, parts=()), Constant(math.hypot(*vector))
    summed = SummedField(vector, entry.source.parts or (entry.source,))
    return FieldAt(source, summed, (), [length]).errors[0] * Constant([1.0])


def _like(spread: Spread) -> Term:
    """Numbers that a budget prints as it would the rows: their common value, or their size."""
    if spread.low == spread.high or not spread.rows:
        return Constant(spread.low if spread.rows else math.nan)
    return Constant([0, spread.length * math.sqrt(2 / spread.rows)])
