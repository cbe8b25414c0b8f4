"""Draws of a term. They are keyed by seed, source, copy and sample, so any can be made again."""

from __future__ import annotations

import copy
import hashlib
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.laws import StudentLaw, deviation_ratio
from symprop.core.noise import Draw, Field, FieldAt, FieldError, Noise, Population
from symprop.core.replay import Replay
from symprop.core.rewriting import select_rows
from symprop.core.routines import Call, as_column
from symprop.core.source import Source
from symprop.core.terms import RowPicker, RowSum, Term, upstream
from symprop.inputs.copula import score_factor
from symprop.methods.base import TOTAL
from symprop.methods.monte_carlo.drawable import Score, drawable, work_per_sample
from symprop.methods.monte_carlo.scores import normal_scores, subkeys
from symprop.methods.variables import Variables, is_estimated_by_copy, sums_in, variables_of

BLOCK_ELEMENTS = 131_072
_MEMORY_ELEMENTS = 16_000_000
# A long run takes larger blocks, in which a forest or a solver works best.
_WORK_PER_BLOCK, _BLOCKS = (100_000_000, 3_000_000_000), 30
_ROWS_OF_A_FIELD = 256
_MOST_POINTS_COMPRESSED = 2000


@dataclass(frozen=True)
class Scheme:
    """How one set of draws differs from the plain one."""

    redrawn: frozenset[Source] = frozenset()  # from a second, independent stream
    held: frozenset[Source] = frozenset()  # at their nominal values
    student: bool = False  # with the uncertainty of each variance estimate


Memo = dict[Hashable, Any]


class Rows(Protocol):
    def draw(self, samples: slice, schemes: Sequence[Scheme], shared: Memo) -> list[Array]: ...


class Drawing(ABC):
    """A way to draw a term, a block of rows and samples at a time."""

    term: Term
    work_per_sample: int
    # A user's function need not be safe on threads, and a forest uses them itself.
    threaded: bool
    # How many arrays a block holds for each of its rows, and for all its rows together.
    arrays_per_row: int
    arrays_shared: int
    # A block should hold a multiple of this many rows, and at least that many, as rows share work.
    rows_alike = fewest_rows = 1

    @abstractmethod
    def rows(self, rows: Array) -> Rows: ...

    def block_elements(self, samples: int) -> int:
        """The most rows × samples that are worth drawing at once."""
        return BLOCK_ELEMENTS

    def block_shape(self, samples: int, schemes: int, rows: int) -> tuple[int, int]:
        """How many of these rows and samples to draw at once.

        That bounds the memory, and the time until an interrupt.
        """
        elements = _MEMORY_ELEMENTS // (2 * self.arrays_per_row + schemes)
        work_per_row = self.work_per_sample // max(math.prod(self.term.shape), rows, 1) + 1
        work = int(np.clip(self.work_per_sample / _BLOCKS * samples, *_WORK_PER_BLOCK))
        elements = min(elements, self.block_elements(samples), work // (work_per_row * schemes))
        together = max(min(rows, max(self.rows_alike, self.fewest_rows)), 1)
        width = min(elements // together, _MEMORY_ELEMENTS // self.arrays_shared)
        width = min(max(width, 64), samples)
        return max(elements // width // self.rows_alike, 1) * self.rows_alike, width


class Sampler(Drawing):
    """Random draws, which keep the dependence between rows, and between the `terms`."""

    def __init__(
        self, terms: Sequence[Term], seed: int, engine: str, across_rows: bool = False
    ) -> None:
        self._terms, self.seed, self.engine = drawable(terms, across_rows), seed, engine
        self.term = self._terms[0]
        parts = upstream(self._terms)
        self.work_per_sample = max(map(work_per_sample, self._terms))
        self.threaded = not any(isinstance(part, Call) and part.uncertain for part in parts)
        self._streams: dict[Population, Variables] = {}
        self._keys: dict[Hashable, Array] = {}
        self._label_counts: Counter[str] = Counter()
        self._fields: dict[Source, _WholeField] = {}
        self.arrays_per_row = 1
        for own in variables_of(parts):
            source = own.source
            self._name_stream(own if own.population else source, source.label)
            self._name_stream(variance_estimate(source), f"{source.label} variance")
            self._streams |= {e.draw.population: own for e in own.errors if isinstance(e, Noise)}
            if places := [e.place for e in own.errors if isinstance(e, FieldError)]:
                self._fields[source] = _WholeField(list(dict.fromkeys(places)), engine)
            self.arrays_per_row += len(own.errors)
        latent_count = sum(field.rank for field in self._fields.values())
        self.arrays_shared = 4 * (self.arrays_per_row + latent_count)
        self.fewest_rows = _ROWS_OF_A_FIELD if self._fields else 1
        self._summed_rows = max((own.rows.size for own in sums_in(parts)), default=0)
        self._summands: dict[Hashable, RowDraws] = {}
        self._keeps_summands = self._summed_rows * (latent_count + 100) <= _MEMORY_ELEMENTS
        # Draws of scalar sums, which every block of rows needs again.
        self.sums: Memo = {}

    def block_shape(self, samples: int, schemes: int, rows: int) -> tuple[int, int]:
        height, width = super().block_shape(samples, schemes, rows)
        if self._fields and self._summed_rows:  # the samples are also those of the summed rows
            width = super().block_shape(samples, schemes, max(rows, self._summed_rows))[1]
        return height, width

    def summands(self, term: Term, rows: Array) -> RowDraws:
        """Some rows of a sum. A fit's loadings are costly, so they are kept if they fit."""
        key = term, rows.tobytes()
        found = self._summands.get(key) or RowDraws(self, term, rows)
        if self._fields and self._keeps_summands:
            self._summands[key] = found
        return found

    def _name_stream(self, stream: Hashable, label: str) -> None:
        """By label and not by identity, which differs from one run of a program to the next."""
        if stream not in self._keys:
            self._label_counts[label] += 1
            self._keys[stream] = stream_key(self.seed, label, self._label_counts[label])

    def of_term(self, place: int) -> Sampler:
        """The same draws of the errors, carried to another of the terms."""
        other = copy.copy(self)
        other.term = self._terms[place]
        return other

    def rows(self, rows: Array) -> RowDraws:
        return RowDraws(self, self.term, rows)

    def scores(self, stream: Hashable, numbers: Array, samples: slice, second: bool) -> Array:
        keys = subkeys(subkeys(self._keys[stream], int(second)), numbers)
        return normal_scores(keys, samples, self.engine)

    def member_scores(self, draw: Draw, samples: slice, second: bool) -> Array:
        """Members × rows × samples, correlated as the source says."""
        factor = score_factor(draw.source, of_values=True)
        count = len(draw.source.laws) if factor is None else factor.shape[1]
        numbers = draw.copies.reshape(-1) * count + np.arange(count)[:, None]
        scores = self.scores(self._streams[draw.population], numbers, samples, second)
        return scores if factor is None else np.tensordot(factor, scores, 1)

    def whole_field(self, source: Source) -> _WholeField:
        return self._fields[source]


class RowDraws:
    """Draws of some rows of a term. The rows run down a column, and the samples across."""

    def __init__(self, sampler: Sampler, term: Term, rows: Array) -> None:
        self.sampler, self.count = sampler, len(rows)
        term = select_rows([term], RowPicker(term.shape, rows[:, None]))[term]
        entry = Noise | FieldError | RowSum
        order = upstream([term], lambda part: () if isinstance(part, entry) else part.args)
        self.entries = [part for part in order if isinstance(part, entry) and part.uncertain]
        self.replay = Replay([term], self.entries, sampler.engine)
        self._loadings: dict[FieldError, Array] = {}

    def draw(self, samples: slice, schemes: Sequence[Scheme], shared: Memo) -> list[Array]:
        """Rows × samples for each scheme. `shared` keeps what other rows need for these samples."""
        own: Memo = {}
        sums = {
            entry: self._sums(entry, samples, schemes, shared)
            for entry in self.entries
            if isinstance(entry, RowSum)
        }
        draws = []
        for place, scheme in enumerate(schemes):
            values: dict[Term, Array] = {
                entry: sums[entry][place]
                if isinstance(entry, RowSum)
                else self._error(entry, samples, scheme, own, shared)
                for entry in self.entries
            }
            drawn = self.replay.run(values, careful=False)[0]
            draws.append(np.broadcast_to(drawn, (self.count, samples.stop - samples.start)))
        return draws

    def _error(
        self, error: Noise | FieldError, samples: slice, scheme: Scheme, own: Memo, shared: Memo
    ) -> Array:
        source, sampler = error.source, self.sampler
        if source in scheme.held:
            return np.zeros(())
        second = source in scheme.redrawn
        memo = own if any(arg.shape for arg in error.args) else shared
        if (error, second) not in memo:
            if isinstance(error, Noise):
                memo[error, second] = self._noise(
                    error, samples, second, own if error.shape else shared
                )
            else:
                field = sampler.whole_field(source)
                if (field, second) not in shared:
                    numbers = np.arange(field.rank)
                    shared[field, second] = sampler.scores(source, numbers, samples, second)
                if error not in self._loadings:
                    self._loadings[error] = field.loadings(error)
                loadings = self._loadings[error]
                memo[error, second] = loadings @ shared[field, second][: loadings.shape[1]]
        value: Array = memo[error, second]
        if scheme.student and has_estimated_variance(source):
            stream, copies, memo = variance_estimate(source), np.zeros(1), shared
            if isinstance(error, Noise) and is_estimated_by_copy(source):
                copies, memo = error.draw.copies.reshape(-1), own
            if (key := (stream, source.dof, copies.tobytes())) not in memo:
                memo[key] = deviation_ratio(
                    sampler.scores(stream, copies, samples, False), source.dof
                )
            value = value * memo[key]
        return value

    def _noise(self, noise: Noise, samples: slice, second: bool, memo: Memo) -> Array:
        if (noise.draw, second) not in memo:
            memo[noise.draw, second] = self.sampler.member_scores(noise.draw, samples, second)
        scores: Array = memo[noise.draw, second][noise.member]
        if isinstance(noise, Score):
            return scores
        shape = evaluate(noise.shape_parameters, "numpy") if noise.shape_parameters else ()
        return noise.source.laws[noise.member].from_score(scores, *shape)

    def _sums(
        self, total: RowSum, samples: slice, schemes: Sequence[Scheme], shared: Memo
    ) -> Array:
        """Schemes × rows × samples. Each sum is taken within a draw, so shared errors stay."""
        key = total, samples.start, samples.stop, *schemes
        known = self.sampler.sums if self.sampler.term.shape else shared
        if key in known:
            return np.asarray(known[key])
        width, length = samples.stop - samples.start, total.rows.shape[-1]
        rows = total.rows.reshape(math.prod(total.shape), length)
        # Sums never overlap, so their first rows tell them apart.
        _, first, back = np.unique(rows[:, :1].sum(axis=1), return_index=True, return_inverse=True)
        summands = rows[first].reshape(-1)
        sums = np.zeros((len(schemes), len(first), width))
        height = self.sampler.block_shape(width, len(schemes), len(summands))[0]
        for part in blocks(len(summands), height):
            draws = self.sampler.summands(total.args[0], summands[part]).draw
            owners, starts = np.unique(
                np.arange(part.start, part.stop) // length, return_index=True
            )
            with np.errstate(all="ignore"):
                for place, drawn in enumerate(draws(samples, schemes, shared)):
                    sums[place, owners] += np.add.reduceat(drawn, starts)
        found = np.asarray(total.weight * sums[:, back])
        if not total.shape:
            known[key] = found
        return found


class _WholeField:
    """A field over all the points that a term uses, in as few variables as those allow."""

    def __init__(self, places: list[FieldAt], engine: str) -> None:
        from symprop.methods.loadings import field_points

        points = field_points(places, engine)
        self._bases: dict[Field, Field] = {place.field: points[place][0] for place in places}
        self.rank = max(basis.rank for basis in self._bases.values())
        self._compression: Array | None = None
        count = sum(math.prod(place.shape) * place.field.output_count for place in places)
        if count < min(self.rank, _MOST_POINTS_COMPRESSED):
            every = [basis.loadings(own).reshape(-1, basis.rank) for basis, own in points.values()]
            padded = [np.pad(part, [(0, 0), (0, self.rank - part.shape[1])]) for part in every]
            finite = np.nan_to_num(np.concatenate(padded), posinf=0, neginf=0)
            self._compression, self.rank = np.linalg.qr(finite.T)[0], count

    def loadings(self, error: FieldError) -> Array:
        place = error.place
        columns = [as_column(evaluate([term], "numpy")[0], place.shape) for term in place.features]
        # A row with a missing feature has no value, whatever its error.
        loadings = self._bases[place.field].loadings(list(map(np.nan_to_num, columns)))
        own = loadings[:, error.output]
        if self._compression is None:
            return own
        return np.asarray(own @ self._compression[: own.shape[1]])


def variance_estimate(source: Source) -> Hashable:
    return "variance", source.variance_estimate or source.identity


def has_estimated_variance(source: Source) -> bool:
    """A t distribution already holds the uncertainty of its scale."""
    return source.dof < math.inf and not any(isinstance(law, StudentLaw) for law in source.laws)


def predictive(sources: Sequence[Source], kind: str = TOTAL) -> Scheme:
    """The draws behind intervals and probabilities, from the sources of one kind or of all."""
    held = frozenset(source for source in sources if kind not in (TOTAL, source.kind))
    return Scheme(held=held, student=any(map(has_estimated_variance, sources)))


def stream_key(*names: int | str) -> Array:
    digest = hashlib.blake2b(ascii(names).encode(), digest_size=8).digest()
    return np.frombuffer(digest, dtype="<u8").astype(np.uint64)
