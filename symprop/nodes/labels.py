"""The one reader of `groups` and `by`: labels that say which specimen each row belongs to."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, Shape, index_of, is_from
from symprop.core.noise import LABELS
from symprop.core.terms import Constant
from symprop.errors import FitWarning, SympropError, row_name, suggestion, warn
from symprop.lazy import cached_property
from symprop.nodes.data import Data


@dataclass(frozen=True, eq=False)
class Labels:
    """Columns that together name each row's specimen. They nest from the left."""

    columns: dict[Hashable, Any]
    shape: Shape
    # The columns' names in the data. Empty if the labels were given themselves.
    names: tuple[str, ...] = ()

    @classmethod
    def read(cls, given: Any, option: str, data: Data, shape: Shape | None = None) -> Labels:
        """From a column's name, a list of names, a frame or labels. They must fill any `shape`."""
        names = _column_names(given, data, shape)
        for name in names:
            if name not in data.names:
                raise SympropError(
                    f"{option}={name!r} is no column of the data. {suggestion(name, data.names)} "
                    "Or pass the labels themselves."
                )
        data.align(index_of(given), option)
        columns: dict[Hashable, Any] = {name: data[name] for name in names}
        if is_from(given, "pandas", "DataFrame") or is_from(given, "polars", "DataFrame"):
            columns = {name: given[name] for name in given.columns}
        elif not names:
            if not np.ndim(given):
                raise SympropError(
                    f"{option}={given!r:.60} must be a column's name, a list of names, or one "
                    "label for each row."
                )
            columns = {getattr(given, "name", None): given}
        shapes = [np.shape(column) for column in columns.values()]
        try:
            common = np.broadcast_shapes(*shapes, shape or ())
        except ValueError:
            common = None
        if common is None or shape not in (None, common):
            raise SympropError(
                f"{option} has the shape {shapes[0]}, and the data has {shape or shapes[-1]}. "
                "Give a column's name, or one label for each row."
            )
        return cls(columns, common, names)

    def outer(self, count: int) -> Labels:
        """Return the coarser labels that the first so many columns give."""
        return Labels(dict(list(self.columns.items())[:count]), self.shape, self.names[:count])

    def _flat_columns(self) -> list[Any]:
        import pandas

        # An index keeps the order of categories, and time zones.
        return [
            pandas.Index(column)
            if index_of(column) is not None and column.shape == self.shape
            else np.broadcast_to(np.asarray(column), self.shape).ravel()
            for column in self.columns.values()
        ]

    def codes(self, sort: bool = False) -> Array:
        """Return each flat row's group, numbered from 0, or -1 where a label is missing."""
        import pandas

        first, *others = (pandas.factorize(column, sort)[0] for column in self._flat_columns())
        codes = np.asarray(first)
        for inner in others:
            is_present = (codes >= 0) & (inner >= 0)
            pairs = (codes * (inner.max(initial=0) + 1) + inner)[is_present]
            codes[~is_present], codes[is_present] = -1, pandas.factorize(pairs, sort)[0]
        return codes

    def distinct(self, codes: Array) -> Any:
        """Return a pandas index with the label of each of these codes."""
        import pandas

        numbers, rows = np.unique(codes, return_index=True)
        columns = [column[rows[numbers >= 0]] for column in self._flat_columns()]
        index = pandas.MultiIndex.from_arrays(columns, names=list(self.columns))
        return index if len(columns) > 1 else index.get_level_values(0)

    @cached_property
    def specimens(self) -> Array:
        """The codes in their shape, where a row without a label is a specimen of its own."""
        codes = self.codes()
        if (unlabelled := np.flatnonzero(codes < 0)).size:
            warn(
                FitWarning,
                f"groups has no label in {unlabelled.size:,} of {codes.size:,} rows, first in "
                f"{row_name(unlabelled[0])}. Each of them is taken as a specimen of its own.",
            )
            codes[unlabelled] = codes.max() + 1 + np.arange(unlabelled.size)
        return codes.reshape(self.shape)

    @cached_property
    def hashes(self) -> Constant:
        """A number for each row that is equal for equal labels, in any propagation."""
        import pandas

        distinct = self.distinct(self.specimens.ravel()).tolist()
        texts = np.array([_spelling(label, code) for code, label in enumerate(distinct)], object)
        fits_a_float = pandas.util.hash_array(texts) >> np.uint64(11)
        return Constant(fits_a_float[self.specimens], LABELS)


def _column_names(given: Any, data: Data, shape: Shape | None) -> tuple[str, ...]:
    if isinstance(given, str):
        return (given,)
    if not (isinstance(given, list | tuple) and given and all(isinstance(g, str) for g in given)):
        return ()
    is_one_for_each_row = shape is None or (len(given),) == shape[-1:]
    are_columns = len({*given}) == len(given) and all(name in data.names for name in given)
    return tuple(given) if are_columns or not is_one_for_each_row else ()


def _spelling(label: Any, code: int) -> str:
    """Whole numbers are equal labels whether they come as integers or as floats."""
    import pandas

    if isinstance(label, tuple):
        return "\0".join(_spelling(part, code) for part in label)
    if pandas.isna(label):
        return f"\0unlabelled {code}"
    return str(int(label) if isinstance(label, float) and label % 1 == 0 else label)
