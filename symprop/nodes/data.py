"""The caller's data: mappings, and pandas or Polars frames."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, has_text, index_of, is_from
from symprop.core.threads import copy_threaded
from symprop.errors import SympropError
from symprop.inputs.base import Input
from symprop.nodes.base import Defines, Node, gathered
from symprop.nodes.composition import as_node
from symprop.units.unit import Unit, split_quantity


class _Snapshot:
    """The base of an array. pandas copies on write while another of its objects is alive."""

    def __init__(self, column: Any, numbers: Array) -> None:
        self.held = column.copy(deep=False), numbers
        self.__array_interface__ = numbers.__array_interface__


def _copies_on_write() -> bool:
    """Whether pandas leaves our view of a column alone when the caller changes the frame."""
    import pandas

    return not pandas.__version__.startswith("2.") or pandas.options.mode.copy_on_write is True


def _is_plain(value: Any) -> bool:
    """Whether it is floats, with no unit, label or mask to look for."""
    return isinstance(value, float) or (type(value) is np.ndarray and value.dtype == float)


def with_column_names(data: Any, nodes: Iterable[Node], inputs: Collection[str]) -> Any:
    """Return a matrix as a dict, if the inputs are one trained model's features. Else, `data`."""
    is_sparse = hasattr(data, "toarray")
    if not (is_sparse or isinstance(data, np.ndarray)) or data.ndim != 2:
        return data
    orders = {node.arguments for node in nodes if node.may_hold_fit}
    orders = {names for names in orders if names and {*names} == {*inputs}}
    if len(orders) != 1:
        return data
    (names,) = orders
    if data.shape[1] != len(names):
        raise SympropError(
            f"The data has {data.shape[1]} columns, and the model was trained on {len(names)}. "
            "Pass rows × features, in the order of the training."
        )
    return dict(zip(names, np.asarray(data.toarray() if is_sparse else data).T, strict=True))


class Data:
    """Columns by name, safe from later changes by the caller unless `copy` is off."""

    def __init__(self, data: Any, copy: bool) -> None:
        is_dict = data is None or type(data) is dict
        if not is_dict and is_from(data, "pandas", "Series"):
            data = data.to_dict()  # one row of a frame
        self.is_frame = not is_dict and (
            is_from(data, "pandas", "DataFrame") or is_from(data, "polars", "DataFrame")
        )
        if not (is_dict or self.is_frame or isinstance(data, Mapping)):
            raise SympropError(
                f"The data is a {type(data).__name__}, which has no column names. Pass a dict "
                "such as {'x': values}, or a pandas or Polars DataFrame."
            )
        self.raw = {} if data is None else data
        self.copy = copy
        self.names = list(data.columns if self.is_frame else self.raw)
        self.length = len(data) if self.is_frame else None
        self.index = index_of(data) if self.is_frame else None
        self._index_owner = "the data"
        self._given: dict[str, Any] = {}
        self._numbers: dict[str, Array] = {}

    def _value(self, name: str) -> Any:
        """As the caller gave it, but with a list or column of estimates as one estimate."""
        if name not in self._given:
            value = self.raw[name]
            self._given[name] = value if _is_plain(value) else gathered(value)
        return self._given[name]

    def __getitem__(self, name: str) -> Any:
        column = split_quantity(self._value(name))[0]
        if self.is_frame and self.names.count(name) > 1:
            raise SympropError(f"The data has several columns named {name!r}. Keep one of them.")
        self.align(index_of(column), repr(name))
        return column

    def unit(self, name: str) -> Unit | None:
        """The unit that comes with a value of a mapping, or with a pint-pandas column."""
        if not self.is_frame and _is_plain(self.raw[name]):
            return None
        value = self._value(name)
        if isinstance(value, Input | Defines):
            return as_node(name, value).unit
        return split_quantity(value)[1]

    def plain_columns(self, names: Iterable[str]) -> dict[str, Array] | None:
        """Return the numbers for those of the names that it has, unless one is more than that."""
        for name in filter(self.names.__contains__, names):
            if not self.is_frame and _is_plain(value := self.raw[name]):
                floats = np.asarray(value)
                self._numbers[name] = copy_threaded(floats) if self.copy else floats
                continue
            try:
                if isinstance(self[name], Input | Defines):
                    return None
                self._numbers[name] = self.numbers(name)
            except SympropError:  # which matters only if a node reads that column
                return None
        return self._numbers

    def numbers(self, name: str) -> Array:
        if name in self._numbers:
            return self._numbers[name]
        column = self[name]
        what = f"The data for {name!r}"
        if index_of(column) is not None and _copies_on_write():
            return np.asarray(_Snapshot(column, as_floats(column, what, copy=False)))
        floats = as_floats(column, what, copy=False)
        return copy_threaded(floats) if self.copy else floats

    def categories(self, name: str) -> Array:
        """A column as it is, for a model that takes text."""
        return np.array(self[name], dtype=object)

    def is_text(self, name: str) -> bool:
        column = self[name]
        return not isinstance(column, Defines) and has_text(np.asarray(column))

    def align(self, index: Any, owner: str) -> None:
        """Rows pair up by position, so labelled rows must carry the same labels."""
        if index is None or index is self.index:
            return
        if self.index is None:
            self.index, self._index_owner = index, owner
        elif not index.equals(self.index):
            raise SympropError(
                f"The pandas indexes of {owner} and of {self._index_owner} differ. Align them "
                "with reindex, or pass .to_numpy() to pair the rows by position. An estimate has "
                "the index of its data, so propagate plain arrays to pair it with other rows."
            )

    def require_not_declared(self, declared: Collection[str]) -> None:
        for name in self.names:
            if name in declared:
                raise SympropError(
                    f"The data has a column {name!r}, but the model already declares {name!r}. "
                    f"Drop the column, or use model.replace({name}=...) to change it. To add an "
                    f"error to the column, declare {name}=Normal({name!r}, std)."
                )
