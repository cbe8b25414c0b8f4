"""A Python function as a node."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symprop.arrays import Array, as_floats
from symprop.core.routines import Call, JacobianRoutine, NumericalSlope, Routine
from symprop.core.terms import Term
from symprop.errors import SympropError, SympropWarning, warn
from symprop.nodes.base import Node, Typesetter, typeset_call

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


class Function(Node):
    """A quantity that a Python function computes from other nodes.

    Use it for what a formula cannot say. A model that holds one cannot be saved.

    Parameters
    ----------
    f : callable
        Gets one flat NumPy array for each name, and returns an array of that length, with NaN
        where it has no value. Each row's result must depend on that row alone. In a model with
        units it gets bare magnitudes: declare their units with `Model.with_units`.
    *argument_names : str
        The nodes or columns of data to pass to `f`, in order.
    jacobian : callable, optional
        Gets the same arrays, and returns a list of the derivatives of `f`, one for each name.
        They are compared with finite differences on a few rows. By default all slopes are finite
        differences, which call `f` about 30 times for each uncertain argument.

    Examples
    --------
    >>> import numpy as np
    >>> from symprop import Function, Model, Normal
    >>> area = Function(np.multiply, "w", "h", jacobian=lambda w, h: [h, w])
    >>> Model(area=area, w=Normal(3, 0.03), h=Normal(4, 0.03)).propagate()["area"]
    area = 12.00(15)
    """

    takes_magnitudes = True
    jacobian: Callable[..., Any] | None = None

    def __init__(
        self,
        f: Callable[..., Any],
        *argument_names: str,
        jacobian: Callable[..., Any] | None = None,
    ) -> None:
        named = argument_names and all(isinstance(name, str) for name in argument_names)
        if not (callable(f) and named):
            raise SympropError(
                f"Function got {f!r:.60} and the arguments {argument_names!r:.60}. Give a callable "
                "and its arguments' names, as in Function(np.sinc, 'x')."
            )
        if not (jacobian is None or callable(jacobian)):
            raise SympropError(
                f"jacobian={jacobian!r:.60} must be a function that returns one slope for each "
                "name, as in Function(np.sin, 'x', jacobian=lambda x: [np.cos(x)])."
            )
        self.f, self.jacobian = f, jacobian
        self.argument_names = tuple(map(str, argument_names))

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.argument_names

    def bind(self, name: str, binding: Binding) -> Term:
        args = [binding[argument] for argument in self.argument_names]
        routine = (
            _UserRoutineWithSlopes(self.f, name, self.jacobian, self.argument_names)
            if self.jacobian
            else _UserRoutine(self.f, name)
        )
        return Call(routine, args, name).outputs[0]

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        names = (mapping.get(name, name) for name in self.argument_names)
        return Function(self.f, *names, jacobian=self.jacobian)

    def typeset(self, name: str, notation: Typesetter) -> tuple[str, str]:
        called = getattr(self.f, "__name__", "function")
        return notation.name(name), typeset_call(called, self.argument_names, notation)

    def same_as(self, other: Node) -> bool:
        return isinstance(other, Function) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{getattr(self.f, '__name__', 'function')}({', '.join(self.argument_names)})"


class FunctionRaised(SympropError):
    """A user's function refused its arguments."""


class _UserRoutine(Routine):
    def __init__(self, f: Callable[..., Any], node: str) -> None:
        self.f, self.node = f, node

    def _called(self, f: Callable[..., Any], what: str, columns: Sequence[Array]) -> Any:
        try:
            with np.errstate(all="ignore"):  # symprop reports the rows that have no value
                return f(*(column.copy() for column in columns))
        except Exception as error:
            raise FunctionRaised(
                f"The {what} of {self.node!r} raised {error!r:.200}. It must accept flat NumPy "
                "arrays, and return NaN where it has no value. np.vectorize adapts a scalar one."
            ) from error

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        returned = self._called(self.f, "function", columns)
        # A copy, since the function may write its next answer into the same array.
        values = as_floats(returned, f"What the function of {self.node!r} returns")
        if values.shape != columns[0].shape:
            raise SympropError(
                f"The function of {self.node!r} returned the shape {values.shape} for arguments "
                f"of shape {columns[0].shape}. It must return one number for each row. To sum or "
                "average rows, use Estimate.sum or Estimate.mean."
            )
        return [values]

    def warn_about(self, columns: Sequence[Array]) -> None:
        """Refuse a function that mixes rows: its derivatives would be silently wrong."""
        if len(columns[0]) < 2:
            return
        sample = _few_rows(columns)
        # Equal rows would hide that x - x.mean() mixes them, so unequal ones are tried too.
        unequal = [x + (abs(x) + 1) * np.arange(len(x)) / 100 for x in sample]
        mixes = self._mixes_rows(sample)
        with contextlib.suppress(SympropError):  # these may lie outside its domain
            mixes = mixes or self._mixes_rows(unequal)
        if mixes:
            raise SympropError(
                f"The function of {self.node!r} gives a row another value alone than in a batch. "
                "It must treat each row on its own. To combine rows, use Estimate.sum or .mean."
            )

    def _mixes_rows(self, columns: Sequence[Array]) -> bool:
        together = self.compute(columns)[0]
        alone = [self.compute([x[[row]] for x in columns])[0][0] for row in range(len(together))]
        tolerance = 1e-4 * abs(together[np.isfinite(together)]).max(initial=0)
        return not np.allclose(together, alone, rtol=0, atol=tolerance, equal_nan=True)


class _UserRoutineWithSlopes(_UserRoutine, JacobianRoutine):
    def __init__(
        self, f: Callable[..., Any], node: str, slopes: Callable[..., Any], names: Sequence[str]
    ) -> None:
        super().__init__(f, node)
        self.slopes, self.names = slopes, names

    def jacobian(self, columns: Sequence[Array], by: Sequence[int]) -> Sequence[Array]:
        returned, shape = self._called(self.slopes, "jacobian", columns), columns[0].shape
        if len(columns) == 1 and not isinstance(returned, list | tuple) and np.ndim(returned) < 2:
            returned = [returned]  # the one slope by itself
        what = f"What the jacobian of {self.node!r} returns"
        slopes = [as_floats(slope, what) for slope in returned] if np.iterable(returned) else []
        if len(slopes) != len(columns) or any(slope.shape not in ((), shape) for slope in slopes):
            raise SympropError(
                f"{what} must be a list of {len(columns)} slopes, one for each name. Each is a "
                "number, or an array with one number for each row."
            )
        return [*self.compute(columns), *(np.broadcast_to(slopes[place], shape) for place in by)]

    def warn_about(self, columns: Sequence[Array]) -> None:
        """Compare the slopes with finite differences, since a slip in them shows nowhere else."""
        super().warn_about(columns)
        sample = _few_rows(columns)
        values, *slopes = self.jacobian(sample, range(len(sample)))
        for place, stated in enumerate(slopes):
            found = NumericalSlope(self, place).compute(sample)[0]
            with np.errstate(all="ignore"):
                noise = 1e-6 * abs(values) / np.where(sample[place], abs(sample[place]), 1)
                wrong = abs(stated - found) > 0.02 * abs(found) + noise
            if wrong.any():
                row = wrong.argmax()
                warn(
                    SympropWarning,
                    f"The jacobian of {self.node!r} gives the slope {stated[row]:.6g} by "
                    f"{self.names[place]!r} at {sample[place][row]:.6g}, but finite differences "
                    f"give {found[row]:.6g}. Correct it, or leave jacobian out.",
                    names=(self.node,),
                )
                return


def _few_rows(columns: Sequence[Array]) -> list[Array]:
    rows = np.unique(np.linspace(0, len(columns[0]) - 1, 5).astype(int))
    return [column[rows] for column in columns]
