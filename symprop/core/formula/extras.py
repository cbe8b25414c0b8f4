"""Operations that a formula can name, but that are no arithmetic on real numbers.

A node lowers them to real terms: see `symprop.nodes.lowering`.
"""

import math
from collections.abc import Callable
from typing import Any

import sympy

from symprop.core.formula.operation import Operation


class Extra(Operation):
    @property
    def numpy(self) -> Callable[..., Any]:
        """It has no real value, even for constants."""
        return lambda first, *others: first * math.nan

    def __reduce__(self) -> Any:
        return self.name.upper()  # pickle finds it in this module


def _extra(name: str, arity: int, symbolic: Callable[..., Any], **traits: Any) -> Operation:
    return Extra(name, arity, "", symbolic, stored=False, **traits)


INTEGRAL = _extra("integral", 4, lambda f, x, low, high: sympy.Integral(f, (x, low, high)))
INTERP = _extra("interp", 2, lambda table, x: sympy.Function(str(table), real=True)(x))

# The j of a literal such as 2j.
IMAGINARY = _extra("imaginary", 1, lambda a: a * sympy.I, dimension=1)
# Their sympy forms are those for a real argument. Of a complex one they stay unknown functions.
REAL = _extra("real", 1, lambda a: a, dimension=1)
IMAG = _extra("imag", 1, lambda a: sympy.S.Zero, dimension=1)
CONJ = _extra("conj", 1, lambda a: a, dimension=1)
PHASE = _extra("phase", 1, lambda a: sympy.atan2(0, a), dimension="compared")

BY_NAME = {own.name: own for own in (INTEGRAL, INTERP, REAL, IMAG, CONJ, PHASE)}
