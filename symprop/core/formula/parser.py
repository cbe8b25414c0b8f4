"""Formula text to `Formula`, by a grammar that admits arithmetic and nothing else."""

import math
import re
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from symprop.core.formula import extras, formula, functions
from symprop.core.formula.formula import INFIX, KEYWORDS, NAME_PATTERN, Formula, Step
from symprop.core.formula.operation import Operation
from symprop.core.formula.statements import (
    Dosing,
    Equation,
    InitialValue,
    Solve,
    Statement,
    with_rates,
)
from symprop.errors import SympropError, printable, suggestion
from symprop.lazy import cached_property

MAX_FORMULA_LENGTH = 100_000
MAX_TEXT_LENGTH = 10_000_000
MAX_NESTING = 100

_TOKEN = re.compile(
    rf"""[^\S\n]*(?:\#[^\n]*)?(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)
    | (?P<name>{NAME_PATTERN})
    | (?P<quoted>`(?:[^`\n]|``)++`)
    | (?P<sign>\*\*|[<>=!]=|\n|.|\Z))""",
    re.VERBOSE,
)
# Signs as word processors and other languages write them.
_SPELLINGS = {"^": "**", "−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "≠": "!="}
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹]")
_FUNCTIONS = ChainMap(functions.FUNCTIONS, extras.BY_NAME)
# The operand that must be a bare name.
_NAMED_OPERAND = {
    extras.INTEGRAL: (1, "integral(x^2, x, 0, 1)"),
    extras.INTERP: (0, "interp(table, x)"),
}
_NAMES = ("name", "quoted")
# What follows a state's name in an initial value, as in x(0) = or x(t0) =.
_START = re.compile(r"\s*\((?:[^()\n]|\([^()\n]*\))*\)\s*=(?!=)")
# A second or higher derivative, such as d^2x/dt^2 or d²x/dt², with any factor before it.
_HIGHER_RATE = re.compile(
    r"(?:\w++ *+\* *+)?d(?:\^|\*\*)?([2-4²³⁴]) *+(?P<state>[^\W\d]\w*+) *+/ *+"
    r"d(?P<variable>[^\W\d]\w*?)(?:\^|\*\*)?\1(?=[^=;\n]{0,200}=)"
)
_VALUE = re.compile(r"[-+]?{0}\s*\+-\s*{0}".format(r"[\d.]++(?:[eE][-+]?\d+)?"))
_END = ""
_LINE_ENDS = ("\n", ";", _END)


class UnknownFunction(SympropError):
    """A formula calls a name that is not in the table of functions."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def parse_formula(text: str) -> Formula:
    parser = _Parser(text.strip())
    parsed = parser.formula()
    parser.expect((_END,), "the end of the formula")
    return parsed


def parse_condition(text: str) -> Formula:
    """Comparisons, joined by and, or and not."""
    parser = _Parser(text.strip())
    parsed = parser.condition(parser.expression(formula.CONDITIONAL))
    parser.expect((_END,), "the end of the condition")
    return Formula(tuple(parsed.steps))


def parse_equations(text: str) -> list[Statement]:
    """Return the statements of a model's text, one to a line or separated by semicolons."""
    parser = _Parser(text)
    statements = []
    while parser.token.kind != _END:
        if parser.token.kind in _LINE_ENDS:
            parser.advance()
            continue
        statements.append(parser.statement())
        parser.expect(_LINE_ENDS, "the end of the equation")
    return with_rates(statements)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def _name_in(token: _Token) -> str:
    return token.text[1:-1].replace("``", "`") if token.kind == "quoted" else token.text


class _Phrase(NamedTuple):
    """A parsed stretch of the text, with its value if it holds no names."""

    steps: list[Step]
    start: int
    end: int
    constant: float | None = None
    is_condition: bool = False


class _Parser:
    """Precedence climbing."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_TEXT_LENGTH:
            raise SympropError(
                f"The text has {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}. "
                "Pass data as arrays, not as equations."
            )
        self.text = text.removeprefix("\N{BYTE ORDER MARK}")
        self.open_brackets = self.nesting = self.formula_start = 0
        self.token = _Token(_END, "", 0, 0)
        self.advance()

    def advance(self) -> _Token:
        current = self.token
        while True:
            match = _TOKEN.match(self.text, self.token.end)
            assert match and match.lastgroup
            kind, text = match.lastgroup, match[match.lastgroup]
            start = match.start(kind)
            if kind == "sign" or (kind == "name" and text in KEYWORDS):
                kind = _SPELLINGS.get(text, text)
            self.open_brackets += (kind == "(") - (kind == ")")
            self.token = _Token(kind, text, start, match.end())
            if kind != "\n" or self.open_brackets <= 0:
                return current

    def expect(self, kinds: tuple[str, ...], wanted: str) -> _Token:
        if self.token.kind in kinds:
            return self.advance()
        around = self.text[max(self.token.start - 1, 0) : self.token.end + 30]
        if self.token.kind == "±" or re.match(r"\d\([\d.]+\)", around):
            self.fail(self.token, "A formula holds no uncertainty. Give one as Normal(12.3, 0.1)")
        if self.token.kind == "%":
            self.fail(
                self.token, "Formulas have no %. For 5%, write 0.05, as in Normal(x, rel=0.05)"
            )
        if self.token.kind == "." and (call := re.match(r"\w\.(\w+)\(", around)):
            self.fail(self.token, f"Functions take no prefix. Write just {call[1]}(...)")
        if self.token.kind in ("name", "number", "quoted", "("):
            self.fail(self.token, "An operator is missing here. Write a product as a*b")
        if self.token.kind == ",":
            self.fail(self.token, "A comma only separates arguments. Write decimals as 1.5")
        self.fail(self.token, f"Expected {wanted}")

    def fail(
        self,
        span: _Token | _Phrase,
        problem: str,
        error: Callable[[str], SympropError] = SympropError,
    ) -> NoReturn:
        line_start = self.text.rfind("\n", 0, span.start) + 1
        shown_start = max(line_start, span.start - 50)
        before = printable(self.text[shown_start : span.start])
        rest = printable(self.text[span.start : span.start + 70].partition("\n")[0])
        marks = "^" * max(min(span.end - span.start, len(rest)), 1)
        line = self.text.count("\n", 0, span.start) + 1
        raise error(
            f"{problem} (line {line}, column {span.start - line_start + 1}):\n"
            f"    {before}{rest}\n    {' ' * len(before)}{marks}"
        )

    def upcoming(self, count: int) -> list[_Token]:
        """The next tokens, from the present one on."""
        here = self.token, self.open_brackets
        tokens = [self.advance() for _ in range(count)]
        self.token, self.open_brackets = here
        return tokens

    def takes(self, word: str) -> bool:
        """Step over a word that is special only in this place."""
        found = self.token.kind == "name" and self.token.text == word
        return found and bool(self.advance())

    def statement(self) -> Statement:
        """Each special form starts as no plain equation can, so no name is reserved."""
        first, second = self.upcoming(2)
        higher = _HIGHER_RATE.match(self.text, first.start)
        # Without a power's sign or an initial value, d2x/dt2 may be a quotient of two columns.
        if higher and (re.search(r"\^|\*\*", higher[0]) or f"{higher['state']}(" in self.text):
            x, t = higher["state"], higher["variable"]
            self.fail(
                first._replace(end=higher.end()),
                f"A rate is a first derivative. Make each lower one a state, as in d{x}/d{t} = v; "
                f"dv/d{t} = ...; {x}(0) = ...; v(0) = ...",
            )
        if second.kind in _NAMES and self.takes("solve"):
            return self.solve()
        if first.kind in _NAMES and second.kind in ("+", "-") and self.upcoming(3)[2].kind == "=":
            return self.dosing()
        if first.kind in _NAMES and second.kind == "(" and self.is_state(first):
            return self.initial_value()
        return Equation(*self.sides())

    def sides(self) -> tuple[Formula, Formula]:
        left = self.formula()
        self.expect(("=",), "'='. An equation reads name = formula")
        return left, self.formula()

    def solve(self) -> Solve:
        first, second, third = self.upcoming(3)
        has_choice = second.kind in _NAMES and third.text in ("in", "near")
        which = self.advance().text if has_choice and first.text in ("smallest", "largest") else ""
        unknown = _name_in(self.advance())
        if not which and self.takes("near"):
            bounds = [self.formula()]
        elif self.takes("in") and self.token.kind == "(":
            self.advance()
            bounds = [self.formula()]
            self.expect((",",), "',' and the upper end of the bracket")
            bounds.append(self.formula())
            self.expect((")",), "')'")
        else:
            self.fail(
                self.token,
                "Expected a bracket or a guess. Write solve x in (0, 1): ..., solve largest x in "
                "(0, 1): ... or solve x near 0.5: ...",
            )
        if self.token.kind != ":":
            self.fail(self.token, "Expected ':' and then the equation")
        self.advance()
        return Solve(unknown, which, tuple(bounds), *self.sides())

    def is_state(self, name: _Token) -> bool:
        """Whether name(...) begins an initial value, and not the left side of a fit."""
        if name.text in _FUNCTIONS or name.text == "pi":
            return name.text in self.states
        return name.kind == "quoted" or bool(_START.match(self.text, name.end))

    @cached_property
    def states(self) -> set[str]:
        """The names that have something like a rate in this text."""
        return set(re.findall(r"(?:^|[;\n])[^\S\n]*+d(\w++)[^\S\n]*+/\s*+d\w++\s*+=", self.text))

    def initial_value(self) -> InitialValue:
        state = _name_in(self.advance())
        self.advance()
        start = self.formula()
        self.expect((")",), "')'")
        self.expect(("=",), f"'='. An initial value reads {state}(0) = formula")
        return InitialValue(state, start, self.formula())

    def dosing(self) -> Dosing:
        state, sign, _ = self.advance(), self.advance(), self.advance()
        amount = self.formula()
        if sign.kind == "-":
            amount = Formula((*amount.steps, functions.NEGATE))
        if not self.takes("at"):
            self.fail(self.token, "Expected 'at'. A dose reads x += dose at 0 every 12")
        times = [self.formula()]
        while self.token.kind == ",":
            self.advance()
            times.append(self.formula())
        interval = self.formula() if self.takes("every") else None
        return Dosing(_name_in(state), amount, tuple(times), interval)

    def formula(self) -> Formula:
        self.formula_start = self.token.start
        phrase = self.number(self.expression(formula.CONDITIONAL))
        if _VALUE.fullmatch(self.text, phrase.start, phrase.end):
            self.fail(
                phrase,
                "A formula holds no uncertainty. Give this value a name of its own, as in "
                "x0 = 5 +- 0.1. For a difference, write just the minus",
            )
        return Formula(tuple(phrase.steps))

    def expression(self, loosest: int) -> _Phrase:
        self.nesting += 1
        if self.nesting > 2 * MAX_NESTING or self.open_brackets > MAX_NESTING:
            self.fail(
                self.token,
                f"The formula nests more than {MAX_NESTING} deep. Split it into several equations",
            )
        if self.token.start - self.formula_start > MAX_FORMULA_LENGTH:
            self.fail(
                self.token,
                f"The formula is longer than {MAX_FORMULA_LENGTH:,} characters. "
                "Split it into several equations",
            )
        phrase = self.operand()
        while self.token.kind in INFIX and INFIX[self.token.kind][1] >= loosest:
            phrase = self.infix(phrase)
        if self.token.kind == "if" and loosest == formula.CONDITIONAL:
            self.advance()
            test = self.condition(self.expression(formula.DISJUNCTION))
            self.expect(("else",), "'else', as in: a if test else b")
            otherwise = self.number(self.expression(formula.CONDITIONAL))
            phrase = self.apply(functions.CHOOSE, test, self.number(phrase), otherwise)
        self.nesting -= 1
        return phrase

    def infix(self, left: _Phrase) -> _Phrase:
        operation, binding = INFIX[self.token.kind]
        if binding == formula.COMPARISON:
            return self.comparison(left)
        self.advance()
        right = self.expression(formula.SIGN if binding == formula.POWER else binding + 1)
        if binding < formula.COMPARISON:
            joined = self.apply(operation, self.condition(left), self.condition(right))
            return joined._replace(is_condition=True)
        if operation is functions.DIVIDE and right.constant == 0:
            self.fail(right, "This divides by zero. Correct the divisor")
        return self.apply(operation, self.number(left), self.number(right))

    def comparison(self, left: _Phrase) -> _Phrase:
        """a < b < c means a < b and b < c."""
        whole = None
        while self.token.kind in functions.COMPARISONS:
            operation = functions.COMPARISONS[self.advance().kind]
            right = self.number(self.expression(formula.SUM))
            if whole and any(step in functions.COMPARISONS.values() for step in left.steps):
                self.fail(left, "Give this part of the comparison an equation of its own")
            test = self.apply(operation, self.number(left), right)
            whole = self.apply(functions.AND, whole, test) if whole else test
            left = right
        assert whole
        return whole._replace(is_condition=True)

    def operand(self) -> _Phrase:
        token = self.advance()
        if token.kind == "number":
            return self.literal(token)
        if token.kind == "quoted":
            return _Phrase([_name_in(token)], token.start, token.end)
        if token.kind == "name":
            return self.call(token) if self.token.kind == "(" else self.name(token)
        if token.kind == "(":
            inner = self.expression(formula.CONDITIONAL)
            return inner._replace(start=token.start, end=self.expect((")",), "')'").end)
        if token.kind in ("+", "-"):
            signed = self.number(self.expression(formula.SIGN))._replace(start=token.start)
            if token.kind == "+":
                return signed
            if signed.constant is not None and signed.steps == [signed.constant]:
                return signed._replace(steps=[-signed.constant], constant=-signed.constant)
            return self.apply(functions.NEGATE, signed)
        if token.kind == "not":
            test = self.condition(self.expression(formula.NEGATION))
            return self.apply(functions.NOT, test)._replace(start=token.start, is_condition=True)
        self.fail(token, "Expected a number, a name or '('. Quote an unusual name in `backticks`")

    def literal(self, token: _Token) -> _Phrase:
        value = float(token.text.replace("−", "-"))
        if math.isinf(value) or (value == 0 and re.match("[0.]*[1-9]", token.text)):
            self.fail(token, "This number is out of the range of float64. Use other units")
        if self.token.text == "j" and self.token.start == token.end:
            return _Phrase([value, extras.IMAGINARY], token.start, self.advance().end)
        return _Phrase([value], token.start, token.end, value)

    def name(self, token: _Token) -> _Phrase:
        if token.text == "pi":
            return _Phrase([functions.PI], token.start, token.end, math.pi)
        if _SUPERSCRIPTS.search(token.text):
            self.fail(token, "Write a power as x**2, or quote this name in `backticks`")
        return _Phrase([token.text], token.start, token.end)

    def call(self, name: _Token) -> _Phrase:
        operation = _FUNCTIONS.get(name.text)
        if operation is None:
            self.fail(
                name,
                f"{name.text!r} is not a function. {suggestion(name.text, _FUNCTIONS)} "
                f"For a product, write {name.text}*(...)",
                partial(UnknownFunction, name=name.text),
            )
        arguments: list[_Phrase] = []
        while not arguments or self.token.kind == ",":
            self.advance()
            is_limit = operation is extras.INTEGRAL and len(arguments) >= 2
            infinity = self.infinity() if is_limit else None
            arguments.append(infinity or self.number(self.expression(formula.CONDITIONAL)))
        end = self.expect((")",), "')'").end
        arguments[0] = arguments[0]._replace(start=name.start)
        arguments[-1] = arguments[-1]._replace(end=end)
        while operation in functions.ASSOCIATIVE and len(arguments) > 2:
            arguments[:2] = [self.apply(operation, *arguments[:2])]
        if len(arguments) != operation.arity:
            self.fail(
                name._replace(end=end),
                f"{name.text} takes {operation.arity} argument{'s' * (operation.arity > 1)}, "
                f"but got {len(arguments)}",
            )
        if operation in _NAMED_OPERAND:
            place, usage = _NAMED_OPERAND[operation]
            if not isinstance(arguments[place].steps[-1], str):
                self.fail(arguments[place], f"Expected a name here, as in {usage}")
        return self.apply(operation, *arguments)

    def infinity(self) -> _Phrase | None:
        """inf is a number only where it is a whole limit of an integral."""
        signed = self.token.kind in ("+", "-")
        *_, word, after = tokens = self.upcoming(2 + signed)
        if (word.kind, word.text) != ("name", "inf") or after.kind not in (",", ")"):
            return None
        for _ in range(1 + signed):
            self.advance()
        return _Phrase(
            [-math.inf if tokens[0].kind == "-" else math.inf], tokens[0].start, word.end
        )

    def apply(self, operation: Operation, *arguments: _Phrase) -> _Phrase:
        steps = arguments[0].steps  # extended in place, which keeps a long sum linear
        for argument in arguments[1:]:
            steps += argument.steps
        steps.append(operation)
        start = min(argument.start for argument in arguments)
        phrase = _Phrase(steps, start, arguments[-1].end)
        if not operation.code or any(argument.constant is None for argument in arguments):
            return phrase
        values = [np.float64(argument.constant) for argument in arguments]
        if operation.domain and not operation.domain.contains(*values):
            self.fail(phrase, f"This has no real value: {operation.domain.requirement}")
        try:
            with np.errstate(all="raise"):
                return phrase._replace(constant=float(operation.numpy(*values)))
        except FloatingPointError:
            self.fail(phrase, "This is out of the range of float64. Use other units, or logarithms")

    def number(self, phrase: _Phrase) -> _Phrase:
        if phrase.is_condition:
            self.fail(
                phrase,
                "A comparison is not a number. Write name = formula to define a name, "
                "or 1 if test else 0 to count a test",
            )
        return phrase

    def condition(self, phrase: _Phrase) -> _Phrase:
        if not phrase.is_condition:
            self.fail(phrase, "Expected a comparison, such as x > 0")
        return phrase
