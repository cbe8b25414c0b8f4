"""Errors of a probe that are not independent: sums, and one fit's errors at several places."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import Entry
from symprop.core.evaluation import evaluate
from symprop.core.noise import FieldError, Noise, sources_of
from symprop.core.terms import Constant, Term, total
from symprop.methods.contributions import covariance

# The work grows with the cube of their number, so more than this count as independent.
_MOST_ENTRIES = 12
_ROUNDING = 1e-13


def coupled_entries(entries: Sequence[Entry]) -> list[Entry]:
    """The sums and fields that share a source with another entry, and the noises in such sums."""
    noises = [entry for entry in entries if isinstance(entry, Noise)]
    holders = {
        entry: entry.place if isinstance(entry, FieldError) else entry
        for entry in entries
        if not isinstance(entry, Noise)
    }
    if not holders or len(entries) < 2:
        return []
    held = {
        holder: {entry.source} if isinstance(entry, FieldError) else set(sources_of([entry]))
        for entry, holder in holders.items()
    }
    uses = Counter(source for sources in held.values() for source in sources)
    inside = [noise for noise in noises if noise.source in uses]
    uses.update(noise.source for noise in inside)
    shared = [entry for entry, own in holders.items() if any(uses[s] > 1 for s in held[own])]
    return [*inside, *shared] if len(inside) + len(shared) <= _MOST_ENTRIES else []


class Coupling:
    """Gives sums and fields their first-order correlation with each other and with the noises.

    Each is its regression on the noises, which keep their own laws, plus a normal remainder.
    """

    def __init__(self, entries: Sequence[Entry], spreads: Mapping[Entry, Array]) -> None:
        self.noises = [entry for entry in entries if isinstance(entry, Noise)]
        self.others = [entry for entry in entries if not isinstance(entry, Noise)]
        standardised: list[Term] = [*self.noises]
        for entry in self.others:
            spread = spreads[entry]
            standardised.append(entry / Constant(np.where(spread > 0, spread, 1)))
        products, split = _covariance(standardised), len(self.noises)
        # An entry without a first-order error still needs a variable, to drive its curvature.
        places = np.arange(split, len(entries))
        products[:, places, places] = 1
        across = products[:, split:, :split]
        self._slopes = across @ np.linalg.pinv(products[:, :split, :split], 1e-10, True)
        left = products[:, split:, split:] - self._slopes @ across.swapaxes(1, 2)
        sizes, axes = np.linalg.eigh(left)
        roots = np.sqrt(np.where(sizes > _ROUNDING, sizes, 0))
        self._root = axes * roots[:, None] @ axes.swapaxes(1, 2)

    def correlated(self, errors: Mapping[Term, Array]) -> dict[Term, Array]:
        """New standardised errors for the sums and fields, from independent ones."""
        weights = np.concatenate([self._slopes, self._root], axis=2)
        given = [errors[entry] for entry in (*self.noises, *self.others)]
        return {
            entry: np.asarray(sum(weights[:, row, [at]] * own for at, own in enumerate(given)))
            for row, entry in enumerate(self.others)
        }


def _covariance(terms: Sequence[Term]) -> Array:
    """Rows × terms × terms. The terms are columns or scalars, so all pairs fit side by side."""
    first, second = np.triu_indices(len(terms))
    left, right = (
        total(term * Constant(side == place) for place, term in enumerate(terms))
        for side in (first, second)
    )
    pairs = evaluate([total(covariance(left, right, "numpy").values())], "numpy", left.shape)[0]
    pairs = np.nan_to_num(pairs.reshape(-1, len(first)), posinf=0, neginf=0)
    matrix = np.empty((len(pairs), len(terms), len(terms)))
    matrix[:, first, second] = matrix[:, second, first] = pairs
    return matrix
