"""Categorical features, which travel through the graph as numbers."""

from typing import Any

import numpy as np
import pandas

from symprop.arrays import Array
from symprop.errors import SympropError, listing


def encode(values: Array, known: tuple[Any, ...], feature: str) -> Array:
    """Each value's position among the known ones, and NaN where it is missing."""
    flat = values.reshape(-1)
    codes = pandas.Index(known, dtype=object).get_indexer(flat)
    unknown = flat[(codes < 0) & ~pandas.isna(flat)]
    if unknown.size:
        raise SympropError(
            f"{feature!r} holds the category {unknown[0]!r}, which the estimator never saw. "
            f"It knows {listing(known)}. Correct the value, or drop those rows."
        )
    return np.where(codes < 0, np.nan, codes).reshape(values.shape)
