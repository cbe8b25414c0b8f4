"""Any text, made to stay text in HTML, Markdown, LaTeX and a spreadsheet."""

import html
import re

from symprop.errors import printable

GREEK = dict(
    zip(
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "  # noqa: SIM905
        "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        strict=True,
    )
)
# pdfLaTeX stops at these characters, or has them in mathematics alone.
_SYMBOLS = {letter: rf"\{name}" for name, letter in GREEK.items()} | {
    "\N{MICRO SIGN}": r"\mu",
    "\N{OHM SIGN}": r"\Omega",
    "±": r"\pm",
    "∞": r"\infty",
    "·": r"\cdot",
    "−": "-",
    "²": "{}^2",
    "°": r"{}^\circ",
    "<": "<",
    ">": ">",
    "|": "|",
    "\\": r"\backslash",
    "~": r"\sim",
    "^": r"\hat{\ }",
}
_RESERVED = {char: "\\" + char for char in "#$%&_{}"}
# After the \\ that ends a row, a bracket or a star would be read as its argument.
_GROUPED = {char: f"{{{char}}}" for char in "[]*`"}
_LATEX_TEXT = str.maketrans(
    {char: f"${code}$" for char, code in _SYMBOLS.items()} | _RESERVED | _GROUPED
)
_LATEX_MATH = str.maketrans(
    {char: f"{{{code}}}" for char, code in _SYMBOLS.items()} | _RESERVED | _GROUPED | {" ": r"\ "}
)
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&$~#@]|:(?=\S)|(?<=www)\.|^[-+=](?!\d)")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
# Where the decimal mark is a comma, a spreadsheet starts a new cell at each semicolon.
_FORMULA_START = re.compile(r"(^|;)(?=[ \"]*[-=+@＝＋－＠])")


def in_html(text: str) -> str:
    return html.escape(printable(text))


def in_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def in_latex(text: str) -> str:
    return printable(text).translate(_LATEX_TEXT)


def in_latex_math(text: str) -> str:
    return printable(text).translate(_LATEX_MATH)


def shortened(text: str, most: int) -> str:
    """Cut in the middle, as names that share a long start differ at the end."""
    tail = most // 3
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"


def safe_cell(text: str) -> str:
    """An apostrophe goes before what would start a formula. Plain numbers stay as they are."""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", printable(text))


def storable(text: str) -> str:
    """With any lone surrogate escaped, since neither UTF-8 nor a pandas string can hold one."""
    return text.encode(errors="backslashreplace").decode()
