"""Second order across rows: sums, differences of rows, and the covariance between rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symprop.arrays import Array, Shape
from symprop.core.chain_rule import Entry
from symprop.core.evaluation import evaluate
from symprop.core.noise import Field, FieldAt, FieldError, Noise, error_terms, sources_of
from symprop.core.source import Source
from symprop.core.terms import ONE, RowSum, flat_positions
from symprop.methods.jacobian import jacobian
from symprop.methods.loadings import field_points, unit_rows
from symprop.methods.quadratic import forms
from symprop.methods.quadratic.cumulants import counts_as_normal, cumulants, varying_shape
from symprop.methods.quadratic.forms import Form, Piece, dot
from symprop.methods.quadratic.taylor import Curvature, Taylor, require_room
from symprop.methods.variables import Variables, variables_of

# A longer form is not written out in its products, unless there are too many of those.
_SHORT = 4
_MOST_PRODUCTS = 100


class Span(NamedTuple):
    """The variables of one population, or of one fit: `rank` for each of its copies."""

    variables: Variables
    start: int
    copies: int
    rank: int

    @property
    def source(self) -> Source:
        return self.variables.source

    @property
    def stop(self) -> int:
        return self.start + self.copies * self.rank


class Forms:
    """All variables in one numbered list, and every error as a linear form in them."""

    def __init__(self, errors: list[Noise | FieldError], engine: str) -> None:
        self.engine = engine
        self.points: dict[FieldAt, tuple[Field, list[Array]]] = {}
        self.spans: list[Span] = []
        self.span_of: dict[Noise | FieldError, Span] = {}
        self.width = 0
        for own in variables_of(errors):
            if own.population:
                copies, rank = own.population.size, own.rank
            else:
                places = dict.fromkeys(e.place for e in own.errors if isinstance(e, FieldError))
                self.points |= field_points(list(places), engine)
                copies, rank = 1, max(self.points[place][0].rank for place in places)
            self.spans.append(span := Span(own, self.width, copies, rank))
            self.span_of |= dict.fromkeys(own.errors, span)
            self.width = span.stop
        self._matrices: dict[Entry, Any] = {}

    def form(self, entry: Entry, shape: Shape) -> Form:
        if entry not in self._matrices:
            matrix = sparse.csr_array((math.prod(entry.shape), self.width))
            for error, blocks in jacobian({entry: ONE}, entry.shape, self.engine).items():
                for block in blocks:
                    part = sparse.csr_array(self._loadings(error, block.written_out()))
                    start = self.span_of[error].start
                    layout = part.data, part.indices.astype(np.int64) + start, part.indptr
                    matrix = matrix + sparse.csr_array(layout, shape=matrix.shape)
            self._matrices[entry] = matrix
        return Form(self._matrices[entry], _elements(entry.shape, shape))

    def _loadings(self, error: Noise | FieldError, weights: Any) -> Any:
        if isinstance(error, Noise):
            row = sparse.csr_array(self.span_of[error].variables.factor[[error.member]])
            require_room(weights.nnz * row.nnz)
            return sparse.kron(weights, row, "csr")
        field, columns = self.points[error.place]
        require_room(weights.shape[0] * field.rank)
        unit = sparse.csr_array(np.eye(field.output_count)[[error.output]])
        return field.project(columns, sparse.kron(weights, unit, "csr"))

    def mask(self, sources: Collection[Source]) -> Array:
        marks = [span.source in sources for span in self.spans]
        return np.repeat(marks, [span.stop - span.start for span in self.spans])


def _elements(own: Shape, shape: Shape) -> Array:
    return np.broadcast_to(flat_positions(own), shape).reshape(-1)


def hessian(taylor: Taylor, variables: Forms, sums: RowSum | None = None) -> list[Piece]:
    """Of each element of a term, or of each of the `sums` of those elements."""
    shape = taylor.term.shape
    size = math.prod(shape)
    require_room(size * len(taylor.curvatures))
    terms = [*taylor.curvatures.values(), *(taylor.slopes[entry] for entry in taylor.inner)]
    values = (value.reshape(-1) for value in evaluate(terms, variables.engine, shape))
    form = cache(lambda entry: variables.form(entry, shape))
    pieces = []
    for a, b in taylor.curvatures:
        weights = next(values)
        pieces += [Piece(weights, form(x), form(y)) for x, y in dict.fromkeys([(a, b), (b, a)])]
    for entry, inner in taylor.inner.items():
        slope, elements = next(values), _elements(entry.shape, shape)
        pieces += [piece.at(elements, slope) for piece in hessian(inner, variables, entry)]
    if sums is None:
        return _tidied(pieces, np.arange(size), size, summing=False)
    count = math.prod(sums.shape)
    owners = np.repeat(np.arange(count), sums.rows.shape[-1])
    pieces = [piece.at(sums.rows.reshape(-1), sums.weight) for piece in pieces]
    return _tidied(pieces, owners, count, summing=True)


def _tidied(pieces: list[Piece], owners: Array, count: int, summing: bool) -> list[Piece]:
    """Pieces with one element for each owner, and all short products merged into one."""
    ones, kept, short = np.ones(count), [], []
    for piece in pieces:
        left, right = piece.left, piece.right
        if right is None:
            found = forms.summed(left, owners, count, piece.weights) if summing else None
            kept.append(Piece(ones, found) if found else piece)
        elif max(left.lengths.max(initial=0), right.lengths.max(initial=0)) <= _SHORT or (
            len(kept) >= _MOST_PRODUCTS
        ):
            short.append(piece)
        elif not summing:
            kept.append(piece)
        elif common := _common(left, count):
            kept.append(Piece(ones, common, forms.summed(right, owners, count, piece.weights)))
        elif common := _common(right, count):
            kept.append(Piece(ones, forms.summed(left, owners, count, piece.weights), common))
        else:
            short.append(piece)
    if short:
        weights = np.concatenate([piece.weights for piece in short])
        left = _stacked([piece.left for piece in short])
        right = _stacked([piece.right for piece in short if piece.right])
        merged = forms.written_out(np.tile(owners, len(short)), count, weights, left, right)
        kept.append(Piece(ones, merged))
    return kept


def _common(form: Form, count: int) -> Form | None:
    """The form that all elements of each sum share, if they do."""
    rows = form.rows.reshape(count, -1)
    return Form(form.matrix, rows[:, 0]) if (rows == rows[:, :1]).all() else None


def _stacked(parts: list[Form]) -> Form:
    matrices = {id(part.matrix): part.matrix for part in parts}
    heights = itertools.accumulate((matrix.shape[0] for matrix in matrices.values()), initial=0)
    starts = dict(zip(matrices, heights, strict=False))
    rows = np.concatenate([part.rows + starts[id(part.matrix)] for part in parts])
    return Form(sparse.vstack(list(matrices.values()), "csr"), rows)


def _unit_rows(form: Form) -> tuple[Array, Form]:
    """Each element's largest coefficient, and the form divided by that."""
    largest, matrix = unit_rows(form.matrix.copy())
    return largest[form.rows], Form(matrix, form.rows)


class AcrossRows(Curvature):
    """With `every_pair`, variances become covariances between all rows."""

    def __init__(
        self, taylor: Taylor, engine: str, linear_std: Array, every_pair: bool = False
    ) -> None:
        self.taylor, self.rows = taylor, slice(0, len(linear_std))
        self.variables = Forms(error_terms([taylor.term]), engine)
        self.second = np.arange(len(linear_std))
        self.first = self.second[:, None] if every_pair else self.second
        scaled, pieces, size = cache(_unit_rows), [], linear_std
        for piece in hessian(taylor, self.variables):
            outer, left = scaled(piece.left)
            inner, right = scaled(piece.right) if piece.right else (1.0, None)
            pieces.append(Piece(piece.weights * outer * inner, left, right))
            size = np.fmax(size, abs(pieces[-1].weights))
        self.scale = np.where(size > 0, size, 1)
        self.pieces = [replace(piece, weights=piece.weights / self.scale) for piece in pieces]
        traces = (piece.weights * self._trace(piece) / 2 for piece in pieces)
        self.shift = sum(traces, np.zeros(len(size)))

    def _pairs(self, table: Form) -> tuple[Array, Array]:
        return np.divmod(table.matrix.indices.astype(np.int64), self.variables.width)

    def _trace(self, piece: Piece) -> Array:
        if piece.right:
            return dot(piece.left, piece.right)
        diagonal = piece.left.only(np.equal(*self._pairs(piece.left)))
        return np.asarray(diagonal.matrix.sum(axis=1)[diagonal.rows])

    def between(self, left: Collection[Source], right: Collection[Source]) -> Array:
        masks = self.variables.mask(left), self.variables.mask(right)
        masked = cache(lambda form, side: form.only(masks[side][form.matrix.indices]))
        pieces = []
        for piece in self.pieces:
            if piece.right:
                piece = Piece(piece.weights, masked(piece.left, 0), masked(piece.right, 1))
            else:
                firsts, seconds = self._pairs(piece.left)
                piece = Piece(piece.weights, piece.left.only(masks[0][firsts] & masks[1][seconds]))
            if piece.left.matrix.nnz and (not piece.right or piece.right.matrix.nnz):
                pieces.append(piece)
        # Covariances between all rows are too large to keep for reuse.
        product = cache(self._dot) if self.first.ndim == 1 else self._dot
        found = np.zeros(np.broadcast_shapes(self.first.shape, self.second.shape))
        for a, b in itertools.combinations_with_replacement(
            sorted(pieces, key=lambda piece: piece.right is not None), 2
        ):
            if a.right and b.right:
                inner = product(a.left, b.left) * product(a.right, b.right)
            elif b.right:
                sides = b.left.at(self.second), b.right.at(self.second)
                inner = forms.against_product(a.left.at(self.first), *sides)
            else:
                inner = product(a.left, b.left)
            inner = a.weights[self.first] * b.weights * inner
            found += inner if a is b else inner + inner.T
        return found / 2

    def _dot(self, a: Form, b: Form) -> Array:
        return dot(a.at(self.first), b.at(self.second))

    def skew_and_tails(self, source: Source) -> tuple[Array | float, Array | float]:
        skew: Any = 0.0
        tails: Any = 0.0
        for span in self.variables.spans:
            if span.source != source or counts_as_normal(source):
                continue
            blocks = [(piece.weights, self._own_block(piece, span)) for piece in self.pieces]
            blocks = [(weights, form) for weights, form in blocks if form.matrix.count_nonzero()]
            if not blocks:
                continue
            third, fourth = self._cumulants(span)
            slopes = list(self._slopes(span))
            for weights, block in blocks:
                outer, by_third, by_fourth = weights[self.first], *map(block.times, (third, fourth))
                for slope, form in slopes:
                    inner = outer * slope * self._dot(by_third, form)
                    skew = skew + (inner + inner.T) / 2
                for other, form in blocks:
                    tails = tails + outer * other * self._dot(by_fourth, form) / 4
        return skew, tails

    def _within(self, form: Form, span: Span) -> Form:
        return Form(form.matrix[:, span.start : span.stop], form.rows)

    def _slopes(self, span: Span) -> Iterator[tuple[Array, Form]]:
        shape = self.taylor.term.shape
        for entry, slope in self.taylor.slopes.items():
            if span.source in sources_of([entry]):
                weights = evaluate([slope], self.variables.engine, shape)[0].reshape(-1)
                largest, form = _unit_rows(self._within(self.variables.form(entry, shape), span))
                yield weights * largest / self.scale, form

    def _own_block(self, piece: Piece, span: Span) -> Form:
        """The part of the Hessian within each copy, with a column for each copy and pair."""
        rank = span.rank
        if piece.right:
            each, same, every = sparse.eye_array(span.copies), np.eye(rank), np.ones((1, rank))
            left, right = (self._within(form, span) for form in (piece.left, piece.right))
            return forms.elementwise(
                left.times(sparse.kron(each, np.kron(same, every), "csr")),
                right.times(sparse.kron(each, np.kron(every, same), "csr")),
            )
        firsts, seconds = (index - span.start for index in self._pairs(piece.left))
        inside = (firsts >= 0) & (firsts < span.copies * rank) & (firsts // rank == seconds // rank)
        matrix = piece.left.only(inside).matrix
        layout = matrix.data, (firsts * rank + seconds % rank)[inside], matrix.indptr
        shape = matrix.shape[0], span.copies * rank**2
        return Form(sparse.csr_array(layout, shape=shape), piece.left.rows)

    def _cumulants(self, span: Span) -> list[Any]:
        """Block-diagonal matrices, which take a Hessian's own blocks from the left."""
        by_copy = np.zeros((2, span.copies))
        for noise, own in self.variables.span_of.items():
            if own is span and isinstance(noise, Noise):
                tensors = cumulants(noise)
                if len(span.source.laws) > 1:
                    continue
                for figures, tensor in zip(by_copy, tensors, strict=True):
                    copies, values = np.broadcast_arrays(noise.draw.copies, tensor[..., 0, 0])
                    figures[copies.ravel()] = values.ravel()
                    if not np.allclose(figures[copies], values, rtol=0, atol=1e-9):
                        raise varying_shape(span.source)
        if len(span.source.laws) == 1:
            return [sparse.diags_array(figures, format="csr") for figures in by_copy]
        require_room(span.copies * span.rank**4)
        return [sparse.kron(sparse.eye_array(span.copies), tensor.T, "csr") for tensor in tensors]
