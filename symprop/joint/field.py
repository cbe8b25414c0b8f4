"""One field for the errors of several fits, which keeps each fit's own variance in every row.

There are two ways to correlate fields. Least squares is linear in its training rows' errors, so
its latent variables are correlated exactly, and its field stays *intact*. Any other field is
*mixed*: whitened within each row, combined with the others by a root of the residuals'
correlation, and scaled back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symprop.arrays import Array, blocks
from symprop.core.noise import Field
from symprop.core.source import Source
from symprop.linalg import spans, triangular, whitening


@dataclass(frozen=True, eq=False)
class Part:
    field: Field
    # Its features' positions among the joint field's, and likewise its outputs'.
    columns: tuple[int, ...]
    outputs: slice
    # For an intact field: its latent variables in terms of those that all intact fields share.
    latent: Array | None

    def own(self, columns: Sequence[Array]) -> list[Array]:
        return [columns[place] for place in self.columns]


class JointField(Field):
    """The latent vector holds the intact fields' variables, spare ones, and each mixed field's.

    A spare variable stands in wherever a field is zero or infinite, and so has no direction.
    """

    def __init__(self, parts: Sequence[Part], mixing: Array) -> None:
        self.parts, self.mixing = tuple(parts), mixing
        self.output_count = len(mixing)
        self.follows_features = all(part.field.follows_features for part in parts)
        self.intact = [part for part in parts if part.latent is not None]
        # A field of rank 0 awaits its basis. It goes last, so that it will displace no other.
        mixed = [part for part in parts if part.latent is None]
        self.mixed = sorted(mixed, key=lambda part: not part.field.rank)
        shared = max((part.latent.shape[1] for part in parts if part.latent is not None), default=0)
        self._lay_out(shared)

    def _lay_out(self, shared: int) -> None:
        sizes = [shared, self.output_count, *(part.field.rank for part in self.mixed)]
        self.shared, self.spare, *self.private = spans(sizes)
        self.rank = sum(sizes)

    def basis_for(self, columns: Sequence[Array]) -> Field:
        return self._of({part: part.field.basis_for(part.own(columns)) for part in self.parts})

    def fixed_basis(self) -> Field | None:
        fields = {part: own for part in self.parts if (own := part.field.fixed_basis())}
        return self._of(fields) if len(fields) == len(self.parts) else None

    def _of(self, fields: dict[Part, Field]) -> Field:
        """The same joint field, with these in place of its parts' own."""
        if all(field is part.field for part, field in fields.items()):
            return self
        parts = {part: replace(part, field=field) for part, field in fields.items()}
        based = JointField(list(parts.values()), self.mixing)
        based.mixed = [parts[part] for part in self.mixed]
        based._lay_out(self.shared.stop)
        return based

    def embedded(self, part: Part, loadings: Array) -> Array:
        """Loadings on one part's latent variables, as loadings on the joint ones."""
        joint = np.zeros((*loadings.shape[:-1], self.rank))
        if part.latent is None:
            joint[..., self.private[self.mixed.index(part)]] = loadings
        else:
            joint[..., self.shared] = _finite(loadings) @ part.latent
            joint[~np.isfinite(loadings).all(axis=-1), 0] = np.inf
        return joint

    def _own_factors(self, columns: Sequence[Array]) -> list[tuple[Array, Array]]:
        """Outputs and their row factor: for the intact fields together, and each mixed one."""
        size, outputs = len(columns[0]) if columns else 1, np.arange(self.output_count)
        factors = [(outputs[p.outputs], p.field.row_factor(p.own(columns))) for p in self.mixed]
        if self.intact:
            together = np.concatenate([outputs[part.outputs] for part in self.intact])
            factor = np.zeros((size, len(together), len(together)))
            for rows in blocks(size, 2_000_000 // (len(together) * self.shared.stop + 1)):
                some = [column[rows] for column in columns]
                own = [(p.field.loadings(p.own(some)), p.latent) for p in self.intact]
                joint = np.concatenate([_finite(one) @ latent for one, latent in own], axis=1)
                triangle = triangular(joint.mT)
                factor[rows, :, : triangle.shape[1]] = triangle.mT
                known = np.concatenate([np.isfinite(one).all(axis=2) for one, _ in own], axis=1)
                factor[rows][~known] = np.inf
            factors.append((together, factor))
        return factors

    def _whitened(self, columns: Sequence[Array]) -> tuple[Array, Array, Array]:
        """The fields' own roots, their inverses, and the outputs that cannot be estimated."""
        size, count = len(columns[0]) if columns else 1, self.output_count
        root, inverse = np.zeros((2, size, count, count))
        unknown = np.zeros((size, count), dtype=bool)
        for outputs, factor in self._own_factors(columns):
            block = slice(None), outputs[:, None], outputs
            root[block], inverse[block] = whitening(_finite(factor))
            unknown[:, outputs] = ~np.isfinite(factor).all(axis=2)
        return root, inverse, unknown

    def row_factor(self, columns: Sequence[Array]) -> Array:
        root, _, unknown = self._whitened(columns)
        factor = root @ self.mixing
        rows, outputs = np.nonzero(unknown)
        factor[rows, outputs, outputs] = np.inf
        return np.asarray(factor)

    def _combination(self, columns: Sequence[Array]) -> tuple[Array, Array, Array]:
        """Each row's joint errors in terms of the fields' own errors, and of spare variables."""
        root, inverse, unknown = self._whitened(columns)
        factor = root @ self.mixing
        return factor @ inverse, factor @ (np.eye(self.output_count) - inverse @ root), unknown

    def loadings(self, columns: Sequence[Array]) -> Array:
        of_own, of_spare, unknown = self._combination(columns)
        loadings = np.zeros((*unknown.shape, self.rank))
        loadings[:, :, self.spare] = of_spare
        for part in self.parts:
            own = of_own[:, :, part.outputs] @ _finite(part.field.loadings(part.own(columns)))
            if part.latent is None:
                loadings[:, :, self.private[self.mixed.index(part)]] = own
            else:
                loadings[:, :, self.shared] += own @ part.latent
        loadings[unknown, 0] = np.inf
        return loadings

    def project(self, columns: Sequence[Array], weights: Any) -> Array:
        """Through each field's own `project`, which may never write its loadings out."""
        from scipy import sparse

        of_own, of_spare, unknown = self._combination(columns)
        size = len(unknown)
        projected = np.zeros((weights.shape[0], self.rank))
        projected[:, self.spare] = weights @ of_spare.reshape(-1, self.output_count)
        for part in self.parts:
            # The inverse has no entries for an output that is unknown, so it gets no weight.
            layout = of_own[:, :, part.outputs], np.arange(size), np.arange(size + 1)
            own = sparse.csr_array(weights @ sparse.bsr_array(layout).tocsr())
            own.eliminate_zeros()
            if not part.columns:
                count = part.field.output_count
                own = own @ sparse.kron(np.ones((size, 1)), sparse.eye_array(count), "csr")
            projected += self.embedded(part, part.field.project(part.own(columns), own))
        projected[abs(weights) @ unknown.ravel().astype(float) > 0, 0] = np.inf
        return projected


class PartAlone(Field):
    """Another field on one part's latent variables, such as that of its parameters."""

    def __init__(self, field: Field, joint: JointField, member: int) -> None:
        self.field, self.joint, self.member = field, joint, member
        self.output_count, self.rank = field.output_count, joint.rank
        self.follows_features = field.follows_features

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.joint.embedded(self.joint.parts[self.member], self.field.loadings(columns))

    def row_factor(self, columns: Sequence[Array]) -> Array:
        return self.field.row_factor(columns)


@dataclass(frozen=True, eq=False)
class SummedField(Field):
    """A weighted sum of a field's errors, on its own variables, once the rows are gone."""

    vector: Array
    # The fits behind the field: several if it is a joint one.
    fits: tuple[Source, ...]
    output_count = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "rank", len(self.vector))

    def loadings(self, columns: Sequence[Array]) -> Array:
        return self.vector[None, None]


def _finite(vectors: Array) -> Array:
    """With zeros in place of each vector that is not finite."""
    known = np.isfinite(vectors).all(axis=-1, keepdims=True)
    return vectors if known.all() else np.where(known, vectors, 0.0)
