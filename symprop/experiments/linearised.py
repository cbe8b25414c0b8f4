"""A quantity and the possible measurements, to first order in the variables that they share."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from symprop.arrays import Array, require_memory
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.evaluation import evaluate
from symprop.core.noise import Noise
from symprop.core.source import ALEATORIC
from symprop.core.terms import Term
from symprop.fitted.joint_loadings import joint_loadings, written_out
from symprop.linalg import spans
from symprop.methods.jacobian import jacobian
from symprop.methods.loadings import FieldLoadings, Loadings
from symprop.methods.variables import variables_of


def linearise(target: Term, outputs: Sequence[Term], count: int, engine: str) -> tuple[Array, ...]:
    """Return the arrays of `choose`. Each of the `outputs` has `count` rows, the candidates."""
    slopes = [derivatives(output) for output in outputs]
    shared = [{e: s for e, s in own.items() if not _is_noise(e)} for own in slopes]
    sources = {error.source for own in shared for error in jacobian(own, (count,), engine)}
    size = math.prod(target.shape)
    tangents = [(derivatives(target), target.shape), *((own, (count,)) for own in shared)]
    with np.errstate(all="ignore"):
        parts = list(joint_loadings(tangents, engine, sources))
        vectors = _as_array(parts, size + count * len(outputs), size)
    measured = vectors[size:].reshape(len(outputs), count, -1).transpose(1, 0, 2)
    return vectors[:size], measured, _noise_covariance(slopes, count, engine)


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


def _as_array(parts: Sequence[Loadings], size: int, targets: int) -> Array:
    """All the parts side by side. It is the largest array of the job, so it is never copied."""
    matrices = [own if isinstance(own, FieldLoadings) else written_out(own) for own in parts]
    ranks = [own.rank if isinstance(own, FieldLoadings) else own.shape[1] for own in matrices]
    require_memory(
        2 * size * sum(ranks),
        f"Comparing {size:,} rows and measurements, through {sum(ranks):,} independent errors,",
        "Give fewer candidates, such as a random sample of them.",
    )
    vectors = np.zeros((size, sum(ranks)))
    for own, columns in zip(matrices, spans(ranks), strict=True):
        if not isinstance(own, FieldLoadings):
            vectors[:, columns] = own.toarray()
            continue
        for rows, values in own.vectors():
            vectors[rows, columns] = values
        if biases := {at for field, _ in own.points.values() for at in field.bias_variables}:
            _remove_biases(vectors[:, columns], sorted(biases), targets)
    return vectors


def _remove_biases(vectors: Array, biases: list[int], targets: int) -> None:
    """Let the bias in the first rows, the targets, fall in step with the rest of their error.

    A refit mends a bias only near the new rows. Left as one variable, any measurement anywhere
    would seem to remove it all: for boosting that promised 0.13 of the variance, and 0.68 stayed.
    """
    whole = np.linalg.norm(vectors[:targets], axis=1, keepdims=True)
    vectors[:, biases] = 0
    rest = np.linalg.norm(vectors[:targets], axis=1, keepdims=True)
    vectors[:targets] *= np.where(rest > 0, whole / rest, 0.0)
