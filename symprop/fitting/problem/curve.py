"""The model on the data's rows: its values and slopes for any parameters."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from symprop.arrays import Array
from symprop.core.chain_rule import Entry, derivatives
from symprop.core.differences import differentiate
from symprop.core.evaluation import evaluate
from symprop.core.formula import functions
from symprop.core.formula.formula import Formula
from symprop.core.formula_terms import formula_term
from symprop.core.noise import Draw, Noise, Population, sources_of
from symprop.core.replay import Replay
from symprop.core.rewriting import substitute
from symprop.core.routines import Call, Jacobian, NumericalSlope, as_column
from symprop.core.source import Source
from symprop.core.terms import ONE, ZERO, Apply, Constant, Term, upstream
from symprop.errors import SympropError, row_name, suggestion
from symprop.fitting.problem.equation import FitEquation
from symprop.fitting.problem.left_side import LeftSide
from symprop.fitting.problem.parameters import Parameters
from symprop.fitting.problem.unit_check import require_consistent_units
from symprop.inputs.base import Input
from symprop.joint.share_errors import with_shared_errors
from symprop.model import Model
from symprop.nodes.base import Defines, Evidence, Node
from symprop.nodes.binding import Binding
from symprop.nodes.composition import as_node
from symprop.nodes.data import Data
from symprop.nodes.function import FunctionRaised
from symprop.solvers.trajectories import Trajectories

_ENGINE = "numpy"  # a fit's time goes into linear algebra, which compiling does not speed up
FREE = Source("free parameters", ())

# The values of whatever no parameter moves, in some rows.
Columns: TypeAlias = dict[Term, Array]


@dataclass(frozen=True, eq=False)
class _TermNode(Node):
    term: Term

    def bind(self, name: str, binding: Binding) -> Term:
        return self.term


class Curve:
    """The right sides, bound and differentiated once.

    Rows are flat, and `columns(rows)` picks some of them. An observation is one response in one
    row, and has the number response·size + row.
    """

    def __init__(self, equation: FitEquation, data: Data, parameters: Parameters) -> None:
        self.equation, self.data, self.parameters = equation, data, parameters
        self._draw, self._noises = Draw(Population(FREE)), list[Noise]()
        self._parameters = [self._variable(Constant(x)) for x in parameters.start]
        self.binding = self._bound()
        require_consistent_units(equation, data)
        self._responses = {name: self._response_term(name) for name in equation.responses}
        # These keep their errors, while `lefts` and `rights` have only the values.
        self.measured = [self.of_data(left.formula) for left in equation.lefts]
        self._require_no_parameter_on_the_left()
        self.lefts = [self.nominal(term) for term in self.measured]
        rights = [self.binding[name] for name in equation.responses]
        self.shape = self._row_shape(rights)
        self.observed = np.concatenate([self.flat(left) for left in self.lefts])

        # Each uncertain input becomes a variable too, whose true value the fit may adjust.
        self.uncertain_inputs = self._uncertain_inputs(rights)
        self._variables = [self._variable(self._valued(term)) for term in self.uncertain_inputs]
        new = substitute(rights, dict(zip(self.uncertain_inputs, self._variables, strict=True)))
        self.rights = [new[right] for right in rights]
        self._differentiate()

    def _variable(self, value: Term) -> Term:
        """A term by which the chain rule differentiates."""
        self._noises.append(Noise(self._draw, len(self._noises), ZERO, ONE))
        return value + self._noises[-1]

    def _differentiate(self) -> None:
        found, count = [derivatives(right) for right in self.rights], len(self._parameters)
        by_noise = [[slopes.get(noise, ZERO) for slopes in found] for noise in self._noises]
        self.slope_terms = [slope for own in by_noise[:count] for slope in own]
        input_slopes = [slope for own in by_noise[count:] for slope in own]
        self.unused = np.array([all(s is ZERO for s in own) for own in by_noise[:count]])
        terms = [*self.rights, *self.slope_terms, *input_slopes]
        reached = upstream(terms, lambda term: term.args if term.uncertain else ())
        # Whatever no parameter moves is computed once.
        fixed = [term for term in reached if term.shape and not term.uncertain]
        self._columns = {
            term: self.flat(term) if term.shape else evaluate([term], _ENGINE)[0]
            for term in (*fixed, *self._variables)
        }
        given = [*self._parameters, *self._columns]
        self._values = Replay(self.rights, given, _ENGINE)
        self._slopes = Replay(self.slope_terms, given, _ENGINE)
        self._input_slopes = Replay(input_slopes, given, _ENGINE)

        calls = [term for term in reached if term.uncertain and isinstance(term, Call)]
        self.has_routines = bool(calls)
        for call in (call for call in calls if isinstance(call.routine, Trajectories)):
            call.routine.warn_about(evaluate(call.args, _ENGINE))  # which a replay would not
        self._has_no_slopes = any(isinstance(call.routine, NumericalSlope) for call in calls)
        # A solver gives values and slopes in one pass, and is slow enough to be worth remembering.
        self.has_solver = any(isinstance(call.routine, Jacobian) for call in calls)
        self._both = (
            Replay([*self.rights, *self.slope_terms], given, _ENGINE) if self.has_solver else None
        )
        self._remembered: list[tuple[Array, Columns, list[Array]]] = []
        self.may_have_kinks = self.has_routines or any(
            isinstance(t, Apply) and (t.operation.branches or t.operation is functions.ABS)
            for t in reached
            if t.uncertain
        )
        if self._has_no_slopes:
            self._require_separate_rows()
        # For each response, the columns that it uses.
        self.named_columns = [
            {
                leaf.node: as_column(leaf.value, self.shape)
                for leaf in upstream(sides)
                if isinstance(leaf, Constant) and leaf.shape
            }
            for sides in zip(self.rights, self.lefts, strict=True)
        ]

    def _bound(self) -> Binding:
        equation, data = self.equation, self.data
        free = dict(zip(equation.parameters, map(_TermNode, self._parameters), strict=True))
        model = Model(equation.nodes, free)
        # A number among the data has become a constant of the model.
        inputs = [*equation.inputs, *(name for name in data.names if self._is_constant(name))]
        binding = Binding(model._nodes, model._order, inputs, data)
        for name in (name for left in equation.lefts for name in left.formula.names):
            if absent := binding.lacking.get(name):
                raise SympropError(
                    f"{name!r} needs {absent!r}, which is neither a parameter, nor defined, nor in "
                    f"the data. {suggestion(absent, [*data.names, *free])} Add it to start to fit "
                    f"it, or give its value, as in fit([model, {{{absent!r}: ...}}], ...)."
                )
        if evidence := [node for node in equation.nodes.values() if isinstance(node, Evidence)]:
            binding.terms = evidence[-1].revised(binding.terms, evidence)
        if binding.may_share_errors:
            binding.terms = with_shared_errors(binding.terms)
        return binding

    def _is_constant(self, name: str) -> bool:
        node = self.equation.nodes.get(name)
        if node is None or not node.declares_value or any(node.shapes()):
            return False
        given = self.data[name]
        if isinstance(given, Input | Defines):
            return not node.arguments and node.same_as(as_node(name, given))
        return np.array_equal(getattr(node, "value", None), given)  # type: ignore[arg-type]

    def _response_term(self, name: str) -> Term:
        column = self.data[name]
        if not isinstance(column, Input | Defines):
            return Constant(self.data.numbers(name), name)
        if (node := as_node(name, column)).arguments:
            raise SympropError(
                f"The response {name!r} is given as {column!r:.60}, which uses other names. Give "
                "it arrays, or give the values as the data and a formula as sigma."
            )
        return Apply(functions.IDENTITY, (node.bind(name, self.binding),), name)

    def within(self, parameters: Parameters) -> Curve:
        """Return the same curve, with other bounds and starts."""
        other = copy.copy(self)
        other.parameters = parameters
        return other

    def has_uncertain_column(self, response: str) -> bool:
        return self._responses[response].uncertain

    def of_data(self, formula: Formula, responses: Mapping[str, Term] | None = None) -> Term:
        """The term of a formula in which a response's name means its column.

        `responses` may give it another meaning.
        """
        known = {**self._responses, **(responses or {})}
        return formula_term(
            formula, self.equation.response, lambda n: known.get(n) or self.binding[n]
        )

    def _uncertain_inputs(self, roots: Sequence[Term]) -> list[Term]:
        """The uncertain columns and constants in these terms, which no parameter moves."""
        nodes = self.binding.nodes
        stated = [
            term
            for name, term in self.binding.terms.items()
            if name not in nodes or nodes[name].declares_value or nodes[name].may_hold_fit
        ]
        named = {
            term
            for term in (*stated, *self._responses.values())
            if term.uncertain and FREE not in sources_of([term])
        }

        def is_input(term: Term) -> bool:
            return term in named or (isinstance(term, Entry) and term not in self._noises)

        reached = upstream(roots, lambda t: t.args if t.uncertain and not is_input(t) else ())
        return [term for term in reached if term.uncertain and is_input(term)]

    def name_of(self, term: Term) -> str | None:
        return next((name for name, own in self.binding.terms.items() if own is term), None)

    def _valued(self, term: Term) -> Term:
        return Constant(evaluate([term], _ENGINE)[0], self.name_of(term) or term.node)

    def nominal(self, term: Term) -> Term:
        """The same term, with exact values in place of its uncertain inputs."""
        exact = {own: self._valued(own) for own in self._uncertain_inputs([term])}
        return substitute([term], exact)[term]

    def _require_no_parameter_on_the_left(self) -> None:
        for left, term in zip(self.equation.lefts, self.measured, strict=True):
            if FREE in sources_of([term]):
                raise SympropError(
                    f"The left side {str(left.formula)!r:.80} depends on a parameter, which "
                    "could shrink the residuals at will. Move the parameter to the right side."
                )

    def _row_shape(self, rights: Sequence[Term]) -> tuple[int, ...]:
        shape = self._responses[self.equation.response].shape
        for (name, column), right, left in zip(
            self._responses.items(), rights, self.lefts, strict=True
        ):
            with contextlib.suppress(ValueError):
                if np.broadcast_shapes(right.shape, left.shape) == column.shape == shape:
                    continue
            raise SympropError(
                f"The data for {name!r} has the shape {column.shape}, but the model gives "
                f"{right.shape if column.shape == shape else shape}. Give one value of the "
                "response for each row of the inputs, with NaN where there is none."
            )
        return shape

    def _require_separate_rows(self) -> None:
        """Refuse a Function that mixes rows. One that raises fails only the rows' own fit."""
        rows = np.linspace(0, self.size - 1, min(self.size, 5), dtype=int)
        start = self.parameters.start
        with contextlib.suppress(FunctionRaised), np.errstate(all="ignore"):
            together = self._table(start, self.columns(rows), rows.shape) if rows.size else rows
            for row, values in zip(rows, np.transpose(together), strict=True):
                alone = self._table(start, self.columns(row[None]), (1,))[:, 0]
                tolerance = 1e-4 * np.nan_to_num(np.abs(together), posinf=0).max()
                if not np.allclose(alone, values, rtol=0, atol=tolerance, equal_nan=True):
                    raise SympropError(
                        f"A function in the model of {self.equation.response!r} gives a row "
                        "another value alone than in a batch. It must treat each row on its own."
                    )

    def flat(self, term: Term) -> Array:
        return as_column(evaluate([term], _ENGINE)[0], self.shape)

    def column(self, name: str) -> Array:
        """The stated values of a response or an input, in every row."""
        return self.flat(self.of_data(Formula((name,))))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def columns(self, rows: Array, shifts: Sequence[Array] = ()) -> Columns:
        """`shifts` move each uncertain input from its stated value, and cover all rows."""
        whole = dict(self._columns)
        for term, shift in zip(self._variables, shifts, strict=False):
            whole[term] = whole[term] + (shift if term.shape else shift[0])
        return {term: values[rows] if term.shape else values for term, values in whole.items()}

    def _given(self, x: Sequence[Array] | Array, columns: Columns) -> Columns:
        return {**columns, **dict(zip(self._parameters, x, strict=True))}

    @property
    def is_linear(self) -> bool:
        """In its parameters."""
        return not any(slope.uncertain for slope in self.slope_terms)

    def values(self, x: Sequence[Array] | Array, columns: Columns) -> list[Array]:
        """Each response's right side. Each parameter `x[i]` broadcasts with the columns."""
        if self.has_solver:
            return self._solved(x, columns)[: len(self.rights)]
        return self.values_alone(x, columns)

    def values_alone(self, x: Sequence[Array] | Array, columns: Columns) -> list[Array]:
        """The same, where no slopes will be asked for."""
        return self._values.run(self._given(x, columns))

    def _solved(self, x: Sequence[Array] | Array, columns: Columns) -> list[Array]:
        """The values, and then the slopes."""
        assert self._both
        for known, own, found in self._remembered:
            if own is columns and np.array_equal(known, x):
                return found
        found = self._both.run(self._given(x, columns))
        self._remembered = [(np.array(x), columns, found), *self._remembered[:2]]
        return found

    def _table(self, x: Sequence[Array] | Array, columns: Columns, shape: tuple[int, ...]) -> Array:
        return np.array(
            [np.broadcast_to(values, shape) for values in self.values_alone(x, columns)]
        )

    def slopes(self, x: Array, columns: Columns) -> list[list[Array]]:
        """For each parameter, each response's derivative."""
        if self._has_no_slopes:
            return [list(self._differences(x, columns, place)) for place in range(len(x))]
        if self.has_solver:
            return self._by_response(self._solved(x, columns)[len(self.rights) :])
        return self._by_response(self._slopes.run(self._given(x, columns)))

    def input_slopes(self, x: Array, columns: Columns) -> list[list[Array]]:
        """For each uncertain input, each response's derivative."""
        if not self.uncertain_inputs:
            return []
        return self._by_response(self._input_slopes.run(self._given(x, columns)))

    def _by_response(self, slopes: list[Array]) -> list[list[Array]]:
        count = len(self.rights)
        return [slopes[first : first + count] for first in range(0, len(slopes), count)]

    def _differences(self, x: Array, columns: Columns, place: int) -> Array:
        """Numerical slopes, by steps that keep to the parameter's own scale and to its bounds."""
        shape = np.broadcast_shapes(x[place].shape, *(own.shape for own in columns.values()))
        centres, count = np.ravel(x[place]), len(self.rights)
        low, high = self.parameters.low[place], self.parameters.high[place]
        # A parameter that has all but vanished says nothing of its scale.
        vanished = abs(centres) <= 1e-6 * (abs(self.parameters.start[place]) or 1)
        reach = np.where(vanished, np.inf, abs(centres) / 2)
        by_fit = count, len(centres), math.prod(shape) // len(centres)

        def sample(fits: Array, values: Array) -> Array:
            allowed = (
                (low <= values) & (values <= high) & (abs(values - centres[fits]) <= reach[fits])
            )
            found, moved = np.full(by_fit, np.nan), centres.copy()
            moved[fits[allowed]] = values[allowed]
            with contextlib.suppress(SympropError):
                if allowed.any():
                    trial = [*x[:place], moved.reshape(x[place].shape), *x[place + 1 :]]
                    found = self._table(trial, columns, shape).reshape(by_fit)
            return np.where(allowed, found[:, fits].mT.reshape(-1, len(fits)), np.nan)

        slopes = differentiate(sample, centres, count * by_fit[2])
        return slopes.reshape(count, -1, len(centres)).mT.reshape(count, *shape)

    def responses_of(self, rights: Array) -> dict[str, Term]:
        """Return each response if the left sides have these values, in all observations."""
        sides = zip(self.equation.lefts, rights.reshape(-1, *self.shape), strict=True)
        return {left.response: self._undone(left, Constant(values)) for left, values in sides}

    def _undone(self, left: LeftSide, term: Term) -> Term:
        return left.undone(term, self.binding.__getitem__, lambda f, of: formula_term(f, "", of))

    def crosses_pole(self, start: Array, x: Array, columns: Columns) -> bool:
        """Return whether a divisor such as T − T0 has changed its sign in every row."""
        divisors = [
            term.args[1]
            for term in upstream(self.rights)
            if isinstance(term, Apply) and term.operation is functions.DIVIDE
            if getattr(term.args[1], "operation", None) in (functions.ADD, functions.SUBTRACT)
        ]
        replay = Replay(divisors, [*self._parameters, *columns], _ENGINE)
        before, after = (replay.run(self._given(point, columns)) for point in (start, x))
        return any(a.shape and (a * b < 0).all() for a, b in zip(before, after, strict=True))

    def require_invertible(self) -> None:
        """y**2 = ... cannot give back a negative y."""
        for left, term in zip(self.equation.lefts, self.lefts, strict=True):
            if not left.inverses:
                continue
            back, response = self._undone(left, term), self.column(left.response)
            with np.errstate(all="ignore"):
                wrong = (response < 0) & np.isclose(self.flat(back), -response, atol=0)
            if wrong.any():
                raise SympropError(
                    f"The left side {str(left.formula)!r:.80} loses the sign of {left.response!r}, "
                    f"which is negative in {row_name(wrong.argmax())}. Write {left.response} = "
                    "... instead."
                )

    def shown(self, x: Array) -> str:
        pairs = list(zip(self.equation.parameters, x, strict=True))
        return ", ".join(f"{name}={value:.6g}" for name, value in pairs[:12])
