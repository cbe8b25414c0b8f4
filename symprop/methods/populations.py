"""Which copies of a source are the same quantities, when results of several calls meet."""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.evaluation import evaluate
from symprop.core.noise import Draw, Population
from symprop.errors import SympropWarning, warn

_CACHED_ROWS = 32_768
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def representatives(
    populations: Iterable[Population], identify: Callable[[Population], Hashable] | None = None
) -> dict[Population, Population]:
    """For each population, the first one that holds the same quantities."""
    by_source: dict[Hashable, list[Population]] = {}
    for population in dict.fromkeys(populations):
        by_source.setdefault(population.source, []).append(population)
    found: dict[Population, Population] = {}
    for rivals in by_source.values():
        if len(rivals) == 1:
            found[rivals[0]] = rivals[0]
            continue
        _warn_of_rival_poolings(rivals)
        first: dict[Hashable, Population] = {}
        for population in rivals:
            key = (identify or _fingerprint)(population)
            found[population] = first.setdefault(key, population)
    return found


def _warn_of_rival_poolings(rivals: list[Population]) -> None:
    """A sum over a Dask frame keeps only a pooled form of its rows' own errors."""
    pooled = {p.fingerprint for p in rivals if isinstance(p.fingerprint, tuple)}
    if not pooled:
        return
    label, rows = rivals[0].source.label, {rows for _, rows, _ in pooled}
    if len(rows) < len(pooled):
        warn(
            SympropWarning,
            f"Sums from separate propagations of one Dask frame both hold {label!r}, and its "
            "errors are taken as independent between them. Put both quantities in one model, and "
            "take both sums from its result.",
        )
    in_memory = [p for p in rivals if p.shape and not isinstance(p.fingerprint, tuple)]
    if any(pooling_key(int(row_hashes(own).sum()), 1) in rows for own in in_memory):
        warn(
            SympropWarning,
            f"A sum over a Dask frame meets the same rows in memory. Both hold {label!r}, and its "
            "errors are taken as independent between them. Put both quantities in one model, and "
            "take both from its result.",
        )


def pooling_key(checksum: int, sums: int) -> str:
    """Names the errors that the first so many `sums` keep of the rows with this checksum."""
    return f"{checksum} {sums}"


def row_hashes(population: Population) -> Array:
    """A number for each row, from its anchors. Their sum tells tables apart, in any order."""
    hashes = np.ones(math.prod(population.shape), dtype=np.uint64)
    columns = [own.reshape(-1) for own in evaluate(population.anchors, "numpy", population.shape)]
    for rows in blocks(len(hashes), _CACHED_ROWS):
        block = hashes[rows]
        for column in columns:
            block ^= (column[rows] + 0.0).view(np.uint64)  # the two zeros are one number
            block *= _MIXER
            block ^= block >> np.uint64(32)
        block *= _MIXER
    return hashes


def _fingerprint(population: Population) -> Hashable:
    if population.fingerprint is None:
        digest = hashlib.sha256(repr(population.shape).encode())
        arrays = [evaluate([anchor])[0] for anchor in population.anchors]
        for array in arrays if population.labels is None else [*arrays, population.labels]:
            # Equal numbers can differ in their bits: the two zeros, and the many NaNs.
            canonical = np.where(np.isnan(array), np.nan, array + 0.0)
            digest.update(repr(canonical.shape).encode())
            digest.update(np.ascontiguousarray(canonical).data)
        population.fingerprint = digest.digest()
    return population.fingerprint


def has_repeated_rows(draw: Draw) -> bool:
    """Whether two of the copies in use have the same anchors."""
    import pandas

    population = draw.population
    if population.size < 2 or not population.anchors:
        return False
    used = slice(None) if draw.chosen is None else np.unique(draw.chosen)
    columns = evaluate(population.anchors, shape=population.shape)
    rows = pandas.DataFrame(dict(enumerate(column.reshape(-1)[used] for column in columns)))
    return bool(rows.dropna().duplicated().any())
