"""A transformation of the target. The last step's errors add on the transformed scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symprop.adapters.pipelines.arithmetic_steps import Elementwise, Rescaling
from symprop.arrays import Array
from symprop.core.formula import functions
from symprop.core.formula.symbolic import sympy_number
from symprop.core.terms import Term


@dataclass(frozen=True)
class Link:
    """No transformation."""

    def forward(self, targets: Array) -> Array:
        """Rows × outputs, to the last step's scale."""
        return targets

    def inverse(self, terms: Sequence[Term]) -> Sequence[Term]:
        return terms

    def symbolic_inverse(self, output: int, expression: Any) -> Any:
        """None if there is no formula."""
        return expression

    def check(self, outputs: int) -> None:
        """Raise `Invalid` unless it suits so many. It may come from a damaged file."""

    @property
    def notes(self) -> list[str]:
        return []


@dataclass(frozen=True)
class ScaledLink(Link):
    scaling: Rescaling

    def forward(self, targets: Array) -> Array:
        return self.scaling.transform(targets)

    def inverse(self, terms: Sequence[Term]) -> Sequence[Term]:
        return [_undo(term, *self.scaling.numbers(output)) for output, term in enumerate(terms)]

    def symbolic_inverse(self, output: int, expression: Any) -> Any:
        return _undo(expression, *map(sympy_number, self.scaling.numbers(output)))

    def check(self, outputs: int) -> None:
        self.scaling.column_count(outputs)

    @property
    def notes(self) -> list[str]:
        return ["The parameters and sigma are those of the scaled target."]


def _undo(scaled: Any, centre: Any, divisor: Any, factor: Any, offset: Any) -> Any:
    return (scaled - offset) / factor * divisor + centre


@dataclass(frozen=True)
class FunctionLink(Link):
    """A pair of functions from the table of operations."""

    function: str
    inverse_function: str

    def forward(self, targets: Array) -> Array:
        return Elementwise(self.function).transform(targets)

    def inverse(self, terms: Sequence[Term]) -> Sequence[Term]:
        return [term.through(functions.operation(self.inverse_function)) for term in terms]

    def symbolic_inverse(self, output: int, expression: Any) -> Any:
        return functions.operation(self.inverse_function).symbolic(expression)

    @property
    def notes(self) -> list[str]:
        return [
            f"The parameters, sigma and errors are those of {self.function}(target), so a "
            "prediction is the target's median, not its mean."
        ]


@dataclass(frozen=True)
class ChainedLink(Link):
    links: tuple[Link, ...]  # from the target inwards

    def forward(self, targets: Array) -> Array:
        for link in self.links:
            targets = link.forward(targets)
        return targets

    def inverse(self, terms: Sequence[Term]) -> Sequence[Term]:
        for link in reversed(self.links):
            terms = link.inverse(terms)
        return terms

    def symbolic_inverse(self, output: int, expression: Any) -> Any:
        for link in reversed(self.links):
            if expression is not None:
                expression = link.symbolic_inverse(output, expression)
        return expression

    def check(self, outputs: int) -> None:
        for link in self.links:
            link.check(outputs)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for link in self.links for note in link.notes))


def linked(links: Sequence[Link]) -> Link:
    """The simplest link that applies these in turn."""
    kept = tuple(link for link in links if type(link) is not Link)
    return ChainedLink(kept) if len(kept) > 1 else kept[0] if kept else Link()
