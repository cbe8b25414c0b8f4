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

from symprop.arrays import Array, Shape, blocks, require_memory
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, Noise
from symprop.core.terms import RowSum, Term, flat_positions

_ELEMENTS_AT_ONCE = 32_000_000
# From so many single copies of a source, such as a table's points, their zero slopes are dropped.
_MANY_COPIES = 16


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
        if self.matrix is None:
            return sums
        filled = min(int(np.diff(self.matrix.indptr)[sums.indices].sum()), count * self.width)
        require_memory(
            2 * filled,
            f"Tracing {count:,} sums, each of quantities that are sums themselves,",
            "Select fewer rows, or take the sums in the other order.",
        )
        if (unknown := np.flatnonzero(~np.isfinite(entries).all(axis=1))).size:
            # A sparse product skips zeros, and so would take an infinite slope times 0 for 0.
            gaps = np.full(len(unknown), np.nan), (unknown, 0 * unknown)
            return sums @ self.matrix + sparse.csr_array(gaps, shape=(count, self.width))
        return sums @ self.matrix

    def after_sums(self, rows: Array, weight: float) -> "Block":
        """The block of those sums. Multiples of one row stay multiples of it."""
        count = math.prod(rows.shape[:-1])
        if self.matrix is not None and rows.shape[-1] == 1:  # repeats of rows share them
            rows = rows.reshape(-1)
            return Block(weight * self.weights[rows], self.rows[rows], self.width, self.matrix)
        if self.matrix is not None and self.matrix.shape[0] == 1:
            weights = weight * self.weights[rows].sum(axis=-1).reshape(-1)
            return Block(weights, np.zeros(count, dtype=np.intp), self.width, self.matrix)
        return Block(np.ones(count), np.arange(count), self.width, self.summed(rows, weight))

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
    singles: dict[Any, list[Noise]] = {}
    for entry in slopes:
        if isinstance(entry, Noise) and not entry.shape:
            singles.setdefault((entry.draw.population, entry.member), []).append(entry)
    remaining = dict(slopes)
    for noises in singles.values():
        if len(noises) >= _MANY_COPIES and shape:
            weights_of = [remaining.pop(noise) for noise in noises]
            found[noises[0]] = [_sparse_block(noises, weights_of, shape, engine)]
    entries = list(remaining)
    for some in blocks(len(entries), _ELEMENTS_AT_ONCE // (math.prod(shape) + 1)):
        values = evaluate([slopes[entry] for entry in entries[some]], engine, shape)
        for entry, value in zip(entries[some], values, strict=True):
            own = entry.draw.copies if isinstance(entry, Noise) else flat_positions(entry.shape)
            weights, rows = value.reshape(-1), np.broadcast_to(own, shape).reshape(-1)
            if isinstance(entry, RowSum):
                for error, parts in _jacobian_of_sum(entry, engine).items():
                    found.setdefault(error, []).extend(
                        Block(
                            weights * part.weights[rows], part.rows[rows], part.width, part.matrix
                        )
                        for part in parts
                    )
            else:
                width = entry.draw.population.size if isinstance(entry, Noise) else own.size
                found.setdefault(entry, []).append(Block(weights, rows, width))
    return found


def _sparse_block(noises: list[Noise], slopes: list[Term], shape: Shape, engine: str) -> Block:
    """One block for single copies from one population, of which a row may need only a few."""
    size, width = math.prod(shape), noises[0].draw.population.size
    rows, copies, weights = [], [], []
    for some in blocks(len(noises), max(_ELEMENTS_AT_ONCE // (16 * size + 1), 1)):
        values = np.reshape(evaluate(slopes[some], engine, shape), (len(noises[some]), size))
        noise, row = np.nonzero(values)
        rows.append(row)
        copies.append(np.array([own.draw.copies for own in noises[some]])[noise])
        weights.append(values[noise, row])
    layout = np.concatenate(weights), (np.concatenate(rows), np.concatenate(copies))
    return Block(np.ones(size), np.arange(size), width, sparse.csr_array(layout, (size, width)))


def _jacobian_of_sum(total: RowSum, engine: str) -> Jacobian:
    if total.jacobian is None:
        summand = total.args[0]
        slopes = list(derivatives(summand).items())
        sums: Jacobian = {}
        for some in blocks(len(slopes), _ELEMENTS_AT_ONCE // (math.prod(summand.shape) + 1)):
            for error, parts in jacobian(dict(slopes[some]), summand.shape, engine).items():
                with np.errstate(all="ignore"):
                    summed = [part.after_sums(total.rows, total.weight) for part in parts]
                sums[error] = _merged([*sums.get(error, []), *summed])
        total.jacobian = sums
    found: Jacobian = total.jacobian
    return found


def _merged(parts: list[Block]) -> list[Block]:
    """The narrow blocks as one, so that repeated sums do not multiply their number."""
    narrow = [part.written_out() for part in parts if part.is_narrow()]
    wide = [part for part in parts if not part.is_narrow()]
    if not narrow:
        return wide
    matrix = sum(narrow[1:], narrow[0])
    count, width = matrix.shape
    return [Block(np.ones(count), np.arange(count), width, matrix), *wide]
