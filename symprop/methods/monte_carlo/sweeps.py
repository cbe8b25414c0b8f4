"""Passes over rows × samples, a bounded block at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.threads import map_threaded
from symprop.methods.monte_carlo.sampler import Drawing, Memo, Rows, Scheme
from symprop.progress import track

T = TypeVar("T")
R = TypeVar("R")

_TASKS_PER_WAVE = 16
_KEPT_ELEMENTS = 32_000_000


class Sweeps:
    def __init__(self, sampler: Drawing, samples: int) -> None:
        self.sampler, self.samples = sampler, samples
        self.size = math.prod(sampler.term.shape)

    def draws(self, rows: Array, scheme: Scheme, shared: dict[int, Memo] | None = None) -> Array:
        """Rows × samples. Given `shared` memos, the caller is already one of several tasks."""
        source = self.sampler.rows(rows)
        parts = blocks(self.samples, self.sampler.block_shape(self.samples, 1, len(rows))[1])
        if len(parts) == 1:
            whole = source.draw(parts[0], [scheme], self._memo(shared, parts[0]))[0]
            return whole if whole.flags.writeable else whole.copy()
        draws = np.empty((len(rows), self.samples))

        def fill(samples: slice) -> None:
            draws[:, samples] = source.draw(samples, [scheme], self._memo(shared, samples))[0]

        list(self._map(fill, parts) if shared is None else map(fill, parts))
        return draws

    def all_draws(self, scheme: Scheme) -> Array:
        """All rows × samples."""
        if self.size == 1:
            return self.draws(np.arange(1), scheme)
        every = np.empty((self.size, self.samples))

        def keep(draws: list[Array], rows: slice, samples: slice) -> None:
            every[rows, samples] = draws[0]

        list(self.tiles([scheme], keep))
        return every

    def by_row(self, scheme: Scheme, statistic: Callable[[Array, slice], Array]) -> Array:
        """A statistic of all draws of each row, with the rows along its last axis."""
        if self.size <= 1:
            return statistic(self.all_draws(scheme), slice(0, self.size))
        height, width = self.sampler.block_shape(self.samples, 1, self.size)
        alike = max(self.sampler.rows_alike, self.sampler.fewest_rows)
        alike = min(alike, _KEPT_ELEMENTS // self.samples)
        shared: dict[int, Memo] = {}

        def work(rows: slice) -> Array:
            return statistic(self.draws(np.arange(rows.start, rows.stop), scheme, shared), rows)

        parts = blocks(self.size, max(height * width // self.samples, alike))
        return np.concatenate(list(self._map(work, parts)), axis=-1)

    def summed(
        self,
        schemes: Sequence[Scheme],
        statistic: Callable[[list[Array], slice], Array],
        count: int,
    ) -> Array:
        """`count` statistics × rows, each summed over blocks of samples in a fixed order."""
        sums = np.zeros((count, self.size))
        for rows, part in self.tiles(
            schemes, lambda draws, rows, _: (rows, statistic(draws, rows))
        ):
            sums[:, rows] += part
        return sums

    def tiles(
        self, schemes: Sequence[Scheme], use: Callable[[list[Array], slice, slice], R]
    ) -> Iterator[R]:
        """What `use` makes of each block of rows and samples, in a fixed order."""
        height, width = self.sampler.block_shape(self.samples, len(schemes), self.size)
        shared: dict[int, Memo] | None = {} if self.size > height else None

        @lru_cache(maxsize=_TASKS_PER_WAVE)
        def source(start: int, stop: int) -> Rows:
            return self.sampler.rows(np.arange(start, stop))

        def work(task: tuple[slice, slice]) -> R:
            rows, samples = task
            draws = source(rows.start, rows.stop).draw(
                samples, schemes, self._memo(shared, samples)
            )
            return use(draws, rows, samples)

        tasks = [(r, s) for r in blocks(self.size, height) for s in blocks(self.samples, width)]
        return self._map(work, tasks)

    def _memo(self, shared: dict[int, Memo] | None, samples: slice) -> Memo:
        """Draws that all rows share are kept for the next rows, as far as memory allows."""
        if shared is None or samples.stop * self.sampler.arrays_shared > _KEPT_ELEMENTS:
            return {}
        return shared.setdefault(samples.start, {})

    def _map(self, work: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R]:
        waves = blocks(len(tasks), _TASKS_PER_WAVE if self.sampler.threaded else 1)
        for wave in track(waves, f"Monte Carlo for {self.sampler.term.node}", len(waves)):
            yield from map_threaded(work, tasks[wave])
