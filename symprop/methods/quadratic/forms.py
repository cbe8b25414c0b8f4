"""Sparse linear and quadratic forms, one for each row, in variables that rows may share.

Rows that have the same form share one row of a matrix, and a product of long forms is not
written out. That keeps x/mean(x) linear in the rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from symprop.arrays import Array
from symprop.methods.quadratic.taylor import MOST_COEFFICIENTS, TooManyCoefficients, require_room

_MOST_SPARSE_PRODUCTS = 1_000_000_000
_MOST_DENSE_PRODUCTS = 200_000_000_000


@dataclass(frozen=True, eq=False)
class Form:
    """Element i has the coefficients matrix[rows[i]]."""

    matrix: Any
    rows: Array

    @property
    def lengths(self) -> Array:
        return np.asarray(np.diff(self.matrix.indptr)[self.rows])

    def at(self, elements: Array) -> Form:
        return Form(self.matrix, self.rows[elements])

    def only(self, kept: Array) -> Form:
        """With those of the matrix's stored coefficients that are marked."""
        matrix = self.matrix
        starts = np.concatenate([[0], np.cumsum(kept)])[matrix.indptr]
        layout = matrix.data[kept], matrix.indices[kept], starts
        return replace(self, matrix=sparse.csr_array(layout, shape=matrix.shape))

    def times(self, matrix: Any) -> Form:
        return replace(self, matrix=sparse.csr_array(self.matrix @ matrix))


@dataclass(frozen=True, eq=False)
class Piece:
    """Part of each element's Hessian: its weight times left ⊗ right.

    Without `right`, it is written out: `left` has the column j·width + k for the variables j, k.
    """

    weights: Array
    left: Form
    right: Form | None = None

    def at(self, elements: Array, weights: Array | float = 1.0) -> Piece:
        right = self.right and self.right.at(elements)
        return Piece(weights * self.weights[elements], self.left.at(elements), right)


def matrix_of(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    return sparse.csr_array((values, (rows, columns)), shape=shape)


def _distinct_pairs(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The pairs that occur, and which one each element has."""
    base = int(b.max(initial=0)) + 1
    keys = a.astype(np.int64) * base + b
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct // base, distinct % base, which.reshape(keys.shape)


def _entries(matrix: Any, rows: Array) -> tuple[Array, Array, Array]:
    """The stored coefficients of some rows: each one's place in `rows`, column and value."""
    require_room(np.diff(matrix.indptr)[rows].sum())
    taken = matrix[rows]
    return np.repeat(np.arange(len(rows)), np.diff(taken.indptr)), taken.indices, taken.data


def _looked_up(matrix: Any, rows: Array, columns: Array) -> Array:
    if not matrix.nnz:
        return np.zeros(len(rows))
    matrix.sum_duplicates()
    if matrix.shape[0] * matrix.shape[1] >= 2**63:
        raise TooManyCoefficients
    starts = np.arange(matrix.shape[0]) * matrix.shape[1]
    keys = np.repeat(starts, np.diff(matrix.indptr)) + matrix.indices
    wanted = starts[rows] + columns
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, matrix.data[places], 0)


def elementwise(a: Form, b: Form) -> Form:
    """The products of like coefficients. It takes as long as the shorter form does."""
    rows_a, rows_b, which = _distinct_pairs(a.rows, b.rows)
    short, long = sorted(
        [Form(a.matrix, rows_a), Form(b.matrix, rows_b)], key=lambda form: form.lengths.sum()
    )
    owners, columns, values = _entries(short.matrix, short.rows)
    products = values * _looked_up(long.matrix, long.rows[owners], columns)
    return Form(matrix_of(products, owners, columns, (len(rows_a), a.matrix.shape[1])), which)


def dot(a: Form, b: Form) -> Array:
    """For each element. Rows of the shapes (n, 1) and (n,) give every combination."""
    shape = np.broadcast_shapes(a.rows.shape, b.rows.shape)
    if not (a.matrix.nnz and b.matrix.nnz):
        return np.zeros(shape)
    if a.matrix.shape[0] * b.matrix.shape[0] > np.prod(shape):
        products = elementwise(a, b)
        return np.asarray(products.matrix.sum(axis=1)[products.rows])
    left, right = _compact(a.matrix, b.matrix)
    return np.asarray(_product(left, right.T).toarray()[a.rows, b.rows])


def _compact(*matrices: Any) -> list[Any]:
    """Without the columns that none of them uses."""
    used = np.unique(np.concatenate([matrix.indices for matrix in matrices]))
    return [
        sparse.csr_array(
            (m.data, np.searchsorted(used, m.indices), m.indptr), shape=(m.shape[0], len(used))
        )
        for m in matrices
    ]


def _product(a: Any, b: Any) -> Any:
    a, b = sparse.csr_array(a), sparse.csr_array(b)
    work = np.diff(b.indptr)[a.indices].sum(dtype=float)
    (height, inner), width = a.shape, len(np.unique(b.indices))
    dense = max(height * inner, inner * width) <= MOST_COEFFICIENTS
    if work > 1e7 and dense and height * inner * width < min(50 * work, _MOST_DENSE_PRODUCTS):
        require_room(height * width)
        used = np.unique(b.indices)
        found = sparse.csr_array(a.toarray() @ b[:, used].toarray())
        layout = found.data, used[found.indices], found.indptr
        return sparse.csr_array(layout, shape=(height, b.shape[1]))
    require_room(work, _MOST_SPARSE_PRODUCTS)
    reach = np.concatenate([[0], np.cumsum(np.diff(b.indptr)[a.indices])])[a.indptr]
    require_room(np.diff(reach).clip(max=width).sum())
    return a @ b


def written_out(owners: Array, count: int, weights: Array, left: Form, right: Form) -> Form:
    """For each of `count` owners, the sum of its elements' weights·(left ⊗ right)."""
    width = left.matrix.shape[1]
    owners, rows, which = _distinct_pairs(owners, left.rows)
    gathering = matrix_of(weights, which, right.rows, (len(rows), right.matrix.shape[0]))
    partners = _product(gathering, right.matrix)
    places, columns, values = _entries(left.matrix, rows)
    owners, firsts, which = _distinct_pairs(owners[places], columns)
    found = _product(matrix_of(values, which, places, (len(owners), len(rows))), partners).tocoo()
    pairs = firsts[found.row] * width + found.col
    return Form(
        matrix_of(found.data, owners[found.row], pairs, (count, width**2)), np.arange(count)
    )


def summed(form: Form, owners: Array, count: int, weights: Array) -> Form:
    """For each of `count` owners, the weighted sum of its elements' forms."""
    matrix = form.matrix
    gathering = matrix_of(weights, owners, form.rows, (count, matrix.shape[0]))
    found = _product(gathering, _compact(matrix)[0])
    layout = found.data, np.unique(matrix.indices)[found.indices], found.indptr
    return Form(sparse.csr_array(layout, shape=(count, matrix.shape[1])), np.arange(count))


def against_product(table: Form, left: Form, right: Form) -> Array:
    """The dot product of a written-out Hessian with left ⊗ right."""
    width = left.matrix.shape[1]
    firsts, seconds = np.divmod(table.matrix.indices.astype(np.int64), width)
    table = table.only(
        np.isin(firsts, left.matrix.indices) & np.isin(seconds, right.matrix.indices)
    )
    if not table.matrix.nnz:
        return np.zeros(np.broadcast_shapes(table.rows.shape, left.rows.shape))
    mirrored = right.matrix.shape[0] < left.matrix.shape[0]
    near, far = (right, left) if mirrored else (left, right)
    rows, near_rows, which = _distinct_pairs(table.rows, near.rows)
    owners, pairs, values = _entries(table.matrix, rows)
    firsts, seconds = np.divmod(pairs.astype(np.int64), width)[:: -1 if mirrored else 1]
    values = values * _looked_up(near.matrix, near_rows[owners], firsts)
    return dot(Form(matrix_of(values, owners, seconds, (len(rows), width)), which), far)
