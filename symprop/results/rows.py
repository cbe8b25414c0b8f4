"""Selecting and summing the rows of a term."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, Shape, index_of
from symprop.core.formula import functions
from symprop.core.rewriting import select_rows, without_repeats
from symprop.core.terms import Constant, RowPicker, RowSum, Term, flat_positions, zeros
from symprop.errors import SympropError
from symprop.methods.variables import entries_of, sums_in

MOST_RUNNING_TERMS = 32_000_000  # a row of a long line needs about 32
_RADIX = 8
_MOST_REPEATED_SUMS = 1000


class RowIndexError(SympropError, IndexError):
    """An index that the estimate does not have."""


@dataclass(frozen=True, eq=False)
class Selection:
    rows: Array

    @classmethod
    def of(cls, name: str, shape: Shape, key: Any) -> "Selection":
        key = key if index_of(key) is None else np.asarray(key)
        try:
            return cls(_positions(shape, key))
        except (IndexError, TypeError, ValueError) as error:
            raise RowIndexError(
                f"{name!r} has the shape {shape}, and no rows [{key!r:.60}] ({error}). "
                "Index it by position, as you would a NumPy array."
            ) from None

    def __call__(self, term: Term) -> Term:
        if self.rows.size > max(math.prod(term.shape), _MOST_REPEATED_SUMS) and any(
            total.shape for total in sums_in(entries_of([term]))
        ):  # each repeat of a sum would list its rows again
            return RowSum(term, self.rows[..., None], 1.0, term.node)
        pick = RowPicker(term.shape, self.rows)
        picked = without_repeats(select_rows([term], pick, prune=True)[term])
        return picked if picked.shape == self.rows.shape else picked + zeros(self.rows.shape)


def _positions(shape: Shape, key: Any) -> Array:
    """flat_positions(shape)[key]. Looping over the rows must not list them all each time."""
    if shape and isinstance(key, numbers.Integral) and not isinstance(key, bool):
        first = range(shape[0])[int(key)] * math.prod(shape[1:])
        return np.asarray(first + flat_positions(shape[1:]))
    if shape and isinstance(key, slice):
        firsts = np.arange(*key.indices(shape[0])) * math.prod(shape[1:])
        return np.asarray(np.add.outer(firsts, flat_positions(shape[1:])))
    return np.asarray(flat_positions(shape)[key])


@dataclass(frozen=True)
class Summation:
    axes: tuple[int, ...]
    mean: bool

    @classmethod
    def of(cls, name: str, shape: Shape, axis: Any, mean: bool) -> "Summation":
        try:
            every = range(len(shape))
            axes = np.lib.array_utils.normalize_axis_tuple(
                every if axis is None else axis, len(shape)
            )
        except (TypeError, ValueError):
            raise SympropError(
                f"{name!r} has the shape {shape}, and no axis {axis!r}. Omit it to use all rows."
            ) from None
        if mean and not math.prod(shape[place] for place in axes):
            raise SympropError(f"{name!r} has no rows to average. Select at least one.")
        return cls(axes, mean)

    def __call__(self, term: Term) -> Term:
        kept = tuple(size for place, size in enumerate(term.shape) if place not in self.axes)
        count = math.prod(term.shape[place] for place in self.axes)
        rows = np.moveaxis(flat_positions(term.shape), self.axes, range(-len(self.axes), 0))
        return RowSum(term, rows.reshape(*kept, count), 1 / count if self.mean else 1.0, term.node)


@dataclass(frozen=True)
class RunningSum:
    """Along one axis, or with None along all the rows in their flat order."""

    axis: int | None

    @classmethod
    def of(cls, name: str, shape: Shape, axis: Any) -> "RunningSum":
        axes = Summation.of(name, shape, axis, mean=False).axes
        if axis is not None and len(axes) != 1:
            raise SympropError(f"A running sum has one axis, but got axis={axis!r}.")
        length = math.prod(shape[place] for place in axes)
        if math.prod(shape) * min(math.isqrt(length), 32) > MOST_RUNNING_TERMS:
            raise SympropError(
                f"{name!r} has the shape {shape}, which is past the limit for a running sum, of "
                "a million rows in one line. Sum to the rows that you need: x[:n].sum()."
            )
        return cls(None if axis is None else axes[0])

    def __call__(self, term: Term) -> Term:
        size, positions = math.prod(term.shape), flat_positions(term.shape)
        if not size:
            return zeros(term.shape if self.axis is not None else (0,))
        lines = (
            positions.reshape(-1) if self.axis is None else np.moveaxis(positions, self.axis, -1)
        )
        # One further row, of zero, fills every sum to a common length.
        padded = Selection(np.arange(size + 1) % size)(term)
        padded = Constant(np.arange(size + 1) < size).through(functions.GATE, padded)

        def sums(firsts: Array, lasts: Array) -> Array:
            """Along each line, the rows from each of `lasts` down to its `firsts`."""
            down = lasts[:, None] - np.arange(max((lasts - firsts).max() + 1, 1))
            return np.where(down >= firsts[:, None], lines[..., down.clip(0)], size)

        def in_place(rows: Array) -> Array:
            return rows if self.axis is None else np.moveaxis(rows, -2, self.axis)

        # A row adds its own short block to the whole blocks before it, of ever greater length.
        # All rows of a block share one sum of the earlier ones, within the next greater block.
        rows, block = np.arange(lines.shape[-1]), _RADIX
        running: Term = RowSum(padded, in_place(sums(rows - rows % block, rows)), 1.0, term.node)
        while block < len(rows):
            starts = rows[::block]
            before = RowSum(
                padded, sums(starts - starts % (_RADIX * block), starts - 1), 1.0, term.node
            )
            own_block = flat_positions(before.shape)[..., rows // block, None]
            running += RowSum(before, in_place(own_block), 1.0, term.node)
            block *= _RADIX
        return running
