"""Between the matrices of a basis and the arrays and frames that scikit-learn's steps exchange."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas
import scipy.sparse

from symprop.adapters.pipelines.categories import is_labelled, positions
from symprop.arrays import Array, as_floats, is_from, require_memory
from symprop.errors import SympropError


@dataclass(frozen=True, eq=False)
class Column:
    name: Any = None
    # If it holds text: the matrix has positions among these.
    labels: tuple[Any, ...] | None = None
    missing: Any = np.nan  # how a gap in text is written
    dtype: Any = None  # of a frame's column, where float64 will not do
    origin: int | None = None  # the raw feature that it is a copy of

    def encoded(self, values: Array) -> Array:
        if self.labels is not None:
            return positions(values.astype(object), self.labels)
        if values.dtype.kind == "O":
            values = np.where(pandas.isna(values), np.nan, values)
        return as_floats(values, "X", copy=False)

    def decoded(self, numbers: Array) -> Array:
        if self.labels is None:
            return numbers
        labels = np.fromiter([*self.labels, self.missing], dtype=object)
        return np.asarray(labels[np.where(np.isnan(numbers), -1, numbers).astype(int)])


@dataclass(frozen=True, eq=False)
class Layout:
    """The form in which a step gets or gives its data."""

    container: str  # "array", "sparse", "pandas" or "polars"
    columns: tuple[Column, ...]
    flat: bool = False  # one column, as a vector or a series

    def matrix(self, data: Any) -> Array:
        """Data of this form as float64."""
        if _container(data) in ("array", "sparse") and not self.has_text:
            return Column().encoded(_dense(data))
        pairs = zip(self.columns, _split(data), strict=True)
        return np.array([column.encoded(values) for column, values in pairs]).T

    def restore(self, matrix: Array) -> Any:
        """A matrix in this form. It is a copy, since some steps work in place."""
        if self.container == "sparse":
            return scipy.sparse.csr_matrix(matrix)
        if self.container == "array" and not self.has_text:
            return np.array(matrix[:, 0] if self.flat else matrix)
        pairs = [(c, c.decoded(numbers)) for c, numbers in zip(self.columns, matrix.T, strict=True)]
        if self.container == "array":
            array = np.array([values for _, values in pairs], dtype=object)
            return array[0] if self.flat else array.T
        if self.container == "pandas":
            series = [_series(column, values) for column, values in pairs]
            return series[0] if self.flat else pandas.concat(series, axis=1)
        import polars

        parts = [polars.Series(c.name, v.tolist() if c.labels else v.copy()) for c, v in pairs]
        parts = [p.cast(c.dtype) if c.dtype else p for p, (c, _) in zip(parts, pairs, strict=True)]
        return parts[0] if self.flat else polars.DataFrame(parts)

    @property
    def has_text(self) -> bool:
        return any(column.labels is not None for column in self.columns)


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows at one point of a pipeline."""

    matrix: Array
    layout: Layout

    @classmethod
    def of(cls, data: Any, copied: Sequence[Column | None] = ()) -> Sample:
        """`copied` has, for each column, the earlier column that it is a copy of, if any."""
        container = _container(data)
        if container in ("array", "sparse"):
            data = _dense(data, keep_flat=True)
        flat = len(data.shape) == 1
        if container in ("pandas", "polars"):
            names, dtypes = ([data.name], [data.dtype]) if flat else (data.columns, data.dtypes)
        else:
            names = dtypes = [None] * (1 if flat else data.shape[1])
        if len(copied) != len(names):
            copied = [None] * len(names)
        parts = zip(_split(data), names, dtypes, copied, strict=True)
        layout = Layout(container, tuple(_describe(*part) for part in parts), flat)
        return cls(layout.matrix(data) if layout.columns else np.empty(data.shape), layout)

    @classmethod
    def of_features(cls, X: Any) -> Sample:
        sample = cls.of(X)
        columns = tuple(replace(column, origin=i) for i, column in enumerate(sample.columns))
        return cls(sample.matrix, replace(sample.layout, columns=columns))

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.layout.columns

    def data(self) -> Any:
        return self.layout.restore(self.matrix)

    def select(self, places: Sequence[int], flat: bool = False) -> Sample:
        columns = tuple(self.columns[place] for place in places)
        return Sample(self.matrix[:, list(places)], Layout(self.layout.container, columns, flat))


def _series(column: Column, values: Array) -> Any:
    if isinstance(column.dtype, pandas.CategoricalDtype):  # a new category becomes a gap
        codes = column.dtype.categories.get_indexer(values)
        values = pandas.Categorical.from_codes(codes, dtype=column.dtype)
    return pandas.Series(values, dtype=column.dtype, name=column.name, copy=True)


def _describe(values: Array, name: Any, dtype: Any, original: Column | None) -> Column:
    origin = original.origin if original else None
    if not is_labelled(values):
        special = str(dtype) in ("bool", "Boolean", "category")
        return Column(name, dtype=dtype if special else None, origin=origin)
    values = values.astype(object)
    gaps = pandas.isna(values)
    earlier = original.labels or () if original else ()
    labels = tuple(dict.fromkeys([*earlier, *sorted(set(values[~gaps]), key=str)]))
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    return Column(name, labels, values[gaps][0] if gaps.any() else None, dtype, origin)


def _container(data: Any) -> str:
    for library in ("pandas", "polars"):
        if is_from(data, library, "DataFrame") or is_from(data, library, "Series"):
            return library
    return "sparse" if scipy.sparse.issparse(data) else "array"


def _dense(data: Any, keep_flat: bool = False) -> Array:
    if scipy.sparse.issparse(data):
        require_memory(
            data.shape[0] * data.shape[1],
            f"A dense copy of a sparse matrix of shape {data.shape}",
            "Use fewer rows, or merge rare categories.",
        )
        return np.asarray(data.toarray())
    array = np.asarray(data)
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # a list's numbers must not turn into text
    if array.ndim not in (1, 2):
        raise SympropError(f"Features must be rows × columns, but have the shape {array.shape}.")
    return array if keep_flat or array.ndim == 2 else array[:, None]


def _split(data: Any) -> list[Array]:
    container = _container(data)
    if container in ("array", "sparse"):
        return list(_dense(data).T)
    if len(data.shape) == 1:
        series = [data]
    else:
        series = [s for _, s in data.items()] if container == "pandas" else data.get_columns()
    arrays = [np.asarray(one) for one in series]
    # NumPy's dates turn into integers as objects, and a frame's own do not.
    return [
        np.array(one.to_list(), dtype=object) if array.dtype.kind in "mM" else array
        for one, array in zip(series, arrays, strict=True)
    ]
