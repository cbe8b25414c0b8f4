"""A formula as typed, set as mathematics in MathML or LaTeX.

sympy's printers would reorder and simplify it, and would pass a name's markup through.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from symprop.core.formula import extras, functions
from symprop.core.formula.formula import (
    ATOM,
    CONDITIONAL,
    DISJUNCTION,
    INFIX,
    NEGATION,
    POWER,
    PRODUCT,
    SIGN,
    SUM,
    Formula,
)
from symprop.core.formula.operation import Operation
from symprop.printing.escaping import GREEK, in_html, in_latex_math, shortened

# A longer formula is shown as text, cut short.
MOST_STEPS = 200
_SIGNS = {operation: (sign, binding) for sign, (operation, binding) in INFIX.items()}
_LETTER = "|".join([*GREEK, r"[^\W\d_]"])
_SUBSCRIPTED = re.compile(rf"({_LETTER})(?:_([^\W_]+)|(\d+))?")


class _Set(NamedTuple):
    markup: str
    binding: int = ATOM
    # It starts with a minus, which cannot follow another sign without brackets.
    signed: bool = False


@dataclass(frozen=True)
class Notation:
    """A template for each form. They take markup, which `escape` makes of text."""

    escape: Callable[[str], str]
    signs: dict[str, str]
    number: str
    letter: str
    word: str
    upright: str
    brackets: str
    negative: str
    subscript: str
    power: str
    fraction: str
    root: str
    cases: str
    function: str
    space: str
    integral: str

    def text(self, text: str) -> str:
        return self.upright.format(self.escape(shortened(text, 160)))

    def spaced(self, word: str) -> str:
        return self.space + self.text(word) + self.space

    def name(self, name: str) -> str:
        """Greek names become letters, and T_read or x1 get a subscript."""
        if not (match := _SUBSCRIPTED.fullmatch(name)):
            return self.word.format(self.escape(shortened(name, 60)))
        letter = self.letter.format(self.escape(GREEK.get(match[1], match[1])))
        index = match[2] or match[3]
        return self.subscript.format(letter, self.text(index)) if index else letter

    def formula(self, formula: Formula) -> str:
        if len(formula.steps) > MOST_STEPS:
            return self.text(str(formula))
        return formula.fold(self._number, lambda name: _Set(self.name(name)), self._apply).markup

    def call(self, name: str, arguments: list[str]) -> str:
        return self.function.format(self.escape(shortened(name, 60))) + self._listed(arguments)

    def _listed(self, arguments: list[str]) -> str:
        return self.brackets.format(self.signs[","].join(arguments))

    def _number(self, number: float) -> _Set:
        text = repr(abs(number)).removesuffix(".0")
        if re.fullmatch(r"\d+0{6}", text):
            text = re.sub(r"\.?0*e", "e", f"{abs(number):.15e}")
        digits, _, exponent = text.partition("e")
        markup, binding = self.signs["inf"] if text == "inf" else self.number.format(digits), ATOM
        if exponent:
            power = self.power.format(self.number.format(10), self._number(int(exponent)).markup)
            markup, binding = markup + self.signs["×"] + power, PRODUCT
        if number < 0:
            return _Set(self.negative.format(markup), PRODUCT, signed=True)
        return _Set(markup, binding)

    def _apply(self, operation: Operation, *arguments: _Set) -> _Set:
        def part(index: int, at_least: int = CONDITIONAL) -> str:
            markup, binding, signed = arguments[index]
            after_a_sign = at_least > SUM and (index > 0 or operation is functions.NEGATE)
            bare = binding >= at_least and not (signed and after_a_sign)
            return markup if bare else self.brackets.format(markup)

        if operation is functions.PI:
            return _Set(self.name("pi"))
        if operation is extras.IMAGINARY:
            return _Set(part(0) + self.text("j"), PRODUCT)
        if operation is extras.INTEGRAL:
            sign = self.integral.format(part(2), part(3))
            return _Set(sign + part(0, PRODUCT) + self.space + self.text("d") + part(1), SUM)
        if operation is functions.NEGATE:
            return _Set(self.negative.format(part(0, PRODUCT)), PRODUCT, signed=True)
        if operation is functions.NOT:
            return _Set(self.signs["not"] + part(0, ATOM), NEGATION)
        if operation is functions.CHOOSE:
            return _Set(self.cases.format(part(1), part(0, DISJUNCTION), part(2)), CONDITIONAL)
        if operation is functions.DIVIDE:
            return _Set(self.fraction.format(part(0), part(1)), SIGN)
        if operation is functions.POWER:
            return _Set(self.power.format(part(0, ATOM), part(1)), POWER)
        if operation is functions.SQRT:
            return _Set(self.root.format(part(0)), POWER)
        if operation in _SIGNS:
            sign, binding = _SIGNS[operation]
            markup = part(0, binding) + self.signs[sign] + part(1, binding + 1)
            return _Set(markup, binding, arguments[0].signed and arguments[0].binding >= binding)
        markups = [argument.markup for argument in arguments]
        if operation.symbol:
            return _Set(self.name(operation.symbol) + self._listed(markups), POWER)
        return _Set(self.call(operation.name, markups), POWER)


# As typed: (in Unicode, in LaTeX)
_SYMBOLS = {
    **{sign: (sign, sign) for sign in "+<>,="},
    "-": ("−", "-"),
    "*": ("⋅", r"\cdot"),
    "×": ("×", r"\times"),
    "inf": ("∞", r"\infty"),
    "<=": ("≤", r"\le"),
    ">=": ("≥", r"\ge"),
    "==": ("=", "="),
    "!=": ("≠", r"\ne"),
    "and": ("∧", r"\land"),
    "or": ("∨", r"\lor"),
    "not": ("¬", r"\lnot"),
}

MATHML = Notation(
    escape=in_html,
    signs={sign: f"<mo>{in_html(symbol)}</mo>" for sign, (symbol, _) in _SYMBOLS.items()},
    space='<mspace width="0.4em"></mspace>',
    integral="<msubsup><mo>∫</mo><mrow>{}</mrow><mrow>{}</mrow></msubsup>",
    number="<mn>{}</mn>",
    # A browser's own italic letters lie outside the range that most fonts cover.
    letter='<mi mathvariant="normal" style="font-style:italic">{}</mi>',
    word='<mi mathvariant="normal" style="font-style:italic">{}</mi>',
    upright="<mtext>{}</mtext>",
    brackets="<mrow><mo>(</mo><mrow>{}</mrow><mo>)</mo></mrow>",
    negative='<mo form="prefix">−</mo>{}',
    subscript="<msub>{}{}</msub>",
    power="<msup><mrow>{}</mrow><mrow>{}</mrow></msup>",
    fraction="<mfrac><mrow>{}</mrow><mrow>{}</mrow></mfrac>",
    root="<msqrt>{}</msqrt>",
    cases=(
        '<mrow><mo>{{</mo><mtable displaystyle="true">'
        "<mtr><mtd>{}</mtd><mtd><mtext>if&nbsp;</mtext>{}</mtd></mtr>"
        "<mtr><mtd>{}</mtd><mtd><mtext>otherwise</mtext></mtd></mtr></mtable></mrow>"
    ),
    function='<mi mathvariant="normal">{}</mi>',
)

LATEX = Notation(
    escape=in_latex_math,
    signs={sign: f" {code} " for sign, (_, code) in _SYMBOLS.items()},
    space=r"\;",
    integral=r"\int_{{{}}}^{{{}}} ",
    number="{}",
    letter="{}",
    word=r"\mathit{{{}}}",
    upright=r"\mathrm{{{}}}",
    brackets=r"\left({}\right)",
    negative="-{}",
    subscript="{}_{{{}}}",
    power="{{{}}}^{{{}}}",
    fraction=r"\frac{{{}}}{{{}}}",
    root=r"\sqrt{{{}}}",
    cases=r"\begin{{cases}} {} & \text{{if }} {} \\ {} & \text{{otherwise}} \end{{cases}}",
    function=r"\mathrm{{{}}}",
)
