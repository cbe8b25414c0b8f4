"""Estimates as a pandas column.

A column only notes which row of which estimate each cell is. So selecting, sorting and joining
cost what they cost for numbers, and the cells become one estimate again when they are computed on.
"""

from __future__ import annotations

import operator
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np
import pandas
from pandas.api.extensions import ExtensionArray, ExtensionDtype, register_extension_dtype, take
from pandas.api.indexers import check_array_indexer
from pandas.api.types import is_list_like

from symprop.arrays import Array
from symprop.errors import SympropError
from symprop.lazy import cached_property
from symprop.nodes.base import gathered
from symprop.results.arithmetic import NoSuchArithmetic, is_pandas
from symprop.results.complex_estimate import ComplexEstimate
from symprop.results.estimate import Estimate
from symprop.results.gathering import arranged, as_estimate, at_rows, nominal
from symprop.results.text import formatted

_PANDAS = (pandas.Series, pandas.DataFrame, pandas.Index)
_REDUCTIONS = ("sum", "mean", "prod", "min", "max", "var", "std")
_AS_NUMBERS = "Take x = uncertain(column), which NumPy takes, or its x.value, x.std and x.unit."

# pandas has no hook for these jobs, and takes the cells as an array. So each is known by its code.
_RANKING, _WINDOWS, _JSON = "pandas.core.methods.selectn", "pandas.core.window", "pandas.io.json"
_REFUSED = {
    "pandas.plotting": "be plotted",
    "matplotlib": "be plotted",
    "pandas.core.reshape.merge.merge_asof": "be the key of merge_asof",
    "pandas.core.groupby.groupby.quantile": "give quantiles",
}


class _Parent:
    """An estimate whose rows are cells. The box keeps NumPy from looking into it."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate

    @cached_property
    def values(self) -> Array:
        return nominal(self.estimate).reshape(-1)

    def text(self, row: int) -> str:
        """From the figures of all rows, which are found once."""
        whole, ends = self.estimate, self.estimate._lopsided_ends
        value, std = (np.asarray(own).flat[row] for own in (whole.value, whole._std))
        return formatted(
            value, std, whole.unit, "", ends if ends is None else ends.reshape(2, -1)[:, row]
        )


class Cell(Estimate):
    """A scalar from a column. pandas needs it to be no sequence, and equal to its like."""

    _place: tuple[_Parent, int]
    __pandas_priority__ = 0

    def __new__(cls, *args: Any, **fields: Any) -> Any:
        """What is computed from a cell is a plain estimate."""
        return Estimate(*args, **fields) if args else object.__new__(cls)

    @classmethod
    def of(cls, parent: _Parent, row: int) -> Cell:
        whole, cell = parent.estimate, object.__new__(cls)
        scalar = at_rows(whole, np.asarray(row)) if whole.shape else replace(whole)
        vars(cell).update(vars(scalar), _place=(parent, row))
        cell.name = f"{whole.name}[{row}]" if whole.shape else whole.name
        return cell

    @property
    def __iter__(self) -> NoReturn:
        raise AttributeError("__iter__")

    def __str__(self) -> str:
        return self._place[0].text(self._place[1])

    def __hash__(self) -> int:
        return hash(self._place[0].values[self._place[1]])

    def __eq__(self, other: object) -> bool:
        """Whether it is the same quantity, and not merely one with the same figures."""
        if isinstance(other, Cell) and other._place == self._place:
            return True
        if isinstance(other, (EstimateArray, *_PANDAS)):
            return NotImplemented
        if isinstance(other, np.ndarray):
            return np.vectorize(lambda own: self == own, [bool])(other)  # type: ignore[no-any-return]
        if not isinstance(other, Estimate) or other.shape or other.unit != self.unit:
            return False
        if not np.isclose(nominal(self), nominal(other), rtol=1e-14, atol=0):
            return False
        return bool((self - other).std <= 1e-12 * self.std)


def _beside_pandas(inherited: Callable[..., Any]) -> Callable[..., Any]:
    """pandas aligns its own objects, and then hands over a frame's numbers as one 2-D array."""

    def method(self: Cell, *args: Any, **options: Any) -> Any:
        if any(isinstance(value, (EstimateArray, *_PANDAS)) for value in args):
            return NotImplemented
        found = inherited(self, *args, **options)
        is_frame = found.ndim == 2 and is_pandas(sys._getframe(1))
        return _Columns(map(_as_column, found)) if is_frame else found

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Cell, _method, _beside_pandas(getattr(Estimate, _method)))
Cell.__array_ufunc__ = _beside_pandas(Estimate.__array_ufunc__)  # type: ignore[method-assign]


@register_extension_dtype
class EstimateDtype(ExtensionDtype):  # type: ignore[misc]
    name, type, na_value, _is_numeric = "estimate", Estimate, np.nan, True

    @classmethod
    def construct_array_type(cls) -> Any:
        return EstimateArray

    def _get_common_dtype(self, dtypes: Sequence[Any]) -> Any:
        """Plain numbers join a column as exact ones."""
        return self if all(own == self or own.kind in "iuf" for own in dtypes) else None

    def __repr__(self) -> str:
        return self.name


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: EstimateArray, *others: Any) -> Any:
        if any(isinstance(other, _PANDAS) for other in others):
            return NotImplemented
        return _elementwise(function, (*others, self) if reflected else (self, *others))

    return method


def _elementwise(function: Callable[..., Any], values: Sequence[Any]) -> EstimateArray:
    if any(name.startswith(_WINDOWS) for name in _callers()):  # for their covariance
        _NoWindows().__array_ufunc__()
    gaps = [own.isna() for own in values if isinstance(own, EstimateArray)]
    found = function(*(np.nan if own is pandas.NA else gathered(own) for own in values))
    return _as_column(found, np.logical_or.reduce(np.broadcast_arrays(*gaps)))


def _as_column(estimate: Estimate, missing: Array | None = None) -> EstimateArray:
    """Rows that are known to be `missing` are left out, so that they cause no warning."""
    if len(estimate.shape) != 1 or isinstance(estimate, ComplexEstimate):
        raise NoSuchArithmetic(
            f"A column holds real numbers in one line, but {estimate.name!r} is complex or has "
            f"the shape {estimate.shape}. Select a line, or its .real or .imag."
        )
    if missing is not None and missing.any():
        places = np.where(missing, -1, (~missing).cumsum() - 1)
        return _as_column(estimate[~missing]).take(places, allow_fill=True)  # type: ignore[no-any-return]
    parent = _Parent(estimate)
    parents = np.where(np.isnan(parent.values), np.array(None), np.array(parent))
    return EstimateArray(parents, np.arange(len(parents)))


class EstimateArray(ExtensionArray):  # type: ignore[misc]
    """Each cell's parent, which is None where the cell is missing, and its row there."""

    dtype = EstimateDtype()

    def __init__(self, parents: Array, rows: Array) -> None:
        self._parents, self._rows = parents, rows

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Any:
        scalars = scalars.array if isinstance(scalars, pandas.Series) else scalars
        if isinstance(scalars, cls):
            return scalars.copy() if copy else scalars
        if isinstance(scalars, Estimate):
            return _as_column(scalars)
        items = list(scalars)
        # The plain numbers make one estimate. A gap in it would bring a warning when they print.
        gaps = [isinstance(item, Estimate) or pandas.isna(item) is True for item in items]
        numbers = [0.0 if is_gap else item for item, is_gap in zip(items, gaps, strict=True)]
        column = _as_column(as_estimate(numbers))
        column._parents[gaps] = None
        for row, item in enumerate(items):
            if isinstance(item, Cell):
                column._parents[row], column._rows[row] = item._place
            elif isinstance(item, Estimate):
                column._parents[row], column._rows[row] = _as_column(item[None])._parents[0], 0
        return column

    @classmethod
    def _from_scalars(cls, scalars: Any, *, dtype: Any) -> Any:
        if not any(isinstance(item, Estimate) for item in scalars):
            raise TypeError("These are no estimates.")
        return cls._from_sequence(scalars)

    @classmethod
    def _from_factorized(cls, values: Any, original: Any) -> Any:
        return cls._from_sequence(values)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[EstimateArray]) -> EstimateArray:
        parents, rows = zip(*((own._parents, own._rows) for own in to_concat), strict=True)
        return cls(np.concatenate(parents), np.concatenate(rows))

    def _gather(self, values: Any) -> Estimate:
        return as_estimate(values)

    def _gathered(self) -> Estimate:
        codes, parents = pandas.factorize(self._parents)
        if len(parents) == 1 and codes.min() == 0:
            whole: Estimate = parents[0].estimate
            if whole.shape == self.shape and np.array_equal(self._rows, np.arange(len(self))):
                return whole if whole._index is None else replace(whole, _index=None)

        def layout(*numbers: Array) -> Array:
            """A missing cell has the code -1, and so gets the NaN at the end."""
            firsts = np.cumsum([0, *map(np.size, numbers[:-1])])
            every: Array = np.concatenate([np.ravel(own) for own in numbers])
            return np.asarray(every[firsts[codes] + np.where(codes < 0, 0, self._rows)])

        return arranged(*(parent.estimate for parent in parents), np.nan, layout=layout)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        key = check_array_indexer(self, key)
        parents, rows = self._parents[key], self._rows[key]
        if not np.ndim(rows):
            return np.nan if parents is None else Cell.of(parents, int(rows))
        selected = EstimateArray(parents, rows)
        selected._readonly = getattr(self, "_readonly", False) and rows.base is not None
        return selected

    def __setitem__(self, key: Any, value: Any) -> None:
        if getattr(self, "_readonly", False):
            raise ValueError("Cannot modify read-only array")
        key, is_one = check_array_indexer(self, key), not is_list_like(value)
        new = self._from_sequence([value] if is_one else value)
        self._rows[key] = new._rows[0] if is_one else new._rows
        self._parents[key] = new._parents[0] if is_one else new._parents

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:
        places = take(np.arange(len(self)), indices, allow_fill=allow_fill, fill_value=-1)
        if allow_fill:
            return self._concat_same_type([self, self._from_sequence([fill_value])])[places]
        return self[places]

    def copy(self) -> EstimateArray:
        return EstimateArray(self._parents.copy(), self._rows.copy())

    def isna(self) -> Array:
        return np.asarray(pandas.isna(self._parents))

    @property
    def nbytes(self) -> int:
        return self._parents.nbytes + self._rows.nbytes

    def _values_for_argsort(self) -> Array:
        return nominal(self._gathered())

    def _hash_pandas_object(self, **options: Any) -> Any:
        return pandas.util.hash_array(self._values_for_argsort(), **options)

    def searchsorted(self, value: Any, side: Any = "left", sorter: Any = None) -> Any:
        return self._values_for_argsort().searchsorted(nominal(as_estimate(value)), side, sorter)

    def value_counts(self, dropna: bool = True) -> Any:
        counts = pandas.Series(np.asarray(self)).value_counts(sort=False, dropna=dropna)
        return counts.set_axis(pandas.Index(self._from_sequence(counts.index)))

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self.__array__(str) if dtype == np.dtype(str) else super().astype(dtype, copy)

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_WINDOWS):
            return _NoWindows()
        return super().to_numpy(dtype, copy=True, **options)

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        return str

    def _values_for_json(self) -> Array:
        return np.array([None if cell is np.nan else str(cell) for cell in self], dtype=object)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise SympropError("Unable to avoid copy while creating an array of estimates.")
        callers = _callers()
        if next(iter(callers), "").startswith(_RANKING):
            return self._values_for_argsort()
        if any(name.startswith(_JSON) for name in callers):
            return self._values_for_json()
        for code, job in _REFUSED.items():
            if any(name.startswith(code) for name in callers):
                self._refuse(job)
        if _is_for_numpy(callers):
            self._refuse("go into this function as an array of objects")
        if np.dtype(dtype or object).kind not in "OU":
            self._refuse(f"become {np.dtype(dtype)} without losing its uncertainty")
        cells = np.fromiter(self, dtype=object, count=len(self))
        return cells if dtype in (None, object) else np.array(list(map(str, cells)), dtype=dtype)

    def _refuse(self, what: str) -> NoReturn:
        raise NoSuchArithmetic(f"A column of estimates cannot {what}. {_AS_NUMBERS}")

    def __arrow_array__(self, type: Any = None) -> NoReturn:
        self._refuse("go into Arrow or Parquet with its sources")

    def _quantile(self, *args: Any, **options: Any) -> NoReturn:
        self._refuse("give quantiles")

    def round(self, *args: Any, **options: Any) -> EstimateArray:
        """It prints with the digits that its uncertainty warrants, so it stays as it is."""
        return self.copy()

    def interpolate(self, **options: Any) -> NoReturn:
        self._refuse("fill its gaps by itself, but np.interp takes estimates")

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __divmod__, __rdivmod__ = _operator(np.divmod), _operator(np.divmod, True)
    __neg__, __pos__, __abs__ = _operator(operator.neg), _operator(operator.pos), _operator(abs)
    __lt__ = __le__ = __gt__ = __ge__ = _operator(operator.lt)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, _PANDAS):
            return NotImplemented
        others = other if is_list_like(other) else [other] * len(self)
        pairs = zip(self, others, strict=True)
        return np.array([isinstance(a, Cell) and a == b for a, b in pairs], dtype=bool)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, _PANDAS) else ~(self == other)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(own, _PANDAS) for own in inputs):
            return NotImplemented
        if ufunc is np.isnan:
            return self.isna()
        if ufunc is np.matmul:
            return ufunc(*map(gathered, inputs))
        return _elementwise(partial(getattr(ufunc, method), **options), inputs)

    def _reduce(
        self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: Any
    ) -> Any:
        if name not in _REDUCTIONS:
            self._refuse(f"give its {name}")
        present, ddof = self[~self.isna()], options.get("ddof", 1)
        needed = max(_fewest(name, ddof), options.get("min_count", 0), 0 if skipna else len(self))
        spread = {"ddof": ddof} if name in ("var", "std") else {}
        found = (
            getattr(np, name)(present._gathered(), **spread) if len(present) >= needed else np.nan
        )
        return self._from_sequence([found]) if keepdims else found

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> EstimateArray:
        if name != "cumsum":
            self._refuse(f"give its {name}")
        missing = self.isna() if skipna else np.logical_or.accumulate(self.isna())
        return _as_column(np.where(missing, 0, self._gathered()).cumsum(), missing)  # type: ignore[arg-type]

    def _groupby_op(
        self, *, how: str, min_count: int, ngroups: int, ids: Array, **more: Any
    ) -> Any:
        if how not in (*_REDUCTIONS, "sem", "first", "last"):
            self._refuse(f"give the {how} of groups")
        skips, ddof = more.get("skipna", True), more.get("ddof", 1)
        rows = np.flatnonzero((ids >= 0) & ~(self.isna() & skips))
        rows = rows[np.argsort(ids[rows], kind="stable")]
        counts = np.bincount(ids[rows], minlength=ngroups)
        too_few = counts < max(min_count, _fewest(how, ddof))
        if how in ("first", "last"):
            ends = counts.cumsum() - (counts if how == "first" else 1)
            return self.take(np.append(rows, -1)[np.where(too_few, -1, ends)], allow_fill=True)
        if how in ("min", "max", "prod"):
            groups = np.split(rows, counts.cumsum())[:-1]
            return self._from_sequence(
                [self[own]._reduce(how, skipna=skips, min_count=min_count) for own in groups]
            )
        found = _of_groups(how, self._gathered(), rows, counts, ddof)
        return _as_column(found.named(f"{how} of groups"), too_few)


def _callers() -> dict[str, FrameType]:
    """The functions of pandas and NumPy that are running, from the innermost outwards."""
    found, libraries = {}, ("pandas.", "numpy.", "matplotlib.", __name__)
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        if not (module := frame.f_globals.get("__name__", "")).startswith(libraries):
            break
        found[f"{module}.{frame.f_code.co_name}"] = frame
    return found


def _is_for_numpy(callers: dict[str, FrameType]) -> bool:
    """Of a call such as np.diff(column), pandas sees only the request for an array."""
    methods = [name for name in callers if re.match(r"pandas(?!.*(arraylike|ufunc))", name)]
    if any("array_equ" in name for name in callers):  # which would just say False
        return False
    if not methods:
        return any(name.startswith("numpy.") for name in callers)
    return methods[-1].endswith(".__array__") and callers[methods[-1]].f_locals["dtype"] is None


class _NoWindows:
    """Numbers that refuse at their first use, since pandas hides an error in converting them."""

    def __array_ufunc__(self, *args: Any, **options: Any) -> NoReturn:
        raise SympropError(
            "A column of estimates has no rolling, expanding or weighted windows. Add shifted "
            f"columns, as in (column + column.shift())/2, or use cumsum. {_AS_NUMBERS}"
        )


class _Columns(list[EstimateArray]):
    """What pandas splits into columns, as it would a 2-D array of this type."""

    ndim, dtype = 2, EstimateDtype()


def _fewest(reduction: str, ddof: int) -> int:
    """How many cells it needs."""
    return ddof + 1 if reduction in ("var", "std", "sem") else int(reduction not in ("sum", "prod"))


def _of_groups(how: str, x: Any, rows: Array, counts: Array, ddof: int) -> Any:
    """`rows` lists the rows of the first group, then those of the second, and so on."""
    if how == "sum":
        return _group_sums(x, rows, counts)
    divisor = np.where(counts, counts, np.nan)
    # Without their unit, since temperatures in degC have a mean but no sum.
    mean = _group_sums(replace(x, _unit=None), rows, counts) / divisor
    mean._unit = x._unit
    if how == "mean":
        return mean
    squares = (x[rows] - mean[np.repeat(np.arange(len(counts)), counts)]) ** 2
    variance = _group_sums(squares, np.arange(len(rows)), counts)
    variance /= np.where(counts > ddof, counts - ddof, np.nan)
    if how == "var":
        return variance
    deviation = np.sqrt(variance / divisor if how == "sem" else variance)
    return deviation.to(x._unit.difference) if x._unit else deviation


def _group_sums(x: Any, rows: Array, counts: Array) -> Any:
    """Groups of about one size share a table, which zeros fill. So memory follows the rows."""
    firsts, classes = counts.cumsum() - counts, np.log2(counts.clip(1)).astype(int) // 2
    if counts.max(initial=0) * len(counts) <= 4 * len(rows):
        classes[:] = 0
    tables, order = [], np.argsort(classes, kind="stable")
    for size_class in np.unique(classes):
        own = np.flatnonzero(classes == size_class)
        steps = np.arange(counts[own].max())
        places = rows.take(firsts[own, None] + steps, mode="clip")
        is_real = steps < counts[own, None]
        tables.append(np.where(is_real, x[places], 0).sum(axis=1))
    if len(tables) == 1:
        return tables[0]
    return arranged(*tables, np.zeros(0), layout=lambda *own: np.concatenate(own)[order.argsort()])
