"""Draws for questions about single rows, at evenly spread points that all rows share.

Each row's draws have that row's true distribution, but the dependence between rows is not theirs.
Whatever joins rows needs `Sampler`.

Independent normal variables stay so when they are rotated. Each row rotates its own so that the
first lies along its gradient. Most of its variance then comes from one coordinate, which the
points divide into equal steps.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.laws import deviation_ratio
from symprop.core.replay import Replay
from symprop.core.terms import RowPicker, Term
from symprop.methods.monte_carlo.linear_parts import LinearParts
from symprop.methods.monte_carlo.points import LONGEST_SET, even_scores
from symprop.methods.monte_carlo.sampler import (
    Drawing,
    Memo,
    Scheme,
    has_estimated_variance,
    stream_key,
    variance_estimate,
)

_STEP = 0.1  # standard deviations, for the slopes that choose the rotation
# Each engine works through this many draws at a time, which stay in the processor's cache.
_TILE = {"numpy": 16_384, "numba": 65_536}
# BLAS does a product of up to this many operations in the calling thread.
_SMALL_PRODUCT = 262_144
# Rotating rows has a fixed cost, so a block holds this many if they are not too long.
_ROWS_AT_ONCE, _LARGEST_BLOCK = 1024, 2**19


class _Layout(NamedTuple):
    """Which of the points' dimensions goes where. The first dimensions are the most even.

    Scores come in rows: one for each column, one for the ones, and then those that are no columns.
    """

    rotated: list[Array]  # sets of columns, each led by its first
    dimensions: Array  # of each row, or -1 if it is computed from others
    rows_of_inputs: dict[range, slice]  # for those that are not normal, by their columns
    rows_of_variances: dict[Hashable, int]


class EvenSampler(Drawing):
    """It draws the first of the parts' terms. Any further terms guide the rotation in its place.

    With `paired`, sources can be redrawn one by one. `stream` names an independent set of draws,
    and each `length` samples in turn are independent of the others.
    """

    def __init__(
        self,
        parts: LinearParts,
        work: int,
        seed: int,
        engine: str,
        paired: bool = False,
        stream: str = "",
        length: int = LONGEST_SET,
    ) -> None:
        self.parts, self.term, self.work_per_sample = parts, parts.terms[0], work
        self.engine, self.paired, self.length = engine, paired, length
        self.key = stream_key(seed, stream)
        self.threaded, self.rows_alike = not parts.calls, parts.rows_alike
        if parts.share_solves and self.rows_alike == 1:  # they may be anywhere in the table
            self.fewest_rows = _ROWS_AT_ONCE // 2
        self.arrays_per_row = len(parts.parts) + 1
        self.arrays_shared = 3 * parts.width + 1
        given = [*parts.parts, *parts.exact]
        self.replay = Replay([self.term], given, engine)
        self.guides = Replay(parts.terms[1:] or parts.terms, given, "numpy", forgiving=True)
        self.layouts = {student: self._layout(student) for student in (False, True)}

    def block_elements(self, samples: int) -> int:
        rows = min(math.prod(self.term.shape), _ROWS_AT_ONCE)
        return int(np.clip(rows * min(samples, 4096), LONGEST_SET, _LARGEST_BLOCK))

    def rows(self, rows: Array) -> _EvenRows:
        return _EvenRows(self, rows)

    def _layout(self, student: bool) -> _Layout:
        # Normal variables may mix only if they are scaled, and redrawn, together.
        sets: dict[Hashable, list[int]] = {}
        of_inputs: dict[range, slice] = {}
        of_variances: dict[Hashable, int] = {}
        rows = first_other = self.parts.width + 1
        for own in self.parts.inputs:
            estimate = None
            if student and has_estimated_variance(own.source):
                estimate = variance_estimate(own.source), own.source.dof
                if estimate[0] not in of_variances:
                    of_variances[estimate[0]], rows = rows, rows + 1
            if own.laws:
                of_inputs[own.columns] = slice(rows, rows := rows + own.mixing.shape[1])
            else:
                sets.setdefault(own.source if self.paired else estimate, []).extend(own.columns)
        ranked = [columns[0] for columns in sets.values()] + [*range(first_other, rows)]
        ranked += [column for columns in sets.values() for column in columns[1:]]
        dimensions = np.full(rows, -1)
        dimensions[ranked] = np.arange(len(ranked))
        rotated = [np.array(columns) for columns in sets.values() if len(columns) > 1]
        return _Layout(rotated, dimensions, of_inputs, of_variances)

    def columns(self, samples: slice, scheme: Scheme, memo: Memo) -> Array:
        """Columns × samples, and then ones: what each row's coefficients multiply."""
        key = scheme.redrawn, scheme.student
        if key in memo:
            return np.asarray(memo[key])
        if not scheme.redrawn:
            memo[key] = self._columns(samples, scheme.student, 0)
            return np.asarray(memo[key])
        if (second := ("second", scheme.student)) not in memo:
            memo[second] = self._columns(samples, scheme.student, 1)
        inputs = [own for own in self.parts.inputs if own.source in scheme.redrawn]
        redrawn = [column for own in inputs for column in own.columns]
        columns = self.columns(samples, Scheme(student=scheme.student), memo).copy()
        columns[redrawn] = memo[second][redrawn]
        return columns

    def _columns(self, samples: slice, student: bool, stream: int) -> Array:
        layout = self.layouts[student]
        dimensions = (1 + self.paired) * layout.dimensions + stream
        scores = even_scores(self.key, dimensions, samples, self.length, self.engine)
        scores[self.parts.width] = 1
        ratios = cache(lambda row, dof: deviation_ratio(scores[row], dof))
        for own in self.parts.inputs:
            source, target = own.source, scores[own.columns.start : own.columns.stop]
            if own.laws:
                mixed = np.einsum(
                    "es,sn->en", own.mixing, scores[layout.rows_of_inputs[own.columns]]
                )
                for place, (law, shape) in enumerate(own.laws):
                    target[place] = law.from_score(mixed[place], *shape)
            if student and has_estimated_variance(source):
                target *= ratios(layout.rows_of_variances[variance_estimate(source)], source.dof)
        return scores[: self.parts.width + 1]


class _EvenRows:
    """Some rows, laid out as runs of rows that are alike, so that a solver sees what they share."""

    def __init__(self, sampler: EvenSampler, rows: Array) -> None:
        self.sampler, self.count = sampler, len(rows)
        parts, alike = sampler.parts, sampler.rows_alike
        length = max(int(np.count_nonzero(rows // alike == rows[:1] // alike)), 1)
        self.shape = (self.count // length, length) if self.count % length == 0 else (1, self.count)
        self._pick = RowPicker(sampler.term.shape, rows.reshape(self.shape))
        self.exact = {term: self._picked(values)[..., None] for term, values in parts.exact.items()}
        self.plain = list(map(self._coefficients, parts.offsets, parts.slopes))
        self._rotated: dict[Hashable, list[Array]] = {}

    def _picked(self, values: Array) -> Array:
        """The values in these rows, with one entry for a run in which they are all equal."""
        if values.size == 1:
            return np.reshape(values, (1, 1))
        picked = self._pick(values)
        return picked[:, :1] if self.shape[1] > 1 and (picked == picked[:, :1]).all() else picked

    def _coefficients(self, offset: Array, slopes: Mapping[Term, Array]) -> Array:
        """Runs × rows × columns, and then the nominal value."""
        parts, offset = self.sampler.parts, self._picked(offset)
        picked = {error: self._picked(slope) for error, slope in slopes.items()}
        rows = max(own.shape[1] for own in (offset, *picked.values()))
        found = np.zeros((self.shape[0], rows, parts.width + 1))
        found[..., -1] = offset
        for own in parts.inputs:
            for place, error in enumerate(own.errors):
                if error in picked and own.laws:
                    found[..., own.columns[place]] = picked[error]
                elif error in picked:
                    columns = slice(own.columns.start, own.columns.stop)
                    found[..., columns] += picked[error][..., None] * own.mixing[place]
        return found

    def draw(self, samples: slice, schemes: Sequence[Scheme], shared: Memo) -> list[Array]:
        """Rows × samples for each scheme. `shared` keeps what other rows need for these samples."""
        with np.errstate(all="ignore"):
            return [
                self._drawn(self._for(own), self.sampler.columns(samples, own, shared))
                for own in schemes
            ]

    def _drawn(self, coefficients: Sequence[Array], columns: Array) -> Array:
        sampler, width = self.sampler, columns.shape[1]
        drawn = np.empty((*self.shape, width))
        # A routine does best with all its rows at once.
        tile = drawn.size if sampler.parts.calls else _TILE[sampler.engine]
        for runs in blocks(self.shape[0], tile // width):
            values = {t: own[runs] if len(own) > 1 else own for t, own in self.exact.items()}
            own = [part[runs] for part in coefficients]
            ends = np.cumsum([part[..., 0].size for part in own]).tolist()
            flat = np.concatenate([part.reshape(-1, len(columns)) for part in own])
            for some in blocks(width, tile):
                products = _product(flat, columns[:, some])
                for term, start, stop in zip(sampler.parts.parts, [0, *ends], ends, strict=False):
                    values[term] = products[start:stop].reshape(len(own[0]), -1, products.shape[1])
                drawn[runs, :, some] = sampler.replay.run(values, careful=False)[0]
        return drawn.reshape(self.count, width)

    def _for(self, scheme: Scheme) -> list[Array]:
        """Each part's coefficients, without the held sources, and rotated."""
        if (key := (scheme.held, scheme.student)) not in self._rotated:
            parts, found = self.sampler.parts, [own.copy() for own in self.plain]
            held = [c for own in parts.inputs if own.source in scheme.held for c in own.columns]
            for own in found:
                own[..., held] = 0
            sets = self.sampler.layouts[scheme.student].rotated
            # Rows that a solver can treat as one must keep the same draws.
            if sets and self.count and not parts.share_solves:
                gradient = self._gradient(found)
                for columns in sets:
                    _rotate(found, columns, gradient[..., columns])
            self._rotated[key] = found
        return self._rotated[key]

    def _gradient(self, coefficients: Sequence[Array]) -> Array:
        """By the columns, from a small step in each part. Of several guides, the nearest to zero.

        Any rotation leaves the draws right, so a rough or failed slope only costs precision.
        """
        parts, count = self.sampler.parts, len(coefficients)
        steps = _STEP * np.hstack([np.eye(count), -np.eye(count)])
        values, directions = dict(self.exact), []
        for part, own, step in zip(parts.parts, coefficients, steps, strict=True):
            size, direction = _length_and_direction(own[..., :-1])
            values[part] = own[..., -1:] + size[..., None] * step
            directions.append(direction)
        gradients, distances = [], []
        for guide in self.sampler.guides.run(values, careful=False):
            moved = np.broadcast_to(guide, (*self.shape, 2 * count))
            changes = moved[..., :count] - moved[..., count:]
            changes[~np.isfinite(changes)] = 0
            slope = sum(changes[..., [at]] * own for at, own in enumerate(directions))
            size, direction = _length_and_direction(np.asarray(slope))
            gradients.append(direction)
            distances.append(np.fmin(abs(moved[..., 0]) / size, math.inf))
        if len(gradients) == 1:
            return gradients[0]
        nearest = np.argmin(distances, axis=0)[None, ..., None]
        return np.asarray(np.take_along_axis(np.array(gradients), nearest, axis=0)[0])


def _product(left: Array, right: Array) -> Array:
    """left @ right, in pieces too small for BLAS to start threads beside ours."""
    product = np.empty((len(left), right.shape[1]))
    for columns in blocks(right.shape[1], max(_SMALL_PRODUCT // left.size, 2048)):
        piece = right[:, columns]
        for rows in blocks(len(left), max(_SMALL_PRODUCT // piece.size, 4)):
            np.matmul(left[rows], piece, out=product[rows, columns])
    return product


def _length_and_direction(vectors: Array) -> tuple[Array, Array]:
    """Along the last axis. A vector whose length is zero or out of range has no direction."""
    length = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    has_direction = (length > 1e-150) & (length < 1e150)
    return length, np.where(has_direction[..., None], vectors / length[..., None], 0)


def _rotate(coefficients: Sequence[Array], columns: Array, direction: Array) -> None:
    """Turn the first of these variables along `direction`, by Householder's reflection."""
    normal = _length_and_direction(direction)[1]
    sign = np.where(normal[..., 0] < 0, -1.0, 1.0)
    normal[..., 0] += sign
    weights = 2 * normal / np.einsum("...i,...i", normal, normal)[..., None]
    for own in coefficients:
        part = own[..., columns]
        part -= np.einsum("...i,...i", part, normal)[..., None] * weights
        part[..., 0] *= -sign
        own[..., columns] = part
