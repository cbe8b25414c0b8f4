"""Errors in variables: those of uncertain columns, constants and priors, as loadings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symprop.arrays import Array, Shape, require_memory
from symprop.core.chain_rule import derivatives
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.routines import as_column
from symprop.core.source import Source
from symprop.core.terms import Constant, Term, total
from symprop.errors import SympropError
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.priors import prior_terms
from symprop.fitting.problem.weighting import Weighting
from symprop.joint.share_errors import with_shared_errors
from symprop.methods.jacobian import Jacobian, jacobian
from symprop.methods.loadings import FieldLoadings, SparseLoadings, loadings
from symprop.nodes.base import Node


@dataclass(frozen=True, eq=False)
class StatedQuantity:
    """One quantity's first-order error, as loadings on variables common to all quantities.

    Each array has a row for each row of the data, or a single row for a scalar.
    """

    term: Term
    value: Array
    # On variables of which each row has its own copy.
    own: Array
    # On variables that several rows share.
    shared: Array
    # How each shared loading grows with the value, as that of a common scale factor does.
    proportion: Array

    @property
    def is_scalar(self) -> bool:
        return not self.term.shape

    @property
    def std(self) -> Array:
        return np.asarray(np.linalg.norm(np.hstack([self.own, self.shared]), axis=1))

    def times(self, scale: Array | None) -> StatedQuantity:
        """Return it with each row's error multiplied by `scale`."""
        if scale is None:
            return self
        value, factor = (Constant(part.reshape(self.term.shape)) for part in (self.value, scale))
        return replace(
            self, term=value + (self.term - value) * factor, own=self.own * scale[:, None]
        )

    def pick(self, array: Array, rows: Array) -> Array:
        return np.asarray(array[rows * 0 if self.is_scalar else rows])

    def shared_at(self, rows: Array, change: Array) -> Array:
        """The shared loadings in these rows, if the true values lie `change` from the stated ones.

        A relative error is a share of the true value. Taken as a share of the measured one, it
        would pull the fit below every point (Peelle's puzzle).
        """
        shared = self.pick(self.shared, rows)
        if not self.proportion.any():
            return shared
        return np.asarray(shared + (shared != 0) * change[:, None] * self.proportion)


class StatedQuantities(NamedTuple):
    """All that is uncertain in a fit's data."""

    inputs: list[StatedQuantity]
    lefts: dict[int, StatedQuantity]  # by response
    priors: dict[str, StatedQuantity]

    @classmethod
    def of(
        cls, curve: Curve, each: Sequence[Weighting], priors: Mapping[str, Node]
    ) -> StatedQuantities:
        measured = {
            response: left for response, left in enumerate(curve.measured) if left.uncertain
        }
        terms = [*curve.uncertain_inputs, *measured.values(), *prior_terms(priors)]
        described = iter(_described(terms, curve.shape))
        inputs = [next(described) for _ in curve.uncertain_inputs]
        lefts = {
            response: next(described).times(each[response].stated_scale) for response in measured
        }
        stated = cls(inputs, lefts, dict(zip(priors, described, strict=True)))
        for name, prior in stated.priors.items():
            if not prior.std[0] > 0:
                raise SympropError(
                    f"The prior of {name!r} has no finite, positive uncertainty. Give it one, or "
                    f"take {name!r} out of start and define it as a constant."
                )
        return stated

    @property
    def every(self) -> list[StatedQuantity]:
        return [*self.inputs, *self.lefts.values(), *self.priors.values()]

    @property
    def widths(self) -> tuple[int, int]:
        """How many variables each row has of its own, and how many all rows share."""
        return next(((one.own.shape[1], one.shared.shape[1]) for one in self.every), (0, 0))

    @property
    def prior_loadings(self) -> Array:
        return np.vstack(
            [np.zeros((0, self.widths[1])), *(-p.shared for p in self.priors.values())]
        )


def _described(terms: Sequence[Term], shape: Shape) -> list[StatedQuantity]:
    """For terms that are scalars, or broadcast to the data's `shape`."""
    if not terms:
        return []
    size = int(np.prod(shape))
    matrix = _loadings(terms, shape).tocoo()
    keep = np.isfinite(matrix.data) & (matrix.data != 0)
    which, row = np.divmod(matrix.row[keep], size)
    entries, variable = matrix.data[keep], np.unique(matrix.col[keep], return_inverse=True)[1]
    count = int(variable.max(initial=-1)) + 1

    is_scalar = np.array([not term.shape for term in terms])
    home = np.zeros(count, dtype=int)
    home[variable] = row
    in_scalar = np.bincount(variable, is_scalar[which], count) > 0
    in_column = np.bincount(variable, ~is_scalar[which], count) > 0
    is_own = ~in_scalar & (np.bincount(variable, row != home[variable], count) == 0)

    def dense(chosen: Array, places: Array, height: int) -> list[Array]:
        width = int(places[chosen].max(initial=-1)) + 1
        require_memory(
            height * width * len(terms),
            f"A fit to {size:,} rows that share {width:,} errors",
            "Average the rows that share an error, or fit fewer rows.",
        )
        parts = [np.zeros((1 if scalar else height, width)) for scalar in is_scalar]
        for index, part in enumerate(parts):
            here = chosen[variable] & (which == index)
            part[row[here], places[variable[here]]] = entries[here]
        return parts

    # A row's own variables are numbered from 0 within that row.
    order = np.flatnonzero(is_own)[np.argsort(home[is_own], kind="stable")]
    within_row = np.zeros(count, dtype=int)
    within_row[order] = np.arange(len(order)) - np.searchsorted(home[order], home[order])
    own = dense(is_own, within_row, size)
    across = in_column & ~is_own
    shared = dense(across, np.cumsum(across) - 1, size)
    # However many variables only scalars have, as many as there are scalars can stand for them.
    apart = np.vstack(dense(~in_column, np.cumsum(~in_column) - 1, 1))
    few = np.transpose(np.linalg.qr(apart[is_scalar].T, mode="r"))
    apart = np.zeros((len(terms), few.shape[1]))
    apart[is_scalar] = few

    found = []
    for index, term in enumerate(terms):
        value = as_column(evaluate([term], "numpy")[0], shape if term.shape else ())
        both = np.hstack([shared[index], np.tile(apart[index], (len(value), 1))])
        found.append(StatedQuantity(term, value, own[index], both, _proportion(both, value)))
    return found


def _loadings(terms: Sequence[Term], shape: Shape) -> Any:
    """A sparse matrix with a block of rows for each term. A scalar fills its block's first row."""
    first = np.zeros(shape)
    first.flat[:1] = 1
    layers = np.eye(len(terms)).reshape(len(terms), len(terms), *[1] * len(shape))
    stacked = total(
        Constant(layer * (np.ones(shape) if term.shape else first)).through(functions.GATE, term)
        for layer, term in zip(layers, terms, strict=True)
    )
    stacked, size = with_shared_errors({0: stacked})[0], len(terms) * first.size
    by_source: dict[Source, Jacobian] = {}
    matrices = [sparse.csr_array((size, 0))]
    with np.errstate(all="ignore"):
        for error, parts in jacobian(derivatives(stacked), stacked.shape, "numpy").items():
            by_source.setdefault(error.source, {})[error] = parts
        for source, of_source in by_source.items():
            for part in loadings(of_source, source.factor, size, "numpy"):
                matrices.append(_written_out(part))
    return sparse.hstack(matrices)


def _written_out(part: Any) -> Any:
    if isinstance(part, FieldLoadings):
        return sparse.vstack([sparse.csr_array(vectors) for _, vectors in part.vectors()])
    assert isinstance(part, SparseLoadings)
    pieces = []
    for block in part.blocks:
        used = np.flatnonzero(np.nan_to_num(block.weights))
        layout = (part.scale * block.weights)[used], (used, block.rows[used])
        shape = len(block.rows), block.matrix.shape[0]
        pieces.append(sparse.csr_array(layout, shape=shape) @ block.matrix)
    return sum(pieces[1:], pieces[0])


def _proportion(shared: Array, value: Array) -> Array:
    """The slope of each column against the value, where it is exactly a line, and otherwise 0."""
    slopes = np.zeros(shared.shape[1])
    for index, column in enumerate(shared.T if len(value) > 1 else ()):
        reached = (column != 0) & np.isfinite(value)
        loading, own = column[reached], value[reached]
        if len(own) < 2 or not np.ptp(own):
            continue
        # Any two points lie on a line, so theirs must pass through zero.
        if len(own) > 2:
            loading, own = loading - loading.mean(), own - own.mean()
        slope = loading @ own / (own @ own)
        if abs(loading - slope * own).max() <= 1e-9 * abs(column).max():
            slopes[index] = slope
    return slopes
