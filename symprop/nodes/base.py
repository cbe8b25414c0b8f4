"""What every kind of node provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from symprop.arrays import Shape
from symprop.core.terms import Term
from symprop.units.unit import Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


class Node(ABC):
    """The definition of one name. Nodes are immutable."""

    # Whether it is an input or constant, which a column of data must not silently shadow.
    declares_value = False
    # It came along with a whole result or fit, so it is no output even if nothing uses it.
    carried = False
    # Its errors may come from a fit, and so be correlated with another node's.
    may_hold_fit = False
    # The unit that came with its value.
    unit: Unit | None = None

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names that it uses. Its own name among them means the data's column."""
        return ()

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        """Those whose data may be text."""
        return ()

    @abstractmethod
    def bind(self, name: str, binding: Binding) -> Term:
        """Its term. `binding[argument]` gives the term of each argument."""

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return self

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        """Its sympy expression, given those of its arguments. None marks a leaf."""
        return None

    def held(self) -> list[Term]:
        """The numbers that it holds itself. Arrays among them make up the model's rows."""
        return []

    def shapes(self) -> list[Shape]:
        return [term.shape for term in self.held()]

    def same_as(self, other: Node) -> bool:
        return self is other

    def check_among(self, seen: dict[Hashable, Any]) -> None:  # noqa: B027
        """Raise if it cannot share a model with the nodes that left their marks in `seen`."""


class Declares(ABC):
    """Something that a model accepts as a part, such as another model or a result."""

    @abstractmethod
    def _as_nodes(self) -> Mapping[str, Node]: ...


class Defines(ABC):
    """Something that a model accepts as a node, such as an estimate."""

    @abstractmethod
    def _as_node(self) -> Node: ...
