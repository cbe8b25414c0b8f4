"""Array types, and the conversion of users' numbers."""

import numbers
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from symprop.errors import SympropError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
# A float for a scalar quantity, otherwise an array.
Numbers: TypeAlias = Any

MAX_DENSE_ELEMENTS = 250_000_000  # 2 GB of float64


def is_from(value: object, library: str, class_name: str) -> bool:
    """Test a type without importing its library: if it is not loaded, it made no value."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, getattr(module, class_name, ()))


def is_complex(value: Any) -> bool:
    """Return whether a value is a complex number, or an array, quantity or list of them."""
    if isinstance(value, list | tuple):
        return any(isinstance(item, complex) for item in value)
    value = value.magnitude if is_from(value, "pint", "Quantity") else value
    return isinstance(value, complex) or getattr(getattr(value, "dtype", None), "kind", "") == "c"


def is_positive_number(value: Any) -> bool:
    """Return whether it is one real number above 0, within the range of float64."""
    return isinstance(value, numbers.Real) and 0 < value <= sys.float_info.max  # type: ignore[operator]


def index_of(value: Any) -> Any:
    """The row labels of a pandas object, otherwise None."""
    labelled = is_from(value, "pandas", "Series") or is_from(value, "pandas", "DataFrame")
    return value.index if labelled else None


def require_same_index(index: Any, other: Any, whose: str) -> None:
    """Rows pair up by position, so labelled rows must carry the same labels."""
    if not (index is None or other is None or index is other or index.equals(other)):
        raise SympropError(
            f"The pandas indexes of {whose} differ. Align them with reindex, or pair the rows by "
            "position: pass .to_numpy(), or propagate plain arrays."
        )


def as_rows(value: Any, rows: Shape, what: str) -> Any:
    """Take a frame of one column as that column, where it goes with flat rows.

    Its shape (n, 1) would otherwise pair every row with every other.
    """
    is_frame = is_from(value, "pandas", "DataFrame") or is_from(value, "polars", "DataFrame")
    if not is_frame or len(rows) > 1:
        return value
    if value.shape[1] != 1:
        raise SympropError(f"{what} is a frame of {value.shape[1]} columns. Give one column.")
    return value[value.columns[0]]


def as_floats(value: Any, what: str, copy: bool = True) -> Array:
    """Real numbers as float64, with NaN for whatever is missing or masked."""
    if is_from(value, "pint", "Quantity"):  # NumPy would drop the unit
        raise SympropError(
            f"{what} must be plain numbers, but is in {value.units}. Use .m_as(unit)."
        )
    if is_from(getattr(value, "dtype", None), "pint_pandas", "PintType"):
        raise SympropError(
            f"{what} must be plain numbers, but is in {value.dtype.units}. Use .pint.m_as(unit)."
        )
    if isinstance(value, list | tuple) and "pint" in sys.modules:
        samples = dict(zip(map(type, value), value, strict=True)).values()
        if any(is_from(item, "pint", "Quantity") for item in samples):
            raise SympropError(
                f"{what} is a list of pint quantities. Give one quantity that holds an array."
            )
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and "pandas" in sys.modules:  # its NA has no float
            array = np.where(sys.modules["pandas"].isna(array), np.nan, array)
        if array.dtype.kind not in "biufO" or (array.dtype.kind == "O" and has_text(array)):
            raise TypeError
        floats = array.astype(np.float64, copy=copy)
    except SympropError as error:  # an estimate says why it is no number
        raise SympropError(f"{what} must be real numbers. {error}") from None
    except (TypeError, ValueError, OverflowError):
        raise SympropError(
            f"{what} must be real numbers within the range of float64, but got "
            f"{_first_offender(value)}. Convert it to numbers, with NaN where one is missing."
        ) from None
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, floats)
    return floats


def has_text(array: Array) -> bool:
    if array.dtype.kind == "O":
        return any(isinstance(item, str | bytes) for item in array.flat)
    return array.dtype.kind in "US"


def _first_offender(value: Any) -> str:
    try:
        items = list(np.asarray(value, dtype=object).flat)
    except ValueError:
        items = [value]
    for item in items:
        try:
            float(item)
        except (TypeError, ValueError):
            return f"{item!r:.60}"
        except OverflowError:
            return "a larger integer"
    return f"{items[0] if items else value!r:.60}"


def public(array: Array) -> Numbers:
    """What users receive: a Python scalar, or an array that cannot alter the result."""
    array = np.asarray(array)
    if array.ndim == 0:
        return array.item()
    view = array.view()
    view.flags.writeable = False
    return view


def take_rows(array: Array, shape: Shape, rows: Array | slice) -> Array:
    """Elements of `array` as broadcast to `shape`, by flat position. A scalar stays one."""
    if array.size == 1:
        return array.reshape(())
    if array.shape == shape and (array.ndim == 1 or array.flags.c_contiguous):
        return array.reshape(-1)[rows]
    return np.asarray(np.broadcast_to(array, shape).flat[rows])


def blocks(size: int, block_size: int, first: int = 0) -> list[slice]:
    step = max(block_size, 1)
    return [slice(start, min(start + step, size)) for start in range(first, size, step)]


def require_memory(elements: int, request: str, alternative: str) -> None:
    if elements > MAX_DENSE_ELEMENTS:
        raise SympropError(
            f"{request} needs {elements * 8 / 1e9:,.1f} GB, and the limit is "
            f"{MAX_DENSE_ELEMENTS * 8 / 1e9:.0f} GB. {alternative}"
        )


def as_matrix(columns: Sequence[Array]) -> Array:
    return np.array(columns).T
