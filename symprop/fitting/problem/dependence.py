"""The options that tie rows to each other or to earlier knowledge, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of
from symprop.errors import SympropError, listing, suggestion
from symprop.fitted.drift import as_times
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.priors import read_priors
from symprop.nodes.base import Node
from symprop.nodes.labels import Labels

_FEWEST_GROUPS = 3


@dataclass(frozen=True, eq=False)
class Level:
    """One level of groups, such as the lots, or the vials within them."""

    # Each row's group, from 0. A row without a label is a group of its own.
    codes: Array
    # The columns that together name a group, if the labels came from the data.
    columns: tuple[str, ...]
    # The parameters that differ between its groups, in independent blocks. With none, each
    # response has an offset.
    random: tuple[tuple[str, ...], ...] = ()


def nested(labels: Labels) -> tuple[Level, ...]:
    """Return a level for each column, but for those too poor to have a scatter of their own."""
    levels: list[Level] = []
    inner_count = math.prod(labels.shape)
    for depth in range(len(labels.columns), 0, -1):
        codes = labels.outer(depth).specimens.ravel()
        count = codes.max(initial=-1) + 1
        is_last_chance = depth == 1 and not levels
        if _FEWEST_GROUPS <= count < inner_count or is_last_chance:
            levels.insert(0, Level(codes, labels.names[:depth]))
            inner_count = count
    return tuple(levels)


def _levels(curve: Curve, groups: Any, random: Any) -> tuple[Level, ...]:
    def labels(given: Any, option: str) -> Labels:
        return Labels.read(given, option, curve.data, curve.shape)

    if not isinstance(random, Mapping):
        if groups is None and random is not None:
            raise SympropError(
                "random needs groups: the column that says which rows are one specimen, as in "
                "groups='specimen'."
            )
        blocks = () if random is None else random_blocks(random, curve)
        levels = () if groups is None else nested(labels(groups, "groups"))
        return tuple(replace(level, random=blocks) for level in levels)
    if groups is not None:
        raise SympropError("random names its own labels here, so leave groups out.")
    crossed = []
    for key, names in random.items():
        own = labels(list(key) if isinstance(key, tuple) else key, "random")
        crossed.append(Level(own.specimens.ravel(), own.names, random_blocks(names, curve)))
    return tuple(crossed)


def random_blocks(random: Any, curve: Curve) -> tuple[tuple[str, ...], ...]:
    """Return the names in `random`, as blocks that are independent of each other."""
    entries = list(random) if isinstance(random, list | tuple) else [random]
    if not any(isinstance(entry, list | tuple) for entry in entries):
        entries = [entries]
    blocks = tuple(tuple(e) if isinstance(e, list | tuple) else (e,) for e in entries)
    names, known = sum(blocks, ()), (*curve.parameters.names, *curve.equation.responses)
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise SympropError(
                f"random has {name!r:.60}, which is neither a parameter nor a response. Choose "
                f"among {listing(known)}."
            )
    if not all(blocks) or len({*names}) < len(names):
        raise SympropError(f"random={random!r:.80} must name one parameter or more, each once.")
    if unused := [name for name in curve.parameters.chosen(curve.unused) if name in names]:
        raise SympropError(f"The law does not use {listing(unused)}. Take it out of random.")
    return blocks


@dataclass(frozen=True, eq=False)
class Dependence:
    """`cov`, `groups`, `random`, `autocorrelation` and `prior`, as numbers and nodes."""

    cov: Array | None = None
    levels: tuple[Level, ...] = ()  # outermost first, or if they cross, as they were given
    times: Array | None = None
    # The column in which new rows may give their time.
    time_column: str | None = None
    priors: dict[str, Node] = field(default_factory=dict)
    # Whether variances are estimated by restricted maximum likelihood, or else by the plain one.
    is_restricted: bool = True

    @classmethod
    def of(
        cls,
        curve: Curve,
        cov: Any,
        groups: Any,
        autocorrelation: Any,
        prior: Any,
        random: Any = None,
        reml: bool = True,
        specimens: Level | None = None,
    ) -> Dependence:
        """`specimens` are those that features describe, in place of `groups` and `random`."""
        groups = None if groups is False else groups
        levels = (specimens,) if specimens else _levels(curve, groups, random)
        if autocorrelation is not None and isinstance(random, Mapping) and len(levels) > 1:
            raise SympropError(
                "autocorrelation runs within one series, which crossed labels do not define. Give "
                "groups and a list as random."
            )
        if cov is not None and (levels or autocorrelation is not None):
            raise SympropError(
                "cov already states how the rows are correlated. Leave out groups and "
                "autocorrelation, or give sigma in place of cov."
            )
        return cls(
            None if cov is None else _square_matrix(cov, len(curve.observed)),
            levels,
            None if autocorrelation is None else _times(autocorrelation, curve),
            autocorrelation if isinstance(autocorrelation, str) else None,
            {} if prior is None else read_priors(prior, curve),
            bool(reml),
        )

    @property
    def gaps(self) -> dict[str, Array]:
        """The rows that lack a time."""
        name = self.time_column or "autocorrelation"
        return {} if self.times is None else {name: np.isnan(self.times)}

    def covariance_of(self, observations: Array) -> Array | None:
        if self.cov is None:
            return None
        matrix = self.cov[np.ix_(observations, observations)]
        variances = matrix.diagonal()
        if not (np.isfinite(matrix).all() and (variances > 0).all()):
            row = observations[(np.isfinite(matrix).all(axis=1) & (variances > 0)).argmin()]
            raise SympropError(
                f"cov is not positive definite: row {row} needs finite numbers, and a positive "
                "variance on the diagonal."
            )
        correlation = matrix / np.sqrt(variances)[:, None] / np.sqrt(variances)
        if abs(correlation - correlation.T).max() > 1e-8:
            raise SympropError("cov is not symmetric. Give the whole covariance matrix.")
        eigenvalues = np.linalg.eigvalsh(correlation)
        if eigenvalues[0] <= 1e-14 * eigenvalues[-1]:
            raise SympropError(
                f"cov is not positive definite: its correlations have the eigenvalue "
                f"{eigenvalues[0]:.3g}. Add each row's own variance to the diagonal, and give "
                "more digits if it was rounded."
            )
        return np.asarray(matrix)


def _square_matrix(cov: Any, size: int) -> Array:
    matrix = as_floats(cov, "cov")
    if matrix.shape != (size, size):
        raise SympropError(
            f"cov has the shape {matrix.shape}, and needs {(size, size)}: a row and a column for "
            "each row of the data, response after response. For independent rows, give sigma."
        )
    return matrix


def _times(given: Any, curve: Curve) -> Array:
    data = curve.data
    if isinstance(given, str):
        if given not in data.names:
            raise SympropError(
                f"autocorrelation={given!r} is no column of the data. "
                f"{suggestion(given, data.names)}"
            )
        given = curve.column(given) if given in curve.binding.terms else data[given]
    data.align(index_of(given), "autocorrelation")
    times = as_times(given, "autocorrelation")
    if times.size != curve.size or np.isinf(times).any():
        raise SympropError(
            "autocorrelation must name the column along which the scatter is correlated, such as "
            f"the time, or give one finite number for each of the {curve.size:,} rows."
        )
    return times.ravel()
