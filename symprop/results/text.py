"""An estimate as text."""

import re
from typing import Any

import numpy as np

from symprop.arrays import Array, Numbers
from symprop.errors import SympropError, printable
from symprop.printing.escaping import in_latex_math
from symprop.printing.rounding import measurement, with_interval

_FORMAT = re.compile(
    r"(?P<layout>.?[<>^]\d+|\d*)"
    r"(?:\.(?P<digits>[1-9])u?|(?P<number>(?:\.\d\d?)?[fe%]))?"
    r"(?P<sign>±|\+-|L)?"
)
_IN_LATEX = [
    (r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}"),
    ("±", r"\\pm"),
    ("%", r"\\%"),
    (" to ", r"\\text{ to }"),
]


def formatted(
    value: Numbers, std: Numbers, unit: str | None, spec: str, ends: Array | None = None
) -> str:
    """`ends` has the 95% interval of each lopsided row, and NaN in the others."""
    match = _FORMAT.fullmatch(spec)
    if not match:
        raise SympropError(
            f"The format {spec!r} is unknown. Use '±', '.1', '.2f', '.2e', '.1%', 'L', '>20' or a "
            "mix such as '>20.1±'."
        )
    values, stds = np.asarray(value), np.asarray(std)
    digits, sign = int(match["digits"] or 2), match["sign"]
    number, sign = match["number"], sign or (match["number"] and "±")

    def rounded(row: Any) -> str:
        if ends is not None and not np.isnan(own := ends.reshape(2, -1)[:, row]).any():
            text = with_interval(values.flat[row], own[0], own[1], digits)
            if number:
                text = f"{values.flat[row]:{number}} (95%: {own[0]:{number}} to {own[1]:{number}})"
        elif number:
            text = f"{values.flat[row]:{number}} ± {stds.flat[row]:{number}}"
        else:
            text = measurement(values.flat[row], stds.flat[row], digits, not sign)
        for pattern, markup in _IN_LATEX if sign == "L" else ():
            text = re.sub(pattern, markup, text)
        return text.replace("±", "+-") if sign == "+-" else text

    rows = np.arange(values.size).reshape(values.shape)
    text = np.array2string(rows, separator=", ", formatter={"int": rounded}, threshold=30)
    if unit:
        bracketed = sign and ends is None and not values.shape and not text.startswith("(")
        shown = _unit_in_latex(unit) if sign == "L" else f" {printable(unit)}"
        text = (f"({text})" if bracketed else text) + shown
    return format(text, match["layout"])


def _unit_in_latex(unit: str) -> str:
    first, *others = re.split(r"(?:\*\*|\^)(-?[\d.]+)", unit)
    parts = [f"^{{{own}}}" if at % 2 == 0 else in_latex_math(own) for at, own in enumerate(others)]
    return r"\,\mathrm{" + "".join([in_latex_math(first), *parts]).replace("{*}", r"\,") + "}"
