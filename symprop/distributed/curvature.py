"""A sum over all partitions where first order fails, with the curvature that its rows had."""

from __future__ import annotations

import math

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, Noise, error_terms
from symprop.core.rewriting import substitute
from symprop.core.terms import Constant, RowSum, Term, zeros
from symprop.methods.linearity.points import stratified_scores
from symprop.methods.linearity.probe import Probe, noise_errors
from symprop.methods.monte_carlo.resolution import tangent_of
from symprop.methods.variables import entries_of

# A sample is repeated to about this many rows, each with other errors of its own.
CURVED_ROWS = 1024
_SHIFT_POINTS, _VARIANCE_POINTS = 256, 2048


def shift_of(term: Term, rows: Array, seed: int = 0) -> float:
    """The sum, over these rows, of how far each one's mean lies from its value.

    Each row has draws of its own. The error of shared points would grow faster than the sum's.
    """
    generator, shift = np.random.default_rng(seed), 0.0
    for some in blocks(len(rows), 1024):
        probe = Probe(term, rows[some])
        scores = generator.standard_normal((probe.dimensions, probe.count, _SHIFT_POINTS))
        actual, tangent = probe.changes(probe.errors(scores), _SHIFT_POINTS)
        shift += np.nanmean(actual - tangent, axis=1).sum()
    return shift


def stays_linear(entry: Term) -> bool:
    """Whether it is a fit's error that a sum holds in other variables than its rows do."""
    if not isinstance(entry, FieldError):
        return False
    return bool(entry.source.parts) or entry.place.field.fixed_basis() is not entry.place.field


def with_own_variance(total: Term, sample: Term, rows: int, weight: float) -> Term:
    """A first-order `total` of so many weighted rows, with the true variance of their own errors.

    Their sum is normal, so only its size changes, as the `sample` of the rows shows.
    """
    probe = Probe(sample, np.arange(sample.shape[0]))
    scores = stratified_scores(2 * probe.dimensions, _VARIANCE_POINTS)
    errors, others = map(probe.errors, np.split(scores, 2))
    start, so_far = np.array(probe.changes(errors, _VARIANCE_POINTS)), np.zeros(2)
    own = [entry for entry in probe.entries if isinstance(entry, Noise) and entry.shape]
    # Redrawing one more source at a time splits the variance among them, with none left over.
    for source in dict.fromkeys(noise.source for noise in own):
        errors |= {noise: others[noise] for noise in own if noise.source == source}
        redrawn = np.nanmean((probe.changes(errors, _VARIANCE_POINTS) - start) ** 2, (1, 2)) / 2
        (true, linear), so_far = np.sqrt(np.fmax(redrawn - so_far, 0)), redrawn
        pooled = [e for e in error_terms([total]) if e.source == source and e.shape]
        if linear > 1e-6 * true:
            total = substitute([total], {noise: noise * (true / linear) for noise in pooled})[total]
        elif pooled:  # it has no slope to scale
            total += RowSum(pooled[-1], np.arange(1), true * weight * math.sqrt(rows), total.node)
    return total


def shared_curvature(sample: Term, weight: float) -> Term:
    """What the shared errors add to `weight` times the rows' mean, beyond its tangent and shift.

    The rows' own errors stay at evenly spread values, which stand for those of all rows.
    """
    count, entries = sample.shape[0], entries_of([sample])
    own = [entry for entry in entries if isinstance(entry, Noise) and entry.shape]
    nominal: dict[Term, Term] = {
        entry: zeros(entry.shape) for entry in (*own, *filter(stays_linear, entries))
    }
    spread = noise_errors(own, lambda width: stratified_scores(width, count), as_normal=False)
    fixed = nominal | dict(zip(own, map(Constant, spread), strict=True))
    bent = substitute([sample], fixed)[sample]
    if not bent.uncertain:
        return Constant(0.0)
    values = evaluate([bent])[0]
    rows = np.flatnonzero(np.isfinite(values))  # an error may lead out of the domain
    mean = values[rows].mean() + shift_of(bent, rows) / len(rows)
    # As two sums, since the check follows a sum's bend only along that sum's own slope.
    parts = bent - float(mean), tangent_of(substitute([sample], nominal)[sample])
    curved, tangent = (RowSum(part, rows, weight / len(rows), sample.node) for part in parts)
    return curved - tangent
