"""A new kind of node in one file: the w that solves w·exp(w) = x, for x from 0 up.

Formulas have this function already. It stands here for any code of your own.
"""

from dataclasses import dataclass

import numpy as np
import sympy

from symprop import Model, Normal
from symprop.core.formula.functions import FUNCTIONS
from symprop.core.routines import Call, Routine
from symprop.nodes.base import Node
from symprop.records import store


class LambertRoutine(Routine):
    """The numbers."""

    cost = 400  # 20 steps of about 20 operations

    def compute(self, columns):
        x = np.where(columns[0] >= 0, columns[0], np.nan)  # NaN marks a bad row
        w = np.log1p(x)
        for _ in range(20):  # Newton's method
            w = w - (w - x * np.exp(-w)) / (1 + w)
        return [w]

    def slope(self, call, argument):
        """Optional: each output's derivative by the argument at that position, as a term.

        The implicit function theorem gives dw/dx = 1/(exp(w) + x).
        """
        w, x = call.outputs[0], call.args[0]
        return [1 / (w.through(FUNCTIONS["exp"]) + x)]

    def fault(self, row):
        """Optional: why a row has no result."""
        return "negative", f"Lambert({row[0]:g}) needs a number from 0 up"


@dataclass(frozen=True)
class Lambert(Node):
    """The definition of a name. The defaults give its equality, its unit and its display."""

    of: str

    @property
    def arguments(self):
        return (self.of,)

    def bind(self, name, binding):
        return Call(LambertRoutine(), [binding[self.of]], name).outputs[0]

    def renamed(self, mapping):
        return Lambert(mapping.get(self.of, self.of))

    def symbolic(self, name, argument):
        """Optional: what `.expression` shows, and `.gradient` differentiates."""
        return sympy.LambertW(argument(self.of))


# A program that loads such a model must import this module first.
store(Lambert, "example lambert node", "node")

if __name__ == "__main__":
    print(Model(w=Lambert("x"), x=Normal(np.e, 0.01)).propagate()["w"].budget())
