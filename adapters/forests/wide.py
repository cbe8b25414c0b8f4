"""The leaves of a forest with many outputs, where a covariance for each leaf is too large."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.adapters.forests.trees import Leaves, Tally, Trees, Votes
from symprop.arrays import Array
from symprop.lazy import cached_property
from symprop.records import ArrayOf, Record, Ref, floats, register, require

WIDE_FROM = 8  # outputs


@dataclass(frozen=True, eq=False)
class WideLeaves(Leaves):
    """Its `evidence` has no columns. That of each training row is summed when it is needed."""

    votes: Votes
    row_evidence: Array

    def __reduce__(self) -> tuple[Any, ...]:
        return WideLeaves, (*super().__reduce__()[1], self.votes, self.row_evidence)

    @property
    def evidence_columns(self) -> int:
        return int(self.row_evidence.shape[1])

    def require_match(self, trees: Trees) -> None:
        super().require_match(trees)
        self.votes.require_match(trees)

    @cached_property
    def _rows_in_leaves(self) -> Any:
        return self.votes.shares(len(self.evidence)).sign().T.tocsr()

    def tally(self, trees: Trees, design: Array, compiled: bool) -> Tally:
        votes = Votes.of_all(trees.leaves(design, compiled))
        mean, deviations = votes.spread(trees.values)
        evidence = votes.shares(len(self.evidence)) @ self._rows_in_leaves @ self.row_evidence
        covariance = np.asarray(deviations @ deviations.mT)
        return Tally(mean, covariance, evidence, self.label_noise(votes))


register(
    Record(
        "wide leaves",
        "leaves",
        WideLeaves,
        {
            "evidence": floats("leaves", None),
            "starts": ArrayOf("int64", "leaves+1"),
            "members": ArrayOf("int32", "entries"),
            "weights": floats("entries"),
            "member_scatter": floats(None, "outputs", "outputs"),
            "votes": Ref("votes", "rows"),
            "row_evidence": floats("rows", None),
        },
        check=lambda own: require(not own.evidence.size, "it has evidence in two forms"),
    )
)
