"""First-order contributions to a term's uncertainty, as terms whose squares add."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from operator import iadd
from typing import TYPE_CHECKING

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.noise import Noise, sources_of
from symprop.core.source import Source
from symprop.core.terms import ZERO, Constant, RowSum, Term, total
from symprop.lazy import cached_property
from symprop.methods.variables import Variables, is_estimated_by_copy, sums_in, variables_of

if TYPE_CHECKING:  # scipy.sparse is slow to import, and most models never need it
    from symprop.methods.jacobian import Jacobian


class Contributions:
    """Splits a term's first-order error by source.

    Usually each row meets one copy of a source, and its contributions are plain formulas that
    the kernels fuse. Sums and differences of rows go through the Jacobian instead.
    """

    def __init__(self, term: Term, engine: str) -> None:
        self.term, self.engine = term, engine
        self.slopes = derivatives(term)
        self._in_rows, self._across_rows = _by_reach(self.slopes)

    @cached_property
    def by_source(self) -> dict[Source, list[Term]]:
        return {source: self._of_source(source) for source in (*self._in_rows, *self.jacobians)}

    def _of_source(self, source: Source) -> list[Term]:
        parts = self._components(source, source.factor)
        if source.undetermined is not None:
            reach = total(abs(part) for part in self._components(source, source.undetermined))
            size = total(abs(part) for part in self._components(source, np.eye(len(source.laws))))
            parts.append(reach.through(functions.UNDETERMINED, size))
        return parts

    def _components(self, source: Source, factor: Array | None) -> list[Term]:
        if source in self._across_rows:
            return self._stds_across_rows(source, factor)
        sets = self._in_rows[source]
        return [part for own in sets for part in own.loadings(self.slopes, factor).values()]

    @cached_property
    def _by_member(self) -> dict[Source, list[dict[int, Term]]]:
        return {
            source: [own.loadings(self.slopes, None) for own in sets]
            for source, sets in self._in_rows.items()
        }

    def of_member(self, source: Source, member: int) -> tuple[list[Term], bool]:
        """One member's contributions if it alone were uncertain, and whether they have a sign."""
        if source not in self._across_rows:
            copies = self._by_member.get(source, [])
            found = [slopes[member] for slopes in copies if member in slopes]
            return found or [ZERO], len(found) <= 1
        own = {
            error: parts
            for error, parts in self.jacobians.get(source, {}).items()
            if isinstance(error, Noise) and error.member == member
        }
        found_blocks = [block for parts in own.values() for block in parts]
        populations = {error.draw.population for error in own if isinstance(error, Noise)}
        if len(populations) == 1 and populations.pop().size == 1:
            signed = sum(block.written_out().toarray()[:, 0] for block in found_blocks)
            return [self._constant(np.asarray(signed))], True
        alone = np.eye(len(source.laws))[:, [member]]
        return self._stds_across_rows(source, alone), False

    @cached_property
    def jacobians(self) -> dict[Source, Jacobian]:
        """Of the sources that need one."""
        if not self._across_rows:
            return {}
        return _jacobians(self.slopes, self._across_rows, self.term.shape, self.engine)

    def _stds_across_rows(self, source: Source, factor: Array | None) -> list[Term]:
        from symprop.methods.loadings import loadings

        size = math.prod(self.term.shape)
        with np.errstate(all="ignore"):
            parts = loadings(self.jacobians.get(source, {}), factor, size, self.engine)
            return [self._constant(part.std()) for part in parts]

    def has_own_estimates(self, source: Source) -> bool:
        """Whether a row meets several sets of readings, each with its own variance estimate."""
        if not is_estimated_by_copy(source):
            return False
        if source not in self._across_rows:
            return len(self.by_source[source]) > 1
        jacobian = self.jacobians.get(source, {})
        populations = {error.draw.population for error in jacobian if isinstance(error, Noise)}
        is_narrow = all(block.is_narrow() for own in jacobian.values() for block in own)
        return len(populations) == 1 and populations.pop().size > 1 and is_narrow

    def fourth_powers(self, source: Source, scale: Term) -> Term:
        """For such a source, the sum over its copies of (contribution/scale)⁴."""
        if source not in self._across_rows:
            return total((part / scale) ** 4 for part in self.by_source[source])
        every = [block for own in self.jacobians[source].values() for block in own]
        first, *others = (block.written_out() for block in every)
        scales = evaluate([scale], self.engine, self.term.shape)[0].reshape(-1, 1)
        return self._constant(sum(others, first).multiply(1 / scales).power(4).sum(axis=1))

    def covariances(self) -> Iterator[tuple[Source, Array]]:
        """Each source's part of the covariance of every flat element with every other."""
        from symprop.methods.loadings import loadings

        every = _jacobians(self.slopes, self.by_source, self.term.shape, self.engine)
        for source, parts in every.items():
            with np.errstate(all="ignore"):
                found = loadings(parts, source.factor, math.prod(self.term.shape), self.engine)
                matrix = reduce(iadd, (part.covariance() for part in found))
            yield source, matrix

    def _constant(self, flat: Array) -> Term:
        return Constant(flat.reshape(self.term.shape), self.term.node)


def covariance(a: Term, b: Term, engine: str) -> dict[Source, Term]:
    """The first-order covariance of two terms, row by row, from each source that they share."""
    of_a, of_b = derivatives(a), derivatives(b)
    in_rows, across_rows = _by_reach({**of_a, **of_b})
    found: dict[Source, Term] = {}
    for source, sets in in_rows.items():
        products = []
        for own in sets:
            if not (of_a.keys().isdisjoint(own.errors) or of_b.keys().isdisjoint(own.errors)):
                left, right = (own.loadings(slopes, source.factor) for slopes in (of_a, of_b))
                products += [left[column] * right[column] for column in left if column in right]
        if products:
            found[source] = total(products)
    if across_rows:
        shape = Term((a, b)).shape
        first, second = (_jacobians(own, across_rows, shape, engine) for own in (of_a, of_b))
        for source in (source for source in first if source in second):
            with np.errstate(all="ignore"):
                both = _product(first[source], second[source], source, math.prod(shape), engine)
            found[source] = Constant(both.reshape(shape))
    return found


def _product(a: Jacobian, b: Jacobian, source: Source, size: int, engine: str) -> Array:
    """Of each element's loadings. At unit length, sum and difference have the squares 2 ± 2·a·b."""
    from symprop.methods.loadings import loadings

    def length(*parts: tuple[Jacobian, Array | float]) -> Array:
        summed: Jacobian = {}
        for own, divisor in parts:
            for error, blocks in own.items():
                scaled = (replace(block, weights=block.weights / divisor) for block in blocks)
                summed.setdefault(error, []).extend(scaled)
        return np.asarray(
            np.hypot.reduce([own.std() for own in loadings(summed, source.factor, size, engine)])
        )

    of_a, of_b = length((a, 1)), length((b, 1))
    together, apart = (length((a, of_a), (b, sign * of_b)) ** 2 for sign in (1, -1))
    return np.where((of_a == 0) | (of_b == 0), 0, (together - apart) / 4 * of_a * of_b)


def _by_reach(entries: Collection[Entry]) -> tuple[dict[Source, list[Variables]], set[Source]]:
    """The variables of sources that each row meets in one place, and the other sources."""
    sums, every = sums_in(entries), variables_of(entries)
    across_rows = set(sources_of(sums)) if sums else set()
    across_rows.update(own.source for own in every if not own.stay_in_rows)
    in_rows: dict[Source, list[Variables]] = {}
    for own in every:
        if own.source not in across_rows:
            in_rows.setdefault(own.source, []).append(own)
    return in_rows, across_rows


def _jacobians(
    slopes: Mapping[Entry, Term], sources: Container[Source], shape: Shape, engine: str
) -> dict[Source, Jacobian]:
    from symprop.methods.jacobian import jacobian

    wanted = {
        e: slope for e, slope in slopes.items() if isinstance(e, RowSum) or e.source in sources
    }
    by_source: dict[Source, Jacobian] = {}
    for error, parts in jacobian(wanted, shape, engine).items():
        by_source.setdefault(error.source, {})[error] = parts
    return by_source
