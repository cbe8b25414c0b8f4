"""What each partition contributes to a sum over all rows, in a form that adds up.

To first order, a sum has one slope for each error. Errors that all rows share add their slopes,
and a fit's field adds its loadings. For an error that each row has to itself, only the products
of slopes matter, and a triangular factor keeps those.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas
from scipy import linalg

from symprop.arrays import Array
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, Noise, Population
from symprop.core.terms import ZERO, RowSum, Term
from symprop.errors import FitWarning, SympropError, warn
from symprop.joint.matching import draws_in, unmatched
from symprop.methods.loadings import field_points
from symprop.methods.populations import row_hashes
from symprop.methods.variables import entries_of, variables_of
from symprop.nodes.data import Data
from symprop.nodes.labels import Labels
from symprop.results.result import Result

T = TypeVar("T")
# Between partitions, repeated rows are sought among this many with the lowest hashes.
_SAMPLE = 50_000
_CHECKED_ROWS = 256
_WRAP = 2**64


class Summand(NamedTuple):
    """A node, in the rows where the column `mask` is true."""

    node: str
    mask: str | None

    def kept(self, rows: Any) -> Any:
        """An index into a partition's rows."""
        if self.mask is None:
            return slice(None)
        return rows[self.mask].to_numpy(dtype=bool, na_value=False)


def apart(result: Result) -> Mapping[str, Term]:
    """Return its terms without the matching of specimens, which would differ by partition."""
    return unmatched(result._terms, draws_in(result._terms.values()))


def _identity(population: Population) -> Hashable:
    """By label, or by the anchors' terms: other columns may be equal in one partition only."""
    if population.labels is not None and population.holds_specimens:
        return "labelled"
    return population.anchors, population.labels is None


def keys_of(terms: Mapping[str, Term]) -> dict[Entry | Population, Hashable]:
    """Names for errors and their populations that are the same in every partition."""
    keys: dict[Entry | Population, Hashable] = {}
    counts: Counter[Hashable] = Counter()

    def numbered(*kind: Hashable) -> Hashable:
        counts[kind] += 1
        return *kind, counts[kind]

    entries = entries_of(terms.values())
    for entry in entries:
        if isinstance(entry, RowSum):
            keys[entry] = numbered("sum")
        elif isinstance(entry, FieldError):
            keys[entry] = numbered("field", entry.source.identity, bool(entry.shape))
        else:
            keys[entry] = numbered("noise", entry.source.identity, entry.member, bool(entry.shape))
    by_row = [entry for entry in entries if isinstance(entry, Noise) and entry.shape]
    for own in variables_of(by_row, _identity):
        key = numbered("population", own.source.identity)
        keys |= {error.draw.population: key for error in own.errors if isinstance(error, Noise)}
    return keys


class Spread(NamedTuple):
    """The range and root mean square of an input's value or uncertainty, which budgets print."""

    low: float
    high: float
    length: float
    rows: int

    @classmethod
    def of(cls, values: Array, rows: int) -> Spread:
        """A scalar stands for all the rows."""
        present = values[np.isfinite(values)]
        repeats = 1 if values.ndim else rows
        length = _length(present.reshape(-1)) * math.sqrt(repeats)
        low, high = present.min(initial=np.inf), present.max(initial=-np.inf)
        return cls(low, high, length, present.size * repeats)

    def joined(self, other: Spread) -> Spread:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Spread(low, high, math.hypot(self.length, other.length), self.rows + other.rows)


@dataclass(frozen=True)
class Pool:
    """The slopes on a population's copies, with a column for each summand and member."""

    # A factor of their products. For copies with labels, a frame of their sums by label.
    slopes: Any
    # Checksums, whatever the rows' order: of the rows, and of each summand's slopes.
    checksums: tuple[int, ...]
    # Row hashes, if equal rows call for a warning.
    sample: Array
    repeats: bool

    def joined(self, other: Pool) -> Pool:
        if isinstance(self.slopes, pandas.DataFrame):
            both = pandas.concat([self.slopes, other.slopes])
            slopes = both.groupby(level=0, sort=False).sum()
        else:
            slopes = _factor(np.vstack([self.slopes, other.slopes]))
        sums = tuple((a + b) % _WRAP for a, b in zip(self.checksums, other.checksums, strict=True))
        sample, repeats = _lowest(np.concatenate([self.sample, other.sample]))
        return Pool(slopes, sums, sample, repeats or self.repeats or other.repeats)

    @property
    def factor(self) -> Array:
        return _factor(np.asarray(self.slopes))


def _factor(slopes: Array) -> Array:
    return np.asarray(np.linalg.qr(slopes, mode="r"))


def _lowest(hashes: Array) -> tuple[Array, bool]:
    ascending = np.sort(hashes)
    return ascending[:_SAMPLE].copy(), bool((ascending[1:] == ascending[:-1]).any())


@dataclass(frozen=True)
class Tally:
    """`value` is NaN if any row is bad."""

    rows: int
    value: float
    # For each shared error its slope, and for each field's error its loadings.
    shared: dict[Hashable, Any]
    pools: dict[Hashable, Pool]
    # For each noise, its centre and deviation.
    spreads: dict[tuple[Hashable, int], Spread]
    # Some of the rows that are summed, evenly spread, for the linearity check.
    sample: Any

    def joined(self, other: Tally) -> Tally:
        with np.errstate(all="ignore"):
            return Tally(
                self.rows + other.rows,
                self.value + other.value,
                _by_key(operator.add, self.shared, other.shared),
                _by_key(Pool.joined, self.pools, other.pools),
                _by_key(Spread.joined, self.spreads, other.spreads),
                self._joined_sample(other),
            )

    def _joined_sample(self, other: Tally) -> Any:
        """Each side keeps its share of the rows."""
        both = [self, other]
        weights = np.concatenate(
            [np.full(len(t.sample), t.rows / max(len(t.sample), 1)) for t in both]
        )
        chosen = np.searchsorted(weights.cumsum(), _evenly(self.rows + other.rows))
        return pandas.concat([self.sample, other.sample]).iloc[chosen]


def _evenly(rows: int) -> Array:
    """The middles of equal runs of the rows."""
    count = min(rows, _CHECKED_ROWS)
    return (np.arange(count) + 0.5) * (rows / max(count, 1))


def require_same_errors(a: Iterable[Hashable], b: Iterable[Hashable]) -> None:
    """Joint models pair up by the values of their features, so partitions may disagree."""
    if set(a) != set(b):
        raise SympropError(
            "Models with joint errors get different features in some rows of the Dask frame, so "
            "their sum cannot be taken partition by partition. Pass groups=<column> to say which "
            "rows are one specimen, or propagate the rows in memory: frame.compute()."
        )


def _by_key(combine: Callable[[T, T], T], a: dict[Any, T], b: dict[Any, T]) -> dict[Any, T]:
    require_same_errors(a, b)
    return {key: combine(a[key], b[key]) for key in a}


class Tallying:
    """The question for the last of some summands. The earlier ones share its rows' own errors."""

    def __init__(self, summands: Sequence[Summand], groups: Any) -> None:
        self.summands, self.groups = summands, groups

    def __call__(self, result: Result, rows: Any) -> Tally:
        terms, engine = apart(result), result._method.engine
        keys, last = keys_of(terms), _Slopes(terms, engine, rows, self.summands[-1])
        # Variances row by row are no part of a sum. They serve the check, or explain a bad row.
        if result._method.check or math.isnan(last.value):
            result[self.summands[-1].node]
        shared: dict[Hashable, Any] = {}
        spreads: dict[tuple[Hashable, int], Spread] = {}
        populations: dict[Hashable, Population] = {}
        for entry, slope in last.slopes.items():
            if isinstance(entry, Noise):
                for place, term in enumerate((entry.centre, entry.deviation)):
                    values = evaluate([term], engine)[0]
                    values = values[last.kept] if values.ndim else values
                    spreads[keys[entry], place] = Spread.of(values, last.count)
            if not entry.shape:
                shared[keys[entry]] = slope.sum()
            elif isinstance(entry, FieldError):
                shared[keys[entry]] = _projected(entry, slope, engine)
            elif isinstance(entry, Noise):
                populations[keys[entry.draw.population]] = entry.draw.population
        _warn_of_lost_matches(result._terms[self.summands[-1].node], populations.values())
        every = [*(_Slopes(terms, engine, rows, summand) for summand in self.summands[:-1]), last]
        hashes: dict[tuple[Term, ...], Array] = {}
        pools = {}
        for key, population in populations.items():
            if population.anchors not in hashes:
                hashes[population.anchors] = row_hashes(population)
            slopes = [own.on_members(population, key, keys) for own in every]
            pools[key] = self._pool(population, slopes, hashes[population.anchors], last.kept, rows)
        checked = _evenly(last.count).astype(int)
        sample = rows.iloc[
            checked if isinstance(last.kept, slice) else np.flatnonzero(last.kept)[checked]
        ]
        return Tally(last.count, last.value, shared, pools, spreads, sample)

    def _pool(
        self, population: Population, slopes: list[list[Array]], hashes: Array, kept: Any, rows: Any
    ) -> Pool:
        """`slopes` are summands × members × rows."""
        is_watched = population.warn_of_repeats and population.anchors
        sample, repeats = _lowest(hashes[kept] if is_watched else hashes[:0])
        if repeats:  # rows that lack a feature do not count
            anchors = evaluate(population.anchors, "numpy", population.shape)
            complete = np.asarray(~np.isnan(anchors).any(axis=0))
            sample, repeats = _lowest(hashes[kept][complete[kept]])
        columns = [column for members in slopes for column in members]
        if population.labels is not None:
            table = pandas.DataFrame(dict(enumerate(columns)))
            labels = Labels.read(self.groups, "groups", Data(rows, copy=False))
            pooled = table.groupby(labels.hashes.value, sort=False).sum()
        elif len(columns) == 1:
            pooled = np.array([[_length(columns[0])]])
        else:
            pooled = _factor(np.array(columns).T)
        odd = hashes | np.uint64(1)
        sums = [
            sum(int(np.einsum("i,i", own.view(np.uint64), odd)) for own in members)
            for members in slopes
        ]
        return Pool(pooled, (int(hashes.sum()), *(own % _WRAP for own in sums)), sample, repeats)


def _length(values: Array) -> float:
    """BLAS's norm cannot overflow, but takes several times as long."""
    with np.errstate(all="ignore"):
        length = math.sqrt(np.einsum("i,i", values, values))
    return length if 1e-140 < length < 1e140 else float(linalg.norm(values))


def _warn_of_lost_matches(term: Term, pooled: Iterable[Population]) -> None:
    """Warn where two uses of one model have specimens in common, which the pools keep apart."""
    uses = Counter(population.source for population in pooled if population.holds_specimens)
    if twice := [source for source, count in uses.items() if count > 1]:
        found = Counter(own.source for own in variables_of(entries_of([term])))
        for source in [source for source in twice if found[source] < uses[source]]:
            warn(
                FitWarning,
                f"{source.label!r} enters twice, at some equal features, but a sum over a Dask "
                "frame takes the two as independent. Pass groups=<column>, or sum in memory.",
                names=(source.label,),
            )


class _Slopes:
    """A summand's total, and each row's slopes, which are zero in rows that are left out."""

    def __init__(self, terms: Mapping[str, Term], engine: str, rows: Any, summand: Summand) -> None:
        term = terms[summand.node]
        slopes = dict.fromkeys(entries_of([term]), ZERO) | derivatives(term)
        evaluated = evaluate([term, *slopes.values()], engine, (len(rows),))
        value, *found = evaluated
        self.kept, self._size = summand.kept(rows), len(rows)
        if summand.mask is not None:
            value, found = value[self.kept], [np.where(self.kept, slope, 0) for slope in found]
        self.count = len(value)
        with np.errstate(all="ignore"):
            self.value = float(value.sum())
        if not (evaluated.known_finite or all(np.isfinite(own).all() for own in (value, *found))):
            self.value, found = math.nan, [np.zeros(len(rows))] * len(found)
        self.slopes = dict(zip(slopes, found, strict=True))

    def on_members(self, population: Population, key: Hashable, keys: Any) -> list[Array]:
        """Each row's slope on each member of the population that `keys` calls `key`."""
        found: dict[int, Array] = {}
        for entry, slope in self.slopes.items():
            if isinstance(entry, Noise) and entry.shape and keys[entry.draw.population] == key:
                found[entry.member] = (
                    found[entry.member] + slope if entry.member in found else slope
                )
        members = range(len(population.source.laws))
        return [found[member] if member in found else np.zeros(self._size) for member in members]


def _projected(error: FieldError, slope: Array, engine: str) -> Array:
    columns = field_points([error.place], engine)[error.place][1]
    if (field := error.place.field.fixed_basis()) is None:
        raise SympropError(
            f"{error.source.label!r} has no finite set of errors that all rows share, so it cannot "
            "be summed partition by partition. Propagate the rows in memory: frame.compute()."
        )
    used = slope != 0
    if not used.any():
        return np.zeros(field.rank)
    if not used.all():
        slope, columns = slope[used], [column[used] for column in columns]
    with np.errstate(all="ignore"):
        return field.weighted_sum(columns, slope, error.output)
