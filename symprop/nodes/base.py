"""What every kind of node provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import sympy

from symprop.arrays import Shape, is_from
from symprop.core.formula.formula import Formula, quoted
from symprop.core.terms import ZERO, Term
from symprop.errors import SympropError
from symprop.units.inference import Operand
from symprop.units.unit import NO_UNIT, Conversion, Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding
    from symprop.nodes.systems import ImplicitNode


# What a name can stand for.
REAL, COMPLEX, TABLE = "real", "complex", "table"


class Composite(ABC):
    """What a name is bound to if that is no single real term: a complex pair, or a table."""

    kind: ClassVar[str]

    @abstractmethod
    def terms(self) -> list[Term]: ...

    @abstractmethod
    def converted(self, conversion: Conversion) -> Composite: ...

    def named_parts(self, name: str) -> Mapping[str, Term]:
        """Return the terms that a result offers as nodes, such as "Z.real"."""
        return {}


def not_real(node: str, what: str, kind: str) -> SympropError:
    fix = (
        f"Read it with interp({what}, x)" if kind == TABLE else "Take its real, imag, abs or phase"
    )
    found = "a table" if kind == TABLE else "complex"
    return SympropError(f"{node!r} needs a real number, but {what!r:.80} is {found}. {fix}.")


class Typesetter(Protocol):
    """Turns the parts of an equation into MathML or LaTeX, with users' text escaped."""

    @property
    def signs(self) -> Mapping[str, str]:
        """The markup of operators such as "=", "+" and ","."""

    @property
    def brackets(self) -> str:
        """A template for `str.format`, as is `fraction`."""

    @property
    def fraction(self) -> str: ...

    def text(self, text: str) -> str: ...

    def spaced(self, word: str) -> str: ...

    def name(self, name: str) -> str: ...

    def formula(self, formula: Formula) -> str: ...

    def call(self, name: str, arguments: list[str]) -> str: ...


class Node(ABC):
    """The definition of one name. Nodes are immutable.

    A new kind needs `arguments` and `bind`. Each other method has a default that is right for any
    node, or else refuses clearly. examples/custom_node.py is a complete one.
    """

    # Whether it is an input or constant, which a column of data must not silently shadow.
    declares_value = False
    # It came along with a whole result or fit, so it is no output even if nothing uses it.
    carried = False
    # Its errors may come from a fit, and so be correlated with another node's.
    may_hold_fit = False
    # The unit that came with its value.
    unit: Unit | None = None

    @property
    def binds_blindly(self) -> bool:
        """Whether `bind` reads no values and no labels, so that its term serves other data too."""
        return False

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names that it uses. Its own name among them means the data's column."""
        return ()

    @property
    def categorical_arguments(self) -> tuple[str, ...]:
        """The arguments whose data may be text."""
        return ()

    @property
    def implicit(self) -> ImplicitNode | None:
        """The rate or solve that defines its name, if one does. A fitted node may wrap one."""
        return None

    @abstractmethod
    def bind(self, name: str, binding: Binding) -> Term:
        """Return the node's term. `binding[argument]` gives the term of each argument."""

    def bind_value(self, name: str, binding: Binding) -> Term | Composite:
        """Like `bind`, for a node whose value may be complex or a table."""
        return self.bind(name, binding)

    @property
    def is_real(self) -> bool:
        """Whether it brings no complex number and no table into a model."""
        return True

    def value_kind(self, name: str, kinds: Mapping[str, str]) -> str:
        """Return REAL, COMPLEX or TABLE, given the kinds of the defined names before it."""
        for argument in () if self.may_hold_fit else self.arguments:  # a fit may wrap a formula
            if kinds.get(argument, REAL) != REAL:
                raise not_real(name, argument, kinds[argument])
        return REAL

    @property
    def parts(self) -> tuple[Node, ...]:
        """The nodes within it that state values, such as the columns of a table."""
        return ()

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """Its formulas, if they are all that it consists of."""
        return ()

    def units_of_parts(self, name: str) -> Mapping[str, Unit]:
        """Return the units of names such as "table.x", which differ from its own."""
        return {}

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        """Return the same node on other names. `mapping` holds only the names that change."""
        for old in self.arguments:
            if mapping.get(old, old) != old:
                raise SympropError(
                    f"{old!r} cannot be renamed, since a {type(self).__name__} uses it. Give that "
                    "class a method renamed(mapping)."
                )
        return self

    def same_as(self, other: Node) -> bool:
        """Return whether two models that both define the name agree on it. By default, `==`."""
        try:
            return bool(self == other)
        except ValueError:  # a dataclass that holds arrays
            return False

    @property
    def takes_magnitudes(self) -> bool:
        """Whether it sees bare numbers in any unit, as `Model.with_units` declares them.

        Otherwise its arguments arrive in SI, and `infer_unit` gives the unit of its result.
        """
        return self.declares_value or self.may_hold_fit or not self.arguments

    def infer_unit(self, name: str, operand: Callable[[str], Operand]) -> Operand:
        """Return the SI unit of the result. `operand(argument).unit` is None until it is known.

        By default the node takes pure numbers, and gives one.
        """
        for argument in self.arguments:
            if (unit := operand(argument).unit) and unit.dimensions.powers:
                raise SympropError(
                    f"{name!r} needs numbers with no unit (dimensionless), but {argument!r} is in "
                    f"{unit}. Divide it by a reference value."
                )
        return Operand(NO_UNIT)

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        """Return its sympy expression, given those of its arguments. None marks a leaf.

        By default it is an unknown function of its arguments, so the chain rule stays right.
        """
        if self.declares_value or not self.arguments:
            return None
        return sympy.Function(name, real=True)(*map(argument, self.arguments))

    def equation(self, name: str) -> str:
        """Return its line in a printed model."""
        return f"{quoted(name)} = {self!r}"

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        """Return the markup on each side of its equals sign, for notebooks and the report."""
        if self.declares_value or not self.arguments:
            return notation.name(name), notation.text(repr(self))
        return notation.name(name), typeset_call(type(self).__name__, self.arguments, notation)

    def held(self) -> list[Term]:
        """Return the numbers that it holds itself. Arrays among them make up the model's rows."""
        return []

    def shapes(self) -> list[Shape]:
        return [term.shape for term in self.held()]

    def check_among(self, seen: dict[Hashable, Any]) -> None:  # noqa: B027
        """Raise if it cannot share a model with the nodes that left their marks in `seen`."""


class Valueless(Node):
    """A node that is never one real number, and so has only `bind_value`."""

    is_real = False

    def bind(self, name: str, binding: Binding) -> Term:
        raise SympropError(f"{name!r} must be real numbers here, but is {self!r:.60}.")

    @abstractmethod
    def bind_value(self, name: str, binding: Binding) -> Composite: ...

    def same_as(self, other: Node) -> bool:
        pairs = zip(self.parts, other.parts, strict=False)
        return type(other) is type(self) and all(a.same_as(b) for a, b in pairs)


class Evidence(Node):
    """Measurements, which revise every term once the model is bound. It has no value itself."""

    carried = True
    # The columns that name a specimen, unless `propagate` is told of others.
    groups: tuple[str, ...]

    def bind(self, name: str, binding: Binding) -> Term:
        return ZERO

    @abstractmethod
    def revised(self, terms: Mapping[str, Term], every: Sequence[Any]) -> dict[str, Term]:
        """Return the terms, given the evidence of `every` such node in the model."""


def typeset_call(function: str, names: tuple[str, ...], notation: Typesetter, most: int = 8) -> str:
    """Return the markup of function(names), with a long list cut short."""
    shown = [notation.name(name) for name in names[:most]]
    return notation.call(function, shown + [notation.text("…")] * (len(names) > most))


class Declares(ABC):
    """Something that a model accepts as a part, such as another model or a result."""

    @abstractmethod
    def _as_nodes(self) -> Mapping[str, Node]: ...


_PLAIN = (float, int, str, np.number, type(None))


class Defines:
    """Something that a model accepts as a node, such as an estimate."""

    def _as_node(self) -> Node:
        raise NotImplementedError  # an ABC would slow every step of arithmetic

    def _gather(self, values: Any) -> Defines:
        """Return a list or column that holds this one, as one of its kind."""
        self._as_node()  # what cannot be a node says why
        raise SympropError(f"{values!r:.60} cannot be gathered into one estimate.")


def first_estimate(value: Any) -> Any:
    """Return an estimate that a value is or holds, in lists, arrays or a column. Else None."""
    if isinstance(value, Defines):
        return value
    if is_from(value, "pandas", "DataFrame"):
        return first_estimate([column for _, column in value.items()])
    dtype = getattr(value, "dtype", None)
    if isinstance(getattr(dtype, "type", None), type) and issubclass(dtype.type, Defines):  # type: ignore[union-attr]
        return getattr(value, "array", value)
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        value = np.asarray(value).ravel().tolist()
    if not isinstance(value, list | tuple):
        return None
    holders = tuple(kind for kind in set(map(type, value)) if not issubclass(kind, _PLAIN))
    found = (first_estimate(item) for item in value if isinstance(item, holders))
    return next((own for own in found if own is not None), None) if holders else None


def gathered(value: Any) -> Any:
    """Return a list or column that holds estimates as one estimate, and all else as it is."""
    first = first_estimate(value)
    return value if first is None or isinstance(value, Defines) else first._gather(value)


class Compound(ABC):
    """Something that a model accepts as a node, and whose parts are named after it."""

    @abstractmethod
    def _as_named_node(self, name: str, as_node: Callable[[str, Any], Node]) -> Node: ...


@dataclass(frozen=True)
class NodeColumn(Defines):
    """A node in the place of a column of data."""

    node: Node

    def _as_node(self) -> Node:
        return self.node
