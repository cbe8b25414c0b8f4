"""Which rows are one specimen, when results of separate propagations meet.

A fitted model's scatter belongs to a specimen. Specimens are matched row by row: by their `groups`
label, or else by their features. The matched rows then take the same copy of the scatter, from one
population, so the methods need know nothing of the rule.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.noise import Draw, Population
from symprop.core.rewriting import substitute
from symprop.core.source import Source
from symprop.core.terms import Constant, RowPicker, Term, upstream
from symprop.errors import FitWarning, warn

# Features this close are equal: 3*0.1 from a formula is the 0.3 of a table.
_ROUNDING = 8 * np.finfo(float).eps


class MatchedDraw(Draw):
    """A draw from a matched population. Each new meeting starts again from the `original`."""

    __slots__ = ("original",)

    def __init__(self, population: Population, chosen: Array | None, original: Draw) -> None:
        super().__init__(population, chosen)
        self.original, self.source = original, original.source

    @property
    def references(self) -> tuple[Term, ...]:
        return (self.original,)

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        picked, original = super().at_rows(args, pick), self.original.at_rows(args, pick)
        assert isinstance(picked, Draw) and isinstance(original, Draw)
        return MatchedDraw(self.population, picked.chosen, original)


def draws_in(terms: Iterable[Term]) -> list[Draw]:
    order = upstream(terms, lambda term: term.args if term.uncertain else ())
    return [term for term in order if isinstance(term, Draw)]


def unmatched(terms: Mapping[Any, Term], draws: Sequence[Draw]) -> dict[Any, Term]:
    """Undo `matched`, for terms that hold these draws."""
    return _with_draws(terms, {d: d.original for d in draws if isinstance(d, MatchedDraw)})


def matched(terms: Mapping[Any, Term], draws: Sequence[Draw]) -> dict[Any, Term]:
    """Return the terms with one error for each specimen, whichever propagation it came from."""
    by_source: dict[Source, dict[Population, list[Draw]]] = {}
    for draw in draws:
        by_source.setdefault(draw.source, {}).setdefault(draw.population, []).append(draw)
    new: dict[Term, Term] = {}
    for source, rivals in by_source.items():
        if len(rivals) > 1:
            new |= _told_apart({p: own for p, own in rivals.items() if p.constants})
            new |= _united(source, {p: own for p, own in rivals.items() if p.holds_specimens})
    return _with_draws(terms, new)


def _with_draws(terms: Mapping[Any, Term], draws: Mapping[Term, Term]) -> dict[Any, Term]:
    if not draws:
        return dict(terms)
    new = substitute(terms.values(), draws)
    return {name: new[term] for name, term in terms.items()}


def _told_apart(rivals: Mapping[Population, list[Draw]]) -> dict[Term, Term]:
    """Runs on one table are separate measurements if their models disagree on a constant."""
    values: dict[Hashable, set[tuple[float, ...]]] = {}
    for population in rivals:
        for name, value in population.constants.items():
            values.setdefault(name, set()).add(value)
    disputed = [name for name, own in values.items() if len(own) > 1]
    new: dict[Term, Term] = {}
    for population, draws in rivals.items() if disputed else ():
        marks = [Constant(population.constants.get(name, ())) for name in disputed]
        apart = replace(population, anchors=(*population.anchors, *marks), fingerprint=None)
        new |= {draw: MatchedDraw(apart, draw.chosen, draw) for draw in draws}
    return new


@dataclass(frozen=True, eq=False)
class _Table:
    """The rows of a population, as flat arrays."""

    features: dict[Hashable, Array]
    label_hashes: Array | None
    # Which copy of the scatter each row has.
    copies: Array

    @classmethod
    def of(cls, population: Population) -> _Table:
        def flat(term: Term) -> Array:
            return evaluate([term], "numpy", population.shape)[0].reshape(-1)

        hashes = (population.parts or (population,))[0].label_hashes
        return cls(
            {column: flat(term) for column, term in population.columns().items()},
            None if hashes is None else flat(hashes),
            Draw(population).copies.reshape(-1),
        )

    def contents(self) -> Hashable:
        arrays = {**self.features, None: self.label_hashes}
        return tuple((k, hash(a.tobytes())) for k, a in arrays.items() if a is not None)


def _united(source: Source, rivals: Mapping[Population, list[Draw]]) -> dict[Term, Term]:
    """Draws from one population that holds every specimen once. None if no rows match."""
    distinct: dict[Hashable, _Table] = {}
    table_of = {}
    for population in rivals if len(rivals) > 1 else ():
        table = _Table.of(population)
        key = population.shape, tuple(part.source for part in population.parts), table.contents()
        table_of[population] = distinct.setdefault(key, table)
    tables = [table for table in distinct.values() if table.copies.size]
    if len(tables) < 2:  # the methods know a whole table by its fingerprint
        return {}
    numbering = _Numbering(tables)
    if numbering.count == sum(len(numbers) for numbers in numbering.numbers.values()):
        return {}
    if numbering.is_ambiguous:
        warn(
            FitWarning,
            f"Rows with the same features share {source.label!r}, but some are repeated, so they "
            "do not pair up one to one, and are paired in their order. To say which rows are one "
            "specimen, pass groups=<column of labels> to each propagate.",
            names=(source.label,),
        )
    united = Population(source, (numbering.count,))
    layouts: dict[Hashable, Array] = {}
    new: dict[Term, Term] = {}
    for population, draws in rivals.items():
        for draw in draws if population.size and table_of[population].copies.size else ():
            chosen = np.asarray(numbering.numbers[table_of[population]][draw.copies])
            # Where draws have the very same layout, first order stays within each row.
            chosen = layouts.setdefault((chosen.shape, chosen.tobytes()), chosen)
            new[draw] = MatchedDraw(united, chosen, draw)
    return new


class _Numbering:
    """One number for each specimen. `numbers` gives it for each table and copy."""

    def __init__(self, tables: Sequence[_Table]) -> None:
        self.numbers: dict[_Table, Array] = {}
        self.count, self.is_ambiguous = 0, False
        # Joint models need not have the same features. Tables that do are numbered together.
        batches: dict[tuple[bool, frozenset[Hashable]], list[_Table]] = {}
        for table in sorted(tables, key=lambda t: (t.label_hashes is None, -len(t.features))):
            kind = table.label_hashes is not None, frozenset(table.features)
            batches.setdefault(kind, []).append(table)
        if labelled := [table for table in tables if table.label_hashes is not None]:
            hashes = np.concatenate([table.label_hashes for table in labelled])
            self._assign(labelled, np.unique(hashes, return_inverse=True)[1])
        done: list[list[_Table]] = []
        for (is_labelled, _), batch in batches.items():
            if not is_labelled:
                self._by_features(batch, done)
            done.append(batch)

    def _by_features(self, batch: Sequence[_Table], earlier: Sequence[Sequence[_Table]]) -> None:
        import pandas

        owners = np.repeat(np.arange(len(batch)), [len(table.copies) for table in batch])
        rows = pandas.DataFrame({"key": _row_keys(batch, batch[0].features), "table": owners})
        rows["repeat"] = rows.groupby(["key", "table"]).cumcount()
        shared = rows.key[(rows.repeat == 0)].loc[lambda keys: keys.duplicated()]
        self.is_ambiguous |= bool(rows.key[rows.repeat > 0].isin(shared).any())
        local = rows.groupby(["key", "repeat"]).ngroup().to_numpy()
        found = np.full(local.max() + 1, -1)
        for others in earlier:
            if common := [name for name in batch[0].features if name in others[0].features]:
                keys = _row_keys([*batch, *others], common)
                known = np.concatenate([self.numbers[table][table.copies] for table in others])
                left = pandas.DataFrame({"key": keys[: len(local)], "local": local})
                right = pandas.DataFrame({"key": keys[len(local) :], "known": known})
                pairs = self._paired(left[found[local] < 0], right[~np.isin(known, found)])
                found[pairs.local] = pairs.known
        found[found < 0] = self.count + np.arange(np.count_nonzero(found < 0))
        self._assign(batch, found[local])

    def _paired(self, left: Any, right: Any) -> Any:
        """Pair specimens with equal keys, in their order, each at most once."""
        left, right = (
            side.drop_duplicates().assign(repeat=lambda rows: rows.groupby("key").cumcount())
            for side in (left[left.key.isin(right.key)], right[right.key.isin(left.key)])
        )
        pairs = left.merge(right, on=["key", "repeat"])
        self.is_ambiguous |= any(map(np.any, (left.repeat, right.repeat, pairs.known.duplicated())))
        return pairs.drop_duplicates("known")

    def _assign(self, tables: Sequence[_Table], numbers: Array) -> None:
        ends = np.cumsum([len(table.copies) for table in tables])
        for table, own in zip(tables, np.split(numbers, ends[:-1]), strict=True):
            self.numbers[table] = np.zeros(table.copies.max() + 1, dtype=np.intp)
            self.numbers[table][table.copies] = own
        self.count = max(self.count, int(numbers.max()) + 1)


def _row_keys(tables: Sequence[_Table], columns: Iterable[Hashable]) -> Array:
    """A number for each row of the tables, equal where these features are equal."""
    keys = np.zeros(sum(len(table.copies) for table in tables), dtype=np.int64)
    for column in columns:
        values = np.concatenate([table.features[column] for table in tables])
        distinct, positions = np.unique(values, return_inverse=True)
        with np.errstate(all="ignore"):
            is_close = np.diff(distinct) < _ROUNDING * abs(distinct[1:])
        levels = np.concatenate([[0], np.cumsum(~is_close)])
        keys = np.unique(keys * len(distinct) + levels[positions], return_inverse=True)[1]
    return keys
