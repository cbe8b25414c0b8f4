"""Errors in variables: those of uncertain columns, constants and priors, as loadings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from symprop.arrays import Array, Shape, require_memory
from symprop.core.chain_rule import derivatives
from symprop.core.evaluation import evaluate
from symprop.core.routines import as_column
from symprop.core.terms import ONE, ZERO, Constant, RowSum, Term
from symprop.errors import SympropError
from symprop.fitted.joint_loadings import Tangent, joint_loadings, written_out
from symprop.fitting.problem.curve import Curve
from symprop.fitting.problem.priors import prior_terms
from symprop.fitting.problem.weighting import Weighting
from symprop.joint.share_errors import with_shared_errors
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
    sums: Array | None = None  # as in `StatedErrors`

    @classmethod
    def of(
        cls, curve: Curve, each: Sequence[Weighting], priors: Mapping[str, Node]
    ) -> StatedQuantities:
        measured = {
            response: left for response, left in enumerate(curve.measured) if left.uncertain
        }
        terms = [*curve.uncertain_inputs, *measured.values(), *prior_terms(priors)]
        if not terms:
            return cls([], {}, {})
        quantities, sums = _described(terms, curve.shape)
        described = iter(quantities)
        inputs = [next(described) for _ in curve.uncertain_inputs]
        lefts = {
            response: next(described).times(each[response].stated_scale) for response in measured
        }
        stated = cls(inputs, lefts, dict(zip(priors, described, strict=True)), sums)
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


def _described(terms: Sequence[Term], shape: Shape) -> tuple[list[StatedQuantity], Array | None]:
    """For terms that are scalars, or broadcast to the data's `shape`."""
    tangents, by_sums = _tangents(terms, shape)
    with np.errstate(all="ignore"):
        matrices = [sparse.csr_array(written_out(part)) for part in joint_loadings(tangents)]
    size, heights = math.prod(shape), [math.prod(own) for _, own in tangents]
    matrix = sparse.hstack([sparse.csr_array((sum(heights), 0)), *matrices]).tocoo()
    keep = np.isfinite(matrix.data) & (matrix.data != 0)
    which = np.repeat(np.arange(len(heights)), heights)[matrix.row[keep]]
    row = np.concatenate([np.arange(height) for height in heights])[matrix.row[keep]]
    entries, variable = matrix.data[keep], np.unique(matrix.col[keep], return_inverse=True)[1]

    # A variable is a row's own, or reaches several rows, or only scalars.
    is_scalar = np.array([not own for _, own in tangents])
    in_column, count = ~is_scalar[which], int(variable.max(initial=-1)) + 1
    home = np.full(count, -1)
    home[variable[in_column]] = row[in_column]
    is_shared = np.bincount(variable, in_column & (row != home[variable]), count) > 0
    is_own = (home >= 0) & ~is_shared

    def dense(chosen: Array, places: Array, quantities: Array) -> list[Array]:
        width, parts = int(places[chosen].max(initial=-1)) + 1, []
        require_memory(
            int(np.dot(heights, quantities)) * width,
            f"A fit to {size:,} rows that share {width:,} errors",
            "Average the rows that share an error, or fit fewer rows.",
        )
        for index, height in enumerate(heights):
            parts.append(np.zeros((height, width if quantities[index] else 0)))
            here = chosen[variable] & (which == index) & quantities[index]
            parts[-1][row[here], places[variable[here]]] = entries[here]
        return parts

    # A row's own variables are numbered from 0 within that row.
    order = np.flatnonzero(is_own)[np.argsort(home[is_own], kind="stable")]
    within_row = np.zeros(count, dtype=int)
    within_row[order] = np.arange(len(order)) - np.searchsorted(home[order], home[order])
    own = dense(is_own, within_row, ~is_scalar)
    shared = dense(is_shared, np.cumsum(is_shared) - 1, np.ones_like(is_scalar))
    # However many further variables the scalars have, as many sums as there are scalars stand for
    # them. So a column less its mean stays linear in the rows.
    width, sums = max(part.shape[1] for part in own), None
    for chosen in home < 0, is_own:
        parts = dense(chosen, np.cumsum(chosen) - 1, is_scalar)
        if rows := [part for part in parts if part.any()]:
            basis = np.linalg.qr(np.vstack(rows).T)[0]
            on_sums = np.zeros((size, width, basis.shape[1]))
            if chosen is is_own:
                sums, on_sums[home[is_own], within_row[is_own]] = on_sums, basis
            for index, part in enumerate(parts):
                more = part @ basis if part.size else np.vecdot(on_sums.mT, own[index][:, None])
                shared[index] = np.hstack([shared[index], more])

    found, of_sums = [], np.vstack([shared[0][:0], *shared[len(terms) :]])
    for index, term in enumerate(terms):
        value = as_column(evaluate([term], "numpy")[0], shape if term.shape else ())
        both = shared[index] + by_sums[index] @ of_sums
        alone = own[index] if term.shape else np.zeros((1, width))
        found.append(StatedQuantity(term, value, alone, both, _proportion(both, value)))
    return found, sums


def _tangents(terms: Sequence[Term], shape: Shape) -> tuple[list[Tangent], list[Array]]:
    """Those of the terms, and then of each sum that several rows hold, with the slopes by those."""
    slopes = [dict(derivatives(t)) for t in with_shared_errors(dict(enumerate(terms))).values()]
    shapes = [shape if term.shape else () for term in terms]

    def values(slope: Term, shape: Shape) -> Array:
        return np.nan_to_num(as_column(evaluate([slope], "numpy")[0], shape), posinf=0, neginf=0)

    sums = {
        entry: None
        for own, own_shape in zip(slopes, shapes, strict=True)
        for entry, slope in own.items()
        if isinstance(entry, RowSum) and not entry.shape
        if np.count_nonzero(values(slope, own_shape)) > 1
    }
    by_sums = [
        np.reshape([values(own.pop(s, ZERO), rows) for s in sums], (len(sums), math.prod(rows))).T
        for own, rows in zip(slopes, shapes, strict=True)
    ]
    return [*zip(slopes, shapes, strict=True), *(({own: ONE}, ()) for own in sums)], by_sums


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
