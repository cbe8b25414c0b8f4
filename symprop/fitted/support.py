"""Where a fitted model has data, and the warning for rows beyond that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symprop.arrays import Array, as_matrix
from symprop.core.evaluation import evaluate
from symprop.core.terms import Constant, Term
from symprop.errors import ExtrapolationWarning, warn
from symprop.fitted.coordinates import GAP, with_gaps
from symprop.fitted.neighbours import Neighbours
from symprop.fitted.ranges import Ranges
from symprop.nodes.binding import Binding

_OFFER = (
    ' Its intervals do not widen there; from_sklearn(..., variance="reference") has ones that do.'
)


@dataclass(frozen=True, eq=False)
class Support:
    features: tuple[str, ...]
    ranges: Ranges
    neighbours: Neighbours | None
    # Whether the model's intervals grow with the distance from its data.
    widens: bool = True

    def check_once(self, binding: Binding, features: Sequence[Term], model: str) -> None:
        """Models with the same training features share one warning."""
        if len(features) == len(self.features):  # or else `.replace` has taken one away
            key = Support, self.features, self.ranges.tolerated.tobytes()
            binding.once(key, lambda: self._check(features, model))

    def _check(self, features: Sequence[Term], model: str) -> None:
        columns = [
            np.asarray(term.value if isinstance(term, Constant) else evaluate([term], "numpy")[0])
            for term in features
        ]
        has_gaps = np.array(
            [
                not isinstance(term, Constant) and (column == GAP).any()
                for term, column in zip(features, columns, strict=True)
            ]
        )
        columns = [with_gaps(c) if gaps else c for c, gaps in zip(columns, has_gaps, strict=True)]
        excess, counts = self.ranges.excess(columns, self.features)
        # Between the values of a single feature, intervals that widen say all there is to say.
        if not excess and self.neighbours and (len(columns) > 1 or not self.widens):
            excess = self.neighbours.excess(columns, has_gaps)
        if excess:
            message = f"The model for {model!r} extrapolates: {excess}"
            offer = "" if self.widens else _OFFER
            warn(ExtrapolationWarning, message + offer, names=(model,), counts=counts)

    def novel(self, features: Array) -> Array:
        """Return a flag for each of rows × features."""
        features, (low, high) = with_gaps(features), self.ranges.tolerated
        flags = np.asarray(((features < low) | (features > high)).any(axis=1))
        return flags | self.neighbours.are_far(features) if self.neighbours else flags

    def novel_at(self, features: Sequence[Term]) -> Array:
        """The same for terms, where a row without a value is novel too."""
        shape = Term(tuple(features)).shape
        rows = as_matrix([column.ravel() for column in evaluate(features, "numpy", shape)])
        with np.errstate(all="ignore"):
            return np.reshape(self.novel(rows) | ~np.isfinite(rows).all(axis=1), shape)

    def renamed(self, mapping: Mapping[str, str]) -> Support:
        return replace(self, features=tuple(mapping.get(name, name) for name in self.features))
