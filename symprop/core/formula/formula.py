"""A formula as typed: never simplified, because simplifying would widen its domain."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from symprop.core.formula import functions
from symprop.core.formula.operation import Operation
from symprop.lazy import cached_property

Step: TypeAlias = float | str | Operation
T = TypeVar("T")

NAME_PATTERN = r"[^\W\d][\w\u0300-\u036f]*"  # with the accents of x̄ and β̂
KEYWORDS = frozenset({"if", "else", "and", "or", "not"})

# How tightly each form binds, loosest first.
CONDITIONAL, DISJUNCTION, CONJUNCTION, NEGATION, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = (
    range(10)
)
INFIX: dict[str, tuple[Operation, int]] = {
    "or": (functions.OR, DISJUNCTION),
    "and": (functions.AND, CONJUNCTION),
    **{sign: (operation, COMPARISON) for sign, operation in functions.COMPARISONS.items()},
    "+": (functions.ADD, SUM),
    "-": (functions.SUBTRACT, SUM),
    "*": (functions.MULTIPLY, PRODUCT),
    "/": (functions.DIVIDE, PRODUCT),
    "**": (functions.POWER, POWER),
}
_SIGNS = {operation: (sign, binding) for sign, (operation, binding) in INFIX.items()}


@dataclass(frozen=True)
class Formula:
    """Numbers, names and operations in postfix order, so that no walk needs recursion."""

    steps: tuple[Step, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def fold(
        self, number: Callable[[float], T], name: Callable[[str], T], apply: Callable[..., T]
    ) -> T:
        """Evaluate from the leaves up. `apply` gets an operation, then its arguments."""
        stack: list[T] = []
        for step in self.steps:
            if isinstance(step, Operation):
                first = len(stack) - step.arity
                stack[first:] = [apply(step, *stack[first:])]
            else:
                stack.append(name(step) if isinstance(step, str) else number(step))
        return stack[0]

    def renamed(self, mapping: Mapping[str, str]) -> Formula:
        return Formula(
            tuple(mapping.get(step, step) if isinstance(step, str) else step for step in self.steps)
        )

    def __str__(self) -> str:
        """Text that parses back to this formula."""
        return self.fold(number_text, lambda name: (quoted(name), ATOM), operation_text)[0]


def quoted(name: str) -> str:
    """Return a name as a formula must write it: in backticks, unless it is a plain name."""
    plain = re.fullmatch(NAME_PATTERN, name) and name not in KEYWORDS and name != "pi"
    return name if plain else "`" + name.replace("`", "``") + "`"


def number_text(number: float) -> tuple[str, int]:
    """Return a number's text, and how tightly that text binds."""
    return repr(number).removesuffix(".0"), SIGN if repr(number).startswith("-") else ATOM


def operation_text(operation: Operation, *arguments: tuple[str, int]) -> tuple[str, int]:
    """Return an operation's text and how tightly it binds, given the same for its arguments."""

    def text(index: int, at_least: int) -> str:
        source, binding = arguments[index]
        return source if binding >= at_least else f"({source})"

    if operation is functions.PI:
        return "pi", ATOM
    if operation is functions.NEGATE:
        return f"-{text(0, SIGN)}", SIGN
    if operation is functions.NOT:
        return f"not {text(0, NEGATION)}", NEGATION
    if operation is functions.CHOOSE:
        then, test = text(1, DISJUNCTION), text(0, DISJUNCTION)
        return f"{then} if {test} else {text(2, CONDITIONAL)}", CONDITIONAL
    if operation is functions.POWER:
        return f"{text(0, ATOM)}**{text(1, SIGN)}", POWER
    if operation in _SIGNS:
        sign, binding = _SIGNS[operation]
        spaced = sign if binding == PRODUCT else f" {sign} "
        return f"{text(0, binding)}{spaced}{text(1, binding + 1)}", binding
    listed = [source for source, _ in arguments]
    opening = f"{operation.name}("
    if operation in functions.ASSOCIATIVE and arguments[0][1] == ATOM:
        # max(a, b, c) stays flat, or a long one would pass the limit on nesting.
        listed[0] = listed[0][len(opening) : -1] if listed[0].startswith(opening) else listed[0]
    return f"{opening}{', '.join(listed)})", ATOM
