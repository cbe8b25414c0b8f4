"""The statistics of fits that were trained on the same rows: how their errors correlate."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence

import networkx as nx
import numpy as np
from scipy.linalg import block_diag

from symprop.arrays import Array
from symprop.joint.field import JointField, Part
from symprop.joint.training_rows import JoinableRows, Overlap, overlap
from symprop.lazy import cached_property
from symprop.linalg import joint_root, matrix_power, orthonormal, spans, unit_columns, whitening


class FitsOnSameRows:
    """Members are numbered in an order that depends on their data alone."""

    def __init__(self, members: Sequence[JoinableRows], overlaps: dict[tuple[int, int], Overlap]):
        self.members, self.overlaps = tuple(members), overlaps
        self.outputs = spans([member.residuals.shape[1] for member in members])
        self.probes = [member.probe() for member in members]
        self._fields: dict[tuple[bool, ...], JointField] = {}

    @cached_property
    def columns(self) -> list[tuple[int, ...]]:
        """The position of each member's features among the distinct features of them all."""
        columns: list[tuple[int, ...]] = []
        count = 0
        for b, member in enumerate(self.members):
            places: dict[int, int] = {}
            for a in range(b):
                for own, other in self.overlaps[a, b].features if (a, b) in self.overlaps else ():
                    if columns[a][own] not in places.values():
                        places.setdefault(other, columns[a][own])
            for other in range(member.X.shape[1]):
                if other not in places:
                    places[other], count = count, count + 1
            columns.append(tuple(places[other] for other in range(member.X.shape[1])))
        return columns

    @cached_property
    def typical_features(self) -> dict[int, float]:
        return {
            place: float(np.nanquantile(column, 0.5, method="lower"))
            for member, places in zip(self.members, self.columns, strict=True)
            for place, column in zip(places, member.X.T, strict=True)
        }

    def _root(
        self, scores: Sequence[Array], prepare: Callable[[Array], Array], diluted: bool = False
    ) -> Array:
        """Of the correlation between the members' scores, each whitened on the common rows."""
        correlation = np.zeros((self.outputs[-1].stop,) * 2)
        for (a, b), found in self.overlaps.items():
            own, other = scores[a][found.rows[0]], scores[b][found.rows[1]]
            known = np.isfinite(own).all(axis=1) & np.isfinite(other).all(axis=1)
            block = orthonormal(prepare(own[known])).T @ orthonormal(prepare(other[known]))
            if diluted:
                block *= len(own) / (len(scores[a]) * len(scores[b])) ** 0.5
            correlation[self.outputs[a], self.outputs[b]] = block
        return joint_root(correlation + correlation.T, self.outputs)

    @cached_property
    def scatter_root(self) -> Array:
        return self._root([member.scatter_scores() for member in self.members], lambda s: s)

    @cached_property
    def residual_root(self) -> Array:
        return self._root([member.residuals for member in self.members], unit_columns)

    @cached_property
    def error_root(self) -> Array:
        """The fits' own errors go together only as far as they come from the same rows."""
        return self._root([member.residuals for member in self.members], unit_columns, True)

    def field(self, intact: tuple[bool, ...]) -> JointField:
        if intact not in self._fields:
            latents = self._latents([a for a, kept in enumerate(intact) if kept])
            parts = [
                Part(probe.field, self.columns[a] if probe.features else (), own, latents.get(a))
                for a, (probe, own) in enumerate(zip(self.probes, self.outputs, strict=True))
            ]
            self._fields[intact] = JointField(parts, self._mixing(intact))
        return self._fields[intact]

    def _latents(self, intact: list[int]) -> dict[int, Array]:
        """z = Qᵀε for the training rows' standard errors ε, so Cov(z, z′) = Qᵀ Cov(ε, ε′) Q′."""
        if len(intact) < 2:
            return {a: np.eye(self.probes[a].field.rank) for a in intact}
        bases = {a: self._row_basis(a) for a in intact}
        latent = dict(zip(intact, spans([bases[a].shape[2] for a in intact]), strict=True))
        correlation = np.zeros((latent[intact[-1]].stop,) * 2)
        for (a, b), found in self.overlaps.items():
            if a in bases and b in bases:
                errors = self.residual_root[self.outputs[a]] @ self.residual_root[self.outputs[b]].T
                own, other = bases[a][found.rows[0]], errors @ bases[b][found.rows[1]]
                correlation[latent[a], latent[b]] = np.tensordot(own, other, ((0, 1), (0, 1)))
        root = joint_root(correlation + correlation.T, list(latent.values()))
        return {a: root[latent[a]] for a in intact}

    def _row_basis(self, a: int) -> Array:
        """Q, as rows × outputs × rank: the whitened loadings of the training rows."""
        member = self.members[a]
        loadings = self.probes[a].field.loadings(list(member.X.T))
        loadings = np.where(np.isfinite(loadings), loadings, 0.0)
        loadings = whitening(np.nan_to_num(member.residuals).T)[1] @ loadings
        if member.weights is not None:
            loadings *= np.sqrt(member.weights)[:, None, None]
        return orthonormal(loadings.reshape(-1, loadings.shape[2])).reshape(loadings.shape)

    def _mixing(self, intact: tuple[bool, ...]) -> Array:
        """Whitened joint errors in terms of whitened own ones. Intact fields take in no other."""
        sizes = [own.stop - own.start for own in self.outputs]
        kept = np.repeat(intact, sizes)
        mixing = np.eye(len(kept))
        if not kept.any():
            return self.error_root
        if not kept.all():
            units = [unit_columns(np.nan_to_num(member.residuals)) for member in self.members]
            within = block_diag(*(matrix_power(unit.T @ unit, 0.5) for unit in units))
            of_intact, of_mixed = (within @ self.error_root)[kept], self.error_root[~kept]
            explained = of_mixed @ of_intact.T @ matrix_power(of_intact @ of_intact.T, -0.5)
            rest = matrix_power(of_mixed @ of_mixed.T - explained @ explained.T, 0.5)
            mixing[np.ix_(~kept, kept)], mixing[np.ix_(~kept, ~kept)] = explained, rest
        return mixing


def rank_of(lineage: JoinableRows) -> bytes:
    """An order of members that repeats from run to run, as identities do not."""
    return hashlib.sha256(np.ascontiguousarray(lineage.residuals).data).digest()


@functools.lru_cache(maxsize=8)
def fits_on_same_rows(lineages: tuple[JoinableRows, ...]) -> list[FitsOnSameRows]:
    """The groups of two or more that common rows connect."""
    ordered = sorted(lineages, key=rank_of)
    graph = nx.Graph()
    for b, second in enumerate(ordered):
        for a, first in enumerate(ordered[:b]):
            if found := overlap(first, second):
                graph.add_edge(a, b, overlap=found)
    related_sets = []
    for group in map(sorted, nx.connected_components(graph)):
        edges = graph.edges(group, data="overlap")
        pairs = {(group.index(min(a, b)), group.index(max(a, b))): found for a, b, found in edges}
        members = [ordered[a] for a in group]
        related_sets.append(FitsOnSameRows(members, dict(sorted(pairs.items()))))
    return related_sets
