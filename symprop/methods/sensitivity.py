"""The derivative of a quantity by any term upstream of it."""

from collections.abc import Callable

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import derivatives
from symprop.core.evaluation import evaluate
from symprop.core.noise import Draw, Noise, Population
from symprop.core.source import Source, new_identity
from symprop.core.terms import ONE, ZERO, RowSum, Term
from symprop.errors import SympropError


def sensitivity(with_replaced: Callable[[dict[Term, Term]], Term], by: Term, engine: str) -> Array:
    """Add a probe to `by`, and differentiate by that. It has the quantity's shape.

    A sum of many elements of `by` has one derivative for each, in the shape of `by`.
    """
    probe = Source(new_identity(), (by.node,), role="probe")
    target = with_replaced({by: by + Noise(Draw(Population(probe, by.shape)), 0, ZERO, ONE)})
    slopes = {
        entry: slope
        for entry, slope in derivatives(target).items()
        if isinstance(entry, RowSum) or entry.source == probe
    }
    if len(slopes) <= 1 and not any(isinstance(entry, RowSum) for entry in slopes):
        return evaluate([next(iter(slopes.values()), ZERO)], engine, target.shape)[0]

    from symprop.methods.jacobian import jacobian

    found = jacobian(slopes, target.shape, engine)
    parts = [part for error, own in found.items() if error.source == probe for part in own]
    if not parts:
        return np.zeros(target.shape)
    if all(part.is_narrow() for part in parts):
        matrix = sum((part.written_out() for part in parts[1:]), parts[0].written_out())
        if by.shape and not target.shape:
            return np.asarray(matrix.toarray().reshape(by.shape))
        if np.diff(matrix.indptr).max(initial=0) <= 1:
            return np.asarray(matrix.sum(axis=1).reshape(target.shape))
    raise SympropError(
        f"Each row of {target.node!r} depends on several rows of {by.node!r}, so it has no single "
        "sensitivity. Take one row first, as in estimate[0].sensitivity(...)."
    )
