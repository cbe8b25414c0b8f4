"""Each element's loadings on the independent variables of one source, and their products."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.noise import Field, FieldAt, FieldError, Noise
from symprop.core.routines import as_column
from symprop.methods.jacobian import Block, Jacobian
from symprop.methods.variables import variables_of


def loadings(parts: Jacobian, factor: Array | None, size: int, engine: str) -> Sequence[Loadings]:
    """Independent sets of loadings, from the Jacobian's parts that belong to one source.

    Each has `std`, the length of each element's loadings, and `covariance`, all their products.
    """
    groups: dict[Any, list[tuple[Block, Array | None]]] = {}
    for variables in variables_of(parts):
        for error in variables.errors:
            if not isinstance(error, Noise):
                return [FieldLoadings(parts, size, engine)]
            row = None if factor is None else factor[error.member]
            # Without a factor, the members are independent of each other.
            key = variables, error.member if factor is None else None
            groups.setdefault(key, []).extend((block, row) for block in parts[error])
    return [SparseLoadings(group, size) for group in groups.values()]


def _spread_over(matrix: Any, row: Array | None) -> Any:
    """Replace each column by as many as `row` has entries, weighted by them."""
    return matrix if row is None else sparse.kron(matrix, sparse.csr_array(row[None]), "csr")


def unit_rows(matrix: Any) -> tuple[Array, Any]:
    """The largest finite entry in each row of a sparse matrix, and the rows divided by that."""
    lengths, sizes = np.diff(matrix.indptr), np.zeros(matrix.shape[0])
    entries = np.where(np.isfinite(matrix.data), abs(matrix.data), 1)
    sizes[lengths > 0] = np.maximum.reduceat(entries, matrix.indptr[:-1][lengths > 0])
    scaled = matrix.data / np.repeat(np.where(sizes > 0, sizes, 1), lengths)
    return sizes, sparse.csr_array((scaled, matrix.indices, matrix.indptr), matrix.shape)


def _joined(parts: list[tuple[Block, Array | None]]) -> list[tuple[Block, Array | None]]:
    """The blocks of single copies as one, since a matrix has one for each of its entries."""
    single = [block for block, row in parts if block.matrix is None and row is None]
    if len(single) < 3:
        return parts
    weights = np.column_stack([block.weights for block in single])
    copies = np.column_stack([block.rows for block in single])
    size, width = len(weights), single[0].width
    layout = weights.ravel(), copies.ravel(), np.arange(size + 1) * len(single)
    whole = Block(np.ones(size), np.arange(size), width, sparse.csr_array(layout, (size, width)))
    whole.matrix.sum_duplicates()
    return [(whole, None), *(p for p in parts if p[0].matrix is not None or p[1] is not None)]


class SparseLoadings:
    def __init__(self, parts: list[tuple[Block, Array | None]], size: int) -> None:
        narrow = [_spread_over(b.written_out(), row) for b, row in _joined(parts) if b.is_narrow()]
        found = [
            (block.weights, block.rows, _spread_over(block.matrix, row))
            for block, row in parts
            if not block.is_narrow()
        ]
        if narrow:
            found.append((np.ones(size), np.arange(size), sum(narrow[1:], narrow[0])))
        # Each element's products are taken near 1, where they neither overflow nor underflow.
        units = []
        for weights, rows, matrix in found:
            sizes, unit = unit_rows(matrix)
            units.append(Block(weights * sizes[rows], rows, unit.shape[1], unit))
        largest = np.max([abs(block.weights) for block in units], axis=0)
        self.scale = np.where((largest > 0) & (largest < np.inf), largest, 1.0)
        self.blocks = [replace(block, weights=block.weights / self.scale) for block in units]

    def std(self) -> Array:
        variance: Any = 0
        for place, a in enumerate(self.blocks):
            squares = a.matrix.multiply(a.matrix).sum(axis=1)
            variance = variance + a.weights**2 * squares[a.rows]
            for b in self.blocks[:place]:
                products = (a.matrix @ b.matrix.T)[a.rows, b.rows]
                variance = variance + 2 * a.weights * b.weights * products
        return np.asarray(self.scale * np.sqrt(np.maximum(variance, 0)))

    def covariance(self) -> Array:
        covariance: Any = 0
        for a in self.blocks:
            for b in self.blocks:
                products = (a.matrix @ b.matrix.T).toarray()[np.ix_(a.rows, b.rows)]
                products *= (self.scale * a.weights)[:, None]
                products *= self.scale * b.weights
                covariance += products
        return np.asarray(covariance)


class FieldLoadings:
    def __init__(self, parts: Jacobian, size: int, engine: str) -> None:
        errors = [error for error in parts if isinstance(error, FieldError)]
        self.size = size
        self.points = field_points(list(dict.fromkeys(error.place for error in errors)), engine)
        self.rank = max(field.rank for field, _ in self.points.values())
        self.narrow: dict[FieldAt, Any] = {}
        self.wide: list[tuple[Block, Array]] = []
        for error in errors:
            place = error.place
            unit = np.eye(place.field.output_count)[error.output]
            for block in parts[error]:
                if block.is_narrow():
                    matrix = _spread_over(block.written_out(), unit)
                    self.narrow[place] = self.narrow.get(place, 0) + matrix
                else:
                    self.wide.append(
                        (block, self._project(place, _spread_over(block.matrix, unit)))
                    )

    def _project(self, place: FieldAt, weights: Any) -> Array:
        """Only the points that carry weight are computed."""
        field, columns = self.points[place]
        count = field.output_count
        weights.eliminate_zeros()
        used, position = np.unique(weights.indices // count, return_inverse=True)
        layout = weights.data, position * count + weights.indices % count, weights.indptr
        compact = sparse.csr_array(layout, shape=(weights.shape[0], len(used) * count))
        # A field of lower rank loads on the first of the source's variables.
        projected = np.zeros((weights.shape[0], self.rank))
        if used.size:
            projected[:, : field.rank] = field.project(
                [column[used] for column in columns], compact
            )
        return projected

    def vectors(self) -> Iterator[tuple[slice, Array]]:
        for rows in blocks(self.size, 4_000_000 // (self.rank + 1)):
            vectors = np.zeros((rows.stop - rows.start, self.rank))
            for place, weights in self.narrow.items():
                vectors += self._project(place, weights[rows])
            for block, projected in self.wide:
                vectors += block.weights[rows, None] * projected[block.rows[rows]]
            yield rows, vectors

    def std(self) -> Array:
        std = np.zeros(self.size)
        for rows, vectors in self.vectors():
            largest = abs(vectors).max(axis=1, initial=1e-300)
            length = largest * np.linalg.norm(vectors / largest[:, None], axis=1)
            # Infinite loadings mark a point that the fit cannot estimate.
            std[rows] = np.where(np.isnan(length), np.inf, length)
        return std

    def covariance(self) -> Array:
        vectors = np.concatenate([np.zeros((0, self.rank)), *(part for _, part in self.vectors())])
        return np.asarray(vectors @ vectors.T)


Loadings = SparseLoadings | FieldLoadings


def field_points(places: list[FieldAt], engine: str) -> dict[FieldAt, tuple[Field, list[Array]]]:
    """Each place's feature columns, and its field in a basis that all these places share."""
    columns: dict[FieldAt, list[Array]] = {}
    for place in places:
        values = [as_column(evaluate([term], engine)[0], place.shape) for term in place.features]
        complete = np.all([np.isfinite(column) for column in values], axis=0)
        if not complete.all():
            # A row with a missing feature has no result, so any other row can stand in for it.
            stand_in = np.where(complete, np.arange(math.prod(place.shape)), np.argmax(complete))
            values = [np.nan_to_num(column[stand_in]) for column in values]
        columns[place] = values
    bases: dict[Field, Field] = {}
    for place in places:
        if place.field not in bases:
            alike = [own for own in columns.values() if len(own) == len(place.features)]
            together = (
                alike[0] if len(alike) == 1 else list(map(np.concatenate, zip(*alike, strict=True)))
            )
            bases[place.field] = place.field.basis_for(together)
    return {place: (bases[place.field], columns[place]) for place in places}
