"""A quantity and the possible measurements, to first order in the variables that they share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array, require_memory
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise
from symprop.core.source import ALEATORIC, Source
from symprop.core.terms import Term
from symprop.methods.jacobian import Jacobian, jacobian
from symprop.methods.loadings import FieldLoadings, Loadings, SparseLoadings, loadings
from symprop.methods.variables import variables_of


class Linearised(NamedTuple):
    """The arguments of `greedy.choose`."""

    targets: Array
    measured: Array
    noise: Array


def linearise(target: Term, outputs: Sequence[Term], count: int, engine: str) -> Linearised:
    """For `count` candidates. Each of the `outputs` has a row for each of them."""
    slopes = [derivatives(output) for output in outputs]
    shared = [{e: s for e, s in own.items() if not _is_noise(e)} for own in slopes]
    parts = [jacobian(own, (count,), engine) for own in shared]
    sources = dict.fromkeys(error.source for part in parts for error in part)
    size = math.prod(target.shape)
    parts.insert(0, jacobian(derivatives(target), target.shape, engine))
    vectors = _on_shared_variables(parts, [size] + [count] * len(outputs), list(sources), engine)
    measured = vectors[size:].reshape(len(outputs), count, -1).transpose(1, 0, 2)
    return Linearised(vectors[:size], measured, _noise_covariance(slopes, count, engine))


def _is_noise(entry: Entry) -> bool:
    """Whether each experiment draws this error afresh."""
    return isinstance(entry, Noise) and (entry.source.kind == ALEATORIC or bool(entry.shape))


def _noise_covariance(slopes: Sequence[dict[Entry, Term]], count: int, engine: str) -> Array:
    covariance = np.zeros((count, len(slopes), len(slopes)))
    for variables in variables_of(entry for own in slopes for entry in own if _is_noise(entry)):
        factor = np.zeros((count, len(slopes), variables.rank))
        for output, own in enumerate(slopes):
            terms = variables.loadings(own, variables.source.factor)
            values = evaluate(list(terms.values()), engine, (count,))
            for column, value in zip(terms, values, strict=True):
                factor[:, output, column] = value
        covariance += factor @ factor.mT
    return covariance


def _on_shared_variables(
    parts: Sequence[Jacobian], sizes: Sequence[int], sources: Sequence[Source], engine: str
) -> Array:
    """The loadings of all parts' elements, one part beneath the other, on these sources."""
    total, start = sum(sizes), 0
    stacked: dict[Source, Jacobian] = {source: {} for source in sources}
    for part, size in zip(parts, sizes, strict=True):
        padding = start, total - start - size
        for error, blocks in part.items():
            if error.source in stacked:
                stacked[error.source].setdefault(error, []).extend(
                    replace(b, weights=np.pad(b.weights, padding), rows=np.pad(b.rows, padding))
                    for b in blocks
                )
        start += size
    with np.errstate(all="ignore"):
        columns = [
            _written_out(own, total, sizes[0])
            for source, part in stacked.items()
            for own in loadings(part, source.factor, total, engine)
        ]
    return np.hstack([np.zeros((total, 0)), *columns])


def _written_out(own: Loadings, size: int, targets: int) -> Array:
    if isinstance(own, FieldLoadings):
        _require_room(size, own.rank)
        vectors = np.concatenate([vectors for _, vectors in own.vectors()])
        biases = {at for field, _ in own.points.values() for at in field.bias_variables}
        return _without_biases(vectors, sorted(biases), targets) if biases else vectors
    assert isinstance(own, SparseLoadings)
    _require_room(size, own.blocks[0].width)
    dense = sum(block.weights[:, None] * block.matrix[block.rows].toarray() for block in own.blocks)
    return np.asarray(own.scale[:, None] * dense)


def _without_biases(vectors: Array, biases: list[int], targets: int) -> Array:
    """Let the bias in the first rows, the targets, fall in step with the rest of their error.

    A refit mends a bias only near the new rows. Left as one variable, any measurement anywhere
    would seem to remove it all: for boosting that promised 0.13 of the variance, and 0.68 stayed.
    """
    whole = np.linalg.norm(vectors[:targets], axis=1, keepdims=True)
    vectors[:, biases] = 0
    rest = np.linalg.norm(vectors[:targets], axis=1, keepdims=True)
    vectors[:targets] *= np.where(rest > 0, whole / rest, 0.0)
    return vectors


def _require_room(size: int, rank: int) -> None:
    require_memory(
        3 * size * rank,
        f"Comparing {size:,} rows and measurements, through a fit's {rank:,} independent errors,",
        "Give fewer candidates, such as a random sample of them.",
    )
