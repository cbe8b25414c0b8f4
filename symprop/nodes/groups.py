"""The `groups` of a propagation: a label for each row that says which specimen it is."""

from typing import Any

import numpy as np

from symprop.arrays import Array, Shape, as_rows, index_of
from symprop.core.noise import LABELS
from symprop.core.terms import Constant, Term
from symprop.errors import SympropError, row_name, suggestion
from symprop.nodes.data import Data


def read_groups(groups: Any, data: Data, rows: Shape) -> tuple[Array, Term]:
    """Return each row's specimen: as a number from 0, and as a hash of its label.

    The hashes fit in a float, and are equal for equal labels in any propagation.
    """
    import pandas

    is_column = isinstance(groups, str)
    if is_column:
        if groups not in data.names:
            raise SympropError(
                f"groups={groups!r} is no column of the data. {suggestion(groups, data.names)}"
            )
        groups = data[groups]
    groups = as_rows(groups, rows, "groups")
    data.align(index_of(groups), "groups")
    labels = np.asarray(groups)
    if labels.ndim == 0 and not is_column:
        raise SympropError(f"groups={groups!r} must be a column's name, labels, or False.")
    codes, distinct = pandas.factorize(labels.ravel())
    if (codes < 0).any():
        raise SympropError(
            f"groups has no label in {row_name(np.argmax(codes < 0))}. Give every row a label."
        )
    # Whole numbers are equal labels whether they come as integers or as floats.
    texts = [str(int(x) if isinstance(x, float) and x % 1 == 0 else x) for x in distinct.tolist()]
    hashes = pandas.util.hash_array(np.array(texts, dtype=object)) >> np.uint64(11)
    codes = codes.reshape(labels.shape)
    return codes, Constant(hashes[codes], LABELS)
