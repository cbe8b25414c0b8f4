"""A formula as typed: never simplified, because simplifying would widen its domain."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

from symprop.core.formula import extras, functions
from symprop.core.formula.operation import Operation
from symprop.errors import SympropError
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


class Lifted(NamedTuple):
    """An integral or a look-up in a table, with each of its operands as a formula."""

    operation: Operation
    operands: tuple[Formula, ...]

    @property
    def names(self) -> list[str]:
        first, second, *limits = self.operands
        if self.operation is not extras.INTEGRAL:
            return [*first.names, *second.names]
        free = [name for name in first.names if name not in second.names]
        return [*free, *(name for limit in limits for name in limit.names)]


@dataclass(frozen=True)
class Formula:
    """Numbers, names and operations in postfix order, so that no walk needs recursion."""

    steps: tuple[Step, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names that it uses, which the variable of an integral is not."""
        rest, lifted = self.lifted
        names = [step for step in rest.steps if isinstance(step, str)]
        if lifted:
            names = [n for own in names for n in (lifted[own].names if own in lifted else [own])]
        return tuple(dict.fromkeys(names))

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is real arithmetic alone."""
        return extras.Extra not in map(type, self.steps)

    @property
    def lifted(self) -> tuple[Formula, dict[str, Lifted]]:
        """The formula with a name in place of each outermost integral or look-up, and those."""
        if self.is_plain:
            return self, {}
        rest: list[Step] = []
        lifted: dict[str, Lifted] = {}
        # For each operand so far, where it starts in the steps and in the rest.
        starts: list[tuple[int, int]] = []
        for place, step in enumerate(self.steps):
            first = len(starts) - (step.arity if isinstance(step, Operation) else 0)
            edges = [*starts[first:], (place, len(rest))]
            starts[first:] = edges[:1]
            if isinstance(step, Operation) and step in (extras.INTEGRAL, extras.INTERP):
                operands = (Formula(self.steps[a:b]) for (a, _), (b, _) in pairwise(edges))
                name = f"{step.name}\n{place}"  # no typed name has a line break
                lifted[name], rest[edges[0][1] :] = Lifted(step, tuple(operands)), [name]
            else:
                rest.append(step)
        return Formula(tuple(rest)), {name: own for name, own in lifted.items() if name in rest}

    @property
    def variables(self) -> set[str]:
        """The names over which it integrates."""
        found = set()
        for operation, operands in self.lifted[1].values():
            found |= {*operands[1].names} if operation is extras.INTEGRAL else set()
            found |= {name for operand in operands for name in operand.variables}
        return found

    def names_outside(self, variable: str) -> set[str]:
        """Return the names that it uses other than in an integrand over this variable."""
        rest, lifted = self.lifted
        names = {*rest.names} - lifted.keys()
        for operation, operands in lifted.values():
            is_bound = operation is extras.INTEGRAL and operands[1].names == (variable,)
            names = names.union(*(own.names_outside(variable) for own in operands[2 * is_bound :]))
        return names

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
        variables = {mapping.get(name, name): name for name in self.variables}
        for old in {step for step in self.steps if isinstance(step, str)} if variables else ():
            if variables.get(new := mapping.get(old, old), old) != old:
                raise SympropError(
                    f"{old!r} would be named {new!r}, like the variable of the integral in "
                    f"{str(self)!r:.80}. Choose another name."
                )
        return Formula(
            tuple(mapping.get(step, step) if isinstance(step, str) else step for step in self.steps)
        )

    def __str__(self) -> str:
        """Text that parses back to this formula."""
        return self.fold(number_text, lambda name: (quoted(name), ATOM), operation_text)[0]


def quoted(name: str) -> str:
    """Return a name as a formula must write it: in backticks, unless it is a plain name."""
    plain = re.fullmatch(NAME_PATTERN, name) and name not in KEYWORDS and name not in ("pi", "inf")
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
    if operation is extras.IMAGINARY:
        return f"{arguments[0][0]}j", ATOM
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
