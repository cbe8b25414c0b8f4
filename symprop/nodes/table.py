"""A table of points, which formulas read with interp."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import Array
from symprop.core.evaluation import evaluate
from symprop.core.rewriting import select_rows
from symprop.core.terms import Constant, RowPicker, Term
from symprop.errors import SympropError, require_choice
from symprop.inputs.base import Input
from symprop.inputs.correlated import Correlated
from symprop.nodes.base import TABLE, Composite, Compound, Node, Valueless
from symprop.nodes.values import ConstantNode, EstimateNode, InputNode, correlated_parts
from symprop.records import Text, store
from symprop.solvers.lookup import Column, held, interpolated, spline_slopes
from symprop.units.unit import NO_UNIT, Conversion, Unit

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding

# For each method: the fewest points, and the most of them that may be uncertain.
_SIZES = {"linear": (2, 2000), "cubic": (4, 200), "previous": (2, 200)}


class Table(Compound):
    """Tabulated points, which a formula reads as ``interp(name, x)``.

    The points are no rows of the model, so their number is free. Values read from one table are
    correlated through its points. A value outside the table's range is a bad row.

    Parameters
    ----------
    x, y : array_like, distribution or Estimate
        The points, one-dimensional and equally long, with `x` strictly increasing. Either may be
        uncertain, as in ``Normal(values, std)``, and may have a unit.
    method : {"linear", "cubic", "previous"}, default "linear"
        Straight lines between neighbours, a cubic spline with not-a-knot ends, or steps in which
        each value holds until the next. The error of interpolating is no part of the uncertainty.

    Examples
    --------
    >>> from symprop import Model, Normal, Table
    >>> cp = Table([300, 400, 500], Normal([29.1, 29.3, 29.6], 0.1))
    >>> Model("H = integral(interp(cp, T), T, 300, 450)", cp=cp).propagate()
    H = 4389(10)
    """

    def __init__(self, x: Any, y: Any, *, method: str = "linear") -> None:
        require_choice("method", method, list(_SIZES))
        self.x, self.y, self.method, self._pair = x, y, method, None
        both = isinstance(x, Input) and isinstance(y, Input)
        if both and (x.kind, x.dof, x.per_row) == (y.kind, y.dof, y.per_row) and _alike(x, y):
            # One source, so that the table is one line of a budget.
            self._pair = Correlated({"x": x, "y": y}, 0.0)

    def _as_named_node(self, name: str, as_node: Callable[[str, Any], Node]) -> Node:
        if self._pair:
            columns = correlated_parts(self._pair, name)
        else:
            x, y = (list(own) if isinstance(own, tuple) else own for own in (self.x, self.y))
            values = as_node(name, y)
            columns = [
                as_node(name if isinstance(values, ConstantNode) else f"{name}.x", x),
                values,
            ]
        node = TableNode(name, _unlabelled(columns[0]), _unlabelled(columns[1]), self.method)
        node.check()
        return node

    def __repr__(self) -> str:
        return f"Table({self.x!r:.60}, {self.y!r:.60}, method={self.method!r})"


def _unlabelled(column: Node) -> Node:
    """Without a pandas index, which would be matched to the rows of the data."""
    if isinstance(column, InputNode):
        distribution = copy.copy(column.distribution)
        distribution.indexes = [None] * len(distribution.indexes)
        return replace(column, distribution=distribution)
    return (
        replace(column, index=None) if isinstance(column, ConstantNode | EstimateNode) else column
    )


def _alike(x: Input, y: Input) -> bool:
    """Whether both hold numbers alone, for equally many points."""
    if x.names or y.names:
        return False
    shapes = ([np.asarray(value).shape for value in own.parameters.values()] for own in (x, y))
    return len({np.broadcast_shapes(*own) for own in shapes}) == 1


@dataclass(frozen=True, eq=False)
class TableNode(Valueless):
    """A table under its name."""

    name: str
    x: Node
    y: Node
    method: str
    declares_value = True

    @property
    def unit(self) -> Unit | None:  # type: ignore[override]
        return self.y.unit or (self.x.unit and NO_UNIT)

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.x, self.y

    def check(self) -> None:
        x, y = (self._nominal(own) for own in (self.x, self.y))
        fewest, most = _SIZES[self.method]
        if x.ndim != 1 or x.shape != y.shape or len(x) < fewest:
            raise SympropError(
                f"The table {self.name!r} has the shapes {x.shape} and {y.shape}. Give two flat "
                f"arrays of one length, with at least {fewest} points for method={self.method!r}."
            )
        if not np.isfinite([x, y]).all():
            raise SympropError(
                f"The table {self.name!r} has a missing or infinite number at position "
                f"{np.isfinite([x, y]).all(axis=0).argmin()}. Drop that point."
            )
        if (falls := np.diff(x) <= 0).any():
            at = falls.argmax()
            raise SympropError(
                f"The x of the table {self.name!r} must increase, but {x[at]:.6g} is followed by "
                f"{x[at + 1]:.6g}. Sort the points, and average those that share an x."
            )
        if len(x) > most and not all(isinstance(own, ConstantNode) for own in (self.x, self.y)):
            raise SympropError(
                f"The table {self.name!r} has {len(x):,} uncertain points, and the limit for "
                f"method={self.method!r} is {most:,}. Thin it out, or fit a curve to it."
            )

    def _nominal(self, column: Node) -> Array:
        if isinstance(column, ConstantNode | EstimateNode):
            return evaluate(column.held())[0]
        if isinstance(column, InputNode) and not (column.arguments or column.distribution.per_row):
            parameters = map(Constant, column.distribution.parameters.values())
            own = dict(zip(column.distribution.parameters, parameters, strict=True))
            centre, deviation = column.distribution.centre_and_deviation(**own)
            return evaluate([centre], shape=Term((centre, deviation)).shape)[0]
        raise SympropError(
            f"The table {self.name!r} holds {column!r:.60}. Its columns must be arrays, "
            "distributions of arrays, or estimates, with no formulas and no per_row=True."
        )

    def value_kind(self, name: str, kinds: Mapping[str, str]) -> str:
        return TABLE

    def units_of_parts(self, name: str) -> Mapping[str, Unit]:
        return {f"{name}.x": self.x.unit or NO_UNIT}

    def bind_value(self, name: str, binding: Binding) -> Composite:
        x, y = self.x.bind(name, binding), self.y.bind(name, binding)
        if self.x.unit:
            x = Conversion(self.x.unit.scale, self.x.unit.offset)(x)
        knots, values = _entries(x), _entries(y)
        slopes = spline_slopes(knots, values, name) if self.method == "cubic" else None
        return TableTerms(name, knots, values, slopes, self.method)

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        name = mapping.get(self.name, self.name)
        names = {f"{self.name}{part}": f"{name}{part}" for part in ("", ".x", ".y")}
        x, y = self.x.renamed(names), self.y.renamed(names)
        return TableNode(name, x, y, self.method)

    def same_as(self, other: Node) -> bool:
        return super().same_as(other) and vars(other)["method"] == self.method

    def __repr__(self) -> str:
        return f"<{self.method} table of {len(self._nominal(self.x)):,} points>"


def _entries(column: Term) -> Column:
    if not column.uncertain:
        return np.array(evaluate([column])[0])
    pickers = (RowPicker(column.shape, np.array(row)) for row in range(column.shape[0]))
    return [select_rows([column], pick)[column] for pick in pickers]


@dataclass(frozen=True)
class TableTerms(Composite):
    """A bound table. Its knots are in SI, and `conversion` applies to what is read from it."""

    name: str
    knots: Column
    values: Column
    slopes: Column | None
    method: str
    conversion: Conversion = Conversion()  # noqa: RUF009
    kind = TABLE

    def at(self, x: Term, node: str) -> Term:
        if self.method == "previous":
            read = held(x, self.knots, self.values, self.name, node)
        else:
            read = interpolated(x, self.knots, self.values, self.slopes, self.name, node)
        converted: Term = self.conversion(read)
        return converted

    def terms(self) -> list[Term]:
        columns = (self.knots, self.values, self.slopes)
        return [term for column in columns if isinstance(column, list) for term in column]

    def converted(self, conversion: Conversion) -> Composite:
        return self if conversion == Conversion() else replace(self, conversion=conversion)


store(TableNode, "table node", "node", method=Text(*_SIZES), check=TableNode.check)
