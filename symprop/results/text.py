"""An estimate as text."""

import re
from typing import Any

import numpy as np

from symprop.arrays import Numbers
from symprop.errors import SympropError, printable
from symprop.printing.rounding import measurement

_FORMAT = re.compile(r"(?P<layout>.?[<>^]\d+|\d*)(?:\.(?P<digits>[1-9])u?)?(?P<sign>±|\+-)?")


def formatted(value: Numbers, std: Numbers, unit: str | None, spec: str) -> str:
    match = _FORMAT.fullmatch(spec)
    if not match:
        raise SympropError(
            f"The format {spec!r} is unknown. Use '±', '.1', '>20' or a mix such as '>20.1±', "
            "or format .value and .std as numbers."
        )
    values, stds = np.asarray(value), np.asarray(std)
    digits, sign = int(match["digits"] or 2), match["sign"]

    def rounded(row: Any) -> str:
        text = measurement(values.flat[row], stds.flat[row], digits, not sign)
        return text.replace("±", "+-") if sign == "+-" else text

    rows = np.arange(values.size).reshape(values.shape)
    text = np.array2string(rows, separator=", ", formatter={"int": rounded}, threshold=30)
    if unit:
        bracketed = sign and not values.shape and not text.startswith("(")
        text = f"{f'({text})' if bracketed else text} {printable(unit)}"
    return format(text, match["layout"])
