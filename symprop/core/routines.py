"""Terms computed by Python code that the kernels cannot see into."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.differences import EVALUATIONS, differentiate
from symprop.core.terms import RowPicker, Term

# The kind of fault of a row that has a value, which Monte Carlo can still handle.
NO_SLOPE = "no slope"


class Routine(ABC):
    """Vectorised code in which each row depends on that row alone, such as a forest or a solver.

    Only `compute` is required. Slopes of any order then come from finite differences. For exact
    slopes, give them as terms in `slope`, or as numbers by subclassing `JacobianRoutine`.
    """

    output_count: int = 1
    # False for a step function whose `slope` is a trend, which is no fault of first order.
    smooth: bool = True
    # Roughly, the elementary operations for one row. It sizes the linearity check and Monte Carlo.
    cost: float = 100
    # The relative error of its values beyond rounding. The check ignores changes smaller than this.
    accuracy: float = 0
    # Whether `compute` takes the arguments as they are, so that rows can share work.
    keeps_shapes: bool = False

    @abstractmethod
    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        """Return one array for each output, with NaN in the rows that have no value.

        The columns are flat, equally long and finite. With `keeps_shapes` they are any arrays that
        broadcast, and may hold NaN. The outputs must then broadcast to their common shape.
        """

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        """Return each output's derivative by one argument, as a term. None states that it is zero.

        Second derivatives are the slopes of these terms. So build them from `call.args`,
        `call.outputs` and other calls, and use a `Constant` only for a slope that never changes.
        """
        return Call(NumericalSlope(self, argument), call.args, call.node).outputs

    def warn_about(self, columns: Sequence[Array]) -> None:  # noqa: B027
        """Warn of the inputs' values, if need be. Random draws and probes do not come here."""

    def fault(self, row: Sequence[float]) -> tuple[str, str] | None:
        """Say why one row of arguments has no result: a word for the kind, and a clause for people.

        None leaves it to a general message.
        """
        return None


class JacobianRoutine(Routine):
    """A routine that finds its values and all their slopes in one pass, as a solver can."""

    # For a row that has a value but no slope.
    no_slope = "its function has no finite slope at this point"

    @abstractmethod
    def jacobian(self, columns: Sequence[Array], by: Sequence[int]) -> Sequence[Array]:
        """Return the outputs, then all their derivatives by each argument in `by`, in one list."""

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        by = [place for place, arg in enumerate(call.args) if arg.uncertain or place == argument]
        outputs, count = Call(Jacobian(self, by), call.args, call.node).outputs, self.output_count
        for order, place in enumerate(by, start=1):
            call.slopes.setdefault(place, outputs[order * count : (order + 1) * count])
        return call.slopes[argument]


class Jacobian(Routine):
    """The values and slopes of a routine. Differencing these once gives its second derivatives."""

    def __init__(self, routine: JacobianRoutine, by: Sequence[int]) -> None:
        self.routine, self.by, self.keeps_shapes = routine, tuple(by), routine.keeps_shapes
        self.output_count = routine.output_count * (1 + len(by))
        self.cost, self.accuracy = routine.cost * (1 + len(by)), routine.accuracy

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        return self.routine.jacobian(columns, self.by)

    def warn_about(self, columns: Sequence[Array]) -> None:
        self.routine.warn_about(columns)

    def fault(self, row: Sequence[float]) -> tuple[str, str]:
        return NO_SLOPE, f"{self.routine.no_slope}, so first order has no answer"


class Call(Term):
    """A routine on its arguments. It has no value of its own: see `outputs`."""

    __slots__ = ("routine", "slopes", "values")

    def __init__(self, routine: Routine, args: Sequence[Term], node: str = "") -> None:
        super().__init__(tuple(args), node)
        self.routine = routine
        self.values: Sequence[Array] | None = None  # filled in on first use
        self.slopes: dict[int, Sequence[Term | None]] = {}  # likewise

    @property
    def outputs(self) -> list[Output]:
        return [Output(self, index) for index in range(self.routine.output_count)]

    def slope(self, argument: int) -> Sequence[Term | None]:
        if argument not in self.slopes:
            self.slopes[argument] = self.routine.slope(self, argument)
        return self.slopes[argument]

    def compute(self, arguments: Sequence[Array], warn: bool = False) -> list[Array]:
        """The outputs for broadcastable arguments. A row with a missing argument gets NaN."""
        shape = np.broadcast_shapes(*(np.shape(argument) for argument in arguments))
        if self.routine.keeps_shapes and math.prod(shape):
            if warn:
                self.routine.warn_about(arguments)
            return [np.broadcast_to(output, shape) for output in self.routine.compute(arguments)]
        columns = [as_column(argument, shape) for argument in arguments]
        complete = np.ones(math.prod(shape), dtype=bool)
        for column in columns:
            complete &= np.isfinite(column)
        if complete.size and complete.all():
            if warn:
                self.routine.warn_about(columns)
            return [np.reshape(output, shape) for output in self.routine.compute(columns)]
        outputs = np.full((self.routine.output_count, complete.size), np.nan)
        if complete.any():
            outputs[:, complete] = self.compute([column[complete] for column in columns], warn)
        return [output.reshape(shape) for output in outputs]

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        return Call(self.routine, args, self.node)

    def at_rows(self, args: tuple[Term, ...], pick: RowPicker) -> Term:
        """It keeps the values that are known, and those of the routines that give its slopes."""

        @cache
        def picked(whole: Call) -> Call:
            call = Call(whole.routine, args, whole.node)
            call.values = None if whole.values is None else list(map(pick, whole.values))
            return call

        for argument, slopes in self.slopes.items():
            outputs = [s for s in slopes if isinstance(s, Output) and s.call.args == self.args]
            if len(outputs) == len(slopes):
                picked(self).slopes[argument] = [Output(picked(s.call), s.index) for s in outputs]
        return picked(self)

    def __getstate__(self) -> tuple[None, dict[str, object]]:
        kept = {name: getattr(self, name) for name in (*Term.__slots__, "routine", "values")}
        return None, {**kept, "slopes": {}}


def jacobian_calls(terms: Iterable[Term]) -> dict[Call, Call]:
    """Pair calls with the calls for their Jacobians, whose first outputs are the same values."""
    calls = [term for term in terms if isinstance(term, Call)]
    found = {(c.routine.routine, c.args): c for c in calls if isinstance(c.routine, Jacobian)}
    return {
        call: found[call.routine, call.args]
        for call in calls
        if isinstance(call.routine, JacobianRoutine) and (call.routine, call.args) in found
    }


class Output(Term):
    """One of the values that a call computes."""

    __slots__ = ("call", "index")

    def __init__(self, call: Call, index: int) -> None:
        super().__init__((call,), call.node)
        self.call, self.index = call, index

    def rebuilt(self, args: tuple[Term, ...]) -> Term:
        assert isinstance(args[0], Call)
        return Output(args[0], self.index)


def as_column(array: Array, shape: Shape) -> Array:
    return np.broadcast_to(array, shape).reshape(-1)


class NumericalSlope(Routine):
    """A routine's derivatives by one argument, from finite differences."""

    def __init__(self, routine: Routine, argument: int) -> None:
        self.routine, self.argument = routine, argument
        self.output_count, self.cost = routine.output_count, routine.cost * EVALUATIONS

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        centres = columns[self.argument]
        lowest, highest = centres.min(), centres.max()

        def at(rows: Array, values: Array) -> Array:
            shifted = [column[rows] for column in columns]
            shifted[self.argument] = values
            return np.array(self.routine.compute(shifted))

        def where_defined(rows: Array, values: Array) -> Array:
            """A function may refuse a whole batch for one step outside its range, as tables do."""
            found = np.full((self.output_count, len(rows)), np.nan)
            for tried in (np.isfinite(values), (lowest <= values) & (values <= highest)):
                with contextlib.suppress(ValueError):
                    if tried.any():
                        found[:, tried] = at(rows[tried], values[tried])
                    break
            return found

        # A solver takes a few hundred rows in little more time than one.
        at_once, accuracy = self.routine.keeps_shapes and len(centres) <= 16, self.routine.accuracy
        return list(differentiate(where_defined, centres, self.output_count, accuracy, at_once))
