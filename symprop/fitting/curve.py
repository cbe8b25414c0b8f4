"""The model on the data's rows: its values and slopes for any parameters."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symprop.arrays import Array, as_floats, index_of
from symprop.core.chain_rule import derivatives
from symprop.core.diagnosis import explain
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula.parser import parse_formula
from symprop.core.noise import Draw, Noise, Population, sources_of
from symprop.core.replay import Replay
from symprop.core.routines import Call, as_column
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, RowPicker, Term, upstream
from symprop.errors import SympropError, listing, suggestion
from symprop.fitting.equation import FitEquation
from symprop.model import Model
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding
from symprop.nodes.data import Data
from symprop.nodes.formula import formula_term
from symprop.nodes.function import FunctionRaised
from symprop.units.unit import NO_UNIT, split_quantity

_ENGINE = "numpy"  # a fit's time goes into linear algebra, which compiling does not speed up
_FREE = Source("free parameters", ())


@dataclass(frozen=True, eq=False)
class _TermNode(Node):
    term: Term

    def bind(self, name: str, binding: Binding) -> Term:
        return self.term


class Curve:
    """Bound and differentiated once. Rows are flat, and `columns(rows)` picks some of them."""

    def __init__(self, equation: FitEquation, data: Data, start: Array) -> None:
        self.equation, self._data = equation, data
        draw = Draw(Population(_FREE))
        noises = [Noise(draw, member, ZERO, ONE) for member in range(len(start))]
        self._parameters = [Constant(x) + noise for x, noise in zip(start, noises, strict=True)]
        self._binding = self._bound()
        right = self._binding[equation.response]
        self._response = Constant(self._response_column(), equation.response)
        self._left = self._of_data(equation.left.formula)
        self._require_exact(right)
        self.shape = self._row_shape(right)
        self.observed = self._flat(self._left)

        found = derivatives(right)
        self._terms = [right, *(found.get(noise, ZERO) for noise in noises)]
        self.unused = np.array([noise not in found for noise in noises])
        reached = upstream(self._terms, lambda term: term.args if term.uncertain else ())
        # Whatever no parameter moves is computed once.
        self._columns = {t: self._flat(t) for t in reached if t.shape and not t.uncertain}
        given = [*self._parameters, *self._columns]
        self._values = Replay(self._terms[:1], given, _ENGINE)
        self._slopes = Replay(self._terms[1:], given, _ENGINE)
        # This refuses a Function that mixes rows. One that raises fails only the rows' own fit.
        with contextlib.suppress(FunctionRaised):
            self._flat(right)
        moving = [term for term in reached if term.uncertain]
        self.has_numerical_slopes = any(isinstance(term, Call) for term in moving)
        self.may_have_kinks = self.has_numerical_slopes or any(
            isinstance(t, Apply) and (t.operation.branches or t.operation is functions.ABS)
            for t in moving
        )
        leaves = [t for t in upstream([right, self._left]) if isinstance(t, Constant) and t.shape]
        self.named_columns = {leaf.node: as_column(leaf.value, self.shape) for leaf in leaves}

    def _bound(self) -> Binding:
        equation, data = self.equation, self._data
        free = dict(zip(equation.parameters, map(_TermNode, self._parameters), strict=True))
        model = Model(equation.nodes, free)
        # A number among the data has become a constant of the model.
        inputs = [*equation.inputs, *(name for name in data.names if self._is_constant(name))]
        binding = Binding(model._nodes, model._order, inputs, data)
        for name in (equation.response, *equation.left.other_names):
            if absent := binding.lacking.get(name):
                raise SympropError(
                    f"{name!r} needs {absent!r}, which is neither a parameter, nor defined, nor in "
                    f"the data. {suggestion(absent, [*data.names, *free])} Add it to start to fit "
                    f"it, or give its value, as in fit([model, {{{absent!r}: ...}}], ...)."
                )
        return binding

    def _is_constant(self, name: str) -> bool:
        value = getattr(self.equation.nodes.get(name), "value", None)
        return value is not None and np.array_equal(value, self._data[name])

    def _response_column(self) -> Array:
        name = self.equation.response
        column = self._data[name]
        if hasattr(column, "dof"):  # a distribution or an estimate
            raise SympropError(
                f"The response {name!r} is given as {column!r:.60}. Give its values as the "
                "data, and their standard uncertainties as sigma."
            )
        return self._data.numbers(name)

    def _of_data(self, formula: Formula) -> Term:
        """The term of a formula in which the response's name means its column."""
        name = self.equation.response
        return formula_term(
            formula, name, lambda used: self._response if used == name else self._binding[used]
        )

    def _require_exact(self, right: Term) -> None:
        if _FREE in sources_of([self._left]):
            raise SympropError(
                f"The left side {str(self.equation.left.formula)!r:.80} depends on a parameter, "
                "which could shrink the residuals at will. Move the parameter to the right side."
            )
        uncertain = [source.label for source in sources_of([right, self._left]) if source != _FREE]
        if uncertain:
            raise SympropError(
                f"The model is uncertain in {listing(uncertain)}, and least squares takes its "
                "inputs and constants as exact. Fit with plain numbers, and count an input's "
                "error in sigma. To predict from an uncertain input, use .replace() on the fit."
            )

    def _row_shape(self, right: Term) -> tuple[int, ...]:
        shape = self._response.shape
        try:
            if np.broadcast_shapes(right.shape, self._left.shape) == shape:
                return shape
        except ValueError:
            pass
        raise SympropError(
            f"The data for {self.equation.response!r} has the shape {shape}, but the model gives "
            f"{right.shape}. Give one value of the response for each row of the inputs."
        )

    def _flat(self, term: Term) -> Array:
        return as_column(evaluate([term], _ENGINE)[0], self.shape)

    def per_row(self, value: Any, what: str) -> Array:
        """A number, an array, a column's name or a formula of columns, as one number a row."""
        is_column = isinstance(value, str) and value in self._data.names
        value, unit = (value, self._data.unit(value)) if is_column else split_quantity(value)
        if isinstance(value, str):
            formula = Formula((value,)) if is_column else parse_formula(value)
            for name in formula.names:
                if name not in self._data.names and name not in self._binding.terms:
                    raise SympropError(
                        f"{what}={value!r:.60} needs {name!r}, which is no column of the data. "
                        f"{suggestion(name, self._data.names)}"
                    )
            term = self._of_data(formula)
            if term.uncertain:
                raise SympropError(
                    f"{what}={value!r:.60} depends on a parameter or an uncertain input. Write "
                    "it in terms of the data's columns."
                )
            value = evaluate([term], _ENGINE)[0]
        self._data.align(index_of(value), what)
        numbers = as_floats(value, what)
        if unit and what == "sigma":
            left = self.equation.left
            own = None if left.inverses else self._data.unit(left.response)
            numbers = unit.difference.to(own or NO_UNIT, what)(numbers)
        try:
            return as_column(numbers, self.shape)
        except ValueError:
            raise SympropError(
                f"{what} has the shape {numbers.shape}, and the data has {self.shape}. Give one "
                "number, or one for each row."
            ) from None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def columns(self, rows: Array) -> dict[Term, Array]:
        return {term: values[rows] for term, values in self._columns.items()}

    def values(self, x: Array, columns: dict[Term, Array]) -> Array:
        """The right side. Each parameter `x[i]` broadcasts with the columns."""
        return self._values.run({**columns, **dict(zip(self._parameters, x, strict=True))})[0]

    def slopes(self, x: Array, columns: dict[Term, Array]) -> list[Array]:
        return self._slopes.run({**columns, **dict(zip(self._parameters, x, strict=True))})

    def fault(self, rows: Array, start: Array) -> str | None:
        """Why a fit to these rows cannot begin, if it cannot."""
        for name, column in self.named_columns.items():
            if (infinite := np.isinf(column[rows])).any():
                return (
                    f"{name!r} is infinite in row {rows[infinite.argmax()]}. Correct it, or set "
                    "it to NaN to leave the row out."
                )
        if (bad := ~np.isfinite(self.observed[rows])).any():
            return (
                f"The left side has no value in {self._explained([self._left], rows, bad)}. "
                "Correct those rows, or fit the response without a transformation."
            )
        with np.errstate(all="ignore"):
            columns = self.columns(rows)
            bad = ~np.isfinite(np.broadcast_to(self.values(start, columns), rows.shape))
            for slope in () if bad.any() else self.slopes(start, columns):
                bad |= ~np.isfinite(slope)
        if bad.any():
            return (
                f"At the start {self.shown(start)}, the model or its slope is not finite in "
                f"{self._explained(self._terms, rows, bad)}. Start from other values."
            )
        return None

    def _explained(self, terms: list[Term], rows: Array, bad: Array) -> str:
        row = rows[bad.argmax()]
        node, _, cause = explain(terms, RowPicker(self.shape, row))
        return (
            f"{bad.sum():,} of {bad.size:,} rows. In {node or self.equation.response!r}, "
            f"row {row}: {cause.partition(', so first order')[0].partition('. ')[0]}"
        )

    def require_invertible(self) -> None:
        """y**2 = ... cannot give back a negative y."""
        left = self.equation.left
        if not left.inverses:
            return
        back = left.undone(
            self._left, self._binding.__getitem__, lambda f, term: formula_term(f, "", term)
        )
        response = self._flat(self._response)
        with np.errstate(all="ignore"):
            wrong = (response < 0) & np.isclose(self._flat(back), -response, atol=0)
        if wrong.any():
            raise SympropError(
                f"The left side {str(left.formula)!r:.80} loses the sign of {left.response!r}, "
                f"which is negative in row {wrong.argmax()}. Write {left.response} = ... instead."
            )

    def shown(self, x: Array) -> str:
        pairs = list(zip(self.equation.parameters, x, strict=True))
        return ", ".join(f"{name}={value:.6g}" for name, value in pairs[:12])
