"""Sobol indices from paired draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symprop.arrays import Array
from symprop.core.source import Source
from symprop.methods.monte_carlo.sampler import Scheme
from symprop.methods.monte_carlo.sweeps import Sweeps


class Indices(NamedTuple):
    """Groups × rows, as shares of the variance."""

    first: Array
    total: Array


def sobol_indices(sweeps: Sweeps, groups: Sequence[frozenset[Source]], std: Array) -> Indices:
    """`groups` divide all sources among them.

    Redraw one group twice, against two backgrounds. The mean product of the two changes is its own
    variance, and their mean square is its total (Owen, 2013; Jansen, 1999). The error of each is
    in proportion to the group's effect, so a small share is as precise as a large one.
    """
    everything = frozenset[Source]().union(*groups)
    pairs = [(Scheme(group), Scheme(everything - group)) for group in groups]
    ends = Scheme(), Scheme(everything)
    schemes = list(dict.fromkeys([*ends, *(scheme for pair in pairs for scheme in pair)]))
    # Products of changes need scaling only where they could overflow or underflow.
    scale = np.where((std > 0) & ((std < 1e-100) | (std > 1e100)), std, 1)[:, None]
    is_scaled = bool((scale != 1).any())

    def products(draws: list[Array], rows: slice) -> Array:
        by_scheme, sums = dict(zip(schemes, draws, strict=True)), list[Array]()
        with np.errstate(all="ignore"):
            for alone, others in pairs:
                one = by_scheme[alone] - by_scheme[ends[0]]
                two = by_scheme[ends[1]] - by_scheme[others]
                if is_scaled:
                    one, two = one / scale[rows], two / scale[rows]
                sums += _sums_of_pair(one, two)
        return np.reshape(sums, (2 * len(pairs), len(draws[0])))

    sums = sweeps.summed(schemes, products, 2 * len(groups))
    own, shared = sums[0::2].clip(min=0), sums[1::2]
    # Every interaction involves two groups or more, which bounds their sum. The bounds meet for
    # an additive model and for a pair of groups.
    whole = 2 * sweeps.samples * np.nan_to_num(std / scale[:, 0]) ** 2
    fewest, most = shared.max(axis=0, initial=0), shared.sum(axis=0) / 2
    interactions = np.clip(whole - own.sum(axis=0), np.minimum(fewest, most), most)
    variance = np.maximum(own.sum(axis=0) + interactions, 1e-300)
    return Indices(own / variance, np.minimum((own + shared) / variance, 1))


def _sums_of_pair(one: Array, two: Array) -> tuple[Array, Array]:
    """For each row, without the invalid draws: Σ one·two, and ½ Σ (one − two)²."""
    own = np.einsum("ij,ij->i", one, two)
    if not np.isfinite(own).all():
        invalid = ~np.isfinite(one + two)
        one[invalid] = two[invalid] = 0
        own = np.einsum("ij,ij->i", one, two)
    one -= two
    return own, np.einsum("ij,ij->i", one, one) / 2
