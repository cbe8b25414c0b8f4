"""Second order within rows: the usual case, in which each row meets a source in one place."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from symprop.arrays import Array, take_rows
from symprop.core.evaluation import evaluate_blocks
from symprop.core.noise import FieldError, Noise
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.lazy import cached_property
from symprop.methods.quadratic.cumulants import counts_as_normal, cumulants
from symprop.methods.quadratic.taylor import Curvature, Taylor
from symprop.methods.variables import Variables, sums_in, variables_of


def variables_in_rows(taylor: Taylor) -> list[Variables] | None:
    """None if the term sums rows, or brings different rows together."""
    entries = [*taylor.slopes, *(entry for pair in taylor.curvatures for entry in pair)]
    found = variables_of(entries)
    return found if all(own.stay_in_rows for own in found) and not sums_in(entries) else None


def _factor_terms(variables: Variables) -> list[Term]:
    fields = [error for error in variables.errors if isinstance(error, FieldError)]
    return [term for error in fields for term in error.place.row_factor(error.output)]


def _factor(variables: Variables, values: Mapping[Term, Array], count: int) -> Array:
    """F of rows × errors × variables, or with one row for all, so that the errors are F·u."""
    if terms := _factor_terms(variables):
        columns = [np.broadcast_to(values[term], count) for term in terms]
        return np.stack(columns, axis=1).reshape(count, len(variables.errors), -1)
    return variables.factor[None, [e.member for e in variables.errors if isinstance(e, Noise)]]


class WithinRows:
    def __init__(self, taylor: Taylor, copies: list[Variables], engine: str) -> None:
        self.taylor, self.engine = taylor, engine
        places: dict[Term, tuple[int, int]] = {
            error: (number, place)
            for number, copy in enumerate(copies)
            for place, error in enumerate(copy.errors)
        }
        # The second derivatives between two copies, by the places of their errors.
        self.pairs: dict[tuple[Variables, Variables], dict[tuple[int, int], Term]] = {}
        for pair, curvature in taylor.curvatures.items():
            (a, i), (b, j) = sorted(places[entry] for entry in pair)
            block = self.pairs.setdefault((copies[a], copies[b]), {})
            block[i, j] = curvature
            if a == b:
                block[j, i] = curvature
        self.copies = list(dict.fromkeys(copy for pair in self.pairs for copy in pair))
        self.shaped = {
            a: cumulants(a.errors[0])
            for a, b in self.pairs
            if a is b and isinstance(a.errors[0], Noise) and not counts_as_normal(a.source)
        }

    def curvatures(self, linear_std: Array) -> Iterator[Curvature]:
        slopes = self.taylor.slopes
        terms = [
            *self.taylor.curvatures.values(),
            *(term for copy in self.copies for term in _factor_terms(copy)),
            *(slopes[error] for copy in self.shaped for error in copy.errors if error in slopes),
        ]
        for rows, values in evaluate_blocks(terms, self.taylor.term.shape, self.engine):
            yield _Rows(self, rows, dict(zip(terms, values, strict=True)), linear_std[rows])


class _Rows(Curvature):
    def __init__(
        self, plan: WithinRows, rows: slice, values: dict[Term, Array], linear_std: Array
    ) -> None:
        self.plan, self.rows, self.values = plan, rows, values
        count = len(linear_std)
        self.factors = {copy: _factor(copy, values, count) for copy in plan.copies}
        self.hessians: dict[tuple[Variables, Variables], Array] = {}
        self.shift, size = np.zeros(count), linear_std
        for (a, b), terms in plan.pairs.items():
            block = np.zeros((count, len(a.errors), len(b.errors)))
            for (i, j), term in terms.items():
                block[:, i, j] = values[term]
            left, right = self.factors[a], self.factors[b]
            if left[0].size == right[0].size == 1:
                whitened = left * block * right
            else:
                whitened = left.transpose(0, 2, 1) @ block @ right
            if not (a.population and b.population):  # a fit's error may be infinite, yet not matter
                whitened[~block.any(axis=(1, 2))] = 0
            self.hessians[a, b] = whitened
            size = np.fmax(size, abs(whitened).max(axis=(1, 2), initial=0))
            if a is b:
                self.shift += np.einsum("rii->r", whitened) / 2
        self.scale = np.where(size > 0, size, 1)
        for whitened in self.hessians.values():
            whitened /= self.scale[:, None, None]

    @cached_property
    def _squares(self) -> dict[Source, dict[Source, Array]]:
        squares: dict[Source, dict[Source, Array]] = {}
        for (a, b), block in self.hessians.items():
            half = np.einsum("rij,rij->r", block, block) / 2
            for left, right in [(a, b)] if a is b else [(a, b), (b, a)]:
                own = squares.setdefault(left.source, {})
                own[right.source] = own[right.source] + half if right.source in own else half
        return squares

    def between(self, left: Collection[Source], right: Collection[Source]) -> Array:
        found = np.zeros(len(self.scale))
        for source in left:
            for other, half in self._squares.get(source, {}).items():
                if other in right:
                    found += half
        return found

    def skew_and_tails(self, source: Source) -> tuple[Array | float, Array | float]:
        skew: Array | float = 0.0
        tails: Array | float = 0.0
        count, slopes = len(self.scale), self.plan.taylor.slopes
        for copy, tensors in self.plan.shaped.items():
            if copy.source == source:
                hessian = self.hessians[copy, copy].reshape(count, -1)
                third, fourth = (self._applied(tensor, hessian) for tensor in tensors)
                tails = tails + np.einsum("ri,ri->r", hessian, fourth) / 4
                for error, loadings in zip(copy.errors, self.factors[copy][0], strict=True):
                    if error in slopes:
                        skew = skew + self.values[slopes[error]] / self.scale * (third @ loadings)
        return skew, tails

    def _applied(self, tensor: Array, hessian: Array) -> Array:
        if tensor.ndim == 2:
            return np.asarray(hessian @ tensor.T)
        by_row = take_rows(tensor[..., 0, 0], self.plan.taylor.term.shape, self.rows)
        return np.asarray(hessian * by_row.reshape(-1, 1))
