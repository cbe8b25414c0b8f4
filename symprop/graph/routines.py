"""Terms computed by Python code that the kernels cannot see into."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from symprop.arrays import Array, Shape
from symprop.graph.terms import RowPicker, Term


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
    """Central differences with Richardson extrapolation, over a ladder of step sizes.

    No one step suits both sin(x) at 1e9 and 1 + x at 1e-20, so each row takes the step whose
    neighbours on the ladder agree with it best.
    """

    STEPS = 16

    def __init__(self, routine: Routine, argument: int) -> None:
        self.routine, self.argument = routine, argument
        self.output_count = routine.output_count

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        size = abs(columns[self.argument])
        smallest, largest = np.where(size > 0, size * 1e-13, 1e-16), np.maximum(size, 1) / 8
        ratio = np.exp((np.log(largest) - np.log(smallest)) / (self.STEPS - 1))
        with np.errstate(all="ignore"):
            ladder = [self._difference(columns, smallest * ratio**k) for k in range(self.STEPS)]
            slopes, rounding = map(np.array, zip(*ladder, strict=True))
            slopes = slopes[:-1] + (slopes[:-1] - slopes[1:]) / (ratio**2 - 1)
            # Rounding spoils a step's smaller neighbour, and truncation its larger one.
            error = rounding[1:-1] + abs(np.diff(slopes, axis=0))
            error[:-1] = np.maximum(error[:-1], error[1:] / ratio**4)
            slopes = slopes[1:]
            relative = np.nan_to_num(error / abs(slopes), nan=np.inf, posinf=np.inf)
            absolute = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
            # Where no step gives two digits, the slope is as good as zero.
            best = np.where(relative.min(0) < 0.01, relative.argmin(0), absolute.argmin(0))
            # Flat at the steps that can tell, though a distant one reaches a kink.
            flat = ((slopes == 0) & (error < abs(np.take_along_axis(slopes, best[None], 0)))).any(0)
        chosen = np.take_along_axis(slopes, best[None], 0)[0]
        return list(np.where(flat & ~(relative.min(0) < 0.01), 0.0, chosen))

    def _difference(self, columns: Sequence[Array], step: Array) -> tuple[Array, Array]:
        """The central difference, and the error that rounding alone can cause in it."""
        centre = columns[self.argument]
        ends = centre + step, centre - step
        above, below = (self._shifted(columns, end) for end in ends)
        width = ends[0] - ends[1]
        return (above - below) / width, np.finfo(float).eps * (abs(above) + abs(below)) / width

    def _shifted(self, columns: Sequence[Array], value: Array) -> Array:
        shifted = [*columns[: self.argument], value, *columns[self.argument + 1 :]]
        try:
            return np.array(self.routine.compute(shifted))
        except ValueError:  # a step left the function's domain, as a table's range
            return np.full((self.output_count, len(value)), np.nan)
