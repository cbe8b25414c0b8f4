"""A budget averaged over all rows, from the budgets of the partitions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from symprop.results.budget import Budget, Line, combined

# Lines that follow the ranked ones.
_LAST = ("correlation", "other")


@dataclass(frozen=True)
class Average:
    rows: int
    budget: Budget

    def joined(self, other: Average) -> Average:
        rows = self.rows + other.rows
        weights = math.sqrt(self.rows / rows), math.sqrt(other.rows / rows)

        def mean(a: float, b: float) -> float:
            return combined([a * weights[0], b * weights[1]])

        def lines(own: list[Line], others: list[Line]) -> list[Line]:
            # With "auto", only the partitions that were drawn have a line for interactions.
            first, second = ({line.label: line for line in some} for some in (own, others))
            return [
                line(*(side.get(label, Line(label, 0.0)) for side in (first, second)))
                for label in first | second
            ]

        def line(a: Line, b: Line) -> Line:
            return replace(
                a,
                contribution=mean(a.contribution, b.contribution),
                value=a.value if a.value == b.value else None,
                std=a.std if a.std == b.std or not (a.std and b.std) else mean(a.std, b.std),
                sensitivity=a.sensitivity if a.sensitivity == b.sensitivity else None,
                members=lines(a.members, b.members) if a.members and b.members else [],
            )

        a, b = self.budget, other.budget
        kinds = {kind: mean(std, b._kinds[kind]) for kind, std in a._kinds.items()}
        return Average(rows, Budget("", lines(a._lines, b._lines), kinds, a._notes))

    def finished(self, name: str, by: Any) -> Budget:
        lines = self.budget._lines
        if by != "kind":
            last = _LAST if isinstance(by, list | tuple) else ("interactions",)
            ranked = len(lines) - len(last) * (lines[-1].label == last[-1]) if lines else 0
            lines = [*sorted(lines[:ranked], key=lambda line: -line.contribution), *lines[ranked:]]
        title = f"Budget of {name}, averaged over {self.rows:,} rows"
        return Budget(title, lines, self.budget._kinds, self.budget._notes)
