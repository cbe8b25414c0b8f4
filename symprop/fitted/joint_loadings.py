"""Several quantities to first order, as loadings on the independent variables of all of them."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from symprop.arrays import Shape
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.methods.jacobian import Jacobian, jacobian
from symprop.methods.loadings import FieldLoadings, Loadings, SparseLoadings, loadings

# A quantity's slopes, as `derivatives` gives them, and its shape.
Tangent = tuple[Mapping[Any, Term], Shape]


def joint_loadings(
    tangents: Sequence[Tangent], engine: str = "numpy", sources: Container[Source] | None = None
) -> Iterator[Loadings]:
    """Yield independent sets, with a row for each element of one quantity after another."""
    start, size = 0, sum(prod(shape) for _, shape in tangents)
    by_source: dict[Source, Jacobian] = {}
    for slopes, shape in tangents:
        padding = start, size - start - prod(shape)
        for error, blocks in jacobian(slopes, shape, engine).items():
            by_source.setdefault(error.source, {}).setdefault(error, []).extend(
                replace(b, weights=np.pad(b.weights, padding), rows=np.pad(b.rows, padding))
                for b in blocks
            )
        start += prod(shape)
    for source, parts in by_source.items():
        if sources is None or source in sources:
            yield from loadings(parts, source.factor, size, engine)


def written_out(part: Loadings) -> Any:
    """Return them as a matrix, which is sparse unless they are a field's."""
    if isinstance(part, FieldLoadings):
        return np.vstack([vectors for _, vectors in part.vectors()])
    assert isinstance(part, SparseLoadings)
    pieces = []
    for block in part.blocks:
        used = np.flatnonzero(np.nan_to_num(block.weights))
        layout = (part.scale * block.weights)[used], (used, block.rows[used])
        shape = len(block.rows), block.matrix.shape[0]
        pieces.append(sparse.csr_array(layout, shape=shape) @ block.matrix)
    return sum(pieces[1:], pieces[0])
