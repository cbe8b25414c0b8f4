"""A Python function as a node."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy

from symprop.arrays import Array, as_floats
from symprop.core.routines import Call, Routine
from symprop.core.terms import Term
from symprop.errors import SympropError
from symprop.nodes.base import Node

if TYPE_CHECKING:
    from symprop.nodes.binding import Binding


class Function(Node):
    """A vectorised Python function of the named nodes, differentiated numerically.

    It gets one flat array for each name, and must treat every row on its own.
    """

    def __init__(self, f: Callable[..., Any], *argument_names: str) -> None:
        named = argument_names and all(isinstance(name, str) for name in argument_names)
        if not (callable(f) and named):
            raise SympropError(
                f"Function got {f!r:.60} and the arguments {argument_names!r:.60}. Give a callable "
                "and its arguments' names, as in Function(np.sinc, 'x')."
            )
        self.f = f
        self.argument_names = tuple(map(str, argument_names))

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.argument_names

    def bind(self, name: str, binding: Binding) -> Term:
        args = [binding[argument] for argument in self.argument_names]
        return Call(_UserRoutine(self.f, name), args, name).outputs[0]

    def renamed(self, mapping: Mapping[str, str]) -> Node:
        return Function(self.f, *(mapping.get(name, name) for name in self.argument_names))

    def symbolic(self, name: str, argument: Callable[[str], Any]) -> Any:
        return sympy.Function(name, real=True)(*map(argument, self.argument_names))

    def same_as(self, other: Node) -> bool:
        return isinstance(other, Function) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{getattr(self.f, '__name__', 'function')}({', '.join(self.argument_names)})"


class FunctionRaised(SympropError):
    """A user's function refused its arguments."""


class _UserRoutine(Routine):
    def __init__(self, f: Callable[..., Any], node: str) -> None:
        self.f, self.node = f, node

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        try:
            with np.errstate(all="ignore"):  # symprop reports the rows that have no value
                returned = self.f(*(column.copy() for column in columns))
        except Exception as error:
            raise FunctionRaised(
                f"The function of {self.node!r} raised {error!r:.200}. It must accept flat NumPy "
                "arrays, and return NaN where it has no value. np.vectorize adapts a scalar one."
            ) from error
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
        rows = np.unique(np.linspace(0, len(columns[0]) - 1, 5).astype(int))
        sample = [column[rows] for column in columns]
        # Equal rows would hide that x - x.mean() mixes them, so unequal ones are tried too.
        unequal = [x + (abs(x) + 1) * np.arange(len(rows)) / 100 for x in sample]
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
