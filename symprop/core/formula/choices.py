"""sympy's Piecewise, Min and Max, built without the simplifying that nested ones cannot afford.

sympy unfolds a Piecewise that stands in a test, and compares the arguments of a Max in pairs. Both
take a time that grows exponentially with the nesting.
"""

from collections.abc import Sequence
from typing import Any

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

_CHOICES = (sympy.Piecewise, sympy.Min, sympy.Max)


def piecewise(cases: Sequence[tuple[Any, Any]]) -> Any:
    """Return `sympy.Piecewise(*cases)`, for pairs of a value and its test."""
    pairs = [(sympy.S(value), sympy.S(test)) for value, test in cases]
    tests = [test for _, test in pairs]
    inner = [pair.cond for value, _ in pairs for pair in value.atoms(ExprCondPair)]
    if not any(test.has(*_CHOICES) for test in tests + inner):
        return sympy.Piecewise(*pairs)
    # The classes' own constructors unfold the tests, whatever `evaluate` says.
    as_given = (sympy.Basic.__new__(ExprCondPair, *pair) for pair in pairs)
    return sympy.Basic.__new__(sympy.Piecewise, *as_given)


def extremum(kind: Any, *arguments: Any) -> Any:
    """Return `kind(*arguments)`, where the kind is sympy.Min or sympy.Max."""
    flat = [part for given in map(sympy.S, arguments) for part in kind.make_args(given)]
    return kind(*flat, evaluate=not any(part.has(*_CHOICES) for part in flat))


def nests_choices(expression: Any) -> bool:
    """Return whether some Piecewise, Min or Max of the expression holds another."""
    return any(arg.has(*_CHOICES) for choice in expression.atoms(*_CHOICES) for arg in choice.args)
