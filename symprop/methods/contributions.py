"""First-order contributions to a term's uncertainty, as terms whose squares add."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import derivatives
from symprop.core.formula import functions
from symprop.core.noise import FieldError, Noise, sources_of
from symprop.core.source import Source
from symprop.core.terms import ZERO, Constant, RowSum, Term, total
from symprop.lazy import cached_property
from symprop.methods.populations import representatives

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
        self._errors: dict[Source, list[Noise | FieldError]] = {}
        sums = [entry for entry in self.slopes if isinstance(entry, RowSum)]
        self._across_rows = set(sources_of(sums)) if sums else set()
        for entry in self.slopes:
            if not isinstance(entry, RowSum):
                self._errors.setdefault(entry.source, []).append(entry)
        # For each source, its independent copies within a row, each as {member: slope}.
        self._copies: dict[Source, list[dict[int, Term]]] = {}
        for source, errors in self._errors.items():
            copies = None if source in self._across_rows else self._copies_in_row(errors)
            if copies is None:
                self._across_rows.add(source)
            else:
                self._copies[source] = copies

    def _copies_in_row(self, errors: Sequence[Noise | FieldError]) -> list[dict[int, Term]] | None:
        first = errors[0]
        if isinstance(first, Noise) and len(errors) == 1:
            return [{first.member: self.slopes[first]}]
        same = representatives(e.draw.population for e in errors if isinstance(e, Noise))
        layouts: dict[object, object] = {}
        copies: dict[object, dict[int, Term]] = {}
        for error in errors:
            if isinstance(error, Noise):
                key, member = same[error.draw.population], error.member
                layout: object = error.draw.chosen
            else:
                key, member, layout = None, error.output, error.place
            if layouts.setdefault(key, layout) is not layout:
                return None
            slopes = copies.setdefault(key, {})
            slope = self.slopes[error]
            slopes[member] = slopes[member] + slope if member in slopes else slope
        return list(copies.values())

    @cached_property
    def by_source(self) -> dict[Source, list[Term]]:
        return {source: self._of_source(source) for source in (*self._copies, *self.jacobians)}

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
        first = self._errors[source][0]
        if isinstance(first, FieldError):
            slopes = self._copies[source][0]
            rows = {output: first.place.row_factor(output) for output in slopes}
            return [
                total(slopes[out].through(functions.GATE, rows[out][column]) for out in slopes)
                for column in range(first.place.field.output_count)
            ]
        if factor is None:
            return [slope for slopes in self._copies[source] for slope in slopes.values()]
        return [
            total(slope * column[member] for member, slope in slopes.items() if column[member])
            for slopes in self._copies[source]
            for column in factor.T
        ]

    def of_member(self, source: Source, member: int) -> tuple[list[Term], bool]:
        """One member's contributions if it alone were uncertain, and whether they have a sign."""
        if source not in self._across_rows:
            found = [slopes[member] for slopes in self._copies.get(source, []) if member in slopes]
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
        return self._jacobians(self._across_rows) if self._across_rows else {}

    def _jacobians(self, sources: Container[Source]) -> dict[Source, Jacobian]:
        from symprop.methods.jacobian import jacobian

        slopes = {
            entry: slope
            for entry, slope in self.slopes.items()
            if isinstance(entry, RowSum) or entry.source in sources
        }
        by_source: dict[Source, Jacobian] = {}
        for error, parts in jacobian(slopes, self.term.shape, self.engine).items():
            by_source.setdefault(error.source, {})[error] = parts
        return by_source

    def _stds_across_rows(self, source: Source, factor: Array | None) -> list[Term]:
        from symprop.methods.loadings import loadings

        size = math.prod(self.term.shape)
        with np.errstate(all="ignore"):
            parts = loadings(self.jacobians.get(source, {}), factor, size, self.engine)
            return [self._constant(part.std()) for part in parts]

    def row_covariance(self) -> Array:
        from symprop.methods.loadings import loadings

        size = math.prod(self.term.shape)
        covariance = np.zeros((size, size))
        with np.errstate(all="ignore"):
            for source, parts in self._jacobians(self.by_source).items():
                for part in loadings(parts, source.factor, size, self.engine):
                    covariance += part.covariance()
        return covariance

    def _constant(self, flat: Array) -> Term:
        return Constant(flat.reshape(self.term.shape), self.term.node)
