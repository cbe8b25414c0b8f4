"""Terms computed by Python code that the kernels cannot see into."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from symprop.arrays import Array, Shape
from symprop.core.differences import differentiate
from symprop.core.terms import RowPicker, Term


class Routine(ABC):
    """A function of columns that treats each row on its own: a user's function, or a forest."""

    output_count: int = 1
    # False for a step function whose `slope` is a trend, which is no fault of first order.
    smooth: bool = True

    @abstractmethod
    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        """One array for each output, from equally long, flat columns of finite numbers."""

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        """Each output's derivative by one argument (None for zero). Numerical by default."""
        return Call(NumericalSlope(self, argument), call.args, call.node).outputs

    def warn_about(self, columns: Sequence[Array]) -> None:  # noqa: B027
        """A chance to warn of the inputs' values. Draws and probes do not come here."""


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
        call = Call(self.routine, args, self.node)
        if self.values is not None:
            call.values = [pick(values) for values in self.values]
        return call

    def __getstate__(self) -> tuple[None, dict[str, object]]:
        kept = {name: getattr(self, name) for name in (*Term.__slots__, "routine", "values")}
        return None, {**kept, "slopes": {}}


class Output(Term):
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
        self.output_count = routine.output_count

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

        return list(differentiate(where_defined, centres, self.output_count))
