"""Functions of a matrix of features, as routines that the chain rule can call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from symprop.arrays import Array, as_matrix, blocks
from symprop.core.routines import Call, Routine
from symprop.core.terms import Term
from symprop.core.threads import map_threaded

# From rows × features to rows × outputs.
OfRows = Callable[[Array], Array]
# Its change along a direction, which has the shape of the features.
Derivative = Callable[[Array, Array], Array]


@dataclass(eq=False)
class OnRows(Routine):
    """Without a `derivative`, its slopes are finite differences."""

    function: OfRows
    output_count: int = 1
    cost: float = 100
    derivative: Derivative | None = None
    # The rows that each thread takes at a time. By default there is one call for all.
    block: int | None = None

    def compute(self, columns: Sequence[Array]) -> Sequence[Array]:
        if self.block is None:
            return list(self.function(as_matrix(columns)).T)
        outputs = np.empty((self.output_count, len(columns[0])))

        def fill(rows: slice) -> None:
            with np.errstate(all="ignore"):
                outputs[:, rows] = self.function(as_matrix([own[rows] for own in columns])).T

        map_threaded(fill, blocks(len(columns[0]), self.block))
        return list(outputs)

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        if self.derivative is None:
            return super().slope(call, argument)
        slopes = partial(by_feature, self.derivative, argument)
        return OnRows(slopes, self.output_count).at(call.args, call.node)

    def at(self, features: Sequence[Term], node: str) -> list[Term]:
        return list(Call(self, features, node).outputs)


class Sizes(OnRows):
    """The sizes of errors. They multiply terms whose value is zero, so their slopes never count."""

    def slope(self, call: Call, argument: int) -> Sequence[Term | None]:
        return [None] * self.output_count


def by_feature(derivative: Derivative, feature: int, features: Array) -> Array:
    direction = np.zeros_like(features)
    direction[:, feature] = 1
    return derivative(features, direction)
