"""Estimates as the columns of one pandas frame."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from symprop.arrays import Array
from symprop.core.source import KINDS
from symprop.core.threads import copy_threaded
from symprop.errors import SympropError
from symprop.methods.base import TOTAL
from symprop.results.estimate import Estimate


def frame_of(
    estimates: Iterable[Estimate], index: Any, level: float | None, is_partition: bool = False
) -> Any:
    """A lopsided result has its 95% interval unasked, but all partitions need the same columns."""
    import pandas

    columns: dict[str, Array] = {}
    units: dict[str, str] = {}
    for estimate in estimates:
        is_lopsided = level is None and not is_partition and estimate._lopsided_ends is not None
        own = _columns(estimate, 0.95 if is_lopsided else level)
        for clash in own.keys() & columns.keys():
            raise SympropError(f"Two columns would be named {clash!r}. Rename that node.")
        columns.update(own)
        if estimate.unit is not None:
            units |= {label: estimate.unit for label in own if own[label].dtype != bool}
    shapes = {column.shape for column in columns.values()}
    try:
        shape = np.broadcast_shapes(*shapes, () if index is None else index.shape)
    except ValueError:
        raise SympropError(
            f"The shapes {sorted(shapes)} do not make one table. Name nodes of one shape, "
            "as in to_frame(['y'])."
        ) from None
    if len(shape) > 1:
        index = pandas.MultiIndex.from_product([range(size) for size in shape])
    elif index is not None and shape != index.shape:
        index = None
    for name, column in columns.items():
        whole = column if column.shape == shape else np.broadcast_to(column, shape)
        columns[name] = (whole if whole.flags.writeable else copy_threaded(whole)).reshape(-1)
    frame = pandas.DataFrame(columns, index=index, copy=False)
    if units:
        frame.attrs["units"] = units
    return frame


def _columns(estimate: Estimate, level: float | None) -> dict[str, Array]:
    """An array that can be written to is new, and the frame may keep it. Others must be copied."""
    name = estimate.name
    # Beside its interval, a variance that does not settle misleads nobody.
    propagation = estimate._with_variance() if level is None else estimate._propagation
    columns = {
        name: estimate.value,
        f"{name}_std": propagation.new_std(TOTAL),
        **{f"{name}_{kind}_std": propagation.new_std(kind) for kind in KINDS},
        f"{name}_valid": estimate.valid,
    }
    if level is not None:
        columns[f"{name}_low"], columns[f"{name}_high"] = estimate.interval(level)
        columns[f"{name}_median"] = propagation.quantile(np.asarray(0.5), TOTAL)
    return {label: np.asarray(column) for label, column in columns.items()}
