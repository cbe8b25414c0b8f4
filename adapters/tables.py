"""Users' X and y: their names and shapes, checked against the estimator."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from symprop.arrays import Array, as_floats, index_of, is_from
from symprop.errors import SympropError, listing


def is_frame(data: Any) -> bool:
    return is_from(data, "pandas", "DataFrame") or is_from(data, "polars", "DataFrame")


def _is_series(data: Any) -> bool:
    return is_from(data, "pandas", "Series") or is_from(data, "polars", "Series")


def column_names(data: Any) -> tuple[str, ...] | None:
    """None unless all are text, which is scikit-learn's rule too."""
    names = tuple(data.columns) if is_frame(data) else (data.name,) if _is_series(data) else ()
    return names if names and all(isinstance(name, str) and name for name in names) else None


def as_table(X: Any, what: str) -> Any:
    """Rows × features, in the user's own container if it has one. A vector is one feature."""
    if _is_series(X):
        X = X.to_frame()
    elif not (is_frame(X) or scipy.sparse.issparse(X)):
        try:
            array = np.asarray(X)
        except ValueError:
            raise SympropError(f"The rows of {what} differ in length. Give a table.") from None
        # A list's numbers must not turn into text.
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
        X = X[:, None] if X.ndim == 1 else X
    if len(X.shape) != 2 or 0 in X.shape:
        raise SympropError(
            f"{what} has the shape {X.shape}. Give a frame or an array of rows × features."
        )
    return X


def as_targets(y: Any, X: Any, what: str) -> Array:
    """Rows × outputs."""
    if is_from(y, "symprop.fitting.groups.result", "GroupFits"):
        raise SympropError(
            f"{what} is the result of fit_groups. Pass its .values, and y_cov=its .cov."
        )
    Y = as_floats(y, what)
    if Y.ndim not in (1, 2) or len(Y) != X.shape[0] or not Y.size:
        raise SympropError(
            f"{what} has the shape {Y.shape}, and its features have {X.shape[0]} rows. Give one "
            "value, or one row of outputs, for each of them."
        )
    Y = Y.reshape(len(Y), -1)
    if (bad := np.flatnonzero(~np.isfinite(Y).all(axis=1))).size:
        raise SympropError(
            f"{what} is missing or infinite in {bad.size} of {len(Y)} rows, first in row {bad[0]}. "
            "Drop those rows from both the features and the targets."
        )
    require_same_order(y, X, what)
    return Y


def require_same_order(values: Any, X: Any, what: str) -> None:
    """Rows pair up by position, as in scikit-learn, which shuffled labels would contradict."""
    own, other = index_of(values), index_of(X)
    comparable = own is not None and other is not None and own.is_unique and other.is_unique
    if comparable and len(own) == len(other) and not own.equals(other) and own.isin(other).all():
        raise SympropError(
            f"{what} has the pandas index of its features in another order. Align them with "
            ".loc[X.index], or pass .to_numpy() to pair the rows by position."
        )


def choose_names(given: Any, default: Sequence[str], argument: str, of: str) -> tuple[str, ...]:
    if given is None:
        names = tuple(default)
    else:
        names = tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)
    if len(names) != len(default) or not all(isinstance(name, str) and name for name in names):
        raise SympropError(
            f"{argument}={given!r:.100} must be one name, as text, for each of the "
            f"{len(default)} columns of {of}."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SympropError(
            f"Several columns of {of} are named {listing(repeated)}. Give distinct names in "
            f"{argument}=[...]."
        )
    return tuple(map(str, names))


def require_columns(X: Any, names: Sequence[str] | None, count: int | None, what: str) -> None:
    """The features must be those of the training, in their order."""
    given = column_names(X)
    if given and names is not None and given != tuple(names):
        if sorted(given) == sorted(names):
            raise SympropError(
                f"{what} has the columns {listing(given)}, but the estimator was trained on the "
                f"order {listing(names)}. Pass X with its columns in that order."
            )
        lacking = [name for name in names if name not in given]
        extra = [name for name in given if name not in names]
        raise SympropError(
            f"{what} does not have the columns that the estimator was trained on."
            + (f" It lacks {listing(lacking)}." if lacking else "")
            + (f" The estimator never saw {listing(extra)}." if extra else "")
            + f" Pass just the columns {listing(names)}."
        )
    if count is not None and X.shape[1] != count:
        raise SympropError(
            f"{what} has {X.shape[1]} columns, but the estimator was trained on {count}. Pass the "
            "features of its training, as rows × features."
        )


def read_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, "sample_weight")
    weights = weights if weights.ndim else np.full(rows, weights)
    if weights.shape != (rows,):
        raise SympropError(
            f"sample_weight has the shape {weights.shape}, and X has {rows} rows. Give one for "
            "each row."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise SympropError(
            f"sample_weight runs from {weights.min():g} to {weights.max():g}. Weights must be "
            "finite, not negative and not all zero. Pass those of the training."
        )
    return weights
