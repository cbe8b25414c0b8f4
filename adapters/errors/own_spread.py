"""Models that bring their own uncertainty. It shapes each row's error, and residuals set its size.

A row's variance is a + b·(the members' variance) + c·(the variance that they state).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import special

from symprop.adapters.errors.held_out import HeldOut
from symprop.adapters.means.members import Members, Opinions
from symprop.adapters.routines import Sizes
from symprop.arrays import Array, as_matrix
from symprop.core.noise import Field, FieldAt
from symprop.core.source import Source
from symprop.core.terms import Term
from symprop.fitted.coordinates import with_gaps
from symprop.fitted.mean import Prediction
from symprop.fitted.summary import Summary, by_output

# The prior on the average sizes of the last two parts, relative to the first.
_RATIOS = np.logspace(-1.5, 3, 19)
_MOST_ROWS = 5000
_NOTE = (
    "The model's own uncertainty shapes each row's error, and is scaled to the measured errors. "
    "The members' spread is epistemic. A stated standard deviation, and whatever neither explains, "
    "count as scatter."
)


def has_spread(estimator: object, X: Array) -> bool:
    return isinstance(estimator, Members) and bool(_guides(estimator.opinions(X[:100]))[1:].any())


def _guides(opinions: Opinions) -> Array:
    """The three parts × rows × outputs."""
    means, stated = opinions
    return np.array([np.ones_like(stated), means.var(axis=0), stated])


def with_own_spread(even: HeldOut, members: Members, X: Array) -> OwnSpread:
    """Spread the one variance of `even` over the rows. `X` has the rows of its residuals."""
    rows = np.flatnonzero(np.isfinite(even.residuals[:, 0]))
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    guides, residuals = _guides(members.opinions(X[rows])), even.residuals[rows]
    squares = residuals**2 / np.maximum(np.mean(residuals**2, axis=0), 1e-300) + 1e-12
    weights = np.column_stack([_weights(*own) for own in zip(guides.T, squares.T, strict=True)])
    kept = np.sqrt(np.sum((weights * guides.mean(axis=1))[::2], axis=0))
    fields = vars(even) | {"mean_scatter": even.mean_scatter * kept * kept[:, None]}
    return OwnSpread(**fields, members=members, weights=weights)


def _weights(guides: Array, squares: Array) -> Array:
    """The posterior mean of the parts' shares under normal errors, at the likeliest total."""
    units = np.where(guides.any(axis=0), guides.mean(axis=0), np.inf)
    shares = np.array([(1, *pair) for pair in product(_RATIOS, _RATIOS)]) * np.isfinite(units)
    shares /= shares.sum(axis=1, keepdims=True)
    variances = shares / units @ guides.T
    misfit = np.log(variances).sum(axis=1) + len(squares) * np.log((squares / variances).mean(1))
    weights = special.softmax(-misfit / 2) @ shares / units
    return np.asarray(weights * np.mean(squares / (guides @ weights)))


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnSpread(HeldOut):
    members: Members
    # The three parts × outputs, in units of the variance of `scatter`.
    weights: Array

    scatter_varies = True
    budget_note = ""
    unstorable = (
        "a model that computes its own uncertainty, which only its own code can do",
        "Save the rest, and add this one after loading.",
    )

    def predict(self, features: Sequence[Term], fit: Source, node: str) -> Prediction:
        sizes = Sizes(self._sizes, len(self.scatter)).at(features, node)
        scatter = [[sizes[k] * x for x in row] for k, row in enumerate(self.scatter.tolist())]
        errors = FieldAt(fit, _Disagreement(self), features).errors
        return Prediction(self.regressor.terms(features, fit, node), errors, scatter)

    def _sizes(self, features: Array) -> Array:
        constant, _, stated = self.weights
        variance = constant + stated * self.members.opinions(with_gaps(features)).variance
        return np.asarray(np.sqrt(variance))

    def summary(self, features: Sequence[str], outputs: Sequence[str], level: float) -> Summary:
        summary = super().summary(features, outputs, level)
        factors = np.sqrt(self.weights) * np.linalg.norm(self.scatter, axis=1)
        named = zip(("the members' spread", "the stated std"), factors[1:], strict=True)
        figures = by_output(outputs, {f"factor on {name}": x for name, x in named if x.any()})
        return replace(summary, figures=summary.figures | figures, notes=[_NOTE])


class _Disagreement(Field):
    """The overall bias, and a variable for each member."""

    def __init__(self, own: OwnSpread) -> None:
        self.own, self.output_count = own, len(own.scatter)
        self.rank = self.output_count + len(own.members.calls)

    def loadings(self, columns: Sequence[Array]) -> Array:
        own, means = self.own, self.own.members.opinions(with_gaps(as_matrix(columns))).means
        sizes = np.sqrt(own.weights[1] / len(means)) * np.linalg.norm(own.scatter, axis=1)
        deviations = np.moveaxis((means - means.mean(axis=0)) * sizes, 0, 2)
        bias = np.broadcast_to(own.bias.factor, (len(deviations), *own.bias.factor.shape))
        return np.concatenate([bias, deviations], axis=2)
