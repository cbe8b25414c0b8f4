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
            if len(holding) > 1 or not operation.inverses:
                raise SympropError(
                    f"The left side {str(formula)!r:.80} cannot be solved for {response!r}. It "
                    "must name the response once, inside arithmetic, powers, roots, logarithms, "
                    f"exponentials or logit. Write {response} = ..., or fit a transformed column."
                )
            steps = arguments.pop(holding[0])
            inverses.append(_filled(operation.inverses[holding[0]], response, *arguments))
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
