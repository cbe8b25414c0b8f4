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
# NumPy works through this many draws at a time, which stay in the processor's cache.
_CACHED_DRAWS = 16_384


class _Layout(NamedTuple):
    """Which of the points' dimensions goes where. The first dimensions are the most even."""

    rotated: list[Array]  # sets of columns, each led by its first
    of_inputs: list[Array]
    of_variances: dict[Hashable, int]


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
        self.share_solves = parts.share_solves
        self.arrays_per_row = len(parts.parts) + 1
        self.arrays_shared = 3 * parts.width + 1
        given = [*parts.parts, *parts.exact]
        self.replay = Replay([self.term], given, engine)
        self.guides = Replay(parts.terms[1:] or parts.terms, given, "numpy", forgiving=True)
        self._layouts: dict[bool, _Layout] = {}

    def rows(self, rows: Array) -> _EvenRows:
        return _EvenRows(self, rows)

    def layout(self, student: bool) -> _Layout:
        if student not in self._layouts:
            self._layouts[student] = self._layout(student)
        return self._layouts[student]

    def _layout(self, student: bool) -> _Layout:
        inputs = self.parts.inputs
        estimates = [
            (variance_estimate(own.source), own.source.dof)
            if student and has_estimated_variance(own.source)
            else None
            for own in inputs
        ]
        # Variables may mix only if they are scaled, and redrawn, together.
        sets: dict[Hashable, list[int]] = {}
        for own, estimate in zip(inputs, estimates, strict=True):
            if not own.laws:
                sets.setdefault(own.source if self.paired else estimate, []).extend(own.columns)
        scores = [
            [(place, n) for n in range(len(own.mixing.T))] if own.laws else [*own.columns]
            for place, own in enumerate(inputs)
        ]
        shaped = [
            name for own, names in zip(inputs, scores, strict=True) if own.laws for name in names
        ]
        variances = [estimate[0] for estimate in estimates if estimate]
        leaders = [columns[0] for columns in sets.values()]
        ranked = dict.fromkeys([*leaders, *shaped, *variances, *range(self.parts.width)])
        normal = {column for columns in sets.values() for column in columns}
        names = [name for name in ranked if not isinstance(name, int) or name in normal]
        numbers: dict[Hashable, int] = {name: number for number, name in enumerate(names)}
        return _Layout(
            [np.array(columns) for columns in sets.values() if len(columns) > 1],
            [np.array([numbers[name] for name in own]) for own in scores],
            {name: numbers[name] for name in variances},
        )

    def columns(self, samples: slice, scheme: Scheme, memo: Memo) -> Array:
        """Columns × samples, and then ones: what each row's coefficients multiply."""
        if scheme in memo:
            return np.asarray(memo[scheme])
        layout, streams = self.layout(scheme.student), 1 + self.paired
        columns = np.empty((self.parts.width + 1, samples.stop - samples.start))
        columns[-1] = 1

        def scores(dimensions: Array) -> Array:
            return even_scores(self.key, dimensions, samples, self.length, self.engine)

        for own, dimensions in zip(self.parts.inputs, layout.of_inputs, strict=True):
            source, second = own.source, own.source in scheme.redrawn
            target = columns[own.columns.start : own.columns.stop]
            if (key := (own.columns, scheme.student, second)) in memo:
                target[:] = memo[key]
                continue
            drawn = scores(streams * dimensions + second)
            if own.laws:
                mixed = np.einsum("es,sn->en", own.mixing, drawn)
                pairs = zip(own.laws, mixed, strict=True)
                drawn = np.array([law.from_score(row, *shape) for (law, shape), row in pairs])
            target[:] = drawn
            if scheme.student and has_estimated_variance(source):
                if (name := (variance_estimate(source), source.dof)) not in memo:
                    score = scores(np.array([streams * layout.of_variances[name[0]]]))
                    memo[name] = deviation_ratio(score, source.dof)
                target *= memo[name]
            memo[key] = target
        if not self.paired:  # there are too many schemes to keep them all
            memo[scheme] = columns
        return columns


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
        sampler, width = self.sampler, samples.stop - samples.start
        whole = sampler.engine == "numba" or sampler.parts.calls
        draws = []
        with np.errstate(all="ignore"):
            for scheme in schemes:
                columns, coefficients = sampler.columns(samples, scheme, shared), self._for(scheme)
                drawn = np.empty((*self.shape, width))
                for runs in blocks(self.shape[0], self.count if whole else _CACHED_DRAWS // width):
                    values = {
                        t: own[runs] if len(own) > 1 else own for t, own in self.exact.items()
                    }
                    for part, own in zip(sampler.parts.parts, coefficients, strict=True):
                        flat = own[runs].reshape(-1, len(columns))
                        values[part] = (flat @ columns).reshape(-1, own.shape[1], width)
                    drawn[runs] = sampler.replay.run(values, careful=False)[0]
                draws.append(drawn.reshape(self.count, width))
        return draws

    def _for(self, scheme: Scheme) -> list[Array]:
        """Each part's coefficients, without the held sources, and rotated."""
        if (key := (scheme.held, scheme.student)) not in self._rotated:
            parts, found = self.sampler.parts, [own.copy() for own in self.plain]
            held = [c for own in parts.inputs if own.source in scheme.held for c in own.columns]
            for own in found:
                own[..., held] = 0
            sets = self.sampler.layout(scheme.student).rotated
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
        return np.take_along_axis(np.array(gradients), nearest, axis=0)[0]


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
