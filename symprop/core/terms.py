"""Terms: the graph once it is bound to data, one elementary operation to a term.

Terms are immutable and compare by identity. A derivative or a variance is a term too, so every
method builds terms and leaves the arithmetic to `symprop.core.evaluation`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.formula import functions
from symprop.core.formula.operation import Operation
from symprop.errors import SympropError, listing

MAX_ELEMENTS = 2_000_000_000  # 16 GB for each figure of a result


class RowPicker:
    """Picks elements by their flat positions `rows` in an array of `shape`."""

    def __init__(self, shape: Shape, rows: Array) -> None:
        self.rows = np.asarray(rows)
        self.shape = shape

    def positions(self, shape: Shape) -> Array:
        """The same elements' flat positions in a smaller array that broadcasts to the shape."""
        if shape == self.shape:
            return self.rows
        index = np.unravel_index(self.rows, self.shape)[len(self.shape) - len(shape) :]
        return np.asarray(np.ravel_multi_index(index, shape, mode="clip"))

    def __call__(self, array: Array) -> Array:
        return np.asarray(array.flat[self.positions(array.shape).ravel()]).reshape(self.rows.shape)


class Term:
    """An array of numbers, described by how it is computed from its `args`.

    `uncertain` says whether any source of uncertainty lies upstream.
    """

    __slots__ = ("args", "node", "shape", "uncertain")
    __array_ufunc__ = None  # NumPy then leaves mixed arithmetic to the operators below

    def __init__(self, args: tuple[Term, ...], node: str = "") -> None:
        self.args = args
        self.node = node  # the model's node that it belongs to, for messages
        shape: Shape = ()
        uncertain = False
        for arg in args:
            if arg.shape and arg.shape != shape:
                shape = broadcast_rows(shape, arg.shape) if shape else arg.shape
            uncertain = uncertain or arg.uncertain
        self.shape: Shape = shape
        self.uncertain: bool = uncertain

    @property
    def references(self) -> tuple[Term, ...]:
        """Every term that this one holds."""
        return self.args

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        """The same operation on other `references`."""
        raise NotImplementedError

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        """This term in some of its rows, given its arguments in those rows."""
        return self.rebuilt(args)

    def through(self, operation: Operation, *others: Term | float) -> Term:
        """Return the operation applied to this term, and to any further arguments."""
        return Apply(operation, (self, *map(as_term, others)), self.node)

    def __add__(self, other: Term | float) -> Term:
        return Apply(functions.ADD, (self, as_term(other)), self.node)

    def __sub__(self, other: Term | float) -> Term:
        return self.through(functions.SUBTRACT, other)

    def __mul__(self, other: Term | float) -> Term:
        return Apply(functions.MULTIPLY, (self, as_term(other)), self.node)

    def __truediv__(self, other: Term | float) -> Term:
        return self.through(functions.DIVIDE, other)

    def __radd__(self, other: float) -> Term:
        return self + other

    def __rsub__(self, other: float) -> Term:
        return Constant(other, self.node) - self

    def __rmul__(self, other: float) -> Term:
        return self * other

    def __rtruediv__(self, other: float) -> Term:
        return Constant(other, self.node) / self

    def __neg__(self) -> Term:
        return self.through(functions.NEGATE)

    def __pow__(self, exponent: float) -> Term:
        if exponent in functions.LITERAL_POWERS:
            return self.through(functions.LITERAL_POWERS[exponent])
        return self.through(functions.POWER, exponent)

    def __abs__(self) -> Term:
        return self.through(functions.ABS)


class ShapeMismatch(SympropError):
    """Shapes that do not broadcast. `Binding` catches this, and names the node and the shapes."""


def broadcast_rows(*shapes: Shape) -> Shape:
    """Return the shape that these broadcast to, unless it is too large for any memory."""
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeMismatch from None
    if shape not in shapes and math.prod(shape) > MAX_ELEMENTS:
        raise SympropError(
            f"The shapes {listing(dict.fromkeys(filter(None, shapes)))} broadcast to "
            f"{math.prod(shape):.1e} elements, and the limit is {MAX_ELEMENTS:.0e}. If they are "
            "the same rows, make both flat. Otherwise propagate a part at a time, or a Dask frame."
        )
    return shape


class Constant(Term):
    """Exact numbers."""

    __slots__ = ("value",)

    def __init__(self, value: Any, node: str = "") -> None:
        self.value: Array = (
            value if type(value) is np.float64 else np.asarray(value, dtype=np.float64)[()]  # type: ignore[assignment]
        )
        self.args, self.node, self.shape, self.uncertain = (), node, self.value.shape, False

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        return Constant(self.value, self.node)

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        return Constant(pick(self.value), self.node)


class Apply(Term):
    """An operation from the table, element by element."""

    __slots__ = ("nominal", "operation", "prepared")
    nominal: Array  # unset, unless `scalar_value` has found it
    prepared: Any  # likewise, for `prepare`

    def __init__(self, operation: Operation, args: tuple[Term, ...], node: str = "") -> None:
        Term.__init__(self, args, node)
        self.operation = operation

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        return Apply(self.operation, args, self.node)


class SlopeOf(Apply):
    """The derivative of a term with respect to its argument `by`."""

    __slots__ = ("by",)

    def __init__(self, operation: Operation, args: tuple[Term, ...], node: str, by: Term) -> None:
        super().__init__(operation, args, node)
        self.by = by


class RowSum(Term):
    """Sums over rows: `weight` times the argument's flat elements along the last axis of `rows`."""

    __slots__ = ("bends", "jacobian", "rows", "value", "weight")

    def __init__(self, arg: Term, rows: Array, weight: float, node: str) -> None:
        super().__init__((arg,), node)
        self.rows, self.weight, self.shape = rows, weight, rows.shape[:-1]
        self.value: Array | None = None  # filled in on first use
        self.jacobian: Any = None  # likewise
        self.bends: dict[Any, Any] = {}  # the linearity check's, for any selection of these sums

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        return RowSum(args[0], self.rows, self.weight, self.node)

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        sums = pick.positions(self.shape)
        rows = self.rows.reshape(math.prod(self.shape), self.rows.shape[-1])[sums]
        picked = RowSum(self.args[0], rows, self.weight, self.node)
        picked.bends = self.bends
        return picked


ZERO, ONE = Constant(0.0), Constant(1.0)


def as_term(value: Term | float) -> Term:
    return value if isinstance(value, Term) else Constant(value)


def zeros(shape: Shape) -> Term:
    return Constant(np.broadcast_to(0.0, shape))


def total(terms: Iterable[Term]) -> Term:
    """Return the sum of some terms, element by element."""
    result: Term = ZERO
    for term in terms:
        result = term if result is ZERO else result + term
    return result


def flat_positions(shape: Shape) -> Array:
    """Return an array of this shape in which each element holds its own flat position."""
    return np.arange(math.prod(shape)).reshape(shape)


def upstream(
    roots: Iterable[Term], inputs_of: Callable[[Term], Sequence[Term]] = attrgetter("args")
) -> list[Term]:
    """The roots and all that they depend on, each after its arguments. No recursion."""
    order: list[Term] = []
    seen: set[Term] = set()
    stack: list[tuple[Term | None, Any]] = [(None, iter(roots))]
    while stack:
        for term in stack[-1][1]:
            if term not in seen:
                seen.add(term)
                if inputs := inputs_of(term):
                    stack.append((term, iter(inputs)))
                    break
                order.append(term)
        else:
            finished = stack.pop()[0]
            if finished is not None:
                order.append(finished)
    return order


def pickling_order(roots: Iterable[Term]) -> list[Term]:
    """Return all terms behind the roots, in an order that pickles without recursion.

    Pickle this list before the roots.
    """
    return upstream(roots, lambda term: term.references)
