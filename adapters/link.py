"""A transformation of the target. The last step's errors add on the transformed scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symprop.arrays import Array
from symprop.graph.terms import Term


@dataclass(frozen=True)
class Link:
    """No transformation."""

    def forward(self, targets: Array) -> Array:
        """Rows × outputs, to the last step's scale."""
        return targets

    def inverse(self, terms: Sequence[Term]) -> Sequence[Term]:
        return terms

    def symbolic_inverse(self, output: int, expression: Any) -> Any:
        """None if there is no formula."""
        return expression

    @property
    def notes(self) -> list[str]:
        return []
