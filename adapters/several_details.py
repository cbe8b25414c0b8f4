"""The details of a fit that has one estimator for each output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from symprop.adapters.node import Adapted
from symprop.arrays import Numbers, public
from symprop.fitting.fitted import FitDetails
from symprop.fitting.summary import Summary
from symprop.joint.cohorts import with_joint_errors
from symprop.methods.linear import Linear
from symprop.nodes.base import Node
from symprop.results.result import Result


@dataclass(frozen=True, eq=False)
class Several(FitDetails):
    members: tuple[Adapted, ...]

    def renamed(self, mapping: Mapping[str, str]) -> Several:
        return Several(tuple(member.renamed(mapping) for member in self.members))

    def summary(self, level: float) -> Summary:
        own = {member.outputs[0]: member.summary(level) for member in self.members}
        alike = len({summary.headings for summary in own.values() if summary.rows}) == 1
        first = next((one for one in own.values() if one.rows), next(iter(own.values())))
        return Summary(
            "; ".join(_named(summary.title, output) for output, summary in own.items()),
            [
                replace(row, name=_named(row.name, output))
                for output, summary in own.items()
                for row in summary.rows
            ],
            {f"{key} of {out}": x for out, one in own.items() for key, x in one.figures.items()},
            [
                *dict.fromkeys(note for summary in own.values() for note in summary.notes),
                "The models' errors are correlated as their residuals are."
                if any(member.fit.lineage for member in self.members)
                else "The models' errors are taken as independent.",
            ],
            level=level,
            headings=first.headings if alike else ("parameter or feature", "value", "spread"),
        )

    def novelty(self) -> list[Node]:
        return [node for member in self.members for node in member.novelty()]

    def sigma(self) -> Numbers:
        return public(np.squeeze([member.sigma() for member in self.members]))

    def dof(self) -> Numbers:
        """The smallest, which the joint errors have."""
        return min(member.dof() for member in self.members)

    def parameters(self) -> Result:
        terms = {
            name: term
            for member in self.members
            for name, term in member.parameters()._terms.items()
        }
        return Result(with_joint_errors(terms), (), Linear())

    def out_of_bag(self) -> Result:
        terms = {n: t for member in self.members for n, t in member.out_of_bag()._terms.items()}
        index = self.members[0].predictor.training_index
        return Result(with_joint_errors(terms), tuple(terms), Linear(), index)


def _named(text: str, output: str) -> str:
    return text if text.startswith((f"{output}_", f"{output}:")) else f"{output}: {text}"
