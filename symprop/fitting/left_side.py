"""The left side of a fitted equation, such as log(k), and how to undo it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from symprop.core.formula import functions
from symprop.core.formula.formula import Formula, Step
from symprop.core.formula.operation import Operation
from symprop.core.formula.parser import parse_formula
from symprop.errors import SympropError

T = TypeVar("T")

# For each argument that may hold the response: that argument, from the operation's result u and
# its other argument c. A root is never negative, so a negative u is left undefined.
_INVERSES = {
    "negate": ("-u",),
    "add": ("u - c", "u - c"),
    "subtract": ("u + c", "c - u"),
    "multiply": ("u/c", "u/c"),
    "divide": ("u*c", "c/u"),
    "pow": ("u**(1/c) if u >= 0 or c == -1 else sqrt(u)", "log(u)/log(c)"),
    "log": ("exp(u)",),
    "log10": ("exp10(u)",),
    "log2": ("exp2(u)",),
    "log1p": ("expm1(u)",),
    "exp": ("log(u)",),
    "exp10": ("log10(u)",),
    "exp2": ("log2(u)",),
    "expm1": ("log1p(u)",),
    "sqrt": ("u**2 if u >= 0 else sqrt(u)",),
    "cbrt": ("u**3",),
    "sinh": ("asinh(u)",),
    "asinh": ("sinh(u)",),
    "tanh": ("atanh(u)",),
    "atanh": ("tanh(u)",),
}


@dataclass(frozen=True)
class LeftSide:
    """In each of the `inverses`, the response's name stands for the value undone so far."""

    response: str
    formula: Formula
    inverses: tuple[Formula, ...] = ()

    @classmethod
    def solved_for(cls, response: str, formula: Formula) -> LeftSide:
        odds = (response, 1.0, response, functions.SUBTRACT, functions.DIVIDE)
        steps, inverses = formula.steps, []
        while steps not in ((response,), odds):
            operation = steps[-1]
            assert isinstance(operation, Operation)
            arguments = _arguments(steps)
            holding = [place for place, own in enumerate(arguments) if response in own]
            if len(holding) > 1 or operation.name not in _INVERSES:
                raise SympropError(
                    f"The left side {str(formula)!r:.80} cannot be solved for {response!r}. It "
                    "must name the response once, inside arithmetic, powers, roots, logarithms "
                    f"or exponentials. Write {response} = ..., or fit a transformed column."
                )
            steps = arguments.pop(holding[0])
            inverses.append(_filled(_INVERSES[operation.name][holding[0]], response, *arguments))
        if steps == odds:
            inverses.append(_filled("1/(1 + 1/u)", response))
        return cls(response, formula, tuple(inverses))

    @property
    def other_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.formula.names if name != self.response)

    def undone(
        self,
        value: T,
        lookup: Callable[[str], T],
        build: Callable[[Formula, Callable[[str], T]], T],
    ) -> T:
        """The response, given the left side's value. `build` makes a term or a sympy formula."""
        for inverse in self.inverses:
            known = {n: value if n == self.response else lookup(n) for n in inverse.names}
            value = build(inverse, known.__getitem__)
        return value

    def renamed(self, mapping: Mapping[str, str]) -> LeftSide:
        return LeftSide(
            mapping.get(self.response, self.response),
            self.formula.renamed(mapping),
            tuple(inverse.renamed(mapping) for inverse in self.inverses),
        )


def _arguments(steps: tuple[Step, ...]) -> list[tuple[Step, ...]]:
    """The steps of each argument of the last operation."""
    starts: list[int] = []
    for place, step in enumerate(steps[:-1]):
        arity = step.arity if isinstance(step, Operation) else 0
        starts[len(starts) - arity :] = [starts[-arity] if arity else place]
    return [steps[a:b] for a, b in zip(starts, [*starts[1:], len(steps) - 1], strict=True)]


def _filled(template: str, response: str, other: tuple[Step, ...] = ()) -> Formula:
    parts: dict[Step, tuple[Step, ...]] = {"u": (response,), "c": other}
    return Formula(tuple(s for t in parse_formula(template).steps for s in parts.get(t, (t,))))
