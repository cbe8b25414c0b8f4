"""The rows of each group, laid out for fitting many groups at once or one alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from symprop.arrays import Array, blocks
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.weighting import Weighting
from symprop.fitting.solve.batch import Batch, Block, solve_together
from symprop.fitting.solve.objective import Problem

_ELEMENTS_AT_ONCE = 200_000


class GroupRows:
    def __init__(self, curve: Curve, weighting: Weighting, codes: Array) -> None:
        """`codes` has each row's group, or -1."""
        count = codes.max() + 1
        self.curve, self.weighting, self.codes = curve, weighting, codes
        by_response = weighting.usable.reshape(len(curve.rights), curve.size)
        usable = np.flatnonzero(by_response.any(axis=0))
        self._rows = usable[np.argsort(codes[usable], kind="stable")]
        self._row_counts = np.bincount(codes[usable], minlength=count)
        self._firsts = np.cumsum(self._row_counts) - self._row_counts
        self._root = np.where(by_response, weighting.root.reshape(by_response.shape), 0)
        # The observations of each group.
        self.sizes = np.bincount(codes[usable], by_response.sum(axis=0)[usable], count).astype(int)

    def observations(self, groups: Array) -> Array:
        usable = np.flatnonzero(self.weighting.usable)
        return usable[np.isin(self.codes[usable % self.curve.size], groups)]

    def problem(self, group: int, most_evaluations: int | None = None) -> Problem:
        rows = self._rows[self._firsts[group] :][: self._row_counts[group]]
        every = (np.arange(len(self._root))[:, None] * self.curve.size + rows).ravel()
        return Problem(
            self.curve, every[self.weighting.usable[every]], self.weighting, most_evaluations
        )

    def blocks(self, groups: Array) -> Iterator[Array]:
        """Groups of like size go together, so that padding at most doubles the work."""
        classes = np.frexp(self._row_counts[groups])[1]
        width = len(self.curve.parameters.names) * len(self._root)
        for exponent in np.unique(classes):
            alike = groups[classes == exponent]
            for some in blocks(len(alike), _ELEMENTS_AT_ONCE // (width << int(exponent))):
                yield alike[some]

    def padded(self, groups: Array) -> tuple[Array, Array]:
        """The rows and weights of a block, as `Block` takes them."""
        sizes = self._row_counts[groups, None]
        places = np.arange(sizes.max())
        rows = self._rows[self._firsts[groups, None] + np.minimum(places, sizes - 1)]
        return rows, np.hstack([root[rows] * (places < sizes) for root in self._root])

    def solve(self, groups: Array, starts: Array, free: Array | slice = slice(None)) -> Batch:
        return solve_together(Block(self.curve, *self.padded(groups)), starts, free)

    def at(self, groups: Array, x: Array) -> tuple[Array, Array, Array]:
        """These groups' observations, with their plain residuals and slopes at each group's `x`."""
        observations, curve = self.observations(groups), self.curve
        response, row = np.divmod(observations, curve.size)
        rows, place = np.unique(row, return_inverse=True)
        columns, each = curve.columns(rows), x[self.codes[rows]].T

        def picked(responses: list[Array]) -> Array:
            return np.array(np.broadcast_arrays(*responses, rows)[:-1])[response, place]

        slopes = np.transpose([picked(own) for own in curve.slopes(each, columns)])
        residuals = picked(curve.values(each, columns)) - curve.observed[observations]
        return observations, residuals, slopes
