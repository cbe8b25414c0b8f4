"""Selecting and summing the rows of a term."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, Shape, index_of
from symprop.core.rewriting import select_rows
from symprop.core.terms import RowPicker, RowSum, Term, flat_positions, zeros
from symprop.errors import SympropError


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
        picked = select_rows([term], RowPicker(term.shape, self.rows))[term]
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
