"""First order across rows: how each element depends on every copy of every source.

A Jacobian is a sum of `Block`s. That keeps x − mean(x) linear in the rows, though written out
it would be rows × rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from symprop.arrays import Array, Shape, blocks
from symprop.graph.chain_rule import Entry, derivatives
from symprop.graph.noise import FieldError, Noise
from symprop.graph.terms import RowSum, Term, flat_positions
from symprop.kernels.evaluation import evaluate

_ELEMENTS_AT_ONCE = 32_000_000


@dataclass(frozen=True)
class Block:
    """The matrix whose row i is weights[i]·matrix[rows[i]]. No matrix means the identity."""

    weights: Array
    rows: Array
    width: int
    matrix: Any = None

    def summed(self, rows: Array, weight: float = 1.0) -> Any:
        """A sparse matrix of sums of this one's rows, which the last axis of `rows` names."""
        count, length = math.prod(rows.shape[:-1]), rows.shape[-1]
        height = self.width if self.matrix is None else self.matrix.shape[0]
        entries = weight * self.weights[rows.reshape(count, length)]
        if height == 1:
            sums = sparse.csr_array(entries.sum(axis=1, keepdims=True))
        else:
            layout = entries.ravel(), self.rows[rows.ravel()], np.arange(count + 1) * length
            sums = sparse.csr_array(layout, shape=(count, height))
            sums.sum_duplicates()
        return sums if self.matrix is None else sums @ self.matrix

    def written_out(self) -> Any:
        return self.summed(np.arange(len(self.rows))[:, None])

    def is_narrow(self) -> bool:
        """Whether writing it out takes no more memory than the job warrants."""
        if self.matrix is None:
            return True
        entries = np.diff(self.matrix.indptr)[self.rows].sum()
        return bool(entries <= 8 * len(self.rows) + self.matrix.nnz + 100_000)


Jacobian: TypeAlias = dict[Noise | FieldError, list[Block]]


def jacobian(slopes: Mapping[Entry, Term], shape: Shape, engine: str) -> Jacobian:
    """From `derivatives` of a term. Columns are copies of a source, or points of a field."""
    found: Jacobian = {}
    entries = list(slopes)
    for some in blocks(len(entries), _ELEMENTS_AT_ONCE // (math.prod(shape) + 1)):
        values = evaluate([slopes[entry] for entry in entries[some]], engine, shape)
        for entry, value in zip(entries[some], values, strict=True):
            own = entry.draw.copies if isinstance(entry, Noise) else flat_positions(entry.shape)
            weights, rows = value.reshape(-1), np.broadcast_to(own, shape).reshape(-1)
            if isinstance(entry, RowSum):
                for error, matrix in _jacobian_of_sum(entry, engine).items():
                    found.setdefault(error, []).append(
                        Block(weights, rows, matrix.shape[1], matrix)
                    )
            else:
                width = entry.draw.population.size if isinstance(entry, Noise) else own.size
                found.setdefault(entry, []).append(Block(weights, rows, width))
    return found


def _jacobian_of_sum(total: RowSum, engine: str) -> dict[Noise | FieldError, Any]:
    if total.jacobian is None:
        summand = total.args[0]
        slopes = list(derivatives(summand).items())
        sums: dict[Noise | FieldError, Any] = {}
        for some in blocks(len(slopes), _ELEMENTS_AT_ONCE // (math.prod(summand.shape) + 1)):
            for error, parts in jacobian(dict(slopes[some]), summand.shape, engine).items():
                for part in parts:
                    matrix = part.summed(total.rows, total.weight)
                    sums[error] = sums[error] + matrix if error in sums else matrix
        total.jacobian = sums
    found: dict[Noise | FieldError, Any] = total.jacobian
    return found
