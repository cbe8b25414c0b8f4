"""Each source's share of the variance, row by row."""

from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.source import KINDS, Source, unique_labels
from symprop.methods.adaptive import Mended
from symprop.methods.base import TOTAL
from symprop.methods.linear import FirstOrder
from symprop.methods.monte_carlo import Simulation
from symprop.results.estimate import Estimate

MOST_LAYERS = 8


class Layer(NamedTuple):
    name: str
    kind: str
    shares: Array


def row_shares(estimate: Estimate, smallest: float) -> list[Layer]:
    """Of an estimate with one axis. Sources whose share stays below `smallest` are summed."""
    propagation = estimate._propagation
    std = propagation.std(TOTAL)
    known = (std > 0) & (std < np.inf)
    with np.errstate(all="ignore"):
        shares = {s: np.where(known, own, np.nan) for s, own in _by_source(estimate).items()}
    peaks = {source: np.nan_to_num(own).max() for source, own in shares.items()}
    ranked = sorted(shares, key=lambda source: -peaks[source])
    named = [source for source in ranked[:MOST_LAYERS] if peaks[source] >= smallest]
    labels, layers = unique_labels(propagation.sources), []
    for kind in KINDS:
        layers += [Layer(labels[s], kind, shares[s]) for s in named if s.kind == kind]
        if rest := [source for source in ranked if source.kind == kind and source not in named]:
            name = labels[rest[0]] if len(rest) == 1 else f"{len(rest)} more"
            layers.append(Layer(name, kind, np.sum([shares[source] for source in rest], axis=0)))
    if propagation.remainder_label and layers:
        left_over = np.maximum(1 - np.sum([layer.shares for layer in layers], axis=0), 0)
        layers.append(Layer(propagation.remainder_label, "", left_over))
    return layers


def _by_source(estimate: Estimate) -> dict[Source, Array]:
    propagation = estimate._propagation
    std = propagation.std(TOTAL)
    if isinstance(propagation, Simulation):
        return dict(zip(propagation.sources, propagation.sobol.first, strict=True))
    if isinstance(propagation, FirstOrder):
        by_source = propagation.contributions.by_source
        terms = [part for parts in by_source.values() for part in parts]
        values = iter(evaluate(terms, "numpy", estimate.shape))
        return {
            source: np.sum([(next(values) / std) ** 2 for _ in parts], axis=0)
            for source, parts in by_source.items()
        }
    if isinstance(propagation, Mended):
        simulation = estimate._simulation()
        return dict(zip(simulation.sources, simulation.sobol.first, strict=True))
    # Every method can give the budget of one row.
    rows = [row._propagation.source_deviations() for row in estimate]
    return {
        source: (np.array([row.get(source, 0.0) for row in rows]) / std) ** 2
        for source in propagation.sources
    }
